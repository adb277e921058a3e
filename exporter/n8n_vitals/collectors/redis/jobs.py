"""Reads jobs by id and works out their ages."""

import json
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from hashlib import blake2s
from typing import Any

from n8n_vitals.collectors.clock import MAX_SKEW_SECONDS, N8nClock
from n8n_vitals.collectors.redis.link import Command, RedisLink, as_int
from n8n_vitals.model.readings.queue import Job

MAX_DATA_BYTES = 8192
"""A job's data is a few ids, unless it carries an identity or MCP arguments."""

MAX_MARKS = 1000

Bounds = tuple[float | None, float]
"""The earliest, if known, and the latest moment at which something happened, on the monotonic clock."""


class JobReader:
    """Of one queue. Stamps give the ages; what we saw ourselves bounds them, whatever n8n's clocks say."""

    def __init__(self, link: RedisLink, base: str) -> None:
        self._link = link
        self._base = base
        self.clock = N8nClock()
        self._marks: list[tuple[int, float, float]] = []
        """Values of the id counter, each with when it was first and last seen."""
        self._owners: dict[tuple[int, str], tuple[int | None, str | None]] = {}
        self._taken: dict[tuple[int, str], Bounds] = {}
        """By id and the stamp of the take. On n8n 1.x, a job whose worker died is taken again."""
        self._all_active_seen_at: float | None = None

    def advance(self, counter: int, now: float) -> None:
        if self._marks and counter < self._marks[-1][0]:
            self._marks, self._taken = [], {}
        if self._marks and counter == self._marks[-1][0]:
            self._marks[-1] = (counter, self._marks[-1][1], now)
        else:
            self._marks.append((counter, now, now))
        if len(self._marks) > MAX_MARKS:
            del self._marks[1 : MAX_MARKS // 2 : 2]

    def read(
        self, waiting_ids: Iterable[int], active_ids: Sequence[int], *, all_active: bool, now: float
    ) -> tuple[list[Job], list[Job], set[int]]:
        """Waiting jobs, active jobs and the active ids without a lock. Jobs that just ended are left out."""
        ids = list(dict.fromkeys([*active_ids, *waiting_ids]))
        # Locks first: a job that ends in between then has no hash either, and does not look orphaned.
        commands: list[Command] = [(c, f"{self._base}{i}:lock") for i in active_ids for c in ("GET", "PTTL")]
        for job_id in ids:
            key = f"{self._base}{job_id}"
            commands += [("HMGET", key, "timestamp", "priority", "processedOn"), ("HSTRLEN", key, "data")]
        replies = self._link.read(commands)
        pairs = list(zip(replies[::2], replies[1::2], strict=True))
        locks = dict(zip(active_ids, pairs, strict=False))
        hashes = {i: pair for i, pair in zip(ids, pairs[len(active_ids) :], strict=True) if pair[0][0]}
        self._read_owners(hashes)
        self._calibrate(hashes, now)

        takes = ((i, fields[2]) for i, (fields, _) in hashes.items() if i in locks)
        self._taken = {take: self._taken.get(take, (self._all_active_seen_at, now)) for take in takes}
        self._all_active_seen_at = now if all_active else None
        jobs = [self._job(i, fields, locks.get(i), now) for i, (fields, _) in sorted(hashes.items())]
        unlocked = {i for i, (token, _) in locks.items() if token is None}
        return [j for j in jobs if j.id not in locks], [j for j in jobs if j.id in locks], unlocked

    def _read_owners(self, hashes: dict[int, tuple[list[str], int]]) -> None:
        keys = {(job_id, fields[0]): size for job_id, (fields, size) in hashes.items()}
        self._owners = {key: owner for key, owner in self._owners.items() if key in keys}
        wanted = [key for key, size in keys.items() if key not in self._owners and size <= MAX_DATA_BYTES]
        replies = self._link.read([("HMGET", f"{self._base}{job_id}", "data") for job_id, _ in wanted])
        self._owners.update((key, _owner(data)) for key, [data] in zip(wanted, replies, strict=True))

    def _calibrate(self, hashes: dict[int, tuple[list[str], int]], now: float) -> None:
        stamps = {i: stamp for i, (fields, _) in hashes.items() if (stamp := _stamp(fields[0])) is not None}
        if not stamps:
            return
        newest = max(stamps, key=stamps.__getitem__)
        if len(self._marks) > 1 and self._marks[-1][1] == now and newest > self._marks[-2][0]:
            (before, _, before_at), (counter, _, _) = self._marks[-2:]
            share = (counter - newest + 1) / (counter - before + 1)
            self.clock.saw_fresh(stamps[newest], now - before_at, share * (now - before_at))
        # The hashes were read after the time was, so a stamp may be that much later.
        self.clock.saw(stamps[newest] - (time.monotonic() - now))

    def _queued(self, job_id: int, now: float) -> Bounds:
        index = bisect_left(self._marks, job_id, key=lambda mark: mark[0])
        if index == len(self._marks):
            return None, now
        return self._marks[index - 1][2] if index else None, self._marks[index][1]

    def _age(self, stamp: float | None, bounds: Bounds, now: float) -> float:
        earliest, latest = bounds
        age = 0.0 if stamp is None else self.clock.age(stamp)
        if earliest is not None and age <= MAX_SKEW_SECONDS:
            age = min(age, now - earliest)
        return round(max(age, now - latest), 3)

    def _job(self, job_id: int, fields: list[str], lock: tuple[str | None, int] | None, now: float) -> Job:
        enqueued, taken = _stamp(fields[0]), _stamp(fields[2])
        execution_id, workflow_id = self._owners.get((job_id, fields[0]), (None, None))
        age = self._age(enqueued, self._queued(job_id, now), now)
        token, ttl_ms = lock or (None, -1)
        take = self._taken.get((job_id, fields[2]))
        return Job(
            id=job_id,
            execution_id=execution_id,
            workflow_id=workflow_id,
            priority=as_int(fields[1]),
            age_seconds=age,
            run_seconds=None if take is None else min(age, self._age(taken, take, now)),
            enqueued_stamp=enqueued,
            taken_stamp=None if lock is None else taken,
            worker=None if token is None else blake2s(token.encode(), digest_size=4).hexdigest(),
            lock_ttl_seconds=ttl_ms / 1000 if token is not None and ttl_ms >= 0 else None,
        )


def _stamp(milliseconds: str | None) -> float | None:
    number = as_int(milliseconds)
    return None if number is None else number / 1000


def _owner(data: Any) -> tuple[int | None, str | None]:
    try:
        fields = json.loads(data)
        execution_id, workflow_id = as_int(str(fields.get("executionId"))), fields.get("workflowId")
    except (TypeError, ValueError, AttributeError, RecursionError):
        return None, None
    plain = isinstance(workflow_id, str) and len(workflow_id) <= 36 and workflow_id.isprintable()
    return execution_id, workflow_id if plain else None
