"""Workflows that fail more often than usual, for a reason that is not a service's outage or rate limit."""

from collections import Counter
from collections.abc import Iterable, Iterator

from n8n_vitals.diagnosis.evidence.failures import Failures
from n8n_vitals.diagnosis.findings import alerts, service_wording
from n8n_vitals.diagnosis.findings.advice import more_evidence, recent_edit, timeout_evidence
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    Trouble,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import with_losses
from n8n_vitals.diagnosis.findings.past_timeout import past_timeout
from n8n_vitals.diagnosis.findings.service_wording import failing_services
from n8n_vitals.model.report import Evidence, Finding

_NO_RUNNER = (
    "runner",
    "no task runner takes its code",
    "Start a task runner for each n8n process that runs executions, and check that it reaches that process.",
)
_TIMEOUT = (
    "timeout",
    "it runs into its timeout",
    "Find out why that node takes so long before you raise the timeout.",
)
REASONS: dict[str, tuple[str | None, str, str]] = {
    "credentials": (
        "credentials",
        "the service rejects its credentials",
        "Open the node's credential in n8n and test it. Renew the key or reconnect the account, and check "
        "its permissions at the service.",
    ),
    "encryption_key": (
        "encryption_key",
        "its credentials cannot be decrypted",
        "Give every n8n process the same N8N_ENCRYPTION_KEY: the one that the credentials were saved with.",
    ),
    "missing_node": (
        None,
        "n8n lacks one of its node types",
        "Install the node's package again, or take the type out of NODES_EXCLUDE, and restart n8n.",
    ),
    "missing_file": (
        None,
        "n8n cannot reach a file that it stored",
        "Check that n8n's folder for binary data is on a lasting volume, and that nothing else cleans it.",
    ),
    "data_tables_full": (
        None,
        "the data tables were at their cap",
        "Make room in the data tables, or raise N8N_DATA_TABLES_MAX_SIZE_BYTES.",
    ),
    "task_runner": _NO_RUNNER,
    "runner_wait": _NO_RUNNER,
    "runner_timeout": (
        "runner",
        "its code runs past the task runner's time limit",
        "Look for an endless loop in the code. If it needs the time, raise N8N_RUNNERS_TASK_TIMEOUT.",
    ),
    "runner_died": (
        "runner",
        "the task runner dies while it runs the code",
        "Give the node fewer items at a time, or the runner more memory with N8N_RUNNERS_MAX_OLD_SPACE_SIZE.",
    ),
    "timeout": _TIMEOUT,
    "execution_timeout": _TIMEOUT,
    "out_of_memory": (
        "out_of_memory",
        "it runs out of memory",
        "Give it fewer items at a time, or give n8n more memory.",
    ),
    "database": (
        "database",
        "n8n's own database queries fail",
        "Read the logs of n8n and of the database.",
    ),
}
"""By kind of error: the finding's reason, its words, and what to do."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    own = (failures for failures in context.rising_failures if not failures.service)
    keys = set()
    for failures in sorted(
        (*failing_services(context, "workflow_failing"), *own), key=lambda f: -f.change.bad
    ):
        finding = with_losses(context, _finding(context, failures), failures)
        keys.add(finding.key)
        yield _detection(finding, failures.change.workflows, failures.change.ended_at)
    # A rise in a workflow's stored failures says more.
    yield from (_detection(finding, (), None) for finding in past_timeout(context) if finding.key not in keys)


def _detection(finding: Finding, workflow_ids: Iterable[str], last_bad_at: float | None) -> Detection:
    trouble: Trouble = "gave_up" if finding.reason in ("runner", "timeout") else "failure"
    return Detection(
        finding,
        last_bad_at=last_bad_at,
        trouble=None if finding.reason == "credentials" else trouble,
        scope=Scope(workflow_ids=frozenset({*workflow_ids, finding.subject.get("workflow_id", "")})),
    )


def _finding(context: DiagnosisContext, failures: Failures) -> Finding:
    change, subject = failures.change, failures.service or failures.workflow_id
    key = f"workflow_failing:{subject}" if subject else "workflow_failing"
    error = "credentials" if failures.service else failures.error
    examples = [example for example in failures.examples if example.error == error] or failures.examples
    run = service_wording.typical(context, key, examples) if examples else None
    workflow_id = run.workflow_id if run else failures.workflow_id or ""
    places = Counter(
        (example.node, example.code) for example in examples if example.workflow_id == workflow_id
    )
    node, code = places.most_common(1)[0][0] if places else (None, None)
    reason, words, step = REASONS.get(error or "", (None, None, None))
    many = len(change.workflows) > 1
    if failures.service and run:
        service = service_wording.service_name(run.host, node, set())
        summary = f"{service} rejects the credentials of {service_wording.callers(context, change, run)}"
    elif many:
        summary = f"Runs of {len(change.workflows)} workflows have begun to fail" + (
            f": in most, {words}" if words else ""
        )
    else:
        summary = (
            f"{context.name_of(workflow_id)} is failing"
            + (f" at the node {node}" if node else "")
            + (f": {words}" if words else "")
        )
    traced = any(example.execution_id for example in examples)
    # Without a kind of error in common, only their number says that several workflows share a cause.
    is_sure = (failures.test.succeeded >= 5 or change.bad == change.runs) and not (
        many and error in (None, "node")
    )
    return Finding(
        id="workflow_failing",
        key=key,
        reason=reason,
        confidence="high" if is_sure else "medium",
        since=change.since,
        summary=summary,
        subject=context.subject(workflow_id, node=node, host=run.host if run else None),
        evidence=present(
            service_wording.failure_ratio(
                failures, "were rejected" if failures.service else "failed", "failed_ratio"
            ),
            Evidence(f"The node's call is answered with {code}", "code") if code else None,
            timeout_evidence(context, workflow_id) if reason == "timeout" else None,
            service_wording.credential(context, run) if run and failures.service else None,
            service_wording.other_workflows(context, change, run) if run else None,
            recent_edit(context, workflow_id, change.since),
            service_wording.evidence_age(context, change),
        ),
        do=present(
            step,
            "When many workflows fail at once, look at what they share: a changed n8n process, an upgrade, "
            "or a sub-workflow."
            if many and not step
            else None,
            "Open a failed execution in n8n to read its error."
            + ("" if step or many else " Check whether the workflow or its input has changed."),
        ),
        avoid=(
            "Do not add workers for this: the runs would fail there too.",
            "Do not retry before the cause is fixed: a new run repeats the steps that worked.",
        ),
        confirm=() if traced else present(more_evidence(context, workflow_id)),
        execution_ids=tuple(example.execution_id for example in examples[-20:] if example.execution_id),
    )


FINDING = FindingType(
    id="workflow_failing",
    when="More runs fail than usual, and no service's outage or rate limit explains it. Three failures in a "
    "row are enough for a workflow that does not usually fail. Workflows that begin to fail in the same "
    "way, or "
    "whose credentials one service rejects, share one finding. On n8n 1.x, three runs that go on past their "
    "timeout count too.",
    detect=detect,
    alert=alerts.WORKFLOW_TROUBLE,
)
