"""A discrete-event model of n8n in queue mode. It knows nothing of readings or of the diagnosis."""

import heapq
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate, count
from random import Random
from typing import NamedTuple

import simpy

from tests.simulation.system import Node, Workflow

# Round trips to PostgreSQL. With 40 ms each, a real main took 8 calls a second on a pool of 2, and a real
# worker took 0.26 s from `startedAt` to the first node.
TRIPS_TO_ENQUEUE, TRIPS_TO_LOAD, TRIPS_TO_START, TRIPS_TO_SAVE = 6, 6, 6, 8
REFUSE_AFTER_SECONDS = 5.0
"""Main answers 503 once its own ping has waited this long for a connection."""

REFUSAL_SECONDS = 0.02
SHUTDOWN_SECONDS = 30.0
RESTART_SECONDS = 15.0
STALLED_SECONDS = 75.0
"""Until a dead worker's locks have run out and another worker has noticed."""


class Error(NamedTuple):
    kind: str
    code: str | None = None


SERVER_ERROR, OWN_ERROR, RATE_LIMIT = Error("server", "503"), Error("own"), Error("rate_limit", "429")
TIMED_OUT = Error("network", "ECONNABORTED")


class NodeRun(NamedTuple):
    node: Node
    seconds: float
    error: Error | None = None
    pause_seconds: float = 0.0
    items: int | None = None
    """Where they are not the run's."""


@dataclass(slots=True, eq=False)
class Run:
    workflow: Workflow
    items: int
    id: int = 0
    created: float = 0.0
    enqueued: float | None = None
    taken: float | None = None
    started: float | None = None
    stopped: float | None = None
    startup_seconds: float | None = None
    status: str = "new"
    worker: "Worker | None" = None
    process: simpy.Process | None = None
    nodes: list[NodeRun] = field(default_factory=list)
    called_by_n8n: bool = False
    affected: bool = False
    """A fault failed or slowed it. Only the judge may read this."""

    @property
    def saved(self):
        return self.status != "success" or self.workflow.saves_successes


class Pool:
    """A process's database connections, first come first served."""

    def __init__(self, size, round_trip_seconds):
        self.free_at = [0.0] * size
        self.round_trip_seconds = round_trip_seconds

    def use(self, now, trips):
        """Seconds until the statements are done."""
        done = max(now, self.free_at[0]) + trips * self.round_trip_seconds
        heapq.heapreplace(self.free_at, done)
        return done - now


@dataclass(slots=True, eq=False)
class Worker:
    number: int
    pool: Pool
    started: float
    died: float | None = None
    leak: tuple[float, float] = (0.0, 0.0)
    """Since when, and how many bytes a second."""
    active: int = 0
    loop_free_at: float = 0.0
    """Until when its event loop is taken."""
    fails_jobs: bool = False
    runner: simpy.Resource | None = None


@dataclass
class Service:
    """What a fault can change about a host."""

    slowdown: float = 1.0
    lanes: simpy.Resource | None = None
    """The calls that it serves at a time. The rest wait their turn."""
    admits: int | None = None
    """It answers 429 beyond this many calls at once."""
    error: Error = SERVER_ERROR
    error_ratio: float = 0.0
    errors_only_for: str | None = None
    """The id of the one workflow whose path gives the errors."""
    answers_again: simpy.Event | None = None
    """While this is set, calls hang."""
    in_progress: int = 0

    def error_ratio_for(self, workflow):
        return self.error_ratio if self.errors_only_for in (None, workflow.id) else 0.0


@dataclass(eq=False)
class Traffic:
    """Poisson arrivals."""

    rates: dict[str, float]
    """By workflow id."""
    rhythm: Callable | None = None
    """The share of those rates that arrives at a given time."""
    stopped: bool = False

    def stop(self):
        self.stopped = True


