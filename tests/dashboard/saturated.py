"""A staged incident: a service serves 9 calls at once, someone doubles the workers, and it buys nothing."""

import random
from dataclasses import replace

from n8n_vitals.model.deployment import Deployment, Figure, Mute
from n8n_vitals.model.report import (
    Consequence,
    Evidence,
    Experiment,
    Flow,
    Lever,
    NodeLoad,
    Scale,
    ServiceLimit,
    SlotAccount,
    SlotTerm,
    WorkflowLoad,
)
from tests.runtime.builders import T0, finding, tick

HOST = "erp.example.com"
ONSET, DOUBLED, JUDGED, END = T0 + 300, T0 + 480, T0 + 540, T0 + 660

CAUSE = finding(
    "downstream_slow",
    "critical",
    key=f"downstream_slow:{HOST}",
    summary=f"{HOST} serves about 9 calls at once, and is sent more",
    since=ONSET,
    bottleneck="downstream",
    subject={"host": HOST},
    evidence=(Evidence("A call takes 8 s, against the usual 3 s", "call_seconds"),),
    do=(f"Send {HOST} fewer calls, or have its limit raised.",),
    avoid=("Do not add workers.",),
    consequences=(Consequence("workflow_failing", "workflow_failing:w2", "Runs of Refunds time out"),),
)
BACKLOG = finding("backlog_growing", summary="The backlog is growing", since=ONSET, subject={"queue": "jobs"})
LIMIT = ServiceLimit(HOST, 9.0, 3.0, JUDGED)
UNDECIDED = Lever("jobs", "unknown", "Calls take a third longer than usual.")
NO = Lever("jobs", "no", f"Calls to {HOST} take longer as more are made at once.", 9.0, 3.0)
PENDING = Experiment("jobs", "workers", DOUBLED, "Workers went from 2 to 4", "pending", "Wait.", 3.0)
NOTHING = replace(PENDING, outcome="nothing", result="Runs still finish at 3.0/s, so go back to 2.")
SILENCE = Mute(CAUSE.id, CAUSE.key, "The vendor is on it", END + 3600, END - 10)


def at(time, **changes):
    noise = random.Random(time).uniform(0.94, 1.06)
    workers, is_bad = 4 if time >= DOUBLED else 2, time >= ONSET
    arriving = 4.0 if is_bad else 0.8 + 2 * (time - T0) / (ONSET - T0)
    active, leaving = (6 * workers, 3 * noise) if is_bad else (round(3 * arriving), arriving * noise)
    waiting, held = max(0, int(time - ONSET)), active / leaving
    flow = Flow("jobs", waiting, active, Figure(6, "observed"), waiting / 4, workers, 6 * workers)
    flow = replace(flow, arrivals_per_second=arriving, departures_per_second=leaving, slot_seconds=held)
    terms = (SlotTerm("service", 4 * held - 11, HOST), SlotTerm("arrivals", 6), SlotTerm("compute", -1))
    node = NodeLoad("Send", "call", HOST, held, 3.0)
    fields = {
        "flows": (replace(flow, wait_limit_seconds=60.0, wait_limit_ratio=waiting / 240),),
        "scales": (Scale("jobs", 2, workers, "More would only wait for the service"),),
        "loads": (WorkflowLoad("w1", "Orders", 1.0, active, leaving, held, 3.0, (node,)),),
        "summary": CAUSE.summary if is_bad else "n8n is keeping up",
    }
    if is_bad:
        fields |= {
            "findings": (CAUSE, BACKLOG),
            "slot_accounts": (SlotAccount("jobs", 6.0, 4 * held, terms),),
            "levers": (NO if time >= JUDGED else UNDECIDED,),
            "service_limits": (LIMIT,) * (time >= JUDGED),
            "experiments": (NOTHING if time >= JUDGED else PENDING,) * (time >= DOUBLED),
        }
    return tick(time, **fields | changes)


def course():
    return [at(T0 + seconds) for seconds in range(0, int(END - T0) + 1, 5)]


def silenced(time=END + 5, *others, mute=SILENCE):
    """One silence covers the cause and its backlog."""
    muted = tuple(replace(one, muted=mute.reason) for one in (CAUSE, BACKLOG))
    (flow,) = at(time).snapshot.report.flows
    return at(
        time,
        findings=(*muted, *others),
        flows=(replace(flow, backlog_expected=True),),
        deployment=Deployment(mutes=(mute,)),
        summary=others[0].summary if others else f"Silenced: {CAUSE.summary}",
    )
