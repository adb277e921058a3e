"""The diagnosis on simulated incidents: the named ones, and the same incident at another pace or size."""

from dataclasses import replace
from statistics import median

import pytest

from tests.simulation.__main__ import load
from tests.simulation.autoscalers import play_out
from tests.simulation.case import NOON, Case
from tests.simulation.deployments import split, stretched
from tests.simulation.generator import pinned
from tests.simulation.harms import is_valid
from tests.simulation.incidents import capacity, failures, slowness
from tests.simulation.judging import judge
from tests.simulation.playing import play
from tests.simulation.reports import reports_of
from tests.simulation.scenarios import HOST, SCENARIOS, calling
from tests.simulation.system import System

pytestmark = pytest.mark.long


def score_of(case):
    open_loop = replace(case, loop=None)
    played = play(open_loop, read=case.loop is None)
    assert is_valid(open_loop, played)
    return judge(case, play_out(case) if case.loop else played)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_named_scenario_meets_every_target(name):
    assert score_of(SCENARIOS[name]).misses() == []


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param("cpu-bound", 14, id="unsaved-runs-wait-for-a-busy-worker"),
        pytest.param("cpu-bound", 614, id="calls-wait-for-a-node-that-computes"),
        pytest.param("cpu-bound", 2_000_275, id="only-some-workers-are-blocked"),
        pytest.param("lost-workers", 2_000_223, id="long-unsaved-runs-end-just-after-the-start"),
        pytest.param("lost-workers", 3_000_005, id="failed-runs-are-read-first-at-a-high-pace"),
        pytest.param("broken-workflow", 4_000_779, id="one-workflow-fills-the-sample-with-failures"),
        pytest.param("cpu-bound", 3_000_214, id="two-services-slow-at-the-same-time"),
        pytest.param("broken-partly", 188, id="one-run-in-ten-fails-soon-after-the-start"),
        pytest.param("stray-worker", 818, id="failures-end-with-the-stray-worker-that-caused-them"),
        pytest.param("pool", 517, id="connections-look-idle-over-a-very-slow-link"),
        pytest.param("healthy-week", 130, id="an-expected-backlog-ends-between-two-samples"),
        pytest.param("overload", 1196, id="a-few-long-runs-in-an-overload"),
        pytest.param("limit-anywhere", 526, id="a-service-that-was-hardly-called-before"),
        pytest.param("slow-then-timeout", 651, id="as-slow-at-a-lighter-load-is-no-limit"),
    ],
)
def test_a_generated_case_that_is_easy_to_get_wrong_meets_every_target(kind, seed):
    assert judge(*pinned(kind, seed)).misses() == []


def test_the_load_is_sized_by_the_jobs_that_arrive_and_not_by_those_that_priority_leaves_waiting():
    case, played = load("782")
    parts = [
        report.slot_accounts[0].needed_slots / round_.load.slots
        for round_, report in reports_of(case, played)
        if round_.load and round_.waiting > 500
    ]
    assert 0.85 < median(parts) < 1.15


def test_a_step_that_empties_the_queue_into_a_saturated_service_is_taken_back():
    case, played = load("702")
    workers = [round_.workers for round_ in played.rounds if round_.load]
    assert workers[-1] < 0.7 * max(workers)
    assert judge(case, played).useless_workers is None


def test_a_slow_service_is_at_no_limit_once_a_step_up_has_helped():
    assert judge(*load("629")).misses() == []


def test_errors_that_a_rare_workflow_swallowed_end_when_the_service_has_recovered_for_the_others():
    assert judge(*load("7000271")).closed


def test_a_service_that_answers_ever_later_is_not_hung():
    """Too few calls came before the fault to show that they have increased, so its limit is not named."""
    case, played = pinned("slow-under-load", 3_000_484)
    reports = [report for _, report in reports_of(case, played) if report.lead]
    assert {report.findings[0].key for report in reports} == {"downstream_slow:api0.example.com"}


SYSTEM = System(
    (calling("main", 1.5, 1.5), calling("other", 0.5, 0.5, "other.example.com")),
    concurrency=5,
    stored_seconds=3600,
)

FAULTS = {
    "overload": lambda system: capacity.overload(system, NOON, system.callers(HOST), 1.8),
    "slow": lambda system: slowness.slow_service(system, NOON, HOST, 8),
    "failing": lambda system: failures.failing(system, NOON, HOST),
    "throttled": lambda system: failures.throttled(system, NOON, HOST, 0.5),
}

SHAPES = {
    "as-it-is": (SYSTEM, 1),
    "60-times-slower": (stretched(SYSTEM, 60), 60),
    "600-times-slower": (stretched(SYSTEM, 600), 600),
    "in-200-workflows": (split(SYSTEM, "main", 200), 1),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_verdict_depends_neither_on_the_pace_nor_on_the_number_of_workflows(fault, shape):
    system, factor = SHAPES[shape]
    incident = replace(FAULTS[fault](system), seconds=240 * factor)
    score = score_of(Case(fault, system, incident, interval_seconds=5 * factor, warm_up_seconds=60 * factor))
    assert (score.right, score.openings, score.opposite_levers) == (True, 1, set()), score.misses()


def test_a_few_long_runs_do_not_stand_for_all_in_the_slots_that_the_load_needs():
    case, played = pinned("overload", 2_000_601)
    *_, (_, report) = (tick for tick in reports_of(case, played) if tick[0].at <= case.end)
    # This overload is 2.1 times what its 20 slots can do.
    assert report.slot_accounts[0].needed_slots == pytest.approx(42, rel=0.3)


def test_workers_that_stop_in_good_order_between_rare_samples_have_not_crashed():
    case, played = load("115", None)
    assert case.interval_seconds > 35 and case.loop
    reports = [report for _, report in reports_of(case, played)]
    workers = [report.scales[0].current_workers for report in reports if report.scales]
    assert max(workers) - workers[-1] >= 2
    assert "process_restarting" not in {finding.id for report in reports for finding in report.findings}
