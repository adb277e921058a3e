"""What each statement costs n8n's database. The collectors run in this process, without their pauses."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any
from unittest.mock import patch

from lab import install
from lab.bench.estate import PER_SECOND, Estate, OnPostgres
from lab.bench.figures import Row, cpu_seconds, ms
from n8n_vitals.collectors import build_collectors
from n8n_vitals.collectors.postgres.link import PostgresLink
from n8n_vitals.collectors.sqlite.link import SqliteLink
from n8n_vitals.collectors.tables.base import Tables
from n8n_vitals.settings import load_settings

INTERVAL_SECONDS = 5
ROUNDS = 6
"""In which every collector is due at least once."""
ONLY_AFTER_A_START = ("backfill", "stored_runs")
MAX_STATEMENT_SECONDS = 0.2
"""Half of what a statement may take on SQLite without WAL."""
MAX_CORES = 0.02


class _Meter:
    """The CPU time of each statement: that of PostgreSQL's session, or of SQLite with n8n's file locked."""

    def __init__(self) -> None:
        self.statements: list[tuple[float, str]] = []
        self._name = ""

    def naming(self, fragment: Callable[..., Any]) -> Callable[..., Any]:
        def named(tables: Tables, name: str, **values: Any) -> Any:
            self._name = name
            return fragment(tables, name, **values)

        return named

    def timing(self, execute: Callable[..., Any]) -> Callable[..., Any]:
        def timed(link: PostgresLink | SqliteLink, *arguments: Any) -> Any:
            def clock() -> float:
                if isinstance(link, SqliteLink):
                    return time.thread_time()
                return cpu_seconds(link.backend_pid) if link.backend_pid else 0.0

            before = clock()
            try:
                return execute(link, *arguments)
            finally:
                self.statements.append((clock() - before, self._name))

        return timed


def measure(estate: Estate) -> Iterator[Row]:
    meter, link = _Meter(), PostgresLink if isinstance(estate, OnPostgres) else SqliteLink
    skipped, monotonic = 0.0, time.monotonic
    with (
        patch.object(Tables, "fragment", meter.naming(Tables.fragment)),
        patch.object(link, "_execute", meter.timing(link._execute)),
        patch.object(time, "monotonic", lambda: monotonic() + skipped),
        closing(build_collectors(load_settings(estate.settings), counted=[])) as collectors,
    ):
        runner = next(runner for runner in collectors.runners if runner.name == "tables")
        failures = [sample.failure for sample in runner.run() if sample.failure]
        at_start = len(meter.statements)
        runner.collectors = [it for it in runner.collectors if it.name not in ONLY_AFTER_A_START]
        began = time.monotonic()
        for round_ in range(1, ROUNDS + 1):
            estate.step(PER_SECOND * INTERVAL_SECONDS)
            skipped += began + round_ * INTERVAL_SECONDS - time.monotonic()
            failures += [sample.failure for sample in runner.run() if sample.failure]
    for failure in failures:
        install.say(f"{estate.name}: {failure.message}")

    seconds, name = max(meter.statements)
    figure = f"{ms(seconds)} (`{name}`) of {len(meter.statements):,}; {len(failures)} readings failed"
    met = seconds < MAX_STATEMENT_SECONDS and not failures
    yield Row(f"{estate.name}: costliest statement", figure, f"Under {ms(MAX_STATEMENT_SECONDS)}; none", met)
    # Definitions are read once, and again only after an edit.
    usual = sum(seconds for seconds, name in meter.statements[at_start:] if name != "workflow_nodes")
    cores = usual / (ROUNDS * INTERVAL_SECONDS)
    yield Row(
        f"{estate.name}: its usual load",
        f"{cores:.1%} of a core",
        f"Under {MAX_CORES:.0%}",
        cores < MAX_CORES,
    )
