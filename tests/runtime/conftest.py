import json
import os
import sys
import threading
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lab.processes import Process, free_port
from tests.runtime.messaging import World

COMMAND = [sys.executable, "-m", "n8n_vitals_cli"]


@pytest.fixture
def nowhere():
    """Settings for servers that are not there."""
    return {
        "VITALS_POSTGRES_URL": f"postgresql://vitals:s3cr3t@127.0.0.1:{free_port()}/n8n",
        "VITALS_REDIS_URL": f"redis://:s3cr3t@127.0.0.1:{free_port()}",
        "VITALS_INTERVAL_SECONDS": "0.2",
    }


class Server(Process):
    """The real command, in a process of its own."""

    def __init__(self, arguments, environment, log, port):
        super().__init__([*COMMAND, *arguments], log, env={"PATH": os.defpath} | environment)
        self.port = port
        self.wait_until(lambda: "Dashboard at" in log.read_text())

    def get(self, path, host="127.0.0.1", **headers):
        request = urllib.request.Request(f"http://{host}:{self.port}{path}", headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as answer:
            return answer.read().decode()

    def status(self):
        return json.loads(self.get("/api/v1/status"))


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def run(*arguments, environment=None, host="127.0.0.1"):
            """Without a host, the address is left to PORT, as on a platform."""
            port = free_port()
            listen = ["--listen", f"{host}:{port}"] if host else []
            environment = {"PORT": str(port)} | (environment or {})
            server = Server([*arguments, *listen], environment, tmp_path / f"{port}.log", port)
            stack.callback(server.kill)
            return server

        yield run


class Receiver(ThreadingHTTPServer):
    """A webhook that keeps the notifications it is sent, and the heartbeats."""

    def __init__(self):
        self.messages, self.answers, self.open = [], [], threading.Event()
        self.visits = []
        self.open.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.open.wait()
                code = receiver.answers.pop(0) if receiver.answers else 200
                if code == 200:
                    receiver.messages.append(message)
                self.send_response(code)
                self.end_headers()

            def do_GET(self):
                receiver.visits.append((self.path, self.headers["Authorization"]))
                self.send_response(receiver.answers.pop(0) if receiver.answers else 200)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"json://me:s3cr3t@127.0.0.1:{self.server_port}/hook?rto=60"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *details):
        self.open.set()
        self.shutdown()
        self.server_close()

    def titles(self):
        return [message["title"] for message in self.messages]


@pytest.fixture
def new_receiver():
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Receiver())


@pytest.fixture
def world(tmp_path, monkeypatch):
    made = World(tmp_path / "data", monkeypatch)
    yield made
    made.close()
