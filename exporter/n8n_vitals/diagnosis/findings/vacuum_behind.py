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
from n8n_vitals.model.readings.storage import Table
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
        _finding(context, behind, holder), confirm_seconds=0 if is_certain else 600, linger_seconds=0
    )


def _finding(context: DiagnosisContext, behind: list[DeadRows], holder: str | None) -> Finding:
    worst, names = behind[0], [table(context, rows.table.name) for rows in behind]
    listed = " and ".join(rows.table.name for rows in behind)
    return Finding(
        id="vacuum_behind",
        summary=f"{percent(worst.share)} of the rows in {worst.part} are dead, "
        "and vacuum is not removing them",
        subject={"table": worst.table.name},
        evidence=present(
            *(item for rows in behind for item in _evidence(rows, context.now)),
            Evidence(f"Vacuum is held back by {holder}", "held_back", 1) if holder else None,
        ),
        do=present(
            f"End {holder}. Until then, vacuum cannot remove the dead rows." if holder else None,
            f"Run the SQL below. It makes autovacuum start sooner on {listed}, and vacuums once now. "
            "n8n can keep running.",
        ),
        avoid=(NO_VACUUM_FULL,),
        commands=(
            *(
                f"ALTER TABLE {name} SET (autovacuum_enabled = true, autovacuum_vacuum_scale_factor = 0.02, "
                "toast.autovacuum_enabled = true, toast.autovacuum_vacuum_scale_factor = 0.02);"
                for name in names
            ),
            # Giving empty pages back at the end would take a lock that stops n8n.
            f"VACUUM (ANALYZE, TRUNCATE false) {', '.join(names)};",
        ),
    )


def _evidence(rows: DeadRows, now: float) -> Iterator[Evidence]:
    at = rows.table.last_vacuum_at
    last = f"was last vacuumed {duration(now - at)} ago" if at else "has never been vacuumed"
    text = f"There are {number(rows.count)} dead (deleted or replaced) rows in {rows.part}, which {last}"
    yield Evidence(text, "dead_rows", rows.count)
    if not rows.table.autovacuum:
        yield Evidence(f"Autovacuum is switched off for {rows.table.name}", "autovacuum", 0)


FINDING = FindingType(
    id="vacuum_behind",
    when="At least 5,000 rows, and 30% of all rows, of a table or its TOAST table stay dead for ten minutes."
    " If autovacuum is off or held back, it opens at once.",
    detect=detect,
    alert=alerts.CLEANUP_BEHIND,
)
