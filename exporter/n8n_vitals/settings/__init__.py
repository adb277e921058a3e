"""Turns the environment of an n8n process, and our own VITALS_ variables, into settings.

`load_settings` gives what to watch; `load_serving` and `load_data_dir` give what commands that watch
nothing also need. Each takes the mapping from `read_environment` and raises only `SettingsError`.
"""

import difflib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from n8n_vitals.model.deployment import RETENTION_LIMITS, Deployment, Figure, Retention
from n8n_vitals.model.redis_server import RedisServer
from n8n_vitals.settings.env_file import read_env_file
from n8n_vitals.settings.errors import SettingsError
from n8n_vitals.settings.files import expand_home
from n8n_vitals.settings.policy import ROLES, Policy, read_policy, size_bytes, zone_name
from n8n_vitals.settings.receivers import TagReceiver, tag_receivers
from n8n_vitals.settings.report_schedule import ReportSchedule, report_schedule
from n8n_vitals.settings.serving import Serving, serving
from n8n_vitals.settings.sqlite import SqliteTarget, sqlite_target
from n8n_vitals.settings.targets import (
    Names,
    PostgresTarget,
    RedisTarget,
    pgbouncer_target,
    postgres_target,
    redis_target,
    web_url,
)
from n8n_vitals.settings.variables import N8nVariables, VitalsVariables, is_given

__all__ = [
    "Names",
    "PostgresTarget",
    "RedisTarget",
    "Serving",
    "Settings",
    "SettingsError",
    "SqliteTarget",
    "load_data_dir",
    "load_name",
    "load_serving",
    "load_settings",
    "read_environment",
    "unknown_variables",
]


@dataclass(frozen=True, slots=True)
class Settings:
    deployment: Deployment
    postgres: PostgresTarget | None
    """None when n8n runs on SQLite."""
    redis: RedisTarget | None
    """None in regular mode."""
    n8n_urls: tuple[str, ...] = field(default=(), repr=False)
    """Without a trailing slash. They may hold a user and password."""
    pgbouncer: PostgresTarget | None = None
    notify_urls: str = field(default="", repr=False)
    """As given: Apprise knows which commas belong to a URL."""
    history_days: float = 14
    sqlite: SqliteTarget | None = None
    n8n_health_path: str = "/healthz"
    read_n8n_metrics: bool = False
    report_schedule: ReportSchedule | None = None
    name: str = ""
    tag_receivers: tuple[TagReceiver, ...] = ()
    heartbeat_url: str = field(default="", repr=False)

    @property
    def database_place(self) -> str:
        """Tells this n8n from others, and stays the same across restarts."""
        deployment, server = self.deployment, self.postgres.address if self.postgres else ""
        return f"{server}/{deployment.database}/{deployment.schema}/{deployment.table_prefix}"


def read_environment(env_file: Path | None) -> dict[str, str]:
    """The process's environment over the file's, as with dotenv and Compose."""
    from_file = read_env_file(env_file, os.environ) if env_file else {}
    # In n8n's file, PORT is the port that a platform gave to n8n.
    from_file.pop("PORT", None)
    return dict(os.environ) | {
        name: text for name, text in from_file.items() if not is_given(os.environ, name)
    }


