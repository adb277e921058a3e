"""What the planner is given. The command's flags and the page's form are both made from these fields."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from n8n_vitals.model.units import size
from n8n_vitals.planning.typed import Count, Number, Share, Size, UnclearError

MAX_WORKERS = 10_000
MAX_HOSTS = 20
MAX_NAME = 253
SIZE_FIELDS = ("payload_size", "worker_memory", "redis_memory", "stored_size", "disk_size")
SHARE_FIELDS = ("utilisation", "saved_share")


class _Figures(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Host(_Figures):
    name: str = Field(min_length=1, max_length=MAX_NAME, title="Host")
    calls: Number = Field(1, ge=0.000001, le=100_000, title="Calls per execution")
    seconds: Number | None = Field(None, ge=0.0001, le=86_400, title="Seconds per call")
    max_concurrent: Count | None = Field(None, gt=0, le=1_000_000, title="Limit: calls at once")
    max_rate: Number | None = Field(None, ge=0.0001, le=1_000_000, title="Limit: calls per second")

    @property
    def ceiling(self) -> float | None:
        """The most executions a second that it can serve."""
        ceilings = []
        if self.max_rate:
            ceilings.append(self.max_rate / self.calls)
        if self.max_concurrent and self.seconds:
            ceilings.append(self.max_concurrent / self.seconds / self.calls)
        return min(ceilings, default=None)


class Load(_Figures):
    rate: Number = Field(
        ge=0.0001, le=100_000, title="Peak rate", description="Executions per second at the busiest time."
    )
    slot_seconds: Number = Field(
        ge=0.001,
        le=86_400,
        title="Time per execution",
        description="Seconds that an execution keeps a worker's slot, on average.",
    )
    concurrency: Count = Field(
        10, gt=0, le=1000, title="Concurrency", description="Executions that one worker runs at a time."
    )
    utilisation: Share = Field(
        0.8,
        ge=0.05,
        le=0.95,
        title="Utilisation",
        description="How full the workers may be at the peak, such as 0.8 or 80%.",
    )
    workers: Count | None = Field(
        None,
        gt=0,
        le=MAX_WORKERS,
        title="Workers",
        description="Checks this number of workers. Leave it out to have it worked out.",
    )
    measured_rate: Number | None = Field(
        None,
        ge=0.0001,
        le=100_000,
        title="Measured rate",
        description="The most executions per second that n8n has finished so far.",
    )

    mains: Count = Field(1, gt=0, le=100, title="Mains", description="The number of main processes.")
    webhooks: Count = Field(
        0, ge=0, le=1000, title="Webhook processes", description="The number of `n8n webhook` processes."
    )
    pool_size: Count = Field(
        2,
        gt=0,
        le=1000,
        title="Pool size",
        description="Connections of each process: DB_POSTGRESDB_POOL_SIZE.",
    )
    main_pool_size: Count | None = Field(
        None, gt=0, le=1000, title="Main's pool", description="The pool size on main, where it differs."
    )
    webhook_pool_size: Count | None = Field(
        None,
        gt=0,
        le=1000,
        title="Webhook processes' pool",
        description="The pool size on webhook processes, where it differs.",
    )
    pooler_size: Count | None = Field(
        None,
        gt=0,
        le=100_000,
        title="PgBouncer's pool",
        description="PgBouncer's pool size. It counts in place of n8n's pools.",
    )
    other_connections: Count = Field(
        0,
        ge=0,
        le=100_000,
        title="Other connections",
        description="Connections that other applications hold.",
    )
    connection_headroom: Count = Field(
        10,
        ge=0,
        le=100_000,
        title="Kept free",
        description="Connections to keep free for restarts and administrators.",
    )
    connection_limit: Count | None = Field(
        None,
        gt=0,
        le=262_143,
        title="Connection limit",
        description="max_connections minus the reserved connections.",
    )

    payload_size: Size | None = Field(
        None,
        gt=0,
        le=10**10,
        title="Data per execution",
        description="What one execution holds in memory, such as 200kB.",
    )
    worker_memory: Size | None = Field(
        None,
        ge=10**7,
        le=10**13,
        title="Worker memory",
        description="The memory limit of one worker, such as 2GB.",
    )
    redis_memory: Size | None = Field(
        None, ge=10**6, le=10**13, title="Redis memory", description="Redis's maxmemory, such as 256MB."
    )

    average_rate: Number | None = Field(
        None,
        ge=0.0001,
        le=100_000,
        title="Average rate",
        description="Executions per second over a whole day. If left out, the peak rate is used.",
    )
    stored_size: Size | None = Field(
        None,
        gt=0,
        le=10**10,
        title="Stored per execution",
        description="The size on disk of one that is saved. If left out, the data per execution is used.",
    )
    saved_share: Share = Field(
        1,
        ge=0,
        le=1,
        title="Share saved",
        description="How many of the executions n8n saves, such as 2% if it saves only those that fail.",
    )
    retention_hours: Number = Field(
        336,
        ge=0.01,
        le=876_000,
        title="Retention hours",
        description="How long executions are kept: EXECUTIONS_DATA_MAX_AGE.",
    )
    retention_count: Count = Field(
        10_000,
        ge=0,
        le=10**10,
        title="Retention count",
        description="How many are kept: EXECUTIONS_DATA_PRUNE_MAX_COUNT. 0 means no limit.",
    )
    disk_size: Size | None = Field(
        None, ge=10**7, le=10**16, title="Disk", description="The disk space for executions, such as 50GB."
    )

    burst: Count | None = Field(
        None, gt=0, le=10**8, title="Burst", description="Jobs that arrive at once, on top of the peak."
    )
    max_wait_seconds: Number = Field(
        120, ge=0.001, le=30 * 86_400, title="Wait limit", description="Seconds that a job may wait."
    )

    hosts: tuple[Host, ...] = Field((), max_length=MAX_HOSTS, title="Hosts")

    @property
    def slots_busy(self) -> float:
        return self.rate * self.slot_seconds

    @property
    def bottleneck(self) -> tuple[str, float] | None:
        """The host that lets the fewest executions a second finish, and how many, if that is too few."""
        ceilings = ((host.name, ceiling) for host in self.hosts if (ceiling := host.ceiling))
        too_low = (pair for pair in ceilings if round(self.rate / pair[1], 9) > 1)
        return min(too_low, key=lambda pair: pair[1], default=None)

    @property
    def workers_needed(self) -> int:
        """At a service's limit no slots are kept spare: their executions would only wait for the service."""
        if self.bottleneck:
            return max(1, whole(self.bottleneck[1] * self.slot_seconds / self.concurrency))
        return max(1, whole(self.slots_busy / self.concurrency / self.utilisation))

    def capacity(self, workers: int) -> float:
        """Executions a second with every slot busy."""
        return workers * self.concurrency / self.slot_seconds

    def pools(self, workers: int) -> list[tuple[str, int, int]]:
        """Role, processes and pool size."""
        return [
            ("main", self.mains, self.main_pool_size or self.pool_size),
            ("webhook", self.webhooks, self.webhook_pool_size or self.pool_size),
            ("worker", workers, self.pool_size),
        ]

    def connections(self, workers: int) -> int:
        own = self.pooler_size or sum(processes * size for _, processes, size in self.pools(workers))
        return own + self.other_connections + self.connection_headroom


