"""VITALS_CONFIG from the file to the receiver, on the samples of a real n8n that was sent too much work."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from n8n_vitals.history.recording import read_recording
from n8n_vitals.monitor import Monitor
from n8n_vitals.outputs.notifications import Notifier
from n8n_vitals.settings import load_settings

BATCH = read_recording(Path(__file__).with_name("batch.jsonl.gz"))
BEGAN = datetime.fromtimestamp(BATCH.reports[0].sampled_at, ZoneInfo("Asia/Tokyo"))
NAMES = list(BATCH.ticks[-1].snapshot.workflow_names().values())
HOUR = timedelta(hours=1)


def window(start, end):
    times = f'days = ["{start:%a}"]\nstart = "{start:%H:%M}"\nend = "{end:%H:%M}"\ntimezone = "Asia/Tokyo"\n'
    return f"[[expected_backlog]]\n{times}"


@pytest.fixture
def watch(nowhere, tmp_path, monkeypatch):
    """Gives the last status, and the findings that were announced."""

    def run(policy):
        announced, clock = [], [BEGAN.timestamp()]
        monkeypatch.setattr(
            Notifier, "note", lambda *given: announced.extend(it.incident.finding.id for it in given[-1])
        )
        monkeypatch.setattr(Monitor, "now", lambda _: clock[0])
        (tmp_path / "vitals.toml").write_text(policy)
        settings = {
            "VITALS_CONFIG": str(tmp_path / "vitals.toml"),
            "VITALS_INTERVAL_SECONDS": "5",
            "VITALS_WORKER_CONCURRENCY": str(BATCH.deployment.concurrency.value),
        }
        monitor = Monitor(load_settings(nowhere | settings), tmp_path)
        for tick in BATCH.ticks:
            clock[0] = tick.snapshot.report.sampled_at
            monitor.tick(tick.samples)
        monitor.stop()
        return json.loads(monitor.latest().status_json), set(announced)

    return run


@pytest.mark.parametrize(
    "policy",
    [
        "",
        window(BEGAN + HOUR, BEGAN + 2 * HOUR),
        window(BEGAN - 25 * HOUR, BEGAN - 23 * HOUR),
        window(BEGAN - HOUR, BEGAN + HOUR) + 'workflows = ["Another workflow"]',
        f'[[mute]]\nfinding = "backlog_growing"\nuntil = {(BEGAN - HOUR).isoformat()}',
    ],
    ids=["no policy", "a later window", "yesterday's window", "another's window", "an expired mute"],
)
def test_a_backlog_that_nobody_expected_is_announced(watch, policy):
    status, announced = watch(policy)
    assert status["status"] in ("warning", "critical")
    assert announced == {"capacity_exhausted", "backlog_growing"}


@pytest.mark.parametrize(
    "policy",
    [window(BEGAN - HOUR, BEGAN + HOUR), '[[mute]]\nfinding = "backlog_growing"\nreason = "Nightly import"'],
    ids=["window", "mute"],
)
def test_an_expected_backlog_stays_visible_and_tells_nobody(watch, policy):
    status, announced = watch(policy)
    assert (status["status"], announced) == ("ok", set())
    assert {"capacity_exhausted", "backlog_growing"} <= {f["id"] for f in status["findings"] if f["muted"]}


def test_a_backlog_of_workflows_that_may_wait_for_hours_tells_nobody(watch):
    status, announced = watch("[max_wait_seconds]\n" + "".join(f'"{name}" = 7200\n' for name in NAMES))
    assert (status["status"], announced) == ("ok", set())
