"""Error workflows that cannot run, and those that could and do not."""

import pytest

from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    OpenCount,
    Tally,
    Workflow,
    WorkflowsReading,
)
from tests.diagnosis.watch import DAY, Watch, loud

ID = "error_workflow_broken"
ALARM = Workflow("e1", "alarm", active=True, version="v1")


def caller(number, fault=None, to="e1", active=True):
    return Workflow(f"w{number}", f"shop {number}", active, error_workflow_id=to, error_workflow_fault=fault)


def watching(*workflows, **deployment):
    watch = Watch(**deployment).always(WorkflowsReading(workflows))
    watch.see()
    return watch


def found(watch):
    return [finding for finding in watch.reports[-1].findings if finding.id == ID]


def fail(watch, *tallies, status="error", mode="webhook", **fields):
    run = Execution(len(watch.reports), "w1", status, mode, watch.now, watch.now, watch.now)
    watch.see(ExecutionsReading(2, elapsed_seconds=5, finished=(run,), tallies=tallies, **fields))
    watch.see(seconds=30)


@pytest.mark.parametrize(
    ("fault", "reason", "words"),
    [
        ("missing", "missing", "with the id e1 does not exist"),
        ("unpublished", "unpublished", "alarm is not published"),
        ("archived", "unpublished", "alarm is archived"),
        ("no_error_trigger", "not_running", "alarm has no Error Trigger"),
        ("caller_not_allowed", "not_running", "alarm does not allow the call"),
        ("other_project", "not_running", "alarm takes calls only from its own project"),
    ],
)
def test_it_is_said_before_anything_fails_and_ends_with_the_fault(fault, reason, words):
    watch = watching(caller(1, fault), *[ALARM] * (fault != "missing"))
    [finding] = found(watch)
    assert finding.summary == f"Failures of shop 1 reach nobody: its error workflow {words}"
    assert (finding.reason, finding.severity) == (reason, "warning")
    assert watch.see(WorkflowsReading((caller(1), ALARM))).status == "ok"


def test_workflows_are_grouped_by_error_workflow_and_only_published_ones_count():
    lost = [caller(n, "missing", "gone", active=n < 7) for n in range(9)]
    many, one = found(watching(*lost, caller(10, "caller_not_allowed"), caller(11), ALARM))
    assert many.summary.startswith("Failures of 7 workflows reach nobody")
    assert many.evidence[0].text.endswith("shop 3, shop 4 and 2 more")
    assert [harm.workflow_id for harm in one.harms] == ["w10"]
    assert found(watching(*lost[7:])) == []


def test_a_mute_of_one_workflow_does_not_hide_the_others():
    workflows = caller(1, "missing"), caller(2, "missing")
    assert watching(*workflows, mutes=(Mute(ID, "shop 1"),)).see().status == "warning"
    assert watching(*workflows, mutes=(Mute(ID, "e1"),)).see(seconds=30).status == "ok"


def test_the_failed_runs_that_n8n_stores_for_refused_calls_are_listed_under_it():
    watch = watching(caller(1, "caller_not_allowed"), ALARM)
    report = watch.see(ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("e1", failed=2),)), seconds=30)
    assert loud(report) == [ID]
    assert [it.id for it in report.findings[0].consequences] == ["workflow_failing"]


def test_three_failures_without_a_run_of_it_are_reported_until_it_runs():
    watch = watching(caller(1), ALARM)
    for _ in range(3):
        assert found(watch) == []
        fail(watch)
    assert found(watch)[0].summary.endswith("alarm is not started")
    fail(watch, Tally("e1", succeeded=1))
    assert found(watch) == []


@pytest.mark.parametrize(
    "how",
    [{"status": "crashed"}, {"mode": "manual"}, {"open_counts": (OpenCount("e1", "new", "error", 1),)}],
    ids=["n8n starts none", "a manual run", "it waits in the queue"],
)
def test_failures_that_it_need_not_have_answered_are_not_held_against_it(how):
    watch = watching(caller(1), ALARM)
    for _ in range(5):
        fail(watch, **how)
    assert ID not in watch.ever()


def test_one_that_fails_twice_in_a_row_is_reported_for_a_day():
    watch = watching(caller(1), ALARM)
    for tally in (
        Tally("e1", failed=1),
        Tally("e1", succeeded=1),
        Tally("e1", failed=1),
        Tally("e1", failed=1),
    ):
        assert found(watch) == []
        fail(watch, tally)
    assert found(watch)[0].summary.endswith("alarm fails itself")
    watch.now += DAY
    watch.see()
    assert found(watch) == []


def test_without_workflows_it_is_not_judged():
    assert ID in Watch().see(workflows="denied").unjudged
