"""Severity follows the harm, whichever finding names the cause."""

from dataclasses import replace
from itertools import groupby
from random import Random

import pytest

from n8n_vitals.diagnosis.baselines.losses import Losses
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    Tally,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.queue import Job
from tests.diagnosis.harms import CHECKOUT, STEPS, TRIAL, Shop
from tests.diagnosis.test_schedules import NIGHTLY, TWO_AM, until, watching, with_deadline
from tests.diagnosis.watch import DAY, HOUR, MONDAY, SYNC, loud, queue, seasoned

HTTP = "n8n-nodes-base.httpRequest"
SERVICE_ERRORS = {
    "401": ({"code": "401"}, "workflow_failing"),
    "500": ({"code": "500"}, "downstream_failing"),
    "429": ({"code": "429"}, "downstream_throttling"),
    "quota": ({"code": "429", "error_kind": "quota"}, "downstream_throttling"),
    "refused": ({"code": "ECONNREFUSED", "retries": True}, "downstream_failing"),
}
LOSSES = {
    **SERVICE_ERRORS,
    **{f"{name} swallowed": (how | {"swallowed": True}, id) for name, (how, id) in SERVICE_ERRORS.items()},
    "404": ({"code": "404"}, "workflow_failing"),
    "no runner": ({"error_kind": "runner_died"}, "workflow_failing"),
    "unsaved": ({"code": "401", "saved": False}, "workflow_failing"),
    "no payloads": ({"failures": {"payloads": "denied"}}, "workflow_failing"),
}
each_loss = pytest.mark.parametrize(("how", "finding_id"), LOSSES.values(), ids=list(LOSSES))


@each_loss
@pytest.mark.parametrize(("bad", "ticks", "gap"), [(1, 3, 1200), (1, 6, 5), (50, 1, 5)])
def test_losing_every_run_is_critical_at_any_pace(how, finding_id, bad, ticks, gap):
    report = Shop([CHECKOUT]).runs({"w1": (0, bad)}, ticks=ticks, gap=gap, **how)
    assert (report.status, loud(report)) == ("critical", [finding_id])


@each_loss
@pytest.mark.parametrize(("bad", "status"), [(1, "warning"), (5, "critical")])
def test_the_part_that_is_lost_decides(how, finding_id, bad, status):
    shop = Shop([CHECKOUT], past_runs=200)
    report = shop.runs({"w1": (10 - bad, bad)}, ticks=15, **how)
    assert (report.status, loud(report)) == (status, [finding_id])
    assert status == "critical" or "critical" not in shop.statuses()


@pytest.mark.parametrize("swallowed", [False, True])
def test_a_busy_neighbour_on_the_same_host_does_not_hide_a_workflow_that_loses_all(swallowed):
    report = Shop().runs({"w1": (0, 1), "w2": (15, 0)}, ticks=20, code="401", swallowed=swallowed)
    assert (report.status, report.lead.subject["workflow"]) == ("critical", "Checkout")


@pytest.mark.parametrize("swallowed", [False, True])
def test_a_shared_finding_names_who_loses_most_and_calms_down_when_that_ends(swallowed):
    shop = Shop(past_runs=300)
    report = shop.runs({"w1": (0, 1), "w2": (18, 2)}, ticks=20, code="503", swallowed=swallowed)
    assert "A large part of the runs of Checkout is lost" in [item.text for item in report.lead.evidence]
    assert report.status == "critical"
    report = shop.runs({"w1": (5, 0), "w2": (18, 2)}, ticks=40, code="503", swallowed=swallowed)
    assert report.status == "warning"


@pytest.mark.parametrize("swallowed", [False, True])
def test_unpublishing_the_workflow_that_loses_its_runs_ends_the_page(swallowed):
    shop = Shop([replace(CHECKOUT, active=True), TRIAL], past_runs=300)
    how = {"code": "503", "swallowed": swallowed}
    shop.runs({"w1": (1, 0)})
    assert shop.runs({"w1": (0, 1), "w2": (18, 2)}, ticks=20, **how).status == "critical"
    shop.always(WorkflowsReading((CHECKOUT, TRIAL)))
    assert shop.runs({"w2": (18, 2)}, ticks=10, **how).status == "warning"


def test_rare_workflows_that_each_lose_one_run_add_up():
    shop = Shop([Workflow(f"w{n}", steps=STEPS) for n in range(8)], past_runs=10)
    for number in range(5):
        report = shop.runs({f"w{number}": (0, 1)}, gap=600, code="503")
    assert (report.status, len(report.lead.harms)) == ("critical", 5)


def test_light_losses_that_turn_heavy_page_without_delay():
    shop = Shop([CHECKOUT], past_runs=200)
    assert shop.runs({"w1": (19, 1)}, ticks=60, code="500").status == "warning"
    assert shop.runs({"w1": (0, 20)}, code="500").status == "critical"


def test_a_blip_pages_nobody_but_a_lost_batch_does():
    blip, batch = Shop([CHECKOUT]), Shop([CHECKOUT])
    for shop in (blip, batch):
        assert shop.runs({"w1": (0, 3)}, code="404").status == "warning"
    assert blip.runs({"w1": (1, 0)}, ticks=20).status == "ok"
    assert "critical" not in blip.statuses()
    assert batch.runs({}, ticks=13).status == "critical"


