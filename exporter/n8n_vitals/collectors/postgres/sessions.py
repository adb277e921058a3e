"""Who is connected to PostgreSQL and doing what. Reads only views that no table lock blocks."""

import random
import re
import time
from collections import Counter, defaultdict
from typing import Any, Literal, NamedTuple

from psycopg import sql

from n8n_vitals.collectors.failover import Failovers
from n8n_vitals.collectors.postgres.link import APPLICATION_NAME, PostgresLink, query_text
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.connections import Client, Limit, Listener, Session, SessionsReading

EXTRA_LOOKS = 8
LOOK_PAUSE_SECONDS = (0.06, 0.1)
LOOKS_BUDGET_SECONDS = 1.5
BUSY_SECONDS = 0.3
"""A client that left a session unused for longer is not short of connections."""

MAX_CLIENTS = 200
MAX_NOTABLE = 40
MAX_LOCK_WAITERS = 50
MAX_TURNAROUNDS = 40
NOTABLE_SECONDS = 5.0

_TOOLS = re.compile(
    "psql$|pg_dump|pg_restore|pg_repack|vacuumdb|reindexdb|pgbench|pgcli|pgAdmin|DBeaver|DataGrip|TablePlus"
)
"""People borrow n8n's login for these, and they name themselves."""

Owner = Literal["n8n", "other", "vitals"]


class ClientKey(NamedTuple):
    user: str
    application_name: str
    client_address: str
    database: str
    listener: Listener | None


class SessionsCollector:
    name = "sessions"

    def __init__(self, link: PostgresLink, interval_seconds: float) -> None:
        self._link = link
        self._failovers = Failovers()
        self._looks_budget_seconds = min(LOOKS_BUDGET_SECONDS, interval_seconds / 2)

    def collect(self, gaps: list[Gap]) -> SessionsReading:
        target = self._link.target
        [server] = self._link.query(
            query_text("server").format(
                n8n_user=target.n8n_user,
                shares_login=self._link.shares_login,
                schema=target.schema,
                table=target.table_prefix + "execution_entity",
            )
        )
        backends = self._link.query(query_text("sessions"))
        sessions = [row for row in backends if row.is_client]
        hidden = [row for row in sessions if row.state == "unknown"]
        if hidden and not server.sees_all:
            remedy = f"GRANT pg_monitor TO {sql.Identifier(server.role).as_string()};"
            gaps.append(
                Gap("pg_monitor", "The state and address of other roles' sessions are hidden.", remedy)
            )
        if not server.tracks_states:
            message = "PostgreSQL does not record what its sessions are doing."
            gaps.append(Gap("pg_track_activities", message, "Set track_activities = on in PostgreSQL."))
        waits = {}
        if hidden or any(row.waits_for_lock for row in backends):
            rows = self._link.query(query_text("lock_waits").format(limit=MAX_LOCK_WAITERS))
            waits = {row.pid: row for row in rows}

        by_client: defaultdict[ClientKey, list[Any]] = defaultdict(list)
        for row in sessions:
            by_client[_key(row)].append(row)
        pools = {key: rows for key, rows in by_client.items() if _is_n8n(key, server)}
        looks = self._looks(server, pools, {row.pid for row in sessions if row.listener})
        clients = [_client(key, rows, server, waits, looks.get(key, [])) for key, rows in by_client.items()]
        clients.sort(key=lambda c: (c.owner != "n8n", -c.sessions, c.client_address, c.application_name))
        longest: dict[str, float] = {}
        for row in sessions:
            if row.state_seconds is not None and row.application_name != APPLICATION_NAME:
                longest[row.state] = max(longest.get(row.state, 0.0), row.state_seconds)
        return SessionsReading(
            max_connections=server.max_connections,
            limits=_limits(server, sessions),
            clients=_capped(clients),
            longest_seconds=longest,
            notable=_notable(backends, server, waits),
            states_visible=server.tracks_states and (server.sees_all or server.sees_n8n),
            n8n_user=server.n8n_user,
            n8n_user_guessed=server.n8n_user_guessed,
            database=server.database,
            via_pooler=server.pid != self._link.backend_pid,
            failed_over=self._failovers.happened(server.started, server.uptime_seconds),
        )

    def _looks(
        self, server: Any, first: dict[ClientKey, list[Any]], listeners: set[int]
    ) -> dict[ClientKey, list[list[Any]]]:
        """n8n's sessions by client: the first look, and more of them when some pool might be exhausted."""
        looks = {key: [rows] for key, rows in first.items() if all(r.state != "unknown" for r in rows)}
        if not any(all(_unused_seconds(row) < BUSY_SECONDS for row in rows) for [rows] in looks.values()):
            return looks
        deadline = time.monotonic() + self._looks_budget_seconds
        for _ in range(EXTRA_LOOKS):
            if time.monotonic() > deadline:
                break
            time.sleep(random.uniform(*LOOK_PAUSE_SECONDS))
            look = defaultdict(list)
            for row in self._link.query(query_text("quick_look").format(n8n_user=server.n8n_user)):
                if row.pid not in listeners:
                    look[_key(row)].append(row)
            for key in looks.keys() & look.keys():
                looks[key].append(look[key])
        return looks


