"""Which workers show signs of life. A worker renews its jobs' locks, so their expiry is its heartbeat."""

from dataclasses import dataclass

from n8n_vitals.diagnosis.readings.queues import QueueSeries
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings.queue import Job


@dataclass(frozen=True, slots=True)
class Consumers:
    live: frozenset[str]
    """Lock digests of workers that hold jobs and have renewed a lock, or taken a job, in time."""
    silent_seconds: dict[str, float]
    """For the others that hold jobs: since they last did."""
    abandoned: tuple[Job, ...]
    """Active jobs of silent workers, and those that had no lock in two readings running."""
    in_doubt: frozenset[int]
    """The ids of those, and of the jobs of workers that have just left. Their age says nothing of a run."""


def measure_consumers(backlog: QueueSeries, deployment: Deployment) -> Consumers:
    """Judges by the expiry standing still. Its distance depends on a setting that we may not know."""
    expiry: dict[str, float] = {}
    renewed_at: dict[str, float] = {}
    for at, queue in backlog.last(deployment.lock_duration_seconds + 30):
        for job in queue.active_jobs:
            if job.worker and job.lock_ttl_seconds is not None:
                expires_at = at + job.lock_ttl_seconds
                if expires_at > expiry.get(job.worker, 0) + 1.5:
                    expiry[job.worker], renewed_at[job.worker] = expires_at, at
    jobs = backlog.queue.active_jobs
    holders = {job.worker for job in jobs if job.worker}
    # 1.70 renews every 15 s, whatever our default says.
    patience = max(deployment.lock_renew_seconds, 15.0) + 7
    quiet = {worker: backlog.at - renewed_at.get(worker, backlog.at) for worker in holders}
    silent = {worker: seconds for worker, seconds in quiet.items() if seconds >= patience}
    before = backlog.series[-2][1].active_jobs if len(backlog.series) > 1 else ()
    unlocked = {job.id for job in before if job.worker is None} if backlog.queue.orphaned else set()
    abandoned = tuple(job for job in jobs if job.worker in silent or (not job.worker and job.id in unlocked))
    connected = len(holders) if backlog.queue.workers is None else backlog.queue.workers
    gone = sorted(holders, key=quiet.__getitem__)[connected:]
    lockless = bool(backlog.queue.orphaned or holders)
    in_doubt = {job.id for job in jobs if job.worker in (*silent, *gone) or (lockless and not job.worker)}
    return Consumers(frozenset(holders - silent.keys()), silent, abandoned, frozenset(in_doubt))
