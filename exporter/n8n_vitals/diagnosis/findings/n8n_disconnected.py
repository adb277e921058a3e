"""PostgreSQL works, but an n8n process has no session in it, or only sessions that do nothing."""

import math
from collections.abc import Iterator
from itertools import takewhile

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import client_subject, who
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_states,
    present,
    through_the_database,
)
from n8n_vitals.diagnosis.findings.wording import unready_evidence
from n8n_vitals.diagnosis.readings.clients import QUIET_SECONDS, identity, lively_clients, n8n_clients
from n8n_vitals.diagnosis.readings.connections import is_pooled
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.readings.connections import Client, SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, rate


def _arrivals_stopped(context: DiagnosisContext) -> Evidence | None:
    """Refused calls leave no trace, but a steady stream of executions that ends at once shows them."""
    readings = context.recent(ExecutionsReading, 300)
    silent = list(takewhile(lambda reading: not reading.created, reversed(readings)))
    seconds = sum(reading.elapsed_seconds for reading in silent)
    earlier = readings[: len(readings) - len(silent)][-12:]
    usual = ratio(sum(r.created for r in earlier), sum(r.elapsed_seconds for r in earlier))
    if seconds < 10 or usual * seconds < 10:
        return None
    text = f"No execution has been created for {duration(seconds)}. Before that, the rate was {rate(usual)}"
    return Evidence(text, "no_arrivals_seconds", seconds, "seconds")


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_states(context)
    if context.regular and (context.life.state == "gone" or context.open_finding("main_down")):
        return
    if context.logs.life.works_unseen:
        raise CannotJudge("n8n works through another user than the one whose sessions are counted")
    if is_pooled(context):
        raise CannotJudge("Behind PgBouncer, PostgreSQL's sessions do not show n8n's processes")
    processes = sum(need(context.processes, "n8n's processes cannot be counted").values())
    if context.fleet and context.fleet.mains is None:
        processes -= 1
    lively = lively_clients(reading)
    earlier = context.recent(SessionsReading, 300)
    was_open = context.open_finding("n8n_disconnected")
    quiet = [client for client in n8n_clients(reading) if client not in lively]
    if lively:
        # Only where each process has been seen under an identity of its own does a missing one show.
        largest = max(context.pool_size.value, *context.deployment.pool_size_by_role.values(), 0)
        apart = was_open or sum(len(lively_clients(before)) >= processes for before in earlier) >= 3
        apart = apart and sum(math.ceil(client.sessions / largest) for client in lively) < processes
        too_few = sum(client.sessions for client in lively) < processes and (
            context.backlogged and any(sum(c.sessions for c in n8n_clients(b)) >= processes for b in earlier)
        )
        missing = processes - len(lively) if apart else int(too_few)
    else:
        # Rows that still appear mean that n8n works, through a user whose sessions we take for another's.
        writes = any(reading.created or reading.finished for reading in context.recent(ExecutionsReading, 8))
        missing = 0 if writes else processes
    frozen = any(context.consumers[backlog.name].abandoned for backlog in context.backlogs)
    if missing <= 0 or (frozen and lively):
        return
    if _never_seen_here(context, earlier):
        yield Detection(
            _perhaps_another_database(context, processes),
            "unknown",
            confirm_seconds=18,
            trouble="disconnection",
        )
        return
    here = {identity(client) for client in n8n_clients(reading)}
    gone = [c for before in reversed(earlier) for c in lively_clients(before) if identity(c) not in here]
    finding = _finding(context, next(iter(quiet + gone), None), bool(quiet), missing, processes, bool(lively))
    yield Detection(
        finding,
        "database",
        confirm_seconds=9 if quiet else 18,
        linger_seconds=5,
        trouble="disconnection" if lively else "no_connection",
        leads_to=through_the_database(finding) | {"slow_calls"},
    )


def _never_seen_here(context: DiagnosisContext, earlier: list[SessionsReading]) -> bool:
    """Then this may as well be the database of another n8n, one that is not running."""
    was_open = context.open_finding("n8n_disconnected")
    last_run_at = max(context.logs.schedules.seen.last_run_at.values(), default=0.0)
    return not (
        any(map(n8n_clients, earlier))
        or context.now - last_run_at < 3600
        or unready_evidence(context)
        or (was_open and was_open.confidence != "low")
    )


def _perhaps_another_database(context: DiagnosisContext, processes: int) -> Finding:
    database = context.deployment.database
    source, place = ("VITALS_N8N_URLS", "at this URL") if context.regular else ("Redis", "on this Redis")
    return Finding(
        id="n8n_disconnected",
        severity="warning",
        confidence="low",
        summary=f"The n8n {place} has not been seen to use the database {database}, so the settings "
        "may name two different n8n deployments",
        evidence=(
            Evidence(
                f"{source} shows {counted(processes, 'n8n process', 'n8n processes')}, but the database "
                "has no session of n8n and has had no execution for over an hour",
                "missing_processes",
                processes,
            ),
        ),
        do=(
            "Check that n8n-vitals has the same database as n8n (VITALS_POSTGRES_URL, or DB_POSTGRESDB_HOST, "
            "DB_POSTGRESDB_DATABASE and DB_POSTGRESDB_USER) and the same Redis (VITALS_REDIS_URL, or "
            "QUEUE_BULL_REDIS_HOST).",
        ),
        avoid=("Do not restart n8n before you have checked these settings.",),
        confirm=(
            "If the settings are right, n8n was disconnected before n8n-vitals started. Its "
            "/healthz/readiness then answers 503.",
        ),
    )


def _finding(
    context: DiagnosisContext, client: Client | None, quiet: bool, missing: int, processes: int, lively: bool
) -> Finding:
    """`quiet` says that the client still has sessions, and `lively` that other processes use theirs."""
    was_open = context.open_finding("n8n_disconnected")
    some = "n8n" if not lively else f"{missing} of n8n's {processes} processes"
    have = "has" if missing == 1 or not lively else "have"
    evidence = (
        Evidence(
            f"The sessions of {who(client)} have done nothing for "
            f"{duration(client.quiet_seconds or QUIET_SECONDS)}, "
            "although a working n8n sends a query every 2 s",
            "quiet_seconds",
            client.quiet_seconds,
            "seconds",
        )
        if client and quiet
        else Evidence(
            f"{some} {have} no session, although PostgreSQL accepts new ones"
            + (f". The last sessions to end were those of {who(client)}" if client else ""),
            "missing_processes",
            missing,
        )
    )
    unready, stopped = unready_evidence(context), _arrivals_stopped(context)
    return Finding(
        id="n8n_disconnected",
        severity="critical" if not lively or unready or stopped else "warning",
        confidence="high" if unready or not lively else "medium",
        outage=context.regular,
        summary=f"PostgreSQL is fine, but {some} {have} stopped using it",
        subject=client_subject(client) if client else was_open.subject if was_open else {},
        evidence=present(evidence, unready, stopped),
        do=(
            "Check the network path and the password from that process to PostgreSQL, then restart it.",
            "Point its health check at /healthz/readiness, because /healthz answers 200 without a database.",
        ),
        avoid=("Do not raise the pool size. The process cannot use the connections that it has.",),
        confirm=() if context.probes else ("Set VITALS_N8N_URLS to see which process is not ready.",),
    )


FINDING = FindingType(
    id="n8n_disconnected",
    when="PostgreSQL is fine, but a process has had no session, or only ones that do nothing, for 20 s. "
    "If n8n was never seen to use this database, it is only a warning, because the settings may be wrong.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.DATABASE_DISCONNECTED,
    bottleneck="`database`",
)
