"""n8n-vitals beside Debian's Redis and PostgreSQL exporters, on the lab's real n8n under normal traffic."""

import time
from collections.abc import Iterator
from statistics import median

from lab import install, vitals
from lab.bench.figures import MAX_RESIDENT_MB, Client, Row, cpu_seconds, ms, resident_mb
from lab.deployment import Lab
from lab.processes import Process
from lab.servers import Server
from n8n_vitals.diagnosis.window import SPAN_SECONDS

SCRAPES = 500
SCRAPE_EVERY_SECONDS = 15
STEADY_SECONDS = 90
MAX_CORES = 0.03


class Exporter(Server):
    def __init__(self, name: str, settings: dict[str, str]) -> None:
        super().__init__(name)
        self._program, self._settings = install.program(name), settings

    def _spawn(self) -> Process:
        listen = f"--web.listen-address={self.host}:{self.port}"
        return Process([self._program, listen], self.log, env=self._settings)


def run() -> Iterator[Row]:
    with Lab() as lab:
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
            Exporter("prometheus-redis-exporter", to_redis) as redis_exporter,
            Exporter("prometheus-postgres-exporter", to_postgres) as postgres_exporter,
        ):
            yield from compare(
                ours, {"redis_exporter": redis_exporter, "postgres_exporter": postgres_exporter}
            )


def compare(ours: vitals.Vitals, peers: dict[str, Exporter]) -> Iterator[Row]:
    servers: dict[str, Server] = {"n8n-vitals": ours, **peers}
    clients = {name: Client(server) for name, server in servers.items()}

    def cores_while_scraped(seconds: float) -> dict[str, float]:
        before = {name: cpu_seconds(server.process.pid) for name, server in servers.items()}
        began = time.monotonic()
        while time.monotonic() - began < seconds:
            for client in clients.values():
                client.seconds_for("/metrics")
            time.sleep(SCRAPE_EVERY_SECONDS)
        elapsed = time.monotonic() - began
        return {name: (cpu_seconds(it.process.pid) - before[name]) / elapsed for name, it in servers.items()}

    clients["n8n-vitals"].seconds_for("/")
    cores_while_scraped(SPAN_SECONDS)  # Until the diagnosis has a full window to work through.
    cores = cores_while_scraped(STEADY_SECONDS)
    memory = {name: resident_mb(server) for name, server in servers.items()}
    for name, proof in (("redis_exporter", "\nredis_up 1"), ("postgres_exporter", "\npg_up 1")):
        if proof not in clients[name].text_of("/metrics"):
            raise RuntimeError(f"{name} cannot read its server:\n{peers[name].log.read_text()}")

    rounds = [[client.seconds_for("/metrics") for client in clients.values()] for _ in range(SCRAPES)]
    medians = dict(zip(clients, map(median, zip(*rounds, strict=True)), strict=True))
    limit = medians["redis_exporter"] / 2
    mine = "n8n-vitals"
    yield Row(
        "/metrics, median",
        ms(medians[mine]),
        f"at most {ms(limit)}, half of redis_exporter's",
        medians[mine] <= limit,
    )
    yield Row(
        "Steady state: memory",
        f"{memory[mine]:.0f} MB",
        f"under {MAX_RESIDENT_MB} MB",
        memory[mine] < MAX_RESIDENT_MB,
    )
    yield Row(
        "Steady state: CPU", f"{cores[mine]:.2%} of a core", f"under {MAX_CORES:.0%}", cores[mine] < MAX_CORES
    )
    for name in peers:
        yield Row(name, f"{ms(medians[name])} a scrape, {memory[name]:.0f} MB, {cores[name]:.2%} of a core")
