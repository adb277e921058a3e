"""Services that have become slow. One finding covers all callers of one."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.changes import Example
from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_RUN, RECENT_SECONDS
from n8n_vitals.diagnosis.baselines.services import COMPUTE, service_of, service_of_node
from n8n_vitals.diagnosis.baselines.usual import name_and_type, node_key
from n8n_vitals.diagnosis.evidence.hung import HUNG_FACTOR, HUNG_SECONDS, may_wait_for_a_runner
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS, MATTERS
from n8n_vitals.diagnosis.evidence.slowdowns import FEW_CALLS, Slowdown, may_be_usual
from n8n_vitals.diagnosis.findings import alerts, service_wording
from n8n_vitals.diagnosis.findings.advice import RUNNER_STEP, more_evidence, recent_edit
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.diagnosis.findings.service_wording import MORE_CALLS
from n8n_vitals.diagnosis.findings.wording import account_evidence, usual_of
from n8n_vitals.diagnosis.stats import quantile
from n8n_vitals.model.report import Confidence, Evidence, Finding
from n8n_vitals.model.units import counted, duration, rate

NOTABLE_FACTOR = 2.5
NOTABLE_SECONDS = 0.2
"""With no backlog, a smaller slowdown is not worth a person's time."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    # The calls that close a circle go to this n8n, and are slow because of the load that they make.
    own = {service_of_node(*link) for circle in context.circles.values() for link in circle.nodes.items()}
    for slowdown in (it for it in context.slowdowns if it.service not in own):
        is_call = slowdown.service != COMPUTE
        if not slowdown.change.confirmed or not (is_call or context.computing.code_node):
            continue
        name, change = slowdown.service, slowdown.change
        key = f"downstream_slow:{name}" if is_call else "downstream_slow:code"
        was_open, uses = context.open_finding(key), context.slot_use.values()
        share = max((use.added_shares.get(name, 0.0) for use in uses), default=0.0)
        # One that has held the slots keeps its place while it recovers, and while the queue comes and goes.
        is_waiting = any(backlog.queue.waiting for backlog in context.backlogs)
        notable = (
            not slowdown.slight
            and slowdown.factor >= NOTABLE_FACTOR
            and slowdown.added_seconds >= NOTABLE_SECONDS
        )
        # Beside a backlog that it does not explain, a finding must not distract on little evidence.
        notable = notable and (change.bad >= 10 or not context.backlogged)
        held = bool(was_open and was_open.bottleneck) and not slowdown.held_up
        held = held and (not slowdown.slight or (context.backlogged and share >= MATTERS))
        if context.backlogged:
            holds = held and (share >= MATTERS or not all(use.is_outnumbered for use in uses))
        else:
            holds = held or (notable and is_waiting)
        # A slight rise is no news in a burst that drains, or in a backlog that is expected.
        counts = [
            b
            for b in context.backlogs
            if not slowdown.slight or (context.is_growing(b) and not context.waits[b.name].expected)
        ]
        holds = holds or any(name in context.slot_use[backlog.name].limiting for backlog in counts)
        if not (was_open or ((holds or notable) and not _may_be_something_else(context, slowdown))):
            continue
        was_loud = was_open is not None and was_open.severity != "info"
        loud = holds or was_loud or not may_be_usual(context, slowdown)
        finding = _finding(context, slowdown, key) if is_call else _code_finding(context, slowdown, key)
        callers = change.workflows if is_call else [slowdown.heaviest.workflow_id]
        is_located = is_call and finding.confidence == "high" and slowdown.factor >= 2
        yield Detection(
            replace(
                harming(finding, callers),
                severity="warning" if loud else "info",
                avoid=(MORE_CALLS,) * (holds or not context.backlogged),
            ),
            "downstream" if holds else None,
            share,
            confirm_seconds=0 if slowdown.traced and not slowdown.slight else 4,
            last_bad_at=None if slowdown.slight else change.ended_at,
            trouble="slow_calls" if is_located else "slow_runs",
            scope=Scope(frozenset({name}), frozenset(() if is_located else callers)),
        )


