"""What the collectors saw. Everything downstream (diagnosis, metrics, history, pages) works from these.

Conventions, for every reading:

- `None` means "could not be read", never zero.
- A name that ends in `_at` is epoch seconds on our own clock. A name that ends in `_stamp` is epoch
  seconds exactly as n8n wrote them: compare it only with other stamps.
- Counts described as "since the previous reading" are increments. They are never negative, and a reading
  that follows a start or a reset of its source claims none.
- No payload, secret, URL path or SQL text: only ids, names, hosts, times, sizes and codes.

Readings are stored in history and recordings: a new field needs a default, and an old one keeps its meaning.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from n8n_vitals.model.readings.connections import PoolerReading, ProbesReading, SessionsReading
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    ExecutionsReading,
    PayloadsReading,
    WorkflowsReading,
)
from n8n_vitals.model.readings.parents import ParentsReading
from n8n_vitals.model.readings.queue import FleetReading, QueueReading, RedisReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.readings.stored_runs import StoredRunsReading
from n8n_vitals.model.readings.triggers import TriggersReading

Reading = (
    QueueReading
    | FleetReading
    | RedisReading
    | SessionsReading
    | ExecutionsReading
    | PayloadsReading
    | ParentsReading
    | BackfillReading
    | StoredRunsReading
    | WorkflowsReading
    | TriggersReading
    | StorageReading
    | ProbesReading
    | PoolerReading
)

Source = Literal["redis", "postgres", "sqlite", "n8n", "pgbouncer"]

SLOW_INTERVALS_SECONDS = {"workflows": 30.0, "parents": 15.0, "storage": 30.0}
"""Collectors that run less often than the sampling interval."""

FailureKind = Literal[
    "unreachable",  # refused, reset, no such host, TLS failure
    "timeout",  # the server did not answer within our deadline
    "auth",  # wrong user or password
    "full",  # SQLSTATE 53300, or Redis's maxclients
    "locked",  # the server answered, but a table lock kept us out
    "slow",  # the server answered, by cancelling our statement at its timeout
    "denied",  # a grant or ACL is missing
    "missing",  # no such database, schema or table
    "replica",  # the address leads to a replica, as it does for a while in a failover
    "error",
]


@dataclass(frozen=True, slots=True)
class Failure:
    kind: FailureKind
    message: str
    """One line for a person: what failed and which setting to check."""


SCHEMA_GAP = "schema"
"""The name of a gap that comes from a table or column that n8n does not have."""


@dataclass(frozen=True, slots=True)
class Gap:
    """Something that a working collector could not see."""

    name: str
    message: str
    remedy: str
    """The exact grant or setting that mends it."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One run of one collector: a reading or a failure."""

    collector: str
    """The `kind` of the reading that it yields."""
    source: Source
    at: float
    duration_seconds: float = 0.0
    reading: Annotated[Reading, Field(discriminator="kind")] | None = None
    failure: Failure | None = None
    gaps: tuple[Gap, ...] = ()
