"""Workers that are short of CPU, which makes everything that they do look slow."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.advice import more_evidence, recent_edit
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.changes import Example
from n8n_vitals.diagnosis.evidence.responsiveness import SLOW_START_SECONDS
from n8n_vitals.diagnosis.evidence.services import COMPUTE
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.backlog_growing import flow_evidence, is_growing
from n8n_vitals.diagnosis.findings.base import (
    MORE_SLOTS,
    FindingType,
    need_backlogs,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, percent


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    backlogs = need_backlogs(context)
    # Code that sleeps looks like code that computes, until runs side by side slow each other down.
    slowdown, sluggish = _slower_computing(context), _starts_slowly(context) or _blocks_the_worker(context)
    share = max(use.added_shares.get(COMPUTE, 0.0) for use in context.slot_use.values()) if slowdown else 0.0
    growing = any(is_growing(context, backlog) for backlog in backlogs)
    # Late starts do not account for calls that are slower by far more than a busy worker could add.
    slowed = any(use.added_inside > EXPLAINS for use in context.slot_use.values())
    if (share >= EXPLAINS and growing) or (sluggish and (slowed or share >= EXPLAINS)):
        finding, was = _finding(context, slowdown, share, sluggish=sluggish), context.open_finding(FINDING.id)
        # Blocked workers finish few runs, so there are gaps in the evidence.
        goes_on = growing and slowed
        yield Detection(
            replace(finding, confidence="high") if goes_on and was and was.confidence == "high" else finding,
            lever="self" if context.backlogged else None,
            weight=float(computes_hard(context)),
            confirm_seconds=0 if growing else context.paced(24),
            linger_seconds=context.paced(90 if goes_on else 15),
        )


def _slower_computing(context: DiagnosisContext) -> Slowdown | None:
    slowdown = next((s for s in context.slowdowns if s.service == COMPUTE and s.change.confirmed), None)
    if slowdown is None or slowdown.traced:
        return slowdown
    # Waiting for the database also slows a workflow that calls nothing.
    pools_full = sum(use.saturated for use in context.pools) >= max(1, len(context.pools) / 2)
    return None if pools_full or _is_far_away(context) or slowdown.none_finished else slowdown


def _starts_slowly(context: DiagnosisContext) -> bool:
    responsiveness = context.responsiveness
    least = SLOW_START_SECONDS * (0.6 if context.open_finding("worker_cpu_bound") else 1)
    typical = responsiveness.typical_startup_seconds
    if (responsiveness.delay_seconds or 0.0) < least or (typical is not None and typical < 0.08):
        return False
    return not _link_is_slow(context) or computes_hard(context)


def _blocks_the_worker(context: DiagnosisContext) -> bool:
    """Most runs can start promptly on other workers while a node that computes holds up some."""
    slowdown = _slower_computing(context)
    return slowdown is not None and bool(slowdown.traced) and computes_hard(context)


def computes_hard(context: DiagnosisContext) -> bool:
    """Evidence of a shortage of CPU that does not fit trouble with the database."""
    slowdown = _slower_computing(context)
    if slowdown is None or slowdown.added_seconds < SLOW_START_SECONDS:
        return False
    if not slowdown.traced or (context.responsiveness.delay_seconds or 0.0) >= SLOW_START_SECONDS:
        return True
    # One service that slows with the node may be the one that its code calls.
    return sum(other.held_up and other.change.confirmed for other in context.slowdowns) >= 2


def _link_is_slow(context: DiagnosisContext) -> bool:
    return _is_far_away(context) or any(use.saturated for use in context.pools)


def _is_far_away(context: DiagnosisContext) -> bool:
    """A distant database delays every start by the same few round trips; a busy event loop, unevenly."""
    trips = [use.round_trip_seconds for use in context.pools if use.round_trip_seconds]
    startup = context.responsiveness.typical_startup_seconds or context.responsiveness.delay_seconds or 0.0
    return bool(trips) and min(trips) >= 0.01 and startup <= 25 * min(trips)


def _heaviest(slowdown: Slowdown) -> Example:
    added: Counter[tuple[str, str | None]] = Counter()
    for example in slowdown.examples:
        added.update({(example.workflow_id, example.node): example.seconds - example.usual_seconds})
    top = added.most_common(1)[0][0]
    return next(e for e in reversed(slowdown.examples) if (e.workflow_id, e.node) == top)


def _finding(
    context: DiagnosisContext, slowdown: Slowdown | None, share: float, *, sluggish: bool
) -> Finding:
    # On a starved machine every node computes for a little longer, and none of them is the reason.
    if slowdown and share < EXPLAINS and slowdown.added_seconds < SLOW_START_SECONDS:
        slowdown = None
    run = _heaviest(slowdown) if slowdown else None
    workflow_id = run.workflow_id if run else next((w for b in context.backlogs for w in b.holders), None)
    node, name, delay = (
        run.node if run else None,
        context.name_of(workflow_id),
        context.responsiveness.delay_seconds,
    )
    since = slowdown.change.since if slowdown else 0.0
    return Finding(
        id="worker_cpu_bound",
        confidence="high" if node and sluggish else "medium" if node or sluggish else "low",
        since=since,
        summary=f"{'n8n is' if context.regular else 'Workers are'} short of CPU"
        + (f": the node {node} in {name} keeps them busy" if node else ""),
        subject=context.subject(workflow_id, node=node),
        evidence=present(
            Evidence(
                f"{f'{node} computes for' if node else f'{name} takes'} {duration(run.seconds)} a run, "
                f"against {duration(run.usual_seconds)} usually",
                "node_seconds",
                run.seconds,
                "seconds",
            )
            if run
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
                f"A worker takes up to {duration(delay)} just to start an execution, so calls look slow too",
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
            "Give n8n more cores. Run more workers on hosts that have idle cores, or raise their CPU limit. "
            "One worker can use about one core.",
            f"Make {node} cheaper, or give it fewer items at a time." if node else None,
        ),
        avoid=(
            "Do not raise the concurrency or add workers on the same cores: each run would only get slower.",
            "Do not blame the services that workflows call: their answers wait for the worker.",
        ),
        confirm=()
        if node and sluggish
        else present(
            "Check the CPU use of the workers and their task runners. If it is low, the code is waiting for "
            "something, such as a service that it calls.",
            more_evidence(context, workflow_id) if workflow_id else None,
        ),
    )


FINDING = FindingType(
    id="worker_cpu_bound",
    when="Nodes that compute have become slower, and that adds 30% of the slot time in a backlog. Or workers "
    "take 350 ms to start a run, and neither the database nor a slow service explains why runs take longer.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
    explains=MORE_SLOTS | {"downstream_slow"},
    workers_help=True,
)
