"""n8n's side of the connection: its own pools, PgBouncer, and processes that have lost the database."""

import math
from collections.abc import Iterator
from itertools import takewhile
from statistics import median

from n8n_vitals.diagnosis.advice import client_subject, who
from n8n_vitals.diagnosis.measures.connections import (
    QUIET_SECONDS,
    PoolUse,
    identity,
    is_pooled,
    largest_pool,
    lively_clients,
    n8n_clients,
    tightest_limit,
)
from n8n_vitals.diagnosis.rules.backlog import database_time
from n8n_vitals.diagnosis.rules.base import CannotJudge, need, need_sessions, need_states, present
from n8n_vitals.diagnosis.rules.cpu import computes_hard
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.readings.connections import Client, PoolerReading, ProbesReading, SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration, percent, rate

LAG_SECONDS = 1.5
"""Healthy, a job follows its row within milliseconds, or 0.7 s over a slow link."""


def _gauge_evidence(scene: Scene) -> Evidence | None:
    """A process whose ping starves in its own pool answers 503 on /metrics too, so both count."""
    readings = scene.recent(ProbesReading, 20)
    for address in {probe.address for reading in readings for probe in reading.probes}:
        probes = [probe for reading in readings for probe in reading.probes if probe.address == address]
        pending = [probe.pool_pending for probe in probes if probe.pool_pending]
        unready = sum(probe.alive and probe.ready is False for probe in probes)
        if len(probes) >= 3 and pending and max(pending) >= 3 and len(pending) + unready >= len(probes) - 0.5:
            text = f"{address} reports up to {counted(max(pending), 'request')} waiting for its pool"
            return Evidence(text, "pool_requests_pending", max(pending))
    return None


def _unready_evidence(scene: Scene) -> Evidence | None:
    probes = [probe for reading in scene.recent(ProbesReading, 20) for probe in reading.probes]
    unready = sorted({probe.address for probe in probes if probe.alive and probe.ready is False})
    if not unready:
        return None
    return Evidence(
        f"{', '.join(unready)} is alive but not ready, so it answers 503", "not_ready", len(unready)
    )


def _is_event_loop(use: PoolUse | None) -> bool:
    """Connections sit unused for long while their process's queries wait: it is the process that is slow."""
    return use is not None and use.looks > 0 and (use.busy_ratio or 0) < 0.4


def pool_exhausted(scene: Scene) -> Iterator[Suspicion]:
    reading = need_sessions(scene)
    if is_pooled(scene) and scene.probes is None and scene.pooler is None:
        raise CannotJudge("Behind a pooler this needs VITALS_N8N_URLS or VITALS_PGBOUNCER_URL")
    if any(client.lock_waits for client in n8n_clients(reading)) and any(
        session.blocked_by and (session.state_seconds or 0) > 0.5 for session in reading.notable
    ):
        return
    was_open = scene.open_finding("pool_exhausted") is not None
    busiest = max(scene.pools, key=lambda use: (use.saturated, use.busy_ratio or 0), default=None)
    saturated = busiest is not None and busiest.saturated
    lag = scene.enqueue_lag_seconds
    lagging = lag is not None and lag >= (0.7 * LAG_SECONDS if was_open else LAG_SECONDS)
    gauges, unready, slots = _gauge_evidence(scene), _unready_evidence(scene), database_time(scene)
    timeouts = sum(trace.error == "pool_timeout" for trace in scene.traces_within(30))
    shared = busiest is None or busiest.size is None

    confidence: Confidence
    if gauges or (saturated and (lagging or unready or timeouts)):
        confidence = "high"
    elif computes_hard(scene):
        return  # A process that gets no CPU is slow to hand its connections back.
    elif (saturated and slots) or timeouts >= 2 or (lagging and (shared or not _is_event_loop(busiest))):
        confidence = "medium"
    elif saturated and scene.is_1x and busiest and (busiest.round_trip_seconds or 0) >= 0.01:
        if not busiest.evenly_delayed:
            # A busy process looks the same from PostgreSQL whether it keeps up or refuses calls.
            if scene.probes or was_open:
                return
            raise CannotJudge("A busy process uses its whole pool. VITALS_N8N_URLS would show if it keeps up")
        confidence = "low"
    else:
        return

    limit, size = tightest_limit(reading), scene.pool_size.value
    client = busiest.client if busiest else None
    refusing = bool(unready or timeouts or (lag or 0) >= 3)
    finding = Finding(
        id="pool_exhausted",
        severity="critical" if refusing else "warning",
        confidence=confidence,
        summary=f"{_process(client, shared)} uses its whole pool of {size} while PostgreSQL has room",
        subject=client_subject(client) if client else {},
        evidence=present(
            gauges,
            Evidence(
                f"An execution waits {duration(lag)} between being created and being queued",
                "enqueue_lag_seconds",
                lag,
                "seconds",
            )
            if lag and lagging
            else None,
            _busy_evidence(busiest) if busiest and saturated else None,
            unready,
            slots if saturated else None,
            Evidence(f"{counted(timeouts, 'run')} timed out waiting for the pool", "pool_timeouts", timeouts)
            if timeouts
            else None,
            Evidence(
                f"Only {limit.used} of {limit.usable} usable connections are taken, and nothing waits on "
                "a lock",
                "connections",
                limit.used,
            )
            if limit
            else None,
        ),
        do=_pool_advice(scene, busiest),
        avoid=(
            "More workers do not help a process that waits for its own pool, and they use up the budget.",
        ),
        commands=(f"DB_POSTGRESDB_POOL_SIZE={wanted}",) if (wanted := _wanted_pool(scene)) > size else (),
        confirm=() if confidence == "high" else _pool_checks(scene),
    )
    yield Suspicion(finding, "database", confirm_seconds=14 if confidence == "low" else 4, linger_seconds=25)


