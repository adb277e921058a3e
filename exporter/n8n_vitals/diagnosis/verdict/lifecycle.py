"""The life of a finding, from the tick in which it is first detected to the one in which it closes.

- `pending`: it is detected, but has not lasted long enough to open.
- `open`: it is shown.
- `listed`: it is shown under its cause. When that has gone it is `open`, or `spent` if no run has gone wrong
  since.
- `spent`: it ended with its cause, and only waits for enough good runs. Another bad run opens it.
- `recovering`: it is no longer detected, but its backlog has not drained yet.

It closes when it is no longer detected: after a moment if it is `open`, and at once otherwise.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext
from n8n_vitals.model.report import SEVERITY_LEVELS, Finding

Phase = Literal["pending", "open", "listed", "spent", "recovering"]

CALM_SECONDS = 30.0
"""For how long a finding keeps a severity that its check has withdrawn."""
BLIND_SECONDS = 90.0
"""For how long an open finding stays when it cannot be judged."""
WARM_UP_SECONDS = 45.0
"""After a start, the checks need this much fresh history before their silence means anything."""
FORGOTTEN_SECONDS = 900.0
"""Findings from before a longer absence are not taken up again."""
JUDGED_AT_ONCE = frozenset({"queue_not_found", "no_workers", "queue_paused", "main_down", "risky_settings"})


@dataclass(frozen=True, slots=True)
class Track:
    """It is stored, so a new field needs a default."""

    detection: Detection
    first_seen_at: float
    last_seen_at: float
    phase: Phase = "pending"
    calmer_since: float | None = None
    """When the check began to report a lower severity, or less hold on the slots, than is shown."""
    cause: str | None = None
    listed_at: float = 0.0
    """Both: under which key it was last listed, and when."""

    @property
    def finding(self) -> Finding:
        return self.detection.finding

    @property
    def is_shown(self) -> bool:
        return self.phase in ("open", "recovering")

    @property
    def since(self) -> float:
        return self.finding.since or self.first_seen_at

    @property
    def ended_at(self) -> float:
        """If it closes now."""
        return max(self.since, self.detection.last_bad_at or self.last_seen_at)


def advance(
    context: DiagnosisContext,
    tracks: Mapping[str, Track],
    detections: Mapping[str, Detection],
    unjudged: Collection[str],
) -> dict[str, Track]:
    """Takes each to its next phase, as far as that does not depend on what explains it."""
    advanced = {}
    for key, detection in detections.items():
        before = tracks.get(key)
        if before is None or context.now - before.last_seen_at > context.paced(FORGOTTEN_SECONDS):
            before = Track(detection, context.now, context.now)
        advanced[key] = _seen(before, detection, context.now, has_cause=before.cause in tracks)
    backlogs = [d.finding for d in detections.values() if d.finding.id == "backlog_growing"]
    for key, track in tracks.items():
        if key not in advanced and track.is_shown and (kept := _unseen(context, track, backlogs, unjudged)):
            advanced[key] = kept
    return advanced


def explained(track: Track, cause: str | None, now: float) -> Track:
    """The rest of the step, once it is known which finding it is listed under."""
    if cause and track.phase in ("open", "listed", "recovering"):
        return replace(track, phase="listed", cause=cause, listed_at=now)
    if track.phase != "listed":
        return track
    last_bad_at = track.detection.last_bad_at
    return replace(track, phase="spent" if last_bad_at and last_bad_at <= track.listed_at else "open")


def _seen(track: Track, detection: Detection, now: float, *, has_cause: bool) -> Track:
    phase = track.phase
    if phase == "pending":
        phase = "open" if now - track.first_seen_at >= detection.confirm_seconds else "pending"
    elif phase == "recovering" or (
        phase == "spent" and (has_cause or (detection.last_bad_at or now) > track.listed_at)
    ):
        phase = "open"
    shown, finding, holds = track.detection, detection.finding, detection.holds
    if track.is_shown and shown.finding.since:
        finding = replace(finding, since=shown.finding.since)
    milder = SEVERITY_LEVELS[finding.severity] < SEVERITY_LEVELS[shown.finding.severity]
    calmer = track.is_shown and (milder or (shown.holds is not None and holds is None))
    calmer_since = (track.calmer_since or now) if calmer else None
    if calmer_since is not None and now - calmer_since < CALM_SECONDS:
        finding = replace(finding, severity=shown.finding.severity) if milder else finding
        # Another cause must not wait long for one that has stopped explaining the backlog.
        holds = holds or (shown.holds if now - calmer_since < CALM_SECONDS / 3 else None)
    detection = replace(detection, finding=finding, holds=holds)
    return Track(
        detection, min(track.first_seen_at, now), now, phase, calmer_since, track.cause, track.listed_at
    )


def _unseen(
    context: DiagnosisContext, track: Track, backlogs: list[Finding], unjudged: Collection[str]
) -> Track | None:
    detection, now = track.detection, context.now
    gone_seconds, is_blind = abs(now - track.last_seen_at), track.finding.id in unjudged
    # One incident lasts until its backlog has drained. A backlog that keeps growing has another cause.
    just_ended = gone_seconds <= context.paced(CALM_SECONDS) and detection.holds != "self"
    if detection.holds and not is_blind and any(backlog.recovering or just_ended for backlog in backlogs):
        return replace(track, detection=replace(detection, last_bad_at=now), phase="recovering")
    if track.phase == "recovering":
        return None
    if gone_seconds > context.watched_seconds:  # It is from before this process started.
        warm_up = 0 if track.finding.id in JUDGED_AT_ONCE else context.paced(WARM_UP_SECONDS)
        patience = max(warm_up, BLIND_SECONDS * is_blind)
        return track if gone_seconds < FORGOTTEN_SECONDS and context.watched_seconds < patience else None
    return track if gone_seconds <= (BLIND_SECONDS if is_blind else detection.linger_seconds) else None
