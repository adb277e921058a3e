"""Workflows: a table of all of them, and a page for each."""

from collections.abc import Callable
from operator import itemgetter

from flask import Blueprint, abort, render_template, request

from n8n_vitals.model.readings.executions import Execution, Trace
from n8n_vitals.outputs.triggers import every_trigger, intake_findings, workflows_of
from n8n_vitals_dashboard.context import look, source
from n8n_vitals_dashboard.pages import runs, triggers
from n8n_vitals_dashboard.pages.model_use import model_rows
from n8n_vitals_dashboard.pages.totals import (
    BUCKET_LABELS,
    Row,
    parents_by_workflow,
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
    if sort.removeprefix("-") not in SORTS:
        abort(400, f"sort should be one of {', '.join(SORTS)}, with a minus before it for highest first.")

    moment = look(reaches_back=True)
    totals = source().history.workflow_totals(moment.start, moment.end)
    everything = workflow_rows(moment, totals)
    rows = [row for row in everything if search.finds(row.id, row.name)] if search.terms else everything
    return render_template(
        "workflows.html",
        page=page_of(_sorted(rows, sort)),
        count=len(everything),
        totals=totals,
        called=parents_by_workflow(moment.snapshot),
        search=search.text,
        max_search_length=search.MAX_LENGTH,
        models=model_rows(rows, moment.deployment),
        sort=sort,
        buckets=BUCKET_LABELS,
    )


def _sorted(rows: list[Row], sort: str) -> list[Row]:
    """Unknown figures come last in either direction. Ties go to the busier workflow, then by name."""
    rows = sorted(rows, key=lambda row: (-(row.runs or 0), row.name.casefold(), row.id))
    keyed = list(zip(map(SORTS[sort.removeprefix("-")], rows), rows, strict=True))
    known = [(value, row) for value, row in keyed if value is not None]
    known.sort(key=itemgetter(0), reverse=sort.startswith("-"))
    return [row for _, row in known] + [row for value, row in keyed if value is None]


@routes.get("/workflows/<path:workflow_id>")
def one(workflow_id: str) -> str:
    moment = look(reaches_back=True)
    sample = source().history.workflow_runs(workflow_id, moment.start, moment.end)
    totals = source().history.workflow_totals(moment.start, moment.end)
    row = next(iter(workflow_rows(moment, totals, only=workflow_id)), None)
    if row is None:
        abort(404, "No workflow with that id is known. If it is new, try again in a minute.")
    load = next((load for load in moment.report.workflows if load.workflow_id == workflow_id), None)
    changes = source().history.changes(moment.start, moment.end)
    steps = (row.workflow and row.workflow.steps) or ()
    shared = [f for f in intake_findings(moment.report) if workflow_id in workflows_of(f)]
    own_triggers = [it for it in every_trigger(moment.snapshot) if it.workflow_id == workflow_id]
    return render_template(
        "workflow.html",
        row=row,
        totals=totals,
        names=workflow_names(moment.snapshot),
        parents=parents_by_workflow(moment.snapshot).get(workflow_id, []),
        is_called=any(run.mode == "integrated" for run in sample.executions),
        targets={step.name: step.target_workflow_id for step in steps if step.target_workflow_id},
        models=model_rows([row], moment.deployment),
        load=load,
        usual={node.name: node.baseline_seconds for node in load.nodes} if load else {},
        buckets=BUCKET_LABELS,
        concerns=[
            f for f in moment.report.findings if f.subject.get("workflow_id") == workflow_id or f in shared
        ],
        triggers=own_triggers,
        sources=triggers.sources_of([row.workflow] if row.workflow else []),
        traced=sum(bool(trace.nodes or trace.error) for trace in sample.traces),
        nodes=runs.time_by_node(sample.traces),
        errors=runs.errors(sample.traces, sample.executions),
        chart=runs.duration_chart(sample.traces),
        trend=runs.trend(sample.traces),
        overtaking=runs.overtaking(sample.executions),
        latest=(sample.executions or _ended_since(sample.traces, moment.start))[:-11:-1],
        changes=[change for change in changes if change.workflow_id == workflow_id],
    )


def _ended_since(traces: tuple[Trace, ...], start: float) -> tuple[Execution, ...]:
    """Before any run was seen to end, there are those that n8n had stored."""
    return tuple(it.execution for it in traces if (it.execution.stopped_stamp or 0) >= start)
