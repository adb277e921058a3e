"""Vacuum is behind."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import table, who
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import FindingType, need_postgres, present
from n8n_vitals.diagnosis.findings.storage_growing import NO_VACUUM_FULL, need_storage
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.storage import Table
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, number, percent

DEAD_ROWS = 5000

DEAD_RATIO = 0.3
"""Of all rows. Autovacuum starts when the dead ones are a sixth."""


def _dead(entry: Table) -> tuple[int, float, str]:
    parts = [
        (entry.dead_rows or 0, entry.live_rows or 0, entry.name),
        (entry.toast_dead_rows or 0, entry.toast_live_rows or 0, f"the TOAST of {entry.name}"),
    ]
    return max(
        ((dead, dead / max(1, dead + live), part) for dead, live, part in parts),
        key=lambda p: (p[0] >= DEAD_ROWS) * p[1],
    )


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_postgres(context)
    storage = need_storage(context)
    behind = [(entry, *_dead(entry)) for entry in storage.tables]
    behind = [found for found in behind if found[1] >= DEAD_ROWS and found[2] >= DEAD_RATIO]
    if not behind:
        return
    entry, dead, share, part = max(behind, key=lambda found: (not found[0].autovacuum, found[1]))
    sessions = context.sessions.notable if context.sessions else ()
    holders = [s for s in sessions if s.holds_snapshot and (s.transaction_seconds or 0) >= 60]
    holder = storage.vacuum_held_by or (
        f"a transaction of {who(holders[0])}, pid {holders[0].pid}" if holders else None
    )
    name = table(context, entry.name)
    ago = f"{duration(context.now - entry.last_vacuum_at)} ago" if entry.last_vacuum_at else "never"
    finding = Finding(
        id="vacuum_behind",
        summary=f"{percent(share)} of the rows in {part} are dead, and vacuum is not clearing them",
        subject={"table": entry.name},
        evidence=present(
            Evidence(f"{number(dead)} dead rows; last vacuumed {ago}", "dead_rows", dead),
            None if entry.autovacuum else Evidence("Autovacuum is off for it", "autovacuum", 0),
            Evidence(f"Vacuum is held back by {holder}", "held_back", 1) if holder else None,
        ),
        do=present(
            f"End {holder}: until then no vacuum can remove them." if holder else None,
            f"Have autovacuum visit {entry.name} and its TOAST sooner, and vacuum it once now.",
        ),
        avoid=(NO_VACUUM_FULL,),
        commands=(
            f"ALTER TABLE {name} SET (autovacuum_enabled = true, autovacuum_vacuum_scale_factor = 0.02, "
            "toast.autovacuum_enabled = true, toast.autovacuum_vacuum_scale_factor = 0.02);",
            f"VACUUM (ANALYZE) {name};",
        ),
    )
    # After a pruning pass most rows are dead for a moment. Autovacuum looks once a minute, and needs time.
    yield Detection(finding, confirm_seconds=0 if holder or not entry.autovacuum else 600, linger_seconds=0)


FINDING = FindingType(
    id="vacuum_behind",
    title="Vacuum is behind",
    stage="database",
    when="30% of a table's or its TOAST's rows, and at least 5,000, stay dead for ten minutes; at once"
    " if autovacuum is off or held back.",
    detect=detect,
    alert=alerts.CLEANUP_BEHIND,
)
