"""The findings as a report shows them: in order, each with its consequences, and a backlog with its cause."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.diagnosis.verdict.causes import SAME_TIME_SECONDS
from n8n_vitals.diagnosis.verdict.lever import holder_of
from n8n_vitals.diagnosis.verdict.lifecycle import Track
from n8n_vitals.diagnosis.verdict.mutes import mute_of
from n8n_vitals.diagnosis.verdict.severity import bearing, rated
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.report import SEVERITY_LEVELS, Consequence, Evidence, Finding


def shown_findings(context: DiagnosisContext, tracks: Mapping[str, Track]) -> tuple[Finding, ...]:
    """The one that is the bottleneck is first, with its backlog. The rest follow by severity."""
    findings = {
        key: rated(context, _as_shown(context, track)) for key, track in tracks.items() if track.is_shown
    }
    for track in tracks.values():
        if track.phase == "listed" and track.cause:
            effect = rated(context, _as_shown(context, track))
            findings[track.cause] = _with_consequence(findings[track.cause], effect)
    backlogs = [findings.pop(key) for key in list(findings) if findings[key].id == "backlog_growing"]
    holder = holder_of(context, tracks.values())
    key = (holder.cause if holder.phase == "listed" else holder.finding.key) if holder else None
    if not (holder and key):
        return _by_severity([*backlogs, *findings.values()])
    cause = _as_cause(context, replace(findings.pop(key), bottleneck=holder.detection.holds), backlogs)
    rest = _by_severity(list(findings.values()))
    # While no job waits, a service holds nothing up, and it must not stand in front of something worse.
    is_idle = cause.bottleneck in ("downstream", "self") and not backlogs and not context.backlogged
    if is_idle and rest and _rank(rest[0]) < _rank(cause):
        return _by_severity([replace(cause, bottleneck=None), *rest])
    return cause, *(_as_symptom(context, backlog, cause) for backlog in backlogs), *rest


def _rank(finding: Finding) -> tuple[bool, int]:
    return finding.muted is not None, -SEVERITY_LEVELS[finding.severity]


def _by_severity(findings: list[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=_rank))


def _as_shown(context: DiagnosisContext, track: Track) -> Finding:
    mute = mute_of(context, track.finding)
    muted = mute.reason or "Muted in VITALS_CONFIG" if mute else track.finding.muted
    finding = replace(track.finding, since=track.since, muted=muted)
    if track.phase != "recovering":
        return finding
    return replace(
        finding,
        recovering=True,
        severity="warning",
        summary=f"This is no longer seen, and its backlog has not drained yet: {FINDING_TITLES[finding.id]}",
        evidence=(Evidence(f"Earlier: {finding.summary}", "earlier"),),
        do=("Wait for the backlog to drain, and check that it does.",),
        commands=(),
        confirm=(),
    )


def _with_consequence(cause: Finding, effect: Finding) -> Finding:
    """A cause is as severe as the worst of what it explains."""
    listed = (*cause.consequences, Consequence(effect.id, effect.key, effect.summary, effect.severity))
    return replace(
        bearing(cause, effect),
        consequences=tuple(sorted(listed, key=lambda it: -SEVERITY_LEVELS[it.severity])),
    )


def _as_cause(context: DiagnosisContext, finding: Finding, backlogs: list[Finding]) -> Finding:
    """A cause is as severe as its backlog, and a want of workers is expected when its backlog is."""
    loud = [backlog for backlog in backlogs if backlog.muted is None]
    finding = reduce(bearing, backlogs, finding)
    muted = finding.muted
    if backlogs and not loud and FINDINGS[finding.id].short_of:
        muted = muted or backlogs[0].muted
    began = [b.since for b in backlogs if finding.since - b.since <= context.paced(SAME_TIME_SECONDS)]
    return replace(finding, muted=muted, since=min([finding.since, *began]))


def _as_symptom(context: DiagnosisContext, backlog: Finding, cause: Finding) -> Finding:
    """A silence is set on an incident, so it covers the backlog too. A mute in the policy file does not."""
    mute = mute_of(context, cause)
    return replace(
        backlog,
        do=(
            "Wait for the backlog to drain."
            if cause.recovering
            else f"Deal with its cause: {cause.summary}.",
        ),
        avoid=cause.avoid[:1],
        confirm=(),
        muted=backlog.muted or (cause.muted if mute and mute.since is not None else None),
    )
