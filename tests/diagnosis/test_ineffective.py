"""Runs that succeed and no longer do their work, and healthy ones that have nothing to do."""

import json
import math
import random
import re
from dataclasses import asdict, replace

import pytest

from n8n_vitals.diagnosis.baselines.changes import threshold
from n8n_vitals.diagnosis.baselines.items import Flow
from n8n_vitals.diagnosis.baselines.passages import Visit
from n8n_vitals.history.masking import Mask
from n8n_vitals.model.deployment import MinItems
from n8n_vitals.model.items import Outlet
from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from tests.diagnosis.items import Shop, fetch_and_filter, switch
from tests.diagnosis.watch import DAY, HOUR, MONDAY

ID = "workflow_ineffective"
WORKS, DROPS, NOTHING = fetch_and_filter(5, 3), fetch_and_filter(5, 0), fetch_and_filter(0, 0)


def seasoned(mode="webhook", every=5, **deployment):
    shop = Shop(mode, **deployment)
    shop.run(WORKS, 30, every)
    return shop


@pytest.mark.parametrize("mode", ["webhook", "trigger", "integrated"])
@pytest.mark.parametrize("every", [5, 300, HOUR, DAY])
def test_a_filter_that_passes_nothing_is_named_after_three_runs_at_any_pace(mode, every):
    shop = seasoned(mode, every)
    assert shop.run(DROPS, 2, every) == []
    [finding] = shop.run(DROPS, 1, every)
    assert (finding.reason, finding.subject["node"]) == ("stops_early", "Keep")
    assert finding.since == shop.now - 2 * every
    assert finding.execution_ids == (31, 32, 33)
    knows_its_week = mode == "webhook" or every == DAY
    assert finding.severity == ("critical" if knows_its_week and every > 5 else "warning")
    assert shop.run(DROPS, 2, every)[0].severity == ("critical" if knows_its_week else "warning")


def test_it_says_what_was_usual_and_closes_when_items_pass_again():
    shop = seasoned()
    [finding] = shop.run(DROPS, 5)
    assert finding.summary == "sync succeeds, but items have stopped at the node Keep for 20 s"
    assert [evidence.text for evidence in finding.evidence] == [
        "No item went on in the last 5 runs that were read, although it was last given 5 items",
        "Before that, it passed on about 3 items in 100% of its runs",
        "No item from it reaches Store",
    ]
    assert shop.run(WORKS, 5) == []
    assert shop.run(DROPS, 3)


def test_an_empty_answer_is_a_warning_at_the_node_that_asked():
    [finding] = seasoned().run(NOTHING, 3)
    assert (finding.reason, finding.severity, finding.subject["node"]) == ("no_items", "warning", "Fetch")


def test_a_filter_is_judged_by_the_runs_that_reach_it_although_most_find_nothing():
    shop = Shop()
    for outlets in [WORKS] * 20 + [DROPS] * 3:
        assert shop.run(NOTHING, 4) == []
        shop.run(outlets)
    assert shop.found()[0].subject["node"] == "Keep"


def test_a_filter_that_passed_every_other_event_takes_more_runs():
    shop, draw = Shop(), random.Random(1)
    for _ in range(100):
        shop.run(draw.choice([WORKS, DROPS]))
    assert ID not in shop.ever()
    assert shop.run(DROPS, 25)[0].severity == "warning"


def test_a_workflow_that_usually_finds_nothing_or_has_no_past_is_healthy():
    rare, young = Shop(), Shop()
    for _ in range(15):
        rare.run(NOTHING, 4)
        rare.run(WORKS)
    young.run(WORKS, 5)
    assert rare.run(NOTHING, 150) == young.run(DROPS, 50) == []


def test_a_burst_of_events_that_are_filtered_out_is_one_event():
    shop = Shop()
    for _ in range(20):
        shop.run(WORKS, 2, every=60)
        shop.run(DROPS, every=60)
    assert shop.run(DROPS, 3, at_once=20) == []


def test_empty_stretches_that_keep_ending_by_themselves_become_usual():
    shop = seasoned()
    alarms = []
    for _ in range(4):
        alarms.append(bool(shop.run(NOTHING, 10)))
        shop.run(WORKS, 10)
    assert alarms == [True, True, False, False]


def test_a_switch_is_reported_when_all_goes_to_its_fallback_but_not_when_a_side_branch_ends():
    ways = [switch(*(way == n for way in range(5))) for n in range(5)]
    broken, mended = Shop(), Shop()
    for n in range(60):
        broken.run(ways[n % 4])
        mended.run(ways[4 if n % 4 == 0 else 0])
    assert broken.run(ways[4], 4)[0].subject["node"] == "Route"
    assert broken.run(ways[4], 60)
    assert mended.run(ways[0], 100) == []


def test_a_main_branch_that_dries_up_is_a_warning_while_another_takes_the_items():
    shop = Shop()
    shop.run(switch(4, 1), 30)
    [finding] = shop.run(switch(0, 5), 4)
    assert finding.summary == "sync succeeds, but the node Route has sent no items to Way 0 for 15 s"
    assert finding.severity == "warning"