class N8n:
    def __init__(self, system, seed, start, one_stream=False):
        self.system = system
        self.env = simpy.Environment(start)
        self.random = Random(f"model {seed}")
        self._seed, self._one_stream = seed, one_stream
        self.traffic = []
        self.workflows = {workflow.id: workflow for workflow in system.workflows}
        self.edits = 0
        self.services = defaultdict(Service)
        if system.limit:
            self.limit(*system.limit)
        self.slow_code = {}
        """By workflow id: how many times as long its Code nodes wait."""
        self.broken = {}
        """By workflow id: the share of runs that its first node fails."""
        self.main_pool = Pool(system.pool_size, system.round_trip_seconds)
        self.workers = []
        self.dead_workers = []
        self.stuck_schedules = set()
        self.waiting = {True: deque(), False: deque()}
        """By whether the caller waits. Those jobs go first."""
        self.active = {}
        self.open = {}
        self.finished = []
        """Since the last sample."""
        self.created = self.enqueued = self.departed = self.refused = self.missed = 0
        self._worker_numbers = count(1)
        self.restarting = False
        self.scale_to(system.workers)

    def scale_to(self, workers):
        self.fleet = workers
        """The workers that run, or that will once a restart is over."""
        if not self.restarting:
            self._run_workers(workers)

    def restart(self, seconds):
        """Every worker stops, and as many start that much later."""

        def start():
            self.restarting = False
            self._run_workers(self.fleet)

        self.restarting = True
        self._run_workers(0)
        self.after(seconds, start)

    def _run_workers(self, workers):
        """A worker that is taken away may finish its jobs for a while. The rest go back to the queue."""
        if leaving := self.workers[workers:]:
            del self.workers[workers:]
            self.after(SHUTDOWN_SECONDS, lambda: self._requeue(leaving))
        while len(self.workers) < workers:
            pool = Pool(self.system.pool_size, self.system.round_trip_seconds)
            self.workers.append(Worker(next(self._worker_numbers), pool, self.env.now))
            if self.system.runner_tasks:
                self.workers[-1].runner = simpy.Resource(self.env, self.system.runner_tasks)
        self._dispatch()

    def crash(self, worker):
        """Another takes its place. Its jobs stay active until n8n fails them as stalled."""
        worker.died = self.env.now
        self.workers.remove(worker)
        self.dead_workers.append(worker)
        runs = self._interrupt([worker])

        def stall():
            for run in runs:
                run.status, run.stopped, run.affected, run.nodes = "error", self.env.now, True, []
                self.finished.append(self.open.pop(run.id))
                self._depart(run)

        self.after(STALLED_SECONDS, stall)
        self.after(RESTART_SECONDS, lambda: self.scale_to(len(self.workers) + 1))

    def edit(self, workflow):
        """With the same version, it is the workflow's input that has changed, and not its definition."""
        before = self.workflows.get(workflow.id)
        self.edits += before is None or workflow.version != before.version
        self.workflows = self.workflows | {workflow.id: workflow}

    def limit(self, host, calls_at_once):
        self.services[host].lanes = calls_at_once and simpy.Resource(self.env, calls_at_once)

    def after(self, seconds, action):
        self.env.timeout(seconds).callbacks.append(lambda _: action())

    def _stream(self, name):
        """Arrivals draw from streams of their own, so that they are the same whatever the fleet does."""
        return self.random if self._one_stream else Random(f"{name} {self._seed}")

    def add_traffic(self, rates, rhythm=None):
        ids, bounds = list(rates), list(accumulate(rates.values()))
        traffic, random, env = Traffic(rates, rhythm), self._stream(f"traffic {len(self.traffic)}"), self.env
        self.traffic.append(traffic)

        def arrivals():
            while True:
                yield env.timeout(random.expovariate(bounds[-1]))
                if traffic.stopped:
                    return
                if rhythm is None or random.random() < rhythm(env.now):
                    self.trigger(ids[bisect(bounds, random.random() * bounds[-1])], random)

        if ids:
            env.process(arrivals())
        return traffic

    def trigger(self, workflow_id, random=None, by_n8n=False):
        """Returns the seconds until main answers the call."""
        now, pool = self.env.now, self.main_pool
        workflow = self.workflows[workflow_id]
        if workflow.mode == "webhook" and pool.free_at[0] - now > REFUSE_AFTER_SECONDS:
            self.refused += 1
            return 0.0
        run = Run(workflow, workflow.draw_items(random or self.random), called_by_n8n=by_n8n)
        # Only on 2.x does the wait for a connection fall between the row and the job.
        if self.system.n8n_major > 1:
            self._create(run)
        seconds = pool.use(now, TRIPS_TO_ENQUEUE)
        self.after(seconds, lambda: self._enqueue(run))
        return seconds

    def start_traffic(self):
        random = self._stream("schedules")

        def on_schedule(workflow):
            while True:
                yield self.env.timeout(workflow.next_due(self.env.now) - self.env.now)
                if workflow.id in self.stuck_schedules:
                    self.missed += 1
                    continue
                for place in range(workflow.batch):
                    self.after(0.02 * place, lambda: self.trigger(workflow.id, random))

        system = self.system
        rates = {w.id: w.per_second for w in system.workflows if w.per_second and not w.period_seconds}
        self.add_traffic(rates, rhythm=system.rhythm)
        for workflow in system.workflows:
            if workflow.period_seconds:
                self.env.process(on_schedule(workflow))

    def _create(self, run):
        self.created += 1
        run.id, run.created = self.created + 1_000_000, self.env.now
        self.open[run.id] = run

    def _enqueue(self, run):
        if not run.id:
            self._create(run)
        self.enqueued += 1
        run.enqueued = self.env.now
        self.waiting[run.workflow.caller_waits].append(run)
        self._dispatch()

    def _interrupt(self, workers):
        runs = [run for run in self.active.values() if run.worker in workers and not run.stopped]
        for run in runs:
            run.process.interrupt()
            run.process.defused = True
        return runs

    def _requeue(self, workers):
        for run in reversed(self._interrupt(workers)):
            del self.active[run.id]
            run.status, run.taken, run.started, run.nodes = "new", None, None, []
            self.waiting[run.workflow.caller_waits].appendleft(run)
        self._dispatch()

    def _dispatch(self):
        while queue := self.waiting[True] or self.waiting[False]:
            # Redis serves blocked workers in turn.
            worker = next((w for w in self.workers if w.active < self.system.concurrency), None)
            if worker is None:
                return
            self.workers.remove(worker)
            self.workers.append(worker)
            run = queue.popleft()
            run.taken, run.worker = self.env.now, worker
            worker.active += 1
            self.active[run.id] = run
            run.process = self.env.process(self._process(run, worker))

    def _process(self, run, worker):
        env = self.env
        yield env.timeout(self._database(worker, TRIPS_TO_LOAD))
        if worker.fails_jobs:
            run.affected, run.status = True, "error"
        else:
            run.started, run.status = env.now, "running"
            run.startup_seconds = self._database(worker, TRIPS_TO_START) + self.random.expovariate(200)
            yield env.timeout(run.startup_seconds)
            run.status = yield from self._nodes(run, worker)
        run.stopped = env.now
        self.finished.append(self.open.pop(run.id))
        yield env.timeout(self._database(worker, TRIPS_TO_SAVE))
        self._depart(run)

    def _depart(self, run):
        del self.active[run.id]
        run.worker.active -= 1
        self.departed += 1
        self._dispatch()

    def _database(self, worker, trips):
        now = self.env.now
        return max(worker.pool.use(now, trips), worker.loop_free_at - now)

    def _nodes(self, run, worker):
        broken = self.broken.get(run.workflow.id)
        for node in run.workflow.nodes:
            if broken and self.random.random() < broken:
                run.affected = True
                run.nodes.append(NodeRun(node, 0.002, OWN_ERROR))
                return "error"
            broken = None
            if node.triggers:
                yield from self._call_webhook(run, node)
                continue
            done = yield from (self._call if node.host else self._compute)(run, node, worker)
            run.nodes.append(done)
            if done.error and not node.continues:
                return "error"
        return "success"

    def _call_webhook(self, run, node):
        """Each new run has its row before main answers, and so before this node ends."""
        env, began = self.env, self.env.now
        calls = int(node.calls) + (self.random.random() < node.calls % 1)
        for _ in range(calls):
            each_way = node.draw_seconds(self.random, 1) / 2
            yield env.timeout(each_way)
            yield env.timeout(self.trigger(node.triggers, by_n8n=True) + each_way)
        if calls:
            run.nodes.append(NodeRun(node, env.now - began, items=calls))

    def _compute(self, run, node, worker):
        seconds, wait = node.draw_seconds(self.random, run.items), 0.0
        if node.blocks:
            wait = max(0.0, worker.loop_free_at - self.env.now)
            worker.loop_free_at = self.env.now + wait + seconds
            # A node's clock starts when it has the event loop, so the wait shows in what came before.
            if run.nodes:
                run.nodes[-1] = run.nodes[-1]._replace(seconds=run.nodes[-1].seconds + wait)
            else:
                run.startup_seconds += wait
        elif run.workflow.id in self.slow_code:
            seconds *= self.slow_code[run.workflow.id]
            run.affected = True
        if worker.runner is None or node.blocks:
            yield self.env.timeout(wait + seconds)
        else:
            asked = self.env.now
            with worker.runner.request() as place:
                yield place
                yield self.env.timeout(seconds)
            seconds = self.env.now - asked
        return NodeRun(node, seconds, OWN_ERROR if self.random.random() < node.error_ratio else None)

    def _call(self, run, node, worker):
        env, began = self.env, self.env.now
        for attempt in range(node.tries):
            if attempt:
                yield env.timeout(node.pause_seconds)
            error, by_fault = yield from self._request(run, node, self.services[node.host])
            if worker.loop_free_at > env.now:
                yield env.timeout(worker.loop_free_at - env.now)
            if error is None:
                return NodeRun(node, env.now - began)
        run.affected |= by_fault
        return NodeRun(node, env.now - began, error, (node.tries - 1) * node.pause_seconds)

    def _request(self, run, node, service):
        """The error, if any, and whether a fault caused it."""
        env, random = self.env, self.random
        full = service.admits is not None and service.in_progress >= service.admits
        if full or (service.error_ratio and random.random() < service.error_ratio_for(run.workflow)):
            yield env.timeout(REFUSAL_SECONDS)
            return RATE_LIMIT if full else service.error, True
        seconds = node.draw_seconds(random, run.items) * self.system.service_pace(env.now) * service.slowdown
        run.affected |= service.slowdown > 1 or service.answers_again is not None
        service.in_progress += 1
        try:
            if service.answers_again is not None:
                yield service.answers_again
            if node.timeout_seconds and seconds > node.timeout_seconds * run.items:
                yield env.timeout(node.timeout_seconds * run.items)
                return TIMED_OUT, True
            if service.lanes is None:
                yield env.timeout(seconds)
            else:
                with service.lanes.request() as lane:
                    run.affected |= not lane.triggered
                    yield lane
                    yield env.timeout(seconds)
        finally:
            service.in_progress -= 1
        return SERVER_ERROR if random.random() < node.error_ratio else None, False
