"""Services that throttle or fail the calls that workflows make."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from n8n_vitals.diagnosis.baselines import node_key
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.load import Load, latest
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    FindingType,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.services import (
    MORE_CALLS,
    Trouble,
    calls_own_instance,
    ease_off,
    service_key,
    service_name,
    slot_share_of,
    slowdown,
    trouble_of,
    with_levers,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.readings.executions import NodeTrace, PayloadsReading, Trace
from n8n_vitals.model.report import Evidence, Finding

TIMEOUT_CODES = frozenset({"ETIMEDOUT", "ECONNABORTED", "ESOCKETTIMEDOUT"})

ERROR_RATIOS: dict[Trouble, float] = {"throttling": 0.1, "failing": 0.2}


@dataclass(frozen=True, slots=True)
class Errors:
    """One node's recent calls to one host."""

    load: Load
    calls: list[tuple[Trace, NodeTrace]]
    runs: int
    """The workflow's runs that these stand for: more than were traced, if only failures are saved."""

    def of(self, trouble: Trouble) -> list[tuple[Trace, NodeTrace]]:
        return [call for call in self.calls if trouble_of(call[1].code) == trouble]


def _errors(context: DiagnosisContext) -> Iterator[Errors]:
    need_executions(context)
    if context.window.latest(PayloadsReading, context.now) is None:
        raise CannotJudge("Error codes are in the payloads, which are not being read")
    succeeded, failed, _ = context.outcomes(30)
    for load in context.loads:
        timed = context.traces.get(load.workflow_id, [])
        last_error_at = max((at for at, t in timed if any(trouble_of(n.code) for n in t.nodes)), default=None)
        if last_error_at is None or context.now - last_error_at > 90:
            continue
        traces = latest(timed, context.now, 30, 8)
        unseen = 0.0
        if not any(trace.execution.status == "success" for trace in traces):
            if succeeded[load.workflow_id] and context.now - last_error_at > 30:
                continue
            unseen = succeeded[load.workflow_id] / max(1, failed[load.workflow_id]) * len(traces)
        calls = [(trace, node) for trace in traces for node in trace.nodes if node.kind == "call"]
        for name, host in {(node.name, node.host) for _, node in calls if trouble_of(node.code)}:
            own = [call for call in calls if call[1].name == name and call[1].host in (host, None)]
            if not calls_own_instance(context, load.workflow_id, name):
                yield Errors(load, own, len(own) + round(unseen))


def downstream_throttling(context: DiagnosisContext) -> Iterator[Detection]:
    return with_levers(
        context, list(present(*(_refusing(context, e, "throttling") for e in _errors(context))))
    )


def downstream_failing(context: DiagnosisContext) -> Iterator[Detection]:
    return with_levers(context, list(present(*(_refusing(context, e, "failing") for e in _errors(context)))))


def _refusing(context: DiagnosisContext, errors: Errors, trouble: Trouble) -> Detection | None:
    load, bad = errors.load, errors.of(trouble)
    if not bad:
        return None
    node = bad[-1][1]
    key = service_key(f"downstream_{trouble}", node.host, load.workflow_id, node.name)
    share = len(bad) / errors.runs
    at_least, least_share = (
        (1, ERROR_RATIOS[trouble] / 2) if context.open_finding(key) else (3, ERROR_RATIOS[trouble])
    )
    if len(bad) < at_least or share < least_share:
        return None
    codes = Counter(call.code or "" for _, call in bad)
    if codes.keys() <= TIMEOUT_CODES and (context.responsiveness.delay_seconds or 0) > node.seconds / 3:
        return None  # The worker's own event loop let the timeout run out.
    code = codes.most_common(1)[0][0]
    lost = [trace.execution.id for trace, call in bad if call.failed]
    service = service_name(node.host, node.name)
    measured = next((n for n in load.nodes if n.key == node_key(node)), None)
    slot_share = load.share_of(measured.seconds_per_run) if measured else 0.0
    verb = "is rejecting" if trouble == "throttling" else "is failing"
    outcome = "ended in" if lost else "went on past"
    finding = Finding(
        id=f"downstream_{trouble}",
        key=key,
        severity="critical" if len(lost) >= max(5, 0.2 * errors.runs) else "warning",
        confidence="high" if len(bad) >= 5 else "medium",
        summary=f"{service} {verb} calls from {load.name}",
        subject=context.subject(load.workflow_id, node=node.name, host=node.host),
        evidence=present(
            Evidence(
                f"{len(bad)} of {errors.runs} recent runs {outcome} {'HTTP ' * code.isdigit()}{code} at "
                f"{node.name}",
                "throttled_ratio" if trouble == "throttling" else "failed_ratio",
                share,
                "ratio",
            ),
            None
            if lost
            else Evidence("The node continues on error, so n8n counts them as successes", "hidden", 1),
            slowdown(measured) if measured and measured.slower else None,
            slot_share_of(node.name, slot_share) if context.backlogged else None,
        ),
        do=ease_off(context, load, node.host, node.name, trouble)
        if trouble == "throttling"
        else (
            f"Check {node.host or 'that service'} and the path to it, and tell its owner.",
            f"Once it is back, retry the failed executions of {load.name} a few at a time.",
        ),
        avoid=(MORE_CALLS, "Quick retries multiply the calls, and each one keeps its slot while it waits."),
        execution_ids=tuple(lost[-20:] or [trace.execution.id for trace, _ in bad[-20:]]),
    )
    return Detection(finding, "downstream", slot_share if context.backlogged else len(bad), confirm_seconds=4)


THROTTLING = FindingType(
    id="downstream_throttling",
    title="A downstream service is throttling",
    stage="downstream",
    when="10% of a node's runs, and at least three, get HTTP 429, 420, 509 or 529, also under "
    "continue-on-error.",
    detect=downstream_throttling,
    alert=alerts.DOWNSTREAM_TROUBLE,
    bottleneck="`downstream`",
    avoid="Do not add workers or raise concurrency: that sends the service more calls at once.",
)


FAILING = FindingType(
    id="downstream_failing",
    title="A downstream service is failing",
    stage="downstream",
    when="20% get a 5xx, a 408 or a network error.",
    detect=downstream_failing,
    alert=alerts.DOWNSTREAM_TROUBLE,
    bottleneck="`downstream`",
    avoid="Do not add workers or raise concurrency: that sends the service more calls at once.",
)
