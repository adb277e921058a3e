"""Connections: n8n's pools beside the server's limit, who holds what, who blocks whom, and the budget."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from flask import Blueprint, g, render_template

from n8n_vitals.model.readings.connections import (
    Client,
    Limit,
    PoolerReading,
    ProbesReading,
    Session,
    SessionsReading,
    roles_by_address,
)
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.report import Pool
from n8n_vitals_dashboard.charts import Chart, Line, Plotter
from n8n_vitals_dashboard.context import look
from n8n_vitals_dashboard.paging import page_of

routes = Blueprint("connections", __name__)

MOST_CELLS = 200
POOLS_SHOWN = 20

POOL_FINDINGS = ("pool_exhausted", "n8n_disconnected")
SERVER_FINDINGS = ("server_connections_exhausted",)
CONCERNS = (
    *POOL_FINDINGS,
    *SERVER_FINDINGS,
    *("postgres_unreachable", "lock_contention", "idle_in_transaction", "pooler_saturated"),
    "connection_budget_exceeded",
)


@routes.get("/connections")
def page() -> str:
    moment = look()
    if moment.deployment.database_type != "postgres":
        return render_template("no_connections.html")
    sessions = moment.snapshot.reading(SessionsReading)
    limit = sessions.tightest_limit if sessions else None
    plotter = Plotter(
        moment,
        *("connections_active", "connections_idle", "connections_idle_in_transaction", "connections_unknown"),
        *("connections_n8n", "connections_others", "connections_limit"),
        *("lock_waits", "pool_busy_ratio", "pooler_clients_waiting"),
    )
    clients = sorted(sessions.clients, key=lambda client: -client.sessions) if sessions else []
    pools = sorted(moment.report.pools, key=lambda p: (not p.exhausted, p.application_name, p.client_address))
    return render_template(
        "connections.html",
        concerns=CONCERNS,
        open={finding.id: finding for finding in reversed(moment.report.findings)},
        sessions=sessions,
        limit=limit,
        usage=limit_usage(sessions, limit) if sessions and limit else None,
        pools=page_of(pools, "pools_page", POOLS_SHOWN),
        clients=page_of(clients),
        groups=session_groups(sessions) if sessions else [],
        pooler=moment.snapshot.reading(PoolerReading),
        probes=moment.snapshot.reading(ProbesReading),
        charts=_charts(plotter, has_pooler="pgbouncer" in moment.deployment.sources),
    )


@dataclass(frozen=True, slots=True)
class LimitUsage:
    """The connections under one limit, by owner, to be drawn as a square each."""

    counts: dict[str, int]
    per_cell: int

    def cells(self, owner: str) -> int:
        """Rounded so that no holder vanishes, and no square is drawn free unless it is."""
        rounding = math.floor if owner == "free" else math.ceil
        return int(rounding(self.counts[owner] / self.per_cell))


def limit_usage(sessions: SessionsReading, limit: Limit) -> LimitUsage:
    held = Counter[str]()
    for client in sessions.clients:
        in_scope = {
            "server": True,
            "database": client.database == sessions.database,
            "role": client.user == sessions.n8n_user,
        }
        held[client.owner] += client.sessions * in_scope[limit.scope]
    counts = {
        "n8n": held["n8n"],
        "other": max(0, limit.used - held["n8n"] - held["vitals"]),
        "vitals": held["vitals"],
        "free": max(0, limit.usable - limit.used),
    }
    return LimitUsage(counts, max(1, math.ceil(max(limit.usable, limit.used) / MOST_CELLS)))


@routes.app_template_global()
def process_role(client: Client | Session | Pool) -> str | None:
    snapshot = g.moment.snapshot
    roles = roles_by_address(snapshot.reading(ProbesReading), snapshot.reading(FleetReading))
    return roles.get(client.client_address) if getattr(client, "owner", "n8n") == "n8n" else None


@dataclass(frozen=True, slots=True)
class SessionGroup:
    """Sessions of one client that are doing the same thing."""

    first: Session
    """The one that has been in its transaction the longest."""
    pids: list[int]
    behind: int
    """How many sessions wait for it. A session that others wait for is a group of its own."""


def session_groups(sessions: SessionsReading) -> list[SessionGroup]:
    alike = defaultdict[tuple[object, ...], list[tuple[Session, int]]](list)
    for session, behind in _ranked(sessions):
        is_root = behind and not session.blocked_by
        doing = (session.state, session.verb, session.waits_for, bool(session.blocked_by))
        alike[_who(session), doing, session.pid if is_root else None].append((session, behind))
    return [
        SessionGroup(members[0][0], [session.pid for session, _ in members], members[0][1])
        for members in alike.values()
    ]


def _who(client: Client | Session) -> tuple[str, ...]:
    return client.user, client.application_name, client.client_address, client.database


def _ranked(sessions: SessionsReading) -> list[tuple[Session, int]]:
    """With how many listed sessions wait behind each, directly or not. The root of a lock queue is first."""
    blockers = {session.pid: session.blocked_by for session in sessions.notable}
    behind = Counter[int]()
    for pid, direct in blockers.items():
        seen, todo = {pid}, list(direct)
        while todo:
            if (blocker := todo.pop()) not in seen:
                seen.add(blocker)
                behind[blocker] += 1
                todo += blockers.get(blocker, ())
    ranked = sorted(
        sessions.notable, key=lambda s: (-behind[s.pid], not s.blocked_by, -(s.transaction_seconds or 0))
    )
    return [(session, behind[session.pid]) for session in ranked]


def _charts(plotter: Plotter, has_pooler: bool) -> list[Chart]:
    hidden = any(plotter.series.values["connections_unknown"])
    waits = [Line("lock_waits", "For a lock", "red")]
    waits += [Line("pooler_clients_waiting", "In PgBouncer", "purple", "dot")] * has_pooler
    return [
        plotter.chart(
            "states",
            "What are the sessions doing?",
            "count",
            Line("connections_active", "Active"),
            Line("connections_idle", "Idle", "teal", "dot"),
            Line("connections_idle_in_transaction", "Idle in transaction", "orange", "dashdot"),
            *[Line("connections_unknown", "State not visible", "grey", "dash")] * hidden,
        ),
        plotter.chart(
            "owners",
            "Who holds the connections?",
            "count",
            Line("connections_n8n", "n8n"),
            Line("connections_others", "Everyone else", "orange", "dot"),
            Line("connections_limit", "Limit", "grey", "dash", is_limit=True),
        ),
        plotter.chart(
            "pool",
            "How often are all connections of the busiest pool in use?",
            "ratio",
            Line("pool_busy_ratio", "Share of the time", "purple"),
        ),
        plotter.chart("waits", "How many sessions are waiting?", "count", *waits),
    ]
