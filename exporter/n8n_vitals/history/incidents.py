"""Follows each finding from report to report, from its start to its end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import reduce
from itertools import count
from typing import Literal

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.history import Incident, Turn
from n8n_vitals.model.report import OUTAGE_KEYS, SEVERITY_LEVELS, Experiment, Finding, Lever, Report

MAX_EXECUTION_IDS = 200
MAX_EXPERIMENTS = 50
MAX_TURNS = 50
SETTLE_SECONDS = 60
"""After a start or a blind spell, a finding needs this long to be seen again: its absence means nothing."""
STAYED_SECONDS = 45
"""An outage ends only when the process that came back has stayed, so that a crash loop is one incident."""
LOST_SECONDS = 3600
"""An incident that could not be judged for this long ends, at the time when it was last seen."""

_CONFIDENCE = {"low": 0, "medium": 1, "high": 2}
_SEVERITIES = {level: severity for severity, level in SEVERITY_LEVELS.items()}


@dataclass(frozen=True, slots=True)
class Event:
    kind: Literal["opened", "escalated", "resolved", "lost"]
    incident: Incident


class IncidentTracker:
    def __init__(self, now: float, still_open: Iterable[Incident] = ()) -> None:
        self._started_at = self._last_at = now
        self._open: dict[str, Incident] = {}
        self._unseen: dict[str, float] = {}
        """For open incidents that could not be judged: the last time that this was so."""
        self._back_at: dict[str, float] = {}
        self._ended: list[Incident] = []
        """Those with an experiment that is still being reported, so that its outcome may yet change."""
        self.adopt(still_open, now)

    def adopt(self, incidents: Iterable[Incident], now: float) -> None:
        """Goes on with those of another process. Where both saw the same finding, the other's id stands."""
        for theirs in incidents:
            key = theirs.finding.incident_key
            if (ours := self._open.get(key)) is None:
                self._open[key], self._unseen[key] = replace(theirs, ended_at=None), now
            else:
                self._open[key] = replace(
                    ours,
                    id=theirs.id,
                    started_at=min(ours.started_at, theirs.started_at),
                    alert_level=max(ours.alert_level, theirs.alert_level),
                    turns=_joined(theirs.turns, ours.turns),
                )

    def update(self, report: Report) -> tuple[tuple[Incident, ...], list[Event]]:
        """The incidents that are open or have changed, and the news of those that are worth a message."""
        self._follow_clock(report.sampled_at)
        present: dict[str, Finding] = {}
        for finding in report.findings:
            key = finding.incident_key
            present[key] = max(present.get(key, finding), finding, key=_rank)
        self._back_at |= {
            key: report.sampled_at for role, key in OUTAGE_KEYS.items() if role in report.restarts
        }
        events: list[Event] = []
        for key, finding in present.items():
            before = self._open.get(key) or self._begin(finding, report.sampled_at)
            after = self._open[key] = self._continued(before, finding, report)
            self._unseen.pop(key, None)
            if after.alert_level > max(1, before.alert_level):
                as_now = replace(after, finding=finding)
                events.append(Event("escalated" if before.alert_level > 1 else "opened", as_now))

        ended = []
        for key in [key for key in self._open if key not in present]:
            if ending := self._ending(key, report):
                kind, ended_at = ending
                incident = replace(self._open.pop(key), ended_at=ended_at)
                ended.append(incident := replace(incident, experiments=_experiments(incident, report)))
                self._unseen.pop(key, None)
                if incident.alert_level > 1:
                    events.append(Event(kind, incident))
        return (*self._open.values(), *ended, *self._with_later_outcomes(ended, report)), events

    def _follow_clock(self, now: float) -> None:
        """No wait begins in the future, and a long pause or a step forward counts as a new start."""
        self._started_at = now if now - self._last_at >= LOST_SECONDS else min(self._started_at, now)
        self._last_at = now
        self._unseen = {key: min(at, now) for key, at in self._unseen.items()}
        self._open |= {key: no_later(it, now) for key, it in self._open.items() if it.last_seen_at > now}

    def _with_later_outcomes(self, just_ended: list[Incident], report: Report) -> list[Incident]:
        """The change that cures an incident is often judged only after the incident has ended."""
        latest = {_identity(experiment): experiment for experiment in report.experiments}
        followed = [one for one in self._ended if any(_identity(it) in latest for it in one.experiments)]
        renewed = [
            replace(one, experiments=tuple(latest.get(_identity(it), it) for it in one.experiments))
            for one in followed
        ]
        self._ended = [*renewed, *just_ended]
        return [new for old, new in zip(followed, renewed, strict=True) if new != old]

    def _continued(self, incident: Incident, finding: Finding, report: Report) -> Incident:
        now, backlog, worst = report.sampled_at, _backlog(finding, report), incident.finding
        peak_backlog = incident.peak_backlog or backlog
        if worse := _rank(finding, backlog) > _rank(worst, peak_backlog):
            # A backlog can turn critical when its cause has ended, and such a finding no longer describes it.
            is_vague = finding.recovering and finding.id != "backlog_growing"
            worst = replace(worst, severity=finding.severity, muted=finding.muted) if is_vague else finding
        ids = tuple(dict.fromkeys(incident.finding.execution_ids + finding.execution_ids))
        level = _level(finding)
        incident = replace(
            incident,
            finding=replace(worst, recovering=False, execution_ids=ids[:MAX_EXECUTION_IDS]),
            peak_backlog=backlog if worse else peak_backlog,
            turns=_turns(incident, Turn(now, level)),
            # The estimate of the onset can move back, as when a cause is linked to an older backlog.
            started_at=min(incident.started_at, finding.since or now),
            peak_at=now if worse else incident.peak_at,
            last_seen_at=now,
            alert_level=max(incident.alert_level, level),
        )
        return replace(incident, experiments=_experiments(incident, report), levers=_levers(incident, report))

    def _begin(self, finding: Finding, now: float) -> Incident:
        stem = f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}-{finding.id}"
        taken = {incident.id for incident in (*self._open.values(), *self._ended)}
        ids = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        id = next(id for id in ids if id not in taken)
        return Incident(id, finding, started_at=min(finding.since or now, now), peak_at=now, last_seen_at=now)

    def _ending(self, key: str, report: Report) -> tuple[Literal["resolved", "lost"], float] | None:
        incident, now = self._open[key], report.sampled_at
        if incident.finding.id in report.unjudged:
            self._unseen[key] = now
            lost = now - max(incident.last_seen_at, self._started_at) >= LOST_SECONDS
            return ("lost", incident.last_seen_at) if lost else None
        # In doubt, it may have stopped again, and a finding takes a while to say so.
        stay_seconds = STAYED_SECONDS * (3 if report.in_doubt else 1)
        if key in self._back_at and abs(now - self._back_at[key]) < stay_seconds:
            return None
        if key not in self._unseen:
            last_at = incident.last_seen_at if key in self._back_at else now
            ends = [at for k, at in report.recovered_at.items() if k in (key, incident.finding.key)]
            return "resolved", max(incident.started_at, max(ends, default=last_at))
        return ("resolved", incident.last_seen_at) if now - self._unseen[key] >= SETTLE_SECONDS else None


