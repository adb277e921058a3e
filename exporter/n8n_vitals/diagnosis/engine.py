"""One tick: a pure function from what was seen to what it means."""

from dataclasses import dataclass, field, replace

from n8n_vitals.diagnosis import figures
from n8n_vitals.diagnosis.bugs import log_bug
from n8n_vitals.diagnosis.evidence import experiments, triggers
from n8n_vitals.diagnosis.evidence.backlog import RATE_SECONDS
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import CannotJudge, Detection, DiagnosisContext, Doubt, NotApplicable
from n8n_vitals.diagnosis.readings import sources
from n8n_vitals.diagnosis.verdict import lever, scaling
from n8n_vitals.diagnosis.verdict.causes import explain
from n8n_vitals.diagnosis.verdict.lifecycle import Track, advance
from n8n_vitals.diagnosis.verdict.listing import shown_findings
from n8n_vitals.diagnosis.verdict.mutes import mute_of
from n8n_vitals.diagnosis.verdict.worker_advice import with_worker_advice
from n8n_vitals.model.one_process import for_one_process
from n8n_vitals.model.report import Bottleneck, Experiment, Finding, Report, Scale
from n8n_vitals.model.silences import silenced_summary
from n8n_vitals.model.units import counted, duration

DOUBT_SECONDS = 30.0
BUG = "This check failed because of a bug in n8n-vitals; its log has the details"


@dataclass(frozen=True, slots=True)
class State:
    """What one verdict hands to the next. It is stored, so a new field needs a default."""

    tracks: dict[str, Track] = field(default_factory=dict)
    """By finding key."""
    decisions: dict[str, lever.Decision] = field(default_factory=dict)
    aims: dict[str, scaling.Aim] = field(default_factory=dict)
    """Both by queue."""
    doubt: tuple[str, float] | None = None
    """A sign of trouble that no check could settle, and when it was last seen."""


def diagnose(context: DiagnosisContext, state: State) -> tuple[Report, State]:
    context.detected = state.tracks
    context.open_findings = {
        key: replace(track.finding, bottleneck=track.detection.holds)
        for key, track in state.tracks.items()
        if track.is_shown or track.phase == "listed"
    }
    detections, unjudged, doubts = _detect(context)
    tracks = explain(context, advance(context, state.tracks, detections, unjudged))
    decisions = {
        b.name: lever.decide(context, b, tracks.values(), state.decisions.get(b.name))
        for b in context.backlogs
    }
    tracks = {key: track for key, track in tracks.items() if _agrees_with(decisions, track.finding)}
    findings = shown_findings(context, tracks)

    collectors = sources.collector_states(context)
    blind = sources.blindness(context, collectors)
    sign = (doubts[0], context.now) if doubts else state.doubt
    sign = sign if sign and abs(context.now - sign[1]) <= context.paced(DOUBT_SECONDS) else None
    needed = next((why for id, why in unjudged.items() if not FINDINGS[id].ok_without), None)
    shown = {finding.id for finding in findings}
    is_reported = any(finding.incident_key == "main_down" and not finding.muted for finding in findings)
    absent = None if is_reported else context.life.doubt
    doubt = blind or (sign and sign[0]) or absent or needed or _too_soon(context)
    held = findings[0].bottleneck if findings else None
    is_unexplained = doubt or any(finding.id == "backlog_growing" for finding in findings)
    bottleneck: Bottleneck = held or ("unknown" if is_unexplained else "none")
    aims = {
        b.name: found
        for b in context.backlogs
        if held != "unknown"
        and (held == "database" or not (blind or context.database_is_busy))
        and (found := scaling.aim(context, b, decisions[b.name], state.aims.get(b.name)))
    }
    scales = {name: scale for name, (_, scale) in aims.items()}
    findings = _advised(context, findings, decisions, scales)
    flows = tuple(figures.flow(context, backlog, findings) for backlog in context.backlogs)
    report = Report(
        status="unknown",
        in_doubt=bool(doubt or context.life.doubt),
        bottleneck=bottleneck,
        sampled_at=context.now,
        sources=sources.source_states(context, collectors),
        collectors=collectors,
        findings=findings,
        unjudged={finding_id: reason for finding_id, reason in unjudged.items() if finding_id not in shown},
        n8n_version=context.n8n_version,
        flows=flows,
        scales=tuple(scales.values()),
        budget=context.budget,
        pools=figures.pools(context, findings),
        headroom=figures.headroom(context, flows),
        workflows=figures.workflow_loads(context),
        growth=context.growth,
        table_growth=context.table_growth,
        data_table_room=context.data_table_room,
        pruning_lag_seconds=figures.pruning_lag_seconds(context),
        slot_accounts=tuple(use.account for use in context.slot_use.values() if use.account),
        recovered_at={key: t.ended_at for key, t in state.tracks.items() if t.is_shown and key not in tracks},
        levers=tuple(
            lever.as_reported(context, b, decisions[b.name])
            for b in context.backlogs
            if b.present or context.slot_use[b.name].is_tight
        ),
        triggers=triggers.summarise(context, context.triggers),
        service_limits=tuple(context.notes.limits.values()),
        experiments=_experiments(
            context, [t for t in (*tracks.values(), *state.tracks.values()) if t.is_shown]
        ),
    )
    kept_aims = state.aims | {name: aim for name, (aim, _) in aims.items()}
    return _with_status(context, report, doubt, tracks), State(tracks, decisions, kept_aims, sign)


