"""Workflows: a table of all of them, and a page for each."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

from flask import Blueprint, abort, render_template, request

from n8n_vitals.outputs.triggers import every_trigger
from n8n_vitals_dashboard.context import look, source
from n8n_vitals_dashboard.pages import runs, triggers
from n8n_vitals_dashboard.pages.model_use import model_rows
from n8n_vitals_dashboard.pages.totals import (
    BUCKET_LABELS,
    Row,
    callers_by_workflow,
    findings_by_workflow,
    workflow_names,
    workflow_rows,
)
from n8n_vitals_dashboard.paging import page_of
from n8n_vitals_dashboard.search import asked_search

routes = Blueprint("workflows", __name__)

SORTS: dict[str, Callable[[Row], str | float | None]] = {
    "name": lambda row: row.name.casefold(),
    "slot_time": lambda row: row.slot_share,
    "rate": lambda row: row.per_second,
    "failures": lambda row: row.failed,
    "wait_p50": lambda row: row.wait_bucket(0.5),
    "wait_p95": lambda row: row.wait_bucket(0.95),
    "run_p50": lambda row: row.run_bucket(0.5),
    "run_p95": lambda row: row.run_bucket(0.95),
    "stored": lambda row: row.stored_bytes,
    "last_success": lambda row: row.last_success_at,
}


@routes.get("/workflows")
def page() -> str:
    search, sort = asked_search(), request.args.get("sort", "-slot_time")
    moment = look(reaches_back=True)
    totals = source().history.workflow_totals(moment.start, moment.end)
    everything = workflow_rows(moment, totals)
    rows = [row for row in everything if search.finds(row.id, row.name)] if search.terms else everything
    return render_template(
        "workflows.html",
        page=page_of(sorted_rows(rows, sort)),
        count=len(everything),
        totals=totals,
        called=callers_by_workflow(moment.snapshot),
        concerns=findings_by_workflow(moment.report),
        search=search.text,
        max_search_length=search.MAX_LENGTH,
        models=model_rows(rows, moment.deployment),
        sort=sort,
        buckets=BUCKET_LABELS,
    )


def sorted_rows(rows: list[Row], sort: str) -> list[Row]:
    """Unknown figures come last in either direction. Ties go to the busier workflow, then by name."""
    if sort.removeprefix("-") not in SORTS:
        abort(400, f"sort should be one of {', '.join(SORTS)}, with a minus before it for highest first.")
    rows = sorted(rows, key=lambda row: (-(row.runs or 0), row.name.casefold(), row.id))
    keyed = list(zip(map(SORTS[sort.removeprefix("-")], rows), rows, strict=True))
    known = [(value, row) for value, row in keyed if value is not None]
    known.sort(key=itemgetter(0), reverse=sort.startswith("-"))
    return [row for _, row in known] + [row for value, row in keyed if value is None]


@routes.get("/workflows/<path:workflow_id>")
def one(workflow_id: str) -> str:
    moment = look(reaches_back=True)
    totals = source().history.workflow_totals(moment.start, moment.end)
    sample = source().history.workflow_runs(workflow_id, min(moment.start, totals.start), moment.end)
    # What n8n had stored is filed under the time at which it was read, and may be far older.
    recent = tuple(it for it in sample.traces if (it.execution.stopped_stamp or 0) >= totals.start)
    sample = replace(sample, traces=recent or sample.traces)
    row = next(iter(workflow_rows(moment, totals, only=workflow_id)), None)
    if row is None:
        abort(404, "No workflow with that id is known. If it is new, try again in a minute.")
    changes = source().history.changes(moment.start, moment.end)
    steps = (row.workflow and row.workflow.steps) or ()
    own_triggers = [it for it in every_trigger(moment.snapshot) if it.workflow_id == workflow_id]
    return render_template(
        "workflow.html",
        row=row,
        totals=totals,
        names=workflow_names(moment.snapshot),
        callers=callers_by_workflow(moment.snapshot).get(workflow_id),
        is_called=any(run.mode == "integrated" for run in sample.executions),
        targets={step.name: step.target_workflow_id for step in steps if step.target_workflow_id},
        models=model_rows([row], moment.deployment),
        usual=source().history.usual(workflow_id, moment.end),
        buckets=BUCKET_LABELS,
        concerns=findings_by_workflow(moment.report).get(workflow_id, []),
        triggers=own_triggers,
        sources=triggers.sources_of([row.workflow] if row.workflow else []),
        traced=sum(bool(trace.nodes or trace.error) for trace in sample.traces),
        shares=runs.time_by_part(sample.traces),
        is_earlier=not recent,
        errors=runs.errors(sample.traces, sample.executions),
        chart=runs.duration_chart(sample.traces),
        trend=runs.trend(sample.traces),
        overtaking=runs.overtaking(sample.executions),
        latest=(sample.executions or tuple(trace.execution for trace in recent))[:-11:-1],
        changes=[change for change in changes if change.workflow_id == workflow_id],
    )