def load_settings(environment: Mapping[str, str]) -> Settings:
    n8n, vitals = N8nVariables.read(environment), VitalsVariables.read(environment)
    sqlite = sqlite_target(n8n, vitals, environment.get("HOME") or "~")
    postgres = None if sqlite else postgres_target(n8n, vitals)
    mode = (n8n.executions_mode or "regular") if sqlite else _mode(n8n, vitals)
    redis = redis_target(n8n, vitals.vitals_redis_url) if mode == "queue" else None
    pgbouncer = (
        pgbouncer_target(vitals.vitals_pgbouncer_url) if postgres and vitals.vitals_pgbouncer_url else None
    )
    n8n_urls = tuple(
        dict.fromkeys(
            web_url(url, "Each of VITALS_N8N_URLS", keep_credentials=True)
            for url in vitals.vitals_n8n_urls.replace(",", " ").split()
        )
    )
    if vitals.vitals_max_workers is not None and vitals.vitals_max_workers < vitals.vitals_min_workers:
        raise SettingsError("VITALS_MAX_WORKERS must not be less than VITALS_MIN_WORKERS")
    policy = read_policy(Path(vitals.vitals_config)) if vitals.vitals_config else Policy()

    watched = {
        "redis": redis,
        "postgres": postgres,
        "sqlite": sqlite,
        "n8n": n8n_urls,
        "pgbouncer": pgbouncer,
    }
    deployment = Deployment(
        mode=mode,
        sources=tuple(name for name, target in watched.items() if target),
        database_type="sqlite" if sqlite else "postgres",
        database=postgres.parameters["dbname"] if postgres else str(sqlite and sqlite.path),
        schema=n8n.db_postgresdb_schema,
        table_prefix=n8n.db_table_prefix,
        queue_prefix=n8n.queue_bull_prefix,
        redis_db=redis.db if redis else 0,
        redis_server=redis.server if redis else RedisServer(),
        editor_url=_editor_url(n8n, vitals),
        pool_size=Figure(
            n8n.db_postgresdb_pool_size, "configured" if n8n.given("DB_POSTGRESDB_POOL_SIZE") else "assumed"
        ),
        pool_size_by_role=_pool_sizes(vitals, policy),
        concurrency=_concurrency(n8n, vitals, mode),
        concurrency_from_limit=n8n.n8n_concurrency_production_limit > 0,
        lock_duration_seconds=n8n.queue_worker_lock_duration / 1000,
        lock_renew_seconds=n8n.queue_worker_lock_renew_time / 1000,
        execution_timeout_seconds=n8n.executions_timeout if n8n.executions_timeout > 0 else None,
        runner_concurrency=Figure(
            n8n.n8n_runners_max_concurrency,
            "configured" if n8n.given("N8N_RUNNERS_MAX_CONCURRENCY") else "assumed",
        ),
        runners_external=n8n.n8n_runners_mode == "external",
        runners_enabled=n8n.n8n_runners_enabled,
        saves_successes=n8n.executions_data_save_on_success == "all",
        caller_policy=n8n.n8n_workflow_caller_policy_default_option,
        retention=_retention(n8n),
        data_tables_cap_bytes=n8n.n8n_data_tables_max_size_bytes,
        given=tuple(filter(n8n.given, ("EXECUTIONS_TIMEOUT", "EXECUTIONS_DATA_SAVE_ON_SUCCESS"))),
        timezone=_timezone(n8n) or N8nVariables.model_fields["generic_timezone"].default,
        timezone_origin="configured" if _timezone(n8n) else "assumed",
        heap_limit_by_role=_heap_limits(n8n) | {str(role): size for role, size in policy.heap_limit.items()},
        memory_limit_by_role={str(role): size for role, size in policy.memory_limit.items()},
        interval_seconds=float(vitals.vitals_interval_seconds),
        read_payloads=vitals.vitals_read_payloads,
        disk_bytes=_disk_bytes(vitals.vitals_disk_bytes) if vitals.vitals_disk_bytes else None,
        min_workers=vitals.vitals_min_workers,
        max_workers=vitals.vitals_max_workers,
        connection_headroom=vitals.vitals_connection_headroom,
        max_wait_seconds=float(vitals.vitals_max_wait_seconds),
        max_wait_by_workflow=policy.max_wait_seconds,
        backlog_windows=policy.windows(),
        mutes=policy.mutes(),
        host_limits=policy.limits_by_host(),
        model_prices=policy.prices(),
        deadlines=policy.deadlines(),
        min_items=policy.item_rules(),
        severity_rules=policy.severity_rules(),
    )
    return Settings(
        deployment,
        postgres,
        redis,
        n8n_urls,
        pgbouncer,
        vitals.vitals_notify_urls,
        vitals.vitals_history_days,
        sqlite,
        n8n_health_path="/" + quote(n8n.n8n_endpoint_health.strip("/"), errors="surrogateescape"),
        read_n8n_metrics=vitals.vitals_read_n8n_metrics,
        report_schedule=report_schedule(vitals),
        name=_name(vitals),
        tag_receivers=tag_receivers(policy, Path(vitals.vitals_config), environment),
        heartbeat_url=_heartbeat_url(vitals.vitals_heartbeat_url),
    )


def load_name(environment: Mapping[str, str]) -> str:
    return _name(VitalsVariables.read(environment))


def load_serving(environment: Mapping[str, str], listen: str | None = None) -> Serving:
    return serving(environment, listen)


