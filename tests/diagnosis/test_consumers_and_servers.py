import pytest

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading, OpenCount
from n8n_vitals.model.readings.queue import FleetReading, Job, QueueReading, RedisReading
from tests.diagnosis.watch import Watch, advice, desired, loud, queue, seasoned

REDIS = ("queue", "fleet", "redis")
POSTGRES = ("sessions", "executions", "payloads", "backfill", "workflows", "storage")
WAITING = {"waiting": 30, "oldest_wait_seconds": 20.0}


def test_nothing_is_judged_before_the_first_reading():
    report = Watch().analyst.tick(0.0)
    assert (report.status, report.bottleneck, report.scales) == ("unknown", "unknown", ())
    assert report.unjudged.keys() == FINDING_TITLES.keys() - {"sqlite_bloated", "sqlite_overloaded"}


@pytest.mark.parametrize(("source", "collectors"), [("redis", REDIS), ("postgres", POSTGRES)])
def test_server_that_stops_answering_is_an_outage(source, collectors):
    watch = seasoned()
    report = watch.see(seconds=15, **dict.fromkeys(collectors, "timeout"))
    assert (loud(report), report.bottleneck, desired(report)) == ([f"{source}_unreachable"], "unknown", None)
    assert watch.see(seconds=10).status == "ok"


@pytest.mark.parametrize("collectors", [REDIS, POSTGRES])
def test_server_that_never_answered_is_a_mistake_in_the_set_up(collectors):
    report = Watch().see(seconds=60, **dict.fromkeys(collectors, "unreachable"))
    assert (report.status, loud(report), report.summary) == ("unknown", [], f"{collectors[0]} failed")


def test_one_missed_sample_is_no_outage():
    watch = seasoned()
    watch.see(queue="timeout")
    watch.see()
    assert watch.ever() == set()


def test_missing_queue_names_the_prefixes_that_exist():
    report = Watch().see(QueueReading((), ("QUEUE_BULL_PREFIX=prod",)), FleetReading(0, 0, 0), seconds=60)
    assert (loud(report), report.bottleneck) == (["queue_not_found"], "unknown")
    assert "QUEUE_BULL_PREFIX=prod" in advice(report.findings[0])


def test_no_worker_is_critical_but_a_reconnect_is_not():
    watch = seasoned()
    watch.see(queue(workers=0))
    assert watch.see().status == "ok"
    report = watch.see(queue(workers=0, **WAITING), seconds=15)
    assert (report.status, report.bottleneck, loud(report)) == ("critical", "no_consumer", ["no_workers"])


def test_fleet_that_may_scale_to_zero_is_ok_until_a_job_waits():
    watch = Watch(min_workers=0)
    assert loud(watch.see(queue(workers=0), seconds=15)) == []
    assert desired(watch.see(queue(workers=0, **WAITING))) == 1


def test_uncounted_workers_are_not_zero_workers():
    report = Watch().see(queue(workers=None), seconds=60)
    assert loud(report) == []
    assert "no_workers" in report.unjudged


def test_paused_queue_is_not_a_worker_shortage():
    watch = seasoned()
    report = watch.see(queue(paused=True, waiting=500, oldest_wait_seconds=200.0), seconds=60)
    assert watch.ever() == {"queue_paused", "backlog_growing"}
    assert (report.bottleneck, desired(report)) == ("no_consumer", 2)


def locks_running_down(watch, workers, seconds, **fields):
    """The workers that are named have frozen; the other renews its lock."""
    for elapsed in range(0, seconds, 5):
        jobs = tuple(
            Job(n, n, "w1", run_seconds=1.0, worker=name, lock_ttl_seconds=60.0 - elapsed * (name in workers))
            for n, name in enumerate(("a", "b"))
        )
        watch.see(queue(active=2, active_jobs=jobs, **fields))
    return watch.reports[-1]


def test_connected_workers_that_renew_no_lock_are_not_consuming():
    watch = seasoned()
    report = locks_running_down(watch, "ab", 50, **WAITING)
    assert watch.ever() == {"workers_not_consuming"}
    assert report.bottleneck == "no_consumer"


