"""The verdict on a workflow that saves no successes, for each thing that n8n leaves of them."""

from dataclasses import dataclass, replace
from itertools import count
from random import Random

import pytest

from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    NodeTrace,
    OpenCount,
    Past,
    PayloadsReading,
    RunTime,
    Step,
    Tally,
    Trace,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import Job
from tests.diagnosis.test_sqlite import on_sqlite
from tests.diagnosis.watch import SYNC, Watch, loud, queue

CALL = Step("Call", "n8n-nodes-base.httpRequest", host="api.example")
CONTINUES = replace(CALL, continues=True)
FILTERED = replace(CONTINUES, may_be_skipped=True)
FETCH = replace(CALL, name="Fetch", host="crm.example")

timed = pytest.mark.parametrize("leaves", ["row", "insights"])
whatever_is_left = pytest.mark.parametrize("leaves", ["row", "insights", "count"])


@dataclass
class Run:
    id: int
    started: float
    seconds: float
    node: NodeTrace
    is_read: bool

    @property
    def stopped(self):
        return self.started + self.seconds

    @property
    def row(self):
        status = "error" if self.node.failed else "success"
        return Execution(self.id, "w1", status, "webhook", self.started, self.started, self.stopped)


class N8n:
    """Of a success it `leaves` a `row` with no data, a time in its `insights`, or only a `count`.

    We have not been told that it saves none."""

    def __init__(self, leaves, mode="regular", steps=(CALL,), seed=1):
        self.watch = on_sqlite() if mode == "regular" else Watch()
        self.watch.always(WorkflowsReading((replace(SYNC, steps=steps, version="v1"),)))
        self.leaves, self.mode, self.random, self.ids = leaves, mode, Random(seed), count(1)
        self.open, self.buffered, self.next_at = [], [], self.watch.now

    def play(self, seconds, takes, *, every=1.0, is_read=False, **node):
        """Returns the reports of these seconds."""
        for _ in range(seconds // 5):
            now = self.watch.now + 5
            while self.next_at < now:
                took = self.random.choice(takes) * self.random.lognormvariate(0, 0.15)
                call = NodeTrace("Call", CALL.type, "call", took, **{"host": CALL.host} | node)
                self.open.append(Run(next(self.ids), self.next_at, took, call, is_read or call.failed))
                self.next_at += every * self.random.uniform(0.2, 1.8)
            ended = sorted((run for run in self.open if run.stopped <= now), key=lambda run: run.stopped)
            self.open = [run for run in self.open if run.stopped > now]
            self.watch.see(*self._readings(now, ended))
        return self.watch.reports[-(seconds // 5) :]

    def _readings(self, now, ended):
        read, unsaved = [run for run in ended if run.is_read], [run for run in ended if not run.is_read]
        failed, written = sum(run.node.failed for run in ended), []
        self.buffered += unsaved if self.leaves == "insights" else []
        if now % 30 == 0:
            written, self.buffered = self.buffered, []
        yield ExecutionsReading(
            2 if self.leaves == "row" else 1,
            open_counts=(OpenCount("w1", "running", "webhook", len(self.open)),),
            open=tuple(Execution(r.id, "w1", "running", age_seconds=now - r.started) for r in self.open),
            elapsed_seconds=5,
            created=len(ended),
            tallies=(Tally("w1", len(ended) - failed, failed, unsaved_successes=len(unsaved)),),
            finished=tuple(run.row for run in (ended if self.leaves == "row" else read)),
            run_times=tuple(RunTime("w1", True, run.seconds, now - round(run.stopped)) for run in written),
        )
        yield PayloadsReading(
            tuple(Trace(run.row, 0.01, (run.node,), "node" if run.node.failed else None) for run in read),
            without_data={"w1": len(unsaved)} if unsaved else {},
        )
        jobs = tuple(Job(r.id, r.id, "w1", 100, run_seconds=now - r.started, worker="k") for r in self.open)
        yield queue(active=len(jobs), active_jobs=jobs, arrived=len(ended), departed=len(ended))


def seconds_until(reports, finding_id):
    return next((5 * n for n, report in enumerate(reports, 1) if finding_id in loud(report)), None)


def usual_seconds(report):
    return report.workflows[0].baseline_seconds


@whatever_is_left
@pytest.mark.parametrize(("mode", "usual", "slow"), [("regular", 0.1, 3.0), ("queue", 0.5, 6.0)])
def test_a_slow_call_is_named_does_not_become_the_usual_and_ends(leaves, mode, usual, slow):
    n8n = N8n(leaves, mode)
    n8n.play(120, [usual])
    assert n8n.watch.ever() == set()
    reports = n8n.play(240, [slow])
    named = seconds_until(reports, "downstream_slow")
    assert named <= 60
    assert all(loud(report) == ["downstream_slow"] for report in reports[named // 5 :])
    assert reports[-1].findings[0].subject["host"] == "api.example"
    # Sightings alone give only a rough time.
    assert usual_seconds(reports[-1]) < (slow / 5 if leaves == "count" else 1.2 * usual)
    assert loud(n8n.play(90, [usual])[-1]) == []


@timed
def test_a_slow_call_of_a_rare_workflow_is_named_within_a_few_runs(leaves):
    n8n = N8n(leaves)
    n8n.play(300, [0.1], every=20)
    assert seconds_until(n8n.play(180, [0.9], every=20), "downstream_slow") <= 8 * 20


@whatever_is_left
@pytest.mark.parametrize("takes", [[0.1], [0.05, 0.05, 0.05, 2.0], [1.0, 4.0]])
def test_steady_runs_raise_nothing(leaves, takes):
    n8n = N8n(leaves, steps=(CONTINUES,))
    if leaves != "count":
        past = tuple(RunTime("w1", True, seconds, 60) for seconds in (takes * 24)[:24])
        n8n.watch.see(BackfillReading((Past("w1", succeeded=900, run_times=past),), done=True))
    n8n.play(300, takes)
    assert n8n.watch.ever() == set()


def test_a_start_in_the_middle_of_a_slowdown_takes_the_usual_from_insights():
    n8n = N8n("insights")
    times = tuple(RunTime("w1", True, seconds, 60) for seconds in [0.1] * 16 + [3.0] * 8)
    n8n.watch.see(BackfillReading((Past("w1", succeeded=900, run_times=times),), done=True))
    reports = n8n.play(60, [3.0])
    assert (loud(reports[-1]), usual_seconds(reports[-1])) == (["downstream_slow"], pytest.approx(0.1))


def test_when_insights_stop_coming_sightings_stand_in():
    n8n = N8n("insights")
    n8n.play(120, [0.1])
    n8n.leaves = "count"
    n8n.play(120, [0.1])
    assert seconds_until(n8n.play(90, [3.0]), "downstream_slow") <= 60


@timed
@pytest.mark.parametrize(("mode", "usual"), [("regular", 0.13), ("queue", 0.8)])
def test_calls_that_are_refused_unseen_are_suspected_and_saved_data_settles_it(leaves, mode, usual):
    n8n = N8n(leaves, mode, (CONTINUES,))
    n8n.play(90, [usual])
    reports = n8n.play(240, [0.03], code="429")
    assert seconds_until(reports, "downstream_failing") <= 60
    finding = reports[-1].findings[0]
    assert (finding.summary, finding.confidence, finding.severity) == (
        "api.example may be refusing calls from sync", "low", "warning",
    )  # fmt: skip
    assert ("Save execution progress" in finding.confirm[0]) == (leaves == "row")
    settled = n8n.play(90, [0.03], code="429", is_read=True)[-1]
    assert [(f.id, f.severity) for f in settled.findings] == [("downstream_throttling", "critical")]


@timed
def test_the_suspicion_ends_when_runs_take_their_time_again(leaves):
    n8n = N8n(leaves, steps=(CONTINUES,))
    n8n.play(90, [0.6])
    assert loud(n8n.play(120, [0.03])[-1]) == ["downstream_failing"]
    assert loud(n8n.play(90, [0.6])[-1]) == []


@pytest.mark.parametrize(
    ("steps", "takes"),
    [
        pytest.param((CALL,), [0.03], id="an error would fail the run"),
        pytest.param((FETCH, CALL), [0.03], id="an error of either call would fail the run"),
        pytest.param((FILTERED,), [0.03, 0.6], id="a filter passes half"),
        pytest.param((FETCH, CONTINUES), [0.5], id="one of two calls is a little quicker"),
        pytest.param((CONTINUES,), [0.4], id="only a little quicker"),
        pytest.param((CONTINUES,), [0.03] + [0.6] * 9, id="the odd one"),
    ],
)
def test_quick_runs_with_an_innocent_reason_are_not_suspected(steps, takes):
    n8n = N8n("row", steps=steps)
    n8n.play(90, [0.6])
    n8n.play(180, takes)
    assert n8n.watch.ever() == set()


@timed
@pytest.mark.parametrize(
    ("steps", "usual", "refused"),
    [
        pytest.param((FILTERED,), [0.6], [0.04], id="behind a filter"),
        pytest.param((FILTERED,), [0.6, 0.6, 0.01], [0.04, 0.04, 0.01], id="often idle"),
        pytest.param((Step("Pick", kind="compute"), CONTINUES), [0.6], [0.04], id="behind a Code node"),
        pytest.param((FETCH, CONTINUES), [1.0], [0.45], id="the second of two calls"),
        pytest.param((FETCH, replace(CONTINUES, name="Log"), FILTERED), [2.0, 5.0], [0.5], id="three calls"),
        pytest.param((replace(CALL, may_be_skipped=True),), [0.6], [0.01], id="a filter passes nothing"),
    ],
)
def test_runs_with_a_filter_or_several_calls_that_all_end_too_soon_are_not_ok(leaves, steps, usual, refused):
    n8n = N8n(leaves, steps=steps)
    n8n.play(120, usual)
    assert n8n.watch.ever() == set()
    reports = n8n.play(150, refused, code="429")
    named = seconds_until(reports, "workflow_ineffective")
    assert named <= 60
    assert all(loud(report) == ["workflow_ineffective"] for report in reports[named // 5 :])
    finding, hidden = reports[-1].lead, [step for step in steps if step.continues]
    assert (finding.reason, finding.severity, finding.confidence) == ("stops_early", "warning", "low")
    assert finding.subject.get("node") == ("Call" if len(hidden) == 1 else None)
    assert all(step.name in finding.evidence[1].text for step in hidden)
    assert loud(n8n.play(60, usual)[-1]) == []


def test_runs_that_end_too_soon_are_no_finding_once_their_workflow_is_unpublished():
    n8n = N8n("row", steps=(FILTERED,))
    n8n.play(60, [0.6])
    assert loud(n8n.play(30, [0.03])[-1]) == ["workflow_ineffective"]
    n8n.watch.always(WorkflowsReading((replace(SYNC, steps=(FILTERED,), version="v1", active=False),)))
    assert loud(n8n.watch.see(seconds=30)) == []


@pytest.mark.parametrize("seed", [2, 3, 13])
def test_a_workflow_that_mostly_finds_nothing_to_do_is_healthy(seed):
    n8n = N8n("row", steps=(FILTERED,), seed=seed)
    n8n.play(100, [0.05] * 9 + [3.0])
    assert n8n.watch.ever() == set()


@pytest.mark.parametrize(("takes", "is_slow"), [(2.0, False), (8.0, True)])
def test_a_schedule_that_has_work_again_is_not_slow_unless_it_takes_longer_than_before(takes, is_slow):
    n8n = N8n("row")
    n8n.watch.always(WorkflowsReading((replace(SYNC, steps=(FETCH, CALL), scheduled=True),)))
    n8n.play(40, [0.2])
    n8n.play(30, [2.0])
    assert loud(n8n.play(60, [0.2])[-1]) == []
    assert loud(n8n.play(40, [takes])[-1]) == ["downstream_slow"] * is_slow


def test_the_end_of_a_slowdown_is_not_taken_for_lost_work():
    n8n = N8n("row", steps=(FETCH, CONTINUES))
    n8n.play(60, [0.6])
    n8n.play(120, [3.0])
    n8n.play(60, [0.6])
    assert n8n.watch.ever() == {"downstream_slow"}


@whatever_is_left
@pytest.mark.parametrize("seed", range(1, 7))
@pytest.mark.parametrize(
    "takes", [[0.05, 0.05, 0.05, 2.0], pytest.param([0.1, 0.3, 1.0, 3.0, 9.0], marks=pytest.mark.full)]
)
def test_times_that_vary_widely_raise_nothing_without_a_stored_past(leaves, takes, seed):
    n8n = N8n(leaves, steps=(CONTINUES,), seed=seed)
    n8n.play(130, takes)
    assert n8n.watch.ever() == set()


@timed
@pytest.mark.parametrize("others", [(), (FETCH,)])
def test_a_call_that_is_quicker_after_its_edit_is_not_suspected(leaves, others):
    n8n = N8n(leaves, steps=(*others, CONTINUES))
    n8n.play(100, [0.6])
    edited = replace(SYNC, steps=(*others, replace(CONTINUES, digest="new")), version="v2")
    n8n.watch.always(WorkflowsReading((edited,)))
    n8n.play(180, [0.05])
    assert n8n.watch.ever() == set()


@whatever_is_left
def test_errors_that_cannot_be_seen_are_said_to_be_unknown(leaves):
    report = N8n(leaves, steps=(CONTINUES,)).play(30, [0.6])[-1]
    [finding] = report.findings
    assert (report.status, finding.id, finding.severity) == ("ok", "risky_settings", "info")
    assert finding.summary == "It is unknown whether the calls of sync work"
    assert report.summary == f"n8n is keeping up. {finding.summary}"
    assert N8n(leaves).play(30, [0.6])[-1].findings == ()
    assert N8n(leaves, steps=(CONTINUES,)).play(30, [0.6], is_read=True)[-1].findings == ()


@pytest.mark.parametrize("leaves", ["row", "count"])
@pytest.mark.parametrize(
    ("steps", "takes", "trouble"),
    [
        pytest.param((CALL,), 0.1, {"failed": True, "code": "503"}, id="a service fails"),
        pytest.param((CALL,), 0.1, {"failed": True, "code": "401"}, id="a credential is rejected"),
        pytest.param((CALL,), 0.1, {"failed": True}, id="the node fails"),
        pytest.param((CALL,), 4.0, {"failed": True, "code": "ETIMEDOUT"}, id="calls time out"),
        pytest.param(None, 0.1, {"failed": True, "code": "503"}, id="its definition is unknown"),
        pytest.param((CALL,), 0.1, {"failed": True, "code": "503", "host": "b.example"}, id="a redirect"),
        pytest.param((CONTINUES,), 0.1, {"code": "429", "is_read": True}, id="saving is turned off"),
    ],
)
def test_successes_close_a_critical(leaves, steps, takes, trouble):
    n8n = N8n(leaves, steps=steps)
    n8n.play(60, [0.1], is_read="is_read" in trouble)
    assert n8n.play(140, [takes], **trouble)[-1].status == "critical"
    assert loud(n8n.play(70, [0.1])[-1]) == []


@whatever_is_left
def test_a_slowdown_that_was_traced_ends_after_saving_is_turned_off(leaves):
    n8n = N8n(leaves)
    n8n.play(60, [0.1], is_read=True)
    assert loud(n8n.play(60, [3.0], is_read=True)[-1]) == ["downstream_slow"]
    assert loud(n8n.play(90, [0.1])[-1]) == []
