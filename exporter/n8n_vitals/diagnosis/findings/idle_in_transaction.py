"""A client that begins transactions and does not end them, which holds connections, locks and vacuum."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import client_subject, identifier, who
from n8n_vitals.diagnosis.findings.base import (
    CONNECTIONS,
    Detection,
    DiagnosisContext,
    FindingType,
    need_states,
    present,
)
from n8n_vitals.diagnosis.findings.session_commands import (
    end_sessions,
    has_own_role,
    is_backup,
    list_role,
    sessions_of,
)
from n8n_vitals.diagnosis.findings.wording import room_evidence
from n8n_vitals.diagnosis.readings.clients import lock_waiters
from n8n_vitals.diagnosis.readings.connections import NEARLY_FULL, is_full
from n8n_vitals.model.readings.connections import Session, SessionsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

OLD_SECONDS = 60.0

OLD_ON_FULL_SERVER_SECONDS = 15.0


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_states(context)
    limit = reading.tightest_limit
    near = limit is not None and limit.used >= NEARLY_FULL * limit.usable
    blockers = {pid for waiter in lock_waiters(reading) for pid in waiter.blocked_by}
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
    blocks = fills and is_full(context)
    finding = _finding(reading, owner, held, oldest, len(vacuum), age, blocks)
    # On a crowded server it is suspected early, which keeps the crowding from being named as the cause.
    confirm = 0.0 if oldest >= age else age
    yield Detection(
        finding,
        "database" if blocks else None,
        confirm_seconds=confirm,
        leads_to=CONNECTIONS if fills else frozenset(),
    )


def _finding(
    reading: SessionsReading,
    owner: Session,
    held: int,
    oldest: float,
    holding_vacuum: int,
    age: float,
    blocks: bool,
) -> Finding:
    steps, commands = _remedy(reading, owner, age)
    return Finding(
        id="idle_in_transaction",
        severity="critical" if blocks else "warning",
        summary=f"{who(owner)} has left {counted(held, 'transaction')} open, "
        f"the oldest for {duration(oldest)}",
        subject=client_subject(owner),
        evidence=present(
            Evidence(
                f"{counted(held, 'session is', 'sessions are')} idle in a transaction",
                "idle_in_transaction",
                held,
            ),
            Evidence(
                f"The oldest has done nothing for {duration(oldest)}", "oldest_seconds", oldest, "seconds"
            ),
            room_evidence(reading),
            Evidence(
                "Vacuum cannot remove rows that were deleted since it began", "holding_vacuum", holding_vacuum
            )
            if holding_vacuum
            else None,
        ),
        do=tuple(steps),
        avoid=("Do not raise the pool size or max_connections. This is a leak, and it fills any limit.",),
        commands=tuple(commands),
    )


def _remedy(reading: SessionsReading, owner: Session, age: float) -> tuple[list[str], list[str]]:
    """The steps, and their commands."""
    listing, end = end_sessions(
        f"{sessions_of(owner)}\n  AND state LIKE 'idle in transaction%' "
        f"AND state_change < now() - interval '{age:.0f} seconds'"
    )
    if is_backup(owner):
        return [f"Let {who(owner)} finish. It needs its transaction, and would have to start again."], [
            listing
        ]
    steps = [
        f"End the open transactions of {who(owner)}, then fix the code that leaves them open.",
        "The first command below lists them. The second ends them, which rolls back what they have written.",
    ]
    commands = [listing, end]
    if has_own_role(reading, owner):
        steps.append("Set idle_in_transaction_session_timeout for that role, so that a leak ends by itself.")
        commands += [
            list_role(owner.user),
            f"ALTER ROLE {identifier(owner.user)} SET idle_in_transaction_session_timeout = '60s';",
        ]
    return steps, commands


FINDING = FindingType(
    id="idle_in_transaction",
    when="Three transactions have been idle for 60 s, or one has and holds back vacuum. When the server "
    "is nearly out of connections, 15 s is enough.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.DATABASE_LOCK_OR_LEAK,
    bottleneck="`database`, if it fills the server",
)
