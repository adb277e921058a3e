"""VITALS_REPORT_SCHEDULE: when the report is sent."""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.policy import DAYS
from n8n_vitals.settings.variables import VitalsVariables

_FORM = re.compile(r"([a-z]+),?\s+([01]?[0-9]|2[0-3]):([0-5][0-9])(?:\s+(\S+))?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ReportSchedule:
    weekday: int | None
    """Monday is 0. None: every day."""
    time: time
    zone: ZoneInfo
    tag: str | None = None
    project: str | None = None

    def last_period(self, now: float) -> tuple[float, float]:
        """The latest whole day or week, by the wall clock of the zone."""
        length = timedelta(days=1 if self.weekday is None else 7)
        end = datetime.combine(datetime.fromtimestamp(now, self.zone), self.time, self.zone)
        if self.weekday is not None:
            end -= timedelta(days=(end.weekday() - self.weekday) % 7)
        if end.timestamp() > now:
            end -= length
        return (end - length).timestamp(), end.timestamp()


def report_schedule(vitals: VitalsVariables) -> ReportSchedule | None:
    if not vitals.vitals_report_schedule:
        return None
    match = _FORM.fullmatch(vitals.vitals_report_schedule.strip())
    days = {name: number for number, day in enumerate(DAYS) for name in (day, day[:3])} | {"daily": None}
    if not match or match[1].lower() not in days:
        raise SettingsError(
            "VITALS_REPORT_SCHEDULE must be a day, a time on the 24-hour clock and, unless it is UTC, "
            'a time zone, such as "mon 08:00 Europe/Berlin" or "daily 07:30"'
        )
    try:
        zone = ZoneInfo(match[4] or "UTC")
    except (KeyError, ValueError, OSError):
        raise SettingsError(
            'VITALS_REPORT_SCHEDULE must end in a time zone such as "Europe/Berlin"'
        ) from None
    if not vitals.vitals_notify_urls:
        raise SettingsError("VITALS_REPORT_SCHEDULE needs VITALS_NOTIFY_URLS, which says where to send it")
    at = time(int(match[2]), int(match[3]))
    tag, project = vitals.vitals_report_tag or None, vitals.vitals_report_project or None
    return ReportSchedule(days[match[1].lower()], at, zone, tag, project)
