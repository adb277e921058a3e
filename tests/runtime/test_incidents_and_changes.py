"""What is derived from one report after another: incidents, changes and log lines."""

import logging
from dataclasses import replace

from n8n_vitals.history.changes import ChangeDetector
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.model.deployment import Deployment, Figure
from n8n_vitals.model.readings import Failure, Sample
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading
from n8n_vitals.model.readings.queue import FleetReading, Instance, RedisReading
from n8n_vitals.model.report import Flow
from n8n_vitals.outputs.event_log import EventLog
from tests.runtime.builders import HOUR, T0, finding, report, tick

WARNING, CRITICAL = finding(execution_ids=(1, 2)), finding(severity="critical", execution_ids=(2, 3))
BLIND = {"unjudged": {"capacity_exhausted": "Redis does not answer"}}


def follow(tracker, *reports):
    """The events as (seconds, kind), and the last state of each incident."""
    events, incidents = [], {}
    for one in reports:
        changed, news = tracker.update(one)
        incidents |= {incident.id: incident for incident in changed}
        events += [(one.sampled_at - T0, event.kind) for event in news]
    return events, list(incidents.values())


def test_a_finding_opens_escalates_and_resolves_once_each():
    course = [(), (WARNING,), (WARNING,), (CRITICAL,), (WARNING,), (CRITICAL,), ()]
    events, (incident,) = follow(IncidentTracker(T0), *(report(T0 + n, *now) for n, now in enumerate(course)))

    assert events == [(1, "opened"), (3, "escalated"), (6, "resolved")]
    assert (incident.started_at, incident.peak_at, incident.ended_at) == (T0 + 1, T0 + 3, T0 + 6)
    assert (incident.finding.severity, incident.finding.execution_ids) == ("critical", (1, 2, 3))
    assert incident.id == "20261225T000001Z-capacity_exhausted"


def test_a_backlog_is_at_its_worst_when_the_wait_is_longest():
    def waiting(at, seconds):
        return report(at, finding("backlog_growing"), flows=(Flow("jobs", 9, 1, Figure(1), seconds),))

    course = (waiting(T0 + n, seconds) for n, seconds in enumerate([10, 40, 90, 92, 30]))
    assert follow(IncidentTracker(T0), *course)[1][0].peak_at == T0 + 3


def test_an_incident_lasts_from_its_onset_to_its_recovery():
    began = replace(WARNING, since=T0 - 40)
    closed = replace(report(T0 + 300), recovered_at={began.key or began.id: T0 + 120})
    [incident] = follow(IncidentTracker(T0), report(T0, began), report(T0 + 295, began), closed)[1]
    assert (incident.started_at, incident.ended_at) == (T0 - 40, T0 + 120)


def test_an_incident_takes_an_earlier_estimate_of_its_onset():
    course = (report(T0 + n, replace(WARNING, since=T0 - ago)) for n, ago in enumerate([3, 10, 5]))
    assert follow(IncidentTracker(T0), *course)[1][0].started_at == T0 - 10


def test_info_and_muted_findings_are_recorded_but_tell_nobody():
    quiet = finding("risky_settings", "info"), finding(severity="critical", muted="nightly batch")
    events, incidents = follow(IncidentTracker(T0), report(T0, *quiet), report(T0 + 5))
    assert (events, len(incidents)) == ([], 2)


def test_two_subjects_of_one_finding_are_two_incidents():
    both = [finding("downstream_slow", key=f"downstream_slow:{host}") for host in "ab"]
    assert len(follow(IncidentTracker(T0), report(T0, *both))[1]) == 2


def test_a_restart_repeats_nothing_and_resolves_nothing_early():
    _, still_open = follow(IncidentTracker(T0), report(T0, WARNING))
    after = report(T0 + 10, **BLIND), report(T0 + 40), report(T0 + 50, WARNING), report(T0 + 55)
    assert follow(IncidentTracker(T0 + 10, still_open), *after)[0] == [(55, "resolved")]


