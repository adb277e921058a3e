"""Who may ask, under which path, and what a browser may do with the answer."""

import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response, request

# Plotly adds styles of its own, which differ from release to release. No script is ever inline.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self';"
    " style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

SECURITY_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_PLAIN_PATH = re.compile(r"(/[\w~-][\w.~-]*)+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Access:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    """None lets anyone in."""
    path_prefix: str = ""

    def admits(self, username: str, password: str) -> bool:
        right_user = hmac.compare_digest(username.encode(), (self.username or "").encode())
        right_password = hmac.compare_digest(password.encode(), (self.password or "").encode())
        return right_user & right_password


def guard(app: Flask, access: Access) -> None:
    app.wsgi_app = _under_prefix(app.wsgi_app, access.path_prefix.rstrip("/"))  # type: ignore[method-assign, assignment]

    @app.before_request
    def require_password() -> Response | None:
        if not access.password or request.endpoint == "api.alive":
            return None
        given = request.authorization
        if given and given.type == "basic" and access.admits(given.username or "", given.password or ""):
            return None
        return Response(
            "Sign in with VITALS_USERNAME and VITALS_PASSWORD.\n",
            401,
            {"WWW-Authenticate": 'Basic realm="n8n-vitals", charset="UTF-8"'},
            mimetype="text/plain",
        )

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.extend(SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _under_prefix(application: WSGIApplication, configured: str) -> WSGIApplication:
    """Serves the same whether or not the proxy strips the prefix from the path, and stays on its https."""

    def prefixed(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ.get("HTTP_X_FORWARDED_PROTO", "").partition(",")[0].strip().lower() == "https":
            environ["wsgi.url_scheme"] = "https"
        path = environ.get("PATH_INFO", "")
        forwarded = environ.get("HTTP_X_FORWARDED_PREFIX", "").rstrip("/")
        if configured:
            environ["SCRIPT_NAME"] = configured
            if f"{path}/".startswith(f"{configured}/"):
                environ["PATH_INFO"] = path.removeprefix(configured) or "/"
        elif _PLAIN_PATH.fullmatch(forwarded):
            environ["SCRIPT_NAME"] = forwarded
        return application(environ, start_response)

    return prefixed
