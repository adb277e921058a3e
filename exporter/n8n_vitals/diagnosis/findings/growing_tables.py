"""The case of `storage_growing` in which the growth is not that of executions."""

from n8n_vitals.diagnosis.findings.advice import NO_SQLITE_EDITS, table
from n8n_vitals.diagnosis.findings.base import DiagnosisContext, present
from n8n_vitals.diagnosis.findings.pruning_commands import hours_ago, read_only
from n8n_vitals.model.readings.storage import DATA_TABLES, OtherTable
from n8n_vitals.model.report import Evidence, Finding, Severity
from n8n_vitals.model.table_growth import TableGrowth, advice_for
from n8n_vitals.model.units import duration, size

_DELETES = "The query below counts what would go. Repeat the DELETE after it until it removes nothing."


def growing_table(
    context: DiagnosisContext, stored: OtherTable, growth: TableGrowth, severity: Severity, outlook: str
) -> Finding:
    name, advice = stored.name, advice_for(stored.name)
    subject = {"binary_data": "Orphaned files in binary_data grow", DATA_TABLES: "The data tables grow"}
    daily = size(growth.bytes_per_day) + " a day" + ("" if growth.measured else " (estimated)")
    on_sqlite = context.deployment.database_type == "sqlite"
    step, commands = _commands(context, stored, on_sqlite=on_sqlite)
    return Finding(
        id="storage_growing",
        key=f"storage_growing:{name}",
        severity=severity,
        confidence="high" if growth.measured else "medium",
        summary=f"{subject.get(name, f'The table {name} grows')} by {daily}, {outlook}",
        subject={"table": name},
        evidence=present(
            Evidence(
                f"It holds {size(stored.size_bytes)} of {advice.holds}",
                "size_bytes",
                stored.size_bytes,
                "bytes",
            ),
            Evidence(f"It grows by {daily}", "bytes_per_day", growth.bytes_per_day, "bytes_per_day"),
            Evidence(
                f"The oldest of them is {duration(stored.oldest_seconds)} old",
                "oldest_seconds",
                stored.oldest_seconds,
                "seconds",
            )
            if stored.oldest_seconds
            else None,
        ),
        do=present(*advice.steps, step),
        avoid=present(
            None
            if name == "execution_metadata"
            else "Do not lower EXECUTIONS_DATA_MAX_AGE for this: pruning does not remove this data.",
            advice.avoid,
            NO_SQLITE_EDITS if on_sqlite else None,
        ),
        commands=commands,
    )


def _commands(
    context: DiagnosisContext, stored: OtherTable, *, on_sqlite: bool
) -> tuple[str | None, tuple[str, ...]]:
    """The step that they belong to, if it needs one of its own, and the commands."""
    name, executions = table(context, stored.name), table(context, "execution_entity")
    if stored.name == "workflow_history":
        query = (
            'SELECT "workflowId", count(*) AS versions, min("createdAt") AS oldest\n'
            f"FROM {name}\nGROUP BY 1 ORDER BY 2 DESC LIMIT 10;"
        )
        return None, (read_only(context, query),)
    if stored.name == "binary_data":
        # A file is stored just before its execution, which may then wait for any length of time.
        first = f'(SELECT min(coalesce("createdAt", "startedAt")) FROM {executions})'
        before = f"datetime({first}, '-1 hours')" if on_sqlite else f"{first} - interval '1 hours'"
        rows = (
            f"{name} b\nWHERE \"sourceType\" = 'execution'\n"
            f'  AND "createdAt" < coalesce({before}, {hours_ago(context, 24)})\n'
            f'  AND NOT EXISTS (SELECT 1 FROM {executions} e WHERE CAST(e.id AS text) = b."sourceId")'
        )
        step, key, batch = "", '"fileId"', 1000
    elif stored.name == "insights_raw" and stored.oldest_seconds:
        rows = f'{name}\nWHERE "timestamp" < {hours_ago(context, 24)}'
        step, key, batch = "If Insights can do without those days, the old rows may go. ", "id", 100_000
    else:
        return None, ()
    count = read_only(context, f"SELECT count(*) AS to_delete FROM {rows};")
    if on_sqlite:
        return f"{step}The query below counts them. Stop n8n and back the file up before you delete any.", (
            count,
        )
    return step + _DELETES, (
        count,
        f"DELETE FROM {name} WHERE {key} IN (\nSELECT {key} FROM {rows}\nLIMIT {batch});",
    )
