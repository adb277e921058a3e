"""Storage: size and growth by table and workflow, the forecast, pruning and vacuum."""

import math
from dataclasses import dataclass

from flask import Blueprint, render_template

from n8n_vitals.history.points import SERIES
from n8n_vitals.model.history import Series
from n8n_vitals.model.readings.storage import PRUNING_STALLED_SECONDS, StorageReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.sqlite_load import sqlite_load
from n8n_vitals.model.table_growth import advice_for
from n8n_vitals_dashboard.charts import Line, Plotter
from n8n_vitals_dashboard.context import look
from n8n_vitals_dashboard.pages.totals import workflow_names

routes = Blueprint("storage", __name__)

CONCERNS = (
    "storage_growing",
    "data_tables_full",
    "oversized_payloads",
    "pruning_behind",
    "vacuum_behind",
    "sqlite_bloated",
)
FORECAST_DAYS = (7, 30, 90)
WORKFLOWS_SHOWN = 10


@routes.get("/storage")
def page() -> str:
    moment = look("7d")
    storage, growth = moment.snapshot.reading(StorageReading), moment.report.growth
    sizes = [
        Line("execution_data_bytes", "execution_data"),
        Line("execution_entity_bytes", "execution_entity", "orange", "dot"),
        Line("binary_data_bytes", "binary_data", "teal", "dashdot"),
    ]
    if moment.deployment.database_type == "sqlite":
        sizes = [
            Line("all_bytes", "Data"),
            Line("database_bytes", "On disk", "orange", "dot"),
            Line("sqlite_wal_bytes", "Write-ahead log", "teal", "dashdot"),
        ]
    plotter = Plotter(moment, *(line.series for line in sizes), "dead_rows", "pruning_lag_seconds")
    stored = storage.tables_bytes if storage and storage.tables else None
    lags = storage.pruning_lags(moment.deployment.retention) if storage else {}
    written = (storage and storage.last_day_bytes) or {}
    disk = moment.deployment.disk_bytes or (storage.disk_bytes if storage else None)
    return render_template(
        "storage.html",
        concerns=CONCERNS,
        storage=storage,
        stored=stored,
        disk=disk,
        sqlite_load=sqlite_load(storage) if storage else None,
        growth=growth,
        table_growth={table.name: table for table in moment.report.table_growth},
        advice_for=advice_for,
        lags=lags,
        stalled_seconds=PRUNING_STALLED_SECONDS,
        grown={t.name: _change(plotter.series, f"{t.name}_bytes") for t in storage.tables} if storage else {},
        written=sorted(written.items(), key=lambda item: -item[1])[:WORKFLOWS_SHOWN],
        written_in_all=sum(written.values()),
        names=workflow_names(moment.snapshot),
        forecast=forecast(moment.report, storage, disk) if storage else None,
        sizes=plotter.chart("sizes", "How much does n8n store?", "bytes", *sizes),
        pruning_lag=plotter.chart(
            "lag", "How far behind is pruning?", "seconds", Line("pruning_lag_seconds", "Delay", "purple")
        ),
        dead_rows=plotter.chart(
            "dead",
            "How many dead rows are waiting for vacuum?",
            "count",
            Line("dead_rows", "Dead rows", "orange"),
        ),
    )


def _change(series: Series, name: str) -> float | None:
    known = [value for value in series.values[name] if value is not None] if name in SERIES else []
    return known[-1] - known[0] if len(known) > 1 else None


@dataclass(frozen=True, slots=True)
class Forecast:
    sizes: dict[int, float | None]
    """Of the executions, in so many days. None once the disk is full."""
    level_bytes: float | None
    """Where pruning stops the growth, if it does."""
    most_bytes: float | None
    """The size at which the tables fill the disk."""


def forecast(report: Report, storage: StorageReading, disk_bytes: int | None) -> Forecast | None:
    """The report's growth, carried forward."""
    growth, stored = report.growth, storage.execution_bytes
    if growth is None or not storage.tables:
        return None
    levels_off = growth.levels_off
    if levels_off is None:
        pruning_works = (report.pruning_lag_seconds or 0) < PRUNING_STALLED_SECONDS
        levels_off = pruning_works and growth.seconds_until_full is None
    # A database reuses the space of deleted rows, but does not give it back.
    level = max(stored, growth.plateau_bytes) if levels_off and growth.plateau_bytes is not None else None
    full_in_days = math.inf if growth.seconds_until_full is None else growth.seconds_until_full / 86400
    sizes = {
        days: None if days >= full_in_days else min(stored + growth.bytes_per_day * days, level or math.inf)
        for days in FORECAST_DAYS
    }
    return Forecast(sizes, level, stored + storage.room_bytes(disk_bytes) if disk_bytes else None)
