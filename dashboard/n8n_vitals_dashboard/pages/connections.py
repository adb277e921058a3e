"""Connections: n8n's pools beside the server's limit, who holds what, who blocks whom, and the budget."""

import math
from collections import Counter
from dataclasses import dataclass

from flask import Blueprint, render_template

from n8n_vitals.diagnosis.evidence.connections import tightest_limit
from n8n_vitals.model.readings.connections import (
    Limit,
    PoolerReading,
    ProbesReading,
    Session,
    SessionsReading,
)
from n8n_vitals_dashboard.charts import Chart, Line, Plotter
from n8n_vitals_dashboard.context import look

routes = Blueprint("connections", __name__)

MOST_CELLS = 200
ROWS_SHOWN = 50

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
    sessions = moment.snapshot.reading(SessionsReading)
    limit = tightest_limit(sessions) if sessions else None
    plotter = Plotter(
        moment,
        *("connections_active", "connections_idle", "connections_idle_in_transaction", "connections_unknown"),
        *("connections_n8n", "connections_others", "connections_limit"),
        *("lock_waits", "pool_busy_ratio", "pooler_clients_waiting"),
    )
    clients = sorted(sessions.clients, key=lambda client: -client.sessions) if sessions else []
    return render_template(
        "connections.html",
        concerns=CONCERNS,
        open={finding.id: finding for finding in reversed(moment.report.findings)},
        sessions=sessions,
        limit=limit,
        seats=seats(sessions, limit) if sessions and limit else None,
        pools=sorted(
            moment.report.pools, key=lambda p: (not p.exhausted, p.application_name, p.client_address)
        ),
        clients=clients[:ROWS_SHOWN],
        clients_left_out=clients[ROWS_SHOWN:],
        notable=notable(sessions) if sessions else [],
        pooler=moment.snapshot.reading(PoolerReading),
        probes=moment.snapshot.reading(ProbesReading),
        charts=_charts(plotter, has_pooler="pgbouncer" in moment.deployment.sources),
    )


@dataclass(frozen=True, slots=True)
class Seats:
    """The connections under one limit, by owner, to be drawn as a square each."""

    counts: dict[str, int]
    per_cell: int

    def cells(self, owner: str) -> int:
        """Rounded so that no holder vanishes, and no square is drawn free unless it is."""
        rounding = math.floor if owner == "free" else math.ceil
        return int(rounding(self.counts[owner] / self.per_cell))


def seats(sessions: SessionsReading, limit: Limit) -> Seats:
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
    return Seats(counts, max(1, math.ceil(max(limit.usable, limit.used) / MOST_CELLS)))


def notable(sessions: SessionsReading) -> list[tuple[Session, int]]:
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
    waits = [Line("lock_waits", "On a lock", "red")]
    waits += [Line("pooler_clients_waiting", "In PgBouncer", "purple", "dot")] * has_pooler
    return [
        plotter.chart(
            "states",
            "What are the sessions doing?",
            "count",
            Line("connections_active", "Active"),
            Line("connections_idle", "Idle", "teal", "dot"),
            Line("connections_idle_in_transaction", "Idle in transaction", "orange", "dashdot"),
            *[Line("connections_unknown", "Hidden from us", "grey", "dash")] * hidden,
        ),
        plotter.chart(
            "owners",
            "Whose are they?",
            "count",
            Line("connections_n8n", "n8n"),
            Line("connections_others", "Everything else", "orange", "dot"),
            Line("connections_limit", "Limit", "grey", "dash", is_limit=True),
        ),
        plotter.chart(
            "pool",
            "How often does the busiest pool have no connection free?",
            "ratio",
            Line("pool_busy_ratio", "Share of the time", "purple"),
        ),
        plotter.chart("waits", "How many sessions are kept waiting?", "count", *waits),
    ]
