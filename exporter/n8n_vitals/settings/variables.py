"""Every environment variable that is read, with its type, default and meaning.

A field's name in upper case is the variable's name. docs/settings.md is generated from the descriptions.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from n8n_vitals.model.deployment import CallerPolicy
from n8n_vitals.settings.errors import SettingsError, expectation
from n8n_vitals.settings.files import read_text


def _flag(value: str) -> bool:
    if value.lower() not in ("true", "1", "false", "0"):
        raise ValueError("must be true or false")
    return value.lower() in ("true", "1")


def _number(value: object) -> object:
    """Helm writes a million as 1e+06, and n8n reads that."""
    return float(str(value)) if re.fullmatch(r"[0-9](\.[0-9]+)?e\+?0?[0-9]", str(value)) else value


Flag = Annotated[bool, BeforeValidator(_flag)]
Port = Annotated[int, Field(ge=1, le=65535)]
Count = Annotated[int, Field(ge=0, le=10**9), BeforeValidator(_number)]
Positive = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_number)]
OrNone = Annotated[int, Field(ge=-1, le=10**9), BeforeValidator(_number)]


class Variables(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """An empty value means the default."""
        values = {field: _value(environment, field.upper()) for field in cls.model_fields}
        try:
            return cls.model_validate({field: value for field, value in values.items() if value})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0]).upper()
            where = name if environment.get(name) else f"The content of {name}_FILE"
            raise SettingsError(f"{where} {expectation(first)}") from None

    def given(self, *prefixes: str) -> bool:
        """Whether any variable whose name starts with one of these has a value."""
        return any(field.upper().startswith(prefixes) for field in self.model_fields_set)


def _value(environment: Mapping[str, str], name: str) -> str:
    """As n8n's @Env decorator reads it: the plain variable wins, and outer space and quotes go."""
    if not is_given(environment, name) and (file := environment.get(f"{name}_FILE")):
        return _bare(read_text(Path(file), f"{name}_FILE"))
    return _bare(environment.get(name, ""))


def _bare(value: str) -> str:
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", value.strip())


def is_given(environment: Mapping[str, str], name: str) -> bool:
    """Compose files pass our own optional settings on as empty, which must not hide a value elsewhere."""
    return name in environment and (not name.startswith("VITALS_") or bool(_bare(environment[name])))


