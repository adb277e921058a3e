"""What the Incidents, Workflows and Setup pages show, as JSON. docs/http.md lists the keys."""

from dataclasses import asdict, replace
from typing import Any

from flask import Blueprint, Response, abort, jsonify, request

from n8n_vitals.model.history import Change, Incident
from n8n_vitals.model.times import TIME_FORMS, parse_time
from n8n_vitals.outputs.status import experiment_json, finding_json, iso, lever_json
from n8n_vitals.outputs.triggers import by_state
from n8n_vitals_dashboard.context import Moment, look, source
from n8n_vitals_dashboard.pages import setup, workflows
from n8n_vitals_dashboard.pages.incidents import MOST_SHOWN
from n8n_vitals_dashboard.pages.now import CHANGES_SECONDS
from n8n_vitals_dashboard.pages.totals import Row, workflow_rows
from n8n_vitals_dashboard.paging import page_of
from n8n_vitals_dashboard.search import asked_search

routes = Blueprint("api_pages", __name__, url_prefix="/api/v1")

NEVER_SEEN = (
    "How many webhook calls n8n refused, unless its webhook metrics are read.",
    "The content of items, prompts and error texts, and so whether a run's results are right.",
    "Which service a Code node calls.",
    "A service that has been slow for as long as there is data, or a limit that was never reached.",
)


def _start(moment: Moment) -> float:
    if not (since := request.args.get("since")):
        return moment.start
    if (asked := parse_time(since, source().now())) is None:
        abort(400, f"since should be {TIME_FORMS}.")
    return min(max(asked, moment.history_start), moment.end)


@routes.get("/incidents")
def incidents() -> Response:
    start = _start(moment := look("7d"))
    found = source().history.incidents_as_of(start, moment.end, MOST_SHOWN + 1)
    return jsonify(
        start=iso(start),
        end=iso(moment.end),
        has_more=len(found) > MOST_SHOWN,
        incidents=[_incident(it) for it in found[:MOST_SHOWN]],
    )


@routes.get("/incidents/<incident_id>")
def incident(incident_id: str) -> Response:
    history, now = source().history, source().now()
    if (found := history.incident(incident_id)) is None:
        abort(404, "History holds no such incident. It may be older than history is kept.")
    began, (first_at, _) = found.started_at, history.span() or (now, now)
    since = min(max(began - CHANGES_SECONDS, first_at), began)
    during = history.changes(began, found.ended_at or now, MOST_SHOWN)
    return jsonify(
        _incident(found)
        | {
            "finding": finding_json(replace(found.finding, since=began), request.script_root),
            "levers": list(map(lever_json, found.levers)),
            "experiments": [experiment_json(it) for it in found.experiments if it.at <= now],
            "changes_since": iso(since),
            "changes_before": list(map(_change, history.changes(since, began, MOST_SHOWN))),
            "changes_during": [_change(it) for it in during if it.at > began],
        }
    )


def _incident(incident: Incident) -> dict[str, Any]:
    finding, ended_at = incident.finding, incident.ended_at
    return {
        "id": incident.id,
        "key": finding.key or finding.id,
        "severity": finding.severity,
        "summary": finding.summary,
        "muted": finding.muted,
        "started_at": iso(incident.started_at),
        "ended_at": None if ended_at is None else iso(ended_at),
    }


@routes.get("/changes")
def changes() -> Response:
    start = _start(moment := look("7d"))
    found = source().history.changes(start, moment.end, MOST_SHOWN + 1)
    listed = list(map(_change, found[:MOST_SHOWN]))
    return jsonify(start=iso(start), end=iso(moment.end), has_more=len(found) > MOST_SHOWN, changes=listed)


def _change(change: Change) -> dict[str, Any]:
    return asdict(change) | {"at": iso(change.at)}


@routes.get("/workflows")
def workflow_list() -> Response:
    search, moment = asked_search(), look(reaches_back=True)
    totals = source().history.workflow_totals(start := _start(moment), moment.end)
    rows = [row for row in workflow_rows(moment, totals) if search.finds(row.id, row.name)]
    page = page_of(workflows.sorted_rows(rows, request.args.get("sort", "-slot_time")))
    return jsonify(
        start=iso(totals.start),
        end=iso(totals.end),
        counted_seconds=round(totals.observed_seconds, 3),
        workflow_count=page.total,
        page=page.number,
        pages=page.last_number,
        workflows=[_workflow(row, start, moment.end) for row in page.rows],
    )


def _workflow(row: Row, start: float, end: float) -> dict[str, Any]:
    figures = ("runs", "failed", "per_second", "slot_share", "mean_wait_seconds", "mean_run_seconds")
    history = source().history
    slowest = history.run_log.notable_runs(row.id, start, end).slowest
    return {name: getattr(row, name) for name in ("id", "name", *figures, "stored_bytes")} | {
        "counts_are_exact": row.known.has_counts,
        "usual_seconds": history.usual(row.id, end).seconds,
        "hides_errors": bool(row.hidden_errors),
        "last_success_at": iso(row.last_success_at) if row.last_success_at else None,
        "slowest_execution_ids": [run.id for run in slowest],
    }


@routes.get("/blind-spots")
def blind_spots() -> Response:
    moment = look()
    snapshot, triggers, known = moment.snapshot, moment.report.triggers, moment.snapshot.workflows.workflows
    return jsonify(
        sampled_at=iso(moment.report.sampled_at),
        sources=[
            {"source": name, "part": part.title, "gives": part.gives, "state": part.state}
            | {"error": part.error, "gaps": [asdict(gap) for gap in part.gaps]}
            for name, parts in setup.source_parts(snapshot).items()
            for part in parts
            if part.state != "working"
        ],
        unjudged=moment.report.unjudged,
        unjudged_triggers=by_state(triggers.counts)["unjudged"] if triggers else None,
        unread_workflows=triggers.unread_workflows if triggers else None,
        unsaved_workflows=sum(not snapshot.saves_successes(it) for it in known) if known else None,
        assumed=[
            {"name": fact.name, "value": fact.value if fact.origin else None, "setting": fact.setting}
            for fact in setup.facts(snapshot)
            if fact.origin in ("assumed", None)
        ],
        history_error=source().latest().history.message,
        never_seen=NEVER_SEEN,
    )
