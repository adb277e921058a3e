"""Sends what each receiver's outbox has due, and keeps trying until the receiver accepts it."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from n8n_vitals.model.messages import Message
from n8n_vitals.model.report import Report
from n8n_vitals.model.snapshot import ReceiverHealth
from n8n_vitals.outputs.notifications.answers import Answer, health_after
from n8n_vitals.outputs.notifications.outbox import Delivery, Outbox
from n8n_vitals.outputs.notifications.receivers import Receiver
from n8n_vitals.outputs.notifications.wording import Wording

log = logging.getLogger(__name__)

DISK_SECONDS = 2.0
"""A message waits this long to be stored, and is then sent all the same."""


@dataclass(eq=False, slots=True)
class _Line:
    receiver: Receiver
    outbox: Outbox
    health: ReceiverHealth
    wake: threading.Event = field(default_factory=threading.Event)


class Courier:
    """Each receiver has its own thread, so one that fails delays neither samples nor the others.

    A subclass fills the outboxes and sets `_report`, both under `_lock`.
    """

    def __init__(
        self, receivers: Sequence[Receiver], wording: Wording, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._wording, self._clock = wording, clock
        self._lines = [
            _Line(it, Outbox(it.id, it.kind, it.manner), ReceiverHealth(it.name, it.setting))
            for it in receivers
        ]
        self._lock = threading.Lock()
        self._closing = False
        self._threads: list[threading.Thread] = []
        self._report: Report | None = None

    def start(self) -> None:
        for line in self._lines:
            self._threads.append(threading.Thread(None, self._run, "notifications", [line], daemon=True))
            self._threads[-1].start()

    def close(self, timeout_seconds: float = 2) -> None:
        """Waits for the requests that are under way, so that the next process does not repeat them."""
        self._closing, deadline = True, time.monotonic() + timeout_seconds
        for line in self._lines:
            line.wake.set()
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def health(self) -> tuple[ReceiverHealth, ...]:
        with self._lock:
            return tuple(
                replace(
                    line.health,
                    waiting=0 if self._is_held(line.outbox) else len(line.outbox.due),
                    failed=line.outbox.failed,
                )
                for line in self._lines
            )

    def deliver(self) -> bool:
        """One request to each receiver that has one due, on the caller's thread. False if none had."""
        return sum(map(self._deliver, self._lines)) > 0

    def _run(self, line: _Line) -> None:
        complained = False
        while not self._closing:
            line.wake.clear()
            try:
                if self._deliver(line):
                    continue
            except Exception:
                if not complained:
                    log.exception("A message could not be sent. This is a bug in n8n-vitals")
                complained = True
            line.wake.wait(1)

    def _deliver(self, line: _Line) -> bool:
        receiver, outbox = line.receiver, line.outbox
        with self._lock:
            report = self._report
            if report is None or self._is_held(outbox) or not (job := outbox.next(self._clock())):
                return False
        self._save(DISK_SECONDS)
        answer = Answer("was not sent a message, because of a bug in n8n-vitals", 400)
        try:
            answer = receiver.send(self._message(job, report, receiver), job.notices[0].key, cut=job.cut)
        finally:  # So that a bug with one message shows, and does not hold up the others.
            with self._lock:
                outbox.settle(job, answer, self._clock())
                line.health = health_after(line.health, answer)
        self._save(DISK_SECONDS)
        return True

    def _message(self, job: Delivery, report: Report, receiver: Receiver) -> Message:
        if len(job.notices) > 1:
            return self._wording.digest(job.notices, report, receiver.max_characters)
        message = self._wording.next_message(notice := job.notices[0], report)
        # A pager's alert is closed also when we can no longer tell.
        return (
            replace(message, type="success") if receiver.manner.is_pager and not notice.is_untold else message
        )

    def _is_held(self, outbox: Outbox) -> bool:
        """Whether another process is sending this receiver's messages."""
        return False

    def _save(self, patience_seconds: float = 0) -> None:
        """Stores the outboxes, where there is a place for them."""
