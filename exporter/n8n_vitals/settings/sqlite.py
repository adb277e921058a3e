"""Whether n8n runs on SQLite, and where its file is."""

import os
from dataclasses import dataclass
from pathlib import Path

from n8n_vitals.settings.errors import NothingToWatchError, SettingsError
from n8n_vitals.settings.files import expand_home
from n8n_vitals.settings.variables import N8nVariables, VitalsVariables


@dataclass(frozen=True, slots=True)
class SqliteTarget:
    path: Path
    """Absolute. The file need not exist yet."""
    table_prefix: str = ""


def sqlite_target(n8n: N8nVariables, vitals: VitalsVariables, home: str) -> SqliteTarget | None:
    """None when n8n runs on PostgreSQL. `home` is the folder that n8n uses by default."""
    if vitals.vitals_sqlite_path and vitals.vitals_postgres_url:
        raise SettingsError("Set VITALS_SQLITE_PATH or VITALS_POSTGRES_URL, not both: n8n has one database")
    if vitals.vitals_sqlite_path:
        path = expand_home(vitals.vitals_sqlite_path, "VITALS_SQLITE_PATH").absolute()
        is_folder = os.path.isdir(path) or vitals.vitals_sqlite_path.endswith("/")  # noqa: PTH112
        file = path / Path(n8n.db_sqlite_database).name if is_folder else path
        return SqliteTarget(file, n8n.db_table_prefix)
    if vitals.vitals_postgres_url or n8n.db_type == "postgresdb":
        return None
    if n8n.db_type not in (None, "sqlite"):
        raise SettingsError("DB_TYPE must be postgresdb or sqlite: n8n-vitals can watch no other database")
    # Without DB_TYPE, settings that are of no use with SQLite mean that it was left out of our environment.
    queued = n8n.executions_mode == "queue" or (
        n8n.executions_mode is None and (vitals.vitals_redis_url or n8n.given("QUEUE_BULL_"))
    )
    if n8n.db_type is None and (queued or n8n.given("DB_POSTGRESDB_")):
        return None

    folder = expand_home(n8n.n8n_user_folder or home, "N8N_USER_FOLDER").absolute()
    path = folder / ".n8n" / n8n.db_sqlite_database
    # Path.exists raises for a folder that we may not enter.
    if not n8n.given("DB_TYPE", "DB_SQLITE_", "N8N_USER_FOLDER") and not os.path.exists(path):  # noqa: PTH110
        raise NothingToWatchError(
            f"Found no n8n to watch: no database is set, and n8n's default SQLite file is not at {path}. "
            "If n8n runs in Docker Compose, run `n8n-vitals init` once in the project's folder, and after "
            "that run this command there, or in the container with `docker compose exec`. "
            "If it runs on SQLite, set VITALS_SQLITE_PATH. If it runs on PostgreSQL, pass its variables "
            "with --env-file, or set VITALS_POSTGRES_URL and, in queue mode, VITALS_REDIS_URL"
        )
    return SqliteTarget(path, n8n.db_table_prefix)
