"""The sentences that tell a person what to do about workers, and what a change has bought."""

import re
from dataclasses import replace

import pytest

from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.connections import Probe, ProbesReading
from n8n_vitals.model.readings.executions import OpenCount, WorkflowsReading
from n8n_vitals.model.readings.queue import Job
from tests.diagnosis.faults import Faulty, told
from tests.diagnosis.watch import SYNC, Watch, desired, loud, queue, seasoned

MORE_WORKERS = re.compile(r"[Rr]un \d+ workers in place of|Add slots")
NO_WORKERS = re.compile(r"Do not [^.:]*add workers(?! for this| on the same cores| to make up)")


def sentence(report):
    experiment = report.experiments[-1]
    return f"{experiment.change}. {experiment.result}"


def overloaded():
    watch = Watch()
    watch.traffic(seconds=120)
    watch.traffic(seconds=90, per_second=24)
    return watch


def with_no_baseline():
    watch = Faulty()
    watch.analyst = Watch().analyst
    watch.queued_at = [watch.now - number / 14 for number in range(200, 0, -1)]
    return watch


def test_workers_that_helped_are_told_with_the_rates_before_and_after():
    watch = overloaded()
    assert sentence(watch.traffic(seconds=5, per_second=24, workers=4)) == (
        "Workers went from 2 to 4. It is too early to tell what that did."
    )
    report = watch.traffic(seconds=45, per_second=24, workers=4)
    assert sentence(report) == "Workers went from 2 to 4. Runs now finish at 20/s, against 10/s before."
    assert desired(report) > 4


@pytest.mark.parametrize(
    ("takes", "result", "enough"),
    [
        (2.0, "Runs still finish at 10/s, so go back to 2.", 2),
        (4.0, "Runs now finish at 5/s, against 10/s before, so go back to 2.", 2),
        (1.43, "Runs now finish at 14/s, against 10/s before, so go back to 3.", 3),
    ],
)
def test_workers_that_only_queue_at_a_service_are_withdrawn(takes, result, enough):
    report = overloaded().traffic(seconds=60, per_second=24, workers=4, takes=(takes,))
    assert sentence(report) == f"Workers went from 2 to 4. {result}"
    assert desired(report) == enough
    assert report.findings[0].do[0].startswith(f"Go back to {enough} workers.")


@pytest.mark.parametrize(
    ("takes", "result"),
    [(8.0, "Runs still finish at 1.2/s."), (2.0, "Runs now finish at 5/s, against 1.2/s before.")],
)
def test_an_edit_during_an_incident_is_told_with_what_it_did(takes, result):
    watch = Watch().always(WorkflowsReading((replace(SYNC, version="1"),)))
    watch.traffic(seconds=60)
    watch.traffic(seconds=90, per_second=6, takes=(8.0,))
    edited = replace(SYNC, version="2", steps=(replace(SYNC.steps[0], digest="new"),))
    report = watch.always(WorkflowsReading((edited,))).traffic(seconds=90, per_second=6, takes=(takes,))
    assert sentence(report) == f"sync was changed. {result}"
    assert loud(report)[0] == "downstream_slow"


def test_a_larger_pool_is_told_with_what_it_did():
    def worker(size, started):
        return ProbesReading(
            (Probe("w:5678", True, True, role="worker", pool_max=size, started_stamp=started),)
        )

    watch = Watch(sources=("redis", "postgres", "n8n")).always(worker(2, 1.0))
    watch.traffic(seconds=60)
    watch.traffic(seconds=90, per_second=14)
    report = watch.always(worker(10, watch.now)).traffic(seconds=90, per_second=14)
    assert sentence(report) == "The pool size went from 2 to 10. Runs still finish at 10/s."


def test_a_trial_is_one_small_step_and_says_what_should_follow_and_by_when():
    report = with_no_baseline().run(120, per_second=14)
    assert report.findings[0].do[-1] == (
        "As a trial, run 3 workers in place of 2. If that helps, runs will finish at about 15/s within 60 s, "
        "against 10/s now. If they do not, go back to 2."
    )
    assert report.findings[0].avoid[0] == "Do not go further before you know what the trial has bought."
    assert (desired(report), report.levers[0].answer) == (3, "unknown")


def test_a_trial_that_buys_nothing_is_withdrawn():
    watch = with_no_baseline()
    watch.run(120, per_second=14)
    report = watch.run(60, per_second=14, workers=3, takes=(1.5,))
    assert sentence(report) == "Workers went from 2 to 3. Runs still finish at 10/s, so go back to 2."
    assert (desired(report), report.scales[0].trial) == (2, False)


