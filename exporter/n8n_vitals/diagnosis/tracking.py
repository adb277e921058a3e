"""Hysteresis: a suspicion must last before it opens a finding, and be gone a while before that closes."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from n8n_vitals.diagnosis.state import Detection, Track
from n8n_vitals.model.report import SEVERITY_LEVELS

CALM_SECONDS = 30.0
"""For how long a finding keeps a severity, or a claim to the bottleneck, that its rule has withdrawn."""

BLIND_SECONDS = 90.0
"""For how long an open finding stays when it cannot be judged."""

WARM_UP_SECONDS = 45.0
"""After a start, the rules need this much fresh history before their silence means anything."""

FORGOTTEN_SECONDS = 900.0
"""Findings from before a longer absence are not taken up again."""

JUDGED_AT_ONCE = frozenset({"queue_not_found", "no_workers", "queue_paused", "main_down", "risky_settings"})


def advance(
    tracks: dict[str, Track],
    suspicions: Iterable[Detection],
    unjudged: Collection[str],
    watched_seconds: float,
    now: float,
) -> dict[str, Track]:
    advanced: dict[str, Track] = {}
    for suspicion in suspicions:
        key = suspicion.finding.key or suspicion.finding.id
        suspicion = replace(suspicion, finding=replace(suspicion.finding, key=key))
        before = tracks.get(key)
        if before and now - before.last_seen_at > FORGOTTEN_SECONDS:
            before = None
        advanced[key] = _seen_again(before, suspicion, now) if before else Track(suspicion, now, now)
    for key, track in tracks.items():
        if key not in advanced and track.open and _lingers(track, unjudged, watched_seconds, now):
            advanced[key] = track
    return advanced


def is_confirmed(track: Track, now: float) -> bool:
    return track.open or now - track.first_seen_at >= track.suspicion.confirm_seconds


def _seen_again(track: Track, suspicion: Detection, now: float) -> Track:
    shown = track.suspicion
    milder = SEVERITY_LEVELS[suspicion.finding.severity] < SEVERITY_LEVELS[shown.finding.severity]
    calmer = track.open and (milder or (shown.lever is not None and suspicion.lever is None))
    calmer_since = (track.calmer_since or now) if calmer else None
    if calmer_since is not None and now - calmer_since < CALM_SECONDS:
        severity = shown.finding.severity if milder else suspicion.finding.severity
        # Another cause must not wait long for one that has stopped explaining the backlog.
        lever = suspicion.lever or (shown.lever if now - calmer_since < CALM_SECONDS / 3 else None)
        suspicion = replace(suspicion, finding=replace(suspicion.finding, severity=severity), lever=lever)
    return Track(suspicion, min(track.first_seen_at, now), now, track.open, calmer_since)


def _lingers(track: Track, unjudged: Collection[str], watched_seconds: float, now: float) -> bool:
    finding_id, gone_seconds = track.suspicion.finding.id, abs(now - track.last_seen_at)
    if gone_seconds > watched_seconds:  # It is from before this process started.
        patience = WARM_UP_SECONDS if finding_id in unjudged or finding_id not in JUDGED_AT_ONCE else 0
        return gone_seconds < FORGOTTEN_SECONDS and watched_seconds < patience
    return gone_seconds <= (BLIND_SECONDS if finding_id in unjudged else track.suspicion.linger_seconds)
