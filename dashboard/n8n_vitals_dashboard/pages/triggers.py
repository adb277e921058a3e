"""Triggers: whether work is still getting in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from flask import Blueprint, Response, abort, jsonify, render_template, request

from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.report import Finding
from n8n_vitals.model.triggers import Health, Trigger, TriggerKind, TriggerState
from n8n_vitals.outputs.status import iso
from n8n_vitals.outputs.triggers import (
    Answer,
    Unstored,
    answer,
    by_state,
    every_trigger,
    intake_findings,
    state_as_json,
)
from n8n_vitals_dashboard.context import Moment, look
from n8n_vitals_dashboard.paging import PAGE_ROWS, page_of
from n8n_vitals_dashboard.search import Search, asked_search

routes = Blueprint("triggers", __name__)

MAX_PAGE_ROWS = 1000

Sources = dict[tuple[str, str], Trigger]
"""By workflow and node, the triggers that have a host or a credential."""


@dataclass(frozen=True, slots=True)
class Found:
    moment: Moment
    answer: Answer
    findings: list[Finding]
    totals: dict[Health, int]
    search: Search
    state: str | None
    kind: str | None
    rows: Sequence[TriggerState | Unstored]
    sources: Sources


def sources_of(workflows: Iterable[Workflow]) -> Sources:
    return {(w.id, it.node): it for w in workflows for it in w.triggers or () if it.host or it.credential}


def _choice(name: str, choices: tuple[str, ...]) -> str | None:
    asked = request.args.get(name, "").strip().lower()
    if asked and asked not in choices:
        abort(400, f"{name} should be one of {', '.join(choices)}.")
    return asked or None


def _searchable(row: TriggerState | Unstored, sources: Sources) -> str:
    """Without the package of its type, since `n8n` and `base` would find them all."""
    text = f"{row.workflow} {row.node} {row.kind} {row.type.rpartition('.')[2]}"
    source = sources.get((row.workflow_id, row.node))
    return f"{text} {source.host or ''} {source.credential or ''}" if source else text


def _find() -> Found:
    search, moment = asked_search(), look()
    state, kind = _choice("state", get_args(Health)), _choice("kind", get_args(TriggerKind))
    snapshot, summary = moment.snapshot, moment.report.triggers
    rows, sources = every_trigger(snapshot), sources_of(snapshot.workflows.workflows)
    if state or kind:
        rows = [row for row in rows if state in (None, row.state) and kind in (None, row.kind)]
    if search.terms:
        rows = [row for row in rows if search.finds(row.workflow_id, _searchable(row, sources))]
    totals, findings = by_state(summary.counts if summary else ()), intake_findings(moment.report)
    return Found(
        moment, answer(snapshot, totals, findings), findings, totals, search, state, kind, rows, sources
    )


@routes.get("/triggers")
def page() -> str:
    found = _find()
    counts = found.moment.report.triggers.counts if found.moment.report.triggers else ()
    # Each button says how many it would leave, together with the choice in the other row of buttons.
    kinds = Counter[str]()
    for one in counts:
        kinds[one.kind] += one.count if found.state in (None, one.state) else 0
    return render_template(
        "triggers.html",
        found=found,
        page=page_of(found.rows),
        states=by_state(one for one in counts if found.kind in (None, one.kind)),
        kinds=kinds,
    )


@routes.get("/api/v1/triggers")
def as_json() -> Response:
    size = request.args.get("per_page", str(PAGE_ROWS))
    if not (size.isdecimal() and len(size) <= 6 and 1 <= int(size) <= MAX_PAGE_ROWS):
        abort(400, f"per_page should be a whole number from 1 to {MAX_PAGE_ROWS}.")
    found = _find()
    moment, summary, page = found.moment, found.moment.report.triggers, page_of(found.rows, size=int(size))
    said = Answer("unknown", "The last sample is out of date") if moment.is_stale else found.answer

    def entry(row: TriggerState | Unstored) -> dict[str, object]:
        source = found.sources.get((row.workflow_id, row.node)) or Trigger(row.node)
        return state_as_json(row) | {"host": source.host, "credential": source.credential}

    return jsonify(
        status=said.status,
        summary=said.summary,
        sampled_at=iso(moment.report.sampled_at),
        findings=[finding.key or finding.id for finding in found.findings],
        counts=found.totals if summary else None,
        unread_workflows=summary.unread_workflows if summary else None,
        has_every_state=moment.snapshot.triggers is not None,
        trigger_count=page.total,
        page=page.number,
        pages=page.last_number,
        triggers=[entry(row) for row in page.rows],
    )
