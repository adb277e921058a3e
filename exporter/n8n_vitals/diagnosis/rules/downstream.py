"""Services that workflows call: throttling, failing or slow."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from n8n_vitals.diagnosis.advice import set_concurrency
from n8n_vitals.diagnosis.baselines import node_key
from n8n_vitals.diagnosis.measures.load import Load, Node, latest
from n8n_vitals.diagnosis.measures.overlap import Overlap, overlaps
from n8n_vitals.diagnosis.rules.backlog import more_evidence
from n8n_vitals.diagnosis.rules.base import CannotJudge, need_executions, present
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.diagnosis.stats import elasticity, quantile
from n8n_vitals.readings.executions import NodeTrace, PayloadsReading, Step, Trace
from n8n_vitals.report import Evidence, Finding
from n8n_vitals.units import counted, duration, number, percent

Trouble = Literal["throttling", "failing"]

THROTTLING_CODES = frozenset({"420", "429", "509", "529"})
TIMEOUT_CODES = frozenset({"ETIMEDOUT", "ECONNABORTED", "ESOCKETTIMEDOUT"})
ERROR_RATIOS: dict[Trouble, float] = {"throttling": 0.1, "failing": 0.2}

EXPLAINS = 0.3
"""The part of all slot time from which a service, not the number of slots, is the reason for a backlog."""

MORE_CALLS = "Adding workers or concurrency sends it more calls at once."


def trouble_of(code: str | None) -> Trouble | None:
    """Any other 4xx is the service working, and saying no to one request."""
    if code in THROTTLING_CODES:
        return "throttling"
    return "failing" if code and (code == "408" or code.startswith("5") or not code.isdigit()) else None


def calls_own_instance(scene: Scene, workflow_id: str, node_name: str) -> bool:
    return any(step.calls_webhook and step.name == node_name for step in scene.steps_of(workflow_id))


def _service(host: str | None, node_name: str) -> str:
    return host or f"The service behind the node {node_name}"


def _key(finding_id: str, host: str | None, workflow_id: str, node_name: str) -> str:
    return f"{finding_id}:{host or f'{workflow_id}/{node_name}'}"


def _one_per_service(suspicions: list[Suspicion]) -> Iterator[Suspicion]:
    """Several workflows may call one host. The finding names the one with most at stake."""
    by_key: dict[str, list[Suspicion]] = {}
    for suspicion in sorted(suspicions, key=lambda suspicion: -suspicion.weight):
        by_key.setdefault(suspicion.finding.key, []).append(suspicion)
    for first, *rest in by_key.values():
        others = sorted({s.finding.subject["workflow"] for s in rest} - {first.finding.subject["workflow"]})
        also = Evidence(f"It also affects {', '.join(others[:5])}", "other_workflows", len(others))
        evidence = (*first.finding.evidence, also) if others else first.finding.evidence
        weight = first.weight + sum(suspicion.weight for suspicion in rest)
        yield replace(first, finding=replace(first.finding, evidence=evidence), weight=weight)


def _with_levers(scene: Scene, suspicions: list[Suspicion]) -> Iterator[Suspicion]:
    """During a backlog, weights are shares of slot time, and services may explain it together."""
    merged = list(_one_per_service(suspicions))
    explains = sum(suspicion.weight for suspicion in merged) >= EXPLAINS
    for suspicion in merged:
        yield replace(suspicion, lever="downstream" if explains else None) if scene.backlogged else suspicion


@dataclass(frozen=True, slots=True)
class Errors:
    """One node's recent calls to one host."""

    load: Load
    calls: list[tuple[Trace, NodeTrace]]
    runs: int
    """The workflow's runs that these stand for: more than were traced, if only failures are saved."""

    def of(self, trouble: Trouble) -> list[tuple[Trace, NodeTrace]]:
        return [call for call in self.calls if trouble_of(call[1].code) == trouble]


