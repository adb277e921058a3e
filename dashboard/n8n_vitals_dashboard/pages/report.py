"""The report on a week or another period, as a page, Markdown, CSV and JSON."""

from dataclasses import replace

from flask import Blueprint, Response, abort, jsonify, render_template, request
from werkzeug.utils import secure_filename

from n8n_vitals.outputs.period_report import PeriodReport, build_report, formats
from n8n_vitals.outputs.period_report.selection import Selection, SelectionError, choices
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard.context import Moment, look, source

routes = Blueprint("report", __name__)


def _build(moment: Moment) -> PeriodReport:
    selection = Selection(request.args.get("tag") or None, request.args.get("project") or None)
    return build_report(source().history, moment.snapshot, moment.start, moment.end, selection)


@routes.get("/report")
def page() -> str:
    moment = look("7d", reaches_back=True)
    try:
        report = _build(moment)
    except SelectionError as error:
        abort(400, str(error))
    tags, projects = choices(moment.snapshot)
    return render_template("report.html", report=report, formats=formats, tags=tags, projects=projects)


@routes.get("/api/v1/report")
def download() -> Response | tuple[Response, int]:
    form = request.args.get("format", "json")
    if form not in ("json", "markdown", "csv"):
        return jsonify(error="Bad Request", reason="format should be json, markdown or csv."), 400
    try:
        report = _build(look("7d", reaches_back=True))
    except SelectionError as error:
        return jsonify(error="Bad Request", reason=str(error)), 400
    if form == "markdown":
        return Response(formats.as_markdown(report, name=source().name), mimetype="text/markdown")
    if form == "csv":
        stem = secure_filename(source().name) or "n8n"
        name = {"Content-Disposition": f'attachment; filename="{stem}-report-{iso(report.end)[:10]}.csv"'}
        return Response(formats.as_csv(report), headers=name, mimetype="text/csv")
    if (most := request.args.get("workflows")) is not None:
        if not (most.isascii() and most.isdigit() and len(most) < 10):
            return jsonify(error="Bad Request", reason="workflows should be a whole number, such as 20."), 400
        report = replace(report, workflows=report.workflows[: int(most)])
    return Response(formats.as_json(report, source().name), mimetype="application/json")
