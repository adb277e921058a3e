"""Failures by cause, kept runs, and the totals of times when nobody watched."""

import random
from dataclasses import replace

import pytest

from n8n_vitals.history.export import export
from n8n_vitals.history.run_log import failures, kept_runs, writer
from n8n_vitals.history.store import Store
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    NodeTrace,
    Past,
    PayloadsReading,
    Tally,
    Trace,
)
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from n8n_vitals.replay import open_replay
from tests.runtime.builders import DAY, HOUR, T0, tick


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, 14, 5)
    store.write(tick(T0, ExecutionsReading()))
    yield store
    store.close()


def run(id, status="error", at=T0, seconds=2.0, workflow="w", mode="webhook"):
    return Execution(id, workflow, status, mode, at - seconds - 0.5, at - seconds, at, 0.0)


def thrown(execution, digest="a1", node="Code"):
    failed = execution.status != "success"
    return Trace(
        execution,
        nodes=(NodeTrace(node, failed=failed, error_kind="own", error_digest=digest),),
        error="node" if failed else None,
    )


def finished(at, *traces, failed=None, unread=()):
    runs = (*(trace.execution for trace in traces), *unread)
    count = sum(one.status in ("error", "crashed") for one in runs) if failed is None else failed
    counted = ExecutionsReading(elapsed_seconds=5.0, tallies=(Tally("w", failed=count),), finished=runs)
    return tick(at, counted, PayloadsReading(traces))


def stored(at, since, until, *runs):
    return tick(at, StoredRunsReading(StoredStretch(since, until, runs, (100,) * len(runs))))


def groups(history, start=T0 - 14 * DAY, end=T0 + 15 * DAY):
    found = history.run_log.failures(start, end).groups
    return {group.cause.error_digest or group.cause.outcome: group for group in found}


def counts(history, *span):
    return {name: group.count for name, group in groups(history, *span).items()}


def test_two_errors_of_one_node_are_two_groups(store):
    store.write(finished(T0 + 5, thrown(run(1)), thrown(run(2), "b2"), thrown(run(3))))
    found = groups(store.reader)
    assert counts(store.reader) == {"a1": 2, "b2": 1}
    assert found["a1"].execution_ids == (3, 1)
    assert found["a1"].is_exact


def test_runs_that_were_not_read_are_counted_apart_and_make_the_others_lower_bounds(store):
    store.write(finished(T0 + 5, thrown(run(1)), unread=[run(2)], failed=40))
    assert counts(store.reader) == {"a1": 1, "failed": 39}
    assert not groups(store.reader)["a1"].is_exact
    assert groups(store.reader)["failed"].execution_ids == (2,)


def test_a_run_that_is_read_later_moves_to_its_cause_once(store):
    store.write(finished(T0 + 5, unread=[run(1), run(2)]))
    for at in (T0 + 10, T0 + 15):
        store.write(tick(at, StoredRunsReading(failures=(thrown(run(1)),))))
    assert counts(store.reader) == {"a1": 1, "failed": 1}


def test_a_count_that_comes_a_tick_before_its_row_is_one_failure(store):
    store.write(finished(T0 + 5, failed=1))
    store.write(finished(T0 + 10, thrown(run(1)), failed=0))
    assert counts(store.reader) == {"a1": 1}


def test_crashes_timeouts_and_errors_that_a_run_went_past_are_told_apart(store):
    timed_out, stopped = (
        Trace(replace(run(2, "canceled"), timed_out=True), error="timeout"),
        Trace(run(3, "canceled"), error="other"),
    )
    by_hand = thrown(run(5, mode="manual"), "manual")
    traces = timed_out, stopped, thrown(run(4, "success"), None), by_hand
    store.write(finished(T0 + 5, *traces, unread=[run(1, "crashed")], failed=2))
    assert counts(store.reader) == {"crashed": 1, "timed_out": 1, "continued": 1}
    assert not groups(store.reader)["continued"].is_exact


def test_each_start_reads_the_same_past_runs_and_they_count_once(store):
    past = BackfillReading((Past("w", (thrown(run(1, "success")),)),))
    store.write(tick(T0 + 5, past))
    store.write(tick(T0 + 500, past))
    assert counts(store.reader) == {"a1": 1}


def test_a_cause_is_new_only_where_the_time_before_is_known(store):
    store.write(finished(T0 + 5, thrown(run(1))))
    store.write(finished(T0 + HOUR, thrown(run(2)), thrown(run(3), "b2")))
    assert {name: it.is_new for name, it in groups(store.reader, T0 + 60).items()} == {
        "a1": False,
        "b2": True,
    }
    assert {it.is_new for it in groups(store.reader, T0 - HOUR).values()} == {None}


def test_a_node_whose_every_error_differs_gets_a_bounded_number_of_groups(store):
    store.write(finished(T0 + 5, *(thrown(run(n), f"d{n}") for n in range(1, 101))))
    found = store.reader.run_log.failures(T0, T0 + 10)
    assert found.group_count == failures.MAX_CAUSES_OF_NODE + 1
    assert found.groups[0].cause.assorted
    assert found.runs == {"failed": 100}


def test_merging_rows_keeps_every_count_and_the_first_time(store, monkeypatch):
    monkeypatch.setattr(failures, "MAX_ROWS", 60)
    monkeypatch.setattr(writer, "ROWS_BETWEEN_CHECKS", 0)
    for n in range(1, 401):
        store.write(finished(T0 + 600 * n, thrown(run(n), "ab"[n % 2]), failed=3))
    assert counts(store.reader) == {"a": 200, "b": 200, "failed": 800}
    assert groups(store.reader)["b"].first_at == T0 + 600
    assert sum(groups(store.reader)["a"].trend) == 200
    assert store.reader.writer.db.execute("SELECT count(*) FROM failures").fetchone()[0] <= 60


