"""Sequential tests that find a rise in failures or in durations. They count runs, so they work at any pace.

A test adds up log-likelihood ratios, which compare "something has changed" with "all is as usual". Chance
alone takes such a sum past a threshold h less than once in e^h runs, so the threshold follows from the
false-alarm rate and the number of runs. Once a change is confirmed, the same sum runs the other way, and the
change ends when the good runs outweigh the bad ones.
"""

import math
from dataclasses import dataclass, field

from n8n_vitals.diagnosis.baselines.losses import MAX_WORKFLOWS, Losses
from n8n_vitals.diagnosis.stats import Durations, log_seconds

WEEK_SECONDS = 7 * 86400
FALSE_ALARMS_A_WEEK = 1.0
"""An upper bound for the whole deployment."""
KINDS_OF_TEST = 6
"""Failures of a workflow, of a service and of all runs; durations of a workflow or node, and of a service;
and the depth of a queue. Each kind has an equal part of the false alarms."""
FALSE_ENDINGS = 1 / 300
"""For the first bad run of a change. Each later one adds less, so a long incident does not end by chance."""

EXAMPLES = 20


def threshold(weekly_runs: float, tests: float) -> float:
    """For a test that has one part in `tests` of the false alarms of its kind."""
    return math.log((weekly_runs + 1) * max(1, tests) * KINDS_OF_TEST / FALSE_ALARMS_A_WEEK)


@dataclass(frozen=True, slots=True)
class Example:
    """One run that failed or was slow."""

    at: float
    workflow_id: str
    execution_id: int | None = None
    node: str | None = None
    """None if only the whole run was seen."""
    service: str | None = None
    host: str | None = None
    model: str | None = None
    error: str | None = None
    code: str | None = None
    failed: bool = False
    retries: bool = False
    seconds: float = 0.0
    usual_seconds: float = 0.0
    running: bool = False
    """It had not finished, so `seconds` is a lower bound."""
    run_seconds: float = 0.0
    """Of the whole run, where `seconds` is a node's."""
    digest: str | None = None
    """Of its error."""
    skipped: float = 0.0
    """The part of the node's calls that the run went on without."""

    @property
    def started_at(self) -> float:
        return self.at - max(self.seconds, self.run_seconds)


@dataclass(slots=True)
class Change:
    """A stretch of runs that look worse than the baseline."""

    since: float
    last_bad_at: float
    bad: float = 0.0
    runs: float = 0.0
    score: float = 0.0
    """The evidence that it is real, or once it is confirmed, that it has ended."""
    confirmed: bool = False
    suspected: bool = False
    """The evidence is a third of the way to confirming it, or further."""
    evidence: float = 0.0
    """All the evidence for it so far. Where the same runs speak against several services, it ranks them."""
    good_since: float | None = None
    """When the runs began that speak for its end."""
    log_factor: float = 0.0
    """Of its last ten finished runs or so, against their baselines."""
    finished: int = 0
    examples: list[Example] = field(default_factory=list)
    workflows: dict[str, int] = field(default_factory=dict)
    """The bad runs of each."""
    settled: bool = False
    """It is no longer taken for a coincidence, such as the end of a batch or failures that are unrelated."""
    losses: Losses = field(default_factory=Losses)
    """Of a rise in failures."""

    @property
    def ended_at(self) -> float:
        """If it ends on the present evidence."""
        return self.last_bad_at if self.good_since is None else self.good_since

    def note(self, example: Example) -> None:
        earlier = [e for e in self.examples if e.execution_id != example.execution_id or not e.execution_id]
        if len(earlier) == len(self.examples):
            self.count(example.workflow_id)
        # Running jobs are many, and must not push out the finished runs, which say more.
        alike = [e for e in earlier if e.running == example.running]
        if len(alike) >= EXAMPLES:
            earlier.remove(alike[0])
        self.examples = [*earlier, example]

    def withdraw(self, run: Example) -> None:
        """For a run that was long, and whose time turned out to be spent elsewhere."""
        others = [example for example in self.examples if example.execution_id != run.execution_id]
        if len(others) < len(self.examples) and run.workflow_id in self.workflows:
            self.examples, self.workflows[run.workflow_id] = others, self.workflows[run.workflow_id] - 1
            self.workflows = {key: count for key, count in self.workflows.items() if count}

    def count(self, workflow_id: str) -> None:
        if workflow_id in self.workflows or len(self.workflows) < MAX_WORKFLOWS:
            self.workflows[workflow_id] = self.workflows.get(workflow_id, 0) + 1

    def recovers(self, evidence: float) -> bool:
        """Takes evidence that it has ended, and says whether that is now enough."""
        self.score = max(0.0, self.score + evidence)
        self.good_since = self.ended_at if self.score else None
        return self.score >= math.log(max(1.0, self.bad) / FALSE_ENDINGS)


