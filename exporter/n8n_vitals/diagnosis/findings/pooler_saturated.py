"""n8n's queries wait in PgBouncer, because every server connection of its pool is in use."""

from collections.abc import Iterator
from statistics import median

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_postgres,
    present,
    through_the_database,
)
from n8n_vitals.model.readings.connections import PoolerReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_postgres(context)
    pooler = need(context.pooler, "No PgBouncer is watched (VITALS_PGBOUNCER_URL)")
    readings = context.recent(PoolerReading, 20)
    waiting = [reading for reading in readings if reading.clients_waiting]
    if len(waiting) < max(3, 0.7 * len(readings)):
        return
    longest = max(reading.max_wait_seconds for reading in waiting)
    clients = median(reading.clients_waiting for reading in waiting)
    if longest < 0.05 and clients < 2:
        return
    most = max(reading.clients_waiting for reading in waiting)
    finding = _finding(context, pooler, clients, most, longest)
    yield Detection(finding, "database", trouble="no_connection", leads_to=through_the_database(finding))


def _finding(
    context: DiagnosisContext, pooler: PoolerReading, clients: float, most: int, longest: float
) -> Finding:
    size = pooler.pool_size or pooler.servers_active + pooler.servers_idle
    room = context.budget.limit - context.budget.others - context.budget.headroom if context.budget else None
    wanted = max(2 * size, size + most)
    wanted = wanted if room is None else min(wanted, room)
    return Finding(
        id="pooler_saturated",
        severity="critical" if longest >= 3 else "warning",
        summary=f"n8n's queries are waiting in PgBouncer, where all {size} server connections are in use",
        evidence=(
            Evidence(
                f"{counted(clients, 'client is', 'clients are')} waiting for a server connection",
                "clients_waiting",
                clients,
            ),
            Evidence(f"The longest wait was {duration(longest)}", "max_wait_seconds", longest, "seconds"),
        ),
        do=present(
            f"Raise PgBouncer's pool size from {size} to {wanted} and reload it"
            + (f". PostgreSQL can give it up to {room} connections." if room else ".")
            if wanted > size
            else "PostgreSQL has too few free connections for a larger pool. Raise max_connections first.",
            "The line below enlarges the pool of every database and user. If PgBouncer serves others too, or "
            "n8n's database has a pool_size of its own, set pool_size for that database instead."
            if wanted > size
            else None,
            "In session mode, each of n8n's connections keeps a server connection even while it is idle."
            if pooler.mode == "session"
            else None,
        ),
        avoid=("Do not raise DB_POSTGRESDB_POOL_SIZE or add workers. More queries would wait in PgBouncer.",),
        commands=(f"default_pool_size = {wanted}",) if wanted > size else (),
    )


FINDING = FindingType(
    id="pooler_saturated",
    when="n8n's clients waited in PgBouncer in most samples of the last 20 s.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.POOL_EXHAUSTED,
    bottleneck="`database`",
)
