"""Each thing that an expectation rules out makes a miss, and its near miss does not."""

import pytest

from lab import judging, score_table
from lab.incidents import INCIDENTS
from lab.trial import Outcome

ONSET = 1000.0
OK = {"status": "ok", "bottleneck": "none", "findings": []}
UNKNOWN = OK | {"status": "unknown"}


def finding(name, expect=None, **fields):
    subject, reason = (expect.subject, expect.reason) if expect else ({}, None)
    return {"id": name, "severity": "warning", "subject": subject, "reason": reason, "evidence": []} | fields


def warning(*findings, bottleneck="none"):
    return {"status": "warning", "bottleneck": bottleneck, "findings": list(findings)}


def right(incident, *others):
    expect = INCIDENTS[incident].expect
    return warning(finding(expect.finding, expect), *others, bottleneck=(*expect.bottlenecks, "none")[0])


def signal(desired, current=2, **more):
    return {"desired_workers": desired, "current_workers": current, **more}


def misses(incident, *looks, **facts):
    """A look is the seconds since the onset, the status, and the signal."""
    expect = INCIDENTS[incident].expect
    outcome = Outcome(incident, "2.40.7", 1, expect, False, workers=2, concurrency=5, onset_at=ONSET, **facts)
    for seconds, status, scale in looks:
        outcome.judge(ONSET + seconds, status, scale)
    outcome.conclude()
    return score_table.misses(incident, score_table.summarise(outcome))


@pytest.mark.parametrize(
    ("scale", "asks"),
    [
        (signal(3), True),
        (signal(3, trial=False), True),
        (signal(3, trial=True), False),
        (signal(4, trial=True), True),
        (signal(15, 12, trial=True), False),
        (signal(16, 12, trial=True), True),
        (signal(1, 0), False),
        (None, False),
    ],
)
def test_only_a_small_trial_is_not_advice_to_add_workers(scale, asks):
    assert misses("slow", (20, right("slow"), scale)) == ["advised to add workers"] * asks


@pytest.mark.parametrize(("desired", "rises"), [(2, False), (10, True)])
def test_the_signal_is_judged_while_a_cure_restarts_the_workers(desired, rises):
    looks = (5, right("throttling"), signal(2)), (30, OK, signal(desired, 0)), (60, OK, signal(2))
    assert misses("throttling", *looks, cure_at=ONSET + 20) == ["advised to add workers"] * rises


@pytest.mark.parametrize(("scale", "rises"), [(signal(2, 0), False), (signal(3, trial=True), True)])
def test_through_a_restart_the_signal_stays_at_the_count_before(scale, rises):
    looks = (5, right("throttling-restart"), signal(2)), (50, warning(finding("no_workers")), scale)
    assert misses("throttling-restart", *looks) == ["advised to add workers"] * rises


def test_a_bottleneck_that_falls_back_long_after_it_was_named_is_a_miss():
    named = right("slow-gradually")
    looks = (20, named, None), (90, named | {"bottleneck": "none"}, None), (120, named, None)
    assert misses("slow-gradually", *looks) == ["did not hold"]


def test_a_forbidden_finding_is_a_miss_even_before_the_right_one():
    looks = (20, warning(finding("slots_hung")), None), (35, right("worker-killed"), None)
    assert misses("worker-killed", *looks) == ["raised `slots_hung`"]


@pytest.mark.parametrize(("reason", "missed"), [("runner_or_service", []), (None, ["raised `slots_hung`"])])
def test_an_alternative_is_right_only_with_its_reason(reason, missed):
    looks = (40, warning(finding("slots_hung", reason=reason)), None), (50, right("runner-missing"), None)
    assert misses("runner-missing", *looks) == missed


def test_a_finding_counts_also_where_it_is_listed_under_another():
    stalled = warning(finding("jobs_stalled", consequences=[{"id": "slots_hung"}]))
    assert misses("worker-killed", (35, stalled, None)) == ["raised `slots_hung`"]
    throttled = finding("downstream_throttling", consequences=[{"id": "backlog_growing"}])
    blamed, expect = warning(throttled, bottleneck="downstream"), INCIDENTS["overload-and-429s"].expect
    assert judging.opposite_levers(blamed, None, expect) == {"blame_downstream"}
    assert judging.is_troubled(blamed, expect)


def test_too_few_slots_are_right_for_a_killed_worker_only_if_the_loss_is_named():
    expect = INCIDENTS["worker-killed-busy"].expect
    assert judging.is_right(
        warning(finding("capacity_exhausted", evidence=[{"name": "workers_lost"}])), expect
    )
    assert not judging.is_right(warning(finding("capacity_exhausted")), expect)


def test_a_second_finding_must_be_shown():
    name = "overload-and-429s-same-host"
    assert misses(name, (40, right(name, finding("downstream_throttling")), None)) == []
    assert misses(name, (40, right(name), None)) == ["not named"]


def test_ok_is_a_miss_once_the_pool_has_been_exhausted_for_long():
    assert misses("pool", (40, OK, None), (55, right("pool"), None)) == []
    assert misses("pool", (50, OK, None), (55, right("pool"), None)) == ["said `ok`"]


def test_where_the_cause_cannot_be_settled_anything_but_ok_is_right():
    assert misses("pool-uneven", (30, UNKNOWN, None), (60, right("pool"), None)) == []
    assert misses("pool-uneven", (30, UNKNOWN, None), (60, OK, None)) == ["did not hold"]


@pytest.mark.parametrize(
    ("last", "missed"), [(signal(3, 5), []), (None, ["the signal ended at 5, not at 2 to 3"])]
)
def test_a_step_that_bought_nothing_must_be_withdrawn(last, missed):
    name = "saturated-autoscaled"
    looks = (40, warning(finding("capacity_exhausted")), signal(5)), (120, right(name), last)
    assert misses(name, *looks, right_workers=(2, 3)) == missed


def test_an_overload_that_the_autoscaler_ends_need_not_stay_a_finding():
    name = "overload-autoscaled"
    assert misses(name, (30, right(name), signal(4)), (100, OK, signal(4, 4)), right_workers=(4, 5)) == []
    assert misses(name, (30, right(name), signal(3)), right_workers=(4, 5)) != []
    assert misses(name, (30, right(name), signal(4)), (35, OK, signal(4))) == ["did not hold"]
