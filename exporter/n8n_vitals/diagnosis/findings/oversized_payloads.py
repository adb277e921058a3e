"""A workflow stores very large payloads."""

from collections.abc import Iterator
from itertools import pairwise

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import FindingType, need, need_executions
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.executions import PayloadsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import size


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    need(context.window.latest(PayloadsReading, context.now), "Payload sizes are not being read")
    for workflow_id, baseline in context.baselines.workflows.items():
        if baseline.large_payloads_running < 2 or not context.saves_successes(workflow_id):
            continue
        starts = baseline.rhythm.starts_at
        gap = max((later - earlier for earlier, later in pairwise(starts[-3:])), default=0.0)
        if not starts or context.now - starts[-1] > max(75.0, 1.5 * gap):
            continue
        name, stored = context.name_of(workflow_id), baseline.payload_bytes
        finding = Finding(
            id="oversized_payloads",
            key=f"oversized_payloads:{workflow_id}",
            summary=f"{name} stores up to {size(stored)} a run",
            subject=context.subject(workflow_id),
            evidence=(
                Evidence(
                    f"n8n saves every node's output, which came to {size(stored)} before compression",
                    "payload_bytes",
                    stored,
                    "bytes",
                ),
            ),
            do=(
                f"Stop saving the successful executions of {name}, in its settings.",
                "Drop the fields that it does not need at the first node, and pass files by reference.",
            ),
            avoid=("A higher concurrency holds more of these in one worker's memory at once.",),
        )
        yield Detection(finding, weight=stored)


FINDING = FindingType(
    id="oversized_payloads",
    title="A workflow stores very large payloads",
    stage="database",
    when="A workflow keeps storing 1 MB or more a run.",
    detect=detect,
    alert=alerts.STORAGE_RUNNING_OUT,
)
