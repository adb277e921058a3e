"""Transactions in the way: locks that n8n waits on, and transactions left open."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import client_subject, identifier, sessions_of, who
from n8n_vitals.diagnosis.measures.connections import tightest_limit
from n8n_vitals.diagnosis.rules.base import need_sessions, need_states, present
from n8n_vitals.diagnosis.rules.connection_limits import NEAR, is_full
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.readings.connections import Session, SessionsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

WAIT_SECONDS = 1.5
"""n8n's own sessions queue for the same rows all the time, for milliseconds."""
OLD_SECONDS = 60.0
OLD_ON_FULL_SERVER_SECONDS = 15.0

NOT_A_POOL = "A larger pool or more workers only adds sessions to the line behind the lock."
LIST_BLOCKERS = (
    "SELECT pid, usename, application_name, client_addr, state, now() - xact_start AS open_for FROM "
    "pg_stat_activity WHERE pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity);"
)


def _waiters(reading: SessionsReading) -> list[Session]:
    return [
        session
        for session in reading.notable
        if session.owner == "n8n" and session.blocked_by and (session.state_seconds or 0) >= WAIT_SECONDS
    ]


def _root_blocker(reading: SessionsReading, waiters: list[Session]) -> int:
    """The session at the head of most of the chains. One that is itself waiting is only a link."""
    blocked_by = {session.pid: session.blocked_by for session in reading.notable}
    roots: Counter[int] = Counter()
    for waiter in waiters:
        reached, pending = set(), list(waiter.blocked_by)
        while pending:
            pid = pending.pop()
            if pid not in reached:
                reached.add(pid)
                pending.extend(blocked_by.get(pid, ()))
        roots.update([pid for pid in reached if not blocked_by.get(pid)] or waiter.blocked_by)
    return roots.most_common(1)[0][0]


def lock_contention(scene: Scene) -> Iterator[Suspicion]:
    reading = need_sessions(scene)
    waiters = _waiters(reading)
    if not waiters:
        if [failure.kind for failure in scene.failures("executions")[:2]] == ["locked", "locked"]:
            yield _locked_out(reading)
        else:
            need_states(scene)
        return
    longest = max(waiter.state_seconds or 0.0 for waiter in waiters)
    pid = _root_blocker(reading, waiters)
    blocker = next((session for session in reading.notable if session.pid == pid), None)
    holder = who(blocker) if blocker else "a prepared transaction" if pid == 0 else f"session {pid}"
    tables = Counter(waiter.waits_for for waiter in waiters if waiter.waits_for)
    where = f" on {tables.most_common(1)[0][0]}" if tables else ""
    count = max(len(waiters), sum(c.lock_waits for c in reading.clients if c.owner == "n8n"))
    end = (
        f"SELECT pg_terminate_backend({pid});"
        if pid
        else "SELECT gid, owner, prepared FROM pg_prepared_xacts;"
    )
    finding = Finding(
        id="lock_contention",
        severity="critical" if longest >= 5 and count > 1 else "warning",
        summary=f"n8n is waiting for a lock{where} held by {holder}",
        subject=client_subject(blocker) if blocker else {},
        evidence=present(
            Evidence(
                f"{counted(count, 'session')} of n8n {'waits' if count == 1 else 'wait'} on a lock, the "
                f"longest for {duration(longest)}",
                "lock_wait_seconds",
                longest,
                "seconds",
            ),
            _describe(blocker) if blocker else None,
            _room(reading),
        ),
        do=(
            f"Have {holder} commit or roll back" + (f", or end its session, pid {pid}." if pid else "."),
            "Ending a session rolls back its work: if it is a migration or a restore, ask its owner first.",
        ),
        avoid=(NOT_A_POOL, "Restarting n8n does not release another session's lock."),
        commands=(LIST_BLOCKERS, end),
    )
    yield Suspicion(finding, lever="database", confirm_seconds=4)


def _describe(blocker: Session) -> Evidence:
    doing = blocker.state + (f" ({blocker.verb})" if blocker.verb else "")
    age = blocker.transaction_seconds
    text = f"The blocker, pid {blocker.pid}, is {doing}" + (
        f"; its transaction is {duration(age)} old" if age else ""
    )
    return Evidence(text, "blocker_transaction_seconds", age, "seconds")


