"""One receiver's notices: what it is to be told, in which order, and when to try again. It does no I/O."""

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from n8n_vitals.history.incidents import SETTLE_SECONDS, Event
from n8n_vitals.model.history import Incident
from n8n_vitals.model.messages import Ending, Message, Notice
from n8n_vitals.model.report import SEVERITY_LEVELS
from n8n_vitals.outputs.notifications.answers import TOO_LONG, Answer
from n8n_vitals.outputs.notifications.wording import CRITICAL

log = logging.getLogger(__name__)

RETRY_SECONDS = (2.0, 5.0, 10.0, 20.0, 40.0, 60.0)
"""After each failure in a row. The last one repeats for as long as it takes."""
MAX_SINGLES = 5
STORM_MESSAGES, STORM_SECONDS = 12, 300.0
"""People get a digest when more than MAX_SINGLES are due at once, or more than these within this time."""
DIGEST_GAP_SECONDS, CRITICAL_GAP_SECONDS = 60.0, 10.0
MAX_NOTICES = 2000
"""Beyond this, the oldest incidents that ended without ever being announced are dropped."""
REMEMBERED_SECONDS = 600.0
TRIES_IN_TURN = 3
"""After so many tries of one message, the others go first, in case the fault lies with the message."""
MAX_PARTIAL_TRIES, MAX_REFUSALS = 3, 10
REPLACEMENT = "-critical"


@dataclass(frozen=True, slots=True)
class Manner:
    """How a receiver is to be told."""

    is_pager: bool = False
    escalates_in_place: bool = True
    hears_all: bool = True


@dataclass(frozen=True, slots=True)
class Delivery:
    notices: tuple[Notice, ...]
    """More than one make a digest."""
    cut: bool = False


def finding_key(incident: Incident) -> str:
    return incident.finding.incident_key


