"""Requests VITALS_HEARTBEAT_URL while samples are judged, so that its service notices when they stop."""

import base64
import threading
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from urllib.parse import quote, unquote, urlsplit

from n8n_vitals import __version__
from n8n_vitals.model.snapshot import ReceiverHealth
from n8n_vitals.outputs.notifications.answers import Answer, health_after, no_answer, refusal

BEAT_SECONDS = 50.0
"""So that a check that expects one in every minute gets one."""
RETRY_SECONDS = 10.0
TIMEOUT_SECONDS = 10.0


class Heartbeat:
    def __init__(self, url: str, interval_seconds: float = 0) -> None:
        self.health = ReceiverHealth("Heartbeat", "VITALS_HEARTBEAT_URL")
        self._url = url
        self._interval_seconds = interval_seconds
        self._due_at = float("-inf")
        self._thread: threading.Thread | None = None

    def tick(self) -> None:
        """It is driven by the ticks, and not by a timer, so it stops when they do."""
        # Now, if the next tick would come too late.
        is_due = time.monotonic() + self._interval_seconds / 2 >= self._due_at
        if is_due and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
            self._thread.start()

    def request(self) -> Answer:
        parts = urlsplit(self._url)
        login, _, host = parts.netloc.rpartition("@")
        path, query = (quote(part, safe="%/:?&=@+,;!$'()*") for part in (parts.path, parts.query))
        url = parts._replace(netloc=host, path=path, query=query).geturl()
        request = urllib.request.Request(url, headers={"User-Agent": f"n8n-vitals/{__version__}"})
        if login:
            encoded = base64.b64encode(unquote(login).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {encoded}")
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
                return Answer(status=response.status)
        except urllib.error.HTTPError as error:
            with error:
                return refusal(error.code, error.headers.get("Retry-After", ""))
        except (OSError, HTTPException, ValueError) as error:
            return no_answer(error)

    def _beat(self) -> None:
        began, answer = time.monotonic(), self.request()
        pause = max(RETRY_SECONDS, answer.retry_after_seconds) if answer.problem else BEAT_SECONDS
        self._due_at = began + pause
        self.health = health_after(self.health, answer)
