"""The shape that every rule has."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from n8n_vitals.diagnosis.measures.backlog import Backlog
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.model.readings.connections import SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading

T = TypeVar("T")

Rule = Callable[[Scene], Iterable[Suspicion]]


class CannotJudge(Exception):
    """A rule lacks the data that it needs. The message is the reason, for a person."""


def need(reading: T | None, reason: str) -> T:
    if reading is None:
        raise CannotJudge(reason)
    return reading


def need_sessions(scene: Scene) -> SessionsReading:
    return need(scene.sessions, "PostgreSQL's sessions cannot be read")


def need_states(scene: Scene) -> SessionsReading:
    sessions = need_sessions(scene)
    if not sessions.states_visible:
        raise CannotJudge("The state of n8n's sessions is hidden: grant pg_monitor")
    return sessions


def need_executions(scene: Scene) -> ExecutionsReading:
    return need(scene.executions, "n8n's executions cannot be read")


def need_backlogs(scene: Scene) -> list[Backlog]:
    return need(scene.backlogs or None, "The queue cannot be read")


def need_queue_mode(scene: Scene) -> None:
    if scene.regular:
        raise CannotJudge("n8n runs in regular mode, with no Redis and no workers")


def need_queues(scene: Scene) -> list[Backlog]:
    need_queue_mode(scene)
    return need_backlogs(scene)


def present(*items: T | None) -> tuple[T, ...]:
    """Those that are not None: for evidence and advice that apply only sometimes."""
    return tuple(item for item in items if item is not None)
