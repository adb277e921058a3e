"""Turns samples into a report. It does no I/O, so a recording can be judged as the live system was."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from n8n_vitals.diagnosis.baselines import learning
from n8n_vitals.diagnosis.clock_steps import ClockSteps
from n8n_vitals.diagnosis.engine import diagnose
from n8n_vitals.diagnosis.evidence.triggers import TriggerTable
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.diagnosis.memory import Memory, dump, load
from n8n_vitals.diagnosis.readings.failed_polls import without_failed_polls
from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.diagnosis.usuals import usuals
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.report import Report
from n8n_vitals.model.triggers import TriggerState
from n8n_vitals.model.usual import Usual

log = logging.getLogger(__name__)


class Analyst:
    """Keeps the window, the baselines and the state between ticks. Use it from one thread."""

    def __init__(self, deployment: Deployment, memory: str | None = None) -> None:
        self.window = Window(deployment)
        self.triggers: tuple[TriggerState, ...] = ()
        """As of the last tick. They are too many to be part of its report."""
        self._table = TriggerTable()
        self._unlearned: list[Sample] = []
        try:
            self._memory = load(memory or "{}")
        except ValueError:
            log.warning("The stored baselines cannot be read, so they are learned anew")
            self._memory = Memory()
        self._clock_steps = ClockSteps(self._memory)

    def observe(self, sample: Sample) -> None:
        self._memory = self._clock_steps.follow(sample.at, self._memory, self.window)
        sample = without_failed_polls(sample, self.window.workflows)
        self.window.add(sample)
        self._memory.processes.observe(sample, self.window)
        self._memory.runaways.note(sample)
        self._unlearned.append(sample)

    def tick(self, now: float) -> Report:
        memory, samples, self._unlearned = self._memory, self._unlearned, []
        context = DiagnosisContext(
            self.window, now, memory.baselines, memory.processes, memory.runaways, memory.notes
        )
        context.life = memory.processes.follow_main(context)
        learning.learn(context, samples)
        context.take_notes()
        context.triggers = self.triggers = self._table.update(context, context.trigger_faults, context.life)
        report, memory.state = diagnose(context, memory.state)
        return replace(report, restarts=self._memory.processes.restarts.take_new_restarts())

    def usuals(self, samples: Iterable[Sample], report: Report) -> dict[str, Usual]:
        return usuals(self._memory.baselines, samples, report)

    def memory(self) -> str:
        """What a later Analyst needs to carry on: baselines, open findings and the scaling signal."""
        return dump(self._memory)
