"""The verdict for an n8n on SQLite."""

from pathlib import Path

import pytest

from lab.rejudge import reports_of, rounds_of
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.deployment import Figure, Retention
from n8n_vitals.model.readings.connections import Probe, ProbesReading
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    OpenCount,
    PayloadsReading,
    Trace,
)
from n8n_vitals.model.readings.storage import SqliteSpace, StorageReading, Table
from tests.diagnosis.watch import DAY, HOUR, Watch, advice, loud

GB = 10**9


def file(file_bytes=10**7, free_bytes=0, wal_bytes=4 * 10**6, disk_free_bytes=100 * GB, **fields):
    space = SqliteSpace(file_bytes, free_bytes, wal_bytes, True, disk_free_bytes)
    fields = {"last_day_bytes": {}, "last_day_executions": 0} | fields
    return StorageReading(
        (Table("all", file_bytes - free_bytes),), file_bytes + wal_bytes, sqlite=space, **fields
    )


def executions(running=True, **fields):
    return ExecutionsReading(2, elapsed_seconds=5, n8n_running=running, **fields)


def on_sqlite(sources=("sqlite",), **deployment):
    watch = Watch(
        mode="regular", database_type="sqlite", sources=sources, concurrency=Figure(-1), **deployment
    )
    del watch.usual["sessions"]
    return watch.always(executions(), file())


def found(report, finding_id):
    return [finding for finding in report.findings if finding.id == finding_id]


def load(watch, seconds, per_second, startup, in_flight):
    for _ in range(seconds // 5):
        now, first = watch.now, round(watch.now * 100)
        runs = [
            Execution(first + n, "w1", "success", "webhook", now, now, now + startup + 2) for n in range(5)
        ]
        traces = tuple(
            Trace(run, startup, (NodeTrace("Call", kind="call", seconds=2, host="a"),)) for run in runs
        )
        counts = (OpenCount("w1", "running", "webhook", in_flight),)
        reading = executions(created=5 * per_second, open_counts=counts, finished=tuple(runs))
        report = watch.see(reading, PayloadsReading(traces))
    return report


def test_what_needs_redis_or_a_server_is_not_listed_as_unjudged():
    report = on_sqlite().see(seconds=60)
    assert (report.status, list(report.sources)) == ("ok", ["sqlite"])
    assert not [
        why for why in report.unjudged.values() if any(w in why for w in ("Redis", "PostgreSQL", "PgB"))
    ]
    assert not [finding_id for finding_id in Watch().see(seconds=60).unjudged if "sqlite" in finding_id]


def test_a_file_that_cannot_be_read_is_never_called_healthy():
    report = on_sqlite().see(seconds=30, executions="denied", storage="denied")
    assert (report.status, report.sources["sqlite"].up) == ("unknown", False)
    assert {"sqlite_overloaded", "sqlite_bloated", "main_down"} <= report.unjudged.keys()


def test_a_stopped_n8n_is_critical_but_a_restart_is_not():
    watch = on_sqlite()
    watch.see(executions(False), seconds=25)
    assert watch.see(seconds=30) and watch.ever() == set()
    report = watch.see(executions(False), seconds=40)
    assert (report.status, loud(report)) == ("critical", ["main_down"])


def test_without_wal_only_a_url_that_once_answered_shows_that_n8n_is_down():
    up, down = (ProbesReading((Probe("n8n:5678", alive, alive),)) for alive in (True, False))
    watch = on_sqlite(("sqlite", "n8n")).always(executions(None))
    assert "VITALS_N8N_URLS" in watch.see(down, seconds=60).unjudged["main_down"]
    assert "main_down" not in watch.see(up).unjudged
    assert "main_down" in loud(watch.see(down, seconds=600))


@pytest.mark.parametrize(
    ("startup", "in_flight", "fires"), [(5, 200, True), (0.03, 200, False), (5, 3, False)]
)
def test_an_overload_is_named_with_a_plan_from_the_usual_run_time(startup, in_flight, fires):
    watch = on_sqlite()
    load(watch, 120, per_second=1, startup=0.03, in_flight=2)
    report = load(watch, 30, per_second=30, startup=startup, in_flight=in_flight)
    assert bool(found(report, "sqlite_overloaded")) == fires
    if fires:
        assert loud(report) == ["sqlite_overloaded"]
        assert "move to PostgreSQL" in advice(report.findings[0])


@pytest.mark.parametrize(
    ("reading", "advised"),
    [
        (file(last_day_executions=10_000, oldest_prunable_seconds=2 * HOUR), True),
        (file(last_day_executions=10_000, oldest_prunable_seconds=DAY), False),
        (file(last_day_executions=1000, oldest_prunable_seconds=60), False),
        (file(6 * GB), True),
        (file(6 * GB, 2 * GB), False),
    ],
)
def test_a_lasting_load_or_much_data_is_a_reason_to_move(reading, advised):
    report = on_sqlite().see(reading, seconds=10)
    assert ("n8n is outgrowing SQLite" in [finding.summary for finding in report.findings]) == advised


@pytest.mark.parametrize(
    ("reading", "severities"),
    [
        (file(4 * GB, 3 * GB), ["info"]),
        (file(4 * GB, 3 * GB, disk_free_bytes=GB // 2), ["warning"]),
        (file(4 * GB, GB), []),
        (file(10**8, 9 * 10**7), []),
    ],
)
def test_free_pages(reading, severities):
    findings = found(on_sqlite().see(reading, seconds=10), "sqlite_bloated")
    assert [finding.severity for finding in findings] == severities
    assert all(("First make room" in advice(f)) == (f.severity == "warning") for f in findings)


def test_a_large_wal_is_a_warning_only_while_it_keeps_growing():
    watch = on_sqlite()
    watch.see(seconds=30)
    assert [f.severity for f in found(watch.see(file(wal_bytes=GB), seconds=60), "sqlite_bloated")] == [
        "info"
    ]
    for step in range(1, 5):
        report = watch.see(file(wal_bytes=GB + step * 10**7), seconds=30)
    assert [(f.severity, f.reason) for f in found(report, "sqlite_bloated")] == [("warning", "wal")]


def test_the_disk_is_measured_without_a_setting_and_no_advice_is_for_postgresql():
    reading = file(
        3 * GB, GB, disk_free_bytes=GB, last_day_bytes={"w1": GB}, oldest_execution_seconds=2 * DAY
    )
    report = on_sqlite(retention=Retention(prune=False)).see(reading, seconds=10)
    assert report.growth.seconds_until_full == pytest.approx(2 * DAY)
    assert sorted(loud(report)) == ["pruning_behind", "storage_growing"]
    words = " ".join(text for f in report.findings for text in (advice(f), *f.avoid, *f.confirm))
    assert not [word for word in ("VACUUM FULL", "partition", "DELETE", "VITALS_DISK_BYTES") if word in words]


def test_a_real_overload_has_one_cause(n8n_version):
    """43 s of normal traffic, then 40 calls a second."""
    recording = read_recording(Path(__file__).parent / "sqlite" / f"overload-{n8n_version}.jsonl.gz")
    rounds = rounds_of(recording)
    reports = list(reports_of(rounds, Analyst(recording.ticks[0].snapshot.deployment)))
    # In the recording of 1.x, nothing shows that n8n is alive until the first new run.
    assert {report.status for report in reports if 15 < report.sampled_at - rounds[0][0] < 43} == {"ok"}
    assert {finding for report in reports for finding in loud(report)} - {"backlog_growing"} == {
        "sqlite_overloaded"
    }
