"""A workflow makes its own work: it starts itself, loops without end, or uses far more tokens than usual.

More workers only let it do that faster.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from statistics import fmean

from n8n_vitals.diagnosis.baselines.runaways import DAY, HOUR, TOKEN_FACTOR, Chain, Loop, TokenUse
from n8n_vitals.diagnosis.evidence.notes import Circle
from n8n_vitals.diagnosis.evidence.self_made import SURE_ERRORS
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.model.readings.executions import Execution
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, number

CHAIN_RUNS = 50
"""Some workflows call themselves for the next page. A longer chain is reported until one has ended."""
CHAIN_FACTOR = 3
FEWEST_CHAIN_RUNS = 3
MULTIPLYING_RUNS = 20

LOOP_SECONDS = 30
FEWEST_LOOP_RUNS = 5

HEAVY_RUNS = 3
FEWEST_EXTRA_TOKENS = 20_000
FEWEST_HOUR_TOKENS = 100_000
LEARNING_DAYS = 8
"""Before an hour's tokens are judged, so that a weekly batch has been seen."""

_NO_WORKERS = "Do not add workers or raise the concurrency. The workflow would only run away faster."


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    running = [run for run in need_executions(context).open if run.status == "running"]
    circles = list(_circles(context))
    known = {workflow_id for detection in circles for workflow_id in detection.scope.workflow_ids}
    for circle in context.circles.values():
        if known.isdisjoint(circle.nodes) and (finding := _hidden_circle_finding(context, circle)):
            known.update(circle.nodes)
            circles.append(_detection(finding, circle.nodes, holds=True))
    if not circles and not context.deployment.read_payloads:
        raise CannotJudge("Payloads are not read, because VITALS_READ_PAYLOADS is false")
    yield from circles
    yield from _long_runs(context, running)
    for workflow_id, use in context.runaways.tokens.items():
        if finding := _heavy_runs(context, workflow_id, use) or _heavy_hour(context, workflow_id, use):
            yield _detection(finding, [workflow_id], holds=_fills_slots(context, workflow_id))


def _detection(finding: Finding, workflow_ids: Collection[str], *, holds: bool) -> Detection:
    return Detection(
        harming(finding, workflow_ids),
        "self" if holds else None,
        float(holds),
        leads_to=frozenset({"slow_runs"}),
        scope=Scope(workflow_ids=frozenset(workflow_ids)),
    )


def _fills_slots(context: DiagnosisContext, *workflow_ids: str) -> bool:
    counts = [c for c in need_executions(context).open_counts if c.status in ("new", "running")]
    own = sum(count.count for count in counts if count.workflow_id in workflow_ids)
    return context.backlogged and 2 * own >= sum(count.count for count in counts)


def _circles(context: DiagnosisContext) -> Iterator[Detection]:
    chains = context.runaways.chains
    for members in {chain.members for chain in chains.values()}:
        circle = {id: chains[id] for id in members if id in chains}
        # A large circle can hold a smaller one that runs away alone.
        going = {id: chain for id, chain in circle.items() if chain.is_going(context.now)}
        going = {id: chain for id, chain in going.items() if _is_started_by(context, id, going)}
        length = sum(chain.length for chain in going.values())
        usual = sum(chain.longest_ended for chain in going.values())
        is_endless = length >= max(CHAIN_RUNS, CHAIN_FACTOR * usual) and min(
            chain.length for chain in going.values()
        ) >= CHAIN_RUNS / 2 / len(going)
        if is_endless:
            yield _detection(_circle_finding(context, going, length, usual, None), going, holds=True)
        elif context.backlogged and (growth := _growth(context, circle)) > 1.2:
            yield _detection(_circle_finding(context, circle, length, usual, growth), circle, holds=True)
        elif _fills_slots(context, *circle) and not any(chain.has_ended for chain in circle.values()):
            # With long runs the queue is full long before the chain is long, and workers would be advised.
            so_far = sum(chain.length for chain in circle.values())
            if so_far >= FEWEST_CHAIN_RUNS:
                yield _detection(_circle_finding(context, circle, so_far, usual, None), circle, holds=True)
            elif not so_far and sum(context.outcomes(300)[0][id] for id in circle) >= FEWEST_CHAIN_RUNS:
                yield _detection(_unread_circle_finding(context, circle), circle, holds=True)


def _is_started_by(context: DiagnosisContext, workflow_id: str, others: dict[str, Chain]) -> bool:
    return any(step.target_workflow_id == workflow_id for id in others for step in context.steps_of(id))


def _growth(context: DiagnosisContext, circle: dict[str, Chain]) -> float:
    """How many runs each run leads to after one round of the circle."""
    started = defaultdict[str, list[int]](list)
    for trace in context.traces_within(60):
        if (chain := circle.get(trace.execution.workflow_id)) and trace.nodes:
            calls = sum(node.items - node.failed_calls for node in trace.nodes if node.name in chain.nodes)
            started[trace.execution.workflow_id].append(calls)
    if len(started) < len(circle) or sum(map(len, started.values())) < MULTIPLYING_RUNS:
        return 0.0
    return math.prod(map(fmean, started.values()))


