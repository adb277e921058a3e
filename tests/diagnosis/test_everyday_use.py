"""What people do with n8n on a normal day, one run at a time, and what must not be made of it."""

import json
from dataclasses import replace

import pytest

from n8n_vitals.diagnosis.baselines import edits
from n8n_vitals.model.deployment import Figure, Mute
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    OpenCount,
    PayloadsReading,
    Step,
    Tally,
    Trace,
    WorkflowsReading,
)
from tests.diagnosis.watch import SYNC, Watch, desired, loud, queue

HTTP = "n8n-nodes-base.httpRequest"
REGULAR = {"mode": "regular", "concurrency": Figure(-1)}


def call(host, seconds=1.0, code=None, name="A", **fields):
    return NodeTrace(name, HTTP, "call", seconds, host=host, code=code, **{"failed": bool(code)} | fields)


def calling(*hosts, version="1", **fields):
    steps = tuple(Step(name, HTTP, host=host) for name, host in zip("AB", hosts, strict=False))
    return WorkflowsReading((replace(SYNC, version=version, steps=steps, **fields),))


def run(watch, *nodes, times=1, saved=True, mode="webhook"):
    failed, seconds = any(node.failed for node in nodes), sum(node.seconds for node in nodes)
    for _ in range(times):
        stamps = watch.now - seconds, watch.now - seconds, watch.now
        row = Execution(int(watch.now), "w1", "error" if failed else "success", mode, *stamps)
        traces = (Trace(row, 0.01, nodes, "node" if failed else None),) if saved or failed else ()
        tallies = () if mode == "manual" else (Tally("w1", int(not failed), int(failed)),)
        rows = ExecutionsReading(
            2, elapsed_seconds=5, created=1, tallies=tallies, finished=(row,) * len(traces)
        )
        report = watch.see(queue(arrived=1, departed=1), rows, PayloadsReading(traces))
    return report


def working(host="a.example", **deployment):
    watch = Watch(**deployment).always(calling(host))
    run(watch, call(host), times=30)
    return watch


class Altered(Watch):
    """Its traffic's traces pass through `alter`."""

    alter = staticmethod(lambda trace: trace)

    def _finished(self, *arguments, **fields):
        rows, payloads = super()._finished(*arguments, **fields)
        traces = tuple(map(self.alter, payloads.traces))
        return replace(rows, finished=tuple(trace.execution for trace in traces)), PayloadsReading(traces)


def test_rare_errors_are_counted_against_the_successes_that_are_not_saved():
    watch = Watch().always(calling("a.example", "b.example", saves_successes=False))
    for _ in range(5):
        run(watch, call("a.example"), call("b.example", name="B"), times=40, saved=False)
        run(watch, call("a.example"), call("b.example", name="B", code="503"))
    assert watch.ever() == set()


@pytest.mark.parametrize(("mode", "expected"), [("manual", []), ("webhook", ["downstream_failing"])])
def test_trying_a_draft_in_the_editor_pages_nobody(mode, expected):
    assert loud(run(working(), call("typo.example", code="ENOTFOUND"), times=5, mode=mode)) == expected


def test_correcting_a_url_ends_the_finding_about_the_old_one():
    watch = working()
    assert loud(run(watch, call("a.example", code="ENOTFOUND"), times=6)) == ["downstream_failing"]
    assert loud(run(watch.always(calling("new.example", version="2")), call("new.example"), times=5)) == []


def test_a_host_that_only_errors_show_is_cleared_by_the_nodes_successes():
    watch = Watch().always(calling(None))
    assert loud(run(watch, call("x.example", code="503"), times=6)) == ["downstream_failing"]
    assert loud(run(watch, call(None), times=15)) == []


def test_a_host_that_one_error_showed_is_not_blamed_for_a_later_slowdown():
    watch = working(None)
    run(watch, call("once.example", code="404"))
    run(watch, call(None), times=20)
    [finding] = run(watch, call(None, 6.0), times=12).findings
    assert (finding.id, finding.subject.get("host")) == ("downstream_slow", None)


