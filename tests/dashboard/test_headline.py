"""The headline, its severity and its label belong to one finding. A silenced incident is never healthy."""

import re
from dataclasses import replace

import click
import pytest

from n8n_vitals.model.deployment import Mute
from n8n_vitals_cli.terminal import render
from tests.dashboard import saturated
from tests.dashboard.documents import client_of, read
from tests.dashboard.saturated import BACKLOG, CAUSE, END, HOST, SILENCE
from tests.dashboard.sources import Playback, replay_of
from tests.runtime.builders import T0, finding, tick

CRASH = finding("process_restarting", "critical", summary="A worker keeps crashing")
LABEL = "The bottleneck is a downstream service"
TERMS = "is silenced until 2026-12-25 01:11:00 UTC. Reason: The vendor is on it."


def card_of(page, found):
    return page.find(f"finding-{found.key.replace(':', '%3A')}")


def test_the_worst_finding_leads_and_the_cause_keeps_its_own_label():
    source = replay_of(
        [tick(T0, findings=(replace(CAUSE, severity="warning"), CRASH), summary=CRASH.summary)]
    )
    page = read(Playback(source), "/")
    assert page.text("summary") == CRASH.summary
    assert "Critical · This needs attention" in page.text("verdict")
    assert "bottleneck" not in page.text("verdict")
    assert "open" in card_of(page, CAUSE).attrib
    assert f"{LABEL} {CAUSE.summary} As a result: Runs of Refunds" in page.text(card_of(page, CAUSE))

    copied = page.find("copy-report").get("data-copy")
    assert copied.startswith(f"**n8n is critical:** {CRASH.summary}\n\nThis needs attention.")
    assert f"- warning: {CAUSE.summary}. {LABEL}. As a result:" in copied
    assert client_of(source).get("/api/v1/status").json["lead"] == CRASH.key
    heading, first, second, *_ = click.unstyle(render(source.latest().snapshot.report)).split("\n\n")
    assert heading.split() == ["CRITICAL", *CRASH.summary.split()]
    assert CRASH.id in first
    assert "Bottleneck a downstream service" in second


@pytest.fixture(scope="module")
def silenced():
    return Playback(replay_of([*saturated.course(), saturated.silenced()]))


@pytest.mark.parametrize("path", ["/", "/queue"])
def test_a_silenced_incident_says_until_when_and_why_and_is_not_healthy(silenced, path):
    page = read(silenced, path)
    assert silenced.report.status == "ok"
    assert TERMS in page.text("silenced")
    assert page.text(page.root.find(".//title")).startswith("Silenced · ")
    assert "icon-silenced" in page.find("favicon").get("href")
    assert not re.search("healthy|allowed|acceptable|keeping up", page.text(page.root), re.IGNORECASE)
    assert [name for name in page.values("class") if "is-ok" in name and "advice" not in name] == []


def test_a_silenced_incident_keeps_its_place_on_the_path_and_in_the_copied_report(silenced):
    page = read(silenced, "/")
    assert f"Silenced · {LABEL} {CAUSE.summary}" in page.text("verdict")
    assert all("Silenced" in page.text(f"stage-{stage}") for stage in ("queue", "downstream"))
    assert TERMS in page.text(card_of(page, BACKLOG))
    copied = page.find("copy-report").get("data-copy")
    assert copied.startswith(f"**n8n has a silenced incident:** {CAUSE.summary}")
    assert "It is silenced until 2026-12-25T01:11:00Z. Reason: The vendor is on it" in copied
    assert click.unstyle(render(silenced.report)).split()[:2] == ["SILENCED", HOST]


def test_an_open_incident_says_that_it_has_been_silenced_since_its_worst_moment(silenced):
    (incident,) = (one for one in silenced.history.incidents(0, END) if one.finding.key == CAUSE.key)
    page = read(silenced, f"/incidents/{incident.id}")
    assert page.text("silenced-now") == f"Silenced until 2026-12-25 01:11:00 UTC: {SILENCE.reason}"
    assert "silenced now" in read(silenced, "/incidents").text(f"incident-{incident.id}")


def test_a_silenced_cause_does_not_label_the_warning_beside_it():
    source = replay_of([saturated.silenced(END, replace(CRASH, severity="warning"))])
    page = read(source, "/")
    assert f"Warning · This needs attention {CRASH.summary}" in page.text("verdict")
    assert all(text in page.text(card_of(page, CAUSE)) for text in (LABEL, TERMS))
    assert f"The backlog {TERMS}" in read(source, "/queue").text("silenced")


def test_a_mute_of_the_policy_file_is_said_to_have_no_end():
    page = read(replay_of([saturated.silenced(mute=Mute(CAUSE.id, HOST, "Known"))]), "/")
    assert (
        page.text("silenced") == "This incident is silenced in the policy file, with no end. Reason: Known."
    )
