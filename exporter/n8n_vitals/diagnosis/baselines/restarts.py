"""When n8n's processes stopped and came back, whether they crashed, and what they were running then.

No one source shows all of that on every version, so each adds what it sees to the same list of stops:

| Source | Shows | Where |
| --- | --- | --- |
| `count` | A process has left Redis. In regular mode, n8n is gone. | Everywhere |
| | A worker's connection is new, and there are no more workers than before. | Queue mode on 1.x |
| `registry` | Its entry was removed in good order, or ran out. | Queue mode on 2.x |
| `locks` | It left jobs behind whose locks nobody renews. | Workers |
| `start` | Its metrics give a new start time. | With metrics, and no registry |
| `sessions` | All its database sessions are new. | Regular mode, and main on 1.x |
| `rows` | n8n marked executions as crashed when it started again. | Regular mode |
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from n8n_vitals.diagnosis.readings.clients import identity, n8n_clients
from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.model.readings import Reading, Sample
from n8n_vitals.model.readings.connections import ProbesReading, SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.queue import FleetReading, QueueReading

ROLES = ("main", "webhook", "worker")

KEPT_SECONDS = 24 * 3600
MAX_STOPS = 200
SAME_STOP_SECONDS = 90.0
"""The sources see one stop at different times, within this of each other."""
COMEBACK_SECONDS = 330.0
"""Kubernetes waits up to five minutes before it restarts a container. A later start is a new process."""

GONE_SECONDS = 90.0
"""A process that stays away for longer is down, which other findings report."""

HEARTBEAT_SECONDS = 30.0
ENTRY_LIFE_SECONDS = 60.0
"""Both of n8n's instance registry."""

POOL_IDLE_SECONDS = 25.0
"""A pool closes a session that has been idle for a little longer, so its oldest one is never younger."""

MAX_SAMPLES = 20_000
"""Past this the counts of running workflows are halved, so that they follow the last day or so."""
CHANCE = 0.05
"""How often a workflow may be named for crashes that have nothing to do with any workflow."""


@dataclass(slots=True)
class Stop:
    role: str
    at: float
    sources: list[str] = field(default_factory=list)
    crashed: bool | None = None
    """False: it stopped in good order. None: no source tells."""
    back_at: float | None = None
    reported: bool = False
    workflow_ids: list[str] = field(default_factory=list)
    execution_ids: list[int] = field(default_factory=list)
    """Both of what it was running."""
    lock_expiry: dict[str, float] = field(default_factory=dict)
    """By lock digest, for the workers that held jobs then and have shown no sign of life since."""


@dataclass(slots=True)
class Heartbeat:
    role: str
    stamp: float | None
    seen_at: float
    lost: bool = False


@dataclass(frozen=True, slots=True)
class Suspect:
    workflow_id: str
    crashes: int
    """Those at which it was running."""
    usual_ratio: float
    """The share of the time for which any one process is running it."""


