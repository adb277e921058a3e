"""Who may ask, under which path, and what a browser may do with the answer."""

import hmac
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response, abort, current_app, request
from flask_wtf.csrf import CSRFError, CSRFProtect
from werkzeug.sansio.utils import host_is_trusted

from n8n_vitals.settings import Serving

# Plotly adds styles of its own, which differ from release to release. No script is ever inline.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self';"
    " style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

SECURITY_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

LOOPBACK_NAMES = ("localhost", "127.0.0.1")
PRIVATE_DOMAINS = (".localhost", ".internal", ".home.arpa", ".svc", ".cluster.local")
"""Nobody can register a name in these. Any neighbour on a Wi-Fi can claim one in the rest of `.local`."""
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")

_HOST = re.compile(r"(?:\[[0-9a-f:.]+(?:%[\w.-]+)?\]|[0-9.]+|(?P<name>[\w.-]*?)\.?)(?::[0-9]*)?", re.ASCII)
_PLAIN_PATH = re.compile(r"(/[\w~-][\w.~-]*)+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Access:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    """None lets anyone in."""
    path_prefix: str = ""
    is_local: bool = True
    """It listens on loopback only, and has no public URL elsewhere."""
    host_names: tuple[str, ...] = ()
    """Further names to answer to without a password. A whole domain begins with a dot."""

    @classmethod
    def of(cls, serving: Serving) -> Self:
        return cls(
            serving.username, serving.password, serving.path_prefix, serving.is_local, serving.host_names
        )

    def answers_to(self, host: str) -> bool:
        """Whether a Host header is one that no web site can have.

        A site can point its own name at us (DNS rebinding), and its page can then read ours. It chooses most
        other headers too, so those of a proxy or of Prometheus prove nothing. An address or a name without
        a dot, such as a Compose service, is no site's name.
        """
        if not (match := _HOST.fullmatch(host.lower())):
            return False
        name = match["name"] or ""
        domains = (*PRIVATE_DOMAINS, *(own for own in self.host_names if own.startswith(".")))
        return "." not in name or name in self.host_names or name.endswith(domains)

    def admits(self, username: str, password: str) -> bool:
        right_user = hmac.compare_digest(username.encode(), (self.username or "").encode())
        right_password = hmac.compare_digest(password.encode(), (self.password or "").encode())
        return right_user & right_password


def guard(app: Flask, access: Access) -> None:
    app.wsgi_app = _under_prefix(app.wsgi_app, access.path_prefix.rstrip("/"))  # type: ignore[method-assign, assignment]

    @app.before_request
    def check_visitor() -> Response | None:
        if request.endpoint == "api.alive":
            return None
        if not access.password:
            return None if access.answers_to(request.headers.get("Host", "")) else _refuse_host()
        given = request.authorization
        if given and given.type == "basic" and access.admits(given.username or "", given.password or ""):
            return None
        return Response(
            "Sign in with VITALS_USERNAME and VITALS_PASSWORD.\n",
            401,
            {"WWW-Authenticate": 'Basic realm="n8n-vitals", charset="UTF-8"'},
            mimetype="text/plain",
        )

    _guard_changes(app, access)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.extend(SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _refuse_host() -> Response:
    reason = (
        "Without a password, n8n-vitals does not answer to this host name. "
        "Set VITALS_PASSWORD, or add the name to VITALS_ALLOWED_HOSTS."
    )
    if request.path.startswith("/api/"):
        abort(403, reason)
    # Not the error page, whose frame tells of the deployment.
    return Response(f"{reason}\n", 403, mimetype="text/plain")


def why_read_only() -> str | None:
    """Why this request may change nothing, or None if it may.

    A page that points its own name at us (DNS rebinding) is not given the password by the browser. Without a
    password, its name in the Host header gives it away.
    """
    access: Access = current_app.extensions["access"]
    if access.password:
        return None
    names = [request.host, *([request.origin.partition("://")[2]] if request.origin else [])]
    is_direct = not any(header in request.headers for header in PROXY_HEADERS)
    if access.is_local and is_direct and all(map(_is_loopback, names)):
        return None
    return "Set VITALS_PASSWORD to allow changes. Without it, they are allowed only on localhost."


def _is_loopback(host: str) -> bool:
    # Werkzeug's list cannot hold an IPv6 address.
    return host_is_trusted(host, LOOPBACK_NAMES) or bool(re.fullmatch(r"\[::1\](:[0-9]+)?", host))


def _guard_changes(app: Flask, access: Access) -> None:
    app.extensions["access"] = access
    app.config.update(
        SECRET_KEY=secrets.token_bytes(),
        SESSION_COOKIE_NAME="n8n_vitals_csrf",
        SESSION_COOKIE_PATH=access.path_prefix or "/",
        SESSION_COOKIE_SAMESITE="Lax",
        WTF_CSRF_CHECK_DEFAULT=False,
        # It compares the referrer with the Host header, which many proxies rewrite.
        WTF_CSRF_SSL_STRICT=False,
    )
    csrf = CSRFProtect(app)

    @app.before_request
    def check_change() -> None:
        if request.method != "POST" or request.endpoint is None:
            return
        if reason := why_read_only():
            abort(403, reason)
        # A script needs no token. No web page can pass for one: a browser adds Origin to every POST.
        if request.origin or not request.is_json:
            try:
                csrf.protect()
            except CSRFError:
                abort(
                    403,
                    "This form has expired, or came from another site. Go back, reload the page and try"
                    " again. From a script, send JSON with Content-Type: application/json.",
                )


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
