"""A process that does not belong: an extra main, or a worker with another database, key, nodes or files."""

import re
from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.foreign_workers import MISSING_NODE, Failures
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    need,
    need_queue_mode,
    present,
)
from n8n_vitals.diagnosis.findings.harm import NAMES_SHOWN, harming
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted

OVERLAP_SECONDS = 45.0
"""In a rolling deploy the new main starts before the old one stops, which n8n allows 30 s for."""

_NOT_MORE_WORKERS = (
    "Do not add workers to make up for it. That worker would go on taking its share of the jobs."
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    failures = context.logs.foreign_workers.failures
    lost, undecrypted = failures.get("execution_not_found"), failures.get("encryption_key")
    if lost and lost.count >= 2:
        yield Detection(
            _other_database(lost),
            linger_seconds=0,
            last_bad_at=lost.last_at,
            leads_to=frozenset({"failure", "disconnection", "loss", "refusal"}),
        )
    # If the same node never works, the credential is at fault and not one worker.
    if undecrypted and undecrypted.count >= 2 and undecrypted.nodes and undecrypted.good_between:
        yield Detection(
            _other_key(undecrypted),
            linger_seconds=0,
            last_bad_at=undecrypted.last_at,
            leads_to=frozenset({"failure"}),
        )
    for kind, seen in failures.items():
        if kind.startswith(MISSING_NODE):
            yield _of_workflows(_missing_node(context, kind.removeprefix(MISSING_NODE), seen), seen)
        elif kind == "missing_file" and seen.count >= 2:
            yield _of_workflows(_missing_files(context, seen), seen)
    fleet = need(context.fleet, "n8n's processes cannot be counted")
    if fleet.leaders is not None and fleet.leaders > 1:
        # On 1.x a main that starts marks the executions of the others as crashed.
        yield Detection(
            _extra_mains(fleet.leaders, context.n8n_version or ""),
            confirm_seconds=OVERLAP_SECONDS,
            linger_seconds=5,
            leads_to=frozenset({"duplication", "loss"} if context.is_1x else {"duplication"}),
        )


def _of_workflows(finding: Finding, failures: Failures) -> Detection:
    return Detection(
        harming(finding, failures.workflows),
        linger_seconds=0,
        last_bad_at=failures.last_at,
        leads_to=frozenset({"failure"}),
        scope=Scope(workflow_ids=frozenset(failures.workflows)),
    )


def _names(context: DiagnosisContext, failures: Failures) -> str:
    names = sorted(map(context.name_of, failures.workflows))
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def _share_evidence(failures: Failures, how: str, others: str) -> tuple[Evidence, ...]:
    failed = Evidence(f"{counted(failures.count, 'execution')} failed {how}", "failed", failures.count)
    if not failures.good_between:
        return (failed,)
    text = f"Between those failures, {counted(failures.good_between, 'execution')} {others}"
    return failed, Evidence(text, "succeeded_between", failures.good_between)


def _other_database(failures: Failures) -> Finding:
    return Finding(
        id="fleet_mismatch",
        key="fleet_mismatch:database",
        reason="database",
        severity="critical",
        since=failures.first_at,
        summary="A worker on this queue uses another database, and fails every job that it takes",
        subject={"role": "worker"},
        evidence=_share_evidence(
            failures, "because the worker could not find them in its database", "ran on other workers"
        ),
        do=(
            'Find the worker whose log says "Worker failed to find data for execution", and stop it.',
            "If it belongs to this n8n, give it main's DB_TYPE and DB_POSTGRESDB_* settings. If it belongs "
            "to another, give that n8n a Redis or a QUEUE_BULL_PREFIX of its own.",
            "The failed executions never started, so it is safe to send their input again.",
        ),
        avoid=(_NOT_MORE_WORKERS,),
        execution_ids=tuple(failures.execution_ids),
    )


def _other_key(failures: Failures) -> Finding:
    return Finding(
        id="fleet_mismatch",
        key="fleet_mismatch:encryption_key",
        reason="encryption_key",
        severity="critical",
        since=failures.first_at,
        summary="A worker has another encryption key, and fails every execution that needs a credential",
        subject={"role": "worker"},
        evidence=_share_evidence(
            failures, "because a credential could not be decrypted", "ran the same nodes without trouble"
        ),
        do=(
            'Find the worker whose log says "Credentials could not be decrypted", and stop it.',
            "Give it main's N8N_ENCRYPTION_KEY. If it saved another key in a .n8n/config of its own, rename "
            "that file. Leave main's file alone: it may hold the only copy of the right key.",
        ),
        avoid=(
            "Do not save the credentials again, and do not change main's key. The credentials are intact.",
            _NOT_MORE_WORKERS,
        ),
        execution_ids=tuple(failures.execution_ids),
    )


def _missing_node(context: DiagnosisContext, node_type: str, failures: Failures) -> Finding:
    """n8n's own words leave no doubt, but one failure may be of a worker that was still installing it."""
    package = node_type.rpartition(".")[0]
    is_built_in = package in ("", "n8n-nodes-base", "@n8n/n8n-nodes-langchain")
    what = f"version {failures.version:g} of the node type" if failures.version else "the node type"
    if is_built_in:
        step = "Run the same n8n release on every process, with the same NODES_EXCLUDE and NODES_INCLUDE."
    elif package == "CUSTOM":
        step = "Give every worker main's custom nodes: its .n8n/custom folder, and N8N_CUSTOM_EXTENSIONS."
    else:
        step = (
            "Install the same version of the node's package on every worker: share main's .n8n/nodes folder, "
            "put it in the image, or set N8N_REINSTALL_MISSING_PACKAGES=true."
        )
    words = "is not available in version" if failures.version else "Unrecognized node type"
    return Finding(
        id="fleet_mismatch",
        key=f"fleet_mismatch:{MISSING_NODE}{node_type}",
        reason="missing_node",
        severity="critical" if failures.count >= 2 else "warning",
        since=failures.first_at,
        summary=f"A worker lacks {what} {node_type}, and fails every run of {_names(context, failures)} "
        "that it takes",
        subject={"role": "worker", "type": node_type},
        evidence=present(
            *_share_evidence(failures, "because the type could not be loaded", "ran on workers that have it"),
            Evidence("No run has worked since the first failure, so every worker may lack it", "none_worked")
            if failures.count >= 4 and not failures.good_between + failures.good_since
            else None,
        ),
        do=(
            f'Find the workers whose log says "{words}". Stop them, if others are left.',
            f"{step} Then restart them.",
            "Retry the failed executions. Those that called a sub-workflow have run up to that call."
            if failures.nodes
            else "The failed executions ran no node, so it is safe to send their input again.",
        ),
        avoid=("Do not edit the workflows or remove the node. They are intact.", _NOT_MORE_WORKERS),
        execution_ids=tuple(failures.execution_ids),
    )


def _missing_files(context: DiagnosisContext, failures: Failures) -> Finding:
    mode = "default" if context.is_1x else "database"
    how = f"to read a file, in {_names(context, failures)}"
    return Finding(
        id="fleet_mismatch",
        key="fleet_mismatch:binary_storage",
        reason="binary_storage",
        severity="critical",
        since=failures.first_at,
        summary="A worker cannot reach the binary files that another n8n process has stored",
        subject={"role": "worker"},
        evidence=_share_evidence(failures, how, "ran the same nodes without trouble"),
        do=(
            "Give main, the webhook processes and every worker the same N8N_DEFAULT_BINARY_DATA_MODE, and "
            f"restart them. The value {mode} keeps files in PostgreSQL, where all of them can reach them.",
            "To stay with filesystem, mount one shared volume as the storage folder of every process. With "
            "S3, give all of them the same bucket.",
            "Send the files of the failed executions again, unless the workers can now reach the old folder.",
        ),
        avoid=(
            "Do not edit the workflows, or remove main's volume: it may hold the only copy of the files.",
            _NOT_MORE_WORKERS,
        ),
        execution_ids=tuple(failures.execution_ids),
    )


def _extra_mains(leaders: int, version: str) -> Finding:
    # During 2.x, n8n began to drop the second run of one due time. 2.40 is known to do so.
    release = tuple(int(part) for part in re.findall(r"\d{1,6}", version))
    if release >= (2, 40):
        doubled, schedules = "polling and listening trigger", "n8n drops a Schedule Trigger's second run."
    elif release[:1] == (1,):
        doubled, schedules = "schedule and trigger", "Check scheduled workflows too."
    else:
        doubled, schedules = "polling and listening trigger", "Before n8n 2.40, schedules may run twice too."
    return Finding(
        id="fleet_mismatch",
        key="fleet_mismatch:extra_mains",
        reason="extra_mains",
        summary=f"{leaders} mains are running without multi-main, so each of them runs every {doubled}",
        subject={"role": "main"},
        evidence=(
            Evidence(f"{leaders} mains are connected, and each acts as the leader", "leaders", leaders),
        ),
        do=(
            "Find the extra main. It is usually a container that was meant to be a worker, and lacks the "
            "command: worker.",
            f"Check whether workflows that poll or listen have run twice since it started. {schedules}",
        ),
        avoid=("Do not run several mains for capacity. That needs n8n's licensed multi-main setup.",),
    )


FINDING = FindingType(
    id="fleet_mismatch",
    when="Two executions were not found by the worker that took them, or credentials can be decrypted by "
    "only some workers, or a worker lacks a node type, or two executions could not reach a stored file, or "
    "several mains have run for 45 s without multi-main.",
    detect=detect,
    alert=alerts.FLEET_MISMATCH,
)
