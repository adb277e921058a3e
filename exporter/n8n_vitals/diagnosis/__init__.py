"""Turns samples into a report. It does no I/O, so a recording can be judged as the live system was."""

import logging

from pydantic import TypeAdapter, ValidationError

from n8n_vitals.diagnosis import learning
from n8n_vitals.diagnosis.engine import diagnose
from n8n_vitals.diagnosis.memory import Memory
from n8n_vitals.diagnosis.window import Window
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.report import Report

log = logging.getLogger(__name__)


_MEMORY = TypeAdapter(Memory)


class Analyst:
    """Keeps the window, the baselines and the state between ticks. Use it from one thread."""

    def __init__(self, deployment: Deployment, memory: str | None = None) -> None:
        self.window = Window(deployment)
        try:
            self._memory = _MEMORY.validate_json(memory or "{}")
        except ValidationError:
            log.warning("The stored baselines cannot be read, so they are learned anew")
            self._memory = Memory()

    def observe(self, sample: Sample) -> None:
        self.window.add(sample)
        learning.note(self._memory.baselines, sample)

    def tick(self, now: float) -> Report:
        memory = self._memory
        report, memory.state = diagnose(self.window, memory, now)
        learning.learn(memory.baselines, self.window, memory.state, now)
        return report

    def memory(self) -> str:
        """What a later Analyst needs to carry on: baselines, open findings and the scaling signal."""
        return _MEMORY.dump_json(self._memory, exclude_defaults=True).decode()
