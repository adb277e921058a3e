"""Bull's queues: depth, ages, arrivals and departures, without reading a whole list."""

import time
from collections import Counter
from difflib import SequenceMatcher
from itertools import pairwise

from n8n_vitals.collectors.handover import QueuedExecutions
from n8n_vitals.collectors.redis.jobs import JobReader
from n8n_vitals.collectors.redis.link import RedisLink, as_int
from n8n_vitals.collectors.redis.presence import Presence, Survey
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.queue import CALLER_WAITING, Job, Queue, QueueReading
from n8n_vitals.model.redis_server import QueuePlace

NO_CALLER = 100
MAX_ACTIVE_JOBS = 500
EDGE_JOBS = 8
"""Waiting jobs read at each end of each priority."""

BOUNDARY_REACH = 64
"""How far from where the `priority` set puts it the boundary between the priorities is looked for."""

SWEEP_WINDOW_SECONDS = 60.0


class QueueCollector:
    name = "queue"

    def __init__(self, link: RedisLink, survey: Survey, queued: QueuedExecutions) -> None:
        self._link = link
        self._survey = survey
        self._queued = queued
        self._readers: dict[str, _QueueReader] = {}
        self._had_keys = False

    def collect(self, gaps: list[Gap]) -> QueueReading:
        began = time.monotonic()
        self._survey.refresh(gaps)
        present = self._survey.queues
        has_keys = any(presence.has_keys for presence in present.values())
        self._had_keys |= has_keys
        found, elsewhere = (True, []) if has_keys else self._search()
        if not found:
            gaps.append(self._not_found(elsewhere))
        self._readers = {
            name: self._readers.get(name) or _QueueReader(self._link, name) for name in present if found
        }
        queues = tuple(reader.read(present[name]) for name, reader in self._readers.items())
        jobs = [job for queue in queues for job in (*queue.active_jobs, *queue.waiting_jobs)]
        self._queued.publish(began, {j.execution_id: j.workflow_id for j in jobs if j.execution_id})
        return QueueReading(queues, tuple(place.stored() for place in elsewhere[:10]))

    def _search(self) -> tuple[bool, list[QueuePlace]]:
        """With no key here: whether n8n is here all the same, and the other queues, likeliest first."""
        elsewhere, prefixes = self._survey.other_databases(), self._survey.other_prefixes()
        # Subscribers prove the prefix but not the db.
        in_other_db = not self._had_keys and any(place.prefix is None for place in elsewhere)
        subscribed = any(presence.listeners or presence.workers for presence in self._survey.queues.values())
        placed, given = {place.prefix for place in elsewhere}, self._link.target.queue_prefix
        places = [place for place in prefixes if place.prefix not in placed] + elsewhere
        places.sort(key=lambda place: -SequenceMatcher(None, given, place.prefix or given).ratio())
        return subscribed and not in_other_db, places

    def _not_found(self, elsewhere: list[QueuePlace]) -> Gap:
        link = self._link
        message = f"Redis has no queue under the prefix {link.prefix} in db {link.db}."
        if not elsewhere:
            check = f"If n8n is running, check QUEUE_BULL_PREFIX and {link.target.names.database}."
            return Gap("redis_queue", message, check)
        likeliest, server = elsewhere[0], link.target.server
        fix = f"If the queue that it has is this n8n's, {likeliest.fix(server)}."
        if settings := likeliest.settings(server):
            return Gap("redis_queue", f"{message} {fix}", "\n".join(settings))
        return Gap("redis_queue", message, fix)


