"""With several findings at once, or a silence, the headline is one finding's and nothing is hidden."""

import random
from dataclasses import replace

import pytest

from n8n_vitals.diagnosis import bugs
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import Detection
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.report import Finding
from tests.diagnosis.faults import READINGS, TRAFFIC, Faulty, assert_one_headline, told
from tests.diagnosis.test_processes import Fleet
from tests.diagnosis.watch import Watch, loud, queue, seasoned

IDS = {
    "stalled": "jobs_stalled",
    "unqueued": "enqueue_failing",
    "disconnected": "n8n_disconnected",
    "locked": "lock_contention",
    "crowded": "server_connections_exhausted",
    "crashes": "executions_lost",
    "overdue": "waits_overdue",
    "no_main": "main_down",
    "redis_full": "redis_at_risk",
    "redis_evicts": "redis_at_risk",
    "pooler": "pooler_saturated",
    "overload": "capacity_exhausted",
    "slow": "downstream_slow",
    "throttled": "downstream_throttling",
    "failing": "workflow_failing",
}
LEVELS = {"ok": 0, "unknown": 0, "warning": 1, "critical": 2}


@pytest.mark.parametrize(
    ("faults", "apart"),
    [
        (("stalled", "disconnected", "unqueued"), 0),
        (("unqueued", "disconnected", "stalled"), 25),
        (("locked", "crashes", "stalled"), 0),
        (("crowded", "unqueued", "crashes", "locked"), 10),
    ],
)
def test_of_faults_that_could_explain_each_other_the_worst_leads(faults, apart):
    watch = Faulty()
    for fault in faults:
        watch.start(fault).run(apart)
    report = watch.run(45)
    assert (report.status, report.lead) == ("critical", report.findings[0])
    assert told(report) >= {IDS[fault] for fault in faults}
    statuses = [report.status for report in watch.reports]
    assert set(statuses[statuses.index("critical") :]) == {"critical"}
    assert_one_headline(report)


@pytest.mark.parametrize(("name", "registry"), [("worker-a", True), ("worker-b", False), ("main", True)])
def test_a_process_that_keeps_crashing_stands_before_an_old_warning_about_a_service(name, registry):
    fleet = Fleet(registry)
    fleet.watch.traffic(seconds=60, per_second=1)
    assert loud(fleet.watch.traffic(seconds=40, per_second=1, takes=(5.0,))) == ["downstream_slow"]
    fleet.run(330)
    for _ in range(3):
        report = fleet.cycle(fleet.kill, name, running=["w2"] * (name != "main"))
    assert loud(report) == ["process_restarting", "downstream_slow"]
    assert (report.status, report.lead, report.bottleneck) == ("critical", report.findings[0], "none")
    assert_one_headline(report)


@pytest.mark.parametrize("fault", ["stalled", "redis_evicts", "crashes", "no_main"])
def test_a_warning_about_a_service_that_holds_nothing_up_stands_behind_worse(fault):
    watch = Faulty()
    assert loud(watch.run(60, per_second=1, takes=(5.0,))) == ["downstream_slow"]
    report = watch.start(fault).run(45, per_second=1, takes=(5.0,))
    assert loud(report) == [IDS[fault], "downstream_slow"]
    assert (report.status, report.lead) == ("critical", report.findings[0])
    assert_one_headline(report)


def many_workflows():
    workflows = tuple(Workflow(f"w{n}", f"flow {n}", True, timeout_seconds=60) for n in range(12))
    watch = Watch().always(WorkflowsReading(workflows))
    for _ in range(12):
        runs(watch)
    return watch


