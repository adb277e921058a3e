import json
import time

import pytest

from tests.collectors.staging import Bull

pytestmark = pytest.mark.servers

about = pytest.approx


def seconds_since(began):
    return time.time() - began + 0.01


def test_oldest_age_is_right_while_callers_overtake_older_jobs(bull, on_redis):
    began = time.time()
    for place in range(1200):  # Past 999, where ids stop sorting as text.
        bull.add(100 if place % 4 == 0 else 50, ago=120 - place / 20 if place % 4 == 0 else 2)
    queue = on_redis.queue()
    assert queue.waiting == 1200
    assert queue.waiting_by_priority == {50: 900, 100: 300}
    assert 120 <= queue.oldest_wait_seconds + 0.01 <= 120.01 + seconds_since(began)
    assert 2 <= queue.oldest_wait_by_priority[50] + 0.01 <= 2.01 + seconds_since(began)
    assert queue.waiting_jobs[0].id == 1
    assert len(queue.waiting_jobs) <= 33


def test_oldest_job_is_found_although_the_priority_set_is_out_of_step(bull, on_redis):
    for place in range(100):
        bull.add(100, ago=300 - place)
    for _ in range(100):
        bull.add(50)
    for _ in range(30):
        bull.take(worker=None)
    assert on_redis.queue().waiting_jobs[0].id == 1


def test_each_priority_has_its_own_oldest_when_callers_have_waited_longest(bull, on_redis):
    for priority, ago in ((50, 5000), (100, 2000)):
        for place in range(100):
            bull.add(priority, ago=ago - place * 10)
    oldest = on_redis.queue().oldest_wait_by_priority
    assert oldest == {50: about(5004, abs=5), 100: about(2004, abs=5)}


def test_arrivals_and_departures_are_increments(bull, on_redis):
    for _ in range(5):
        bull.add()
    first = on_redis.queue()
    assert (first.elapsed_seconds, first.arrived, first.departed) == (0, 0, 0)
    bull.add(), bull.add()
    bull.finish(bull.take()), bull.take()
    second = on_redis.queue()
    assert (second.arrived, second.departed, second.waiting, second.active) == (2, 1, 5, 1)
    assert second.elapsed_seconds > 0


def test_flush_is_a_reset_and_counting_resumes(bull, on_redis):
    bull.listen("main")
    for _ in range(5):
        bull.add(ago=50)
    on_redis.queue()
    bull.client.flushall()
    flushed = on_redis.queue()
    assert (flushed.elapsed_seconds, flushed.arrived, flushed.departed, flushed.waiting) == (0, 0, 0, 0)
    began = time.time()
    bull.add(data={"executionId": "77"})
    after = on_redis.queue()
    assert (after.arrived, after.departed, after.waiting_jobs[0].execution_id) == (1, 0, 77)
    assert after.oldest_wait_seconds <= seconds_since(began)


@pytest.mark.parametrize("skew", [300, -300])
def test_ages_survive_an_n8n_clock_minutes_off(bull, on_redis, skew):
    began = time.time()
    bull.add(ago=skew + 3600)
    on_redis.queue()
    bull.add(ago=skew), bull.add(50, ago=skew)
    bull.take(ago=skew)
    queue = on_redis.queue()
    old, new = queue.waiting_jobs
    assert old.age_seconds == about(3600, abs=seconds_since(began) + 1)
    assert 0 <= new.age_seconds <= seconds_since(began)
    assert 0 <= queue.oldest_active_seconds <= seconds_since(began)


def test_workers_last_sweep_sets_the_clock_of_an_idle_queue(bull, on_redis):
    bull.add(ago=600 + 100)
    bull.client.set(bull.base + "stalled-check", round((time.time() - 600 - 10) * 1000))
    assert on_redis.queue().oldest_wait_seconds == about(100, abs=30)


def test_active_jobs_are_grouped_by_worker_and_orphans_need_two_sightings(bull, on_redis):
    for priority in (50, 100, 100, 100):
        bull.add(priority, ago=100)
    bull.take("a", ago=40), bull.take("a"), bull.take("b")
    assert on_redis.queue().orphaned == 0
    bull.take(worker=None)
    queue = on_redis.queue()
    one, two, three, four = queue.active_jobs
    assert one.worker == two.worker != three.worker
    assert (four.worker, four.taken_stamp, four.lock_ttl_seconds, queue.orphaned) == (None, None, None, 0)
    assert 0 < one.lock_ttl_seconds <= 60
    assert 40 <= queue.oldest_active_seconds + 0.01 < 100
    assert queue.active_by_priority == {50: 1, 100: 3}
    assert on_redis.queue().orphaned == 1


def test_paused_queue_still_counts_its_backlog(bull, on_redis):
    bull.add(ago=90), bull.add(50)
    bull.client.rename(bull.base + "wait", bull.base + "paused")
    bull.client.set(bull.base + "meta-paused", 1)
    queue = on_redis.queue()
    assert (queue.paused, queue.waiting) == (True, 2)
    assert queue.oldest_wait_seconds > 89


def test_vanished_old_and_odd_jobs_cost_only_their_own_details(bull, on_redis):
    bull.client.delete(f"{bull.base}{bull.add(ago=99)}")
    bull.add(data={"executionId": "7"})  # n8n 1.70
    bull.add(data={"executionId": "8", "mcpToolInput": "x" * 100_000})
    bull.add(data=["not", "an", "object"])
    bull.client.lpush(bull.base + "wait", "custom-id")
    queue = on_redis.queue()
    assert queue.waiting == 5
    assert [(job.execution_id, job.workflow_id) for job in queue.waiting_jobs] == [
        (7, None),
        (None, None),
        (None, None),
    ]


