"""The planner's figures, as far as they have been measured. They are text, as if typed into its form."""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from n8n_vitals.history.points import STATUS_LEVELS
from n8n_vitals.model.completeness import completeness
from n8n_vitals.model.history import Totals
from n8n_vitals.model.readings.queue import RedisReading
from n8n_vitals.model.readings.storage import StorageReading
from n8n_vitals.model.report import NodeLoad, Report, ServiceLimit
from n8n_vitals.planning.load import MAX_HOSTS, MAX_NAME
from n8n_vitals_dashboard import words
from n8n_vitals_dashboard.context import Moment, source

MAX_POINTS = 1500
SLOWEST_RATE = 0.0001
PEAK_SECONDS = 60
"""A peak lasts at least this long. Anything shorter is a burst, which the queue absorbs."""

CAVEATS = {
    "unhealthy": "The time per execution was measured while n8n was not healthy, so it may be too long.",
    "overloaded": "n8n was overloaded, so the rate and the time per execution are those of that moment.",
    "regular": "n8n runs in regular mode. This plan is for the same load in queue mode with PostgreSQL.",
    "queues": "The rates of all queues are added up, as if the same workers served them.",
    "no_pruning": "Pruning is off, so the disk is checked for a year of executions.",
    "calls": "The time per execution is what the calls to services with a limit usually take for the"
    " workflows that run now. That is longer than an execution took on average in this range.",
}


def _rounded(value: float) -> str:
    """To three digits. A fourth would give `1.125`, which the form refuses as unclear."""
    return f"{float(f'{value:.3g}'):g}"


@dataclass(slots=True)
class Prefill:
    values: dict[str, str] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """`measured`, `configured` or `assumed`."""
    caveats: dict[str, str] = field(default_factory=dict)
    """Keys of CAVEATS, by the field that each is about: it does not apply once that has been entered."""
    limits: dict[str, ServiceLimit] = field(default_factory=dict)
    """The measured limits, by the name of their service in the form. They fill no field, so that a limit
    which is configured or entered takes their place."""

    def put(self, name: str, value: float | str | None, origin: str = "measured") -> None:
        if value is not None:
            self.values[name] = _rounded(value) if isinstance(value, float) else str(value)
            self.origins[name] = "measured" if origin == "observed" else origin


def measure(moment: Moment) -> Prefill:
    found = Prefill()
    _traffic(moment, found)
    _overload(moment.report, found)
    _processes(moment, found)
    _sizes(moment, found)
    _hosts(moment, found)
    return found


def _traffic(moment: Moment, found: Prefill) -> None:
    names = ("arrivals_per_second", "departures_per_second", "slot_seconds", "status_level")
    series = source().history.series(names, moment.start, moment.end, MAX_POINTS)
    # The status is `ok` during an incident that is silenced.
    incidents = [
        one for one in source().history.incidents(moment.start, moment.end) if one.finding.bottleneck
    ]

    def is_healthy(at: float, level: float | None) -> bool:
        during = (one.started_at <= at <= one.last_seen_at for one in incidents)
        return level == STATUS_LEVELS["ok"] and not any(during)

    columns = (series.values[name] for name in names)
    points = [
        (arrived, left, held, is_healthy(at, level))
        for at, arrived, left, held, level in zip(series.times, *columns, strict=True)
        if arrived is not None and left is not None
    ]
    if not any(arrived for arrived, *_ in points):
        return
    width = min(len(points), math.ceil(PEAK_SECONDS / series.step_seconds))

    def peak(rates: list[float]) -> float:
        return max(fmean(rates[index : index + width]) for index in range(len(rates) - width + 1))

    arrivals = [arrived for arrived, *_ in points]
    average = max(SLOWEST_RATE, fmean(arrivals))
    found.put("rate", max(average, peak(arrivals)))
    found.put("average_rate", average)
    found.put("measured_rate", peak([left for _, left, *_ in points]) or None)
    # During an incident a job holds its slot for longer, which says little about a healthy peak.
    timed = [(left, held, is_well) for _, left, held, is_well in points if left and held]
    healthy = [point for point in timed if point[2]]
    if chosen := healthy or timed:
        found.put("slot_seconds", fmean([held for _, held, _ in chosen], [left for left, *_ in chosen]))
    if timed and not healthy:
        found.caveats["slot_seconds"] = "unhealthy"