def test_an_edit_of_another_node_keeps_what_was_learned_and_is_named():
    shop = seasoned()
    shop.publish(version="v2")
    [finding] = shop.run(DROPS, 3, layout=1)
    assert finding.evidence[-1].text == "sync was edited just as this began"


def test_a_filter_that_is_made_stricter_is_healthy_and_one_that_then_passes_nothing_is_not():
    stricter, wrong = seasoned(), seasoned()
    for _ in range(3):
        stricter.run(fetch_and_filter(5, 0, digest=1), 30)
        stricter.run(fetch_and_filter(5, 1, digest=1))
    assert ID not in stricter.ever()
    [finding] = wrong.run(fetch_and_filter(5, 0, digest=1), 50)
    assert (finding.severity, finding.evidence[-1].name) == ("warning", "node_edited")


def test_it_outlasts_a_restart_and_a_new_name_but_not_the_node_or_the_workflow():
    shop = seasoned()
    [first] = shop.run(DROPS, 3)
    shop.restart()
    [later] = shop.run(fetch_and_filter(5, 0, name="Paid"), 12, layout=1)
    assert (later.since, later.subject["node"]) == (first.since, "Paid")
    shop.publish(active=False)
    shop.see(seconds=20)
    assert shop.found() == []
    shop.publish()
    assert shop.run(WORKS[:2], 5, layout=2) == []


def test_a_failing_service_is_not_also_an_empty_answer():
    failed = NodeTrace("Fetch", kind="call", host="api.example", code="503")
    shop = seasoned()
    shop.run(NOTHING, 20, nodes=(failed,))
    assert shop.ever() == {"downstream_failing"}


def test_past_ten_workflows_the_rest_share_one_finding():
    shop, keys = Shop(), [f"w{n}" for n in range(14)]
    shop.always(WorkflowsReading(tuple(Workflow(key, key, active=True) for key in keys)))
    for outlets in [WORKS] * 30 + [DROPS] * 5:
        traces = [shop.trace(outlets) for _ in keys]
        own = (
            replace(t, execution=replace(t.execution, workflow_id=key))
            for t, key in zip(traces, keys, strict=True)
        )
        shop.see(PayloadsReading(tuple(own)))
    *singly, others = shop.found()
    assert (len(singly), others.severity, len(others.harms)) == (10, "critical", 4)


def test_a_masked_export_of_the_finding_alone_names_no_node():
    line = json.dumps({"report": {"findings": [asdict(seasoned().run(DROPS, 3)[0])]}}).encode()
    assert not re.search(rb"sync|Keep|Store", Mask([line]).apply(line))


def test_manual_runs_count_for_nothing():
    shop = seasoned()
    shop.mode = "manual"
    assert shop.run(DROPS, 10) == []


def test_a_break_before_the_start_is_found_in_stored_runs():
    shop = Shop("trigger")
    past = [(hours * HOUR, fetch_and_filter(9, hours % 3 + 1)) for hours in range(240, 20, -12)]
    [finding] = shop.stored([*past, *((hours * HOUR, DROPS) for hours in (4, 3, 2, 1))])
    assert finding.since == shop.now - 4 * HOUR


def test_nights_in_stored_runs_are_not_reported_when_the_next_one_comes():
    shop = Shop("trigger")
    shop.stored([(hours * HOUR, NOTHING if hours % 24 == 12 else WORKS) for hours in range(138, 0, -6)])
    shop.run(WORKS, 200, every=60)
    assert shop.run(NOTHING, 100, every=60) == []


def test_without_payloads_it_is_not_judged_and_the_status_is_ok():
    shop = Shop(read_payloads=False)
    report = shop.see(seconds=30)
    assert (report.status, ID in report.unjudged) == ("ok", True)


EACH_RUN = (MinItems("sync", "Keep", 3),)
HOURLY = (MinItems("w1", "Store", 5, HOUR),)


@pytest.mark.parametrize(("outlets", "items"), [(fetch_and_filter(5, 2), "2 items"), (NOTHING, "0 items")])
def test_one_run_with_fewer_items_than_the_policy_expects_is_critical(outlets, items):
    shop = Shop(min_items=EACH_RUN)
    assert shop.run(WORKS) == []
    [finding] = shop.run(outlets)
    assert (
        finding.summary
        == f"The node Keep of sync put out {items} in its last run, and at least 3 are expected"
    )
    assert (finding.severity, finding.reason) == ("critical", "no_items")
    assert shop.run(WORKS, 5) == []


def test_the_last_stored_run_counts_for_the_policy():
    assert Shop(min_items=EACH_RUN).stored([(2 * DAY, WORKS), (DAY, DROPS)])[0].severity == "critical"


def test_the_policy_and_the_past_make_one_finding_at_the_node_where_items_stop():
    [finding] = seasoned(min_items=EACH_RUN).run(NOTHING, 3)
    assert (finding.subject["node"], finding.severity) == ("Fetch", "critical")


