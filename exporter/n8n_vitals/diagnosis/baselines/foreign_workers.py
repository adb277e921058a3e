"""Failures that only some of the workers cause, because their settings differ from the others'."""

from dataclasses import dataclass, field

from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import PayloadsReading, Trace

CATEGORIES = ("execution_not_found", "encryption_key")
MAX_KEPT = 20
FORGOTTEN_SECONDS = 24 * 3600

GOOD_RUNS_A_WORKER = 8
"""One bad worker among N takes none of 8 × N runs with a chance of about 1 in 3,000."""


@dataclass(slots=True)
class Failures:
    first_at: float
    last_at: float
    count: int = 0
    execution_ids: list[int] = field(default_factory=list)
    nodes: list[tuple[str, str]] = field(default_factory=list)
    """The workflows and nodes that failed, where a node did."""
    good_between: int = 0
    """Runs that would have failed in the same way on such a worker, between the first and last failure."""
    good_since: int = 0

    def would_show_in(self, trace: Trace) -> bool:
        ran = [(trace.execution.workflow_id, node.name) for node in trace.nodes if not node.error_kind]
        return any(node in self.nodes for node in ran) if self.nodes else bool(trace.nodes)


@dataclass(slots=True)
class ForeignWorkerLog:
    failures: dict[str, Failures] = field(default_factory=dict)
    """By error category."""

    def observe(self, sample: Sample, workers: int) -> None:
        if not isinstance(sample.reading, PayloadsReading):
            return
        # Manual runs may stay on main, and a sub-workflow stays on its parent's worker.
        jobs = [t for t in sample.reading.traces if t.execution.mode not in ("manual", "integrated")]
        for trace in sorted(jobs, key=lambda trace: trace.execution.id):
            if trace.error in CATEGORIES:
                self._failed(
                    self.failures.setdefault(trace.error, Failures(sample.at, sample.at)), trace, sample.at
                )
            for category, failures in self.failures.items():
                failures.good_since += trace.error != category and failures.would_show_in(trace)
        self.failures = {
            category: failures
            for category, failures in self.failures.items()
            if failures.good_since < GOOD_RUNS_A_WORKER * max(2, workers)
            and sample.at - failures.last_at < FORGOTTEN_SECONDS
        }

    def _failed(self, failures: Failures, trace: Trace, at: float) -> None:
        failures.last_at = at
        failures.count += 1
        failures.good_between += failures.good_since
        failures.good_since = 0
        failures.execution_ids = [*failures.execution_ids, trace.execution.id][-MAX_KEPT:]
        if trace.error == "encryption_key":
            failed = [(trace.execution.workflow_id, node.name) for node in trace.nodes if node.failed]
            failures.nodes = list(dict.fromkeys([*failures.nodes, *failed]))[-MAX_KEPT:]
