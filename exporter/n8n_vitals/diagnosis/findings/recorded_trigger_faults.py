"""The cases of `trigger_failing` that n8n's own records and metrics show."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from n8n_vitals.diagnosis.baselines.polls import IN_A_ROW
from n8n_vitals.diagnosis.evidence.trigger_faults import Fault, Reason, service_of
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    Scope,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import NAMES_SHOWN, harming
from n8n_vitals.model.readings.triggers import Record, TriggerError
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

MAX_SINGLY = 5
"""More findings of one kind than this have one cause, and are one finding."""

_UNREAD: dict[Record, str] = {
    "starts": "whether triggers have started",
    "registrations": "whether webhooks are registered",
    "unpublishing": "who has unpublished a workflow",
}
_CAUSES = {
    "credentials": "the credential is rejected",
    "rate_limit": "the service asks for fewer calls",
    "quota": "the account's quota is used up",
    "server": "the service fails",
    "network": "the service cannot be reached",
}
_NOT_WORKERS = "Do not add or restart workers. They do not run triggers, and no job is waiting for this."
_NOT_BY_HAND = "Do not take a manual run for proof. It does not use the published trigger."
_RESEND = "Then have the callers send again what was refused."


@dataclass(frozen=True, slots=True)
class _Group:
    """The faults of one finding, the oldest first."""

    context: DiagnosisContext
    faults: list[Fault]

    @property
    def workflow_ids(self) -> list[str]:
        return list(dict.fromkeys(fault.workflow_id for fault in self.faults))

    @property
    def nodes(self) -> list[str]:
        return [trigger.node for fault in self.faults for trigger in fault.triggers]

    @property
    def is_one(self) -> bool:
        return len(self.workflow_ids) == 1

    @property
    def workflows(self) -> str:
        ids = self.workflow_ids
        return self.context.name_of(ids[0]) if self.is_one else counted(len(ids), "workflow")

    @property
    def triggers(self) -> str:
        """For the middle of a sentence."""
        nodes = self.nodes
        if self.is_one and len(nodes) <= 1:
            return f"{f'the trigger “{nodes[0]}”' if nodes else 'a trigger'} in {self.workflows}"
        return f"{sum(len(fault.triggers) or 1 for fault in self.faults):,} triggers in {self.workflows}"

    @property
    def cause(self) -> TriggerError | None:
        """What the errors that were read have in common."""
        causes = {fault.cause for fault in self.faults if fault.cause}
        kinds = {replace(cause, code=None) for cause in causes}
        return causes.pop() if len(causes) == 1 else kinds.pop() if len(kinds) == 1 else None

    def shared(self, name: str) -> str | None:
        """The `host` or the `credential` that all its triggers have."""
        values = {getattr(trigger, name) for fault in self.faults for trigger in fault.triggers}
        return values.pop() if len(values) == 1 and all(fault.triggers for fault in self.faults) else None

    @property
    def because(self) -> str:
        cause = self.cause or TriggerError()
        if cause.category == "encryption_key":
            return ": n8n cannot decrypt the credential"
        text = _CAUSES.get(cause.error_kind, "the service answers with an error" if cause.code else "")
        if cause.error_kind == "credentials" and (credential := self.shared("credential")):
            text = f"the credential {credential} is rejected"
        return f": {text}{f' ({cause.code})' if cause.code else ''}" if text else ""

    def remedy(self, otherwise: str) -> str:
        cause = self.cause or TriggerError()
        if cause.category == "encryption_key":
            return "Give main the N8N_ENCRYPTION_KEY with which the credential was saved."
        if cause.error_kind == "credentials":
            return "Open the trigger's credential in n8n, and renew or reconnect it."
        if cause.error_kind in ("rate_limit", "quota"):
            return "Poll less often, or raise the limit of the account."
        if cause.error_kind in ("server", "network"):
            return f"Check that {self.shared('host') or 'the service'} is up, and that main can reach it."
        return otherwise


def recorded_faults(context: DiagnosisContext) -> Iterator[Detection]:
    kinds = defaultdict[str, defaultdict[str, list[Fault]]](lambda: defaultdict(list))
    for fault in sorted(context.trigger_faults, key=lambda fault: (fault.since, fault.workflow_id)):
        kind = f"trigger_failing:{fault.reason}{':callers' * fault.by_person}"
        kinds[kind][f"{kind}:{_subject_of(fault)}"].append(fault)
    for kind, groups in kinds.items():
        are_many = len(groups) > MAX_SINGLY or context.open_finding(kind) is not None
        # One that is already shown stays as it is. Otherwise it would be announced as resolved.
        singly = [key for key in groups if not are_many or context.open_finding(key)]
        yield from (_detection(key, _Group(context, groups.pop(key))) for key in singly)
        if groups:
            yield _detection(kind, _Group(context, [fault for group in groups.values() for fault in group]))

    need_executions(context)
    records = context.trigger_records
    if records is None and context.window.samples("triggers"):
        raise CannotJudge("n8n's records of its triggers cannot be read")
    if records and records.unread:
        raise CannotJudge(f"It cannot be read {', or '.join(_UNREAD[name] for name in records.unread)}")


def _subject_of(fault: Fault) -> str:
    """Pollers that fail on one service, or with one credential, are one incident."""
    if fault.streak is None or not fault.triggers:
        return fault.workflow_id
    trigger, kind = fault.triggers[0], fault.cause.error_kind if fault.cause else None
    if kind == "credentials" and trigger.credential:
        return trigger.credential
    return fault.workflow_id if kind == "own" and not trigger.host else service_of(trigger)


def _detection(key: str, group: _Group) -> Detection:
    context, first, ids = group.context, group.faults[0], group.workflow_ids
    finding = _WORDINGS[first.reason](group)
    subject = context.subject(
        ids[0] if group.is_one else None,
        node=group.nodes[0] if group.is_one and len(group.nodes) == 1 else None,
        host=group.shared("host"),
    )
    names = ", ".join(map(context.name_of, ids[:NAMES_SHOWN]))
    more = f" and {len(ids) - NAMES_SHOWN:,} more" if len(ids) > NAMES_SHOWN else ""
    listed = None if group.is_one else Evidence(f"The workflows are {names}{more}", "workflows", len(ids))
    finding = replace(
        finding,
        key=key,
        reason=first.reason,
        since=first.since,
        subject=subject,
        evidence=(*finding.evidence, *present(listed)),
        avoid=(*finding.avoid, _NOT_WORKERS),
    )
    critical = {fault.workflow_id for fault in group.faults if _is_critical(context, fault)}
    from_n8n = first.reason == "webhook_errors" and _commonest_status(group) >= 500
    return Detection(
        harming(finding, ids, critical),
        trouble="refusal" if from_n8n else None,
        leads_to=frozenset({"silence"}),
        scope=Scope(workflow_ids=frozenset(ids)),
    )


def _is_critical(context: DiagnosisContext, fault: Fault) -> bool:
    workflow_id = fault.workflow_id
    if streak := fault.streak:
        # A poller catches up when it can poll again, so its work is late and not lost.
        limit = context.deployment.wait_limit_seconds(workflow_id, context.name_of(workflow_id))
        return streak.count >= IN_A_ROW and max(context.now, streak.next_at) - streak.first_at > limit
    if fault.reason == "webhook_errors" and fault.refusals:
        has_worked = context.logs.triggers.seen.firings.has_run(workflow_id)
        return has_worked and 2 * fault.refusals.refused >= fault.refusals.calls
    return True


def _opening(text: str) -> str:
    """Only for a text that starts with a word of ours."""
    return text[0].upper() + text[1:]


def _age(group: _Group, text: str) -> Evidence:
    seconds = group.context.now - group.faults[0].since
    return Evidence(text.format(duration(seconds)), "failing_seconds", seconds, "seconds")


def _refused(group: _Group) -> Evidence | None:
    counts = {fault.workflow_id: fault.refusals for fault in group.faults if fault.refusals}.values()
    refused, calls = sum(count.refused for count in counts), sum(count.calls for count in counts)
    text = f"n8n's metrics show that {refused:,} of the last {counted(calls, 'call')} were refused"
    return Evidence(text, "refused_calls", refused) if refused else None


def _not_started(group: _Group) -> Finding:
    hangs = all(fault.hangs for fault in group.faults)
    retries = group.context.is_1x or hangs
    return Finding(
        id="trigger_failing",
        summary=_opening(f"{group.triggers} did not start{group.because}"),
        evidence=present(
            _age(group, "n8n has been trying for {}" if hangs else "The start failed {} ago"),
            Evidence("n8n still shows it as published, but it takes no work in", "published", 1),
            _refused(group),
        ),
        do=(
            group.remedy("Read main's log for the trigger's error, and check that its service is up."),
            "If it has not started a minute after that, unpublish the workflow and publish it again."
            if retries
            else "Then unpublish the workflow and publish it again. n8n does not try again by itself.",
            "Check whether events from this time have to be sent again.",
        ),
        avoid=(_NOT_BY_HAND,),
    )


def _poll_errors(group: _Group) -> Finding:
    streaks = [fault.streak for fault in group.faults if fault.streak]
    longest, host = max(streak.count for streak in streaks), group.shared("host")
    polls = f"The last {longest:,} polls have" if longest > 1 else "The last poll has"
    return Finding(
        id="trigger_failing",
        summary=_opening(f"{group.triggers} cannot poll{f' {host}' if host else ''}{group.because}"),
        evidence=(
            Evidence(f"{polls} failed", "failed_polls", longest),
            _age(group, "The first failed {} ago"),
        ),
        do=(
            group.remedy("Open one of the failed executions in n8n, and read the trigger's error."),
            "n8n goes on polling, and most triggers then fetch what they have missed.",
        ),
        avoid=("Do not publish the workflow again yet. If that first poll fails, n8n stops polling.",),
        execution_ids=tuple(sorted(id for streak in streaks for id in streak.execution_ids)[-20:]),
    )


def _webhook_unregistered(group: _Group) -> Finding:
    summary = f"Calls to {group.triggers} are refused: n8n has no registration for their path"
    if all(fault.still_fires for fault in group.faults):
        summary = (
            f"Calls to {group.triggers} will be refused once n8n's cache expires: the registration is gone"
        )
    records = group.context.trigger_records
    rowless = (
        {f.workflow_id for f in records.faults if f.reason == "webhook_unregistered"} if records else set()
    )
    is_rowless = not rowless.isdisjoint(group.workflow_ids)
    return Finding(
        id="trigger_failing",
        summary=summary,
        evidence=present(
            Evidence("It is published, but webhook_entity has no row for it", "registrations", 0)
            if is_rowless
            else None,
            _refused(group),
        ),
        do=present(
            None if is_rowless else "If its path or method was changed, give the callers the new one.",
            f"{'Unpublish' if is_rowless else 'Otherwise unpublish'} the workflow and publish it again. "
            "If n8n says that the path is taken, another workflow has it.",
            _RESEND,
        ),
        avoid=("Do not test it with the test URL, which has a registration of its own.",),
    )


def _commonest_status(group: _Group) -> int:
    statuses = sum((Counter(f.refusals.errors) for f in group.faults if f.refusals), Counter[int]())
    return statuses.most_common(1)[0][0]


def _webhook_errors(group: _Group) -> Finding:
    status = _commonest_status(group)
    step = "Read the error in the log of the n8n process that takes the calls."
    if status in (401, 403):
        step = "Compare the callers' secret and address with what the trigger allows."
    elif status == 413:
        step = "Have the callers send less at once, or raise N8N_PAYLOAD_SIZE_MAX."
    return Finding(
        id="trigger_failing",
        summary=f"Calls to {group.triggers} are refused with status {status}, and start no run",
        evidence=present(_refused(group), _age(group, "The first was refused {} ago")),
        do=(step, _RESEND),
        avoid=present("Do not switch off the trigger's authentication." if status in (401, 403) else None),
    )


def _switched_off(group: _Group) -> Finding:
    if group.faults[0].by_person:
        return Finding(
            id="trigger_failing",
            summary=f"Callers keep coming to {group.workflows}, which someone has unpublished",
            evidence=present(_refused(group), _age(group, "The first got 404 {} ago")),
            do=("Publish the workflow again, or have its callers stop or use another URL.", _RESEND),
        )
    return Finding(
        id="trigger_failing",
        summary=f"n8n has unpublished {group.workflows} after crashed runs",
        evidence=(
            _age(group, "The last run crashed {} ago"),
            Evidence("n8n has no record that a person unpublished it", "published", 0),
        ),
        do=(
            "Open its crashed executions, and find what ended the process. Most often it ran out of memory.",
            "Mend that, and publish the workflow again. Nothing starts it until then.",
            "If it is to stay unpublished, archive it. Or silence this finding, which then ends for good.",
        ),
        avoid=(
            "Do not publish it again unchanged. It would crash the process again, with the other runs in it.",
        ),
    )


_WORDINGS: dict[Reason, Callable[[_Group], Finding]] = {
    "not_started": _not_started,
    "poll_errors": _poll_errors,
    "webhook_unregistered": _webhook_unregistered,
    "webhook_errors": _webhook_errors,
    "switched_off": _switched_off,
}