def no_later(incident: Incident, now: float) -> Incident:
    """One that was open when the clock went back has times that have not come yet."""
    return replace(
        incident,
        started_at=min(incident.started_at, now),
        peak_at=min(incident.peak_at, now),
        last_seen_at=min(incident.last_seen_at, now),
        ended_at=incident.ended_at and min(incident.ended_at, now),
        turns=tuple(Turn(min(turn.at, now), turn.level) for turn in incident.turns),
    )


def at_its_worst(incident: Incident) -> Incident:
    """An earlier release may have stored a finding from a milder moment."""
    finding = incident.finding
    severity = _SEVERITIES.get(incident.alert_level, finding.severity)
    return replace(incident, finding=replace(finding, severity=severity, recovering=False))


def as_known_during(
    incident: Incident, start: float, end: float, report_at: Callable[[float], Report | None]
) -> Incident | None:
    """With the worst that it was between two times. None if no report had shown it by then."""
    last_seen_at, key = min(incident.last_seen_at, end), incident.finding.incident_key
    ended_at = incident.ended_at if incident.ended_at is not None and incident.ended_at <= end else None
    incident = replace(incident, last_seen_at=last_seen_at, ended_at=ended_at)
    if start <= incident.peak_at <= end:
        return incident
    then = report_at(last_seen_at)
    shown = [f for f in then.findings if f.incident_key == key] if then and then.sampled_at >= start else []
    earlier = [turn.level for turn in incident.turns if turn.at < start]
    levels = [*earlier[-1:], *(turn.level for turn in incident.turns if start <= turn.at <= end)]
    if not (incident.turns or shown) and incident.peak_at < start:
        return incident  # An earlier release kept no turns, and nothing else is known.
    if not (levels := levels or list(map(_level, shown))):
        return None
    title = FINDING_TITLES.get(incident.finding.id, incident.finding.id)
    finding = max(shown, key=_rank, default=replace(incident.finding, summary=title))
    finding = replace(finding, muted=None if max(levels) else finding.muted or "")
    return at_its_worst(replace(incident, finding=finding, alert_level=max(levels), peak_at=last_seen_at))


