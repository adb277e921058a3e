"""What pages can ask of the history, and the values that they get back.

Every value is immutable and every method is safe to call from any thread. None of them reaches n8n, and
none raises because history is unavailable: it then answers with what little there is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol

from n8n_vitals.model.model_use import ModelUse
from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.model.report import Experiment, Finding, Lever
from n8n_vitals.model.run_log import RunLog
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.usual import Usual


@dataclass(frozen=True, slots=True)
class Series:
    times: tuple[float, ...] = ()
    """Rising, but not evenly spaced. A stretch without data is one entry at which every value is None."""
    values: dict[str, tuple[float | None, ...]] = field(default_factory=dict)
    step_seconds: float = 0.0
    """The time that one entry stands for."""


class WorkflowTotal(NamedTuple):
    """A tuple, because thousands are made for a page, and a frozen dataclass takes far longer to make."""

    workflow_id: str
    succeeded: int
    failed: int
    crashed: int
    canceled: int
    slot_seconds: float
    """From sightings of its active jobs."""
    stored_bytes: int
    wait_sum_seconds: float
    run_sum_seconds: float
    wait_buckets: tuple[int, ...]
    run_buckets: tuple[int, ...]
    """Both: a count for each of BUCKETS_SECONDS and one for infinity; not cumulative."""
    last_success_at: float | None
    """As known at the end of the range; it may lie before the start."""
    models: Mapping[str, ModelUse] = MappingProxyType({})
    """By language model, for those that it called in the range."""
    unsaved_successes: int = 0
    unsaved_failures: int = 0
    """Both: of the runs that were watched, those that n8n did not keep."""
    traced: float = 0.0
    """The runs whose data was read, with those that they stand for."""


@dataclass(frozen=True, slots=True)
class Totals:
    start: float
    end: float
    """Both: the span that the figures really cover. It is shorter than the one asked for where history
    does not reach back that far, and its ends are the nearest stored times where detail was thinned."""
    observed_seconds: float = 0.0
    """How much of the range executions were read for: the divisor of rates."""
    workflows: dict[str, WorkflowTotal] = field(default_factory=dict)
    stored_seconds: float = 0.0
    """The part of `observed_seconds` that was counted afterwards, and so lacks runs that n8n did not save."""

    @property
    def misses_unsaved_runs(self) -> bool:
        """By more than a restart or two would."""
        return self.stored_seconds > 0.02 * self.observed_seconds


@dataclass(frozen=True, slots=True)
class Runs:
    """A sample of one workflow's latest finished runs in a range, oldest first."""

    executions: tuple[Execution, ...] = ()
    traces: tuple[Trace, ...] = ()
    """With `concurrency` filled in where it is known. It includes what n8n had stored when we started."""


@dataclass(frozen=True, slots=True)
class Turn:
    at: float
    level: int
    """One of SEVERITY_LEVELS, or 0 while muted."""


@dataclass(frozen=True, slots=True)
class Incident:
    """One finding from its start to its end. It may be `info` or muted."""

    id: str
    """Safe in a URL, and the same after a restart and in a recording."""
    finding: Finding
    """As at its worst, with the execution ids of its whole course, capped."""
    started_at: float
    peak_at: float
    """When it was most severe. Where jobs waited because of it, the time among those with the most jobs."""
    last_seen_at: float
    ended_at: float | None = None
    alert_level: int = 0
    """The highest of SEVERITY_LEVELS that it reached while not muted."""
    experiments: tuple[Experiment, ...] = ()
    """Those of its whole course, each with its last outcome. The oldest is first."""
    levers: tuple[Lever, ...] = ()
    """For each queue, the last that had a knee, or else the last that was decided, or else the last."""
    peak_backlog: tuple[int, float] | None = None
    """At `peak_at`, the jobs that waited because of it, and the seconds that the oldest had waited."""
    turns: tuple[Turn, ...] = ()
    """Each change of its level, from the first report that showed it."""


@dataclass(frozen=True, slots=True)
class Change:
    at: float
    kind: str
    """`workers`, `restart`, `version`, `workflow`, `settings` or `monitor`."""
    text: str
    workflow_id: str | None = None


class History(Protocol):
    @property
    def run_log(self) -> RunLog: ...

    def span(self) -> tuple[float, float] | None:
        """The first and the last time that is stored."""

    def at(self, time: float) -> Snapshot | None:
        """The last stored tick at or before a time; None if there is none in the half hour before it."""

    def series(self, names: Sequence[str], start: float, end: float, max_points: int = 400) -> Series:
        """The names are the keys of `history.points.SERIES`."""

    def peaks(self, start: float, end: float) -> dict[str, float]:
        """By limit, as in `Headroom`: the largest share of it that any sample in the range saw in use."""

    def workflow_totals(self, start: float, end: float) -> Totals:
        """Exact for the span that they give: the runs that ended after its start, and up to its end."""

    def deleted_workflow_names(self) -> dict[str, str]:
        """By id, the last name of each workflow that is no longer in n8n."""

    def totals_and_before(self, start: float, end: float) -> tuple[Totals, Totals]:
        """Also for the period of the same length before it. The caller may change both."""

    def usual(self, workflow_id: str, time: float) -> Usual:
        """As the diagnosis had learned it by then, or else as it first did."""

    def workflow_runs(self, workflow_id: str, start: float, end: float) -> Runs:
        """At most 500 executions and 300 traces."""

    def incidents(self, start: float, end: float, limit: int = 200) -> list[Incident]:
        """Those that overlap the range, newest first."""

    def incidents_as_of(
        self, start: float, end: float, limit: int = 200, *, only_within: bool = False
    ) -> list[Incident]:
        """The same, with nothing from after the end. With `only_within`, none from before the start."""

    def incident(self, incident_id: str) -> Incident | None: ...

    def changes(self, start: float, end: float, limit: int = 200) -> list[Change]:
        """Newest first."""
