"""The planner's form: what was measured, what was entered, and the load that they give together.

The address of a plan holds all of it, so that whoever opens that address later sees the same plan.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from flask import abort
from pydantic import Field, TypeAdapter, ValidationError

from n8n_vitals.model.report import ServiceLimit
from n8n_vitals.planning.load import MAX_HOSTS, Host, Load, LoadError, parse_load
from n8n_vitals.planning.typed import BY_HAND, Factor
from n8n_vitals_dashboard.pages.prefill import CAVEATS, SLOWEST_RATE, Prefill

ROOM_TO_GROW = 2.0
"""The multiplier of a measured peak, unless another is entered. A rate that is entered is taken as it is."""

GROUPS = {
    "Load": ("rate", "multiplier", "slot_seconds", "concurrency", "utilisation", "workers"),
    "Connections": (
        *("connection_limit", "pool_size", "mains", "webhooks", "other_connections", "connection_headroom"),
        *("main_pool_size", "webhook_pool_size", "pooler_size"),
    ),
    "Memory": ("payload_size", "worker_memory", "redis_memory"),
    "Disk": ("disk_size", "stored_size", "saved_share", "average_rate", "retention_hours", "retention_count"),
    "Bursts": ("burst", "max_wait_seconds", "measured_rate"),
}

FIELDS = [name for names in GROUPS.values() for name in names]
HOST_FIELDS = [f"hosts.{index}.{name}" for index in range(MAX_HOSTS) for name in Host.model_fields]

_MULTIPLIER: TypeAdapter[float] = TypeAdapter(Annotated[Factor, Field(ge=0.01, le=1000)])
_Figure = Annotated[float, Field(ge=0, le=10**10)]
_LIMITS = TypeAdapter(dict[str, tuple[_Figure, _Figure, _Figure]])


@dataclass(frozen=True, slots=True)
class Form:
    values: dict[str, str]
    entered: set[str]
    measured: Prefill
    """As it was when the form was first filled in."""
    times: dict[str, str]
    """The `at` and `range` that it was measured for."""
    is_measured_again: bool
    """The address holds the measurements of another time or range."""

    @property
    def prefilled(self) -> str:
        """The measurements, which the form sends back in a hidden field."""
        limits = {
            name: (round(it.calls_at_once, 1), float(f"{it.calls_per_second:.3g}"), it.measured_at // 1)
            for name, it in self.measured.limits.items()
        }
        # An entry is known by differing from what was filled in.
        pairs = {
            name: text
            for name, text in self.measured.values.items()
            if name in FIELDS and not (name in self.entered and text == self.values.get(name))
        }
        pairs |= {f"caveat.{name}": key for name, key in self.measured.caveats.items()}
        pairs |= {"limits": _LIMITS.dump_json(limits).decode()} if limits else {}
        return urlencode(sorted((pairs | self.times).items()))

    @property
    def query(self) -> dict[str, str]:
        entered = {name: self.values.get(name, "") for name in FIELDS if name in self.entered}
        hosts = {name: text for name, text in self.values.items() if name.startswith("hosts.")}
        return self.times | entered | hosts | {"prefilled": self.prefilled}

    @property
    def limits_in_use(self) -> dict[str, ServiceLimit]:
        rows = host_rows(self.values)
        unlimited = {row.get("name") for row in rows if not row.keys() & {"max_concurrent", "max_rate"}}
        return {name: limit for name, limit in self.measured.limits.items() if name in unlimited}


def read_form(query: Mapping[str, str], fresh: Prefill) -> Form:
    """A form keeps the measurements that it was filled with until another time or range is chosen.

    What was entered stays in any case. That includes a field that was emptied.
    """
    times = {name: query[name] for name in ("at", "range") if query.get(name)}
    sent, was_sent = dict(parse_qsl(query.get("prefilled", ""))), "prefilled" in query
    given = {name: query[name].strip() for name in (*FIELDS, *HOST_FIELDS) if name in query}
    entered = {
        name for name in FIELDS if name in given and (not was_sent or given[name] != sent.get(name, ""))
    }
    holds = was_sent and times == {name: sent[name] for name in ("at", "range") if name in sent}
    measured = _as_sent(sent, fresh) if holds else fresh
    values = {name: measured.values[name] for name in FIELDS if name in measured.values}
    values |= {name: given[name] for name in entered}
    hosts = given if was_sent else fresh.values | given
    values |= {name: hosts[name] for name in HOST_FIELDS if name in hosts}
    return Form(_hosts_closed_up(values), entered, measured, times, was_sent and not holds)


def _as_sent(sent: Mapping[str, str], fresh: Prefill) -> Prefill:
    try:
        limits = _LIMITS.validate_json(sent.get("limits", "{}"))
    except ValidationError:
        abort(400, "This link to a plan is damaged. A part of it may have been cut off.")
    caveats = {name.removeprefix("caveat."): key for name, key in sent.items() if name.startswith("caveat.")}
    return replace(
        fresh,
        values={name: sent[name] for name in FIELDS if name in sent},
        caveats={name: key for name, key in caveats.items() if key in CAVEATS},
        limits={name: ServiceLimit(name, *figures) for name, figures in limits.items()},
    )


def host_rows(values: Mapping[str, str]) -> list[dict[str, str]]:
    rows = (
        {name: text for name in Host.model_fields if (text := values.get(f"hosts.{index}.{name}"))}
        for index in range(MAX_HOSTS)
    )
    return [row for row in rows if row]


def _hosts_closed_up(values: Mapping[str, str]) -> dict[str, str]:
    """Without the rows left empty, so that a problem's index is that of its row."""
    hosts = {
        f"hosts.{i}.{name}": text for i, row in enumerate(host_rows(values)) for name, text in row.items()
    }
    return {name: values[name] for name in FIELDS if values.get(name)} | hosts


