"""Real PostgreSQL, Redis and PgBouncer servers on free loopback ports, each a context manager."""

import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, LiteralString, Self, cast
from urllib.parse import quote

import psycopg
import redis
from psycopg import sql

from lab import install
from lab.processes import (
    Process,
    as_unprivileged,
    free_port,
    give_to_unprivileged,
    port_is_open,
    scratch_folder,
)

MARKER = "s3cr3tmark3r"
"""Planted in every password, URL, header and body in the lab, so that a leak of any of them can be found."""

N8N_USER = "n8n"
N8N_PASSWORD = f"n8n-{MARKER}"
ADMIN_PASSWORD = f"admin-{MARKER}"


class Server:
    """Keeps its port and its files across `stop` and `start`."""

    host = "127.0.0.1"
    _stop_signal = signal.SIGTERM

    def __init__(self, name: str, *, unprivileged: bool = False) -> None:
        self.port = free_port()
        self.folder = scratch_folder(name, unprivileged=unprivileged)
        self.log = self.folder / "log"
        self._process: Process | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def process(self) -> Process:
        assert self._process is not None, "never started"
        return self._process

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    def start(self, *, wait: bool = True) -> None:
        """Starts it unless it is running."""
        if not self.running:
            self._process = self._spawn()
        if wait:
            self.process.wait_until(self._ready, timeout=240)

    def stop(self) -> None:
        if self.running:
            self.process.stop(self._stop_signal)

    def kill(self) -> None:
        """Ends it at once, as a crash would."""
        if self.running:
            self.process.kill()

    def freeze(self) -> None:
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self) -> Process:
        raise NotImplementedError

    def _ready(self) -> bool:
        return port_is_open(self.port)


