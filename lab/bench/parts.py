"""The parts of the benchmark, and the order in which they run."""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

from lab import install
from lab.bench import (
    browsing,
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
from lab.bench.figures import Row, Size
from lab.processes import scratch_folder

PARTS = {
    "peers": peers,
    "browsing": browsing,
    "scale": scale,
    "large": large,
    "throughput": throughput,
    "payloads": payloads,
    "fortnight": fortnight,
    "run-pages": run_pages,
    "sqlite": sqlite,
    "tokens": tokens,
}
ONLY_ON_REQUEST = ("fortnight", "run-pages", "sqlite", "tokens")
UNTIMED = ("scale", "large", "fortnight", "run-pages", "throughput", "payloads")
"""They measure CPU time, memory and counts, which a busy machine hardly changes. So they run side by side."""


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


def run_untimed(name: str, size: Size) -> list[Row]:
    return rows_of(name, partial(PARTS[name].run, size))


def measure(names: list[str], size: Size) -> dict[str, list[Row]]:
    """The real n8n is watched all the while that the untimed parts run. Times are taken after them."""
    folder = scratch_folder("bench")
    with ExitStack() as stack:
        watch = stack.enter_context(peers.watching(size)) if "peers" in names else None
        with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
            filled = pool.submit(history.prepare, folder, size) if "browsing" in names else None
            untimed = {name: pool.submit(run_untimed, name, size) for name in UNTIMED if name in names}
            results = {name: future.result() for name, future in untimed.items()}
        if watch:
            results["peers"] = rows_of("peers", watch.compare)
    if filled:
        results["browsing"] = rows_of("browsing", lambda: browsing.run(size, filled.result()))
    if "sqlite" in names:
        results["sqlite"] = rows_of("sqlite", sqlite.run)
    if "tokens" in names:
        results["tokens"] = rows_of("tokens", partial(tokens.run, size))
    return results
