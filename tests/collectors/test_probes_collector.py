"""n8n's health URLs and pool gauges, and what else may be found behind such a URL."""

import socket
import threading
import time
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lab.n8n_process import N8nProcess
from lab.processes import wait_for
from lab.servers import MARKER
from n8n_vitals.collectors import probes


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        self.server.thawed.wait()
        status, body = self.server.answers.get(self.path, (404, ""))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(host, port):
    with ThreadingHTTPServer((host, port), Proxy) as server:
        server.asked, server.answers, server.address = [], {}, f"{host}:{server.server_port}"
        server.thawed = threading.Event()
        server.thawed.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.thawed.set()
        server.shutdown()


@pytest.fixture
def proxy():
    with serving("127.0.0.1", 0) as server:
        yield server


METRICS = {"VITALS_READ_N8N_METRICS": "true"}


def sample(watch, *urls):
    return watch({"VITALS_N8N_URLS": ",".join(urls)} | METRICS).samples("n8n")["probes"]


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
        assert probe.event_loop_max_lag_seconds >= probe.event_loop_lag_seconds >= 0
        assert probe.role == "main" and 0 < time.time() - probe.started_stamp < 600
        assert probe.resident_bytes > probe.heap_bytes > 50_000_000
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


def test_a_name_with_several_addresses_is_asked_at_each(proxy, watch, monkeypatch):
    look_up = socket.getaddrinfo

    def with_replicas(host, *rest, **options):
        hosts = ("127.0.0.1", "127.0.0.2") if host == "workers.localhost" else (host,)
        return [entry for each in hosts for entry in look_up(each, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", with_replicas)
    with serving("127.0.0.2", proxy.server_port) as second:
        for heap, server in enumerate((proxy, second), 1):
            server.answers = {
                "/healthz": (200, ""),
                "/metrics": (200, f"n8n_nodejs_heap_size_used_bytes {heap}"),
            }
        found = sample(watch, f"http://workers.localhost:{proxy.server_port}").reading.probes
    assert [(probe.address, probe.heap_bytes) for probe in found] == [(proxy.address, 1), (second.address, 2)]


def test_the_health_route_moves_with_n8ns_setting_and_metrics_are_left_unread_by_default(proxy, watch):
    proxy.answers = {"/ping": (200, ""), "/ping/readiness": (200, "")}
    settings = {"N8N_ENDPOINT_HEALTH": "ping"}
    found = watch({"VITALS_N8N_URLS": f"http://{proxy.address}"} | settings).samples("n8n")["probes"]
    assert (found.reading.probes[0].ready, found.gaps) == (True, ())
    assert [path for path, _ in proxy.asked] == ["/ping", "/ping/readiness", "/rest/settings"]


def test_main_is_known_without_its_metrics_but_not_by_what_a_starting_process_answers(proxy, watch):
    watching = watch({"VITALS_N8N_URLS": f"http://{proxy.address}"})

    def role(readiness, settings):
        routes = {"/healthz": 200, "/healthz/readiness": readiness, "/rest/settings": settings}
        proxy.answers = {path: (status, "") for path, status in routes.items()}
        return watching.read("n8n")["probes"].probes[0].role

    assert [role(503, 200), role(200, 404), role(200, 200), role(503, 503)] == [None, None, "main", "main"]


def test_a_main_that_is_back_is_not_ready_before_it_has_its_routes(proxy, watch):
    watching = watch({"VITALS_N8N_URLS": f"http://{proxy.address}"})
    early = dict.fromkeys(("/healthz", "/healthz/readiness"), (200, ""))
    whole, readiness = early | {"/rest/settings": (200, "")}, []
    for proxy.answers in (whole, {}, early, whole):
        reading = watching.samples("n8n")["probes"].reading
        readiness.append(reading.probes[0].ready if reading else "gone")
    assert readiness == [True, "gone", None, True]


def test_cpu_use_is_not_measured_across_a_restart(proxy, watch):
    watching = watch({"VITALS_N8N_URLS": f"http://{proxy.address}"} | METRICS)

    def cpu_ratio(started, cpu_seconds):
        gauges = f"n8n_process_start_time_seconds {started}\nn8n_process_cpu_seconds_total {cpu_seconds}\n"
        proxy.answers = {"/healthz": (200, ""), "/metrics": (200, gauges)}
        return watching.read("n8n")["probes"].probes[0].cpu_ratio

    assert (cpu_ratio(100, 5), cpu_ratio(100, 5), cpu_ratio(200, 9)) == (None, 0, None)
    assert cpu_ratio(200, 10) > 0


def test_the_only_process_freezing_is_a_reading_and_keeps_its_role(proxy, watch, monkeypatch):
    proxy.answers = {"/healthz": (200, ""), "/metrics": (200, "n8n_instance_role_leader 1")}
    watching = watch({"VITALS_N8N_URLS": f"http://{proxy.address}"} | METRICS)
    watching.read("n8n")
    proxy.thawed.clear()
    monkeypatch.setattr(probes, "TIMEOUT_SECONDS", 0.1)
    [probe] = watching.read("n8n")["probes"].probes
    assert (probe.alive, probe.timed_out, probe.role) == (False, True, "main")
