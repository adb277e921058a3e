"""Compares the reports on a played case with the truth."""

from dataclasses import dataclass, field

from tests.simulation import causes, levers
from tests.simulation.fleets import LoopScore, score_loop
from tests.simulation.harms import is_harmed
from tests.simulation.reports import describe, loud, reports_of

BAD_RUNS_ALLOWED = {"total": 3, "tenth": 10, "slowdown": 10}
STEADY_RATIO = 0.9
ALERT_FOR_SECONDS = 120.0
"""The `for` of a warning's alert. A critical finding's alert fires at once."""

OF_A_RESTART = ("no_workers", "process_restarting")
"""True while a person restarts the workers, and for one lag after that."""

BUG = "bug in n8n-vitals"


@dataclass
class Score:
    seed: int
    kind: str
    interval_seconds: float
    per_second: float
    workflows: int
    run_seconds: float
    saved: bool
    people: str | None = None
    """What a person did during the incident."""
    bugs: set = field(default_factory=set)
    """The checks that failed because of a bug in n8n-vitals."""
    healthy_seconds: float = 0.0
    false_alarms: list = field(default_factory=list)
    """The worst severity and the key of each finding that opened in healthy time."""
    is_incident: bool = False
    averted: bool = False
    """Workers came before the fault had done harm, so no finding was needed."""
    right: bool = False
    """At the last sample with harm, and in nine of ten samples since it was first named."""
    last_verdict: str = ""
    wrong_causes: set = field(default_factory=set)
    opposite_levers: set = field(default_factory=set)
    useless_workers: str | None = None
    """The first advice of workers that buy nothing."""
    second_shown: bool | None = None
    """Judged once a second fault has failed 15 runs."""
    loop: LoopScore | None = None
    seconds: float | None = None
    speed_target: str | None = None
    bad_runs: int | None = None
    """One more than the bad runs that had been there at the last sample that did not name it."""
    openings: int = 0
    alert_fires: bool = False
    closed: bool | None = None

    @property
    def in_time(self):
        return self.bad_runs is not None and self.bad_runs <= BAD_RUNS_ALLOWED[self.speed_target]

    def misses(self):
        found = [f"BUG in {check}" for check in sorted(self.bugs)]
        found += [f"false {severity} {key}" for severity, key in self.false_alarms[:3]]
        if len(self.false_alarms) > 3:
            found.append(f"{len(self.false_alarms) - 3} more")
        if not self.is_incident:
            return found
        if not self.right and not self.averted:
            found.append(
                f"{'never named' if self.seconds is None else 'unsteady'}, ends as {self.last_verdict}"
            )
        found += [f"OPPOSITE {lever}" for lever in sorted(self.opposite_levers)]
        if self.useless_workers:
            found.append(f"USELESS workers: {self.useless_workers}")
        if self.loop:
            found += self.loop.misses()
        if self.second_shown is False:
            found.append("the second fault is not shown")
        found += [f"wrong cause {key}" for key in sorted(self.wrong_causes)[:2]]
        if self.seconds is not None:
            if self.speed_target and not self.in_time:
                found.append(f"named after {self.bad_runs} bad runs")
            if self.openings != 1:
                found.append(f"opens {self.openings} times")
            if not self.alert_fires:
                found.append("no alert")
            if self.closed is False:
                found.append("stays open")
        return found


def judge(case, played):
    return score_of(case, list(reports_of(case, played)), played.peers)


def score_of(case, ticks, peers=None):
    system = case.system
    score = Score(
        case.seed,
        case.kind,
        case.interval_seconds,
        system.rate(case.onset),
        len(system.workflows),
        system.busy_slots(case.onset) / system.rate(case.onset),
        all(workflow.saves_successes for workflow in system.workflows),
        "advice" if case.loop and case.loop.by_hand else case.act and case.act.kind,
        {check for _, report in ticks for check, why in report.unjudged.items() if BUG in why},
    )
    healthy = [(r, report) for r, report in ticks if case.incident is None or r.at < case.onset]
    score.healthy_seconds = healthy[-1][0].at - healthy[0][0].at
    score.false_alarms = _openings([loud(report) for _, report in healthy])
    if case.incident:
        wanted = max((scale.desired_workers for scale in healthy[-1][1].scales), default=0)
        _judge_incident(score, case, ticks[len(healthy) :], max(wanted, system.workers), peers)
    if score.bugs:
        score.right = score.averted = False
    return score