def _detect(context: DiagnosisContext) -> tuple[dict[str, Detection], dict[str, str], list[str]]:
    """The detections by key, why checks could not judge by finding id, and the reasons that forbid `ok`."""
    detections: dict[str, Detection] = {}
    unjudged, doubts = {}, []
    for finding_id, kind in FINDINGS.items():
        try:
            for detection in kind.detect(context):
                key = detection.finding.key or finding_id
                if key in detections:
                    raise ValueError(f"Two detections of {finding_id} have one key")
                detections[key] = replace(detection, finding=replace(detection.finding, key=key))
        except NotApplicable:
            continue
        except CannotJudge as reason:
            unjudged[finding_id] = str(reason)
            doubts += [str(reason)] * isinstance(reason, Doubt)
        except Exception as error:
            log_bug(f"The check for {finding_id} failed", error)
            unjudged[finding_id] = BUG
            doubts.append(f"The check for {finding_id} failed because of a bug in n8n-vitals")
    return detections, unjudged, doubts


def _agrees_with(decisions: dict[str, lever.Decision], finding: Finding) -> bool:
    """Full slots are a finding only where the lever blames their number."""
    decision = decisions.get(finding.subject.get("queue", ""))
    return FINDINGS[finding.id].short_of != "slots" or decision is None or decision.blames_slots


def _advised(
    context: DiagnosisContext,
    findings: tuple[Finding, ...],
    decisions: dict[str, lever.Decision],
    scales: dict[str, Scale],
) -> tuple[Finding, ...]:
    advised = list(findings)
    for backlog in context.backlogs:
        for index, finding in enumerate(advised):
            is_about_it = (
                finding.bottleneck or FINDINGS[finding.id].short_of or finding.id == "backlog_growing"
            )
            if is_about_it and finding.subject.get("queue", backlog.name) == backlog.name:
                advised[index] = with_worker_advice(
                    context, finding, backlog, decisions[backlog.name], scales.get(backlog.name)
                )
                break
    if context.regular:
        advised = [replace(finding, avoid=for_one_process(finding.avoid)) for finding in advised]
    return tuple(advised)


def _experiments(context: DiagnosisContext, shown: list[Track]) -> tuple[Experiment, ...]:
    """Those that were made during an incident that is open, or that has just closed."""
    began = [track.since for track in shown if track.finding.severity != "info"]
    made = (done for done in context.notes.interventions if began and done.at > min(began))
    return tuple(experiments.described(context, done) for done in made)


def _too_soon(context: DiagnosisContext) -> str | None:
    """Right after a start, a backlog may be a burst or an incident, and a detection may yet be confirmed."""
    for backlog in context.backlogs:
        deeper = backlog.queue.waiting > backlog.series[0][1].waiting
        if backlog.oldest_seconds >= 5 and not backlog.covers(RATE_SECONDS if deeper else 14):
            return "Jobs are waiting, and it is too soon to tell whether they are a passing burst"
        if backlog.queue.workers == 0 and not backlog.covers(14) and context.deployment.min_workers:
            return "No worker has been seen yet"
    return None


def _with_status(
    context: DiagnosisContext, report: Report, doubt: str | None, tracks: dict[str, Track]
) -> Report:
    if report.lead:
        return replace(
            report,
            status="critical" if report.lead.severity == "critical" else "warning",
            summary=report.lead.summary,
        )
    if doubt:
        return replace(report, status="unknown", summary=doubt)
    summary = "n8n is keeping up"
    mutes = (
        (finding, mute_of(context, finding)) for finding in report.findings if finding.severity != "info"
    )
    # A mute in the policy file is meant to be forgotten, unless jobs wait behind it.
    if silenced := next(
        (f for f, mute in mutes if mute and (mute.since is not None or context.backlogged)), None
    ):
        summary = silenced_summary(silenced)
    elif context.backlogged:
        waiting = counted(sum(backlog.queue.waiting for backlog in context.backlogs), "job is", "jobs are")
        oldest = duration(max(backlog.oldest_seconds for backlog in context.backlogs))
        summary = f"{waiting} waiting, the oldest for {oldest}, which is allowed"
    else:
        unseen = {key for key, track in tracks.items() if track.detection.is_blind_spot}
        summary = ". ".join(
            (summary, *(f.summary for f in report.findings if f.key in unseen and not f.muted))
        )
    return replace(report, status="ok", summary=summary)
