"""Readings from n8n's tables: executions, the outline of their payloads, and workflows."""

from dataclasses import dataclass, field
from typing import Literal

from n8n_vitals.model.items import Outlet
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import Trigger

BUCKETS_SECONDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 1800.0)
"""Upper bounds of the wait and run histograms. Stored tallies depend on them."""

NodeKind = Literal["call", "compute", "sleep", "subworkflow", "trigger"]

HTTP_REQUEST = "n8n-nodes-base.httpRequest"
RUNNER_TYPES = frozenset(
    {"n8n-nodes-base.code", "n8n-nodes-base.aiTransform", "@n8n/n8n-nodes-langchain.toolCode"}
)
"""The nodes whose work is done by a task runner."""
Language = Literal["javaScript", "python", "pythonNative"]

NodeError = Literal[
    "rate_limit",  # the service asks for fewer calls
    "quota",  # the account's quota or credit is used up, which waiting does not cure
    "credentials",  # 401, 403, a refused password, or a token that could not be refreshed
    "server",  # the service failed: 5xx, 408, or a database or mail server that cannot serve now
    "network",  # refused, reset, timed out, no such host, or a TLS failure
    "runner_wait",  # no task runner took the task in time
    "runner_timeout",  # the task ran past the runner's limit
    "runner_died",
    "execution_timeout",  # the workflow's timeout struck while this node ran
    "missing_file",  # n8n could not reach a binary file that it had stored for the execution
    "data_tables_full",  # n8n refused a write, because its data tables are at their cap
    "own",  # anything else: the node's settings, its input or its code
]

ErrorCategory = Literal[
    "node",  # a node failed, for a reason of its own
    "stalled",  # the job lost its worker
    "execution_not_found",  # the worker that took the job has no such execution in its database
    "enqueue",  # it never became a job
    "pool_timeout",  # "timeout exceeded when trying to connect", from n8n's own pool
    "server_full",  # SQLSTATE 53300 on n8n's own connection
    "database",  # any other failure of n8n's own database access
    "encryption_key",  # credentials could not be decrypted
    "missing_node",  # the process that ran it lacks a node type, or that version of it
    "task_runner",  # no task runner took the task, or it died
    "out_of_memory",
    "timeout",  # the execution timeout
    "other",
]


@dataclass(frozen=True, slots=True)
class Execution:
    id: int
    workflow_id: str = ""
    status: str = "unknown"
    mode: str = ""
    created_stamp: float | None = None
    started_stamp: float | None = None
    stopped_stamp: float | None = None
    age_seconds: float | None = None
    """At the time of the reading: since creation if `new`, since the start if `running`, since `waitTill`
    if `waiting`, and since it stopped if finished."""
    resumed: bool = False
    """It is known to have paused on a Wait node, so its times include the pause."""
    timed_out: bool = False
    """The execution timeout ended it. Its status is then `canceled`, as after a person's Stop."""

    @property
    def failed(self) -> bool:
        return self.timed_out or self.status in ("error", "crashed")

    @property
    def is_trigger_error(self) -> bool:
        """It is no run: n8n stores a failed poll this way. It takes the time of the end before that of the
        creation, whereas a run that got no job, or no worker, ends after it."""
        created, stopped = self.created_stamp, self.stopped_stamp
        never_began = self.status == "error" and self.mode == "trigger" and self.started_stamp is None
        return never_began and created is not None and stopped is not None and stopped <= created

    @property
    def wait_seconds(self) -> float | None:
        return self._between(self.created_stamp, self.started_stamp)

    @property
    def run_seconds(self) -> float | None:
        return self._between(self.started_stamp, self.stopped_stamp)

    def _between(self, start: float | None, end: float | None) -> float | None:
        return None if start is None or end is None or self.resumed else max(0.0, end - start)


@dataclass(frozen=True, slots=True)
class RunTime:
    """All that is known of a run that left no row."""

    workflow_id: str
    succeeded: bool
    seconds: float
    age_seconds: float
    """Since it stopped."""


@dataclass(frozen=True, slots=True)
class OpenCount:
    workflow_id: str
    status: str
    mode: str
    count: int


NO_BUCKETS: dict[int, int] = {}
"""The empty histogram, which thousands of tallies can share. It is never changed."""


@dataclass(frozen=True, slots=True)
class Tally:
    """What one workflow finished since the previous reading."""

    workflow_id: str
    succeeded: int = 0
    failed: int = 0
    """Both from n8n's statistics tables, so right also when runs are not saved."""
    crashed: int = 0
    canceled: int = 0
    """Those that timed out are among `failed` too, as those that crashed are."""
    wait_buckets: dict[int, int] = field(default_factory=dict)
    """Index into BUCKETS_SECONDS (its length stands for infinity) to count; not cumulative."""
    wait_sum_seconds: float = 0.0
    run_buckets: dict[int, int] = field(default_factory=dict)
    run_sum_seconds: float = 0.0
    stored_bytes: int = 0
    """Payload bytes of the runs that were kept."""
    last_success_at: float | None = None
    """The first reading has a tally with only this for every workflow that ever succeeded."""
    last_run_at: float | None = None
    """For runs that the counts leave out: one that paused, and in the first reading the last of all."""
    trigger_errors: int = 0
    """Those of `failed` that are errors of a trigger, such as failed polls."""
    unsaved_successes: int = 0
    unsaved_failures: int = 0
    """Both: those among `succeeded` and `failed` that n8n did not keep."""


