"""A process that keeps dying, also when it is back too soon to be missed. A rolling deploy is not this."""

from collections.abc import Iterator
from dataclasses import dataclass

from n8n_vitals.diagnosis.baselines.restarts import GONE_SECONDS, ROLES, Stop, Suspect, connected
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    Detection,
    DiagnosisContext,
    FindingType,
    Trouble,
    need,
    present,
)
from n8n_vitals.model.report import OUTAGE_KEYS, Evidence, Finding, Severity
from n8n_vitals.model.units import counted, duration, percent

APART_SECONDS = 12.0
"""Stops that are closer than this have one cause, such as the loss of a machine, and count once."""

USUAL_RESTARTS = {600.0: 2, 3600.0: 5}
"""By stretch of time: how often deploys may replace each process. An autoscaler waits five minutes before it
removes a worker."""
USUAL_ROUNDS = 4
"""Of rolling restarts in a row. On 1.x, idle workers that crash in turn differ only by going on."""

FAILED_STARTS = 4
"""A main that stops this often, without once being steady, is as good as down."""

TIGHT_SECONDS = 900.0
"""With no more than this between its stops, a loop and the outages in it are one incident."""

_CUTS_OFF: frozenset[Trouble] = frozenset({"stall", "loss"})
_NAMES = {"main": "Main", "webhook": "A webhook process", "worker": "A worker"}


@dataclass(frozen=True, slots=True)
class Loop:
    role: str
    reason: str
    stops: list[Stop]
    times: list[float]
    """Of the stops that count."""

    @property
    def gap_seconds(self) -> float:
        return (self.times[-1] - self.times[0]) / (len(self.times) - 1)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need(context.executions if context.regular else context.fleet, "n8n's processes cannot be counted")
    for role in ROLES:
        stops = sorted((s for s in context.logs.restarts.stops if s.role == role), key=lambda s: s.at)
        loops = present(_crashes(role, stops), *(_restarts(context, role, stops, s) for s in USUAL_RESTARTS))
        if loop := next((loop for loop in loops if _goes_on(context, loop, stops[-1])), None):
            # It can stay open for hours, in which jobs may be lost for other reasons.
            leads_to = _CUTS_OFF if context.now - stops[-1].at < 2 * GONE_SECONDS else frozenset()
            yield Detection(
                _finding(context, loop),
                linger_seconds=0,
                last_bad_at=max(loop.times[-1], loop.stops[-1].back_at or 0.0),
                leads_to=leads_to,
            )


def _occasions(stops: list[Stop]) -> list[float]:
    times: list[float] = []
    for stop in stops:
        if not times or stop.at - times[-1] > APART_SECONDS:
            times.append(stop.at)
    return times


def _crashes(role: str, stops: list[Stop]) -> Loop | None:
    """Two within an hour, or three within the day that the log keeps."""
    crashes = [stop for stop in stops if stop.crashed]
    last_hour = [stop for stop in crashes if crashes[-1].at - stop.at <= 3600]
    for chosen, least in ((last_hour, 2), (crashes, 3)):
        if len(times := _occasions(chosen)) >= least:
            return Loop(role, "crashes", chosen, times)
    return None


def _restarts(context: DiagnosisContext, role: str, stops: list[Stop], seconds: float) -> Loop | None:
    """Where no source says how they ended, only their pattern tells them from a deploy."""
    stops = [stop for stop in stops if stop.back_at or stop is stops[-1]]
    recent = [stop for stop in stops if stops[-1].at - stop.at <= seconds]
    fleet, usual = context.fleet, USUAL_RESTARTS[seconds]
    # The last one may be away now.
    away = sum(stop.back_at is None for stop in recent)
    processes = max(1, (connected(fleet)[role] or 0) + away if fleet else 1)
    # With more stops than that, one process has had more than its share, in whatever order they stopped.
    if len(recent) <= (usual if processes == 1 else max(usual, USUAL_ROUNDS)) * processes:
        if role != "worker" or fleet is None or fleet.oldest_worker_seconds is None:
            return None
        # A rolling restart replaces each worker once while the oldest lives, and then that one too.
        recent = [stop for stop in recent if context.now - stop.at < fleet.oldest_worker_seconds]
        if len(recent) <= processes:
            return None
    times = _occasions(recent)
    return Loop(role, "restarts", recent, times) if len(times) > usual else None


def _goes_on(context: DiagnosisContext, loop: Loop, last: Stop) -> bool:
    was_open = context.open_finding(f"process_restarting:{loop.role}")
    has_stayed_away = last.back_at is None and context.now - last.at > GONE_SECONDS
    if has_stayed_away and (_is_down(context, loop) or not was_open):
        return False
    if was_open and loop.role == "main" and context.life.state in ("gone", "unready", "just_back"):
        return True
    return context.now - last.at <= GONE_SECONDS or context.now - loop.times[-1] <= max(
        120, 3 * loop.gap_seconds
    )


