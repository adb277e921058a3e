"""n8n's real tables without the wait: each release migrates an empty database once, and the dump is kept."""

import re
from collections.abc import Callable

from lab import install
from lab.n8n_process import N8nProcess
from lab.servers import N8N_USER, Postgres


def load_n8n_schema(
    postgres: Postgres,
    version: str = install.DEFAULT_N8N,
    *,
    database: str = "n8n",
    schema: str = "public",
    table_prefix: str = "",
) -> None:
    """Loads what that n8n's own migrations create. Only the first call ever has to run n8n."""
    postgres.psql(migrated_dump(version, schema, table_prefix), "-1", database=database, user=N8N_USER)


def migrated_dump(version: str, schema: str = "public", table_prefix: str = "") -> str:
    """SQL for the database as it is after main's first start: no owner, no workflows, no executions."""

    def migrate() -> str:
        naming = {"DB_POSTGRESDB_SCHEMA": schema, "DB_TABLE_PREFIX": table_prefix}
        with Postgres() as postgres:
            with N8nProcess(version, "main", postgres.env() | naming) as main:
                main.stop()
            return postgres.dump()

    return cached_dump(f"{version}-{schema}-{table_prefix or 'plain'}", migrate)


def cached_dump(name: str, make: Callable[[], str]) -> str:
    path = install.HOME / "dumps" / f"{name}.sql"
    with install.locked(path.with_suffix(".lock"), f"waiting for the database {name}"):
        if not path.exists():
            install.say(f"letting n8n set up the database {name} (once)")
            # pg_dump 17 writes a setting that older servers reject.
            partial = path.with_suffix(".partial")
            partial.write_text(re.sub(r"^SET transaction_timeout.*\n", "", make(), flags=re.MULTILINE))
            partial.replace(path)
    return path.read_text()