def test_one_frozen_worker_stalls_its_jobs():
    report = locks_running_down(seasoned(), "a", 50)
    assert loud(report) == ["jobs_stalled"]


def test_long_jobs_with_renewed_locks_are_not_stalled():
    assert loud(locks_running_down(seasoned(), "", 50)) == []


def test_main_may_restart_but_not_stay_away():
    watch = seasoned()
    assert loud(watch.see(FleetReading(0, 0, 2), seconds=25)) == []
    assert loud(watch.see(FleetReading(0, 0, 2), seconds=15)) == ["main_down"]


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"used_bytes": 80, "max_bytes": 100}, "ok"),
        ({"used_bytes": 90, "max_bytes": 100}, "warning"),
        ({"used_bytes": 10, "max_bytes": 100, "eviction_policy": "allkeys-lru"}, "warning"),
        ({"used_bytes": 10, "max_bytes": 0, "eviction_policy": "allkeys-lru"}, "ok"),
        ({"used_bytes": 99, "max_bytes": 100, "eviction_policy": "allkeys-lru", "evicted": 3}, "critical"),
    ],
)
def test_redis_at_risk(fields, status):
    report = Watch().see(RedisReading(**fields), seconds=10)
    assert (report.status, loud(report)) == (status, ["redis_at_risk"] * (status != "ok"))


@pytest.mark.parametrize("as_released", [False, True])
def test_a_replica_is_an_alarm_only_once_it_outlasts_a_failover(as_released):
    watch = Watch()
    watch.see(seconds=30)
    readings = [RedisReading(role="slave")] if as_released else []
    failures = {} if as_released else dict.fromkeys(("queue", "fleet", "redis"), "replica")
    assert loud(watch.see(*readings, seconds=55, **failures)) == []
    report = watch.see(*readings, seconds=20, **failures)
    assert (report.status, loud(report)) == ("critical", ["redis_at_risk"])


def test_rows_that_get_no_job_mean_that_enqueueing_fails():
    failed = tuple(Execution(number, "w1", "error", "webhook", 1.0) for number in range(5))
    rows = ExecutionsReading(2, elapsed_seconds=5, created=5, finished=failed)
    report = Watch().see(rows, RedisReading(used_bytes=120, max_bytes=100, refused_writes=5), seconds=20)
    assert report.findings[0].summary == "Executions fail before they are queued: Redis is out of memory"


@pytest.mark.parametrize(("age_seconds", "expected"), [(10.0, []), (90.0, ["executions_lost"]), (9e6, [])])
def test_open_execution_with_no_job_is_lost_and_an_old_loss_is_only_advice(age_seconds, expected):
    rows = ExecutionsReading(2, open=(Execution(7, "w1", "new", "webhook", age_seconds=age_seconds),))
    assert loud(Watch().see(rows, seconds=30)) == expected


def test_execution_in_the_unread_middle_of_the_queue_is_not_lost():
    rows = ExecutionsReading(2, open=(Execution(7, "w1", "new", "webhook", age_seconds=90.0),))
    watch = Watch()
    watch.see(rows, queue(waiting=500, oldest_wait_seconds=100.0, arrived=5, departed=5), seconds=20)
    assert "executions_lost" not in watch.ever()


def test_overdue_waits_are_put_down_to_a_missing_main():
    late = ExecutionsReading(2, overdue_waits=3)
    assert loud(Watch().see(late, seconds=15)) == ["waits_overdue"]
    watch = Watch()
    report = watch.see(late, FleetReading(0, 0, 2), seconds=40)
    assert watch.ever() == {"main_down"}
    assert "3 waiting executions" in report.findings[0].consequences[0].summary


@pytest.mark.parametrize(("running", "expected"), [(15, []), (80, ["fanout_unbounded"])])
def test_sub_workflows_far_beyond_the_slots(running, expected):
    rows = ExecutionsReading(
        2,
        (OpenCount("w1", "running", "integrated", running),),
        open=(Execution(7, "w1", "running", "integrated", age_seconds=40.0),),
    )
    assert loud(Watch().see(rows, seconds=30)) == expected
