"""Which Schedule Triggers have not fired when they were due, and when each workflow last succeeded.

Runs are known from n8n's statistics as well as its rows, so unsaved and pruned ones count. Since those also
cover the time in which we were not running, almost nothing here needs to be stored.
"""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

from pydantic import Field

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.schedules import Schedule

GRACE_SECONDS = 120.0
"""For n8n's clock to differ from ours, in either direction, and for a busy main to fire late."""

FREQUENT_SECONDS = 900.0
FREQUENT_GRACE_SECONDS = 20.0
LEAST_SILENCE_SECONDS = 45.0
"""A restart of main skips a firing. A rule that fires again this soon must miss twice, and for this long."""

DAY_SECONDS = 24 * 3600
MAX_RENEWALS = 300
"""Due times that are worked out for one reading. The rest wait for the next."""


@dataclass(frozen=True, slots=True)
class Expectation:
    due_at: float
    """The first firing after the workflow's last run."""
    missed_at: float
    """From when its absence is reported."""


@dataclass(slots=True)
class Watched:
    workflow: Workflow
    since: float
    """It has been published with these rules at least since then."""
    expectation: Expectation | None = None
    basis: tuple[float | None, float, bool] | None = None
    """What the expectation was worked out from."""
    zone_confirmed: bool = False


@dataclass(slots=True)
class _Relearned:
    watched: dict[str, Watched] = field(default_factory=dict)
    last_run_at: dict[str, float] = field(default_factory=dict)
    last_success_at: dict[str, float] = field(default_factory=dict)
    unchecked_starts: dict[str, list[float]] = field(default_factory=dict)
    """Of triggered runs, until they have been compared with the workflow's rules."""
    open_counts: Counter[str] = field(default_factory=Counter)
    missed: list[Watched] = field(default_factory=list)
    zone_is_wrong: bool = False
    """The deployment's zone is assumed, and runs have started at times that do not fit it."""


@dataclass(slots=True)
class ScheduleLog:
    made_up_at: dict[str, float] = field(default_factory=dict)
    """By workflow: when someone ran it by hand after it had missed its time."""
    seen: Annotated[_Relearned, Field(exclude=True)] = field(default_factory=_Relearned)

    def observe(self, sample: Sample, deployment: Deployment) -> None:
        match sample.reading:
            case WorkflowsReading(workflows=workflows):
                self._see_workflows(workflows, sample.at)
            case BackfillReading(workflows=stored):
                for past in stored:
                    self._ran(past.workflow_id, max(past.recent_starts_at, default=0.0))
                    self._note_starts([trace.execution for trace in past.traces])
            case ExecutionsReading() as reading:
                self._see_runs(reading, sample.at)
                self._check_zone(deployment)
                self._find_missed(reading, deployment, sample.at)

    def set_back(self, now: float) -> None:
        """After the clock has gone back: a run in the future would excuse every firing until then."""
        for times in (self.made_up_at, self.seen.last_run_at, self.seen.last_success_at):
            times.update({w: min(at, now) for w, at in times.items()})
        for watched in self.seen.watched.values():
            watched.since, watched.basis = min(watched.since, now), None
        self.seen.missed = []

    def _see_workflows(self, workflows: tuple[Workflow, ...], at: float) -> None:
        before, self.seen.watched = self.seen.watched, {}
        for workflow in workflows:
            if not (workflow.active and workflow.schedules):
                continue
            known = before.get(workflow.id)
            if known and _rules(known.workflow) == _rules(workflow):
                known.workflow = workflow
            else:
                # Its zone can be changed without publishing it again.
                known = Watched(workflow, at if known else min(at, workflow.published_stamp or at))
            self.seen.watched[workflow.id] = known
        unread = {workflow.id for workflow in workflows if workflow.steps is None}
        relevant = unread | self.seen.watched.keys()
        self.made_up_at = {w: when for w, when in self.made_up_at.items() if w in relevant}
        self.seen.unchecked_starts = {w: at for w, at in self.seen.unchecked_starts.items() if w in relevant}

    def _ran(self, workflow_id: str, at: float | None) -> None:
        if at and at > self.seen.last_run_at.get(workflow_id, 0.0):
            self.seen.last_run_at[workflow_id] = at

    def _note_starts(self, runs: list[Execution]) -> None:
        for run in runs:
            if run.mode == "trigger" and run.created_stamp:
                starts = self.seen.unchecked_starts.setdefault(run.workflow_id, [])
                starts[:] = [*starts[-23:], run.created_stamp]

    def _see_runs(self, reading: ExecutionsReading, at: float) -> None:
        seen = self.seen
        # A workflow may have a webhook beside its schedule. Where rows show such runs, they do not count.
        others = Counter(run.workflow_id for run in reading.finished if run.mode not in ("trigger", "manual"))
        for tally in reading.tallies:
            w = tally.workflow_id
            self._ran(w, tally.last_run_at)
            if tally.succeeded + tally.failed + tally.canceled > others[w]:
                self._ran(w, at)
            if tally.last_success_at:
                seen.last_success_at[w] = tally.last_success_at
        open_counts = Counter[str]()
        for entry in reading.open_counts:
            if entry.mode == "trigger" and entry.status != "waiting":
                open_counts[entry.workflow_id] += entry.count
        for w in open_counts - seen.open_counts:
            self._ran(w, at)
        seen.open_counts = open_counts
        missed = {watched.workflow.id for watched in seen.missed}
        for run in reading.finished:
            if run.mode == "trigger":
                self._ran(run.workflow_id, at)
            elif run.mode == "manual" and run.status == "success" and run.workflow_id in missed:
                self.made_up_at[run.workflow_id] = at
        self._note_starts(list(reading.finished))

    def _check_zone(self, deployment: Deployment) -> None:
        """Only main needs GENERIC_TIMEZONE, so the variables that we were given may lack it."""
        seen = self.seen
        if deployment.timezone_origin != "assumed" or seen.zone_is_wrong:
            seen.unchecked_starts.clear()
        for w in seen.unchecked_starts.keys() & seen.watched.keys():
            watched = seen.watched[w]
            starts = [start for start in seen.unchecked_starts.pop(w) if start > watched.since]
            if starts and watched.workflow.timezone is None:
                watched.zone_confirmed = all(
                    _fits(watched.workflow, deployment.timezone, start, GRACE_SECONDS) for start in starts
                )
                seen.zone_is_wrong |= not watched.zone_confirmed

    def _find_missed(self, reading: ExecutionsReading, deployment: Deployment, at: float) -> None:
        seen = self.seen
        # Runs only ever move a due time later, so one that has not come yet needs no second look.
        overdue = [w for w in seen.watched.values() if w.basis is None or at >= _missed_at(w)]
        stale = [w for w in overdue if w.basis != self._basis(w)]
        for watched in heapq.nsmallest(MAX_RENEWALS, stale, key=lambda w: _missed_at(w) if w.basis else 0):
            watched.basis = self._basis(watched)
            watched.expectation = _expect(watched, *watched.basis, deployment)
        seen.missed = [w for w in overdue if w.basis == self._basis(w) and at >= _missed_at(w)]

    def _basis(self, watched: Watched) -> tuple[float | None, float, bool]:
        w = watched.workflow.id
        since = max(watched.since, self.made_up_at.get(w, 0.0))
        return self.seen.last_run_at.get(w), since, self.seen.zone_is_wrong


