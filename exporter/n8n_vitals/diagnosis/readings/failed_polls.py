"""n8n stores a failed poll as a failed execution. Nothing ran, so only the triggers' checks may see it."""

from collections.abc import Mapping
from dataclasses import replace

from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, PayloadsReading, Workflow


def without_failed_polls(sample: Sample, workflows: Mapping[str, Workflow]) -> Sample:
    """A listener can store such an error too, for a message that it has lost. That stays a failure."""

    def polls(workflow_id: str) -> bool:
        workflow = workflows.get(workflow_id)
        return workflow is not None and any(trigger.kind == "poller" for trigger in workflow.triggers or ())

    def is_run(execution: Execution) -> bool:
        return not (execution.is_trigger_error and polls(execution.workflow_id))

    match reading := sample.reading:
        case ExecutionsReading():
            failed = {t.workflow_id: t.trigger_errors for t in reading.tallies if t.trigger_errors}
            failed = {workflow_id: count for workflow_id, count in failed.items() if polls(workflow_id)}
            if not failed:
                return sample
            tallies = tuple(
                replace(t, failed=max(0, t.failed - t.trigger_errors), trigger_errors=0)
                if t.workflow_id in failed
                else t
                for t in reading.tallies
            )
            created, finished = (
                max(0, reading.created - sum(failed.values())),
                filter(is_run, reading.finished),
            )
            return replace(
                sample, reading=replace(reading, created=created, tallies=tallies, finished=tuple(finished))
            )
        case PayloadsReading() if not all(is_run(trace.execution) for trace in reading.traces):
            traces = tuple(trace for trace in reading.traces if is_run(trace.execution))
            return replace(sample, reading=replace(reading, traces=traces))
    return sample
