"""What the diagnosis remembers survives being stored, at any moment and from earlier releases."""

import math
from dataclasses import replace
from pathlib import Path

import pytest

from n8n_vitals.diagnosis import Analyst
from n8n_vitals.diagnosis.evidence.notes import Circle, Intervention, Throughput
from n8n_vitals.diagnosis.memory import Memory, dump, load
from n8n_vitals.model.report import Evidence
from tests.diagnosis.faults import Faulty
from tests.diagnosis.watch import START, Watch, desired, loud

BEFORE_PHASES = Path(__file__).with_name("memory-before-phases.json")
"""Written by commit 555e7a6, after 30 s of normal traffic and 60 s in which runs took 8 s."""


def assert_survives(watch):
    """Definitions and schedules are left out on purpose, since they are read again."""
    text, memory = watch.analyst.memory(), watch.analyst._memory
    loaded = load(text)
    assert (loaded.state, loaded.notes) == (memory.state, memory.notes)
    assert loaded.baselines.services == memory.baselines.services
    assert [it.nodes for it in loaded.baselines.workflows.values()] == [
        it.nodes for it in memory.baselines.workflows.values()
    ]


@pytest.mark.parametrize(
    "faults",
    [("overload",), ("slow", "redis_full"), ("throttled", "locked"), ("stalled", "crashes", "failing")],
)
def test_memory_is_the_same_after_a_load_at_every_tick_of_an_incident(faults):
    watch = Faulty().start(*faults)
    for workers in (2,) * 10 + (4,) * 4 + (0,):
        watch.run(5, workers=workers) if workers else watch.see(queue="timeout", executions="timeout")
        assert_survives(watch)
    assert watch.ever()


def test_an_experiment_is_judged_after_a_restart_in_the_middle_of_it():
    watch = Faulty()
    watch.run(90, per_second=24)
    [before] = watch.run(5, per_second=24, workers=4).experiments
    watch.restart()
    [after] = watch.run(60, per_second=24, workers=4).experiments
    assert (before.outcome, after.outcome, after.at) == ("pending", "helped", before.at)


def test_a_trial_is_neither_dropped_nor_enlarged_by_a_restart():
    watch = Watch()
    watch.queued_at = [watch.now - number / 14 for number in range(200, 0, -1)]
    [scale] = watch.traffic(seconds=120, per_second=14).scales
    assert (scale.trial, scale.desired_workers) == (True, 3)
    assert_survives(watch)
    watch.restart()
    watch.traffic(seconds=60, per_second=14)
    assert {desired(report) for report in watch.reports[-12:]} - {None} == {3}


@pytest.mark.parametrize("figure", [math.inf, -math.inf, 0.0])
def test_infinite_and_empty_figures_survive(figure):
    watch = Faulty().start("slow")
    watch.run(45)
    memory = load(watch.analyst.memory())
    memory.notes.circles["jobs"] = Circle({}, figure, figure)
    memory.notes.interventions.append(
        Intervention("jobs", "pool", 1.0, Throughput(0.0, 0.0, figure, 0), True)
    )
    for key, track in memory.state.tracks.items():
        finding = replace(track.finding, evidence=(Evidence("It never drains", "drain_seconds", figure),))
        memory.state.tracks[key] = replace(track, detection=replace(track.detection, finding=finding))
    assert load(dump(memory)) == memory


def test_an_empty_memory_survives():
    assert load(dump(Memory())) == Memory()


@pytest.mark.parametrize(
    "text", ["[]", "{", '{"state": 1}', '{"state": {"tracks": {"a": {}}}}', '{"learned_until": 1}']
)
def test_a_damaged_memory_is_learned_anew(text):
    assert load(Analyst(Watch().deployment, text).memory()) == Memory()


def test_a_memory_from_before_the_phases_keeps_its_baselines_and_open_findings():
    text = BEFORE_PHASES.read_text()
    tracks = load(text).state.tracks
    watch = Watch(now=START + 100)
    watch.analyst = Analyst(watch.deployment, text)
    watch.queued_at = [watch.now - number / 2 for number in range(60, 0, -1)]
    report = watch.traffic(seconds=90, takes=(8.0,))
    assert {tuple(loud(report)) for report in watch.reports} == {("downstream_slow", "backlog_growing")}
    assert {report.bottleneck for report in watch.reports} == {"downstream"}
    assert report.findings[0].since == pytest.approx(tracks[report.findings[0].key].since, abs=10)
    assert report.workflows[0].baseline_seconds == pytest.approx(1.0, rel=0.1)
