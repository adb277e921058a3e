"""How fast execution storage grows, where retention should stop it, and how far behind pruning is."""

from statistics import linear_regression

from n8n_vitals.diagnosis.view import View
from n8n_vitals.model.deployment import Retention
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Growth

DAY = 86400.0


def total_bytes(storage: StorageReading) -> int:
    return sum(table.total_bytes for table in storage.tables)


def _lingering_seconds(retention: Retention) -> float:
    """How long a run outlives its retention when pruning works."""
    minutes = retention.soft_delete_interval_minutes + retention.hard_delete_interval_minutes
    return minutes * 60 + retention.hard_delete_buffer_hours * 3600


def pruning_lags(storage: StorageReading, retention: Retention) -> dict[str, float]:
    """Seconds past the time by which each step of pruning should have dealt with the oldest row."""
    marking = retention.soft_delete_interval_minutes * 60
    deleting = retention.hard_delete_buffer_hours * 3600 + retention.hard_delete_interval_minutes * 60
    ages = {
        "age": (storage.oldest_prunable_seconds, retention.max_age_hours * 3600 + marking),
        "count": (storage.over_count_seconds, marking),
        "delete": (storage.oldest_soft_deleted_seconds, deleting),
    }
    return {step: max(0.0, (age or 0.0) - allowed) for step, (age, allowed) in ages.items()}


def measure_growth(view: View) -> Growth | None:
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
    return Growth(per_day, measured, plateau, _seconds_until_full(view, storage, per_day, measured, plateau))


def _plateau_bytes(retention: Retention, storage: StorageReading, written: float | None) -> float | None:
    if not retention.prune or written is None:
        return None
    kept_days = retention.max_age_hours / 24
    if retention.max_count and storage.last_day_executions:
        covered_days = min(1.0, max(3600.0, storage.oldest_execution_seconds or DAY) / DAY)
        kept_days = min(kept_days, retention.max_count * covered_days / storage.last_day_executions)
    return written * (kept_days + _lingering_seconds(retention) / DAY)


def _seconds_until_full(
    view: View, storage: StorageReading, per_day: float, measured: bool, plateau: float | None
) -> float | None:
    """None when the disk's size is unknown, or retention will stop the growth before it is full."""
    disk = view.disk_bytes
    if disk is None or per_day <= 0:
        return None
    size = total_bytes(storage)
    free = (
        disk - max(size, storage.database_bytes or 0) + (storage.sqlite.free_bytes if storage.sqlite else 0)
    )
    pruning_works = max(pruning_lags(storage, view.deployment.retention).values()) < 3600
    if plateau is not None and pruning_works and plateau - size < free and not (measured and size > plateau):
        return None
    return max(0.0, free) / per_day * DAY
