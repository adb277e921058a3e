"""Gives samples to the diagnosis, and reads its reports."""

import re

from n8n_vitals.diagnosis import Analyst
from tests.simulation.playing import EARLIER_ROUNDS

_RUN_WORKERS = re.compile(r"\bRun ([\d,]+) workers?\b")


def analyst_for(case, played):
    """As it is after the restart at the beginning of the warm-up."""
    memory = None
    if played.earlier:
        analyst = Analyst(case.system.deployment(case.earlier_seconds / EARLIER_ROUNDS))
        for round_ in played.earlier:
            report_on(analyst, round_)
        memory = analyst.memory()
    return Analyst(case.system.deployment(case.interval_seconds), memory)


def report_on(analyst, round_):
    for sample in round_.samples:
        analyst.observe(sample)
    return analyst.tick(round_.at)


def replay(analyst, rounds):
    return ((round_, report_on(analyst, round_)) for round_ in rounds)


def reports_of(case, played):
    if played.reports:
        return zip(played.rounds, played.reports, strict=True)
    return replay(analyst_for(case, played), played.rounds)


def loud(report):
    return [finding for finding in report.findings if finding.severity != "info" and finding.muted is None]


def signal_of(report):
    """The model has one queue."""
    return report.scales[0] if report.scales else None


def workers_in_advice(report):
    """The counts that a finding tells a person to run."""
    lines = (line for finding in loud(report) for line in finding.do)
    return [int(count.replace(",", "")) for line in lines for count in _RUN_WORKERS.findall(line)]


def describe(report):
    findings = ", ".join(
        f"{finding.key} ({', '.join(filter(None, (finding.reason, finding.confidence)))})"
        for finding in loud(report)[:3]
    )
    return f"{report.status}/{report.bottleneck}" + (f": {findings}" if findings else "")
