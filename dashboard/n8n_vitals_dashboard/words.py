"""The plain words for the report's terms."""

from n8n_vitals.model.report import Finding, Report

STATUSES = {
    "ok": "Healthy",
    "warning": "Warning",
    "critical": "Critical",
    "unknown": "Unknown",
    "info": "Advice",
}

BOTTLENECKS = {
    "none": "No bottleneck",
    "self": "The bottleneck is n8n's own workers",
    "downstream": "The bottleneck is a downstream service",
    "database": "The bottleneck is the database",
    "no_consumer": "Nothing is taking jobs from the queue",
    "unknown": "The cause is not known yet",
}

SOURCES = {
    "redis": "Redis",
    "postgres": "PostgreSQL",
    "sqlite": "SQLite",
    "n8n": "n8n's health URLs",
    "pgbouncer": "PgBouncer",
}

LIMITS = {
    "slots": "Execution slots",
    "connections": "Database connections",
    "redis_memory": "Redis memory",
    "disk": "Disk",
}

HEADINGS = ("How we know", "What to do", "What not to do")
PAST_HEADINGS = ("The evidence at that time", "The advice at that time", "The warnings at that time")

SCOPES = {"server": "the server", "database": "n8n's database", "role": "n8n's role"}

SLOT_TERMS = {
    "arrivals": ("More work arrives than usual", "Less work arrives than usual"),
    "service": ("Calls to {service} take longer", "Calls to {service} are quicker"),
    "compute": ("Nodes take longer to process data", "Nodes process data more quickly"),
    "database": ("n8n waits longer for its database", "n8n waits less for its database"),
    "unassigned": ("Other causes, which are not known",) * 2,
}
"""For a term of the slot account that adds slots, and for one that saves some."""


def limit_name(limit: str) -> str:
    return LIMITS.get(limit, limit.removeprefix("host:"))


def where(report: Report) -> str:
    """Beside a warning, `No bottleneck` would read as an all-clear."""
    if report.status == "unknown":
        return "n8n-vitals cannot tell how n8n is doing"
    if (lead := leading(report)) and lead.recovering:
        return "The cause has ended, and the waiting jobs are being worked off"
    if report.bottleneck == "none" and report.status != "ok":
        return "This needs attention"
    if report.status == "ok" and report.bottleneck != "none":
        return "Only muted findings are open"
    return BOTTLENECKS[report.bottleneck]


def is_loud(finding: Finding) -> bool:
    return finding.muted is None and finding.severity != "info"


def leading(report: Report) -> Finding | None:
    """The finding that the report's summary is taken from."""
    return next(filter(is_loud, report.findings), None)


def tone(finding: Finding) -> str:
    return "unknown" if finding.muted is not None else finding.severity
