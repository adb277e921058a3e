"""n8n-vitals beside Debian's Redis and PostgreSQL exporters, on the lab's real n8n under normal traffic."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import median

from lab import install, vitals
from lab.bench.figures import Client, Row, Size, cpu_seconds, ms, resident_mb, under
from lab.deployment import Lab
from lab.processes import Process
from lab.servers import Server

OURS = "n8n-vitals"
SCRAPES = 300
SCRAPE_EVERY_SECONDS = 15
WARM_SECONDS = 300
"""The diagnosis looks back this far, so it does less work until then."""
STEADY_SECONDS = 60
"""Holds the work that is done once a minute."""
MAX_SCRAPE_SHARE = 0.25
MAX_RESIDENT_MB = 100
MAX_CORES = 0.015


class Exporter(Server):
    def __init__(self, name: str, settings: dict[str, str]) -> None:
        super().__init__(name)
        self._program, self._settings = install.program(name), settings

    def _spawn(self) -> Process:
        listen = f"--web.listen-address={self.host}:{self.port}"
        return Process([self._program, listen], self.log, env=self._settings)


@dataclass(frozen=True, slots=True)
class Watch:
    servers: dict[str, Server]
    cores: Future[dict[str, float]]

    def compare(self) -> Iterator[Row]:
        cores = self.cores.result()
        memory = {name: resident_mb(server) for name, server in self.servers.items()}
        seconds = self._scrape_seconds()
        share = seconds[OURS] / seconds["redis_exporter"]
        yield Row(
            "A scrape, median",
            f"{ms(seconds[OURS])}, which is {share:.0%} of redis_exporter's",
            f"Under {MAX_SCRAPE_SHARE:.0%}",
            share < MAX_SCRAPE_SHARE,
        )
        yield under("Memory", memory[OURS], MAX_RESIDENT_MB, "MB")
        near = f"Near 1%: under {MAX_CORES:.1%}"
        yield Row("CPU", f"{cores[OURS]:.2%} of a core", near, cores[OURS] < MAX_CORES)
        for name in list(self.servers)[1:]:
            yield Row(
                name, f"{ms(seconds[name])} a scrape, {memory[name]:.0f} MB, {cores[name]:.2%} of a core"
            )

    def _scrape_seconds(self) -> dict[str, float]:
        clients = {name: Client(server) for name, server in self.servers.items()}
        proofs = ('\nn8n_vitals_source_up{source="redis"} 1', "\nredis_up 1", "\npg_up 1")
        for (name, client), proof in zip(clients.items(), proofs, strict=True):
            if proof not in client.text_of("/metrics"):
                raise RuntimeError(f"{name} cannot read its server:\n{self.servers[name].log.read_text()}")
        rounds = [[client.seconds_for("/metrics") for client in clients.values()] for _ in range(SCRAPES)]
        return dict(zip(clients, map(median, zip(*rounds, strict=True)), strict=True))


def _scrape_until(servers: dict[str, Server], stopped: threading.Event) -> None:
    while not stopped.wait(SCRAPE_EVERY_SECONDS):
        for server in servers.values():
            with suppress(OSError), Client(server) as client:
                client.seconds_for("/metrics")


def _cores(servers: dict[str, Server], size: Size) -> dict[str, float]:
    time.sleep(size.of(WARM_SECONDS, 10))
    with Client(servers[OURS]) as client:
        client.seconds_for("/")
    before = {name: cpu_seconds(server.process.pid) for name, server in servers.items()}
    time.sleep(seconds := size.of(STEADY_SECONDS, 30))
    return {name: (cpu_seconds(it.process.pid) - before[name]) / seconds for name, it in servers.items()}


@contextmanager
def watching(size: Size) -> Iterator[Watch]:
    """Starts n8n and the three exporters, and scrapes them as Prometheus would."""
    with Lab(size.n8n) as lab:
        lab.normal_traffic()
        to_redis = {
            "REDIS_ADDR": f"redis://{lab.redis.host}:{lab.redis.port}",
            "REDIS_PASSWORD": lab.redis.password or "",
        }
        to_postgres = {
            "DATA_SOURCE_NAME": f"{lab.postgres.url(vitals.USER, vitals.PASSWORD)}?sslmode=disable"
        }
        with (
            lab.vitals() as ours,
            Exporter("prometheus-redis-exporter", to_redis) as redis,
            Exporter("prometheus-postgres-exporter", to_postgres) as postgres,
            ThreadPoolExecutor(2) as threads,
        ):
            servers = {OURS: ours, "redis_exporter": redis, "postgres_exporter": postgres}
            threads.submit(_scrape_until, servers, stopped := threading.Event())
            try:
                yield Watch(servers, threads.submit(_cores, servers, size))
            finally:
                stopped.set()
