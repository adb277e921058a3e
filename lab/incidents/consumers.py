"""Incidents of n8n's processes and of Redis."""

import json
import subprocess
from dataclasses import replace

from lab import install
from lab.incidents.scene import Expectation, Incident, Lever, Scene
from lab.processes import wait_for

_NEITHER: tuple[Lever, ...] = ("raise_pool", "blame_downstream")


def stop_workers(scene: Scene) -> None:
    for worker in scene.lab.fleet.workers:
        scene.meanwhile(worker.n8n.stop)


def freeze_workers(scene: Scene) -> None:
    for worker in scene.lab.fleet.workers:
        worker.n8n.freeze()
        scene.undo.callback(worker.n8n.thaw)


def _give_every_worker_a_job(scene: Scene) -> None:
    scene.traffic.burst("invoice-render", scene.shape.slots)
    wait_for(lambda: scene.lab.backlog()[1] >= scene.shape.slots, "every slot to be taken")
    scene.pause(0.5)  # Until they have begun.


def freeze_one_worker(scene: Scene) -> None:
    _give_every_worker_a_job(scene)
    worker = scene.lab.fleet.workers[-1].n8n
    worker.freeze()
    scene.undo.callback(worker.thaw)


def kill_one_worker(scene: Scene) -> None:
    _give_every_worker_a_job(scene)
    scene.lab.fleet.workers[-1].n8n.kill()


def keep_workers_busy(scene: Scene) -> None:
    scene.fill_slots("invoice-render", "renderer", scene.vary(0.55, 0.65))


def pause_queue(scene: Scene) -> None:
    """With n8n's own copy of Bull, as a queue admin tool would."""
    redis = scene.lab.redis
    options = json.dumps({"redis": {"host": redis.host, "port": redis.port, "password": redis.password}})

    def bull(method: str) -> None:
        script = (
            f"const queue = require('bull')('jobs', {options}); queue.{method}().then(() => queue.close())"
        )
        subprocess.run([install.node(), "-e", script], cwd=install.n8n(scene.lab.version).parent, check=True)

    bull("pause")
    scene.undo.callback(bull, "resume")


def _fill_redis(scene: Scene, used_share: float, policy: str) -> None:
    client = scene.undo.enter_context(scene.lab.redis.client(db=1))
    client.setrange("another-application:cache", 50_000_000, "x")
    used_bytes = int(client.info("memory")["used_memory"])
    client.config_set("maxmemory-policy", policy)
    client.config_set("maxmemory", round(used_bytes / used_share))
    scene.undo.callback(client.flushdb)
    scene.undo.callback(client.config_set, "maxmemory-policy", "noeviction")
    scene.undo.callback(client.config_set, "maxmemory", 0)


def lose_the_queue(scene: Scene) -> None:
    scene.traffic.burst("invoice-render", 4 * scene.shape.slots)
    wait_for(lambda: scene.lab.backlog()[0] >= 2 * scene.shape.slots, "jobs to wait")
    with scene.lab.redis.client() as client:
        client.flushall()


def watch_another_prefix(scene: Scene) -> None:
    scene.vitals_settings["QUEUE_BULL_PREFIX"] = "staging"


_WORKER_LOST = Expectation("jobs_stalled", never=_NEITHER, within_seconds=90, forbidden=("slots_hung",))

INCIDENTS = (
    Incident(
        "no-workers",
        "Every worker is stopped.",
        Expectation("no_workers", ("no_consumer",), never=_NEITHER),
        stop_workers,
    ),
    Incident(
        "workers-frozen",
        "Every worker freezes, with its connections open.",
        Expectation("workers_not_consuming", ("no_consumer",), never=_NEITHER, within_seconds=90),
        freeze_workers,
    ),
    Incident(
        "worker-frozen",
        "One worker freezes with jobs in hand.",
        Expectation("jobs_stalled", never=_NEITHER, within_seconds=90),
        freeze_one_worker,
    ),
    Incident(
        "worker-killed",
        "One worker is killed with jobs in hand.",
        _WORKER_LOST,
        kill_one_worker,
    ),
    Incident(
        "worker-killed-busy",
        "One worker is killed under a load that the others cannot take.",
        replace(_WORKER_LOST, alternatives=(Expectation("capacity_exhausted", evidence="workers_lost"),)),
        kill_one_worker,
        keep_workers_busy,
        lasts_seconds=120,
    ),
    Incident(
        "paused",
        "Someone pauses the queue.",
        Expectation("queue_paused", ("no_consumer",), never=("add_workers", *_NEITHER)),
        pause_queue,
    ),
    Incident(
        "main-down",
        "Main is killed, while a webhook process goes on taking calls.",
        Expectation("main_down", never=_NEITHER),
        lambda scene: scene.lab.fleet.main.n8n.kill(),
        shape={"webhook_process": True},
    ),
    Incident(
        "redis-nearly-full",
        "Another application fills Redis to near its limit, under a policy that evicts any key.",
        Expectation("redis_at_risk", never=_NEITHER),
        lambda scene: _fill_redis(scene, scene.vary(0.87, 0.92), "allkeys-lru"),
    ),
    Incident(
        "redis-full",
        "Redis is out of memory and refuses new jobs.",
        Expectation("enqueue_failing", never=("add_workers", *_NEITHER), beside=("redis_at_risk",)),
        lambda scene: _fill_redis(scene, 1.2, "noeviction"),
    ),
    Incident(
        "redis-flushed",
        "Redis loses its data while jobs are waiting.",
        Expectation("executions_lost", never=_NEITHER, within_seconds=90),
        lose_the_queue,
    ),
    Incident(
        "redis-down",
        "Redis crashes.",
        Expectation("redis_unreachable", ("unknown",), never=("add_workers", *_NEITHER)),
        lambda scene: scene.lab.redis.kill(),
    ),
    Incident(
        "wrong-prefix",
        "n8n-vitals is given another deployment's queue prefix.",
        Expectation("queue_not_found", ("unknown",), never=("add_workers", *_NEITHER)),
        prepare=watch_another_prefix,
        head_start_seconds=0,
    ),
)