@dataclass(frozen=True, slots=True)
class Planned:
    load: Load
    factors: dict[str, float]
    """What the form's `rate` and `average_rate` were multiplied by."""


def planned_load(form: Form) -> Planned:
    figures: dict[str, Any] = {name: form.values[name] for name in FIELDS if name in form.values}
    figures["hosts"] = host_rows(form.values)
    multiplier, problems = None, {}
    try:
        multiplier = (
            _MULTIPLIER.validate_python(figures.pop("multiplier")) if "multiplier" in figures else None
        )
    except ValidationError:
        problems["multiplier"] = "should be a number from 0.01 to 1000"
    measured_average = None if "average_rate" in form.entered else figures.pop("average_rate", None)
    # The figures are checked as typed first, so that a message is about what the field holds.
    try:
        today = parse_load(figures, BY_HAND)
    except LoadError as error:
        problems |= error.problems
    if problems:
        raise LoadError(problems)
    rates = {"rate": today.rate, "average_rate": today.average_rate}
    factors = {"rate": multiplier or (1.0 if "rate" in form.entered else ROOM_TO_GROW)}
    factors["average_rate"] = multiplier or 1.0
    if measured_average:
        # It keeps its proportion to the peak, so that the disk follows the load that is planned.
        peak = form.measured.values.get("rate", today.rate)
        measured = parse_load({"rate": peak, "average_rate": measured_average, "slot_seconds": 0.001})
        rates["average_rate"] = measured.average_rate
        factors["average_rate"] = today.rate * factors["rate"] / measured.rate
    planned = {
        name: max(SLOWEST_RATE, float(f"{rate * factors[name]:.6g}")) for name, rate in rates.items() if rate
    }
    try:
        return Planned(_with_limits(parse_load(figures | planned), form.limits_in_use), factors)
    except LoadError as error:
        raise LoadError({"multiplier": f"gives a rate that {next(iter(error.problems.values()))}"}) from None


def _with_limits(load: Load, limits: Mapping[str, ServiceLimit]) -> Load:
    """Only the measured rate is used. It is what the limit lets finish, whatever a call's usual time is."""
    rates = {
        name: max(SLOWEST_RATE, float(f"{limit.calls_per_second:.3g}")) for name, limit in limits.items()
    }
    hosts = (host.model_copy(update={"max_rate": rates.get(host.name, host.max_rate)}) for host in load.hosts)
    return load.model_copy(update={"hosts": tuple(hosts)})
