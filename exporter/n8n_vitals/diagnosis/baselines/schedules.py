"""Which Schedule Triggers have not fired when they were due, and when each workflow last succeeded.

Runs are known from n8n's statistics as well as its rows, so unsaved and pruned ones count. Since those also
cover the time in which we were not running, almost nothing here needs to be stored.
"""

import heapq
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Annotated

from pydantic import Field

from n8n_vitals.diagnosis.baselines.time_zone import ZoneEvidence, only_rules_start_it
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    PayloadsReading,
    Trace,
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
MAX_STARTS = 24
MAX_RENEWALS = 300
"""Due times that are worked out for one reading. The rest wait for the next."""


@dataclass(frozen=True, slots=True)
class Expectation:
    rule: Schedule
    due_at: float
    """The first firing after its last. Where n8n may pick among many times, the last of them."""
    missed_at: float
    """From when its absence is reported."""


@dataclass(slots=True)
class Watched:
    workflow: Workflow
    since: float
    """It has been published with these rules at least since then."""
    expectation: Expectation | None = None
    basis: object = None
    """What the expectation was worked out from."""
    fired_at: dict[Schedule, float] = field(default_factory=dict)
    """By rule: the last start that may have been its firing."""
    zone: ZoneEvidence = field(default_factory=ZoneEvidence)


@dataclass(slots=True)
class _Relearned:
    watched: dict[str, Watched] = field(default_factory=dict)
    last_run_at: dict[str, float] = field(default_factory=dict)
    last_success_at: dict[str, float] = field(default_factory=dict)
    unplaced_at: dict[str, float] = field(default_factory=dict)
    """The last run whose start is not known. It may have been the firing of any rule."""
    unchecked_starts: dict[str, dict[float, bool]] = field(default_factory=dict)
    """Stamps of triggered runs, until they have been compared with the workflow's rules. True where a
    payload shows that a Schedule Trigger started the run."""
    open_counts: Counter[str] = field(default_factory=Counter)
    open_ids: set[int] = field(default_factory=set)
    missed: list[Watched] = field(default_factory=list)
    zone_lead: int = 0
    """By how many the workflows whose runs prove the assumed zone outnumber those that contradict it."""

    @property
    def zone_is_wrong(self) -> bool:
        return self.zone_lead < 0

    def is_zone_known(self, watched: Watched, deployment: Deployment) -> bool:
        if watched.workflow.timezone or deployment.timezone_origin != "assumed":
            return True
        own = watched.zone
        return not (self.zone_is_wrong or own.contradicts) and (own.confirms or self.zone_lead > 0)