def _may_be_something_else(context: DiagnosisContext, slowdown: Slowdown) -> bool:
    change = slowdown.change
    listed = context.window.last_success("workflows")
    if len(change.workflows) == 1 and not context.backlogged and listed and listed.at <= change.since:
        return True  # The workflow may have been edited.
    errors = context.baselines.service(slowdown.service).failures.suspected
    if errors and errors.last_bad_at >= change.examples[-4:][0].started_at:
        return True  # Retries after errors take time too.
    if slowdown.held_up or (slowdown.service == COMPUTE and context.computing.may_queue_for_a_runner):
        return True
    if slowdown.traced:
        return False
    is_crowded = any(b.queue.active >= 5 * FEW_CALLS for b in context.backlogs) and not context.backlogged
    if is_crowded and slowdown.is_faint and change.finished < FEW_CALLS:
        return True  # Among so many jobs a few are always old, and its other calls take their usual time.
    if slowdown.service != COMPUTE and any(
        use.added_shares.get(COMPUTE, 0.0) >= max(EXPLAINS, 2 * use.added_shares.get(slowdown.service, 0.0))
        for use in context.slot_use.values()
    ):
        return True  # Runs that call nothing have slowed too, and take far more of the time.
    if (
        all(context.baselines.of(key).failures.confirmed for key in change.workflows)
        and not context.backlogged
    ):
        return True  # Its runs are long because they end in a timeout or in retries.
    if not slowdown.none_finished:
        return False
    # So far this looks the same as a frozen worker, and perhaps as a hang.
    oldest = max(change.examples, key=lambda example: example.seconds)
    age = oldest.seconds + context.now - oldest.at
    hangs = age >= HUNG_FACTOR * oldest.usual_seconds
    holds_slots = any(use.share_of(slowdown.service) >= EXPLAINS for use in context.slot_use.values())
    return age < HUNG_SECONDS or (hangs and holds_slots and age < 3 * context.paced(HUNG_SECONDS))


def _slowed_with_others(context: DiagnosisContext, slowdown: Slowdown) -> bool:
    return any(
        other.service not in (slowdown.service, COMPUTE)
        and other.change.confirmed
        and bool(other.traced) == bool(slowdown.traced)
        and abs(other.change.since - slowdown.change.since) <= context.paced(RECENT_SECONDS)
        for other in context.slowdowns
    )


def _with_step(context: DiagnosisContext, service: str, run: Example) -> Example:
    """For a run that was seen only as a whole: the node and host, from what is known of its workflow."""
    known = [(key, node.kind, node.host) for key, node in context.baselines.of(run.workflow_id).nodes.items()]
    steps = [(node_key(step), step.kind, step.host) for step in context.steps_of(run.workflow_id)]
    own = {
        key: host
        for key, kind, host in (*steps, *known)
        if service_of(context, run.workflow_id, key, kind, host) == service
    }
    node = name_and_type(next(iter(own)))[0] if len(own) == 1 else None
    is_host = service in own.values() or (not own and "/" not in service and "n8n-nodes" not in service)
    return replace(run, node=node, host=service if is_host else None)


def _code_finding(context: DiagnosisContext, slowdown: Slowdown, key: str) -> Finding:
    run, node = slowdown.heaviest, context.computing.code_node
    name, what = context.name_of(run.workflow_id), f"The node {node}" if slowdown.traced else "A run"
    text = f"{what} takes {duration(run.seconds)}, against {duration(usual_of(context, run))} usually"
    return Finding(
        id="downstream_slow",
        key=key,
        confidence="medium" if slowdown.traced else "low",
        since=slowdown.change.since,
        summary=f"The Code node {node} in {name} {'has' if slowdown.traced else 'seems to have'} become slow",
        subject=context.subject(run.workflow_id, node=node),
        evidence=present(
            Evidence(text, "node_seconds" if slowdown.traced else "run_seconds", run.seconds, "seconds"),
            *(account_evidence(context, backlog) for backlog in context.backlogs if backlog.present),
            _responsive_evidence(context, slowdown),
            recent_edit(context, run.workflow_id, slowdown.change.since),
        ),
        do=(
            f"Read the code of {node}. If it calls a service, check that service and set a timeout.",
            "If it only computes, make it do less, or give it fewer items at a time.",
        ),
        confirm=("Check the CPU use of the task runners. If it is low, the code is waiting for something.",),
        execution_ids=tuple(e.execution_id for e in slowdown.examples[-10:] if e.execution_id),
    )


def _responsive_evidence(context: DiagnosisContext, slowdown: Slowdown) -> Evidence | None:
    startup = context.responsiveness.startup_seconds
    if startup is None or startup >= slowdown.added_seconds / EFFECT_ON_A_RUN:
        return None
    text = f"n8n is responsive: it starts an execution within {duration(startup)}"
    return Evidence(text, "startup_seconds", startup, "seconds")


