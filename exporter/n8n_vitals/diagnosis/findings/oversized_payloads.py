"""One workflow keeps saving executions of a megabyte or more, which strains the disk and the workers."""

from collections.abc import Iterator
from itertools import pairwise

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need, need_executions
from n8n_vitals.diagnosis.findings.harm import harming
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
        stored = baseline.payload_bytes
        yield Detection(harming(_finding(context, workflow_id, stored), [workflow_id]))


def _finding(context: DiagnosisContext, workflow_id: str, stored: float) -> Finding:
    name = context.name_of(workflow_id)
    return Finding(
        id="oversized_payloads",
        key=f"oversized_payloads:{workflow_id}",
        summary=f"{name} stores up to {size(stored)} for each execution",
        subject=context.subject(workflow_id),
        evidence=(
            Evidence(
                f"n8n saves the output of every node, which added up to {size(stored)} before compression",
                "payload_bytes",
                stored,
                "bytes",
            ),
        ),
        do=(
            f"In the settings of {name}, stop saving successful production executions.",
            "Remove the fields that the workflow does not need right after the node that fetches them. Pass "
            "files as binary data or as links, not as text.",
        ),
        avoid=("Do not raise the concurrency. Each running execution holds all of its data in memory.",),
    )


FINDING = FindingType(
    id="oversized_payloads",
    when="A workflow repeatedly stores 1 MB or more for one execution.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.STORAGE_RUNNING_OUT,
)
