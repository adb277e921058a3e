"""Incidents: past findings on a timeline beside what changed, and each one as the dashboard showed it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from flask import Blueprint, abort, render_template, url_for

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.history import Change, Incident
from n8n_vitals.model.readings.executions import Execution, ExecutionsReading
from n8n_vitals.model.readings.queue import QueueReading
from n8n_vitals.model.report import Finding, Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.silenced import mute_of
from n8n_vitals_dashboard import words
from n8n_vitals_dashboard.charts import (
    MAX_POINTS,
    Chart,
    Json,
    Key,
    Plotter,
    label,
    layout,
    milliseconds,
    time_axis,
)
from n8n_vitals_dashboard.context import RANGES, Moment, link, look, source
from n8n_vitals_dashboard.pages import now, queue, slot_account, throughput
from n8n_vitals_dashboard.pages.totals import workflow_names
from n8n_vitals_dashboard.paging import page_of
from n8n_vitals_dashboard.report_text import incident_markdown

routes = Blueprint("incidents", __name__)

MOST_SHOWN = 100
LEAD_IN_SECONDS = 300
ROW_PIXELS = 40

BARS = {
    "critical": (Key("Critical", "red", "thick"), 12),
    "warning": (Key("Warning", "orange", "medium"), 7),
    "quiet": (Key("Advice or muted", "grey"), 3),
}
CHANGE = Key("Change", "blue", "diamond")


@routes.get("/incidents")
def page() -> str:
    moment = look("7d")
    history = source().history
    incidents = history.incidents_as_of(moment.start, moment.end, MOST_SHOWN + 1)
    changes = history.changes(moment.start, moment.end, MOST_SHOWN + 1)
    return render_template(
        "incidents.html",
        incidents=incidents[:MOST_SHOWN],
        changes=changes[:MOST_SHOWN],
        silenced={one.id for one in incidents if not moment.is_past and _silence_now(one)},
        most_shown=MOST_SHOWN,
        more_incidents=len(incidents) > MOST_SHOWN,
        more_changes=len(changes) > MOST_SHOWN,
        timeline=timeline(moment, incidents[:MOST_SHOWN], changes[:MOST_SHOWN]),
        depth=queue.depth(Plotter(moment, "waiting")),
    )


@routes.get("/incidents/<incident_id>")
def one(incident_id: str) -> str:
    history = source().history
    incident = history.incident(incident_id)
    if incident is None:
        abort(404, "History holds no such incident. It may be older than history is kept.")
    then = history.at(incident.peak_at)
    key = incident.finding.key
    if then is None or not any(finding.key == key for finding in then.report.findings):
        then = _finding_only(incident)
    findings = (_as_at_its_worst(f, incident) if f.key == key else f for f in then.report.findings)
    then = replace(then, report=replace(then.report, findings=tuple(findings)))
    lasted = incident.peak_at - incident.started_at + LEAD_IN_SECONDS
    moment = look(next((name for name, seconds in RANGES.items() if seconds >= lasted), "14d"), then)
    # Its charts run on to its end, to show how it was resolved.
    end = min(source().now(), (incident.ended_at or incident.last_seen_at) + LEAD_IN_SECONDS)
    whole = replace(moment, until=max(moment.end, end))
    own = next(finding for finding in then.report.findings if finding.key == key)
    # A replay can be stopped before the end of an incident.
    made = tuple(experiment for experiment in incident.experiments if experiment.at <= source().now())
    incident = replace(incident, experiments=made)
    about_it = {
        "lead": own,
        "experiments": made,
        "report_text": incident_markdown(incident, then.report, own),
        "permalink": url_for(".one", incident_id=incident.id),
    }
    affected = _affected(incident, then)
    is_about_slots = incident.levers or own.bottleneck or own.id == "backlog_growing"
    return render_template(
        "incident.html",
        **now.overview(whole) | about_it,
        incident=incident,
        curve=_curve(incident, then.report) if is_about_slots else None,
        silence=_silence_now(incident),
        bars=slot_account.bars(then),
        affected=affected,
        affected_page=page_of([run for run in affected if run.workflow_id]),
        names=workflow_names(then),
    )


def _as_at_its_worst(finding: Finding, incident: Incident) -> Finding:
    """A finding that was recovering no longer says what had happened. And the onset may have been estimated
    again since, while the page gives only one."""
    is_milder = finding.recovering or finding.severity != incident.finding.severity
    return replace(incident.finding if is_milder else finding, since=incident.started_at)


def _silence_now(incident: Incident) -> Mute | None:
    """The page shows its worst moment, which is usually before anyone silenced it."""
    latest = source().latest().snapshot
    same = (finding for finding in latest.report.findings if finding.key == incident.finding.key)
    return mute_of(finding, latest) if incident.ended_at is None and (finding := next(same, None)) else None


def _curve(incident: Incident, report: Report) -> Chart:
    """From a little before the incident, which shows the part of the curve below the knee."""
    start, end = incident.started_at - LEAD_IN_SECONDS, incident.last_seen_at
    points = throughput.smoothed(source().history.series(throughput.SERIES, start, end, MAX_POINTS))
    latest = points.pop() if points else None
    name = "Latest" if incident.ended_at is None else "At its end"
    return throughput.chart(points, latest, name, throughput.knee_of(incident.levers, report.flows))


def _finding_only(incident: Incident) -> Snapshot:
    """What can still be shown when the report has been thinned out of history: the finding itself."""
    finding, latest = incident.finding, source().latest().snapshot
    status = finding.severity if finding.severity != "info" and finding.muted is None else "unknown"
    summary = finding.summary if status != "unknown" else "The rest of this report is no longer in history"
    report = Report(status, finding.bottleneck or "unknown", incident.peak_at, summary, findings=(finding,))
    return Snapshot(report, latest.deployment, workflows=latest.workflows)


def _affected(incident: Incident, then: Snapshot) -> list[Execution]:
    """With as much as history still knows of each; of some, that is only the id."""
    known: dict[int, Execution] = {}
    if queues := then.reading(QueueReading):
        for job in (job for one in queues.queues for job in (*one.waiting_jobs, *one.active_jobs)):
            if job.execution_id:
                known[job.execution_id] = Execution(job.execution_id, job.workflow_id or "")
    if executions := then.reading(ExecutionsReading):
        known |= {run.id: run for run in (*executions.open, *executions.finished)}
    if workflow_id := incident.finding.subject.get("workflow_id"):
        end = incident.last_seen_at + LEAD_IN_SECONDS
        runs = source().history.workflow_runs(workflow_id, incident.started_at - LEAD_IN_SECONDS, end)
        known |= {run.id: run for run in (*(trace.execution for trace in runs.traces), *runs.executions)}
    return [known.get(id) or Execution(id) for id in sorted(incident.finding.execution_ids)]


def timeline(moment: Moment, incidents: Sequence[Incident], changes: Sequence[Change]) -> Chart:
    rows = defaultdict[str, list[Incident]](list)
    for incident in sorted(incidents, key=lambda incident: incident.started_at):
        rows[FINDING_TITLES.get(incident.finding.id, incident.finding.id)].append(incident)
    names = [*rows, *["What changed"] * bool(changes)]
    if not names:
        return Chart("timeline", "What happened when?")
    data = [_bar(moment, incident, row) for row, group in enumerate(rows.values()) for incident in group]
    if changes:
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": [milliseconds(change.at) for change in changes],
                "y": [len(rows)] * len(changes),
                "cliponaxis": False,
                "hovertext": [label(change.text) for change in changes],
                "hoverinfo": "text",
                "marker": {"color": f"var(--{CHANGE.colour})", "symbol": CHANGE.dash, "size": 9},
            }
        )
    captions = [
        {"text": label(name), "xref": "paper", "x": 0, "y": row, "xanchor": "left", "yshift": 16}
        | {"showarrow": False, "font": {"size": 12, "color": "var(--text)"}}
        for row, name in enumerate(names)
    ]
    yaxis = {"range": [len(names) - 0.6, -0.7], "showticklabels": False, "dtick": 1}
    frame = layout(time_axis(moment.start, moment.end), yaxis, annotations=captions, hovermode="closest")
    keys = (*(key for key, _ in BARS.values()), CHANGE)
    height = ROW_PIXELS * len(names) + 56
    return Chart(
        "timeline", "What happened when?", keys=keys, figure={"data": data, "layout": frame}, height=height
    )


def _bar(moment: Moment, incident: Incident, row: int) -> Json:
    key, width = BARS[incident.finding.severity if words.is_loud(incident.finding) else "quiet"]
    start, end = max(incident.started_at, moment.start), min(incident.ended_at or moment.end, moment.end)
    steps = 12  # Plotly hovers and clicks on points, not on the line between them.
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "x": [milliseconds(start + (end - start) * step / steps) for step in range(steps + 1)],
        "y": [row] * (steps + 1),
        "line": {"color": f"var(--{key.colour})", "width": width},
        "marker": {"size": width, "line": {"width": 0}},
        "hovertext": label(incident.finding.summary),
        "hoverinfo": "text",
        "meta": {"href": link(".one", incident_id=incident.id, range=None)},
    }
