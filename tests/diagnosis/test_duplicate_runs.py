"""A trigger that starts several runs for each event, and the things that only look like it."""

from dataclasses import replace
from random import Random

import pytest

from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.schedules import Schedule
from n8n_vitals.model.triggers import Trigger
from tests.diagnosis.test_rhythms import HOOK, NIGHTLY, ORDERS, REFUNDS, Events, at_random, every
from tests.diagnosis.watch import advice, loud

FEED = Trigger("Feed", "n8n-nodes-base.rssFeedReadTrigger", "poller")
MINUTELY = replace(NIGHTLY, schedules=(Schedule("0 * * * * *", 59),))
OFTEN = replace(NIGHTLY, schedules=(Schedule("*/10 * * * * *"),))


def copied(period, *delays):
    def times(start, end):
        return [at + delay for delay in (0, *delays) for at in every(period)(start - delay, end - delay)]

    return times


@pytest.mark.parametrize(
    ("trigger", "period", "delays", "kept", "within"),
    [
        (ORDERS, 2, [0.02], "data", 30),
        (ORDERS, 2, [0.02, 0.05], "data", 30),
        (ORDERS, 60, [0.4], "data", 200),
        (HOOK, 10, [1.5], "data", 60),
        (FEED, 60, [37], "data", 300),
        (MINUTELY, 60, [41], "row", 270),
        (OFTEN, 10, [0.01], "row", 60),
    ],
)
def test_each_event_starts_several_runs(trigger, period, delays, kept, within):
    watch, data = Events(trigger, kept=kept), lambda at: str(at // period)
    watch.send(60, {trigger: every(period)}, data=data)
    [finding] = watch.send(within, {trigger: copied(period, *delays)}, data=data).findings
    assert (finding.reason, finding.severity) == ("duplicate_runs", "warning")
    assert ("fires twice" if len(delays) == 1 else "fires 3 times") in finding.summary
    assert ("second main" in advice(finding)) == (trigger is not HOOK)
    assert finding.subject["node"] == trigger.node and len(finding.execution_ids) == 6
    assert loud(watch.send(8 * period + 30, {trigger: every(period)}, data=data)) == []


def test_events_that_all_hold_the_same_data_need_more_copies_to_tell():
    watch = Events(ORDERS)
    assert loud(watch.send(25, {ORDERS: copied(2, 0.02)}, data=lambda _: "tick")) == []
    assert watch.send(25, {ORDERS: copied(2, 0.02)}, data=lambda _: "tick").lead.reason == "duplicate_runs"


def sometimes_twice(start, end):
    return [copy for at in every(2)(start, end) for copy in [at, at + 0.1][: 1 + (Random(at).random() < 0.1)]]


@pytest.mark.parametrize(
    ("times", "data"),
    [
        (copied(2, 0.02), str),
        (every(1), lambda _: "tick"),
        (at_random(0.7), lambda _: "tick"),
        (copied(10, *[0.01] * 7), lambda at: str(at // 10)),
        (every(5), lambda at: str(at // 10)),
        (sometimes_twice, lambda at: str(at // 2)),
    ],
    ids=["pairs of rows", "heartbeat", "random pings", "batch of equals", "repeated value", "some retries"],
)
def test_what_only_looks_like_it(times, data):
    watch = Events(ORDERS)
    watch.send(400, {ORDERS: times}, data=data)
    assert watch.ever() == set()


def test_two_triggers_that_hear_the_same_event_are_meant_to():
    watch = Events(ORDERS, REFUNDS)
    watch.send(90, {ORDERS: every(2), REFUNDS: every(2)})
    assert watch.ever() == set()


def test_without_the_data_of_runs_nothing_is_claimed():
    watch = Events(ORDERS, kept="row")
    watch.send(90, {ORDERS: copied(2, 0.02)}, data=lambda at: str(at // 2))
    assert watch.ever() == set()


def test_an_extra_main_that_redis_shows_is_its_cause():
    watch = Events(ORDERS).always(FleetReading(2, 0, 2, leaders=2))
    [cause] = watch.send(70, {ORDERS: copied(2, 0.02)}, data=lambda at: str(at // 2)).findings
    assert (cause.reason, [it.id for it in cause.consequences]) == ("extra_mains", ["trigger_failing"])


def test_many_doubled_triggers_are_one_finding_that_outlasts_our_restart():
    watch, data = Events(ORDERS, workflows=8), lambda at: str(at // 2)
    watch.send(30, {ORDERS: copied(2, 0.02)}, data=data)
    watch.restart()
    [finding] = watch.send(5, {ORDERS: copied(2, 0.02)}, data=data).findings
    assert (finding.summary, len(finding.harms)) == ("8 triggers fire more than once for each event", 8)
