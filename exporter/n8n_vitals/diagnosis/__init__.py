"""Turns samples into a report. It does no I/O, so a recording can be judged as the live system was."""

import logging
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from n8n_vitals.diagnosis import learning
from n8n_vitals.diagnosis.baselines import Baselines
from n8n_vitals.diagnosis.diagnose import diagnose
from n8n_vitals.diagnosis.state import State
from n8n_vitals.diagnosis.window import Window
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.report import Report

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Memory:
    baselines: Baselines = field(default_factory=Baselines)
    state: State = field(default_factory=State)


_MEMORY = TypeAdapter(_Memory)


class Analyst:
    """Keeps the window, the baselines and the state between ticks. Use it from one thread."""

    def __init__(self, deployment: Deployment, memory: str | None = None) -> None:
        self.window = Window(deployment)
        try:
            self._memory = _MEMORY.validate_json(memory or "{}")
        except ValidationError:
            log.warning("The stored baselines cannot be read, so they are learned anew")
            self._memory = _Memory()

    def observe(self, sample: Sample) -> None:
        self.window.add(sample)
        learning.note(self._memory.baselines, sample)

    def tick(self, now: float) -> Report:
        memory = self._memory
        report, memory.state = diagnose(self.window, memory.baselines, memory.state, now)
        learning.learn(memory.baselines, self.window, memory.state, now)
        return report

    def memory(self) -> str:
        """What a later Analyst needs to carry on: baselines, open findings and the scaling signal."""
        return _MEMORY.dump_json(self._memory, exclude_defaults=True).decode()
