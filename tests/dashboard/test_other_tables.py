"""Other tables and data tables on the Storage page, and an unknown n8n on Setup."""

import pytest

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings import SCHEMA_GAP, Gap
from n8n_vitals.model.readings.storage import DataTable, DataTables, OtherTable, StorageReading, Table
from n8n_vitals.model.report import CollectorState
from n8n_vitals.model.table_growth import DataTableRoom, TableGrowth
from tests.dashboard.documents import read
from tests.dashboard.sources import replay_of
from tests.runtime.builders import T0, tick

MB = 10**6
STORED = StorageReading(
    (Table("execution_data", MB),),
    data_tables=DataTables(9, 150 * MB, 0, (DataTable("a", 100 * MB, "<b>orders"), DataTable("Xy", MB))),
    other_tables=(OtherTable("insights_raw", 900 * MB), OtherTable("acme", 5 * MB)),
)


def page(path, reading=STORED, **report):
    return read(replay_of([tick(T0, reading, **report)]), path)


def test_storage_lists_each_table_and_what_is_unknown_is_not_zero():
    room = DataTableRoom(150 * MB, Figure(200 * MB), 10 * MB, 5 * 86400)
    shown = page(
        "/storage", table_growth=(TableGrowth("insights_raw", 90 * MB, False),), data_table_room=room
    )
    insights, other = shown.rows("other-tables")
    assert "fold into Insights" in insights[0] and insights[1:] == ["900 MB", "about 90 MB"]
    assert not any(map(str.isdigit, other[2]))
    assert [row[0] for row in shown.rows("data-tables")] == ["<b>orders", "data_table_user_Xy"]
    assert "they reach it in 5 days" in shown.text("data-tables")


def test_storage_says_what_was_not_measured():
    shown = page("/storage", StorageReading(STORED.tables))
    assert "Unknown" in shown.text("other-tables") and "Unknown" in shown.text("data-tables")
    assert "cap is not known" in page("/storage", data_table_room=DataTableRoom(MB)).text("data-tables")


@pytest.mark.parametrize("version", ["3.0.1", "2.99.0"])
@pytest.mark.parametrize("changed", [True, False])
def test_setup_names_an_untested_major_version_and_what_cannot_be_read(version, changed):
    gap = Gap(SCHEMA_GAP, "workflow_entity has no column nodes, so triggers are unknown.", "")
    collectors = {"storage": CollectorState("postgres", True, gaps=(gap,) * changed)}
    text = page("/setup", n8n_version=version, collectors=collectors).text("source-postgres")
    assert (f"This is n8n {version}" in text) == version.startswith("3")
    assert text.count(gap.message) == changed
    assert ("Every table and column" in text) == (version.startswith("3") and not changed)
