"""n8n's data tables on their way to the cap, at it, and with a cap that is not the one we believe."""

from itertools import count

import pytest

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Tally,
    Trace,
)
from n8n_vitals.model.readings.storage import DataTable, DataTables, SqliteSpace
from tests.diagnosis.watch import DAY, HOUR, Watch, advice, loud, storage

MIB = 2**20
IDS = count(1)


def tables(mebibytes, written=0, age=None, **fields):
    size = round(mebibytes * MIB)
    largest = (DataTable("a", size - 8192, "orders", age), DataTable("b", 8192, "notes"))
    return storage(data_tables=DataTables(2, size, written, largest), **fields)


def over_hours(watch, sizes):
    for hour, size in enumerate(sizes):
        watch.now += HOUR
        report = watch.see(tables(size, hour))
    return report


def writing(watch, sizes):
    """A reading every 30 s, each after more writes."""
    for size in sizes:
        watch.now += 25
        report = watch.always(tables(size, next(IDS))).see()
    return report


def run(watch, *, refused=True, swallowed=False, workflow="w1", seconds=5):
    fails = refused and not swallowed
    for _ in range(seconds // 5):
        node = NodeTrace("Add row", failed=fails, error_kind="data_tables_full" if refused else None)
        execution = Execution(next(IDS), workflow, "error" if fails else "success", "webhook")
        outcomes = ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally(workflow, not fails, fails),))
        report = watch.see(
            outcomes, PayloadsReading((Trace(execution, 0.01, (node,), "node" if fails else None),))
        )
    return report


def test_the_warning_has_the_date_and_the_largest_table():
    finding = over_hours(Watch(), [100 + hour / 2 for hour in range(9)]).lead
    assert (finding.severity, finding.subject) == ("warning", {"data_table": "orders"})
    assert finding.summary == (
        "n8n's data tables are 52% full, and reach their cap in 8 days, around 2026-12-31 (UTC). "
        "The largest is orders"
    )
    assert f"N8N_DATA_TABLES_MAX_SIZE_BYTES={400 * MIB}" in finding.commands


@pytest.mark.parametrize(
    "sizes",
    [[100 + hour / 10 for hour in range(9)], [20] * 4 + [120] * 5, [60, 120] * 5],
    ids=["slow", "one import", "filled and emptied"],
)
def test_growth_that_does_not_reach_the_cap_soon_is_no_finding(sizes):
    assert over_hours(Watch(), sizes[:9]).findings == ()


def test_nearly_full_tables_are_dated_at_once_by_their_age_and_are_only_advice_once_they_rest():
    watch = Watch()
    assert "in 3.3 days, around 2026-12-26" in watch.see(tables(180, age=30 * DAY)).lead.summary
    assert [finding.severity for finding in over_hours(watch, [180] * 7).findings] == ["info"]


def test_a_quick_fill_is_dated_by_the_last_minutes_but_a_burst_far_from_the_cap_is_not():
    watch = Watch()
    assert writing(watch, range(10, 150, 10)).findings == ()
    assert (
        "reach their cap in 90 s, around 2026-12-23 10:20 UTC" in writing(watch, [150, 160, 170]).lead.summary
    )


@pytest.mark.parametrize(
    ("major", "version", "told", "expected"),
    [
        (1, None, None, 50),
        (2, "2.26.3", None, 50),
        (2, "2.27.0", None, 200),
        (2, None, None, 200),
        (1, None, 7, 7),
    ],
)
def test_the_default_cap_follows_the_release(major, version, told, expected):
    watch = Watch(data_tables_cap_bytes=told and told * MIB)
    report = watch.see(tables(1, n8n_version=version), ExecutionsReading(major))
    assert report.data_table_room.cap == Figure(expected * MIB, "configured" if told else "assumed")


@pytest.mark.parametrize("size", [200.1, 30], ids=["default cap", "a lower cap than we know"])
def test_the_cap_is_the_cause_of_the_failures_until_there_is_room(size):
    watch = Watch().always(tables(size))
    report = run(watch, seconds=40)
    assert loud(report) == ["data_tables_full"] and report.status == "critical"
    assert [each.id for each in report.lead.consequences] == ["workflow_failing"]
    assert "input has changed" not in advice(report.lead) and report.data_table_room.cap.origin == "observed"

    watch.restart()
    assert watch.see(seconds=120).status == "critical"
    watch.always(tables(size / 2))
    assert run(watch, refused=False, seconds=90).status == "ok"


def test_a_cap_that_was_raised_only_in_n8n_ends_the_finding_and_is_then_unknown():
    watch = Watch(data_tables_cap_bytes=200 * MIB).always(tables(200))
    run(watch, seconds=10)
    watch.see(seconds=30)
    writing(watch, [200] * 8)
    report = run(watch, refused=False, seconds=100)
    assert (report.status, report.data_table_room.cap) == ("ok", None)
    assert "N8N_DATA_TABLES_MAX_SIZE_BYTES" in report.unjudged["data_tables_full"]


def test_a_new_setting_replaces_the_cap_that_was_observed():
    watch = Watch().always(tables(200))
    run(watch, swallowed=True, seconds=10)
    raised = Watch(watch.now, data_tables_cap_bytes=900 * MIB)
    raised.analyst = type(watch.analyst)(raised.deployment, watch.analyst.memory())
    assert raised.see(tables(200), seconds=60).status == "ok"


def test_a_failure_of_another_workflow_is_not_put_down_to_the_cap():
    watch = Watch().always(tables(200))
    run(watch, workflow="w2", seconds=10)
    report = watch.traffic(seconds=30, bad=1.0, kind="compute")
    assert sorted(loud(report)) == ["data_tables_full", "workflow_failing"]


def test_refused_writes_that_a_workflow_goes_on_past_are_critical_even_without_sizes():
    finding = run(Watch(), swallowed=True).lead
    assert finding.severity == "critical" and "ended as a success" in finding.evidence[0].text


def test_writes_that_stop_at_the_default_cap_are_critical_though_n8n_keeps_no_error():
    watch = Watch()
    writing(watch, [199.5, 199.6, 199.7, 199.8, 199.9, 200])
    assert watch.see(seconds=45).status == "warning"
    assert watch.see(seconds=60).status == "critical"


@pytest.mark.parametrize("start", [199.5, 700])
def test_tables_that_go_on_growing_past_the_default_cap_are_never_critical(start):
    watch = Watch()
    report = writing(watch, [start + step / 10 for step in range(20)])
    assert report.status == "ok" and "data_tables_full" in report.unjudged
    assert all(each.status != "critical" for each in watch.reports)
    assert start < 200 or watch.ever() == set()


def test_sqlite_is_offered_no_rewrite():
    watch = Watch(database_type="sqlite", sources=("sqlite",), mode="regular", data_tables_cap_bytes=MIB)
    finding = watch.see(tables(1, sqlite=SqliteSpace(MIB, 0))).lead
    assert finding.id == "data_tables_full" and "VACUUM" not in advice(finding)


def test_unknown_sizes_leave_it_unjudged_and_the_status_ok():
    report = Watch().see(seconds=60)
    assert report.status == "ok" and "data_tables_full" in report.unjudged
    assert "data_tables_full" not in Watch().see(storage(data_tables=DataTables())).unjudged
