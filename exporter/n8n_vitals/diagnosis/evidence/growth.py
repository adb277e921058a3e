"""How fast execution storage grows, where retention should stop it, and when the disk is full."""

import math
from statistics import linear_regression

from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.deployment import Retention
from n8n_vitals.model.readings.storage import PRUNING_STALLED_SECONDS, StorageReading
from n8n_vitals.model.report import Growth
from n8n_vitals.model.table_growth import TableGrowth

DAY = 86400.0
NEGLIGIBLE_BYTES_PER_DAY = 1e6


def _lingering_seconds(retention: Retention) -> float:
    """How long a run outlives its retention when pruning works."""
    minutes = retention.soft_delete_interval_minutes + retention.hard_delete_interval_minutes
    return minutes * 60 + retention.hard_delete_buffer_hours * 3600


def measure_growth(view: BaselineView, others: tuple[TableGrowth, ...]) -> Growth | None:
    storage = view.storage
    if storage is None or not storage.tables:
        return None
    written = None if storage.last_day_bytes is None else float(sum(storage.last_day_bytes.values()))
    if written and storage.oldest_execution_seconds:
        # Less than an hour says nothing of a day.
        covered_seconds = min(DAY, storage.oldest_execution_seconds)
        written = written * DAY / covered_seconds if covered_seconds >= 3600 else None
    points = [point for point in view.baselines.sizes if view.now - point[0] <= DAY]
    measured = len(points) >= 6 and points[-1][0] - points[0][0] >= 3 * 3600
    if measured:
        fit = linear_regression([at - view.now for at, _ in points], [size for _, size in points])
        per_day = max(0.0, fit.slope * DAY)
    elif written is not None:
        per_day = written
    else:
        return None
    plateau = _plateau_bytes(view.deployment.retention, storage, written)
    room = None if view.disk_bytes is None else storage.room_bytes(view.disk_bytes)
    levels_off = (
        plateau is not None
        and max(storage.pruning_lags(view.deployment.retention).values()) < PRUNING_STALLED_SECONDS
        and not (measured and per_day and storage.execution_bytes > plateau)
        and (room is None or max(0.0, plateau - storage.execution_bytes) < room)
    )
    to_come = max(0.0, plateau - storage.execution_bytes) if levels_off and plateau is not None else math.inf
    beside = sum(table.bytes_per_day for table in others if table.bytes_per_day >= NEGLIGIBLE_BYTES_PER_DAY)
    until_full = None if room is None else _seconds_to_fill(room, per_day, to_come, beside)
    return Growth(per_day, measured, plateau, until_full, levels_off)


def _seconds_to_fill(room: float, per_day: float, to_come: float, beside: float) -> float | None:
    """Executions add `per_day` until they have added `to_come`, and other tables add `beside` for good."""
    if per_day + beside <= 0:
        return None
    days = room / (per_day + beside)
    if per_day * days <= to_come:
        return days * DAY
    return (room - to_come) / beside * DAY if beside else None


def _plateau_bytes(retention: Retention, storage: StorageReading, written: float | None) -> float | None:
    if not retention.prune or written is None:
        return None
    kept_days = retention.max_age_hours / 24
    if retention.max_count and storage.last_day_executions:
        covered_days = min(1.0, max(3600.0, storage.oldest_execution_seconds or DAY) / DAY)
        kept_days = min(kept_days, retention.max_count * covered_days / storage.last_day_executions)
    return written * (kept_days + _lingering_seconds(retention) / DAY)
