"""From detections to one verdict: which finding is the cause, and which are only its consequences."""

from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.backlog_growing import unexplained
from n8n_vitals.diagnosis.findings.base import MORE_SLOTS, POOLS, SLOWNESS
from n8n_vitals.diagnosis.state import Track
from n8n_vitals.diagnosis.tracking import is_confirmed
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.report import SEVERITY_LEVELS, Bottleneck, Evidence, Finding

CAUSES = tuple(kind.id for kind in FINDINGS.values() if kind.bottleneck)
_PLACES = {finding_id: place for place, finding_id in enumerate(FINDINGS)}

HARMS = frozenset({"jobs_stalled", "executions_lost", "workflow_failing", "waits_overdue", "workflow_silent"})
"""Consequences that have many other causes, and that are true whatever their cause."""

SAME_TIME_SECONDS = 60.0
"""A cause can be noticed this much later than its consequence."""


@dataclass(frozen=True, slots=True)
class Verdict:
    findings: tuple[Finding, ...]
    bottleneck: Bottleneck
    tracks: dict[str, Track]


def _muted(context: DiagnosisContext, finding: Finding) -> str | None:
    values = {*finding.subject.values(), finding.key}
    if any(evidence.name == "other_workflows" for evidence in finding.evidence):
        # Its subject names only one of its workflows, and that one's mute must not hide the others.
        values -= {finding.subject.get(name, "") for name in ("workflow", "workflow_id", "node")}
    for mute in context.deployment.mutes:
        in_force = mute.until is None or context.now < mute.until
        if in_force and mute.finding == finding.id and (mute.subject is None or mute.subject in values):
            return mute.reason or "Muted in VITALS_CONFIG"
    return finding.muted


def _follows_from(context: DiagnosisContext, effect: Track, cause: Track) -> bool:
    ours, theirs, lever = effect.detection.finding, cause.detection.finding, cause.detection.lever
    if (
        "queue" in ours.subject
        and theirs.subject.get("queue", ours.subject["queue"]) != ours.subject["queue"]
    ):
        return False
    if ours.id in MORE_SLOTS and lever and theirs.id not in MORE_SLOTS:
        return True
    if cause.recovering_since and ours.id not in HARMS:
        return False
    # A muted cause gives back its consequences, except those whose advice would be wrong.
    if ours.id not in SLOWNESS and _muted(context, theirs) is not None:
        return False
    if ours.id in HARMS:
        only_slows = lever == "database" and theirs.severity != "critical"
        if only_slows or effect.since < cause.since - context.paced(SAME_TIME_SECONDS):
            return False
    if ours.id == "worker_cpu_bound" and effect.detection.weight and theirs.id in POOLS:
        return False  # Waiting for a connection slows no node that computes.
    if theirs.id == "idle_in_transaction" and cause.detection.weight:  # The leak is what crowds the server.
        return ours.id in POOLS | {"server_connections_exhausted", "connection_budget_exceeded"}
    explains = cause.detection.explains
    if ours.id not in (FINDINGS[theirs.id].explains if explains is None else explains):
        return False
    if theirs.id == "workflow_runaway":
        return bool(lever) or ours.subject.get("workflow_id") == theirs.subject.get("workflow_id")
    if (theirs.id, ours.id) == ("runners_saturated", "workflow_failing"):
        return ours.reason == "runner"
    if (theirs.id, ours.id) == ("worker_cpu_bound", "downstream_slow"):
        return ours.confidence == "low" and theirs.confidence != "low"
    if (theirs.id, ours.id) == ("slots_hung", "workflow_failing"):
        return ours.reason == "timeout" and ours.subject.get("workflow_id") == theirs.subject.get(
            "workflow_id"
        )
    if theirs.id == "slots_hung":
        return ours.confidence != "high" or ours.subject.get("host") == theirs.subject.get("host")
    if theirs.id.startswith("downstream_"):
        if effect.since < cause.since - context.paced(SAME_TIME_SECONDS) and ours.confidence == "high":
            return False
        same_host = "host" in ours.subject and ours.subject["host"] == theirs.subject.get("host")
        return same_host or ours.key.partition(":")[2] == theirs.key.partition(":")[2]
    return True


def _ended_with_its_cause(track: Track, tracks: dict[str, Track]) -> bool:
    """It only waits for enough good runs. That is no new incident, unless another run goes wrong."""
    if track.open or track.explained is None or track.detection.last_bad_at is None:
        return False
    cause, at = track.explained
    return cause not in tracks and track.detection.last_bad_at <= at


def _rank(track: Track) -> tuple[bool, int, float]:
    finding_id = track.detection.finding.id
    # Among services, the one that explains most leads, whatever its kind of trouble.
    place = _PLACES["downstream_throttling" if finding_id.startswith("downstream_") else finding_id]
    return bool(track.recovering_since), place, -track.detection.weight


