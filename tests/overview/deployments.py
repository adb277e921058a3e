"""Deployments to point an overview or an assistant at: real applications, and scripted sockets."""

import json
import socketserver
import threading
import time
from contextlib import suppress

import anyio
from mcp import Client

from n8n_vitals.outputs.status import iso
from n8n_vitals.overview.fleet import Fleet
from n8n_vitals.settings.overview import Overview, Remote


def http(body, status="200 OK", headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


def status(state="ok", summary="n8n is keeping up", behind=0.0, **more):
    """With no more than release 0.1.0 has."""
    at = iso(time.time() - behind)
    return {"status": state, "summary": summary, "sampled_at": at, "version": "0.1.0"} | more


class Scripted(socketserver.ThreadingTCPServer):
    """By route, an answer is JSON, the bytes to send, or a function that yields them piece by piece."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, **answers):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests, self.closing = answers, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def hang(self):
        self.closing.wait()
        yield b""


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")).decode()
        self.server.requests.append(head)
        route = head.partition("/api/v1/")[2].partition(" ")[0].partition("?")[0]
        answer = self.server.answers.get(route, http(b"Not found", "404 Not Found"))
        answer = http(answer) if isinstance(answer, dict) else answer
        with suppress(OSError):
            for piece in answer() if callable(answer) else [answer]:
                self.wfile.write(piece)


class Clock:
    def __init__(self):
        self.at = 1000.0

    def __call__(self):
        return self.at


def fleet_of(urls, clock=time.monotonic, password="", **settings):
    """Asked once. `urls` is by name."""
    remotes = tuple(Remote(name, url, url, password=password) for name, url in urls.items())
    fleet = Fleet(Overview(remotes, 15, 120, **settings), clock)
    poll(fleet)
    return fleet


def poll(fleet):
    for watch in fleet.watches.values():
        watch.poll()


def converse(server, talk):
    """Runs `talk(ask, client)` against an MCP server or command, with the SDK's own client."""

    async def session():
        async with Client(server) as client:

            async def ask(tool, **arguments):
                """The answer's data, or the text of its error."""
                result = await client.call_tool(tool, arguments)
                [content] = result.content
                return content.text if result.is_error else json.loads(content.text)["untrusted_data"]

            return await talk(ask, client)

    # In a thread of its own, since Playwright may have an event loop running in this one.
    with anyio.from_thread.start_blocking_portal() as portal:
        return portal.call(session)
