"""How many workers a load needs, and which limit it meets first. docs/planning.md gives the method."""

import math
from dataclasses import dataclass

from n8n_vitals.model.units import counted, duration, number, percent
from n8n_vitals.planning.checks import Check, run_checks
from n8n_vitals.planning.load import Load


@dataclass(frozen=True, slots=True)
class Plan:
    summary: str
    fits: bool
    """No limit that could be checked is exceeded."""
    workers: int
    workers_needed: int
    """Differs from `workers` only when the size of the fleet was given."""
    limited_by: str | None
    """The service whose limit is below the rate. `workers_needed` is then only as many as it keeps busy."""
    slots_busy: float
    connections: int
    first_limit: str | None
    """The id of the check that gives way first as the rate rises."""
    arithmetic: tuple[str, ...]
    checks: tuple[Check, ...]
    caveats: tuple[str, ...]


def make_plan(load: Load) -> Plan:
    workers = load.workers or load.workers_needed
    checks = run_checks(load, workers)
    first = _first_limit(checks)
    return Plan(
        summary=_summary(load, workers, first),
        fits=all(check.state != "exceeded" for check in checks),
        workers=workers,
        workers_needed=load.workers_needed,
        limited_by=load.bottleneck[0] if load.bottleneck else None,
        slots_busy=load.slots_busy,
        connections=load.connections(workers),
        first_limit=first.id if first else None,
        arithmetic=_arithmetic(load),
        checks=checks,
        caveats=_caveats(load),
    )


def _arithmetic(load: Load) -> tuple[str, ...]:
    workers = counted(load.workers_needed, "worker")
    if load.bottleneck:
        host, ceiling = load.bottleneck
        slots = counted(ceiling * load.slot_seconds, "slot")
        return (
            f"{host} lets only {number(ceiling)} of the {load.rate:g} executions/s finish",
            f"{number(ceiling)} executions/s × {load.slot_seconds:g} s each = {slots} in use",
            f"{slots} ÷ {load.concurrency} per worker, rounded up = {workers}",
        )
    slots = counted(load.slots_busy, "slot")
    return (
        f"{load.rate:g} executions/s × {load.slot_seconds:g} s each = {slots} in use",
        f"{slots} ÷ {load.concurrency} per worker ÷ {percent(load.utilisation)} utilisation, rounded up"
        f" = {workers}",
    )


def _first_limit(checks: tuple[Check, ...]) -> Check | None:
    """An exceeded limit that no rate satisfies comes before all others."""
    exceeded = [check for check in checks if check.state == "exceeded"]
    if exceeded:
        return min(exceeded, key=lambda check: check.max_rate or 0.0)
    bounded = [check for check in checks if check.max_rate is not None]
    return min(bounded, key=lambda check: check.max_rate or math.inf, default=None)


def _summary(load: Load, workers: int, first: Check | None) -> str:
    fleet = f"{counted(workers, 'worker')} at concurrency {load.concurrency}"
    target = f"{load.rate:g} executions/s"
    if first is None:
        return f"{target} needs {fleet}. No limit was given that a higher rate would reach."
    where = f", which is reached at about {number(first.max_rate)} executions/s" if first.max_rate else ""
    if first.state == "exceeded":
        return f"{target} on {fleet} does not fit. The first limit is {first.subject}{where}."
    return f"{target} fits on {fleet}. The first limit is {first.subject}{where}."


def _caveats(load: Load) -> tuple[str, ...]:
    caveats = []
    if load.measured_rate is None:
        caveats.append(
            "Executions usually get slower as the load rises. No measured rate was given, so test that"
            f" they still take {duration(load.slot_seconds)} at this rate."
        )
    elif load.rate > load.measured_rate * 1.05:
        caveats.append(
            f"This is {number(load.rate / load.measured_rate)} times the highest rate that n8n has completed"
            f" so far, which is {number(load.measured_rate)} executions/s. Executions usually get slower as"
            f" the load rises, so test that they still take {duration(load.slot_seconds)} at this rate."
        )
    caveats.append(
        "CPU is not checked. A worker runs all its executions on one thread. If your workflows process a lot"
        " of data, each worker needs a core of its own, and a higher concurrency does not help."
    )
    return tuple(caveats)
