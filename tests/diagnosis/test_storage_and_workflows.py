from dataclasses import replace

import pytest

from n8n_vitals.model.deployment import RETENTION_LIMITS, Figure, Retention
from n8n_vitals.model.readings.executions import BackfillReading, Past, PayloadsReading, WorkflowsReading
from n8n_vitals.model.readings.queue import FleetReading, Instance
from n8n_vitals.model.readings.storage import Table
from tests.diagnosis.watch import DAY, HOUR, MONDAY, START, SYNC, Watch, advice, loud, storage

GB = 10**9


def filling(**deployment):
    tables = storage(
        Table("execution_data", toast_bytes=10 * GB),
        oldest_execution_seconds=2 * DAY,
        last_day_executions=500,
        last_day_bytes={"w1": 5 * GB},
    )
    return Watch(**deployment).see(tables)


def test_storage_that_fills_the_disk_names_the_workflow_and_the_time_left():
    [finding] = filling(disk_bytes=30 * GB).findings
    assert (
        finding.summary == "Execution storage grows by 5 GB a day (estimated), and fills the disk in 4 days"
    )
    assert finding.subject["workflow"] == "sync"


def test_the_wal_and_other_databases_take_room_on_the_disk():
    watch = Watch(disk_bytes=30 * GB, retention=Retention(max_age_hours=72))
    alone = storage(
        Table("execution_data", toast_bytes=10 * GB),
        oldest_execution_seconds=2 * DAY,
        last_day_bytes={"w1": 5 * GB},
    )
    assert watch.see(alone).growth.levels_off
    growth = watch.see(replace(alone, wal_bytes=5 * GB, other_databases_bytes=10 * GB)).growth
    assert (growth.levels_off, growth.seconds_until_full) == (False, DAY)


def test_storage_that_retention_stops_in_time_is_no_finding():
    assert loud(filling(disk_bytes=30 * GB, retention=Retention(max_age_hours=72))) == []


@pytest.mark.parametrize(("stored_bytes", "expected"), [(200_000, []), (6_000_000, ["oversized_payloads"])])
def test_payloads_of_megabytes(stored_bytes, expected):
    assert loud(Watch().traffic(PayloadsReading(sizes={"w1": stored_bytes}), seconds=15)) == expected


@pytest.mark.parametrize(
    ("fields", "behind"),
    [
        ({"oldest_prunable_seconds": 14 * DAY + HOUR}, False),
        ({"oldest_prunable_seconds": 20 * DAY}, True),
        ({"over_count_seconds": 0.9 * HOUR}, False),
        ({"over_count_seconds": 5 * HOUR}, True),
        ({"oldest_soft_deleted_seconds": 1.2 * HOUR}, False),
        ({"oldest_soft_deleted_seconds": 6 * HOUR}, True),
    ],
)
def test_pruning_is_behind_only_past_its_own_schedule(fields, behind):
    assert loud(Watch().see(storage(**fields))) == ["pruning_behind"] * behind


@pytest.mark.parametrize("step", RETENTION_LIMITS)
@pytest.mark.parametrize("given", [None, *RETENTION_LIMITS.values()])
def test_each_limit_is_assumed_until_it_is_given(step, given):
    late = {"age": "oldest_prunable", "count": "over_count", "delete": "oldest_soft_deleted"}[step]
    watch = Watch(retention=Retention(given=(given,) if given else ()))
    finding = watch.see(storage(**{f"{late}_seconds": 20 * DAY})).findings[0]
    if given == RETENTION_LIMITS[step]:
        assert finding.confidence == "high" and finding.commands[1].startswith("DELETE")
    else:
        assert (finding.confidence, finding.commands) == ("medium", ())
        assert finding.do[0].startswith("Before you delete") and RETENTION_LIMITS[step] in finding.do[0]
        assert finding.summary.endswith("if n8n uses its default retention")


@pytest.mark.parametrize(("retention", "hours"), [(Retention(), 720), (Retention(max_age_hours=400), 200)])
def test_a_shorter_retention_is_no_share_of_an_assumed_one(retention, hours):
    """Pruning is far behind the limit, as it would seem to be if n8n kept 90 days."""
    tables = storage(
        Table("execution_data", toast_bytes=55 * GB),
        oldest_execution_seconds=60 * DAY,
        oldest_prunable_seconds=60 * DAY,
        last_day_bytes={"w1": GB},
    )
    findings = Watch(disk_bytes=60 * GB, retention=retention).see(tables).findings
    [finding] = [finding for finding in findings if finding.id == "storage_growing"]
    assert finding.commands[1] == f"EXECUTIONS_DATA_MAX_AGE={hours}"


