"""PostgreSQL's connection limits: reached now, or within the fleet's reach."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import client_subject, identifier, sessions_of, who
from n8n_vitals.diagnosis.measures.connections import largest_pool, n8n_clients, tightest_limit
from n8n_vitals.diagnosis.rules.base import need, need_sessions, present
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.readings.connections import Client, Limit, SessionsReading
from n8n_vitals.model.report import Budget, Evidence, Finding
from n8n_vitals.model.units import counted

NEAR = 0.85

WORSE = "A larger DB_POSTGRESDB_POOL_SIZE or more workers ask for yet more connections, and make it worse."
LIST_HOLDERS = (
    "SELECT usename, application_name, client_addr, state, count(*) FROM pg_stat_activity "
    "WHERE backend_type = 'client backend' GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC;"
)
PGBOUNCER = (
    "PgBouncer lets many processes share few connections. In transaction mode n8n's per-connection SET "
    "commands are lost, so set search_path and statement_timeout on its role."
)


def _refused(scene: Scene) -> bool:
    failures = scene.failures("sessions")[:1] + scene.failures("executions")[:1]
    return any(failure.kind == "full" for failure in failures)


def is_full(scene: Scene) -> bool:
    """Pools close and reopen connections all the time, so one free place is no relief."""
    limits = [tightest_limit(reading) for reading in scene.recent(SessionsReading, 12)]
    return _refused(scene) or any(limit and limit.used >= limit.usable - 1 for limit in limits)


def server_connections_exhausted(scene: Scene) -> Iterator[Suspicion]:
    if scene.sessions is None and _refused(scene):
        yield _turned_away(scene)
        return
    reading = need_sessions(scene)
    limit = need(tightest_limit(reading), "PostgreSQL's limits cannot be read")
    near = NEAR - 0.05 if scene.open_finding("server_connections_exhausted") else NEAR
    if limit.used < near * limit.usable and not _refused(scene):
        return
    full = is_full(scene)
    holders = sorted((c for c in reading.clients if _counts(c, limit, reading)), key=lambda c: -c.sessions)
    processes = n8n_clients(reading)
    own = sum(client.sessions for client in holders if client in processes)
    strangers = [client for client in holders if client not in processes and client.owner != "vitals"]
    n8n_fills = own >= limit.used / 2 or not strangers
    top = next(iter(holders if n8n_fills else strangers), None)
    named = top and (not n8n_fills or (top.application_name and top.sessions >= limit.used / 2))
    holder = f"{who(top)} holds {top.sessions}" if top and named else f"n8n itself holds {own}"
    place = {"server": "PostgreSQL", "database": f"The database {reading.database}"}.get(
        limit.scope, f"The role {reading.n8n_user}"
    )
    state = "is out of connections" if full else "is nearly out of connections"
    finding = Finding(
        id="server_connections_exhausted",
        severity="critical" if full else "warning",
        summary=f"{place} {state}: {limit.used} of {limit.usable} are in use, and {holder}",
        subject=client_subject(top) if top else {},
        evidence=(
            Evidence(
                f"{limit.used} of the {limit.scope}'s {limit.usable} usable connections are taken, {own} "
                "by n8n",
                "used_ratio",
                limit.used / max(1, limit.usable),
                "ratio",
            ),
            *(_holder(client) for client in holders[:3]),
        ),
        do=(
            *(_shrink_n8n(scene, own) if n8n_fills or top is None else _shrink_other(scene, top)),
            _raise_limit(limit),
        ),
        avoid=(WORSE, "A restarted n8n process gives up its connections, and may not get them back."),
        commands=present(
            LIST_HOLDERS,
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {sessions_of(top)} AND state "
            "= 'idle';"
            if top and not n8n_fills
            else None,
            f"ALTER ROLE {identifier(top.user)} CONNECTION LIMIT {max(1, limit.usable // 4)};"
            if top and not n8n_fills and top.user != reading.n8n_user
            else None,
        ),
    )
    yield Suspicion(finding, "database" if full else None, confirm_seconds=9)


def _counts(client: Client, limit: Limit, reading: SessionsReading) -> bool:
    if limit.scope == "database":
        return client.database == reading.database
    return limit.scope == "server" or client.user == reading.n8n_user


def _holder(client: Client) -> Evidence:
    states = ", ".join(
        f"{count} {state}" for state, count in sorted(client.states.items(), key=lambda s: -s[1])
    )
    return Evidence(
        f"{who(client)} holds {client.sessions} ({states})", "client_connections", client.sessions
    )


def _shrink_other(scene: Scene, top: Client) -> list[str]:
    clients = scene.sessions.clients if scene.sessions else ()
    beside_n8n = top.client_address in {c.client_address for c in clients if c.owner == "n8n"}
    steps = [f"Close the idle connections of {who(top)}, and cap its pool or its role."]
    if beside_n8n and not top.application_name:
        steps.append(
            "They come from an address of n8n's, so they may be a workflow's own Postgres node: lower "
            "Maximum Number of Connections in its credential, which applies to each worker."
        )
    return steps


def _shrink_n8n(scene: Scene, own: int) -> list[str]:
    budget = scene.budget
    if budget is None or budget.pooler_size:
        return ["Lower DB_POSTGRESDB_POOL_SIZE, or the pooler's pool size, or run fewer workers."]
    pools = budget.needed - budget.others - budget.headroom
    if own > pools:
        return [
            f"n8n's pools should hold at most {pools}. The rest are a workflow's own Postgres nodes (lower "
            "Maximum Number of Connections in their credential), another program with n8n's login, or a "
            "larger pool than this monitor was told of."
        ]
    return _fit(budget)


def _fit(budget: Budget) -> list[str]:
    pool, fit = largest_pool(budget), budget.workers_that_fit
    ways = present(
        f"set DB_POSTGRESDB_POOL_SIZE={pool} on every n8n process" if pool >= 2 else None,
        f"run at most {counted(fit, 'worker')}" if fit else None,
    )
    return [f"To fit the limit, {', or '.join(ways)}."] if ways else []


def _raise_limit(limit: Limit) -> str:
    if limit.scope == "server":
        return "If all of them are needed, raise max_connections, which takes a restart and more memory."
    return f"If all of them are needed, raise the {limit.scope}'s CONNECTION LIMIT."


def _turned_away(scene: Scene) -> Suspicion:
    finding = Finding(
        id="server_connections_exhausted",
        severity="critical",
        confidence="medium",
        summary="PostgreSQL is refusing new connections: a connection limit has been reached",
        evidence=(
            Evidence((scene.failures("sessions") or scene.failures("executions"))[0].message, "refused", 1),
        ),
        do=("Connect as a superuser, for whom places are reserved, and see who holds the connections.",),
        avoid=(WORSE,),
        commands=(LIST_HOLDERS,),
        confirm=("If the message names the monitor's own role, only that role is at its limit.",),
    )
    return Suspicion(finding, lever="database")


def connection_budget_exceeded(scene: Scene) -> Iterator[Suspicion]:
    need_sessions(scene)
    budget = need(scene.budget, "The processes, or the pooler's size (VITALS_PGBOUNCER_URL), are not known")
    slack = 2 if scene.open_finding("connection_budget_exceeded") else 0
    if budget.needed <= budget.limit - slack:
        return
    sizes = budget.pool_sizes
    terms = [
        f"{counted(count, role)} × {sizes[role].value}" for role, count in budget.processes.items() if count
    ]
    pools = f"a pooler of {budget.pooler_size}" if budget.pooler_size else " + ".join(terms)
    assumed = not budget.pooler_size and any(size.origin == "assumed" for size in sizes.values())
    finding = Finding(
        id="connection_budget_exceeded",
        confidence="medium" if assumed else "high",
        summary=f"With full pools this deployment needs {budget.needed} connections, and the {budget.scope} "
        f"allows {budget.limit}",
        evidence=(
            Evidence(
                f"{pools} + {budget.others} others + {budget.headroom} headroom = {budget.needed}",
                "connections_needed",
                budget.needed,
            ),
            Evidence(
                f"The {budget.scope} has {budget.limit} usable connections", "connection_limit", budget.limit
            ),
        ),
        do=(
            *(["Lower PgBouncer's default_pool_size."] if budget.pooler_size else _fit(budget)),
            f"To keep the fleet as it is, raise the {budget.scope}'s limit by "
            f"{max(1, budget.needed - budget.limit)}.",
            *([] if budget.pooler_size else [PGBOUNCER]),
        ),
        avoid=("Pools fill under load, so more workers or a larger pool would fail at the peak.",),
        confirm=("Give the monitor n8n's DB_POSTGRESDB_POOL_SIZE; it assumes the default.",)
        if assumed
        else (),
    )
    yield Suspicion(finding, confirm_seconds=18)