def _room(reading: SessionsReading) -> Evidence | None:
    limit = tightest_limit(reading)
    if limit is None:
        return None
    return Evidence(
        f"{limit.used} of {limit.usable} usable connections are in use", "connections", limit.used
    )


def _locked_out(reading: SessionsReading) -> Suspicion:
    """Our own reads wait, so a table is locked outright, even if no session of n8n is seen waiting yet."""
    finding = Finding(
        id="lock_contention",
        confidence="medium",
        summary="One of n8n's tables is locked against all access",
        evidence=(Evidence("The monitor's own reads ran into a lock twice in a row", "locked_reads", 2),),
        do=("Find the session that holds the lock, and have it commit or roll back.",),
        avoid=(NOT_A_POOL,),
        commands=(
            "SELECT a.pid, a.usename, a.application_name, l.relation::regclass FROM pg_locks l JOIN "
            "pg_stat_activity a USING (pid) WHERE l.granted AND l.mode = 'AccessExclusiveLock';",
        ),
        confirm=() if reading.states_visible else ("Grant pg_monitor to see who holds it and who waits.",),
    )
    return Suspicion(finding, lever="database", confirm_seconds=4)


def idle_in_transaction(scene: Scene) -> Iterator[Suspicion]:
    reading = need_states(scene)
    limit = tightest_limit(reading)
    near = limit is not None and limit.used >= NEAR * limit.usable
    blockers = {pid for waiter in _waiters(reading) for pid in waiter.blocked_by}
    idle = [s for s in reading.notable if s.state.startswith("idle in transaction") and s.pid not in blockers]
    age = OLD_ON_FULL_SERVER_SECONDS if near else OLD_SECONDS
    aging = [session for session in idle if (session.state_seconds or 0) >= 5]
    if not aging:
        return
    owners = Counter((s.user, s.application_name, s.client_address) for s in aging)
    top = owners.most_common(1)[0][0]
    owned = [s for s in aging if (s.user, s.application_name, s.client_address) == top]
    oldest = max(session.state_seconds or 0.0 for session in owned)
    held = sum(
        count
        for client in reading.clients
        if (client.user, client.application_name, client.client_address) == top
        for state, count in client.states.items()
        if state.startswith("idle in transaction")
    )
    held = max(held, len(owned))
    fills = near and limit is not None and max(held, len(aging)) >= 0.3 * limit.used
    old = [session for session in aging if (session.state_seconds or 0) >= OLD_SECONDS]
    vacuum = [s for s in old if s.holds_snapshot and s.database == reading.database]
    if not fills and len(old) < 3 and not vacuum:
        return
    owner = owned[0] if fills or len(old) >= 3 else vacuum[0]
    if owner not in owned:
        held, oldest = 1, owner.state_seconds or 0.0
    blocks = fills and is_full(scene)
    finding = Finding(
        id="idle_in_transaction",
        severity="critical" if blocks else "warning",
        summary=f"{who(owner)} has left {counted(held, 'transaction')} open, "
        f"the oldest for {duration(oldest)}",
        subject=client_subject(owner),
        evidence=present(
            Evidence(f"{counted(held, 'session')} idle in a transaction", "idle_in_transaction", held),
            Evidence(
                f"The oldest has done nothing for {duration(oldest)}", "oldest_seconds", oldest, "seconds"
            ),
            _room(reading),
            Evidence("Vacuum cannot remove rows newer than its snapshot", "holding_vacuum", len(vacuum))
            if vacuum
            else None,
        ),
        do=(
            f"End the open transactions of {who(owner)}, then mend the code that leaves them open.",
            "Set idle_in_transaction_session_timeout for that role, so that a leak ends by itself.",
        ),
        avoid=("This is a leak, not a lack of capacity: a larger pool or max_connections only delays it.",),
        commands=(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {sessions_of(owner)} "
            f"AND state LIKE 'idle in transaction%' AND state_change < now() - interval '{age:.0f} seconds';",
            f"ALTER ROLE {identifier(owner.user)} SET idle_in_transaction_session_timeout = '60s';",
        ),
    )
    # On a crowded server it is suspected early, which keeps the crowding from being named as the cause.
    confirm = 0.0 if oldest >= age else age
    yield Suspicion(finding, "database" if blocks else None, float(fills), confirm)
