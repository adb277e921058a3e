"""Asks n8n's processes whether they are alive and ready, and if told to, for their metrics."""

import http.client
import re
import socket
import ssl
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import SplitResult, unquote, urlsplit

from n8n_vitals.collectors.n8n_metrics import samples_named
from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.collectors.webhook_calls import CallReporter, Counts, Routes, counts_in
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.connections import Probe, ProbesReading

TIMEOUT_SECONDS = 2.0
DEADLINE_SECONDS = 4.0
MAX_METRICS_BYTES = 4_000_000
MAX_REPLICAS = 100
"""Of one URL."""
ONLY_ON_MAIN = "/rest/settings"
"""The editor asks for this before anyone has signed in."""
_GAUGES = (
    "instance_role_leader",
    "db_pool_connections_active",
    "db_pool_connections_max",
    "db_pool_requests_pending",
    "nodejs_eventloop_lag_seconds",
    "nodejs_eventloop_lag_p90_seconds",
    "nodejs_eventloop_lag_max_seconds",
    "nodejs_heap_size_used_bytes",
    "process_cpu_seconds_total",
    "process_resident_memory_bytes",
    "process_start_time_seconds",
)


@dataclass(frozen=True, slots=True)
class _Routes:
    health: str
    read_metrics: bool
    webhooks: Routes


class ProbesCollector:
    name = "probes"

    def __init__(
        self, urls: Sequence[str], health_path: str, webhooks: Routes, *, read_metrics: bool
    ) -> None:
        self._routes = _Routes(health_path, read_metrics, webhooks)
        self._calls = CallReporter()
        self._targets = [_Target(urlsplit(url), self._routes) for url in urls]

    def collect(self, gaps: list[Gap]) -> ProbesReading:
        deadline = time.monotonic() + DEADLINE_SECONDS
        for target in self._targets:
            target.start()
        by_address = {probe.address: probe for target in self._targets for probe in target.finish(deadline)}
        probes = tuple(by_address.values())
        if not any(probe.alive or probe.timed_out for probe in probes):
            addresses = ", ".join(probe.address for probe in probes[:5])
            message = f"No n8n answers {self._routes.health} at {addresses}."
            raise CollectionError("unreachable", f"{message} Check VITALS_N8N_URLS and N8N_ENDPOINT_HEALTH.")
        if silent := [probe.address for probe in probes if not probe.alive]:
            remedy = "Check VITALS_N8N_URLS."
            # One that timed out has answered before.
            if any(not (probe.alive or probe.timed_out or probe.role == "main") for probe in probes):
                remedy += " A worker needs QUEUE_HEALTH_CHECK_ACTIVE=true."
            gaps.append(Gap("n8n_health", f"No answer from {', '.join(silent[:5])}.", remedy))
        ready = [probe for probe in probes if probe.ready and self._routes.read_metrics]
        # n8n 1.x has no pool gauges to switch on.
        if bare := [p.address for p in ready if p.pool_max is None and (p.version or "")[:2] != "1."]:
            remedy = "On n8n 2.x, set N8N_METRICS=true and N8N_METRICS_INCLUDE_DB_POOL_METRICS=true."
            gaps.append(Gap("n8n_pool_metrics", f"No pool gauges from {', '.join(bare[:5])}.", remedy))
        if bare := [probe.address for probe in ready if probe.heap_bytes is None]:
            message = f"No memory or CPU figures from {', '.join(bare[:5])}."
            gaps.append(Gap("n8n_process_metrics", message, "Set N8N_METRICS=true on that n8n process."))
        processes = {process.address: process for target in self._targets for process in target.processes}
        if cut := [address for address, process in processes.items() if process.is_cut_off]:
            message = f"The metrics of {', '.join(cut[:5])} are too long to be read whole."
            remedy = "Restart that n8n process. It keeps a series for every path that was ever called."
            gaps.append(Gap("n8n_metrics_size", message, remedy))
        counted = [calls for process in processes.values() if (calls := process.take_calls()) is not None]
        return ProbesReading(probes, self._calls.report(sum(counted, Counter())) if counted else None)


