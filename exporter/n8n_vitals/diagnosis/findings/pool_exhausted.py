"""An n8n process whose queries wait for its own pool, although PostgreSQL has connections to spare."""

from collections.abc import Iterator
from dataclasses import dataclass

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import client_subject
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    Doubt,
    FindingType,
    need_sessions,
    present,
    through_the_database,
)
from n8n_vitals.diagnosis.findings.wording import database_evidence, unready_evidence
from n8n_vitals.diagnosis.readings.clients import n8n_clients
from n8n_vitals.diagnosis.readings.connections import (
    LAG_SECONDS,
    LONGEST_TRIP_SECONDS,
    PoolUse,
    is_pooled,
    largest_pool,
)
from n8n_vitals.diagnosis.readings.probes import slow_mains
from n8n_vitals.model.readings.connections import Client, ProbesReading, SessionsReading
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration


def _gauge_evidence(context: DiagnosisContext) -> Evidence | None:
    """A process whose ping starves in its own pool answers 503 on /metrics too, so both count."""
    readings = context.recent(ProbesReading, 20)
    for address in {probe.address for reading in readings for probe in reading.probes}:
        probes = [probe for reading in readings for probe in reading.probes if probe.address == address]
        pending = [probe.pool_pending for probe in probes if probe.pool_pending]
        unready = sum(probe.alive and probe.ready is False for probe in probes)
        if len(probes) >= 3 and pending and max(pending) >= 3 and len(pending) + unready >= len(probes) - 0.5:
            text = f"{address} reports up to {counted(max(pending), 'request')} waiting for its pool"
            return Evidence(text, "pool_requests_pending", max(pending))
    return None


@dataclass(frozen=True, slots=True)
class _Signs:
    busiest: PoolUse | None
    saturated: bool
    late_seconds: float | None
    """From a row to its job, if that is long."""
    gauges: Evidence | None
    unready: Evidence | None
    slot_time: Evidence | None
    timeouts: int

    @property
    def is_even(self) -> bool:
        return self.busiest is not None and self.busiest.evenly_delayed

    @property
    def round_trip_seconds(self) -> float:
        return self.busiest.round_trip_seconds or 0.0 if self.busiest else 0.0

    @property
    def is_event_loop(self) -> bool:
        """Connections sit unused while their process's queries wait, so it is the process that is slow."""
        use = self.busiest
        return use is not None and use.size is not None and use.looks > 0 and (use.busy_ratio or 0) < 0.4

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        return present(
            self.gauges,
            _lag_evidence(self.late_seconds) if self.late_seconds else None,
            _busy_evidence(self.busiest) if self.busiest and self.saturated else None,
            self.unready,
            self.slot_time if self.saturated else None,
            _timeouts_evidence(self.timeouts) if self.timeouts else None,
        )


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_sessions(context)
    if is_pooled(context) and context.probes is None and context.pooler is None:
        raise CannotJudge("Behind PgBouncer, this check needs VITALS_N8N_URLS or VITALS_PGBOUNCER_URL")
    if _waits_for_a_lock(reading):
        return
    signs = _signs(context)
    if confidence := _confidence(context, signs):
        refusing = bool(signs.unready or signs.timeouts or (signs.late_seconds or 0) >= 3)
        finding = _finding(context, signs.busiest, signs.evidence, confidence, refusing)
        yield Detection(
            finding,
            "database",
            confirm_seconds=14 if confidence == "low" else 4,
            linger_seconds=25,
            trouble="no_connection",
            leads_to=through_the_database(finding),
        )
    if confidence in (None, "low") and not context.probes and (seen := _sign_of_refusals(context, signs)):
        raise Doubt(f"{seen}, so n8n may be refusing calls. Set VITALS_N8N_URLS to see whether it is")


def _waits_for_a_lock(reading: SessionsReading) -> bool:
    blocked = (session.state_seconds or 0 for session in reading.notable if session.blocked_by)
    return any(client.lock_waits for client in n8n_clients(reading)) and max(blocked, default=0) > 0.5


def _signs(context: DiagnosisContext) -> _Signs:
    busiest = max(context.pools, key=lambda use: (use.saturated, use.busy_ratio or 0), default=None)
    lag, least = context.enqueue_lag_seconds, LAG_SECONDS * (0.7 if context.open_finding(FINDING.id) else 1)
    return _Signs(
        busiest,
        saturated=busiest is not None and busiest.saturated,
        late_seconds=lag if lag and lag >= least else None,
        gauges=_gauge_evidence(context),
        unready=unready_evidence(context),
        slot_time=database_evidence(context),
        timeouts=sum(trace.error == "pool_timeout" for trace in context.traces_within(30)),
    )


def _confidence(context: DiagnosisContext, signs: _Signs) -> Confidence | None:
    if slow_mains(context) and not (signs.saturated and signs.is_even):
        return None  # Its queries wait for its event loop, which `main_down` reports.
    if signs.gauges or (signs.saturated and any((signs.late_seconds, signs.unready, signs.timeouts))):
        return "high"
    if context.computing.is_hard:
        return None  # A process that gets no CPU is slow to hand its connections back.
    if (
        (signs.saturated and signs.slot_time)
        or signs.timeouts >= 2
        or (signs.late_seconds and not signs.is_event_loop)
    ):
        return "medium"
    return "low" if _is_suspected(context, signs) else None


def _is_suspected(context: DiagnosisContext, signs: _Signs) -> bool:
    if signs.saturated and context.is_1x and signs.round_trip_seconds >= 0.01:
        return signs.is_even or context.open_finding(FINDING.id) is not None
    # Over so slow a link, a connection that is in use looks idle.
    return bool(signs.late_seconds) and signs.is_even and signs.round_trip_seconds > LONGEST_TRIP_SECONDS