def test_a_few_old_errors_do_not_hide_a_slowdown():
    watch = working()
    for _ in range(3):
        run(watch, call("a.example", code="503"))
        run(watch, call("a.example"), times=8)
    run(watch, call("a.example"), times=30)
    assert loud(run(watch, call("a.example", 10.0), times=10)) == ["downstream_slow"]


def test_a_slowdown_is_found_after_the_clock_was_set_back():
    watch = working()
    watch.now -= 3600
    [finding] = run(watch, call("a.example", 10.0), times=12).findings
    assert finding.summary == "a.example has become slow to answer sync"


def test_one_long_run_holds_no_slot_where_there_is_no_limit():
    watch = working(**REGULAR)
    for age in range(5, 65, 5):
        running = Execution(999, "w1", "running", "trigger", age_seconds=age)
        counts = (OpenCount("w1", "running", "trigger", 1),)
        watch.see(ExecutionsReading(2, elapsed_seconds=5, open_counts=counts, open=(running,)))
    assert watch.ever() == set()


def test_a_run_that_starts_between_the_count_and_the_list_breaks_nothing():
    running = Execution(999, "w1", "running", "trigger", age_seconds=0)
    watch = Watch(**REGULAR)
    watch.see(seconds=30)
    assert watch.see(ExecutionsReading(2, elapsed_seconds=5, open=(running,))).status == "ok"


def test_a_brief_call_that_fails_is_not_the_cause_of_an_overload():
    def with_log(code):
        log = call("log.example", 0.02, code, "Log", failed=False)
        return lambda trace: replace(trace, nodes=(*trace.nodes, log))

    watch = Altered()
    watch.alter = with_log(None)
    watch.traffic(seconds=200, per_second=0.4, takes=(10,))
    watch.alter = with_log("503")
    report = watch.traffic(seconds=200, per_second=2, takes=(10,))
    assert loud(report) == ["capacity_exhausted", "backlog_growing", "downstream_failing"]


def test_an_overload_of_runs_that_pause_on_a_wait_node_is_named():
    watch = Altered()
    watch.alter = lambda trace: replace(trace, execution=replace(trace.execution, resumed=True))
    watch.traffic(seconds=200, per_second=0.4, takes=(10,))
    assert loud(watch.traffic(seconds=200, per_second=2, takes=(10,)))[0] == "capacity_exhausted"


def test_a_signal_that_nobody_followed_down_comes_back_up_with_the_load():
    watch = Watch()
    assert desired(watch.traffic(seconds=1000, per_second=0.2, takes=(5,), workers=4)) == 1
    assert desired(watch.traffic(seconds=200, per_second=2.2, takes=(5,), workers=4)) == 3


def test_workers_that_the_signal_gave_up_are_not_called_lost():
    watch = Watch()
    watch.traffic(seconds=700, per_second=0.4, takes=(10,), workers=4)
    watch.traffic(seconds=60, per_second=0.4, takes=(10,), workers=2)
    finding = watch.traffic(seconds=200, per_second=1.4, takes=(10,)).findings[0]
    assert finding.summary.startswith("More work arrives than 10 slots")


def test_only_the_workflows_that_ran_last_keep_a_baseline(monkeypatch):
    monkeypatch.setattr(edits, "MAX_WORKFLOWS", 2)
    watch = Watch().always(WorkflowsReading(tuple(replace(SYNC, id=f"w{n}") for n in range(4))))
    for number in (2, 0, 3, 1):
        watch.see(ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally(f"w{number}", 1),)))
    watch.see()
    assert json.loads(watch.analyst.memory())["baselines"]["workflows"].keys() == {"w3", "w1"}


@pytest.mark.parametrize(("workflows", "expected"), [(1, "ok"), (2, "critical")])
def test_muting_one_workflow_does_not_hide_a_service_that_fails_others_too(workflows, expected):
    def spread(trace):
        row = replace(trace.execution, workflow_id="w2" if trace.execution.id % 5 < workflows - 1 else "w1")
        return replace(trace, execution=row)

    watch = Altered(mutes=(Mute("downstream_failing", "sync"),))
    watch.alter = spread
    watch.traffic(seconds=30)
    assert watch.traffic(seconds=20, code="503", bad=1.0).status == expected