@dataclass(frozen=True, slots=True)
class ExecutionsReading:
    n8n_major: int | None = None
    """1 or 2, from the shape of the schema."""
    open_counts: tuple[OpenCount, ...] = ()
    open_counts_capped: bool = False
    """There are more open executions than one reading counts: the counts are lower bounds."""
    open: tuple[Execution, ...] = ()
    """Capped for each status: the oldest and the newest `new`, the oldest `running`, overdue `waiting`."""
    overdue_waits: int = 0
    """Waiting executions more than a minute past their time."""
    elapsed_seconds: float = 0.0
    """The time that `created`, `tallies` and `finished` cover; 0 after a start."""
    created: int = 0
    tallies: tuple[Tally, ...] = ()
    outcomes_exact: bool = True
    """False when the statistics tables are unreadable and outcomes were counted from saved rows."""
    finished: tuple[Execution, ...] = ()
    """An even sample past the cap. Includes unsaved runs for as long as their rows can be seen."""
    run_times: tuple[RunTime, ...] = ()
    """An even sample of the runs that left no row, oldest first. They come later than their counts."""
    jobs_without_row: tuple[int, ...] = ()
    """Execution ids of jobs that have been in the queue for two readings with no row in this database."""
    n8n_running: bool | None = None
    """Whether n8n has its SQLite file open. None on PostgreSQL, and wherever that cannot be told."""
    ids_lost: int = 0
    """By how many a restore or a failover has taken execution ids back since the previous reading."""
    shift_seconds: float = 0.0
    """Added to a stamp, it gives the time on our own clock."""
    kind: Literal["executions"] = "executions"


def error_of_code(code: str | None) -> NodeError:
    """The kind of failure that an HTTP status or a network error code stands for."""
    if code is None:
        return "own"
    if not code.isdigit():
        return "network"
    if code in ("429", "420", "509", "529"):
        return "rate_limit"
    if code in ("401", "403"):
        return "credentials"
    return "server" if code == "408" or code.startswith("5") else "own"


@dataclass(frozen=True, slots=True)
class NodeTrace:
    """All runs of one node within one execution."""

    name: str
    type: str = ""
    kind: NodeKind = "compute"
    seconds: float = 0.0
    """Without the time of sub-nodes (an agent's model and tools), which have their own entries."""
    runs: int = 1
    items: int = 1
    """Input items over all its runs. Most nodes that call out make one call for each."""
    host: str | None = None
    code: str | None = None
    """An HTTP status or an error code such as ECONNREFUSED or ETIMEDOUT, taken from fields only."""
    failed: bool = False
    """It failed the execution. With an `error_kind` and without this, the workflow went on past it."""
    retries: bool = False
    error_kind: NodeError | None = None
    """The kind of its failure. Where a stored trace has none, it follows from `code` and `failed`."""
    error_digest: str | None = None
    """Tells two different errors of one node apart. The error's text cannot be recovered from it."""
    retry_pause_seconds: float = 0.0
    """The part of `seconds` in which n8n paused between tries."""
    language: Language = "javaScript"
    """Of a Code node. n8n 1.x runs `python` in the worker itself, unless it is told otherwise."""
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    tokens_estimated: bool = False
    """The provider gave no count for some call, so n8n estimated it from the text."""
    failed_calls: int = 0
    """How many of its runs or items ended in an error."""
    credential: str | None = None
    """The name of the credential that it uses. Where no host is known, this tells services apart."""
    in_loop: bool = False
    """The workflow's connections lead from it back to it, however many passes this run made."""
    started_runs: int = 0
    """Its calls that an n8n answered by starting a workflow. That may be another n8n."""

    def __post_init__(self) -> None:
        if self.error_kind is None and (self.code or self.failed):
            object.__setattr__(self, "error_kind", error_of_code(self.code))


@dataclass(frozen=True, slots=True)
class Trace:
    """The outline of one finished execution's payload."""

    execution: Execution
    startup_seconds: float | None = None
    """From `startedAt` to the start of the first node that the worker ran."""
    nodes: tuple[NodeTrace, ...] = ()
    error: ErrorCategory | None = None
    concurrency: float | None = None
    """Backfill only: how many runs of the same workflow overlapped it on average, itself included."""
    event: str | None = field(default=None, compare=False)
    """The same in runs whose trigger gave the same data. Its key is never stored, so it tells no more."""
    outlets: tuple[Outlet, ...] = ()
    layout: int = 0
    """Both: of a successful run. The second changes when nodes are added, removed, renamed or connected."""
    missing_type: str | None = None
    missing_version: float | None = None
    """Both: of the node, for the error `missing_node`. The version is set if only that is missing."""
    called_by_n8n: bool = False
    """An HTTP Request node of some n8n called its webhook."""