def _process(client: Client | None, shared: bool) -> str:
    if client is None or shared:
        return "An n8n process"
    name = client.application_name or "The n8n process"
    return f"{name} at {client.client_address}" if client.client_address else name


def _busy_evidence(use: PoolUse) -> Evidence:
    text = (
        f"In {percent(use.busy_ratio or 0)} of {use.looks} looks, none of its {use.client.sessions} "
        "connections had been free for longer than a round trip"
    )
    return Evidence(text, "pool_busy_ratio", use.busy_ratio, "ratio")


def _wanted_pool(scene: Scene) -> int:
    """Demand beyond a full pool cannot be seen, so this takes a large step, as far as the budget allows."""
    wanted = max(20, 2 * scene.pool_size.value)
    if scene.budget and not scene.budget.pooler_size:
        return min(wanted, largest_pool(scene.budget))
    return wanted if scene.budget else max(10, 2 * scene.pool_size.value)


def _pool_advice(scene: Scene, use: PoolUse | None) -> tuple[str, ...]:
    size, wanted, budget = scene.pool_size.value, _wanted_pool(scene), scene.budget
    if wanted <= size:
        first = "The server has no room for a larger pool: raise max_connections or add PgBouncer first."
    else:
        first = f"Set DB_POSTGRESDB_POOL_SIZE={wanted} (it is {size}) and restart n8n."
        if budget and not budget.pooler_size:
            count = sum(budget.processes.values())
            needed = count * wanted + budget.others + budget.headroom
            processes = counted(count, "process", "processes")
            first += f" With {processes} that needs {needed} of {budget.limit} connections."
    trip = use.round_trip_seconds if use else None
    return present(
        first,
        f"It takes about {duration(trip)} from one statement to the next, and each execution makes dozens. "
        "Either the database is far away or the process is short of CPU: check both."
        if trip and trip >= 0.01
        else None,
        "Its connections are mostly busy with statements, so PostgreSQL itself may be slow: check its CPU "
        "and disk, since a larger pool does not help an overloaded server."
        if use and use.active_ratio >= 0.6
        else None,
    )


def _pool_checks(scene: Scene) -> tuple[str, ...]:
    gauges = (
        "" if scene.is_1x else ", with N8N_METRICS=true and N8N_METRICS_INCLUDE_DB_POOL_METRICS=true on n8n"
    )
    return present(
        "A pool that is only just large enough, or a process short of CPU, can look the same. Look in n8n's "
        "log for 'timeout exceeded when trying to connect' or 'Database connection timed out'.",
        None if scene.probes else f"Set VITALS_N8N_URLS for direct evidence{gauges}.",
    )


def pooler_saturated(scene: Scene) -> Iterator[Suspicion]:
    pooler = need(scene.pooler, "No PgBouncer is watched (VITALS_PGBOUNCER_URL)")
    readings = scene.recent(PoolerReading, 20)
    waiting = [reading for reading in readings if reading.clients_waiting]
    if len(waiting) < max(3, 0.7 * len(readings)):
        return
    longest = max(reading.max_wait_seconds for reading in waiting)
    clients = median(reading.clients_waiting for reading in waiting)
    if longest < 0.05 and clients < 2:
        return
    size = pooler.pool_size or pooler.servers_active + pooler.servers_idle
    room = scene.budget.limit - scene.budget.others - scene.budget.headroom if scene.budget else None
    wanted = max(2 * size, size + max(reading.clients_waiting for reading in waiting))
    wanted = wanted if room is None else min(wanted, room)
    finding = Finding(
        id="pooler_saturated",
        severity="critical" if longest >= 3 else "warning",
        summary=f"n8n's queries are waiting in PgBouncer, whose pool of {size} is full",
        evidence=(
            Evidence(
                f"{counted(clients, 'client')} waiting for a server connection", "clients_waiting", clients
            ),
            Evidence(f"The longest wait was {duration(longest)}", "max_wait_seconds", longest, "seconds"),
        ),
        do=present(
            f"Raise PgBouncer's pool size from {size} to {wanted} and reload it"
            + (f"; PostgreSQL has room for {room}." if room else ".")
            if wanted > size
            else "PostgreSQL has no room for a larger pool in PgBouncer: raise max_connections first.",
            "In session mode each of n8n's connections keeps a server connection, busy or not."
            if pooler.mode == "session"
            else None,
        ),
        avoid=("A larger DB_POSTGRESDB_POOL_SIZE or more workers only lengthen the line in PgBouncer.",),
        commands=(f"default_pool_size = {wanted}",) if wanted > size else (),
    )
    yield Suspicion(finding, lever="database")


