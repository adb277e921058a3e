"""Schedule Triggers that did not fire, and deadlines that have passed."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from lab.rejudge import reports_of, rounds_of
from n8n_vitals.diagnosis import Analyst
from n8n_vitals.history.recording import read_recording
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    OpenCount,
    Past,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.schedules import Deadline, Schedule
from tests.diagnosis.watch import DAY, HOUR, MONDAY, Watch, loud

TWO_AM = MONDAY + 2 * HOUR
NIGHTLY = Workflow(
    "n",
    "export",
    True,
    steps=(),
    schedules=(Schedule("0 0 2 * * *", 59),),
    timezone="UTC",
    published_stamp=1.0,
)


def rows(*tallies, **fields):
    return ExecutionsReading(2, elapsed_seconds=5, tallies=tallies, **fields)


def watching(now, *workflows, last_run_at=None, **deployment):
    watch = Watch(now, **deployment).always(WorkflowsReading(workflows))
    watch.see(rows(Tally("n", last_run_at=last_run_at)))
    return watch


def until(watch, at):
    """Jumps to shortly before that time, with no restart."""
    watch.now = at - 15
    return watch.see(seconds=15)


def missed(report):
    return [finding for finding in report.findings if finding.id == "workflow_silent"]


def test_a_nightly_job_that_never_ran_is_reported_minutes_after_its_time_until_it_runs():
    watch = watching(TWO_AM - HOUR, replace(NIGHTLY, published_stamp=TWO_AM - 2 * HOUR))
    assert missed(until(watch, TWO_AM + 170)) == []
    [finding] = missed(until(watch, TWO_AM + 190))
    assert (finding.reason, finding.subject["workflow"]) == ("schedule_missed", "export")
    assert missed(until(watch, TWO_AM + 20 * HOUR))
    assert missed(watch.see(rows(Tally("n", succeeded=1)))) == []


@pytest.mark.parametrize("early_seconds", [-40, 30])
@pytest.mark.parametrize(
    "run",
    [
        pytest.param(rows(Tally("n", succeeded=1)), id="not saved"),
        pytest.param(rows(Tally("n", failed=1)), id="failed"),
        pytest.param(rows(Tally("n", canceled=1)), id="canceled"),
        pytest.param(rows(open_counts=(OpenCount("n", "new", "trigger", 1),)), id="queued"),
        pytest.param(rows(Tally("n", last_run_at=TWO_AM)), id="waiting"),
    ],
)
def test_any_start_counts_also_on_a_clock_that_is_ahead(run, early_seconds):
    watch = watching(TWO_AM - HOUR, NIGHTLY, last_run_at=TWO_AM - DAY + 30)
    until(watch, TWO_AM - early_seconds)
    watch.see(run)
    assert missed(until(watch, TWO_AM + 20 * HOUR)) == []
    assert missed(until(watch, TWO_AM + DAY + 200))


def test_a_webhook_call_does_not_hide_a_miss_and_a_run_by_hand_makes_up_for_it():
    watch = watching(TWO_AM - HOUR, NIGHTLY, last_run_at=TWO_AM - DAY + 30)
    until(watch, TWO_AM + 30)
    watch.see(rows(Tally("n", succeeded=1), finished=(Execution(1, "n", "success", "webhook"),)))
    assert missed(until(watch, TWO_AM + 200))
    watch.see(rows(finished=(Execution(2, "n", "success", "manual"),)))
    watch.restart()
    watch.see(rows(Tally("n", last_run_at=TWO_AM - DAY + 30)))
    assert missed(watch.see(seconds=60)) == []


@pytest.mark.parametrize(
    ("last_run_at", "published_stamp", "expected"),
    [
        pytest.param(TWO_AM - DAY + 30, 1.0, 1, id="missed while we were down"),
        pytest.param(TWO_AM + 30, 1.0, 0, id="ran while we were down, and pruned"),
        pytest.param(TWO_AM - DAY + 30, TWO_AM + HOUR, 0, id="published afterwards"),
        pytest.param(TWO_AM - DAY + 30, None, 0, id="not known to have been published"),
    ],
)
def test_a_time_before_our_start_is_judged_from_what_n8n_stored(last_run_at, published_stamp, expected):
    watch = watching(
        TWO_AM + 7 * HOUR, replace(NIGHTLY, published_stamp=published_stamp), last_run_at=last_run_at
    )
    assert len(missed(watch.see(seconds=15))) == expected


def test_without_statistics_an_unsaved_workflow_is_not_judged():
    watch = watching(TWO_AM - HOUR, replace(NIGHTLY, saves_successes=False, published_stamp=None))
    assert missed(until(watch.always(rows(outcomes_exact=False)), TWO_AM + HOUR)) == []


def stamp(text):
    return datetime.fromisoformat(text).timestamp()


def test_daylight_saving_expects_no_skipped_time_and_either_pass_of_a_repeated_one():
    berlin = replace(NIGHTLY, schedules=(Schedule("0 30 2 * * *", 59),), timezone="Europe/Berlin")
    spring = watching(stamp("2027-03-27T12:00Z"), berlin, last_run_at=stamp("2027-03-27T01:30:20Z"))
    assert missed(until(spring, stamp("2027-03-29T00:30Z"))) == []
    assert missed(until(spring, stamp("2027-03-29T00:34Z")))
    autumn = watching(stamp("2027-10-30T12:00Z"), berlin, last_run_at=stamp("2027-10-30T00:30:20Z"))
    assert missed(until(autumn, stamp("2027-10-31T01:30Z"))) == []
    assert missed(until(autumn, stamp("2027-10-31T01:34Z")))


def test_runs_that_do_not_fit_the_assumed_zone_delay_the_verdict_and_say_so():
    """n8n runs in Los Angeles, where 02:00 is three hours after the one in New York."""
    ran_at = MONDAY - DAY + 10 * HOUR + 20
    watch = watching(MONDAY, replace(NIGHTLY, timezone=None), last_run_at=ran_at)
    stored = Past("n", (Trace(Execution(1, "n", "success", "trigger", ran_at)),), (ran_at,))
    watch.see(BackfillReading((stored,), done=True))
    report = until(watch, MONDAY + 9 * HOUR)
    assert missed(report) == [] and "GENERIC_TIMEZONE" in report.unjudged["workflow_silent"]
    assert missed(until(watch, MONDAY + 3 * DAY))


@pytest.mark.parametrize("still_waits", [False, True])
def test_a_miss_from_before_the_start_is_reported_in_minutes_while_the_past_is_still_read(still_waits):
    watch = Watch(TWO_AM + HOUR).always(WorkflowsReading((NIGHTLY,)), BackfillReading())
    watch.see(rows(Tally("n", last_run_at=TWO_AM - DAY + 30)))
    watch.see(BackfillReading(last_start_at={"n": TWO_AM + 20} if still_waits else {}))
    assert bool(missed(watch.see(seconds=240))) != still_waits


def test_a_frequent_rule_must_miss_twice():
    every_five = replace(NIGHTLY, schedules=(Schedule("0 */5 * * * *", 59),))
    watch = watching(TWO_AM + 30, every_five, last_run_at=TWO_AM + 20)
    assert missed(until(watch, TWO_AM + 660)) == []
    assert missed(until(watch, TWO_AM + 690))


def test_thousands_of_missed_schedules_are_one_finding():
    many = [replace(NIGHTLY, id=f"n{number}", published_stamp=None) for number in range(1000)]
    watch = watching(TWO_AM - HOUR, *many)
    watch.see(seconds=25)
    [finding] = missed(until(watch, TWO_AM + 200))
    assert finding.summary.startswith("1,000 scheduled workflows")


def test_a_real_n8ns_schedules_raise_nothing_until_the_runs_of_one_are_taken_out():
    """n8n 2.40.7 with rules of 10 s, 15 s (not saved), a minute and a night."""
    recording = read_recording(Path(__file__).parents[1] / "recordings/unscripted/healthy-schedules.jsonl.gz")
    rounds = rounds_of(recording)
    assert not any(map(loud, reports_of(rounds, Analyst(recording.deployment))))

    ids = {name: id for id, name in recording.ticks[-1].snapshot.workflow_names().items()}
    stopped_at = rounds[0][0] + 15

    def without_its_runs(sample):
        if isinstance(sample.reading, PayloadsReading) and sample.at >= stopped_at:
            traces = [t for t in sample.reading.traces if t.execution.workflow_id != ids["heartbeat"]]
            return replace(sample, reading=replace(sample.reading, traces=tuple(traces)))
        if not isinstance(sample.reading, ExecutionsReading) or sample.at < stopped_at:
            return sample
        kept = {
            name: tuple(
                each for each in getattr(sample.reading, name) if each.workflow_id != ids["heartbeat"]
            )
            for name in ("tallies", "finished", "open", "open_counts")
        }
        return replace(sample, reading=replace(sample.reading, **kept))

    silenced = [(at, list(map(without_its_runs, samples))) for at, samples in rounds]
    first = next(filter(missed, reports_of(silenced, Analyst(recording.deployment))))
    assert [finding.subject["workflow"] for finding in missed(first)] == ["heartbeat"]
    assert first.sampled_at - stopped_at <= 60


def with_deadline(now, last_success_at, **deadline):
    watch = Watch(now, deadlines=(Deadline("sync", **deadline),))
    watch.see(rows(Tally("w1", last_success_at=last_success_at)))
    return watch


def test_a_weekday_deadline_passes_over_the_weekend_and_lasts_until_a_success():
    six = MONDAY + 5 * HOUR  # In Berlin.
    deadline = {"by_minute": 360, "after_minute": 1320, "days": (0, 1, 2, 3, 4), "timezone": "Europe/Berlin"}
    watch = with_deadline(six - 3 * DAY + HOUR, six - 3 * DAY - 7 * HOUR, **deadline)
    assert loud(until(watch, six - DAY + HOUR)) == loud(until(watch, six - 5)) == []
    [finding] = missed(until(watch, six + 20))
    assert finding.reason == "deadline_missed"
    assert missed(watch.see(rows(Tally("w1", failed=1))))
    assert missed(watch.see(rows(Tally("w1", succeeded=1, last_success_at=watch.now)))) == []


@pytest.mark.parametrize("last_success_at", [MONDAY, None])
def test_a_deadline_of_every_two_hours_counts_from_the_last_success_or_our_start(last_success_at):
    watch = with_deadline(MONDAY, last_success_at, every_seconds=2 * HOUR)
    assert missed(until(watch, MONDAY + 2 * HOUR - 5)) == []
    assert missed(until(watch, MONDAY + 2 * HOUR + 30))