def _rules(workflow: Workflow) -> object:
    return workflow.schedules, workflow.timezone, workflow.published_stamp


def _missed_at(watched: Watched) -> float:
    return watched.expectation.missed_at if watched.expectation else float("inf")


def _fits(workflow: Workflow, zone: str, at: float, tolerance_seconds: float) -> bool:
    # Without its interval, because we do not know from which run n8n counts that.
    rules = [Schedule(rule.cron, rule.spread_seconds) for rule in workflow.schedules]
    return any(rule.fits(zone, at, tolerance_seconds) for rule in rules)


def _expect(
    watched: Watched, last_run_at: float | None, since: float, zone_is_wrong: bool, deployment: Deployment
) -> Expectation | None:
    workflow = watched.workflow
    zone = workflow.timezone or deployment.timezone
    any_zone = False
    if workflow.timezone is None and deployment.timezone_origin == "assumed":
        # Where no row was kept, the time at which its last run ended is all that can confirm the zone.
        unconfirmed = not watched.zone_confirmed and last_run_at is not None and last_run_at > watched.since
        any_zone = zone_is_wrong or (unconfirmed and not _fits(workflow, zone, last_run_at or 0.0, 900))
    after = max(since, last_run_at or 0.0)
    found = [_next_firing(rule, zone, after, last_run_at, any_zone) for rule in workflow.schedules]
    return min(filter(None, found), key=lambda expectation: expectation.missed_at, default=None)


def _next_firing(
    rule: Schedule, zone: str, after: float, last_run_at: float | None, any_zone: bool
) -> Expectation | None:
    """With `any_zone`, one that is missed whichever zone n8n has."""
    _, minute, *coarser = rule.cron.split()
    slack = 0 if not any_zone else DAY_SECONDS if set(coarser) != {"*"} else 0 if minute == "*" else 3600
    dues = list(islice(rule.dues(zone, after + (slack if slack == DAY_SECONDS else 0), last_run_at), 2))
    if len(dues) < 2:
        return None
    due, following = dues
    if following.earliest_at - due.earliest_at <= FREQUENT_SECONDS:
        missed_at = max(following.latest_at + FREQUENT_GRACE_SECONDS, after + LEAST_SILENCE_SECONDS)
        return Expectation(due.earliest_at, missed_at + slack)
    if due.earliest_at - after < GRACE_SECONDS:  # That run was this firing, on a clock that is ahead.
        due = following
    return Expectation(due.earliest_at, due.latest_at + GRACE_SECONDS + slack)
