"""Schedules that fire at other times than a plain cron rule would, and runs that are not a schedule's."""

from dataclasses import replace
from itertools import count

import pytest

from n8n_vitals.model.readings.executions import (
    Execution,
    NodeTrace,
    OpenCount,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.schedules import next_due_at
from n8n_vitals.model.triggers import Trigger
from tests.collectors.test_schedule_rules import read, trigger
from tests.diagnosis.test_schedules import missed, rows, stamp, until
from tests.diagnosis.watch import DAY, HOUR, MONDAY, Watch, advice

IDS = count(1)
NOON = MONDAY + 12 * HOUR
TWO_IN_NEW_YORK = MONDAY + 7 * HOUR
MAIL = Trigger("Mail", kind="poller")


def flow(*rules, id="n", published=NOON - 9 * DAY, zone=None, others=(), node=None):
    schedules = read(node or trigger(*rules))
    triggers = (Trigger("Every", kind="schedule", schedules=schedules), *others)
    fields = {"timezone": zone, "published_stamp": published, "triggers": triggers}
    return Workflow(id, id, True, steps=(), schedules=schedules, **fields)


def every(minutes):
    return {"field": "minutes", "minutesInterval": minutes}


def start(now, *workflows, major=2):
    """The workflows are published at this moment."""
    published = tuple(replace(workflow, published_stamp=now) for workflow in workflows)
    watch = Watch(now).always(WorkflowsReading(published), replace(rows(), n8n_major=major))
    watch.see(seconds=10)
    return watch


def fires(watch, at, workflow="n", seconds=1, by="scheduleTrigger"):
    until(watch, at + seconds)
    run = Execution(next(IDS), workflow, "success", "trigger", at, at, at + seconds)
    traces = (Trace(run, nodes=(NodeTrace("Start", f"n8n-nodes-base.{by}", "trigger"),)),)
    watch.see(rows(Tally(workflow, succeeded=1), finished=(run,)), PayloadsReading(traces))
    return watch.see()


def who(report):
    return [finding.subject["workflow"] for finding in missed(report)]


def never_missed(watch):
    return "workflow_silent" not in watch.ever()


@pytest.mark.parametrize("minutes", [1, 5, 20, 30, 45, 59])
def test_an_interval_may_count_from_the_publication_and_is_missed_by_that_count(minutes):
    published, step = NOON + 17 * 60 + 8, 60 * minutes
    watch = start(published, flow(every(minutes)))
    for turn in range(1, 5):
        fires(watch, published + turn * step)
    assert never_missed(watch)
    [finding] = missed(until(watch, published + (6 if minutes <= 15 else 5) * step + 190))
    assert finding.since == pytest.approx(published + 5 * step, abs=60)
    assert (finding.severity, finding.confidence) == ("critical", "high")


def test_on_n8n_1_an_interval_follows_the_clock():
    watch = start(NOON + 17 * 60, flow(every(30)), major=1)
    assert who(until(watch, NOON + 30 * 60 + 190)) == ["n"]


def test_the_next_due_time_keeps_the_step_of_the_last_run():
    rules = read(trigger(every(30)))
    assert next_due_at(rules, "UTC", NOON + HOUR, NOON + 47 * 60) == NOON + 77 * 60
    assert next_due_at(rules, "UTC", NOON + 600, NOON + 25) == NOON + 30 * 60
    hours = read(trigger({"field": "hours", "hoursInterval": 6, "triggerAtMinute": 55}))
    assert next_due_at(hours, "UTC", NOON + 2 * HOUR, NOON + HOUR + 300) == NOON + 6 * HOUR + 55 * 60
    assert next_due_at((), "UTC", NOON, None) is None


@pytest.mark.parametrize("change", ["2027-03-14T07:00Z", "2027-11-07T06:00Z"])
@pytest.mark.parametrize("minutes", [30, 45, 50])
def test_an_interval_runs_through_a_change_of_the_clock(change, minutes):
    first = stamp(change) - 2 * HOUR + 200
    watch = start(first, flow(every(minutes)))
    for turn in range(1, 8):
        fires(watch, first + turn * minutes * 60)
    assert never_missed(watch)
    assert who(until(watch, first + 8 * minutes * 60 + 190)) == ["n"]


def test_a_rule_in_seconds_is_still_watched_after_the_clock_has_skipped_an_hour():
    skip = stamp("2027-03-14T07:00Z")
    watch = start(skip - 20, flow({"field": "cronExpression", "expression": "*/5 * * * * *"}))
    fires(watch, skip - 5)
    assert who(until(watch, skip + 70)) == ["n"]


@pytest.mark.parametrize(
    ("rule", "first", "period", "window"),
    [
        ({"field": "hours", "triggerAtMinute": None}, HOUR + 41 * 60, HOUR, 19 * 60),
        ({"triggerAtHour": 15, "triggerAtMinute": None}, 3 * HOUR + 58 * 60, DAY, 120),
        ({"triggerAtHour": None}, DAY + 9 * HOUR, DAY, 2 * HOUR + 60),
    ],
)
def test_an_emptied_field_may_be_any_of_its_values(rule, first, period, window):
    watch = start(NOON + 60, flow(rule, zone="UTC"))
    for turn in range(3):
        fires(watch, NOON + first + turn * period + 20)
    assert never_missed(watch)
    assert who(until(watch, NOON + first + 3 * period + window + 130)) == ["n"]


@pytest.mark.parametrize(
    ("rule", "odd_run"),
    [
        pytest.param({"triggerAtHour": 1, "triggerAtMinute": 30}, "2027-11-07T06:30:20Z", id="second pass"),
        pytest.param({"triggerAtHour": 2}, "2027-03-14T07:00:20Z", id="skipped hour"),
        pytest.param({"triggerAtHour": 2, "triggerAtMinute": 30}, "2027-03-14T07:30:20Z", id="shifted"),
    ],
)
def test_a_run_at_a_change_of_the_clock_does_not_put_the_zone_in_doubt(rule, odd_run):
    watch = start(stamp(odd_run) - 4 * HOUR, flow(rule))
    assert "workflow_silent" not in fires(watch, stamp(odd_run)).unjudged
    assert who(until(watch, stamp(odd_run) + DAY + 200)) == ["n"]


@pytest.mark.parametrize("other", [MAIL, Trigger("Rows"), Trigger("Old", kind="schedule")])
def test_a_second_triggers_runs_neither_put_the_zone_in_doubt_nor_hide_a_miss(other):
    watch = start(MONDAY, flow({"triggerAtHour": 2}, others=(other,)))
    fires(watch, TWO_IN_NEW_YORK - HOUR, by="gmailTrigger")
    fires(watch, TWO_IN_NEW_YORK + 20)
    for hours in (3, 9.4, 23.9):
        assert (
            "workflow_silent" not in fires(watch, TWO_IN_NEW_YORK + hours * HOUR, by="gmailTrigger").unjudged
        )
    assert never_missed(watch)
    assert who(fires(watch, TWO_IN_NEW_YORK + DAY + 300, by="gmailTrigger")) == ["n"]
    assert who(fires(watch, TWO_IN_NEW_YORK + 2 * DAY + 20)) == []


def test_a_second_triggers_run_at_the_assumed_time_does_not_prove_the_zone():
    watch = start(MONDAY, flow({"triggerAtHour": 2}, others=(MAIL,)))
    fires(watch, TWO_IN_NEW_YORK + 20, by="gmailTrigger")
    for day in range(3):
        fires(watch, TWO_IN_NEW_YORK + day * DAY + 3 * HOUR + 20)
    assert never_missed(watch)


def test_one_rules_run_does_not_hide_the_miss_of_another():
    watch = start(MONDAY, flow({"triggerAtHour": 2}, {"field": "hours", "triggerAtMinute": 10}, zone="UTC"))
    fires(watch, MONDAY + 610)
    fires(watch, MONDAY + HOUR + 610)
    [finding] = missed(fires(watch, MONDAY + 2 * HOUR + 610))
    assert finding.since == MONDAY + 2 * HOUR


def test_the_zone_is_doubted_only_while_more_workflows_contradict_it_than_prove_it():
    watch = start(MONDAY, flow({"triggerAtHour": 1}), flow({"triggerAtHour": 2}, id="other"))
    assert "GENERIC_TIMEZONE" in fires(watch, TWO_IN_NEW_YORK - 2 * HOUR).unjudged["workflow_silent"]
    assert "workflow_silent" not in fires(watch, TWO_IN_NEW_YORK + 20, "other").unjudged
    assert who(until(watch, TWO_IN_NEW_YORK + DAY + 200)) == ["other"]


def test_hourly_runs_fit_every_zone_and_do_not_outweigh_a_nightly_one():
    hourly = [flow({"field": "hours"}, id=name) for name in "ab"]
    watch = start(MONDAY + 1800, flow({"triggerAtHour": 2}), *hourly)
    fires(watch, MONDAY + HOUR + 5, "a")
    fires(watch, MONDAY + HOUR + 25, "b")
    assert "GENERIC_TIMEZONE" in fires(watch, MONDAY + HOUR + 50).unjudged["workflow_silent"]


def test_office_hours_in_another_zone_fit_for_part_of_the_day_and_are_not_missed():
    watch = start(MONDAY, flow({"field": "cronExpression", "expression": "0 8-17 * * *"}))
    for hour in (*range(7, 17), *range(31, 41)):  # In Berlin.
        fires(watch, MONDAY + hour * HOUR)
    until(watch, MONDAY + 47 * HOUR)
    assert never_missed(watch)


def test_a_long_run_does_not_delay_the_next_due_time():
    watch = start(NOON - 600, flow(every(30)))
    fires(watch, NOON + 20, seconds=25 * 60)
    assert who(until(watch, NOON + 30 * 60 + 190)) == ["n"]


@pytest.mark.parametrize("listed", [True, False])
def test_runs_that_always_overlap_are_not_missed(listed):
    """Each takes 40 minutes, so the number of open runs does not rise when the next begins."""
    watch = start(NOON - 600, flow(every(20)))
    runs = [Execution(next(IDS), "n", "running", "trigger", NOON + turn * 1200) for turn in range(8)]
    for turn, run in enumerate(runs):
        until(watch, run.created_stamp)
        going = tuple(runs[max(0, turn - 1) : turn + 1])
        counts = (OpenCount("n", "running", "trigger", len(going)),)
        watch.always(rows(open=going if listed else (), open_counts=counts))
        ended = (replace(runs[turn - 2], status="success"),) if turn > 1 else ()
        watch.see(replace(watch.usual["executions"], finished=ended, tallies=(Tally("n", len(ended)),)))
    assert never_missed(watch)


@pytest.mark.parametrize(
    ("version", "settings", "is_made_up"),
    [
        (1.4, {"misfirePolicy": "coalesce"}, True),
        (1.4, {"misfirePolicy": "coalesce_owner"}, True),
        (1.4, {"misfireGraceSeconds": 3600}, True),
        (1.4, {}, False),
        (1.3, {"misfirePolicy": "coalesce"}, False),
    ],
)
def test_a_run_that_n8n_may_make_up_is_not_to_be_started_by_hand(version, settings, is_made_up):
    node = trigger({"triggerAtHour": 2}, typeVersion=version)
    watch = start(MONDAY, flow(node=node | {"parameters": node["parameters"] | settings}))
    fires(watch, TWO_IN_NEW_YORK + 20)
    [finding] = missed(until(watch, TWO_IN_NEW_YORK + DAY + 200))
    assert ("set to make up" in advice(finding)) == ("twice" in " ".join(finding.avoid)) == is_made_up
    report = fires(watch, TWO_IN_NEW_YORK + DAY + 1000)
    assert missed(report) == [] and "workflow_silent" not in report.unjudged
    assert who(until(watch, TWO_IN_NEW_YORK + 2 * DAY + 200)) == ["n"]
