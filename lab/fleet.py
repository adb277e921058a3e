"""n8n's processes, each behind its own relays, and how to get from one arrangement of them to another."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from lab import sqlite
from lab.n8n_process import N8nProcess, Role
from lab.relay import Relay
from lab.servers import PgBouncer, Postgres, Redis


@dataclass(frozen=True)
class Shape:
    workers: int = 2
    concurrency: int = 5
    concurrency_by_flag: bool = False
    """As `--concurrency`, which n8n-vitals cannot read, in place of the environment variable."""
    pool_size: int | None = None
    main_pool_size: int | None = None
    webhook_process: bool = False
    regular: bool = False
    """Regular mode: no Redis and no workers; main runs `concurrency` executions at once."""
    sqlite: bool = False
    """In regular mode: main keeps its data in a SQLite file, as it does out of the box."""
    pooled: bool = False
    """n8n reaches PostgreSQL through PgBouncer."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """More environment variables, for every process."""

    @property
    def slots(self) -> int:
        return self.concurrency * (1 if self.regular else self.workers)


class Member:
    """One n8n process. PostgreSQL and Redis see it come from `address`."""

    def __init__(self, version: str, role: Role, address: str, postgres: Postgres, redis: Redis) -> None:
        self.address = address
        self._stack = ExitStack()
        self.postgres_link = self._stack.enter_context(Relay(postgres.port, source=address))
        self.redis_link = self._stack.enter_context(Relay(redis.port, source=address))
        self.n8n = N8nProcess(version, role)
        self._stack.callback(self.n8n.close)
        self.database = self.n8n.folder / sqlite.FILE
        """Where it keeps its data unless it is given PostgreSQL."""

    def close(self) -> None:
        self._stack.close()


class Fleet:
    def __init__(
        self, version: str, postgres: Postgres, pgbouncer: PgBouncer, redis: Redis, common: Mapping[str, str]
    ) -> None:
        self._version = version
        self._postgres = postgres
        self._pgbouncer = pgbouncer
        self._redis = redis
        self._common = common
        self.shape = Shape()
        self.members: dict[str, Member] = {}

    @property
    def main(self) -> Member:
        return self.members["main"]

    @property
    def workers(self) -> list[Member]:
        return [member for member in self.members.values() if member.n8n.role == "worker"]

    @property
    def front(self) -> Member:
        """The process that takes webhook calls."""
        return self.members.get("webhook", self.main)

    def env(self, role: Role = "worker") -> dict[str, str]:
        """What an operator would have configured for a process of this role, relays aside."""
        shape = self.shape
        env = dict(self._common)
        if not shape.sqlite:
            env |= (self._pgbouncer if shape.pooled else self._postgres).env()
        if not shape.regular:
            env |= self._redis.env()
        if shape.regular or (role == "worker" and not shape.concurrency_by_flag):
            env["N8N_CONCURRENCY_PRODUCTION_LIMIT"] = str(shape.concurrency)
        if pool_size := (role == "main" and shape.main_pool_size) or shape.pool_size:
            env["DB_POSTGRESDB_POOL_SIZE"] = str(pool_size)
        return env | dict(shape.settings)

    def arrange(self, shape: Shape, *, gently: bool = False) -> None:
        """Starts, restarts and ends processes until the fleet has this shape, and is ready."""
        if shape.sqlite != self.shape.sqlite:
            self.close()
        self.shape = shape
        wanted: dict[str, tuple[Role, str]] = {"main": ("main", "127.0.0.2")}
        if shape.webhook_process:
            wanted["webhook"] = ("webhook", "127.0.0.3")
        for number in range(0 if shape.regular else shape.workers):
            wanted[f"worker-{number + 1}"] = ("worker", f"127.0.0.{11 + number}")
        if shape.pooled:
            self._pgbouncer.start()
        for name in self.members.keys() - wanted.keys():
            if gently:
                self.members[name].n8n.stop()
            self.members.pop(name).close()
        for name, (role, address) in wanted.items():
            if name not in self.members:
                self.members[name] = Member(self._version, role, address, self._postgres, self._redis)
                if shape.sqlite:
                    sqlite.load(sqlite.furnished_dump(self._version), self.members[name].database)
            self._configure(self.members[name], gently)
        for member in self.members.values():
            member.n8n.start()
        if not shape.pooled:
            self._pgbouncer.stop()

    def close(self) -> None:
        while self.members:
            self.members.popitem()[1].close()

    def _configure(self, member: Member, gently: bool) -> None:
        n8n, shape = member.n8n, self.shape
        settings = self.env(n8n.role)
        by_flag = n8n.role == "worker" and shape.concurrency_by_flag
        arguments = [f"--concurrency={shape.concurrency}"] if by_flag else []
        postgres_port = (self._pgbouncer if shape.pooled else self._postgres).port
        if not shape.sqlite:
            settings["DB_POSTGRESDB_PORT"] = str(member.postgres_link.port)
        if not shape.regular:
            settings["QUEUE_BULL_REDIS_PORT"] = str(member.redis_link.port)
        if (settings, arguments, postgres_port) != (
            n8n.settings,
            n8n.arguments,
            member.postgres_link.target_port,
        ):
            (n8n.stop if gently else n8n.kill)()
            n8n.settings, n8n.arguments = settings, arguments
            member.postgres_link.target_port = postgres_port
        # n8n's processes are slow to start, so all start before any is waited for.
        n8n.start(wait=False)