def _errors(scene: Scene) -> Iterator[Errors]:
    need_executions(scene)
    if scene.window.latest(PayloadsReading, scene.now) is None:
        raise CannotJudge("Error codes are in the payloads, which are not being read")
    succeeded, failed, _ = scene.outcomes(30)
    for load in scene.loads:
        timed = scene.traces.get(load.workflow_id, [])
        last_error_at = max((at for at, t in timed if any(trouble_of(n.code) for n in t.nodes)), default=None)
        if last_error_at is None or scene.now - last_error_at > 90:
            continue
        traces = latest(timed, scene.now, 30, 8)
        unseen = 0.0
        if not any(trace.execution.status == "success" for trace in traces):
            if succeeded[load.workflow_id] and scene.now - last_error_at > 30:
                continue
            unseen = succeeded[load.workflow_id] / max(1, failed[load.workflow_id]) * len(traces)
        calls = [(trace, node) for trace in traces for node in trace.nodes if node.kind == "call"]
        for name, host in {(node.name, node.host) for _, node in calls if trouble_of(node.code)}:
            own = [call for call in calls if call[1].name == name and call[1].host in (host, None)]
            if not calls_own_instance(scene, load.workflow_id, name):
                yield Errors(load, own, len(own) + round(unseen))


def downstream_throttling(scene: Scene) -> Iterator[Suspicion]:
    return _with_levers(scene, list(present(*(_refusing(scene, e, "throttling") for e in _errors(scene)))))


def downstream_failing(scene: Scene) -> Iterator[Suspicion]:
    return _with_levers(scene, list(present(*(_refusing(scene, e, "failing") for e in _errors(scene)))))


def _refusing(scene: Scene, errors: Errors, trouble: Trouble) -> Suspicion | None:
    load, bad = errors.load, errors.of(trouble)
    if not bad:
        return None
    node = bad[-1][1]
    key = _key(f"downstream_{trouble}", node.host, load.workflow_id, node.name)
    share = len(bad) / errors.runs
    at_least, least_share = (
        (1, ERROR_RATIOS[trouble] / 2) if scene.open_finding(key) else (3, ERROR_RATIOS[trouble])
    )
    if len(bad) < at_least or share < least_share:
        return None
    codes = Counter(call.code or "" for _, call in bad)
    if codes.keys() <= TIMEOUT_CODES and (scene.responsiveness.delay_seconds or 0) > node.seconds / 3:
        return None  # The worker's own event loop let the timeout run out.
    code = codes.most_common(1)[0][0]
    lost = [trace.execution.id for trace, call in bad if call.failed]
    service = _service(node.host, node.name)
    measured = next((n for n in load.nodes if n.key == node_key(node)), None)
    slot_share = load.share_of(measured.seconds_per_run) if measured else 0.0
    verb = "is rejecting" if trouble == "throttling" else "is failing"
    outcome = "ended in" if lost else "went on past"
    finding = Finding(
        id=f"downstream_{trouble}",
        key=key,
        severity="critical" if len(lost) >= max(5, 0.2 * errors.runs) else "warning",
        confidence="high" if len(bad) >= 5 else "medium",
        summary=f"{service} {verb} calls from {load.name}",
        subject=scene.subject(load.workflow_id, node=node.name, host=node.host),
        evidence=present(
            Evidence(
                f"{len(bad)} of {errors.runs} recent runs {outcome} {'HTTP ' * code.isdigit()}{code} at {node.name}",
                "throttled_ratio" if trouble == "throttling" else "failed_ratio",
                share,
                "ratio",
            ),
            None
            if lost
            else Evidence("The node continues on error, so n8n counts them as successes", "hidden", 1),
            _slowdown(measured) if measured and measured.slower else None,
            _slot_share(node.name, slot_share) if scene.backlogged else None,
        ),
        do=_ease_off(scene, load, node.host, node.name, trouble)
        if trouble == "throttling"
        else (
            f"Check {node.host or 'that service'} and the path to it, and tell its owner.",
            f"Once it is back, retry the failed executions of {load.name} a few at a time.",
        ),
        avoid=(MORE_CALLS, "Quick retries multiply the calls, and each one keeps its slot while it waits."),
        execution_ids=tuple(lost[-20:] or [trace.execution.id for trace, _ in bad[-20:]]),
    )
    return Suspicion(finding, "downstream", slot_share if scene.backlogged else len(bad), confirm_seconds=4)


