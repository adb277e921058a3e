"""The HTTP server: waitress, arranged so that no page and no other client can hold up a scrape.

As it comes, waitress has one pool of threads for all requests, lets a thread wait for a client that does
not read, and stops accepting when it has too many connections. Any of these would silence /metrics.
"""

import io
import socket
import sys
import threading
import time
from collections import deque
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.buffers import ReadOnlyFileBasedBuffer
from waitress.channel import HTTPChannel
from waitress.server import TcpWSGIServer
from waitress.task import ThreadedTaskDispatcher

QUICK_PATHS = ("/metrics", "/healthz", "/api/v1/status", "/api/v1/health", "/api/v1/scale")
"""They answer from the latest tick and never block, so the thread that runs the server answers them."""
WAITING_PATHS = ("/executions", "/api/v1/executions", "/api/v1/deployments/", "/static/")
"""These may wait for n8n's database, a deployment or the disk, so they have threads of their own. All other
pages share one thread: Python runs one at a time, so more would only hold more pages in memory at once."""

MAX_CONNECTIONS = 256
"""Each may hold an open file too, and a process may often have only 1,024."""
ACCEPTS_AT_ONCE = 32
RUSH = 4
"""With so many new connections at once, pages pause until all are taken in: a scrape may be among them."""
MAX_PAUSE_SECONDS = 1
IDLE_SECONDS = 75
SEND_BUFFER_BYTES = 65536
"""The kernel's buffers grow to megabytes each if left alone, and count toward a container's limit."""
SWITCH_SECONDS = 0.0005
"""How long a thread that renders a page may run while a scrape waits. Python's default is 5 ms."""


class _Connection(HTTPChannel):
    requests: list[Any]
    server: "Server"

    def received(self, data: bytes) -> bool:
        """Takes one request at a time, so that a client can have only one answer waiting for it.

        One that sends more without reading gets the first answer and is closed; HTTP has it ask again.
        """
        while data and not self.requests:
            head, end, data = data.partition(b"\r\n\r\n")
            super().received(head + end)
        if self.requests:
            if data.strip() or len(self.requests) > 1:
                del self.requests[1:]
                self.requests[0].headers["CONNECTION"] = "close"
            self.server.dispatch(self)
        return True

    def service(self) -> None:
        if threading.current_thread() is not self.server.thread:
            self.server.calm.wait(MAX_PAUSE_SECONDS)
        super().service()

    def write_soon(self, data: Any) -> int:
        if isinstance(data, bytes) and data:
            # Not copied: all connections share the one copy of the metrics or of a script, and none that
            # stays open piles up what it was sent.
            data = ReadOnlyFileBasedBuffer(io.BytesIO(data))
            data.prepare()
        return super().write_soon(data)


class Server(TcpWSGIServer):
    channel_class = _Connection
    active_channels: Any

    def __init__(self, app: WSGIApplication, listener: socket.socket, path_prefix: str) -> None:
        self.thread = threading.current_thread()
        self.calm = threading.Event()
        self._accepted = 0
        self._path_prefix = path_prefix
        self._waiting = ThreadedTaskDispatcher()
        self._waiting.set_thread_count(2)
        self._quick: deque[HTTPChannel] = deque()
        self._sockets: dict[int, Any] = {}
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        super().__init__(
            app,
            self._sockets,
            _sock=listener,
            bind_socket=False,
            sockinfo=(listener.family, listener.type, listener.proto, listener.getsockname()),
            ident="n8n-vitals",
            threads=1,
            backlog=2048,
            connection_limit=2 * MAX_CONNECTIONS,
            max_request_header_size=65536,
            max_request_body_size=65536,
            outbuf_high_watermark=sys.maxsize,
            clear_untrusted_proxy_headers=False,
            log_socket_errors=False,
        )

    def run(self) -> None:
        """Until an interrupt, in the thread that made the server."""
        sys.setswitchinterval(SWITCH_SECONDS)
        while True:
            self._accepted = 0
            wasyncore.loop(1 if self.calm.is_set() else 0, use_poll=True, map=self._sockets, count=1)
            while self._quick:
                self._quick.popleft().service()
            self._close_stale()
            if not self._accepted:
                self.calm.set()

    def add_task(self, task: Any) -> None:
        """Left to `dispatch`, which comes once it is known whether more requests follow."""

    def dispatch(self, connection: _Connection) -> None:
        request = connection.requests[0]
        paths = () if request.error else (request.path, request.path.removeprefix(self._path_prefix))
        if request.error or any(path in QUICK_PATHS for path in paths):
            self._quick.append(connection)
        else:
            waits = any(path.startswith(WAITING_PATHS) for path in paths)
            (self._waiting if waits else self.task_dispatcher).add_task(connection)  # type: ignore[arg-type]

    def handle_accept(self) -> None:
        while self._accepted < ACCEPTS_AT_ONCE:
            before = len(self._sockets)
            super().handle_accept()
            if len(self._sockets) == before:
                break
            self._accepted += 1
            if self._accepted == RUSH:
                self.calm.clear()

    def _close_stale(self) -> None:
        """To make room, those that have been silent longest go first."""
        connections = list(self.active_channels.values())
        excess, idle_since = len(connections) - MAX_CONNECTIONS, time.time() - IDLE_SECONDS
        for place, connection in enumerate(sorted(connections, key=lambda one: one.last_activity)):
            if place >= excess and connection.last_activity > idle_since:
                break
            connection.handle_close()
