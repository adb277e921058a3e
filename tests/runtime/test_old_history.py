"""Peaks, totals and samples, once history has been thinned or was written by an earlier release."""

import json
import zlib
from dataclasses import replace

import pytest

from n8n_vitals.history import thinning
from n8n_vitals.history.export import export
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.run_log import failures, writer
from n8n_vitals.history.store import Store
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.executions import ExecutionsReading, PayloadsReading, Trace
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.model.report import Flow, Headroom
from n8n_vitals.model.usual import Usual
from n8n_vitals.outputs.period_report import build_report
from n8n_vitals.outputs.period_report.limits import nearest_limit
from n8n_vitals.replay import open_replay
from tests.runtime.builders import DAY, HOUR, T0, finding, outcomes, record, report, tick
from tests.runtime.test_run_log import finished, run, stored, thrown


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path, 14, 5)
    yield store
    store.close()


def backlog(waiting, oldest=10.0, active=2):
    return (Flow("jobs", waiting, active, Figure(10), oldest, slots=10),)


def overload(severity, jobs, **fields):
    return finding(severity=severity, summary=f"{jobs} jobs", bottleneck="self", **fields)


@pytest.mark.parametrize(
    ("course", "peak", "summary"),
    [
        # The wait is longest when few jobs are left.
        ([("warning", 51, {}), ("critical", 500, {}), ("critical", 40, {})], 1, "500 jobs"),
        # It was surer of the cause early on.
        ([("critical", 51, {}), ("critical", 500, {"confidence": "medium"})], 1, "500 jobs"),
        # The wait passes its limit only after the cause has ended.
        ([("warning", 51, {}), ("warning", 500, {}), ("critical", 480, {"recovering": True})], 2, "500 jobs"),
        # More jobs, which are allowed to wait, are not worse.
        ([("critical", 51, {}), ("warning", 500, {})], 0, "51 jobs"),
    ],
)
@pytest.mark.parametrize("restarts", [False, True])
def test_an_incident_peaks_where_it_is_most_severe_and_most_jobs_wait(course, peak, summary, restarts):
    tracker = IncidentTracker(T0)
    for n, (severity, jobs, fields) in enumerate(course):
        shown = overload(severity, jobs, **fields)
        [incident], _ = tracker.update(report(T0 + n, shown, flows=backlog(jobs, oldest=10 * n)))
        tracker = IncidentTracker(T0 + n, [incident]) if restarts else tracker
    worst = incident.finding
    assert (incident.peak_at - T0, worst.summary) == (peak, summary)
    assert (worst.severity, worst.recovering) == ("critical", False)


def test_of_a_backlog_that_rises_in_waves_only_the_last_peak_outlasts_thinning(store):
    waves = [(n, 10 * n - 15 * (n % 2)) for n in range(100, 200)]
    slow_reading = tick(T0 + 5 * 100, RedisReading()).snapshot.readings
    ticks = [tick(T0, findings=(overload("warning", 1),), flows=backlog(1))]
    for n, jobs in waves:
        one = tick(T0 + 5 * n, *[RedisReading()] * (n % 12 == 4), findings=(overload("warning", jobs),))
        said = replace(one.snapshot.report, flows=backlog(jobs))
        ticks.append(replace(one, snapshot=replace(one.snapshot, report=said, readings=slow_reading)))
    record(store, [*ticks, *(tick(T0 + HOUR * n) for n in range(1, 50))])
    [incident] = store.reader.incidents(T0, T0 + DAY)
    kept = store.reader.writer.db.execute("SELECT at FROM reports WHERE at < ?", [T0 + HOUR]).fetchall()
    assert kept == [(T0,), (incident.peak_at,)]
    then = store.reader.at(incident.peak_at)
    assert (then.report.flows[0].waiting, list(then.readings)) == (1980, ["redis"])


