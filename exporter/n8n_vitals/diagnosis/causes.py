"""From suspicions to one verdict: which finding is the cause, and which are only its consequences."""

from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import FINDING_TITLES, FINDINGS
from n8n_vitals.diagnosis.findings.backlog_growing import unexplained
from n8n_vitals.diagnosis.findings.base import MORE_SLOTS, POOLS
from n8n_vitals.diagnosis.state import Track
from n8n_vitals.diagnosis.tracking import is_confirmed
from n8n_vitals.model.report import SEVERITY_LEVELS, Bottleneck, Evidence, Finding

CAUSES = tuple(kind.id for kind in FINDINGS.values() if kind.bottleneck)

HARMS = frozenset({"jobs_stalled", "executions_lost", "workflow_failing", "waits_overdue"})
"""Consequences worth a line in their cause's evidence. The others would only mislead."""

DOWNSTREAM_ERRORS = frozenset({"downstream_throttling", "downstream_failing"})


@dataclass(frozen=True, slots=True)
class Verdict:
    findings: tuple[Finding, ...]
    bottleneck: Bottleneck
    tracks: dict[str, Track]


def _follows_from(effect: Track, cause: Track) -> bool:
    ours, theirs = effect.suspicion.finding, cause.suspicion.finding
    if ours.subject.get("queue", "") != theirs.subject.get("queue", ours.subject.get("queue", "")) and (
        "queue" in ours.subject
    ):
        return False
    if ours.id == "worker_cpu_bound" and effect.suspicion.weight and theirs.id in POOLS:
        return False  # Waiting for a connection slows no node that computes.
    if ours.id in FINDINGS[theirs.id].explains:
        return True
    lever = cause.suspicion.lever
    if theirs.id == "idle_in_transaction" and cause.suspicion.weight:  # The leak is what crowds the server.
        return ours.id in POOLS | {"server_connections_exhausted", "connection_budget_exceeded"} or (
            lever is not None and ours.id in MORE_SLOTS
        )
    if lever and theirs.id not in MORE_SLOTS and ours.id in MORE_SLOTS:
        return True
    same_workflow = "workflow_id" in ours.subject and ours.subject["workflow_id"] == theirs.subject.get(
        "workflow_id"
    )
    same_service = ours.key.partition(":")[2] == theirs.key.partition(":")[2]
    if theirs.id in DOWNSTREAM_ERRORS:
        lesser = ours.id == "downstream_slow" or (ours.id, theirs.id) == (
            "downstream_failing",
            "downstream_throttling",
        )
        return (lesser and same_service) or (same_workflow and ours.id in ("workflow_failing", "slots_hung"))
    return theirs.id == "downstream_slow" and same_workflow and ours.id == "slots_hung"


def _rank(track: Track) -> tuple[int, float]:
    suspicion = track.suspicion
    finding_id = suspicion.finding.id
    # Among services, the one that explains most leads, whatever its kind of trouble.
    place = "downstream_throttling" if finding_id.startswith("downstream_") else finding_id
    return (CAUSES.index(place) if place in CAUSES else len(CAUSES)), -suspicion.weight


def _muted(context: DiagnosisContext, finding: Finding) -> str | None:
    values = {*finding.subject.values(), finding.key}
    for mute in context.deployment.mutes:
        in_force = mute.until is None or context.now < mute.until
        if in_force and mute.finding == finding.id and (mute.subject is None or mute.subject in values):
            return mute.reason or "Muted in VITALS_CONFIG"
    return finding.muted


def decide(context: DiagnosisContext, tracks: dict[str, Track]) -> Verdict:
    ranked = sorted(tracks.values(), key=_rank)
    # A cause that is still being confirmed keeps its consequences from opening, but closes none.
    causes = {
        key: [
            cause
            for cause in ranked
            if cause is not track
            and _follows_from(track, cause)
            and (is_confirmed(cause, context.now) or not track.open)
            and not (_follows_from(cause, track) and ranked.index(track) < ranked.index(cause))
        ]
        for key, track in tracks.items()
    }
    shown = [t for t in ranked if is_confirmed(t, context.now) and not causes[t.suspicion.finding.key]]
    open_keys = {track.suspicion.finding.key for track in shown}
    findings = {
        finding.key: replace(finding, since=track.first_seen_at, muted=_muted(context, finding))
        for track in shown
        if (finding := track.suspicion.finding)
    }
    for key, track in tracks.items():
        harm = track.suspicion.finding
        cause_key = next((c.suspicion.finding.key for c in causes[key] if c in shown), None)
        if cause_key and harm.id in HARMS and is_confirmed(track, context.now):
            cause = findings[cause_key]
            if not cause.id.startswith("downstream_") and len(cause.evidence) < 7:
                also = Evidence(f"As a result: {harm.summary}", harm.id)
                findings[cause_key] = replace(cause, evidence=(*cause.evidence, also))

    levers = [track.suspicion for track in shown if track.suspicion.lever]
    leading = min(levers, key=lambda s: findings[s.finding.key].muted is not None, default=None)
    backlogs = [finding for finding in findings.values() if finding.id == "backlog_growing"]
    bottleneck: Bottleneck = "unknown" if backlogs else "none"
    first: list[Finding] = []
    if leading and leading.lever:
        bottleneck = leading.lever
        first = [_as_cause(findings.pop(leading.finding.key), bottleneck, backlogs)]
    for backlog in backlogs:
        del findings[backlog.key]
    symptoms = [_as_symptom(context, backlog, first[0] if first else None) for backlog in backlogs]
    order = list(FINDING_TITLES)
    rest = sorted(
        [*findings.values(), *([] if first else symptoms)],
        key=lambda f: (f.muted is not None, -SEVERITY_LEVELS[f.severity], order.index(f.id)),
    )
    return Verdict(
        findings=(*first, *(symptoms if first else []), *rest),
        bottleneck=bottleneck,
        tracks={key: replace(track, open=key in open_keys) for key, track in tracks.items()},
    )


def _as_cause(finding: Finding, bottleneck: Bottleneck, backlogs: list[Finding]) -> Finding:
    """A cause is as severe as its backlog, and a shortage of slots is expected when its backlog is."""
    loud = [backlog for backlog in backlogs if backlog.muted is None]
    severity = "critical" if any(backlog.severity == "critical" for backlog in loud) else finding.severity
    muted = finding.muted
    if backlogs and not loud and finding.id in MORE_SLOTS | {"worker_cpu_bound"}:
        muted = muted or backlogs[0].muted
    return replace(finding, bottleneck=bottleneck, severity=severity, muted=muted)


def _as_symptom(context: DiagnosisContext, backlog: Finding, cause: Finding | None) -> Finding:
    if cause:
        return replace(backlog, do=(f"Deal with its cause: {cause.summary}.",), avoid=cause.avoid[:1])
    return replace(
        backlog,
        do=("Find the cause before changing anything: the evidence does not settle it yet.",),
        avoid=("Adding workers on a guess makes it worse if a service or the database is the limit.",),
        confirm=unexplained(context),
    )
