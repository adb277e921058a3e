"""Today's rules on the samples of incidents that the scorecard caused in a real n8n."""

from dataclasses import replace
from pathlib import Path

import pytest

from lab import score_table
from lab.rejudge import facts_of, rejudge, reports_of, rounds_of, score
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.readings.connections import SessionsReading

RECORDINGS = sorted((Path(__file__).parent.parent / "recordings").glob("*.jsonl.gz"))
each_recording = pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[pytest.mark.long] if "healthy" in path.name else []) for path in RECORDINGS],
    ids=lambda path: path.name[: -len(".jsonl.gz")],
)


def test_every_finding_has_a_recording():
    # The lab's incidents run on PostgreSQL. These two are in test_sqlite.py, the first with recordings.
    recorded = {"sqlite_overloaded", "sqlite_bloated"}
    recorded |= {facts_of(path).expect.finding for path in RECORDINGS}
    assert FINDING_TITLES.keys() - recorded == {"backlog_growing"}


@each_recording
def test_verdict_is_right_in_time_and_alone(path):
    outcome = rejudge(path)
    assert score_table.misses(outcome.incident, score_table.summarise(outcome)) == [], outcome.verdicts
    assert outcome.strays == []


@each_recording
def test_without_payloads_the_opposite_lever_is_never_advised(path, request):
    if path.name.startswith("token-burn"):
        reason = "Without payloads, more calls to a model look the same as a slow model"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    outcome = rejudge(path, payloads=False)
    assert outcome.opposite_levers == [], outcome.verdicts
    assert outcome.expect.finding or outcome.strays == []


@pytest.mark.parametrize(
    "path", [path for path in RECORDINGS if "-cold-" in path.name], ids=lambda path: path.name
)
def test_a_start_in_the_middle_of_an_incident_is_never_ok(path):
    recording = read_recording(path)
    statuses = [report.status for report in reports_of(rounds_of(recording), Analyst(recording.deployment))]
    assert (statuses[0], "ok" in statuses) == ("unknown", False)


def test_a_main_that_fills_its_pool_for_want_of_cpu_is_left_unjudged():
    """This n8n 1.123.81 answered 168 of 845 webhook calls with 503, with no backlog to show for it."""
    recording = read_recording(RECORDINGS[0].parent / "unscripted" / "main-short-of-cpu.jsonl.gz")
    reports = list(reports_of(rounds_of(recording), Analyst(recording.deployment)))
    assert "pool_exhausted" not in {finding.id for report in reports for finding in report.findings}
    assert "VITALS_N8N_URLS" in reports[-1].unjudged["pool_exhausted"]


def test_runs_that_outlast_their_timeout_on_1x_are_said_to_hold_their_slots():
    """A service hung under a workflow with a timeout of 5 s, and n8n 1.123.81 ended none of its runs."""
    recording = read_recording(RECORDINGS[0].parent / "unscripted" / "timeout-frees-no-slot.jsonl.gz")
    reports = list(reports_of(rounds_of(recording), Analyst(recording.deployment)))
    first = next(report.findings[0] for report in reports if report.status == "warning")
    assert (first.id, first.reason, first.subject["node"]) == ("workflow_failing", "timeout", "Track parcel")
    assert first.evidence[0].text == "Its timeout is 5 s. 3 runs past that time still hold their slots"
    assert "to 5 s or less" in first.do[1]
    [finding] = [finding for finding in reports[-1].findings if finding.severity != "info"]
    [held] = [evidence for evidence in finding.evidence if evidence.name == "slots_held"]
    assert (finding.id, finding.subject["node"]) == ("slots_hung", "Track parcel")
    assert held.text == "Its timeout is 5 s. 9 runs past that time still hold their slots"
    assert "a timeout of the whole workflow does not free the slot" in finding.do[1]


def test_a_service_just_past_its_knee_gets_only_a_trial():
    """It served 9 calls at once and got about 10, so its calls took only 8% longer."""
    recording = read_recording(RECORDINGS[0].parent / "unscripted" / "just-past-the-knee.jsonl.gz")
    reports = list(reports_of(rounds_of(recording), Analyst(recording.deployment)))
    assert "capacity_exhausted" not in {finding.id for report in reports for finding in report.findings}
    signals = {(scale.desired_workers, scale.trial) for report in reports for scale in report.scales}
    assert signals == {(2, False), (3, True)}


def test_one_process_that_was_short_of_cpu_from_the_first_sample_is_not_told_to_run_more_at_once():
    """This n8n 2.40.7 shared two cores with other labs, and took 2 s to start each run."""
    recording = read_recording(RECORDINGS[0].parent / "unscripted" / "regular-mode-short-of-cpu.jsonl.gz")
    reports = list(reports_of(rounds_of(recording), Analyst(recording.deployment)))
    findings = [finding for report in reports for finding in report.findings if finding.severity != "info"]
    assert {finding.id for finding in findings} == {"backlog_growing"}
    assert all("Check its CPU use first" in finding.confirm[0] for finding in findings)


def on_one_host(sample):
    """n8n's processes as PostgreSQL sees them when they run on one machine."""
    if not isinstance(sample.reading, SessionsReading):
        return sample
    own = [client for client in sample.reading.clients if client.owner == "n8n"]
    if not own:
        return sample
    looks = max(len(client.idle_seconds) for client in own)
    merged = replace(
        own[0],
        client_address="127.0.0.1",
        sessions=sum(client.sessions for client in own),
        states={s: sum(c.states.get(s, 0) for c in own) for client in own for s in client.states},
        lock_waits=sum(client.lock_waits for client in own),
        quiet_seconds=min(client.quiet_seconds or 0 for client in own),
        idle_seconds=tuple(max(sum((c.idle_seconds[n : n + 1] for c in own), ())) for n in range(looks)),
        turnaround_seconds=sum((client.turnaround_seconds for client in own), ()),
    )
    others = [client for client in sample.reading.clients if client.owner != "n8n"]
    return replace(sample, reading=replace(sample.reading, clients=(merged, *others)))


@each_recording
def test_on_one_host_the_opposite_lever_is_never_advised(path):
    recording = read_recording(path)
    rounds = [(at, list(map(on_one_host, samples))) for at, samples in rounds_of(recording)]
    outcome = score(facts_of(path), reports_of(rounds, Analyst(recording.deployment)))
    assert (outcome.opposite_levers, outcome.strays) == ([], []), outcome.verdicts