def _circle_finding(
    context: DiagnosisContext, circle: dict[str, Chain], length: float, usual: float, growth: float | None
) -> Finding:
    first = min(circle, key=context.name_of)
    name, node = context.name_of(first), circle[first].nodes[0]
    others = " and ".join(sorted(context.name_of(id) for id in circle if id != first)[:3])
    if growth is None:
        text = f"The last {number(length)} runs have each started another run"
        evidence = Evidence(text, "chain_runs", length)
    else:
        evidence = Evidence(f"Each run leads to {number(growth)} more, on average", "runs_started", growth)
    ended = f"The longest chain that ended by itself had {counted(usual, 'run')}"
    return Finding(
        id="workflow_runaway",
        key=f"workflow_runaway:{first}:self_trigger",
        reason="self_trigger",
        summary=f"{name} keeps starting itself" + (f", through {others}" if others else ""),
        confidence="high" if growth is None and length >= CHAIN_RUNS else "medium",
        since=min((chain.began_at for chain in circle.values() if chain.length), default=0.0),
        subject=context.subject(first, node=node),
        evidence=present(
            evidence,
            Evidence(f"The node {node} starts {others or 'its own workflow'}", "calling_node"),
            Evidence(ended, "longest_chain_runs", usual) if usual else None,
        ),
        do=(
            f"Deactivate {name} (unpublish it, on n8n 2.x). That breaks the circle.",
            f"Before you activate it again, put a condition that ends the chain before the node {node}.",
        ),
        avoid=(_NO_WORKERS,),
        confirm=("If it is meant to call itself, as for the next page of a list, let it end or mute this.",),
    )


def _hidden_circle_finding(context: DiagnosisContext, circle: Circle) -> Finding | None:
    """Where no URL shows the circle, the calls themselves or their times do."""
    chains = {id: Chain((node or "that calls out",), ()) for id, node in circle.nodes.items()}
    finding = _circle_finding(context, chains, 0, 0, circle.growth)
    if circle.errors < SURE_ERRORS and not context.open_finding(finding.key):
        return None
    node = circle.nodes[finding.subject["workflow_id"]]
    when = f"while the node {node} runs" if node else "just before a run ends"
    counted_text = f"The node {node} starts n8n workflows, and this workflow's own calls come from n8n"
    text = counted_text if circle.is_counted else f"New executions keep appearing {when}"
    return replace(
        finding,
        subject=context.subject(finding.subject["workflow_id"], node=node),
        evidence=(finding.evidence[0], Evidence(text, "calling_node")),
    )


def _unread_circle_finding(context: DiagnosisContext, circle: dict[str, Chain]) -> Finding:
    """Where successes are not saved or not read, only the definitions show the circle."""
    finding = _circle_finding(context, circle, 0, 0, None)
    name, node = finding.subject["workflow"], finding.subject["node"]
    return replace(
        finding,
        summary=f"{name} can start itself, and its runs fill the queue",
        confidence="low",
        evidence=finding.evidence[1:],
        do=(f"Check whether every run reaches {node}. If so, deactivate {name} to break the circle.",),
        confirm=("Its successful runs are not saved or not read, so it is not known which nodes they ran.",),
    )


def _long_runs(context: DiagnosisContext, running: list[Execution]) -> Iterator[Detection]:
    # A row that is `running` without a job was left behind by a dead worker.
    in_slots = {job.execution_id for queue in context.queues for job in queue.active_jobs}
    overdue = defaultdict[str, list[Execution]](list)
    for run in running:
        loop = context.runaways.loops.get(run.workflow_id)
        is_alive = context.regular or run.id in in_slots
        is_timed = not run.resumed and run.mode != "manual"
        if loop and is_alive and is_timed and (run.age_seconds or 0) > _loop_limit_seconds(loop):
            overdue[run.workflow_id].append(run)
    for workflow_id, runs in overdue.items():
        oldest = max(runs, key=lambda run: run.age_seconds or 0)
        overtaken = sum(
            run.workflow_id == workflow_id and run.status == "success" and run.id > max(r.id for r in runs)
            for run in context.rows.values()
        )
        # When all of a workflow's runs stand still, a service that hangs is as likely.
        if overtaken or len(runs) == 1:
            loop = context.runaways.loops[workflow_id]
            finding = _long_run_finding(context, oldest, runs, loop, overtaken)
            yield _detection(
                finding, [workflow_id], holds=bool(overtaken) and _fills_slots(context, workflow_id)
            )


def _loop_limit_seconds(loop: Loop) -> float:
    if loop.runs < FEWEST_LOOP_RUNS:
        return math.inf
    # The longest of a few runs says less about the next one than the longest of many.
    return max(LOOP_SECONDS, loop.longest_seconds * (10 if loop.runs >= 20 else 30))