def runs(watch, errors=None):
    """One run of each workflow. `errors` has the text of the error, or its kind, for those that fail."""
    traces, tallies = [], []
    for number in range(12):
        error = (errors or {}).get(number)
        stamps = (watch.now - 0.1, watch.now - 0.1, watch.now)
        row = Execution(next(watch._ids), f"w{number}", "error" if error else "success", "webhook", *stamps)
        node = NodeTrace("Map", kind="compute", seconds=0.01, failed=bool(error), error_digest=error)
        traces.append(Trace(row, 0.01, (node,), error if error in (None, "database") else "node"))
        tallies.append(Tally(row.workflow_id, int(not error), int(bool(error))))
    finished = tuple(trace.execution for trace in traces)
    rows = ExecutionsReading(2, elapsed_seconds=5, created=12, tallies=tuple(tallies), finished=finished)
    return watch.see(queue(arrived=12, departed=12), rows, PayloadsReading(tuple(traces)))


def groups(watch):
    return {f.summary for report in watch.reports for f in report.findings if f.key == "workflow_failing"}


@pytest.mark.parametrize(
    "ticks",
    [
        [{0: "a", 1: "b", 2: "c"}],
        [{0: "a"}, {1: "b"}, {2: "c"}],
        [{0: "a", 1: "a"}, {2: "c", 3: "d"}],
        [{number: f"e{number}" for number in range(6)}],
    ],
)
def test_unrelated_single_failures_are_not_grouped_and_hide_no_real_one(ticks):
    watch = many_workflows()
    for errors in ticks:
        runs(watch, errors)
    assert watch.ever() == set()
    for _ in range(15):
        report = runs(watch, {11: "real"})
    assert [finding.summary for finding in report.findings] == ["flow 11 is failing at the node Map"]
    assert groups(watch) == set()


@pytest.mark.parametrize(("count", "error"), [(3, "same"), (4, "database"), (8, "same"), (12, "database")])
def test_failures_with_one_error_are_one_finding(count, error):
    watch = many_workflows()
    for _ in range(6):
        report = runs(watch, dict.fromkeys(range(count), error))
    [finding] = report.findings
    assert finding.summary.startswith(f"Runs of {count} workflows have begun to fail")


@pytest.mark.parametrize(("shared", "later"), [("database", 0), ("database", 4), ("same", 0), ("same", 4)])
def test_a_group_does_not_hide_a_workflow_that_fails_for_another_reason(shared, later):
    watch = many_workflows()
    for tick in range(later + 6):
        report = runs(watch, dict.fromkeys(range(5), shared) | ({11: "own"} if tick >= later else {}))
    assert {finding.key for finding in report.findings} == {"workflow_failing", "workflow_failing:w11"}


@pytest.mark.parametrize(
    ("fault", "seconds"), [("overload", 45), ("overload", 300), ("slow", 60), ("slow", 200)]
)
def test_one_silence_covers_a_cause_and_its_backlog_until_it_ends(fault, seconds):
    watch = Faulty().start(fault)
    assert loud(watch.run(seconds)) == [IDS[fault], "backlog_growing"]
    watch.silence(IDS[fault], seconds=62).run(60)
    for report in watch.reports[-12:]:
        assert (report.status, report.summary) == ("ok", f"Silenced: {report.findings[0].summary}")
        assert [finding.muted for finding in report.findings] == ["on it", "on it"]
    assert watch.run(5).lead.id == IDS[fault]


@pytest.mark.parametrize(
    ("silenced", "other"),
    [
        ("throttled", "redis_full"),
        ("throttled", "overdue"),
        ("overload", "redis_full"),
        ("slow", "redis_evicts"),
        ("locked", "redis_full"),
    ],
)
def test_a_silenced_finding_lends_nothing_to_the_headline_of_another(silenced, other):
    watch = Faulty().start(silenced, other)
    watch.run(60)
    report = watch.silence(IDS[silenced]).run(10)
    assert (report.lead.id, report.lead.bottleneck) == (IDS[other], None)
    if silenced == "throttled":  # It holds no job up, so it is no longer the bottleneck either.
        assert (report.findings[0], report.bottleneck) == (report.lead, "none")
    assert_one_headline(report)


