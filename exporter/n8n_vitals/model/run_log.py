"""What history knows of single runs: failures by cause, and the runs that are worth a second look."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from n8n_vitals.model.readings.executions import ErrorCategory, Execution, NodeError, NodeTrace, Trace

Outcome = Literal["failed", "crashed", "timed_out", "continued"]
"""`continued`: a node failed and the workflow went on, so n8n calls the run a success."""

UNCOUNTED_MODES = ("manual", "chat")
"""n8n leaves these out of its production counts, and so do we."""

Interval = tuple[float, float]


def gaps_between(intervals: Iterable[Interval], since: float, until: float) -> list[Interval]:
    """The parts of a time that some intervals, which are in order, leave out. The latest is first."""
    found = []
    for start, end in (*intervals, (until, until)):
        if since < min(start, until):
            found.append((since, min(start, until)))
        since = max(since, end)
    return found[::-1]


@dataclass(frozen=True, slots=True)
class Cause:
    """What the runs of one group have in common."""

    workflow_id: str
    outcome: Outcome = "failed"
    category: ErrorCategory | None = None
    """None: the run's data was not read, or holds no error."""
    node: str | None = None
    type: str | None = None
    error_kind: NodeError | None = None
    code: str | None = None
    host: str | None = None
    credential: str | None = None
    error_digest: str | None = None
    assorted: bool = False
    """The node has failed in too many different ways to give each its own group."""

    @property
    def is_read(self) -> bool:
        return self.category is not None


def causes_of(trace: Trace) -> Iterator[Cause]:
    """At most one that ended the run, or else one for each node that the run went on past."""
    run = trace.execution
    culprit = next((node for node in trace.nodes if node.failed), None)
    timed_out = run.timed_out or trace.error == "timeout"
    if run.status == "success":
        went_on = Cause(run.workflow_id, "continued", "node")
        yield from (_at_node(went_on, node) for node in trace.nodes if node.error_kind)
    elif run.failed:
        outcome: Outcome = "crashed" if run.status == "crashed" else "timed_out" if timed_out else "failed"
        cause = Cause(run.workflow_id, outcome, trace.error or ("node" if culprit else None))
        yield _at_node(cause, culprit) if culprit else cause


def _at_node(cause: Cause, node: NodeTrace) -> Cause:
    # A service's error text varies with the request, and its status already says what went wrong.
    digest = node.error_digest if node.error_kind == "own" else None
    found = replace(cause, node=node.name, type=node.type, host=node.host, credential=node.credential)
    return replace(found, error_kind=node.error_kind, code=node.code, error_digest=digest)


@dataclass(frozen=True, slots=True)
class FailureGroup:
    cause: Cause
    count: int
    first_at: float
    """The first time that history knows of, which may lie before the range."""
    last_at: float
    is_new: bool | None
    """It first appeared in the range. None where history does not reach before the range."""
    is_exact: bool
    """False where runs that were not read may have had this cause too, so `count` is a lower bound."""
    trend: tuple[int, ...] = ()
    """Counts in equal parts of the range, oldest first."""
    execution_ids: tuple[int, ...] = ()
    """The latest few, newest first."""


@dataclass(frozen=True, slots=True)
class Failures:
    groups: tuple[FailureGroup, ...] = ()
    """Those that were asked for. New ones are first, and then the most frequent."""
    group_count: int = 0
    new_count: int | None = None
    workflow_count: int = 0
    runs: dict[Outcome, int] = field(default_factory=dict)
    """Over all groups. Under `continued` a run counts once for each node that failed in it."""
    unread: int = 0
    """Failed runs whose cause is unknown."""


@dataclass(frozen=True, slots=True)
class FailureRecord:
    """The failures of one cause, as a recording holds them."""

    cause: Cause
    first_at: float
    rows: tuple[tuple[float, float, int, int], ...]
    """The first time, the last time, the count and the last execution's id, or 0."""


@dataclass(frozen=True, slots=True)
class NotableRuns:
    slowest: tuple[Execution, ...] = ()
    failed: tuple[Execution, ...] = ()


class RunLog(Protocol):
    def begins_at(self) -> float | None:
        """The earliest time from which runs are counted. It may lie before n8n-vitals first started."""

    def counted_seconds(self, start: float, end: float) -> float:
        """How much of a range runs were counted for."""

    def is_catching_up(self) -> bool:
        """n8n's stored runs are still being read."""

    def failures(
        self,
        start: float,
        end: float,
        workflow_ids: frozenset[str] | None = None,
        offset: int = 0,
        limit: int = 50,
        counted: Mapping[str, int] | None = None,
    ) -> Failures:
        """After the start, and up to the end. `counted` has each workflow's failures by the totals of that
        span, and its groups then add up to those, however far their rows have been merged."""

    def most_frequent_failures(
        self,
        start: float,
        end: float,
        workflow_ids: frozenset[str] | None,
        limit: int,
        counted: Mapping[str, int] | None = None,
    ) -> tuple[FailureGroup, ...]: ...

    def slowest_runs(self, start: float, end: float, limit: int) -> tuple[Execution, ...]:
        """Of those that were kept: the slowest of each workflow, and the slowest of them first."""

    def trace(self, execution_id: int) -> tuple[float, Trace] | None:
        """A run that was kept, and when it ended on our own clock."""

    def notable_runs(self, workflow_id: str, start: float, end: float, limit: int = 5) -> NotableRuns: ...