def test_sql_in_advice_quotes_the_schema_and_the_prefix():
    report = Watch(schema='a"b', table_prefix="X ", retention=Retention(max_age_hours=24)).see(
        storage(oldest_prunable_seconds=20 * DAY)
    )
    assert 'DELETE FROM "a""b"."X execution_entity" WHERE' in advice(report.findings[0])


def test_dead_rows_get_time_for_autovacuum_unless_it_is_off():
    dead = Table("execution_data", live_rows=1000, dead_rows=10, toast_live_rows=9000, toast_dead_rows=90_000)
    watch = Watch()
    assert loud(watch.see(storage(dead), seconds=300)) == []
    assert "TOAST table of execution_data" in watch.see(storage(dead), seconds=310).summary
    assert loud(Watch().see(storage(replace(dead, autovacuum=False)))) == ["vacuum_behind"]


def test_unreadable_storage_is_unjudged():
    report = Watch().see(storage="locked")
    assert {"storage_growing", "pruning_behind", "vacuum_behind"} <= report.unjudged.keys()


def office_hours(until):
    """A run every five minutes, from nine to five on weekdays, for two weeks."""
    starts = [
        at
        for at in range(int(until - 14 * DAY), int(until), 300)
        if (at - MONDAY) // DAY % 7 < 5 and 9 <= at % DAY // HOUR < 17
    ]
    hours = tuple(sorted({at // HOUR for at in starts}))
    return BackfillReading((Past("w1", recent_starts_at=tuple(starts[-30:]), active_hours=hours),), done=True)


@pytest.mark.parametrize(
    ("stopped_at", "now", "silent"),
    [
        (2 * DAY + 11 * HOUR, 2 * DAY + 14 * HOUR, True),
        (2 * DAY + 17 * HOUR, 2 * DAY + 23 * HOUR, False),
        (2 * DAY + 17 * HOUR, 3 * DAY + 9.05 * HOUR, False),
        (2 * DAY + 17 * HOUR, 3 * DAY + 11 * HOUR, True),
        (4 * DAY + 17 * HOUR, 6 * DAY + 14 * HOUR, False),
    ],
    ids=["midday", "night", "first-minutes", "next-morning", "weekend"],
)
def test_silence_allows_for_nights_and_weekends(stopped_at, now, silent):
    report = Watch(MONDAY + now).see(office_hours(MONDAY + stopped_at), seconds=15)
    assert loud(report) == ["workflow_silent"] * silent


@pytest.mark.parametrize(("mean_gaps", "silent"), [(11, False), (60, True)])
def test_a_random_caller_may_stay_away_for_as_long_as_chance_explains(mean_gaps, silent):
    gaps = [30, 500, 120, 60, 450, 240, 600, 400] * 3  # Five minutes on average.
    starts = tuple(START - sum(gaps[:count]) for count in range(len(gaps), -1, -1))
    hours = tuple(range(int(START - 14 * DAY) // HOUR, int(START) // HOUR + 1))
    stored = BackfillReading((Past("w1", recent_starts_at=starts, active_hours=hours),), done=True)
    assert loud(Watch(START + 300 * mean_gaps).see(stored, seconds=15)) == ["workflow_silent"] * silent


def test_deactivated_workflow_is_not_silent():
    watch = Watch(START + 5 * HOUR).always(WorkflowsReading((replace(SYNC, active=False),)))
    assert loud(watch.see(office_hours(START), seconds=15)) == []


def test_risky_settings_are_only_advice():
    versions = FleetReading(1, 0, 2, (Instance("a", "main", "2.40.7"), Instance("b", "worker", "2.39.0")))
    watch = Watch(concurrency=Figure(2, "configured"))
    report = watch.see(versions, WorkflowsReading((replace(SYNC, timeout_seconds=None),)))
    assert report.status == "ok"
    assert {f.subject["setting"] for f in report.findings} == {"concurrency", "EXECUTIONS_TIMEOUT", "version"}
