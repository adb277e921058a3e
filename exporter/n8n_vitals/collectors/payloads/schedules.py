"""Turns a Schedule Trigger's parameters into cron rules, as n8n-nodes-base's Schedule node does.

n8n leaves out of a saved workflow every parameter that has its default. A rule that holds an expression, or
that n8n itself would refuse, is left out, so nothing is expected of it.
"""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import CORE, MAX_NODES
from n8n_vitals.model.schedules import IntervalUnit, Schedule

MAX_RULES = 10
MAX_CRON_CHARACTERS = 200


class _UnreadableRule(ValueError):
    pass


def schedules_of(nodes: Value) -> tuple[Schedule, ...]:
    found = []
    for node in nodes.elements(MAX_NODES):
        if node["type"].text == CORE + "scheduleTrigger" and not node["disabled"]:
            rule = node["parameters"]["rule"]
            for interval in rule["interval"].elements(MAX_RULES) if rule.is_object else [Value({})]:
                with suppress(_UnreadableRule):
                    found.append(_schedule(interval))
    return tuple(schedule for schedule in found[:MAX_RULES] if _is_valid(schedule.cron))


def timezone_of(settings: Value) -> str | None:
    """The workflow's own zone. n8n stores `DEFAULT` for the instance's."""
    name = settings["timezone"].text[:100]
    return name if _is_zone(name) else None


def _schedule(interval: Value) -> Schedule:
    def whole(name: str, default: int) -> int:
        return _whole(interval[name], default)

    def recurring(cron: str, every: int, unit: IntervalUnit) -> Schedule:
        if every < 1:
            raise _UnreadableRule
        return Schedule(f"0 {cron}", 59, every, unit) if every > 1 else Schedule(f"0 {cron}", 59)

    def stepped(cron: str, unit: IntervalUnit, default: int, cycle: int) -> Schedule:
        """Cron can step only through a cycle that the interval divides."""
        every = whole(f"{unit}Interval", default)
        if every > 0 and cycle % every == 0:
            return recurring(cron.format(f"*/{every}"), 1, unit)
        return recurring(cron.format("*"), every, unit)

    field = interval["field"].text or "days"
    if field == "cronExpression":
        return Schedule(_six_fields(interval["expression"].text))
    if field == "seconds":
        return Schedule(f"*/{whole('secondsInterval', 30)} * * * * *")
    if field == "minutes":
        return stepped("{} * * * *", "minutes", 5, 60)
    minute = whole("triggerAtMinute", 0)
    if field == "hours":
        return stepped(f"{minute} {{}} * * *", "hours", 1, 24)
    clock = f"{minute} {whole('triggerAtHour', 0)}"
    if field == "days":
        return recurring(f"{clock} * * *", whole("daysInterval", 1), "days")
    if field == "weeks":
        chosen = interval["triggerAtDay"]
        if chosen.text:
            raise _UnreadableRule
        days = ",".join(str(_whole(day, 0)) for day in chosen.elements(7))
        return recurring(f"{clock} * * {days or 0}", whole("weeksInterval", 1), "weeks")
    if field == "months":
        return stepped(f"{clock} {whole('triggerAtDayOfMonth', 1)} {{}} *", "months", 1, 12)
    raise _UnreadableRule


def _whole(value: Value, default: int) -> int:
    if value.number is not None and value.number.is_integer():
        return int(value.number)
    if re.fullmatch("[0-9]{1,4}", value.text):
        return int(value.text)
    if value:
        raise _UnreadableRule
    return default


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
