"""Whether an error workflow runs when it should, and succeeds."""

from dataclasses import dataclass

FEWEST_UNANSWERED = 3
FEWEST_FAILED = 2
START_SECONDS = 20.0
"""A failure and the run of its error workflow may be seen this far apart, in either order."""
KEPT_SECONDS = 86400
"""An error workflow runs seldom, so it may have been mended since."""


@dataclass(slots=True)
class ErrorRuns:
    """Of one version of an error workflow. It is stored, so a new field needs a default."""

    version: str | None = None
    ran_at: float = 0.0
    unanswered: int = 0
    """The failures of other workflows since then."""
    failed: int = 0
    """Its own latest runs, in a row."""
    since: float = 0.0
    enough_at: float = 0.0
    last_bad_at: float = 0.0

    def note_failure(self, at: float) -> None:
        if abs(at - self.ran_at) <= START_SECONDS:
            return
        self._note_trouble(at)
        self.unanswered += 1
        if self.unanswered == FEWEST_UNANSWERED:
            self.enough_at = at

    def note_start(self, at: float) -> None:
        self.ran_at, self.unanswered = at, 0

    def note_outcomes(self, at: float, succeeded: int, failed: int) -> None:
        if not succeeded:
            self._note_trouble(at)
        self.failed = 0 if succeeded else self.failed + failed

    def _note_trouble(self, at: float) -> None:
        self.since, self.last_bad_at = self.since if self.unanswered or self.failed else at, at

    def is_not_started(self, now: float) -> bool:
        is_due = self.unanswered >= FEWEST_UNANSWERED and now - self.enough_at >= START_SECONDS
        return is_due and now - self.last_bad_at < KEPT_SECONDS

    def is_failing(self, now: float) -> bool:
        return self.failed >= FEWEST_FAILED and now - self.last_bad_at < KEPT_SECONDS