def _ease_off(scene: Scene, load: Load, host: str | None, node_name: str, trouble: str) -> tuple[str, ...]:
    """Fewer calls at once, down to the level at which the service was last seen to cope."""
    limit = scene.deployment.host_limits.get(host or "")
    safe = limit.concurrent_calls if limit else None
    known = f"its configured limit of {safe}" if safe else ""
    if safe is None and (safe := _coped_with(scene, load, node_name, trouble)):
        known = f"the {safe} at which it still coped"
    now = (
        f"About {number(load.mean_active)} runs of {load.name} are active at once. "
        if load.mean_active > 1
        else ""
    )
    workers = 1 if scene.regular else sum(queue.workers or 0 for queue in scene.queues)
    each = max(1, safe // max(1, workers)) if safe else None
    lower = any(each and each < backlog.concurrency.value for backlog in scene.backlogs)
    return present(
        f"Send {host or 'it'} fewer calls at once{f', no more than {known}' if safe else ''}: slow the callers of "
        f"{load.name}, or set Batching on {node_name}.",
        f"{now}As a quick cap, {set_concurrency(scene, each)}"
        f"{'' if scene.regular else ' on ' + counted(workers, 'worker')} holds them to {each * workers}, but "
        "slows every workflow."
        if each and lower and workers
        else None,
        "If the volume is needed, ask the service's owner for a higher limit.",
    )


def _coped_with(scene: Scene, load: Load, node_name: str, trouble: str) -> int | None:
    points = [
        (o.in_flight, node) for o in overlaps(scene, load) for node in o.trace.nodes if node.name == node_name
    ]
    fastest = min((node.seconds for _, node in points if not node.code), default=0.0)
    bad = [
        count
        for count, node in points
        if trouble_of(node.code) or (trouble == "slow" and node.seconds > 2 * fastest + 0.1)
    ]
    return max(1, (quantile(bad, 0.1) or 1) - 1).__floor__() if len(bad) >= 3 else None


def _slowdown(node: Node) -> Evidence:
    usual = node.usual.seconds.typical_seconds if node.usual else 0.0
    now = node.spread.typical_seconds
    return Evidence(
        f"{node.last.name} takes {duration(now)}, against {duration(usual)} usually",
        "node_seconds",
        now,
        "seconds",
    )


def _slot_share(name: str, share: float) -> Evidence:
    return Evidence(
        f"{percent(share)} of all slot time is spent waiting in {name}", "slot_share", share, "ratio"
    )


def downstream_slow(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    found: list[Suspicion | None] = []
    for load in scene.loads:
        if load.traces and load.representative:
            found += [_slow_node(scene, load, node) for node in load.nodes if node.last.kind == "call"]
        else:
            found.append(_slow_workflow(scene, load))
    return _with_levers(scene, list(present(*found)))


def _is_own_delay(scene: Scene, added_seconds: float) -> bool:
    """A busy event loop adds to a call about what it adds to a start-up."""
    return added_seconds < 3 * (scene.responsiveness.delay_seconds or 0.0)


def _matters(scene: Scene, key: str, factor: float, added_seconds: float) -> bool:
    """Without a backlog a slowdown harms little, so it takes a larger one to be worth a person's time."""
    if scene.backlogged or scene.open_finding(key):
        return added_seconds >= 0.1
    return factor >= 2.5 and added_seconds >= 1.0


def _slow_node(scene: Scene, load: Load, node: Node) -> Suspicion | None:
    name = node.last.name
    if node.usual is None or not node.slower or len(node.runs) < 3:
        return None
    key = _key("downstream_slow", node.host, load.workflow_id, name)
    added = node.spread.typical_seconds - node.usual.seconds.typical_seconds
    if not _matters(scene, key, node.spread.factor_over(node.usual.seconds), added):
        return None
    if _is_own_delay(scene, added / max(1, node.last.runs)) or calls_own_instance(
        scene, load.workflow_id, name
    ):
        return None
    shape = _shape(scene, load, node, key)
    congested = shape is not None and (shape.value or 0) >= 0.5
    share, startup = load.share_of(node.excess_seconds), scene.responsiveness.startup_seconds
    service = _service(node.host, name)
    finding = Finding(
        id="downstream_slow",
        key=key,
        confidence="high" if node.usual.seconds.count >= 3 and startup is not None else "medium",
        summary=f"{service} slows down the more calls {load.name} makes at once"
        if congested
        else f"{service} has become slow to answer {load.name}",
        subject=scene.subject(load.workflow_id, node=name, host=node.host),
        evidence=present(
            _slowdown(node),
            shape,
            _slot_share(name, load.share_of(node.seconds_per_run)) if scene.backlogged else None,
            Evidence(
                f"Workers are responsive: they start an execution within {duration(startup)}",
                "startup_seconds",
                startup,
                "seconds",
            )
            if startup is not None
            else None,
        ),
        do=_ease_off(scene, load, node.host, name, "slow")
        if congested
        else (
            f"Check {node.host or 'that service'} and tell its owner: the delay is theirs, or on the way to them.",
            f"Set a timeout on {name}, so that it cannot hold slots that other workflows need.",
        ),
        avoid=(
            "Adding workers or concurrency makes each call slower still, and finishes no more of them."
            if congested
            else "Adding workers or concurrency piles more calls on a service that is already struggling.",
        ),
        confirm=present(
            f"{name} retries on failure, and a retry that succeeds leaves no trace: this may be hidden "
            "throttling. Look for 429s in the service's log."
            if node.last.retries
            else None
        ),
        execution_ids=tuple(trace.execution.id for trace in load.traces[-10:]),
    )
    return Suspicion(finding, weight=share, confirm_seconds=4 if scene.backlogged else 14)


def _shape(scene: Scene, load: Load, node: Node, key: str) -> Evidence | None:
    """Whether the time rises with concurrency. Any slowdown raises concurrency in its turn, so only the runs
    since it began can tell; and once the slots are full, only what was seen before they were."""
    usual = node.usual.seconds if node.usual else None
    points: list[tuple[float, float]] = []
    for overlap in overlaps(scene, load):
        seconds = _seconds_in(overlap, node.key)
        if seconds is not None and usual and (points or seconds > 1.5 * usual.typical_seconds + 0.05):
            points.append((overlap.in_flight, seconds))
    low, high = min(points, default=(0, 0)), max(points, default=(0, 0))
    if len(points) < 5 or high[0] < 2 * low[0]:
        before = scene.open_finding(key)
        return next((e for e in before.evidence if e.name == "concurrency_slope"), None) if before else None
    slope = elasticity(points)
    at_high = quantile((seconds for count, seconds in points if count >= 0.8 * high[0]), 0.5) or high[1]
    verdict = "It rises with concurrency" if slope >= 0.5 else "It is slow at any concurrency"
    text = f"{verdict}: {duration(low[1])} with {number(low[0])} at once, {duration(at_high)} with {number(high[0])}"
    return Evidence(text, "concurrency_slope", round(slope, 2), "ratio") if not 0.25 < slope < 0.5 else None


def _seconds_in(overlap: Overlap, key: str) -> float | None:
    return next((node.seconds for node in overlap.trace.nodes if node_key(node) == key), None)


def _slow_workflow(scene: Scene, load: Load) -> Suspicion | None:
    """With no payloads to read: the workflow is slower, it calls out, and the workers are not at fault."""
    steps = scene.steps_of(load.workflow_id)
    calls = [step for step in steps if step.kind == "call" and not step.calls_webhook]
    now = load.run_spread.mean_seconds if load.representative else load.slot_seconds
    if load.pace != "slower" or not calls or now is None or load.usual_seconds is None:
        return None
    usual = max(load.usual_seconds, 0.05)
    step = calls[0] if len(calls) == 1 else None
    host = calls[0].host if len({call.host for call in calls}) == 1 else None
    key = _key("downstream_slow", host, load.workflow_id, step.name if step else "")
    if (
        now < 1.6 * usual
        or not _matters(scene, key, now / usual, now - usual)
        or _is_own_delay(scene, now - usual)
    ):
        return None
    if not load.representative and load.per_second * 20 < 3:
        return None
    rivals = [step for step in steps if step.kind != "call"]
    finding = Finding(
        id="downstream_slow",
        key=key,
        confidence="low" if rivals or scene.responsiveness.delay_seconds is None else "medium",
        summary=f"{load.name} has become slow, most likely waiting on {host or 'a service that it calls'}",
        subject=scene.subject(load.workflow_id, node=step.name if step else None, host=host),
        evidence=(
            Evidence(
                f"A run takes {duration(now)}, against about {duration(usual)}", "run_seconds", now, "seconds"
            ),
            Evidence(f"It calls out in {_names(calls)}", "calling_nodes", len(calls)),
        ),
        do=(f"Check {host or 'the services behind ' + _names(calls)} for slow answers or a rate limit.",),
        avoid=(MORE_CALLS,),
        confirm=present(
            f"The time could also be in {_names(rivals)}: check the workers' CPU." if rivals else None,
            more_evidence(scene, load.workflow_id),
        ),
    )
    return Suspicion(
        finding, weight=load.share * (1 - usual / now), confirm_seconds=4 if scene.backlogged else 19
    )


def _names(steps: list[Step]) -> str:
    return ", ".join(step.name for step in steps[:4])
