"""Gathers one tick's values under the catalogue's names, and writes Prometheus's text format."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from prometheus_client import Metric as Family
from prometheus_client import generate_latest

from n8n_vitals.model.readings.executions import BUCKETS_SECONDS
from n8n_vitals.outputs.metrics.catalogue import CATALOGUE, PREFIX


class Exposition:
    def __init__(self) -> None:
        self._values = defaultdict[str, dict[tuple[str, ...], float]](dict)
        self._families = {
            name: Family(PREFIX + name.removesuffix("_total"), metric.help, metric.type)
            for name, metric in CATALOGUE.items()
        }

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
        family, named = self._families[name], _named(name, labels)
        so_far = 0
        for bound, count in zip((*BUCKETS_SECONDS, None), counts, strict=True):
            so_far += count
            if bound is None or bound in bounds:
                family.add_sample(f"{PREFIX}{name}_bucket", named | {"le": str(bound or "+Inf")}, so_far)
        family.add_sample(f"{PREFIX}{name}_count", named, so_far)
        family.add_sample(f"{PREFIX}{name}_sum", named, total)

    def collect(self) -> Iterator[Family]:
        return (family for family in self._families.values() if family.samples)

    def render(self) -> bytes:
        for name, values in self._values.items():
            for labels, value in values.items():
                self._families[name].add_sample(PREFIX + name, _named(name, labels), round(value, 6))
        return generate_latest(self)


def _named(name: str, labels: tuple[str, ...]) -> dict[str, str]:
    return dict(zip(CATALOGUE[name].labels, labels, strict=True))
