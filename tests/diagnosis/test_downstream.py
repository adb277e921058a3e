import pytest

from n8n_vitals.diagnosis.baselines.changes import Change, FailureTest
from n8n_vitals.model.deployment import HostLimit
from tests.diagnosis.watch import Watch, advice, desired, loud, seasoned


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("429", "downstream_throttling"),
        ("503", "downstream_failing"),
        ("ECONNREFUSED", "downstream_failing"),
        ("401", "workflow_failing"),
        (None, "workflow_failing"),
    ],
)
def test_failures_are_told_apart_by_their_code_and_give_one_finding(code, expected):
    watch = seasoned()
    report = watch.traffic(seconds=60, code=code, bad=0.7)
    assert watch.ever() == {expected}
    assert report.findings[0].subject["node"] == "Call"


def test_throttling_needs_no_backlog_and_holds_the_scaling_signal():
    report = seasoned().traffic(seconds=20, code="429", bad=0.5)
    assert (report.bottleneck, report.flows[0].waiting, desired(report)) == ("downstream", 0, 2)
    assert report.findings[0].key == "downstream_throttling:api.example"


def test_throttling_advice_uses_the_configured_limit():
    watch = seasoned(host_limits={"api.example": HostLimit(concurrent_calls=4)})
    report = watch.traffic(seconds=20, code="429", bad=0.5)
    assert "n8n worker --concurrency=2 on 2 workers allows only 4 runs at once" in advice(report.findings[0])


@pytest.mark.parametrize(("code", "bad"), [("404", 0.15), ("500", 0.05), ("429", 0.05)])
def test_errors_that_were_always_there_are_no_finding(code, bad):
    watch = Watch()
    watch.traffic(seconds=300, per_second=4, code=code, bad=bad)
    assert watch.ever() == set()


@pytest.mark.parametrize(("code", "expected"), [("404", "workflow_failing"), ("500", "downstream_failing")])
def test_a_rise_from_no_errors_to_one_in_ten_is_a_finding(code, expected):
    watch = Watch()
    watch.traffic(seconds=300, per_second=4)
    report = watch.traffic(seconds=25, per_second=4, code=code, bad=0.1)
    assert (report.status, loud(report)) == ("warning", [expected])


def test_a_few_error_answers_do_not_explain_a_backlog():
    watch = Watch()
    watch.traffic(seconds=600, per_second=8)
    assert loud(watch.traffic(seconds=120, per_second=8, code="503", bad=0.03)) == ["downstream_failing"]
    report = watch.traffic(seconds=60, per_second=20, code="503", bad=0.03)
    assert (report.bottleneck, loud(report)[0]) == ("self", "capacity_exhausted")
    assert "downstream_failing" in loud(report)


@pytest.mark.parametrize(("failed_in_200", "goes_on"), [(3, False), (8, True)])
def test_a_rise_in_failures_ends_if_it_turns_out_to_be_near_the_usual_ratio(failed_in_200, goes_on):
    change = Change(0.0, 0.0, bad=40, runs=1000, confirmed=True)
    test = FailureTest(change, failed=30, succeeded=2970)
    for at in range(50):
        test.add(failed_in_200, 200 - failed_in_200, at, tests=1)
    assert (test.confirmed is not None) == goes_on


def test_error_codes_are_unjudged_without_payloads():
    report = Watch().traffic(seconds=30, code="429", bad=0.5, failures={"payloads": "denied"})
    assert {"downstream_throttling", "downstream_failing"} <= report.unjudged.keys()


def test_slow_service_is_never_a_shortage_of_workers():
    watch = seasoned()
    report = watch.traffic(seconds=60, takes=(8.0,))
    assert watch.ever() == {"downstream_slow", "backlog_growing"}
    assert report.bottleneck == "downstream"
    assert max(desired(report) or 0 for report in watch.reports) == 2


def test_service_that_slows_only_some_calls_is_not_a_shortage_of_workers():
    watch = seasoned()
    report = watch.traffic(seconds=60, per_second=5, takes=(1.0, 1.0, 7.0), retries=True)
    assert watch.ever() == {"downstream_slow", "backlog_growing"}
    assert "hidden throttling" in report.findings[0].confirm[0]


def test_slightly_slower_service_is_no_finding():
    watch = seasoned()
    watch.traffic(seconds=120, takes=(1.5,))
    assert watch.ever() == set()


def test_larger_batches_are_not_a_slower_service():
    watch = seasoned()
    watch.traffic(seconds=60, takes=(8.0,), items=8)
    assert watch.ever() == {"capacity_exhausted", "backlog_growing"}


def test_calls_slowed_by_a_busy_worker_are_not_blamed_on_the_service():
    watch = seasoned()
    report = watch.traffic(seconds=60, per_second=4, takes=(4.0,), startup=1.5)
    assert watch.ever() == {"worker_cpu_bound", "backlog_growing"}
    assert report.bottleneck == "self"


@pytest.mark.long
def test_long_incident_does_not_become_the_baseline():
    watch = seasoned()
    report = watch.traffic(seconds=1800, takes=(4.0,))
    assert loud(report) == ["downstream_slow"]
    assert report.workflows[0].baseline_seconds == pytest.approx(1.0, rel=0.1)


def test_baseline_and_start_time_outlive_a_restart():
    watch = seasoned()
    before = watch.traffic(seconds=60, takes=(8.0,)).findings[0]
    watch.restart()
    watch.traffic(seconds=90, takes=(8.0,))
    assert {(report.findings[0].key, report.findings[0].since) for report in watch.reports[-18:]} == {
        (before.key, before.since)
    }


@pytest.mark.parametrize("trouble", [{"code": "429", "bad": 0.5}, {"takes": (4.0,)}, {"bad": 0.8}])
def test_finding_ends_within_two_minutes_of_its_cause(trouble):
    watch = seasoned()
    assert watch.traffic(seconds=60, **trouble).status != "ok"
    assert watch.traffic(seconds=115).status == "ok"


def test_a_service_that_throttles_from_its_first_call_is_a_finding():
    report = Watch().traffic(seconds=30, code="429", bad=0.35)
    assert loud(report) == ["downstream_throttling"]