@dataclass(slots=True)
class ScheduleLog:
    made_up_at: dict[str, float] = field(default_factory=dict)
    """By workflow: when someone ran it by hand after it had missed its time."""
    seen: Annotated[_Relearned, Field(exclude=True)] = field(default_factory=_Relearned)

    def observe(self, sample: Sample, deployment: Deployment) -> None:
        match sample.reading:
            case WorkflowsReading(workflows=workflows):
                self._see_workflows(workflows, sample.at)
            case BackfillReading(workflows=stored, last_start_at=last_start_at):
                for workflow_id, at in last_start_at.items():
                    self._ran(workflow_id, at)
                for past in stored:
                    self._ran(past.workflow_id, max(past.recent_starts_at, default=0.0))
                    self._see_traces(past.traces)
            case PayloadsReading(traces=traces):
                self._see_traces(traces)
            case ExecutionsReading() as reading:
                self._see_runs(reading, sample.at)
                self._check_starts(reading.shift_seconds, deployment, sample.at)
                self._find_missed(reading, deployment, sample.at)

    def set_back(self, now: float) -> None:
        """After the clock has gone back: a run in the future would excuse every firing until then."""
        seen = self.seen
        for times in (self.made_up_at, seen.last_run_at, seen.last_success_at, seen.unplaced_at):
            times.update({w: min(at, now) for w, at in times.items()})
        for watched in self.seen.watched.values():
            watched.since, watched.basis = min(watched.since, now), None
            watched.fired_at = {rule: min(at, now) for rule, at in watched.fired_at.items()}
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
                self._ran(workflow.id, self.seen.last_run_at.get(workflow.id))
            self.seen.watched[workflow.id] = known
        unread = {workflow.id for workflow in workflows if workflow.steps is None}
        relevant = unread | self.seen.watched.keys()
        self.made_up_at = {w: when for w, when in self.made_up_at.items() if w in relevant}
        self.seen.unchecked_starts = {w: at for w, at in self.seen.unchecked_starts.items() if w in relevant}
        # A workflow can run before it is listed, so only an old time shows that it has been deleted.
        listed = {workflow.id for workflow in workflows}
        for times in (self.seen.last_run_at, self.seen.last_success_at, self.seen.unplaced_at):
            for workflow_id in times.keys() - listed:
                if at - times[workflow_id] > DAY_SECONDS:
                    del times[workflow_id]
        self._weigh_zone()

    def _ran(self, workflow_id: str, at: float | None, *, placed: bool = False) -> None:
        seen = self.seen
        for times in (seen.last_run_at,) if placed else (seen.last_run_at, seen.unplaced_at):
            if at and at > times.get(workflow_id, 0.0):
                times[workflow_id] = at

    def _see_traces(self, traces: tuple[Trace, ...]) -> None:
        for trace in traces:
            is_scheduled = any(node.type == "n8n-nodes-base.scheduleTrigger" for node in trace.nodes)
            self._note_start(trace.execution, is_scheduled=is_scheduled)

    def _note_start(self, run: Execution, *, is_scheduled: bool = False) -> bool:
        """Whether it will be compared with the workflow's rules."""
        if run.mode != "trigger" or not run.created_stamp:
            return False
        starts = self.seen.unchecked_starts.setdefault(run.workflow_id, {})
        starts[run.created_stamp] = is_scheduled or starts.get(run.created_stamp, False)
        if is_full := len(starts) > MAX_STARTS:
            del starts[min(starts)]
        return not is_full and run.workflow_id in self.seen.watched

    def _see_runs(self, reading: ExecutionsReading, at: float) -> None:
        seen = self.seen
        # A workflow may have other triggers beside its schedule. Rows show which runs were theirs.
        with_row = Counter(run.workflow_id for run in reading.finished if run.mode != "manual")
        for tally in reading.tallies:
            w = tally.workflow_id
            self._ran(w, tally.last_run_at)
            if tally.succeeded + tally.failed + tally.canceled > with_row[w]:
                self._ran(w, at)
            if tally.last_success_at:
                seen.last_success_at[w] = tally.last_success_at
        open_counts = Counter[str]()
        for entry in reading.open_counts:
            if entry.mode == "trigger" and entry.status != "waiting":
                open_counts[entry.workflow_id] += entry.count
        listed = [run for run in reading.open if run.mode == "trigger" and run.status != "waiting"]
        unlisted = open_counts - Counter(run.workflow_id for run in listed)
        for w in open_counts - seen.open_counts:
            self._ran(w, at, placed=w not in unlisted)
        for run in listed:
            if run.id not in seen.open_ids and not self._note_start(run):
                self._ran(run.workflow_id, at)
        seen.open_counts, seen.open_ids = open_counts, {run.id for run in listed}
        missed = {watched.workflow.id for watched in seen.missed}
        for run in reading.finished:
            w = run.workflow_id
            if run.mode == "trigger":
                # A new run may have taken its place among the open ones that have no row here.
                all_listed = w not in unlisted and not reading.open_counts_capped
                self._ran(w, at, placed=self._note_start(run) and all_listed)
            elif run.mode == "manual" and run.status == "success" and w in missed:
                self.made_up_at[w] = at

    def _check_starts(self, shift_seconds: float, deployment: Deployment, now: float) -> None:
        """Only main needs GENERIC_TIMEZONE, so the variables that we were given may lack it."""
        seen = self.seen
        zone_has_news = False
        for w in list(islice((w for w in seen.unchecked_starts if w in seen.watched), MAX_RENEWALS)):
            watched, starts = seen.watched[w], seen.unchecked_starts.pop(w)
            workflow, before = watched.workflow, _verdict(watched.zone)
            zone, is_alone = workflow.timezone or deployment.timezone, only_rules_start_it(workflow)
            if workflow.timezone is None and deployment.timezone_origin == "assumed":
                for start in sorted(starts):
                    if start > watched.since and (is_alone or starts[start]):
                        watched.zone.see(workflow, zone, start)
            if before != _verdict(watched.zone):
                zone_has_news, watched.basis = True, None
            is_shared = len(workflow.schedules) > 1 or not is_alone
            tells_apart = is_shared and seen.is_zone_known(watched, deployment)
            for rule in workflow.schedules:
                for start in sorted(starts, reverse=True):
                    if not tells_apart or rule.makes_up or rule.fits(zone, start, GRACE_SECONDS):
                        fired_at = min(now, start + shift_seconds)
                        watched.fired_at[rule] = max(fired_at, watched.fired_at.get(rule, 0.0))
                        break
        if zone_has_news:
            self._weigh_zone()

    def _weigh_zone(self) -> None:
        seen = self.seen
        lead = sum(-1 if w.zone.contradicts else w.zone.pinned for w in seen.watched.values())
        if (lead < 0, lead > 0) != (seen.zone_lead < 0, seen.zone_lead > 0):
            for watched in seen.watched.values():
                watched.basis = None
        seen.zone_lead = lead

    def _find_missed(self, reading: ExecutionsReading, deployment: Deployment, at: float) -> None:
        seen = self.seen
        # Runs only ever move a due time later, so one that has not come yet needs no second look.
        overdue = [w for w in seen.watched.values() if not (w.basis and w.expectation) or at >= _missed_at(w)]
        stale = [w for w in overdue if w.basis != self._basis(w)]
        for watched in heapq.nsmallest(MAX_RENEWALS, stale, key=lambda w: _missed_at(w) if w.basis else 0):
            watched.basis = self._basis(watched)
            watched.expectation = self._expect(watched, deployment, reading.n8n_major)
        seen.missed = [
            w
            for w in overdue
            if w.basis == self._basis(w)
            and at >= _missed_at(w)
            and w.workflow.id not in seen.unchecked_starts
        ]

    def _basis(self, watched: Watched) -> tuple[float, tuple[float | None, ...]]:
        """Since when it is due, and when each rule may last have fired."""
        w, unplaced_at = watched.workflow.id, self.seen.unplaced_at.get(watched.workflow.id, 0.0)
        fired = (max(unplaced_at, watched.fired_at.get(rule, 0.0)) for rule in watched.workflow.schedules)
        return max(watched.since, self.made_up_at.get(w, 0.0)), tuple(at or None for at in fired)

    def _expect(self, watched: Watched, deployment: Deployment, n8n_major: int | None) -> Expectation | None:
        workflow, (since, last_firings) = watched.workflow, self._basis(watched)
        zone = workflow.timezone or deployment.timezone
        is_in_doubt = not self.seen.is_zone_known(watched, deployment)
        is_wrong = self.seen.zone_is_wrong or watched.zone.contradicts
        found, by_the_clock = [], [rule for rule in workflow.schedules if not rule.interval_seconds]
        for rule, last_at in zip(workflow.schedules, last_firings, strict=True):
            # Where no row was kept, the time at which its last run ended is all that can confirm the zone.
            any_zone = is_in_doubt and is_wrong
            if is_in_doubt and last_at and last_at > watched.since:
                any_zone |= not any(other.fits(zone, last_at, 900) for other in by_the_clock)
            as_it_fires = replace(rule, interval_seconds=0) if n8n_major == 1 else rule
            if times := _next_firing(as_it_fires, zone, max(since, last_at or 0.0), last_at, any_zone):
                found.append(Expectation(rule, *times))
        return min(found, key=lambda expectation: expectation.missed_at, default=None)


