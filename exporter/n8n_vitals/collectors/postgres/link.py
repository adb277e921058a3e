"""A held connection to PostgreSQL or PgBouncer, with a deadline that does not depend on the server."""

import os
import re
import socket
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import namedtuple_row

from n8n_vitals.collectors.failover import on_replica
from n8n_vitals.collectors.postgres.rights import all_grants
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.tables.base import sql_file
from n8n_vitals.model.readings import FailureKind
from n8n_vitals.settings import PostgresTarget

APPLICATION_NAME = "n8n-vitals"
CONNECT_SECONDS = 3
DEADLINE_SECONDS = 4.0

# One message, hence one implicit transaction and one round trip. We are never idle in a transaction and
# leave nothing in the session, so a pooler in transaction mode does no harm.
_PREAMBLE = (
    "SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = 2500; SET LOCAL lock_timeout = 700;"
    "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;"
    "SELECT pg_is_in_recovery() AS is_standby;"
)
# Stale statistics must not talk the planner into reading a whole table or index range.
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;"

# PgBouncer's two limits on clients, then the wordings that Supabase's pooler has had.
_POOLER_FULL = (
    "no more connections allowed|client connections exceeded|[Mm]ax client(s| connections) reached|EMAXCONN"
)
_FULL = f"too many clients|connection slots are reserved|too many connections for|{_POOLER_FULL}"
_AUTH = (
    'authentication failed|no password supplied|role ".*" (does not exist|is not permitted)|not allowed'
    "|Tenant or user not found"
)
_TLS = "certificate|private key|SSL (error|was|required)|support SSL"


def query_text(name: str) -> sql.SQL:
    return sql.SQL(sql_file(__package__, name))