def _openings(findings_by_tick):
    openings, open_now = [], {}
    for findings in findings_by_tick:
        before, open_now = open_now, {}
        for finding in findings:
            if finding.key not in before:
                before[finding.key] = [finding.severity, finding.key]
                openings.append(before[finding.key])
            open_now[finding.key] = before[finding.key]
            if finding.severity == "critical":
                open_now[finding.key][0] = "critical"
    return openings


def _judge_incident(score, case, ticks, workers_before, peers):
    during = [(round_, report) for round_, report in ticks if round_.at <= case.end]
    rounds = [round_ for round_, _ in during]
    holding = list(causes.holding(case, rounds))
    score.is_incident, score.speed_target = True, case.incident.speed_target
    _judge_levers(score, case, during, holding, workers_before)
    _judge_cause(score, case, during, holding)
    if score.seconds is not None:
        _judge_life(score, case, ticks, {cause for held in holding for cause in held})
    if peers:
        never = [causes.opposite_levers(case.incident, held) for held in holding]
        score.loop = score_loop(case, rounds, peers, all("add_workers" in levers_ for levers_ in never))


def _judge_levers(score, case, during, holding, workers_before):
    advices = [levers.advice_of(round_, report, workers_before) for round_, report in during]
    kept = levers.kept_trial(case, during, advices)
    score.useless_workers = levers.useless_advice(case, during, advices) or kept
    for (_, report), advice, held in zip(during, advices, holding, strict=True):
        pulled = levers.pulled(report, advice) | ({"add_workers"} if kept and advice.trial else set())
        score.opposite_levers |= pulled & causes.opposite_levers(case.incident, held)


def _judge_cause(score, case, during, holding):
    incident, judged, restarted_at = case.incident, [], 0.0
    for (round_, report), held in zip(during, holding, strict=True):
        restarted_at = round_.at if round_.restarting else restarted_at
        restarting = round_.at - restarted_at <= levers.lag_seconds(case, round_)
        if restarting and any(finding.id in OF_A_RESTART for finding in loud(report)[:1]):
            continue
        score.wrong_causes |= {causes.wrong_cause(incident, held, report)} - {None}
        judged.append((round_, report, any(causes.leads(cause, round_, report) for cause in held)))
    score.last_verdict = describe(during[-1][1])
    if case.fleet_changes:
        score.averted = not any(is_harmed(case, round_) for round_, _ in during)
        while judged and not is_harmed(case, judged[-1][0]):
            judged.pop()
        if incident.harm == "backlog":
            judged = [(r, report, right) for r, report, right in judged if right or r.waiting or r.in_line]
    if not judged:
        return
    last_round, last_report, _ = judged[-1]
    score.last_verdict = describe(last_report)
    if incident.second and last_round.damage.with_errors >= 15:
        score.second_shown = causes.is_shown(incident.second, last_report)
    right = [is_right for *_, is_right in judged]
    if True in right:
        first = right.index(True)
        score.right = right[-1] and sum(right[first:]) >= STEADY_RATIO * len(right[first:])
        score.seconds = judged[first][0].at - case.onset
        score.bad_runs = 1 + (judged[first - 1][0].bad_runs if first else 0)


def _judge_life(score, case, ticks, true_causes):
    """Where the truth changes, each of its causes may open once."""
    times = [round_.at for round_, _ in ticks]
    for cause in true_causes:
        own = [[f for f in loud(report) if causes.is_about(cause, f)] for _, report in ticks]
        score.openings = max(score.openings, len(_openings(own)))
        score.alert_fires |= _alert_fires(times, own)
        if case.after_seconds:
            score.closed = score.closed is not False and not own[-1]


def _alert_fires(times, findings_by_tick):
    since = None
    for at, findings in zip(times, findings_by_tick, strict=True):
        since = (since or at) if findings else None
        if any(f.severity == "critical" for f in findings) or (since and at - since >= ALERT_FOR_SECONDS):
            return True
    return False
