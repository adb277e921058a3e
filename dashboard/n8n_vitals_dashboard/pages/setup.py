"""Setup: what can be read and how to fix the rest, where each figure comes from, and what is not checked."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from flask import Blueprint, render_template

from n8n_vitals.model.deployment import RETENTION_LIMITS, Deployment, Origin
from n8n_vitals.model.readings import SCHEMA_GAP, Gap
from n8n_vitals.model.readings.connections import SessionsReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.table_growth import CAP_SETTING
from n8n_vitals.model.units import duration, number, size
from n8n_vitals_dashboard import grants
from n8n_vitals_dashboard.context import look, source

routes = Blueprint("setup", __name__)

COLLECTORS = {
    "queue": ("redis", "The queue", "How many jobs wait and run, and for how long"),
    "fleet": ("redis", "n8n's processes", "Mains, webhook processes and workers"),
    "redis": ("redis", "The server", "Memory, eviction and persistence"),
    "sessions": ("postgres", "Sessions", "Connections, pools, locks and limits"),
    "executions": ("postgres", "Executions", "Their status, wait and run time"),
    "workflows": ("postgres", "Workflows", "Names, edits and the hosts they call"),
    "payloads": ("postgres", "Execution data", "The time, host and error code of each node"),
    "parents": ("postgres", "Waiting parents", "Executions that wait for a sub-workflow which has ended"),
    "backfill": ("postgres", "Past executions", "The usual run times, from before n8n-vitals started"),
    "stored_runs": (
        "postgres",
        "Stored runs",
        "Causes of failures, and runs from before this start",
    ),
    "storage": ("postgres", "Storage", "Table sizes, pruning and vacuum"),
    "probes": ("n8n", "Health and metrics", "Whether each process is ready, its pool and its memory"),
    "pooler": ("pgbouncer", "The admin console", "Clients that wait in PgBouncer"),
}
"""Each one's source, its name for a person, and what it gives."""

TESTED_MAJORS = ("1", "2")

OPTIONAL = {
    "n8n": (
        "Optional. It lets n8n-vitals ask each n8n process how it is.",
        "VITALS_N8N_URLS=http://n8n-main:5678",
    ),
    "pgbouncer": (
        "Needed only if n8n connects through PgBouncer.",
        "VITALS_PGBOUNCER_URL=postgresql://USER:PASSWORD@HOST:6432/pgbouncer",
    ),
    "redis": (
        "n8n runs in regular mode, which needs no Redis. If it runs in queue mode, set:",
        "EXECUTIONS_MODE=queue",
    ),
}


@dataclass(frozen=True, slots=True)
class SourcePart:
    title: str
    gives: str
    state: Literal["working", "limited", "missing", "waiting", "off"]
    error: str | None = None
    gaps: tuple[Gap, ...] = ()
    last_success_at: float | None = None


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    value: str
    origin: Origin | None
    """None when it is not known at all."""
    setting: str = ""


@routes.get("/setup")
def page() -> str:
    moment = look()
    unjudged = defaultdict[str, list[str]](list)
    for finding_id, reason in moment.report.unjudged.items():
        unjudged[reason].append(finding_id)
    return render_template(
        "setup.html",
        source_parts=source_parts(moment.snapshot),
        grants=grants,
        facts=facts(moment.snapshot),
        unjudged=unjudged,
        history=source().latest().history,
        span=source().history.span(),
    )


def facts(snapshot: Snapshot) -> list[Fact]:
    return [
        *_concurrency_facts(snapshot),
        *_connection_facts(snapshot),
        *_retention_facts(snapshot.deployment),
        *_data_table_facts(snapshot),
    ]


def source_parts(snapshot: Snapshot) -> dict[str, list[SourcePart]]:
    """By source."""
    found = defaultdict[str, list[SourcePart]](list)
    is_sqlite = snapshot.deployment.database_type == "sqlite"
    for name, (source_name, title, gives) in COLLECTORS.items():
        if is_sqlite and (name == "sessions" or source_name in ("redis", "pgbouncer")):
            continue
        if source_name == "postgres":
            source_name = snapshot.deployment.database_type
        state = snapshot.report.collectors.get(name)
        if source_name not in snapshot.deployment.sources:
            if not found[source_name]:
                found[source_name].append(
                    SourcePart(title, gives, "off", gaps=(Gap(name, *OPTIONAL[source_name]),))
                )
        elif name == "payloads" and not snapshot.deployment.read_payloads:
            gap = Gap(
                name, "This is switched off, so findings have less evidence.", "VITALS_READ_PAYLOADS=true"
            )
            found[source_name].append(SourcePart(title, gives, "off", gaps=(gap,)))
        elif state is None:
            found[source_name].append(SourcePart(title, gives, "waiting"))
        else:
            gaps = tuple(gap for gap in state.gaps if gap.name != SCHEMA_GAP) or _queue_gaps(snapshot, name)
            found[source_name].append(
                SourcePart(
                    title,
                    gives,
                    "missing" if not state.up else "limited" if gaps else "working",
                    state.error,
                    gaps,
                    state.last_success_at,
                )
            )
    if schema := _schema_part(snapshot):
        found[snapshot.deployment.database_type].insert(0, schema)
    return found