def _arrivals_stopped(scene: Scene) -> Evidence | None:
    """Refused calls leave no trace, but a steady stream of executions that ends at once shows them."""
    readings = scene.recent(ExecutionsReading, 300)
    silent = list(takewhile(lambda reading: not reading.created, reversed(readings)))
    seconds = sum(reading.elapsed_seconds for reading in silent)
    earlier = readings[: len(readings) - len(silent)][-12:]
    usual = ratio(sum(r.created for r in earlier), sum(r.elapsed_seconds for r in earlier))
    if seconds < 10 or usual * seconds < 10:
        return None
    text = f"No execution has been created for {duration(seconds)}, against {rate(usual)} before"
    return Evidence(text, "no_arrivals_seconds", seconds, "seconds")


def n8n_disconnected(scene: Scene) -> Iterator[Suspicion]:
    reading = need_states(scene)
    if is_pooled(scene):
        raise CannotJudge("Behind a pooler, sessions do not show n8n's processes")
    processes = sum(need(scene.processes, "n8n's processes cannot be counted").values())
    if scene.fleet and scene.fleet.mains is None:
        processes -= 1
    lively = lively_clients(reading)
    earlier = scene.recent(SessionsReading, 300)
    was_open = scene.open_finding("n8n_disconnected")
    quiet = [client for client in n8n_clients(reading) if client not in lively]
    if lively:
        # Only where each process has been seen under an identity of its own does a missing one show.
        largest = max(scene.pool_size.value, *scene.deployment.pool_size_by_role.values(), 0)
        apart = was_open or sum(len(lively_clients(before)) >= processes for before in earlier) >= 3
        apart = apart and sum(math.ceil(client.sessions / largest) for client in lively) < processes
        too_few = sum(client.sessions for client in lively) < processes and (
            scene.backlogged and any(sum(c.sessions for c in n8n_clients(b)) >= processes for b in earlier)
        )
        missing = processes - len(lively) if apart else int(too_few)
    else:
        # Rows that still appear mean that n8n works, through a user whose sessions we take for another's.
        writes = any(reading.created or reading.finished for reading in scene.recent(ExecutionsReading, 8))
        missing = 0 if writes else processes
    frozen = any(scene.consumers[backlog.name].abandoned for backlog in scene.backlogs)
    if missing <= 0 or (frozen and lively):
        return
    here = {identity(client) for client in n8n_clients(reading)}
    gone = [c for before in reversed(earlier) for c in lively_clients(before) if identity(c) not in here]
    client = next(iter(quiet + gone), None)
    some = "n8n" if not lively else f"{missing} of n8n's {processes} processes"
    have = "has" if missing == 1 or not lively else "have"
    evidence = (
        Evidence(
            f"The sessions of {who(client)} have done nothing for "
            f"{duration(client.quiet_seconds or QUIET_SECONDS)}, "
            "though n8n pings every 2 s",
            "quiet_seconds",
            client.quiet_seconds,
            "seconds",
        )
        if client and quiet
        else Evidence(
            f"{some} {have} no session, though PostgreSQL accepts them"
            + (f"; the last to go were those of {who(client)}" if client else ""),
            "missing_processes",
            missing,
        )
    )
    unready, stopped = _unready_evidence(scene), _arrivals_stopped(scene)
    finding = Finding(
        id="n8n_disconnected",
        severity="critical" if not lively or unready or stopped else "warning",
        confidence="high" if unready or not lively else "medium",
        summary=f"PostgreSQL is fine, but {some} {have} stopped using it",
        subject=client_subject(client) if client else was_open.subject if was_open else {},
        evidence=present(evidence, unready, stopped),
        do=(
            "Check the network path and the password from that process to PostgreSQL, then restart it.",
            "Point its health check at /healthz/readiness: /healthz stays 200 without a database.",
        ),
        avoid=("A larger pool does not help a process that cannot use the connections it has.",),
        confirm=() if scene.probes else ("Set VITALS_N8N_URLS to see which process is not ready.",),
    )
    yield Suspicion(finding, lever="database", confirm_seconds=9 if quiet else 18, linger_seconds=5)
