"""More executions arrive than one n8n process on SQLite can record, so all of them slow down together."""

from collections.abc import Iterator
from statistics import median

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    need_executions,
    need_sqlite,
)
from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration, rate

SECONDS = 20.0
SLOW_START_SECONDS = 1.0
"""Between a run's start and its first node, n8n only reads and writes its database. That takes some 30 ms."""
MIN_STARTS = 5
MIN_OPEN = 15
"""With fewer executions in flight, it is not their number that slows n8n down."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_sqlite(context)
    counts = need_executions(context).open_counts
    in_flight = sum(count.count for count in counts if count.status in ("new", "running"))
    starts = [t.startup_seconds for t in context.traces_within(SECONDS) if t.startup_seconds is not None]
    slow = SLOW_START_SECONDS / (2 if context.open_finding("sqlite_overloaded") else 1)
    if len(starts) < MIN_STARTS or median(starts) < slow or in_flight < MIN_OPEN or context.computing.is_hard:
        return
    yield Detection(
        _finding(context, median(starts), in_flight),
        "self",
        1.0,
        confirm_seconds=4,
        linger_seconds=20,
        leads_to=frozenset({"slow_runs", "slow_calls"}),
    )


def _finding(context: DiagnosisContext, startup_seconds: float, in_flight: int) -> Finding:
    readings = context.recent(ExecutionsReading, 30)
    arrivals = sum(r.created for r in readings) / max(1.0, sum(r.elapsed_seconds for r in readings))
    return Finding(
        id="sqlite_overloaded",
        confidence="medium",
        summary="One n8n process on SQLite cannot keep up with this many executions",
        evidence=(
            Evidence(
                f"Executions take {duration(startup_seconds)} to reach their first node. In that time n8n "
                "only reads and writes its database.",
                "startup_seconds",
                startup_seconds,
                "seconds",
            ),
            Evidence(
                f"{counted(in_flight, 'execution is', 'executions are')} in progress", "open", in_flight
            ),
            Evidence(
                f"In the last half minute, n8n accepted executions at {rate(arrivals)}",
                "arrivals_per_second",
                arrivals,
                "per_second",
            ),
        ),
        do=(
            "For now, slow down whatever sends the work. To keep the next burst from slowing every "
            "execution, set N8N_CONCURRENCY_PRODUCTION_LIMIT, and restart n8n once it has caught up.",
            "If this load is here to stay, move to PostgreSQL, and then to queue mode. The Plan page works "
            "out what it needs there.",
        ),
        avoid=(
            "Do not start a second n8n on the same SQLite file: SQLite has only one writer.",
            "Do not restart n8n now: the executions in progress would be lost.",
        ),
        confirm=("Look at the machine: a busy CPU means the one process, and a busy disk means SQLite.",),
    )


FINDING = FindingType(
    id="sqlite_overloaded",
    when="On SQLite, 15 or more executions are in progress, and they take a second or more to reach their "
    "first node.",
    detect=detect,
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
)
