"""All that the diagnosis remembers beyond its window. It is stored, so a new field needs a default."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from pydantic import ConfigDict, TypeAdapter, with_config

from n8n_vitals.diagnosis.baselines.processes import ProcessLogs
from n8n_vitals.diagnosis.baselines.rhythm import Rhythm
from n8n_vitals.diagnosis.baselines.rhythm_log import Rhythms
from n8n_vitals.diagnosis.baselines.runaways import Runaways
from n8n_vitals.diagnosis.baselines.usual import UNSEEN_RUNS, Baselines
from n8n_vitals.diagnosis.engine import State
from n8n_vitals.diagnosis.evidence.notes import Notes
from n8n_vitals.diagnosis.readings.window import DEFAULT_INTERVAL_SECONDS
from n8n_vitals.diagnosis.stats import FLOOR_SECONDS
from n8n_vitals.model.readings.executions import Past


# By default an infinite figure is written as null, and then none of the memory can be read again.
@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass(slots=True)
class Memory:
    processes: ProcessLogs = field(default_factory=ProcessLogs)
    baselines: Baselines = field(default_factory=Baselines)
    notes: Notes = field(default_factory=Notes)
    state: State = field(default_factory=State)
    runaways: Runaways = field(default_factory=Runaways)


_MEMORY = TypeAdapter(Memory)


def dump(memory: Memory) -> str:
    return _MEMORY.dump_json(memory, exclude_defaults=True).decode()


def load(text: str) -> Memory:
    """Raises ValueError for what is not a stored memory."""
    if '"notes":' in text and '"last_hour":' not in text:
        return _MEMORY.validate_json(text)
    stored = json.loads(text)
    try:
        if '"notes":' not in text:
            stored = _with_phases(_with_tests(stored) if '"learned_until":' in text else stored)
        rhythms = _rhythms_from_hours(stored)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("It does not have the shape of any release's memory") from error
    memory = _MEMORY.validate_python(stored)
    memory.processes.rhythms.workflows |= rhythms
    return memory


def _rhythms_from_hours(stored: Any) -> dict[str, Rhythms]:
    """From the releases that kept a bit for each hour in which a workflow ran."""
    rhythms = {}
    for workflow_id, workflow in stored.get("baselines", {}).get("workflows", {}).items():
        old = workflow.get("rhythm", {})
        if (bits := old.get("hours")) and old.get("starts_at") and not workflow.get("nested"):
            hours = [old["last_hour"] - back for back in range(bits.bit_length()) if bits >> back & 1]
            past = Past(workflow_id, recent_starts_at=tuple(old["starts_at"]), active_hours=tuple(hours))
            rhythms[workflow_id] = Rhythms(Rhythm.of_stored(past, DEFAULT_INTERVAL_SECONDS))
    return rhythms


def _with_phases(stored: Any) -> Any:
    """From the releases in which a finding was only open or not, and the evidence kept no notes."""
    state = stored.get("state", {})
    stored["notes"] = {name: state[name] for name in ("answered", "concurrency", "blocked") if name in state}
    for track in state.get("tracks", {}).values():
        was = "recovering" if track.get("recovering_since") else "open" if track.get("open") else "pending"
        track.setdefault("phase", was)
        track["detection"].setdefault("holds", track["detection"].get("lever"))
    return stored


def _with_tests(stored: Any) -> Any:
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
