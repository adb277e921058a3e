"""The workers' own slots: hung, short of CPU, too few, or taken by jobs of higher priority."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import more_workers, restart_cost
from n8n_vitals.diagnosis.measures.backlog import Backlog
from n8n_vitals.diagnosis.measures.load import Load, Node
from n8n_vitals.diagnosis.rules.backlog import flow_evidence, is_growing, more_evidence
from n8n_vitals.diagnosis.rules.base import need_backlogs, need_executions, need_queues, present
from n8n_vitals.diagnosis.rules.downstream import EXPLAINS, calls_own_instance
from n8n_vitals.diagnosis.scene import Scene, key_of
from n8n_vitals.diagnosis.state import Suspicion
from n8n_vitals.diagnosis.stats import ratio
from n8n_vitals.readings.queue import CALLER_WAITING, Job
from n8n_vitals.report import Confidence, Evidence, Finding
from n8n_vitals.units import counted, duration, number, percent

HUNG_SECONDS = 28.0
HUNG_WITHOUT_BASELINE_SECONDS = 60.0
SLOW_START_SECONDS = 0.35
"""A responsive worker needs 10 to 25 ms, or 260 ms over a 40 ms link; a busy event loop, 600 ms and more."""

ORDER = (
    "More slots mean more runs side by side, which finish out of order. Where order matters, guard it in the "
    "data: write only if the record's version or timestamp is newer."
)


def _hung_jobs(scene: Scene, backlog: Backlog, load: Load) -> list[Job]:
    usual = load.usual_long_seconds
    if usual is None and not backlog.present:
        return []
    after = HUNG_WITHOUT_BASELINE_SECONDS if usual is None else max(HUNG_SECONDS, 3 * usual)
    # Runs that do finish after about as long are slow, not hung.
    finished = [run.run_seconds or 0.0 for run in load.runs if run.status == "success"]
    after = max(after, 1.5 * max(finished, default=0.0))
    abandoned = scene.consumers[backlog.name].abandoned
    return [job for job in load.jobs if (job.run_seconds or 0) >= after and job not in abandoned]


def slots_hung(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    for backlog in need_backlogs(scene):
        hung = {load: jobs for load in scene.loads_of(backlog) if (jobs := _hung_jobs(scene, backlog, load))}
        slots = backlog.slots or backlog.queue.active
        count = sum(map(len, hung.values()))
        if not hung or count < max(2 if slots > 1 else 1, slots * (0.4 if backlog.present else 0.6)):
            continue
        load = max(hung, key=lambda load: len(hung[load]))
        jobs, steps = hung[load], scene.steps_of(load.workflow_id)
        longest = max(job.run_seconds or 0.0 for job in jobs)
        loop = next((step for step in steps if step.calls_webhook), None) if backlog.present else None
        calls = [step for step in steps if step.kind == "call"]
        step = loop or (calls[0] if len(calls) == 1 and len(steps) == 1 else None)
        host = calls[0].host if not loop and len({call.host for call in calls}) == 1 else None
        usual = load.usual_seconds
        timeout = max(60, round(3 * (load.usual_long_seconds or 100), -1))
        finding = Finding(
            id="slots_hung",
            key=key_of("slots_hung", backlog),
            severity="critical" if count >= slots and backlog.present else "warning",
            confidence="high" if usual is not None or loop else "low",
            summary=f"{load.name} holds {len(jobs)} of {slots} slots, waiting for its own n8n"
            if loop
            else f"Hung executions of {load.name} hold {len(jobs)} of {slots} slots",
            subject=scene.subject(load.workflow_id, node=step.name if step else None, host=host),
            evidence=present(
                Evidence(
                    f"They have run for up to {duration(longest)}"
                    + (f", against about {duration(usual)} usually" if usual else ""),
                    "longest_run_seconds",
                    longest,
                    "seconds",
                ),
                Evidence(
                    f"{loop.name} calls a webhook of this n8n, whose job needs a slot too", "calls_itself", 1
                )
                if loop
                else None,
                *flow_evidence(backlog),
            ),
            do=(
                f"Stop those executions in n8n, then replace {loop.name} with an Execute Sub-workflow node, which "
                "runs in its caller's slot."
                if loop
                else f"Stop those executions in n8n, and check {host or 'what they are waiting for'}.",
                f"Give {load.name} a timeout of about {timeout:.0f} s in its settings, and its calls one of their own.",
            ),
            avoid=(
                "New slots fill with the same hung work.",
                f"Killing the workers has a price: {restart_cost(scene)}",
            ),
            confirm=()
            if usual or loop
            else (f"There is no baseline for {load.name}: is so long a run normal?",),
            execution_ids=tuple(job.execution_id for job in jobs[:20] if job.execution_id),
        )
        lever = "downstream" if calls and not loop else "self"
        yield Suspicion(
            finding, ("downstream" if lever == "downstream" else "self") if backlog.present else None
        )


def _computing(scene: Scene) -> list[tuple[float, Load, Node]]:
    """Nodes that compute, with their shares of all slot time, the largest first."""
    found = [
        (load.share_of(node.seconds_per_run), load, node)
        for load in scene.loads
        for node in load.nodes
        if node.last.kind == "compute"
    ]
    return sorted(found, key=lambda entry: (-entry[2].seconds_per_run * entry[1].per_second, -entry[0]))


def _link_is_slow(scene: Scene) -> bool:
    """A distant database delays every start-up by the same few round trips; a busy event loop, unevenly."""
    trips = [use.round_trip_seconds for use in scene.pools if use.round_trip_seconds]
    startup = scene.responsiveness.typical_startup_seconds or scene.responsiveness.delay_seconds or 0.0
    steady = [use for use in scene.pools if use.round_trip_seconds and use.round_trip_seconds >= 0.01]
    every_client = len(trips) > 0 and len(steady) == len(trips)
    return any(use.saturated for use in scene.pools) or (every_client and startup <= 25 * min(trips) < 5)


def worker_cpu_bound(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    backlogs = need_backlogs(scene)
    computing, responsiveness = _computing(scene), scene.responsiveness
    was_open = scene.open_finding("worker_cpu_bound") is not None
    workers = max(1, sum(backlog.queue.workers or 0 for backlog in backlogs))
    # Code that sleeps looks like code that computes, until runs side by side slow each other down.
    contended = [(share, load, node) for share, load, node in computing if node.slower or node.usual is None]
    busy_share = sum(share for share, _, _ in contended)
    cores = sum(node.seconds_per_run * load.per_second for _, load, node in computing) / workers
    delay = responsiveness.delay_seconds or 0.0
    typical = responsiveness.typical_startup_seconds
    sluggish = delay >= SLOW_START_SECONDS * (0.6 if was_open else 1) and (typical is None or typical >= 0.08)
    sluggish = sluggish and (not _link_is_slow(scene) or (cores >= 0.5 and bool(contended)))
    growing = any(is_growing(scene, backlog) for backlog in backlogs)
    slowed = sum(load.share for load in scene.loads if load.pace != "normal") >= EXPLAINS
    if not ((busy_share >= 0.5 and growing) or (sluggish and (slowed or cores >= 0.5))):
        return
    seen = computing[0] if computing and (cores >= 0.25 or busy_share >= 0.5) else None
    load = seen[1] if seen else next(iter(scene.loads), None)
    where = f": {seen[2].last.name} in {seen[1].name} keeps them busy" if seen else ""
    proven = bool(seen and (sluggish or seen[2].slower))
    finding = Finding(
        id="worker_cpu_bound",
        confidence="high" if proven else "medium" if sluggish else "low",
        summary=f"{'n8n is' if scene.regular else 'Workers are'} short of CPU{where}",
        subject=scene.subject(load.workflow_id if load else None, node=seen[2].last.name if seen else None),
        evidence=present(
            Evidence(
                f"{seen[2].last.name} computes for {duration(seen[2].spread.typical_seconds)} a run"
                + (
                    f", against {duration(seen[2].usual.seconds.typical_seconds)} usually"
                    if seen[2].usual and seen[2].slower
                    else ""
                ),
                "node_seconds",
                seen[2].spread.typical_seconds,
                "seconds",
            )
            if seen
            else None,
            Evidence(
                f"{percent(busy_share)} of all slot time goes to nodes that compute",
                "slot_share",
                busy_share,
                "ratio",
            )
            if busy_share >= 0.2
            else None,
            Evidence(
                f"A worker takes up to {duration(delay)} just to start an execution, so calls look slow too",
                "startup_seconds",
                delay,
                "seconds",
            )
            if sluggish
            else None,
            *flow_evidence(backlogs[0]),
        ),
        do=present(
            "Give n8n more cores: run more workers on hosts that have idle ones, or lift their CPU limit. One "
            "worker can use about one core.",
            f"Make {seen[2].last.name} cheaper, or give it fewer items at a time." if seen else None,
        ),
        avoid=(
            "A higher concurrency, or more workers on the same cores, only makes each run slower.",
            "Do not blame the services that workflows call: their answers wait for the worker.",
        ),
        confirm=()
        if proven
        else present(
            "Check the workers' CPU use. If it is low, the code is waiting, not computing, and more slots help.",
            more_evidence(scene, load.workflow_id) if load else None,
        ),
    )
    yield Suspicion(finding, "self" if scene.backlogged else None, confirm_seconds=0 if growing else 24)


def _pace_shares(scene: Scene, backlog: Backlog) -> tuple[float, float]:
    """The parts of slot time that run at their usual pace, and that are slower for no reason of our own."""
    normal = slower = 0.0
    for load in scene.loads_of(backlog):
        if load.is_subworkflow:
            continue
        # Time that cannot be a service's: pauses, the queue of this same n8n, or more items than usual.
        calls = [
            n
            for n in load.nodes
            if n.last.kind == "call" and not calls_own_instance(scene, load.workflow_id, n.last.name)
        ]
        others = [n for n in load.nodes if n.last.kind in ("subworkflow", "compute")]
        doubtful = sum(n.seconds_per_run for n in calls + others if n.usual is None or n.slower)
        overdue = any((job.run_seconds or 0) > 2 * load.traced_seconds + 10 for job in load.jobs)
        explained = (
            bool(load.nodes) and load.representative and not overdue and doubtful < 0.3 * load.traced_seconds
        )
        steps = scene.workflows[load.workflow_id].steps if load.workflow_id in scene.workflows else None
        only_sleeps = bool(steps) and all(step.kind == "sleep" for step in steps or ())
        if load.pace == "normal" or explained or only_sleeps:
            normal += load.share
        elif load.pace == "slower":
            slower += load.share
    return normal, slower


def _side_by_side(backlog: Backlog) -> tuple[float, float]:
    """The oldest wait of jobs without a waiting caller, and of those with one."""
    waits = backlog.queue.oldest_wait_by_priority
    background = max(
        (seconds for priority, seconds in waits.items() if priority > CALLER_WAITING), default=0.0
    )
    return background, waits.get(CALLER_WAITING, 0.0)


def _is_starved(backlog: Backlog) -> bool:
    """The same background job has stayed at the head of its class while jobs with a caller came and went.

    If those are falling behind too, and outnumber it, the shortage of slots is the larger fact."""
    background, callers = _side_by_side(backlog)
    series, rates = backlog.last(20), backlog.rates_over(20)
    if background < 25 or not backlog.covers(9) or rates is None or rates.departed < 3:
        return False
    began_at, first = series[0]
    before = max((s for p, s in first.oldest_wait_by_priority.items() if p > CALLER_WAITING), default=0.0)
    stuck = background - before >= 0.8 * (backlog.at - began_at)
    taken = [job.priority for _, queue in series for job in queue.active_jobs]
    overtaken = ratio(taken.count(CALLER_WAITING), len(taken)) >= 0.7
    ahead = backlog.queue.waiting_by_priority.get(CALLER_WAITING, 0)
    callers_cope = callers < 3 or callers - first.oldest_wait_by_priority.get(CALLER_WAITING, 0.0) < 1.5
    return (
        stuck
        and overtaken
        and callers < background / 3
        and (callers_cope or ahead <= backlog.queue.waiting / 2)
    )


def priority_starvation(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    for backlog in need_queues(scene):
        normal, _ = _pace_shares(scene, backlog)
        if not _is_starved(backlog) or normal < 0.6:
            continue
        background, callers = _side_by_side(backlog)
        queue = backlog.queue
        starved = Counter(scene.workflow_of(j) for j in queue.waiting_jobs if j.priority != CALLER_WAITING)
        ahead = Counter(scene.workflow_of(j) for j in queue.active_jobs if j.priority == CALLER_WAITING)
        if not starved or not ahead:
            continue
        victim, winner = starved.most_common(1)[0][0], scene.name_of(ahead.most_common(1)[0][0])
        limit = scene.deployment.wait_limit_seconds(victim, scene.name_of(victim))
        if background < limit / 5:
            continue
        finding = Finding(
            id="priority_starvation",
            key=key_of("priority_starvation", backlog),
            summary=f"Jobs of {winner} keep overtaking those of {scene.name_of(victim)}",
            subject=scene.subject(victim, queue=backlog.name),
            evidence=(
                Evidence(
                    f"{scene.name_of(victim)} has waited {duration(background)}, and is not moving up",
                    "starved_wait_seconds",
                    background,
                    "seconds",
                ),
                Evidence(
                    f"{winner} has a caller waiting, so it goes first, after at most {duration(callers)}",
                    "caller_wait_seconds",
                    callers,
                    "seconds",
                ),
            ),
            do=(
                f"If its callers need no result, set the webhook of {winner} to respond immediately: its jobs "
                "then take their turn.",
                *more_workers(scene, backlog),
            ),
            avoid=(
                "Do not judge by the next job in line, which is young. Running the starved ones again doubles them.",
            ),
            execution_ids=tuple(j.execution_id for j in queue.waiting_jobs[:10] if j.execution_id),
        )
        yield Suspicion(finding, lever="self")


def capacity_exhausted(scene: Scene) -> Iterator[Suspicion]:
    need_executions(scene)
    for backlog in need_backlogs(scene):
        if not is_growing(scene, backlog) or not backlog.slots or not backlog.rates:
            continue
        normal, slower = _pace_shares(scene, backlog)
        fullest = max(queue.active for _, queue in backlog.last(10))
        if normal < 0.6 or slower >= EXPLAINS or fullest < 0.7 * backlog.slots or not backlog.throughput:
            continue
        yield Suspicion(_capacity(scene, backlog, normal), lever="self", linger_seconds=10)


def _capacity(scene: Scene, backlog: Backlog, normal: float) -> Finding:
    load = next(load for load in scene.loads_of(backlog) if not load.is_subworkflow)
    workers, usual_workers = backlog.queue.workers, scene.state.usual_workers.get(backlog.name, 0)
    lost = usual_workers - workers if workers is not None and usual_workers > workers else 0
    seconds = load.run_spread.mean_seconds if load.representative else load.slot_seconds
    drain = backlog.drain_seconds
    confidence: Confidence = "high" if load.traces and load.representative and normal >= 0.8 else "medium"
    if lost:
        summary = f"{counted(lost, 'worker')} of {usual_workers} went away, and the rest cannot keep up"
    elif drain is not None:
        summary = f"All {backlog.slots} slots are busy working off a backlog, mostly with {load.name}"
    else:
        summary = (
            f"More work arrives than {counted(backlog.slots or 0, 'slot')} can finish, mostly for {load.name}"
        )
    return Finding(
        id="capacity_exhausted",
        key=key_of("capacity_exhausted", backlog),
        confidence=confidence,
        summary=summary,
        subject=scene.subject(load.workflow_id, queue=backlog.name),
        evidence=present(
            *flow_evidence(backlog),
            Evidence(
                f"All {backlog.slots} slots are in use; {load.name} holds {number(load.mean_active)} on average",
                "slots",
                backlog.slots,
            ),
            Evidence(
                f"Its runs take {duration(seconds)}"
                + (
                    f", against {duration(load.usual_seconds)} usually"
                    if load.usual_seconds and load.representative
                    else ""
                )
                + ": no service that it calls has slowed down",
                "run_seconds",
                seconds,
                "seconds",
            )
            if seconds
            else None,
            Evidence(f"There were {usual_workers} workers before, and {workers} now", "workers_lost", lost)
            if lost
            else None,
        ),
        do=present(
            f"Bring back the lost {'worker' if lost == 1 else 'workers'}, and find out why."
            if lost
            else None,
            f"It drains by itself in {duration(drain)}; act only if that is too long." if drain else None,
            *more_workers(scene, backlog),
        ),
        avoid=("A larger database pool does not help: the time is not spent there.", ORDER),
        confirm=() if confidence == "high" else present(more_evidence(scene, load.workflow_id)),
    )
