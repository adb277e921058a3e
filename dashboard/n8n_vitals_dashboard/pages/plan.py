"""Plan: the planner as a form, prefilled from measurements, with a multiplier for the peak."""

import math
import shlex
from collections.abc import Mapping
from typing import Any

from flask import Blueprint, render_template, request

from n8n_vitals.model.report import Finding
from n8n_vitals.planning import make_plan
from n8n_vitals.planning.load import MAX_HOSTS, Host, Load, LoadError, parse_load
from n8n_vitals_dashboard.context import Moment, look, source
from n8n_vitals_dashboard.pages.prefill import Prefill, measure

routes = Blueprint("plan", __name__)

DEFAULT_MULTIPLIER = "2"
COMMAND_WIDTH = 68
MULTIPLIERS = (0.01, 1000)

GROUPS = {
    "Load": ("rate", "multiplier", "slot_seconds", "concurrency", "utilisation", "workers"),
    "Connections": (
        *("connection_limit", "pool_size", "mains", "webhooks", "other_connections", "connection_headroom"),
        *("main_pool_size", "webhook_pool_size", "pooler_size"),
    ),
    "Memory": ("payload_size", "worker_memory", "redis_memory"),
    "Disk": ("disk_size", "stored_size", "average_rate", "retention_hours", "retention_count"),
    "Burst and evidence": ("burst", "max_wait_seconds", "measured_rate"),
}

LABELS = {
    **{
        name: (field.title, (field.description or "").replace("`", ""))
        for name, field in Load.model_fields.items()
    },
    "rate": ("Peak rate today", "Executions a second."),
    "multiplier": ("Multiplier", "Plan for this many times that."),
}

FIELDS = [name for names in GROUPS.values() for name in names]
HOST_FIELDS = [f"hosts.{index}.{name}" for index in range(MAX_HOSTS) for name in Host.model_fields]


@routes.get("/plan")
def page() -> str:
    """A form that was sent has every field, so an empty one is meant. A link with a few overrides those."""
    moment = look("24h")
    measured = measure(moment)
    measured.values["multiplier"] = DEFAULT_MULTIPLIER
    given = {name: request.args[name].strip() for name in (*FIELDS, *HOST_FIELDS) if name in request.args}
    values = given if all(name in given for name in FIELDS) else measured.values | given
    values = _hosts_closed_up(values)
    load, problems = None, {}
    if given or ("rate" in values and "slot_seconds" in values):
        try:
            load = parse_form(values)
        except LoadError as error:
            problems = error.problems
    return render_template(
        "plan.html",
        groups=GROUPS,
        labels=LABELS,
        defaults={name: f.default for name, f in Load.model_fields.items() if not f.is_required()},
        host_labels={name: field.title for name, field in Host.model_fields.items()},
        host_rows=min(MAX_HOSTS, len(_hosts(values)) + 1),
        values=values,
        origins=_origins(measured, values),
        problems=problems,
        load=load,
        plan=make_plan(load) if load else None,
        caveats=measured.caveats,
        objections=objections(moment, load) if load else [],
        command=command_line(load) if load else None,
    )


def objections(moment: Moment, load: Load) -> list[Finding]:
    """What has been seen, and the arithmetic does not know, that more workers would make worse.

    That is a bottleneck outside the workers now, and any service that throttled or slowed in the range
    and whose limit the plan has not been given.
    """
    found = [f for f in moment.report.findings if f.bottleneck in ("downstream", "database")]
    for incident in source().history.incidents(moment.start, moment.end):
        if incident.finding.id in ("downstream_throttling", "downstream_slow"):
            found.append(incident.finding)
    limited = {host.name for host in load.hosts if host.max_concurrent or host.max_rate}
    by_subject = {f.subject.get("host") or f.key: f for f in reversed(found)}
    return [finding for subject, finding in reversed(by_subject.items()) if subject not in limited]


def _origins(measured: Prefill, values: Mapping[str, str]) -> dict[str, str]:
    return {
        name: origin for name, origin in measured.origins.items() if values.get(name) == measured.values[name]
    }


def _hosts(values: Mapping[str, str]) -> list[dict[str, str]]:
    rows = (
        {name: text for name in Host.model_fields if (text := values.get(f"hosts.{index}.{name}"))}
        for index in range(MAX_HOSTS)
    )
    return [row for row in rows if row]


def _hosts_closed_up(values: Mapping[str, str]) -> dict[str, str]:
    """Without the rows left empty, so that a problem's index is that of its row."""
    hosts = {f"hosts.{i}.{name}": text for i, row in enumerate(_hosts(values)) for name, text in row.items()}
    return {name: values[name] for name in FIELDS if values.get(name)} | hosts


def parse_form(values: Mapping[str, str]) -> Load:
    figures: dict[str, Any] = {name: values[name] for name in FIELDS if name in values}
    figures["hosts"] = _hosts(values)
    multiplier = _number(figures.pop("multiplier", "1"))
    low, high = MULTIPLIERS
    if not low <= multiplier <= high:
        raise LoadError({"multiplier": f"should be a number from {low} to {high:,}"})
    # Today's figures are checked as typed first, so that a message is about what the field holds.
    today = parse_load(figures | {"average_rate": None})
    rate = float(f"{today.rate * multiplier:.6g}")
    # The average is prefilled out of sight, and must not stand in the way of planning for a lower peak.
    if rate < _number(figures.get("average_rate", "")) < math.inf:
        figures["average_rate"] = rate
    try:
        return parse_load(figures | {"rate": rate})
    except LoadError as error:
        if "rate" not in error.problems:
            raise
        raise LoadError({"multiplier": f"gives a rate that {error.problems['rate']}"}) from None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def command_line(load: Load) -> str:
    """The same plan as `n8n-vitals plan`."""

    def pairs(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
        return [(name.replace("_", "-"), str(value).removesuffix(".0")) for name, value in figures.items()]

    flags = [
        f"--{name}={value}"
        for name, value in pairs(load.model_dump(exclude_defaults=True, exclude={"hosts"}))
    ]
    for host in load.hosts:
        own = (
            f"{name}={value}"
            for name, value in pairs(host.model_dump(exclude_defaults=True, exclude={"name"}))
        )
        flags.append(f"--host={','.join([host.name.replace(',', ' '), *own])}")
    lines = ["n8n-vitals plan"]
    for flag in map(shlex.quote, flags):
        if len(lines[-1]) + len(flag) > COMMAND_WIDTH:
            lines.append(" ")
        lines[-1] += f" {flag}"
    return " \\\n".join(lines)