def test_failures_leave_with_the_rest_of_history(store):
    store.write(finished(T0 + 5, thrown(run(1))))
    for hour in range(24):
        store.write(finished(T0 + 13.5 * DAY + hour * 3600))
    store.write(finished(T0 + 14.5 * DAY, thrown(run(2), "b2")))
    assert counts(store.reader) == {"b2": 1}
    assert store.reader.run_log.trace(1) is None


def test_the_slowest_run_outlasts_thousands_of_ordinary_ones(store, monkeypatch):
    monkeypatch.setattr(kept_runs, "MAX_RUNS", 100)
    monkeypatch.setattr(kept_runs, "LATEST_RUNS", 20)
    monkeypatch.setattr(writer, "ROWS_BETWEEN_CHECKS", 0)
    store.write(finished(T0 + 5, Trace(run(1, "success", seconds=90)), thrown(run(2))))
    for n in range(1, 100):
        store.write(finished(T0 + 5 + 5 * n, *(Trace(run(100 * n + m, "success")) for m in range(20))))
    notable = store.reader.run_log.notable_runs("w", T0, T0 + DAY)
    assert (notable.slowest[0].id, [one.id for one in notable.failed]) == (1, [2])
    assert store.reader.writer.db.execute("SELECT count(*) FROM kept_runs").fetchone()[0] <= 100


def test_stored_runs_give_exact_totals_for_any_range_before_the_first_start(store):
    rng = random.Random(1)
    times = sorted((round(T0 - rng.uniform(1, 3 * DAY), 3) for _ in range(300)), reverse=True)
    runs = [run(300 - n, rng.choice(("success", "error")), at) for n, at in enumerate(times)]
    until = T0
    for n in range(0, 300, 100):
        store.write(stored(T0 + 5 + n, times[n + 99], until, *runs[n : n + 100]))
        until = times[n + 99]
    for _ in range(30):
        start, end = sorted(T0 - rng.uniform(0, 4 * DAY) for _ in range(2))
        within = [one.status for one in runs if start <= one.stopped_stamp <= end]
        total = store.reader.workflow_totals(start, end).workflows.get("w")
        assert (total.succeeded if total else 0) == within.count("success")
        assert (total.failed if total else 0) == within.count("error")
        assert counts(store.reader, start, end).get("failed", 0) == within.count("error")
    assert store.reader.run_log.begins_at() == times[-1]


def test_stored_runs_are_not_counted_again_for_a_time_that_was_watched(store):
    store.write(finished(T0 + 5, thrown(run(2, at=T0 + 3))))
    for at in (T0 + 10, T0 + 15):
        store.write(stored(at, T0 - HOUR, T0 + 5, run(2, at=T0 + 3), run(1, at=T0 - 60)))
    assert counts(store.reader) == {"a1": 1, "failed": 1}
    assert store.reader.workflow_totals(T0 - DAY, T0 + 20).workflows["w"].failed == 2


def test_the_time_between_two_processes_is_a_gap_until_it_is_filled(store, tmp_path):
    store.write(finished(T0 + 5))
    store.close()
    again = Store(tmp_path, 14, 5)
    again.write(tick(T0 + HOUR, ExecutionsReading()))
    assert again.reader.run_log.counted_seconds(T0, T0 + HOUR) == 5
    again.write(stored(T0 + HOUR + 5, T0 + 5, T0 + HOUR, run(1, at=T0 + 60)))
    assert again.reader.run_log.counted_seconds(T0, T0 + HOUR) == HOUR
    assert again.reader.workflow_totals(T0, T0 + HOUR + 5).workflows["w"].failed == 1
    again.close()


@pytest.mark.parametrize("mask", [False, True])
def test_a_recording_has_the_failures_of_samples_that_history_has_dropped(store, tmp_path, mask):
    for n in range(1, 40):
        trace = thrown(run(n), node="Ask acme")
        store.write(finished(T0 + 5 * n, replace(trace, nodes=(replace(trace.nodes[0], host="acme.test"),))))
    store.write(finished(T0 + 2 * DAY))
    export(tmp_path, tmp_path / "out.jsonl.gz", since=T0, mask=mask)
    [group] = groups(open_replay(tmp_path / "out.jsonl.gz").history).values()
    assert group.count == 39
    assert (group.cause.node, group.cause.host) == (
        ("node-1", "host-1") if mask else ("Ask acme", "acme.test")
    )


def test_a_stored_run_that_timed_out_is_a_failure_in_the_totals_too(store):
    timed_out = replace(run(1, "canceled", at=T0 - 60), timed_out=True)
    store.write(stored(T0 + 5, T0 - HOUR, T0, timed_out, run(2, "canceled", at=T0 - 30)))
    assert counts(store.reader) == {"timed_out": 1}
    assert store.reader.workflow_totals(T0 - HOUR, T0 + 5).workflows["w"].failed == 1


def test_an_upgrade_fills_in_the_failures_of_a_time_whose_totals_history_has(store, tmp_path):
    store.write(finished(T0 + 60, failed=1))
    with store.reader.writer.db as db:
        db.executescript("DROP TABLE failures; DELETE FROM state WHERE name = 'run_log'")
    store.close()
    upgraded = Store(tmp_path, 14, 5)
    upgraded.write(tick(T0 + 90, ExecutionsReading()))
    upgraded.write(stored(T0 + 95, T0 - HOUR, T0 + 90, run(2, at=T0 + 58), run(1, at=T0 - 60)))
    assert counts(upgraded.reader) == {"failed": 2}
    assert upgraded.reader.workflow_totals(T0 - HOUR, T0 + 95).workflows["w"].failed == 2
    upgraded.close()
