"""How fast the tables grow that pruning leaves alone, and how much room the data tables have left."""

import re
from itertools import pairwise

from n8n_vitals.diagnosis.baselines.table_sizes import Points
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.storage import DATA_TABLES, DataTables
from n8n_vitals.model.table_growth import DataTableRoom, TableGrowth

DAY = 86400.0
MEASURED_SECONDS = 3 * 3600
MEBIBYTE = 2**20
NEARLY_FULL = 0.8
"""From where n8n's own editor warns."""
OVERSHOOT = 1.25
"""The last writes that n8n accepts take the tables somewhat past the cap."""


def _steady_rate(points: Points) -> float:
    """Bytes a day, with the largest step taken as an average one: a single import is no trend."""
    steps = [later - earlier for (_, earlier), (_, later) in pairwise(points)]
    return (sum(steps) - max(steps)) * len(steps) / (len(steps) - 1) * DAY / (points[-1][0] - points[0][0])


def _measured_rate(points: Points, now: float) -> float | None:
    """A nightly batch is one step in a day, and a trend over several. It ends after a day without growth."""
    recent = [point for point in points if now - point[0] <= DAY + 3600]
    if len(recent) < 6 or recent[-1][0] - recent[0][0] < MEASURED_SECONDS:
        return None
    risen = (recent[-1][1] - recent[0][1]) * DAY / (recent[-1][0] - recent[0][0])
    return max(0.0, min(risen, max(_steady_rate(recent), _steady_rate(points))))


def measure_tables(view: BaselineView) -> tuple[TableGrowth, ...]:
    """Of those whose growth is known, the fastest first."""
    found = []
    for table in view.storage.unpruned if view.storage else ():
        measured = _measured_rate(view.baselines.tables.sizes.get(table.name, []), view.now)
        if (rate := table.day_bytes if measured is None else measured) is not None:
            found.append(TableGrowth(table.name, round(rate), measured is not None))
    return tuple(sorted(found, key=lambda table: -table.bytes_per_day))


def measure_room(view: BaselineView, growth: tuple[TableGrowth, ...]) -> DataTableRoom | None:
    tables = view.storage.data_tables if view.storage else None
    if tables is None or not tables.count:
        return None
    cap = _cap(view)
    rate = next((table.bytes_per_day for table in growth if table.name == DATA_TABLES), None)
    if cap is None:
        return DataTableRoom(tables.size_bytes, None, rate)
    room = max(0, cap.value - tables.size_bytes)
    # Minutes say little of days. They date only an end that is near in any case.
    if tables.size_bytes >= NEARLY_FULL * cap.value:
        rate = _rate_near_the_cap(view, tables, room, rate)
    return DataTableRoom(
        tables.size_bytes, cap, rate, 0.0 if not room else room / rate * DAY if rate else None
    )


def _rate_near_the_cap(
    view: BaselineView, tables: DataTables, room: int, measured: float | None
) -> float | None:
    points = [(look.at, look.size_bytes) for look in view.baselines.tables.data_tables.looks]
    if len(points) > 2 and (present := _steady_rate(points)) > max(room, measured or 0):
        return round(present)
    if measured is not None:
        return measured
    ages = [(table.size_bytes, table.age_seconds) for table in tables.largest if table.age_seconds]
    return round(sum(size * DAY / age for size, age in ages if age > 0)) if ages else None


def _cap(view: BaselineView) -> Figure | None:
    """What n8n was seen to do comes before our settings, which may not be n8n's."""
    log, told = view.baselines.tables.data_tables, view.deployment.data_tables_cap_bytes
    believed = Figure(told, "configured") if told else Figure(_default_cap(view.n8n_version))
    if log.refused_bytes and log.accepted_bytes < log.refused_bytes:
        fits = log.accepted_bytes < believed.value <= log.refused_bytes <= OVERSHOOT * believed.value
        return Figure(believed.value if fits else log.refused_bytes, "observed")
    return believed if log.accepted_bytes < believed.value else None


def _default_cap(version: str | None) -> int:
    """n8n 2.27 raised it. A 2.x whose release is not known is taken for a recent one."""
    numbers = tuple(map(int, re.findall(r"\d+", version or "")[:2]))
    return (50 if numbers and numbers != (2,) and numbers < (2, 27) else 200) * MEBIBYTE
