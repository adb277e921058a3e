"""The lines of evidence that several findings give."""

from n8n_vitals.diagnosis.baselines.changes import Example
from n8n_vitals.diagnosis.baselines.usual import name_and_type
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.model.readings.connections import ProbesReading, SessionsReading
from n8n_vitals.model.report import Evidence
from n8n_vitals.model.units import counted, duration, number


def usual_of(context: DiagnosisContext, run: Example) -> float:
    """Of its node, or of the whole run: the mean that pages show. The tests work with a geometric one."""
    baseline = context.baselines.of(run.workflow_id)
    nodes = (node.usual for key, node in baseline.nodes.items() if name_and_type(key)[0] == run.node)
    usual = baseline.usual if run.node is None else next(nodes, None)
    return usual.mean_seconds if usual and usual.count else run.usual_seconds


def waiting_evidence(backlog: Backlog) -> Evidence:
    waiting = backlog.queue.waiting
    oldest = f", the oldest for {duration(backlog.oldest_seconds)}" if waiting else ""
    return Evidence(f"{counted(waiting, 'job is', 'jobs are')} waiting{oldest}", "waiting_jobs", waiting)


def flow_evidence(backlog: Backlog) -> Evidence | None:
    if backlog.rates is None:
        return None
    rates = backlog.arrivals, backlog.rates.departures
    period, seconds = ("s", 1) if max(rates) >= 0.1 else ("min", 60) if max(rates) >= 0.002 else ("h", 3600)
    arrive, finish = (f"{number(value * seconds)}/{period}" for value in rates)
    return Evidence(
        f"Jobs arrive at {arrive} and finish at {finish}", "arrivals_per_second", rates[0], "per_second"
    )


def account_evidence(context: DiagnosisContext, backlog: Backlog) -> Evidence | None:
    account = context.slot_use[backlog.name].account
    return Evidence(account.text, "slots_needed", account.needed_slots) if account else None


def database_evidence(context: DiagnosisContext) -> Evidence | None:
    if context.database_time is None:
        return None
    held, seconds = context.database_time
    text = (
        f"A job holds its slot for {duration(held)}, and {duration(seconds)} of that goes to "
        "n8n's own database queries"
    )
    return Evidence(text, "database_seconds", seconds, "seconds")


def room_evidence(reading: SessionsReading) -> Evidence | None:
    limit = reading.tightest_limit
    if limit is None:
        return None
    return Evidence(
        f"{limit.used} of {limit.usable} usable connections are in use", "connections", limit.used
    )


def unready_evidence(context: DiagnosisContext) -> Evidence | None:
    probes = [probe for reading in context.recent(ProbesReading, 20) for probe in reading.probes]
    unready = sorted({probe.address for probe in probes if probe.alive and probe.ready is False})
    if not unready:
        return None
    return Evidence(
        f"{', '.join(unready)} is running but not ready, so it answers calls with HTTP 503",
        "not_ready",
        len(unready),
    )
