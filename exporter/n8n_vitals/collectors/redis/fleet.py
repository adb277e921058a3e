"""Counts n8n's processes from their subscriptions, and lists n8n 2.x's instance registry."""

from collections import Counter
from dataclasses import replace

from n8n_vitals.collectors.payloads.flatted import UndecodableError, label, parse_json
from n8n_vitals.collectors.redis.link import RedisLink
from n8n_vitals.collectors.redis.presence import Survey
from n8n_vitals.collectors.redis.rights import failed_starts_key, key_rule
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.queue import FleetReading, Instance, WorkerClient

MAX_INSTANCES = 500
MAX_FAILED_STARTS = 1000


class FleetCollector:
    name = "fleet"

    def __init__(self, link: RedisLink, survey: Survey) -> None:
        self._link = link
        self._survey = survey

    def collect(self, gaps: list[Gap]) -> FleetReading:
        reading = self._count(gaps)
        ages = [age for queue in self._survey.queues.values() for age in queue.worker_ages_seconds]
        addresses = sorted(at for queue in self._survey.queues.values() for at in queue.worker_addresses)
        return replace(
            reading,
            oldest_worker_seconds=max(ages, default=None),
            newest_worker_seconds=min(ages, default=None),
            worker_clients=tuple(map(WorkerClient, addresses[:MAX_INSTANCES])),
            leaders=self._leaders(reading, gaps),
            failed_starts=None if reading.instances else self._failed_starts(gaps),
        )

    def _failed_starts(self, gaps: list[Gap]) -> tuple[str, ...] | None:
        """The releases that have a registry keep this in their database."""
        key = failed_starts_key(self._link.target)
        [ids] = self._link.attempt([("HKEYS", key)], key)
        if isinstance(ids, Exception):
            message = "Redis denied n8n 1.x's list of the workflows whose triggers did not start."
            gaps.append(self._link.gap("redis_failed_starts", message, key_rule(key), "+hkeys"))
            return None
        return tuple(sorted(label(id) for id in ids)[:MAX_FAILED_STARTS])

    def _leaders(self, reading: FleetReading, gaps: list[Gap]) -> int | None:
        if reading.mains is None or reading.mains < 2:
            return reading.mains
        if reading.instances:  # A killed main's entry lingers, so the subscribers are the upper bound.
            return min(reading.mains, sum(instance.leader for instance in reading.instances))
        # Channels ignore the database number, so these mains may belong to several deployments.
        if self._survey.other_databases():
            return None
        prefix = self._link.target.key_prefix
        key = (
            f"{{{prefix}}}:main_instance_leader" if self._link.clustered else f"{prefix}:main_instance_leader"
        )
        [elected] = self._link.attempt([("EXISTS", key)], key)
        if isinstance(elected, Exception):
            message = "Redis denied n8n's leader key, which shows whether several mains share the schedules."
            gaps.append(self._link.gap("redis_leader", message, key_rule(key)))
            return None
        return 1 if elected else reading.mains

    def _count(self, gaps: list[Gap]) -> FleetReading:
        # Every process listens for commands, and only mains for workers' answers. 1.x has no prefix.
        prefixes = (f"{self._link.target.key_prefix}:", "")
        pairs = [(f"{prefix}n8n.commands", f"{prefix}n8n.worker-response") for prefix in prefixes]
        counts = self._survey.subscribers([channel for pair in pairs for channel in pair], gaps)
        instances = self._registry(gaps)
        registered = Counter(instance.role for instance in instances)
        queues = self._survey.queues.values()
        known = bool(queues) and all(queue.workers is not None for queue in queues)
        workers = sum(queue.workers or 0 for queue in queues) if known else None
        listeners = sum(queue.listeners or 0 for queue in queues)
        reading = FleetReading(workers=workers, instances=instances)

        heard = (
            [(counts[everyone], counts[mains]) for everyone, mains in pairs if counts[everyone]]
            if counts
            else []
        )
        if heard and not listeners:  # n8n is there, but its queue is under another prefix.
            if not instances:
                return FleetReading(mains=heard[0][1])
            return FleetReading(heard[0][1], registered["webhook"], registered["worker"], instances)
        if heard:
            everyone, mains = heard[0]
            webhooks = max(0, everyone - mains - sum(queue.consumers or 0 for queue in queues))
            # A starting worker listens for commands before it takes jobs.
            webhooks = min(webhooks, registered["webhook"]) if instances else webhooks
            return replace(reading, mains=mains, webhooks=webhooks)
        if counts is not None and known and not listeners and not workers:
            return replace(reading, mains=0, webhooks=0)
        if instances:
            return replace(reading, mains=registered["main"], webhooks=registered["webhook"])
        if counts is not None and known:
            message = "n8n is connected to the queue, but no process listens under this key prefix."
            gaps.append(Gap("redis_key_prefix", message, "Set N8N_REDIS_KEY_PREFIX as n8n has it."))
        return reading

    def _registry(self, gaps: list[Gap]) -> tuple[Instance, ...]:
        base = f"{self._link.target.key_prefix}:{{instance:}}"
        [members] = self._link.attempt([("SMEMBERS", base + "members")], base)
        entries = members
        if isinstance(members, list) and members:
            [entries] = self._link.attempt([("MGET", *sorted(members)[:MAX_INSTANCES])], base)
        if isinstance(entries, Exception):
            message = "Redis denied n8n's instance registry, which shows versions and restarts."
            gaps.append(self._link.gap("redis_registry", message, key_rule(base) + "*", "+smembers", "+mget"))
            return ()
        return tuple(filter(None, map(_instance, filter(None, entries))))


def _instance(text: str) -> Instance | None:
    try:
        entry = parse_json(text)
    except UndecodableError:
        return None
    role, registered_ms = entry["instanceType"].text, entry["registeredAt"].number
    seen_ms = entry["lastSeen"].number
    if role not in ("main", "worker", "webhook"):
        return None
    return Instance(
        # In containers the host id is the role and the host name, which processes may share.
        id=label(f"{entry['hostId'].text[:100]}/{entry['instanceKey'].text[:8]}"),
        role=role,
        version=label(entry["version"].text) or None,
        started_stamp=None if registered_ms is None else registered_ms / 1000,
        heartbeat_stamp=None if seen_ms is None else seen_ms / 1000,
        leader=entry["instanceRole"].text == "leader",
    )
