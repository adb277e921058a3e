"""One request to the JSON API of another n8n-vitals, which may be slow, broken or hostile.

`http.client` uses no proxy and follows no redirect, so a password goes only to its own URL.
"""

import base64
import io
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from pydantic_core import from_json

from n8n_vitals import __version__
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.outputs.notifications.answers import no_answer, refusal
from n8n_vitals.settings.overview import Remote

TIMEOUT_SECONDS = 10.0
CONNECT_SECONDS = 5.0
"""For each of a host's addresses, so that there is time for a second when the first is dead."""
MAX_BYTES = 4_000_000
"""A status with a thousand findings fits."""
MAX_TEXT = 300
NOT_OURS = "answered with something other than the JSON of n8n-vitals"


class RemoteError(Exception):
    """Its text is a clause that follows the deployment's name, and holds nothing that the deployment sent."""

    def __init__(self, problem: str, status: int | None = None, reason: str = "") -> None:
        super().__init__(problem)
        self.status, self.reason = status, reason
        """The reason is the deployment's own."""


def tame(text: str, limit: int = MAX_TEXT) -> str:
    """One line of limited length, without invisible characters."""
    return printable(text[:limit]) + "…" * (len(text) > limit)


def get(remote: Remote, route: str, query: Mapping[str, object] | None = None) -> dict[str, Any]:
    """The answer of `/api/v1/<route>`. It raises only `RemoteError`."""
    return get_dated(remote, route, query)[0]


def get_dated(
    remote: Remote, route: str, query: Mapping[str, object] | None = None
) -> tuple[dict[str, Any], float]:
    """Also the time on the clock of the server that answered, or on ours if it gave none."""
    status, date, body = _request(remote, f"{route}?{urlencode(query)}" if query else route)
    answer = None
    with suppress(ValueError):
        answer = from_json(body, allow_inf_nan=False)
    if status == 200 and isinstance(answer, dict):
        with suppress(ValueError, OverflowError):
            return answer, parsedate_to_datetime(date).timestamp()
        return answer, time.time()
    if status == 200:
        raise RemoteError(NOT_OURS)
    problem = str(refusal(status).problem)
    if status == 401:
        problem = "refused the user name or password" if remote.password else "asks for a password"
    elif 300 <= status < 400:
        problem += ". Redirects are not followed, so give its final URL"
    reason = answer.get("reason") if isinstance(answer, dict) else None
    raise RemoteError(problem, status, tame(reason) if isinstance(reason, str) else "")


def _request(remote: Remote, target: str) -> tuple[int, str, bytes]:
    parts, deadline = urlsplit(remote.url), time.monotonic() + TIMEOUT_SECONDS
    headers = {"Accept": "application/json", "Cache-Control": "no-cache", "Connection": "close"}
    headers["User-Agent"] = f"n8n-vitals/{__version__}"
    if remote.password:
        login = f"{remote.username}:{remote.password}".encode(errors="surrogateescape")
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    try:
        connection = (
            HTTPSConnection(parts.netloc, timeout=CONNECT_SECONDS, context=_tls())
            if parts.scheme == "https"
            else HTTPConnection(parts.netloc, timeout=CONNECT_SECONDS)
        )
        with closing(connection):
            connection.request("GET", f"{quote(parts.path, safe='/%')}/api/v1/{target}", headers=headers)
            with HTTPResponse(_Bounded(connection.sock, deadline)) as response:  # type: ignore[arg-type]
                response.begin()
                return response.status, response.getheader("Date", ""), response.read(MAX_BYTES + 1)
    except OSError as error:
        raise RemoteError(str(no_answer(error).problem)) from None
    except (HTTPException, ValueError):
        raise RemoteError("gave no valid HTTP answer") from None


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class _Bounded(io.RawIOBase):
    """A socket's own timeout starts anew with every byte, so an answer that drips would never end."""

    def __init__(self, source: socket.socket, deadline: float) -> None:
        self._source, self._deadline, self._left = source, deadline, MAX_BYTES

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._source.settimeout(seconds)
        count = self._source.recv_into(buffer)
        self._left -= count
        if self._left < 0:
            raise RemoteError(f"sent more than {MAX_BYTES // 10**6} MB")
        return count
