"""Readings about database connections: PostgreSQL's own views, n8n's pool gauges and PgBouncer."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from n8n_vitals.model.readings.queue import FleetReading
from n8n_vitals.model.readings.triggers import WebhookCalls

Listener = Literal["listening", "abandoned"]
"""An idle session whose last statement was LISTEN, or the one with which a Postgres Trigger node ends."""


@dataclass(frozen=True, slots=True)
class Client:
    """The sessions of one user, database, address and application name: at best, one process."""

    user: str = ""
    application_name: str = ""
    client_address: str = ""
    """`local` for a Unix socket, empty when hidden."""
    database: str = ""
    owner: Literal["n8n", "other", "vitals"] = "other"
    sessions: int = 0
    states: dict[str, int] = field(default_factory=dict)
    """By PostgreSQL's spelling of the state; `unknown` where it is hidden from us."""
    lock_waits: int = 0
    quiet_seconds: float | None = None
    """Since any of its sessions last did anything; 0 while one is active."""
    idle_seconds: tuple[float, ...] = ()
    """n8n only. For each of several quick looks: the longest that any session had been `idle` or `idle in
    transaction`. An exhausted pool hands a connection straight on, so this stays near one round trip."""
    turnaround_seconds: tuple[float, ...] = ()
    """n8n only. Over the same looks: how long each session seen `idle in transaction` had been so. These
    are waits for the client's next statement, so the larger ones approach its round trip."""
    listener: Listener | None = None
    """Such sessions are a client of their own, apart from the others of the same process."""
    oldest_seconds: float | None = None
    """Since its oldest session connected."""


@dataclass(frozen=True, slots=True)
class Session:
    pid: int
    user: str = ""
    application_name: str = ""
    client_address: str = ""
    database: str = ""
    owner: Literal["n8n", "other", "vitals"] = "other"
    state: str = "unknown"
    state_seconds: float | None = None
    """For an active session: since its statement began."""
    transaction_seconds: float | None = None
    blocked_by: tuple[int, ...] = ()
    """0 stands for a prepared transaction."""
    waits_for: str | None = None
    """The table whose lock it waits for, where known."""
    holds_snapshot: bool = False
    """It has a backend_xmin or backend_xid, so it holds back vacuum."""
    verb: str | None = None
    """The statement's first keyword, from a fixed list."""


@dataclass(frozen=True, slots=True)
class Limit:
    scope: Literal["server", "database", "role"]
    usable: int
    """For the server: max_connections less the reserved slots, which are kept for an administrator."""
    used: int


@dataclass(frozen=True, slots=True)
class SessionsReading:
    max_connections: int = 0
    limits: tuple[Limit, ...] = ()
    """The server's, and those of n8n's database and role where they are set."""
    clients: tuple[Client, ...] = ()
    longest_seconds: dict[str, float] = field(default_factory=dict)
    """The longest time in each state."""
    notable: tuple[Session, ...] = ()
    """Capped, in this order: blockers, lock waiters, then transactions or statements older than 5 s."""
    states_visible: bool = True
    """Whether n8n's sessions show their state to us."""
    n8n_user: str | None = None
    database: str | None = None
    via_pooler: bool = False
    """Our own connection passes through a pooler, so n8n's probably do too."""
    failed_over: bool = False
    """Since the previous reading."""
    n8n_user_guessed: bool = False
    """No login that we were given names a role, so the owner of n8n's tables is taken for n8n."""
    kind: Literal["sessions"] = "sessions"

    @property
    def tightest_limit(self) -> Limit | None:
        return min(self.limits, key=lambda limit: limit.usable - limit.used, default=None)


@dataclass(frozen=True, slots=True)
class Probe:
    address: str
    """Host and port only."""
    alive: bool = False
    ready: bool | None = None
    version: str | None = None
    pool_active: int | None = None
    pool_max: int | None = None
    pool_pending: int | None = None
    event_loop_lag_seconds: float | None = None
    """The 90th percentile since anyone last read the process's metrics."""
    event_loop_max_lag_seconds: float | None = None
    role: str | None = None
    """`main` once its metrics have shown that. Workers and webhook processes do not say what they are."""
    response_seconds: float | None = None
    """Of its health route."""
    timed_out: bool = False
    """It has answered before, and now accepts the connection but gives no answer in time."""
    started_stamp: float | None = None
    heap_bytes: int | None = None
    resident_bytes: int | None = None
    cpu_ratio: float | None = None
    """Cores used since the previous reading."""

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0].strip("[]")


@dataclass(frozen=True, slots=True)
class ProbesReading:
    probes: tuple[Probe, ...] = ()
    calls: tuple[WebhookCalls, ...] | None = None
    """Of all processes, for the workflows that have lately answered with an error. None: no process counts
    its calls."""
    kind: Literal["probes"] = "probes"


def roles_by_address(probes: ProbesReading | None, fleet: FleetReading | None) -> dict[str, str]:
    """A main says in its metrics what it is, and a worker shows it to Redis. Processes on one machine share
    an address, which then tells nothing."""
    mains = [probe.host for probe in (probes.probes if probes else ()) if probe.role == "main"]
    workers = [client.address for client in (fleet.worker_clients if fleet else ())]
    claims = Counter([*mains, *workers])
    roles = dict.fromkeys(mains, "main") | dict.fromkeys(workers, "worker")
    return {at: role for at, role in roles.items() if claims[at] == 1 and at not in ("127.0.0.1", "::1")}


@dataclass(frozen=True, slots=True)
class PoolerReading:
    """PgBouncer's pools for n8n's database and user, added up."""

    mode: str | None = None
    pool_size: int | None = None
    clients_active: int = 0
    clients_waiting: int = 0
    servers_active: int = 0
    servers_idle: int = 0
    max_wait_seconds: float = 0.0
    kind: Literal["pooler"] = "pooler"
