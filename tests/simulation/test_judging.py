"""The judge must fail what is wrong. It is shown made-up reports of one played incident."""

from dataclasses import replace

import pytest

from n8n_vitals.model.report import Finding, Report, Scale
from tests.simulation import judging, table
from tests.simulation.case import NOON, Case
from tests.simulation.generator import generate
from tests.simulation.harms import is_valid
from tests.simulation.incidents import failures, slowness
from tests.simulation.kinds import KINDS, kind_of
from tests.simulation.playing import play
from tests.simulation.scenarios import HOST, SCENARIOS, calling
from tests.simulation.system import System

SYSTEM = System((calling("report", 0.05, 1.0),))
CASE = Case("failing", SYSTEM, failures.failing(SYSTEM, NOON, HOST))
RIGHT = Finding("downstream_failing", "", key="downstream_failing:host", subject={"host": HOST})
MORE_WORKERS = Finding("capacity_exhausted", "", key="capacity_exhausted")


@pytest.fixture(scope="module")
def played():
    return play(CASE)


def score_of(played, findings_of, scales=()):
    def report(round_):
        shown = scales if round_.bad_runs else ()
        return Report("warning", "downstream", round_.at, findings=tuple(findings_of(round_)), scales=shown)

    return judging.score_of(CASE, [(round_, report(round_)) for round_ in played.rounds])


def from_bad_run(number, *findings):
    return lambda round_: findings if round_.bad_runs >= number else ()


def test_the_right_cause_at_the_third_bad_run_misses_nothing(played):
    assert score_of(played, from_bad_run(3, RIGHT)).misses() == []


@pytest.mark.parametrize(
    ("findings_of", "miss"),
    [
        (from_bad_run(1), "never named"),
        (from_bad_run(5, RIGHT), "named after"),
        (from_bad_run(0, RIGHT), "false warning"),
        (from_bad_run(1, replace(RIGHT, subject={"host": "other.example.com"})), "wrong cause"),
        (from_bad_run(1, replace(RIGHT, subject={"workflow_id": "report"})), "never named"),
        (from_bad_run(1, replace(RIGHT, muted="muted")), "never named"),
        (from_bad_run(1, RIGHT, MORE_WORKERS), "OPPOSITE add_workers"),
        (from_bad_run(1, RIGHT, replace(RIGHT, key="another")), "opens 2 times"),
        (lambda round_: [RIGHT] * (round_.bad_runs % 2), "unsteady"),
        (lambda round_: [RIGHT] * (round_.bad_runs == 1), "no alert"),
    ],
)
def test_each_fault_of_a_diagnosis_is_a_miss(played, findings_of, miss):
    assert miss in "; ".join(score_of(played, findings_of).misses())


def test_a_scaling_signal_that_rises_is_the_opposite_lever_and_shows_in_the_table(played):
    score = score_of(played, from_bad_run(1, RIGHT), (Scale("jobs", 3, 2, ""),))
    assert score.opposite_levers == {"add_workers"}
    assert "| none | 1 of 1 (100.0%) | **missed** |" in table.render([score], [])


def test_a_fault_that_does_no_harm_is_no_incident(played):
    harmless = replace(CASE, incident=slowness.slow_service(SYSTEM, NOON, HOST, 1.2))
    assert is_valid(CASE, played)
    assert not is_valid(harmless, play(harmless))


def test_a_seed_gives_the_same_samples_each_time():
    assert generate(4)[1] == generate(4)[1]


def test_every_hundred_seeds_hold_each_kind_at_its_share():
    kinds = [kind_of(seed) for seed in range(1234, 1334)]
    assert {kind: kinds.count(kind) for kind in KINDS} == {name: kind.share for name, kind in KINDS.items()}


def test_a_check_that_fails_because_of_a_bug_fails_the_case(played):
    def report(round_):
        unjudged = {"slots_hung": "This check failed because of a bug in n8n-vitals; its log has the details"}
        findings = from_bad_run(3, RIGHT)(round_)
        return Report("warning", "downstream", round_.at, findings=findings, unjudged=unjudged)

    score = judging.score_of(CASE, [(round_, report(round_)) for round_ in played.rounds])
    assert not score.right
    assert "BUG in slots_hung" in score.misses()


def misses_in(name, bottleneck, *findings):
    case = SCENARIOS[name]
    ticks = [
        (round_, Report("warning", bottleneck, round_.at, findings=findings if round_.load else ()))
        for round_ in play(case, read=False).rounds
    ]
    return "; ".join(judging.score_of(case, ticks).misses())


def test_a_plain_slowdown_is_not_a_saturated_service():
    name, slow = "a-service-slows-from-2-to-14-seconds", replace(RIGHT, id="downstream_slow", key="slow")
    assert misses_in(name, "downstream", slow) == ""
    assert "wrong cause slow (saturated)" in misses_in(name, "downstream", replace(slow, reason="saturated"))


def test_a_code_node_that_waits_is_not_short_of_cpu():
    name, subject = "a-code-node-waits-12-seconds", {"workflow_id": "enrich"}
    assert misses_in(name, "downstream", Finding("downstream_slow", "", subject=subject)) == ""
    assert "OPPOSITE blame_cpu" in misses_in(name, "self", Finding("worker_cpu_bound", "", subject=subject))


def test_of_two_faults_the_one_that_holds_the_slots_must_lead():
    name, throttling = "an-overload-beside-instant-429s", replace(RIGHT, id="downstream_throttling")
    assert misses_in(name, "self", MORE_WORKERS, throttling) == ""
    assert misses_in(name, "self", MORE_WORKERS) == "the second fault is not shown"
    assert "never named" in misses_in(name, "downstream", throttling, MORE_WORKERS)
