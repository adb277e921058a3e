"""Renders a tick once, so that no scraper or viewer causes any work beyond sending bytes."""

import gzip
from collections.abc import Iterable
from dataclasses import dataclass, field

from n8n_vitals import __version__
from n8n_vitals.model.snapshot import HistoryHealth, Publication, ReceiverHealth, Snapshot
from n8n_vitals.outputs.metrics.counters import Counters
from n8n_vitals.outputs.metrics.exposition import Exposition, Written
from n8n_vitals.outputs.metrics.measurements import add_measurements
from n8n_vitals.outputs.metrics.triggers import add_triggers
from n8n_vitals.outputs.metrics.verdict import add_figures, add_sources, add_verdict
from n8n_vitals.outputs.status import status_json


@dataclass(frozen=True, slots=True)
class Publisher:
    path_prefix: str = ""
    public_url: str | None = None
    name: str = ""
    counters: Counters = field(default_factory=Counters)
    written: Written = field(default_factory=dict)

    def publish(
        self, snapshot: Snapshot, history: HistoryHealth, receivers: Iterable[ReceiverHealth] = ()
    ) -> Publication:
        out, receivers = Exposition(), tuple(receivers)
        add_verdict(out, snapshot.report, is_one_process=snapshot.deployment.mode == "regular")
        add_figures(out, snapshot)
        add_measurements(out, snapshot, self.counters)
        add_triggers(out, snapshot, self.counters.workflows)
        add_sources(out, snapshot.report)
        out.set("build_info", 1, __version__)
        out.set("history_up", history.state == "ok")
        out.set("history_size_bytes", history.size_bytes)
        for receiver in receivers:
            out.set("receiver_up", receiver.problem is None, receiver.name)
            if receiver.waiting is not None:
                out.set("receiver_waiting_messages", receiver.waiting, receiver.name)
                out.add("notifications_total", receiver.sent, "sent")
                out.add("notifications_total", receiver.failed, "failed")
        if self.public_url:
            out.set("dashboard_info", 1, self.public_url)
        metrics = out.render(self.written)
        status = status_json(snapshot.report, history, self.path_prefix, self.name, receivers)
        return Publication(snapshot, history, status, metrics, gzip.compress(metrics, 4, mtime=0), receivers)
