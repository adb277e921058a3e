"""The tick: when it runs, and what is published when it cannot do its work."""

import json
import queue
import threading
from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from n8n_vitals import monitor as monitor_module
from n8n_vitals.collectors import scheduler
from n8n_vitals.collectors.scheduler import Sampler
from n8n_vitals.diagnosis import Analyst, bugs
from n8n_vitals.model.readings import Sample
from n8n_vitals.monitor import Monitor
from n8n_vitals.outputs.metrics.counters import Counters
from n8n_vitals.settings import load_settings
from tests.runtime.builders import T0, report


class CollectorRunner:
    def __init__(self, name):
        self.name, self.free = name, threading.Event()
        self.free.set()

    def run(self):
        self.free.wait()
        yield Sample(self.name, "redis", T0)


def test_the_first_tick_has_the_first_samples_without_waiting_an_interval():
    rounds = queue.SimpleQueue()
    sampler = Sampler([CollectorRunner("a"), CollectorRunner("b")], 60, rounds.put)
    sampler.start()
    try:
        assert {sample.collector for sample in rounds.get(timeout=30)} == {"a", "b"}
    finally:
        sampler.stop()


def test_samples_fall_in_every_part_of_a_schedule_that_has_their_interval():
    trigger, times = scheduler.Rounds(5), [datetime.now(UTC)]
    for _ in range(20_000):
        times.append(trigger.get_next_fire_time(times[-1], times[-1]))
    seconds = [time.timestamp() for time in times[1:]]
    gaps = [later - earlier for earlier, later in pairwise(seconds)]
    by_second = Counter(int(second % 5) for second in seconds)

    assert [by_second[n] / len(seconds) for n in range(5)] == pytest.approx([0.2] * 5, abs=0.05)
    assert (min(gaps), sum(gaps) / len(gaps), max(gaps)) == pytest.approx((3.75, 5, 6.25), abs=0.05)


def test_ticks_go_on_while_a_lane_hangs():
    rounds, stuck = queue.SimpleQueue(), CollectorRunner("stuck")
    stuck.free.clear()
    sampler = Sampler([CollectorRunner("working"), stuck], 0.05, rounds.put)
    sampler.start()
    try:
        seen = []
        while len(seen) < 5:
            seen += [sample.collector for sample in rounds.get(timeout=30)]
        assert set(seen) == {"working"}
        stuck.free.set()
        while "stuck" not in seen:
            seen += [sample.collector for sample in rounds.get(timeout=30)]
    finally:
        stuck.free.set()
        sampler.stop()


@pytest.fixture
def healthy(nowhere, tmp_path, monkeypatch):
    """A monitor that is ticked by the test, and has just said `ok`."""
    monkeypatch.setattr(Analyst, "tick", lambda self, now: report(now))
    monkeypatch.setattr(bugs, "_logged", set())
    monitor = Monitor(load_settings(nowhere), tmp_path)
    assert status_of(monitor) == "unknown"
    monitor.tick(())
    assert status_of(monitor) == "ok"
    yield monitor
    monitor.stop()


def status_of(monitor):
    latest = monitor.latest()
    status = json.loads(latest.status_json)["status"]
    assert f'n8n_vitals_status{{status="{status}"}} 1.0'.encode() in latest.metrics
    return status


@pytest.mark.parametrize("place", [(Analyst, "tick"), (Counters, "add")])
def test_a_tick_that_raises_is_logged_once_and_leaves_no_stale_ok(healthy, caplog, place):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*place, lambda *arguments: 1 / 0)
        for _ in range(3):
            healthy.tick(())
            assert status_of(healthy) == "unknown"
    assert b"n8n_vitals_finding_severity" not in healthy.latest().metrics
    assert len(caplog.records) == 1

    healthy.tick(())
    assert status_of(healthy) == "ok"


def test_a_verdict_is_withdrawn_when_ticks_stop(healthy, monkeypatch):
    monkeypatch.setattr(monitor_module, "STALL_SECONDS", -1)
    assert status_of(healthy) == "unknown"