class N8nVariables(Variables):
    """n8n's own, with n8n's defaults."""

    db_type: str | None = Field(
        None,
        description="`postgresdb` or `sqlite`. If unset: `sqlite`, unless PostgreSQL or Redis is set.",
    )
    db_table_prefix: str = Field("", description="Prefix of n8n's tables.")
    n8n_user_folder: str = Field("", description="The folder that holds `.n8n`. If unset: the home folder.")
    db_sqlite_database: str = Field("database.sqlite", description="The SQLite file, relative to `.n8n`.")
    db_postgresdb_host: str = Field("localhost", description="Host, or the directory of a Unix socket.")
    db_postgresdb_port: Port = Field(5432, description="Port.")
    db_postgresdb_database: str = Field("n8n", description="Database.")
    db_postgresdb_user: str = Field(
        "postgres", description="n8n's user. It also tells n8n's sessions from others'."
    )
    db_postgresdb_password: str = Field("", repr=False, description="Its password.")
    db_postgresdb_schema: str = Field("public", description="Schema of n8n's tables.")
    db_postgresdb_pool_size: Positive = Field(2, description="Connections that one n8n process may hold.")
    db_postgresdb_ssl_enabled: Flag = Field(False, description="Use TLS. Any of the next four implies it.")
    db_postgresdb_ssl_ca: str = Field("", description="CA certificate, as PEM text.")
    db_postgresdb_ssl_cert: str = Field("", description="Client certificate, as PEM text.")
    db_postgresdb_ssl_key: str = Field("", repr=False, description="Client key, as PEM text.")
    db_postgresdb_ssl_reject_unauthorized: Flag = Field(
        True, description="`false` accepts any server certificate."
    )

    executions_mode: Literal["queue", "regular"] | None = Field(
        None, description="`queue` or `regular`. If unset: `queue` when any Redis setting is given."
    )
    queue_bull_prefix: str = Field("bull", description="Prefix of the queue's keys.")
    queue_bull_redis_host: str = Field("localhost", description="Host.")
    queue_bull_redis_port: Port = Field(6379, description="Port.")
    queue_bull_redis_db: Count = Field(0, description="Database number.")
    queue_bull_redis_username: str = Field("", description="ACL user.")
    queue_bull_redis_password: str = Field("", repr=False, description="Password.")
    queue_bull_redis_tls: Flag = Field(False, description="Use TLS.")
    queue_bull_redis_tls_servername: str = Field("", description="Name to expect in the certificate.")
    queue_bull_redis_tls_validate_certificate: Flag = Field(
        True, description="`false` accepts any server certificate."
    )
    queue_bull_redis_cluster_nodes: str = Field("", description="`host:port,host:port` of a Redis Cluster.")
    n8n_redis_key_prefix: str = Field("n8n", description="Prefix of n8n's channels and instance registry.")
    node_extra_ca_certs: str = Field("", description="File of further CAs to trust, if it exists.")

    n8n_concurrency_production_limit: OrNone = Field(
        -1, description="Slots of each worker, or in regular mode of the one process. -1: not set."
    )
    queue_worker_lock_duration: Positive = Field(60_000, description="Life of a job's lock, in ms.")
    queue_worker_lock_renew_time: Positive = Field(10_000, description="Time between renewals, in ms.")
    n8n_runners_enabled: bool = Field(False, description="Whether n8n 1.x runs Code nodes in a task runner.")
    n8n_runners_mode: str = Field("internal", description="`external` if the task runners are containers.")
    n8n_runners_max_concurrency: Positive = Field(
        10,
        description="Tasks that one task runner takes at once. In external mode give the runner's value, not "
        "the worker's; there, Python's default is 5.",
    )
    executions_timeout: OrNone = Field(-1, description="Seconds after which a run is stopped. -1: never.")
    executions_data_save_on_success: Literal["all", "none"] = Field(
        "all", description="`none` discards successful runs."
    )
    n8n_workflow_caller_policy_default_option: CallerPolicy = Field(
        "workflowsFromSameOwner", description="Who may call an error workflow that does not say so itself."
    )
    executions_data_prune: Flag = Field(True, description="Whether old executions are deleted.")
    executions_data_max_age: Count = Field(336, description="Hours for which executions are kept.")
    executions_data_prune_max_count: Count = Field(10_000, description="Executions kept. 0: no limit.")
    executions_data_hard_delete_buffer: Count = Field(1, description="Hours from soft to hard deletion.")
    executions_data_prune_soft_delete_interval: Count = Field(60, description="Minutes between passes.")
    executions_data_prune_hard_delete_interval: Count = Field(15, description="Minutes between passes.")
    n8n_data_tables_max_size_bytes: Count | None = Field(
        None, description="Cap of all data tables together. Unset: 200 MiB, or 50 MiB before n8n 2.27."
    )
    generic_timezone: str = Field(
        "America/New_York", description="Time zone of the schedules of workflows that have none of their own."
    )
    n8n_endpoint_health: str = Field("/healthz", description="Path of the health route, on n8n 2.x.")
    node_options: str = Field(
        "", repr=False, description="Its `--max-old-space-size` is taken as every process's heap limit."
    )
    n8n_editor_base_url: str = Field("", description="For links into n8n's editor.")
    n8n_webhook_url: str = Field("", description="For those links, if the one above is unset.")
    webhook_url: str = Field("", description="Its older name.")


