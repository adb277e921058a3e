"""Renders a tick once, so that no scraper or viewer causes any work beyond sending bytes."""

import gzip
from collections.abc import Mapping
from dataclasses import dataclass, field

from n8n_vitals import __version__
from n8n_vitals.model.snapshot import HistoryHealth, Publication, Snapshot
from n8n_vitals.outputs.metrics.counters import Counters
from n8n_vitals.outputs.metrics.exposition import Exposition, Written
from n8n_vitals.outputs.metrics.measurements import add_measurements
from n8n_vitals.outputs.metrics.verdict import add_figures, add_sources, add_verdict
from n8n_vitals.outputs.status import status_json


@dataclass(frozen=True, slots=True)
class Publisher:
    path_prefix: str = ""
    public_url: str | None = None
    counters: Counters = field(default_factory=Counters)
    written: Written = field(default_factory=dict)

    def publish(
        self, snapshot: Snapshot, history: HistoryHealth, notifications: Mapping[str, int]
    ) -> Publication:
        out = Exposition()
        add_verdict(out, snapshot.report)
        add_figures(out, snapshot)
        add_measurements(out, snapshot, self.counters)
        add_sources(out, snapshot.report)
        out.set("build_info", 1, __version__)
        out.set("history_up", history.state == "ok")
        out.set("history_size_bytes", history.size_bytes)
        for result, count in notifications.items():
            out.set("notifications_total", count, result)
        if self.public_url:
            out.set("dashboard_info", 1, self.public_url)
        metrics = out.render(self.written)
        status = status_json(snapshot.report, history, self.path_prefix)
        return Publication(snapshot, history, status, metrics, gzip.compress(metrics, 4, mtime=0))
