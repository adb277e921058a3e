"""Sub-workflows fan out without limit."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    SLOWED,
    Detection,
    DiagnosisContext,
    FindingType,
    need_backlogs,
    need_executions,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.model.report import Evidence, Finding

FANOUT_FACTOR = 3

FANOUT_AT_LEAST = 20


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need_executions(context)
    slots = sum(backlog.slots or 0 for backlog in need_backlogs(context))
    # Rows that a dead worker left `running` are not a fan-out, so only workflows still at work count.
    succeeded, failed, _ = context.outcomes(60)
    young = {
        run.workflow_id for run in reading.open if run.mode == "integrated" and (run.age_seconds or 0) < 3600
    }
    running: Counter[str] = Counter()
    for entry in reading.open_counts:
        alive = entry.workflow_id in young or succeeded[entry.workflow_id] or failed[entry.workflow_id]
        if entry.status == "running" and entry.mode == "integrated" and alive:
            running[entry.workflow_id] += entry.count
    limit = max(FANOUT_AT_LEAST, FANOUT_FACTOR * (slots or 30))
    if running.total() < limit * (0.7 if context.open_finding("fanout_unbounded") else 1):
        return
    child, count = running.most_common(1)[0]
    parents = [
        w.name
        for w in context.workflows.values()
        if any(s.target_workflow_id == child for s in w.steps or ())
    ]
    caller = " or ".join(parents[:3]) or "the workflow that starts them"
    finding = Finding(
        id="fanout_unbounded",
        summary=f"{count} sub-workflow runs of {context.name_of(child)} are going at once, outside the slots",
        subject=context.subject(child),
        evidence=(
            Evidence(
                f"{running.total()} sub-workflows are running"
                + (f", against {slots} slots" if slots else ""),
                "running_subworkflows",
                running.total(),
            ),
        ),
        do=(
            f"In {caller}, turn on Wait For Sub-Workflow Completion, or send the items in batches with a "
            "loop.",
        ),
        avoid=(
            "Do not count on the concurrency setting to limit them. Sub-workflows run inside their parent's "
            "process, and take no slot.",
        ),
    )
    finding = harming(finding, running)
    yield Detection(finding, confirm_seconds=9, trouble="slow_runs", leads_to=SLOWED | {"shortage"})


FINDING = FindingType(
    id="fanout_unbounded",
    when="Running sub-workflows are three times the slots, and at least 20.",
    detect=detect,
    alert=alerts.WORKFLOW_TROUBLE,
)
