"""The application of `n8n-vitals overview`: one page, its JSON, and a way through to each deployment's."""

import re
import time
from collections import Counter

from flask import Blueprint, Flask, Response, abort, current_app, jsonify, render_template, request
from pydantic_core import to_json
from werkzeug.exceptions import HTTPException

from n8n_vitals.model.units import counted, number
from n8n_vitals.overview.client import RemoteError, get
from n8n_vitals.overview.fleet import Fleet
from n8n_vitals.overview.rows import FAILURES_SECONDS, Row
from n8n_vitals_dashboard import api, assets, rendering
from n8n_vitals_dashboard.access import Access, guard

routes = Blueprint("overview", __name__)

_PASSED_ON = re.compile(
    r"status|triggers|failures|workflows|changes|blind-spots|report|incidents(/[\w-]+)?|executions/[0-9]+",
    re.ASCII,
)


def create_app(fleet: Fleet, access: Access) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions["fleet"] = fleet
    guard(app, access)
    rendering.install(app)
    app.register_error_handler(HTTPException, _error)
    app.add_url_rule("/healthz", "api.alive", api.alive)
    app.register_blueprint(assets.routes)
    app.register_blueprint(routes)
    return app


def _fleet() -> Fleet:
    found: Fleet = current_app.extensions["fleet"]
    return found


def _headline(rows: list[Row]) -> str:
    total, needy = counted(len(rows), "deployment"), sum(row.status not in ("ok", "silenced") for row in rows)
    if needy:
        return f"{number(needy)} of {total} {'needs' if needy == 1 else 'need'} attention"
    if silenced := sum(row.status == "silenced" for row in rows):
        return f"Trouble is silenced in {number(silenced)} of {total}"
    return f"All {total} are healthy" if len(rows) > 1 else "The one deployment is healthy"


@routes.get("/")
def page() -> str:
    rows = _fleet().rows()
    return render_template(
        "overview.html",
        fleet=_fleet(),
        rows=rows,
        headline=_headline(rows),
        counts=Counter(row.status for row in rows),
        failures_seconds=FAILURES_SECONDS,
        now=time.time(),
    )


@routes.get("/api/v1/deployments")
def as_json() -> Response:
    rows = _fleet().rows()
    answer = {"summary": _headline(rows), "counts": Counter(row.status for row in rows), "deployments": rows}
    return Response(to_json(answer), mimetype="application/json")


@routes.get("/api/v1/deployments/<path:route>")
def pass_on(route: str) -> tuple[Response, int]:
    """One deployment's own answer. Its password stays here, and ours is not sent on."""
    query = request.args.to_dict()
    watch = _fleet().watches.get(query.pop("name", "").strip().casefold())
    if watch is None or not _PASSED_ON.fullmatch(route):
        abort(404, "That route is not passed on." if watch else "No deployment has that name.")
    # Without a request, so that those that hang cannot occupy the server's threads.
    if (row := watch.row()).is_mute:
        abort(502, f"{row.name} is {row.status}, so its health is not known. {row.summary}")
    try:
        return Response(to_json(get(watch.remote, route, query)), mimetype="application/json"), 200
    except RemoteError as error:
        code = error.status if error.status in (400, 404, 429, 503) else 502
        abort(code, f"{row.name} {error}. {error.reason}".strip())


def _error(error: HTTPException) -> tuple[Response, int]:
    reason = error.description
    if error.code == 404 and request.endpoint is None:
        reason = "This is an overview. It has /, /api/v1/deployments, and routes that name a deployment."
    if request.path.startswith("/api/"):
        return jsonify(error=error.name, reason=reason), error.code or 500
    return Response(f"{reason}\n", mimetype="text/plain"), error.code or 500
