"""The size of two weeks of history for a thousand workflows, and how fast the pages are on top of it."""

import re
import time
from collections.abc import Iterator
from statistics import median

from playwright.sync_api import sync_playwright

from lab import install
from lab.bench import history
from lab.bench.figures import Client, Row, ms, resident_mb
from lab.bench.stage import Stage
from lab.vitals import Vitals
from n8n_vitals_dashboard.context import RANGES

WORKFLOWS = 1000
MAX_HISTORY_BYTES = 200_000_000
MAX_PAGE_SECONDS = 0.2
MAX_VERDICT_SECONDS = 0.5
REPEATS = 9

_PAGES = ("/", "/queue", "/workflows", "/connections", "/storage", "/incidents", "/plan", "/setup")

# The browser says when it painted an element only if that is marked beforehand.
_WATCH_VERDICT = """
new MutationObserver(() => document.querySelector("h1")?.setAttribute("elementtiming", "verdict"))
    .observe(document, {childList: true, subtree: true});
window.verdictPainted = new Promise((resolve, reject) => {
    new PerformanceObserver(list => resolve(list.getEntries()[0].startTime)).observe({type: "element"});
    setTimeout(reject, 30000, "the verdict was never painted");
});
"""


def run() -> Iterator[Row]:
    with Stage(workflows=WORKFLOWS) as stage:
        server = Vitals(stage.settings())
        largest = history.fill(server.data_dir, *history.record(stage))
        yield Row(
            f"History of {history.DAYS} days, {WORKFLOWS:,} workflows, an incident a day",
            f"{largest / 1e6:.0f} MB at most",
            f"under {MAX_HISTORY_BYTES / 1e6:.0f} MB",
            largest < MAX_HISTORY_BYTES,
        )
        with server, stage.traffic(50):
            time.sleep(40)
            yield from serving(server)
            yield painting(server)
            yield Row("Memory after all those pages", f"{resident_mb(server):.0f} MB")


def serving(server: Vitals) -> Iterator[Row]:
    """Each page in its slowest time range."""
    client = Client(server)
    workflow = re.findall(r'href="(/workflows/[^"?]+)', client.text_of("/workflows"))[0]
    incident = re.findall(r'href="(/incidents/[^"?]+backlog[^"?]+)', client.text_of("/incidents?range=14d"))[
        -1
    ]
    pages = {page: page for page in (*_PAGES, "/runbooks/backlog_growing")}
    pages |= {"/workflows/<id>": workflow, "/incidents/<id>": incident}
    for name, path in pages.items():
        rounds = [[client.seconds_for(f"{path}?range={span}") for span in RANGES] for _ in range(REPEATS)]
        times = dict(zip(RANGES, zip(*rounds, strict=True), strict=True))
        span = max(times, key=lambda span: median(times[span]))
        seconds, worst = median(times[span]), max(map(max, rounds))
        figure = f"{ms(seconds)} for {span}; slowest request {ms(worst)}"
        yield Row(f"Page `{name}`", figure, f"under {ms(MAX_PAGE_SECONDS)}", seconds < MAX_PAGE_SECONDS)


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
    limit = f"within {ms(MAX_VERDICT_SECONDS)}"
    return Row("Verdict painted in Chromium", figure, limit, median(times) <= MAX_VERDICT_SECONDS)
