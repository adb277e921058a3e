"""Real servers that hold the rows and keys of a deployment larger than the lab's n8n could fill."""

import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from lab import install, vitals
from lab.bench import rows
from lab.bench.background import meanwhile
from lab.bench.figures import Scrape
from lab.processes import wait_for
from lab.schema import load_n8n_schema
from lab.servers import Postgres, Redis

WORKERS = 10
CONCURRENCY = 20
STEP_SECONDS = 0.25
"""How long a staged execution runs."""
MAX_STEP = 1000
"""A machine that cannot keep the rate falls behind. It must not stage one huge backlog in its place."""
FULL_PAYLOADS = 40_000
"""So many of the latest stored runs have nodes."""
FAILED_SHARE, UNSAVED_SHARE = 0.02, 0.2

_ENQUEUE = """
for id = tonumber(ARGV[1]), tonumber(ARGV[2]) do
    local data = string.format('{"executionId":"%d","workflowId":"wf%014d"}', id, id % tonumber(ARGV[3]))
    redis.call('HSET', 'bull:jobs:' .. id, 'data', data, 'timestamp', ARGV[4], 'priority', 100)
    redis.call('ZADD', 'bull:jobs:priority', 100, id)
    redis.call('LPUSH', 'bull:jobs:wait', id)
end
redis.call('SET', 'bull:jobs:id', ARGV[2])
"""


class Watcher(vitals.Vitals):
    def __init__(self, settings: Mapping[str, str], *, hurried: bool = False) -> None:
        super().__init__(settings)
        if hurried:
            self.command = [sys.executable, "-P", str(Path(__file__).with_name("hurried.py"))]

    def wait_for_samples(self) -> None:
        def has_read() -> bool:
            scrape = Scrape(self.get("/metrics"))
            return all(scrape.total("collector_up", collector=c) for c in ("queue", "executions"))

        wait_for(has_read, "the first samples", every=1)

    def wait_for_backfill(self) -> None:
        """It reads some workflows' past with each of the first samples, and then falls silent."""

        def is_over() -> bool:
            scrape = Scrape(self.get("/metrics"))
            last, now = (
                scrape.total("collector_last_success_timestamp_seconds", collector=name)
                for name in ("backfill", "executions")
            )
            return 0 < last < now - 7

        wait_for(is_over, "the stored past to be read", timeout=900, every=2)


