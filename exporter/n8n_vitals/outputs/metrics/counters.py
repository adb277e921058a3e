"""The counters: they start at zero with the process, and only ever add the readings' increments."""

from collections import Counter, defaultdict

from n8n_vitals.model.readings import Reading, Sample
from n8n_vitals.model.readings.executions import ExecutionsReading, PayloadsReading
from n8n_vitals.model.readings.queue import QueueReading, RedisReading
from n8n_vitals.model.running_totals import Increment, RunningTotals, increments
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.metrics.catalogue import OTHER
from n8n_vitals.outputs.metrics.model_use import ModelCounters
from n8n_vitals.outputs.metrics.processes import ProcessMetrics

SHOWN_WORKFLOWS = 100
RESERVED_WORKFLOWS = 10
"""Further places, for workflows that turn up in a finding after the others are taken."""
IDLE_SECONDS = 25 * 3600
"""A workflow gives up its place after this long without a run: a little more than a nightly one waits."""


class Counters:
    def __init__(self) -> None:
        self.totals = Counter[tuple[str, ...]]()
        """By the metric's name and its label values."""
        self.workflows: dict[str, RunningTotals] = {}
        """Those shown singly, and OTHER once any other has done something."""
        self.models = ModelCounters()
        self.processes = ProcessMetrics()
        self._last_success: dict[str, float] = {}
        self._open_runs: int | None = None

    def add(self, samples: tuple[Sample, ...], snapshot: Snapshot) -> None:
        for sample in samples:
            self._add_totals(sample.reading, snapshot.deployment.mode)
        self.processes.add(samples, snapshot)
        added = [step for sample in samples for step in increments(sample.reading, snapshot.deployment)]
        self._last_success.update(
            (step.tally.workflow_id, step.tally.last_success_at)
            for step in added
            if step.tally.last_success_at
        )
        if 0 < len(snapshot.workflows.workflows) < len(self._last_success):
            existing = snapshot.workflow_names()
            self._last_success = {id: at for id, at in self._last_success.items() if id in existing}
        self._choose_workflows(added, snapshot)
        for step in added:
            account = self.workflows.get(step.tally.workflow_id)
            if account is None and step.activity:
                account = self.workflows.setdefault(OTHER, RunningTotals())
            if account is not None:
                account.add(step, snapshot.report.sampled_at)
        for sample in samples:
            if isinstance(sample.reading, PayloadsReading):
                self.models.add(sample.reading, self.workflows)

    def _add_totals(self, reading: Reading | None, mode: str) -> None:
        totals = self.totals
        if isinstance(reading, QueueReading):
            for queue in reading.queues:
                totals["queue_arrivals_total", queue.name] += queue.arrived
                totals["queue_departures_total", queue.name] += queue.departed
        elif isinstance(reading, RedisReading):
            totals["redis_evicted_keys_total",] += reading.evicted or 0
            totals["redis_refused_writes_total",] += reading.refused_writes or 0
        elif isinstance(reading, PayloadsReading):
            totals["payloads_total", "read"] += len(reading.traces)
            for result in ("too_large", "undecodable", "stored_elsewhere"):
                totals["payloads_total", result] += getattr(reading, result)
        elif isinstance(reading, ExecutionsReading):
            totals["executions_created_total",] += reading.created
            totals["executions_interrupted_total", "crashed"] += sum(t.crashed for t in reading.tallies)
            totals["executions_interrupted_total", "canceled"] += sum(t.canceled for t in reading.tallies)
            if mode == "regular":
                self._add_regular_flow(reading)

    def _add_regular_flow(self, reading: ExecutionsReading) -> None:
        """Without a queue, what arrived and is no longer open has departed."""
        open_runs = sum(count.count for count in reading.open_counts if count.status in ("new", "running"))
        if self._open_runs is None or not reading.elapsed_seconds:
            self._open_runs = open_runs
        departed = max(0, self._open_runs + reading.created - open_runs)
        self._open_runs += reading.created - departed
        self.totals["queue_arrivals_total", "regular"] += reading.created
        self.totals["queue_departures_total", "regular"] += departed

    def _choose_workflows(self, added: list[Increment], snapshot: Snapshot) -> None:
        """A workflow's series start at zero when it gets a place. What it did before stays in OTHER."""
        activity = defaultdict[str, float](float)
        for step in added:
            activity[step.tally.workflow_id] += step.activity
        named = [id for finding in snapshot.report.findings if (id := finding.subject.get("workflow_id"))]
        busy = sorted((id for id in activity if activity[id]), key=activity.__getitem__, reverse=True)

        idle_since = snapshot.report.sampled_at - IDLE_SECONDS
        needed = {OTHER, *named, *busy}
        spare = [
            id for id, it in self.workflows.items() if id not in needed and (it.changed_at or 0) < idle_since
        ]
        spare.sort(key=lambda id: self._last_success.get(id, 0), reverse=True)
        for id in named:
            self._admit(id, SHOWN_WORKFLOWS + RESERVED_WORKFLOWS, spare)
        for id in busy:
            self._admit(id, SHOWN_WORKFLOWS, spare)

        # A series that is there at zero lets increase() see a workflow's very first failure.
        if len(self.workflows) < SHOWN_WORKFLOWS:
            waiting = [w.id for w in snapshot.workflows.workflows if w.active or w.id in self._last_success]
            for id in sorted(waiting, key=lambda id: self._last_success.get(id, 0), reverse=True):
                self._admit(id, SHOWN_WORKFLOWS, [])

    def _admit(self, workflow_id: str, places: int, spare: list[str]) -> None:
        if workflow_id in self.workflows:
            return
        if len(self.workflows) - (OTHER in self.workflows) >= places:
            if not spare:
                return
            del self.workflows[spare.pop()]
        self.workflows[workflow_id] = RunningTotals(last_success_at=self._last_success.get(workflow_id))
