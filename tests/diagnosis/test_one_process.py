"""A single n8n on SQLite has no workers, so it is told nothing about them."""

import re

import pytest

from lab.install import ROOT
from lab.rejudge import reports_of, rounds_of
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.catalogue import KINDS
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.one_process import for_one_process
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals_dashboard import Access, create_app
from n8n_vitals_dashboard.pages.runbooks import not_applicable
from tests.dashboard.sources import replay_of
from tests.diagnosis.test_sqlite import on_sqlite

ON_SQLITE = sorted(KINDS.keys() - not_applicable(Deployment(mode="regular", database_type="sqlite")).keys())


def of_workers(text):
    return re.findall(r".{0,60}\bworkers?\b.{0,30}", text, re.IGNORECASE)


def test_a_warning_against_more_load_stays_and_one_about_workers_alone_goes():
    assert for_one_process(
        [
            "Do not add workers or raise concurrency: that sends the service more calls.",
            "Do not add or restart workers. They do not run triggers.",
            "Do not retry Pay workers before the cause is fixed.",
        ]
    ) == (
        "Do not let more executions run at once: that sends the service more calls.",
        "Do not retry Pay workers before the cause is fixed.",
    )


def test_no_alert_speaks_of_them():
    kinds = [KINDS[id] for id in ON_SQLITE]
    assert not of_workers(
        "\n".join([*(it.title for it in kinds), *for_one_process(it.avoid for it in kinds)])
    )


@pytest.fixture(scope="module")
def client():
    watch = on_sqlite()
    report = watch.see()
    return create_app(replay_of([], Snapshot(report, watch.deployment)), Access()).test_client()


@pytest.mark.parametrize("finding_id", ON_SQLITE)
def test_no_runbook_speaks_of_them_and_each_still_has_all_its_parts(client, finding_id):
    (text,) = re.findall(r"<article.*</article>", client.get(f"/runbooks/{finding_id}").text, re.DOTALL)

    assert not of_workers(text)
    assert not re.search(r"</h2>\s*<h2>|<ol start|<p>\|", text)


@pytest.mark.parametrize(
    "name",
    [
        "recordings/crash-loops/sqlite-2.40.7",
        pytest.param("diagnosis/sqlite/overload-2.40.7", marks=pytest.mark.full),
        pytest.param("recordings/slow-unsaved-regular-2.40.7-seed1", marks=pytest.mark.full),
    ],
)
def test_no_finding_of_a_real_incident_speaks_of_them(name):
    recording = read_recording(ROOT / f"tests/{name}.jsonl.gz")
    reports = reports_of(rounds_of(recording), Analyst(recording.ticks[0].snapshot.deployment))
    texts = {
        text
        for report in reports
        for it in report.findings
        if it.severity != "info"
        for text in (it.summary, *it.do, *it.avoid, *it.confirm, *(part.text for part in it.evidence))
    }

    assert any(text.startswith("Do not") for text in texts)
    assert not of_workers("\n".join(texts))