def test_items_over_a_time_are_added_up():
    shop = Shop(min_items=HOURLY)
    for _ in range(6):
        shop.run(WORKS, every=60)
        shop.run(NOTHING, 19, every=60)
    assert ID not in shop.ever()
    assert "put out 3 items in the last 60 min" in shop.run(NOTHING, 25, every=60)[0].summary


def test_a_time_that_was_not_watched_is_not_judged_and_one_with_an_unread_run_is_a_warning():
    away, unread = Shop(min_items=HOURLY), Shop(min_items=HOURLY)
    for shop in (away, unread):
        shop.run(NOTHING, 40, every=60)
    away.restart(600)
    unread.see(ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("w1", 1),)))
    assert away.run(NOTHING, 55, every=60) == []
    assert away.run(NOTHING, 10, every=60)[0].severity == "critical"
    assert unread.run(NOTHING, 25, every=60)[0].severity == "warning"


def test_a_rule_that_names_nothing_says_so():
    shop = Shop(min_items=(MinItems("snyc", "Keep", 1),))
    assert "names snyc, which is not a workflow" in shop.see().unjudged[ID]
    [finding] = Shop(min_items=(MinItems("sync", "Kepe", 1),)).run(WORKS)
    assert finding.evidence[-1].text == "No run has reached a node named Kepe"


def poisson(draw, mean):
    if mean > 30:
        return round(draw.gauss(mean, math.sqrt(mean)))
    items, left = 0, mean - draw.expovariate(1)
    while left > 0:
        items, left = items + 1, left - draw.expovariate(1)
    return items


def healthy_runs(draw, days=7):
    """Of one node: a poller or a filter of events, in some time zone, with nights, weekends and edits."""
    by_clock, every = draw.random() < 0.6, draw.choice([120, 300, 900, 900, HOUR, HOUR, 6 * HOUR, DAY])
    zone, opens, hours = draw.randint(-8, 10), draw.choice([7, 8, 8.5, 9]), draw.choice([8, 9, 10, 14])
    shape, night = draw.choice(["office", "wave", "flat"]), draw.choice([0.0, 0.0, 0.02, 0.2])
    mean, share = draw.choice([0.02, 0.2, 1, 3, 10, 100]), draw.choice([1.0, 1.0, 0.98, 0.8, 0.5, 0.1])
    weekend, digest = draw.choice([0.0, 0.3, 1.0]), 0
    at = start = MONDAY + draw.randrange(7 * DAY) // 60 * 60
    edits = sorted(start + draw.uniform(0, days * DAY) for _ in range(draw.randrange(3)))
    while at < start + days * DAY:
        local = at - MONDAY + zone * HOUR
        part = (local % DAY / HOUR - opens) / hours
        busy = {"office": 0 <= part < 1, "wave": math.sin(math.pi * part) ** 2 * (0 <= part < 1), "flat": 1}[
            shape
        ]
        busy = max(night, busy * (weekend if local // DAY % 7 >= 5 and shape != "flat" else 1))
        if edits and at > edits[0]:
            edits, digest, share, mean = (
                edits[1:],
                digest + 1,
                draw.choice([share, 0.5]),
                mean * draw.choice([1, 0.5]),
            )
        if by_clock:
            yield Visit(at, 0, Outlet("Node", poisson(draw, mean * busy), "source", digest=digest), by_clock)
        elif draw.random() < busy:
            yield Visit(at, 0, Outlet("Node", int(draw.random() < share), "source", digest=digest), by_clock)
        at += every if by_clock else draw.expovariate(1 / every)


def first_alarm(visits, tests=500):
    flow = Flow()
    for runs, visit in enumerate(visits):
        flow.add(Trace(Execution(runs), outlets=(visit.outlet,)), visit, set(), threshold(runs, tests))
        if flow.dry:
            return visit.at
    return None


@pytest.mark.long
def test_a_healthy_week_of_500_workflows_from_a_cold_start_raises_at_most_one_warning():
    alarms = [seed for seed in range(500) if first_alarm(healthy_runs(random.Random(seed)))]
    assert len(alarms) <= 1, alarms


@pytest.mark.parametrize(
    ("broken_at", "within"), [(2 * DAY + 13.2 * HOUR, 6 * 60), (2 * DAY + 3 * HOUR, 8 * HOUR)]
)
def test_a_poller_that_rests_at_night_is_reported_in_its_working_hours(broken_at, within):
    draw = random.Random(1)
    visits = (
        Visit(
            MONDAY + at,
            0,
            Outlet("Fetch", poisson(draw, 8) * (9 <= at % DAY / HOUR < 17), "source"),
            by_clock=True,
        )
        for at in range(0, 4 * DAY, 60)
    )
    broken = (
        v if v.at < MONDAY + broken_at else replace(v, outlet=Outlet("Fetch", 0, "source")) for v in visits
    )
    assert 0 < first_alarm(broken) - MONDAY - broken_at <= within
