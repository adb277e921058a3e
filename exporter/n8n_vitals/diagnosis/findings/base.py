"""How a finding is declared, and what the detection of several has in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import TypeVar

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings.alerts import Alert
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.connections import SessionsReading
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading
from n8n_vitals.model.report import Evidence
from n8n_vitals.model.units import counted, duration

T = TypeVar("T")


MORE_SLOTS = frozenset({"capacity_exhausted", "priority_starvation"})
SLOWNESS = MORE_SLOTS | {"worker_cpu_bound", "slots_hung", "downstream_slow"}
NO_PROGRESS = SLOWNESS | {"workflow_silent", "workflow_failing", "waits_overdue", "executions_lost"}
POOLS = frozenset({"pool_exhausted", "pooler_saturated", "n8n_disconnected"})
OUTAGE = NO_PROGRESS | POOLS | {"main_down", "jobs_stalled", "enqueue_failing", "workers_not_consuming"}


@dataclass(frozen=True, slots=True)
class FindingType:
    """All that is fixed about one finding id. Its alert rules and its rows in the docs come from here."""

    id: str
    when: str
    """For the reference, in Markdown."""
    detect: Callable[[DiagnosisContext], Iterable[Detection]]
    alert: Alert | None = None
    bottleneck: str = ""
    """For the reference. Only a finding that can be the bottleneck has one."""
    explains: Set[str] = frozenset()
    """The findings that can be its consequences. `causes.py` decides when they are."""
    workers_help: bool = False
    """While any other bottleneck is detected, the scaling signal holds still."""


class CannotJudge(Exception):
    """A rule lacks the data that it needs. The message is the reason, for a person."""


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


def waiting_evidence(backlog: Backlog) -> Evidence:
    waiting = backlog.queue.waiting
    oldest = f", the oldest for {duration(backlog.oldest_seconds)}" if waiting else ""
    return Evidence(f"{counted(waiting, 'job is', 'jobs are')} waiting{oldest}", "waiting_jobs", waiting)


def commonest_workflow(runs: list[Execution]) -> str | None:
    return Counter(run.workflow_id for run in runs).most_common(1)[0][0] if runs else None
