"""Plays one incident to a fresh n8n-vitals with default settings, and notes what it says and when."""

import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lab import judging
from lab.deployment import Lab
from lab.incidents.scene import Expectation, Incident, Scene
from lab.install import say
from lab.vitals import Vitals

HOLD_SECONDS = 15
"""How long a verdict, or its absence after a cure, must last to count."""
CURE_SECONDS = 180
_OVERTIME_SECONDS = 10


def longest_seconds(incident: Incident) -> float:
    """The most that a trial waits, setting up aside."""
    before = incident.normal_seconds + (incident.head_start_seconds or 0)
    cure = CURE_SECONDS + HOLD_SECONDS if incident.cure else 0
    return before + incident.expect.within_seconds + _OVERTIME_SECONDS + HOLD_SECONDS + cure


@dataclass
class Outcome:
    incident: str
    n8n_version: str
    seed: int
    expect: Expectation
    staged: bool
    workers: int
    concurrency: int
    started_at: float = 0.0
    onset_at: float = 0.0
    """For a cold start, the onset is earlier than `started_at`, and the seconds count from the latter."""
    cure_at: float | None = None
    stopped_at: float = 0.0
    seconds: float | None = None
    """Until the right verdict first appeared."""
    steady: bool = True
    cured_seconds: float | None = None
    strays: list[str] = field(default_factory=list)
    opposite_levers: list[str] = field(default_factory=list)
    verdicts: list[tuple[float, str]] = field(default_factory=list)
    """Each change of verdict, with its time."""
    truth: dict[str, Any] = field(default_factory=dict)
    """What the lab itself saw at the end of the incident, before any cure."""
    revision: str = ""

    def judge(self, status: Any, scale: Any, *, incident_began: bool) -> None:
        self.strays = sorted({*self.strays, *judging.stray_findings(status, self.expect)})
        if incident_began:
            levers = judging.opposite_levers(status, scale, self.expect)
            self.opposite_levers = sorted({*self.opposite_levers, *levers})

    def note(self, at: float, status: Any, scale: Any) -> str | None:
        """Keeps and returns the verdict, if it has changed."""
        verdict = f"{judging.describe(status)}; wants {scale['desired_workers'] if scale else '?'} workers"
        if self.verdicts and self.verdicts[-1][1] == verdict:
            return None
        self.verdicts.append((round(at, 1), verdict))
        return verdict


class Trial:
    def __init__(self, lab: Lab, incident: Incident, source: Path | None = None) -> None:
        self._lab = lab
        self._incident = incident
        self._source = source
        shape = lab.usual_shape
        self.outcome = Outcome(
            incident.name,
            lab.version,
            lab.seed,
            incident.expect,
            incident.staged,
            shape.workers,
            shape.concurrency,
        )

    def run(self, recording: Path, *, at_least_seconds: float = 0, cure: bool = True) -> Outcome:
        lab, incident, outcome = self._lab, self._incident, self.outcome
        scene = Scene(lab, incident)
        lab.settle(scene.shape)
        with scene:
            scene.prepare()
            with closing(lab.vitals(scene.vitals_settings, source=self._source)) as vitals:
                self._begin(scene, vitals)
                if incident.expect.finding is None:
                    self._watch_for(vitals, at_least_seconds or incident.expect.within_seconds)
                else:
                    self._await_verdict(vitals, at_least_seconds)
                outcome.truth = self._truth()
                if cure and incident.cure and outcome.seconds is not None:
                    outcome.cure_at = time.time()
                    scene.meanwhile(lambda: incident.cure and incident.cure(scene, vitals))
                    self._await_recovery(vitals, outcome.cure_at)
                outcome.stopped_at = time.time()
                scene.halt()
                vitals.stop()
                recording.with_suffix("").with_suffix(".log").write_bytes(vitals.log.read_bytes())
                vitals.export(recording)
        return outcome

    def _begin(self, scene: Scene, vitals: Vitals) -> None:
        outcome, head_start_seconds = self.outcome, self._incident.head_start_seconds
        if head_start_seconds is None:
            vitals.start()
            outcome.started_at = time.time()
            self._watch_for(vitals, self._incident.normal_seconds)
            outcome.onset_at = time.time()
            scene.cause()
            if self._incident.begins_after_cause:
                outcome.onset_at = time.time()
        else:
            time.sleep(self._incident.normal_seconds if head_start_seconds else 3)
            outcome.onset_at = time.time()
            scene.cause()
            time.sleep(head_start_seconds)
            outcome.started_at = time.time()
            vitals.start()

    def _watch_for(self, vitals: Vitals, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._look(vitals)

    def _await_verdict(self, vitals: Vitals, at_least_seconds: float) -> None:
        outcome, expect = self.outcome, self._incident.expect
        zero = max(outcome.onset_at, outcome.started_at)
        end_seconds: float = expect.within_seconds + _OVERTIME_SECONDS
        while time.time() - zero < max(end_seconds, at_least_seconds):
            right = judging.is_right(self._look(vitals), expect)
            if outcome.seconds is not None:
                outcome.steady &= right
            elif right:
                outcome.seconds = round(time.time() - zero, 1)
                end_seconds = outcome.seconds + HOLD_SECONDS

    def _await_recovery(self, vitals: Vitals, cure_at: float) -> None:
        troubled_at = cure_at
        while time.time() - troubled_at < HOLD_SECONDS:
            if troubled_at - cure_at > CURE_SECONDS:
                return
            if judging.is_troubled(self._look(vitals, judge=False), self._incident.expect):
                troubled_at = time.time()
        self.outcome.cured_seconds = round(troubled_at - cure_at, 1)
        self.outcome.truth["backlog_after_cure"] = self._lab.backlog()
        self.outcome.truth["workers_after_cure"] = self._lab.fleet.shape.workers

    def _look(self, vitals: Vitals, *, judge: bool = True) -> Any:
        time.sleep(1)
        outcome, status, scale = self.outcome, vitals.status(), vitals.scale()
        if judge:
            outcome.judge(status, scale, incident_began=bool(outcome.onset_at))
        if verdict := outcome.note(time.time(), status, scale):
            when = f"{time.time() - outcome.onset_at:+5.0f} s" if outcome.onset_at else " before"
            say(f"  {outcome.incident} on {outcome.n8n_version} {when}  {verdict}")
        return status

    def _truth(self) -> dict[str, Any]:
        lab = self._lab
        truth: dict[str, Any] = {
            "webhook_answers": dict(sorted(lab.traffic.answers.items())),
            "downstream_answers": dict(sorted(lab.downstream.answers.items())),
        }
        if lab.redis.running:
            truth["waiting"], truth["active"] = lab.backlog()
        return truth