@pytest.mark.parametrize("start", [Faulty, with_no_baseline])
@pytest.mark.parametrize("fault", ["redis_full", "overdue", "no_main", "unqueued", "throttled", "slow"])
def test_no_report_both_advises_workers_and_flatly_forbids_them(start, fault):
    watch = start().start("overload", fault)
    watch.run(120)
    assert any("backlog_growing" in told(report) for report in watch.reports)
    for report in watch.reports:
        advised = [text for f in report.findings for text in f.do if MORE_WORKERS.search(text)]
        forbidden = [text for f in report.findings for text in f.avoid if NO_WORKERS.search(text)]
        assert not (advised and forbidden), (advised, forbidden)


@pytest.mark.parametrize(("age", "waiting"), [(1, 0), (1, 30), (20, 30), (26, 0)])
def test_the_jobs_of_a_lost_worker_are_never_called_hung(age, waiting):
    watch = seasoned()
    for gone in range(0, 90, 5):
        lock = {"worker": "k0", "lock_ttl_seconds": 59 - gone} if gone < 59 else {}
        jobs = [Job(n, n, "w1", run_seconds=age + gone, **lock) for n in range(5)]
        jobs += [
            Job(gone + n, gone + n, "w1", run_seconds=0.5, worker="k1", lock_ttl_seconds=59)
            for n in (10, 11, 12)
        ]
        flow = {"arrived": 10, "departed": 10, "waiting": waiting, "oldest_wait_seconds": waiting / 2}
        watch.see(queue(workers=1, active=8, orphaned=0 if lock else 5, active_jobs=tuple(jobs), **flow))
    assert "jobs_stalled" in watch.ever()
    assert not any("slots_hung" in told(report) for report in watch.reports)


@pytest.mark.parametrize("restart", [(1, 2), (0, 2), (0, 1, 2), (1, 0, 2)])
def test_the_signal_holds_through_a_restart_of_workers_under_throttling(restart):
    watch = Faulty().start("throttled")
    watch.run(60, per_second=14)
    for workers in restart:
        watch.run(20, per_second=14, workers=workers)
    watch.run(40, per_second=14)
    assert {desired(report) for report in watch.reports[10:]} == {2}


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize("takes", [1.0, 8.0])
def test_regular_mode_is_never_told_how_many_workers_to_run(baseline, takes):
    watch, waiting = Watch(mode="regular", sources=("postgres",), concurrency=Figure(10, "configured")), 0
    for arrived, seconds in [(10, 1.0)] * 8 * baseline + [(70, takes)] * 26:
        departed = min(waiting + arrived, round(50 / seconds))
        waiting += arrived - departed
        rows, payloads = watch._finished(departed, (seconds,), waiting / 14)
        counts = (
            OpenCount("w1", "running", "webhook", 10 if waiting else 2),
            OpenCount("w1", "new", "webhook", waiting),
        )
        oldest = replace(rows.finished[0], status="new", started_stamp=None, age_seconds=waiting / 14)
        rows = replace(rows, created=arrived, open_counts=counts, open=(oldest,) * bool(waiting))
        watch.see(rows, payloads)
    assert "backlog_growing" in watch.ever()
    findings = [finding for report in watch.reports for finding in report.findings]
    assert [
        text for f in findings for text in f.do if re.search(r"\d+ workers?|(?:[Aa]dd|[Mm]ore) workers", text)
    ] == []
    assert {desired(report) for report in watch.reports} == {None}


@pytest.mark.parametrize(
    ("startup", "takes", "workers", "answer"),
    [
        (0.5, 1.0, 2, "unknown"),
        (2.0, 5.0, 6, "unknown"),
        (0.8, 2.5, 1, "unknown"),
        (0.05, 1.0, 2, "yes"),
        (0.4, 25.0, 20, "yes"),
    ],
)
def test_workers_that_were_always_slow_to_start_a_run_get_a_trial_unless_the_runs_are_far_longer(
    startup, takes, workers, answer
):
    watch, capacity = Watch(), 5 * workers / takes
    run = {"takes": (takes,), "workers": workers, "startup": startup}
    watch.traffic(seconds=300, per_second=0.4 * capacity, **run)
    report = watch.traffic(seconds=180, per_second=2 * capacity, **run)
    assert (report.levers[0].answer, report.scales[0].trial) == (answer, answer == "unknown")
    assert ("capacity_exhausted" in watch.ever()) == (answer == "yes")
