"""Main is gone, or is there and too slow to answer. Its schedules, waits and webhooks then stop."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.restarts import GONE_SECONDS
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import CannotJudge, Detection, DiagnosisContext, FindingType, present
from n8n_vitals.diagnosis.findings.main_unresponsive import unresponsive_mains
from n8n_vitals.diagnosis.readings.probes import SPAN_SECONDS
from n8n_vitals.model.report import Evidence, Finding

RESTART_SECONDS = 28.0
"""A main takes about 20 s to restart, and a deploy should not page."""
PATIENT_SECONDS = GONE_SECONDS - 10
"""For a main that is there and may be starting, or of which it is already reported that it keeps stopping."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    life, outage = context.life, context.open_in_incident("main_down")
    if life.state != "gone" and (slow := list(unresponsive_mains(context))):
        yield from slow
        return
    was_slow = any(finding.reason == "unresponsive" for finding in outage)
    if was_slow and life.state == "up" and context.watched_seconds < context.paced(SPAN_SECONDS):
        raise CannotJudge("It is too soon to tell whether main still answers slowly")
    # Only a sign of life ends it.
    goes_on = context.open_finding("main_down") is not None
    if life.state == "unreadable" or (life.state == "unknown" and not goes_on):
        raise CannotJudge(life.doubt)
    if life.state == "up" or (life.state == "just_back" and not goes_on):
        return
    restarting = context.open_finding("process_restarting:main")
    if any(finding.id != "process_restarting" for finding in outage):
        patience = 0.0
    elif life.state != "gone" or (restarting and restarting.severity != "info"):
        patience = PATIENT_SECONDS
    else:
        patience = RESTART_SECONDS
    yield Detection(
        _finding(context),
        confirm_seconds=patience,
        linger_seconds=0,
        last_bad_at=context.logs.life.ready_at,
        trouble="absence",
        leads_to=frozenset({"loss", "silence"}),
    )


def _finding(context: DiagnosisContext) -> Finding:
    life, is_gone = context.life, context.life.state == "gone"
    if not context.regular:
        avoid = "Do not add workers for this. They do none of main's work."
    elif context.deployment.database_type == "sqlite":
        avoid = "Do not delete the -wal or -journal file: n8n needs it to repair its database."
    else:
        avoid = "Do not raise the pool size. n8n is not short of connections."
    return Finding(
        id="main_down",
        reason="absent",
        severity="critical",
        confidence="high" if is_gone else "medium",
        summary=_summary(context),
        evidence=(Evidence(life.doubt or "Its process is there again", "mains", 0 if is_gone else None),),
        do=present(
            "Start n8n's main process, and read its log to see why it stopped."
            if is_gone
            else "Read the log of n8n's main process. If it is migrating its database, let it finish.",
            "If it is running, check its network path and its password to PostgreSQL."
            if is_gone and context.regular and context.sessions
            else None,
            "Run by hand the missed schedules that matter, unless n8n makes them up when main is back.",
        ),
        avoid=(avoid,),
    )


def _summary(context: DiagnosisContext) -> str:
    who = "n8n" if context.regular else "Main"
    match context.life.state:
        case "just_back":
            return f"{who} has started again, and it is too soon to say that it works"
        case "unready":
            return f"{who} has a process, but is not ready for work"
        case "unknown":
            return f"{who} stopped, and nothing shows yet that it works again"
    if not context.regular:
        also = "" if context.fleet and context.fleet.webhooks else ", and nothing takes webhook calls"
        return f"No main is connected, so schedules, waits and pruning have stopped{also}"
    or_else = ", or cannot reach PostgreSQL" if context.sessions else ""
    return f"n8n is not running{or_else}: webhooks, schedules and waits have stopped"


FINDING = FindingType(
    id="main_down",
    when="Main, which in regular mode is all of n8n, has been gone for about 30 s, or is not ready 80 s "
    "after it stopped. It closes once main is ready. With `VITALS_N8N_URLS`, also when main has answered "
    "slowly for most of 30 s.",
    detect=detect,
    alert=alerts.MAIN_NOT_WORKING,
)
