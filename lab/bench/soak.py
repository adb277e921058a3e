"""Memory over many ticks, while backlogs come and go and someone keeps the pages open."""

import time
from collections.abc import Iterator
from statistics import median

from lab.bench.figures import MAX_RESIDENT_MB, Client, Row, Scrape, resident_mb
from lab.bench.stage import Stage

MINUTES = 30
INTERVAL_SECONDS = 0.5
PER_SECOND = 20
FLAT_MB = 3
PHASES = ((90, 1.0), (45, 0.5), (45, 1.5))
"""Seconds, and the share of arrivals that start: calm, a growing backlog, its draining."""
VISITS = ("/metrics", "/api/v1/status", "/metrics", "/", "/metrics", "/queue", "/metrics", "/workflows")


def run() -> Iterator[Row]:
    sizes: list[float] = []
    statuses = set()
    with Stage() as stage, stage.watched({"VITALS_INTERVAL_SECONDS": str(INTERVAL_SECONDS)}) as server:
        client = Client(server)
        for seconds, started_share in PHASES * (MINUTES * 60 // sum(seconds for seconds, _ in PHASES)):
            until = time.monotonic() + seconds
            with stage.traffic(PER_SECOND, started_share):
                while time.monotonic() < until:
                    client.seconds_for(VISITS[len(sizes) % len(VISITS)])
                    sizes.append(resident_mb(server))
                    time.sleep(1)
            statuses.add(server.status()["status"])
        counted = Scrape(server.get("/metrics")).total("workflow_executions_total")

    sixths = [median(sizes[len(sizes) * n // 6 : len(sizes) * (n + 1) // 6]) for n in range(6)]
    yield Row(
        f"Soak: memory in each sixth of {MINUTES} minutes, at {INTERVAL_SECONDS:g} s",
        f"{', '.join(f'{size:.1f}' for size in sixths)} MB",
        f"the last within {FLAT_MB} MB of the third",
        sixths[-1] - sixths[2] <= FLAT_MB,
    )
    yield Row(
        "Soak: highest memory",
        f"{max(sizes):.0f} MB",
        f"under {MAX_RESIDENT_MB} MB",
        max(sizes) < MAX_RESIDENT_MB,
    )
    yield Row("Soak: what it saw", f"{counted:,.0f} executions; status {', '.join(sorted(statuses))}")
