"""Code nodes that wait for a task runner, and workflows that make their own work."""

import random
from dataclasses import replace
from itertools import count

import pytest

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Step,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import Job
from tests.diagnosis.watch import DAY, HOUR, SYNC, Watch, advice, desired, loud, queue

CODE = "n8n-nodes-base.code"
IDS = count(1_000_000)


def ran(watch, *nodes, workflow="w1"):
    """A run that ends at the next sample."""
    seconds, end = sum(node.seconds for node in nodes), watch.now + 5
    status = "error" if any(node.failed for node in nodes) else "success"
    run = Execution(next(IDS), workflow, status, "webhook", end - seconds, end - seconds, end, 0.0)
    return Trace(run, 0.01, nodes, "node" if status == "error" else None)


def play(watch, samples, runs, *nodes, readings=(), workflows=("w1",)):
    for _ in range(samples):
        traces = tuple(ran(watch, *nodes, workflow=w) for w in workflows for _ in range(runs))
        report = watch.see(PayloadsReading(traces), *readings)
    return report


def found(report, finding_id):
    return next((finding for finding in report.findings if finding.id == finding_id), None)


def code(seconds, **fields):
    return NodeTrace("Score", CODE, seconds=seconds, **fields)


GAVE_UP = code(60, failed=True, error_kind="runner_wait")


def test_more_code_nodes_than_the_runners_take_names_the_setting():
    finding = found(play(Watch(), 12, 20, code(9)), "runners_saturated")
    assert (finding.reason, finding.confidence, finding.subject["workflow"]) == ("busy", "medium", "sync")
    assert "N8N_RUNNERS_MAX_CONCURRENCY" in advice(finding)
    assert "the runners take 20" in finding.evidence[0].text


@pytest.mark.parametrize(
    ("seconds", "deployment"),
    [(4, {}), (9, {"runner_concurrency": Figure(50, "configured")})],
    ids=["under the default limit", "under a raised limit"],
)
def test_code_nodes_within_the_limit_are_not_reported(seconds, deployment):
    watch = Watch(**deployment)
    play(watch, 12, 20, code(seconds))
    assert "runners_saturated" not in watch.ever()


@pytest.mark.parametrize("enabled", [False, True])
def test_n8n_1_has_a_runners_limit_only_when_runners_are_enabled(enabled):
    watch = Watch(runners_enabled=enabled).always(ExecutionsReading(1, elapsed_seconds=5))
    assert bool(found(play(watch, 12, 20, code(9)), "runners_saturated")) == enabled


def test_a_runner_that_takes_nothing_is_missing_until_tasks_are_served():
    watch = Watch()
    finding = found(play(watch, 2, 2, GAVE_UP), "runners_saturated")
    assert (finding.reason, finding.severity) == ("missing", "critical")
    assert "N8N_RUNNERS_MODE=external" in advice(finding)
    assert found(play(watch, 1, 1, code(0.1)), "runners_saturated").reason == "busy"
    assert not found(play(watch, 10, 3, code(0.1)), "runners_saturated")


def test_without_payloads_neither_is_judged():
    assert {"runners_saturated", "workflow_runaway"} <= Watch(read_payloads=False).see(
        seconds=30
    ).unjudged.keys()


def calling(workflow_id, target):
    step = Step("Notify", calls_webhook=True, target_workflow_id=target)
    return Workflow(workflow_id, f"flow {workflow_id}", active=True, timeout_seconds=60, steps=(step,))


NOTIFY, DONE = NodeTrace("Notify", kind="call", seconds=0.1), NodeTrace("Done", seconds=0.1)


@pytest.mark.parametrize("links", [{"a": "a"}, {"a": "b", "b": "a"}, {"a": "b", "b": "c", "c": "a"}], ids=str)
def test_a_circle_whose_every_run_starts_another_is_reported_once(links):
    watch = Watch().always(WorkflowsReading(tuple(calling(*link) for link in links.items())))
    report = play(watch, 12, 5, NOTIFY, workflows=links)
    [finding] = [finding for finding in report.findings if finding.severity != "info"]
    assert (finding.id, finding.reason, finding.subject["node"]) == (
        "workflow_runaway",
        "self_trigger",
        "Notify",
    )
    assert all(f"flow {id}" in finding.summary for id in links)
    assert not found(watch.see(seconds=120), "workflow_runaway")


def test_a_circle_is_found_at_one_run_in_ten_minutes_across_a_restart():
    watch = Watch().always(WorkflowsReading((calling("a", "a"),)))
    watch.see()
    for _ in range(55):
        watch.restart(after_seconds=595)
        report = play(watch, 1, 1, NOTIFY, workflows="a")
    assert found(report, "workflow_runaway")


