"""/metrics with a thousand busy workflows and twenty scrapers that never pause."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from lab.bench.figures import Client, Row, Scrape, ms, percentile
from lab.bench.stage import Stage
from lab.processes import wait_for
from lab.vitals import Vitals

WORKFLOWS = 1000
CLIENTS = 20
SECONDS = 60
"""Twelve samples, two of them with the 30-second collectors."""
MAX_P99_SECONDS = 0.1
MAX_SERIES = 5000
MIN_SHOWN = 100


def run() -> Iterator[Row]:
    with Stage(workflows=WORKFLOWS) as stage, stage.watched() as server:
        with stage.traffic(50):
            _wait_for_backfill(server)
            times = _scrape_hard(server)
            scrape = Scrape(server.get("/metrics"))
        time.sleep(10)  # What was sampled of the traffic costs statements of its own.
        before = _work(stage)
        time.sleep(SECONDS)
        between = _work(stage)
        scrapes = len(_scrape_hard(server))
        after = _work(stage)

    name = f"/metrics, {WORKFLOWS:,} workflows"
    p99 = percentile(times, 0.99)
    yield Row(
        f"{name}, {CLIENTS} clients: p99",
        f"{ms(p99)} (median {ms(median(times))}, {len(times) / SECONDS:,.0f} scrapes a second)",
        f"under {ms(MAX_P99_SECONDS)}",
        p99 < MAX_P99_SECONDS,
    )
    series = len(scrape.samples)
    shown = sum(labels["workflow_id"].startswith("wf") for labels in scrape.labels("workflow_info"))
    yield Row(
        f"{name}: series",
        f"{series:,}, with {shown} workflows shown singly",
        f"at most {MAX_SERIES:,}, with at least {MIN_SHOWN}",
        series <= MAX_SERIES and shown >= MIN_SHOWN,
    )
    for what in before:
        alone, scraped = between[what] - before[what], after[what] - between[what]
        yield Row(
            f"{name}: {what} in a minute",
            f"{scraped} with {scrapes:,} scrapes, {alone} with none",
            "no more, but for one sample at the minute's edge",
            scraped <= alone * 1.2,
        )


def _wait_for_backfill(server: Vitals) -> None:
    """It reads some workflows' past with each of the first samples, and then falls silent."""

    def is_over() -> bool:
        scrape = Scrape(server.get("/metrics"))
        last = scrape.total("collector_last_success_timestamp_seconds", collector="backfill")
        return scrape.total("report_timestamp_seconds") - last > 15

    wait_for(is_over, "the stored past to be read", timeout=900, every=5)


def _scrape_hard(server: Vitals) -> list[float]:
    until = time.monotonic() + SECONDS

    def scrape(client: Client) -> list[float]:
        times = []
        while time.monotonic() < until:
            times.append(client.seconds_for("/metrics"))
        return times

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [one for times in pool.map(scrape, [Client(server) for _ in range(CLIENTS)]) for one in times]


def _work(stage: Stage) -> dict[str, int]:
    with stage.redis.client() as redis:
        commands = redis.info("stats")["total_commands_processed"]
    return {"Redis commands": commands, "SQL statements": stage.statements()}