def _level(finding: Finding) -> int:
    return SEVERITY_LEVELS[finding.severity] if finding.muted is None else 0


def _turns(incident: Incident, turn: Turn) -> tuple[Turn, ...]:
    turns = incident.turns
    if not turns and incident.last_seen_at < turn.at:  # It was opened by a release that kept none.
        turns = (Turn(incident.started_at, incident.alert_level),)
    return _with_turn(turns, turn)


def _joined(theirs: tuple[Turn, ...], ours: tuple[Turn, ...]) -> tuple[Turn, ...]:
    """While two processes overlap, the same turns are joined again in every tick."""
    in_order = sorted(dict.fromkeys((*theirs, *ours)), key=lambda turn: turn.at)
    return reduce(_with_turn, in_order, tuple[Turn, ...]())


def _with_turn(turns: tuple[Turn, ...], turn: Turn) -> tuple[Turn, ...]:
    if turns and turns[-1].level == turn.level:
        return turns
    if len(turns) >= MAX_TURNS:
        turns = (Turn(turns[0].at, max(turns[0].level, turns[1].level)), *turns[2:])
    return (*turns, turn)


def _backlog(finding: Finding, report: Report) -> tuple[int, float]:
    if not finding.bottleneck and finding.id != "backlog_growing":
        return 0, 0.0
    flows = [flow for flow in report.flows if finding.subject.get("queue", flow.queue) == flow.queue]
    return sum(f.waiting for f in flows), max((f.oldest_wait_seconds or 0.0 for f in flows), default=0.0)


def _identity(experiment: Experiment) -> tuple[float, str, str]:
    return experiment.at, experiment.queue, experiment.kind


def _concerns(incident: Incident, queue: str) -> bool:
    return incident.finding.severity != "info" and incident.finding.subject.get("queue", queue) == queue


def _experiments(incident: Incident, report: Report) -> tuple[Experiment, ...]:
    known = {_identity(experiment): experiment for experiment in incident.experiments}
    for experiment in report.experiments:
        # A cause may come to light only through a change that was made earlier in its backlog.
        is_during = experiment.at >= incident.started_at or bool(incident.finding.bottleneck)
        if is_during and _concerns(incident, experiment.queue):
            known[_identity(experiment)] = experiment
    return tuple(known[identity] for identity in sorted(known)[-MAX_EXPERIMENTS:])


def _levers(incident: Incident, report: Report) -> tuple[Lever, ...]:
    def worth(lever: Lever) -> tuple[bool, bool]:
        return lever.knee_slots is not None, lever.answer != "unknown"

    known = {lever.queue: lever for lever in incident.levers}
    for lever in report.levers:
        if _concerns(incident, lever.queue):
            known[lever.queue] = max(lever, known.get(lever.queue, lever), key=worth)
    return tuple(known.values())


def _rank(finding: Finding, backlog: tuple[int, float] = (0, 0.0)) -> tuple[float, ...]:
    return (
        finding.muted is None,
        SEVERITY_LEVELS[finding.severity],
        finding.id == "process_restarting",  # It says more than the outages in its loop.
        bool(finding.bottleneck),
        *backlog,
        not finding.recovering,
        _CONFIDENCE[finding.confidence],
    )
