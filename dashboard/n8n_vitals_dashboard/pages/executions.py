"""One execution: why it took as long as it did."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from flask import Blueprint, jsonify, redirect, render_template, request
from werkzeug.wrappers import Response

from n8n_vitals.model.history import Change, Incident
from n8n_vitals.model.readings.executions import Execution
from n8n_vitals.model.run_log import NotableRuns, causes_of
from n8n_vitals.model.timeline import NotFetched, Timeline
from n8n_vitals.outputs.failure_text import cause_text, node_error_text
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard.context import Moment, link, look, source
from n8n_vitals_dashboard.pages.waterfall import Part, Waterfall, waterfall

routes = Blueprint("executions", __name__)

MAX_ID = 2**53
CHANGES_BEFORE_SECONDS = 3600
LISTED = 5

_PASTED = re.compile(r"(?:\S*/executions?/|#|ID#?\s*)?([0-9]{1,15})(?:[/?#]\S*)?", re.IGNORECASE)
_STATUS_CODES = {"missing": 404, "limited": 429, "unavailable": 503}


@dataclass(frozen=True, slots=True)
class Load:
    """Over the time of the run."""

    most_waiting: float | None
    mean_active: float | None
    slots: float | None


@dataclass(frozen=True, slots=True)
class Examined:
    timeline: Timeline
    not_fetched: NotFetched | None
    """Set where history's summary of the run stands in for the run itself."""
    created_at: float
    waterfall: Waterfall
    incidents: list[Incident]
    changes: list[Change]
    load: Load | None

    @property
    def cause(self) -> str | None:
        causes = (it for it in causes_of(self.timeline.trace) if it.is_read and it.outcome != "continued")
        return next(map(cause_text, causes), None)


def _examine(execution_id: int) -> Examined | NotFetched:
    history, now = source().history, source().now()
    if execution_id > MAX_ID:
        return NotFetched("missing", "That number is too large to be an execution's id.")
    fetched = source().fetch_execution(execution_id)
    if isinstance(fetched, Timeline):
        timeline, not_fetched = fetched, None
    elif kept := history.run_log.trace(execution_id):
        at, trace = kept
        # It was filed at the tick after it ended.
        shift = at - (trace.execution.stopped_stamp or at)
        timeline, not_fetched = Timeline(trace, shift_seconds=shift if abs(shift) > 30 else 0.0), fetched
    else:
        return fetched

    run = timeline.execution
    stamp = run.created_stamp or run.started_stamp or run.stopped_stamp
    start = now if stamp is None else stamp + timeline.shift_seconds
    is_open = run.status in ("new", "running", "waiting")
    end = now if is_open else max(start, (run.stopped_stamp or 0) + timeline.shift_seconds)
    incidents = [it for it in history.incidents(start, end, 50) if it.finding.severity != "info"]
    changes = history.changes(start - CHANGES_BEFORE_SECONDS, end)
    return Examined(
        timeline,
        not_fetched,
        start,
        waterfall(timeline, history.usual(run.workflow_id, start), now - timeline.shift_seconds),
        incidents[:LISTED],
        [it for it in changes if it.kind != "monitor" and it.workflow_id in (None, run.workflow_id)][:LISTED],
        _load(start, end),
    )


def _load(start: float, end: float) -> Load | None:
    margin = source().latest().snapshot.deployment.interval_seconds
    series = source().history.series(("waiting", "active", "slots"), start - margin, end + margin, 50)
    waiting, active, slots = ([v for v in values if v is not None] for values in series.values.values())
    if not waiting or not active:
        return None
    return Load(max(waiting), sum(active) / len(active), max(slots, default=None))


@routes.get("/executions")
def find() -> Response | tuple[str, int]:
    """Takes what people paste: an id, or the address of an execution in n8n's editor."""
    text = request.args.get("q", "").strip()
    if match := _PASTED.fullmatch(text):
        return redirect(link("executions.one", execution_id=int(match[1])))
    problem = "That is neither an execution's id nor its address in n8n." if text else None
    return render_template("execution_search.html", problem=problem, text=text[:300]), 400 if text else 200


@routes.get("/executions/<int:execution_id>")
def one(execution_id: int) -> tuple[str, int]:
    examined = _examine(execution_id)
    if isinstance(examined, NotFetched):
        # It has no moment, and so does not refresh: that would take its status code for a lost connection.
        problem = f"Execution {execution_id} cannot be shown. {examined.message}"
        page = render_template("execution_search.html", problem=problem, text=str(execution_id))
        return page, _STATUS_CODES[examined.kind]
    names = source().history.deleted_workflow_names() | look().snapshot.workflow_names()
    return render_template("execution.html", it=examined, names=names, node_error_text=node_error_text), 200


@routes.get("/api/v1/executions/<int:execution_id>")
def as_json(execution_id: int) -> tuple[Response, int]:
    examined = _examine(execution_id)
    if isinstance(examined, NotFetched):
        answer = jsonify(error="The execution cannot be shown.", reason=examined.message)
        if examined.kind == "limited":
            answer.retry_after = 2
        return answer, _STATUS_CODES[examined.kind]
    timeline, fall = examined.timeline, examined.waterfall
    run = timeline.execution
    names = source().history.deleted_workflow_names() | source().latest().snapshot.workflow_names()
    answer = jsonify(
        id=run.id,
        workflow_id=run.workflow_id,
        workflow=names.get(run.workflow_id),
        status=run.status,
        mode=run.mode,
        created_at=iso(examined.created_at),
        source="history" if examined.not_fetched else "n8n",
        summary=fall.summary,
        cause=examined.cause,
        seconds=round(fall.seconds, 3),
        usual_seconds=_rounded(fall.usual_seconds),
        compared_runs=fall.compared_runs,
        parts=list(map(_part, fall.parts)),
        without_nodes=timeline.without_nodes,
        parent=timeline.parent,
        retry_of=timeline.retry_of,
        retried_as=timeline.retried_as,
        load=examined.load,
        incidents=[
            {"id": it.id, "finding": it.finding.id, "summary": it.finding.summary}
            for it in examined.incidents
        ],
        changes=[asdict(change) | {"at": iso(change.at)} for change in examined.changes],
    )
    return answer, 200


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)


def _part(part: Part) -> dict[str, Any]:
    return asdict(part) | {
        "seconds": round(part.seconds, 3),
        "usual_seconds": _rounded(part.usual_seconds),
        "spans": [[round(at, 3), round(length, 3)] for at, length in part.spans],
    }


@routes.app_template_global()
def usual_seconds(run: Execution) -> float | None:
    return source().history.usual(run.workflow_id, run.created_stamp or run.stopped_stamp or 0).seconds


@routes.app_template_global()
def notable_runs(workflow_id: str, moment: Moment) -> NotableRuns:
    return source().history.run_log.notable_runs(workflow_id, moment.start, moment.end)