def _schema_part(snapshot: Snapshot) -> SourcePart | None:
    """Only where there is something to say: a release that is not tested, or a table that has changed."""
    state, version = snapshot.report.collectors.get("storage"), snapshot.report.n8n_version
    gaps = [gap for gap in state.gaps if gap.name == SCHEMA_GAP] if state else []
    if version and version.partition(".")[0] not in TESTED_MAJORS:
        if gaps:
            outcome = "Its database differs from theirs:"
        elif snapshot.reading(StorageReading):
            outcome = "Every table and column that it needs is there, but their meaning may have changed."
        else:
            outcome = "What cannot be read is shown below."
        text = f"This is n8n {version}, and n8n-vitals is tested only with 1.x and 2.x. {outcome}"
        gaps.insert(0, Gap(SCHEMA_GAP, text, ""))
    if not gaps:
        return None
    return SourcePart("n8n's release", "A newer n8n-vitals may know it better", "limited", gaps=tuple(gaps))


def _queue_gaps(snapshot: Snapshot, collector: str) -> tuple[Gap, ...]:
    """Under a wrong prefix Redis answers every command, and the collector itself has nothing to report."""
    lost = [f for f in snapshot.report.findings if f.id == "queue_not_found" and collector == "queue"]
    return tuple(Gap(f.id, " ".join([f"{f.summary}.", *f.do[:1]]), "\n".join(f.commands)) for f in lost)


def _concurrency_facts(snapshot: Snapshot) -> Iterator[Fact]:
    report, deployment = snapshot.report, snapshot.deployment
    version = report.n8n_version
    yield Fact("n8n version", version or "", "observed" if version else None)
    limit = "N8N_CONCURRENCY_PRODUCTION_LIMIT"
    setting = (
        limit
        if deployment.concurrency_from_limit or deployment.mode == "regular"
        else "VITALS_WORKER_CONCURRENCY"
    )
    figures = {flow.queue: flow.concurrency for flow in report.flows} or {"": deployment.concurrency}
    for queue, figure in figures.items():
        name = f"Concurrency on {queue}" if len(figures) > 1 else "Concurrency"
        yield Fact(name, str(figure.value) if figure.value > 0 else "no limit", figure.origin, setting)
    timeout = deployment.execution_timeout_seconds
    origin = _origin(deployment, "EXECUTIONS_TIMEOUT", is_default=not timeout)
    yield Fact("Execution timeout", duration(timeout) if timeout else "none", origin, "EXECUTIONS_TIMEOUT")


def _origin(deployment: Deployment, variable: str, *, is_default: bool) -> Origin:
    return "assumed" if is_default and variable not in deployment.given else "configured"


def _connection_facts(snapshot: Snapshot) -> Iterator[Fact]:
    report, deployment = snapshot.report, snapshot.deployment
    if deployment.database_type != "postgres":
        return
    budget = report.budget
    pools = (
        {role: budget.pool_sizes[role] for role, count in budget.processes.items() if count} if budget else {}
    )
    pools = pools or {"": deployment.pool_size}
    if len(set(pools.values())) == 1:
        pools = {"": next(iter(pools.values()))}
    for role, figure in pools.items():
        setting = "DB_POSTGRESDB_POOL_SIZE"
        yield Fact(f"Pool size, {role}" if role else "Pool size", str(figure.value), figure.origin, setting)
    if sessions := snapshot.reading(SessionsReading):
        for found in sessions.limits:
            setting = "max_connections" if found.scope == "server" else "CONNECTION LIMIT"
            yield Fact(f"Usable connections, {found.scope}", number(found.usable), "observed", setting)
    else:
        yield Fact("Usable connections", "", None, "max_connections")


def _retention_facts(deployment: Deployment) -> Iterator[Fact]:
    retention = deployment.retention
    if retention.prune:
        limits = {
            "age": ("Retention", duration(retention.max_age_hours * 3600)),
            "count": ("Executions kept", number(retention.max_count) if retention.max_count else "no limit"),
            "delete": ("Marked executions kept", duration(retention.hard_delete_buffer_hours * 3600)),
        }
        for step, (name, value) in limits.items():
            yield Fact(name, value, retention.origin_of(step), RETENTION_LIMITS[step])
    else:
        yield Fact("Retention", "forever", "configured", "EXECUTIONS_DATA_PRUNE")
    saves = deployment.saves_successes
    origin = _origin(deployment, "EXECUTIONS_DATA_SAVE_ON_SUCCESS", is_default=saves)
    yield Fact(
        "Successful runs", "saved" if saves else "not saved", origin, "EXECUTIONS_DATA_SAVE_ON_SUCCESS"
    )
    disk, editor = deployment.disk_bytes, deployment.editor_url
    if disk or deployment.database_type == "postgres":
        yield Fact("Database disk", size(disk or 0), "configured" if disk else None, "VITALS_DISK_BYTES")
    yield Fact("n8n's editor", editor or "", "configured" if editor else None, "VITALS_EDITOR_URL")


def _data_table_facts(snapshot: Snapshot) -> Iterator[Fact]:
    if room := snapshot.report.data_table_room:
        value, origin = (size(room.cap.value), room.cap.origin) if room.cap else ("", None)
        yield Fact("Cap of the data tables", value, origin, CAP_SETTING)
