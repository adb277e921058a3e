"""A trigger that has missed its usual events: a case of `trigger_failing` for a listener, which can lose its
connection without a trace, and of `workflow_silent` for any other."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.evidence.silences import Silence
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, Scope, need_executions, present
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration

MAX_SINGLY = 5
"""More than this have one cause, and are one finding."""

_NOT_WORKERS = "Do not add or restart workers. Nothing from this trigger has reached the queue."
_PUBLISH_AGAIN = "unpublish the workflow and publish it again"


def lost_listeners(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    lost = [silence for silence in _unexplained(context) if silence.is_listener]
    yield from _detections(context, lost, _one_lost, _many_lost)


def unusual_silences(context: DiagnosisContext) -> Iterator[Detection]:
    with_deadline = {deadline.workflow for deadline in context.deployment.deadlines}
    silent = [
        silence
        for silence in _unexplained(context)
        if not silence.is_listener and with_deadline.isdisjoint((silence.workflow.id, silence.workflow.name))
    ]
    yield from _detections(context, silent, _one_silent, _many_silent)


def _unexplained(context: DiagnosisContext) -> list[Silence]:
    """Where n8n has recorded why a trigger fails, that is the finding."""
    silences = context.rhythms.silences
    recorded = {
        (state.workflow_id, state.node)
        for state in (context.triggers if silences else ())
        if state.state == "failing" and state.reason not in ("listener_lost", "duplicate_runs")
    }
    return [s for s in silences if all((s.workflow.id, t.node) not in recorded for t in s.triggers)]


def _detections(
    context: DiagnosisContext,
    silences: list[Silence],
    one: Callable[[DiagnosisContext, Silence], Finding],
    many: Callable[[DiagnosisContext, list[Silence]], Finding],
) -> Iterator[Detection]:
    silences = sorted(silences, key=lambda silence: (not silence.outlook.is_sure, silence.last_at))
    is_one = len(silences) > MAX_SINGLY or any(silence.is_joint for silence in silences)
    for group in [silences] if is_one else [[silence] for silence in silences]:
        ids = [silence.workflow.id for silence in group]
        losing = {silence.workflow.id for silence in group if silence.is_listener and silence.outlook.is_sure}
        finding = one(context, group[0]) if len(group) == 1 else many(context, group)
        # It is known to be missed from then. A cause may have begun at any time before.
        since = min(silence.outlook.missed_at or context.now for silence in group)
        yield Detection(
            harming(replace(finding, since=min(since, context.now)), ids, losing),
            linger_seconds=0,
            trouble="silence",
            scope=Scope(workflow_ids=frozenset(ids)),
        )


def _node(silence: Silence) -> str | None:
    return silence.triggers[0].node if len(silence.triggers) == 1 else None


def _subject_key(silence: Silence) -> str:
    is_part = len(silence.triggers) < len(silence.workflow.triggers or ())
    return f"{silence.workflow.id}:{_node(silence)}" if is_part else silence.workflow.id


def _name(context: DiagnosisContext, silence: Silence) -> str:
    workflow, node = context.name_of(silence.workflow.id), _node(silence)
    return f"“{node}” in {workflow}" if node else workflow


def _evidence(context: DiagnosisContext, silence: Silence) -> tuple[Evidence, ...]:
    gap, quiet, missed = silence.rhythm.event_seconds, context.now - silence.last_at, silence.missed_events
    pace = f"about every {duration(gap)}" if gap >= 1 else f"about {counted(round(1 / gap), 'time')} a second"
    has_usual_hours = silence.last_at - silence.rhythm.since >= 86400
    return present(
        Evidence(f"It fired {pace}, until {duration(quiet)} ago", "usual_gap_seconds", gap, "seconds"),
        Evidence(
            f"At that pace, about {counted(round(missed), 'event')} would have come since, "
            + ("without the times at which it usually rests" if has_usual_hours else "and none has"),
            "missed_events",
            round(missed),
        ),
        Evidence("It has fired at this time on earlier days", "usual_time")
        if silence.outlook.is_usual_time
        else None,
    )


def _listed(context: DiagnosisContext, silences: list[Silence]) -> tuple[Evidence, ...]:
    return tuple(
        Evidence(
            f"{_name(context, silence)} last fired {duration(context.now - silence.last_at)} ago",
            "silent_seconds",
            context.now - silence.last_at,
            "seconds",
        )
        for silence in silences[:MAX_SINGLY]
    )


def _one_lost(context: DiagnosisContext, silence: Silence) -> Finding:
    name, is_sure = _name(context, silence), silence.outlook.is_sure
    first = silence.triggers[0] if _node(silence) else None
    return Finding(
        id="trigger_failing",
        key=f"trigger_failing:listener_lost:{_subject_key(silence)}",
        reason="listener_lost",
        confidence="medium" if is_sure else "low",
        summary=f"{name} has probably lost its connection, and events are being lost"
        if is_sure
        else f"{name} has not fired for {duration(context.now - silence.last_at)}, and may have lost its "
        "connection",
        subject=context.subject(
            silence.workflow.id,
            node=_node(silence),
            host=first.host if first else None,
            credential=first.credential if first else None,
        ),
        evidence=_evidence(context, silence),
        do=(
            f"If its source is still sending, {_PUBLISH_AGAIN}. That opens a new connection.",
            "Then fetch what it missed. A queue or a mailbox keeps it, and a notification is gone.",
        ),
        avoid=(_NOT_WORKERS, "Do not take a manual run for proof. It opens a connection of its own."),
        confirm=("n8n records nothing of a listener's connection, so a source that stopped looks the same.",),
    )


def _many_lost(context: DiagnosisContext, silences: list[Silence]) -> Finding:
    is_sure = silences[0].outlook.is_sure
    return Finding(
        id="trigger_failing",
        key="trigger_failing:listener_lost:several",
        reason="listener_lost",
        confidence="medium" if is_sure else "low",
        summary=f"{len(silences):,} triggers have stopped firing, and "
        + ("have probably lost their connections" if is_sure else "may have lost their connections"),
        evidence=_listed(context, silences),
        do=(
            "Check what they listen to. If it is up and sending, restart main, which connects them all anew.",
            "Then fetch what they missed. A queue or a mailbox keeps it, and a notification is gone.",
        ),
        avoid=("Do not add or restart workers. Main holds these connections.",),
        confirm=("The Triggers page lists them all. On a holiday, their sources may only be resting.",),
    )


def _one_silent(context: DiagnosisContext, silence: Silence) -> Finding:
    kinds = {trigger.kind for trigger in silence.triggers}
    if kinds == {"poller"}:
        step = "Check that its source has new entries, and read main's log. Some pollers only log an error."
    elif kinds == {"schedule"} or (not kinds and silence.workflow.scheduled):
        step = f"Read main's log for an activation error, then {_PUBLISH_AGAIN}."
    else:
        step = "Check that its sender is still sending, and that its URL or connection still reaches n8n."
    quiet = duration(context.now - silence.last_at)
    return Finding(
        id="workflow_silent",
        key=f"workflow_silent:{_subject_key(silence)}",
        confidence="high"
        if silence.outlook.is_sure
        else "medium"
        if silence.outlook.is_usual_time
        else "low",
        summary=f"{_name(context, silence)} is published, but has not fired for {quiet}",
        subject=context.subject(silence.workflow.id, node=_node(silence)),
        evidence=_evidence(context, silence),
        do=(step,),
        avoid=(_NOT_WORKERS,),
    )


def _many_silent(context: DiagnosisContext, silences: list[Silence]) -> Finding:
    return Finding(
        id="workflow_silent",
        key="workflow_silent:several",
        confidence="medium",
        summary=f"{len(silences):,} triggers are published, but have missed their usual events",
        evidence=_listed(context, silences),
        do=("Check what they share: DNS, the certificate and the proxy in front of n8n, or one sender.",),
        avoid=("Do not add or restart workers. Nothing from these triggers has reached the queue.",),
        confirm=("The Triggers page lists them all. On a holiday, their senders may only be resting.",),
    )
