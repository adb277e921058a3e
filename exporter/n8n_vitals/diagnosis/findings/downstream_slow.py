"""Services that have become slow. One finding covers all callers of one."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.advice import more_evidence, recent_edit
from n8n_vitals.diagnosis.baselines import name_and_type, node_key
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.changes import YOUNG_RUNS, Example
from n8n_vitals.diagnosis.evidence.responsiveness import EFFECT_ON_A_RUN, RECENT_SECONDS
from n8n_vitals.diagnosis.evidence.services import COMPUTE, service_of
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown
from n8n_vitals.diagnosis.findings import alerts, service_wording
from n8n_vitals.diagnosis.findings.backlog_growing import account_evidence
from n8n_vitals.diagnosis.findings.base import FindingType, need_executions, present
from n8n_vitals.diagnosis.findings.service_wording import MORE_CALLS
from n8n_vitals.diagnosis.findings.slots_hung import HUNG_FACTOR, HUNG_SECONDS
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.diagnosis.stats import quantile
from n8n_vitals.model.report import Confidence, Evidence, Finding, Severity
from n8n_vitals.model.units import duration, number

NOTABLE_FACTOR = 2.5
NOTABLE_SECONDS = 0.2
"""With no backlog, a smaller slowdown is not worth a person's time."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    slowdowns = [s for s in context.slowdowns if s.service != COMPUTE and s.change.confirmed]
    shares = {
        slowdown.service: max(
            (
                context.slot_use[b.name].added_shares.get(slowdown.service, 0.0)
                for b in context.backlogs
                if b.present
            ),
            default=0.0,
        )
        for slowdown in slowdowns
    }
    for slowdown in slowdowns:
        was_open, share = context.open_finding(_key(slowdown)), shares[slowdown.service]
        # Several services may explain a backlog together. One that did keeps its place while it recovers.
        track = context.state.tracks.get(_key(slowdown))
        explained = bool(track and track.open and track.detection.lever and context.backlogged)
        explained = explained and not slowdown.held_up
        explains = explained or (share >= EXPLAINS / 3 and sum(shares.values()) >= EXPLAINS)
        notable = slowdown.factor >= NOTABLE_FACTOR and slowdown.added_seconds >= NOTABLE_SECONDS
        # Beside a backlog that it does not explain, a finding must not distract on little evidence.
        notable = notable and (slowdown.change.bad >= 10 or not context.backlogged)
        if not (was_open or ((explains or notable) and not _may_be_something_else(context, slowdown))):
            continue
        known = sum(context.baselines.of(key).usual.count for key in slowdown.change.workflows) >= YOUNG_RUNS
        loud = explains or known or (was_open is not None and was_open.severity != "info")
        yield Detection(
            _finding(context, slowdown, "warning" if loud else "info"),
            lever="downstream" if explains else None,
            weight=share,
            confirm_seconds=0 if slowdown.traced else 4,
            last_bad_at=slowdown.change.ended_at,
        )


def _key(slowdown: Slowdown) -> str:
    return f"downstream_slow:{slowdown.service}"


def _may_be_something_else(context: DiagnosisContext, slowdown: Slowdown) -> bool:
    change = slowdown.change
    listed = context.window.last_success("workflows")
    if len(change.workflows) == 1 and not context.backlogged and listed and listed.at <= change.since:
        return True  # The workflow may have been edited.
    errors = context.baselines.service(slowdown.service).failures.suspected
    if errors and errors.last_bad_at >= change.examples[-4:][0].started_at:
        return True  # Retries after errors take time too.
    if slowdown.held_up:
        return True
    if slowdown.traced:
        return False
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
        and other.traced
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


def _finding(context: DiagnosisContext, slowdown: Slowdown, severity: Severity) -> Finding:
    change, traced, service = slowdown.change, bool(slowdown.traced), slowdown.service
    run = service_wording.typical(context, _key(slowdown), slowdown.examples)
    alike = [e for e in slowdown.examples if (e.workflow_id, e.node) == (run.workflow_id, run.node)][-5:]
    seconds = quantile((example.seconds for example in alike), 0.5) or run.seconds
    if not traced:
        run = (
            replace(run, node=None, host=None)
            if set(slowdown.rivals) - {COMPUTE}
            else _with_step(context, service, run)
        )
    name = service_wording.service_name(run.host, run.node, {example.model for example in slowdown.examples})
    callers, workflow = service_wording.callers(context, change, run), context.name_of(run.workflow_id)
    waiting = sum(waits.counts[key] for waits in context.waits.values() for key in change.workflows)
    more_calls = slowdown.more_calls(context.baselines.service(service), waiting, context.now)
    startup = context.responsiveness.startup_seconds
    what = f"The node {run.node} in {workflow} takes" if traced else f"A run of {workflow} takes"
    confidence: Confidence = "high" if len(slowdown.traced) >= 3 else "low" if slowdown.rivals else "medium"
    together = _slowed_with_others(context, slowdown)
    # Workers that are blocked take about this long to show it.
    too_early = together and context.now - change.since < context.paced(2 * RECENT_SECONDS)
    confidence = "low" if slowdown.held_up or too_early else confidence
    suspects = ["the workers themselves" if key == COMPUTE else key for key in (service, *slowdown.rivals)]
    return Finding(
        id="downstream_slow",
        key=_key(slowdown),
        severity=severity,
        confidence=confidence,
        since=change.since,
        summary=f"{name} {'has' if traced else 'seems to have'} become slow to answer {callers}"
        + (", after the calls to it increased" if more_calls else ""),
        subject=context.subject(run.workflow_id, node=run.node, host=run.host, model=run.model),
        evidence=present(
            Evidence(
                f"{what} {'at least ' * run.running}{duration(seconds)}, against "
                f"{duration(run.usual_seconds)} usually",
                "node_seconds" if traced else "run_seconds",
                seconds,
                "seconds",
            ),
            Evidence(
                f"It gets {number(more_calls)} times its usual number of calls", "calls_ratio", more_calls
            )
            if more_calls
            else None,
            service_wording.other_workflows(context, change, run),
            *(account_evidence(context, backlog) for backlog in context.backlogs if backlog.present),
            Evidence(
                f"Workers are responsive: they start an execution within {duration(startup)}",
                "startup_seconds",
                startup,
                "seconds",
            )
            if startup is not None and startup < slowdown.added_seconds / EFFECT_ON_A_RUN
            else None,
            recent_edit(context, run.workflow_id, change.since),
            service_wording.evidence_age(context, change),
        ),
        do=service_wording.ease_off(context, service, run, 1 / max(1.0, slowdown.factor))
        if more_calls
        else (
            f"Check {run.host or 'that service'} and the network path to it, and tell its owner.",
            f"Set a timeout on {f'the node {run.node}' if run.node else 'the nodes that call it'}, so that "
            "slow calls cannot hold the slots that other workflows need.",
        ),
        avoid=(MORE_CALLS,),
        confirm=present(
            "Workers are slow to respond too, which can make calls look slow. Check their CPU use."
            if slowdown.held_up
            else None,
            "Other services became slow at the same time. Check what they share first: the workers' CPU, "
            "their network, DNS or a proxy."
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
    "backlog, they must take 2.5 times as long, and at least 0.2 s longer.",
    detect=detect,
    alert=alerts.DOWNSTREAM_TROUBLE,
    bottleneck="`downstream`, in a backlog",
)