class Outbox:
    """Its times are those of a clock that never steps."""

    def __init__(self, receiver: str, kind: str, manner: Manner) -> None:
        self.receiver, self.kind, self.manner = receiver, kind, manner
        self.notices: dict[str, Notice] = {}
        """By key. The oldest is first."""
        self.sent = self.failed = 0
        self._over_since: dict[str, float] = {}
        self._tries, self._refusals = Counter[str](), Counter[str]()
        self._sent_when_refused: dict[str, int] = {}
        self._too_long: dict[str, int] = {}
        """All of these are by the key of a notice."""
        self._failures = 0
        self._retry_at = self._forbidden_until = self._digest_at = float("-inf")
        self._recent = deque[float](maxlen=STORM_MESSAGES)

    @property
    def due(self) -> list[Notice]:
        return [notice for notice in self.notices.values() if notice.is_due]

    def announce(self, incidents: Iterable[tuple[str, Incident]], now: float) -> None:
        """Each comes with its alert's key and its present finding. Nothing is announced twice."""
        known = {finding_key(it.incident): it for it in self.notices.values() if it.incident and it.is_open}
        seen = set()
        for key, incident in incidents:
            if key in seen:
                continue
            seen.add(key)
            level, before = SEVERITY_LEVELS[incident.finding.severity], known.get(finding_key(incident))
            if before is None:
                if self._may_open(key, now):
                    self._add(Notice(self.receiver, self.kind, key, incident, level))
            elif level > before.level and self.manner.escalates_in_place:
                self._put(replace(before, about=incident, level=level, escalated=before.told_level > 0))
            elif level > before.level:
                self._put(replace(before, ending="replaced"))
                key = before.key + REPLACEMENT
                self._add(Notice(self.receiver, self.kind, key, incident, level, escalated=True))

    def _may_open(self, key: str, now: float) -> bool:
        """Another process may have ended an incident that this one has yet to see the end of."""
        ended = [it for name in (key, key + REPLACEMENT) if (it := self.notices.get(name))]
        return all(it.finished and now - self._over_since.get(it.key, now) > SETTLE_SECONDS for it in ended)

    def end_all_but(self, still_open: Collection[str], events: Mapping[str, Event], at: float) -> None:
        """Both are by the key of a finding. `at` is the time of the report."""
        for notice in list(self.notices.values()):
            if notice.incident and notice.is_open and finding_key(notice.incident) not in still_open:
                event = events.get(finding_key(notice.incident))
                ending: Ending = "lost" if event and event.kind == "lost" else "resolved"
                ended = event.incident if event else replace(notice.incident, ended_at=at)
                self._put(replace(notice, about=ended, ending=ending))

    def post(self, key: str, message: Message) -> None:
        if key not in self.notices:
            self._drop([it for it in self.notices.values() if it.finished and not it.incident])
            self._add(Notice(self.receiver, self.kind, key, message))

    def tidy(self, now: float, *, is_held: bool = False) -> None:
        """While another process sends the messages, what has ended is soon that one's business."""
        over = [
            it for it in self.notices.values() if it.incident and (it.finished or (is_held and it.ending))
        ]
        self._over_since = {it.key: self._over_since.get(it.key, now) for it in over}
        limit = REMEMBERED_SECONDS / 2 if is_held else REMEMBERED_SECONDS
        self._drop([it for it in over if now - self._over_since[it.key] > limit])
        if (excess := len(due := self.due) - MAX_NOTICES) > 0:
            unheard = [it for it in due if not (it.is_open or it.told_level or self._tries[it.key])][:excess]
            self._drop(unheard)
            if unheard:
                log.warning("Too many messages wait for %s. Dropped: %d", self.kind, len(unheard))

    def next(self, now: float) -> Delivery | None:
        if now < max(self._retry_at, self._forbidden_until) or not (due := self.due):
            return None
        news = [] if self.manner.is_pager else [it for it in due if it.incident]
        if news and (len(news) > MAX_SINGLES or self._recently_sent(now) + len(news) > STORM_MESSAGES):
            gap = CRITICAL_GAP_SECONDS if any(map(_is_urgent, news)) else DIGEST_GAP_SECONDS
            if now - self._digest_at < gap:
                return None
            chosen = news
        else:
            ready = self._ready_for_pager(due) if self.manner.is_pager else self._ready_for_people(due)
            chosen = [min(ready, key=lambda it: (self._tries[it.key] // TRIES_IN_TURN, not _is_urgent(it)))]
        return Delivery(tuple(chosen), cut=any(it.key in self._too_long for it in chosen))

    def _recently_sent(self, now: float) -> int:
        return sum(now - at < STORM_SECONDS for at in self._recent)

    def _ready_for_people(self, due: list[Notice]) -> list[Notice]:
        """They cannot tell two incidents of one finding apart, so one must end before the next opens."""
        ready, taken = [], set()
        for notice in due:
            if (finding := finding_key(notice.incident) if notice.incident else notice.key) not in taken:
                ready.append(notice)
                if self._refusals[notice.key] < TRIES_IN_TURN:
                    taken.add(finding)
        return ready

    def _ready_for_pager(self, due: list[Notice]) -> list[Notice]:
        """A warning opens, then the critical alert that replaces it, and only then is the warning closed."""
        untold, later = {notice.key for notice in due if notice.is_untold}, set()
        for warning in (notice for notice in due if notice.ending == "replaced"):
            if warning.is_untold and self._refusals[warning.key] < TRIES_IN_TURN:
                later.add(warning.key + REPLACEMENT)
            elif warning.key + REPLACEMENT in untold:
                later.add(warning.key)
        return [notice for notice in due if notice.key not in later]

    def settle(self, delivery: Delivery, answer: Answer, now: float) -> None:
        if answer.problem is None:
            self.sent, self._failures = self.sent + 1, 0
            self._accept(delivery, now)
            return
        self._retry_at = now + RETRY_SECONDS[min(self._failures, len(RETRY_SECONDS) - 1)]
        self._forbidden_until = now + answer.retry_after_seconds
        self.failed, self._failures = self.failed + 1, self._failures + 1
        keys = [notice.key for notice in delivery.notices]
        self._tries.update(keys)
        if answer.reached_some and self._tries[keys[0]] >= MAX_PARTIAL_TRIES:
            # Its other targets must not get the same message for ever.
            self._failures = 0
            self._accept(delivery, now)
        elif answer.blames_message:
            self._refusals.update(keys)
            for notice in delivery.notices:
                if answer.status in TOO_LONG:
                    self._too_long[notice.key] = answer.status
                takes_others = self._sent_when_refused.setdefault(notice.key, self.sent) < self.sent
                if takes_others and not notice.is_open and self._refusals[notice.key] >= MAX_REFUSALS:
                    log.warning(
                        "%s keeps refusing one message and takes others, so it was dropped", self.kind
                    )
                    self._put(replace(notice, finished=True))

    def _accept(self, delivery: Delivery, now: float) -> None:
        is_digest = len(delivery.notices) > 1
        if is_digest or self._recently_sent(now) >= STORM_MESSAGES:
            self._digest_at = now
        for sent in delivery.notices:
            self._recent.append(now)
            self._forget_tries(sent.key)
            # It may have got worse, or ended, while the request was under way.
            if notice := self.notices.get(sent.key):
                said_all = not sent.is_untold or (is_digest and sent.ending == "resolved")
                escalated = notice.escalated or notice.level > sent.level
                self._put(replace(notice, told_level=sent.level, finished=said_all, escalated=escalated))

    def _add(self, notice: Notice) -> None:
        self.notices.pop(notice.key, None)
        self._put(notice)

    def _put(self, notice: Notice) -> None:
        """News is tried at once, unless the receiver has asked for a pause."""
        if notice.is_due and notice != self.notices.get(notice.key):
            self._retry_at = float("-inf")
        self.notices[notice.key] = notice

    def _drop(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            del self.notices[notice.key]
            self._forget_tries(notice.key)

    def _forget_tries(self, key: str) -> None:
        for counts in (self._tries, self._refusals, self._sent_when_refused, self._too_long):
            counts.pop(key, None)


def _is_urgent(notice: Notice) -> bool:
    return notice.is_untold and (notice.ending == "replaced" or (notice.level == CRITICAL and notice.is_open))
