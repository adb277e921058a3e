"""The case of `trigger_failing` in which one event starts several runs."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.evidence.silences import Doubling
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, Trouble, need_executions
from n8n_vitals.diagnosis.findings.harm import NAMES_SHOWN, harming
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.triggers import CALLED_KINDS
from n8n_vitals.model.units import counted

_SECOND_MAIN = "Look for a second main or a copy of n8n on this database, and stop it."
_RESTART = "If there is none, restart main. It has kept an earlier start of the trigger alive."
_UNDO = "Check what the extra runs have done twice, such as mails, orders or payments."
_AVOID = ("Do not add or restart workers. Each of these runs was started by the trigger.",)


def duplicate_runs(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    called = [it for it in context.rhythms.doublings if it.trigger.kind in CALLED_KINDS]
    in_main = [it for it in context.rhythms.doublings if it.trigger.kind not in CALLED_KINDS]
    if len(in_main) > NAMES_SHOWN:
        yield _detection(context, _many(context, in_main), in_main)
        in_main = []
    yield from (_detection(context, _one(context, it), [it]) for it in (*in_main, *called))


def _detection(context: DiagnosisContext, finding: Finding, doublings: list[Doubling]) -> Detection:
    finding = harming(finding, (doubling.workflow.id for doubling in doublings))
    if doublings[0].trigger.kind in CALLED_KINDS:
        return Detection(finding, linger_seconds=0)
    # In regular mode, an n8n that starts marks every open run as crashed, even those of another n8n.
    leads_to: frozenset[Trouble] = frozenset({"loss"} if context.regular else ())
    return Detection(finding, linger_seconds=0, trouble="duplication", leads_to=leads_to)


def _name(context: DiagnosisContext, doubling: Doubling) -> str:
    return f"“{doubling.trigger.node}” in {context.name_of(doubling.workflow.id)}"


def _count(doubling: Doubling, name: str) -> Evidence:
    test = doubling.test
    sameness = "for the same due time" if doubling.trigger.kind == "schedule" else "with the same data"
    return Evidence(
        f"Of the last {counted(test.events, 'event')} of {name}, {test.doubled:,} started several runs "
        f"{sameness}",
        "doubled_events",
        test.doubled,
    )


def _one(context: DiagnosisContext, doubling: Doubling) -> Finding:
    workflow, trigger, test = doubling.workflow, doubling.trigger, doubling.test
    copies = 1 + round((test.runs - test.events) / max(1, test.doubled))
    if trigger.kind in CALLED_KINDS:
        steps: tuple[str, ...] = (
            "Look at its sender. It may have this URL registered more than once, or repeat its calls.",
        )
    elif trigger.kind == "schedule":
        steps = "Check whether two of the trigger's rules fall on the same time.", _SECOND_MAIN, _RESTART
    else:
        steps = _SECOND_MAIN, _RESTART, "If it goes on after that, its source sends each event again."
    return Finding(
        id="trigger_failing",
        key=f"trigger_failing:duplicate_runs:{workflow.id}:{trigger.node}",
        reason="duplicate_runs",
        since=test.since,
        summary=f"{_name(context, doubling)} fires {'twice' if copies <= 2 else f'{copies} times'} for each "
        "event",
        subject=context.subject(workflow.id, node=trigger.node),
        evidence=(_count(doubling, "this trigger"),),
        do=(*steps, _UNDO),
        avoid=_AVOID,
        execution_ids=tuple(test.execution_ids),
    )


def _many(context: DiagnosisContext, doublings: list[Doubling]) -> Finding:
    shown = doublings[:NAMES_SHOWN]
    return Finding(
        id="trigger_failing",
        key="trigger_failing:duplicate_runs:several",
        reason="duplicate_runs",
        since=min(doubling.test.since for doubling in doublings),
        summary=f"{len(doublings):,} triggers fire more than once for each event",
        evidence=tuple(_count(doubling, _name(context, doubling)) for doubling in shown),
        do=(_SECOND_MAIN, "If there is none, restart main.", _UNDO),
        avoid=_AVOID,
        execution_ids=tuple(id for doubling in shown for id in doubling.test.execution_ids[-2:]),
    )
