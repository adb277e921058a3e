"""The connection to Redis, or to each node of a cluster. Commands go in batches, one round trip each.

redis-py's RedisCluster is not used. Its pipelines refuse TIME, INFO, SCAN, MGET and CLIENT LIST, which we
send to particular nodes along with other reads. So a cluster would need a second way to read everything,
and routing a batch by its one key takes less code than that.
"""

import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from n8n_vitals.collectors.failover import on_replica
from n8n_vitals.collectors.redis.rights import Exchange, key_rule, missing_rules, quoted
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.model.readings import FailureKind, Gap
from n8n_vitals.settings import RedisTarget

TIMEOUT_SECONDS = 3.0

Command = tuple[str | int, ...]
Address = tuple[str, int]


class _TlsConnection(redis.Connection):
    """redis-py cannot send a server name other than the host, as QUEUE_BULL_REDIS_TLS_SERVERNAME asks."""

    target: RedisTarget

    def _connect(self) -> socket.socket:
        context = ssl.create_default_context()
        # Python 3.13 turns this on, and it rejects a home-made CA without keyUsage, which Node accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.target.ca_file:
            context.load_verify_locations(self.target.ca_file)
        if self.target.cert_file:
            context.load_cert_chain(self.target.cert_file, self.target.key_file)
        if not self.target.tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        plain = socket.create_connection((self.host, self.port), TIMEOUT_SECONDS)
        return context.wrap_socket(plain, server_hostname=self.target.tls_server_name or self.host)


