"""Whether n8n's main process is alive and ready. Without evidence that it is, the status is never `ok`.

There are three witnesses: Redis or the database, its health URL, and new work. The silence of the first two
counts against n8n only until new work proves it wrong, and that of a URL only if it has answered before.
"""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.diagnosis.readings.life import (
    FILE_IS_CLOSED,
    Sighting,
    another_user_pings,
    latest_probes,
    new_work_since,
    sight,
)
from n8n_vitals.diagnosis.readings.view import View

LATE_SECONDS = 8.0
"""One missed answer means nothing."""
WORK_SECONDS = 72.0
"""For how long new work vouches for n8n. It covers a schedule that fires every minute."""
START_UP_SECONDS = 60.0
"""n8n connects long before it takes calls. Where nothing shows when it does, it is given this long."""
STEADY_SECONDS = 15.0
"""For how long it must have been ready. 1.x activates its workflows only after that."""

State = Literal["up", "just_back", "unready", "gone", "unknown", "unreadable"]
"""`unready` is a process that is there, but has not come up or no longer answers."""


@dataclass(frozen=True, slots=True)
class Life:
    state: State
    doubt: str | None = None
    """Why we cannot say that it works, if we cannot."""


@dataclass(slots=True)
class LifeLog:
    """It is stored, so a new field needs a default."""

    answered_at: float | None = None
    """By its URL. None while the silence of that URL means nothing."""
    tells_readiness: bool = False
    """A proxy may pass on only the route that says that it is alive."""
    refused_at: float | None = None
    """When it last said that it is not ready, unless it has said otherwise since."""
    worked_at: float | None = None
    has_shown: bool = False
    """Redis or the database has shown the process at some time."""
    unseen_since: float | None = None
    works_unseen: bool = False
    """It has taken work although its database does not show it, as when we look for the wrong user."""
    stops: int = 0
    """Since it was last steady."""
    back_at: float | None = None
    ready_at: float | None = None
    """Both since it was last gone."""

    def follow(self, view: View) -> Life:
        """Call it once in each tick."""
        work_since = new_work_since(view)
        probes = [probe for probe in latest_probes(view) if view.regular or probe.role == "main"]
        answers, is_ready = any(probe.alive for probe in probes), any(probe.ready for probe in probes)
        self.tells_readiness |= is_ready
        seen = self._sighting(view, work_since, answers)
        is_silent = self._url_is_silent(view, work_since, answers)
        if seen.is_there is False and answers and view.regular and view.sessions:
            return Life("unknown", "n8n answers at its URL, but does not use this database")
        if seen.is_there is False or (seen.is_there is None and is_silent):
            self.stops += not self.stops or self.back_at is not None
            self.worked_at = self.back_at = self.ready_at = self.refused_at = None
            return Life("gone", seen.text if seen.is_there is False else "n8n's health URL no longer answers")
        self.worked_at = work_since or self.worked_at
        is_vouched_for = self.answered_at is not None or _within(view, self.worked_at, WORK_SECONDS)
        if not (seen.is_there or is_vouched_for):
            return Life("unknown" if seen.is_readable else "unreadable", seen.text)
        if self.stops and self.back_at is None:
            self.back_at = view.now
        if answers and all(probe.ready is False for probe in probes if probe.alive):
            self.refused_at = view.now
        elif is_ready:
            self.refused_at = None
        # A process that is too slow to say it again has not become ready.
        if is_silent or _within(view, self.refused_at, START_UP_SECONDS):
            self.ready_at = None
            said = "says that it is not ready" if answers else "does not answer"
            state: State = "unready" if is_silent or self.stops else "unknown"
            return Life(state, f"n8n's process is there, but its health URL {said}")
        if self.stops:
            return self._coming_up(view, is_ready=is_ready or work_since is not None)
        if not is_vouched_for and _is_unregistered(view):
            return Life("unknown", "Main is connected to Redis, but has no entry in n8n's instance registry")
        return Life("up")

    def _coming_up(self, view: View, *, is_ready: bool) -> Life:
        if is_ready and self.ready_at is None:
            self.ready_at = view.now
        if self.ready_at is not None:
            is_steady = abs(view.now - self.ready_at) >= STEADY_SECONDS
        elif _is_unregistered(view):
            is_steady = False
        else:
            is_steady = abs(view.now - (self.back_at or view.now)) >= START_UP_SECONDS
        if is_steady:
            self.stops = 0
            return Life("up")
        if self.ready_at is not None:
            return Life("just_back")
        doubt = "n8n has started again, and has not been seen to work since"
        if self.tells_readiness:
            return Life("unready", doubt)
        return Life("just_back", doubt if self.stops > 1 else None)

    def _sighting(self, view: View, work_since: float | None, answers: bool) -> Sighting:
        seen = sight(view)
        # After our own restart, a file that has always shown n8n says as much by showing nothing.
        if seen.is_there is None and seen.is_readable and view.deployment.database_type == "sqlite":
            self.has_shown &= not answers
            seen = Sighting(False, FILE_IS_CLOSED) if self.has_shown else seen
        if seen.is_there:
            self.has_shown, self.unseen_since, self.works_unseen = True, None, False
        elif seen.is_there is False and view.regular:
            self.unseen_since = self.unseen_since or view.now
            self.works_unseen |= work_since is not None and work_since >= self.unseen_since
            if self.works_unseen or (not self.has_shown and another_user_pings(view)):
                return Sighting(None, f"{seen.text}, but it may be running: VITALS_N8N_URLS would settle it")
        return seen

    def _url_is_silent(self, view: View, work_since: float | None, answers: bool) -> bool:
        probes = latest_probes(view)
        if answers:
            self.answered_at = view.now
        elif (
            "n8n" not in view.deployment.sources
            or (probes and all(probe.ready for probe in probes))  # Main is no longer among them.
            or (work_since and work_since > (self.answered_at or 0.0) + view.paced(LATE_SECONDS))
        ):
            self.answered_at, self.tells_readiness = None, False
        return self.answered_at is not None and not _within(view, self.answered_at, LATE_SECONDS)


def _within(view: View, at: float | None, seconds: float) -> bool:
    return at is not None and abs(view.now - at) <= view.paced(seconds)


def _is_unregistered(view: View) -> bool:
    """On 2.x, main registers once it is ready. A frozen one stays subscribed, but its entry runs out."""
    instances = view.fleet.instances if view.fleet else ()
    return bool(instances) and not any(instance.role == "main" for instance in instances)