def load_data_dir(environment: Mapping[str, str], data_dir: Path | None = None) -> Path:
    state = environment.get("XDG_STATE_HOME") or "~/.local/state"
    chosen = data_dir or VitalsVariables.read(environment).vitals_data_dir or Path(state, "n8n-vitals")
    return expand_home(chosen, "--data-dir" if data_dir else "VITALS_DATA_DIR")


def unknown_variables(environment: Mapping[str, str]) -> list[str]:
    """A warning for each VITALS_ variable that looks like a misspelt setting."""
    known = [name.upper() for name in VitalsVariables.model_fields]
    return [
        f"{name} is not a setting and has no effect; did you mean {match}?"
        for name in sorted(environment)
        if name.startswith("VITALS_") and name.removesuffix("_FILE") not in known
        for match in difflib.get_close_matches(name, known, 1, cutoff=0.75)
    ]


def _mode(n8n: N8nVariables, vitals: VitalsVariables) -> Literal["queue", "regular"]:
    """`n8n worker` runs in queue mode whatever its environment says, so Redis settings imply it."""
    return n8n.executions_mode or (
        "queue" if vitals.vitals_redis_url or n8n.given("QUEUE_BULL_") else "regular"
    )


def _concurrency(n8n: N8nVariables, vitals: VitalsVariables, mode: str) -> Figure:
    if vitals.vitals_worker_concurrency:
        return Figure(vitals.vitals_worker_concurrency, "configured")
    if n8n.n8n_concurrency_production_limit > 0:
        return Figure(n8n.n8n_concurrency_production_limit, "configured")
    if mode == "queue":
        return Figure(10, "assumed")
    return Figure(-1, "configured" if n8n.given("N8N_CONCURRENCY_PRODUCTION_LIMIT") else "assumed")


def _pool_sizes(vitals: VitalsVariables, policy: Policy) -> dict[str, int]:
    given = {"main": vitals.vitals_main_pool_size, "webhook": vitals.vitals_webhook_pool_size}
    from_file = {str(role): size for role, size in policy.pool_size.items()}
    return from_file | {role: size for role, size in given.items() if size}


def _retention(n8n: N8nVariables) -> Retention:
    configured = n8n.given("EXECUTIONS_DATA_PRUNE", "EXECUTIONS_DATA_MAX_AGE", "EXECUTIONS_DATA_HARD_DELETE")
    return Retention(
        prune=n8n.executions_data_prune,
        max_age_hours=n8n.executions_data_max_age,
        max_count=n8n.executions_data_prune_max_count,
        hard_delete_buffer_hours=n8n.executions_data_hard_delete_buffer,
        soft_delete_interval_minutes=n8n.executions_data_prune_soft_delete_interval,
        hard_delete_interval_minutes=n8n.executions_data_prune_hard_delete_interval,
        origin="configured" if configured else "assumed",
        given=tuple(filter(n8n.given, RETENTION_LIMITS.values())),
    )


def _timezone(n8n: N8nVariables) -> str | None:
    # n8n starts with a zone that does not exist, and so do we.
    with suppress(ValueError):
        return zone_name(n8n.generic_timezone) if n8n.given("GENERIC_TIMEZONE") else None
    return None


def _heap_limits(n8n: N8nVariables) -> dict[str, int]:
    sizes = re.findall(r"--max[-_]old[-_]space[-_]size=([1-9][0-9]{0,6})\b", n8n.node_options)
    return dict.fromkeys(ROLES, int(sizes[-1]) * 2**20) if sizes else {}


def _editor_url(n8n: N8nVariables, vitals: VitalsVariables) -> str | None:
    if vitals.vitals_editor_url:
        return web_url(vitals.vitals_editor_url, "VITALS_EDITOR_URL")
    # n8n runs with anything here, and links are not worth refusing to start for.
    for url in (n8n.n8n_editor_base_url, n8n.n8n_webhook_url, n8n.webhook_url):
        with suppress(SettingsError):
            return web_url(url, "N8N_EDITOR_BASE_URL")
    return None


def _name(vitals: VitalsVariables) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in vitals.vitals_name).split())


def _heartbeat_url(text: str) -> str:
    """It is kept as given, because a push URL may have a query and a trailing slash."""
    if text:
        web_url(text.partition("?")[0], "VITALS_HEARTBEAT_URL")
    return text


def _disk_bytes(text: str) -> int:
    try:
        return size_bytes(text)
    except ValueError as error:
        raise SettingsError(f"VITALS_DISK_BYTES {error}") from None
