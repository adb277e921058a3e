"""Sends the report when its schedule says so."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from urllib.parse import urlencode

from n8n_vitals.model.history import History
from n8n_vitals.model.messages import Message
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.outputs.notifications.wording import safe_line
from n8n_vitals.outputs.period_report import build_report
from n8n_vitals.outputs.period_report.formats import as_text
from n8n_vitals.outputs.period_report.selection import Selection, SelectionError
from n8n_vitals.outputs.status import iso
from n8n_vitals.settings.report_schedule import ReportSchedule

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600
"""After a start, how long a report that is due waits for workflows' names and for stored runs."""


class ReportSender:
    """A report that fell due while n8n-vitals was not running is sent when it starts, once."""

    def __init__(
        self,
        schedule: ReportSchedule,
        history: History,
        send: Callable[[str, Message], None],
        public_url: str | None,
        now: float,
        sent_until: float | None,
    ) -> None:
        self._schedule = schedule
        self._history = history
        self._send = send
        self._public_url = public_url
        self._started_at = now
        self._sent_until = now if sent_until is None else sent_until

    def tick(self, snapshot: Snapshot) -> None:
        now = snapshot.report.sampled_at
        start, end = self._schedule.last_period(now)
        if self._sent_until > now + 86400:  # By a clock that has since been put right.
            self._sent_until = now
        if end <= self._sent_until:
            return
        run_log = self._history.run_log
        behind = run_log.is_catching_up() or not run_log.counted_seconds(end, now)
        if (behind or not snapshot.workflows.workflows) and now - max(
            self._started_at, end
        ) < PATIENCE_SECONDS:
            return
        self._sent_until = end
        selection = Selection(self._schedule.tag, self._schedule.project)
        key = f"report-{iso(end)}"
        title = f"{'Daily' if self._schedule.weekday is None else 'Weekly'} report"
        try:
            report = build_report(self._history, snapshot, start, end, selection)
        except SelectionError as error:
            problem = safe_line(f"{error} Check VITALS_REPORT_TAG and VITALS_REPORT_PROJECT.")
            log.warning("The report could not be made. %s", problem)
            self._send(key, Message(f"{title} could not be made", problem, "warning"))
            return
        body = as_text(report, self._schedule.zone, safe_line)
        if self._public_url:
            asked = {"range": f"{(end - start) / 3600:g}h", "at": iso(end), **asdict(selection)}
            body += (
                f"\n\n{self._public_url}/report?{urlencode({k: v for k, v in asked.items() if v}, safe=':')}"
            )
        self._send(key, Message(title, body, "info"))
