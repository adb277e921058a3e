"""Sends a message through Apprise when a finding opens, escalates or resolves."""

import hashlib
import logging
import queue
import threading
from dataclasses import dataclass
from typing import Any

from n8n_vitals.history.incidents import Event
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.report import Report
from n8n_vitals.model.units import duration
from n8n_vitals.outputs.event_log import printable
from n8n_vitals.outputs.pagers import is_pager, page
from n8n_vitals.outputs.silenced import silenced_lead
from n8n_vitals.settings import SettingsError

log = logging.getLogger(__name__)

RETRY_SECONDS = (5.0, 30.0, 120.0)
MAX_PENDING = 100
CONSEQUENCES_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    body: str
    type: str
    """Apprise's: `warning`, `failure`, `success` or `info`."""
    incident_id: str = ""


def compose(event: Event, report: Report, public_url: str | None) -> Message:
    incident, finding = event.incident, event.incident.finding
    title = FINDING_TITLES.get(finding.id, finding.id)
    if event.kind == "resolved":
        label, kind = "Resolved", "success"
        lasted = duration((incident.ended_at or incident.last_seen_at) - incident.started_at)
        lines = [f"It lasted {lasted}. At its worst: {finding.summary}"]
        # A finding also ends when a better explanation takes its place.
        if report.status != "ok":
            lines.append(f"The status is still {report.status}: {report.summary}")
        elif silenced := silenced_lead(report):
            lines.append(f"A silenced incident is still open: {silenced.summary}")
    elif event.kind == "lost":
        label, kind = "Unknown", "info"
        lines = [f"n8n-vitals can no longer tell whether this goes on: {finding.summary}"]
    else:
        label = "Now critical" if event.kind == "escalated" else finding.severity.capitalize()
        kind = "failure" if finding.severity == "critical" else "warning"
        lines = [
            finding.summary,
            *(f"- {evidence.text}" for evidence in finding.evidence[:3]),
            *(f"As a result: {item.summary}" for item in finding.consequences[:CONSEQUENCES_SHOWN]),
            f"Confidence: {finding.confidence}",
            *(f"Do: {step}" for step in finding.do[:2]),
            *(f"Avoid: {step}" for step in finding.avoid[:1]),
        ]
    lines = list(map(safe_line, lines))
    if public_url:
        lines += [f"{public_url}/incidents/{incident.id}", f"Runbook: {public_url}/runbooks/{finding.id}"]
    return Message(f"n8n: {label}: {title}", "\n".join(lines), kind, incident.id)


def safe_line(text: str) -> str:
    """A workflow called `@everyone` or `<!channel>` must not wake a whole chat."""
    return printable(text).replace("@", "@\u200b").replace("<!", "<\u200b!")


class Notifier:
    """Each receiver has its own thread, so one that fails delays neither samples nor the others."""

    def __init__(self, urls: str, public_url: str | None = None, watched: str = "") -> None:
        """`watched` tells this n8n from others whose alerts go to the same on-call service."""
        digest = hashlib.sha256(f"{watched} {public_url}".encode(errors="replace")).hexdigest()
        key_prefix = f"n8n-{digest[:8]}-"
        self._public_url = public_url
        self._receivers = [_Receiver(service, key_prefix) for service in _services(urls)] if urls else []

    def send(self, event: Event, report: Report) -> None:
        self.send_message(compose(event, report, self._public_url))

    def send_message(self, message: Message) -> None:
        for receiver in self._receivers:
            receiver.submit(message)

    def counts(self) -> dict[str, int]:
        sent, failed = sum(r.sent for r in self._receivers), sum(r.failed for r in self._receivers)
        return {"sent": sent, "failed": failed} if self._receivers else {}

    def close(self, timeout_seconds: float = 1) -> None:
        for receiver in self._receivers:
            receiver.close(timeout_seconds / len(self._receivers))


def _services(urls: str) -> list[Any]:
    try:
        import apprise
        from apprise.utils.parse import parse_urls
    except ImportError:
        raise SettingsError(
            "VITALS_NOTIFY_URLS needs Apprise: install n8n-vitals with its notify extra, "
            'as in pip install ".[notify]"'
        ) from None
    # Its log lines quote URLs and receivers' answers.
    logging.getLogger("apprise").disabled = True
    asset = apprise.AppriseAsset(app_id="n8n-vitals", app_desc="n8n-vitals", async_mode=False)
    services = []
    for number, url in enumerate(parse_urls(urls) or [urls], 1):  # type: ignore[no-untyped-call]
        service = apprise.Apprise(asset=asset)
        if not service.add(url):
            raise SettingsError(f"VITALS_NOTIFY_URLS: Apprise does not understand URL number {number}")
        services.append(service)
    return services


class _Receiver:
    def __init__(self, service: Any, key_prefix: str) -> None:
        self.sent = self.failed = 0
        self._service = service
        self._key_prefix = key_prefix
        self._is_pager = is_pager(service[0])
        self._pending = queue.SimpleQueue[Message | None]()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="notifications", daemon=True)
        self._thread.start()

    def submit(self, message: Message) -> None:
        # Neither a report nor "we can no longer tell" is a reason to page, or to resolve an alert.
        if self._is_pager and (message.type == "info" or not message.incident_id):
            return
        if self._pending.qsize() < MAX_PENDING:
            self._pending.put(message)
        else:
            self.failed += 1

    def close(self, timeout_seconds: float) -> None:
        self._closing.set()
        self._pending.put(None)
        self._thread.join(timeout_seconds)

    def _run(self) -> None:
        failing = False
        while message := self._pending.get():
            pauses = list(RETRY_SECONDS)
            while not (delivered := self._deliver(message)):
                if not failing:
                    log.warning(
                        "A notification to %s failed; check VITALS_NOTIFY_URLS", self._service[0].service_name
                    )
                failing = True
                if not pauses or self._closing.wait(pauses.pop(0)):
                    break
            self.sent, self.failed, failing = (
                self.sent + delivered,
                self.failed + (not delivered),
                not delivered,
            )

    def _deliver(self, message: Message) -> bool:
        if self._is_pager:
            key = self._key_prefix + message.incident_id
            return page(self._service[0], key, message.title, message.body, message.type)
        # As `text`, Apprise escapes it for services that take HTML or Markdown.
        return bool(self._service.notify(message.body, message.title, message.type, body_format="text"))