class _Target:
    """One URL. A name with several addresses, such as a headless Service's, stands for a process at each."""

    def __init__(self, url: SplitResult, routes: _Routes) -> None:
        self._url = url
        self._routes = routes
        self._host = url.hostname or ""
        self._processes = {self._host: _Process(url, self._host, routes)}
        self._thread: threading.Thread | None = None

    @property
    def processes(self) -> list["_Process"]:
        return list(self._processes.values())

    def start(self) -> None:
        for process in self._processes.values():
            process.forget_answer()
        # A name lookup has no timeout, so it needs a thread too.
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._start_each, daemon=True)
            self._thread.start()

    def finish(self, deadline: float) -> list[Probe]:
        assert self._thread is not None
        self._thread.join(max(0.0, deadline - time.monotonic()))
        return [process.finish(deadline) for process in self._processes.values()]

    def _start_each(self) -> None:
        known = self._processes
        self._processes = {
            host: known.get(host) or _Process(self._url, host, self._routes) for host in self._replicas()
        }
        for process in self._processes.values():
            process.start()

    def _replicas(self) -> list[str]:
        try:
            found = socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            found = []
        # A process with an address in both families must not count twice.
        found = [entry for entry in found if entry[0] == socket.AF_INET] or found
        addresses = sorted({str(entry[4][0]) for entry in found})
        return addresses[:MAX_REPLICAS] if len(addresses) > 1 else [self._host]


