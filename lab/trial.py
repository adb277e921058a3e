"""Plays one incident to a fresh n8n-vitals with default settings, and notes what it says and when."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from http.client import HTTPException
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
DRAIN_SECONDS = 420
"""From the onset, for an autoscaler to work off a backlog."""
_OVERTIME_SECONDS = 10


def longest_seconds(incident: Incident) -> float:
    """The most that a trial waits, setting up aside."""
    before = incident.normal_seconds + (incident.head_start_seconds or 0)
    cure = CURE_SECONDS + HOLD_SECONDS if incident.cure else 0
    verdict = incident.expect.within_seconds + _OVERTIME_SECONDS + HOLD_SECONDS
    return before + max(verdict, incident.lasts_seconds, DRAIN_SECONDS * incident.expect.drains) + cure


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
    faults: list[str] = field(default_factory=list)
    """Whatever else was said or happened that the expectation rules out."""
    right_workers: tuple[int, int] | None = None
    """The fewest and the most that the signal may end at."""
    last_signal: int | None = None
    verdicts: list[tuple[float, str]] = field(default_factory=list)
    """Each change of verdict, with its time."""
    truth: dict[str, Any] = field(default_factory=dict)
    """What the lab itself saw at the end of the incident, before any cure."""
    revision: str = ""

    @property
    def zero(self) -> float:
        """When the seconds begin to count."""
        return max(self.onset_at, self.started_at) if self.onset_at else math.inf

    def judge(self, at: float, status: Any, scale: Any) -> None:
        """Takes in one look at n8n-vitals, whether live or replayed."""
        if self.cure_at and at > self.cure_at:
            self._judge_cure(at - self.cure_at, status, scale)
            return
        expect, seconds = self.expect, at - self.zero
        self.strays = sorted({*self.strays, *judging.stray_findings(status, expect)})
        if seconds < 0:
            return
        levers = judging.opposite_levers(status, scale, expect, self.workers)
        self.opposite_levers = sorted({*self.opposite_levers, *levers})
        self.faults = sorted({*self.faults, *judging.faults(status, expect, seconds)})
        if scale is not None:
            self.last_signal = scale["desired_workers"]
        if expect.finding is None:
            return
        right = judging.is_right(status, expect)
        if self.seconds is None:
            self.seconds = round(seconds, 1) if right else None
        elif expect.throughout or seconds <= self.seconds + HOLD_SECONDS:
            self.steady &= right

    def _judge_cure(self, seconds: float, status: Any, scale: Any) -> None:
        """A cure may restart the workers. To ask for those that are away is not to ask for more."""
        if "add_workers" in self.expect.never and judging.asks_for_workers(scale, self.workers):
            self.opposite_levers = sorted({*self.opposite_levers, "add_workers"})
        if judging.is_troubled(status, self.expect):
            self.cured_seconds = None
        elif self.cured_seconds is None:
            self.cured_seconds = round(seconds, 1)

    def conclude(self) -> None:
        """Judges where the signal ended. While it is unknown, an autoscaler keeps its last value."""
        if self.right_workers is None:
            return
        fewest, most = self.right_workers
        if self.last_signal is None:
            self.faults.append("gave no signal")
        elif not fewest <= self.last_signal <= most:
            self.faults.append(f"the signal ended at {self.last_signal}, not at {fewest} to {most}")

    def note(self, at: float, status: Any, scale: Any) -> str | None:
        """Keeps and returns the verdict, if it has changed."""
        verdict = f"{judging.describe(status)}; wants {scale['desired_workers'] if scale else '?'} workers"
        verdict += " as a trial" * bool(scale and scale.get("trial"))
        if self.verdicts and self.verdicts[-1][1] == verdict:
            return None
        self.verdicts.append((round(at, 1), verdict))
        return verdict


class Trial:
    def __init__(self, lab: Lab, incident: Incident, source: Path | None = None) -> None:
        self._lab = lab
        self._incident = incident
        self._source = source
        shape = replace(lab.usual_shape, **incident.shape)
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
                if incident.autoscaled:
                    scene.follow_scaling_signal(vitals)
                if incident.expect.finding is None:
                    self._watch_for(vitals, at_least_seconds or incident.expect.within_seconds)
                else:
                    self._await_verdict(vitals, max(at_least_seconds, incident.lasts_seconds))
                if incident.expect.drains:
                    self._await_drain(vitals)
                outcome.right_workers = scene.right_workers
                outcome.conclude()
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
        outcome = self.outcome
        end_seconds: float = outcome.expect.within_seconds + _OVERTIME_SECONDS
        while time.time() - outcome.zero < max(end_seconds, at_least_seconds):
            self._look(vitals)
            if outcome.seconds is not None:
                end_seconds = outcome.seconds + HOLD_SECONDS

    def _await_drain(self, vitals: Vitals) -> None:
        """Only a live run is judged on this, because a replayed signal moves no worker."""
        while self._lab.backlog()[0]:
            if time.time() - self.outcome.zero > DRAIN_SECONDS:
                self.outcome.faults.append("the backlog did not drain")
                return
            self._look(vitals)
        self._watch_for(vitals, HOLD_SECONDS)

    def _await_recovery(self, vitals: Vitals, cure_at: float) -> None:
        outcome = self.outcome
        while outcome.cured_seconds is None or time.time() - cure_at < outcome.cured_seconds + HOLD_SECONDS:
            if outcome.cured_seconds is None and time.time() - cure_at > CURE_SECONDS:
                return
            self._look(vitals)
        outcome.truth["backlog_after_cure"] = self._lab.backlog()
        outcome.truth["workers_after_cure"] = self._lab.fleet.shape.workers

    def _look(self, vitals: Vitals) -> None:
        time.sleep(1)
        outcome = self.outcome
        try:
            status, scale = vitals.status(), vitals.scale()
        except (OSError, HTTPException, RuntimeError) as error:
            # That is the product's miss. As a cell that the lab could not play, it would get another try.
            say(f"  {outcome.incident} on {outcome.n8n_version}: {error}")
            outcome.faults = sorted({*outcome.faults, "n8n-vitals did not answer"})
            return
        outcome.judge(time.time(), status, scale)
        if verdict := outcome.note(time.time(), status, scale):
            when = f"{time.time() - outcome.onset_at:+5.0f} s" if outcome.onset_at else " before"
            say(f"  {outcome.incident} on {outcome.n8n_version} {when}  {verdict}")

    def _truth(self) -> dict[str, Any]:
        lab = self._lab
        truth: dict[str, Any] = {
            "webhook_answers": dict(sorted(lab.traffic.answers.items())),
            "downstream_answers": dict(sorted(lab.downstream.answers.items())),
            "most_calls_at_once": lab.downstream.most_calls_at_once(),
            "workers": sum(worker.n8n.running for worker in lab.fleet.workers),
        }
        if lab.redis.running:
            truth["waiting"], truth["active"] = lab.backlog()
        return truth
