"""Workflows whose runs succeed, but no longer get their items to the nodes that do the work."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.items import Count
from n8n_vitals.diagnosis.baselines.losses import BLIP_RUNS, BLIP_SECONDS
from n8n_vitals.diagnosis.baselines.passages import WEEK, Passage, Spell
from n8n_vitals.diagnosis.baselines.work import can_run, reads_items, reads_items_of
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import recent_edit
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import NAMES_SHOWN, harming
from n8n_vitals.diagnosis.findings.quick_runs import quick_workflows
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, number, percent

DEPENDABLE_RATIO, DEPENDABLE_RUNS = 0.95, 20
"""A node that passed items this surely is losing them now, and has not merely nothing to do."""
MAX_SINGLY = 10
STALE_SECONDS = 40 * 86400
"""A workflow that runs once a month has had its turn by then."""

_AVOID = (
    "Do not add or restart workers: every run is done in time.",
    "Do not wait for a failed execution. n8n calls these runs successful.",
)
_REPEAT = "Once it works again, repeat the work that was missed since this began. n8n does not."


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    need(context.workflows or None, "No workflow is known")
    found = dict(quick_workflows(context)) | dict(_dry_workflows(context))
    for workflow_id, count in _short_counts(context):
        # Where the items stop says more than where they are missed.
        short = _too_few(context, workflow_id, count)
        if dry := found.get(workflow_id):
            severity = dry.severity if short.severity == "warning" else short.severity
            short = replace(dry, severity=severity, evidence=(*dry.evidence, short.evidence[0]))
        found[workflow_id] = short
    oldest_first = sorted(found, key=lambda key: found[key].since)
    yield from (Detection(harming(found[key], [key])) for key in oldest_first[:MAX_SINGLY])
    if others := {key: found[key] for key in oldest_first[MAX_SINGLY:]}:
        yield Detection(_together(others))
    if not found:
        _need_items(context)


def _together(found: dict[str, Finding]) -> Finding:
    worst = sorted(found.values(), key=lambda finding: finding.severity != "critical")
    finding = Finding(
        id="workflow_ineffective",
        key="workflow_ineffective:others",
        reason=worst[0].reason,
        since=min(finding.since for finding in worst),
        summary=f"{counted(len(found), 'more workflow succeeds', 'more workflows succeed')} without "
        "doing the usual work",
        evidence=(
            Evidence(
                f"They include {', '.join(it.subject['workflow'] for it in worst[:NAMES_SHOWN])}",
                "other_workflows",
                len(found),
            ),
        ),
        do=(
            "Look for what these workflows share: a sender, a service, a sub-workflow or a holiday.",
            _REPEAT,
        ),
        avoid=_AVOID,
    )
    return harming(finding, found, {key for key in found if found[key].severity == "critical"})


def _need_items(context: DiagnosisContext) -> None:
    if not reads_items(context):
        raise CannotJudge("The data of executions is not read, so their items cannot be counted")
    for workflow_id in context.baselines.counts:
        if not reads_items_of(context, workflow_id):
            name = context.name_of(workflow_id)
            raise CannotJudge(f"The successful runs of {name} cannot be read, so its items cannot be counted")
    ruled = {count.rule for counts in context.baselines.counts.values() for count in counts}
    for rule in context.deployment.min_items:
        if rule not in ruled:
            raise CannotJudge(f"min_items in the policy file names {rule.workflow}, which is not a workflow")


def _is_watched(context: DiagnosisContext, workflow_id: str) -> bool:
    """Where its runs are no longer read, nothing would show that the trouble has ended."""
    workflow = context.workflows.get(workflow_id)
    return workflow is not None and can_run(context, workflow) and reads_items_of(context, workflow_id)


def _dry_workflows(context: DiagnosisContext) -> Iterator[tuple[str, Finding]]:
    for workflow_id, flow in context.baselines.flows.items():
        if not (flow.dry and _is_watched(context, workflow_id)):
            continue
        key = flow.dry[0]
        passage = flow.passages[key]
        if passage.spell and context.now - passage.last_at < STALE_SECONDS:
            is_branch = not key.endswith("\n")
            yield workflow_id, _stopped(context, workflow_id, passage, passage.spell, is_branch=is_branch)


def _stopped(
    context: DiagnosisContext, workflow_id: str, passage: Passage, spell: Spell, *, is_branch: bool
) -> Finding:
    outlet, record, name = spell.outlet, passage.record, context.name_of(workflow_id)
    node, lasted = outlet.node, duration(context.now - spell.since)
    is_source = outlet.role == "source" or not outlet.received
    if is_source:
        words = f"the node {node} has returned no items for {lasted}"
        step = (
            f"Open one of these executions in n8n, and look at the output of {node}. Check at its source "
            "whether there is data, and whether the query, the account's rights or the answer's form changed."
        )
    else:
        words = f"items have stopped at the node {node} for {lasted}"
        if is_branch:
            words = f"the node {node} has sent no items to {outlet.next_node} for {lasted}"
        step = (
            f"Open one of these executions in n8n beside an older one, and compare the input of {node}. Look "
            "for a field that was renamed, moved or given another type."
        )
    is_dependable = record.ratio >= DEPENDABLE_RATIO and record.passed >= DEPENDABLE_RUNS
    knows_its_week = not passage.by_clock or passage.passed_at - passage.first_at >= WEEK
    is_sure = is_dependable and knows_its_week and not (passage.rests or passage.edited)
    has_lasted = spell.runs >= BLIP_RUNS or context.now - spell.since >= BLIP_SECONDS
    given = "" if is_source else f", although it was last given {counted(outlet.received, 'item')}"
    usual = "at this time of day" if passage.rests else f"in {percent(record.ratio)} of its runs"
    return Finding(
        id="workflow_ineffective",
        key=f"workflow_ineffective:{workflow_id}",
        reason="no_items" if is_source else "stops_early",
        severity="critical" if is_sure and has_lasted and not (is_source or is_branch) else "warning",
        confidence="high" if is_sure else "medium",
        since=spell.since,
        summary=f"{name} succeeds, but {words}",
        subject=context.subject(workflow_id, node=node, next_node=outlet.next_node),
        evidence=present(
            Evidence(
                f"No item went on{' this way' * is_branch} in the last {counted(spell.runs, 'run')} that "
                f"were read{given}",
                "empty_runs",
                spell.runs,
            ),
            Evidence(
                f"Before that, it passed on about {counted(passage.items, 'item')} {usual}",
                "usual_items",
                passage.items,
            ),
            Evidence(f"No item from it reaches {outlet.next_node}", "next_node")
            if outlet.next_node and not is_branch
            else None,
            Evidence(f"The node {node} was edited, and no item has passed since", "node_edited")
            if passage.edited
            else recent_edit(context, workflow_id, spell.since),
        ),
        do=(step, _REPEAT),
        avoid=_AVOID,
        confirm=() if is_sure else ("If there is really nothing to do at present, silence this finding.",),
        execution_ids=tuple(spell.execution_ids),
    )


def _short_counts(context: DiagnosisContext) -> Iterator[tuple[str, Count]]:
    for workflow_id, counts in context.baselines.counts.items():
        short = [count for count in counts if count.short_since is not None]
        if short and _is_watched(context, workflow_id):
            yield workflow_id, min(short, key=lambda count: count.sampled_at)


def _too_few(context: DiagnosisContext, workflow_id: str, count: Count) -> Finding:
    name, rule, node = context.name_of(workflow_id), count.rule, count.rule.node
    when = "in its last run" if rule.every_seconds is None else f"in the last {duration(rule.every_seconds)}"
    each = "in each run" if rule.every_seconds is None else f"every {duration(rule.every_seconds)}"
    is_estimate = context.now - count.sampled_at < (rule.every_seconds or 0)
    return Finding(
        id="workflow_ineffective",
        key=f"workflow_ineffective:{workflow_id}",
        reason="no_items",
        severity="warning" if is_estimate else "critical",
        confidence="medium" if is_estimate else "high",
        since=count.short_since or 0.0,
        summary=f"The node {node} of {name} put out {counted(count.items, 'item')} {when}, and at least "
        f"{number(rule.items)} {'is' if rule.items == 1 else 'are'} expected",
        subject=context.subject(workflow_id, node=node),
        evidence=present(
            Evidence(
                f"The policy file expects at least {counted(rule.items, 'item')} from {node} {each}",
                "min_items",
                rule.items,
            ),
            Evidence(f"The last {count.short_runs:,} runs had too few", "short_runs", count.short_runs)
            if count.short_runs > 1
            else None,
            Evidence("Not every run was read, so the count is an estimate", "sampled")
            if is_estimate
            else None,
            None if count.reached else Evidence(f"No run has reached a node named {node}", "not_reached"),
        ),
        do=present(
            None if count.reached else "Check that the policy file spells the node's name as n8n does.",
            "Open its latest executions in n8n, and find the first node that has fewer items than it should.",
            _REPEAT,
        ),
        avoid=_AVOID,
        execution_ids=present(count.execution_id),
    )


FINDING = FindingType(
    id="workflow_ineffective",
    when="Runs succeed, but [a node that usually passes items on](workflows.md) has passed none for more "
    "runs than chance explains. Or a node puts out fewer items than the policy file expects. Or runs "
    "that leave no data have all become too short to do their work.",
    detect=detect,
    ok_without="found_later",
    alert=alerts.WORKFLOW_TROUBLE,
)