@dataclass(slots=True)
class ChangeTest:
    change: Change | None = None
    weekly_runs: float = 0.0
    last_run_at: float = 0.0

    @property
    def confirmed(self) -> Change | None:
        return self.change if self.change and self.change.confirmed else None

    @property
    def suspected(self) -> Change | None:
        return self.change if self.change and self.change.suspected else None

    def among(self, tests: int, weekly_runs: float) -> float:
        """For `threshold`. Half of the false alarms are shared equally, and half by number of runs."""
        return 2 / (1 / max(1, tests) + min(1.0, self.weekly_runs / (weekly_runs + 1)))

    def _count(self, runs: float, at: float) -> None:
        self.weekly_runs = runs + self.weekly_runs * math.exp(-abs(at - self.last_run_at) / WEEK_SECONDS)
        self.last_run_at = at


PRIOR_FAILED, PRIOR_SUCCEEDED = 0.1, 10.0
"""Until runs show otherwise, a workflow or a service is taken to work nearly always."""
FEWEST_FAILURES = 3
LOWEST_RATIO = 0.01
MAX_ONSETS = 24
ESTABLISHED_OUTCOMES = 500


@dataclass(slots=True)
class FailureTest(ChangeTest):
    """Tries each recent failure as the onset of a higher failure ratio, whatever that ratio is."""

    succeeded: float = 0.0
    failed: float = 0.0
    """Both: the baseline."""
    onsets: list[tuple[float, int, int]] = field(default_factory=list)
    """Not yet in the baseline: when runs failed, how many, and the successes until the next failure."""
    highest_usual: float = 1.0
    """A higher ratio is trouble even if it has always been so."""

    @property
    def usual_ratio(self) -> float:
        runs = self.failed + self.succeeded + PRIOR_FAILED + PRIOR_SUCCEEDED
        return min(self.highest_usual, (self.failed + PRIOR_FAILED) / runs)

    def add(self, failed: int, succeeded: int, at: float, tests: float) -> Change | None:
        """Returns the change that these runs have ended, if any."""
        self._count(failed + succeeded, at)
        if change := self.confirmed:
            # A change is confirmed when its failures happen to be dense, so few of them overstate the ratio.
            chance = 1.3 / math.sqrt(change.bad) if change.bad < change.runs else 0.0
            share = min(0.9, change.bad / (change.runs + 1.5) * max(0.25, 1 - chance))
            usual = min(self.usual_ratio, share / 3)
            # The successes after the last failure must not thin out the ratio that they speak against.
            good = (self.onsets.pop()[2] if self.onsets else 0) + succeeded
            if failed:
                change.bad, change.runs = change.bad + failed, change.runs + failed + good
                change.last_bad_at, good = at, 0
            self.onsets = [(at, 0, good)]
            evidence = succeeded * math.log((1 - usual) / (1 - share)) - failed * math.log(share / usual)
            # Its first failures may have been dense by chance, and the ratio since then the usual one.
            odds = self.usual_ratio / (1 - self.usual_ratio)
            is_usual = change.bad < 2 * odds * (change.runs - change.bad)
            if change.recovers(evidence) or is_usual:
                self.end()
                return change
            return None
        if failed or not self.onsets:
            self.onsets.append((at, failed, succeeded))
        else:
            began_at, bad, good = self.onsets[-1]
            self.onsets[-1] = (began_at, bad, good + succeeded)
        self._settle()
        if failed and self.onsets:
            self._test(at, tests)
        return None

    def end(self) -> None:
        self.change, self.onsets = None, []

    def _settle(self) -> None:
        """Moves to the baseline what no longer looks like the onset of a change."""
        while self.onsets:
            bad, good = sum(onset[1] for onset in self.onsets), sum(onset[2] for onset in self.onsets)
            if len(self.onsets) <= MAX_ONSETS and self._exceeds(bad, good, 1.5):
                return
            _, bad, good = self.onsets.pop(0)
            known = self.failed + self.succeeded
            kept = min(1.0, max(self.weekly_runs, ESTABLISHED_OUTCOMES) / (known + 1))
            self.failed, self.succeeded = kept * self.failed + bad, kept * self.succeeded + good
        self.change = None

    def _exceeds(self, bad: int, good: int, odds_factor: float) -> bool:
        usual = self.usual_ratio
        return bad > 0 and bad >= good * max(LOWEST_RATIO, odds_factor * usual / (1 - usual))

    def _test(self, at: float, tests: float) -> None:
        change = self.change = self.change or Change(at, at)
        change.last_bad_at = at
        failed, succeeded = self.failed, self.succeeded
        bad, good = sum(onset[1] for onset in self.onsets), sum(onset[2] for onset in self.onsets)
        best, baseline = 0.0, (failed, succeeded)
        for began_at, its_bad, its_good in self.onsets:
            if bad >= FEWEST_FAILURES and self._exceeds(bad, good, 3):
                evidence = _failure_evidence(bad, good, failed, succeeded)
                if bad > self.highest_usual * (bad + good):
                    # As against a long baseline at that ratio.
                    usual = self.highest_usual * ESTABLISHED_OUTCOMES
                    evidence = max(
                        evidence, _failure_evidence(bad, good, usual, ESTABLISHED_OUTCOMES - usual)
                    )
                if evidence > best:
                    best, baseline = evidence, (failed, succeeded)
                    change.since, change.bad, change.runs = began_at, bad, bad + good
            failed, succeeded = failed + its_bad, succeeded + its_good
            bad, good = bad - its_bad, good - its_good
        needed = threshold(self.weekly_runs, tests)
        change.suspected = best >= needed / 3
        if best >= needed:
            (self.failed, self.succeeded), self.onsets, change.confirmed = baseline, [], True
            examples, change.examples, change.workflows = change.examples, [], {}
            for example in examples:
                if example.at >= change.since:
                    change.note(example)


