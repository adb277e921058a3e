"""Turns each round's samples into a snapshot, and into an honest `unknown` if the diagnosis itself fails."""

from dataclasses import replace

from n8n_vitals.diagnosis import Analyst
from n8n_vitals.diagnosis.bugs import log_bug
from n8n_vitals.diagnosis.readings.window import ONLY_THE_NEWEST
from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Reading, Sample
from n8n_vitals.model.readings.executions import WorkflowsReading
from n8n_vitals.model.report import Report
from n8n_vitals.model.silences import Silence
from n8n_vitals.model.snapshot import Snapshot


def unknown_report(now: float, why: str) -> Report:
    return Report("unknown", "unknown", now, why, unjudged=dict.fromkeys(FINDING_TITLES, why))


class Assessor:
    def __init__(self, deployment: Deployment, memory: str | None = None) -> None:
        self._deployment = deployment
        self._analyst = Analyst(deployment, memory)

    def assess(self, samples: tuple[Sample, ...], now: float, silences: tuple[Silence, ...] = ()) -> Snapshot:
        mutes = (*(silence.mute for silence in silences), *self._deployment.mutes)
        deployment = self._analyst.window.deployment = replace(self._deployment, mutes=mutes)
        try:
            for sample in samples:
                self._analyst.observe(sample)
            report = self._analyst.tick(now)
        except Exception as error:
            log_bug("The diagnosis failed", error)
            report = unknown_report(
                now, "The diagnosis failed because of a bug in n8n-vitals; its log has the details."
            )
        workflows = self._analyst.window.last_known(WorkflowsReading) or WorkflowsReading()
        triggers = self._analyst.triggers if report.triggers else None
        usuals = self._analyst.usuals(samples, report)
        return Snapshot(report, deployment, self._fresh_readings(now), workflows, triggers, usuals)

    def memory(self) -> str | None:
        try:
            return self._analyst.memory()
        except Exception as error:
            log_bug("The baselines cannot be stored", error)
            return None

    def _fresh_readings(self, now: float) -> dict[str, Reading]:
        window = self._analyst.window
        latest = (window.last_success(name) for name in window.collectors() if name not in ONLY_THE_NEWEST)
        return {s.reading.kind: s.reading for s in latest if s and s.reading and window.is_fresh(s, now)}