def test_fresh_main_is_a_found_and_empty_queue(bull, on_redis):
    assert on_redis.read("redis")["queue"].queues == ()
    bull.listen("main")
    queue = on_redis.queue()
    assert (queue.waiting, queue.oldest_wait_seconds, queue.workers) == (0, 0, 0)


def test_queue_under_another_prefix_or_db_is_named(redis_server, on_redis):
    Bull(redis_server.client(), "prod").add()
    Bull(redis_server.client(4), "stage").add()
    other_db = Bull(redis_server.client(2))
    other_db.add()
    other_db.listen("worker")
    reading = on_redis.read("redis")["queue"]
    assert reading.queues == ()
    assert set(reading.elsewhere) == {
        "QUEUE_BULL_PREFIX=prod",
        "QUEUE_BULL_REDIS_DB=2",
        "QUEUE_BULL_REDIS_DB=4 QUEUE_BULL_PREFIX=stage",
    }


def test_worker_pools_are_queues_of_their_own(redis_server, bull, on_redis):
    bull.listen("worker")
    heavy, idle = (Bull(redis_server.client(), name=f"jobs-{pool}") for pool in ("heavy", "idle"))
    heavy.add(), heavy.add()
    idle.listen("worker")
    readings = on_redis.read("redis")
    found = {queue.name: (queue.waiting, queue.workers) for queue in readings["queue"].queues}
    assert found == {"jobs": (0, 1), "jobs-heavy": (2, 0), "jobs-idle": (0, 1)}
    assert readings["fleet"].workers == 2


def test_workers_of_another_db_are_not_counted(redis_server, bull, on_redis):
    connections = []
    for db in (0, 0, 1):
        bull.listen("worker")
        connection = redis_server.client(db).connection_pool.make_connection()
        connection.send_command("CLIENT", "SETNAME", "bull:am9icw==")
        connection.read_response()
        connections.append(connection)
    readings = on_redis.read("redis")
    assert readings["queue"].queues[0].workers == 2
    assert [client.address for client in readings["fleet"].worker_clients] == ["127.0.0.1"] * 2


@pytest.mark.parametrize("key_prefix", ["", "n8n:"])
def test_processes_are_counted_by_role_on_both_releases(bull, on_redis, key_prefix):
    for role in ("main", "webhook", "webhook", "worker", "worker", "worker"):
        bull.listen(role, key_prefix)
    fleet = on_redis.read("redis")["fleet"]
    assert (fleet.mains, fleet.webhooks, fleet.workers) == (1, 2, 3)


def test_wrong_key_prefix_is_unknown_and_not_a_dead_main(bull, on_redis):
    bull.listen("main", "other:"), bull.listen("worker", "other:")
    sample = on_redis.samples("redis")["fleet"]
    assert (sample.reading.mains, sample.reading.webhooks, sample.reading.workers) == (None, None, 1)
    assert "N8N_REDIS_KEY_PREFIX" in sample.gaps[0].remedy


def test_registry_lists_live_entries_and_does_not_revive_a_dead_main(bull, on_redis):
    for key, role in (("a", "main"), ("b", "worker"), ("c", "worker")):
        entry = {"instanceKey": key, "hostId": f"{role}-vm", "instanceType": role, "version": "2.40.7"}
        bull.client.set(f"n8n:{{instance:}}{key}", json.dumps(entry | {"registeredAt": 1_700_000_000_500}))
    bull.client.sadd("n8n:{instance:}members", *(f"n8n:{{instance:}}{key}" for key in "abcd"))
    bull.listen("worker")
    fleet = on_redis.read("redis")["fleet"]
    assert (fleet.mains, fleet.workers) == (0, 1)
    assert len({instance.id for instance in fleet.instances}) == 3
    assert (fleet.instances[0].version, fleet.instances[0].started_stamp) == ("2.40.7", 1_700_000_000.5)


def test_redis_out_of_memory_is_still_read_and_its_refusals_counted(bull, on_redis):
    bull.add()
    on_redis.read("redis")
    bull.client.config_set("maxmemory", 1)
    for _ in range(3):
        with pytest.raises(Exception, match="maxmemory"):
            bull.add()
    readings = on_redis.read("redis")
    assert readings["queue"].queues[0].waiting == 1
    server = readings["redis"]
    assert (server.max_bytes, server.refused_writes, server.eviction_policy) == (1, 3, "noeviction")
    assert on_redis.read("redis")["redis"].refused_writes == 0


def test_two_mains_both_lead_unless_one_was_elected_or_they_may_be_of_two_deployments(
    bull, on_redis, redis_server
):
    bull.listen("main", ""), bull.listen("main", "")
    assert on_redis.read("redis")["fleet"].leaders == 2
    bull.client.set("n8n:main_instance_leader", "main-1")
    assert on_redis.read("redis")["fleet"].leaders == 1
    bull.client.delete("n8n:main_instance_leader")
    redis_server.client(db=3).set("bull:jobs:id", 5)
    assert on_redis.read("redis")["fleet"].leaders is None


@pytest.mark.parametrize("next_worker", ["token-a", "token-b"])
def test_a_stalled_job_that_is_taken_again_has_only_just_begun_to_run(
    bull, on_redis, monkeypatch, next_worker
):
    bull.add(ago=100)
    job_id = bull.take(ago=100)
    real = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() - 100)
    on_redis.queue()
    monkeypatch.setattr(time, "monotonic", real)
    assert on_redis.queue().active_jobs[0].run_seconds >= 100

    bull.client.lmove(f"{bull.base}active", f"{bull.base}wait")
    assert bull.take(next_worker) == job_id
    [job] = on_redis.queue().active_jobs
    assert job.run_seconds < 50 < job.age_seconds
