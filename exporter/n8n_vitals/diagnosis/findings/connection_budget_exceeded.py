"""The fleet can outgrow the connection limit."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    FindingType,
    need,
    need_sessions,
)
from n8n_vitals.diagnosis.findings.server_connections_exhausted import (
    ways_to_fit,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted

PGBOUNCER = (
    "PgBouncer lets many processes share few connections. In transaction mode n8n's per-connection SET "
    "commands are lost, so set search_path and statement_timeout on its role."
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_sessions(context)
    budget = need(context.budget, "The processes, or the pooler's size (VITALS_PGBOUNCER_URL), are not known")
    slack = 2 if context.open_finding("connection_budget_exceeded") else 0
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
            *(["Lower PgBouncer's default_pool_size."] if budget.pooler_size else ways_to_fit(budget)),
            f"To keep the fleet as it is, raise the {budget.scope}'s limit by "
            f"{max(1, budget.needed - budget.limit)}.",
            *([] if budget.pooler_size else [PGBOUNCER]),
        ),
        avoid=("Pools fill under load, so more workers or a larger pool would fail at the peak.",),
        confirm=("Give the monitor n8n's DB_POSTGRESDB_POOL_SIZE; it assumes the default.",)
        if assumed
        else (),
    )
    yield Detection(finding, confirm_seconds=18)


FINDING = FindingType(
    id="connection_budget_exceeded",
    title="The fleet can outgrow the connection limit",
    stage="database",
    when="Processes × pool + others + headroom is over the limit.",
    detect=detect,
    alert=alerts.CONNECTION_BUDGET_EXCEEDED,
)