def decide(context: DiagnosisContext, tracks: dict[str, Track]) -> Verdict:
    now = context.now
    ranked = {t.detection.finding.key: t for t in sorted(tracks.values(), key=_rank)}
    order = list(ranked)
    possible = {
        key: t
        for key, t in ranked.items()
        if t.detection.lever or FINDINGS[t.detection.finding.id].explains or t.detection.finding.id in CAUSES
    }
    # A cause that is still being confirmed keeps its consequences from opening, but closes none.
    causes = {
        key: [
            other
            for other, cause in possible.items()
            if other != key
            and _follows_from(context, track, cause)
            and (is_confirmed(cause, now) or not track.open)
            and not (_follows_from(context, cause, track) and order.index(key) < order.index(other))
        ]
        for key, track in ranked.items()
    }
    findings = {
        key: _as_shown(context, track)
        for key, track in ranked.items()
        if is_confirmed(track, now) and not causes[key] and not _ended_with_its_cause(track, tracks)
    }
    for key, track in ranked.items():
        root = next(
            (cause for near in causes[key] for cause in (near, *causes[near]) if cause in findings), None
        )
        if root and is_confirmed(track, now) and not track.recovering_since:
            findings[root] = _absorbing(findings[root], _as_shown(context, track))
    sure = {key: next((c for c in causes[key] if is_confirmed(ranked[c], now)), None) for key in tracks}
    advanced = {
        key: replace(t, open=key in findings, explained=(cause, now) if (cause := sure[key]) else t.explained)
        for key, t in tracks.items()
    }

    levers = [key for key in findings if ranked[key].detection.lever]
    leading = min(levers, key=lambda key: findings[key].muted is not None, default=None)
    backlogs = [findings.pop(key) for key in list(findings) if findings[key].id == "backlog_growing"]
    bottleneck: Bottleneck = "unknown" if backlogs else "none"
    first: list[Finding] = []
    if leading and (lever := ranked[leading].detection.lever):
        bottleneck, first = lever, [_as_cause(context, findings.pop(leading), lever, backlogs)]
    symptoms = [_as_symptom(context, backlog, first[0] if first else None) for backlog in backlogs]
    rest = sorted(
        [*findings.values(), *([] if first else symptoms)],
        key=lambda f: (f.muted is not None, -SEVERITY_LEVELS[f.severity], _PLACES[f.id]),
    )
    return Verdict((*first, *(symptoms if first else []), *rest), bottleneck, advanced)


def _as_shown(context: DiagnosisContext, track: Track) -> Finding:
    finding = replace(
        track.detection.finding, since=track.since, muted=_muted(context, track.detection.finding)
    )
    if not track.recovering_since:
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


def _absorbing(cause: Finding, effect: Finding) -> Finding:
    """A cause is as severe as the worst of what it explains."""
    if effect.muted is None and SEVERITY_LEVELS[effect.severity] > SEVERITY_LEVELS[cause.severity]:
        cause = replace(cause, severity=effect.severity)
    if effect.id in HARMS and len(cause.evidence) < 7:
        also = Evidence(f"As a result: {effect.summary}", effect.id)
        cause = replace(cause, evidence=(*cause.evidence, also))
    return cause


def _as_cause(
    context: DiagnosisContext, finding: Finding, lever: Bottleneck, backlogs: list[Finding]
) -> Finding:
    """A cause is as severe as its backlog, and a shortage of slots is expected when its backlog is."""
    loud = [backlog for backlog in backlogs if backlog.muted is None]
    severity = "critical" if any(backlog.severity == "critical" for backlog in loud) else finding.severity
    muted = finding.muted
    if backlogs and not loud and finding.id in MORE_SLOTS | {"worker_cpu_bound"}:
        muted = muted or backlogs[0].muted
    began = [b.since for b in backlogs if finding.since - b.since <= context.paced(SAME_TIME_SECONDS)]
    return replace(
        finding, bottleneck=lever, severity=severity, muted=muted, since=min([finding.since, *began])
    )


def _as_symptom(context: DiagnosisContext, backlog: Finding, cause: Finding | None) -> Finding:
    if cause and cause.recovering:
        return replace(backlog, do=("Wait for the backlog to drain.",), avoid=cause.avoid[:1])
    if cause:
        return replace(backlog, do=(f"Deal with its cause: {cause.summary}.",), avoid=cause.avoid[:1])
    return replace(
        backlog,
        do=("Find the cause before you change anything. The evidence does not show it yet.",),
        avoid=(
            "Do not add workers on a guess: if a service or the database is the limit, they make it worse.",
        ),
        confirm=unexplained(context),
    )
