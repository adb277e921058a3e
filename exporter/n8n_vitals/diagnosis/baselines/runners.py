"""How many tasks the task runners take, and how long each Code node takes when it need not wait for one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    RUNNER_TYPES,
    BackfillReading,
    NodeTrace,
    PayloadsReading,
    Trace,
)

Runner = Literal["JavaScript", "Python"]
"""Each worker has one for each language."""
RUNNERS: tuple[Runner, ...] = ("JavaScript", "Python")

PYTHON_DEFAULT = 5
RECENT_RUNS = 300
CALM_RUNS = 10

_NOT_STORED = Field(exclude=True)


def runner_of(node: NodeTrace) -> Runner | None:
    if node.type not in RUNNER_TYPES:
        return None
    return "JavaScript" if node.language == "javaScript" else "Python"


def code_seconds(trace: Trace) -> Iterator[tuple[Runner, float]]:
    """For each runner that the run used, the time of its tasks, with their waits."""
    for runner in RUNNERS:
        if times := [n.seconds - n.retry_pause_seconds for n in trace.nodes if runner_of(n) == runner]:
            yield runner, sum(times)


def limit_of(deployment: Deployment, runner: Runner) -> int:
    """A worker hands its own limit to the runners that it starts. An external one has its own default."""
    has_own_default = runner == "Python" and is_limit_a_guess(deployment)
    return PYTHON_DEFAULT if has_own_default else deployment.runner_concurrency.value


def is_limit_a_guess(deployment: Deployment) -> bool:
    """An external runner's limit is set on its container, and is not among n8n's variables."""
    return deployment.runners_external and deployment.runner_concurrency.origin == "assumed"


@dataclass(frozen=True, slots=True)
class _Run:
    runner: Runner
    started_stamp: float
    stopped_stamp: float
    tasks: float
    """Under way on average while it ran, with those of the runs that it stands for."""


@dataclass(slots=True)
class RunnerLog:
    """It is learned again from stored runs after a start."""

    users: Annotated[set[tuple[str, Runner]], _NOT_STORED] = field(default_factory=set)
    """Workflows, and the runners that they were seen to use."""
    calm: Annotated[dict[tuple[str, Runner], list[float]], _NOT_STORED] = field(default_factory=dict)
    recent: Annotated[list[_Run], _NOT_STORED] = field(default_factory=list)
    complete_since: Annotated[float | None, _NOT_STORED] = None
    """The runs that were under way at an earlier time may have ended unseen."""

    def calm_seconds(self, workflow_id: str, runner: Runner) -> float | None:
        """The time of a run's tasks while the runners had room to spare."""
        times = self.calm.get((workflow_id, runner))
        return fmean(times) if times else None

    def observe(self, sample: Sample, deployment: Deployment, workers: int) -> None:
        room = {runner: max(1, workers) * limit_of(deployment, runner) / 2 for runner in RUNNERS}
        match sample.reading:
            case BackfillReading(workflows=stored):
                for trace in (trace for past in stored for trace in past.traces):
                    for runner, seconds in code_seconds(trace):
                        self._learn(
                            trace, runner, seconds, (trace.concurrency or room[runner]) < room[runner]
                        )
            case PayloadsReading() as reading:
                self._see_runs(reading, room)

    def _see_runs(self, reading: PayloadsReading, room: dict[Runner, float]) -> None:
        new = []
        for trace in reading.traces:
            run, weight = trace.execution, reading.weights.get(trace.execution.workflow_id, 1.0)
            if run.started_stamp and run.stopped_stamp and run.run_seconds:
                for runner, seconds in code_seconds(trace):
                    tasks = weight * min(1.0, seconds / run.run_seconds)
                    self.recent.append(_Run(runner, run.started_stamp, run.stopped_stamp, tasks))
                    new.append((trace, seconds, self.recent[-1]))
        if not new:
            return
        del self.recent[:-RECENT_RUNS]
        if self.complete_since is None or len(self.recent) == RECENT_RUNS:
            self.complete_since = self.recent[0].stopped_stamp
        for trace, seconds, own in new:
            at = own.started_stamp
            beside = (
                r for r in self.recent if r.runner == own.runner and r.started_stamp <= at < r.stopped_stamp
            )
            is_calm = at >= self.complete_since and sum(r.tasks for r in beside) <= room[own.runner]
            self._learn(trace, own.runner, seconds, is_calm)

    def _learn(self, trace: Trace, runner: Runner, seconds: float, is_calm: bool) -> None:
        key = trace.execution.workflow_id, runner
        self.users.add(key)
        if is_calm and trace.execution.status == "success":
            self.calm[key] = [*self.calm.get(key, ()), seconds][-CALM_RUNS:]