@pytest.mark.parametrize(
    ("hours", "expected"),
    [((0, 0.5), []), ((0, 1.5), ["warning"]), ((0, 2.5), ["critical"]), ((3.2, 3.9), ["warning"])],
)
def test_a_report_has_the_severity_of_its_own_period(store, hours, expected):
    def at(minute):
        severity = {1: "warning", 2: "critical", 3: "warning"}.get(minute // 60)
        shown = (finding(severity=severity, summary=severity, since=T0),) if severity else ()
        return tick(T0 + 60 * minute, outcomes(w=1), findings=shown)

    history = record(store, map(at, range(0, 270, 5))).reader
    start, end = (T0 + HOUR * it for it in hours)
    made = build_report(history, history.at(end), start, end)
    assert [it.severity for it in made.incidents] == [it.summary for it in made.incidents] == expected


def test_a_peak_of_one_sample_is_the_peak_of_its_period_and_of_no_other(store):
    ticks = (tick(T0 + 5 * n, flows=backlog(0, active=9 if n == 100 else 2)) for n in range(130))
    history = record(store, [*ticks, *(tick(T0 + HOUR * n) for n in range(1, 4))]).reader
    assert history.peaks(T0, T0 + 600)["slots"] == 0.9
    assert history.peaks(T0, T0 + 490)["slots"] == history.peaks(T0 + 510, T0 + 600)["slots"] == 0.2
    # Points without that series still tell the busiest 15 seconds.
    history.writer.db.execute("UPDATE points SET slots_used_ratio = NULL")
    assert history.peaks(T0, T0 + HOUR)["slots"] == pytest.approx((9 + 2 + 2) / 30)


def test_a_burst_that_fills_the_slots_does_not_hide_a_disk_that_is_nearly_full(store):
    disk = (Headroom("disk", 0.85, "85 GB of 100 GB is in use"),)
    ticks = (
        tick(T0 + 300 * n, flows=backlog(0, active=10 if n == 5 else 2), headroom=disk) for n in range(30)
    )
    history, end = record(store, ticks).reader, T0 + 300 * 29
    assert build_report(history, history.at(end), T0, end).limit.limit == "disk"
    slots = nearest_limit(history, None, T0, end)
    assert "peak, use reached 100% of" in slots.text
    assert "In the busiest hour, it was 27% on average." in slots.text


def test_a_replay_that_stops_early_does_not_know_how_bad_it_got(store, tmp_path):
    course = [(), *((finding(severity=it, summary=it),) for it in ("warning", "critical")), ()]
    record(store, (tick(T0 + 5 * n, findings=shown) for n, shown in enumerate(course)))
    export(tmp_path, tmp_path / "out.jsonl.gz")
    for seconds, expected in ((5, "warning"), (15, "critical")):
        [incident] = open_replay(tmp_path / "out.jsonl.gz", T0 + seconds).history.incidents(T0, T0 + DAY)
        assert incident.finding.severity == incident.finding.summary == expected


def test_rows_merged_across_an_end_of_the_range_give_no_cause_more_than_it_had(store, monkeypatch):
    monkeypatch.setattr(failures, "MAX_ROWS", 20)
    monkeypatch.setattr(writer, "ROWS_BETWEEN_CHECKS", 0)
    store.write(tick(T0, ExecutionsReading()))
    for n in range(1, 201):
        store.write(finished(T0 + 600 * n, thrown(run(n), "ab"[n % 2])))
    for hours in (1, 5, 20):
        totals = store.reader.workflow_totals(T0 + 1.5 * HOUR, T0 + (1.5 + hours) * HOUR)
        found = store.reader.run_log.failures(totals.start, totals.end, counted={"w": 6 * hours})
        assert found.runs == {"failed": totals.workflows["w"].failed}
        for group in (group for group in found.groups if group.cause.is_read):
            assert group.count == 3 * hours if group.is_exact else group.count <= 3 * hours


def test_a_range_that_begins_after_a_crash_holds_no_run_from_before_it(store, tmp_path):
    store.write(tick(T0, ExecutionsReading()))
    for minute in range(1, 20):
        store.write(tick(T0 + 60 * minute, outcomes(w=1)))
    store._use_memory()
    again = Store(tmp_path, 14, 5)
    again.write(tick(T0 + HOUR, ExecutionsReading()))
    again.write(stored(T0 + HOUR + 5, T0 + 60 * 19, T0 + HOUR, run(1, at=T0 + 2000)))
    for hour in range(2, 30):
        again.write(tick(T0 + hour * HOUR))
    total = again.reader.workflow_totals(T0 + 1800, T0 + 2 * HOUR).workflows["w"]
    assert (total.succeeded, total.failed) == (0, 1)
    again.close()


def test_totals_of_stored_runs_are_read_as_lists_too(store):
    store.write(tick(T0, ExecutionsReading()))
    store.write(stored(T0 + 5, T0 - HOUR, T0, run(1, at=T0 - 60)))
    expected = store.reader.workflow_totals(T0 - DAY, T0)
    histograms = [int(n == 3) for n in range(15)] + [int(n == 5) for n in range(15)]
    lists = json.dumps({"w": [0, 1, 0, 0, 2.0, 100, 0.5, 2.0, *histograms]}, separators=(",", ":"))
    with store.reader.writer.db as db:
        db.execute("UPDATE past_totals SET id = id + 1, sums = ?", [zlib.compress(lists.encode())])
    assert store.reader.workflow_totals(T0 - DAY, T0) == expected
    store.write(stored(T0 + 10, T0 - 2 * HOUR, T0 - HOUR, run(2, at=T0 - HOUR - 60)))
    assert store.reader.workflow_totals(T0 - DAY, T0).workflows["w"].failed == 2


def test_every_hour_of_a_busy_workflow_keeps_a_sample_of_its_runs(store, monkeypatch):
    monkeypatch.setattr(thinning, "MAX_RUN_ROWS", 2000)
    for n in range(600):
        store.write(tick(T0 + 60 * n, PayloadsReading((Trace(run(n + 1, "success")),))))
    assert all(store.reader.workflow_runs("w", T0 + n * HOUR, T0 + (n + 1) * HOUR).traces for n in range(10))
    assert store.reader.writer.db.execute("SELECT count(*) FROM runs").fetchone()[0] <= 105


def test_what_is_usual_follows_the_baseline_and_keeps_its_past(store):
    for n, seconds in enumerate([None, 1.0, 1.02, None, 5.0, 5.1]):
        one = tick(T0 + HOUR * n)
        store.write(replace(one, snapshot=replace(one.snapshot, usuals={"w": Usual(seconds)})))
    asked = (T0 - DAY, T0 + 2.5 * HOUR, T0 + 3.5 * HOUR, T0 + DAY)
    assert [store.reader.usual("w", at).seconds for at in asked] == [1.02, 1.02, 5.1, 5.1]
    assert store.reader.usual("other", T0) == Usual()