def _overload(report: Report, found: Prefill) -> None:
    """While workers are advised, the plan starts from the very load that the advice was worked out for."""
    if not any(finding.id == "capacity_exhausted" for finding in report.findings):
        return
    loads = [
        (f.arrivals_per_second, f.slot_seconds)
        for f in report.flows
        if f.arrivals_per_second and f.slot_seconds
    ]
    if loads:
        rates = [rate for rate, _ in loads]
        found.put("rate", sum(rates))
        found.put("average_rate", min(sum(rates), float(found.values.get("average_rate", "inf"))))
        found.put("slot_seconds", fmean([seconds for _, seconds in loads], rates))
        found.caveats.pop("slot_seconds", None)
        found.caveats["rate"] = "overloaded"


def _processes(moment: Moment, found: Prefill) -> None:
    report, deployment = moment.report, moment.deployment
    busiest = max(report.flows, key=lambda flow: flow.arrivals_per_second or 0, default=None)
    concurrency = busiest.concurrency if busiest else deployment.concurrency
    if concurrency.value > 0 and deployment.mode == "queue":
        found.put("concurrency", concurrency.value, concurrency.origin)
    if deployment.mode == "regular":
        found.caveats["mode"] = "regular"
    if len(report.flows) > 1:
        found.caveats["queues"] = "queues"
    budget = report.budget
    pool = budget.pool_sizes.get("worker", deployment.pool_size) if budget else deployment.pool_size
    found.put("pool_size", pool.value, pool.origin)
    if budget:
        found.put("mains", budget.processes.get("main") or None)
        found.put("webhooks", budget.processes.get("webhook"))
        found.put("pooler_size", budget.pooler_size)
        found.put("other_connections", budget.others + budget.beyond_pools)
        found.put("connection_limit", budget.limit)
        for role in ("main", "webhook"):
            if budget.processes.get(role) and (own := budget.pool_sizes.get(role, pool)).value != pool.value:
                found.put(f"{role}_pool_size", own.value, own.origin)
    found.put("connection_headroom", deployment.connection_headroom, "configured")
    found.put("max_wait_seconds", f"{deployment.max_wait_seconds:g}", "configured")


def _typed_size(count_bytes: float | None) -> str | None:
    if not count_bytes:
        return None
    units = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B"))
    divisor, unit = next((pair for pair in units if count_bytes >= pair[0]), units[-1])
    return f"{_rounded(max(1.0, count_bytes / divisor))}{unit}"


def _saved_runs(moment: Moment, totals: Totals) -> dict[str, int]:
    """By workflow: of the runs in the range, as many as n8n saves with the settings that it has now."""
    workflows = {workflow.id: workflow for workflow in moment.snapshot.workflows.workflows}
    saved = {}
    for id, total in totals.workflows.items():
        workflow = workflows.get(id)
        known = completeness(total, totals, workflow, moment.snapshot)
        successes = total.succeeded if known.saves_successes else 0
        failures = total.failed - total.unsaved_failures if not workflow or workflow.saves_failures else 0
        saved[id] = successes + max(0, failures)
    return saved


def _saved_share(moment: Moment, totals: Totals, found: Prefill) -> None:
    runs: float = sum(total.succeeded + total.failed for total in totals.workflows.values())
    saved = sum(_saved_runs(moment, totals).values())
    if not runs:
        return
    if totals.misses_unsaved_runs and not moment.deployment.saves_successes:
        runs = max(runs, float(found.values.get("average_rate", 0)) * totals.observed_seconds)
    # That no run has failed yet does not mean that none will.
    found.put("saved_share", f"{max(0.001, 100 * max(1, saved) / runs):.3g}%")


