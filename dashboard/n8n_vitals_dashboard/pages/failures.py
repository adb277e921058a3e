"""Failures: what failed, grouped by cause."""

from dataclasses import asdict, dataclass
from typing import Any

from flask import Blueprint, Response, abort, jsonify, render_template, request

from n8n_vitals.model.readings.executions import Execution
from n8n_vitals.model.run_log import FailureGroup, Failures
from n8n_vitals.model.times import TIME_FORMS, parse_time
from n8n_vitals.outputs.failure_text import cause_text, fingerprint
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard.context import Moment, look, source
from n8n_vitals_dashboard.paging import PAGE_ROWS, Page, page_of

routes = Blueprint("failures", __name__)

SLOWEST_RUNS = 5


@dataclass(frozen=True, slots=True)
class Found:
    moment: Moment
    start: float
    end: float
    workflow_id: str | None
    failures: Failures
    page: Page[int]
    names: dict[str, str]
    counted_seconds: float


def _find() -> Found:
    moment, history = look("24h", reaches_back=True), source().history
    start, end, counted = moment.start, moment.end, None
    if since := request.args.get("since"):
        asked = parse_time(since, source().now())
        if asked is None:
            abort(400, f"since should be {TIME_FORMS}.")
        start = min(max(asked, moment.history_start), moment.end)
    elif (totals := history.workflow_totals(start, end)).observed_seconds:
        # The same span and counts as on the Workflows page and in the report.
        start, end = totals.start, totals.end
        counted = {id: total.failed for id, total in totals.workflows.items() if total.failed}
    workflow_id = request.args.get("workflow") or None
    only = frozenset([workflow_id]) if workflow_id else None

    def read(page: Page[int]) -> Failures:
        return history.run_log.failures(start, end, only, page.skipped, PAGE_ROWS, counted)

    # How many pages there are is known only afterwards.
    failures = read(asked_page := page_of(range(10**8)))
    if (page := page_of(range(failures.group_count))).number != asked_page.number:
        failures = read(page)
    names = history.deleted_workflow_names() | moment.snapshot.workflow_names()
    counted_seconds = history.run_log.counted_seconds(start, end)
    return Found(moment, start, end, workflow_id, failures, page, names, counted_seconds)


def _slowest(found: Found) -> tuple[Execution, ...]:
    run_log = source().history.run_log
    if found.workflow_id:
        return run_log.notable_runs(found.workflow_id, found.start, found.end, SLOWEST_RUNS).slowest
    return run_log.slowest_runs(found.start, found.end, SLOWEST_RUNS)


@routes.get("/failures")
def page() -> str:
    found = _find()
    return render_template(
        "failures.html",
        found=found,
        failures=found.failures,
        slowest=_slowest(found),
        cause_text=cause_text,
        fingerprint=fingerprint,
        catching_up=found.moment.is_live and source().history.run_log.is_catching_up(),
    )


@routes.get("/api/v1/failures")
def as_json() -> Response:
    found = _find()
    failures = found.failures
    outcomes = ("failed", "crashed", "timed_out", "continued")
    return jsonify(
        start=iso(found.start),
        end=iso(found.end),
        counted_seconds=round(found.counted_seconds, 3),
        catching_up=source().history.run_log.is_catching_up(),
        runs=dict.fromkeys(outcomes, 0) | failures.runs if found.counted_seconds else None,
        unread=failures.unread,
        group_count=failures.group_count,
        page=found.page.number,
        pages=found.page.last_number,
        groups=[_group(group, found.names) for group in failures.groups],
    )


def _group(group: FailureGroup, names: dict[str, str]) -> dict[str, Any]:
    figures = asdict(group)
    return {
        **figures.pop("cause"),
        **figures,
        "workflow": names.get(group.cause.workflow_id),
        "text": cause_text(group.cause),
        "first_at": iso(group.first_at),
        "last_at": iso(group.last_at),
    }
