"""Gathers one tick's values under the catalogue's names, and writes Prometheus's text format."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from prometheus_client import Metric as Family
from prometheus_client import generate_latest

from n8n_vitals.model.readings.executions import BUCKETS_SECONDS
from n8n_vitals.outputs.metrics.catalogue import CATALOGUE, PREFIX

Labels = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Histogram:
    counts: tuple[int, ...]
    total: float
    bounds: Sequence[float]


Written = dict[tuple[str, Labels], tuple[object, bytes]]
"""The values and the text of each metric, and of each histogram by its labels."""


class Exposition:
    def __init__(self) -> None:
        self._values = defaultdict[str, dict[Labels, float]](dict)
        self._histograms = defaultdict[str, dict[Labels, _Histogram]](dict)

    def set(self, name: str, value: float | None, *labels: str) -> None:
        """Labels are in the catalogue's order. An unknown value gives no series."""
        if value is not None and math.isfinite(value):
            self._values[name][labels] = value

    def add(self, name: str, value: float, *labels: str) -> None:
        self.set(name, self._values[name].get(labels, 0) + value, *labels)

    def histogram(
        self, name: str, counts: Sequence[int], total: float, bounds: Sequence[float], *labels: str
    ) -> None:
        """`counts` are by BUCKETS_SECONDS, and `bounds` are those of them to export."""
        self._histograms[name][labels] = _Histogram(tuple(counts), total, bounds)

    def render(self, written: Written) -> bytes:
        """Reuses and renews `written`. Formatting is most of a tick's cost, and little changes in one."""
        now: Written = {}
        for name, values in self._values.items():
            if values:
                known = written.get((name, ()))
                now[name, ()] = known if known and known[0] == values else (values, _plain_text(name, values))
        parts = {name: [text] for (name, _), (_, text) in now.items()}
        for name, histograms in self._histograms.items():
            head = generate_latest(_Metric(name))
            parts[name] = [head]
            for labels, histogram in histograms.items():
                known = written.get((name, labels))
                if not known or known[0] != histogram:
                    known = histogram, _histogram_text(name, labels, histogram).removeprefix(head)
                now[name, labels] = known
                parts[name].append(known[1])
        written.clear()
        written.update(now)
        return b"".join(part for name in CATALOGUE for part in parts.get(name, ()))


class _Metric(Family):
    """One metric of the catalogue, which prometheus_client can write by itself."""

    def __init__(self, name: str) -> None:
        super().__init__(PREFIX + name.removesuffix("_total"), CATALOGUE[name].help, CATALOGUE[name].type)

    def collect(self) -> list[Family]:
        return [self]


def _plain_text(name: str, values: dict[Labels, float]) -> bytes:
    metric = _Metric(name)
    for labels, value in values.items():
        metric.add_sample(PREFIX + name, _named(name, labels), round(value, 6))
    return generate_latest(metric)


def _histogram_text(name: str, labels: Labels, histogram: _Histogram) -> bytes:
    metric, named, so_far = _Metric(name), _named(name, labels), 0
    for bound, count in zip((*BUCKETS_SECONDS, None), histogram.counts, strict=True):
        so_far += count
        if bound is None or bound in histogram.bounds:
            metric.add_sample(f"{PREFIX}{name}_bucket", named | {"le": str(bound or "+Inf")}, so_far)
    metric.add_sample(f"{PREFIX}{name}_count", named, so_far)
    metric.add_sample(f"{PREFIX}{name}_sum", named, histogram.total)
    return generate_latest(metric)


def _named(name: str, labels: Labels) -> dict[str, str]:
    return dict(zip(CATALOGUE[name].labels, labels, strict=True))
