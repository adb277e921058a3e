"""A thousand executions a second among a thousand workflows, some failed and some not saved."""

import time
from collections.abc import Iterator

from lab.bench.figures import Row, Scrape, Size, cpu_seconds, resident_mb
from lab.bench.stage import Stage
from lab.processes import wait_for
from lab.vitals import Vitals

PER_SECOND = 1000
SECONDS = 60
STRETCHES = ("first minute, while it reads the stored past", "second minute")
MAX_CORES = 0.2


def run(size: Size) -> Iterator[Row]:
    with Stage(size.n8n, workflows=1000) as stage, stage.watched() as server:
        with stage.traffic(PER_SECOND):
            costs = {stretch: cost_of_a_while(server) for stretch in STRETCHES}
        scrape_after(server, time.time())  # A sample takes 10,000 new rows at most.
        scrape, done = scrape_after(server, time.time()), stage.done
    finished = done["success"] + done["error"]
    pairs = {
        "arrivals": (scrape.total("queue_arrivals_total"), done["arrived"]),
        "departures": (scrape.total("queue_departures_total"), finished),
        "created": (scrape.total("executions_created_total"), done["arrived"]),
        "successes": (scrape.total("workflow_executions_total", status="success"), done["success"]),
        "errors": (scrape.total("workflow_executions_total", status="error"), done["error"]),
        "waits": (scrape.total("workflow_wait_seconds_count"), finished),
        "run times": (scrape.total("workflow_run_seconds_count"), finished),
    }
    wrong = [
        f"{name} {counted:,.0f} of {true:,}" for name, (counted, true) in pairs.items() if counted != true
    ]
    per_second = finished / SECONDS / len(STRETCHES)
    name, kept_pace = f"at {per_second:,.0f} executions a second", per_second > 0.97 * PER_SECOND
    figure = "; ".join(wrong) or f"All {len(pairs)} exact after {finished:,} executions"
    yield Row(f"Counters {name}", figure, f"Exact at {PER_SECOND:,}", kept_pace and not wrong)
    for stretch, (cores, memory) in costs.items():
        figure = f"{cores:.1%} of a core, with {memory:.0f} MB"
        yield Row(f"CPU in the {stretch}", figure, f"Under {MAX_CORES:.0%}", cores < MAX_CORES)


def cost_of_a_while(server: Vitals) -> tuple[float, float]:
    """Cores, and megabytes at its end."""
    before = cpu_seconds(server.process.pid)
    time.sleep(SECONDS)
    return (cpu_seconds(server.process.pid) - before) / SECONDS, resident_mb(server)


def scrape_after(server: Vitals, moment: float) -> Scrape:
    """The first scrape for which the queue, the executions and their payloads were read wholly after it."""

    def settled() -> Scrape | None:
        scrape = Scrape(server.get("/metrics"))
        began = (
            scrape.total("collector_last_success_timestamp_seconds", collector=name)
            - scrape.total("collector_duration_seconds", collector=name)
            for name in ("queue", "executions", "payloads")
        )
        return scrape if min(began) > moment else None

    return wait_for(settled, "the next sample", every=1)
