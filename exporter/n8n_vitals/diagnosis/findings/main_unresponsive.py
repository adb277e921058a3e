"""The case of `main_down` in which main is connected, but its event loop is too slow to take calls."""

from collections.abc import Iterator
from statistics import median

from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, present
from n8n_vitals.diagnosis.readings.probes import LAG_SECONDS, slow_mains
from n8n_vitals.model.readings.connections import Probe
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration


def unresponsive_mains(context: DiagnosisContext) -> Iterator[Detection]:
    for probes in slow_mains(context):
        yield Detection(_finding(context, probes), linger_seconds=20, leads_to=frozenset({"loss", "silence"}))


def _finding(context: DiagnosisContext, probes: list[Probe]) -> Finding:
    who, address = "n8n" if context.regular else "Main", probes[-1].address
    refusals = sum(probe.timed_out or probe.ready is False for probe in probes)
    lags = [probe.event_loop_lag_seconds for probe in probes if probe.event_loop_lag_seconds is not None]
    responses = [probe.response_seconds for probe in probes if probe.response_seconds is not None]
    cores = [probe.cpu_ratio for probe in probes if probe.cpu_ratio is not None]
    lagging = bool(lags) and median(lags) >= LAG_SECONDS
    return Finding(
        id="main_down",
        key=f"main_down:{address}",
        reason="unresponsive",
        outage=True,
        severity="critical" if refusals >= 2 else "warning",
        confidence="high" if lagging else "medium",
        summary=f"{who} is running, but "
        + ("does not answer calls" if refusals >= 2 else "answers very slowly"),
        subject={"address": address},
        evidence=present(
            Evidence(
                f"Its event loop lags by {duration(median(lags))}",
                "event_loop_lag_seconds",
                median(lags),
                "seconds",
            )
            if lagging
            else None,
            Evidence(
                f"Its health check takes {duration(median(responses))} to answer",
                "response_seconds",
                median(responses),
                "seconds",
            )
            if responses
            else None,
            Evidence(
                f"It was not ready, or did not answer, in {refusals} of the last {len(probes)} checks",
                "refusals",
                refusals,
            )
            if refusals
            else None,
            Evidence(f"It uses {median(cores):.2f} of a CPU core", "cpu_ratio", median(cores), "ratio")
            if cores
            else None,
        ),
        do=(
            "Check its CPU limit and the load on its machine. If it uses little CPU, something is holding it "
            "back; if it uses a whole core, it has too much work.",
            "Lower N8N_CONCURRENCY_PRODUCTION_LIMIT, or move to queue mode, where main runs no executions."
            if context.regular
            else "Take work away from it: run webhook processes for the calls, and set "
            "OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS=true.",
        ),
        avoid=(
            "Do not enlarge the connection pool. Its queries wait for the process, not for a connection.",
            "Do not add workers. They do not make this process faster.",
        ),
        confirm=()
        if lagging
        else ("A slow network on the way to n8n looks the same. Call its health URL from its own machine.",),
    )
