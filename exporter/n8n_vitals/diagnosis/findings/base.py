"""How a finding is declared, and what its check is given and returns."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, TypeVar

from n8n_vitals.diagnosis.baselines.life import Life
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.view import EvidenceView
from n8n_vitals.diagnosis.evidence.waits import is_growing
from n8n_vitals.diagnosis.findings.alerts import Alert
from n8n_vitals.model.readings.connections import SessionsReading
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import Bottleneck, Finding
from n8n_vitals.model.triggers import TriggerState

T = TypeVar("T")

Tier = Literal["sources", "consumers", "database", "services", "slots", "harms", "risks"]
Trouble = Literal[
    "absence",  # a kind of process is not there
    "stall",  # jobs have no worker that runs them
    "crowding",  # PostgreSQL has few connections left
    "disconnection",  # of some processes from the database
    "no_connection",  # a process cannot get one
    "slow_runs",  # and nothing shows where their time goes
    "slow_calls",
    "shortage",  # of slots
    "refusal",  # work does not reach the queue
    "loss",  # of executions
    "failure",  # of runs, for no known reason
    "gave_up",  # runs fail because n8n waited too long for something
    "duplication",  # one event starts several runs
    "silence",  # something that was due did not start
]
HARMS: frozenset[Trouble] = frozenset({"stall", "refusal", "loss", "failure", "gave_up", "silence"})
"""They are true whatever their cause."""
NO_PROGRESS: frozenset[Trouble] = HARMS - {"stall", "refusal"} | {"slow_runs"}
SLOWED: frozenset[Trouble] = frozenset({"slow_runs", "no_connection"})
CONNECTIONS: frozenset[Trouble] = frozenset({"crowding", "disconnection", "no_connection"})
STANDSTILL: frozenset[Trouble] = NO_PROGRESS | {"slow_calls", "stall", "disconnection"}
OUTAGE: frozenset[Trouble] = STANDSTILL | CONNECTIONS | {"absence", "refusal"}


def through_the_database(finding: Finding) -> frozenset[Trouble]:
    """What a wait for the database leads to. One that is no more than a warning only slows runs."""
    return NO_PROGRESS | {"no_connection", "refusal"} if finding.severity == "critical" else SLOWED


class DiagnosisContext(EvidenceView):
    life: Life
    """Of n8n's main process."""
    triggers: tuple[TriggerState, ...] = ()
    """Every published trigger, the worst first."""
    open_findings: Mapping[str, Finding] = MappingProxyType({})
    """By key. A check holds an open finding to a lower threshold than a new one, so that it does not flap."""
    detected: Container[str] = frozenset()
    """The keys of all that was detected in the last tick, confirmed or not."""

    def open_finding(self, key: str) -> Finding | None:
        return self.open_findings.get(key)

    def open_in_incident(self, incident_key: str) -> list[Finding]:
        return [finding for finding in self.open_findings.values() if finding.incident_key == incident_key]

    def is_growing(self, backlog: Backlog) -> bool:
        """Once it is, it stays so until no job waits."""
        wait = self.waits[backlog.name].tightest
        was_open = key_of("backlog_growing", backlog) in self.open_findings
        return wait is not None and (was_open or is_growing(self, backlog, wait))


def key_of(finding_id: str, backlog: Backlog) -> str:
    """Only a worker pool's queue is named in a key."""
    return finding_id if backlog.name in ("jobs", "regular") else f"{finding_id}:{backlog.name}"


@dataclass(frozen=True, slots=True)
class Scope:
    """Where a cause can have consequences. With neither hosts nor workflows, that is the queue of its
    subject, or else the whole deployment."""

    hosts: frozenset[str] = frozenset()
    workflow_ids: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Detection:
    """What a check sees in one tick. It is stored, so a new field needs a default."""

    finding: Finding
    """Its `since` is set where the check can estimate the onset."""
    holds: Bottleneck | None = None
    """Set when it takes the slots' time, or keeps work from them. The lever chooses among those that do."""
    share: float = 0.0
    """The part of all slot time that it holds, where that is measured."""
    confirm_seconds: float = 0.0
    linger_seconds: float = 15.0
    """How long it stays open after the check last saw it."""
    last_bad_at: float | None = None
    """Where a finding waits for good runs before it closes: when its trouble was last seen."""
    trouble: Trouble | None = None
    """What it is, if it can be the consequence of something else."""
    leads_to: frozenset[Trouble] = frozenset()
    scope: Scope = Scope()
    tier: Tier | None = None
    """Where this case does not stand in the tier of its id."""
    is_blind_spot: bool = False
    """Work may be lost unseen, so the summary of an `ok` says that too."""


@dataclass(frozen=True, slots=True)
class FindingType:
    """The check for one finding id. Its alert rules and its row in the docs come from here."""

    id: str
    when: str
    """For the reference, in Markdown."""
    detect: Callable[[DiagnosisContext], Iterable[Detection]]
    alert: Alert | None = None
    bottleneck: str = ""
    """For the reference. Only a finding that can be the bottleneck has one."""
    short_of: Literal["slots", "cores"] | None = None
    """What it lacks, if workers bring that. Only the lever says whether to add them."""
    ok_without: Literal["harm_shows_elsewhere", "no_harm_yet", "found_later"] | None = None
    """Why the status may be `ok` while it cannot be judged. Without such a reason, it may not."""


class CannotJudge(Exception):
    """A rule lacks the data that it needs. The message is the reason, for a person."""


class Doubt(CannotJudge):
    """It has seen a sign of trouble that it cannot settle, so the status must not be `ok`."""


class NotApplicable(CannotJudge):
    """The finding cannot occur in this kind of deployment, so the report does not list it as unjudged."""


def need_postgres(context: DiagnosisContext) -> None:
    if context.deployment.database_type != "postgres":
        raise NotApplicable


def need_sqlite(context: DiagnosisContext) -> None:
    if context.deployment.database_type != "sqlite":
        raise NotApplicable


def need(reading: T | None, reason: str) -> T:
    if reading is None:
        raise CannotJudge(reason)
    return reading


def need_sessions(context: DiagnosisContext) -> SessionsReading:
    need_postgres(context)
    return need(context.sessions, "PostgreSQL's sessions cannot be read")


def need_states(context: DiagnosisContext) -> SessionsReading:
    sessions = need_sessions(context)
    if not sessions.states_visible:
        raise CannotJudge("The state of n8n's sessions is hidden: grant pg_monitor")
    return sessions


def need_executions(context: DiagnosisContext) -> ExecutionsReading:
    return need(context.executions, "n8n's executions cannot be read")


def need_storage(context: DiagnosisContext) -> StorageReading:
    return need(context.storage, "Table sizes cannot be read")


def need_backlogs(context: DiagnosisContext) -> list[Backlog]:
    return need(context.backlogs or None, "The queue cannot be read")


def need_queue_mode(context: DiagnosisContext) -> None:
    if context.regular:
        raise NotApplicable


def need_queues(context: DiagnosisContext) -> list[Backlog]:
    need_queue_mode(context)
    return need_backlogs(context)


def present(*items: T | None) -> tuple[T, ...]:
    """Those that are not None: for evidence and advice that apply only sometimes."""
    return tuple(item for item in items if item is not None)


def commonest_workflow(runs: list[Execution]) -> str | None:
    return Counter(run.workflow_id for run in runs).most_common(1)[0][0] if runs else None
