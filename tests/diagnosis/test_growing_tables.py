"""Growth is put down to the table that grows, with advice that fits that table."""

from dataclasses import replace

import pytest

from n8n_vitals.model.deployment import Retention
from n8n_vitals.model.readings.storage import OtherTable, SqliteSpace, Table
from tests.diagnosis.watch import DAY, HOUR, Watch, advice, storage

MB, GB = 10**6, 10**9
ON_SQLITE = {"database_type": "sqlite", "sources": ("sqlite",), "mode": "regular"}


def reading(sqlite, executions, **others):
    tables = tuple(OtherTable(name, size) for name, size in others.items())
    everything = executions + sum(others.values())
    common = {"other_tables": tables, "database_bytes": everything, "oldest_execution_seconds": 14 * DAY}
    common["last_day_bytes"] = {"w1": 10 * MB}
    if sqlite:
        return storage(Table("all", everything), sqlite=SqliteSpace(everything, 0), **common)
    return storage(
        Table("execution_data", executions), Table("binary_data", others.get("binary_data", 0)), **common
    )


def hourly(watch, readings):
    for each in readings:
        watch.now += HOUR - 5
        report = watch.see(each)
    return [finding for finding in report.findings if finding.id == "storage_growing"]


@pytest.mark.parametrize("sqlite", [False, True])
@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        ("insights_raw", "N8N_INSIGHTS_COMPACTION_BATCH_SIZE"),
        ("workflow_history", "N8N_WORKFLOW_HISTORY_PRUNE_TIME"),
        ("binary_data", "orphaned files"),
        ("a_table_of_n8n_3", "what writes to it"),
    ],
)
def test_the_table_that_fills_the_disk_is_named_and_executions_are_not_blamed(sqlite, table, remedy):
    watch = Watch(disk_bytes=10 * GB, **ON_SQLITE if sqlite else {})
    readings = (
        reading(sqlite, 140 * MB, settled=GB, **{table: 2 * GB + hour * 50 * MB}) for hour in range(8)
    )
    [finding] = hourly(watch, readings)
    assert finding.subject == {"table": table} and table in finding.summary
    assert "by 1.2 GB a day, and fills the disk in 5.4 days" in finding.summary
    assert remedy in advice(finding) and "EXECUTIONS_DATA" not in advice(finding)
    assert not sqlite or not any("DELETE" in command for command in finding.commands)


def test_executions_and_a_table_that_share_the_growth_are_both_named():
    watch = Watch(disk_bytes=20 * GB, retention=Retention(prune=False))
    readings = (
        reading(False, GB + n * 50 * MB, insights_raw=GB + n * 30 * MB, small=MB * n) for n in range(8)
    )
    assert {finding.key for finding in hourly(watch, readings)} == {
        "storage_growing",
        "storage_growing:insights_raw",
    }


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([500 + 10 * hour for hour in range(8)], ["warning"]),
        ([500 + hour for hour in range(8)], ["info"]),
        ([20 + 5 * hour for hour in range(8)], []),
        ([5000] * 8, []),
        ([200] * 4 + [3000] * 4, []),
        ([200, 230] * 12, []),
        ([500 * (1 + hour // 24) for hour in range(60)], ["warning"]),
        ([500 + 20 * min(hour, 10) for hour in range(40)], []),
    ],
    ids=["fast", "slow", "small", "large", "one import", "compacted", "nightly", "stopped"],
)
def test_severity_follows_lasting_growth(sizes, expected):
    readings = (reading(False, 140 * MB, workflow_history=size * MB) for size in sizes)
    assert [finding.severity for finding in hourly(Watch(), readings)] == expected


def test_rows_that_are_left_behind_give_an_estimate_before_anything_is_measured():
    report = Watch().see(storage(other_tables=(OtherTable("insights_raw", 2 * GB, 10 * DAY, 200 * MB),)))
    assert report.lead.summary.startswith("The table insights_raw grows by 200 MB a day (estimated)")


def test_the_disk_fills_at_both_rates_until_executions_level_off():
    stored = storage(
        Table("execution_data", 2 * GB),
        oldest_execution_seconds=2 * DAY,
        last_day_bytes={"w1": GB},
        other_tables=(OtherTable("insights_raw", GB, 2 * DAY, GB),),
        database_bytes=3 * GB,
    )
    watch = Watch(disk_bytes=15 * GB, retention=Retention(max_age_hours=94))
    assert watch.see(stored).growth.seconds_until_full == pytest.approx(10 * DAY, rel=0.01)
    assert watch.see(replace(stored, other_tables=None)).growth.seconds_until_full is None