def whole(value: float) -> int:
    """Rounds up, but not the 2.0000000000000004 of floating point."""
    return math.ceil(round(value, 9))


class LoadError(ValueError):
    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__("; ".join(f"{name} {problem}" for name, problem in problems.items()))
        self.problems = problems
        """By field, as in `rate` or `hosts.0.calls`. Each reads on from the field's name."""


def parse_load(values: Mapping[str, Any], context: str | None = None) -> Load:
    """From figures as typed. Raises LoadError with every one that cannot be planned with."""
    problems: dict[str, str] = {}
    try:
        load = Load.model_validate(values, context=context)
    except ValidationError as error:
        problems = {".".join(map(str, e["loc"])): _problem(e, context) for e in error.errors()}
        wrong = {name.partition(".")[0] for name in problems}
        if wrong & {"rate", "slot_seconds", "concurrency", "utilisation"}:
            raise LoadError(problems) from None
        load = Load.model_validate({name: value for name, value in values.items() if name not in wrong})
    if problems := problems | _contradictions(load):
        raise LoadError(problems)
    return load


def _problem(error: Mapping[str, Any], context: str | None) -> str:
    """Whatever it tells the reader to write is accepted in that field."""
    details, name = error.get("ctx", {}), error["loc"][-1]
    problems = {
        "missing": "is required",
        "extra_forbidden": "is not a figure that the planner knows",
        "too_long": f"should be at most {MAX_HOSTS}",
    }
    field = (Host if len(error["loc"]) > 1 else Load).model_fields.get(name)
    if error["type"] in problems or field is None or name in ("name", "hosts"):
        return problems.get(error["type"], str(error["msg"]).partition(" ")[2])
    annotation: Any = Annotated[field.annotation, field]
    adapter = TypeAdapter(annotation)

    def is_accepted(text: str) -> bool:
        try:
            adapter.validate_python(text, context=context)
        except ValidationError:
            return False
        return True

    unclear = details.get("error")
    if isinstance(unclear, UnclearError) and (spellings := list(filter(is_accepted, unclear.spellings))):
        return f"{unclear}: write {' or '.join(spellings)}"
    bounds = {
        key: getattr(rule, key) for rule in field.metadata for key in ("gt", "ge", "le") if hasattr(rule, key)
    }
    least, most = bounds.get("ge", 1), bounds["le"]
    if name in SIZE_FIELDS:
        bare = "; a number without a unit counts bytes" * str(error["input"]).isdecimal()
        return f"should be a size from {size(least)} to {size(most)}{bare * (context is None)}"
    if name in SHARE_FIELDS:
        return f"should be from {least:.0%} to {most:.0%}"
    if is_accepted("1.5"):
        # With a comma, 86,400 could be a fraction.
        low, high = (f"{bound:f}".rstrip("0").rstrip(".") for bound in (least, most))
        return f"should be a number from {low} to {high}"
    return f"should be a whole number from {least:,} to {most:,}"


def _contradictions(load: Load) -> dict[str, str]:
    problems = {}
    if load.workers_needed > MAX_WORKERS:
        problems["rate"] = (
            f"would need {load.workers_needed:,} workers, more than the {MAX_WORKERS:,}"
            " that can be planned for"
        )
    if load.average_rate and load.average_rate > load.rate:
        problems["average_rate"] = "should not be above the peak rate"
    names = [host.name for host in load.hosts]
    for index, host in enumerate(load.hosts):
        if host.max_concurrent and host.seconds is None:
            problems[f"hosts.{index}.seconds"] = "is required to check a limit on concurrent calls"
        if host.name in names[:index]:
            problems[f"hosts.{index}.name"] = "is given twice"
    return problems
