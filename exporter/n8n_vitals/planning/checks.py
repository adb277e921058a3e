"""The limits that a planned fleet is held against."""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.units import counted, duration, number, percent, size
from n8n_vitals.planning.load import Host, Load, whole

State = Literal["ok", "near", "exceeded", "unchecked"]

NEAR_RATIO = 0.85

WORKER_BASE_BYTES = 500_000_000
"""An idle worker with its task runner."""
PAYLOAD_COPIES = 5
"""A run holds its data as objects, and again as text while saving it."""
REDIS_BASE_BYTES = 5_000_000
JOB_BYTES = 1000
"""A job holds ids only: the trigger's payload is in PostgreSQL."""
OUTAGE_SECONDS = 3600
PRUNING_DELAY_SECONDS = (60 + 60 + 15) * 60
"""n8n's defaults: an hourly soft delete, an hour's buffer, and a hard delete every 15 minutes."""

_ROLES = {"main": ("main",), "webhook": ("webhook process", "webhook processes"), "worker": ("worker",)}


@dataclass(frozen=True, slots=True)
class Check:
    id: str
    title: str
    subject: str
    """The limit, as the middle of a sentence names it."""
    state: State
    arithmetic: str
    unit: Literal["count", "per_second", "bytes", "seconds"] = "count"
    needed: float | None = None
    limit: float | None = None
    max_rate: float | None = None
    """The peak rate at which the limit is reached. None if no rate reaches it."""
    advice: str = ""
    missing: tuple[str, ...] = ()
    """The figures without which it stays unchecked."""


def run_checks(load: Load, workers: int) -> tuple[Check, ...]:
    return (
        *([_slots(load, workers)] if load.workers else []),
        _connections(load, workers),
        *([_host(load, workers, host) for host in load.hosts] or [_no_hosts()]),
        _memory(load),
        _redis(load),
        _disk(load),
        _burst(load, workers),
    )


def _state(needed: float | None, limit: float | None) -> State:
    if needed is None or limit is None:
        return "unchecked"
    ratio = round(needed / limit, 9)
    return "exceeded" if ratio > 1 else "near" if ratio >= NEAR_RATIO else "ok"


def _missing(load: Load, *names: str) -> tuple[str, ...]:
    return tuple(name for name in names if getattr(load, name) is None)


def _slots(load: Load, workers: int) -> Check:
    slots = workers * load.concurrency
    state = _state(load.slots_busy, slots)
    return Check(
        id="slots",
        title="Slots",
        subject="the number of slots",
        state=state,
        arithmetic=f"{counted(workers, 'worker')} × {load.concurrency} = {counted(slots, 'slot')},"
        f" with {number(load.slots_busy)} in use",
        needed=load.slots_busy,
        limit=slots,
        max_rate=load.capacity(workers),
        advice="" if workers >= load.workers_needed else f"Run {counted(load.workers_needed, 'worker')}.",
    )