@dataclass(frozen=True, slots=True)
class PayloadsReading:
    traces: tuple[Trace, ...] = ()
    """Of runs finished since the previous reading. Shared out among workflows, and within a workflow chosen
    without regard to outcome, so that ratios hold."""
    sizes: dict[str, int] = field(default_factory=dict)
    """By workflow: the largest payload among those runs, in bytes."""
    too_large: int = 0
    undecodable: int = 0
    stored_elsewhere: int = 0
    weights: dict[str, float] = field(default_factory=dict)
    """By workflow, where the sample left runs out: how many runs each of its traces stands for."""
    without_data: dict[str, int] = field(default_factory=dict)
    """By workflow: the successes that were not saved, and left nothing of their nodes to read."""
    kind: Literal["payloads"] = "payloads"


@dataclass(frozen=True, slots=True)
class Past:
    """What n8n had stored of one workflow when we started."""

    workflow_id: str
    traces: tuple[Trace, ...] = ()
    """Spread from the oldest stored run to the newest, so that some predate any current incident. They
    have no nodes where the payload cannot be read."""
    recent_starts_at: tuple[float, ...] = ()
    """Its latest production runs, oldest first."""
    active_hours: tuple[int, ...] = ()
    """Hours (epoch seconds // 3600) of the last 14 days in which it ran."""
    quiet_at: tuple[tuple[float, float], ...] = ()
    """Some stretches in which no stored run of it began: from a run's start to a moment that was probed."""
    first_start_at: float | None = None
    """Of its oldest stored run."""
    stored_since_at: float | None = None
    """When the oldest stored run of any workflow ended."""
    succeeded: int = 0
    failed: int = 0
    """Both: of all time, by n8n's statistics. They include runs that were not saved or have been pruned."""
    run_times: tuple[RunTime, ...] = ()
    """Where it has no stored success: a sample of those of the last hour at most, oldest first."""


@dataclass(frozen=True, slots=True)
class BackfillReading:
    """A few workflows at a time, those with open executions first, until each has been read once."""

    workflows: tuple[Past, ...] = ()
    done: bool = False
    last_start_at: dict[str, float] = field(default_factory=dict)
    """In the first readings, by workflow: its last production run, where n8n's statistics lack that."""
    kind: Literal["backfill"] = "backfill"


@dataclass(frozen=True, slots=True)
class Step:
    """A node of a workflow's definition that can hold a slot for long."""

    name: str
    type: str = ""
    kind: NodeKind = "call"
    host: str | None = None
    retries: bool = False
    calls_webhook: bool = False
    """Its URL is the path of a webhook of this same n8n."""
    target_workflow_id: str | None = None
    """The workflow behind that webhook, or the sub-workflow that it runs."""
    credential: str | None = None
    digest: str | None = None
    """Changes when the node's parameters do. It is too short to recover anything from."""
    continues: bool = False
    """The run goes on when it fails, and so succeeds."""
    may_be_skipped: bool = False
    """The workflow has a node that may leave it nothing to do, such as a filter."""
    detaches: bool = False
    """It starts a sub-workflow and does not wait for it, so that one runs outside any slot."""


ErrorWorkflowFault = Literal[
    "missing", "unpublished", "archived", "no_error_trigger", "caller_not_allowed", "other_project"
]


@dataclass(frozen=True, slots=True)
class Workflow:
    id: str
    name: str = ""
    active: bool = False
    version: str | None = None
    """Of what runs: the published version, or where there is none, the last one saved."""
    saves_successes: bool | None = None
    """None: the deployment's default applies."""
    timeout_seconds: int | None = None
    caller_waits: bool = False
    """A webhook that answers from the last node or a Respond node."""
    scheduled: bool = False
    steps: tuple[Step, ...] | None = None
    """Calls, sleeps, sub-workflows and Code nodes. None: the definition has not been read."""
    schedules: tuple[Schedule, ...] = ()
    """The rules of its published Schedule Triggers."""
    timezone: str | None = None
    """None: the deployment's applies."""
    published_stamp: float | None = None
    """When it was last activated or published. None if it is not published, or n8n has no record."""
    tags: tuple[str, ...] | None = None
    project: str | None = None
    """Both: None where their tables cannot be read."""
    triggers: tuple[Trigger, ...] | None = None
    """Of its published version, and empty if it has none. None: that definition has not been read."""
    error_workflow_id: str | None = None
    """The workflow that its settings name to be run when it fails. That one may no longer exist."""
    error_workflow_fault: ErrorWorkflowFault | None = None
    """Why n8n would not run that one for it."""
    saves_failures: bool = True
    saves_trigger_errors: bool = True
    """For a failed poll, only the workflow's own setting counts."""
    archived: bool = False


@dataclass(frozen=True, slots=True)
class WorkflowsReading:
    workflows: tuple[Workflow, ...] = ()
    kind: Literal["workflows"] = "workflows"
