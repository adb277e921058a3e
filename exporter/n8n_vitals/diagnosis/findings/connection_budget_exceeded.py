"""PostgreSQL would refuse connections if every n8n process filled its pool."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import ways_to_fit
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need, need_sessions
from n8n_vitals.model.report import Budget, Evidence, Finding
from n8n_vitals.model.units import counted

PGBOUNCER = (
    "Or put PgBouncer in front of PostgreSQL, so that many processes share a few connections. The runbook "
    "has the settings that n8n needs for it."
)

_PROCESSES = {"main": ("main",), "webhook": ("webhook process", "webhook processes"), "worker": ("worker",)}
_LIMITS = {"server": "max_connections", "database": "the CONNECTION LIMIT of n8n's database"}


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_sessions(context)
    budget = need(
        context.budget,
        "The number of n8n processes, or PgBouncer's pool size (VITALS_PGBOUNCER_URL), is not known",
    )
    slack = 2 if context.open_finding("connection_budget_exceeded") else 0
    if budget.needed > budget.limit - slack:
        yield Detection(_finding(budget), confirm_seconds=18, trouble="crowding")


def _finding(budget: Budget) -> Finding:
    sizes = (budget.pool_sizes[role] for role, count in budget.processes.items() if count)
    assumed = not budget.pooler_size and any(size.origin == "assumed" for size in sizes)
    limit = _LIMITS.get(budget.scope, "the CONNECTION LIMIT of n8n's role")
    return Finding(
        id="connection_budget_exceeded",
        confidence="medium" if assumed else "high",
        summary=f"If every pool fills, {budget.needed} connections are needed, and PostgreSQL allows "
        f"{budget.limit}",
        evidence=(
            Evidence(f"{' + '.join(_terms(budget))} = {budget.needed}", "connections_needed", budget.needed),
            Evidence(f"The limit of {budget.limit} comes from {limit}", "connection_limit", budget.limit),
        ),
        do=(
            *(["Lower PgBouncer's default_pool_size."] if budget.pooler_size else ways_to_fit(budget)),
            f"To keep n8n as it is, raise {limit} by at least {max(1, budget.needed - budget.limit)}.",
            *([] if budget.pooler_size else [PGBOUNCER]),
        ),
        avoid=(
            "Do not add workers or enlarge the pools. Pools fill under load, so connections would be refused "
            "at the busiest time.",
        ),
        confirm=("n8n-vitals had to assume a pool size. Give it the same DB_POSTGRESDB_POOL_SIZE as n8n.",)
        if assumed
        else (),
    )


def _terms(budget: Budget) -> Iterator[str]:
    if budget.pooler_size:
        yield f"{budget.pooler_size} for PgBouncer"
    for role, count in budget.processes.items():
        if count and not budget.pooler_size:
            yield f"{counted(count, *_PROCESSES[role])} × a pool of {budget.pool_sizes[role].value}"
    if budget.beyond_pools:
        yield f"{budget.beyond_pools} more that n8n holds now"
    yield f"{budget.others} for other clients"
    yield f"{budget.headroom} kept free"


FINDING = FindingType(
    id="connection_budget_exceeded",
    when="The pools of all n8n processes, the connections of other clients and those kept free add up to more"
    " than the limit.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.CONNECTION_BUDGET_EXCEEDED,
)
