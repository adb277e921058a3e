"""What history answers, as time passes and detail is thinned."""

import random

import pytest

from n8n_vitals.history import store as store_module
from n8n_vitals.history.store import Store
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    Past,
    PayloadsReading,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import Job, Queue, QueueReading, RedisReading
from tests.runtime.builders import (
    DAY,
    HOUR,
    T0,
    busy_tick,
    finding,
    many_workflows,
    outcomes,
    record,
    tick,
)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, 14, 5.0)
    yield store
    store.close()


def every(seconds, start, end):
    return [T0 + offset for offset in range(start, end, seconds)]


def test_a_past_moment_comes_back_as_it_was(store):
    names = WorkflowsReading((Workflow("a", "Orders"),))
    ticks = [tick(T0 + 5 * n, RedisReading(used_bytes=n), workflows=names, waiting=n) for n in range(5)]
    history = record(store, ticks).reader

    assert history.at(T0 + 12) == ticks[2].snapshot
    assert history.at(T0 - 1) is None
    assert history.at(T0 + DAY) is None
    assert history.span() == (T0, T0 + 20)


def test_an_empty_history_answers_every_question(store):
    history = store.reader
    assert (history.span(), history.at(T0), history.incident("x")) == (None, None, None)
    assert history.series(["waiting"], T0, T0 + HOUR).values == {"waiting": ()}
    assert history.workflow_totals(T0, T0 + HOUR).workflows == {}
    assert history.incidents(T0, T0 + HOUR) == history.changes(T0, T0 + HOUR) == []


@pytest.mark.parametrize("range_seconds", [900, HOUR, 6 * HOUR])
def test_a_stretch_without_data_stays_a_gap(store, range_seconds):
    record(store, [tick(at, waiting=7) for at in every(5, 0, 120) + every(5, 600, 720)])

    series = store.reader.series(["waiting", "redis_used_bytes"], T0, T0 + range_seconds)

    assert [
        at for at, value in zip(series.times, series.values["waiting"], strict=True) if value is None
    ] == [T0 + 120]
    assert set(series.values["waiting"]) == {7, None}
    assert set(series.values["redis_used_bytes"]) == {None}


def test_a_short_spike_survives_a_long_range(store):
    record(store, [tick(at, waiting=900 if at == T0 + 65 else 1) for at in every(5, 0, 300)])
    assert store.reader.series(["waiting"], T0 - 14 * DAY, T0 + 300).values["waiting"] == (900,)


def test_detail_is_thinned_with_age_but_kept_around_an_incident(store):
    def at_time(at):
        trouble = (finding(),) if HOUR + 600 <= at - T0 < HOUR + 1500 else ()
        return tick(at, RedisReading(used_bytes=int(at - T0)), outcomes(a=1), findings=trouble)

    def stored(offset):
        snapshot = store.reader.at(T0 + offset)
        assert snapshot.reading(RedisReading).used_bytes == snapshot.report.sampled_at - T0
        return snapshot.report.sampled_at - T0

    record(store, map(at_time, every(20, 0, 2 * HOUR)))
    assert stored(1000) == 1000

    record(store, map(at_time, every(HOUR, 3 * HOUR, 6 * HOUR)))
    assert stored(1000) == 900
    record(store, map(at_time, every(HOUR, 6 * HOUR, 2 * DAY)))
    assert stored(1000) == 0
    assert [stored(HOUR + 340), stored(HOUR + 880), stored(HOUR + 1400)] == [
        HOUR + 340,
        HOUR + 880,
        HOUR + 900,
    ]

    (incident,) = store.reader.incidents(T0, T0 + DAY)
    assert (incident.started_at, incident.ended_at) == (T0 + HOUR + 600, T0 + HOUR + 1500)
    assert store.reader.at(incident.peak_at).report.findings == (finding(),)
    assert store.reader.workflow_totals(T0, T0 + 3 * DAY).workflows["a"].succeeded == 404
    assert len(store.reader.series(["waiting"], T0, T0 + 900).times) > 40

    record(store, map(at_time, every(HOUR, 17 * DAY, 18 * DAY + HOUR)))
    assert store.reader.span() == (T0 + 17 * DAY, T0 + 18 * DAY)
    assert store.reader.incidents(T0, T0 + 17 * DAY) == []


def test_totals_are_exact_for_a_range_and_across_a_restart(tmp_path):
    busy = QueueReading((Queue(active=2, elapsed_seconds=5.0, active_jobs=(Job(1, 1, "a"), Job(2, 2, "a"))),))
    record(Store(tmp_path, 14, 5.0), [tick(at, busy, outcomes(a=3, b=1)) for at in every(5, 0, 145)]).close()
    store = record(Store(tmp_path, 14, 5.0), [tick(at, outcomes(a=1)) for at in every(5, 600, 650)])

    minute = store.reader.workflow_totals(T0 + 60, T0 + 120)
    whole = store.reader.workflow_totals(T0 + 60, T0 + HOUR)
    store.close()

    a = minute.workflows["a"]
    assert (a.succeeded, a.slot_seconds, a.run_buckets[2], minute.observed_seconds) == (36, 120, 36, 60)
    assert (whole.workflows["a"].succeeded, whole.workflows["b"].succeeded) == (16 * 3 + 10, 16)
    assert whole.observed_seconds == 26 * 5


def test_a_quiet_workflow_keeps_its_runs_among_a_thousand_busy_ones(store):
    rng, workflows = random.Random(1), many_workflows(1000)
    old, new = Execution(1, "nightly", "success"), Execution(2, "nightly", "error")
    jobs = QueueReading((Queue(active=3, active_jobs=tuple(Job(n, n, "nightly") for n in range(3))),))
    record(store, [tick(T0, jobs, BackfillReading((Past("nightly", (Trace(old, concurrency=1.0),)),)))])
    record(store, [tick(T0 + 5, jobs, ExecutionsReading(finished=(new,)), PayloadsReading((Trace(new),)))])
    record(store, [busy_tick(T0 + hours * HOUR, workflows, rng) for hours in (1, 6, 30)])

    runs = store.reader.workflow_runs("nightly", T0, T0 + 2 * DAY)

    assert runs.executions == (new,)
    assert [(trace.execution.id, trace.concurrency) for trace in runs.traces] == [(1, 1), (2, 3)]


def test_the_file_keeps_to_its_size_by_giving_up_old_detail_first(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_FILE_BYTES", 1_200_000)
    rng, workflows = random.Random(1), many_workflows(20)
    times = every(240, 0, 8 * HOUR)
    record(store, (busy_tick(at, workflows, rng, findings=(finding(),) * (at == T0 + 480)) for at in times))

    assert store.health.size_bytes < 1_200_000 * 1.05
    assert store.reader.at(times[-3]).report.sampled_at == times[-3]
    assert store.reader.at(T0 + 480).report.findings == (finding(),)
    assert store.reader.series(["waiting"], T0, T0 + DAY).times[0] == T0
