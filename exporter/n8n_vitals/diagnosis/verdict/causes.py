"""What explains what. Every confirmed detection is shown, or is listed under one that is.

A finding is explained only by one that stands earlier in the tiers, leads to its kind of trouble, covers
it with its scope, and began no later. So no two findings can explain each other.
"""

from collections.abc import Mapping
from dataclasses import replace

from n8n_vitals.diagnosis.findings import FINDINGS, TIERS
from n8n_vitals.diagnosis.findings.base import HARMS, DiagnosisContext
from n8n_vitals.diagnosis.verdict.lifecycle import Track, explained
from n8n_vitals.diagnosis.verdict.mutes import mute_of

SAME_TIME_SECONDS = 60.0
"""A cause can be noticed this much later than its consequence."""
_SLOWNESS = ("slow_runs", "slow_calls", "shortage")
"""Shown without their cause, these would point at the wrong remedy."""
_PLACES = {finding_id: place for place, finding_id in enumerate(FINDINGS)}


def place(track: Track) -> float:
    tier = track.detection.tier
    return _PLACES[TIERS[tier][-1].id] + 0.5 if tier else _PLACES[track.finding.id]


def explain(context: DiagnosisContext, tracks: Mapping[str, Track]) -> dict[str, Track]:
    """With each consequence listed under the first cause of its chain."""
    settled: dict[str, Track] = {}
    causes: list[str] = []
    for key in sorted(tracks, key=lambda key: place(tracks[key])):
        track = tracks[key]
        is_confirmed = track.phase not in ("pending", "spent")
        fitting = [
            cause
            for cause in causes
            if is_confirmed
            and _explains(context, settled[cause], track)
            and not _would_hide(context, settled[_first_of_chain(settled, cause)], track)
        ]
        # A consequence confirms a cause that is still pending, unless it is already shown by itself.
        cause = next((cause for cause in fitting if settled[cause].phase != "pending"), None)
        if cause is None and fitting and key not in context.open_findings:
            cause = fitting[0]
            settled[cause] = replace(settled[cause], phase="open")
        settled[key] = explained(track, cause and _first_of_chain(settled, cause), context.now)
        if track.detection.leads_to and settled[key].phase != "spent":
            causes.append(key)
    return settled


def _first_of_chain(settled: Mapping[str, Track], key: str) -> str:
    return (settled[key].cause or key) if settled[key].phase == "listed" else key


def _explains(context: DiagnosisContext, cause: Track, effect: Track) -> bool:
    trouble = effect.detection.trouble
    if trouble not in cause.detection.leads_to or place(cause) == place(effect) or not _covers(cause, effect):
        return False
    if cause.since > effect.since + context.paced(SAME_TIME_SECONDS) and trouble != "slow_runs":
        return False
    return trouble in HARMS or cause.phase != "recovering"


def _would_hide(context: DiagnosisContext, cause: Track, effect: Track) -> bool:
    """A mute must not hide trouble that nobody has seen. A silence covers what was there when it was set."""
    mute = mute_of(context, cause.finding)
    if mute is None or (effect.detection.trouble in _SLOWNESS and effect.finding.severity != "critical"):
        return False
    return mute.since is None or effect.first_seen_at > mute.since


def _covers(cause: Track, effect: Track) -> bool:
    outer, inner = cause.detection.scope, effect.detection.scope
    if not (outer.hosts or outer.workflow_ids):
        queues = {track.finding.subject.get("queue") for track in (cause, effect)}
        return len(queues - {None}) <= 1
    workflow_ids = inner.workflow_ids
    if effect.detection.trouble == "silence":
        workflow_ids |= {harm.workflow_id for harm in effect.finding.harms}
    return bool(outer.hosts & inner.hosts) or (bool(workflow_ids) and workflow_ids <= outer.workflow_ids)
