"""Where n8n records nothing, a trigger's own rhythm shows that it has stopped."""

import json
from collections import Counter
from dataclasses import replace
from itertools import count
from random import Random

import pytest

from n8n_vitals.diagnosis import Analyst
from n8n_vitals.diagnosis.baselines.pauses import Pause
from n8n_vitals.diagnosis.baselines.processes import ProcessLogs
from n8n_vitals.diagnosis.baselines.rhythm import Rhythm
from n8n_vitals.diagnosis.baselines.rhythm_log import RhythmLog, Rhythms
from n8n_vitals.diagnosis.memory import Memory, dump
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    NodeTrace,
    OpenCount,
    Past,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.readings.triggers import TriggerFault, TriggersReading
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import Trigger
from tests.diagnosis.watch import DAY, HOUR, MONDAY, START, Watch, loud

ORDERS = Trigger("On order", "n8n-nodes-base.postgresTrigger", "listener", credential="Shop")
REFUNDS = Trigger("On refund", "n8n-nodes-base.rabbitmqTrigger", "listener")
HOOK = Trigger("Hook", "n8n-nodes-base.webhook", "webhook")
NIGHTLY = Trigger(
    "Nightly", "n8n-nodes-base.scheduleTrigger", "schedule", schedules=(Schedule("0 0 2 * * *"),)
)


