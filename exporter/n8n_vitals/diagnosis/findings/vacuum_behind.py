"""Dead rows pile up in n8n's execution tables, because autovacuum is off, held back or too slow."""

from collections.abc import Iterator
from dataclasses import dataclass

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import NO_VACUUM_FULL, table, who
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    need_postgres,
    need_storage,
    present,
)
from n8n_vitals.model.readings.storage import StorageReading, Table
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, number, percent

DEAD_ROWS = 5000

DEAD_RATIO = 0.3
"""Of all rows. Autovacuum starts when the dead ones are a sixth."""


@dataclass(frozen=True, slots=True)
class DeadRows:
    table: Table
    part: str
    """The table itself, or its TOAST table."""
    count: int
    share: float


def _dead_rows(entry: Table) -> DeadRows | None:
    parts = (
        (entry.name, entry.dead_rows or 0, entry.live_rows or 0),
        (f"the TOAST table of {entry.name}", entry.toast_dead_rows or 0, entry.toast_live_rows or 0),
    )
    many = [
        DeadRows(entry, part, dead, dead / (dead + live)) for part, dead, live in parts if dead >= DEAD_ROWS
    ]
    return max((rows for rows in many if rows.share >= DEAD_RATIO), key=lambda rows: rows.share, default=None)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_postgres(context)
    storage = need_storage(context)
    behind = [rows for entry in storage.tables if (rows := _dead_rows(entry))]
    if not behind:
        return
    behind.sort(key=lambda rows: (rows.table.autovacuum, -rows.count))
    sessions = context.sessions.notable if context.sessions else ()
    holders = [s for s in sessions if s.holds_snapshot and (s.transaction_seconds or 0) >= 60]
    holder = storage.vacuum_held_by or (
        f"a transaction of {who(holders[0])}, PID {holders[0].pid}" if holders else None
    )
    # After a pruning pass most rows are dead for a moment. Autovacuum looks once a minute, and needs time.
    is_certain = holder or not behind[0].table.autovacuum
    yield Detection(
        _finding(context, storage, behind, holder), confirm_seconds=0 if is_certain else 600, linger_seconds=0
    )


def _finding(
    context: DiagnosisContext, storage: StorageReading, behind: list[DeadRows], holder: str | None
) -> Finding:
    worst = behind[0]
    switch_on, for_server = (None, ()) if storage.server_autovacuum else _switch_on(storage)
    tuned = [rows.table.name for rows in behind if not switch_on or not rows.table.own_autovacuum]
    vacuumed = ", ".join(table(context, rows.table.name) for rows in behind)
    return Finding(
        id="vacuum_behind",
        summary=f"{percent(worst.share)} of the rows in {worst.part} are dead, "
        "and vacuum is not removing them",
        subject={"table": worst.table.name},
        evidence=present(
            Evidence("Autovacuum is switched off for the whole server", "autovacuum", 0)
            if switch_on
            else None,
            *(item for rows in behind for item in _evidence(rows, context.now, bool(switch_on))),
            Evidence(f"Vacuum is held back by {holder}", "held_back", 1) if holder else None,
        ),
        do=present(
            switch_on,
            f"Find out what needs {holder}, and have its owner end it. Until then, vacuum cannot remove the "
            "dead rows."
            if holder
            else None,
            f"Run the SQL below. It makes autovacuum start sooner on {' and '.join(tuned)}, and vacuums once "
            "now. n8n can keep running."
            if tuned
            else "Vacuum once now, with the last command below. n8n can keep running.",
        ),
        avoid=present(
            NO_VACUUM_FULL,
            "Do not drop a replication slot or end a transaction unasked. A replica or a backup may need it."
            if holder
            else None,
        ),
        commands=(
            *for_server,
            *(
                f"ALTER TABLE {table(context, name)} SET (autovacuum_enabled = true, "
                "autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_enabled = true, "
                "toast.autovacuum_vacuum_scale_factor = 0.02);"
                for name in tuned
            ),
            # Giving empty pages back at the end would take a lock that stops n8n.
            f"VACUUM (ANALYZE, TRUNCATE false) {vacuumed};",
        ),
    )


def _switch_on(storage: StorageReading) -> tuple[str, tuple[str, ...]]:
    """The step, and its commands."""
    show = "SELECT name, setting, source FROM pg_settings WHERE name = 'autovacuum';"
    if storage.autovacuum_on_command_line:
        step = (
            "Remove autovacuum=off from the command that starts PostgreSQL, and restart it at a quiet time. "
            "No SQL can override that command."
        )
        return step, (show,)
    step = (
        "Switch autovacuum on for the server, with the ALTER SYSTEM and the reload below. That needs no "
        "restart. On a managed service, set the parameter autovacuum in its console instead."
    )
    return step, (show, "ALTER SYSTEM SET autovacuum = on;", "SELECT pg_reload_conf();")


def _evidence(rows: DeadRows, now: float, is_server_off: bool) -> Iterator[Evidence]:
    at = rows.table.last_vacuum_at
    last = f"was last vacuumed {duration(now - at)} ago" if at else "has never been vacuumed"
    text = f"There are {number(rows.count)} dead (deleted or replaced) rows in {rows.part}, which {last}"
    yield Evidence(text, "dead_rows", rows.count)
    if not (rows.table.own_autovacuum if is_server_off else rows.table.autovacuum):
        yield Evidence(f"Autovacuum is switched off for {rows.table.name}", "autovacuum", 0)


FINDING = FindingType(
    id="vacuum_behind",
    when="At least 5,000 rows, and 30% of all rows, of a table or its TOAST table stay dead for ten minutes."
    " If autovacuum is off or held back, it opens at once.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.CLEANUP_BEHIND,
)
