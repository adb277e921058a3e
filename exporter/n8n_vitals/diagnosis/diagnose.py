"""One tick: a pure function from what was seen to what it means."""

from n8n_vitals.diagnosis import figures, scaling, sources
from n8n_vitals.diagnosis.baselines import Baselines
from n8n_vitals.diagnosis.measures.backlog import GROWTH_SECONDS
from n8n_vitals.diagnosis.rules import RULES
from n8n_vitals.diagnosis.rules.base import CannotJudge
from n8n_vitals.diagnosis.scene import Scene
from n8n_vitals.diagnosis.state import State, Suspicion
from n8n_vitals.diagnosis.tracking import advance
from n8n_vitals.diagnosis.verdict import Verdict, decide
from n8n_vitals.diagnosis.window import Window
from n8n_vitals.model.report import Report, Status
from n8n_vitals.model.units import counted, duration


def diagnose(window: Window, baselines: Baselines, state: State, now: float) -> tuple[Report, State]:
    scene = Scene(window, baselines, state, now)
    suspicions: list[Suspicion] = []
    unjudged: dict[str, str] = {}
    for finding_id, rule in RULES.items():
        try:
            suspicions += list(rule(scene))
        except CannotJudge as reason:
            unjudged[finding_id] = str(reason)
    verdict = decide(scene, advance(state.tracks, suspicions, unjudged, scene.watched_seconds, now))

    collectors = sources.collector_states(scene)
    blind = sources.blindness(scene, collectors)
    doubt = blind or _too_soon(scene)
    status, summary = _status(scene, verdict, doubt)
    aims = {
        backlog.name: found
        for backlog in scene.backlogs
        if (not blind or verdict.bottleneck == "database") and (found := scaling.aim(scene, backlog, verdict))
    }
    flows = tuple(figures.flow(scene, backlog, verdict.findings) for backlog in scene.backlogs)
    shown = {finding.id for finding in verdict.findings}
    report = Report(
        status=status,
        bottleneck="unknown" if doubt and verdict.bottleneck == "none" else verdict.bottleneck,
        sampled_at=now,
        summary=summary,
        sources=sources.source_states(scene, collectors),
        collectors=collectors,
        findings=verdict.findings,
        unjudged={finding_id: reason for finding_id, reason in unjudged.items() if finding_id not in shown},
        n8n_version=scene.n8n_version,
        flows=flows,
        scales=tuple(scale for _, scale in aims.values()),
        budget=scene.budget,
        pools=figures.pools(scene, verdict.findings),
        headroom=figures.headroom(scene, flows),
        workflows=figures.workflow_loads(scene),
        growth=scene.growth,
        pruning_lag_seconds=figures.pruning_lag_seconds(scene),
    )
    return report, State(
        tracks=verdict.tracks,
        answered=sources.answered(scene),
        concurrency=state.concurrency
        | {b.name: b.concurrency.value for b in scene.backlogs if b.concurrency.origin == "observed"},
        usual_workers=state.usual_workers | _usual_workers(scene),
        aims=state.aims | {name: aim for name, (aim, _) in aims.items()},
    )


def _too_soon(scene: Scene) -> str | None:
    """Right after a start, a backlog may be a burst or an incident, and a suspicion may yet be confirmed."""
    for backlog in scene.backlogs:
        deeper = backlog.queue.waiting > backlog.series[0][1].waiting
        if backlog.oldest_seconds >= 5 and not backlog.covers(GROWTH_SECONDS if deeper else 14):
            return "Jobs are waiting, and it is too soon to tell whether they are a passing burst"
        if backlog.queue.workers == 0 and not backlog.covers(14) and scene.deployment.min_workers:
            return "No worker has been seen yet"
    return None


def _status(scene: Scene, verdict: Verdict, doubt: str | None) -> tuple[Status, str]:
    loud = [finding for finding in verdict.findings if finding.muted is None and finding.severity != "info"]
    if loud:
        return "critical" if any(f.severity == "critical" for f in loud) else "warning", loud[0].summary
    if doubt:
        return "unknown", doubt
    waiting = sum(backlog.queue.waiting for backlog in scene.backlogs)
    if scene.backlogged:
        oldest = duration(max(backlog.oldest_seconds for backlog in scene.backlogs))
        return (
            "ok",
            f"{counted(waiting, 'job is', 'jobs are')} waiting, the oldest for {oldest}, which is allowed",
        )
    return "ok", "n8n is keeping up"


def _usual_workers(scene: Scene) -> dict[str, int]:
    """It stands still during a backlog, so that a worker lost just before one is remembered."""
    return {
        backlog.name: most
        for backlog in scene.backlogs
        if (not backlog.queue.waiting or backlog.name not in scene.state.usual_workers)
        and (most := max(queue.workers or 0 for _, queue in backlog.last(120)))
    }
