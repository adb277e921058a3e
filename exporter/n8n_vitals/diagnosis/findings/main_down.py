"""Main is gone, or is there and too slow to answer. Its schedules, waits and webhooks then stop."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.restarts import GONE_SECONDS
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    need,
    need_executions,
)
from n8n_vitals.diagnosis.findings.main_unresponsive import unresponsive_mains
from n8n_vitals.model.readings.connections import ProbesReading
from n8n_vitals.model.report import Evidence, Finding

RESTART_SECONDS = 28.0
"""A main takes about 20 s to restart, and a deploy should not page."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    if slow := list(unresponsive_mains(context)):
        yield from slow
        return
    finding = _gone_in_regular_mode(context) if context.regular else _gone_from_redis(context)
    # While it keeps coming back, that is the finding, until it has stayed away for longer.
    restarting = context.open_finding("process_restarting:main")
    patience = GONE_SECONDS - 10 if restarting and restarting.severity != "info" else RESTART_SECONDS
    if finding:
        yield Detection(
            finding,
            confirm_seconds=patience,
            linger_seconds=4,
            trouble="absence",
            leads_to=frozenset({"loss", "silence"}),
        )


def _gone_from_redis(context: DiagnosisContext) -> Finding | None:
    fleet = need(context.fleet if context.queues else None, "n8n's processes cannot be counted")
    if need(fleet.mains, "Mains cannot be counted: check N8N_REDIS_KEY_PREFIX"):
        return None
    also = "" if fleet.webhooks else ", and nothing takes webhook calls"
    return _finding(
        f"No main is connected, so schedules, waits and pruning have stopped{also}",
        "No main process is subscribed to n8n's channel in Redis",
        "Do not add workers for this. They do none of main's work.",
    )


def _gone_in_regular_mode(context: DiagnosisContext) -> Finding | None:
    if context.deployment.database_type != "sqlite":
        # On PostgreSQL, `n8n_disconnected` reports an n8n that has no sessions.
        need(context.probes, "In regular mode, whether n8n answers is known only with VITALS_N8N_URLS")
        return None
    running, seen = need_executions(context).n8n_running, "No process has n8n's SQLite file open"
    # A URL that never answered may just be wrong.
    answered = any(probe.alive for r in context.recent(ProbesReading, 300) for probe in r.probes)
    if running is None and context.probes and (answered or context.open_finding("main_down")):
        running, seen = any(probe.alive for probe in context.probes.probes), "Its health URL does not answer"
    if running is None:
        raise CannotJudge("This SQLite file does not show whether n8n is running: check VITALS_N8N_URLS")
    if running:
        return None
    return _finding(
        "n8n is not running: webhooks, schedules and waits have stopped",
        seen,
        "Do not delete the -wal or -journal file: n8n needs it to repair its database.",
    )


def _finding(summary: str, seen: str, avoid: str) -> Finding:
    return Finding(
        id="main_down",
        reason="absent",
        severity="critical",
        summary=summary,
        evidence=(Evidence(seen, "mains", 0),),
        do=(
            "Start n8n's main process, and read its log to see why it stopped.",
            "Run by hand the scheduled workflows that it missed, if they matter.",
        ),
        avoid=(avoid,),
        commands=("n8n start",),
    )


FINDING = FindingType(
    id="main_down",
    when="No main has been connected for about 30 s, or on SQLite n8n has not been running for that long. "
    "With `VITALS_N8N_URLS`, also when main's event loop has lagged by 0.5 s for most of 30 s.",
    detect=detect,
    alert=alerts.MAIN_NOT_WORKING,
)
