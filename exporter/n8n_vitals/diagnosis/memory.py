"""All that the diagnosis remembers beyond its window. It is stored, so a new field needs a default."""

from dataclasses import dataclass, field

from n8n_vitals.diagnosis.baselines import Baselines
from n8n_vitals.diagnosis.state import State


@dataclass(slots=True)
class Memory:
    baselines: Baselines = field(default_factory=Baselines)
    state: State = field(default_factory=State)