class _QueueReader:
    def __init__(self, link: RedisLink, name: str) -> None:
        self._link = link
        self._name = name
        self._base = f"{link.prefix}:{name}:"
        self._jobs = JobReader(link, self._base)
        self._previous: tuple[float, int, int] | None = None
        """When, the id counter, and how many jobs had left the queue in all."""
        self._unlocked: set[int] = set()

    def read(self, presence: Presence) -> Queue:
        base = self._base
        counter, wait, paused, active, pause_flag, urgent, active_ids, swept = self._link.read(
            [
                ("GET", base + "id"),
                ("LLEN", base + "wait"),
                ("LLEN", base + "paused"),
                ("LLEN", base + "active"),
                ("EXISTS", base + "meta-paused"),
                ("ZCOUNT", base + "priority", 0, CALLER_WAITING),
                ("LRANGE", base + "active", -MAX_ACTIVE_JOBS, -1),
                ("GET", base + "stalled-check"),
            ]
        )
        now, counter, waiting = time.monotonic(), as_int(counter) or 0, wait + paused
        urgent = min(urgent, waiting)
        server_now, edges = self._edges({"wait": wait, "paused": paused}, urgent)
        self._set_clock(server_now - (time.monotonic() - now), as_int(swept))
        self._jobs.advance(counter, now)
        waiting_jobs, active_jobs, unlocked = self._jobs.read(
            edges, _numbers(active_ids), all_active=active <= MAX_ACTIVE_JOBS, now=now
        )
        elapsed, arrived, departed = self._flow(now, counter, waiting + active)
        orphaned = len(unlocked & self._unlocked) if elapsed else None if unlocked else 0
        self._unlocked = unlocked

        by_priority = {CALLER_WAITING: urgent, NO_CALLER: waiting - urgent}
        oldest = _oldest_by_priority(by_priority, waiting_jobs)
        # Jobs that were all taken and finished while we looked did not wait.
        oldest_wait = max(oldest.values()) if waiting_jobs or waiting <= EDGE_JOBS else None
        running = [job.run_seconds or 0.0 for job in active_jobs]
        return Queue(
            name=self._name,
            waiting=waiting,
            active=active,
            paused=bool(pause_flag),
            waiting_by_priority=by_priority,
            active_by_priority={CALLER_WAITING: 0, NO_CALLER: 0} | Counter(map(_class_of, active_jobs)),
            oldest_wait_seconds=oldest_wait,
            oldest_wait_by_priority=oldest,
            oldest_active_seconds=max(running, default=0.0),
            elapsed_seconds=elapsed,
            arrived=arrived,
            departed=departed,
            workers=presence.workers,
            orphaned=orphaned,
            active_jobs=tuple(active_jobs),
            waiting_jobs=tuple(waiting_jobs),
        )

    def _edges(self, lengths: dict[str, int], urgent: int) -> tuple[float, list[int]]:
        """Redis's time, and ids from both ends of each priority.

        From left to right a list holds: newest 100 ... oldest 100, newest 50 ... oldest 50.
        """
        lists = [name for name, length in lengths.items() if length]
        spans = [(name, *span) for name in lists for span in ((0, EDGE_JOBS - 1), (-EDGE_JOBS, -1))]
        longest = max(lengths, key=lengths.__getitem__)
        nearer = min(urgent, BOUNDARY_REACH)
        if urgent:
            spans.append((longest, -(urgent + BOUNDARY_REACH), -(urgent - nearer + 1)))
        clock, *windows = self._link.attempt(
            [("TIME",), *(("LRANGE", self._base + name, first, last) for name, first, last in spans)]
        )
        windows = [_numbers(window) if isinstance(window, list) else [] for window in windows]
        if urgent:
            windows[-1] = _around_boundary(windows[-1], nearer)
        server_now = int(clock[0]) + int(clock[1]) / 1e6 if isinstance(clock, list) else time.time()
        return server_now, [job_id for window in windows for job_id in window]

    def _set_clock(self, server_now: float, swept_ms: int | None) -> None:
        clock = self._jobs.clock
        clock.tick(server_now)
        # Until a job arrives, the time of the workers' last sweep is the only recent stamp there is.
        if swept_ms is not None and not clock.calibrated:
            clock.saw_fresh(swept_ms / 1000, SWEEP_WINDOW_SECONDS, SWEEP_WINDOW_SECONDS / 4)

    def _flow(self, now: float, counter: int, present: int) -> tuple[float, int, int]:
        previous, gone = self._previous, counter - present
        if previous is None or counter < previous[1]:
            self._previous = (now, counter, gone)
            return 0.0, 0, 0
        # A job that moves between two of our commands is miscounted; the next reading makes up for it.
        gone = max(gone, previous[2])
        self._previous = (now, counter, gone)
        return max(0.001, round(now - previous[0], 3)), counter - previous[1], gone - previous[2]


def _numbers(ids: list[str]) -> list[int]:
    return [number for number in map(as_int, ids) if number is not None]


def _around_boundary(window: list[int], from_right: int) -> list[int]:
    """Ids fall from left to right within a priority, so the boundary is where they rise the most."""
    if not window:
        return []
    rises = [(right - left, index) for index, (left, right) in enumerate(pairwise(window), 1) if right > left]
    boundary = max(rises)[1] if rises else max(0, len(window) - from_right)
    return [min(window), *window[max(0, boundary - EDGE_JOBS) : boundary + EDGE_JOBS]]


def _class_of(job: Job) -> int:
    return CALLER_WAITING if job.priority is not None and 0 < job.priority <= CALLER_WAITING else NO_CALLER


def _oldest_by_priority(counts: dict[int, int], jobs: list[Job]) -> dict[int, float]:
    """Leaves out a priority of which many wait and none could be read."""
    oldest = {priority: 0.0 for priority, count in counts.items() if count <= EDGE_JOBS}
    for job in jobs:
        oldest[_class_of(job)] = max(oldest.get(_class_of(job), 0.0), job.age_seconds or 0.0)
    return oldest
