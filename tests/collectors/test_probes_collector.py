"""n8n's health URLs and pool gauges, and what else may be found behind such a URL."""

import socket
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lab.n8n_process import N8nProcess
from lab.processes import wait_for
from lab.servers import MARKER


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        status, body = self.server.answers.get(self.path, (404, ""))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy():
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.asked, server.answers, server.address = [], {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def sample(watch, *urls):
    return watch({"VITALS_N8N_URLS": ",".join(urls)}).samples("n8n")["probes"]


@pytest.mark.n8n
@pytest.mark.full
@pytest.mark.parametrize("shared_postgres", [17], indirect=True)
def test_a_real_n8n_shows_readiness_its_version_and_on_2x_its_pool(n8n_postgres, n8n_version, watch):
    metrics = {
        "N8N_METRICS": "true",
        "N8N_METRICS_INCLUDE_DB_POOL_METRICS": "true",
        "N8N_METRICS_PREFIX": "flows_",
        "DB_POSTGRESDB_POOL_SIZE": "3",
    }
    with N8nProcess(n8n_version, "main", n8n_postgres.env() | metrics) as main:
        found = sample(watch, main.url)
        [probe] = found.reading.probes
        assert (probe.alive, probe.ready, probe.version, found.gaps) == (True, True, n8n_version, ())
        assert probe.event_loop_lag_seconds >= 0
        if n8n_version.startswith("2."):
            assert probe.pool_max == 3 and 0 <= probe.pool_active <= 3 and probe.pool_pending >= 0
        else:
            assert probe.pool_max is None
        n8n_postgres.execute("ALTER DATABASE n8n ALLOW_CONNECTIONS false", database="postgres")
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'n8n'"
        n8n_postgres.execute(ending, database="postgres")
        wait_for(lambda: sample(watch, main.url).reading.probes[0].ready is False, "unreadiness", every=1)


def test_a_login_and_a_path_in_the_url_are_used_and_not_shown(proxy, watch):
    proxy.answers = {"/n8n/healthz": (200, ""), "/n8n/healthz/readiness": (503, "")}
    [probe] = sample(watch, f"http://me:%40{MARKER}@{proxy.address}/n8n/").reading.probes
    assert (probe.address, probe.alive, probe.ready, probe.pool_max) == (proxy.address, True, False, None)
    assert {b64decode(login.split()[1]).decode() for _, login in proxy.asked} == {f"me:@{MARKER}"}


def test_a_redirect_is_not_followed_and_is_no_sign_of_life(proxy, watch):
    proxy.answers = {"/healthz": (302, ""), "/elsewhere": (200, "")}
    failure = sample(watch, f"http://{proxy.address}").failure
    assert "VITALS_N8N_URLS" in failure.message
    assert [path for path, _ in proxy.asked] == ["/healthz"]


def test_a_page_in_place_of_metrics_gives_no_figures_and_names_the_settings(proxy, watch):
    proxy.answers = dict.fromkeys(("/healthz", "/healthz/readiness", "/metrics"), (200, f"<p>{MARKER}"))
    found = sample(watch, f"http://{proxy.address}")
    assert (found.reading.probes[0].pool_pending, found.reading.probes[0].version) == (None, None)
    assert "N8N_METRICS=true" in found.gaps[0].remedy


def test_a_silent_process_does_not_hide_the_others(proxy, watch):
    proxy.answers = {"/healthz": (200, "")}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        found = sample(watch, f"http://{address}", f"http://{proxy.address}")
    assert [probe.alive for probe in found.reading.probes] == [False, True]
    assert address in found.gaps[0].message
