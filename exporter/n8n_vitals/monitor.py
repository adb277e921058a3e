"""The running monitor: samples in, and at every tick a verdict out to readers, history and receivers."""

import threading
import time
from pathlib import Path

from n8n_vitals import __version__, steady_time
from n8n_vitals.collectors import build_collectors
from n8n_vitals.collectors.scheduler import Sampler, close_promptly
from n8n_vitals.diagnosis.assessor import Assessor, unknown_report
from n8n_vitals.diagnosis.bugs import log_bug
from n8n_vitals.history.changes import ChangeDetector
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.history.store import Store
from n8n_vitals.history.writer import Tick
from n8n_vitals.model.history import Change, History
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.snapshot import Publication, Snapshot
from n8n_vitals.model.timeline import NotFetched, Timeline
from n8n_vitals.outputs.event_log import EventLog
from n8n_vitals.outputs.notifications import Notifier
from n8n_vitals.outputs.notifications.heartbeat import Heartbeat
from n8n_vitals.outputs.notifications.receivers import load_receivers
from n8n_vitals.outputs.period_report.sending import ReportSender
from n8n_vitals.outputs.publisher import Publisher
from n8n_vitals.settings import Settings

MEMORY_SECONDS = 60
"""How often baselines are stored when no finding opens or closes."""
STALL_SECONDS = 20
"""A verdict is withdrawn when the next one is this much overdue."""


class Monitor:
    is_replay = False

    def __init__(
        self, settings: Settings, data_dir: Path, path_prefix: str = "", public_url: str | None = None
    ) -> None:
        self._deployment = deployment = settings.deployment
        self.name, receivers = settings.name, load_receivers(settings)
        self._store = Store(data_dir, settings.history_days, deployment.interval_seconds)
        self.silences = self._store.silences
        self._notifier = Notifier(receivers, self._store, settings, public_url)
        url = settings.heartbeat_url
        self._heartbeat = Heartbeat(url, deployment.interval_seconds) if url else None
        self._publisher = Publisher(path_prefix, public_url, settings.name)
        self._event_log = EventLog(receiver.tag for receiver in settings.tag_receivers)

        # Another n8n's findings would be announced as ours. The reader has only what this process has seen.
        handover = (self._store.reader if self._notifier.is_beside_stranger() else self._store).handover()
        self._assessor = Assessor(deployment, handover.memory)
        self._incidents = IncidentTracker(self.now(), handover.open_incidents)
        self._changes = ChangeDetector(handover.last)
        self._news: tuple[str, ...] = (f"n8n-vitals {__version__} started",)
        self._remembered: tuple[float, set[tuple[str, str]]] = self.now(), set()

        self._reports = settings.report_schedule and ReportSender(
            settings.report_schedule,
            self.history,
            self._notifier.post,
            public_url,
            self.now(),
            handover.last.report.sampled_at if handover.last else None,
        )

        self._collectors = build_collectors(settings, handover.counted)
        self._sampler = Sampler(self._collectors.runners, deployment.interval_seconds, self.tick)
        self._ticking = threading.Lock()
        self._publication = self._unknown("Just started: waiting for the first samples.")
        self._published_at = time.monotonic()

    @property
    def history(self) -> History:
        return self._store.reader

    def now(self) -> float:
        return steady_time.now()

    def latest(self) -> Publication:
        if time.monotonic() - self._published_at > self._deployment.interval_seconds * 1.5 + STALL_SECONDS:
            return self._unknown(
                "n8n-vitals has stopped working out verdicts; restart it.", self._publication
            )
        return self._publication

    def fetch_execution(self, execution_id: int) -> Timeline | NotFetched:
        return self._collectors.fetcher.fetch(execution_id)

    def start(self) -> None:
        self._store.start()
        self._notifier.start()
        self._sampler.start()

    def stop(self) -> None:
        self._sampler.stop()
        close_promptly(self._collectors.close)
        idle = self._ticking.acquire(timeout=1)
        self._notifier.close()
        self._store.close(self._assessor.memory() if idle else None)

    def tick(self, samples: tuple[Sample, ...]) -> None:
        if not self._ticking.acquire(blocking=False):
            return  # stop() has taken the lock for good.
        try:
            if memory := self._store.take_restored_memory():
                self._assessor = Assessor(self._deployment, memory)
            now = self.now()
            snapshot = self._assessor.assess(samples, now, self.silences.active(now))
            self._record(snapshot, samples)
            self._publisher.counters.add(samples, snapshot)
            self._publication = self._publish(snapshot)
            if self._heartbeat:
                self._heartbeat.tick()
        except Exception as error:
            log_bug("A tick failed", error)
            self._publication = self._unknown(
                "A bug in n8n-vitals keeps it from reporting; its log has the details."
            )
        finally:
            self._published_at = time.monotonic()
            self._ticking.release()

    def _record(self, snapshot: Snapshot, samples: tuple[Sample, ...]) -> None:
        now = snapshot.report.sampled_at
        self._incidents.adopt(self._notifier.inherit(), now)
        incidents, events = self._incidents.update(snapshot.report)
        changes = (*(Change(now, "monitor", text) for text in self._news), *self._changes.update(snapshot))
        self._news = ()

        memory, findings = (
            None,
            {(finding.key, str(finding.severity)) for finding in snapshot.report.findings},
        )
        if abs(now - self._remembered[0]) >= MEMORY_SECONDS or findings != self._remembered[1]:
            memory, self._remembered = self._assessor.memory(), (now, findings)
        self._store.submit(Tick(snapshot, samples, incidents, changes, memory))
        self._notifier.note(snapshot, incidents, events)

        self._event_log.note_samples(samples, now)
        self._event_log.note_policy(snapshot)
        self._event_log.note_events(events)
        if self._reports:
            self._reports.tick(snapshot)

    def _unknown(self, why: str, since: Publication | None = None) -> Publication:
        at = since.snapshot.report.sampled_at if since else self.now()
        return self._publish(Snapshot(unknown_report(at, why), self._deployment))

    def _publish(self, snapshot: Snapshot) -> Publication:
        receivers = (*self._notifier.health(), *([self._heartbeat.health] if self._heartbeat else []))
        return self._publisher.publish(snapshot, self._store.health, receivers)
