"""Everything that reads Redis, n8n's database, PgBouncer and n8n. Building them opens no connection."""

from collections.abc import Sequence
from dataclasses import dataclass

from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.handover import LatestExecutions, QueuedExecutions
from n8n_vitals.collectors.pairing import Pairing
from n8n_vitals.collectors.postgres.link import PostgresLink
from n8n_vitals.collectors.postgres.pooler import PoolerCollector
from n8n_vitals.collectors.postgres.sessions import SessionsCollector
from n8n_vitals.collectors.postgres.tables import PostgresTables
from n8n_vitals.collectors.probes import ProbesCollector
from n8n_vitals.collectors.redis.fleet import FleetCollector
from n8n_vitals.collectors.redis.link import RedisLink
from n8n_vitals.collectors.redis.presence import Survey
from n8n_vitals.collectors.redis.queue import QueueCollector
from n8n_vitals.collectors.redis.server import RedisCollector
from n8n_vitals.collectors.runner import Collector, CollectorRunner
from n8n_vitals.collectors.tables.backfill import BackfillCollector
from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.collectors.tables.executions import ExecutionsCollector
from n8n_vitals.collectors.tables.on_demand import ExecutionFetcher
from n8n_vitals.collectors.tables.parents import ParentsCollector
from n8n_vitals.collectors.tables.payloads import PayloadsCollector, Tracer
from n8n_vitals.collectors.tables.storage import StorageCollector
from n8n_vitals.collectors.tables.stored_runs import StoredRunsCollector
from n8n_vitals.collectors.tables.timeouts import Timeouts
from n8n_vitals.collectors.tables.triggers import TriggersCollector
from n8n_vitals.collectors.tables.workflows import WorkflowsCollector
from n8n_vitals.collectors.webhook_calls import Routes
from n8n_vitals.model.run_log import Interval
from n8n_vitals.settings import Settings, SqliteTarget

__all__ = ["CollectorRunner", "Collectors", "build_collectors"]


@dataclass(frozen=True, slots=True)
class Collectors:
    runners: list[CollectorRunner]
    """Each is to be run on a thread of its own."""
    fetcher: ExecutionFetcher

    def close(self) -> None:
        for runner in self.runners:
            runner.close()


def build_collectors(settings: Settings, counted: Sequence[Interval] | None = None) -> Collectors:
    """Given the times whose runs history has `counted`, the other times are read from n8n's stored runs."""
    deployment = settings.deployment
    interval = deployment.interval_seconds
    queued, routes = QueuedExecutions(), Routes()
    runners = []
    if settings.redis is not None:
        redis = RedisLink(settings.redis)
        survey = Survey(redis)
        on_redis: list[Collector] = [
            QueueCollector(redis, survey, queued),
            FleetCollector(redis, survey),
            RedisCollector(redis),
        ]
        runners.append(CollectorRunner("redis", "redis", on_redis, interval, redis.close))

    if settings.postgres is not None:
        # Two connections, so that a lock on n8n's tables cannot hide its own cause.
        server = PostgresLink(settings.postgres)
        link = PostgresLink(settings.postgres, senior=server)
        on_server = [SessionsCollector(server, interval)]
        runners.append(CollectorRunner("server", "postgres", on_server, interval, server.close))
        tables: Tables = PostgresTables(link)
        on_tables = CollectorRunner("tables", "postgres", [], interval, link.close)
    else:
        assert settings.sqlite is not None
        tables, on_tables = _sqlite_tables(settings.sqlite, interval)
    fetcher = _read_tables(tables, on_tables, settings, queued, routes, counted)
    runners.append(on_tables)
    if settings.redis is not None and settings.postgres is not None:
        pairing = Pairing(settings.redis, settings.postgres)
        for runner in runners:
            runner.collectors = list(map(pairing.observed, runner.collectors))

    if settings.n8n_urls:
        probes = ProbesCollector(
            settings.n8n_urls, settings.n8n_health_path, routes, read_metrics=settings.read_n8n_metrics
        )
        runners.append(CollectorRunner("n8n", "n8n", [probes], interval))
    if settings.pgbouncer is not None and settings.postgres is not None:
        console = PostgresLink(settings.pgbouncer, product="PgBouncer")
        pooler = PoolerCollector(console, deployment.database, settings.postgres.n8n_user)
        runners.append(CollectorRunner("pgbouncer", "pgbouncer", [pooler], interval, console.close))
    return Collectors(runners, fetcher)


def _sqlite_tables(target: SqliteTarget, interval_seconds: float) -> tuple[Tables, CollectorRunner]:
    # Imported here, so that a second copy of SQLite takes up memory only where it is used.
    from n8n_vitals.collectors.sqlite.link import SqliteLink
    from n8n_vitals.collectors.sqlite.tables import SqliteTables

    link = SqliteLink(target)
    return SqliteTables(link), CollectorRunner(
        "tables", "sqlite", [], interval_seconds, link.close, link.release
    )


def _read_tables(
    tables: Tables,
    runner: CollectorRunner,
    settings: Settings,
    queued: QueuedExecutions,
    routes: Routes,
    counted: Sequence[Interval] | None,
) -> ExecutionFetcher:
    """Gives the runner its collectors. The fetcher shares their connection."""
    deployment, clock, latest = settings.deployment, N8nClock(), LatestExecutions()
    tracer = Tracer(tables) if deployment.read_payloads else None
    timeouts = Timeouts(deployment.execution_timeout_seconds, tracer)
    workflows = WorkflowsCollector(tables, timeouts, routes, deployment.caller_policy)
    runner.collectors += [
        workflows,
        ExecutionsCollector(tables, clock, queued, latest, timeouts, read_payloads=deployment.read_payloads),
        TriggersCollector(tables, workflows, tracer, latest),
        *([PayloadsCollector(tables, tracer, latest)] if tracer else []),
        *([ParentsCollector(tables, clock)] if tracer else []),
        BackfillCollector(tables, workflows, tracer, clock, latest),
        StoredRunsCollector(tables, tracer, clock, latest, timeouts, counted, settings.history_days * 86400),
        StorageCollector(tables, clock, deployment),
    ]
    return ExecutionFetcher(tables, runner, clock, latest, deployment.read_payloads)
