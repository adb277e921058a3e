"""One tick: a pure function from what was seen to what it means."""

from n8n_vitals.diagnosis import figures, scaling, sources
from n8n_vitals.diagnosis.bugs import log_bug
from n8n_vitals.diagnosis.causes import Verdict, decide
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.backlog import RATE_SECONDS
from n8n_vitals.diagnosis.findings import FINDINGS
from n8n_vitals.diagnosis.findings.base import CannotJudge, NotApplicable
from n8n_vitals.diagnosis.state import Detection, State
from n8n_vitals.diagnosis.tracking import advance
from n8n_vitals.diagnosis.worker_advice import with_worker_advice
from n8n_vitals.model.report import Report, Status
from n8n_vitals.model.units import counted, duration


def diagnose(context: DiagnosisContext) -> tuple[Report, State]:
    state, now = context.state, context.now
    detections: list[Detection] = []
    unjudged: dict[str, str] = {}
    for finding_id, kind in FINDINGS.items():
        try:
            detections += list(kind.detect(context))
        except NotApplicable:
            continue
        except CannotJudge as reason:
            unjudged[finding_id] = str(reason)
        except Exception as error:
            log_bug(f"The check for {finding_id} failed", error)
            unjudged[finding_id] = "This check failed because of a bug in n8n-vitals; its log has the details"
    verdict = decide(context, advance(context, detections, unjudged))

    collectors = sources.collector_states(context)
    blind = sources.blindness(context, collectors)
    doubt = blind or _too_soon(context)
    status, summary = _status(context, verdict, doubt)
    aims = {
        backlog.name: found
        for backlog in context.backlogs
        if (not blind or verdict.bottleneck == "database")
        and (found := scaling.aim(context, backlog, verdict))
    }
    flows = tuple(figures.flow(context, backlog, verdict.findings) for backlog in context.backlogs)
    scales = {name: scale for name, (_, scale) in aims.items()}
    findings = tuple(with_worker_advice(context, finding, scales) for finding in verdict.findings)
    shown = {finding.id for finding in verdict.findings}
    report = Report(
        status=status,
        bottleneck="unknown" if doubt and verdict.bottleneck == "none" else verdict.bottleneck,
        sampled_at=now,
        summary=summary,
        sources=sources.source_states(context, collectors),
        collectors=collectors,
        findings=findings,
        unjudged={finding_id: reason for finding_id, reason in unjudged.items() if finding_id not in shown},
        n8n_version=context.n8n_version,
        flows=flows,
        scales=tuple(scales.values()),
        budget=context.budget,
        pools=figures.pools(context, verdict.findings),
        headroom=figures.headroom(context, flows),
        workflows=figures.workflow_loads(context),
        growth=context.growth,
        pruning_lag_seconds=figures.pruning_lag_seconds(context),
        slot_accounts=tuple(use.account for use in context.slot_use.values() if use.account),
        recovered_at={
            key: t.ended_at for key, t in state.tracks.items() if t.open and key not in verdict.tracks
        },
    )
    return report, State(
        tracks=verdict.tracks,
        answered=sources.answered(context),
        concurrency=state.concurrency
        | {b.name: b.concurrency.value for b in context.backlogs if b.concurrency.origin == "observed"},
        usual_workers=state.usual_workers
        | {b.name: b.log.workers_before for b in context.backlogs if b.log.workers_before},
        aims=state.aims | {name: aim for name, (aim, _) in aims.items()},
        blocked=next(((s.change.since, now) for s in context.slowdowns if s.blocks), state.blocked),
    )


def _too_soon(context: DiagnosisContext) -> str | None:
    """Right after a start, a backlog may be a burst or an incident, and a detection may yet be confirmed."""
    for backlog in context.backlogs:
        deeper = backlog.queue.waiting > backlog.series[0][1].waiting
        if backlog.oldest_seconds >= 5 and not backlog.covers(RATE_SECONDS if deeper else 14):
            return "Jobs are waiting, and it is too soon to tell whether they are a passing burst"
        if backlog.queue.workers == 0 and not backlog.covers(14) and context.deployment.min_workers:
            return "No worker has been seen yet"
    return None


def _status(context: DiagnosisContext, verdict: Verdict, doubt: str | None) -> tuple[Status, str]:
    loud = [finding for finding in verdict.findings if finding.muted is None and finding.severity != "info"]
    if loud:
        return "critical" if any(f.severity == "critical" for f in loud) else "warning", loud[0].summary
    if doubt:
        return "unknown", doubt
    waiting = sum(backlog.queue.waiting for backlog in context.backlogs)
    if context.backlogged:
        oldest = duration(max(backlog.oldest_seconds for backlog in context.backlogs))
        return (
            "ok",
            f"{counted(waiting, 'job is', 'jobs are')} waiting, the oldest for {oldest}, which is allowed",
        )
    return "ok", "n8n is keeping up"
