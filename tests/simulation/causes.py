"""Compares a report's findings with the causes that hold in the model."""

from tests.simulation.levers import lag_seconds
from tests.simulation.reports import loud


def holding(case, rounds):
    """For each round, the causes that hold in it, or did so too recently for the change to show."""
    causes, last_held = case.incident.causes, {}
    for round_ in rounds:
        last_held |= {place: round_.at for place, cause in enumerate(causes) if cause.holds(round_)}
        since = round_.at - lag_seconds(case, round_)
        yield [causes[place] for place, at in last_held.items() if at >= since]


def is_about(cause, finding, ids=None):
    """It has the right id, and blames neither another host nor a workflow that the fault did not strike."""
    subject = finding.subject
    return (
        finding.id in (ids or cause.findings)
        and (cause.host is None or subject.get("host", cause.host) == cause.host)
        and (not cause.victims or "workflow_id" not in subject or subject["workflow_id"] in cause.victims)
    )


def leads(cause, round_, report):
    findings = loud(report)
    if not findings or not is_about(cause, findings[0]):
        return False
    # Where no job waits, a service that is in trouble need not be called the bottleneck.
    optional = ("none",) if "downstream" in cause.bottlenecks and round_.waiting == 0 else ()
    return (
        (not cause.reasons or findings[0].reason in cause.reasons)
        and (not cause.bottlenecks or report.bottleneck in cause.bottlenecks + optional)
        and _names_its_subject(cause, findings[0])
    )


def _names_its_subject(cause, finding):
    if not cause.victims or (cause.host and "host" in finding.subject):
        return True
    return "workflow_id" in finding.subject and (cause.workflow_will_do or finding.id.startswith("workflow_"))


def wrong_cause(incident, causes, report):
    """The key of a leading finding that is not true, at medium or high confidence."""
    finding = next((finding for finding in loud(report) if finding.id != "backlog_growing"), None)
    if finding is None or finding.confidence == "low":
        return None
    true = [
        c for c in (*causes, incident.second) if c and is_about(c, finding, c.findings + incident.tolerated)
    ]
    if finding.reason == "saturated" and not any("saturated" in cause.reasons for cause in true):
        return f"{finding.key} (saturated)"
    return None if true else finding.key


def is_shown(cause, report):
    """As a finding of its own, or listed under one."""
    return any(
        is_about(cause, finding) or any(listed.id in cause.findings for listed in finding.consequences)
        for finding in loud(report)
    )


def opposite_levers(incident, causes):
    """Those that no cause which holds would call for."""
    never = set.intersection(*(set(cause.never) for cause in causes))
    if incident.second and "blame_downstream" not in incident.second.never:
        never.discard("blame_downstream")
    return never
