"""One sample of a huge deployment against one of a small deployment, and what it asks of the servers."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from statistics import median

from redis import Redis

from lab import install, vitals
from lab.bench.figures import Row, Size, cpu_seconds, ms
from lab.bench.stage import Stage
from lab.processes import wait_for
from n8n_vitals.collectors import Collectors, build_collectors
from n8n_vitals.model.readings import SLOW_INTERVALS_SECONDS
from n8n_vitals.model.readings.executions import BackfillReading
from n8n_vitals.settings import load_settings

SMALL = {"executions": 10_000, "waiting": 100}
HUGE = {"executions": 5_000_000, "waiting": 1_000_000}
ROUNDS = 40
ARRIVALS = 25
"""Between two samples."""
MAX_RATIO = 1.3
LOAD_SECONDS = 15
SLOW_COMMAND_SECONDS = 0.010
SUSPECTS = 100
MAX_CONNECTIONS = 2

_TABLE_READS = """
SELECT sum(seq_scan), sum(seq_tup_read + idx_tup_fetch)
FROM pg_stat_user_tables WHERE relname IN ('execution_entity', 'execution_data')
"""


def run(size: Size) -> Iterator[Row]:
    executions, waiting = size.of(HUGE["executions"], 50_000), size.of(HUGE["waiting"], 10_000)
    with Stage(size.n8n, **SMALL) as small, Stage(size.n8n, executions=executions, waiting=waiting) as huge:
        yield from cost(small, huge)
        yield from load(huge)


class _Probe:
    """Runs the collectors in this process, one at a time."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._collectors: Collectors = build_collectors(load_settings(stage.settings()))
        self._all = [collector for runner in self._collectors.runners for collector in runner.collectors]
        self.cpu = defaultdict[str, list[float]](list)

    def close(self) -> None:
        self._collectors.close()

    def start_up(self) -> None:
        """Until the stored past has been read, and on n8n 1.x the table has been walked."""
        backfill = next(collector for collector in self._all if collector.name == "backfill")
        self._all.remove(backfill)
        while True:
            for collector in self._all:
                collector.collect([])
            reading = backfill.collect([])
            if isinstance(reading, BackfillReading) and reading.done:
                break
        for _ in range(2 * ROUNDS):
            self.sample()
        self.cpu.clear()

    def sample(self) -> None:
        self._stage.step(ARRIVALS)
        pids = [os.getpid(), self._stage.redis.process.pid, *self._stage.sessions()]
        for collector in self._all:
            cpu = cpu_seconds(*pids)
            collector.collect([])
            self.cpu[collector.name].append(cpu_seconds(*pids) - cpu)


def cost(small: Stage, huge: Stage) -> Iterator[Row]:
    with closing(_Probe(small)) as on_small, closing(_Probe(huge)) as on_huge:
        on_small.start_up()
        on_huge.start_up()
        for _ in range(ROUNDS):
            on_small.sample()
            on_huge.sample()
    everything = list(on_small.cpu)
    usual = [name for name in everything if name not in SLOW_INTERVALS_SECONDS]
    for what, names in (
        ("CPU for one sample", usual),
        ("With the collectors that run less often", everything),
    ):
        low, high = (
            median(map(sum, zip(*map(probe.cpu.get, names), strict=True))) for probe in (on_small, on_huge)
        )
        figure = f"{ms(high)} against {ms(low)}, which is {high / low:.2f} times"
        yield Row(what, figure, f"Under {MAX_RATIO} times", high / low < MAX_RATIO)
    for name in everything:
        install.say(f"{name}: {ms(median(on_huge.cpu[name]))} huge, {ms(median(on_small.cpu[name]))} small")


def load(stage: Stage) -> Iterator[Row]:
    """The real command from its start, with nothing else on the tables."""
    with stage.redis.client() as redis:
        redis.config_set("slowlog-log-slower-than", 0)
        redis.config_set("slowlog-max-len", 1_000_000)
        stage.flush_statistics()
        wait_for(lambda: not stage.sessions(), "earlier sessions to end")
        [(scans_before, rows_before)] = stage.postgres.execute(_TABLE_READS)
        redis.slowlog_reset()
        connections = 0
        with stage.watched({"VITALS_INTERVAL_SECONDS": "1"}):
            until = time.monotonic() + LOAD_SECONDS
            while time.monotonic() < until:
                connections = max(connections, len(stage.sessions()))
                time.sleep(0.5)
        commands = sorted(redis.slowlog_get(1_000_000), key=lambda entry: -entry["duration"])
        suspects = [entry["command"].decode().split() for entry in commands[:SUSPECTS]]
        suspects = [words for words in suspects if words[0] not in ("AUTH", "HELLO", "MULTI")]
        seconds, command = max((_own_seconds(redis, words), words[0]) for words in suspects)
    # A session reports its statistics as it ends.
    wait_for(lambda: not stage.sessions(), f"the sessions of {vitals.USER} to end")
    [(scans, rows)] = stage.postgres.execute(_TABLE_READS)

    read = f"{scans - scans_before} ({rows - rows_before:,} rows read by index)"
    yield Row("Sequential scans of the execution tables", read, "None", scans == scans_before)
    logged = f"{ms(commands[0]['duration'] / 1e6)} as first logged, among {len(commands):,}"
    yield Row(
        "Slowest Redis command",
        f"{ms(seconds)} ({command}); {logged}",
        f"At most {ms(SLOW_COMMAND_SECONDS)}",
        seconds <= SLOW_COMMAND_SECONDS,
    )
    limit = f"At most {MAX_CONNECTIONS}"
    yield Row("PostgreSQL connections", str(connections), limit, connections <= MAX_CONNECTIONS)


def _own_seconds(redis: Redis, command: list[str]) -> float:
    """The median of five more runs. The slow log also counts the time in which Redis had no core."""
    durations = []
    for _ in range(5):
        redis.execute_command(*command)  # type: ignore[no-untyped-call]
        durations.append(redis.slowlog_get(1)[0]["duration"] / 1e6)
    return float(median(durations))
