"""A process whose heap or resident memory is heading for its limit, or is nearly there."""

from collections.abc import Iterator
from dataclasses import dataclass

from n8n_vitals.diagnosis.baselines.memory_growth import Floors, Growth
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need, present
from n8n_vitals.model.readings.connections import Probe
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, percent, size

NEARLY_FULL = 0.9
LONG_SECONDS = 1800.0
"""Between two full garbage collections a healthy heap rises for minutes, but V8 lets it go only halfway from
its live data to its limit. A rise that lasts this long is not garbage, and counts from half the limit."""

ONE_EXECUTION_SECONDS = 300.0
"""A shorter rise may be one large execution that is about to end, and does not page."""

FORECAST_TIMES = 8
"""A rise is carried forward for at most this many times its own length, and for at most a day."""

NODE_HEAP_LIMITS = (2 * 2**30, 4 * 2**30)
"""Node's own limit is the first, or the second on a machine with 15 GB or more."""

MAX_FINDINGS = 5


@dataclass(frozen=True, slots=True)
class Risk:
    probe: Probe
    kind: str
    """`heap` or `resident`."""
    used_bytes: int
    limit_bytes: int
    assumed: bool
    growth: Growth | None

    @property
    def seconds_left(self) -> float | None:
        return (
            max(0, self.limit_bytes - self.used_bytes) / self.growth.bytes_per_second if self.growth else None
        )


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    reading = need(context.probes, "Each process's memory is known only with VITALS_N8N_URLS")
    measured = [probe for probe in reading.probes if probe.heap_bytes is not None]
    need(measured or None, "Memory figures need VITALS_READ_N8N_METRICS=true, and N8N_METRICS=true on n8n")
    risks = [risk for probe in measured if (risk := next(_risks(context, probe), None))]
    for risk in sorted(risks, key=lambda risk: -risk.used_bytes / risk.limit_bytes)[:MAX_FINDINGS]:
        yield Detection(_finding(context, risk), linger_seconds=60)


def _limit(context: DiagnosisContext, probe: Probe, by_role: dict[str, int]) -> int | None:
    """A worker and a webhook process look alike, so the larger of their limits applies to both."""
    roles = ("main",) if context.regular or probe.role == "main" else ("worker", "webhook")
    return max((by_role[role] for role in roles if role in by_role), default=None)


def _risks(context: DiagnosisContext, probe: Probe) -> Iterator[Risk]:
    process = context.logs.memory_growth.processes.get(probe.address)
    if process is None or process.started_stamp != probe.started_stamp or probe.heap_bytes is None:
        return
    told = _limit(context, probe, context.deployment.heap_limit_by_role)
    # A limit that the process has outgrown is not its limit: we may have been given another role's.
    told = told if told and probe.heap_bytes < 1.1 * told else None
    limit = told or next((limit for limit in NODE_HEAP_LIMITS if limit > probe.heap_bytes), None)
    container = _limit(context, probe, context.deployment.memory_limit_by_role)
    for kind, floors, used, most, assumed in (
        ("heap", process.heap, probe.heap_bytes, limit, told is None),
        ("resident", process.resident, probe.resident_bytes, container, False),
    ):
        if used and most:
            growth = _threatening_growth(floors, used, most)
            if growth or (not assumed and (floors.held_bytes or 0) >= NEARLY_FULL * most):
                yield Risk(probe, kind, used, most, assumed, growth)


def _threatening_growth(floors: Floors, used: int, limit: int) -> Growth | None:
    """The longest one."""
    for growth in reversed(floors.growths()):
        live_bytes = 0 if growth.seconds >= LONG_SECONDS else floors.lowest_bytes
        reached = growth.from_bytes + growth.bytes_per_second * growth.seconds
        horizon_seconds = min(FORECAST_TIMES * growth.seconds, 24 * 3600)
        if (
            min(used, reached) >= (live_bytes + limit) / 2
            and used + growth.bytes_per_second * horizon_seconds >= limit
        ):
            return growth
    return None


def _finding(context: DiagnosisContext, risk: Risk) -> Finding:
    address, growth, left = risk.probe.address, risk.growth, risk.seconds_left
    what = "heap" if risk.kind == "heap" else "memory"
    lasting = growth is not None and growth.seconds >= ONE_EXECUTION_SECONDS
    used_ratio = risk.used_bytes / risk.limit_bytes
    setting = "NODE_OPTIONS=--max-old-space-size" if risk.kind == "heap" else "the container's memory limit"
    return Finding(
        id="memory_at_risk",
        key=f"memory_at_risk:{address}",
        reason="growing" if growth else "nearly_full",
        severity="critical"
        if lasting and left is not None and left < 600 and not risk.assumed
        else "warning",
        confidence="medium" if risk.assumed else "high",
        summary=f"The {what} of the n8n process at {address} "
        + (
            f"keeps growing, and will be full in about {duration(max(1, left))}"
            if left is not None
            else "is nearly full"
        ),
        subject={"address": address},
        evidence=present(
            Evidence(
                f"It uses {size(risk.used_bytes)}, which is {percent(used_ratio)} of "
                f"{'an assumed' if risk.assumed else 'its'} limit of {size(risk.limit_bytes)}",
                "used_ratio",
                used_ratio,
                "ratio",
            ),
            Evidence(
                f"Its lowest use has risen by {size(growth.bytes_per_second * growth.seconds)} in "
                f"{duration(growth.seconds)}, without ever falling",
                "growth_bytes_per_day",
                growth.bytes_per_second * 86400,
                "bytes_per_day",
            )
            if growth
            else None,
        ),
        do=(
            "Restart that process in good order before it is full, so that its executions can finish.",
            "Look for what changed when the growth began: a long execution, an edited workflow, a community "
            "node or a new n8n version."
            if growth
            else f"Lower its concurrency, or raise {setting}.",
        ),
        avoid=(
            "Do not rely on a higher limit while the memory keeps growing. That only delays the crash."
            if growth
            else "Do not set the heap limit above three quarters of the container's memory.",
        ),
        confirm=(
            "The limit is Node's usual one. Give n8n-vitals n8n's NODE_OPTIONS, or set heap_limit and "
            "memory_limit in VITALS_CONFIG.",
        )
        if risk.assumed
        else (),
    )


FINDING = FindingType(
    id="memory_at_risk",
    when="The heap or memory of a process in `VITALS_N8N_URLS` grows steadily towards its limit, or has "
    "stayed above 90% of it for a minute.",
    detect=detect,
    ok_without="no_harm_yet",
    alert=alerts.PROCESS_UNSTABLE,
)