def _is_down(context: DiagnosisContext, loop: Loop) -> bool:
    return OUTAGE_KEYS.get(loop.role) in context.open_findings


def _severity(context: DiagnosisContext, loop: Loop) -> Severity:
    if all(stop.crashed is False for stop in loop.stops):
        return "info"
    harms = loop.role != "worker" or any(stop.execution_ids for stop in loop.stops)
    never_comes_up = loop.role == "main" and context.logs.life.stops >= FAILED_STARTS
    is_grave = never_comes_up or _is_down(context, loop) or (loop.reason == "crashes" and harms)
    return "critical" if is_grave and loop.gap_seconds <= TIGHT_SECONDS else "warning"


def _is_outage(context: DiagnosisContext, loop: Loop, severity: Severity) -> bool:
    """An open finding stays in the incident that it began in."""
    before = context.open_finding(f"process_restarting:{loop.role}")
    if before and before.severity != "info":
        return before.outage
    return loop.role in OUTAGE_KEYS and severity != "info" and loop.gap_seconds <= TIGHT_SECONDS


def _finding(context: DiagnosisContext, loop: Loop) -> Finding:
    crashed, count = loop.reason == "crashes", len(loop.times)
    suspect = context.logs.restarts.suspect(loop.stops) if crashed else None
    who = "n8n" if context.regular else _NAMES[loop.role]
    culprit = f", and {context.name_of(suspect.workflow_id)} is the likely cause" if suspect else ""
    lost = [execution_id for stop in loop.stops for execution_id in stop.execution_ids]
    severity = _severity(context, loop)
    return Finding(
        id="process_restarting",
        key=f"process_restarting:{loop.role}",
        reason=loop.reason,
        severity=severity,
        outage=_is_outage(context, loop, severity),
        confidence="high" if crashed else "medium",
        since=loop.times[0],
        summary=f"{who} has {'crashed' if crashed else 'restarted'} {count} times in "
        f"{duration(context.now - loop.times[0])}{culprit}",
        subject=context.subject(suspect.workflow_id if suspect else None, role=loop.role),
        evidence=present(
            Evidence(
                f"It stopped about every {duration(loop.gap_seconds)}, last "
                f"{duration(context.now - loop.times[-1])} ago",
                "stops",
                count,
            ),
            Evidence(_how_it_ended(loop), "crashes", sum(bool(stop.crashed) for stop in loop.stops)),
            _suspect_evidence(context, suspect, loop) if suspect else None,
            Evidence(
                f"{counted(len(lost), 'execution was', 'executions were')} cut off", "cut_off", len(lost)
            )
            if lost
            else None,
        ),
        do=present(
            "Read the exit code and the last log lines of the process that stopped. Exit code 137, or "
            '"JavaScript heap out of memory", means that it ran out of memory.',
            f"Make {context.name_of(suspect.workflow_id)} handle fewer or smaller items at a time, or "
            "unpublish it until you can."
            if suspect
            else None,
            "If a health check kills it, give that check a longer timeout. If a deploy kills it, give it "
            "longer to stop than N8N_GRACEFUL_SHUTDOWN_TIMEOUT.",
        ),
        avoid=(
            "Do not retry the failed executions yet. The same work could stop the process again.",
            "Do not add workers. That work would stop them too.",
        ),
        confirm=()
        if crashed
        else ("If someone is restarting it on purpose, nothing is wrong, and this ends by itself.",),
        execution_ids=tuple(lost[-20:]),
    )


def _how_it_ended(loop: Loop) -> str:
    sources = {source for stop in loop.stops if stop.crashed for source in stop.sources}
    if loop.reason == "restarts":
        orderly = all(stop.crashed is False for stop in loop.stops)
        return "Each time it shut down in good order" if orderly else "It is not known whether it crashed"
    if "registry" in sources:
        return "It did not remove itself from n8n's instance registry, as it does when it shuts down"
    return "It left jobs unfinished" if "locks" in sources else "n8n marked its executions as crashed"


def _suspect_evidence(context: DiagnosisContext, suspect: Suspect, loop: Loop) -> Evidence:
    text = (
        f"It was running {context.name_of(suspect.workflow_id)} at {suspect.crashes} of {len(loop.stops)} "
        f"crashes, and otherwise runs that workflow {percent(suspect.usual_ratio)} of the time"
    )
    return Evidence(text, "crashes_while_running", suspect.crashes)


FINDING = FindingType(
    id="process_restarting",
    when="Processes of one role crashed twice in an hour or three times in a day, or one process restarted "
    "three times in ten minutes, or each of them six times in an hour. It names a workflow that was running "
    "at the crashes more often than chance explains.",
    detect=detect,
    alert=alerts.PROCESS_UNSTABLE,
)