def every(seconds):
    return lambda start, end: [
        n * seconds + 0.3 for n in range(int(start // seconds) + 1, int(end // seconds) + 1)
    ]


def at_random(mean_seconds, seed=1):
    random = Random(seed)

    def times(start, end):
        while (start := start + random.expovariate(1 / mean_seconds)) < end:
            yield start

    return times


class Events(Watch):
    """Workflows with the same triggers. `kept` is what n8n leaves of a run: data, a row or a count."""

    def __init__(self, *triggers, now=START, kept="data", workflows=1, **deployment):
        super().__init__(now, **deployment)
        schedules = tuple(rule for trigger in triggers for rule in trigger.schedules)
        self.workflow = Workflow(
            "w0", "", True, "v1", None, 60, schedules=schedules, timezone="UTC", triggers=triggers
        )
        self.ids, self.kept, self.run_ids = [f"w{n}" for n in range(workflows)], kept, count(1)
        self.edit()

    def edit(self, **fields):
        self.workflow = replace(self.workflow, **fields)
        return self.always(WorkflowsReading(tuple(replace(self.workflow, id=w, name=w) for w in self.ids)))

    def send(self, seconds, senders, *readings, data=str):
        """`senders` gives each trigger's times, and `data` what an event at such a time holds."""
        for _ in range(seconds // 5):
            traces = [
                Trace(
                    Execution(next(self.run_ids), w, "success", trigger.mode, at, at + 0.01, at + 0.05),
                    nodes=(NodeTrace(trigger.node, trigger.type, "trigger"),),
                    event=data(at),
                )
                for trigger, times in senders.items()
                for at in times(self.now, self.now + 5)
                for w in self.ids
            ]
            rows = ExecutionsReading(
                2,
                elapsed_seconds=5,
                tallies=tuple(Tally(w, len(traces) // len(self.ids)) for w in self.ids if traces),
                finished=tuple(trace.execution for trace in traces if self.kept != "count"),
            )
            self.see(rows, PayloadsReading(tuple(traces) if self.kept == "data" else ()), *readings)
        return self.reports[-1]

    def seconds_until_loud(self, senders=None, most=300):
        return next((n for n in range(5, most + 5, 5) if loud(self.send(5, senders or {}))), None)

    def states(self):
        return {state.node: (state.state, state.reason) for state in self.analyst.triggers}


@pytest.mark.parametrize("kept", ["data", "row", "count"])
@pytest.mark.parametrize(("period", "within"), [(0.5, 60), (2, 60), (10, 60), (30, 105)])
def test_a_listener_that_fired_like_a_clock_is_lost_after_a_minute_or_three_events(period, within, kept):
    watch = Events(ORDERS, kept=kept)
    watch.send(max(60, int(11 * period)), {ORDERS: every(period)})
    assert watch.states() == {"On order": ("working", None)}
    assert 30 <= watch.seconds_until_loud() <= within
    [lost] = watch.reports[-1].findings
    assert (lost.id, lost.reason, lost.severity) == ("trigger_failing", "listener_lost", "critical")
    assert lost.subject == {"workflow_id": "w0", "workflow": "w0", "node": "On order", "credential": "Shop"}
    assert lost.evidence[0].value == pytest.approx(period, rel=0.1)
    assert watch.states() == {"On order": ("failing", "listener_lost")}
    assert loud(watch.send(max(5, int(period)), {ORDERS: every(period)})) == []


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_listener_with_random_events_every_two_seconds_is_missed_within_two_minutes(seed):
    watch = Events(ORDERS)
    watch.send(180, {ORDERS: at_random(2, seed)})
    assert watch.ever() == set()
    assert watch.seconds_until_loud() <= 120
    assert watch.reports[-1].lead.reason == "listener_lost"


def test_two_missed_events_are_no_finding():
    watch = Events(ORDERS)
    watch.send(330, {ORDERS: every(30)})
    watch.send(60, {})
    watch.send(60, {ORDERS: every(30)})
    assert watch.ever() == set()


@pytest.mark.parametrize("why", ["few events", "began after hours of quiet", "ended on the hour"])
def test_a_silence_that_may_be_its_own_is_left_unjudged(why):
    watch = Events(ORDERS, now=START - 720 if why == "ended on the hour" else START)
    if why == "began after hours of quiet":
        watch.see()
        watch.now += 3 * HOUR
    watch.send(20 if why == "few events" else 120, {ORDERS: every(2)})
    assert watch.seconds_until_loud() is None
    assert watch.states() == {"On order": ("unjudged", None)}


def test_a_caller_is_missed_only_when_it_has_kept_its_pace_for_longer_than_a_load_test():
    short, long = Events(HOOK), Events(HOOK)
    short.send(300, {HOOK: every(2)})
    long.send(960, {HOOK: every(2)})
    assert (short.seconds_until_loud(most=120), long.seconds_until_loud()) == (None, 45)
    assert (long.reports[-1].status, long.reports[-1].lead.id) == ("warning", "workflow_silent")


@pytest.mark.parametrize(
    ("other", "kept"), [(REFUNDS, "data"), (HOOK, "data"), (HOOK, "row"), (NIGHTLY, "data")]
)
def test_one_trigger_does_not_hide_the_silence_of_another(other, kept):
    watch, others = Events(ORDERS, other, kept=kept), {} if other is NIGHTLY else {other: every(1)}
    watch.send(90, {ORDERS: every(2)} | others)
    assert watch.seconds_until_loud(others) <= 60
    [lost] = watch.reports[-1].findings
    assert (lost.reason, lost.subject["node"]) == ("listener_lost", "On order")
    assert watch.states()[other.node][0] != "failing"


def test_one_of_several_triggers_is_a_clock_even_if_its_runs_end_in_bunches():
    watch = Events(ORDERS, REFUNDS)

    def bunched(_, end):
        return every(2)(end - 15, end) if end % 15 == 0 else []

    watch.send(75, {ORDERS: bunched, REFUNDS: every(2)})
    assert watch.seconds_until_loud({REFUNDS: every(2)}) <= 60
    assert watch.reports[-1].status == "critical"


@pytest.mark.parametrize("kept", ["row", "count"])
def test_triggers_whose_runs_cannot_be_told_apart_are_judged_together(kept):
    watch = Events(ORDERS, REFUNDS)
    watch.send(90, {ORDERS: every(2), REFUNDS: every(2)})
    watch.kept = kept
    assert watch.seconds_until_loud({ORDERS: every(2), REFUNDS: every(2)}, most=120) is None
    assert {state for state, _ in watch.states().values()} == {"unjudged"}
    assert watch.seconds_until_loud() <= 60
    assert {finding.reason for finding in watch.reports[-1].findings} == {"listener_lost"}


def test_runs_as_a_sub_workflow_or_by_hand_do_not_stand_for_the_trigger():
    watch = Events(ORDERS)
    watch.send(90, {ORDERS: every(2)})
    runs = tuple(Execution(n, "w0", "success", mode) for n, mode in enumerate(("integrated", "manual")))
    rows = ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("w0", 1),), finished=runs)
    assert watch.see(rows, seconds=60).lead.reason == "listener_lost"


def test_a_trigger_whose_runs_only_queue_up_is_not_silent():
    watch = Events(HOOK)
    watch.send(960, {HOOK: every(5)})
    for queued in range(1, 30):
        watch.see(ExecutionsReading(2, (OpenCount("w0", "new", "webhook", queued),), elapsed_seconds=5))
    assert watch.ever() == set()


@pytest.mark.parametrize(("age", "is_lost"), [(0, False), (1800, True)])
def test_a_listener_may_wait_for_its_last_run_but_not_for_an_older_one(age, is_lost):
    watch = Events(ORDERS)
    watch.send(90, {ORDERS: every(2)})
    for seconds in range(2, 100, 5):
        run = Execution(1, "w0", "running", "trigger", age_seconds=age + seconds)
        watch.see(
            ExecutionsReading(2, (OpenCount("w0", "running", "trigger", 1),), open=(run,), elapsed_seconds=5)
        )
    watch.see(ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("w0", 1),)), seconds=5)
    assert ("trigger_failing" in watch.ever()) == is_lost


def test_many_that_stop_together_are_one_finding():
    watch = Events(ORDERS, workflows=12)
    watch.send(90, {ORDERS: every(2)})
    [lost] = watch.send(60, {}).findings
    assert (lost.severity, len(lost.harms), lost.summary[:11]) == ("critical", 12, "12 triggers")


def test_publishing_again_ends_it_and_the_outage_does_not_become_usual():
    watch = Events(ORDERS)
    for version in ("v2", "v3"):
        watch.send(90, {ORDERS: every(2)})
        assert watch.seconds_until_loud() <= 60
        watch.send(120, {})
        assert loud(watch.edit(version=version).send(5, {})) == []
    assert watch.seconds_until_loud() <= 60


def test_a_publication_that_is_read_after_its_first_events_still_explains_the_pause():
    watch = Events(ORDERS)
    watch.send(90, {ORDERS: every(2)})
    watch.send(200, {})
    watch.send(25, {ORDERS: every(2)})
    watch.edit(published_stamp=watch.now - 26).send(45, {ORDERS: every(2)})
    assert watch.seconds_until_loud() <= 60


def test_one_short_pause_does_not_blind_it():
    watch = Events(ORDERS)
    for seconds, senders in ((90, {ORDERS: every(2)}), (35, {}), (90, {ORDERS: every(2)})):
        watch.send(seconds, senders)
    assert watch.ever() == set() and watch.seconds_until_loud() <= 120


def test_runs_that_take_a_while_are_counted_when_they_begin():
    watch, running = Events(ORDERS), (OpenCount("w0", "running", "trigger", 1),)
    for _ in range(11):
        watch.see(ExecutionsReading(2, running, elapsed_seconds=5), seconds=20)
        watch.see()  # Its row has gone, and n8n counts it a moment later.
        watch.see(ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("w0", 1),)))
        watch.see(seconds=30)
    assert watch.seconds_until_loud() <= 170 and watch.reports[-1].lead.evidence[0].value == 60


