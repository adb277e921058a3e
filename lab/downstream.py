"""The services that the lab's workflows call, each with a host name and a behaviour that can be changed.

They share one port, which n8n is given as its HTTP proxy: distinct host names then need no DNS.
"""

import json
import random
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import urlsplit

from lab import model_api
from lab.processes import free_port
from lab.servers import MARKER

OWN_HOST = "n8n.localhost"
"""Calls to it go on to the lab's n8n, as through a gateway that passes on no header and no answer."""


@dataclass
class Service:
    seconds: float
    jitter: float = 0.1
    admits: int | None = None
    """Answers 429 beyond this many calls at once."""
    lanes: threading.Semaphore | None = None
    """Calls beyond it wait their turn, so the service slows as concurrency rises."""
    error_status: int = 500
    """0 closes the connection with no answer."""
    error_ratio: float = 0.0
    error_path: str | None = None
    """If set, `error_ratio` applies to this path only."""
    next_errors: int = 0
    """So many calls fail before any is served."""
    answer_bytes: int = 0
    in_progress: int = field(default=0, init=False)
    most_in_progress: int = field(default=0, init=False)


NORMAL = {
    "anthropic": Service(1.0, jitter=0.4),
    "archive": Service(2.0),
    "bureau": Service(2.0),
    "carrier": Service(0.8),
    "catalog": Service(0.3, answer_bytes=2_000),
    "crm": Service(0.6),
    "erp": Service(0.25),
    "geocoder": Service(25.0),
    "gitlab": Service(0.3),
    "llm": Service(14.0, jitter=0.45),
    "login": Service(0.1),
    "n8n": Service(0.0),
    "openai": Service(1.0, jitter=0.4),
    "renderer": Service(2.5),
    "warehouse": Service(0.6),
}


def host(service: str) -> str:
    return f"{service}.localhost"


class Downstream:
    def __init__(self, seed: int) -> None:
        self.port = free_port()
        self.n8n_port = 0
        self._random = random.Random(seed)
        self._seed = seed
        self._pace = self._random.uniform(0.85, 1.25)
        self._lock = threading.Lock()
        self.reset()

    def __enter__(self) -> Self:
        self._server = _Server(self)
        threading.Thread(target=self._server.serve_forever, name="downstream", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.hurry()
        self._server.shutdown()
        self._server.server_close()

    def __getitem__(self, name: str) -> Service:
        return self._services[name]

    def reset(self) -> None:
        self._services = {name: replace(s, seconds=s.seconds * self._pace) for name, s in NORMAL.items()}
        self._hurrying = threading.Event()
        self.models = model_api.ModelApi(self._seed)
        self.answers: Counter[str] = Counter()
        """By service and status, such as `warehouse 429`."""

    def most_calls_at_once(self) -> dict[str, int]:
        """By service, since the last reset. Calls that wait their turn are included."""
        return {name: s.most_in_progress for name, s in self._services.items() if s.most_in_progress}

    def hurry(self) -> None:
        """Until the next reset, answers every call at once, those in progress too."""
        self._hurrying.set()

    def answer(self, name: str, path: str, request: bytes) -> tuple[int, bytes]:
        service, hurrying = self._services[name], self._hurrying
        status = 200 if hurrying.is_set() else self._serve(service, path, hurrying)
        self.answers[f"{name} {status}"] += 1
        if path.endswith(model_api.PATHS):
            return status, json.dumps(self.models.answer(path, request, status)).encode()
        if name == "login" and status == 400:
            return status, b'{"error": "invalid_grant"}'
        size = 0 if hurrying.is_set() else service.answer_bytes
        body = {"receipt": f"answer-{MARKER}", "rows": self._random.randbytes(size // 2).hex()}
        return status, json.dumps(body).encode()

    def forward(self, path: str, body: bytes) -> tuple[int, bytes]:
        """Calls n8n's own webhook, and stops waiting for it when hurried."""
        answered, hurrying = threading.Event(), self._hurrying

        def call() -> None:
            hurrying.wait(self["n8n"].seconds)
            connection = HTTPConnection("127.0.0.1", self.n8n_port)
            with suppress(OSError, HTTPException):
                connection.request("POST", path, body, {"Content-Type": "application/json"})
                connection.getresponse().read()
            connection.close()
            answered.set()

        threading.Thread(target=call, daemon=True).start()
        while not (answered.wait(0.1) or hurrying.is_set()):
            pass
        return 200, b"{}"

    def _serve(self, service: Service, path: str, hurrying: threading.Event) -> int:
        with self._lock:
            if service.admits is not None and service.in_progress >= service.admits:
                return 429
            if service.next_errors:
                service.next_errors -= 1
                return service.error_status
            if self._random.random() < service.error_ratio and service.error_path in (None, path):
                return service.error_status
            service.in_progress += 1
            service.most_in_progress = max(service.most_in_progress, service.in_progress)
        with service.lanes or threading.Semaphore():
            hurrying.wait(service.seconds * (1 + self._random.uniform(-service.jitter, service.jitter)))
        with self._lock:
            service.in_progress -= 1
        return 200


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, downstream: Downstream) -> None:
        super().__init__(("127.0.0.1", downstream.port), _Handler)
        self.downstream = downstream


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_CONNECT(self) -> None:
        """The AI nodes ask a proxy for a tunnel even for plain HTTP. This server is its far end too."""
        is_ours = self.path.endswith(".localhost:80")
        self.send_response(200 if is_ours else 403)
        self.end_headers()
        self.close_connection = not is_ours

    def do_GET(self) -> None:
        self.do_POST()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        name = url.hostname or self.headers["Host"].partition(":")[0]
        if name == OWN_HOST:
            status, answer = self.server.downstream.forward(url.path, body)
        else:
            status, answer = self.server.downstream.answer(name.removesuffix(".localhost"), url.path, body)
        if not status:
            return
        with suppress(OSError):  # The worker may have been killed meanwhile.
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.send_header("X-Session", MARKER)
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, *_: object) -> None:
        pass
