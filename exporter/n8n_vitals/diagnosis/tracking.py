"""Follows each detection from tick to tick: when it opens a finding, and when that closes."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings.base import MORE_SLOTS
from n8n_vitals.diagnosis.state import Detection, Track
from n8n_vitals.model.report import SEVERITY_LEVELS

CALM_SECONDS = 30.0
"""For how long a finding keeps a severity that its check has withdrawn."""

BLIND_SECONDS = 90.0
"""For how long an open finding stays when it cannot be judged."""

WARM_UP_SECONDS = 45.0
"""After a start, the checks need this much fresh history before their silence means anything."""

FORGOTTEN_SECONDS = 900.0
"""Findings from before a longer absence are not taken up again."""

JUDGED_AT_ONCE = frozenset({"queue_not_found", "no_workers", "queue_paused", "main_down", "risky_settings"})


def advance(
    context: DiagnosisContext, detections: Iterable[Detection], unjudged: Collection[str]
) -> dict[str, Track]:
    now, tracks = context.now, context.state.tracks
    advanced: dict[str, Track] = {}
    for detection in detections:
        key = detection.finding.key or detection.finding.id
        detection = replace(detection, finding=replace(detection.finding, key=key))
        before = tracks.get(key)
        if before and now - before.last_seen_at <= context.paced(FORGOTTEN_SECONDS):
            advanced[key] = _seen_again(before, detection, now)
        else:
            advanced[key] = Track(detection, now, now)
    backlogs = [t.detection.finding for t in advanced.values() if t.detection.finding.id == "backlog_growing"]
    for key, track in tracks.items():
        if key in advanced or not track.open:
            continue
        ended_at = track.recovering_since or now
        # One incident lasts until its backlog has drained. A backlog that keeps growing has another cause.
        just_ended = now - ended_at <= context.paced(CALM_SECONDS) and track.detection.lever != "self"
        drains = any(backlog.recovering or just_ended for backlog in backlogs)
        if drains and track.detection.lever and track.detection.finding.id not in unjudged:
            detection = replace(track.detection, last_bad_at=None)
            advanced[key] = replace(track, detection=detection, last_seen_at=now, recovering_since=ended_at)
        elif not track.recovering_since and _lingers(context, track, unjudged, backlogged=bool(backlogs)):
            advanced[key] = track
    return advanced


def is_confirmed(track: Track, now: float) -> bool:
    return track.open or now - track.first_seen_at >= track.detection.confirm_seconds


def _seen_again(track: Track, detection: Detection, now: float) -> Track:
    shown, finding = track.detection, detection.finding
    if track.open and shown.finding.since:
        finding = replace(finding, since=shown.finding.since)
    milder = SEVERITY_LEVELS[finding.severity] < SEVERITY_LEVELS[shown.finding.severity]
    calmer = track.open and (milder or (shown.lever is not None and detection.lever is None))
    calmer_since = (track.calmer_since or now) if calmer else None
    lever = detection.lever
    if calmer_since is not None and now - calmer_since < CALM_SECONDS:
        finding = replace(finding, severity=shown.finding.severity) if milder else finding
        # Another cause must not wait long for one that has stopped explaining the backlog.
        lever = lever or (shown.lever if now - calmer_since < CALM_SECONDS / 3 else None)
    detection = replace(detection, finding=finding, lever=lever)
    first_seen_at = min(track.first_seen_at, now)
    return Track(detection, first_seen_at, now, track.open, calmer_since, explained=track.explained)


def _lingers(context: DiagnosisContext, track: Track, unjudged: Collection[str], *, backlogged: bool) -> bool:
    finding_id, gone_seconds = track.detection.finding.id, abs(context.now - track.last_seen_at)
    if gone_seconds > context.watched_seconds:  # It is from before this process started.
        patience = WARM_UP_SECONDS if finding_id in unjudged or finding_id not in JUDGED_AT_ONCE else 0
        return gone_seconds < FORGOTTEN_SECONDS and context.watched_seconds < patience
    if finding_id in unjudged:
        return gone_seconds <= BLIND_SECONDS
    # A shortage of slots ends with its backlog, which may have been an expected one.
    return gone_seconds <= track.detection.linger_seconds and (backlogged or finding_id not in MORE_SLOTS)