class RedisLink:
    """No MULTI: Redis refuses to queue even reads while it is out of memory."""

    def __init__(self, target: RedisTarget) -> None:
        self.target = target
        self.clustered = bool(target.cluster_nodes)
        self.db = 0 if self.clustered else target.db
        self.prefix = target.server.key_prefix(target.queue_prefix)
        self.prefix_is_unused = False
        """Nothing on the server has this prefix. It is probably a typo, so no grant may name it."""
        self._connections: dict[Address, Any] = {}
        self._nodes: list[Address] = list(target.cluster_nodes) or [(target.host, target.port)]
        self._slots: list[tuple[int, int, Address]] = []
        self._has_silent_node = False
        """Until the next `locate`, so that a sample waits for it only once."""
        self._closed = False

    def locate(self) -> None:
        """Makes sure that we talk to the primary. In a cluster, learns who holds which keys now."""
        if not self.clustered:
            self._require_primary()
            return
        self._has_silent_node = False
        candidates = dict.fromkeys([*self._connections, *self._nodes, *self.target.cluster_nodes])
        for attempt, address in enumerate(candidates, 1):
            try:
                [ranges] = self._exchange(address, [("CLUSTER", "SLOTS")])
                break
            except CollectionError as error:
                if attempt == len(candidates) or error.failure.kind == "timeout":
                    self._nodes = [*(other for other in candidates if other != address), address]
                    raise
        self._require(("CLUSTER SLOTS",), ranges)
        places = [[(node[0] or address[0], node[1]) for node in nodes] for _, _, *nodes in ranges]
        self._slots = [(entry[0], entry[1], nodes[0]) for entry, nodes in zip(ranges, places, strict=True)]
        self._nodes = list(dict.fromkeys(node for nodes in places for node in nodes)) or [address]
        for gone in self._connections.keys() - self._nodes - {address}:
            self._drop(gone)

    def read(self, commands: Sequence[Command], key: str | None = None) -> list[Any]:
        """From the node that holds `key`, or else the queue. An error reply fails the collector."""
        replies = self.attempt(commands, key)
        for command, reply in zip(commands, replies, strict=True):
            self._require(command, reply)
        return replies

    def attempt(self, commands: Sequence[Command], key: str | None = None) -> list[Any]:
        """As `read`, but an error reply is returned, as an exception."""
        return self._exchange(self._holder(key or self.prefix), commands) if commands else []

    def everywhere(self, commands: Sequence[Command]) -> list[list[Any]] | None:
        """Each node's replies, since clients and subscriptions are per node. None if a node is silent."""
        if self._has_silent_node:
            return None
        try:
            return [self._exchange(address, commands) for address in self._nodes]
        except CollectionError:
            if not self.clustered:
                raise
            self._has_silent_node = True
            return None

    def grant(self, *rules: str) -> str:
        return " ".join(["ACL SETUSER", *map(quoted, (self.target.username or "default", *rules))])

    def gap(self, name: str, message: str, *rules: str) -> Gap:
        return Gap(name, message, self.grant(*rules))

    def close(self) -> None:
        self._closed = True
        for address in list(self._connections):
            self._drop(address)

    def _require_primary(self) -> None:
        """A demoted primary keeps our connection, so only a new one can follow the name."""
        [address] = self._nodes
        held = address in self._connections
        [info] = self._exchange(address, [("INFO", "replication")])
        if isinstance(info, str) and parse_info(info).get("role") == "slave":
            self._drop(address)
            if not held:
                raise on_replica(f"Redis at {self.target.address}", self.target.names.address)
            self._require_primary()

    def _holder(self, key: str) -> Address:
        if not self.clustered:
            return self._nodes[0]
        if not self._slots:
            self.locate()
        slot = key_slot(key.encode())
        for first, last, address in self._slots:
            if first <= slot <= last:
                return address
        raise CollectionError("unreachable", "No node of the Redis cluster serves n8n's keys.")

    def _exchange(self, address: Address, commands: Sequence[Command]) -> list[Any]:
        held = address in self._connections
        try:
            connection = self._connections.get(address) or self._connect(address)
            return _send(connection, commands)
        # Closing a connection from another thread surfaces as either of the last two.
        except (redis.RedisError, OSError, ValueError, AttributeError) as error:
            self._drop(address)
            # A connection that was closed while idle is no outage.
            if held and isinstance(error, redis.ConnectionError):
                return self._exchange(address, commands)
            raise self._explain(address, error) from None

    def _connect(self, address: Address) -> Any:
        if self._closed:
            raise redis.ConnectionError("shutting down")
        options: dict[str, Any] = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "driver_info": None,
            "decode_responses": True,
            "encoding_errors": "replace",
        }
        kind: Any = _TlsConnection if self.target.tls else redis.Connection
        place: tuple[object, ...] = address
        if self.target.socket_path:
            kind, place = redis.UnixDomainSocketConnection, (self.target.socket_path,)
        connection = kind(*place, **options)
        connection.target = self.target
        self._connections[address] = connection
        self._log_in(connection)
        return connection

    def _log_in(self, connection: Any) -> None:
        username, password = self.target.username, self.target.password
        if username or password:
            connection.send_command("AUTH", *([username] if username else []), password or "")
            try:
                connection.read_response()
            except (redis.AuthenticationError, redis.ResponseError) as error:
                # n8n's client also carries on when it has a password and the server wants none.
                if "without any password configured" not in str(error):
                    raise redis.AuthenticationError(str(error)) from None
        if self.db:
            connection.send_command("SELECT", self.db)
            try:
                connection.read_response()
            except redis.exceptions.NoPermissionError:
                raise redis.exceptions.NoPermissionError(
                    self._grant_all(partial(_send, connection))
                ) from None
        connection.send_command("CLIENT", "SETNAME", "n8n-vitals")
        _reply(connection)

    def _drop(self, address: Address) -> None:
        if connection := self._connections.pop(address, None):
            with suppress(Exception):
                connection.disconnect()

    def _explain(self, address: Address, error: Exception) -> CollectionError:
        names, text = self.target.names, str(error)
        server = f"Redis at {self.target.socket_path or f'{address[0]}:{address[1]}'}"
        kind: FailureKind
        if "max number of clients" in text:
            kind, message = "full", f"{server} has reached maxclients and refuses new connections."
        elif isinstance(error, redis.AuthenticationError):
            kind, message = "auth", f"{server} rejected the login. Check {names.credentials}."
        elif isinstance(error, redis.BusyLoadingError):
            kind, message = "unreachable", f"{server} is still loading its data."
        elif text.startswith("BUSY"):
            kind, message = "timeout", f"{server} is busy running a script, and serves nobody meanwhile."
        elif isinstance(error, redis.exceptions.NoPermissionError):
            kind, message = "denied", f"{server} denied SELECT. {text}"
        elif isinstance(error, redis.ResponseError):
            kind, message = "missing", f"{server} has no database {self.db}. Check {names.database}."
        elif isinstance(error, redis.TimeoutError | TimeoutError):
            kind = "timeout"
            message = f"{server} did not answer within {TIMEOUT_SECONDS:.0f} s. Check {self._suspects()}."
        elif isinstance(cause := error.__context__, ssl.SSLError):
            reason = getattr(cause, "verify_message", None) or cause.reason
            kind, message = "unreachable", f"TLS to {server} failed: {reason}. Check {names.tls}."
        else:
            reason = getattr(cause, "strerror", None) or "it closed the connection, or is not Redis"
            kind, message = "unreachable", f"Cannot reach {server}: {reason}. Check {self._suspects()}."
        return CollectionError(kind, message, disconnected=True)

    def _grant_all(self, exchange: Exchange) -> str:
        # A user who may read our trial key, and yet was denied, has a pattern that is too narrow.
        queue = key_rule(f"{self.prefix}:") + "*"
        rules = missing_rules(exchange, self.target, self.prefix) or [queue]
        first = ""
        if self.prefix_is_unused:
            rules = [rule for rule in rules if rule.startswith("+")]
        elif queue in rules:
            first = f"First check that n8n's QUEUE_BULL_PREFIX is {self.target.queue_prefix} too. "
        if "resetkeys" in rules:
            user = quoted(self.target.username or "default")
            first += f"This replaces the user's key patterns, which ACL GETUSER {user} shows. "
        return f"{first}Run: {self.grant(*rules)}"

    def _suspects(self) -> str:
        names = self.target.names
        return names.address if names.tls == names.address else f"{names.address}, then {names.tls}"

    def _require(self, command: Command, reply: Any) -> None:
        if not isinstance(reply, Exception):
            return
        name = str(command[0])
        if isinstance(reply, redis.exceptions.NoPermissionError):
            # Not by the queue's key, since a cluster that denies CLUSTER SLOTS does not say who holds it.
            grant = self._grant_all(partial(self._exchange, self._nodes[0]))
            if "to access" in str(reply):
                name = f"the keys under {self.prefix}"
            raise CollectionError("denied", f"Redis denied {name}. {grant}")
        from_cluster = isinstance(reply, redis.exceptions.AskError | redis.exceptions.ClusterCrossSlotError)
        if from_cluster and not self.clustered:
            raise CollectionError("error", "This Redis is a cluster. Set QUEUE_BULL_REDIS_CLUSTER_NODES.")
        if "cluster support disabled" in str(reply):
            raise CollectionError("error", "This Redis is no cluster. Check QUEUE_BULL_REDIS_CLUSTER_NODES.")
        raise CollectionError("error", f"Redis refused {name}: {str(reply)[:120]}")


def _send(connection: Any, commands: Sequence[Command]) -> list[Any]:
    connection.send_packed_command(connection.pack_commands(commands), check_health=False)
    return [_reply(connection) for _ in commands]


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as error:
        if str(error).startswith("BUSY"):  # It says nothing about this command.
            raise
        return error.with_traceback(None)


def parse_info(text: str) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


def as_int(text: object) -> int | None:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 19 else None
