"""Turns a Schedule Trigger's parameters into cron rules, as n8n-nodes-base's Schedule node does.

n8n leaves out of a saved workflow every parameter that has its default. A rule that holds an expression, or
that n8n itself would refuse, is left out, so nothing is expected of it.
"""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import CORE, MAX_NODES
from n8n_vitals.model.schedules import IntervalUnit, Schedule

MAX_RULES = 10
MAX_CRON_CHARACTERS = 200
USUAL_MISFIRE_GRACE_SECONDS = 60

# For a field that was emptied in the editor, n8n picks a value: the first that it may pick, and by how many
# seconds the last is later.
_PICKED = {
    "triggerAtMinute": (0, 59 * 60),
    "triggerAtHour": (0, 23 * 3600),
    "triggerAtDayOfMonth": (1, 29 * 86400),
}


class _UnreadableRule(ValueError):
    pass


def schedules_of(nodes: Value) -> tuple[Schedule, ...]:
    found = []
    for node in nodes.elements(MAX_NODES):
        if node["type"].text == CORE + "scheduleTrigger" and not node["disabled"]:
            rule = node["parameters"]["rule"]
            for interval in rule["interval"].elements(MAX_RULES) if rule.is_object else [Value({})]:
                with suppress(_UnreadableRule):
                    found.append(replace(_schedule(interval), makes_up=_makes_up(node)))
    return tuple(schedule for schedule in found[:MAX_RULES] if _is_valid(schedule.cron))


def timezone_of(settings: Value) -> str | None:
    """The workflow's own zone. n8n stores `DEFAULT` for the instance's."""
    name = settings["timezone"].text[:100]
    return name if _is_zone(name) else None


def _makes_up(node: Value) -> bool:
    parameters = node["parameters"]
    return (node["typeVersion"].number or 0) >= 1.4 and (
        parameters["misfirePolicy"].text in ("coalesce", "coalesce_owner")
        or (parameters["misfireGraceSeconds"].number or 0) > USUAL_MISFIRE_GRACE_SECONDS
    )


def _schedule(interval: Value) -> Schedule:
    given = dict(interval.members(50))
    spreads = [59]

    def whole(name: str, default: int) -> int:
        if name not in given or (given[name].canonical() == b"null" and name not in _PICKED):
            return default
        if given[name].canonical() != b"null":
            return _whole(given[name])
        spreads.append(_PICKED[name][1])
        return _PICKED[name][0]

    def size(unit: str, default: int) -> int:
        if (every := whole(f"{unit}Interval", default)) < 1:
            raise _UnreadableRule
        return every

    def recurring(cron: str, unit: IntervalUnit, cycle: int = 1) -> Schedule:
        """Cron can step only through a cycle that the interval divides."""
        every = size(unit, 1)
        cron = "0 " + cron.format("*" if cycle % every else f"*/{every}")
        # n8n counts even the hours that cron steps through, which shows when the clock has moved a firing.
        is_counted = cycle % every or (unit == "hours" and every > 1)
        return Schedule(cron, sum(spreads), every, unit) if is_counted else Schedule(cron, sum(spreads))

    field = interval["field"].text or "days"
    if field == "cronExpression":
        return Schedule(_six_fields(interval["expression"].text))
    if field == "seconds":
        every = size("seconds", 30)
        return Schedule(f"*/{every} * * * * *", interval_seconds=every)
    if field == "minutes":
        every = size("minutes", 5)
        return Schedule(f"0 */{min(every, 60)} * * * *", 59, interval_seconds=60 * every)
    minute = whole("triggerAtMinute", 0)
    if field == "hours":
        return recurring(f"{minute} {{}} * * *", "hours", 24)
    clock = f"{minute} {whole('triggerAtHour', 0)}"
    if field == "days":
        return recurring(f"{clock} * * *", "days")
    if field == "weeks":
        chosen = interval["triggerAtDay"]
        if chosen.text:
            raise _UnreadableRule
        days = ",".join(str(_whole(day)) for day in chosen.elements(7))
        return recurring(f"{clock} * * {'*' if chosen.canonical() == b'[]' else days or 0}", "weeks")
    if field == "months":
        return recurring(f"{clock} {whole('triggerAtDayOfMonth', 1)} {{}} *", "months", 12)
    raise _UnreadableRule


def _whole(value: Value) -> int:
    if value.number is not None and value.number.is_integer():
        return int(value.number)
    if re.fullmatch("[0-9]{1,4}", value.text):
        return int(value.text)
    raise _UnreadableRule


def _six_fields(expression: str) -> str:
    """Only what n8n's cron library and ours read alike. Anything else may be someone's private text."""
    fields = expression.upper().split()
    fields = ["0", *fields] if len(fields) == 5 else fields
    cron = " ".join(fields)
    if len(fields) != 6 or len(cron) > MAX_CRON_CHARACTERS or re.search(r"#|(?<![A-Z])LW?\b", cron):
        raise _UnreadableRule
    try:
        parsed = CronSim(cron, datetime.min)
    except CronSimError:
        raise _UnreadableRule from None
    # With both kinds of day given, either will do. To n8n, a list of all days is not one that was given.
    if len(parsed.days) == 31:
        fields[3] = "*"
    if all(day in parsed.weekdays or day % 7 in parsed.weekdays for day in range(1, 8)):
        fields[5] = "*"
    return " ".join(fields)


@lru_cache(maxsize=4096)
def _is_valid(cron: str) -> bool:
    try:
        return next(CronSim(cron, datetime(2024, 1, 1)), None) is not None
    except CronSimError:
        return False


@lru_cache(maxsize=1024)
def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True