def _connections(load: Load, workers: int) -> Check:
    needed, limit = load.connections(workers), load.connection_limit
    terms = [
        f"{counted(processes, *_ROLES[role])} × {pool}"
        for role, processes, pool in load.pools(workers)
        if processes
    ]
    if load.pooler_size:
        terms = [f"{load.pooler_size} for PgBouncer"]
    terms += [f"{load.other_connections} for other clients", f"{load.connection_headroom} kept free"]
    state = _state(needed, limit)
    max_rate, advice = None, ""
    if limit is not None and not load.pooler_size:
        fit = max(0, (limit - load.connections(0)) // load.pool_size)
        max_rate = load.capacity(fit) * (1 if load.workers else load.utilisation)
        if not load.workers and any(host.ceiling and host.ceiling < max_rate for host in load.hosts):
            max_rate = None  # The fleet stops growing at that service's limit.
        advice = (
            f"PostgreSQL has enough connections for up to {counted(fit, 'worker')}."
            if fit
            else "With these pool sizes, PostgreSQL does not have enough connections for even one worker."
        )
        if state == "exceeded":
            advice += (
                " Run fewer workers with a higher concurrency, put PgBouncer in front of PostgreSQL,"
                f" or raise the limit by {needed - limit:,}."
            )
    elif limit is not None and state == "exceeded":
        advice = f"Shrink PgBouncer's pool, or raise the limit, by {needed - limit:,}."
    return Check(
        id="connections",
        title="PostgreSQL connections",
        subject="PostgreSQL's connection limit",
        state=state,
        arithmetic=f"{' + '.join(terms)} = {needed:,} connections",
        needed=needed,
        limit=limit,
        max_rate=max_rate,
        advice=advice,
        missing=_missing(load, "connection_limit"),
    )


def _host(load: Load, workers: int, host: Host) -> Check:
    calls_per_second = load.rate * host.calls
    arithmetic = (
        f"An execution makes {counted(host.calls, 'call')} to it on average, so {load.rate:g} executions/s"
        f" make {number(calls_per_second)} calls/s."
    )
    if host.seconds:
        arithmetic += (
            f" A call takes {duration(host.seconds)}, so it has"
            f" {counted(calls_per_second * host.seconds, 'call')} in progress at a time."
        )
    ceiling = host.ceiling
    by_rate = ceiling is None or (host.max_rate is not None and ceiling == host.max_rate / host.calls)
    needed = calls_per_second if by_rate else calls_per_second * (host.seconds or 0)
    limit = host.max_rate if by_rate else host.max_concurrent
    state, advice = _state(needed, limit), ""
    if state == "exceeded":
        advice = "More workers cannot help. Make fewer calls (batch or cache them), or have the limit raised."
    elif ceiling and load.capacity(workers) > ceiling:
        state = "near"
        advice = (
            "While the workers catch up on a backlog, they send it"
            f" {percent(load.capacity(workers) / ceiling)} of its limit."
            " Retry calls after a delay, or run at most"
            f" {counted(max(1, int(ceiling * load.slot_seconds)), 'execution')} at a time."
        )
    return Check(
        id=f"host:{host.name}",
        title=host.name,
        subject=host.name,
        state=state,
        arithmetic=arithmetic,
        unit="per_second" if by_rate else "count",
        needed=needed,
        limit=limit,
        max_rate=ceiling,
        advice=advice,
        missing=() if ceiling else ("hosts",),
    )


def _no_hosts() -> Check:
    return Check(
        id="hosts",
        title="Downstream services",
        subject="a downstream service",
        state="unchecked",
        arithmetic="",
        missing=("hosts",),
    )


def _memory(load: Load) -> Check:
    needed, arithmetic, advice = None, "", ""
    if load.payload_size:
        per_slot = load.payload_size * PAYLOAD_COPIES
        needed = WORKER_BASE_BYTES + load.concurrency * per_slot
        arithmetic = (
            f"An idle worker needs {size(WORKER_BASE_BYTES)}. A running execution needs about"
            f" {PAYLOAD_COPIES} times its {size(load.payload_size)} of data, because n8n copies the data."
            f" With {counted(load.concurrency, 'execution')} at a time, each worker needs {size(needed)}."
        )
        if load.worker_memory and needed > load.worker_memory:
            fit = (load.worker_memory - WORKER_BASE_BYTES) // per_slot
            advice = (
                f"Lower the concurrency to {fit} and run more workers, or give each {size(needed)}."
                if fit > 0
                else f"Not one execution fits. Give each worker {size(needed)}, or work in batches."
            )
    return Check(
        id="memory",
        title="Worker memory",
        subject="worker memory",
        state=_state(needed, load.worker_memory),
        arithmetic=arithmetic,
        unit="bytes",
        needed=needed,
        limit=load.worker_memory,
        advice=advice,
        missing=_missing(load, "payload_size", "worker_memory"),
    )


def _redis(load: Load) -> Check:
    jobs = whole(load.rate * OUTAGE_SECONDS) + (load.burst or 0)
    needed, limit = REDIS_BASE_BYTES + jobs * JOB_BYTES, load.redis_memory
    state, max_rate = _state(needed, limit), None
    if limit is not None:
        max_rate = max(0.0, (limit - REDIS_BASE_BYTES) / JOB_BYTES - (load.burst or 0)) / OUTAGE_SECONDS
    return Check(
        id="redis",
        title="Redis memory",
        subject="Redis's memory",
        state=state,
        arithmetic=f"If all workers stop for one hour, {counted(jobs, 'job')} will wait in Redis"
        f"{', including the burst' if load.burst else ''}. Each takes {size(JOB_BYTES)}, and Redis itself"
        f" takes {size(REDIS_BASE_BYTES)}, so it needs {size(needed)}.",
        unit="bytes",
        needed=needed,
        limit=limit,
        max_rate=max_rate,
        advice=f"Raise maxmemory to {size(needed)} or more." if state == "exceeded" else "",
        missing=_missing(load, "redis_memory"),
    )


def _disk(load: Load) -> Check:
    each, average = load.stored_size or load.payload_size, load.average_rate or load.rate
    retention_seconds = load.retention_hours * 3600
    saved = average * load.saved_share
    by_age = saved * retention_seconds
    kept = min(by_age, load.retention_count or float("inf"))
    unpruned = saved * PRUNING_DELAY_SECONDS
    needed, max_rate, arithmetic = None, None, ""
    if each:
        needed = (kept + unpruned) * each
        arithmetic = (
            f"{average:g} executions/s ({'the average' if load.average_rate else 'the peak'} rate)"
            + (f" × {load.saved_share * 100:.3g}% that are saved" if load.saved_share < 1 else "")
            + f" × {load.retention_hours:g} hours = {counted(by_age, 'execution')}"
            + (f", of which pruning keeps {number(kept)}. " if kept < by_age else ". ")
            + f"({number(kept)} kept + {number(unpruned)} waiting to be pruned) × {size(each)}"
            f" = {size(needed)}. n8n writes {size(saved * 86400 * each)} a day."
        )
    if each and saved and load.disk_size:
        room = load.disk_size / each
        rate_by_age = room / (retention_seconds + PRUNING_DELAY_SECONDS)
        rate_by_count = (room - load.retention_count) / PRUNING_DELAY_SECONDS if load.retention_count else 0.0
        max_rate = max(rate_by_age, rate_by_count) * load.rate / saved
    state = _state(needed, load.disk_size)
    # Where most runs are not saved, those that are left are failures, or are kept on purpose.
    other_way = "stop saving successful runs" if load.saved_share > 0.5 else "enlarge the disk"
    return Check(
        id="disk",
        title="Disk",
        subject="the disk",
        state=state,
        arithmetic=arithmetic,
        unit="bytes",
        needed=needed,
        limit=load.disk_size,
        max_rate=max_rate,
        advice=f"Shorten the retention, or {other_way}." if state == "exceeded" else "",
        missing=(*(() if each else ("stored_size",)), *_missing(load, "disk_size")),
    )


def _burst(load: Load, workers: int) -> Check:
    """A burst drains no faster than the tightest host serves, however many slots there are."""
    ceilings = {host.name: ceiling for host in load.hosts if (ceiling := host.ceiling)}
    capacity = min([load.capacity(workers), *ceilings.values()])
    state: State = "unchecked"
    wait, max_rate, arithmetic, advice = None, None, "", ""
    if load.burst and capacity <= load.rate:
        state, max_rate = "exceeded", capacity
        arithmetic = f"{number(capacity)}/s leave and {load.rate:g}/s arrive, so the queue never empties"
    elif load.burst:
        wait = load.burst / capacity
        state = _state(wait, load.max_wait_seconds)
        arithmetic = (
            f"{counted(load.burst, 'job')} ÷ {number(capacity)}/s = {duration(wait)}"
            " until the last one starts;"
            f" ÷ {number(capacity - load.rate)}/s of spare capacity"
            f" = {duration(load.burst / (capacity - load.rate))} until the queue is empty"
        )
    if load.burst and state == "exceeded":
        wanted = max(load.burst / load.max_wait_seconds, load.rate / load.utilisation)
        tight = min(ceilings, key=lambda name: ceilings[name], default=None)
        if tight is not None and ceilings[tight] < wanted:
            advice = f"More workers cannot help, because {tight} is the limit. Spread the burst over time."
        else:
            more = whole(wanted / load.capacity(1))
            advice = f"{counted(more, 'worker')} would meet the wait limit, if the other limits allow them."
    return Check(
        id="burst",
        title="A burst of jobs",
        subject="the wait limit in a burst",
        state=state,
        arithmetic=arithmetic,
        unit="seconds",
        needed=wait,
        limit=load.max_wait_seconds,
        max_rate=max_rate,
        advice=advice,
        missing=_missing(load, "burst"),
    )