def test_a_renamed_trigger_keeps_its_rhythm_and_one_of_another_type_does_not():
    for trigger, is_lost in ((replace(ORDERS, node="Orders"), True), (REFUNDS, False)):
        watch = Events(ORDERS)
        watch.send(90, {ORDERS: every(2)})
        watch.edit(version="v2", triggers=(trigger,))
        assert bool(watch.seconds_until_loud(most=90)) == is_lost


def test_a_main_that_was_down_gets_time_to_start_its_listeners():
    watch = Events(ORDERS)
    watch.send(90, {ORDERS: every(2)})
    watch.send(120, {}, FleetReading(0, 0, 2))
    watch.send(25, {})
    watch.send(90, {ORDERS: every(2)})
    assert watch.ever() == {"main_down"}
    assert watch.seconds_until_loud() <= 60


def test_a_failed_start_that_n8n_recorded_is_the_only_finding():
    watch = Events(ORDERS)
    watch.send(90, {ORDERS: every(2)})
    records = TriggersReading((TriggerFault("w0", "not_started", (ORDERS,)),), read=("starts",))
    [finding] = watch.send(90, {}, records).findings
    assert (finding.reason, finding.consequences) == ("not_started", ())


@pytest.mark.parametrize("has_fired", [False, True])
def test_after_our_own_restart_the_statistics_tell_whether_it_fired(has_fired):
    watch = Events(ORDERS)
    watch.send(90, {ORDERS: every(2)})
    stopped_at = watch.now
    watch.restart(after_seconds=300)
    first = ExecutionsReading(2, tallies=(Tally("w0", last_run_at=watch.now if has_fired else stopped_at),))
    watch.see(first)
    assert loud(watch.send(10, {ORDERS: every(2)} if has_fired else {})) == ["trigger_failing"] * (
        not has_fired
    )


