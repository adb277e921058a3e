"""The JSON of /api/v1/status and `check --json`.

Its keys are public, so they are spelt out here and do not follow the report's fields by themselves.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_json

from n8n_vitals import __version__
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.report import Experiment, Finding, Flow, Lever, Report, ServiceLimit, SourceState
from n8n_vitals.model.snapshot import HistoryHealth, ReceiverHealth


def iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def status_json(
    report: Report,
    history: HistoryHealth | None = None,
    path_prefix: str = "",
    name: str = "",
    receivers: Iterable[ReceiverHealth] = (),
) -> bytes:
    """An unknown figure is null."""
    desired = {scale.queue: scale.desired_workers for scale in report.scales}
    status = {
        "status": report.status,
        "bottleneck": report.bottleneck,
        "summary": report.summary,
        "lead": (lead.key or lead.id) if (lead := report.lead) else None,
        "sampled_at": iso(report.sampled_at),
        "sources": {name: _source(state) for name, state in report.sources.items()},
        "findings": [finding_json(finding, path_prefix) for finding in report.findings],
        "unjudged": report.unjudged,
        "queues": [_queue(flow, desired.get(flow.queue)) for flow in report.flows],
        "slot_accounts": report.slot_accounts,
        "levers": [lever_json(lever) for lever in report.levers],
        "service_limits": [_service_limit(limit) for limit in report.service_limits],
        "experiments": [experiment_json(experiment) for experiment in report.experiments],
        "headroom": [
            {"limit": room.limit, "used_ratio": _rounded(room.used_ratio), "text": room.text}
            for room in report.headroom
        ],
        "collectors": {
            name: {
                "source": state.source,
                "up": state.up,
                "error": state.error,
                "gaps": [
                    {"name": gap.name, "message": gap.message, "remedy": gap.remedy} for gap in state.gaps
                ],
            }
            for name, state in report.collectors.items()
        },
        "history": history and {"state": history.state, "error": history.message},
        "receivers": [
            {"name": it.name, "up": it.problem is None, "error": it.problem, "waiting": it.waiting}
            for it in receivers
        ],
        "name": name or None,
        "n8n_version": report.n8n_version,
        "version": __version__,
    }
    return to_json(status, indent=2, inf_nan_mode="null") + b"\n"


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _source(state: SourceState) -> dict[str, Any]:
    last_success = None if state.last_success_at is None else iso(state.last_success_at)
    return {"up": state.up, "error": state.error, "last_success_at": last_success}


def finding_json(finding: Finding, path_prefix: str) -> dict[str, Any]:
    return {
        "id": finding.id,
        "key": finding.key or finding.id,
        "reason": finding.reason,
        "recovering": finding.recovering,
        "severity": finding.severity,
        "confidence": finding.confidence,
        "since": iso(finding.since),
        "title": FINDING_TITLES.get(finding.id, finding.id),
        "summary": finding.summary,
        "bottleneck": finding.bottleneck,
        "subject": finding.subject,
        "evidence": [
            {"text": item.text, "name": item.name, "value": _rounded(item.value), "unit": item.unit}
            for item in finding.evidence
        ],
        "consequences": [
            {"id": item.id, "key": item.key, "severity": item.severity, "summary": item.summary}
            for item in finding.consequences
        ],
        "do": finding.do,
        "avoid": finding.avoid,
        "commands": finding.commands,
        "confirm": finding.confirm,
        "execution_ids": finding.execution_ids,
        "muted": finding.muted,
        "runbook": f"{path_prefix}/runbooks/{finding.id}",
    }


def lever_json(lever: Lever) -> dict[str, Any]:
    return {
        "queue": lever.queue,
        "answer": lever.answer,
        "text": lever.text,
        "knee_slots": _rounded(lever.knee_slots),
        "knee_per_second": _rounded(lever.knee_per_second),
    }


def _service_limit(limit: ServiceLimit) -> dict[str, Any]:
    return {
        "service": limit.service,
        "calls_at_once": _rounded(limit.calls_at_once),
        "calls_per_second": _rounded(limit.calls_per_second),
        "measured_at": iso(limit.measured_at),
    }


def experiment_json(experiment: Experiment) -> dict[str, Any]:
    return {
        "queue": experiment.queue,
        "kind": experiment.kind,
        "at": iso(experiment.at),
        "change": experiment.change,
        "outcome": experiment.outcome,
        "result": experiment.result,
        "before_per_second": _rounded(experiment.before_per_second),
        "after_per_second": _rounded(experiment.after_per_second),
    }


def _queue(flow: Flow, desired_workers: int | None) -> dict[str, Any]:
    return {
        "name": flow.queue,
        "waiting": flow.waiting,
        "active": flow.active,
        "oldest_wait_seconds": _rounded(flow.oldest_wait_seconds),
        "arrivals_per_second": _rounded(flow.arrivals_per_second),
        "departures_per_second": _rounded(flow.departures_per_second),
        "drain_seconds": _rounded(flow.drain_seconds),
        "workers": flow.workers,
        "desired_workers": desired_workers,
        "slots": flow.slots,
    }
