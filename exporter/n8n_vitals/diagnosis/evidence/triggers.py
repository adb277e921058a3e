"""The state of every published trigger."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import get_args

from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.judgements import Judgement
from n8n_vitals.model.triggers import Health, TriggerCount, TriggerState, TriggerSummary

JUDGES: tuple[Callable[[BaselineView], Iterable[Judgement]], ...] = ()
"""Each speaks of the triggers that it has evidence on. Trouble outweighs `working`, and `working` outweighs
`unjudged`. Of two that say the same, the earlier is shown."""

MAX_BROKEN = 10

_WEIGHT: tuple[Health, ...] = ("failing", "silent", "working", "unjudged")
_ORDER = get_args(Health)


def trigger_states(view: BaselineView) -> tuple[TriggerState, ...]:
    """The worst first, and then by workflow."""
    judged: dict[tuple[str, str], Judgement] = {}
    for one in (one for judge in JUDGES for one in judge(view)):
        known = judged.setdefault((one.workflow_id, one.node), one)
        if _WEIGHT.index(one.state) < _WEIGHT.index(known.state):
            judged[one.workflow_id, one.node] = one
    states = []
    for workflow in view.workflows.values():
        for trigger in workflow.triggers or ():
            said = judged.get((workflow.id, trigger.node)) or Judgement(
                workflow.id, trigger.node, "unjudged", "n8n records nothing about it."
            )
            states.append(
                TriggerState(
                    workflow.id,
                    view.name_of(workflow.id),
                    trigger.node,
                    trigger.type,
                    trigger.kind,
                    said.state,
                    said.basis,
                    said.reason,
                    said.since,
                )
            )
    return tuple(sorted(states, key=lambda state: (_ORDER.index(state.state), state.workflow)))


def summarise(view: BaselineView, states: tuple[TriggerState, ...]) -> TriggerSummary | None:
    if not view.workflows:
        return None
    counts = Counter((state.kind, state.state) for state in states)
    return TriggerSummary(
        tuple(TriggerCount(*key, count) for key, count in sorted(counts.items())),
        tuple(state for state in states[:MAX_BROKEN] if state.state in ("failing", "silent")),
        sum(workflow.active and workflow.triggers is None for workflow in view.workflows.values()),
    )
