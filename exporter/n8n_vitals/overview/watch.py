"""Asks one deployment again and again, and knows how far its last answer can be believed."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from n8n_vitals.model.units import duration
from n8n_vitals.overview.client import TIMEOUT_SECONDS, RemoteError
from n8n_vitals.overview.rows import (
    FAILURES_SECONDS,
    A,
    FailuresAnswer,
    Row,
    State,
    StatusAnswer,
    TriggersAnswer,
    ask,
    fresh_row,
)
from n8n_vitals.settings.overview import Remote

STALE_SECONDS = 90.0
"""A deployment samples at least once a minute."""


@dataclass(frozen=True, slots=True)
class _Heard:
    status: StatusAnswer
    at: float
    renewed_at: float
    """When its status was last renewed, on the clock of the watch."""
    behind_seconds: float
    failures: FailuresAnswer | None = None
    triggers: TriggersAnswer | None = None


class Watch:
    """One thread calls `poll`, and any may call `row`. `clock` never steps."""

    def __init__(
        self, remote: Remote, interval_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.remote, self._clock = remote, clock
        # A round has three requests. A name lookup that hangs has no timeout, and is noticed by this.
        self._patience_seconds = interval_seconds + 4 * TIMEOUT_SECONDS
        # Of the three, only that for failures makes a deployment read its history.
        self._failures_every_seconds = 4 * interval_seconds
        self._began_at = self._failures_due_at = clock()
        self._heard: _Heard | None = None
        self._problem: str | None = None

    def poll(self) -> None:
        try:
            status, served_at = ask(self.remote, StatusAnswer, "status")
        except RemoteError as error:
            self._problem = f"It {error}. {error.reason}".strip()
            return
        now, before, sampled_at = self._clock(), self._heard, status.sampled_at.timestamp()
        behind = time.time() - sampled_at
        if before is None:
            # Until it has been seen to move, only our own clock can vouch for it.
            heard = _Heard(status, now, now - abs(behind), behind)
        else:
            # It is old if both clocks say so. Either of them alone may be wrong.
            age = max(0.0, min(behind, served_at - sampled_at))
            renewed_at = now - age if status.sampled_at != before.status.sampled_at else before.renewed_at
            heard = replace(before, status=status, at=now, renewed_at=renewed_at, behind_seconds=behind)
        self._heard, self._problem = heard, None
        self._heard = replace(heard, triggers=self._figures(TriggersAnswer, "triggers", per_page=1))
        if now >= self._failures_due_at:
            self._failures_due_at = now + self._failures_every_seconds
            failures = self._figures(FailuresAnswer, "failures", range=f"{FAILURES_SECONDS}s")
            self._heard = replace(self._heard, failures=failures)

    def _figures(self, kind: type[A], route: str, **query: object) -> A | None:
        """An older release lacks the route, and a busy one may be late with it."""
        with suppress(RemoteError):
            return ask(self.remote, kind, route, **query)[0]
        return None

    def row(self) -> Row:
        problem, heard, now = self._problem, self._heard, self._clock()
        if problem or now - (heard.at if heard else self._began_at) > self._patience_seconds:
            return self._without_figures("silent", problem or "It did not answer in time.", heard)
        if heard is None:
            return self._without_figures("unknown", "Waiting for its first answer.", None)
        if (age := heard.at - heard.renewed_at) > STALE_SECONDS:
            summary = f"It answers, but its status is {duration(age)} old."
            if heard.behind_seconds < -STALE_SECONDS:
                summary = "It answers, but its status is dated in the future and is not being renewed."
            return self._without_figures("stale", summary, heard)
        row = fresh_row(self.remote, heard.status, heard.failures, heard.triggers)
        if abs(behind := heard.behind_seconds) > 2 * STALE_SECONDS:
            note = f"Its clock is {duration(abs(behind))} {'behind' if behind > 0 else 'ahead of'} this one."
            return replace(row, notes=(*row.notes, note))
        return row

    def _without_figures(self, state: State, summary: str, heard: _Heard | None) -> Row:
        row = Row(self.remote.name, self.remote.link, state, summary)
        if heard is None:
            return row
        last, ago = heard.status, duration(round(self._clock() - heard.at))
        when = f"{ago} ago, its status" if state == "silent" else "That status"
        note = f"{when} was {last.status}: {last.summary}"
        return replace(row, notes=(note,), n8n_version=last.n8n_version, version=last.version)