def _sign_of_refusals(context: DiagnosisContext, signs: _Signs) -> str | None:
    """A busy process looks the same from PostgreSQL whether it keeps up or refuses calls. While it refuses
    them, it even gives its pool a rest."""
    use = signs.busiest
    if context.computing.is_hard:
        return None
    is_slow = signs.round_trip_seconds >= (0.01 if signs.saturated else 0.04)
    if use and context.is_1x and is_slow and (use.busy_ratio or 0.0) >= 0.65 and use.looks >= 16:
        return f"{_process(use.client, use.size is None)} keeps its whole pool of database connections busy"
    return f"Executions reach the queue {duration(signs.late_seconds)} late" if signs.late_seconds else None


def _finding(
    context: DiagnosisContext,
    busiest: PoolUse | None,
    evidence: tuple[Evidence, ...],
    confidence: Confidence,
    refusing: bool,
) -> Finding:
    limit, size = need_sessions(context).tightest_limit, _pool_size(context, busiest)
    client = busiest.client if busiest else None
    process = _process(client, shared=busiest is None or busiest.size is None)
    return Finding(
        id="pool_exhausted",
        severity="critical" if refusing else "warning",
        confidence=confidence,
        summary=f"{process} uses all {size} connections of its pool, while PostgreSQL has free ones",
        subject=client_subject(client) if client else {},
        evidence=present(
            *evidence,
            Evidence(
                f"Only {limit.used} of PostgreSQL's {limit.usable} usable connections are in use, and no "
                "query waits for a lock",
                "connections",
                limit.used,
            )
            if limit
            else None,
        ),
        do=_pool_advice(context, busiest),
        avoid=("Do not add workers for this. They do not help a process that waits for its own pool.",),
        commands=(f"DB_POSTGRESDB_POOL_SIZE={wanted}",)
        if (wanted := _wanted_pool(context, size)) > size
        else (),
        confirm=() if confidence == "high" else _pool_checks(context),
    )


def _lag_evidence(seconds: float) -> Evidence:
    text = f"An execution waits {duration(seconds)} between being created and being queued"
    return Evidence(text, "enqueue_lag_seconds", seconds, "seconds")


def _timeouts_evidence(timeouts: int) -> Evidence:
    text = f"{counted(timeouts, 'execution')} timed out while waiting for a connection from the pool"
    return Evidence(text, "pool_timeouts", timeouts)


def _process(client: Client | None, shared: bool) -> str:
    if client is None or shared:
        return "An n8n process"
    name = client.application_name or "The n8n process"
    return f"{name} at {client.client_address}" if client.client_address else name


def _busy_evidence(use: PoolUse) -> Evidence:
    text = (
        f"All {use.client.sessions} of its connections were in use in "
        f"{round((use.busy_ratio or 0) * use.looks)} of the last {use.looks} samples"
    )
    return Evidence(text, "pool_busy_ratio", use.busy_ratio, "ratio")


def _pool_size(context: DiagnosisContext, use: PoolUse | None) -> int:
    """Of the busiest process. Where processes cannot be told apart it is main's, which fills first."""
    if use is None or use.size is None:
        return context.pool_sizes.by_role["main"].value
    return max(use.size.value, use.client.sessions if use.saturated else 0)


def _wanted_pool(context: DiagnosisContext, size: int) -> int:
    """Demand beyond a full pool cannot be seen, so this takes a large step, as far as the budget allows."""
    wanted = max(20, 2 * size)
    if context.budget and not context.budget.pooler_size:
        return min(wanted, largest_pool(context.budget))
    return wanted if context.budget else max(10, 2 * size)


def _pool_advice(context: DiagnosisContext, use: PoolUse | None) -> tuple[str, ...]:
    size, budget = _pool_size(context, use), context.budget
    wanted = _wanted_pool(context, size)
    if wanted <= size:
        first = "PostgreSQL has too few free connections for a larger pool. Raise max_connections first."
    else:
        first = f"Set DB_POSTGRESDB_POOL_SIZE={wanted} (it is {size}) and restart n8n."
        if budget and not budget.pooler_size:
            count = sum(budget.processes.values())
            needed = count * wanted + budget.others + budget.headroom
            processes = counted(count, "process", "processes")
            first += (
                f" With {processes}, that needs {needed} of the {budget.limit} connections that are allowed."
            )
    trip = use.round_trip_seconds if use else None
    return present(
        first,
        f"About {duration(trip)} pass between two of its SQL statements, and each execution sends dozens. "
        "Either the database is far away or the process is short of CPU: check both."
        if trip and trip >= 0.01
        else None,
        "Its connections are mostly busy with statements, so PostgreSQL itself may be slow: check its CPU "
        "and disk, since a larger pool does not help an overloaded server."
        if use and use.active_ratio >= 0.6
        else None,
    )


def _pool_checks(context: DiagnosisContext) -> tuple[str, ...]:
    gauges = "" if context.is_1x else ", and VITALS_READ_N8N_METRICS=true for n8n's pool gauges"
    return present(
        "A pool that is only just large enough, or a process short of CPU, can look the same. Look in n8n's "
        "log for 'timeout exceeded when trying to connect' or 'Database connection timed out'.",
        None if context.probes else f"Set VITALS_N8N_URLS for direct evidence{gauges}.",
    )


FINDING = FindingType(
    id="pool_exhausted",
    when="A process never leaves a connection free, or its executions take 1.5 s to be queued, or n8n's "
    "metrics show requests waiting for a connection.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.POOL_EXHAUSTED,
    bottleneck="`database`",
)
