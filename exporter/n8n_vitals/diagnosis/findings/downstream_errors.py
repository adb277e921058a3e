"""Services that throttle or fail the calls that workflows make. One finding covers all callers of one."""

from collections import Counter
from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.changes import Change
from n8n_vitals.diagnosis.baselines.losses import BLIP_RUNS, HEAVY
from n8n_vitals.diagnosis.baselines.quick_runs import only_call
from n8n_vitals.diagnosis.baselines.unsaved import service_called
from n8n_vitals.diagnosis.baselines.usual import SERVICE_ERROR_RATIO
from n8n_vitals.diagnosis.evidence.failures import Failures
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS
from n8n_vitals.diagnosis.findings import alerts, service_wording
from n8n_vitals.diagnosis.findings.advice import save_successes
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import harming, with_losses
from n8n_vitals.diagnosis.findings.service_wording import FINDING_OF_ERROR, MORE_CALLS, failing_services
from n8n_vitals.diagnosis.findings.wording import usual_of
from n8n_vitals.model.readings.executions import PayloadsReading, Step
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, percent


def _detect(context: DiagnosisContext, finding_id: str) -> Iterator[Detection]:
    need_executions(context)
    if context.window.latest(PayloadsReading, context.now) is None:
        raise CannotJudge("Error codes are in the executions' data, which is not being read")
    for failures in failing_services(context, finding_id):
        share = _slot_share(context, failures) if context.backlogged else 0.0
        holds = share >= EXPLAINS or not context.backlogged
        yield Detection(
            with_losses(context, _finding(context, finding_id, failures, holds=holds), failures),
            "downstream" if holds else None,
            share,
            last_bad_at=failures.change.ended_at,
            leads_to=frozenset({"slow_runs", "slow_calls"}),
            scope=Scope(frozenset({failures.service or ""}), frozenset(failures.change.workflows)),
        )


def _detect_failing(context: DiagnosisContext) -> Iterator[Detection]:
    yield from _detect(context, "downstream_failing")
    named = {failures.service for failures in context.rising_failures}
    for workflow_id in sorted(context.baselines.changed):
        change, step = context.baselines.of(workflow_id).quick_ends.confirmed, only_call(context, workflow_id)
        if not (change and step and change.examples) or change.bad < max(BLIP_RUNS, HEAVY * change.runs):
            continue
        if (service := service_called(context, workflow_id, step)) not in named:
            named.add(service)
            finding = harming(
                _suspicion(context, f"downstream_failing:{service}", change, step), [workflow_id]
            )
            yield Detection(finding, last_bad_at=change.ended_at, scope=Scope(frozenset({service or ""})))


def _suspicion(context: DiagnosisContext, key: str, change: Change, step: Step) -> Finding:
    """Where no error can be seen, and runs end as quickly as they would if their call were refused."""
    run, name = change.examples[-1], service_wording.service_name(step.host, step.name, set())
    return Finding(
        id="downstream_failing",
        key=key,
        confidence="low",
        since=change.since,
        summary=f"{name} may be refusing calls from {context.name_of(run.workflow_id)}",
        subject=context.subject(run.workflow_id, node=step.name, host=step.host),
        evidence=present(
            Evidence(
                f"Since this began, {change.bad:.0f} of {counted(change.runs, 'run')} ended far sooner than "
                f"usual: the last in {duration(run.seconds)}, against {duration(usual_of(context, run))}",
                "quick_ratio",
                change.bad / change.runs,
                "ratio",
            ),
            Evidence(
                f"The node {step.name} continues on error, and n8n keeps no data of these successes. So it "
                "is unknown what the service answered",
                "hidden",
                1,
            ),
            service_wording.evidence_age(context, change),
        ),
        do=(f"Check that the work of these runs has arrived at {step.host or 'that service'}.",),
        confirm=(
            f"{save_successes(context, run.workflow_id)} to see the answers. The service may also have "
            "become quicker.",
        ),
        avoid=(MORE_CALLS,),
    )