class VitalsVariables(Variables):
    """Ours. Where one overlaps with n8n's, it wins."""

    vitals_postgres_url: str = Field(
        "",
        repr=False,
        description="`postgresql://user:password@host:5432/n8n`, to connect as a dedicated read-only user. "
        "It takes libpq's parameters. What it leaves out comes from n8n's variables.",
    )
    vitals_sqlite_path: str = Field(
        "", description="n8n's SQLite file or its folder, where n8n's own variables do not lead to it."
    )
    vitals_redis_url: str = Field(
        "",
        repr=False,
        description="`redis://user:password@host:6379/0`, `rediss://` for TLS or `unix://`. It takes "
        "`ssl_ca_certs`, `ssl_certfile`, `ssl_keyfile` and `ssl_cert_reqs=none`. Without a database "
        "number, n8n's applies.",
    )
    vitals_n8n_urls: str = Field(
        "",
        repr=False,
        description="Comma-separated base URLs of n8n processes, to see whether they answer and are ready. "
        "A name with several addresses stands for a process at each.",
    )
    vitals_read_n8n_metrics: Flag = Field(
        False,
        description="`true` also reads their `/metrics`, for their pool, memory and CPU. Leave it off if "
        "your own Prometheus reads n8n's event-loop lag, because n8n resets that at every read.",
    )
    vitals_pgbouncer_url: str = Field(
        "", repr=False, description="PgBouncer's admin console: `postgresql://user:password@host:6432`."
    )
    vitals_read_payloads: Flag = Field(
        True, description="`false` never reads `execution_data`. Verdicts then have less evidence."
    )
    vitals_interval_seconds: float = Field(5, ge=0.1, le=60, description="Time between samples, 0.1 to 60.")

    vitals_worker_concurrency: Positive | None = Field(
        None, description="Slots of each worker. If unset: learned from full workers, and 10 until then."
    )
    vitals_main_pool_size: Positive | None = Field(
        None, description="`DB_POSTGRESDB_POOL_SIZE` of n8n's main, where it differs from the workers'."
    )
    vitals_webhook_pool_size: Positive | None = Field(
        None, description="The same for n8n's webhook processes."
    )
    vitals_min_workers: Count = Field(1, description="Lower bound of the scaling signal.")
    vitals_max_workers: Positive | None = Field(None, description="Upper bound of the scaling signal.")
    vitals_max_wait_seconds: float = Field(
        120, gt=0, description="How long a job may wait before a backlog is critical."
    )
    vitals_connection_headroom: Count = Field(
        10, description="PostgreSQL connections that the connection budget keeps free."
    )
    vitals_disk_bytes: str = Field(
        "", description="Size of the database's volume, such as `50GB` or `100GiB`, for the time until full."
    )
    vitals_config: str = Field("", description="Path of a [policy file](#the-policy-file).")

    vitals_listen: str = Field(
        "",
        description="`host:port`, `[::1]:port`, or `:port` for all IPv4 and IPv6 addresses. If unset: all "
        "addresses on `PORT` where that is set, else `127.0.0.1:10678`.",
    )
    vitals_username: str = Field("admin", description="User name for basic authentication.")
    vitals_password: str = Field(
        "", repr=False, description="Turns on basic authentication for everything but `/healthz`."
    )
    vitals_allow_anonymous: Flag = Field(
        False, description="`true` allows listening beyond loopback without a password."
    )
    vitals_allowed_hosts: str = Field(
        "",
        description="Without a password: further [host names](http.md#without-a-password) to answer to, "
        "separated by commas. `*.example.com` stands for every name in that domain.",
    )
    vitals_path_prefix: str = Field("", description="Path under which a proxy serves it, such as `/vitals`.")
    vitals_public_url: str = Field(
        "", description="Where people open the dashboard, for links in alerts and notifications."
    )
    vitals_editor_url: str = Field("", description="For links into n8n's editor.")
    vitals_name: str = Field(
        "", max_length=60, description="The deployment's name, in every page title, message and report."
    )
    vitals_notify_urls: str = Field(
        "",
        repr=False,
        description="Apprise URLs, separated by commas or spaces. Needs the `notify` extra.",
    )
    vitals_heartbeat_url: str = Field(
        "",
        repr=False,
        description="Is requested about once a minute for as long as n8n-vitals is sampling, "
        "for [a dead man's switch](notifications.md#when-n8n-vitals-itself-stops).",
    )

    vitals_data_dir: str = Field(
        "",
        description="Where history is kept. If unset: `n8n-vitals` in `$XDG_STATE_HOME` or `~/.local/state`.",
    )
    vitals_history_days: float = Field(14, ge=1, le=90, description="Days of history to keep, 1 to 90.")
    vitals_report_schedule: str = Field(
        "",
        description="When to send [the report](report.md) to `VITALS_NOTIFY_URLS`, such as "
        "`mon 08:00 Europe/Berlin` or `daily 07:30`.",
    )
    vitals_report_tag: str = Field("", description="Limits that report to the workflows with this tag.")
    vitals_report_project: str = Field("", description="Limits that report to the workflows in this project.")