def _sizes(moment: Moment, found: Prefill) -> None:
    deployment, retention = moment.deployment, moment.deployment.retention
    totals = source().history.workflow_totals(moment.start, moment.end)
    sizes = (
        total.stored_bytes / runs
        for total in totals.workflows.values()
        if (runs := total.succeeded + total.failed - total.unsaved_successes - total.unsaved_failures) > 0
    )
    found.put("payload_size", _typed_size(max(sizes, default=None)))
    _saved_share(moment, totals, found)
    storage = moment.snapshot.reading(StorageReading)
    if storage and storage.last_day_bytes and storage.last_day_executions:
        found.put(
            "stored_size", _typed_size(sum(storage.last_day_bytes.values()) / storage.last_day_executions)
        )
    redis = moment.snapshot.reading(RedisReading)
    found.put("redis_memory", _typed_size(redis.max_bytes if redis else None))
    found.put("disk_size", _typed_size(deployment.disk_bytes), "configured")
    origins = {
        step: retention.origin_of(step) if retention.prune else "configured" for step in ("age", "count")
    }
    found.put("retention_hours", retention.max_age_hours if retention.prune else 365 * 24, origins["age"])
    found.put("retention_count", retention.max_count if retention.prune else 0, origins["count"])
    if not retention.prune:
        found.caveats["retention_hours"] = "no_pruning"


def _hostless(moment: Moment, workflow_id: str, node: NodeLoad, measured: dict[str, str]) -> str | None:
    """The name of the service that a node without a known host calls, if its limit has been measured."""
    workflows = (one for one in moment.snapshot.workflows.workflows if one.id == workflow_id)
    types = (step.type for one in workflows for step in one.steps or () if step.name == node.name)
    return measured.get(f"{workflow_id}/{node.name}") or measured.get(next(types, ""))


def _at_least_the_calls(found: Prefill, call_seconds: float) -> None:
    """Calls per execution are of the present mix of workflows, which the healthy past may not have had.
    With too short a time, the plan would have fewer slots than a service's limit can fill."""
    if call_seconds > float(found.values.get("slot_seconds", "inf")):
        found.put("slot_seconds", call_seconds)
        found.caveats["slot_seconds"] = "calls"


def _hosts(moment: Moment, found: Prefill) -> None:
    """From the workflows that hold the slots now, at a node's usual time where that is known."""
    report, limits = moment.report, moment.deployment.host_limits
    names = moment.snapshot.workflow_names()
    measured = {
        limit.service: words.service_name(limit.service, names)[:MAX_NAME] for limit in report.service_limits
    }
    found.limits = {measured[limit.service]: limit for limit in report.service_limits}
    calls, seconds = Counter[str](), Counter[str]()
    for load in report.workflows:
        for node in load.nodes:
            if node.kind == "call" and (
                host := node.host or _hostless(moment, load.workflow_id, node, measured)
            ):
                calls.update({host: load.per_second * node.calls_per_run})
                seconds.update({host: load.per_second * (node.baseline_seconds or node.mean_seconds)})
    listed = sum(load.per_second for load in report.workflows)
    executions = max(listed, sum(flow.departures_per_second or 0 for flow in report.flows))
    hosts = [host for host, _ in seconds.most_common() if calls[host] and seconds[host]]
    limited = [host for host in hosts if host in limits or host in found.limits]
    hosts = [*limited, *[host for host in hosts if host not in limited][:5]]
    if limited:
        _at_least_the_calls(found, sum(seconds[host] for host in limited) / executions)
    for index, host in enumerate(hosts[:MAX_HOSTS]):
        found.put(f"hosts.{index}.name", host)
        found.put(f"hosts.{index}.calls", calls[host] / executions)
        found.put(f"hosts.{index}.seconds", seconds[host] / calls[host])
        if limit := limits.get(host):
            found.put(f"hosts.{index}.max_concurrent", limit.concurrent_calls, "configured")
            found.put(f"hosts.{index}.max_rate", limit.calls_per_second, "configured")
