"""What every page shares: the templates' filters and globals, error pages and compression."""

import gzip
import re
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote

from flask import Flask, Response, g, jsonify, render_template, request
from jinja2 import StrictUndefined
from markupsafe import Markup
from werkzeug.exceptions import HTTPException

from n8n_vitals import __version__
from n8n_vitals.model import units
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.outputs.silenced import mute_of
from n8n_vitals.outputs.status import iso
from n8n_vitals.outputs.triggers import STATE_NAMES
from n8n_vitals_dashboard import access, context, grants, words

MAX_QUERY_BYTES = 8000
UNKNOWN = Markup('<span class="unknown">unknown</span>')

_SETTING = re.compile(r"\b([A-Z][A-Z0-9]+(?:_[A-Z0-9]+)+(?:=[\w-]+)?)")


def install(app: Flask) -> None:
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    writers = (units.number, units.counted, units.duration, units.size, units.percent, units.rate)
    app.jinja_env.filters.update({write.__name__: _or_unknown(write) for write in (*writers, units.quantity)})
    app.jinja_env.filters.update(time=_time, sentence=words.sentence, with_code=_with_code)
    app.jinja_env.globals.update(
        at_parameter=context.at_parameter,
        chosen_time=context.chosen_time,
        editor_link=editor_link,
        here=context.here,
        link=context.link,
        mute_of=lambda finding: mute_of(finding, g.moment.snapshot),
        ranges=context.RANGES,
        shifted=context.shifted,
        source=context.source,
        stale_after_seconds=context.stale_after_seconds,
        titles=FINDING_TITLES,
        trigger_states=STATE_NAMES,
        version=__version__,
        why_read_only=access.why_read_only,
        words=words,
    )
    app.context_processor(lambda: {"moment": g.get("moment")})
    app.before_request(_refuse_long_queries)
    app.after_request(_compress)
    app.register_error_handler(HTTPException, _error_page)


def _or_unknown(write: Callable[..., str]) -> Callable[..., str]:
    """Every figure passes through here, so that one that could not be read never shows as zero."""
    return lambda value, *more: UNKNOWN if value is None else write(value, *more)


def _time(at: float | None, style: str = "") -> Markup:
    """In UTC, which times.js turns into the viewer's time zone."""
    if at is None:
        return UNKNOWN
    moment = datetime.fromtimestamp(at, UTC)
    text = f"{moment:%Y-%m-%d} UTC" if style == "day" else f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(iso(at), style, text)


def _with_code(text: str) -> Markup:
    """Plain text in which the names of settings stand out, and no command runs on as prose."""
    parts = enumerate(_SETTING.split(grants.without_command(text)))
    return Markup().join(Markup("<code>{}</code>").format(part) if odd % 2 else part for odd, part in parts)


def editor_link(workflow_id: str | None, execution_id: int | None = None) -> str | None:
    base = g.moment.deployment.editor_url or ""
    # A recording can come from anyone, so its URL is not trusted to be a web address.
    if not workflow_id or not base.startswith(("http://", "https://")):
        return None
    workflow = f"{base.rstrip('/')}/workflow/{quote(workflow_id, safe='')}"
    return workflow if execution_id is None else f"{workflow}/executions/{execution_id}"


def _refuse_long_queries() -> Response | None:
    if len(request.query_string) <= MAX_QUERY_BYTES:
        return None
    return Response(f"The query is longer than {MAX_QUERY_BYTES} bytes.\n", 414, mimetype="text/plain")


def _compress(response: Response) -> Response:
    if response.mimetype == "text/html" and request.accept_encodings["gzip"]:
        response.set_data(gzip.compress(response.get_data(), 3))
        response.content_encoding = "gzip"
        response.vary.add("Accept-Encoding")
    return response


def _error_page(error: HTTPException) -> tuple[Response | str, int, list[tuple[str, str]]]:
    headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    if request.path.startswith("/api/"):
        return jsonify(error=error.name, reason=error.description), error.code or 500, headers
    g.pop("moment", None)
    return render_template("error.html", error=error), error.code or 500, headers
