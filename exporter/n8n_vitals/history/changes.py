"""Notices what changed between ticks: process counts, restarts, versions, workflows and settings."""

from collections.abc import Iterator
from dataclasses import fields

from n8n_vitals.model.history import Change
from n8n_vitals.model.readings.connections import SessionsReading
from n8n_vitals.model.readings.executions import ExecutionsReading, Workflow
from n8n_vitals.model.readings.queue import FleetReading, Instance, RedisReading
from n8n_vitals.model.snapshot import Snapshot

MAX_WORKFLOW_CHANGES = 10
"""In one tick. An import of hundreds of workflows is one event."""

_ROLES = {"main": "Mains", "webhook": "Webhook processes", "worker": "Workers"}


class ChangeDetector:
    """It compares with what was last known, so a change during an outage or a restart shows afterwards."""

    def __init__(self, last: Snapshot | None = None) -> None:
        self._previous: Snapshot | None = None
        self._counts: dict[str, int] = {}
        self._instances: dict[tuple[str, float | None], Instance] | None = None
        self._redis_uptime_seconds = 0.0
        self._version: str | None = None
        self._workflows: tuple[Workflow, ...] = ()
        if last:
            self.update(last)

    def update(self, snapshot: Snapshot) -> tuple[Change, ...]:
        at = snapshot.report.sampled_at
        changes = (
            *(Change(at, "settings", text) for text in self._settings(snapshot)),
            *(Change(at, "workers", text) for text in self._process_counts(snapshot)),
            *(Change(at, "restart", text) for text in self._restarts(snapshot)),
            *(Change(at, "version", text) for text in self._versions(snapshot.report.n8n_version)),
            *(Change(at, "workflow", text, id) for text, id in self._edits(snapshot.workflows.workflows)),
        )
        self._previous = snapshot
        return changes

    def _settings(self, snapshot: Snapshot) -> Iterator[str]:
        old, new = (self._previous or snapshot).deployment, snapshot.deployment
        changed = [
            field.name for field in fields(new) if getattr(old, field.name) != getattr(new, field.name)
        ]
        if names := [name for name in changed if name not in ("mutes", "given")]:
            yield f"n8n-vitals has new settings: {', '.join(names).replace('_', ' ')}"
        yield from (f"{mute.finding} was muted" for mute in new.mutes if mute not in old.mutes)
        targets = {(mute.finding, mute.subject) for mute in new.mutes}
        for mute in old.mutes:
            if (mute.finding, mute.subject) not in targets:
                yield f"{mute.finding} is no longer muted"

    def _process_counts(self, snapshot: Snapshot) -> Iterator[str]:
        if fleet := snapshot.reading(FleetReading):
            for role, count in (
                ("main", fleet.mains),
                ("webhook", fleet.webhooks),
                ("worker", fleet.workers),
            ):
                if count is not None:
                    if (before := self._counts.get(role, count)) != count:
                        yield f"{_ROLES[role]} went from {before} to {count}"
                    self._counts[role] = count

    def _restarts(self, snapshot: Snapshot) -> Iterator[str]:
        redis, sessions = snapshot.reading(RedisReading), snapshot.reading(SessionsReading)
        seen = self._previous.readings.values() if self._previous else ()
        for name, reading in (("Redis", redis), ("PostgreSQL", sessions)):
            if reading and reading.failed_over and reading not in seen:
                yield f"{name} failed over to another server"
        executions = snapshot.reading(ExecutionsReading)
        if executions and executions.ids_lost and executions not in seen:
            yield f"Execution ids went back by {executions.ids_lost:,}, as after a restore or a failover"
        if redis and redis.uptime_seconds is not None:
            if redis.uptime_seconds < self._redis_uptime_seconds and not redis.failed_over:
                yield "Redis restarted"
            self._redis_uptime_seconds = redis.uptime_seconds

        fleet = snapshot.reading(FleetReading)
        # An emptied Redis loses the registry for a moment, although no process stopped.
        if fleet and fleet.instances:
            instances = {(instance.id, instance.started_stamp): instance for instance in fleet.instances}
            known = instances if self._instances is None else self._instances
            started = [instance.role for key, instance in instances.items() if key not in known]
            for role in sorted(set(started)):
                count = started.count(role)
                yield f"A {role} process started" if count == 1 else f"{count} {role} processes started"
            self._instances = dict(list((known | instances).items())[-500:]) | instances

    def _versions(self, version: str | None) -> Iterator[str]:
        old = self._version
        if version is None or version == old:
            return
        # `2.x` only says less than `2.40.7`.
        vague = old is not None and "x" in old + version and old.split(".")[0] == version.split(".")[0]
        if old is not None and not vague:
            yield f"n8n went from {old} to {version}"
        if not (vague and "x" in version):
            self._version = version

    def _edits(self, workflows: tuple[Workflow, ...]) -> list[tuple[str, str | None]]:
        if not workflows or workflows is self._workflows:
            return []
        old, new = {w.id: w for w in self._workflows or workflows}, {w.id: w for w in workflows}
        self._workflows = workflows
        edits: list[tuple[str, str | None]] = [
            (f"“{workflow.name or id}” was {verb}", id)
            for id, workflow in (old | new).items()
            if (verb := _what_happened(old.get(id), new.get(id)))
        ]
        return edits if len(edits) <= MAX_WORKFLOW_CHANGES else [(f"{len(edits)} workflows changed", None)]


def _what_happened(old: Workflow | None, new: Workflow | None) -> str | None:
    if old is None or new is None:
        return "created" if new else "deleted"
    if old.active != new.active:
        return "activated" if new.active else "deactivated"
    if old.version and new.version and old.version != new.version:
        return "edited"
    return "renamed" if old.name != new.name else None
