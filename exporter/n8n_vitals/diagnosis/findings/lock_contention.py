"""n8n's sessions wait for a lock, and the session at the head of the chain that holds it."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import client_subject, literal, who
from n8n_vitals.diagnosis.findings.base import (
    CONNECTIONS,
    Detection,
    DiagnosisContext,
    FindingType,
    Trouble,
    need_sessions,
    need_states,
    present,
    through_the_database,
)
from n8n_vitals.diagnosis.findings.session_commands import end_sessions, is_backup
from n8n_vitals.diagnosis.findings.wording import room_evidence
from n8n_vitals.diagnosis.readings.clients import lock_waiters
from n8n_vitals.model.readings.connections import Session, SessionsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

NOT_A_POOL = "Do not raise the pool size or add workers. The new sessions would wait for the same lock."

LIST_BLOCKERS = (
    "SELECT pid, usename, application_name, client_addr, state, now() - xact_start AS open_for FROM "
    "pg_stat_activity WHERE pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity);"
)
LIST_PREPARED = "SELECT gid, owner, prepared FROM pg_prepared_xacts;"
STILL_BLOCKS = (
    "pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity\n"
    "    WHERE wait_event_type = 'Lock' AND query_start < now() - interval '1 second')"
)
"""By the time that it is pasted, the session may have finished, or its pid may be another's."""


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


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_sessions(context)
    waiters = lock_waiters(reading)
    if not waiters:
        if [failure.kind for failure in context.failures("executions")[:2]] == ["locked", "locked"]:
            yield _detection(_locked_out(reading))
        else:
            need_states(context)
        return
    yield _detection(_finding(reading, waiters))


def _detection(finding: Finding) -> Detection:
    leads_to: frozenset[Trouble] = through_the_database(finding) | CONNECTIONS | {"slow_calls"}
    return Detection(finding, "database", confirm_seconds=4, leads_to=leads_to)


def _finding(reading: SessionsReading, waiters: list[Session]) -> Finding:
    longest = max(waiter.state_seconds or 0.0 for waiter in waiters)
    pid = _root_blocker(reading, waiters)
    blocker = next((session for session in reading.notable if session.pid == pid), None)
    holder = who(blocker) if blocker else "a prepared transaction" if pid == 0 else f"session {pid}"
    tables = Counter(waiter.waits_for for waiter in waiters if waiter.waits_for)
    where = f" on {tables.most_common(1)[0][0]}" if tables else ""
    count = max(len(waiters), sum(c.lock_waits for c in reading.clients if c.owner == "n8n"))
    steps, commands = _remedy(pid, blocker, holder)
    return Finding(
        id="lock_contention",
        severity="critical" if longest >= 5 and count > 1 else "warning",
        summary=f"n8n is waiting for a lock{where} held by {holder}",
        subject=client_subject(blocker) if blocker else {},
        evidence=present(
            Evidence(
                f"{counted(count, 'session')} of n8n {'waits' if count == 1 else 'wait'} for a lock, the "
                f"longest for {duration(longest)}",
                "lock_wait_seconds",
                longest,
                "seconds",
            ),
            _describe(blocker) if blocker else None,
            room_evidence(reading),
        ),
        do=steps,
        avoid=(NOT_A_POOL, "Do not restart n8n. That does not release another session's lock."),
        commands=commands,
    )


def _remedy(pid: int, blocker: Session | None, holder: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The steps, and their commands."""
    if not pid:
        return (f"Have the owner of {holder} commit it or roll it back.",), (LIST_BLOCKERS, LIST_PREPARED)
    if blocker and blocker.owner == "n8n" and blocker.verb in ("ALTER", "CREATE", "DROP"):
        return ("Let it finish. This looks like n8n's own migration after an upgrade.",), (LIST_BLOCKERS,)
    if blocker and is_backup(blocker):
        return (f"Let {holder} finish, or have its owner stop it. Its work would be lost.",), (LIST_BLOCKERS,)
    user = f" AND usename = {literal(blocker.user)}" if blocker and blocker.user else ""
    steps = (
        f"Have {holder} commit or roll back, or end its session, pid {pid}. The first command below shows "
        "it, and the second ends it if it still blocks others.",
        "Ending a session rolls back its work: if it is a migration or a restore, ask its owner first.",
    )
    return steps, end_sessions(f"pid = {pid}{user}\n  AND {STILL_BLOCKS}")


def _describe(blocker: Session) -> Evidence:
    doing = blocker.state + (f" ({blocker.verb})" if blocker.verb else "")
    age = blocker.transaction_seconds
    text = f"The session that holds it, pid {blocker.pid}, is {doing}" + (
        f", and its transaction is {duration(age)} old" if age else ""
    )
    return Evidence(text, "blocker_transaction_seconds", age, "seconds")


def _locked_out(reading: SessionsReading) -> Finding:
    """Our own reads wait, so a table is locked outright, even if no session of n8n is seen waiting yet."""
    return Finding(
        id="lock_contention",
        confidence="medium",
        summary="One of n8n's tables is locked against all access",
        evidence=(
            Evidence("n8n-vitals' own queries were blocked by a lock twice in a row", "locked_reads", 2),
        ),
        do=("Find the session that holds the lock, and have it commit or roll back.",),
        avoid=(NOT_A_POOL,),
        commands=(
            "SELECT a.pid, a.usename, a.application_name, l.relation::regclass FROM pg_locks l JOIN "
            "pg_stat_activity a USING (pid) WHERE l.granted AND l.mode = 'AccessExclusiveLock';",
        ),
        confirm=() if reading.states_visible else ("Grant pg_monitor to see who holds it and who waits.",),
    )


FINDING = FindingType(
    id="lock_contention",
    when="In two samples in a row, sessions of n8n had waited at least 1.5 s for a lock.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.DATABASE_LOCK_OR_LEAK,
    bottleneck="`database`",
)
