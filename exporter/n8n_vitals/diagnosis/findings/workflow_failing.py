"""A workflow is failing."""

import math
from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.backlog_growing import more_evidence
from n8n_vitals.diagnosis.findings.base import (
    FindingType,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, percent

FAILURES = 5

JUMP = 0.3
"""Above the usual failure ratio. A few requests for things that do not exist stay under it."""

REASONS = {
    "encryption_key": (
        "its credentials cannot be decrypted",
        "Give every n8n process the same N8N_ENCRYPTION_KEY: the one that the credentials were saved with.",
    ),
    "task_runner": (
        "no task runner takes its code",
        "Start a task runner beside each worker, and check that it can reach the worker's broker.",
    ),
    "out_of_memory": ("it runs out of memory", "Give it fewer items at a time, or the workers more memory."),
    "timeout": (
        "it runs into the execution timeout",
        "Find the node that takes the time before raising the limit.",
    ),
    "database": ("n8n's own queries fail", "Read the workers' logs and PostgreSQL's."),
}


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    succeeded, failed, seconds = context.outcomes(40)
    lately = context.outcomes(100)[1]
    for workflow_id in +lately:
        usual, key = context.baselines.of(workflow_id), f"workflow_failing:{workflow_id}"
        known = usual.succeeded + usual.failed
        usual_ratio = usual.failed / known if known >= 5 else None
        count, runs = failed[workflow_id], failed[workflow_id] + succeeded[workflow_id]
        base = usual_ratio or 0.0
        ease = 0.5 if context.open_finding(key) else 1.0
        chance = runs * base + 3 * math.sqrt(runs * max(base, 0.05) * (1 - base))
        least = FAILURES if usual_ratio is not None else 2 * FAILURES
        jumped = count >= ease * max(least, chance) and count >= runs * (base + ease * JUMP)
        streak = usual.failures_running >= least and base < 0.5 and usual.succeeded >= 3
        if not jumped and not streak:
            continue
        if not jumped:
            count = runs = usual.failures_running
        traces = [trace for _, trace in context.traces.get(workflow_id, [])[-30:] if trace.error]
        nodes = Counter((node.name, node.code) for trace in traces for node in trace.nodes if node.failed)
        node, code = nodes.most_common(1)[0][0] if nodes else (None, None)
        category = Counter(trace.error for trace in traces).most_common(1)[0][0] if traces else None
        reason, step = REASONS.get(category or "", (None, None))
        name = context.name_of(workflow_id)
        span = f"in the last {duration(seconds)}" if jumped else "in a row"
        finding = Finding(
            id="workflow_failing",
            key=key,
            confidence="high" if usual_ratio is not None else "medium",
            summary=f"{name} is failing"
            + (f" at {node}" if node else "")
            + (f": {reason}" if reason else ""),
            subject=context.subject(workflow_id, node=node),
            evidence=present(
                Evidence(
                    f"{count} of {runs} runs failed {span}"
                    + (f", against {percent(usual_ratio)} usually" if usual_ratio is not None else ""),
                    "failed_ratio",
                    count / runs,
                    "ratio",
                ),
                Evidence(f"The node's call is answered with {code}", "code") if code else None,
            ),
            do=present(
                step,
                "Check the credential that the node uses." if code in ("401", "403") else None,
                "Open a failed execution in n8n for the message, and see whether the workflow or its "
                "input changed.",
            ),
            avoid=(
                "More workers only fail faster, and retrying before the mend repeats the steps that worked.",
            ),
            confirm=() if traces else present(more_evidence(context, workflow_id)),
            execution_ids=tuple(trace.execution.id for trace in traces[-20:]),
        )
        yield Detection(finding, weight=count, confirm_seconds=9)


FINDING = FindingType(
    id="workflow_failing",
    title="A workflow is failing",
    stage="workers",
    when="A workflow's failure ratio is 30 points above its usual one, or five runs in a row failed, "
    "and no service explains it.",
    detect=detect,
    alert=alerts.WORKFLOW_TROUBLE,
)