def _key(row: Any) -> ClientKey:
    return ClientKey(row.user, row.application_name, row.client_address, row.database, row.listener)


def _is_n8n(key: ClientKey, server: Any) -> bool:
    return _owner(key, server) == "n8n"


def _owner(key: ClientKey, server: Any) -> Owner:
    user, application_name, _, database, listener = key
    if application_name == APPLICATION_NAME:
        return "vitals"
    ours = (user, database) == (server.n8n_user, server.database) and not _TOOLS.match(application_name)
    # A trigger node may borrow n8n's login, but its sessions are no part of n8n's pool.
    return "n8n" if ours and not listener else "other"


def _unused_seconds(row: Any) -> float:
    return row.state_seconds or 0.0 if row.state.startswith("idle") else 0.0


def _client(
    key: ClientKey, rows: list[Any], server: Any, waits: dict[int, Any], looks: list[list[Any]]
) -> Client:
    visible = [row for row in rows if row.state != "unknown"]
    in_transaction = [row for look in looks for row in look if row.state == "idle in transaction"]
    step = len(in_transaction) // MAX_TURNAROUNDS + 1
    return Client(
        *key[:4],
        owner=_owner(key, server),
        sessions=len(rows),
        states=dict(Counter(row.state for row in rows)),
        lock_waits=sum(bool(row.waits_for_lock) or row.pid in waits for row in rows),
        quiet_seconds=min(map(_unused_seconds, visible), default=None),
        idle_seconds=tuple(max(map(_unused_seconds, look)) for look in looks),
        turnaround_seconds=tuple(map(_unused_seconds, in_transaction[::step])),
        listener=key.listener,
        oldest_seconds=max((row.age_seconds for row in rows if row.age_seconds is not None), default=None),
    )


def _capped(clients: list[Client]) -> tuple[Client, ...]:
    """The smallest are added up under one nameless client for each owner, so that totals hold."""
    kept, rest = clients[:MAX_CLIENTS], clients[MAX_CLIENTS:]
    for owner in sorted({client.owner for client in rest}):
        group = [client for client in rest if client.owner == owner]
        states = sum((Counter(client.states) for client in group), Counter[str]())
        lock_waits = sum(client.lock_waits for client in group)
        kept.append(Client(owner=owner, sessions=states.total(), states=dict(states), lock_waits=lock_waits))
    return tuple(kept)


def _limits(server: Any, sessions: list[Any]) -> tuple[Limit, ...]:
    limits = [Limit("server", server.max_connections - server.reserved, len(sessions))]
    if server.database_limit is not None:
        limits.append(
            Limit("database", server.database_limit, sum(r.database == server.database for r in sessions))
        )
    if server.role_limit is not None:
        limits.append(Limit("role", server.role_limit, sum(r.user == server.n8n_user for r in sessions)))
    return tuple(limits)


def _notable(backends: list[Any], server: Any, waits: dict[int, Any]) -> tuple[Session, ...]:
    blockers = {pid for wait in waits.values() for pid in wait.blocked_by}

    def age(row: Any) -> float:
        return row.transaction_seconds or (row.state == "active" and row.state_seconds) or 0.0

    def rank(row: Any) -> tuple[bool, bool, float]:
        """Those at the head of a chain of waits come before those that are themselves blocked."""
        return row.pid not in blockers, (row.pid in waits) == (row.pid in blockers), -age(row)

    chosen = [
        row
        for row in backends
        if row.pid in blockers or row.pid in waits or (row.is_client and age(row) > NOTABLE_SECONDS)
    ]
    return tuple(
        Session(
            row.pid,
            *_key(row)[:4],
            owner=_owner(_key(row), server),
            state=row.state,
            state_seconds=row.state_seconds,
            transaction_seconds=row.transaction_seconds,
            blocked_by=tuple(dict.fromkeys(waits[row.pid].blocked_by)) if row.pid in waits else (),
            waits_for=waits[row.pid].table_name if row.pid in waits else None,
            holds_snapshot=row.holds_snapshot,
            verb=row.verb,
        )
        for row in sorted(chosen, key=rank)[:MAX_NOTABLE]
    )
