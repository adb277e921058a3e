"""The state of every published trigger."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import get_args

from n8n_vitals.diagnosis.baselines.life import Life
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence import recorded_triggers
from n8n_vitals.diagnosis.evidence.judgements import Judgement
from n8n_vitals.diagnosis.evidence.recorded_triggers import Witnesses
from n8n_vitals.diagnosis.evidence.trigger_faults import Fault
from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.schedules import Schedule, next_due_at
from n8n_vitals.model.triggers import Health, Trigger, TriggerCount, TriggerState, TriggerSummary

JUDGES: tuple[Callable[[BaselineView], Iterable[Judgement]], ...] = (recorded_triggers.judge_schedules,)
"""Each speaks of the triggers that it has evidence on. The weightiest judgement is shown. Of two that weigh
the same it is the earlier, and n8n's own record of a fault is first."""

MAX_BROKEN = 10
MAX_SEARCHES = 500
"""For due times, in one tick. The other triggers have none until a later tick."""


@dataclass(slots=True)
class _Entry:
    workflow: Workflow
    said: dict[str, Judgement] | None
    states: list[TriggerState]
    renew_at: float


class TriggerTable:
    """It is kept from tick to tick, since among thousands of triggers few change."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._setting: tuple[Witnesses, str | None] = frozenset(), None
        """What can be read, and why no trigger can be called working."""
        self._listed: dict[str, Workflow] = {}
        self._by_name: list[Workflow] = []
        self._dues: dict[tuple[tuple[Schedule, ...], str, float | None], float | None] = {}
        self._updated_at = 0.0

    def update(self, view: BaselineView, faults: list[Fault], life: Life) -> tuple[TriggerState, ...]:
        """The worst first, and then by workflow."""
        setting = recorded_triggers.witnesses(view), _blindness(view, life)
        if setting != self._setting or view.now < self._updated_at:
            self._entries = {}
        self._setting, self._updated_at, self._dues = setting, view.now, {}
        if view.workflows is not self._listed:
            self._listed = view.workflows
            published = (workflow for workflow in view.workflows.values() if workflow.triggers)
            self._by_name = sorted(published, key=lambda workflow: workflow.name.casefold())
            self._entries = {w.id: self._entries[w.id] for w in self._by_name if w.id in self._entries}
        judged, fired = _judgements(view, faults), view.logs.triggers.seen.firings.changed
        by_state: dict[Health, list[TriggerState]] = {state: [] for state in get_args(Health)}
        for fault in faults:
            if fault.reason == "switched_off" and (workflow := view.workflows.get(fault.workflow_id)):
                said = judged[workflow.id]
                by_state["failing"] += (self._state(view, workflow, t, said[t.node]) for t in fault.triggers)
        for workflow in self._by_name:
            entry, its_own = self._entries.get(workflow.id), judged.get(workflow.id)
            if (
                entry is None
                or entry.workflow is not workflow
                or entry.said != its_own
                or entry.renew_at <= view.now
                or workflow.id in fired
            ):
                entry = self._entries[workflow.id] = self._entry(view, workflow, its_own)
            for state in entry.states:
                by_state[state.state].append(state)
        fired.clear()
        return tuple(chain.from_iterable(by_state.values()))

    def _entry(self, view: BaselineView, workflow: Workflow, said: dict[str, Judgement] | None) -> _Entry:
        triggers = workflow.triggers or ()
        states = [self._state(view, workflow, t, said.get(t.node) if said else None) for t in triggers]
        renew_at = min((state.next_due_at or math.inf for state in states), default=math.inf)
        is_put_off = len(self._dues) >= MAX_SEARCHES and any(trigger.schedules for trigger in triggers)
        return _Entry(workflow, said, states, view.now if is_put_off and renew_at == math.inf else renew_at)

    def _state(
        self, view: BaselineView, workflow: Workflow, trigger: Trigger, said: Judgement | None
    ) -> TriggerState:
        known, blindness = self._setting
        state, basis = recorded_triggers.without_a_fault(workflow, trigger, known)
        if said and (said.weight or state == "unjudged"):
            state, basis = said.state, said.basis
        if blindness and state == "working":
            state, basis = "unjudged", blindness
        last_at = view.logs.triggers.seen.firings.last_at(workflow, trigger)
        is_off = said is not None and said.reason in ("switched_off", "not_started")
        return TriggerState(
            workflow.id,
            view.name_of(workflow.id),
            trigger.node,
            trigger.type,
            trigger.kind,
            state,
            basis,
            said.reason if said else None,
            said.since if said else None,
            last_at,
            None if is_off or not trigger.schedules else self._next_due_at(view, workflow, trigger, last_at),
        )

    def _next_due_at(
        self, view: BaselineView, workflow: Workflow, trigger: Trigger, last_at: float | None
    ) -> float | None:
        """Many triggers have the same rule, and few rules count from their last firing."""
        rules, zone = trigger.schedules, workflow.timezone or view.deployment.timezone
        key = rules, zone, last_at if any(rule.unit or rule.interval_seconds for rule in rules) else None
        if key not in self._dues and len(self._dues) < MAX_SEARCHES:
            self._dues[key] = next_due_at(rules, zone, view.now, key[2])
        return self._dues.get(key)


def _judgements(view: BaselineView, faults: list[Fault]) -> dict[str, dict[str, Judgement]]:
    """By workflow and node."""
    judged = defaultdict[str, dict[str, Judgement]](dict)
    for one in chain(recorded_triggers.judge_faults(view, faults), *(judge(view) for judge in JUDGES)):
        known = judged[one.workflow_id].setdefault(one.node, one)
        if one.weight > known.weight:
            judged[one.workflow_id][one.node] = one
    return judged


def _blindness(view: BaselineView, life: Life) -> str | None:
    if view.executions is None:
        return "n8n's executions cannot be read."
    return "n8n's main process is not running, or not ready." if life.state in ("gone", "unready") else None


def summarise(view: BaselineView, states: tuple[TriggerState, ...]) -> TriggerSummary | None:
    if not view.workflows:
        return None
    counts = Counter((state.kind, state.state) for state in states)
    return TriggerSummary(
        tuple(TriggerCount(*key, count) for key, count in sorted(counts.items())),
        tuple(state for state in states[:MAX_BROKEN] if state.state in ("failing", "silent")),
        sum(workflow.active and workflow.triggers is None for workflow in view.workflows.values()),
    )
