from dataclasses import replace

import pytest

from n8n_vitals.model.deployment import BacklogWindow, Figure, Mute
from n8n_vitals.model.readings.executions import Step, Workflow, WorkflowsReading
from tests.diagnosis.watch import SYNC, Watch, advice, desired, loud, seasoned, sessions, stranger

OVERLOAD = {"per_second": 14}
"""Runs take 1 s, so ten slots finish 10 a second."""


def test_normal_traffic_is_ok_with_no_bottleneck():
    report = seasoned().reports[-1]
    assert (report.status, report.bottleneck, report.findings) == ("ok", "none", ())
    assert report.headroom[0].text == "2 of 10 slots are busy on average"


def test_overload_is_a_shortage_of_slots_listed_before_its_backlog():
    report = seasoned().traffic(seconds=45, **OVERLOAD)
    assert loud(report) == ["capacity_exhausted", "backlog_growing"]
    assert (report.status, report.bottleneck) == ("warning", "self")
    assert report.findings[0].subject["workflow"] == "sync"
    # 14 a second × 1 s ÷ 0.8 is 17.5 slots.
    assert "Run 4 workers in place of 2" in advice(report.findings[0])
    assert desired(report) == 4


@pytest.mark.parametrize("caller_waits", [True, False])
def test_overload_by_a_workflow_that_waits_for_its_own_n8n_warns_of_the_deadlock(caller_waits):
    outer = replace(SYNC, steps=(Step("Call", calls_webhook=True, target_workflow_id="w2"),))
    watch = seasoned().always(WorkflowsReading((outer, Workflow("w2", "inner", caller_waits=caller_waits))))
    cause = watch.traffic(seconds=45, **OVERLOAD).findings[0]
    assert cause.id == "capacity_exhausted"
    assert ("Replace Call with an Execute Sub-workflow node" in advice(cause)) == caller_waits


def test_burst_that_drains_within_the_limit_is_no_finding():
    watch = seasoned()
    watch.traffic(seconds=5, per_second=100)
    assert watch.traffic(seconds=30).flows[0].waiting > 200
    assert watch.traffic(seconds=40).flows[0].waiting == 0
    assert watch.ever() == set()
    assert {desired(report) for report in watch.reports[3:]} == {2}


def test_surge_of_twenty_seconds_is_no_finding():
    watch = seasoned()
    watch.traffic(seconds=20, per_second=20)
    watch.traffic(seconds=40)
    assert watch.ever() == set()


def test_burst_that_will_miss_the_limit_is_critical_before_it_does():
    watch = seasoned()
    watch.traffic(seconds=5, per_second=400)
    report = watch.traffic(seconds=35)
    assert (report.status, loud(report)[0]) == ("critical", "capacity_exhausted")


def test_finding_closes_soon_after_workers_are_added_and_stays_closed():
    watch = seasoned()
    watch.traffic(seconds=50, **OVERLOAD)
    watch.traffic(seconds=120, workers=4, **OVERLOAD)
    statuses = [report.status for report in watch.reports[-24:]]
    assert statuses[8:] == ["ok"] * 16


def test_lost_worker_is_named_as_the_reason():
    watch = Watch()
    watch.traffic(seconds=30, per_second=7)
    report = watch.traffic(seconds=45, per_second=7, workers=1)
    assert report.findings[0].summary == "1 worker of 2 went away, and the rest cannot keep up"


def test_worker_advice_and_signal_stop_at_the_connection_budget():
    crowded = sessions(stranger(9), usable=27)
    report = seasoned().traffic(crowded, seconds=45, per_second=20)
    assert "free connections for only 3 workers" in advice(report.findings[0])
    assert desired(report) == 3


def test_concurrency_is_learned_from_full_workers():
    watch = seasoned(concurrency=Figure(10))
    assert watch.reports[-1].flows[0].concurrency == Figure(10, "assumed")
    assert watch.traffic(seconds=45, **OVERLOAD).flows[0].concurrency == Figure(5, "observed")


def test_backlog_with_no_baseline_is_unknown_and_names_the_check():
    watch = Watch()
    watch.queued_at = [watch.now - number / 14 for number in range(200, 0, -1)]
    report = watch.traffic(seconds=45, **OVERLOAD)
    assert (loud(report), report.bottleneck) == (["backlog_growing"], "unknown")
    assert "either too few slots or a slow service" in report.findings[0].confirm[0]
    assert desired(report) is None


def test_backlog_without_postgres_is_not_blamed_on_capacity():
    down = dict.fromkeys(("sessions", "executions", "payloads"), "auth")
    watch = seasoned()
    report = watch.traffic(seconds=45, failures=down, **OVERLOAD)
    assert (watch.ever(), report.bottleneck) == ({"backlog_growing"}, "unknown")
    assert "capacity_exhausted" in report.unjudged


def test_overload_of_unsaved_runs_is_only_a_trial_and_says_what_would_raise_it():
    watch = Watch().always(WorkflowsReading((replace(SYNC, saves_successes=False),)))
    watch.traffic(seconds=30, saved=False)
    cause = watch.traffic(seconds=45, saved=False, **OVERLOAD).findings[0]
    assert (cause.id, cause.confidence) == ("capacity_exhausted", "low")
    assert "As a trial, run 3 workers in place of 2" in advice(cause)
    assert "Save the successful executions of sync" in cause.confirm[0]


def test_backlog_in_its_window_stays_visible_but_does_not_count():
    wednesday_morning = BacklogWindow((2,), 10 * 60, 11 * 60, workflows=("sync",))
    report = seasoned(backlog_windows=(wednesday_morning,)).traffic(seconds=400, **OVERLOAD)
    assert report.status == "ok"
    assert [bool(finding.muted) for finding in report.findings] == [True, True]


def test_window_of_another_workflow_excuses_nothing():
    others = BacklogWindow((2,), 10 * 60, 11 * 60, workflows=("nightly",))
    assert seasoned(backlog_windows=(others,)).traffic(seconds=400, **OVERLOAD).status == "critical"


def test_window_does_not_excuse_a_slow_service():
    window = BacklogWindow((2,), 10 * 60, 11 * 60)
    report = seasoned(backlog_windows=(window,)).traffic(seconds=60, takes=(8.0,))
    assert (report.status, loud(report)[0]) == ("warning", "downstream_slow")


def test_workflow_with_a_long_wait_limit_may_queue():
    assert seasoned(max_wait_by_workflow={"sync": 3600}).traffic(seconds=400, **OVERLOAD).status == "ok"


def test_mute_applies_to_its_subject_until_it_ends():
    def status(mute):
        return seasoned(mutes=(mute,)).traffic(seconds=20, code="429", bad=0.5).status

    assert status(Mute("downstream_throttling", "api.example", "known")) == "ok"
    assert status(Mute("downstream_throttling", "other.example")) == "critical"
    assert status(Mute("downstream_throttling", until=1.0)) == "critical"
