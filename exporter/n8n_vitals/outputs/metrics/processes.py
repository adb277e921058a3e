"""The metrics of single n8n processes, their restarts, and the next due times of schedules."""

from collections import Counter, deque
from collections.abc import Mapping

from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.connections import ProbesReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.running_totals import RunningTotals
from n8n_vitals.model.schedules import next_due_at
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.metrics.exposition import Exposition

MAX_PROBES = 30
LAG_SPAN_SECONDS = 60.0
"""Our reads reset n8n's own maximum. We keep it for as long as Prometheus's default scrape interval."""


class ProcessMetrics:
    def __init__(self) -> None:
        self._restarts = Counter[str]()
        self._lags: deque[tuple[float, str, float]] = deque()
        self._next_due: dict[str, tuple[object, float | None]] = {}
        """By workflow, with what it was worked out from."""

    def add(self, samples: tuple[Sample, ...], snapshot: Snapshot) -> None:
        self._restarts.update(snapshot.report.restarts)
        for sample in samples:
            if isinstance(sample.reading, ProbesReading):
                self._lags.extend(
                    (sample.at, probe.address, probe.event_loop_max_lag_seconds)
                    for probe in sample.reading.probes[:MAX_PROBES]
                    if probe.event_loop_max_lag_seconds is not None
                )
        while self._lags and abs(snapshot.report.sampled_at - self._lags[0][0]) > LAG_SPAN_SECONDS:
            self._lags.popleft()

    def write(self, out: Exposition, snapshot: Snapshot, shown: Mapping[str, RunningTotals]) -> None:
        regular = snapshot.deployment.mode == "regular"
        if snapshot.reading(ExecutionsReading) if regular else snapshot.reading(FleetReading):
            for role in ("main",) if regular else ("main", "webhook", "worker"):
                out.set("process_restarts_total", self._restarts[role], role)
        if reading := snapshot.reading(ProbesReading):
            self._write_probes(out, reading)
        if snapshot.reading(ExecutionsReading):
            self._write_due_times(out, snapshot, shown)

    def _write_probes(self, out: Exposition, reading: ProbesReading) -> None:
        for probe in reading.probes[:MAX_PROBES]:
            address = probe.address
            out.set("process_up", probe.alive, address)
            out.set("process_ready", probe.ready, address)
            out.set("process_pool_pending_requests", probe.pool_pending, address)
            out.set("process_response_seconds", probe.response_seconds, address)
            out.set("process_heap_bytes", probe.heap_bytes, address)
            out.set("process_memory_bytes", probe.resident_bytes, address)
            out.set("process_cpu_ratio", probe.cpu_ratio, address)
            out.set("process_event_loop_lag_seconds", probe.event_loop_lag_seconds, address)
            worst = max((lag for _, where, lag in self._lags if where == address), default=None)
            out.set("process_event_loop_max_lag_seconds", worst, address)

    def _write_due_times(
        self, out: Exposition, snapshot: Snapshot, shown: Mapping[str, RunningTotals]
    ) -> None:
        now, known, self._next_due = snapshot.report.sampled_at, self._next_due, {}
        for workflow in snapshot.workflows.workflows:
            if not workflow.schedules or workflow.id not in shown:
                continue
            zone, last_at = (
                workflow.timezone or snapshot.deployment.timezone,
                shown[workflow.id].last_success_at,
            )
            basis = (workflow.schedules, zone, last_at)
            old_basis, due_at = known.get(workflow.id, (None, None))
            if old_basis != basis or (due_at is not None and due_at <= now):
                due_at = next_due_at(workflow.schedules, zone, now, last_at)
            self._next_due[workflow.id] = (basis, due_at)
            out.set("workflow_next_due_timestamp_seconds", due_at, workflow.id)