def test_nothing_is_said_while_executions_cannot_be_read():
    watch = Events(ORDERS)
    watch.send(90, {ORDERS: every(2)})
    report = watch.see(seconds=120, executions="denied")
    assert "trigger_failing" in report.unjudged and "trigger_failing" not in watch.ever()
    assert watch.states() == {"On order": ("unjudged", None)}


def stored(times, **fields):
    hours = tuple({int(at // HOUR) for at in times})
    past = Past(
        "w0", recent_starts_at=tuple(times[-50:]), active_hours=hours, first_start_at=times[0], **fields
    )
    return BackfillReading((past,), done=True)


def test_a_listener_that_was_lost_before_we_started_is_found_in_the_stored_runs():
    watch = Events(ORDERS).always(stored(every(2)(START - 900, START - 200)))
    assert watch.see(seconds=10).lead.reason == "listener_lost"


@pytest.mark.parametrize(
    "knowledge",
    [{"quiet_at": ((START - 5000, START - 3000),)}, {"stored_since_at": START - 5 * HOUR}],
    ids=["an earlier pause", "quiet before"],
)
def test_a_batch_that_ended_before_we_started_is_no_lost_listener(knowledge):
    earlier = every(2)(START - 5600, START - 5000) if "quiet_at" in knowledge else []
    watch = Events(ORDERS).always(stored(earlier + every(2)(START - 900, START - 200), **knowledge))
    assert loud(watch.see(seconds=60)) == []


def test_the_hours_that_an_earlier_release_stored_still_count():
    hour, starts = int(START // HOUR), every(300)(START - 5 * HOUR, START - 3 * HOUR)
    old = {"starts_at": starts, "last_hour": hour - 3, "hours": 2 ** (14 * 24) - 1}
    watch = Events(HOOK)
    memory = {"baselines": {"workflows": {"w0": {"rhythm": old}}}, "notes": {}}
    watch.analyst = Analyst(watch.deployment, json.dumps(memory))
    assert watch.see(seconds=10).lead.confidence == "high"


def office_timer(until, days, period=60, lunch=False):
    """From nine to five on weekdays."""
    rhythm = Rhythm()
    for at in range(int(until - days * DAY) // period * period + 20, int(until), period):
        hour = at % DAY // HOUR
        if (at - MONDAY) // DAY % 7 < 5 and 9 <= hour < 17 and not (lunch and hour == 12):
            rhythm.fire(at, 1, 5)
    return rhythm.outlook(5, 1, young_seconds=0)


def random_since(days, mean_seconds, seed=1, until=START):
    rhythm, grain = Rhythm(), 5
    for at, events in Counter(
        t // grain * grain for t in at_random(mean_seconds, seed)(until - days * DAY, until)
    ).items():
        rhythm.fire(at, events, grain)
    return rhythm


@pytest.mark.parametrize(("mean_seconds", "among"), [(60, 10), (60, 500), (600, 10)])
def test_random_events_at_an_even_pace_are_missed_as_soon_as_chance_allows(mean_seconds, among):
    rhythm = random_since(3.2, mean_seconds)
    missed_at = rhythm.outlook(5, among, young_seconds=0).missed_at
    assert 10 <= (missed_at - rhythm.last_at) / mean_seconds <= 19


def test_pauses_at_night_do_not_delay_a_silence_at_noon():
    rhythm = random_since(3.2, 60)
    for night, hour, minutes in ((1, 1, 40), (2, 3, 70)):
        start = int(MONDAY + night * DAY + hour * HOUR)
        rhythm.add_pause(Pause(start, start + 60 * minutes))
    assert rhythm.outlook(5, 10, young_seconds=0).missed_at - rhythm.last_at <= 20 * 60


def with_random_pasts(trigger, workflows, mean_seconds):
    watch = Events(trigger, workflows=workflows)
    rhythms = {w: Rhythms(random_since(3.2, mean_seconds, seed)) for seed, w in enumerate(watch.ids)}
    watch.analyst = Analyst(watch.deployment, dump(Memory(processes=ProcessLogs(rhythms=RhythmLog(rhythms)))))
    return watch


@pytest.mark.parametrize(("trigger", "finding_id"), [(HOOK, "workflow_silent"), (ORDERS, "trigger_failing")])
def test_random_triggers_with_one_way_in_are_missed_together_within_three_events_each(trigger, finding_id):
    watch = with_random_pasts(trigger, workflows=8, mean_seconds=120)
    assert 120 < watch.seconds_until_loud(most=400) <= 3 * 120
    [finding] = watch.reports[-1].findings
    assert (finding.id, finding.severity, len(finding.harms)) == (finding_id, "warning", 8)
    assert loud(watch.send(5, {trigger: every(5)})) == []


def test_listeners_that_share_no_credential_are_not_missed_together():
    assert with_random_pasts(REFUNDS, workflows=8, mean_seconds=120).seconds_until_loud(most=400) is None


@pytest.mark.parametrize("days", [2.2, 9, 16])
@pytest.mark.parametrize("lunch", [False, True])
def test_one_that_rests_at_night_is_missed_within_three_events_by_day(days, lunch):
    stopped_at = MONDAY + 3 * DAY + 10.2 * HOUR
    outlook = office_timer(stopped_at, days, lunch=lunch)
    assert outlook.missed_at - stopped_at <= 180 and outlook.is_sure


@pytest.mark.parametrize(
    ("stopped_at", "days", "resumes_at"),
    [
        (2 * DAY + 17 * HOUR, 2.4, 3 * DAY + 9 * HOUR),
        (2 * DAY + 17 * HOUR, 16, 3 * DAY + 9 * HOUR),
        (2 * DAY + 16 * HOUR, 16, 3 * DAY + 10 * HOUR),
        (4 * DAY + 17 * HOUR, 4.4, 7 * DAY + 9 * HOUR),
        (4 * DAY + 17 * HOUR, 16, 7 * DAY + 9 * HOUR),
    ],
    ids=["third night", "night", "the clocks change", "first weekend", "weekend"],
)
def test_a_rest_is_no_silence_but_a_morning_without_events_is_a_warning(stopped_at, days, resumes_at):
    outlook = office_timer(MONDAY + stopped_at, days)
    assert 0 < outlook.missed_at - MONDAY - resumes_at <= 4 * HOUR and not outlook.is_sure
