"""What the overview takes from a deployment's answers, and the row that it makes of them."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar, get_args

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError

from n8n_vitals.model.report import Status
from n8n_vitals.model.units import counted
from n8n_vitals.overview.client import NOT_OURS, RemoteError, get_dated, tame
from n8n_vitals.settings.overview import Remote

State = Literal["critical", "silent", "stale", "unknown", "warning", "silenced", "ok"]
STATES: tuple[State, ...] = get_args(State)
"""The worst first."""

FAILURES_SECONDS = 86400

Text = Annotated[str, AfterValidator(tame)]
Word = Annotated[str, AfterValidator(lambda text: tame(text, 40))]
Count = Annotated[int, Field(ge=0, le=10**12)]


class Limit(BaseModel):
    limit: Text
    used_ratio: Annotated[float, Field(ge=0, le=10**9)] | None = None
    text: Text


class _Receiver(BaseModel):
    up: bool


class StatusAnswer(BaseModel):
    """Release 0.1.0 has all that has no default."""

    status: Status
    summary: Text
    sampled_at: AwareDatetime
    version: Word
    n8n_version: Word | None = None
    headroom: Annotated[list[Limit], Field(max_length=1000, fail_fast=True)] = []
    receivers: Annotated[list[_Receiver], Field(max_length=1000, fail_fast=True)] = []


class _Runs(BaseModel):
    failed: Count
    crashed: Count
    timed_out: Count


class FailuresAnswer(BaseModel):
    runs: _Runs
    counted_seconds: Annotated[float, Field(gt=0, le=10**9)]
    catching_up: bool = False


class _TriggerCounts(BaseModel):
    failing: Count
    silent: Count
    unjudged: Count


class TriggersAnswer(BaseModel):
    counts: _TriggerCounts
    unread_workflows: Count = 0


A = TypeVar("A", bound=BaseModel)


def ask(remote: Remote, kind: type[A], route: str, **query: object) -> tuple[A, float]:
    """With the time at which its server says that it answered."""
    answer, at = get_dated(remote, route, query)
    try:
        return kind.model_validate(answer), at
    except ValidationError:
        raise RemoteError(NOT_OURS) from None


@dataclass(frozen=True, slots=True)
class Row:
    """Its fields are the keys of /api/v1/deployments. A figure that is unknown or out of date is None."""

    name: str
    link: str
    status: State
    summary: str
    notes: tuple[str, ...] = ()
    failures: int | None = None
    failures_counted_seconds: float | None = None
    dead_triggers: int | None = None
    unjudged_triggers: int | None = None
    nearest_limit: Limit | None = None
    n8n_version: str | None = None
    version: str | None = None

    @property
    def is_mute(self) -> bool:
        """It cannot be relied on to raise an alarm of its own."""
        return self.status in ("silent", "stale")

    @property
    def rank(self) -> tuple[int, int, int, str]:
        counts = -(self.dead_triggers or 0), -(self.failures or 0)
        return STATES.index(self.status), *counts, self.name.casefold()


def fresh_row(
    remote: Remote, status: StatusAnswer, failures: FailuresAnswer | None, triggers: TriggersAnswer | None
) -> Row:
    notes = ["Its own notifications do not get through."] * (not all(it.up for it in status.receivers))
    notes += ["It is still counting past failures."] * bool(failures and failures.catching_up)
    if triggers and triggers.unread_workflows:
        notes.append(f"The triggers of {counted(triggers.unread_workflows, 'workflow')} have not been read.")
    is_silenced = status.status == "ok" and status.summary.startswith("Silenced: ")
    return Row(
        remote.name,
        remote.link,
        "silenced" if is_silenced else status.status,
        status.summary,
        tuple(notes),
        failures.runs.failed + failures.runs.crashed + failures.runs.timed_out if failures else None,
        failures.counted_seconds if failures else None,
        triggers.counts.failing + triggers.counts.silent if triggers else None,
        triggers.counts.unjudged if triggers else None,
        next(iter(status.headroom), None),
        status.n8n_version,
        status.version,
    )