def _failure_evidence(bad: int, good: int, failed: float, succeeded: float) -> float:
    """These runs at their own ratio, against the baseline's. A baseline of few runs is surprised less."""

    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    # Scattered failures may be rare ones that the baseline has not met yet. An unbroken row is not.
    failed, succeeded = failed + (0.5 if good else PRIOR_FAILED), succeeded + PRIOR_SUCCEEDED
    own = sum(count * math.log(count / (bad + good)) for count in (bad, good) if count)
    return own - log_beta(failed + bad, succeeded + good) + log_beta(failed, succeeded)


OUTLIERS = 0.03
"""The part of usual runs that may be slow by chance. So one slow run proves little, however slow it is."""
UNAFFECTED = 0.25
"""The part of runs that may stay quick in a slowdown."""
MOST_FROM_ONE_RUN = math.log((1 - UNAFFECTED) / OUTLIERS)
CLEARLY_SLOW = MOST_FROM_ONE_RUN / 3


def slowness(seconds: float, usual: Durations) -> float:
    """The evidence in one duration, or at least in a lower bound of it. Below 0, it speaks for the usual."""
    if not usual.count:
        return 0.0
    variance = max(usual.likely_variance, 0.0625) * (1 + 1 / usual.count)
    shift = min(max(2.5 * math.sqrt(variance), math.log(2)), math.log(4))
    above = log_seconds(seconds) - usual.mean - math.sqrt(variance / usual.count)
    slow = math.exp(min(30.0, shift * (above - shift / 2) / variance))
    return math.log((UNAFFECTED + (1 - UNAFFECTED) * slow) / (1 - OUTLIERS + OUTLIERS * slow))


