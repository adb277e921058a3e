"""Readings from Redis: the Bull queues, the processes around them, and the server itself."""

from dataclasses import dataclass, field
from typing import Literal

CALLER_WAITING = 50
"""Bull priority of a job whose caller is waiting for the answer. Every other job has 100."""


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    execution_id: int | None = None
    workflow_id: str | None = None
    priority: int | None = None
    age_seconds: float | None = None
    """Since it was queued."""
    run_seconds: float | None = None
    """Since a worker took it."""
    enqueued_stamp: float | None = None
    taken_stamp: float | None = None
    worker: str | None = None
    """A short digest of the lock value, equal for all jobs of one worker. None: the job has no lock."""
    lock_ttl_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Queue:
    name: str = "jobs"
    waiting: int = 0
    """Jobs in `wait` and `paused`."""
    active: int = 0
    paused: bool = False
    waiting_by_priority: dict[int, int] = field(default_factory=dict)
    active_by_priority: dict[int, int] = field(default_factory=dict)
    oldest_wait_seconds: float | None = None
    """0 when nothing waits."""
    oldest_wait_by_priority: dict[int, float] = field(default_factory=dict)
    oldest_active_seconds: float | None = None
    elapsed_seconds: float = 0.0
    """The time that `arrived` and `departed` cover; 0 after a start or a reset."""
    arrived: int = 0
    departed: int = 0
    workers: int | None = None
    orphaned: int | None = None
    """Active jobs seen without a lock in two readings running."""
    active_jobs: tuple[Job, ...] = ()
    """All of them, or the oldest when there are more than the cap."""
    waiting_jobs: tuple[Job, ...] = ()
    """The oldest few and the newest few of each priority, oldest first."""


@dataclass(frozen=True, slots=True)
class QueueReading:
    queues: tuple[Queue, ...] = ()
    """Empty when nothing under this prefix and db shows that n8n is there."""
    elsewhere: tuple[str, ...] = ()
    """When no queue key is here: the settings under which one is, as `QUEUE_BULL_PREFIX=x`."""
    kind: Literal["queue"] = "queue"


@dataclass(frozen=True, slots=True)
class Instance:
    """An entry of n8n 2.x's instance registry. It outlives a killed process by up to a minute."""

    id: str
    role: str
    """`main`, `worker` or `webhook`."""
    version: str | None = None
    started_stamp: float | None = None
    heartbeat_stamp: float | None = None
    """The process renews its entry every 30 s, and removes it when it stops in good order."""
    leader: bool = False


@dataclass(frozen=True, slots=True)
class WorkerClient:
    """A connection on which a worker takes jobs."""

    address: str
    """As Redis sees it, without the port."""


@dataclass(frozen=True, slots=True)
class FleetReading:
    """A count is None when neither the channels nor the registry under this prefix show any n8n process
    although workers are connected, as happens with a wrong N8N_REDIS_KEY_PREFIX."""

    mains: int | None = None
    webhooks: int | None = None
    workers: int | None = None
    instances: tuple[Instance, ...] = ()
    oldest_worker_seconds: float | None = None
    newest_worker_seconds: float | None = None
    """Both: the age of a connection on which a worker takes jobs."""
    leaders: int | None = None
    """Mains that run the schedules. Without multi-main, every main does."""
    failed_starts: tuple[str, ...] | None = None
    """On 1.x: the ids of the workflows whose triggers n8n last failed to start, published or not."""
    worker_clients: tuple[WorkerClient, ...] = ()
    """Capped, and empty where Redis does not list its clients."""
    kind: Literal["fleet"] = "fleet"


@dataclass(frozen=True, slots=True)
class RedisReading:
    """In a cluster, of the node that holds the queue."""

    version: str | None = None
    used_bytes: int | None = None
    max_bytes: int | None = None
    """0 means no limit."""
    eviction_policy: str | None = None
    evicted: int | None = None
    """Keys evicted since the previous reading."""
    refused_writes: int | None = None
    """OOM, READONLY and MISCONF errors since the previous reading."""
    role: str | None = None
    """`master` or `slave`, as Redis spells them."""
    aof_enabled: bool | None = None
    last_save_ok: bool | None = None
    last_save_age_seconds: float | None = None
    uptime_seconds: float | None = None
    failed_over: bool = False
    """Since the previous reading."""
    kind: Literal["redis"] = "redis"
