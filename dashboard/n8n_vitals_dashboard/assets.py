"""Styles, scripts and Plotly's library, served by this process so that pages work with no internet."""

import gzip
import hashlib
import mimetypes
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from flask import Blueprint, Response, abort, request, send_file, url_for

routes = Blueprint("assets", __name__)

PLOTLY = "plotly.min.js"


@cache
def _files() -> dict[str, Path]:
    # Importing plotly would cost memory, and only its copy of plotly.js is needed.
    plotly = find_spec("plotly")
    assert plotly and plotly.origin
    own = {path.name: path for path in sorted(Path(__file__).with_name("static").iterdir())}
    return own | {PLOTLY: Path(plotly.origin).with_name("package_data") / PLOTLY}


@cache
def _revision() -> str:
    """In every asset's URL, so that browsers may keep them for good and still see an upgrade."""
    own = b"".join(path.read_bytes() for name, path in _files().items() if name != PLOTLY)
    return hashlib.sha256(own + version("plotly").encode()).hexdigest()[:10]


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_files()[name].read_bytes(), 4)


@routes.app_template_global()
def asset(name: str) -> str:
    return url_for("assets.file", revision=_revision(), name=name)


@routes.get("/static/<revision>/<name>")
def file(revision: str, name: str) -> Response:
    """Any revision is served, since a page may stay open through an upgrade."""
    if name not in _files():
        abort(404)
    if request.accept_encodings["gzip"]:
        headers = {"Content-Encoding": "gzip"}
        response = Response(_compressed(name), headers=headers, mimetype=mimetypes.guess_type(name)[0])
    else:
        response = send_file(_files()[name])
    response.vary.add("Accept-Encoding")
    current = revision == _revision()
    response.headers["Cache-Control"] = "private, max-age=31536000, immutable" if current else "no-store"
    return response
