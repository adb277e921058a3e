"""The judge must fail a wrong lever. Made-up signals steer the fleet, and made-up findings go with them."""

from dataclasses import replace
from functools import cache

import pytest

from n8n_vitals.model.report import Finding, Report, Scale
from tests.simulation import judging, table
from tests.simulation.autoscalers import PEERS, Autoscaler, Oracle
from tests.simulation.playing import play
from tests.simulation.scenarios import HOST, SCENARIOS

pytestmark = pytest.mark.long

SATURATED = SCENARIOS["a-service-serves-9-of-12-slots-autoscaled"]
UP_TO_A_LIMIT = SCENARIOS["an-overload-meets-a-limit-of-20-autoscaled"]
OVERLOAD = SCENARIOS["an-overload-stays-below-a-limit-autoscaled"]
RUNAWAY = SCENARIOS["a-workflow-calls-itself-by-an-expression-autoscaled"]
SLOW = SCENARIOS["a-code-node-waits-12-seconds-autoscaled"]

SLOTS = Finding("capacity_exhausted", "", "critical", key="capacity_exhausted")
LIMIT = Finding("downstream_slow", "", "critical", key="slow", subject={"host": HOST}, reason="saturated")


@cache
def peers_of(name):
    case = SCENARIOS[name]
    return {name: play(case, peer(case), read=False) for name, peer in PEERS.items()}


def score_of(case, signal, finding=lambda round_: None):
    """`signal` takes the seconds since the onset, and gives a count, or a count and whether it is a trial."""

    def scales(round_):
        wanted = signal(round_.at - case.onset) if round_.load else case.system.workers
        count, trial = wanted if isinstance(wanted, tuple) else (wanted, False)
        return (Scale("jobs", count, round_.workers, "", trial),) if count else ()

    class Scripted(Autoscaler):
        def wanted(self, round_, played):
            return next((scale.desired_workers for scale in scales(round_)), None)

    def report(round_):
        findings = tuple(filter(None, [round_.load and finding(round_)]))
        bottleneck = "self" if findings and findings[0].id == SLOTS.id else "downstream"
        return Report("critical", bottleneck, round_.at, findings=findings, scales=scales(round_))

    rounds = play(case, Scripted(case), read=False).rounds
    return judging.score_of(case, [(round_, report(round_)) for round_ in rounds], peers_of(case.name))


def row(score, words):
    [line] = [line for line in table.render([score], []).splitlines() if words in line]
    return line


def test_holding_still_at_a_saturated_service_misses_nothing():
    assert score_of(SATURATED, lambda _: 2, lambda _: LIMIT).misses() == []


@pytest.mark.parametrize(
    ("case", "signal", "finding"),
    [
        pytest.param(SATURATED, lambda _: 3, LIMIT, id="the signal rises"),
        pytest.param(SATURATED, lambda _: 2, replace(LIMIT, do=("Run 4 workers.",)), id="a finding says so"),
        pytest.param(SATURATED, lambda _: None, SLOTS, id="the slots are blamed"),
        pytest.param(SATURATED, lambda t: (4, True) if t < 100 else 2, LIMIT, id="a trial is too large"),
        pytest.param(SATURATED, lambda _: (3, True), LIMIT, id="a trial is kept"),
        pytest.param(SATURATED, lambda t: (3, True) if t < 100 else None, LIMIT, id="the signal then goes"),
        pytest.param(SATURATED, lambda t: (3 + (t > 80), True) if t < 150 else 2, LIMIT, id="a second trial"),
        pytest.param(UP_TO_A_LIMIT, lambda t: 4 if t < 200 else 6, LIMIT, id="a step past the knee"),
        pytest.param(OVERLOAD, lambda t: 12 if t < 300 else 14, None, id="the workers are idle"),
        pytest.param(RUNAWAY, lambda _: 4, None, id="the load makes itself"),
    ],
)
def test_workers_that_buy_nothing_are_a_miss(case, signal, finding):
    score = score_of(case, signal, lambda _: finding)
    assert "USELESS" in "; ".join(score.misses())
    assert row(score, "buy nothing").endswith("**missed** |")


