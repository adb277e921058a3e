"""Days of a simulated n8n, watched through the real diagnosis and store, with what truly happened."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from operator import attrgetter
from random import Random
from typing import NamedTuple

from n8n_vitals.diagnosis.assessor import Assessor
from n8n_vitals.history.changes import ChangeDetector
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.store import Store
from n8n_vitals.history.writer import Tick
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import Past, PayloadsReading
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from n8n_vitals.model.report import Finding
from n8n_vitals.model.run_log import gaps_between
from n8n_vitals.model.snapshot import HistoryHealth
from n8n_vitals.model.timeline import NodeTimeline, NotFetched, Timeline
from n8n_vitals.outputs.publisher import Publisher
from tests.simulation import caps
from tests.simulation.model import N8n
from tests.simulation.readings import PAYLOAD_BYTES, Collectors
from tests.simulation.rows import execution_of, trace_of
from tests.simulation.system import DAY, HOUR, MONDAY, Node, System, Workflow

INTERVAL_SECONDS = 60
KEPT_DAYS = 14
PRUNED_AFTER_SECONDS = DAY
ROWS_A_READING, FAILURES_A_READING = 1000, 20

ERP, CRM = "erp.example.com", "crm.example.com"
SYSTEM = System(
    (
        Workflow("orders", 1 / 50, (Node("Book", 0.6, ERP, error_ratio=0.03),)),
        Workflow("stock", 1 / 120, (Node("Count", 1.0, ERP), Node("Sum", 0.3, error_ratio=0.03))),
        Workflow("invoices", 1 / 90, (Node("Look up", 6.0, CRM, tries=3), Node("Render", 4.0))),
        Workflow("pings", 1 / 80, (Node("Ping", 0.4, ERP, error_ratio=0.04),), saves_successes=False),
        Workflow("export", 0, (Node("Dump", 20.0, "files.example.com"),)).scheduled(HOUR, 600),
    ),
    workers=2,
    concurrency=5,
    night_ratio=0.5,
)


class Sighting(NamedTuple):
    """One tick: the queue as it truly was, and what was said of it."""

    at: float
    waiting: int
    active: int
    findings: tuple[Finding, ...]


@dataclass
class Episode:
    kind: str
    start: float
    end: float


class Fortnight:
    """It is also what the dashboard reads."""

    is_replay, silences, name = False, None, ""

    def __init__(self, seed, days, folder):
        self.random, self._seed, self._folder = Random(f"fortnight {seed}"), seed, folder
        self.n8n = N8n(SYSTEM, seed, MONDAY)
        self.first_start = MONDAY + 6 * HOUR + self.random.randrange(3600)
        self.end = self.first_start + days * DAY
        self.runs, self.sightings, self.watched, self.episodes = [], [], [], []
        """The runs are in the order in which they ended."""
        self.edited_at = {}
        self._by_id, self._store, self._outages = {}, None, []
        self.n8n.start_traffic()
        self._stage()

    def _stage(self):
        """Everything happens once in any day and a half, in an order that the seed chooses."""
        kinds = ["overload", "slowdown", "errors", "edit", "restart", "crash", "absence"]
        at = self.first_start + HOUR
        while at < self.end - 3 * HOUR:
            self.random.shuffle(kinds)
            for kind in kinds:
                at += self.random.uniform(2.8, 4) * HOUR
                if at < self.end - 3 * HOUR:
                    self.episodes.append(Episode(kind, at, at + getattr(self, f"_{kind}")(at)))

    def _at(self, at, action):
        self.n8n.after(at - MONDAY, action)

    def _overload(self, at):
        seconds, rate = self.random.uniform(900, 1500), self.random.uniform(1.3, 1.6)
        self._at(at, lambda: self.n8n.after(seconds, self.n8n.add_traffic({"invoices": rate}).stop))
        return seconds

    def _for_a_while(self, at, host, name, value):
        service, seconds = self.n8n.services[host], self.random.uniform(0.5, 1.5) * HOUR
        usual = getattr(service, name)
        self._at(at, lambda: setattr(service, name, value))
        self._at(at + seconds, lambda: setattr(service, name, usual))
        return seconds

    def _slowdown(self, at):
        return self._for_a_while(at, ERP, "slowdown", self.random.uniform(10, 50))

    def _errors(self, at):
        return self._for_a_while(at, self.random.choice((ERP, CRM)), "error_ratio", 0.85)

    def _edit(self, at):
        def edit():
            old = self.n8n.workflows["stock"]
            count = replace(
                old.nodes[0], seconds=5.0 if old.version % 2 else 1.0, name=f"Count {old.version}"
            )
            self.n8n.edit(replace(old, nodes=(count, *old.nodes[1:]), version=old.version + 1))
            self.edited_at.setdefault("stock", []).append(at)

        self._at(at, edit)
        return 0

    def _away(self, at, seconds, cleanly):
        self._outages.append((at, seconds, cleanly))
        return seconds

    def _restart(self, at):
        return self._away(at, self.random.randrange(5, 120), True)

    def _crash(self, at):
        return self._away(at, self.random.randrange(600, 3600), False)

    def _absence(self, at):
        return self._away(at, self.random.randrange(3600, 8000), True)

    def play(self):
        """Yields after each tick. Ticks fall on whole seconds, which is all that pages tell of a time."""
        self._run_until(self.first_start)
        self._start()
        while self.now() < self.end:
            if self._outages and self.now() >= self._outages[0][0]:
                _, seconds, cleanly = self._outages.pop(0)
                self._stop(cleanly)
                self._run_until(self.now() + seconds)
                self._start()
            else:
                self._tick(self._run_until(self.now() + INTERVAL_SECONDS + self.random.randint(-3, 3)))
            yield
        self._stop(cleanly=True)

    def _run_until(self, at):
        self.n8n.env.run(at)
        finished, self.n8n.finished = self.n8n.finished, []
        self.runs += finished
        self._by_id |= {run.id: run for run in finished}
        return finished

    def _start(self):
        now = self.now()
        self._store = Store(self._folder, KEPT_DAYS, INTERVAL_SECONDS)
        handover = self._store.handover()
        self._assessor = Assessor(SYSTEM.deployment(INTERVAL_SECONDS), handover.memory)
        self._incidents = IncidentTracker(now, handover.open_incidents)
        self._changes = ChangeDetector(handover.last)
        self._collectors = Collectors(self.n8n, f"{self._seed} {now}")
        self._collectors._pasts = [self._past_of(id) for id in self.n8n.workflows]
        self._gaps = gaps_between(handover.counted, max(MONDAY, now - PRUNED_AFTER_SECONDS), now)
        self._unread = []
        self.watched.append((now, now))
        self._tick([])

    def _stop(self, cleanly):
        if cleanly:
            self._store.close(self._assessor.memory())
        else:
            self._store._use_memory()

    def _past_of(self, workflow_id):
        now = self.now()
        runs = [r for r in self.between(now - PRUNED_AFTER_SECONDS, now, workflow_id) if r.saved]
        return Past(
            workflow_id,
            tuple(trace_of(run, now) for run in runs[:: len(runs) // caps.TRACES + 1]),
            tuple(run.started for run in runs[-caps.RECENT_STARTS :]),
            tuple(sorted({int(run.started // HOUR) for run in runs})),
        )

    def _tick(self, finished):
        now, n8n = self.now(), self.n8n
        samples = self._collectors.read(finished)
        traces = next(s.reading.traces for s in samples if isinstance(s.reading, PayloadsReading))
        read = {trace.execution.id for trace in traces}
        self._unread += [run for run in finished if run.status == "error" and run.id not in read]
        samples = (*samples, Sample("stored_runs", "postgres", now, 0.005, self._stored_runs()))
        self._snapshot = snapshot = self._assessor.assess(samples, now)
        incidents, _ = self._incidents.update(snapshot.report)
        memory = self._assessor.memory() if self._outages and self._outages[0][0] < now + 300 else None
        self._store.write(Tick(snapshot, samples, incidents, tuple(self._changes.update(snapshot)), memory))
        self._publication = None
        self.watched[-1] = self.watched[-1][0], now
        waiting = sum(map(len, n8n.waiting.values()))
        self.sightings.append(Sighting(now, waiting, len(n8n.active), snapshot.report.findings))

    def _stored_runs(self):
        now, stretch = self.now(), None
        failures, self._unread = self._unread[:FAILURES_A_READING], self._unread[FAILURES_A_READING:]
        if self._gaps:
            since, until = self._gaps.pop(0)
            runs = [run for run in self.between(since, until) if run.saved]
            if len(runs) > ROWS_A_READING:
                self._gaps.insert(0, (since, since := int(runs[-ROWS_A_READING].stopped)))
                runs = [run for run in runs if run.stopped > since]
            rows = tuple(execution_of(run, now) for run in reversed(runs))
            stretch = StoredStretch(since, until, rows, (PAYLOAD_BYTES,) * len(rows))
            self._unread += [run for run in runs if run.status == "error"]
        traces = tuple(trace_of(run, now) for run in failures)
        return StoredRunsReading(stretch, traces, catching_up=bool(self._gaps or self._unread))

    @property
    def is_caught_up(self):
        return not self._gaps

    def between(self, start, end, workflow_id=None):
        """The runs that ended after one time and up to another."""
        first, last = (bisect_right(self.runs, at, key=attrgetter("stopped")) for at in (start, end))
        return [run for run in self.runs[first:last] if workflow_id in (None, run.workflow.id)]

    def countable(self, start, end, workflow_id=None):
        """Without the successes that n8n did not save while nobody watched."""
        return [
            run
            for run in self.between(start, end, workflow_id)
            if run.saved or any(since < run.stopped <= until for since, until in self.watched)
        ]

    def seen_between(self, start, end):
        return [it for it in self.sightings if start <= it.at <= end]

    @property
    def history(self):
        return self._store.reader

    def now(self):
        return self.n8n.env.now

    def latest(self):
        self._publication = self._publication or Publisher("").publish(self._snapshot, HistoryHealth())
        return self._publication

    def fetch_execution(self, execution_id):
        run, now = self._by_id.get(execution_id), self.now()
        if run is None or not run.saved or now - run.stopped > PRUNED_AFTER_SECONDS:
            return NotFetched("missing", "n8n has no such execution.")
        at, nodes = run.started + run.startup_seconds, []
        for done in run.nodes:
            nodes.append(NodeTimeline(done.node.name, ((at, done.seconds),)))
            at += done.seconds
        return Timeline(trace_of(run, now), tuple(nodes))
