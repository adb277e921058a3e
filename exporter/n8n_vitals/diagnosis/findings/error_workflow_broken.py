"""Workflows whose error workflow cannot run, or does not. One finding for each error workflow."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.baselines.work import can_run
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    need,
    present,
)
from n8n_vitals.diagnosis.findings.harm import NAMES_SHOWN, harming
from n8n_vitals.model.readings.executions import ErrorWorkflowFault, Workflow
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted

MAX_FINDINGS = 20
MAX_HARMS = 500


@dataclass(frozen=True, slots=True)
class _Case:
    reason: str
    words: str
    """What is wrong with the error workflow."""
    step: str


_ALLOW = "Allow the call under “This workflow can be called by”, in the settings of the error workflow"
_CASES: dict[ErrorWorkflowFault, _Case] = {
    "missing": _Case(
        "missing",
        "does not exist",
        "Choose another error workflow in the settings of each workflow. An import or a restore from another "
        "n8n keeps the old id.",
    ),
    "unpublished": _Case(
        "unpublished",
        "is not published",
        "Publish the error workflow. If it is archived, unarchive it first.",
    ),
    "archived": _Case("unpublished", "is archived", "Unarchive the error workflow, and publish it."),
    "no_error_trigger": _Case(
        "not_running",
        "has no Error Trigger",
        "Add an Error Trigger to the error workflow and publish it, or choose another error workflow.",
    ),
    "caller_not_allowed": _Case("not_running", "does not allow the call", f"{_ALLOW}."),
    "other_project": _Case(
        "not_running",
        "takes calls only from its own project",
        f"{_ALLOW}, or move it to the callers' project.",
    ),
}
_FAILING = _Case(
    "not_running", "fails itself", "Open the error workflow's latest execution in n8n to read its error."
)
_NOT_STARTED = _Case(
    "not_running",
    "is not started",
    "Search the logs of every n8n process for “Error Workflow”. n8n says there why it did not start it.",
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need(context.workflows or None, "No workflow is known")
    groups = defaultdict(list)
    for workflow in context.workflows.values():
        if workflow.error_workflow_id and can_run(context, workflow):
            groups[workflow.error_workflow_id].append(workflow)
    found = [it for key, callers in groups.items() if (it := _detection(context, key, callers))]
    yield from sorted(found, key=lambda it: -len(it.finding.harms))[:MAX_FINDINGS]
    gaps = [gap.name for sample in context.window.samples("workflows")[-1:] for gap in sample.gaps]
    if not found:
        need("workflow_entity" not in gaps or None, "The workflows' settings or nodes cannot be read")


def _detection(context: DiagnosisContext, key: str, callers: list[Workflow]) -> Detection | None:
    by_fault = defaultdict(list)
    for workflow in callers:
        if workflow.error_workflow_fault:
            by_fault[workflow.error_workflow_fault].append(workflow)
    if by_fault:
        fault = max(by_fault, key=lambda fault: len(by_fault[fault]))
        finding = _finding(context, key, by_fault[fault], _CASES[fault], None)
        if fault == "other_project":
            check = (
                "If the error workflow has no such setting of its own, n8n's default applies. If you changed "
                "that, give n8n-vitals N8N_WORKFLOW_CALLER_POLICY_DEFAULT_OPTION too."
            )
            finding = replace(finding, confirm=(check,))
        # For each call that it refuses, n8n stores a failed run of the error workflow.
        refuses = fault in ("caller_not_allowed", "other_project")
        return Detection(
            finding,
            linger_seconds=0,
            leads_to=frozenset({"failure"} if refuses else ()),
            scope=Scope(workflow_ids=frozenset({key})),
        )
    runs = context.baselines.error_runs.get(key)
    if runs and runs.is_not_started(context.now):
        text = f"{counted(runs.unanswered, 'run')} failed, and no run of the error workflow followed"
        case, evidence = _NOT_STARTED, Evidence(text, "unreported_failures", runs.unanswered)
    elif runs and runs.is_failing(context.now):
        text = f"The last {counted(runs.failed, 'run')} of the error workflow failed"
        case, evidence = _FAILING, Evidence(text, "unreported_failures", runs.failed)
    else:
        return None
    return Detection(
        replace(_finding(context, key, callers, case, evidence), since=runs.since),
        linger_seconds=0,
        last_bad_at=runs.last_bad_at,
        trouble="failure",
        scope=Scope(workflow_ids=frozenset({key})),
    )


def _finding(
    context: DiagnosisContext, key: str, callers: list[Workflow], case: _Case, seen: Evidence | None
) -> Finding:
    handler, many = context.workflows.get(key), len(callers) > 1
    name = handler.name if handler and handler.name else f"with the id {key}"
    whose = f"{len(callers):,} workflows" if many else context.name_of(callers[0].id)
    names = ", ".join(context.name_of(workflow.id) for workflow in callers[:NAMES_SHOWN])
    more = f" and {len(callers) - NAMES_SHOWN:,} more" if len(callers) > NAMES_SHOWN else ""
    finding = Finding(
        id="error_workflow_broken",
        key=f"error_workflow_broken:{key}",
        reason=case.reason,
        summary=f"Failures of {whose} reach nobody: {'their' if many else 'its'} error workflow "
        f"{name} {case.words}",
        subject=context.subject(callers[0].id, error_workflow_id=key),
        evidence=present(
            seen,
            Evidence(f"It is the error workflow of {names}{more}", "other_workflows", len(callers) - 1)
            if many
            else Evidence(f"The settings of {whose} name the error workflow {key}", "error_workflow"),
        ),
        do=(
            case.step,
            "Look through the failed executions of these workflows. n8n does not report them later.",
        ),
        avoid=("Do not test it with a manual run. Only a failed production run starts an error workflow.",),
    )
    return harming(finding, (workflow.id for workflow in callers[:MAX_HARMS]))


FINDING = FindingType(
    id="error_workflow_broken",
    when="A published workflow names an [error workflow](workflows.md#error-workflows) that does not exist, "
    "is not published, has no Error Trigger or refuses the call. Or that one fails, or is not started.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.WORKFLOW_TROUBLE,
)
