"""The plain words for the report's terms."""

from collections.abc import Mapping

from n8n_vitals.model.report import Finding, Report
from n8n_vitals.outputs.silenced import silenced_lead

STATUSES = {
    "ok": "Healthy",
    "warning": "Warning",
    "critical": "Critical",
    "unknown": "Unknown",
    "info": "Advice",
    "silenced": "Silenced",
}

BOTTLENECKS = {
    "none": "No bottleneck",
    "self": "The bottleneck is n8n's own capacity",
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

TRIGGER_TONES = {"failing": "critical", "silent": "warning", "unjudged": "unknown", "working": "ok"}

SCOPES = {"server": "the server", "database": "n8n's database", "role": "n8n's role"}

SLOT_TERMS = {
    "arrivals": ("More work arrives than usual", "Less work arrives than usual"),
    "service": ("Calls to {service} take longer", "Calls to {service} are quicker"),
    "compute": ("Nodes take longer to process data", "Nodes process data more quickly"),
    "database": ("n8n waits longer for its database", "n8n waits less for its database"),
    "unassigned": ("Other causes, which are not known",) * 2,
}
"""For a term of the slot account that adds slots, and for one that saves some."""

LEVER_ANSWERS = {
    "yes": ("More slots would finish more runs.", "More slots were expected to finish more runs."),
    "no": ("More slots would not finish more runs.", "More slots could not finish more runs."),
    "unknown": (
        "It is not known yet whether more slots would finish more runs.",
        "It was not known whether more slots would finish more runs.",
    ),
}
"""For the present, and for an incident that is looked back on."""

OUTCOMES = {
    "pending": ("unknown", "Not known"),
    "helped": ("info", "Helped"),
    "partly": ("info", "Helped in part"),
    "nothing": ("warning", "No effect"),
    "worse": ("critical", "Made it worse"),
}
"""The tone and the text of an experiment's badge. None is green, since the incident may well go on."""


def sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."


def service_name(service: str, workflow_names: Mapping[str, str]) -> str:
    workflow_id, slash, node = service.partition("/")
    return (
        f"“{node}” in {workflow_names[workflow_id]}" if slash and workflow_id in workflow_names else service
    )


def limit_name(limit: str) -> str:
    return LIMITS.get(limit, limit.removeprefix("host:"))


def state(report: Report) -> str:
    """The status as a person should see it: a key of STATUSES."""
    return "silenced" if silenced_lead(report) else report.status


def subject(report: Report) -> Finding | None:
    """The finding that the headline is about."""
    return report.lead or silenced_lead(report)


def where(report: Report) -> str:
    """It stands above the headline, so it names only a bottleneck that is the headline's own."""
    if report.status == "unknown":
        return "n8n-vitals cannot tell how n8n is doing"
    lead = subject(report)
    if lead is None:
        return BOTTLENECKS["none"] if report.bottleneck == "none" else "Only muted findings are open"
    if lead.recovering:
        return "The cause has ended, and the waiting jobs are being worked off"
    if lead.bottleneck and lead.bottleneck != "none":
        return BOTTLENECKS[lead.bottleneck]
    return "This needs attention" if lead.muted is None else "This is not over"


def is_loud(finding: Finding) -> bool:
    return finding.muted is None and finding.severity != "info"


def tone(finding: Finding) -> str:
    return "unknown" if finding.muted is not None else finding.severity
