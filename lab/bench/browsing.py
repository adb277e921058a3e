"""Pages, scrapes and memory on two weeks of history for two thousand workflows, alone and in a crowd."""

import time
from collections.abc import Iterator, Mapping
from statistics import median

from playwright.sync_api import sync_playwright

from lab import install
from lab.bench import history, visits
from lab.bench.figures import Client, Row, Size, ms, percentile, resident_mb, slowest, under
from lab.bench.stage import Stage, Watcher
from lab.vitals import Vitals
from n8n_vitals_dashboard.context import RANGES

PEOPLE = 20
STUCK_CLIENTS = 1000
CROWD_SECONDS = 20
REPEATS = 3
MAX_RESIDENT_MB = 120
MAX_PAGE_SECONDS = 0.1
MAX_P99_SECONDS = 0.05
MAX_STUCK_SECONDS = 1.0
MAX_VERDICT_SECONDS = 0.5

# The browser says when it painted an element only if that is marked beforehand.
_WATCH_VERDICT = """
new MutationObserver(() => document.querySelector("h1")?.setAttribute("elementtiming", "verdict"))
    .observe(document, {childList: true, subtree: true});
window.verdictPainted = new Promise((resolve, reject) => {
    new PerformanceObserver(list => resolve(list.getEntries()[0].startTime)).observe({type: "element"});
    setTimeout(reject, 30000, "the verdict was never painted");
});
"""


def run(size: Size, filled: history.Filled) -> Iterator[Row]:
    name = f"History of {history.DAYS} days for {filled.workflows:,} workflows"
    yield under(name, filled.largest_bytes / 1e6, history.MAX_MB, "MB")
    with Stage(size.n8n, workflows=filled.workflows, executions=2 * filled.workflows) as stage:
        server = Watcher(stage.settings() | {"VITALS_INTERVAL_SECONDS": "2"})
        server.data_dir = filled.folder
        with server, stage.traffic(history.PER_SECOND):
            server.wait_for_backfill()
            pages = visits.find_pages(server)
            yield serving(server, pages)
            yield painting(server)
            yield under("Memory after every page in every range", resident_mb(server), MAX_RESIDENT_MB, "MB")
            yield among_people(server, visits.in_every_range(list(pages.values())))
            yield among_stuck_clients(server)


def serving(server: Vitals, pages: Mapping[str, str]) -> Row:
    """Each page in its slowest time range. The ranges take turns, so no request finds the last one's work."""
    times = {}
    with Client(server) as client:
        for name, path in pages.items():
            rounds = [[client.seconds_for(f"{path}?range={span}") for span in RANGES] for _ in range(REPEATS)]
            seconds, span = max(zip(map(median, zip(*rounds, strict=True)), RANGES, strict=True))
            times[f"`{name}` over {span}"] = seconds
    return slowest("A page", times, MAX_PAGE_SECONDS)


def among_people(server: Vitals, paths: list[str]) -> Row:
    times = []
    with visits.people_browsing(server, paths, PEOPLE), Client(server) as client:
        until = time.monotonic() + CROWD_SECONDS
        while time.monotonic() < until:
            times.append(client.seconds_for("/metrics"))
            time.sleep(0.02)
    p99 = percentile(times, 0.99)
    return Row(
        f"A scrape while {PEOPLE} people browse, p99",
        f"{ms(p99)}; median {ms(median(times))}, slowest of {len(times)} {ms(max(times))}",
        f"Under {ms(MAX_P99_SECONDS)}",
        p99 < MAX_P99_SECONDS,
    )


def among_stuck_clients(server: Vitals) -> Row:
    times = []
    with visits.stuck_clients(server, STUCK_CLIENTS):
        for path in ("/metrics", "/healthz") * 10:
            with Client(server) as client:
                times.append(client.seconds_for(path))
            time.sleep(0.1)
    return Row(
        f"`/metrics` and `/healthz` among {STUCK_CLIENTS:,} stuck clients, slowest of {len(times)}",
        ms(max(times)),
        f"Under {MAX_STUCK_SECONDS:g} s",
        max(times) < MAX_STUCK_SECONDS,
    )


def painting(server: Vitals) -> Row:
    """From the start of navigation, with an empty cache."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=install.program("chromium"))
        for _ in range(REPEATS):
            with browser.new_context() as context:
                page = context.new_page()
                page.add_init_script(_WATCH_VERDICT)
                page.goto(server.url, wait_until="commit")
                times.append(page.evaluate("window.verdictPainted") / 1000)
        browser.close()
    figure = f"{ms(median(times))}; slowest of {REPEATS} {ms(max(times))}"
    limit = f"Within {ms(MAX_VERDICT_SECONDS)}"
    return Row("The verdict painted in Chromium", figure, limit, median(times) <= MAX_VERDICT_SECONDS)