def _slot_share(context: DiagnosisContext, failures: Failures) -> float:
    """The part of all slot time that its errors may account for: that of its calls and their retries."""
    change, examples = failures.change, failures.examples
    fills_slots = any(example.retries or example.error != "server" for example in examples)
    if not fills_slots and change.bad < SERVICE_ERROR_RATIO * change.runs:
        return 0.0  # A few error answers cause no backlog. Time-outs, retries and rate limits can.
    # One path of a host can refuse calls while the others serve them.
    shares = (use.spent_in(failures.service or "", use.hit_by(change)) for use in context.slot_use.values())
    return max(shares, default=0.0)


def _finding(context: DiagnosisContext, finding_id: str, failures: Failures, *, holds: bool) -> Finding:
    change, key, service = failures.change, f"{finding_id}:{failures.service}", failures.service or ""
    examples = [e for e in failures.examples if FINDING_OF_ERROR.get(e.error or "") == finding_id]
    run = service_wording.typical(context, key, examples)
    kind = Counter(example.error for example in examples).most_common(1)[0][0]
    code = Counter(example.code for example in examples).most_common(1)[0][0]
    answer = "an error" if code is None else f"HTTP {code}" if code.isdigit() else code
    lost = [example for example in examples if example.failed]
    name = service_wording.service_name(run.host, run.node, {example.model for example in examples})
    callers, throttling = service_wording.callers(context, change, run), finding_id == "downstream_throttling"
    share = _slot_share(context, failures)
    do: tuple[str, ...]
    if kind == "quota":
        summary = f"{name} refuses calls from {callers}: the account's quota or credit is used up"
        do = ("Add credit or raise the quota at the provider. Fewer calls or more retries do not cure this.",)
    elif throttling:
        summary = f"{name} is rate limiting calls from {callers}"
        do = service_wording.ease_off(context, service, run, 1 - change.bad / change.runs)
    else:
        summary = f"{name} is failing calls from {callers}"
        do = (f"Check {run.host or 'that service'} and the network path to it, and tell its owner.",)
    return Finding(
        id=finding_id,
        key=key,
        reason=kind if throttling else None,
        confidence="high" if change.bad >= 5 else "medium",
        since=change.since,
        summary=summary,
        subject=context.subject(run.workflow_id, node=run.node, host=run.host, model=run.model),
        evidence=present(
            service_wording.failure_ratio(
                failures, f"got {answer}", "throttled_ratio" if throttling else "failed_ratio"
            ),
            None
            if lost
            else Evidence("The node continues on error, so n8n counts these runs as successes", "hidden", 1),
            service_wording.credential(context, run),
            service_wording.other_workflows(context, change, run),
            Evidence(
                f"Its calls and their retries take {percent(share)} of the time n8n spends on executions",
                "slot_share",
                share,
                "ratio",
            )
            if context.backlogged
            else None,
            service_wording.evidence_age(context, change),
        ),
        do=(*do, *["When it works again, retry the failed executions, a few at a time."] * bool(lost)),
        avoid=present(
            MORE_CALLS if holds else None,
            "Do not retry quickly: that multiplies the calls, and each retry keeps its slot while it waits.",
        ),
        execution_ids=tuple(e.execution_id for e in (lost or examples)[-20:] if e.execution_id),
    )


THROTTLING = FindingType(
    id="downstream_throttling",
    when="More calls to a service than usual get HTTP 429, 420, 509 or 529, also under continue-on-error.",
    detect=lambda context: _detect(context, "downstream_throttling"),
    ok_without="harm_shows_elsewhere",
    alert=alerts.DOWNSTREAM_TROUBLE,
    bottleneck="`downstream`",
)

FAILING = FindingType(
    id="downstream_failing",
    when="More calls to a service than usual get a 5xx, a 408 or a network error. The service can be an API, "
    "a model provider, a database or a mail server. Where runs leave no data and their only call continues "
    "on error, it is suspected when they take less than half their usual time.",
    detect=_detect_failing,
    ok_without="harm_shows_elsewhere",
    alert=alerts.DOWNSTREAM_TROUBLE,
    bottleneck="`downstream`",
)