def test_calls_that_do_not_come_back_are_no_circle():
    watch = Watch().always(WorkflowsReading((calling("a", "b"), calling("b", "a"), calling("c", "a"))))
    for _ in range(20):
        runs = [(NOTIFY, "a"), (DONE, "b"), (NOTIFY, "c")] * 6
        watch.see(PayloadsReading(tuple(ran(watch, node, workflow=id) for node, id in runs)))
    assert "workflow_runaway" not in watch.ever()


def test_a_chain_that_has_ended_by_itself_is_usual_from_then_on():
    watch = Watch().always(WorkflowsReading((calling("a", "a"),)))
    play(watch, 16, 5, NOTIFY, workflows="a")
    play(watch, 1, 1, DONE, workflows="a")
    watch.see(seconds=60)
    assert not found(play(watch, 20, 5, NOTIFY, workflows="a"), "workflow_runaway")
    assert found(play(watch, 30, 5, NOTIFY, workflows="a"), "workflow_runaway")


@pytest.mark.parametrize("saved", [True, False])
def test_a_circle_that_fills_the_queue_is_never_answered_with_more_workers(saved):
    step = replace(SYNC.steps[0], calls_webhook=True, target_workflow_id="w1")
    watch = Watch().always(WorkflowsReading((replace(SYNC, steps=(step,)),)))
    for per_second in (2, 4, 8, 12, 16, 20):
        report = watch.traffic(seconds=15, per_second=per_second, saved=saved)
    assert (loud(report), report.bottleneck) == (["workflow_runaway", "backlog_growing"], "self")
    assert "capacity_exhausted" not in watch.ever()
    assert max(desired(report) or 0 for report in watch.reports) == 2


def stuck(*ages, **fields):
    runs = tuple(
        Execution(n, "w1", "running", "webhook", age_seconds=age, **fields) for n, age in enumerate(ages)
    )
    jobs = tuple(Job(run.id, run.id, "w1", 100, run_seconds=run.age_seconds) for run in runs)
    return ExecutionsReading(2, open=runs, elapsed_seconds=5), queue(active=len(jobs), active_jobs=jobs)


def looping(rounds=3):
    watch = Watch()
    play(watch, 6, 5, NodeTrace("Fetch page", kind="call", seconds=4, runs=rounds))
    return watch


def test_one_run_of_a_loop_that_goes_far_beyond_its_longest_is_reported():
    watch = looping()
    assert not found(watch.see(*stuck(35)), "workflow_runaway")
    finding = found(watch.see(*stuck(45)), "workflow_runaway")
    assert (finding.reason, finding.subject["node"], finding.execution_ids) == (
        "long_run",
        "Fetch page",
        (0,),
    )


def test_a_long_run_is_no_runaway_without_a_loop_after_a_pause_or_among_many():
    assert not found(looping(rounds=1).see(*stuck(500)), "workflow_runaway")
    assert not found(looping().see(*stuck(500, resumed=True)), "workflow_runaway")
    assert not found(looping().see(*stuck(500, 490, 480)), "workflow_runaway")
    assert not found(looping().see(stuck(500)[0]), "workflow_runaway")  # Its job is gone.


def model(tokens):
    return NodeTrace("Model", kind="call", seconds=1, model="gpt-x", input_tokens=round(tokens))


def test_runs_with_far_more_tokens_are_reported_by_the_third_until_they_stop():
    watch = Watch()
    play(watch, 4, 5, model(2000))
    assert not found(play(watch, 2, 1, model(24_000)), "workflow_runaway")
    finding = found(play(watch, 1, 1, model(24_000)), "workflow_runaway")
    assert (finding.reason, finding.subject["model"]) == ("tokens", "gpt-x")
    assert finding.summary == "sync uses 12 times its usual tokens in a run"
    assert found(play(watch, 30, 5, model(24_000)), "workflow_runaway")
    assert not found(play(watch, 10, 1, model(2000)), "workflow_runaway")


def test_a_long_tail_of_tokens_is_usual():
    watch, chance = Watch(), random.Random(1)
    for _ in range(100):
        watch.see(PayloadsReading(tuple(ran(watch, model(chance.lognormvariate(9, 1.2))) for _ in range(20))))
    assert "workflow_runaway" not in watch.ever()


@pytest.mark.parametrize(("days", "reported"), [(3, False), (9, True)])
def test_an_hour_with_far_more_tokens_is_reported_once_a_week_is_known(days, reported):
    watch = Watch()
    for _ in range(days * 2):
        play(watch, 1, 10, model(5000))
        watch.now += DAY / 2
    assert not found(play(watch, 4, 10, model(5000)), "workflow_runaway")
    assert bool(found(play(watch, 4, 10, model(5000)), "workflow_runaway")) == reported
    watch.now += 2 * HOUR
    assert not found(watch.see(seconds=30), "workflow_runaway")
