"""Our own time when the machine's clock jumps, and the sampling that goes by it."""

import queue
import time
import tracemalloc
from datetime import datetime

import pytest
from apscheduler.executors import base as executors
from apscheduler.schedulers import base as schedulers

from n8n_vitals import steady_time
from n8n_vitals.collectors.clock import N8nClock
from n8n_vitals.collectors.scheduler import Sampler
from n8n_vitals.monitor import Monitor
from n8n_vitals.settings import load_settings
from tests.clocks import Clocks
from tests.runtime.builders import DAY, HOUR
from tests.runtime.test_monitor import CollectorRunner

STEPS = [3 * HOUR, 30 * DAY, 365 * DAY, -3 * HOUR, -20]


@pytest.fixture
def clocks(monkeypatch):
    clocks = Clocks(monkeypatch)
    steady_time.now()
    return clocks


def errors(clocks, seconds, each=lambda: None):
    """By how much our time differs from the true one, every five seconds."""
    found = []
    for _ in range(seconds // 5):
        clocks.passed += 5
        each()
        found.append(round(steady_time.now() - clocks.true()))
    return found


@pytest.mark.parametrize("step", STEPS)
def test_a_jump_is_ignored_until_it_has_lasted_a_minute(clocks, step, caplog):
    for clocks.wrong_by in (step, 0, step, 0):
        assert set(errors(clocks, 50)) == {0}
    assert len(caplog.records) == 2
    clocks.wrong_by = step
    assert errors(clocks, 70)[-2:] == [step, step]


def test_a_pause_that_the_monotonic_clock_counts_is_followed_at_once(clocks):
    clocks.passed += 30 * DAY
    assert errors(clocks, 5) == [0]


@pytest.mark.parametrize(("database_steps", "error"), [(False, 0), (True, 3 * HOUR)])
def test_a_step_is_followed_only_if_the_database_makes_it_too(clocks, database_steps, error):
    clock = N8nClock()

    def sample():
        clock.tick(time.time() if database_steps else clocks.true())
        clock.vouch()

    sample()
    clocks.wrong_by = 3 * HOUR
    assert errors(clocks, 600, sample)[-1] == error
    assert clock.shift_seconds == 0


def test_a_clock_that_was_wrong_at_the_start_is_followed_to_the_databases_time(monkeypatch):
    clocks, clock = Clocks(monkeypatch), N8nClock()
    clocks.wrong_by = -3 * HOUR

    def sample():
        clock.tick(clocks.true())
        clock.vouch()

    assert errors(clocks, 100, sample)[-1] == -3 * HOUR
    clocks.wrong_by = 0
    assert errors(clocks, 70, sample)[-1] == 0


def test_the_monitor_goes_by_it(clocks, nowhere, tmp_path):
    monitor = Monitor(load_settings(nowhere), tmp_path)
    clocks.wrong_by = 30 * DAY
    monitor.tick(())
    monitor.stop()
    assert monitor.latest().snapshot.report.sampled_at == pytest.approx(clocks.true(), abs=60)


def test_sampling_goes_on_in_flat_memory_when_the_clock_is_a_year_ahead_and_back(clocks, monkeypatch):
    class Shifted(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime.fromtimestamp(time.time(), zone)

    for module in (schedulers, executors, "n8n_vitals.collectors.scheduler"):
        monkeypatch.setattr(f"{getattr(module, '__name__', module)}.datetime", Shifted)
    rounds = queue.SimpleQueue()
    sampler = Sampler([CollectorRunner("a")], 0.05, lambda _: rounds.put(clocks.wrong_by))
    sampler.start()
    tracemalloc.start()
    try:
        for clocks.wrong_by in (0, 365 * DAY, 0):
            seen = 0
            while seen < 3:
                seen += rounds.get(timeout=30) == clocks.wrong_by
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
        sampler.stop()
