"""The metrics of triggers. All are counted, and a few have series of their own."""

from collections.abc import Container
from itertools import product
from typing import get_args

from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.triggers import Health, TriggerKind
from n8n_vitals.outputs.metrics.exposition import Exposition
from n8n_vitals.outputs.triggers import BROKEN, stored_states

MAX_TRIGGERS = 100


def add_triggers(out: Exposition, snapshot: Snapshot, shown_workflows: Container[str]) -> None:
    summary = snapshot.report.triggers
    if summary is None or snapshot.reading(ExecutionsReading) is None:
        return
    out.set("trigger_unread_workflows", summary.unread_workflows)
    if summary.counts or not summary.unread_workflows:
        for kind, state in product(get_args(TriggerKind), get_args(Health)):
            out.set("triggers", 0, kind, state)
    for one in summary.counts:
        out.set("triggers", one.count, one.kind, one.state)

    states = stored_states(snapshot)
    broken = [it for it in states[:MAX_TRIGGERS] if it.state in BROKEN]
    others = [it for it in states if it.workflow_id in shown_workflows and it.state not in BROKEN]
    # Not in the order of their states, so that a change of state takes no other trigger's series away.
    others.sort(key=lambda it: (it.workflow_id, it.node))
    for it in (*broken, *others)[:MAX_TRIGGERS]:
        out.set("trigger_info", 1, it.workflow_id, it.workflow, it.node, it.kind, it.state, it.reason or "")
        out.set("trigger_last_fired_timestamp_seconds", it.last_fired_at, it.workflow_id, it.node)
