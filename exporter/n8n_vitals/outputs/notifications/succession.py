"""Takes over the outbox of the process before this one, which in a rolling update is still running.

For as long as that one samples the same n8n, it alone sends to the receivers that both have. This one keeps
its notices back, and at the end sends only what the other has not.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

from n8n_vitals.history.outbox import StoredOutbox
from n8n_vitals.model.history import Incident
from n8n_vitals.model.messages import Notice
from n8n_vitals.model.snapshot import HistoryHealth
from n8n_vitals.outputs.notifications.outbox import Manner, Outbox, finding_key
from n8n_vitals.outputs.notifications.wording import BLIND

log = logging.getLogger(__name__)

HUNG_SECONDS = 45.0
"""The other process counts as hung when its next report is this much overdue."""
OVERLAP_SECONDS = 600.0
"""No rolling update takes longer. A release before format 3, which does not say what it sends, is trusted
for this long."""
ORPHAN_SECONDS = 7 * 86400
"""For how long the notices of a URL that has left the settings wait for it, or for one of its kind."""


class Succession:
    def __init__(
        self, outboxes: Sequence[Outbox], watched: str, key_prefix: str, interval_seconds: float
    ) -> None:
        self.is_over = False
        self.held = set(outboxes)
        self.orphans: list[Outbox] = []
        """Of receivers that have left the settings. They learn of endings, and send nothing."""
        self._outboxes, self._watched, self._key_prefix = outboxes, watched, key_prefix
        self._patience_seconds = HUNG_SECONDS + 2 * interval_seconds
        self._stored = StoredOutbox()
        self._began_at: float | None = None
        self._moved_at = 0.0
        self._is_neighbour = False
        """The other process watches another n8n, whose incidents are not ours to end."""
        self._taken: set[tuple[str, str]] = set()

    def step(self, now: float, read: StoredOutbox | None, history: HistoryHealth) -> list[Incident]:
        """Gives the open incidents that this process must see to their end."""
        is_first, is_shared, before = self._began_at is None, history.state == "in_use", self._stored
        if self._began_at is None:
            self._began_at = self._moved_at = now
        # Without a sender, the incidents that we ourselves have written since would pass for announced.
        if read and (is_first or is_shared or read.sender):
            self._stored = read
        stored, sender = self._stored, self._stored.sender
        is_brief = now - self._began_at < OVERLAP_SECONDS
        if is_shared and sender and sender.watched != self._watched:
            self._is_neighbour = not is_brief
            self.held.clear()
            return []
        if not is_shared and (read or history.state == "ok"):
            self.is_over = True
            return [] if self._is_neighbour else self._finish()
        if stored.last_report != before.last_report:
            self._moved_at = now
        is_alive = is_shared and now - self._moved_at < self._patience_seconds
        for outbox in list(self.held):
            if not (is_alive and (outbox.receiver in sender.receivers if sender else is_brief)):
                self._take(outbox, self._own(outbox))
        return list(stored.open_incidents) if is_alive else []

    def _finish(self) -> list[Incident]:
        stored, known = self._stored, {outbox.receiver for outbox in self._outboxes}
        newcomers = [
            it for it in self._outboxes if not stored.sender or it.receiver not in stored.sender.receivers
        ]
        heirs = {outbox.kind: outbox for outbox in reversed(newcomers)}
        strays = [it for it in stored.notices if it.receiver not in known and not it.finished]
        for outbox in self._outboxes:
            # A new URL may lead to other people, so what is open is announced again.
            inherited = [
                replace(it, receiver=outbox.receiver, told_level=0 if it.is_open else it.told_level)
                for it in strays
                if heirs.get(it.kind) is outbox
            ]
            self._take(outbox, [*inherited, *self._own(outbox)])
        self._keep([it for it in strays if it.kind not in heirs])
        notices = (it for outbox in self._outboxes for it in outbox.notices.values() if it.is_open)
        return [it.incident for it in notices if it.incident and it.incident.finding.id != BLIND]

    def _own(self, outbox: Outbox) -> list[Notice]:
        if self._stored.sender:
            return [notice for notice in self._stored.notices if notice.receiver == outbox.receiver]
        # An earlier release has announced these, to VITALS_NOTIFY_URLS and under these keys.
        return [
            Notice(outbox.receiver, outbox.kind, self._key_prefix + it.id, it, it.alert_level, it.alert_level)
            for it in self._stored.open_incidents
            if it.alert_level > 1 and outbox.manner.hears_all
        ]

    def _take(self, outbox: Outbox, stored: list[Notice]) -> None:
        ours = outbox.notices
        if outbox in self.held:
            self.held.remove(outbox)
            # Of an earlier release, we know only the open incidents. It has sent the rest too.
            mine = (it for it in ours.values() if self._stored.sender or it.is_open)
            ours = {it.key: it for it in mine if not any(_covers(theirs, it) for theirs in stored)}
        theirs = {it.key: it for it in stored if (it.receiver, it.key) not in self._taken}
        self._taken.update((it.receiver, it.key) for it in stored)
        outbox.notices = theirs | ours

    def _keep(self, strays: list[Notice]) -> None:
        latest = max((it.incident.last_seen_at for it in self._stored.notices if it.incident), default=0)
        orphans: dict[str, Outbox] = {}
        for it in strays:
            if it.incident and (it.is_open or latest - it.incident.last_seen_at < ORPHAN_SECONDS):
                orphan = orphans.setdefault(it.receiver, Outbox(it.receiver, it.kind, Manner()))
                orphan.notices[it.key] = it
        for orphan in orphans.values():
            log.warning(
                "A URL for %s has left the settings, so it is not told the end of its incidents (%d). "
                "Close its alerts by hand, or add it again",
                *(orphan.kind, len(orphan.notices)),
            )
        self.orphans = list(orphans.values())


def _covers(theirs: Notice, ours: Notice) -> bool:
    if not (theirs.incident and ours.incident):
        return theirs.key == ours.key
    ended_at = theirs.incident.ended_at
    overlaps = theirs.is_open or (ended_at or theirs.incident.last_seen_at) >= ours.incident.started_at
    return overlaps and finding_key(theirs.incident) == finding_key(ours.incident)