def _finding(context: DiagnosisContext, slowdown: Slowdown, key: str) -> Finding:
    change, traced, service = slowdown.change, bool(slowdown.traced), slowdown.service
    run = service_wording.typical(context, key, slowdown.examples)
    usual = usual_of(context, run)
    alike = [e for e in slowdown.examples if (e.workflow_id, e.node) == (run.workflow_id, run.node)][-5:]
    seconds = quantile((example.seconds for example in alike), 0.5) or run.seconds
    if slowdown.slight:  # Its examples are only the slower calls.
        seconds = usual * slowdown.factor
    if not traced:
        run = (
            replace(run, node=None, host=None)
            if set(slowdown.rivals) - {COMPUTE}
            else _with_step(context, service, run)
        )
    name = service_wording.service_name(run.host, run.node, {example.model for example in slowdown.examples})
    callers, workflow = service_wording.callers(context, change, run), context.name_of(run.workflow_id)
    limit = slowdown.limit
    at_once = limit and counted(max(1, round(limit.calls_at_once)), "call")
    for_runner = slowdown.none_finished and may_wait_for_a_runner(context, change.workflows, run.seconds)
    what = f"The node {run.node} in {workflow} takes" if traced else f"A run of {workflow} takes"
    confidence: Confidence = "high" if len(slowdown.traced) >= 3 else "low" if slowdown.rivals else "medium"
    together = _slowed_with_others(context, slowdown)
    # Workers that are blocked take about this long to show it.
    too_early = together and context.now - change.since < context.paced(2 * RECENT_SECONDS)
    is_unchecked = together and context.responsiveness.startup_seconds is None
    confidence = "low" if slowdown.held_up or too_early or is_unchecked else confidence
    suspects = ["n8n or its task runners" if it == COMPUTE else it for it in (service, *slowdown.rivals)]
    return Finding(
        id="downstream_slow",
        key=key,
        reason="saturated" if limit else None,
        confidence=confidence,
        since=change.since,
        summary=f"{name} serves about {at_once} at once, and gets more than that from {callers}"
        if limit
        else f"{name} {'has' if traced else 'seems to have'} become slow to answer {callers}",
        subject=context.subject(run.workflow_id, node=run.node, host=run.host, model=run.model),
        evidence=present(
            Evidence(
                f"{what} {'at least ' * run.running}{duration(seconds)}, against {duration(usual)} usually",
                "node_seconds" if traced else "run_seconds",
                seconds,
                "seconds",
            ),
            Evidence(
                f"It finishes calls at {rate(limit.calls_per_second)}, however many it is sent. "
                "The others wait their turn",
                "calls_at_once",
                limit.calls_at_once,
            )
            if limit
            else None,
            service_wording.other_workflows(context, change, run),
            *(account_evidence(context, backlog) for backlog in context.backlogs if backlog.present),
            _responsive_evidence(context, slowdown),
            recent_edit(context, run.workflow_id, change.since),
            service_wording.evidence_age(context, change),
        ),
        do=service_wording.ease_off(context, service, run, 1 / max(1.0, slowdown.factor))
        if limit
        else present(
            RUNNER_STEP if for_runner else None,
            f"Check {run.host or 'that service'} and the network path to it, and tell its owner.",
            f"Set a timeout on {f'the node {run.node}' if run.node else 'the nodes that call it'}, so that "
            "slow calls cannot hold the slots that other workflows need.",
        ),
        confirm=present(
            "n8n is slow to respond too, which can make calls look slow. Check its CPU use."
            if slowdown.held_up
            else None,
            "Other services became slow at the same time. Check what they share first: the CPU of n8n, "
            "its network, DNS or a proxy."
            if together
            else None,
            f"The time may be spent in any of these: {', '.join(suspects[:5])}." if slowdown.rivals else None,
            None
            if traced
            else more_evidence(context, run.workflow_id)
            or "The first of these runs to finish will show which node is slow.",
            f"{run.node} retries on failure, and a retry that succeeds leaves no error. So this may be "
            "hidden throttling: look for HTTP 429 in the service's log."
            if run.retries
            else None,
        ),
        execution_ids=tuple(e.execution_id for e in slowdown.examples[-10:] if e.execution_id),
    )


FINDING = FindingType(
    id="downstream_slow",
    when="Calls to a service take longer than usual, finished or not, while workers are responsive. With no "
    "backlog, they must take 2.5 times as long, and at least 0.2 s longer. It is `saturated` if it has "
    "slowed because it gets more calls than it serves. A slow Code node counts too, unless "
    "CPU is seen to be short.",
    detect=detect,
    alert=alerts.DOWNSTREAM_TROUBLE,
    bottleneck="`downstream`, in a backlog",
)
