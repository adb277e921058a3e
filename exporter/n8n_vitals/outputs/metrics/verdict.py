"""The metrics that come from the report: the verdict, the figures behind it, and the sources' health."""

from typing import get_args

from n8n_vitals.model.catalogue import FINDING_TITLES, KINDS
from n8n_vitals.model.one_process import for_one_process
from n8n_vitals.model.report import SEVERITY_LEVELS, Bottleneck, Finding, Report, Status
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.metrics.exposition import Exposition

MAX_FINDINGS = 50
MAX_POOLS = 30
MAX_LIMITS = 10
MAX_QUEUES = 10
MAX_SERVICES = 20

_SUBJECT_KEYS = (
    *("workflow_id", "workflow", "node", "host", "user"),
    *("application_name", "client_address", "queue", "table", "setting", "role", "address"),
)

AVOID = {kind.id: kind.avoid for kind in KINDS.values() if kind.avoid}
AVOID_OTHERWISE = "Do not add workers or raise the pool size before you know that it helps."


def add_verdict(out: Exposition, report: Report, *, is_one_process: bool = False) -> None:
    def warning(text: str) -> str:
        return "".join(for_one_process([text])) if is_one_process else text

    for status in get_args(Status):
        out.set("status", report.status == status, status)
    for kind in get_args(Bottleneck):
        out.set("bottleneck", report.bottleneck == kind, kind)

    for id in FINDING_TITLES:
        levels = [
            0 if f.muted is not None else SEVERITY_LEVELS[f.severity] for f in report.findings if f.id == id
        ]
        out.set("finding_severity", max(levels, default=None if id in report.unjudged else 0), id)
    for finding in _one_of_each_first(report.findings)[:MAX_FINDINGS]:
        muted = "false" if finding.muted is None else "true"
        subject = (finding.subject.get(key, "") for key in _SUBJECT_KEYS)
        words = FINDING_TITLES.get(finding.id, ""), warning(AVOID.get(finding.id, ""))
        out.set(
            "finding_info", 1, finding.id, finding.severity, muted, finding.bottleneck or "", *words, *subject
        )

    unexplained = Finding("", "")
    cause = next((f for f in report.findings if f.bottleneck and f.muted is None), unexplained)
    title, avoid = (
        FINDING_TITLES.get(cause.id, "The cause is not known"),
        warning(AVOID.get(cause.id, AVOID_OTHERWISE)),
    )
    subject = (cause.subject.get(key, "") for key in _SUBJECT_KEYS[:4])
    out.set("cause_info", 1, cause.id, report.bottleneck, title, avoid, *subject)


def _one_of_each_first(findings: tuple[Finding, ...]) -> list[Finding]:
    """So that the cap cannot leave an alert without a subject."""
    first = {finding.id: finding for finding in reversed(findings)}
    return sorted(findings, key=lambda finding: finding is not first[finding.id])


def add_figures(out: Exposition, snapshot: Snapshot) -> None:
    report, deployment = snapshot.report, snapshot.deployment
    out.set("max_wait_seconds", deployment.max_wait_seconds)
    out.set("disk_size_bytes", deployment.disk_bytes)
    out.set("n8n_info", 1, report.n8n_version or "", deployment.mode)
    out.set("pruning_lag_seconds", report.pruning_lag_seconds)
    for flow in report.flows[:MAX_QUEUES]:
        out.set("queue_slot_seconds", flow.slot_seconds, flow.queue)
        out.set("queue_drain_seconds", flow.drain_seconds, flow.queue)
        out.set(
            "queue_wait_limit_seconds", flow.wait_limit_seconds or deployment.max_wait_seconds, flow.queue
        )
        no_wait_counts = not flow.waiting or flow.backlog_expected
        ratio = 0 if flow.wait_limit_ratio is None and no_wait_counts else flow.wait_limit_ratio
        out.set("queue_wait_limit_ratio", ratio, flow.queue)
        out.set("queue_backlog_expected", flow.backlog_expected, flow.queue)
        out.set("slots", flow.slots, flow.queue)
        if flow.concurrency.value > 0:
            out.set("worker_concurrency", flow.concurrency.value, flow.queue, flow.concurrency.origin)
    for scale in report.scales:
        out.set("desired_workers", scale.desired_workers, scale.queue)
    for scale in report.scales[:MAX_QUEUES]:
        out.set("desired_workers_trial", scale.trial, scale.queue)
    for limit in sorted(report.service_limits, key=lambda limit: limit.measured_at)[-MAX_SERVICES:]:
        out.set("service_limit_concurrent_calls", limit.calls_at_once, limit.service)
        out.set("service_limit_calls_per_second", limit.calls_per_second, limit.service)
    for room in report.headroom[:MAX_LIMITS]:
        out.set("headroom_used_ratio", room.used_ratio, room.limit)
    # The busiest come last, and so win where two share their labels.
    for pool in sorted(report.pools, key=lambda pool: pool.busy_ratio or 0)[-MAX_POOLS:]:
        out.set("pool_busy_ratio", pool.busy_ratio, pool.application_name, pool.client_address)
    if budget := report.budget:
        out.set("connection_budget_needed", budget.needed)
        out.set("connection_budget_limit", budget.limit)
        out.set("connection_budget_max_workers", budget.workers_that_fit)
        for role, size in budget.pool_sizes.items():
            out.set("pool_size", size.value, role, size.origin)
    if growth := report.growth:
        out.set("storage_growth_bytes_per_second", growth.bytes_per_day / 86400)
        out.set("storage_time_until_full_seconds", growth.seconds_until_full)
    if data_tables := report.data_table_room:
        out.set("data_tables_size_bytes", data_tables.size_bytes)
        out.set("data_tables_cap_bytes", data_tables.cap.value if data_tables.cap else None)
        out.set("data_tables_time_until_full_seconds", data_tables.seconds_until_full)


def add_sources(out: Exposition, report: Report) -> None:
    out.set("report_timestamp_seconds", report.sampled_at)
    for kind, states in (("source", report.sources), ("collector", report.collectors)):
        for name, state in states.items():
            out.set(f"{kind}_up", state.up, name)
            out.set(f"{kind}_duration_seconds", state.duration_seconds, name)
            out.set(f"{kind}_last_success_timestamp_seconds", state.last_success_at, name)
