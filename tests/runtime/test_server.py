"""Scrapes and probes are answered, whatever other clients do and however long a page takes."""

import http.client
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import psutil
import pytest

from n8n_vitals_cli.server import MAX_CONNECTIONS

SERVE = """
import resource, threading
import n8n_vitals_dashboard
from n8n_vitals.replay import open_example
from n8n_vitals.settings import load_serving
from n8n_vitals_cli import web

def with_test_routes(*arguments, create=n8n_vitals_dashboard.create_app):
    app = create(*arguments)
    app.add_url_rule("/never", "never", threading.Event().wait)
    return app

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
n8n_vitals_dashboard.create_app = with_test_routes
serving = load_serving({"VITALS_PATH_PREFIX": "/vitals"}, "127.0.0.1:0")
source, listener = open_example(), web.bind(serving)
print(listener.getsockname()[1], flush=True)
web.run(source, serving, listener)
"""


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


CROWDS = {
    "idle": b"",
    "half a request": get("/metrics")[:-5],
    "never reading scrapes": get("/metrics") * 200,
    "never reading a large file": get("/static/0/plotly.min.js") * 20,
    "waiting for a page that hangs": get("/never"),
}


@pytest.fixture(scope="module")
def server():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    with subprocess.Popen([sys.executable, "-c", SERVE], stdout=subprocess.PIPE) as process:
        try:
            yield psutil.Process(process.pid), ("127.0.0.1", int(process.stdout.readline()))
        finally:
            process.kill()


def ask(connection, path, method="GET", body=None):
    connection.request(method, path, body)
    answer = connection.getresponse()
    return answer.status, answer.read()


def test_one_connection_serves_request_after_request(server):
    with closing(http.client.HTTPConnection(*server[1], timeout=60)) as connection:
        assert ask(connection, "/healthz") == (200, b"ok\n")
        used = connection.sock
        assert ask(connection, "/healthz", "POST", b"a\r\n\r\nb" * 3000)[0] == 405
        assert len(ask(connection, "/static/0/plotly.min.js")[1]) > 1_000_000
        assert b"</html>" in ask(connection, "/vitals/")[1]
        assert connection.sock is used


def test_requests_sent_ahead_get_the_first_answer_and_are_told_to_ask_again(server):
    with socket.create_connection(server[1], timeout=60) as client, client.makefile("rb") as answers:
        client.sendall(get("/healthz") * 3)
        answer = answers.read()
    assert (answer.count(b"200 OK"), b"Connection: close" in answer) == (1, True)


@pytest.mark.long
@pytest.mark.parametrize("crowd", CROWDS)
def test_scrapes_and_probes_are_answered_among_a_thousand_such_clients(server, crowd):
    """These clients never go away, so any answer shows that it did not wait for them."""
    process, address = server
    before = process.memory_info().rss
    with ExitStack() as clients:
        for _ in range(1000):
            client = clients.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(address)
            client.sendall(CROWDS[crowd])

        for path in ("/metrics", "/healthz", "/vitals/metrics", "/api/v1/status"):
            with closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
                assert ask(connection, path)[0] == 200
        assert process.num_fds() < 2 * MAX_CONNECTIONS + 100
        assert process.memory_info().rss - before < 30_000_000