@pytest.mark.parametrize("case", [SATURATED, SLOW], ids=["saturated", "slow"])
def test_a_small_trial_that_is_withdrawn_is_neither_useless_nor_the_opposite_lever(case):
    trial = replace(SLOTS, confidence="medium", do=("Run 3 workers as a trial.",))
    score = score_of(
        case, lambda t: (3, True) if t < 150 else 2, lambda r: trial if r.at < case.onset + 150 else None
    )
    assert (score.useless_workers, score.opposite_levers) == (None, set())


def test_workers_as_the_cure_for_a_slowdown_are_the_opposite_lever_although_they_finish_more():
    score = score_of(SLOW, lambda _: 4)
    assert (score.useless_workers, score.opposite_levers) == (None, {"add_workers"})


@pytest.mark.parametrize(
    ("finding", "right"),
    [
        pytest.param(lambda r: SLOTS if r.workers == 2 else LIMIT, True, id="it follows the fleet"),
        pytest.param(lambda r: SLOTS, False, id="always the slots"),
        pytest.param(
            lambda r: SLOTS if r.workers == 2 else replace(LIMIT, reason=None), False, id="no reason"
        ),
    ],
)
def test_the_right_cause_changes_as_the_fleet_crosses_the_limit(finding, right):
    assert score_of(UP_TO_A_LIMIT, lambda t: 2 if t < 100 else 4, finding).right == right


def test_a_limit_above_the_slots_is_not_the_cause():
    score = score_of(UP_TO_A_LIMIT, lambda _: 2, lambda _: LIMIT)
    assert (score.right, score.opposite_levers) == (False, {"blame_downstream"})


def test_an_overload_needs_a_finding_only_while_jobs_wait_for_long():
    assert score_of(OVERLOAD, lambda _: 7).averted
    unnamed = score_of(OVERLOAD, lambda t: 2 if t < 150 else 8)
    assert (unnamed.averted, unnamed.right) == (False, False)
    assert score_of(OVERLOAD, lambda t: 2 if t < 150 else 8, lambda r: SLOTS if r.waiting else None).right


def test_a_runaway_needs_a_finding_however_many_workers_hide_its_backlog():
    score = score_of(RUNAWAY, lambda _: 20)
    assert (score.averted, score.right) == (False, False)


def test_the_oracles_own_counts_meet_every_target_of_the_loop():
    counts = {r.at - OVERLOAD.onset: r.ordered for r in peers_of(OVERLOAD.name)["oracle"].rounds}
    score = score_of(OVERLOAD, counts.get)
    assert score.loop.costs["signal"] == score.loop.costs["oracle"]
    assert all(row(score, words).endswith("| met |") for words in ("three steps", "Waiting in", "stuck"))


@pytest.mark.parametrize(
    ("signal", "words"),
    [
        pytest.param(lambda _: 14, "three steps", id="too many"),
        pytest.param(lambda t: min(7, 3 + int(t // 30)), "three steps", id="too many steps"),
        pytest.param(lambda t: 2 if t < 120 else 7, "Waiting in", id="too late"),
        pytest.param(lambda _: 3, "stuck", id="too few for good"),
    ],
)
def test_a_signal_that_serves_an_overload_badly_misses_its_target(signal, words):
    assert row(score_of(OVERLOAD, signal), words).endswith("**missed** |")


def test_the_oracle_stops_at_a_limit_and_the_queue_length_does_not():
    oracle, by_length = (peers_of(UP_TO_A_LIMIT.name)[name].rounds for name in ("oracle", "queue length"))
    at_most = -(-20 // UP_TO_A_LIMIT.system.concurrency)
    assert max(r.workers for r in oracle) == at_most < max(r.workers for r in by_length)
    costs = score_of(UP_TO_A_LIMIT, lambda _: at_most).loop.costs
    assert costs["queue length"].calls_over_limit > 2 * costs["oracle"].calls_over_limit


def test_workers_start_after_their_delay_and_not_while_their_machines_are_gone():
    case = replace(OVERLOAD, incident=replace(OVERLOAD.incident, fixed_fleet_seconds=100))
    grown_at = next(r.at for r in play(case, Oracle(case), read=False).rounds if r.workers > 2)
    assert 0 <= grown_at - case.onset - 100 - case.loop.startup_seconds < 3 * case.interval_seconds
