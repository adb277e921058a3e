"""A first start, with default settings, on twenty thousand workflows with every kind of trigger."""

import json
import time
from collections import Counter
from collections.abc import Iterator

from lab.bench import estate_rows, reads
from lab.bench.estate import Estate, OnPostgres, estate_on
from lab.bench.figures import Row, Size, cpu_seconds, peak_resident_mb
from lab.vitals import Vitals

WORKFLOWS = 20_000
MAX_SECONDS = 300
MAX_SERVER_CORES = 0.1


def run(size: Size, database: str) -> Iterator[Row]:
    with estate_on(database, size.of(WORKFLOWS, 2000)) as estate:
        yield from _start(estate)
        yield from reads.measure(estate)


def _start(estate: Estate) -> Iterator[Row]:
    began = time.monotonic()
    with estate.traffic(), Vitals(estate.settings) as server:
        while (lack := _lack(server, estate)) and time.monotonic() - began < MAX_SECONDS + 30:
            time.sleep(5)
        seconds = time.monotonic() - began
        own = f"{cpu_seconds(server.process.pid) / seconds:.0%} of a core, {peak_resident_mb(server):.0f} MB"
        yield Row(
            f"{estate.name}: every trigger of {estate.workflows:,} workflows judged rightly",
            f"Not after {seconds:.0f} s: {lack}" if lack else f"After {seconds:.0f} s, with {own}",
            f"Within {MAX_SECONDS} s",
            not lack and seconds <= MAX_SECONDS,
        )
        if isinstance(estate, OnPostgres):
            cores = estate.server_cpu_seconds() / seconds
            limit = f"Under {MAX_SERVER_CORES:.0%}"
            yield Row(
                "PostgreSQL: its load until then", f"{cores:.1%} of a core", limit, cores < MAX_SERVER_CORES
            )


def _lack(server: Vitals, estate: Estate) -> str | None:
    """What is not yet as it should be. A missed schedule must also have become a finding."""
    expected = estate_rows.expected_states(estate.workflows)
    answer = json.loads(server.get("/api/v1/triggers?per_page=1000"))
    counts = Counter(answer["counts"])
    lacks = [f"{counts[state]:,} {state} of {n:,}" for state, n in expected.items() if counts[state] != n]
    lacks += [
        f"{trigger['workflow']} is {trigger['state']} ({trigger['basis']})"
        for trigger in answer["triggers"]
        if trigger["state"] != estate_rows.Staged(int(trigger["workflow_id"][2:]), 0).state
    ][:2]
    if lacks:
        return ", ".join(lacks)
    if not any(finding["reason"] == "schedule_missed" for finding in server.status()["findings"]):
        return "no finding on the missed schedules"
    return None
