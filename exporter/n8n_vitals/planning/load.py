"""What the planner is given. The command's flags and the page's form are both made from these fields."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, TypeAdapter, ValidationError

MAX_WORKERS = 10_000
MAX_HOSTS = 20

_BYTE_SIZE = TypeAdapter(ByteSize)


def _parse_size(value: object) -> int:
    """pydantic reads the first size in a text and ignores the rest, so `1,5GB` would be one byte."""
    text = str(value).strip().removesuffix("B").removesuffix("b").removesuffix("i")
    try:
        float(text.rstrip("kKmMgGtTpP"))
        return int(_BYTE_SIZE.validate_python(_with_unit(str(value).strip())))
    except ValueError:
        raise ValueError("should be a size such as 200kB, 1.5GB or 512Mi") from None


def _with_unit(text: str) -> str:
    """Kubernetes writes `512Mi` and Docker `2g`."""
    return text + "B" if text[-1] in "ikKmMgGtTpP" else text


Size = Annotated[int, BeforeValidator(_parse_size)]


class _Figures(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Host(_Figures):
    name: str = Field(min_length=1, max_length=253, title="Host")
    calls: float = Field(1, ge=0.000001, le=100_000, title="Calls per execution")
    seconds: float | None = Field(None, ge=0.0001, le=86_400, title="Seconds a call")
    max_concurrent: int | None = Field(None, gt=0, le=1_000_000, title="Limit: at once")
    max_rate: float | None = Field(None, ge=0.0001, le=1_000_000, title="Limit: per second")


class Load(_Figures):
    rate: float = Field(
        ge=0.0001, le=100_000, title="Peak rate", description="Executions a second at the peak."
    )
    slot_seconds: float = Field(
        ge=0.001, le=86_400, title="Slot time", description="Mean seconds that a job holds a slot."
    )
    concurrency: int = Field(10, gt=0, le=1000, title="Concurrency", description="Slots of one worker.")
    utilisation: float = Field(
        0.8, ge=0.05, le=0.95, title="Utilisation", description="Share of the slots to use at the peak."
    )
    workers: int | None = Field(
        None, gt=0, le=MAX_WORKERS, title="Workers", description="Check this fleet instead of sizing one."
    )
    measured_rate: float | None = Field(
        None, ge=0.0001, le=100_000, title="Measured rate", description="The highest rate seen so far."
    )

    mains: int = Field(1, gt=0, le=100, title="Mains", description="Main processes.")
    webhooks: int = Field(0, ge=0, le=1000, title="Webhook processes", description="Those of `n8n webhook`.")
    pool_size: int = Field(2, gt=0, le=1000, title="Pool size", description="DB_POSTGRESDB_POOL_SIZE.")
    main_pool_size: int | None = Field(
        None, gt=0, le=1000, title="Main's pool", description="The pool size on main, where it differs."
    )
    webhook_pool_size: int | None = Field(
        None,
        gt=0,
        le=1000,
        title="Webhook processes' pool",
        description="The pool size on webhook processes, where it differs.",
    )
    pooler_size: int | None = Field(
        None,
        gt=0,
        le=100_000,
        title="PgBouncer's pool",
        description="PgBouncer's pool size. It counts in place of n8n's pools.",
    )
    other_connections: int = Field(
        0, ge=0, le=100_000, title="Other connections", description="Held by other applications."
    )
    connection_headroom: int = Field(
        10, ge=0, le=100_000, title="Headroom", description="Connections to keep free."
    )
    connection_limit: int | None = Field(
        None, gt=0, le=262_143, title="Connection limit", description="max_connections less reserved slots."
    )

    payload_size: Size | None = Field(
        None, gt=0, le=10**10, title="Payload", description="Data of one execution, such as 200kB."
    )
    worker_memory: Size | None = Field(
        None, ge=10**7, le=10**13, title="Worker memory", description="Limit of one worker, such as 2GB."
    )
    redis_memory: Size | None = Field(
        None, ge=10**6, le=10**13, title="Redis memory", description="Its maxmemory, such as 256MB."
    )

    average_rate: float | None = Field(
        None,
        ge=0.0001,
        le=100_000,
        title="Average rate",
        description="Executions a second over a day; the peak rate if left out.",
    )
    stored_size: Size | None = Field(
        None,
        gt=0,
        le=10**10,
        title="Stored per execution",
        description="On disk, on average; the payload if left out.",
    )
    retention_hours: float = Field(
        336, gt=0, le=876_000, title="Retention hours", description="EXECUTIONS_DATA_MAX_AGE."
    )
    retention_count: int = Field(
        10_000,
        ge=0,
        le=10**10,
        title="Retention count",
        description="EXECUTIONS_DATA_PRUNE_MAX_COUNT; 0 is no limit.",
    )
    disk_size: Size | None = Field(
        None, ge=10**7, le=10**16, title="Disk", description="Room for executions, such as 50GB."
    )

    burst: int | None = Field(
        None, gt=0, le=10**8, title="Burst", description="Jobs that arrive at once, on top of the peak."
    )
    max_wait_seconds: float = Field(
        120, gt=0, le=30 * 86_400, title="Wait limit", description="Seconds that a job may wait."
    )

    hosts: tuple[Host, ...] = Field((), max_length=MAX_HOSTS, title="Hosts")

    @property
    def slots_busy(self) -> float:
        return self.rate * self.slot_seconds

    @property
    def workers_needed(self) -> int:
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


def parse_load(values: Mapping[str, Any]) -> Load:
    """From figures as typed. Raises LoadError for any that cannot be planned with."""
    try:
        load = Load.model_validate(values)
    except ValidationError as error:
        raise LoadError({".".join(map(str, e["loc"])): _problem(e) for e in error.errors()}) from None
    problems = _contradictions(load)
    if problems:
        raise LoadError(problems)
    return load


def _problem(error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    for bound, words in (("gt", "more than"), ("ge", "at least"), ("le", "at most")):
        if bound in context:
            return f"should be {words} {context[bound]:,f}".rstrip("0").rstrip(".")
    problems = {
        "missing": "is required",
        "extra_forbidden": "is not a figure that the planner knows",
        "float_parsing": "should be a number such as 2.5",
        "int_parsing": "should be a whole number",
        "too_long": f"should be at most {MAX_HOSTS}",
        "value_error": str(context.get("error")),
    }
    return problems.get(error["type"], str(error["msg"]).partition(" ")[2])


def _contradictions(load: Load) -> dict[str, str]:
    problems = {}
    if load.workers_needed > MAX_WORKERS:
        problems["rate"] = (
            f"would need {load.workers_needed:,} workers at this slot time, more than the {MAX_WORKERS:,}"
            " that can be planned for; the rate is per second and the slot time is in seconds"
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