class Stage:
    """A job has its execution's id, and they start and finish in the order of their ids."""

    def __init__(
        self,
        version: str = install.DEFAULT_N8N,
        *,
        workflows: int = 100,
        executions: int = 10_000,
        waiting: int = 0,
    ) -> None:
        self.version, self.workflows = version, workflows
        self.done = Counter[str]()
        """What `step` has done: `arrived`, `success` and `error`."""
        self._created = executions
        self._started = self._finished = executions - waiting
        self._random = random.Random(1)
        self._payload = rows.payload(items=20)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            tuning = {"max_wal_size": "4GB"}
            self.postgres = stack.enter_context(Postgres(settings=tuning))
            self.redis = stack.enter_context(Redis())
            load_n8n_schema(self.postgres, self.version)
            vitals.grant_postgres(self.postgres)
            vitals.grant_redis(self.redis)
            # A pool of two with room. A busy one is looked at many times, which would pad every sample.
            stack.enter_context(self.postgres.connect(user="n8n"))
            self._sql = stack.enter_context(self.postgres.connect(user="n8n", prepare_threshold=None))
            self._keys = stack.enter_context(self.redis.client())
            self._fill()
            for role in ("main", *["worker"] * WORKERS):
                own = "n8n:n8n.worker-response" if role == "main" else "bull:jobs:delayed"
                stack.enter_context(self._keys.pubsub()).subscribe(
                    "bull:jobs:progress", "n8n:n8n.commands", own
                )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _fill(self) -> None:
        """Indexes are built afterwards and foreign keys go unchecked, which is several times quicker."""
        with self.postgres.connect() as admin:
            admin.execute("SET session_replication_role = replica; SET maintenance_work_mem = '512MB'")
            indexes = admin.execute(
                "SELECT 'DROP INDEX ' || indexrelid::regclass, pg_get_indexdef(indexrelid) FROM pg_index "
                "WHERE indrelid = 'execution_entity'::regclass AND NOT indisprimary"
            ).fetchall()
            for drop, _ in indexes:
                admin.execute(drop)
            sizes = {"workflows": self.workflows, "count": self._finished, "last": self._created}
            admin.execute(rows.WORKFLOWS, sizes | {"nodes": rows.NODES})
            admin.execute(rows.REGISTRATIONS)
            admin.execute(rows.STATISTICS)
            admin.execute(rows.PAST_RUNS, sizes)
            admin.execute(rows.NEW_RUNS, sizes | {"first": self._finished + 1})
            admin.execute(rows.EMPTY_PAYLOADS, sizes | {"first": 1})
            latest = {"definition": rows.DEFINITION, "payload": rows.payload(items=2), "last": self._finished}
            admin.execute(rows.FILL_PAYLOADS, latest | {"first": self._finished - FULL_PAYLOADS})
            for _, create in indexes:
                admin.execute(create)
            admin.execute("VACUUM ANALYZE")
        for first in range(self._started + 1, self._created + 2, 10_000):
            self._enqueue(first, min(first + 9_999, self._created))

    def settings(self) -> dict[str, str]:
        """A worker's environment, and the least-privileged logins."""
        return {
            **self.postgres.env(),
            **self.redis.env(),
            "EXECUTIONS_DATA_PRUNE_MAX_COUNT": "0",
            "VITALS_POSTGRES_URL": self.postgres.url(vitals.USER, vitals.PASSWORD),
            "VITALS_REDIS_URL": self.redis.url(vitals.REDIS_USER, vitals.PASSWORD),
            "VITALS_WORKER_CONCURRENCY": str(CONCURRENCY),
        }

    @contextmanager
    def watched(
        self, settings: Mapping[str, str] | None = None, *, hurried: bool = False
    ) -> Iterator[Watcher]:
        """`n8n-vitals serve`, once it has read the queue and the executions."""
        with Watcher(self.settings() | dict(settings or {}), hurried=hurried) as server:
            server.wait_for_samples()
            yield server

    def step(self, arrivals: int, starts: int | None = None, payload: str | None = None) -> None:
        """What is running finishes, new jobs arrive, and the oldest start: by default as many as arrived."""
        self._finish(payload or self._payload)
        first, self._created = self._created + 1, self._created + arrivals
        new = {"first": first, "last": self._created, "workflows": self.workflows}
        with self._sql.transaction():
            self._sql.execute(rows.NEW_RUNS, new)
            self._sql.execute(rows.EMPTY_PAYLOADS, new)
        self._enqueue(first, self._created)
        self.done["arrived"] += arrivals
        self._start(min(arrivals if starts is None else starts, self._created - self._started))

    @contextmanager
    def traffic(self, per_second: float, started_share: float = 1.0) -> Iterator[None]:
        """Steps in the background. A step that comes late makes up for it, so the rate holds."""

        def feed(stopped: threading.Event) -> None:
            began, before = time.monotonic(), self.done["arrived"]
            while not stopped.wait(STEP_SECONDS):
                due = round((time.monotonic() - began) * per_second) - (self.done["arrived"] - before)
                due = min(due, MAX_STEP)
                self.step(due, round(due * started_share))
            self.step(0)

        with meanwhile(feed):
            yield

    def drain(self) -> None:
        while self._finished < self._created:
            self.step(0, 1000)

    def flush_statistics(self) -> None:
        """A session may keep what it has read to itself for some seconds."""
        self._sql.execute("SELECT pg_stat_force_next_flush()")

    def sessions(self) -> list[int]:
        """The process ids of n8n-vitals' sessions."""
        query = "SELECT pid FROM pg_stat_activity WHERE usename = %s"
        return [pid for (pid,) in self.postgres.execute(query, [vitals.USER])]

    def _enqueue(self, first: int, last: int) -> None:
        self._keys.eval(_ENQUEUE, 0, first, last, self.workflows, round(time.time() * 1000))

    def _start(self, count: int) -> None:
        first, self._started = self._started + 1, self._started + count
        commands = self._keys.pipeline()
        for id in range(first, self._started + 1):
            commands.rpoplpush("bull:jobs:wait", "bull:jobs:active").zrem("bull:jobs:priority", id)
            commands.set(f"bull:jobs:{id}:lock", f"worker-{id % WORKERS}", px=60_000)
            commands.hset(f"bull:jobs:{id}", "processedOn", str(round(time.time() * 1000)))
        commands.execute()
        self._sql.execute(rows.START, {"first": first, "last": self._started})

    def _finish(self, payload: str) -> None:
        if not (ids := range(self._finished + 1, self._started + 1)):
            return
        self._finished = self._started
        draws = {id: self._random.random() for id in ids}
        failed = [id for id in ids if draws[id] < FAILED_SHARE]
        unsaved = [id for id in ids if draws[id] > 1 - UNSAVED_SHARE]
        values: dict[str, Any] = {"first": ids[0], "last": ids[-1], "failed": failed, "unsaved": unsaved}
        self._sql.execute(rows.FINISH, values | {"definition": rows.DEFINITION, "payload": payload})
        self._keys.delete(
            "bull:jobs:active", *(f"bull:jobs:{id}{end}" for id in ids for end in ("", ":lock"))
        )
        self.done.update(success=len(ids) - len(failed), error=len(failed))