def test_one_dead_host_among_the_many_that_a_workflow_calls_is_a_warning():
    shop = Shop([replace(CHECKOUT, steps=())])
    for _ in range(10):
        shop.runs({"w1": (0, 1)}, code="ENOTFOUND", host="gone.example")
        report = shop.runs({"w1": (30, 0)})
    assert (loud(report), "critical" in shop.statuses()) == (["downstream_failing"], False)


@pytest.mark.parametrize(
    ("node", "status"),
    [
        ({"type": HTTP, "code": "500", "items": 200, "failed_calls": 1}, "warning"),
        ({"type": HTTP, "code": "500", "items": 200, "failed_calls": 150}, "critical"),
        (
            {"type": "n8n-nodes-base.postgres", "code": "ECONNREFUSED", "items": 200, "failed_calls": 1},
            "critical",
        ),
        ({"model": "m", "code": "429", "retries": True, "runs": 2, "items": 2, "failed_calls": 1}, "warning"),
        (
            {"model": "m", "code": "429", "retries": True, "runs": 3, "items": 3, "failed_calls": 3},
            "critical",
        ),
    ],
)
def test_a_run_that_goes_on_loses_only_the_calls_that_got_no_answer(node, status):
    assert Shop([CHECKOUT]).runs({"w1": (0, 5)}, ticks=10, swallowed=True, **node).status == status


@pytest.mark.parametrize("how", [{"code": "404"}, {"code": "403", "swallowed": True}])
def test_a_workflow_that_may_always_have_lost_half_pages_only_when_it_loses_all(how):
    shop = Shop([CHECKOUT], past_runs=0)
    shop.runs({"w1": (5, 5)}, ticks=30, **how)
    assert "critical" not in shop.statuses()
    assert shop.runs({"w1": (0, 10)}, ticks=5, **how).status == "critical"
    assert Shop([CHECKOUT], past_runs=0).runs({"w1": (0, 1)}, ticks=4, gap=1200, **how).status == "critical"


def test_heavy_losses_stay_critical_across_a_restart_and_end_with_their_cause():
    shop = Shop([CHECKOUT])
    shop.runs({"w1": (0, 1)}, ticks=3, gap=1200, code="401")
    shop.restart()
    assert shop.runs({}, ticks=20).status == "critical"
    assert shop.runs({"w1": (2, 0)}, ticks=10).status == "ok"


@pytest.mark.parametrize("workflows", [1, 100])
@pytest.mark.parametrize(("ratio", "pages"), [(0.05, False), (0.3, True)])
def test_chance_neither_pages_for_light_losses_nor_withdraws_a_page(workflows, ratio, pages):
    random, losses, answers = Random(1), Losses(), []
    for runs in range(1, 1500):
        key = str(random.randrange(workflows))
        losses.add({key: random.random() < ratio}, {key: 1}, 0.0)
        losses.judge(runs, 100)
        answers.append(any(map(losses.are_heavy_for, losses.by_workflow)))
    assert [answer for answer, _ in groupby(answers)] == [False, True][: 1 + pages]


@pytest.mark.parametrize(
    ("late", "limits", "status"),
    [
        (90, {}, "warning"),
        (400, {}, "critical"),
        (400, {"Checkout": 3600}, "warning"),
        (9 * DAY, {}, "warning"),
    ],
)
def test_an_overdue_wait_is_critical_past_its_wait_limit(late, limits, status):
    rows = ExecutionsReading(2, overdue_waits=1, open=(Execution(1, "w1", "waiting", age_seconds=late),))
    report = Shop(max_wait_by_workflow=limits).see(rows, seconds=20)
    assert (report.status, loud(report)) == (status, ["waits_overdue"])


def test_every_finding_that_can_be_critical_for_its_consequence_has_an_alert():
    assert {id for id, kind in FINDINGS.items() if not kind.alert} == {"backlog_growing", "risky_settings"}


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(("zone", "status"), [("America/New_York", "critical"), (None, "warning")])
def test_a_missed_schedule_is_critical_unless_its_time_is_a_guess(count, zone, status):
    workflows = [replace(NIGHTLY, id=f"n{n}", timezone=zone, published_stamp=TWO_AM) for n in range(count)]
    report = until(watching(TWO_AM + HOUR, *workflows), TWO_AM + 5 * HOUR + 200)
    assert (report.status, loud(report)) == (status, ["workflow_silent"])


def test_a_missed_deadline_is_critical():
    assert until(with_deadline(MONDAY, MONDAY, every_seconds=HOUR), MONDAY + HOUR + 30).status == "critical"


@pytest.mark.parametrize(("served", "status"), [(0, "critical"), (20, "warning")])
def test_hung_runs_are_lost_runs_even_while_no_job_waits(served, status):
    watch = seasoned()
    watch.always(WorkflowsReading((replace(SYNC, timeout_seconds=None),)))
    for age in range(5, 200, 5):
        jobs = tuple(
            Job(n, n, "w1", run_seconds=age, worker=f"k{n % 2}", lock_ttl_seconds=59) for n in range(7)
        )
        rows = ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("w1", served),))
        report = watch.see(queue(active=7, active_jobs=jobs, arrived=served, departed=served), rows)
        assert age >= 120 or report.status != "critical"
    assert (report.status, report.lead.id) == (status, "slots_hung")