class PostgresLink:
    def __init__(
        self, target: PostgresTarget, *, product: str = "PostgreSQL", senior: "PostgresLink | None" = None
    ) -> None:
        """When only one connection can be had, `senior` gets it."""
        self.target = target
        self._product = product
        self._senior = senior
        self._junior: PostgresLink | None = None
        if senior is not None:
            senior._junior = self
        self._in_use = threading.Lock()
        self._connection: psycopg.Connection[Any] | None = None
        self._socket: socket.socket | None = None
        self.shares_login = target.parameters["user"] == target.n8n_user
        self._unused = True
        self._closed = False
        self.backend_pid = 0
        """As the login announced it. A pooler makes one up."""

    def query(self, statement: sql.Composable, *, by_index: bool = False) -> list[Any]:
        """The rows, as named tuples, of a statement run in its own read-only transaction."""
        return self.command(sql.SQL(_PREAMBLE + (_BY_INDEX if by_index else "")) + statement)

    def command(self, statement: sql.Composed | sql.SQL) -> list[Any]:
        if self._connection is None and self._senior is not None:
            self._senior.connect()
        with self._in_use:
            held = self._connection is not None
            try:
                return self._execute(statement)
            except CollectionError as error:
                # A session that was ended while idle is no outage, and a new one may find the new primary.
                if not held or error.failure.kind not in ("unreachable", "replica"):
                    raise
        return self.command(statement)

    def connect(self) -> None:
        if self._connection is None:
            with self._in_use:
                self._ensure_connection()

    def close(self) -> None:
        """Returns at once, from any thread."""
        self._closed = True
        if self._in_use.acquire(blocking=False):
            self._disconnect()
            self._in_use.release()
        else:
            self._interrupt()

    def _execute(self, statement: sql.Composed | sql.SQL) -> list[Any]:
        just_logged_in = self._connection is None
        connection = self._ensure_connection()
        expired = threading.Event()
        watchdog = threading.Timer(DEADLINE_SECONDS, self._interrupt, [expired])
        watchdog.daemon = True
        watchdog.start()
        try:
            if self._unused and self.shares_login:
                connection.execute(query_text("drop_name").format(announced_pid=self.backend_pid))
            self._unused = False
            cursor = connection.execute(statement)
            is_standby = False
            while True:
                if cursor.description and cursor.description[0].name == "is_standby":
                    [[is_standby]] = cursor.fetchall()
                if not cursor.nextset():
                    break
            if is_standby:
                self._disconnect()
                raise on_replica(f"PostgreSQL at {self.target.address}", self.target.names.address)
            return cursor.fetchall()
        except psycopg.Error as error:
            if not (connection.closed or expired.is_set()):
                raise self._refused(error) from None
            self._disconnect()
            if expired.is_set() and just_logged_in:
                raise self._kept_waiting() from None
            raise self._lost(TimeoutError() if expired.is_set() else error) from None
        finally:
            watchdog.cancel()

    def _interrupt(self, expired: threading.Event | None = None) -> None:
        if expired is not None:
            expired.set()
        with suppress(OSError):
            if (duplicate := self._socket) is not None:
                duplicate.shutdown(socket.SHUT_RDWR)

    def _ensure_connection(self) -> psycopg.Connection[Any]:
        if self._connection is not None:
            return self._connection
        if self._closed:
            raise CollectionError("error", "n8n-vitals is shutting down.", disconnected=True)
        try:
            connection = self._open()
        except (psycopg.Error, OSError, UnicodeError) as error:
            failure = self._lost(error)
            if self._junior is None or not re.search(_FULL, str(error)):
                raise failure from None
            if (taken := self._junior._surrender()) is None:
                raise failure from None
            connection = taken
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        self.backend_pid = connection.info.backend_pid
        self._connection, self._unused = connection, True
        return connection

    def _open(self) -> psycopg.Connection[Any]:
        with _tls_files(self.target) as files:
            parameters: dict[str, Any] = {
                "keepalives_idle": 30,
                "target_session_attrs": "primary" if "," in self.target.parameters["host"] else "any",
                **self.target.parameters,
                **files,
                "application_name": APPLICATION_NAME,
                "connect_timeout": CONNECT_SECONDS,
                "client_encoding": "UTF8",
            }
            return psycopg.connect(
                autocommit=True, prepare_threshold=None, row_factory=namedtuple_row, **parameters
            )

    def _surrender(self) -> psycopg.Connection[Any] | None:
        if not self._in_use.acquire(timeout=1):
            return None
        connection, self._connection = self._connection, None
        self._disconnect()
        self._in_use.release()
        return connection

    def _disconnect(self) -> None:
        for resource in (self._connection, self._socket):
            if resource is not None:
                resource.close()
        self._connection = self._socket = None

    def _reason(self, error: Exception) -> str:
        reason = re.sub(r".*(failed|FATAL):\s+", "", (str(error).splitlines() or [""])[0])[:200].rstrip(".")
        password = self.target.parameters.get("password", "")
        # A password that is also the user's or the database's name would be given away by hiding it.
        public = {self.target.parameters[name] for name in ("user", "dbname", "host")}
        return reason.replace(password, "***") if len(password) > 3 and password not in public else reason

    def _lost(self, error: Exception) -> CollectionError:
        """libpq gives no SQLSTATE for a failed login, so this goes by the text."""
        names, text, reason = self.target.names, str(error), self._reason(error)
        server = f"{self._product} at {self.target.address}"
        kind: FailureKind
        if isinstance(error, TimeoutError | psycopg.errors.ConnectionTimeout):
            kind, message = "timeout", f"{server} did not answer in time. Check {names.address}."
        elif not self.shares_login and "too many connections for role" in text:
            kind, message = "denied", f"{server}: {reason}. Each n8n-vitals needs 2 of its CONNECTION LIMIT."
        elif re.search(_POOLER_FULL, text):
            advice = "That is a pooler's limit: raise it there, or open fewer connections through it."
            kind, message = "full", f"{server} refuses new connections: {reason}. {advice}"
        elif re.search(_FULL, text):
            kind, message = "full", f"{server} refuses new connections: {reason}."
        elif "pg_hba.conf" in text:
            kind, message = "auth", f"{server}: {reason}. Check pg_hba.conf and {names.tls}."
        elif re.search('database ".*" does not exist|no such database', text):
            kind, message = "missing", f"{server}: {reason}. Check {names.database}."
        elif "permission denied for database" in text:
            advice = f"Check {names.credentials}, or run this in that database: {all_grants(self.target)}"
            kind, message = "denied", f"{server}: {reason}. {advice}"
        elif re.search(_AUTH, text):
            kind, message = "auth", f"{server} rejected the login. Check {names.credentials}."
        elif isinstance(error, OSError) or re.search(_TLS, text):
            kind, message = "unreachable", f"TLS to {server} failed: {reason}. Check {names.tls}."
        else:
            kind, message = "unreachable", f"Cannot reach {server}: {reason}. Check {names.address}."
        return CollectionError(kind, message, disconnected=True)

    def _kept_waiting(self) -> CollectionError:
        """Not a timeout, which would say that the server is gone: a saturated pooler behaves just so."""
        message = (
            f"{self._product} at {self.target.address} accepts the login but answers no query. If that is a "
            "pooler, it has no server connection free: point VITALS_POSTGRES_URL at PostgreSQL itself."
        )
        return CollectionError("slow", message, disconnected=True)

    def _refused(self, error: psycopg.Error) -> CollectionError:
        state = error.sqlstate or ""
        if state in ("55P03", "40P01"):
            return CollectionError(
                "locked", "Another session holds a lock that keeps n8n's tables from being read."
            )
        if state == "57014":
            return CollectionError(
                "slow", f"{self._product} cancelled a query that normally takes milliseconds."
            )
        if state == "42501":
            return CollectionError(
                "denied", f"{self._product}: {self._reason(error)}. Run deploy/grants.sql."
            )
        if state in ("42P01", "42703", "3F000"):
            advice = "Check DB_POSTGRESDB_SCHEMA and DB_TABLE_PREFIX"
            return CollectionError("missing", f"{self._product}: {self._reason(error)}. {advice}.")
        # The text of a data exception quotes the data.
        detail = f"SQLSTATE {state}" if state.startswith("22") else self._reason(error)
        return CollectionError("error", f"{self._product} refused a query: {detail}.")


@contextmanager
def _tls_files(target: PostgresTarget) -> Iterator[dict[str, str]]:
    """n8n takes PEM text and libpq takes files. These exist only during the login."""
    texts = {"sslcert": target.cert_pem, "sslkey": target.key_pem}
    if target.parameters["sslmode"].startswith("verify") and "sslrootcert" not in target.parameters:
        bundles = filter(None, (ssl.get_default_verify_paths().cafile, target.extra_ca_file))
        texts["sslrootcert"] = target.ca_pem or "\n".join(Path(path).read_text("latin-1") for path in bundles)
    if not any(texts.values()):
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="n8n-vitals-") as folder:
        paths = {keyword: Path(folder, keyword) for keyword, text in texts.items() if text}
        for keyword, path in paths.items():
            path.touch(mode=0o600)
            path.write_text(texts[keyword] or "", encoding="utf-8")
        yield {keyword: str(path) for keyword, path in paths.items()}
