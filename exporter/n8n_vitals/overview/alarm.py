"""Tells the receivers of deployments that are silent or stale. Each deployment announces its own findings."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from n8n_vitals.model.history import Incident
from n8n_vitals.model.report import Evidence, Finding, Report
from n8n_vitals.model.units import counted
from n8n_vitals.outputs.notifications.courier import Courier
from n8n_vitals.outputs.notifications.receivers import receivers_of
from n8n_vitals.outputs.notifications.wording import Wording
from n8n_vitals.overview.rows import Row
from n8n_vitals.settings.overview import Overview

log = logging.getLogger(__name__)


class Alarm(Courier):
    def __init__(self, settings: Overview, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(receivers_of(settings.notify_urls), Wording(settings.name), clock)
        self._after_seconds = settings.notify_after_seconds
        self._mute_since: dict[str, float] = {}

    def note(self, rows: Sequence[Row]) -> None:
        now, at, mute = self._clock(), time.time(), {row.name: row for row in rows if row.is_mute}
        for name in mute.keys() - self._mute_since.keys():
            log.warning("%s is %s. %s", name, mute[name].status, mute[name].summary)
        for name in self._mute_since.keys() - mute.keys():
            log.info("%s is heard from again", name)
        self._mute_since = {name: self._mute_since.get(name, now) for name in mute}
        incidents = [
            _incident(mute[name], at - (now - since), at)
            for name, since in self._mute_since.items()
            if now - since >= self._after_seconds
        ]
        report = Report("ok", "none", at)
        if mute:
            still = f"{counted(len(mute), 'deployment is', 'deployments are')} silent or stale"
            report = replace(report, status="unknown", summary=still)
        with self._lock:
            self._report = report
            for line in self._lines:
                line.outbox.announce(((it.id, it) for it in incidents), now)
                line.outbox.end_all_but(mute, {}, at)
                line.outbox.tidy(now)
                line.wake.set()


def _incident(row: Row, since: float, at: float) -> Incident:
    """Its id depends on the deployment alone, so a restart of the overview opens no second alert."""
    finding = Finding(
        f"No news from {row.name}",  # A finding that is not in the catalogue has its id for a title.
        f"{row.name} is {row.status}. {row.summary}",
        "critical",
        key=row.name,
        evidence=tuple(Evidence(note, "last_status") for note in row.notes),
        do=(f"Check its n8n, which may be down too, and then n8n-vitals at {row.link}",),
    )
    digest = hashlib.sha256(f"{row.name} {row.link}".encode()).hexdigest()[:16]
    return Incident(f"n8n-overview-{digest}", finding, since, at, at)