class Postgres(Server):
    """Has the superuser `postgres`, and a database `n8n` owned by the ordinary role `n8n`.

    TCP needs a password; the Unix socket, in `folder`, does not. `settings` apply from the next start.
    """

    _stop_signal = signal.SIGINT  # A fast shutdown; SIGTERM would wait for clients to leave.

    def __init__(
        self, version: int = install.DEFAULT_POSTGRES, settings: Mapping[str, object] | None = None
    ) -> None:
        super().__init__("postgres", unprivileged=True)
        self.bin = install.conda(f"postgresql={version}")
        self.settings = {"fsync": "off", "shared_buffers": "64MB", **(settings or {})}
        self._data = self.folder / "data"

    def start(self, *, wait: bool = True) -> None:
        first = not self._data.exists()
        if first:
            self._initdb()
        super().start(wait=wait or first)
        if first:
            self.execute(f"ALTER ROLE postgres PASSWORD '{ADMIN_PASSWORD}'", database="postgres")
            self.execute(f"CREATE ROLE {N8N_USER} LOGIN PASSWORD '{N8N_PASSWORD}'", database="postgres")
            self.create_database("n8n")

    def url(self, user: str = N8N_USER, password: str = N8N_PASSWORD, database: str = "n8n") -> str:
        return f"postgresql://{user}:{quote(password, safe='')}@{self.host}:{self.port}/{database}"

    def env(self, database: str = "n8n") -> dict[str, str]:
        """The variables that point n8n at this server."""
        return {
            "DB_TYPE": "postgresdb",
            "DB_POSTGRESDB_HOST": self.host,
            "DB_POSTGRESDB_PORT": str(self.port),
            "DB_POSTGRESDB_DATABASE": database,
            "DB_POSTGRESDB_USER": N8N_USER,
            "DB_POSTGRESDB_PASSWORD": N8N_PASSWORD,
        }

    def connect(
        self, database: str = "n8n", user: str = "postgres", **options: Any
    ) -> psycopg.Connection[Any]:
        """An autocommit connection over the socket, as any role."""
        options = {"autocommit": True, "connect_timeout": 30, **options}
        return psycopg.connect(host=str(self.folder), port=self.port, dbname=database, user=user, **options)

    def execute(
        self, statement: str | sql.Composed, parameters: Any = None, *, database: str = "n8n"
    ) -> list[tuple[Any, ...]]:
        """Runs SQL as the superuser and returns its rows, if any."""
        with self.connect(database) as connection:
            cursor = connection.execute(cast(LiteralString, statement), parameters)
            return [] if cursor.description is None else cursor.fetchall()

    def psql(self, script: str, *arguments: str, database: str = "n8n", user: str = "postgres") -> str:
        """Runs a script through psql, stopping at the first error."""
        return self._client("psql", database, user, "-qX", "-vON_ERROR_STOP=1", *arguments, script=script)

    def dump(self, *arguments: str, database: str = "n8n") -> str:
        return self._client("pg_dump", database, "postgres", "--no-owner", "--no-privileges", *arguments)

    def create_database(self, name: str, template: str = "template1") -> None:
        """A new database owned by `n8n`, in place of any of that name."""
        names = sql.Identifier(name), sql.Identifier(template)
        for statement in (
            "DROP DATABASE IF EXISTS {} WITH (FORCE)",
            "CREATE DATABASE {} OWNER n8n TEMPLATE {}",
        ):
            self.execute(sql.SQL(statement).format(*names), database="postgres")

    def add_file(self, name: str, text: str) -> Path:
        """A file that only the server can read, such as a TLS key."""
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o600)
        give_to_unprivileged(path)
        return path

    def _client(self, name: str, database: str, user: str, *arguments: str, script: str = "") -> str:
        program = install.conda(f"postgresql={install.DEFAULT_POSTGRES}") / name
        done = subprocess.run(
            [program, "-h", self.folder, "-p", str(self.port), "-U", user, "-d", database, *arguments],
            input=script,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"{name} failed: {done.stderr}")
        return done.stdout

    def _initdb(self) -> None:
        options = ["--auth-local=trust", "--auth-host=scram-sha-256", "--no-sync", "--no-locale", "-EUTF8"]
        subprocess.run(
            [self.bin / "initdb", "-D", self._data, "-U", "postgres", *options],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
            **as_unprivileged(),
        )
        with (self._data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all 127.0.0.0/8 scram-sha-256\n")

    def _spawn(self) -> Process:
        place = {"port": self.port, "listen_addresses": self.host, "unix_socket_directories": self.folder}
        options = [f"--{name}={value}" for name, value in (place | self.settings).items()]
        # After SIGKILL its shared memory would stay allocated; SIGQUIT is as abrupt, and frees it.
        command = [str(self.bin / "postgres"), "-D", str(self._data), *options]
        return Process(command, self.log, unprivileged=True, abort_signal=signal.SIGQUIT)

    def _ready(self) -> bool:
        try:
            self.connect("postgres").close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(Server):
    """Saves nothing to disk unless `arguments`, which go to redis-server as they are, say so."""

    def __init__(
        self, arguments: Sequence[str] = (), *, password: str | None = None, valkey: bool = False
    ) -> None:
        super().__init__("redis")
        name = "valkey-server" if valkey else "redis-server"
        self.program = install.conda(name) / name
        self.password = password
        self.arguments = list(arguments)

    def url(self, user: str = "", password: str | None = None, db: int = 0) -> str:
        password = password or self.password
        login = f"{user}:{quote(password, safe='')}@" if password else ""
        return f"redis://{login}{self.host}:{self.port}/{db}"

    def env(self) -> dict[str, str]:
        """The variables that point n8n at this server."""
        login = {"QUEUE_BULL_REDIS_PASSWORD": self.password} if self.password else {}
        place = {"QUEUE_BULL_REDIS_HOST": self.host, "QUEUE_BULL_REDIS_PORT": str(self.port)}
        return {"EXECUTIONS_MODE": "queue", **place, **login}

    def client(self, db: int = 0) -> redis.Redis:
        return redis.Redis(self.host, self.port, db, self.password, socket_timeout=30, decode_responses=True)

    def _spawn(self) -> Process:
        login = ["--requirepass", self.password] if self.password else []
        place = ["--bind", self.host, "--port", str(self.port), "--dir", str(self.folder)]
        return Process([self.program, *place, "--save", "", *login, *self.arguments], self.log)


class PgBouncer(Server):
    """In transaction mode before every database of `postgres`. All of `users` may read its console."""

    def __init__(
        self,
        postgres: Postgres,
        settings: Mapping[str, object] | None = None,
        users: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__("pgbouncer", unprivileged=True)
        self.postgres = postgres
        self.target_port = postgres.port
        self.settings = dict(settings or {})
        self.users = {N8N_USER: N8N_PASSWORD, "postgres": ADMIN_PASSWORD, **(users or {})}

    def url(self, user: str = N8N_USER, database: str = "n8n") -> str:
        """The console is the database `pgbouncer`."""
        return f"postgresql://{user}:{quote(self.users[user], safe='')}@{self.host}:{self.port}/{database}"

    def env(self, database: str = "n8n") -> dict[str, str]:
        return self.postgres.env(database) | {"DB_POSTGRESDB_PORT": str(self.port)}

    def command(self, statement: LiteralString) -> None:
        """Runs a console command, such as `SET default_pool_size = 20`."""
        with psycopg.connect(self.url("postgres", "pgbouncer"), autocommit=True) as console:
            console.execute(statement)

    def _spawn(self) -> Process:
        users = self.folder / "users.txt"
        users.write_text("".join(f'"{user}" "{password}"\n' for user, password in self.users.items()))
        settings = {
            "listen_addr": self.host,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": users,
            "admin_users": "postgres",
            "stats_users": ",".join(self.users),
            "pool_mode": "transaction",
            "ignore_startup_parameters": "statement_timeout,extra_float_digits",
            **self.settings,
        }
        config = self.folder / "pgbouncer.ini"
        config.write_text(
            f"[databases]\n* = host={self.postgres.host} port={self.target_port}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        for path in (users, config):
            give_to_unprivileged(path)
        return Process([install.program("pgbouncer"), config], self.log, unprivileged=True)
