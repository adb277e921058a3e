"""History loses and miscounts nothing when the times of its ticks are wrong, and still lets old days go."""

import random
from dataclasses import replace

import pytest

from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.store import Store
from n8n_vitals.history.writer import Writer
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, Tally
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from tests.runtime.builders import DAY, HOUR, T0, finding, report, tick

YEAR = 365 * DAY


class Rig:
    """In each tick, ten runs succeed and one fails."""

    def __init__(self, folder):
        self.folder, self.true, self.wrong_by, self.ticks = folder, T0, 0.0, 0
        self.store, self.tracker = Store(folder, 14, 5), IncidentTracker(T0)
        self.run(1, counts=False)

    @property
    def now(self):
        return self.true + self.wrong_by

    @property
    def history(self):
        return self.store.reader

    def run(self, ticks, every=60.0, findings=(), counts=True):
        for _ in range(ticks):
            self.true += every
            self.ticks += counts
            tally = Tally("w", 10 * counts, int(counts), last_success_at=self.now)
            one = tick(
                self.now, ExecutionsReading(elapsed_seconds=every, tallies=(tally,)), findings=findings
            )
            self.store.write(replace(one, incidents=self.tracker.update(one.snapshot.report)[0]))
        assert self.store.health.state == "ok", self.store.health

    def restart(self):
        self.store.close()
        self.store = Store(self.folder, 14, 5)

    def counted(self, seconds):
        start = self.now - seconds
        total = self.history.workflow_totals(start, self.now).workflows["w"]
        assert total.last_success_at <= self.now
        return (
            total.succeeded,
            total.failed,
            self.history.run_log.failures(start, self.now).runs["failed"],
        )

    def assert_whole(self):
        assert self.counted(13 * DAY) == (10 * self.ticks, self.ticks, self.ticks)
        assert self.history.span()[1] == self.now
        assert max(end for _, end in self.history.run_log.coverage().counted) <= self.now


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.run(5, findings=(finding(),))
    rig.run(40)
    yield rig
    rig.store.close()


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "at a start"])
@pytest.mark.parametrize("wrong_by", [100, 1000, 3 * HOUR, 30 * DAY, YEAR, -100, -3 * HOUR, -YEAR, -T0])
def test_a_clock_that_is_wrong_for_a_while_costs_nothing(rig, wrong_by, restarts):
    earlier, [incident] = rig.now - 600, rig.history.incidents(0, rig.now)
    for rig.wrong_by in (wrong_by, 0):
        if restarts:
            rig.restart()
        rig.run(3, every=5)
    rig.assert_whole()
    assert rig.history.at(earlier + 1).report.sampled_at == pytest.approx(earlier, abs=0.1)
    [kept] = rig.history.incidents(0, rig.now)
    assert (kept.id, kept.started_at) == (incident.id, pytest.approx(incident.started_at, abs=0.1))
    assert len([v for v in rig.history.series(["waiting"], T0, earlier).values["waiting"] if v == 0]) >= 35

    rig.run(25, every=600)
    rig.restart()
    rig.run(1)
    rig.assert_whole()


@pytest.mark.parametrize("step", [-30, -3 * HOUR, -30 * DAY, 3 * HOUR])
def test_a_step_that_stays_keeps_totals_right_for_every_later_range(rig, step):
    rig.wrong_by = step
    for _ in range(4):
        rig.run(12, every=300)
        rig.restart()
        assert rig.counted(1800 - 0.01)[2] == 6
        assert rig.counted(1800)[:2] == (60, 6)
    rig.assert_whole()
    [incident] = rig.history.incidents(0, rig.now)
    assert rig.history.at(incident.peak_at).report.findings


@pytest.mark.parametrize("seed", range(5))
def test_no_sequence_of_jumps_loses_a_count(rig, seed):
    rng = random.Random(seed)
    for _ in range(8):
        rig.wrong_by = rng.choice([0, 0, 20, -200, 700, 3 * HOUR, -3 * HOUR, 30 * DAY, -30 * DAY, YEAR])
        if rng.random() < 0.3:
            rig.restart()
        rig.run(rng.randint(1, 4), every=rng.choice([5, 200]))
    rig.wrong_by = 0
    rig.run(2)
    rig.assert_whole()


def test_after_a_real_pause_of_a_month_the_old_days_go_once_we_have_run_for_a_day(rig):
    rig.true += 30 * DAY
    resumed = rig.now
    rig.run(20, every=600)
    assert rig.history.span()[0] < T0 + HOUR and rig.history.incidents(0, rig.now)
    # Meanwhile new ticks are thinned as ever.
    rig.run(3, every=5), rig.run(15, every=600)
    reports = rig.history.writer.db.execute("SELECT count(*) FROM reports WHERE at > ?", [resumed])
    assert reports.fetchone()[0] == 35
    rig.restart()
    rig.run(20, every=HOUR)
    assert rig.history.span()[0] >= resumed and not rig.history.incidents(0, rig.now)
    assert rig.history.run_log.failures(0, resumed).group_count == 0


def test_an_incident_that_is_open_when_the_clock_goes_back_stays_one_and_ends_in_the_past(rig):
    rig.wrong_by = YEAR
    rig.run(2, findings=(finding("no_workers"),))
    rig.wrong_by = 0
    rig.run(2, findings=(finding("no_workers"),)), rig.run(1)
    latest, _ = rig.history.incidents(0, rig.now + 2 * YEAR)
    assert rig.now - 600 < latest.started_at <= latest.peak_at <= latest.ended_at <= rig.now


def test_a_start_with_a_clock_that_has_gained_ten_minutes_counts_only_the_runs_that_were_missed(rig):
    stopped = rig.now
    rig.restart()
    rig.true, rig.wrong_by = stopped + 60, 600
    runs = tuple(Execution(n, "w", "error", "webhook", stopped_stamp=stopped + n) for n in (-300, -5, 30))
    stretch = StoredStretch(stopped, rig.now, runs, (0, 0, 0), shift_seconds=600)
    rig.store.write(tick(rig.now, ExecutionsReading(shift_seconds=600), StoredRunsReading(stretch)))
    assert rig.counted(DAY)[1:] == (rig.ticks + 1, rig.ticks + 1)


def test_a_file_that_already_has_ticks_from_the_future_is_put_right(rig, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Writer, "_stay_in_order", lambda *_: None)
        for rig.wrong_by in (3 * HOUR, 0):
            rig.run(5)
        rig.restart()
    rig.run(2)
    rig.assert_whole()


def test_an_incident_that_is_taken_over_in_every_tick_keeps_each_turn_once():
    other, own = IncidentTracker(T0), IncidentTracker(T0)
    for step in range(40):
        shown = report(T0 + 5 * step, finding("workflow_failing", "critical" if step >= 20 else "warning"))
        own.adopt(other.update(shown)[0], shown.sampled_at)
        [incident], _ = own.update(shown)
    assert [(turn.at - T0, turn.level) for turn in incident.turns] == [(0, 2), (100, 3)]