def _long_run_finding(
    context: DiagnosisContext, oldest: Execution, runs: list[Execution], loop: Loop, overtaken: int
) -> Finding:
    workflow_id, age = oldest.workflow_id, oldest.age_seconds or 0
    name, workflow = context.name_of(workflow_id), context.workflows.get(workflow_id)
    has_timeout = bool(
        (workflow and workflow.timeout_seconds) or context.deployment.execution_timeout_seconds
    )
    usual = f"Its longest recent run took {duration(loop.longest_seconds)}"
    later = f"{counted(overtaken, 'run')} that began later ended normally"
    return Finding(
        id="workflow_runaway",
        key=f"workflow_runaway:{workflow_id}:long_run",
        reason="long_run",
        summary=f"A run of {name}, which has a loop, has gone on for {duration(age)}",
        confidence="medium" if overtaken else "low",
        subject=context.subject(workflow_id, node=loop.node),
        evidence=present(
            Evidence(f"Execution {oldest.id} has run for {duration(age)}", "run_seconds", age, "seconds"),
            Evidence(usual, "longest_run_seconds", loop.longest_seconds, "seconds"),
            Evidence(f"The loop repeats the node {loop.node}", "looping_node"),
            Evidence(later, "later_runs", overtaken) if overtaken else None,
        ),
        do=present(
            f"Unless it was given far more items than usual, stop execution {oldest.id} in n8n.",
            f"Check the condition that ends the loop around {loop.node}, and limit the number of rounds.",
            None if has_timeout else f"Give {name} a timeout in its settings.",
        ),
        avoid=(_NO_WORKERS, "Do not restart the worker. That ends its other executions too."),
        confirm=(
            "n8n stores no progress while a run goes on, so it may also be waiting in one node. If the "
            f"service behind {loop.node} still gets its calls, the run is looping.",
        ),
        execution_ids=tuple(run.id for run in runs[:10]),
    )


def _heavy_runs(context: DiagnosisContext, workflow_id: str, use: TokenUse) -> Finding | None:
    heavy = {execution_id: tokens for execution_id, tokens, is_heavy in use.latest if is_heavy}
    is_open = context.open_finding(f"workflow_runaway:{workflow_id}:tokens") is not None
    if len(heavy) < (1 if is_open else HEAVY_RUNS) or context.now - use.last_at > HOUR:
        return None
    mean = fmean(heavy.values())
    if not is_open and len(heavy) * (mean - use.usual) < FEWEST_EXTRA_TOKENS:
        return None
    lately = f"{len(heavy)} of its last {len(use.latest)} runs used about {number(mean)} tokens each"
    return _token_finding(
        context,
        workflow_id,
        use,
        f"{context.name_of(workflow_id)} uses {number(mean / use.usual)} times its usual tokens in a run",
        Evidence(lately, "run_tokens", mean),
        Evidence(f"A run usually uses {number(use.usual)}", "usual_run_tokens", use.usual),
        "Open one of these runs. Look for an agent that calls a tool again and again, and for a prompt, a "
        "memory or a tool's answer that has grown. An agent's Max Iterations limits the first.",
        execution_ids=tuple(heavy),
    )


def _heavy_hour(context: DiagnosisContext, workflow_id: str, use: TokenUse) -> Finding | None:
    if context.now - use.first_at < LEARNING_DAYS * DAY or context.now - use.last_at > HOUR or not use.peaks:
        return None
    tokens, peak = max(use.hour_tokens, use.hour_before_tokens), max(use.peaks.values())
    if tokens < max(FEWEST_HOUR_TOKENS, TOKEN_FACTOR * peak):
        return None
    return _token_finding(
        context,
        workflow_id,
        use,
        f"{context.name_of(workflow_id)} used {number(tokens / peak)} times the tokens of its busiest hour",
        Evidence(f"It used {number(tokens)} tokens within an hour", "hour_tokens", tokens),
        Evidence(f"Its busiest hour before that used {number(peak)}", "peak_hour_tokens", peak),
        "Find out what starts it so often. Look for a caller that repeats itself, and for a public chat or "
        "webhook that strangers use.",
    )


def _token_finding(
    context: DiagnosisContext,
    workflow_id: str,
    use: TokenUse,
    summary: str,
    now: Evidence,
    usually: Evidence,
    advice: str,
    execution_ids: tuple[int, ...] = (),
) -> Finding:
    return Finding(
        id="workflow_runaway",
        key=f"workflow_runaway:{workflow_id}:tokens",
        reason="tokens",
        summary=summary,
        since=use.heavy_since or 0.0,
        subject=context.subject(workflow_id, model=use.model),
        evidence=(now, usually),
        do=(advice, "If the cost cannot wait, deactivate the workflow (unpublish it, on n8n 2.x)."),
        avoid=(_NO_WORKERS, "Do not raise the provider's quota before you know why the tokens are used."),
        execution_ids=execution_ids,
    )


FINDING = FindingType(
    id="workflow_runaway",
    when=f"{CHAIN_RUNS} runs in a row have each started the same workflow again, or in a backlog its "
    "new executions keep appearing while one of its nodes runs; or a run of a workflow with "
    f"a loop lasts ten times its longest; or its runs, or one hour, use {TOKEN_FACTOR} times the "
    "usual tokens.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.WORKFLOW_RUNAWAY,
    bottleneck="`self`",
)
