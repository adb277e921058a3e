"""Servers of its own for one fault, a trickle of work on them, and a scraper that misses nothing."""

import threading
import time
from contextlib import ExitStack, suppress

import psycopg
import redis

from lab.install import DEFAULT_N8N
from lab.processes import wait_for
from lab.relay import Relay
from lab.schema import load_n8n_schema
from lab.servers import MARKER, Postgres, Redis
from tests.collectors.staging import Bull, Database, allow, grant
from tests.faults.served import FIGURES, Served

ARRIVALS = 'queue_arrivals_total{queue="jobs"}'
SUCCESSES = 'workflow_executions_total{status="success",workflow_id="w"}'
PROGRESS = {
    "redis": ARRIVALS,
    "sessions": 'collector_last_success_timestamp_seconds{collector="sessions"}',
    "tables": SUCCESSES,
}
STALE_SECONDS = 30
MAX_LOG_LINES = 12
_REGISTRATION = """INSERT INTO webhook_entity ("workflowId", node, method, "webhookPath")
                   VALUES ('w', 'Hook', 'GET', 'in') ON CONFLICT DO NOTHING"""


class Rig(ExitStack):
    def __init__(self, interval_seconds):
        super().__init__()
        self.interval_seconds = interval_seconds
        self.skew_seconds = 0
        """How far n8n's clock is behind."""
        self.scrapes = []
        """Seconds taken and metrics, since n8n-vitals last started."""
        self._working, self._ending = threading.Event(), threading.Event()
        self._scraping = threading.Lock()

    def start_servers(self, *, schema=True):
        self.postgres = self.enter_context(Postgres(settings={"max_connections": 30}))
        self.redis = self.enter_context(Redis(password=f"redis-{MARKER}"))
        self.postgres_link = self.enter_context(Relay(self.postgres.port))
        self.redis_link = self.enter_context(Relay(self.redis.port))
        self.environment = self.postgres.env() | allow(self.redis)
        # Redis forgets a user that it did not get at its start.
        [user] = [line for line in self.redis.client().acl_list() if not line.startswith("user default")]
        self.redis.arguments += f"--{user}".split()
        if schema:
            load_n8n_schema(self.postgres, DEFAULT_N8N)
            self.environment |= grant(self.postgres)
        for work in (self._queue_jobs, self._store_runs):
            threading.Thread(target=self._keep_doing, args=[work], daemon=True).start()
        self.callback(self._ending.set)

    def use_links(self):
        """n8n-vitals, and only it, then reaches the servers through the relays."""
        url = self.environment["VITALS_POSTGRES_URL"]
        self.environment |= {
            "VITALS_POSTGRES_URL": url.replace(f":{self.postgres.port}/", f":{self.postgres_link.port}/"),
            "QUEUE_BULL_REDIS_PORT": str(self.redis_link.port),
        }

    def serve(self, wrapper=()):
        settings = self.environment | {"VITALS_INTERVAL_SECONDS": str(self.interval_seconds)}
        self.vitals = self.enter_context(Served(settings, wrapper))
        self.until = self.vitals.until
        scraper = threading.Thread(target=self._scrape, daemon=True)
        scraper.start()
        self.callback(scraper.join)
        self.callback(self._ending.set)

    def restart_vitals(self, end):
        with self._scraping:
            self._check_scrapes()
            self._working.clear()
            end()
            self.scrapes = []
            self.vitals.start()

    def healthy(self):
        """Waits until everything is read, the counters move and the verdict is `ok`."""
        self.until(
            lambda now: all(map(now.up, ("queue", "sessions", "executions", "storage"))), "all sources"
        )
        self._working.set()
        self.goes_on(*FIGURES)
        self.until(lambda now: now.ok and now.figures("tables"), "the status ok", timeout=180)

    def goes_on(self, *connections):
        for connection in connections:
            series = PROGRESS[connection]
            before = self.vitals.metrics().get(series, 0)
            self.until(lambda now: now.get(series, 0) > before, f"{series} to rise")  # noqa: B023

    def blind(self, *connections):
        """To be called as the fault begins. Returns the metrics once it shows."""
        self.until(lambda now: not now.figures(*connections), f"{connections} to go", STALE_SECONDS)
        first = len(self.scrapes) + 1
        self.goes_on(*(other for other in FIGURES if other not in connections and self._works(other)))
        wait_for(lambda: len(self.scrapes) > first + 8, "more scrapes")
        during = self.scrapes[first:]
        assert [now for _, now in during if now.ok or now.figures(*connections)] == []
        # One scrape may be unlucky on a busy machine; one that waited for the source would not be alone.
        assert sorted(seconds for seconds, _ in during)[-2] < 1, [seconds for seconds, _ in during]
        self.vitals.assert_discreet()
        return during[-1][1]

    def error(self, collector):
        return self.vitals.status()["collectors"][collector]["error"]

    def our_sessions(self):
        query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'n8n-vitals'"
        return [pid for (pid,) in self.postgres.execute(query)]

    def counted_every_run(self):
        self._working.clear()
        rows = "SELECT count(*) FROM execution_entity"
        now = self.until(lambda now: [(now.get(SUCCESSES),)] == self.postgres.execute(rows), "an exact count")
        # An insert that a restart undid has still used an id.
        assert abs(now["executions_created_total"] - now[SUCCESSES]) <= 2, now["executions_created_total"]

    def recovered(self):
        self.healthy()
        wait_for(lambda: len(self.our_sessions()) == 2, "exactly two sessions")
        self._check_scrapes()
        self.vitals.assert_discreet()
        assert len(self.vitals.logged().splitlines()) <= MAX_LOG_LINES, self.vitals.logged()

    def _works(self, connection):
        return connection == "sessions" or self._working.is_set()

    def _check_scrapes(self):
        highest = {}
        for _, now in list(self.scrapes):
            assert now is not None, "a scrape failed"
            assert not now.ok or all(map(now.up, ("queue", "sessions", "executions"))), now
            for series, value in now.items():
                assert value >= 0 or series.startswith("storage_growth"), (series, value)
                if series.partition("{")[0].endswith(("_total", "_count", "_sum", "_bucket")):
                    assert value >= highest.get(series, 0), f"{series} fell to {value}"
                    highest[series] = value

    def _scrape(self):
        while not self._ending.wait(0.25):
            with self._scraping:
                began, metrics = time.monotonic(), None
                with suppress(OSError, RuntimeError):
                    metrics = self.vitals.metrics()
                self.scrapes.append((time.monotonic() - began, metrics))

    def _keep_doing(self, work):
        while not self._ending.wait(0.2):
            # A TypeError is a job that was flushed before it could be taken.
            with suppress(redis.RedisError, psycopg.Error, OSError, TypeError):
                work()

    def _queue_jobs(self):
        with self.redis.client() as client:
            bull = Bull(client)
            subscriptions = [bull.listen("main"), bull.listen("worker")]
            while not self._ending.wait(0.1):
                for subscription in subscriptions:
                    subscription.get_message()  # Notices a lost connection.
                if self._working.is_set():
                    bull.add(ago=self.skew_seconds, data={"workflowId": "w"})
                    job_id = bull.take(ago=self.skew_seconds)
                    time.sleep(0.1)
                    bull.finish(job_id)

    def _store_runs(self):
        database = Database(self.postgres, DEFAULT_N8N, user="n8n")
        # A pool with a connection to spare, as a healthy n8n has.
        with database.connection, self.postgres.connect(user="n8n"):
            while not self._ending.wait(0.2):
                database.execute("SELECT")
                if self._working.is_set():
                    with database.connection.transaction():
                        database.store(database.add(ago=self.skew_seconds))
                        database.execute(_REGISTRATION)
                        database.count("w", "production_success", 1)
