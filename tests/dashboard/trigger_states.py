"""Ticks in which triggers are in given states."""

from collections import Counter
from dataclasses import replace
from typing import get_args

from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading
from n8n_vitals.model.report import Evidence, Harm
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import Health, Trigger, TriggerCount, TriggerState, TriggerSummary
from tests.runtime.builders import T0, finding, outcomes, tick

FEED = "feeds.example.com"
POLLS_FAIL = finding(
    "trigger_failing",
    "critical",
    key=f"trigger_failing:poll_errors:{FEED}",
    reason="poll_errors",
    summary=f"2 triggers cannot poll {FEED}",
    since=T0 - 300,
    subject={"host": FEED},
    evidence=(Evidence("Their last 5 polls ended in HTTP 503", "failed_polls", 5),),
    harms=(Harm("news", "critical"), Harm("prices", "critical")),
)


def state(
    id, kind="webhook", health="working", node=None, name=None, basis="Its path is registered.", **more
):
    return TriggerState(
        id,
        name or id.capitalize(),
        node or kind.capitalize(),
        f"n8n-nodes-base.{kind}",
        kind,
        health,
        basis,
        **more,
    )


def _polling(id):
    basis = "Its last 5 polls ended in HTTP 503."
    times = {"since": T0 - 300, "last_fired_at": T0 - 4000, "next_due_at": T0 + 60}
    return state(id, "poller", "failing", "Read the feed", basis=basis, reason="poll_errors", **times)


MIXED = (
    _polling("news"),
    _polling("prices"),
    state(
        "billing", "schedule", "silent", basis="It did not start when it was due.", reason="schedule_missed"
    ),
    state("mail", "listener", "unjudged", basis="It fires too seldom for a stop to show."),
    state(
        "backup",
        "schedule",
        basis="It started when it was due.",
        last_fired_at=T0 - 7200,
        next_due_at=T0 + 79200,
    ),
    state("news", last_fired_at=T0 - 2),
    state("orders", "form"),
)


def tick_of(states, at=T0, findings=(), unread=0, readings=None, **report):
    states = tuple(sorted(states, key=lambda it: (get_args(Health).index(it.state), it.workflow)))
    names, triggers = {it.workflow_id: it.workflow for it in states}, {}
    for it in states:
        source = (FEED, "Feed key") if it.kind == "poller" else ()
        rules = (Schedule("0 * * * * *", spread_seconds=59),) if it.kind == "poller" else ()
        trigger = Trigger(it.node, it.type, it.kind, *source, schedules=rules)
        triggers.setdefault(it.workflow_id, []).append(trigger)
    workflows = [
        Workflow(id, name, True, tags=(id[0],), triggers=tuple(triggers[id])) for id, name in names.items()
    ]
    workflows += [Workflow(f"unread{n}", f"Unread {n}", True, tags=("u",)) for n in range(unread)]
    counts = Counter((it.kind, it.state) for it in states)
    summary = TriggerSummary(
        tuple(TriggerCount(*key, count) for key, count in sorted(counts.items())),
        tuple(it for it in states[:10] if it.state in ("failing", "silent")),
        unread,
    )
    one = tick(
        at,
        *([outcomes()] if readings is None else readings),
        findings=findings,
        workflows=WorkflowsReading(tuple(workflows)),
        triggers=summary,
        **report,
    )
    return replace(one, snapshot=replace(one.snapshot, triggers=states))