class _Process:
    """Uses http.client, which follows no redirect and no proxy variable."""

    def __init__(self, url: SplitResult, host: str, routes: _Routes) -> None:
        self._url = url
        self._host = host
        self._routes = routes
        self._headers = {"User-Agent": "n8n-vitals"}
        if url.username:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}"
            self._headers["Authorization"] = "Basic " + b64encode(login.encode()).decode()
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._port = url.port or (443 if self._tls else 80)
        self._probe = Probe(f"[{host}]:{self._port}" if ":" in host else f"{host}:{self._port}")
        self._has_answered = self._was_main = False
        self._serves_editor = False
        """Since it last failed to answer."""
        self._cpu: tuple[float | None, float, float] | None = None
        """Its start, its CPU time, and when that was read."""
        self._totals: tuple[float | None, Counts] | None = None
        """Its start, and the calls that it had answered by the last time that it was asked."""
        self._new_calls: Counts | None = None
        self.is_cut_off = False
        self._thread: threading.Thread | None = None
        self._socket: socket.socket | None = None

    @property
    def address(self) -> str:
        return self._probe.address

    def take_calls(self) -> Counts | None:
        calls, self._new_calls = self._new_calls, None
        return calls

    def forget_answer(self) -> None:
        self._serves_editor &= self._probe.alive
        self._probe = Probe(self._probe.address, role=self._probe.role)

    def start(self) -> None:
        if self._thread is None or not self._thread.is_alive():
            thread = threading.Thread(target=self._ask, daemon=True)
            thread.start()
            self._thread = thread

    def finish(self, deadline: float) -> Probe:
        """What is known by the deadline."""
        if self._thread is not None:
            self._thread.join(max(0.0, deadline - time.monotonic()))
            if self._thread.is_alive() and self._socket is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
        return self._probe

    def _ask(self) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            if not self._ask_health():
                return
            self._ask_readiness()
            if self._routes.read_metrics:
                status, text, _ = self._get("/metrics", MAX_METRICS_BYTES)
                if status == 200:
                    self.is_cut_off = len(text.encode()) >= MAX_METRICS_BYTES
                    text = text.rpartition("\n")[0] if self.is_cut_off else text
                    self._read_gauges(text)
                    self._read_calls(text)

    def _ask_readiness(self) -> None:
        ready = {200: True, 503: False}.get(self._get(f"{self._routes.health}/readiness", 1000)[0])
        # Until it is ready, a webhook process answers every path.
        if ready and not self._serves_editor:
            self._serves_editor = self._get(ONLY_ON_MAIN, 0)[0] == 200
            if self._serves_editor:
                self._was_main, self._probe = True, replace(self._probe, role="main")
            elif self._was_main:
                ready = None  # 1.x says that it is ready long before it has its routes.
        self._probe = replace(self._probe, ready=ready)

    def _ask_health(self) -> bool:
        """The route does no work, so the time of its answer is the time that any request waits for n8n."""
        self._socket = None
        try:
            status, _, seconds = self._get(self._routes.health, 1000)
        except TimeoutError:
            self._probe = replace(self._probe, timed_out=self._has_answered and self._socket is not None)
            return False
        if status == 200:
            self._has_answered = True
            self._probe = replace(self._probe, alive=True, response_seconds=round(seconds, 3))
        return status == 200

    def _get(self, path: str, max_bytes: int) -> tuple[int, str, float]:
        """The status, the body, and the time from the request to the answer."""
        name = self._url.hostname or ""
        connection = http.client.HTTPConnection(name, self._port)
        connection.default_port = 443 if self._tls else 80
        try:
            connection.sock = socket.create_connection((self._host, self._port), TIMEOUT_SECONDS)
            self._socket = connection.sock
            if self._tls:
                self._socket = connection.sock = self._tls.wrap_socket(connection.sock, server_hostname=name)
            began = time.monotonic()
            connection.request("GET", self._url.path + path, headers=self._headers)
            with connection.getresponse() as response:
                seconds = time.monotonic() - began
                return response.status, response.read(max_bytes).decode(errors="replace"), seconds
        finally:
            connection.close()

    def _read_gauges(self, text: str) -> None:
        gauges, version = _gauges_and_version(text)
        probe = replace(_with_gauges(self._probe, gauges), version=version)
        cpu_seconds, now = gauges.get("process_cpu_seconds_total"), time.monotonic()
        if cpu_seconds is not None:
            if self._cpu and self._cpu[0] == probe.started_stamp and cpu_seconds >= self._cpu[1]:
                ratio = (cpu_seconds - self._cpu[1]) / (now - self._cpu[2])
                probe = replace(probe, cpu_ratio=round(ratio, 3))
            self._cpu = (probe.started_stamp, cpu_seconds, now)
        self._probe = probe

    def _read_calls(self, text: str) -> None:
        totals, started = counts_in(text, self._routes.webhooks), self._probe.started_stamp
        before, self._totals = self._totals, None if totals is None else (started, totals)
        if totals is not None:
            self._new_calls = totals - before[1] if before and before[0] == started else Counter()


def _gauges_and_version(text: str) -> tuple[dict[str, float], str | None]:
    gauges: dict[str, float] = {}
    version = None
    for name, sample in samples_named(text, *_GAUGES, "version_info"):
        if name != "version_info":
            gauges.setdefault(name, round(sample.value, 3))
        elif not sample.name.endswith("nodejs_version_info"):
            said = re.fullmatch(r"v?([0-9][\w.-]{0,30})", sample.labels.get("version", ""))
            version = version or (said and said[1])
    return gauges, version


def _with_gauges(probe: Probe, gauges: dict[str, float]) -> Probe:
    def whole(name: str) -> int | None:
        return int(gauges[name]) if name in gauges else None

    lag = gauges.get("nodejs_eventloop_lag_p90_seconds", gauges.get("nodejs_eventloop_lag_seconds"))
    return replace(
        probe,
        role="main" if "instance_role_leader" in gauges else probe.role,
        pool_active=whole("db_pool_connections_active"),
        pool_max=whole("db_pool_connections_max"),
        pool_pending=whole("db_pool_requests_pending"),
        event_loop_lag_seconds=lag,
        event_loop_max_lag_seconds=gauges.get("nodejs_eventloop_lag_max_seconds"),
        started_stamp=gauges.get("process_start_time_seconds"),
        heap_bytes=whole("nodejs_heap_size_used_bytes"),
        resident_bytes=whole("process_resident_memory_bytes"),
    )
