"""Plan: the planner as a form, prefilled from measurements, with a multiplier for the peak."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from flask import Blueprint, render_template, request
from pydantic import Field, TypeAdapter, ValidationError

from n8n_vitals.model.report import Finding, ServiceLimit
from n8n_vitals.planning import make_plan
from n8n_vitals.planning.load import MAX_HOSTS, Host, Load, LoadError, parse_load
from n8n_vitals.planning.typed import BY_HAND, Number
from n8n_vitals_dashboard.context import Moment, look, source
from n8n_vitals_dashboard.pages.job_path import traffic
from n8n_vitals_dashboard.pages.prefill import SLOWEST_RATE, Prefill, measure

routes = Blueprint("plan", __name__)

DEFAULT_MULTIPLIER = "2"
COMMAND_WIDTH = 68
MULTIPLIER: TypeAdapter[float] = TypeAdapter(Annotated[Number, Field(ge=0.01, le=1000)])

GROUPS = {
    "Load": ("rate", "multiplier", "slot_seconds", "concurrency", "utilisation", "workers"),
    "Connections": (
        *("connection_limit", "pool_size", "mains", "webhooks", "other_connections", "connection_headroom"),
        *("main_pool_size", "webhook_pool_size", "pooler_size"),
    ),
    "Memory": ("payload_size", "worker_memory", "redis_memory"),
    "Disk": ("disk_size", "stored_size", "average_rate", "retention_hours", "retention_count"),
    "Bursts": ("burst", "max_wait_seconds", "measured_rate"),
}

LABELS = {
    **{
        name: (field.title, (field.description or "").replace("`", ""))
        for name, field in Load.model_fields.items()
    },
    "rate": ("Peak rate today", "Executions per second at the busiest time."),
    "multiplier": ("Multiplier", "The plan is for this many times today's rates."),
    "average_rate": (
        "Average rate today",
        "Executions per second over a day. If empty, the peak rate is used.",
    ),
}

FIELDS = [name for names in GROUPS.values() for name in names]
HOST_FIELDS = [f"hosts.{index}.{name}" for index in range(MAX_HOSTS) for name in Host.model_fields]


@routes.get("/plan")
def page() -> str:
    moment = look("24h")
    measured = measure(moment)
    measured.values["multiplier"] = DEFAULT_MULTIPLIER
    form = _form(measured)
    values, load, problems = form.values, None, {}
    unlimited = {row.get("name") for row in _hosts(values) if not row.keys() & {"max_concurrent", "max_rate"}}
    in_use = {name: limit for name, limit in measured.limits.items() if name in unlimited}
    if form.entered or ("rate" in values and "slot_seconds" in values):
        try:
            load = _with_limits(parse_form(values), in_use)
        except LoadError as error:
            problems = error.problems
    origins = measured.origins | dict.fromkeys(form.entered, "entered")
    origins = {name: origin for name, origin in origins.items() if name in values}
    return render_template(
        "plan.html",
        groups=GROUPS,
        labels=LABELS,
        defaults={name: f.default for name, f in Load.model_fields.items() if not f.is_required()},
        host_labels={name: field.title for name, field in Host.model_fields.items()},
        host_rows=min(MAX_HOSTS, len(_hosts(values)) + 1),
        values=values,
        prefilled=form.prefilled,
        origins=origins,
        starting_points=list(_starting_points(values, origins, load)) if load else [],
        limits=measured.limits,
        limits_in_use=in_use,
        services=[row.get("name") for row in _hosts(values)],
        levers_against=[lever for lever in moment.report.levers if lever.answer == "no"],
        problems=problems,
        load=load,
        present=traffic(moment.report.flows),
        plan=make_plan(load) if load else None,
        caveats=[text for name, text in measured.caveats.items() if name not in form.entered],
        objections=objections(moment, load) if load else [],
        command=command_line(load) if load else None,
    )


@dataclass(frozen=True, slots=True)
class Form:
    values: dict[str, str]
    entered: set[str]
    prefilled: str
    """What the fields were filled with, and for which time. The form sends it back in a hidden field."""


def _form(measured: Prefill) -> Form:
    """A form keeps the measurements that it was filled with until another time or range is chosen.

    What was entered stays in any case. That includes a field that was emptied.
    """
    times = {name: request.args[name] for name in ("at", "range") if request.args.get(name)}
    fresh = {name: measured.values[name] for name in FIELDS if name in measured.values}
    sent = dict(parse_qsl(request.args.get("prefilled", "")))
    sent_times = {name: sent.pop(name) for name in ("at", "range") if name in sent}
    given = {name: request.args[name].strip() for name in (*FIELDS, *HOST_FIELDS) if name in request.args}
    entered = {name for name in FIELDS if name in given and given[name] != (sent or fresh).get(name, "")}
    prefilled = sent if sent and sent_times == times else fresh
    values = prefilled | {name: given[name] for name in entered}
    # The measured average belongs to the measured peak, and says nothing about another load.
    if "rate" in entered and "average_rate" not in entered:
        prefilled = {name: text for name, text in prefilled.items() if name != "average_rate"}
        values.pop("average_rate", None)
    hosts = given if all(name in given for name in FIELDS) else measured.values | given
    values |= {name: hosts[name] for name in HOST_FIELDS if name in hosts}
    return Form(_hosts_closed_up(values), entered, urlencode(prefilled | times))


def _with_limits(load: Load, limits: Mapping[str, ServiceLimit]) -> Load:
    """Only the measured rate is used. It is what the limit lets finish, whatever a call's usual time is."""
    rates = {
        name: max(SLOWEST_RATE, float(f"{limit.calls_per_second:.3g}")) for name, limit in limits.items()
    }
    hosts = (host.model_copy(update={"max_rate": rates.get(host.name, host.max_rate)}) for host in load.hosts)
    return load.model_copy(update={"hosts": tuple(hosts)})


def _starting_points(values: Mapping[str, str], origins: Mapping[str, str], load: Load) -> Iterator[str]:
    multiplier = values.get("multiplier", "1")
    for name, title, planned in (("rate", "Peak", load.rate), ("average_rate", "Average", load.average_rate)):
        if planned:
            today = f"{values[name]}/s ({origins.get(name, 'measured')})"
            yield f"{title} rate: {today} × the multiplier {multiplier} = {planned:g} executions/s"
    yield f"Time per execution: {load.slot_seconds:g} s ({origins.get('slot_seconds', 'measured')})"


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
    problems = {}
    try:
        multiplier = MULTIPLIER.validate_python(figures.pop("multiplier", "1"), context=BY_HAND)
    except ValidationError:
        problems["multiplier"] = "should be a number from 0.01 to 1,000"
    # Today's figures are checked as typed first, so that a message is about what the field holds.
    try:
        today = parse_load(figures, BY_HAND)
    except LoadError as error:
        problems |= error.problems
    if problems:
        raise LoadError(problems)
    rates = {"rate": today.rate, "average_rate": today.average_rate}
    planned = {name: max(0.0001, float(f"{rate * multiplier:.6g}")) for name, rate in rates.items() if rate}
    try:
        return parse_load(figures | planned)
    except LoadError as error:
        raise LoadError({"multiplier": f"gives a rate that {next(iter(error.problems.values()))}"}) from None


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
