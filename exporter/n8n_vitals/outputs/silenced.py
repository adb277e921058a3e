"""Trouble that is silenced. The status is then `ok` for alerts, but nothing that a person reads says so."""

import math

from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.report import SEVERITY_LEVELS, Finding, Report
from n8n_vitals.model.snapshot import Snapshot

PREFIX = "Silenced: "
"""The diagnosis begins its summary with this when only muted trouble is left."""


def silenced_lead(report: Report) -> Finding | None:
    """The muted finding that the summary is about, if it is about one."""
    if report.status != "ok" or not report.summary.startswith(PREFIX):
        return None
    return max(
        (finding for finding in report.findings if finding.muted is not None),
        key=lambda finding: (finding.summary in report.summary, SEVERITY_LEVELS[finding.severity]),
        default=None,
    )


def mute_of(finding: Finding, snapshot: Snapshot) -> Mute | None:
    """Its own mute, or else that of its cause, whose reason it carries. An expected backlog has neither."""
    if finding.muted is None:
        return None
    report = snapshot.report
    in_force = [mute for mute in snapshot.deployment.mutes if _end(mute) > report.sampled_at]
    for target in (finding, *(other for other in report.findings if other.muted == finding.muted)):
        subjects = (None, target.key, *target.subject.values())
        if own := [mute for mute in in_force if mute.finding == target.id and mute.subject in subjects]:
            return max(own, key=lambda mute: (mute.reason == finding.muted, _end(mute)))
    return None


def _end(mute: Mute) -> float:
    return math.inf if mute.until is None else mute.until
