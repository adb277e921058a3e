"""Which queues exist and who is connected to them, from subscriptions, client names and a few keys."""

import re
from base64 import b64encode
from dataclasses import dataclass

from n8n_vitals.collectors.redis.link import Command, RedisLink, as_int, parse_info
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.redis_server import QueuePlace

MAX_QUEUES = 20
MAX_LISTED_CLIENTS = 2000
"""CLIENT LIST takes Redis about a millisecond for each thousand."""

SCAN_COUNT = 250
MAX_OTHER_DATABASES = 16
MAX_PREFIX_LENGTH = 200

_SIGNS = ("id", "stalled-check", "wait", "active", "paused", "meta-paused")
_ADDRESS = re.compile(r" addr=\[?([0-9a-f.:]+)\]?:[0-9]+ ")


@dataclass(frozen=True, slots=True)
class Presence:
    has_keys: bool
    listeners: int | None
    """Every n8n process subscribes to the queue's `progress` channel."""
    consumers: int | None
    """Only workers subscribe to `delayed`. Channels ignore the db, so these may be another deployment's."""
    workers: int | None
    worker_ages_seconds: tuple[int, ...]
    worker_addresses: tuple[str, ...]
    """Both: of their connections."""


class Survey:
    def __init__(self, link: RedisLink) -> None:
        self._link = link
        self._names = ["jobs"]
        self._cursor = "0"
        self._other_prefixes: set[str] = set()
        self._has_seen_prefix = False
        self._may_scan = False
        self.queues: dict[str, Presence] = {}

    def refresh(self, gaps: list[Gap]) -> None:
        link = self._link
        self.queues = {}
        link.locate()
        clients = self._discover()
        channels = [f"{link.prefix}:{name}:{end}" for name in self._names for end in ("progress", "delayed")]
        counts = self.subscribers(channels, gaps)
        self._has_seen_prefix |= any((counts or {}).values())
        has_looked = counts is not None and (self._may_scan or bool(self._other_prefixes))
        link.prefix_is_unused = has_looked and not self._has_seen_prefix
        keys = self._count_keys()
        listing = self._client_list(clients, gaps)
        for name, key_count in zip(self._names, keys, strict=True):
            listeners, consumers = (
                None if counts is None else counts[f"{link.prefix}:{name}:{end}"]
                for end in ("progress", "delayed")
            )
            workers, lines = self._workers(name, consumers, listing)
            ages = tuple(int(age) for line in lines for age in re.findall(r" age=(\d+)", line))
            addresses = tuple(found for line in lines for found in _ADDRESS.findall(line))
            if name == "jobs" or key_count or listeners or workers:
                self.queues[name] = Presence(bool(key_count), listeners, consumers, workers, ages, addresses)
        self._names = list(self.queues)

    def subscribers(self, channels: list[str], gaps: list[Gap]) -> dict[str, int] | None:
        replies = self._link.everywhere([("PUBSUB", "NUMSUB", *channels)])
        if replies is None:
            message = "A node of the Redis cluster does not answer, so n8n's processes cannot be counted."
            gaps.append(
                Gap("redis_cluster_node", message, "Check CLUSTER NODES, and our route to each node.")
            )
            return None
        if any(isinstance(reply, Exception) for [reply] in replies):
            message = "Redis denied PUBSUB NUMSUB, by which n8n's processes are counted."
            gaps.append(self._link.gap("redis_pubsub", message, "+pubsub|numsub", "+pubsub|channels"))
            return None
        return {channel: sum(reply[2 * i + 1] for [reply] in replies) for i, channel in enumerate(channels)}

    def other_databases(self) -> list[QueuePlace]:
        """Where else this prefix has a queue, and other prefixes there."""
        link = self._link
        [keyspace] = link.attempt([("INFO", "keyspace")])
        if link.clustered or isinstance(keyspace, Exception):
            return []
        found = []
        numbers = [int(number) for number in re.findall(r"^db(\d+):", keyspace, re.MULTILINE)]
        for db in [number for number in numbers if number != link.db][:MAX_OTHER_DATABASES]:
            selected, exists, scan, _ = link.attempt(
                [
                    ("SELECT", db),
                    ("EXISTS", *(f"{link.prefix}:jobs:{sign}" for sign in _SIGNS)),
                    ("SCAN", 0, "MATCH", "*:jobs:id", "COUNT", SCAN_COUNT),
                    ("SELECT", link.db),
                ]
            )
            if isinstance(selected, Exception):
                break
            prefixes = {
                key.removesuffix(":jobs:id") for key in ([] if isinstance(scan, Exception) else scan[1])
            }
            if (isinstance(exists, int) and exists) or link.prefix in prefixes:
                found.append(QueuePlace(db))
            found += self._places(db, prefixes - {link.prefix})
        return found

    def other_prefixes(self) -> list[QueuePlace]:
        return self._places(None, self._other_prefixes)

    def _places(self, db: int | None, prefixes: set[str]) -> list[QueuePlace]:
        return [
            QueuePlace(db, prefix.strip("{}") if self._link.clustered else prefix)
            for prefix in sorted(prefixes)
            if len(prefix) <= MAX_PREFIX_LENGTH
        ]

    def _count_keys(self) -> list[int]:
        """An ACL for the right prefix denies the keys of a wrong one, and widening it would be no remedy."""
        link = self._link
        try:
            return link.read([("EXISTS", *(f"{link.prefix}:{n}:{s}" for s in _SIGNS)) for n in self._names])
        except CollectionError as error:
            if error.failure.kind != "denied" or not link.prefix_is_unused:
                raise
        return [0] * len(self._names)

    def _discover(self) -> int:
        """Looks for worker pools and other prefixes, one SCAN step further. Returns the number of clients."""
        link = self._link
        commands: list[Command] = [("PUBSUB", "CHANNELS", "*:jobs*:progress"), ("INFO", "clients")]
        names, clients = [], 0
        for channels, info in link.everywhere(commands) or ():
            names += channels if isinstance(channels, list) else []
            if isinstance(info, str):
                clients = max(clients, as_int(parse_info(info).get("connected_clients")) or 0)
        [scan] = link.attempt([("SCAN", self._cursor, "MATCH", "*:jobs*:id", "COUNT", SCAN_COUNT)])
        if self._cursor == "0":
            self._other_prefixes.clear()
        self._may_scan = not isinstance(scan, Exception)
        if self._may_scan:
            self._cursor = scan[0]
            names += scan[1]
        for name in names:
            if match := re.fullmatch(r"(.*):(jobs(?:-[^:]{1,64})?):(?:id|progress)", name):
                self._has_seen_prefix |= match[1] == link.prefix
                if match[1] != link.prefix and len(self._other_prefixes) < MAX_QUEUES:
                    self._other_prefixes.add(match[1])
                elif (
                    match[1] == link.prefix and match[2] not in self._names and len(self._names) < MAX_QUEUES
                ):
                    self._names.append(match[2])
        return clients

    def _client_list(self, clients: int, gaps: list[Gap]) -> list[str] | None:
        if clients > MAX_LISTED_CLIENTS:
            return None
        replies = self._link.everywhere([("CLIENT", "LIST", "TYPE", "normal")])
        if replies is None:
            return None
        if any(isinstance(reply, Exception) for [reply] in replies):
            message = "Redis denied CLIENT LIST, which shows the Redis database of each worker."
            gaps.append(self._link.gap("redis_client_list", message, "+client|list"))
            return None
        return [line for [reply] in replies for line in reply.splitlines()]

    def _workers(
        self, name: str, consumers: int | None, listing: list[str] | None
    ) -> tuple[int | None, list[str]]:
        """How many there are, and their lines of the listing."""
        if listing is None:
            return consumers, []
        client_name = f" name={self._link.prefix}:{b64encode(name.encode()).decode()} "
        named = [line for line in listing if client_name in line]
        ours = [line for line in named if f" db={self._link.db} " in line]
        if consumers is None:
            return len(ours), ours
        # A worker that may not name its connection, or has only just reconnected, is subscribed but nameless.
        return max(len(ours), consumers - (len(named) - len(ours))), ours