@pytest.mark.parametrize(
    ("cause", "harm"),
    [("locked", "crashes"), ("crowded", "unqueued"), ("stalled", "crashes"), ("overload", "stalled")],
)
def test_harm_that_begins_after_a_silence_still_shows(cause, harm):
    watch = Faulty().start(cause)
    watch.run(45)
    assert watch.silence(IDS[cause]).run(10).status == "ok"
    report = watch.start(harm).run(30)
    assert (report.status, report.lead.id) == ("critical", IDS[harm])


@pytest.mark.parametrize(("cause", "harm"), [("locked", "crashes"), ("stalled", "crashes")])
def test_a_silence_covers_the_harm_that_was_listed_under_it(cause, harm):
    watch = Faulty().start(cause, harm)
    assert [it.id for it in watch.run(45).lead.consequences] == [IDS[harm]]
    assert watch.silence(IDS[cause]).run(20).summary.startswith("Silenced: ")


def test_new_harm_shows_when_the_first_cause_of_its_chain_is_silenced():
    watch = Faulty().start("stalled", "disconnected")
    assert loud(watch.run(45)) == ["jobs_stalled"]
    assert watch.silence("jobs_stalled").run(10).status == "ok"
    assert watch.start("overdue", "crashes", "unqueued").see(seconds=45).status == "critical"


def test_a_muted_cause_does_not_hide_a_process_that_is_disconnected():
    report = Faulty(mutes=(Mute("jobs_stalled"),)).start("stalled", "disconnected").run(45)
    assert report.lead.id == "n8n_disconnected"


def assert_nothing_is_hidden(watch):
    report = watch.reports[-1]
    keys = {it.key for finding in report.findings for it in (finding, *finding.consequences)}
    assert {key for key, track in watch.tracks().items() if track.phase not in ("pending", "spent")} == keys
    assert not [reason for reason in report.unjudged.values() if "bug" in reason]


@pytest.mark.parametrize("seed", range(12))
def test_any_faults_and_mutes_give_one_headline_and_one_more_fault_never_improves_it(seed):
    draw = random.Random(seed)
    *faults, extra = draw.sample([*READINGS, draw.choice(sorted(TRAFFIC))], draw.randint(3, 6))
    steps = [("start", fault) for fault in faults]
    steps += [(draw.choice(["silence", "mute"]), fault) for fault in faults if draw.random() < 0.4]
    draw.shuffle(steps)
    steps.insert(draw.randint(0, len(steps)), ("extra", extra))
    pauses = [draw.choice([0, 5, 20]) for _ in steps]
    statuses = []
    for with_extra in (False, True):
        watch = Faulty(pooled="pooler" in faults)
        for (action, fault), seconds in zip(steps, pauses, strict=True):
            if action == "silence":
                watch.silence(IDS[fault])
            elif action == "mute":
                watch.mute(Mute(IDS[fault]))
            elif action == "start" or with_extra:
                watch.start(fault)
            if seconds:
                watch.run(seconds)
                assert_nothing_is_hidden(watch)
        statuses.append(watch.run(45).status)
        assert_nothing_is_hidden(watch)
        for report in watch.reports:
            assert_one_headline(report)
    # What a person silences is meant to cover the faults that are listed under it by then.
    if not any(action == "silence" for action, _ in steps[steps.index(("extra", extra)) :]):
        assert LEVELS[statuses[1]] >= LEVELS[statuses[0]], steps


def test_two_detections_with_one_key_are_an_error_that_is_never_ok(monkeypatch):
    twice = [Detection(Finding("vacuum_behind", summary, "info")) for summary in ("one", "another")]
    monkeypatch.setattr(bugs, "_logged", set())
    monkeypatch.setitem(FINDINGS, "vacuum_behind", replace(FINDINGS["vacuum_behind"], detect=lambda _: twice))
    report = seasoned().reports[-1]
    assert report.status == "unknown"
    assert report.summary == "The check for vacuum_behind failed because of a bug in n8n-vitals"