@dataclass(slots=True)
class RestartLog:
    stops: list[Stop] = field(default_factory=list)
    heartbeats: dict[str, Heartbeat] = field(default_factory=dict)
    """By instance id."""
    newest_start_stamp: float = 0.0
    """Of any process with a URL. A load balancer shows older ones again, which are no restarts."""
    sessions_seen_at: float | None = None
    samples: float = 0.0
    samples_running: dict[str, float] = field(default_factory=dict)
    """By workflow: in how many of those samples a process was running it, on average over the processes."""
    was_there: Annotated[bool | None, Field(exclude=True)] = None
    """In regular mode: n8n, in the previous tick."""

    def observe(self, sample: Sample, window: Window) -> None:
        """Call it after the window has the sample."""
        earlier = window.samples(sample.collector)[-2:-1]
        # Nothing is concluded from a difference across a failed sample, or across our own downtime.
        previous = earlier[0].reading if earlier else None
        previous_at = earlier[0].at if earlier else sample.at
        at, regular = sample.at, window.deployment.mode == "regular"
        match sample.reading:
            case FleetReading() as fleet:
                self._see_fleet(fleet, previous, previous_at, at, window)
            case QueueReading() as reading:
                self._see_jobs(reading, at, max(window.deployment.lock_renew_seconds, 15.0) + 7)
            case ProbesReading() as reading:
                self._see_probes(reading, at, window)
            case SessionsReading() as reading if regular:
                self._see_sessions(reading, previous is not None, at)
            case SessionsReading():
                self._see_main_sessions(window, sample.collector, at)
            case ExecutionsReading() as reading if regular:
                self._see_executions(reading, at)
        self.stops = [stop for stop in self.stops[-MAX_STOPS:] if at - stop.at < KEPT_SECONDS]

    def see_only_process(self, is_there: bool | None, at: float) -> None:
        self._count_changed("main", self.was_there, is_there, at)
        if is_there and not self.was_there:
            self._came_back("main", "count", at)
        self.was_there = is_there

    def take_new_restarts(self) -> dict[str, int]:
        """By role. Each restart is returned once."""
        new = [stop for stop in self.stops if stop.back_at and not stop.reported]
        for stop in new:
            stop.reported = True
        return dict(Counter(stop.role for stop in new))

    def suspect(self, crashes: Collection[Stop]) -> Suspect | None:
        """The workflow that was running at more of these crashes than chance explains."""
        counts = Counter(workflow_id for stop in crashes for workflow_id in stop.workflow_ids)
        suspects = [
            Suspect(w, count, (self.samples_running.get(w, 0.0) + 1) / (self.samples + 2))
            for w, count in counts.items()
            if count >= 2
        ]
        chances = {s: _at_least(s.crashes, len(crashes), s.usual_ratio) for s in suspects}
        likeliest = min(chances, key=chances.__getitem__, default=None)
        return likeliest if likeliest and chances[likeliest] * len(counts) <= CHANCE else None

    def _add(self, role: str, source: str, at: float, among: Iterable[Stop]) -> Stop:
        """The first of these stops that this source has not reported yet, or else a new one."""
        stop = next((s for s in among if s.role == role and source not in s.sources), None)
        if stop is None:
            self.stops.append(stop := Stop(role, at))
        stop.sources.append(source)
        return stop

    def _since(self, at: float) -> list[Stop]:
        return [stop for stop in self.stops if stop.at >= at]

    def _came_back(self, role: str, source: str, at: float) -> None:
        """Where the count saw a stop, it also sees the return, even of a process that dies as it starts."""
        away = [s for s in self._since(at - COMEBACK_SECONDS) if s.role == role and s.back_at is None]
        waiting = [stop for stop in away if ("count" in stop.sources) == (source == "count")]
        if waiting:
            waiting[-1].back_at = at

    def _count_changed(self, role: str, before: int | None, now: int | None, at: float) -> list[Stop]:
        """The stops that a lower count shows. Only a stop in good order is seen before the count falls."""
        if before is None or now is None:
            return []
        announced = [stop for stop in self._since(at - SAME_STOP_SECONDS) if stop.crashed is False]
        return [self._add(role, "count", at, announced) for _ in range(before - now)]

    def _see_fleet(
        self, fleet: FleetReading, previous: Reading | None, previous_at: float, at: float, window: Window
    ) -> None:
        if not isinstance(previous, FleetReading):
            # Their last heartbeats may be half a minute old, or new.
            self.heartbeats = {i.id: Heartbeat(i.role, i.heartbeat_stamp, at) for i in fleet.instances}
            for role, count in connected(fleet).items():
                beats = sorted(
                    (b for b in self.heartbeats.values() if b.role == role), key=lambda b: -(b.stamp or 0)
                )
                for beat in beats[count:] if count is not None else ():
                    beat.lost = True  # It died while we were not looking.
            return
        for role, count in connected(fleet).items():
            before = connected(previous)[role]
            if before is None or count is None:
                continue
            fewest = min(before, count) - (
                role == "worker" and _was_replaced(fleet, previous, at - previous_at)
            )
            for stop in self._count_changed(role, before, fewest, at):
                if role == "worker" and (queues := window.latest(QueueReading, at)):
                    known = {digest for other in self.stops if other.crashed for digest in other.lock_expiry}
                    stop.lock_expiry = {k: v for k, v in _lock_expiry(queues, at).items() if k not in known}
            for _ in range(count - fewest):
                self._came_back(role, "count", at)
        self._see_registry(fleet, at - previous_at, at)

    def _see_registry(self, fleet: FleetReading, elapsed_seconds: float, at: float) -> None:
        listed = {instance.id: instance for instance in fleet.instances}
        for instance_id in self.heartbeats.keys() - listed.keys():
            gone = self.heartbeats.pop(instance_id)
            removed = at - gone.seen_at + elapsed_seconds < ENTRY_LIFE_SECONDS - 5
            # An emptied Redis loses every entry at once.
            if removed and not gone.lost and (listed or not connected(fleet)[gone.role]):
                self._add(gone.role, "registry", at, self._since(at - elapsed_seconds - 10)).crashed = False
            elif (
                not removed and not gone.lost and at - elapsed_seconds - gone.seen_at > HEARTBEAT_SECONDS + 3
            ):
                # It ran out while its successor was connected, but too slow to have an entry of its own yet.
                left = [
                    s for s in self._since(gone.seen_at) if s.role == gone.role and s.sources == ["count"]
                ]
                if left and gone.stamp is not None:
                    self._add(gone.role, "registry", at, left).crashed = True
        for instance in listed.values():
            known = self.heartbeats.get(instance.id)
            if known is None:
                self._came_back(instance.role, "registry", at)
            if known is None or known.stamp != instance.heartbeat_stamp:
                self.heartbeats[instance.id] = Heartbeat(instance.role, instance.heartbeat_stamp, at)
        for role, count in connected(fleet).items():
            alive = [beat for beat in self.heartbeats.values() if beat.role == role and not beat.lost]
            # A frozen process misses its heartbeat too, but stays connected.
            surplus = 0 if count is None else max(0, len(alive) - count)
            for beat in sorted(alive, key=lambda beat: beat.seen_at)[:surplus]:
                if beat.stamp is not None and at - beat.seen_at > HEARTBEAT_SECONDS + 3:
                    beat.lost = True
                    stop = self._add(role, "registry", at, self._since(beat.seen_at))
                    stop.crashed = True
                    if "count" not in stop.sources:  # It was replaced between two samples.
                        stop.back_at = at

    def _see_jobs(self, reading: QueueReading, at: float, renewal_seconds: float) -> None:
        jobs = [job for queue in reading.queues for job in queue.active_jobs if job.worker]
        expiry = _lock_expiry(reading, at)
        for stop in self.stops:
            if not stop.lock_expiry or "locks" in stop.sources:
                continue
            known = {
                digest for other in self.stops if "locks" in other.sources for digest in other.lock_expiry
            }
            stop.lock_expiry = {
                digest: until
                for digest, until in stop.lock_expiry.items()
                if digest not in known and abs(expiry.get(digest, 0) - until) < 1.5
            }
            if stop.lock_expiry and at - stop.at >= renewal_seconds:
                digest = min(stop.lock_expiry, key=stop.lock_expiry.__getitem__)
                stop.lock_expiry = {digest: stop.lock_expiry[digest]}
                stop.sources.append("locks")
                stop.crashed = stop.crashed is not False
                left = [job for job in jobs if job.worker == digest]
                stop.workflow_ids = sorted({job.workflow_id for job in left if job.workflow_id})
                stop.execution_ids = [job.execution_id for job in left if job.execution_id][:20]
        doubtful = {digest for stop in self.stops for digest in stop.lock_expiry}
        running = {(j.worker, j.workflow_id) for j in jobs if j.workflow_id and j.worker not in doubtful}
        workers = max(sum(queue.workers or 0 for queue in reading.queues), len(expiry.keys() - doubtful))
        if workers:
            self._count_running([workflow_id for _, workflow_id in running], workers)

    def _see_probes(self, reading: ProbesReading, at: float, window: Window) -> None:
        newest = self.newest_start_stamp
        starts = {probe.started_stamp: probe for probe in reading.probes if probe.started_stamp}
        self.newest_start_stamp = max([newest, *starts])
        regular = window.deployment.mode == "regular"
        if self.heartbeats or not (newer := [p for stamp, p in starts.items() if stamp > newest]):
            return
        # An address that is new to us is a replica that was added.
        before = window.series(ProbesReading, at - COMEBACK_SECONDS)[:-1]
        known = {probe.address for _, old in before for probe in old.probes if probe.started_stamp}
        for probe in newer:
            if probe.address in known:
                self._started("main" if regular else probe.role or "worker", "start", at)

    def _see_sessions(self, reading: SessionsReading, has_previous: bool, at: float) -> None:
        """n8n's ping keeps one session open for as long as the process lives."""
        if not has_previous or reading.via_pooler:
            self.sessions_seen_at = None
        ages = [
            c.oldest_seconds for c in reading.clients if c.owner == "n8n" and c.oldest_seconds is not None
        ]
        if not ages:
            return
        if self.sessions_seen_at is not None and at - max(ages) > self.sessions_seen_at:
            self._started("main", "sessions", at)
        self.sessions_seen_at = at

    def _see_main_sessions(self, window: Window, collector: str, at: float) -> None:
        """A session does not show its role, so a process that restarted is main if Redis saw no worker stop.

        It looks one sample back, by when Redis has surely been read too."""
        fleet, samples = window.latest(FleetReading, at), window.samples(collector)[-3:-1]
        if self.heartbeats or len(samples) < 2:
            return
        if fleet is None or fleet.webhooks or fleet.oldest_worker_seconds is None:
            return
        before, after = (sample.reading for sample in samples)
        if (
            not (isinstance(before, SessionsReading) and isinstance(after, SessionsReading))
            or after.via_pooler
        ):
            return
        # A pool replaces its idle sessions, and a script with n8n's login comes and goes.
        young_seconds = min(samples[1].at - samples[0].at, POOL_IDLE_SECONDS)
        known = {identity(c) for c in n8n_clients(before) if (c.oldest_seconds or 0) > POOL_IDLE_SECONDS}
        ages = [c.oldest_seconds or math.inf for c in n8n_clients(after) if identity(c) in known]
        # When all are new, it is PostgreSQL or the way to it that has restarted.
        alone = len(ages) > 1 and sum(age < young_seconds for age in ages) == 1
        if alone and not any(stop.role == "worker" for stop in self._since(at - SAME_STOP_SECONDS)):
            self._started("main", "sessions", samples[1].at)

    def _see_executions(self, reading: ExecutionsReading, at: float) -> None:
        if crashed := [run for run in reading.finished if run.status == "crashed"]:
            batch = [stop for stop in self._since(at - 15) if "rows" in stop.sources]
            stop = batch[-1] if batch else self._started("main", "rows", at)
            stop.crashed = True
            stop.workflow_ids = sorted({*stop.workflow_ids, *(run.workflow_id for run in crashed)})
            stop.execution_ids = [*stop.execution_ids, *(run.id for run in crashed)][:20]
        # A dead process's rows say `running` until it is back.
        disconnected = self.sessions_seen_at is not None and at - self.sessions_seen_at > 8
        if reading.n8n_running is not False and not disconnected:
            self._count_running({c.workflow_id for c in reading.open_counts if c.status == "running"}, 1)

    def _started(self, role: str, source: str, at: float) -> Stop:
        """For the sources that see a stop only once the process is back."""
        candidates = [s for s in self._since(at - COMEBACK_SECONDS) if at - (s.back_at or at) < 30]
        stop = self._add(role, source, at, reversed(candidates))
        stop.back_at = stop.back_at or at
        return stop

    def _count_running(self, workflow_ids: Iterable[str], processes: int) -> None:
        self.samples += 1
        for workflow_id in workflow_ids:
            self.samples_running[workflow_id] = self.samples_running.get(workflow_id, 0.0) + 1 / processes
        if self.samples > MAX_SAMPLES:
            self.samples /= 2
            self.samples_running = {w: count / 2 for w, count in self.samples_running.items() if count > 1}