@dataclass(slots=True)
class SlownessTest(ChangeTest):
    """A cumulative sum (CUSUM) of the evidence in durations, each scored against its own baseline."""

    good_started_at: float = 0.0
    """When its last few runs of a usual duration began, on average."""

    def add(self, evidence: float, run: Example, tests: float, counted: float = 0.0) -> Change | None:
        """`counted` is the part of the evidence that this run gave earlier, while it was running.

        Returns the change that this run has ended, if any."""
        self._count(not run.running, run.at)
        if self.good_started_at > run.at:  # The clock was set back.
            self.good_started_at = 0.0
        if evidence < 0 and run.started_at > self.good_started_at:
            self.good_started_at += (run.started_at - self.good_started_at) / (
                3 if self.good_started_at else 1
            )
        if self.change is None and evidence <= max(0.0, counted):
            return None
        change = self.change = self.change or Change(run.at - run.seconds, run.at)
        change.runs += not counted
        change.bad += evidence > 0 and not counted
        change.evidence += evidence - counted
        if run.usual_seconds and not run.running:
            above, change.finished = (
                log_seconds(run.seconds) - log_seconds(run.usual_seconds),
                change.finished + 1,
            )
            change.log_factor += (above - change.log_factor) / min(change.finished, 10)
        if evidence >= CLEARLY_SLOW:
            change.last_bad_at = run.at
            change.note(run)
        elif counted and not run.running:
            change.withdraw(run)
        if change.confirmed:
            if change.recovers(counted - evidence) or not change.examples:
                self.change = None
                return change
            return None
        change.score += evidence - counted
        needed = max(threshold(self.weekly_runs, tests), 3 * MOST_FROM_ONE_RUN)
        change.suspected = change.score >= needed / 3
        if change.score <= 0:
            self.change = None
        elif change.score >= needed and change.examples:
            change.confirmed, change.score = True, 0.0
            change.since = max(change.since, min(e.at - e.seconds for e in change.examples))
        return None

    def end(self) -> None:
        self.change = None


YOUNG_RUNS = 8
"""A baseline of fewer runs may not have seen all that is usual yet."""
FIRST_RUNS = 3
"""These are learned whatever they are."""
ESTABLISHED_RUNS = 200
"""From here on it takes one run a minute, so that it moves over days, whatever the traffic."""
REMEMBERED_RUNS = 2880


@dataclass(slots=True)
class Timing(SlownessTest):
    """The usual duration of a workflow or a node, and the test for its rise.

    Runs are held back while they may be the start of a change, so an incident does not become the norm."""

    usual: Durations = field(default_factory=Durations)
    held: Durations | None = None
    learned_at: float = 0.0
    recent_seconds: float = 0.0
    """The mean of its last ten runs or so."""

    def observe(self, evidence: float, run: Example, tests: float, seconds: float, *, learn: bool) -> None:
        """`seconds` is the time that it took. `run` has the part of that which may be a slowdown."""
        self.add(evidence, run, tests)
        self.recent_seconds += (seconds - self.recent_seconds) / min(max(1.0, self.weekly_runs), 10)
        usual, change = self.usual, self.change
        if change and change.confirmed:
            self.held = None
            return
        held = self.held or Durations()
        if learn and (usual.count + held.count < ESTABLISHED_RUNS or not 0 <= run.at - self.learned_at < 60):
            longest = 5 * usual.long_seconds if usual.count >= YOUNG_RUNS else math.inf
            held, self.learned_at = held.merged(Durations.of([min(seconds, longest)])), run.at
        # A change that has outlasted its baseline without being confirmed is an error in the baseline.
        if held.count and (
            change is None or usual.count < FIRST_RUNS or held.count > max(usual.count, YOUNG_RUNS)
        ):
            self.usual, self.held, self.change = usual.merged(held, REMEMBERED_RUNS), None, None
        else:
            self.held = held if held.count else None

    def end(self) -> None:
        self.change = self.held = None
