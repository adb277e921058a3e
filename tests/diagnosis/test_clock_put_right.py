"""What the diagnosis knows after a clock that was ahead has been put right."""

import pytest

from n8n_vitals.diagnosis.memory import load
from n8n_vitals.model.readings.executions import Tally
from tests.diagnosis.test_schedules import NIGHTLY, TWO_AM, missed, rows, until, watching
from tests.diagnosis.watch import DAY, HOUR, queue, seasoned


@pytest.mark.parametrize("ahead", [3 * HOUR, 365 * DAY])
def test_a_run_by_the_wrong_clock_excuses_no_later_firing(ahead):
    watch = watching(TWO_AM - HOUR, NIGHTLY, last_run_at=TWO_AM - DAY + 30)
    watch.now += ahead
    watch.see(rows(Tally("n", succeeded=1)))
    watch.now -= ahead
    assert missed(watch.see()) == []
    assert missed(until(watch, TWO_AM + 200))


@pytest.mark.parametrize("restarts", [False, True])
def test_baselines_that_a_year_would_expire_are_still_there(restarts):
    watch = seasoned()
    before = load(watch.analyst.memory()).baselines
    if restarts:
        watch.restart()
    watch.now += 365 * DAY
    watch.see(seconds=15)
    assert "api.example" not in load(watch.analyst.memory()).baselines.services
    watch.now -= 365 * DAY
    watch.see()
    after = load(watch.analyst.memory()).baselines
    assert after.services["api.example"] == before.services["api.example"]
    assert after.workflows["w1"].rhythm == before.workflows["w1"].rhythm


def test_a_rhythm_from_the_future_does_not_outlast_a_restart_with_the_right_clock():
    watch = seasoned()
    watch.restart(after_seconds=-365 * DAY)
    watch.traffic(seconds=10)
    memory = load(watch.analyst.memory())
    assert max(memory.baselines.workflows["w1"].rhythm.starts_at) <= watch.now
    assert memory.processes.rhythms.workflows["w1"].whole.last_at == watch.now


def test_a_finding_that_is_open_stays_open_and_does_not_begin_in_the_future():
    watch = seasoned()
    watch.see(queue(workers=0, waiting=50, oldest_wait_seconds=600.0), seconds=60)
    watch.now -= 3 * HOUR
    report = watch.see(queue(workers=0, waiting=50, oldest_wait_seconds=665.0))
    assert (report.lead.id, report.lead.since) == ("no_workers", pytest.approx(watch.now))
