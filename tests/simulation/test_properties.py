"""What must hold of the diagnosis whatever the deployment, on a few seeded ones."""

from dataclasses import replace
from itertools import combinations
from random import Random

import pytest

from tests.simulation.case import NOON, Case
from tests.simulation.incidents import capacity, failures, limits, people, processes, slowness
from tests.simulation.incidents.common import together
from tests.simulation.playing import play
from tests.simulation.reports import loud, reports_of, signal_of
from tests.simulation.scenarios import calling
from tests.simulation.system import HOUR, System

pytestmark = pytest.mark.long

SECONDS = 180.0
BADNESS = {"ok": 0, "unknown": 1, "warning": 2, "critical": 3}


def system_of(seed):
    """Each workflow has a service of its own, so that no fault below takes the load off another."""
    random = Random(f"properties {seed}")
    workflows = tuple(
        calling(name, random.uniform(0.2, 0.4), random.uniform(1.5, 3), f"{name}.example.com")
        for name in ("busy", "slow", "limited", "failing", "broken")
    )
    return System(workflows, concurrency=5, n8n_major=random.choice((1, 2)), stored_seconds=HOUR)


FAULTS = {
    "overload": lambda s: capacity.overload(s, NOON, s.workflows[:1], 2),
    "slow": lambda s: slowness.slow_service(s, NOON, "slow.example.com", 8),
    "saturated": lambda s: limits.overloaded_service(s, NOON, "limited.example.com", 2, 2),
    "failing": lambda s: failures.failing(s, NOON, "failing.example.com"),
    "broken": lambda s: failures.broken_workflow(s, NOON, s.workflows[4]),
    "crashes": lambda s: processes.crash_loop(s, NOON, 60),
}


def reports_on(seed, faults, act=None):
    system = system_of(seed)
    incidents = [FAULTS[fault](system) for fault in faults]
    incident = replace(incidents[0], seconds=SECONDS, begin=together(*(each.begin for each in incidents)))
    case = Case("property", system, incident, seed=seed, act=act)
    return [report for _, report in reports_of(case, play(case))]


def verdict(report):
    signal = signal_of(report)
    findings = [(finding.key, finding.reason, finding.severity) for finding in loud(report)]
    return report.status, report.bottleneck, findings, signal and signal.desired_workers


@pytest.mark.parametrize("after_seconds", [-30, 70], ids=["before the fault", "during it"])
@pytest.mark.parametrize(("seed", "fault"), list(enumerate(FAULTS)))
def test_a_harmless_edit_changes_no_verdict(seed, fault, after_seconds):
    edit = people.harmless_edit(after_seconds, [workflow.id for workflow in system_of(seed).workflows])
    unedited = reports_on(seed, [fault])
    assert loud(unedited[-1])
    assert list(map(verdict, reports_on(seed, [fault], edit))) == list(map(verdict, unedited))


@pytest.mark.parametrize(("seed", "faults"), list(enumerate(combinations(FAULTS, 2))), ids=str)
def test_adding_a_fault_never_improves_the_status(seed, faults):
    """Another fault changes which runs happen when, so the statuses are compared once both have settled."""
    alone = [min(BADNESS[r.status] for r in reports_on(seed, [fault])[-6:]) for fault in faults]
    assert max(alone) > BADNESS["unknown"]
    assert BADNESS[reports_on(seed, faults)[-1].status] >= max(alone)