def connected(fleet: FleetReading) -> dict[str, int | None]:
    return {"main": fleet.mains, "webhook": fleet.webhooks, "worker": fleet.workers}


def _was_replaced(fleet: FleetReading, previous: FleetReading, elapsed_seconds: float) -> bool:
    """A worker, between two samples. When all are new, it may be Redis or the way to it that restarted."""
    newest, oldest = fleet.newest_worker_seconds, fleet.oldest_worker_seconds
    if fleet.instances or newest is None or oldest is None or fleet.workers != previous.workers:
        return False
    # Redis gives ages in whole seconds.
    return newest + 1 < elapsed_seconds and oldest >= elapsed_seconds


def _lock_expiry(reading: QueueReading, at: float) -> dict[str, float]:
    """By worker: when the last of its locks runs out."""
    expiry: dict[str, float] = {}
    for job in (job for queue in reading.queues for job in queue.active_jobs):
        if job.worker and job.lock_ttl_seconds is not None:
            expiry[job.worker] = max(expiry.get(job.worker, 0.0), at + job.lock_ttl_seconds)
    return expiry


def _at_least(count: int, trials: int, chance: float) -> float:
    """The upper tail of the binomial distribution."""
    return sum(
        math.comb(trials, k) * chance**k * (1 - chance) ** (trials - k) for k in range(count, trials + 1)
    )
