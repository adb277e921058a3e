"""Trouble that is silenced. The status is then `ok` for alerts, but nothing that a person reads says so."""

from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.report import Finding, Report
from n8n_vitals.model.silences import mute_for, silenced_summary
from n8n_vitals.model.snapshot import Snapshot


def silenced_lead(report: Report) -> Finding | None:
    """The muted finding that the summary is about, if it is about one."""
    muted = (finding for finding in report.findings if finding.muted is not None)
    return next((finding for finding in muted if silenced_summary(finding) == report.summary), None)


def mute_of(finding: Finding, snapshot: Snapshot) -> Mute | None:
    """Its own mute, or else that of its cause, whose reason it carries. An expected backlog has neither."""
    if finding.muted is None:
        return None
    report = snapshot.report
    targets = (finding, *(other for other in report.findings if other.muted == finding.muted))
    mutes = (mute_for(target, snapshot.deployment.mutes, report.sampled_at) for target in targets)
    return next(filter(None, mutes), None)
