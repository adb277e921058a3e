"""All that the diagnosis remembers beyond its window. It is stored, so a new field needs a default."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from n8n_vitals.diagnosis.baselines import UNSEEN_RUNS, Baselines
from n8n_vitals.diagnosis.evidence.processes import ProcessLogs
from n8n_vitals.diagnosis.evidence.runaways import Runaways
from n8n_vitals.diagnosis.state import State
from n8n_vitals.diagnosis.stats import FLOOR_SECONDS


@dataclass(slots=True)
class Memory:
    processes: ProcessLogs = field(default_factory=ProcessLogs)
    baselines: Baselines = field(default_factory=Baselines)
    state: State = field(default_factory=State)
    runaways: Runaways = field(default_factory=Runaways)


_MEMORY = TypeAdapter(Memory)


def dump(memory: Memory) -> str:
    return _MEMORY.dump_json(memory, exclude_defaults=True).decode()


def load(text: str) -> Memory:
    """Raises ValueError for what is not a stored memory."""
    if '"learned_until":' not in text:
        return _MEMORY.validate_json(text)
    return _MEMORY.validate_python(_upgraded(json.loads(text)))


def _upgraded(stored: Any) -> Any:
    """From the first release, which had no tests beside its baselines and is known by `learned_until`."""

    def timing(durations: dict[str, float]) -> dict[str, Any]:
        seconds = math.exp(durations.get("mean", 0.0) + min(durations.get("variance", 0.0), 2.0) / 2)
        usual = durations | {"mean_seconds": max(0.0, seconds - FLOOR_SECONDS)}
        return {"usual": usual, "recent_seconds": usual["mean_seconds"]} if durations.get("count") else {}

    for workflow in stored["baselines"].get("workflows", {}).values():
        workflow["run"] = timing(workflow.get("run", {}))
        workflow["failures"] = {name: workflow.get(name, 0.0) for name in ("succeeded", "failed")}
        if "occupancy" in workflow and not workflow["run"]:
            workflow["without_row"] = UNSEEN_RUNS
        for node in workflow.get("nodes", {}).values():
            node.update(timing(node.get("seconds", {})))
    for track in stored.get("state", {}).get("tracks", {}).values():
        track["detection"] = track["suspicion"]
    return stored
