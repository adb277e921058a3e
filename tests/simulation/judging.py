"""Gives a played case to the diagnosis, and compares its reports with the truth."""

from dataclasses import dataclass, field

from n8n_vitals.diagnosis import Analyst
from tests.simulation.playing import EARLIER_ROUNDS

BAD_RUNS_ALLOWED = {"total": 3, "tenth": 10, "slowdown": 10}
STEADY_RATIO = 0.9
ALERT_FOR_SECONDS = 120.0
"""The `for` of a warning's alert. A critical finding's alert fires at once."""

MORE_WORKERS = ("capacity_exhausted", "priority_starvation")


@dataclass
class Score:
    seed: int
    kind: str
    interval_seconds: float
    per_second: float
    workflows: int
    run_seconds: float
    saved: bool
    healthy_seconds: float = 0.0
    false_alarms: list = field(default_factory=list)
    """The worst severity and the key of each finding that opened in healthy time."""
    is_incident: bool = False
    right: bool = False
    """At the fault's last sample, and in nine of ten samples since it was first named."""
    last_verdict: str = ""
    wrong_causes: set = field(default_factory=set)
    opposite_levers: set = field(default_factory=set)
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
        found = [f"false {severity} {key}" for severity, key in self.false_alarms[:3]]
        if len(self.false_alarms) > 3:
            found.append(f"{len(self.false_alarms) - 3} more")
        if not self.is_incident:
            return found
        if not self.right:
            found.append(
                f"{'never named' if self.seconds is None else 'unsteady'}, ends as {self.last_verdict}"
            )
        found += [f"OPPOSITE {lever}" for lever in sorted(self.opposite_levers)]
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


def reports_of(case, played):
    memory = None
    if played.earlier:
        analyst = Analyst(case.system.deployment(case.earlier_seconds / EARLIER_ROUNDS))
        for _ in replay(analyst, played.earlier):
            pass
        memory = analyst.memory()
    return replay(Analyst(case.system.deployment(case.interval_seconds), memory), played.rounds)


def replay(analyst, rounds):
    for round_ in rounds:
        for sample in round_.samples:
            analyst.observe(sample)
        yield round_, analyst.tick(round_.at)


def loud(report):
    return [finding for finding in report.findings if finding.severity != "info" and finding.muted is None]


def describe(report):
    findings = ", ".join(f"{finding.key} ({finding.confidence})" for finding in loud(report)[:3])
    return f"{report.status}/{report.bottleneck}" + (f": {findings}" if findings else "")


def judge(case, played):
    return score_of(case, list(reports_of(case, played)))


def score_of(case, ticks):
    system = case.system
    score = Score(
        case.seed,
        case.kind,
        case.interval_seconds,
        system.rate(case.onset),
        len(system.workflows),
        system.busy_slots(case.onset) / system.rate(case.onset),
        all(workflow.saves_successes for workflow in system.workflows),
    )
    healthy = [(r, report) for r, report in ticks if case.incident is None or r.at < case.onset]
    score.healthy_seconds = healthy[-1][0].at - healthy[0][0].at
    score.false_alarms = _openings([loud(report) for _, report in healthy])
    if case.incident:
        wanted = max((scale.desired_workers for scale in healthy[-1][1].scales), default=0)
        _judge_incident(score, case, ticks[len(healthy) :], max(wanted, system.workers))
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


def _judge_incident(score, case, ticks, workers_before):
    incident = case.incident
    during = [(round_, report) for round_, report in ticks if round_.at <= case.end]
    score.is_incident, score.speed_target = True, incident.speed_target
    score.last_verdict = describe(during[-1][1])
    right = [_is_right(case, round_, report) for round_, report in during]
    for _, report in during:
        score.opposite_levers |= _levers(report, workers_before) & set(incident.never)
        score.wrong_causes |= _wrong_cause(case, report)
    if True not in right:
        return
    first = right.index(True)
    score.right = right[-1] and sum(right[first:]) >= STEADY_RATIO * len(right[first:])
    score.seconds = during[first][0].at - case.onset
    score.bad_runs = 1 + (during[first - 1][0].bad_runs if first else 0)
    own = [[f for f in loud(report) if _is_the_cause(case, f)] for _, report in ticks]
    score.openings = len(_openings(own))
    score.alert_fires = _alert_fires([round_.at for round_, _ in ticks], own)
    if case.after_seconds:
        score.closed = not own[-1]


def _is_right(case, round_, report):
    incident, findings = case.incident, loud(report)
    if not findings or not _is_the_cause(case, findings[0]):
        return False
    # Where no job waits, a service that is in trouble need not be called the bottleneck.
    optional = ("none",) if incident.host and round_.waiting == 0 else ()
    return (
        findings[0].reason in (None, incident.reason or findings[0].reason)
        and (not incident.bottlenecks or report.bottleneck in incident.bottlenecks + optional)
        and _names_the_host(case, findings[0])
    )


def _is_the_cause(case, finding, ids=None):
    """It has the right id, and blames neither another host nor a workflow that the fault did not strike."""
    incident, subject = case.incident, finding.subject
    return (
        finding.id in (ids or incident.findings)
        and (incident.host is None or subject.get("host", incident.host) == incident.host)
        and (
            not incident.victims or "workflow_id" not in subject or subject["workflow_id"] in incident.victims
        )
    )


def _names_the_host(case, finding):
    """A workflow will do where no payload shows the host: the runs hang, or are slow and not saved."""
    incident = case.incident
    if not incident.victims or (incident.host and "host" in finding.subject):
        return True
    hidden = incident.harm == "hanging" or (
        incident.harm == "slowness" and not all(w.saves_successes for w in case.system.callers(incident.host))
    )
    return "workflow_id" in finding.subject and (hidden or finding.id.startswith("workflow_"))


def _wrong_cause(case, report):
    causes = [finding for finding in loud(report) if finding.id != "backlog_growing"]
    true = case.incident.findings + case.incident.tolerated
    return {f.key for f in causes[:1] if f.confidence != "low" and not _is_the_cause(case, f, true)}


def _levers(report, workers_before):
    """The moves that a report would lead a person or an autoscaler to make."""
    sure = [finding for finding in loud(report) if finding.confidence != "low"]
    ids = {finding.id for finding in sure}
    rises = any(s.desired_workers > max(s.current_workers, workers_before) for s in report.scales)
    pulled = {
        "add_workers": rises or not ids.isdisjoint(MORE_WORKERS),
        "lower_concurrency": any("--concurrency=" in line for f in sure for line in (*f.commands, *f.do)),
        "raise_pool": "pool_exhausted" in ids,
        "blame_downstream": any(name.startswith("downstream_") for name in ids),
    }
    return {lever for lever, is_pulled in pulled.items() if is_pulled}


def _alert_fires(times, findings_by_tick):
    since = None
    for at, findings in zip(times, findings_by_tick, strict=True):
        since = (since or at) if findings else None
        if any(f.severity == "critical" for f in findings) or (since and at - since >= ALERT_FOR_SECONDS):
            return True
    return False
