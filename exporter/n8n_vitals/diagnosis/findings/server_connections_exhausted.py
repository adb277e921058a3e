"""A limit on connections that is reached or nearly so, and the client that holds most of them."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import client_subject, identifier, ways_to_fit, who
from n8n_vitals.diagnosis.findings.base import (
    CONNECTIONS,
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_sessions,
    present,
)
from n8n_vitals.diagnosis.findings.session_commands import (
    NAME_N8N_USER,
    UNUSED,
    end_sessions,
    has_own_role,
    list_role,
    may_be_n8n,
    sessions_of,
)
from n8n_vitals.diagnosis.readings.clients import n8n_clients
from n8n_vitals.diagnosis.readings.connections import NEARLY_FULL, is_full, is_refused
from n8n_vitals.model.readings.connections import Client, Limit, SessionsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted

WORSE = "Do not raise DB_POSTGRESDB_POOL_SIZE or add workers. Both ask for even more connections."

LIST_HOLDERS = (
    "SELECT usename, application_name, client_addr, state, count(*) FROM pg_stat_activity "
    "WHERE backend_type = 'client backend' GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC;"
)

ABANDONED = (
    "state = 'idle' AND (query LIKE 'UNLISTEN %' AND query NOT LIKE 'UNLISTEN *%'\n"
    "    OR query LIKE 'DROP TRIGGER IF EXISTS %n8n_trigger%')"
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    if context.sessions is None and is_refused(context):
        yield _turned_away(context)
        return
    reading = need_sessions(context)
    limit = need(reading.tightest_limit, "PostgreSQL's limits cannot be read")
    near = NEARLY_FULL - 0.05 if context.open_finding("server_connections_exhausted") else NEARLY_FULL
    if limit.used < near * limit.usable:
        # The limit that refuses us is not one of these, so their holders are not to blame.
        if is_refused(context):
            yield _turned_away(context)
        return
    full = is_full(context)
    finding = _finding(context, reading, limit, full)
    yield Detection(
        finding, "database" if full else None, confirm_seconds=9, trouble="crowding", leads_to=CONNECTIONS
    )


def _finding(context: DiagnosisContext, reading: SessionsReading, limit: Limit, full: bool) -> Finding:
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
    steps, commands = (
        (_shrink_n8n(context, own), []) if n8n_fills or top is None else _shrink_other(reading, limit, top)
    )
    finding = Finding(
        id="server_connections_exhausted",
        severity="critical" if full else "warning",
        summary=f"{place} {state}: {limit.used} of {limit.usable} are in use, and {holder}",
        subject=client_subject(top) if top else {},
        evidence=(
            Evidence(
                f"{limit.used} of the {limit.scope}'s {limit.usable} usable connections are in use, {own} of "
                "them by n8n's own pools",
                "used_ratio",
                limit.used / max(1, limit.usable),
                "ratio",
            ),
            *(_holder(client) for client in holders[:3]),
        ),
        do=(*steps, _raise_limit(limit)),
        avoid=(WORSE, "Do not restart n8n now. It gives up its connections, and may not get them back."),
        commands=(LIST_HOLDERS, *commands),
    )
    listeners = [client for client in holders if client.listener]
    if sum(client.sessions for client in listeners) > max(own, top.sessions - 1 if top else 0):
        return _blame_triggers(finding, f"{place} {state}", limit, listeners, processes)
    return finding


def _blame_triggers(
    finding: Finding, state: str, limit: Limit, listeners: list[Client], processes: list[Client]
) -> Finding:
    held = sum(client.sessions for client in listeners)
    # Another program may have left one channel, and still listen to others.
    names = {"", *(process.application_name for process in processes)}
    stopped = [c for c in listeners if c.listener == "abandoned" and c.application_name in names][:5]
    abandoned = sum(client.sessions for client in stopped)
    whose = "\n    OR ".join(map(sessions_of, stopped))
    top = listeners[0]
    return replace(
        finding,
        reason="trigger_sessions",
        confidence="high" if abandoned else "medium",
        summary=f"{state}: {limit.used} of {limit.usable} are in use, and Postgres Trigger nodes hold {held}",
        subject=client_subject(top),
        do=present(
            f"End the {counted(abandoned, 'session')} that n8n left open after a workflow was unpublished or "
            "tested. No workflow uses them. The second command below lists them, and the third ends them."
            if abandoned
            else None,
            "Restart main once there is room. That closes every trigger's session, and opens again only "
            "those of the published workflows.",
            "Each published Postgres Trigger node keeps one session. If there are too many, let one trigger "
            "start several workflows.",
        ),
        avoid=(
            "Do not end the sessions that are still listening. Their workflows would stop without an error.",
            "Do not lower Maximum Number of Connections in the credential. It does not apply to triggers.",
        ),
        commands=(LIST_HOLDERS, *(end_sessions(f"({whose})\n  AND {ABANDONED}") if abandoned else ())),
        confirm=()
        if abandoned
        else ("Another program that uses LISTEN looks the same. Check their address.",),
    )


def _counts(client: Client, limit: Limit, reading: SessionsReading) -> bool:
    if limit.scope == "database":
        return client.database == reading.database
    return limit.scope == "server" or client.user == reading.n8n_user


def _holder(client: Client) -> Evidence:
    states = ", ".join(
        f"{count} {state}" for state, count in sorted(client.states.items(), key=lambda s: -s[1])
    )
    if client.listener:
        states = "idle after LISTEN" if client.listener == "listening" else "left open by a stopped trigger"
    return Evidence(
        f"{who(client)} holds {counted(client.sessions, 'connection')} ({states})",
        "client_connections",
        client.sessions,
    )


def _shrink_other(reading: SessionsReading, limit: Limit, top: Client) -> tuple[list[str], list[str]]:
    """The steps, and their commands."""
    if may_be_n8n(reading, top):
        return [NAME_N8N_USER, f"If they are not n8n's, make the pool of {who(top)} smaller."], []
    steps = [f"Close the idle connections of {who(top)}, and limit its pool or its role."]
    commands: list[str] = []
    if top.user and top.states.get("idle") and not top.listener:
        commands += end_sessions(f"{sessions_of(top)}\n  AND {UNUSED}")
        steps.append(
            "The second command below lists its unused sessions, and the third ends them. Both leave out "
            "those that hold a lock or listen for notifications, as a Postgres Trigger does."
        )
    beside_n8n = top.client_address in {c.client_address for c in reading.clients if c.owner == "n8n"}
    share = max(1, limit.usable // 4)
    if beside_n8n and not top.application_name:
        steps.append(
            "They come from an address of n8n's, so they may be a workflow's own Postgres node: lower "
            "Maximum Number of Connections in its credential, which applies to each worker."
        )
    elif top.user and top.sessions > share and has_own_role(reading, top):
        commands += [list_role(top.user), f"ALTER ROLE {identifier(top.user)} CONNECTION LIMIT {share};"]
        steps.append(
            f"The last command allows its role {counted(share, 'connection')}, unless that is a superuser. "
            "The query before it shows who else that would bind."
        )
    return steps, commands


def _shrink_n8n(context: DiagnosisContext, own: int) -> list[str]:
    budget = context.budget
    if budget is None or budget.pooler_size:
        return ["Lower DB_POSTGRESDB_POOL_SIZE, or the pooler's pool size, or run fewer workers."]
    pools = budget.needed - budget.others - budget.headroom
    if own > pools:
        return [
            f"n8n's pools should hold at most {pools}, so find out who holds the rest. It can be Postgres "
            "nodes in workflows (lower Maximum Number of Connections in their credential), another program "
            "with n8n's login, or a larger pool than n8n-vitals was told about."
        ]
    return ways_to_fit(budget)


def _raise_limit(limit: Limit) -> str:
    if limit.scope == "server":
        return "If all of them are needed, raise max_connections, which takes a restart and more memory."
    return f"If all of them are needed, raise the {limit.scope}'s CONNECTION LIMIT."


def _turned_away(context: DiagnosisContext) -> Detection:
    finding = Finding(
        id="server_connections_exhausted",
        severity="critical",
        confidence="medium",
        summary="PostgreSQL is refusing new connections: a connection limit has been reached",
        evidence=(
            Evidence(
                (context.failures("sessions") or context.failures("executions"))[0].message, "refused", 1
            ),
        ),
        do=(
            "Connect as a superuser, who has reserved connections, and see who holds the others.",
            "If the server has room, the limit is that of a pooler in front of it. Raise the pooler's limit, "
            "or lower DB_POSTGRESDB_POOL_SIZE.",
        ),
        avoid=(WORSE,),
        commands=(LIST_HOLDERS,),
        confirm=("If the message names n8n-vitals' own role, only that role is at its limit.",),
    )
    return Detection(finding, "database", trouble="crowding", leads_to=CONNECTIONS)


FINDING = FindingType(
    id="server_connections_exhausted",
    when="85% of the connections that the server, the database or n8n's role allows are in use, or "
    "n8n-vitals is refused a connection.",
    detect=detect,
    alert=alerts.SERVER_CONNECTIONS_EXHAUSTED,
    bottleneck="`database`, when full",
)
