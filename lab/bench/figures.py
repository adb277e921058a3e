"""A row of the benchmark's table, and the instruments that all parts share."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

import psutil
from prometheus_client.parser import text_string_to_metric_families

from lab import install
from lab.servers import Server


@dataclass(frozen=True, slots=True)
class Size:
    n8n: str
    small: bool = False
    """To try the benchmark itself."""

    def of(self, full: int, small: int) -> int:
        return small if self.small else full


@dataclass(frozen=True, slots=True)
class Row:
    measure: str
    figure: str
    target: str = ""
    met: bool | None = None
    """None for a figure that has no target."""


def under(measure: str, value: float, limit: float, unit: str) -> Row:
    return Row(measure, f"{value:.0f} {unit}", f"Under {limit:.0f} {unit}", value < limit)


def slowest(measure: str, seconds: Mapping[str, float], limit: float) -> Row:
    """One row for many pages. It names each that is over the limit, and the log has them all."""
    install.say(f"{measure}: " + "; ".join(f"{name} {ms(it)}" for name, it in seconds.items()))
    ranked = sorted(seconds, key=lambda name: -seconds[name])
    over = [name for name in ranked if seconds[name] >= limit]
    figure = "; ".join(f"{ms(seconds[name])} for {name}" for name in over or ranked[:1])
    return Row(f"{measure}, slowest of {len(seconds)}", figure, f"Under {ms(limit)}", not over)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def cpu_seconds(*pids: int) -> float:
    """Of all their threads. This is clock_getcpuclockid(3), since /proc counts in steps of 10 ms."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def resident_mb(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def peak_resident_mb(server: Server) -> float:
    """The kernel's high-water mark, which no spike can slip past."""
    with Path(f"/proc/{server.process.pid}/status").open() as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


class Client:
    """One kept-alive connection that asks for gzip, as Prometheus and browsers do."""

    def __init__(self, server: Server, *, timed: bool = True) -> None:
        """A run's page answers 429 while the database is busy. That must not pass for a quick page."""
        self._connection = HTTPConnection(server.host, server.port, timeout=120)
        self._accepted = (200,) if timed else (200, 429)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def seconds_for(self, path: str) -> float:
        began = time.perf_counter()
        self._get(path, "gzip")
        return time.perf_counter() - began

    def text_of(self, path: str) -> str:
        return self._get(path, "identity").decode()

    def _get(self, path: str, encoding: str) -> bytes:
        self._connection.request("GET", path, headers={"Accept-Encoding": encoding})
        response = self._connection.getresponse()
        if response.status not in self._accepted:
            raise RuntimeError(f"{path} answered {response.status}")
        return response.read()


class Scrape:
    def __init__(self, text: str) -> None:
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def labels(self, name: str) -> list[Mapping[str, str]]:
        return [sample.labels for sample in self.samples if sample.name == f"n8n_vitals_{name}"]

    def total(self, name: str, **labels: str) -> float:
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == f"n8n_vitals_{name}" and labels.items() <= sample.labels.items()
        )