def test_what_ended_while_we_were_away_is_resolved_as_of_its_last_sighting():
    _, still_open = follow(IncidentTracker(T0), report(T0, WARNING), report(T0 + 5, WARNING))
    later = report(T0 + 2 * HOUR, **BLIND), report(T0 + 2 * HOUR + 60)
    events, (incident,) = follow(IncidentTracker(T0 + 2 * HOUR, still_open), *later)
    assert (events, incident.ended_at) == ([(2 * HOUR + 60, "resolved")], T0 + 5)


def test_going_blind_is_not_a_resolution():
    course = report(T0, WARNING), report(T0 + 600, **BLIND), report(T0 + HOUR, **BLIND)
    assert follow(IncidentTracker(T0), *course)[0] == [(0, "opened"), (HOUR, "lost")]


def changes(*ticks):
    detector = ChangeDetector(ticks[0].snapshot)
    return [(change.kind, change.text) for one in ticks[1:] for change in detector.update(one.snapshot)]


def test_a_change_during_an_outage_shows_afterwards():
    old, new = Instance("a", "worker"), Instance("b", "worker")
    assert changes(
        tick(T0, FleetReading(1, 0, 2, (old,)), RedisReading(uptime_seconds=900), n8n_version="2.40.7"),
        tick(T0 + 5, n8n_version="2.x"),
        tick(T0 + 10, FleetReading(1, 0, 2), RedisReading(uptime_seconds=3)),
        tick(
            T0 + 15,
            FleetReading(1, 0, 3, (old, new)),
            n8n_version="2.41.0",
            deployment=Deployment(max_workers=9),
        ),
    ) == [
        ("restart", "Redis restarted"),
        ("settings", "n8n-vitals has new settings: max workers"),
        ("workers", "Workers went from 2 to 3"),
        ("restart", "A worker process started"),
        ("version", "n8n went from 2.40.7 to 2.41.0"),
    ]


def test_workflow_edits_are_named_unless_there_are_too_many():
    def having(*workflows):
        return tick(T0, workflows=WorkflowsReading(workflows))

    assert [
        text
        for _, text in changes(
            having(),
            having(Workflow("a", "A", True, "1"), Workflow("b", "B", True, "1"), Workflow("c", "C")),
            having(Workflow("a", "A", True, "2"), Workflow("b", "B", False, "1"), Workflow("d", "D")),
            having(*(Workflow(str(n)) for n in range(50))),
        )
    ] == [
        "“A” was edited",
        "“B” was deactivated",
        "“C” was deleted",
        "“D” was created",
        "53 workflows changed",
    ]


def log_of(caplog, states):
    caplog.set_level(logging.INFO)
    logbook = EventLog()
    for n, up in enumerate(states):
        outcome = (
            {"reading": RedisReading()}
            if up
            else {"failure": Failure("unreachable", "Redis refuses\n\x1b[2J")}
        )
        logbook.note_samples(
            [Sample(name, "redis", T0 + 5 * n, **outcome) for name in ("queue", "redis")], T0 + 5 * n
        )
    return caplog.messages


def test_an_outage_takes_two_lines_of_the_log(caplog):
    lines = log_of(caplog, [True, *[False] * 20, True, True])
    assert lines == ["Redis refuses \ufffd[2J", "Redis can be read again, after 100 s"]


def test_a_flapping_source_does_not_flood_the_log(caplog):
    assert len(log_of(caplog, [False, True] * 50)) == 6


def test_a_workflow_that_the_policy_misspells_is_logged_once(caplog):
    deployment = Deployment(max_wait_by_workflow={"a": 1, "Nightly export": 1, "Nightly\xa0export": 1})
    logbook = EventLog()
    for workflows in ((), *[(Workflow("a", "Nightly export"),)] * 2):
        logbook.note_policy(tick(T0, workflows=WorkflowsReading(workflows), deployment=deployment).snapshot)
    assert caplog.messages == [
        "VITALS_CONFIG names the workflow 'Nightly\\xa0export', but none has that name or id"
    ]