def _verdict(evidence: ZoneEvidence) -> object:
    return evidence.confirms, evidence.contradicts, evidence.pinned


def _rules(workflow: Workflow) -> object:
    return workflow.schedules, workflow.timezone, workflow.published_stamp


def _missed_at(watched: Watched) -> float:
    return watched.expectation.missed_at if watched.expectation else float("inf")


def _next_firing(
    rule: Schedule, zone: str, after: float, last_run_at: float | None, any_zone: bool
) -> tuple[float, float] | None:
    """When it is due, and when it has been missed. With `any_zone`, whichever zone n8n has."""
    _, minute, *coarser = rule.cron.split()
    slack = 0
    if any_zone and not rule.interval_seconds:
        slack = DAY_SECONDS if not set(coarser) <= {"*", "*/1"} else 0 if minute == "*" else 3600
    dues = list(islice(rule.dues(zone, after + (slack if slack == DAY_SECONDS else 0), last_run_at), 2))
    if len(dues) < 2:
        return None
    due, following = dues
    if (rule.interval_seconds or following.earliest_at - due.earliest_at) <= FREQUENT_SECONDS:
        missed_at = max(following.latest_at + FREQUENT_GRACE_SECONDS, after + LEAST_SILENCE_SECONDS)
    else:
        if due.earliest_at - after < GRACE_SECONDS:  # That run was this firing, on a clock that is ahead.
            due = following
        missed_at = due.latest_at + GRACE_SECONDS
    is_exact = due.latest_at - due.earliest_at <= GRACE_SECONDS
    return due.earliest_at if is_exact else due.latest_at, missed_at + slack
