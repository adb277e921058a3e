"""SQL on the executions that a limit removes. The conditions are those of n8n's
softDeletePrunableExecutions and findSoftDeletedExecutions."""

import shlex

from n8n_vitals.diagnosis.findings.advice import table
from n8n_vitals.diagnosis.findings.base import DiagnosisContext


def past_limits(context: DiagnosisContext, hours: int | None, count: int | None) -> str:
    """A condition on the executions `e`. At least one of the limits is needed."""
    annotations, entity = table(context, "execution_annotations"), table(context, "execution_entity")
    kept = f'"deletedAt" IS NULL AND NOT EXISTS (SELECT 1 FROM {annotations} a WHERE a."executionId" = e.id)'
    limits = [] if hours is None else [f'"stoppedAt" < {hours_ago(context, hours)}']
    if count:
        limits.append(
            f"id <= (SELECT id FROM {entity} e\n    WHERE {kept}\n"
            f"    ORDER BY id DESC LIMIT 1 OFFSET {count})"
        )
    return f"{kept}\n  AND status NOT IN ('new', 'running', 'waiting')\n  AND ({' OR '.join(limits)})"


def marked_before(context: DiagnosisContext, hours: int) -> str:
    return f'"deletedAt" < {hours_ago(context, hours)}'


def count_executions(context: DiagnosisContext, condition: str) -> str:
    """How many would go, and from when."""
    query = (
        'SELECT count(*) AS to_delete, min("stoppedAt") AS oldest, max("stoppedAt") AS newest\n'
        f"FROM {table(context, 'execution_entity')} e\nWHERE {condition};"
    )
    return read_only(context, query)


def read_only(context: DiagnosisContext, query: str) -> str:
    """For SQLite it is a shell command, which cannot write."""
    if context.deployment.database_type == "postgres":
        return query
    return shlex.join(["sqlite3", "-readonly", "-header", context.deployment.database, query])


def delete_executions(context: DiagnosisContext, condition: str) -> tuple[str, str]:
    """The count, and then one batch."""
    entity = table(context, "execution_entity")
    delete = f"DELETE FROM {entity} WHERE id IN (\nSELECT id FROM {entity} e\nWHERE {condition}\nLIMIT 1000);"
    return count_executions(context, condition), delete


def hours_ago(context: DiagnosisContext, hours: int) -> str:
    if context.deployment.database_type == "sqlite":
        return f"datetime('now', '-{hours} hours')"
    return f"now() - interval '{hours} hours'"
