"""Workers that are short of CPU, which makes everything that they do look slow."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_RUN, SLOW_START_SECONDS
from n8n_vitals.diagnosis.baselines.services import COMPUTE
from n8n_vitals.diagnosis.evidence.computing import FULL_LOOP
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import more_evidence, recent_edit
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    need_backlogs,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.wording import flow_evidence, usual_of
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, percent


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    backlogs, computing, was = need_backlogs(context), context.computing, context.open_finding(FINDING.id)
    if computing.code_node and not was:
        return  # Code that waits looks like code that computes, until runs side by side slow each other down.
    slowdown, uses = computing.slowdown, context.slot_use.values()
    # Most runs can start promptly on other workers while a node that computes holds up some.
    blocks = bool(slowdown and slowdown.traced and computing.is_hard)
    stays_full = was is not None and context.loop_shares.total() >= FULL_LOOP
    sluggish = blocks or stays_full or computing.starts_slowly(SLOW_START_SECONDS * (0.6 if was else 1))
    share = max(use.added_shares.get(COMPUTE, 0.0) for use in uses) if slowdown else 0.0
    growing = any(context.is_growing(backlog) for backlog in backlogs)
    # Late starts do not account for calls that are slower by far more than a busy worker could add.
    timing = context.responsiveness
    most_seconds = EFFECT_ON_A_RUN * (timing.typical_startup_seconds or timing.delay_seconds or 0.0)
    inside = max(
        share,
        *(
            min(
                context.slot_use[b.name].added_inside(surely=not was),
                ratio(most_seconds, b.slot_seconds or 0.0),
            )
            for b in backlogs
        ),
    )
    is_full = stays_full or computing.fills_the_loop
    slowed = inside > EXPLAINS or is_full or (growing and all(use.pace is None for use in uses))
    if (share >= EXPLAINS and growing) or (sluggish and slowed):
        finding = _finding(context, slowdown, share, sluggish=sluggish)
        # Blocked workers finish few runs, so there are gaps in the evidence.
        goes_on = growing and slowed
        yield Detection(
            replace(finding, confidence="high") if goes_on and was and was.confidence == "high" else finding,
            "self" if context.backlogged else None,
            max(inside, EXPLAINS),
            confirm_seconds=0 if growing else context.paced(24),
            linger_seconds=context.paced(90 if goes_on else 15),
            trouble=None if computing.is_hard else "slow_runs",
            leads_to=frozenset({"slow_runs"} if finding.confidence != "low" else ()),
        )


def _finding(
    context: DiagnosisContext, slowdown: Slowdown | None, share: float, *, sluggish: bool
) -> Finding:
    # On a starved machine every node computes for a little longer, and none of them is the reason.
    if slowdown and share < EXPLAINS and slowdown.added_seconds < SLOW_START_SECONDS:
        slowdown = None
    run, loop = slowdown.heaviest if slowdown else None, context.loop_shares
    workflow_id = run.workflow_id if run else next((w for b in context.backlogs for w in b.holders), None)
    node, delay = run.node if run else None, context.responsiveness.delay_seconds
    if node is None and context.computing.fills_the_loop:
        workflow_id, node = loop.most_common(1)[0][0]
    name = context.name_of(workflow_id)
    since = slowdown.change.since if slowdown else 0.0
    return Finding(
        id="worker_cpu_bound",
        confidence="high" if node and sluggish else "medium" if node or sluggish else "low",
        since=since,
        summary=f"{'n8n is' if context.regular else 'Workers are'} short of CPU"
        + (f": the node {node} in {name} keeps {'it' if context.regular else 'them'} busy" if node else ""),
        subject=context.subject(workflow_id, node=node),
        evidence=present(
            Evidence(
                f"{f'{node} computes for' if node else f'{name} takes'} {duration(run.seconds)} a run, "
                f"against {duration(usual_of(context, run))} usually",
                "node_seconds",
                run.seconds,
                "seconds",
            )
            if run
            else None,
            Evidence(
                f"Nodes that compute keep {'n8n' if context.regular else 'the workers'} busy for "
                f"{percent(min(1.0, loop.total()))} of the time",
                "loop_share",
                min(1.0, loop.total()),
                "ratio",
            )
            if context.computing.fills_the_loop
            else None,
            Evidence(
                f"Slower computing takes {percent(share)} of the time n8n spends on executions",
                "slot_share",
                share,
                "ratio",
            )
            if share >= EXPLAINS
            else None,
            Evidence(
                f"{'n8n' if context.regular else 'A worker'} takes up to {duration(delay)} just to start an "
                "execution, so calls look slow too",
                "startup_seconds",
                delay,
                "seconds",
            )
            if sluggish and delay
            else None,
            recent_edit(context, run.workflow_id, since) if run else None,
            flow_evidence(context.backlogs[0]),
        ),
        do=present(
            "Give n8n more cores: raise its CPU limit, or use hosts that have idle ones. One process can use "
            "about one core.",
            f"Make {node} cheaper, or give it fewer items at a time." if node else None,
        ),
        avoid=(
            "Do not add workers or raise concurrency on the same cores: each run would only get slower.",
            "Do not blame the services that workflows call: their answers wait for n8n.",
        ),
        confirm=()
        if node and sluggish
        else present(
            "Check the CPU use of n8n and its task runners. If it is low, the code is waiting for "
            "something, such as a service that it calls.",
            more_evidence(context, workflow_id) if workflow_id else None,
        ),
    )


FINDING = FindingType(
    id="worker_cpu_bound",
    when="Workers take 350 ms to start a run, and neither the database nor a slow service explains why runs "
    "take longer. Or nodes that cannot wait for anything, such as Set, add 30% of the slot time in a "
    "backlog, or keep the event loops busy for 60% of the time.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
    short_of="cores",
)
