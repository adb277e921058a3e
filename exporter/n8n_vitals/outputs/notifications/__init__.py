"""Tells the receivers when an incident opens, gets worse and ends, and keeps trying until they accept it."""

import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from n8n_vitals.history.incidents import Event
from n8n_vitals.history.outbox import OutboxWriter, Sender, read_outbox
from n8n_vitals.history.store import Store
from n8n_vitals.model.history import Incident
from n8n_vitals.model.messages import Message
from n8n_vitals.model.report import Finding, Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.notifications.courier import Courier
from n8n_vitals.outputs.notifications.outbox import Outbox, finding_key
from n8n_vitals.outputs.notifications.receivers import Receiver
from n8n_vitals.outputs.notifications.succession import Succession
from n8n_vitals.outputs.notifications.wording import BLIND, Wording
from n8n_vitals.outputs.routing import receivers_for
from n8n_vitals.settings import Settings

BLIND_SECONDS = 300.0
"""A status that is unknown for this long is an incident: silence would pass for health."""
_BLINDING = ("redis_unreachable", "postgres_unreachable", "queue_not_found", "main_down")


class Notifier(Courier):
    def __init__(
        self,
        receivers: Sequence[Receiver],
        store: Store,
        settings: Settings,
        public_url: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(receivers, Wording(settings.name, public_url), clock)
        self._store, self._tag_receivers = store, settings.tag_receivers
        # It tells this n8n from others whose alerts go to the same on-call service.
        self._key_prefix = f"n8n-{_digest(f'{settings.database_place} {public_url}')}-"
        sender = Sender(_digest(settings.database_place), tuple(receiver.id for receiver in receivers))
        self._writer, self._watched = OutboxWriter(sender), sender.watched
        self._succession = Succession(
            [line.outbox for line in self._lines],
            sender.watched,
            self._key_prefix,
            settings.deployment.interval_seconds,
        )
        self._blind: tuple[Incident, float] | None = None

    def is_beside_stranger(self) -> bool:
        """The history is being written by a process that watches another n8n."""
        stored = self._store.read(read_outbox) if self._store.health.state == "in_use" else None
        return bool(stored and stored.sender and stored.sender.watched != self._watched)

    def inherit(self) -> list[Incident]:
        """Call it before every tick. It gives the open incidents of the process before this one."""
        if self._succession.is_over:
            return []
        history, stored = self._store.health, self._store.read(read_outbox)
        with self._lock:
            incidents = self._succession.step(self._clock(), stored, history)
        if not self._succession.is_over:
            return incidents
        self._save()
        # A notice has its incident as it was announced. History has its whole course.
        return [self._store.reader.incident(incident.id) or incident for incident in incidents]

    def note(self, snapshot: Snapshot, incidents: Iterable[Incident], events: Iterable[Event]) -> None:
        """Call it with every tick, after that has gone to the store."""
        report, now = snapshot.report, self._clock()
        still_open = {finding_key(incident): incident for incident in incidents if incident.ended_at is None}
        # Several findings can make one incident. The worst comes first, and speaks for it.
        loud = [it for it in report.findings if it.muted is None and it.severity != "info"]
        tagged = [
            (replace(still_open[finding.incident_key], finding=finding), self._tags(finding, snapshot))
            for finding in sorted(loud, key=lambda it: it.severity != "critical")
        ]
        tagged += [(incident, set()) for incident in self._blindness(report, now)]
        open_keys = {*still_open, *([BLIND] if _is_blind(report) else [])}
        endings = {
            finding_key(event.incident): event for event in events if event.incident.ended_at is not None
        }
        with self._lock:
            self._report = report
            for line in self._lines:
                own = line.receiver.tags
                heard = (it for it, tags in tagged if own is None or not tags.isdisjoint(own))
                line.outbox.announce(((self._key_prefix + it.id, it) for it in heard), now)
            for outbox in self._outboxes():
                outbox.end_all_but(open_keys, endings, report.sampled_at)
                outbox.tidy(now, is_held=outbox in self._succession.held)
        self._save()
        for line in self._lines:
            line.wake.set()

    def post(self, key: str, message: Message) -> None:
        """For people, and once for each key. It is no reason to page."""
        with self._lock:
            for line in self._lines:
                if line.outbox.manner.hears_all and not line.outbox.manner.is_pager:
                    line.outbox.post(key, message)

    def _tags(self, finding: Finding, snapshot: Snapshot) -> set[str]:
        chosen = receivers_for(finding, snapshot, self._tag_receivers) if self._tag_receivers else []
        return {receiver.tag for receiver in chosen}

    def _blindness(self, report: Report, now: float) -> list[Incident]:
        is_accepted = any(it.muted is not None and it.id in _BLINDING for it in report.findings)
        if not _is_blind(report) or report.status == "critical" or is_accepted:
            self._blind = None
            return []
        at = report.sampled_at
        advice = "Open the Setup page. Until this ends, silence from n8n-vitals proves nothing."
        why = "Some of its checks cannot be made" if report.lead else report.summary
        finding = Finding(BLIND, why, key=BLIND, do=(advice,))
        id = f"{datetime.fromtimestamp(at, UTC):%Y%m%dT%H%M%SZ}-{BLIND}"
        incident, since = self._blind = self._blind or (Incident(id, finding, at, at, at), now)
        return [replace(incident, finding=finding, last_seen_at=at)] if now - since >= BLIND_SECONDS else []

    def _outboxes(self) -> list[Outbox]:
        return [*(line.outbox for line in self._lines), *self._succession.orphans]

    def _is_held(self, outbox: Outbox) -> bool:
        return outbox in self._succession.held

    def _save(self, patience_seconds: float = 0) -> None:
        def write(db: sqlite3.Connection) -> None:
            with self._lock:
                notices = [notice for outbox in self._outboxes() for notice in outbox.notices.values()]
            self._writer.write(db, notices)

        if self._succession.is_over:
            self._store.change(write, patience_seconds)


def _is_blind(report: Report) -> bool:
    """Also behind a warning, which may be about something else altogether."""
    return report.status == "unknown" or report.in_doubt


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
