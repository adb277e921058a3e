"""Hands the baselines of durations to history, for the workflows whose baseline may have moved."""

from collections.abc import Iterable, Iterator

from n8n_vitals.diagnosis.baselines.changes import FIRST_RUNS
from n8n_vitals.diagnosis.baselines.usual import Baselines, WorkflowBaseline, name_and_type
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import BackfillReading, ExecutionsReading, PayloadsReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.usual import Usual, UsualNode


def usuals(baselines: Baselines, samples: Iterable[Sample], report: Report) -> dict[str, Usual]:
    ids = {*_timed(samples), *(load.workflow_id for load in report.workflows)}
    return {id: _usual(baselines.workflows[id]) for id in ids if id in baselines.workflows}


def _timed(samples: Iterable[Sample]) -> Iterator[str]:
    for sample in samples:
        match sample.reading:
            case ExecutionsReading(finished=finished, run_times=run_times):
                yield from (run.workflow_id for run in finished)
                yield from (run.workflow_id for run in run_times)
            case PayloadsReading(traces=traces):
                yield from (trace.execution.workflow_id for trace in traces)
            case BackfillReading(workflows=pasts):
                yield from (past.workflow_id for past in pasts)


def _usual(baseline: WorkflowBaseline) -> Usual:
    run = baseline.usual
    nodes = (
        UsualNode(
            name_and_type(key)[0],
            round(node.usual.mean_seconds, 3),
            round(node.items, 2),
            round(node.runs, 2) or None,
        )
        for key, node in sorted(baseline.nodes.items())
        if node.usual.count >= FIRST_RUNS
    )
    return Usual(
        round(run.mean_seconds, 3) if run.count >= FIRST_RUNS else None, tuple(nodes), round(run.count)
    )
