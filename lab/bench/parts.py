"""The parts of the benchmark, and the order in which they run."""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

from lab import install
from lab.bench import (
    browsing,
    first_start,
    fortnight,
    history,
    large,
    page,
    payloads,
    peers,
    run_pages,
    scale,
    sqlite,
    throughput,
    tokens,
)
from lab.bench.estate import DATABASES
from lab.bench.figures import Row, Size
from lab.processes import scratch_folder

PARTS = {
    "peers": peers,
    "browsing": browsing,
    "scale": scale,
    "first-start": first_start,
    "large": large,
    "throughput": throughput,
    "payloads": payloads,
    "fortnight": fortnight,
    "run-pages": run_pages,
    "sqlite": sqlite,
    "tokens": tokens,
}
ONLY_ON_REQUEST = ("fortnight", "run-pages", "sqlite", "tokens")
SIDE_BY_SIDE = ("first-start", "scale", "large", "fortnight", "run-pages", "throughput", "payloads")
"""The longest first. They measure CPU time, memory and counts, which a busy machine hardly changes."""
PACED = ("first-start", "throughput")
"""These must also keep up with the clock, so the others give way to them."""


def rows_of(name: str, run: Callable[[], Iterable[Row]]) -> list[Row]:
    """A part that fails keeps what it has measured, and does not stop the others."""
    rows: list[Row] = []
    began = time.monotonic()
    try:
        rows.extend(run())
    except Exception as error:
        traceback.print_exc()
        rows.append(Row("This part", f"failed with {type(error).__name__}", "Runs to its end", met=False))
    install.say(f"{name} took {time.monotonic() - began:.0f} s\n{page.table(rows)}")
    return rows


def _run(name: str, *arguments: object) -> list[Row]:
    os.nice(0 if name in PACED else 10)
    return rows_of(name, partial(PARTS[name].run, *arguments))


def measure(names: list[str], size: Size) -> dict[str, list[Row]]:
    """The real n8n is watched all the while that other parts run side by side. Times are taken after them."""
    folder, results = scratch_folder("bench"), dict[str, list[Row]]()
    with ExitStack() as stack:

        def start_peers() -> Iterable[Row]:
            watches.append(stack.enter_context(peers.watching(size)))
            return ()

        watches: list[peers.Watch] = []
        if "peers" in names:
            results["peers"] = rows_of("the start of peers", start_peers)
        with ProcessPoolExecutor(5, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            filled = pool.submit(history.prepare, folder, size) if "browsing" in names else None
            running = [
                (name, pool.submit(_run, name, size, *more))
                for name in SIDE_BY_SIDE
                if name in names
                for more in ([[database] for database in DATABASES] if name == "first-start" else [[]])
            ]
            for name, future in running:
                results.setdefault(name, []).extend(future.result())
        for watch in watches:
            results["peers"] = rows_of("peers", watch.compare)
    if filled:
        results["browsing"] = rows_of("browsing", lambda: browsing.run(size, filled.result()))
    if "sqlite" in names:
        results["sqlite"] = rows_of("sqlite", sqlite.run)
    if "tokens" in names:
        results["tokens"] = rows_of("tokens", partial(tokens.run, size))
    return results
