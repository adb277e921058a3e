"""A process that does not belong: a worker with another database or encryption key, or an extra main."""

import re
from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.foreign_workers import Failures
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need, need_queue_mode
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted

OVERLAP_SECONDS = 45.0
"""In a rolling deploy the new main starts before the old one stops, which n8n allows 30 s for."""

_NOT_MORE_WORKERS = (
    "Do not add workers to make up for it. That worker would go on taking its share of the jobs."
)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_queue_mode(context)
    fleet = need(context.fleet, "n8n's processes cannot be counted")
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
    if fleet.leaders is not None and fleet.leaders > 1:
        # On 1.x a main that starts marks the executions of the others as crashed.
        yield Detection(
            _extra_mains(fleet.leaders, context.n8n_version or ""),
            confirm_seconds=OVERLAP_SECONDS,
            linger_seconds=5,
            leads_to=frozenset({"loss"} if context.is_1x else ()),
        )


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
    "only some workers, or several mains have run for 45 s without multi-main.",
    detect=detect,
    alert=alerts.FLEET_MISMATCH,
)
