"""Asks n8n's processes whether they are alive and ready, and reads their pool gauges."""

import http.client
import math
import re
import socket
import threading
import time
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from n8n_vitals.collectors.runner import CollectionError
from n8n_vitals.model.readings import Gap
from n8n_vitals.model.readings.connections import Probe, ProbesReading

TIMEOUT_SECONDS = 2.0
DEADLINE_SECONDS = 4.0
MAX_METRICS_BYTES = 4_000_000


class ProbesCollector:
    name = "probes"

    def __init__(self, urls: Sequence[str]) -> None:
        self._processes = [_Process(url) for url in urls]

    def collect(self, gaps: list[Gap]) -> ProbesReading:
        deadline = time.monotonic() + DEADLINE_SECONDS
        for process in self._processes:
            process.start()
        probes = tuple(process.finish(deadline) for process in self._processes)
        if not any(probe.alive for probe in probes):
            addresses = ", ".join(probe.address for probe in probes[:5])
            raise CollectionError(
                "unreachable", f"No n8n answers /healthz at {addresses}. Check VITALS_N8N_URLS."
            )
        if silent := [probe.address for probe in probes if not probe.alive]:
            remedy = "Check VITALS_N8N_URLS. A worker needs QUEUE_HEALTH_CHECK_ACTIVE=true."
            gaps.append(Gap("n8n_health", f"No answer from {', '.join(silent[:5])}.", remedy))
        # n8n 1.x has no pool gauges to switch on.
        if bare := [
            p.address for p in probes if p.ready and p.pool_max is None and (p.version or "")[:2] != "1."
        ]:
            remedy = "On n8n 2.x, set N8N_METRICS=true and N8N_METRICS_INCLUDE_DB_POOL_METRICS=true."
            gaps.append(Gap("n8n_pool_metrics", f"No pool gauges from {', '.join(bare[:5])}.", remedy))
        return ProbesReading(probes)


class _Process:
    """Uses http.client, which follows no redirect and no proxy variable."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._headers = {"User-Agent": "n8n-vitals"}
        if self._url.username:
            login = f"{unquote(self._url.username)}:{unquote(self._url.password or '')}"
            self._headers["Authorization"] = "Basic " + b64encode(login.encode()).decode()
        host = self._url.hostname or ""
        self._port = self._url.port or (443 if self._url.scheme == "https" else 80)
        self._address = f"[{host}]:{self._port}" if ":" in host else f"{host}:{self._port}"
        self._probe = Probe(self._address)
        self._thread: threading.Thread | None = None
        self._socket: socket.socket | None = None

    def start(self) -> None:
        self._probe = Probe(self._address)
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._ask, daemon=True)
            self._thread.start()

    def finish(self, deadline: float) -> Probe:
        """What is known by the deadline."""
        assert self._thread is not None
        self._thread.join(max(0.0, deadline - time.monotonic()))
        if self._thread.is_alive() and self._socket is not None:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        return self._probe

    def _ask(self) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            if self._get("/healthz", 1000)[0] != 200:
                return
            self._probe = Probe(self._address, alive=True)
            ready = {200: True, 503: False}.get(self._get("/healthz/readiness", 1000)[0])
            self._probe = Probe(self._address, alive=True, ready=ready)
            status, text = self._get("/metrics", MAX_METRICS_BYTES)
            if status == 200:
                self._probe = _with_gauges(self._address, ready, text)

    def _get(self, path: str, max_bytes: int) -> tuple[int, str]:
        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        connection = kind(self._url.hostname or "", self._port, timeout=TIMEOUT_SECONDS)
        try:
            connection.request("GET", self._url.path + path, headers=self._headers)
            self._socket = connection.sock
            with connection.getresponse() as response:
                return response.status, response.read(max_bytes).decode(errors="replace")
        finally:
            connection.close()


def _with_gauges(address: str, ready: bool | None, text: str) -> Probe:
    """Matches the ends of names, since N8N_METRICS_PREFIX can be anything."""

    def gauge(name: str) -> float | None:
        match = re.search(
            rf"{name}(?:\{{[^}}\n]*\}})? ([0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?)$", text, re.MULTILINE
        )
        return round(float(match[1]), 3) if match and math.isfinite(float(match[1])) else None

    def whole(name: str) -> int | None:
        value = gauge(name)
        return None if value is None else int(value)

    versions = re.findall(r'(\w{0,7})version_info\{(?:[^}\n]*,)?version="v?([0-9][\w.-]{0,30})"', text)
    lag = gauge("nodejs_eventloop_lag_p90_seconds")
    return Probe(
        address,
        alive=True,
        ready=ready,
        version=next((version for prefix, version in versions if prefix != "nodejs_"), None),
        pool_active=whole("db_pool_connections_active"),
        pool_max=whole("db_pool_connections_max"),
        pool_pending=whole("db_pool_requests_pending"),
        event_loop_lag_seconds=gauge("nodejs_eventloop_lag_seconds") if lag is None else lag,
    )
