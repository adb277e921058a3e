"""Storage: size and growth by table and workflow, the forecast, pruning and vacuum."""

from dataclasses import dataclass

from flask import Blueprint, render_template

from n8n_vitals.diagnosis.evidence.growth import pruning_lags, total_bytes
from n8n_vitals.diagnosis.evidence.sqlite import sqlite_load
from n8n_vitals.history.points import SERIES
from n8n_vitals.model.history import Series
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Growth
from n8n_vitals_dashboard.charts import Line, Plotter
from n8n_vitals_dashboard.context import look

routes = Blueprint("storage", __name__)

CONCERNS = ("storage_growing", "oversized_payloads", "pruning_behind", "vacuum_behind", "sqlite_bloated")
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
    stored = total_bytes(storage) if storage and storage.tables else None
    lags = pruning_lags(storage, moment.deployment.retention) if storage else {}
    written = (storage and storage.last_day_bytes) or {}
    # The same condition as for the time until the disk is full.
    levels_off = moment.deployment.retention.prune and max(lags.values(), default=0) < 3600
    return render_template(
        "storage.html",
        concerns=CONCERNS,
        storage=storage,
        stored=stored,
        disk=moment.deployment.disk_bytes or (storage.disk_bytes if storage else None),
        sqlite_load=sqlite_load(storage) if storage else None,
        growth=growth,
        lags=lags,
        grown={t.name: _change(plotter.series, f"{t.name}_bytes") for t in storage.tables} if storage else {},
        written=sorted(written.items(), key=lambda item: -item[1])[:WORKFLOWS_SHOWN],
        written_in_all=sum(written.values()),
        names=moment.snapshot.workflow_names(),
        forecast=forecast(stored, growth, levels_off) if growth and stored is not None else [],
        sizes=plotter.chart("sizes", "How much does n8n store?", "bytes", *sizes),
        pruning_lag=plotter.chart(
            "lag", "How far behind is pruning?", "seconds", Line("pruning_lag_seconds", "Lag", "purple")
        ),
        dead_rows=plotter.chart(
            "dead", "How many dead rows wait for vacuum?", "count", Line("dead_rows", "Dead rows", "orange")
        ),
    )


def _change(series: Series, name: str) -> float | None:
    known = [value for value in series.values[name] if value is not None] if name in SERIES else []
    return known[-1] - known[0] if len(known) > 1 else None


@dataclass(frozen=True, slots=True)
class Outlook:
    days: int
    unchecked_bytes: float
    """If growth goes on at today's pace."""
    retained_bytes: float | None
    """If retention stops it where it should. None when it is not doing so."""


def forecast(stored: int, growth: Growth, levels_off: bool) -> list[Outlook]:
    plateau = growth.plateau_bytes if levels_off else None
    if plateau is not None and growth.measured and growth.bytes_per_day and stored > plateau:
        plateau = None
    return [
        # PostgreSQL reuses the space of deleted rows, but does not give it back.
        Outlook(days, grown, None if plateau is None else max(stored, min(grown, plateau)))
        for days in FORECAST_DAYS
        for grown in [stored + growth.bytes_per_day * days]
    ]
