"""Memory with twenty thousand workflows, all of which run, while six people browse."""

import time
from collections.abc import Iterator

from lab.bench import visits
from lab.bench.figures import Client, Row, Scrape, Size, peak_resident_mb, resident_mb, under
from lab.bench.stage import Stage

WORKFLOWS = 20_000
SECONDS = 100
"""In which each workflow runs once."""
PEOPLE = 6
MAX_MIB = 200
MAX_SERIES, MIN_SHOWN = 5000, 100
MIB_PER_MB = 1e6 / 2**20


def run(size: Size) -> Iterator[Row]:
    workflows, seconds = size.of(WORKFLOWS, 500), size.of(SECONDS, 10)
    with (
        Stage(size.n8n, workflows=workflows, executions=2 * workflows) as stage,
        stage.watched({"VITALS_INTERVAL_SECONDS": "2"}, hurried=True) as server,
    ):
        with stage.traffic(workflows / seconds):
            time.sleep(seconds)
        server.wait_for_backfill()
        steady = resident_mb(server)
        settled_at = round(time.time())
        with stage.traffic(20):
            paths = list(visits.find_pages(server).values())
            past = [f"{path}?at={settled_at}" for path in paths if path.count("/") == 1]
            with visits.people_browsing(server, [*paths, *past], PEOPLE):
                time.sleep(size.of(15, 5))
        with Client(server) as client:
            scrape = Scrape(client.text_of("/metrics"))
        series, shown = len(scrape.samples), len(scrape.labels("workflow_info"))
        yield Row(f"Memory with {workflows:,} workflows, before any page", f"{steady * MIB_PER_MB:.0f} MiB")
        yield under("Highest memory, pages included", peak_resident_mb(server) * MIB_PER_MB, MAX_MIB, "MiB")
        yield Row(
            "Series in `/metrics`",
            f"{series:,}, for {shown} values of `workflow_id`",
            f"At most {MAX_SERIES:,}, for at least {MIN_SHOWN}",
            series <= MAX_SERIES and shown >= MIN_SHOWN,
        )
