"""Workflows that start themselves, and task runners that are full, with a queue that answers to them."""

import pytest

from tests.simulation.case import Case, Cause, Incident
from tests.simulation.harms import is_valid
from tests.simulation.incidents.common import NO_LEVER
from tests.simulation.judging import judge
from tests.simulation.playing import play
from tests.simulation.scenarios import calling
from tests.simulation.system import HOUR, Node, System, Workflow

pytestmark = pytest.mark.long

OTHER = calling("crm", 0.05, 1.0, "crm.example.com")


def misses(system, begin, finding, seconds):
    incident = Incident(
        finding, finding, seconds, begin, "backlog", (Cause((finding,), ("self",), never=NO_LEVER),)
    )
    case = Case(finding, system, incident)
    played = play(case)
    assert is_valid(case, played)
    return judge(case, played).misses()


def more_runs(workflow_id, per_second):
    return lambda n8n: n8n.add_traffic({workflow_id: per_second}).stop


@pytest.mark.parametrize("circle", [{"a": "a"}, {"a": "b", "b": "a"}], ids=["directly", "through another"])
@pytest.mark.parametrize("run_seconds", [2, 20])
def test_a_workflow_that_starts_itself_is_never_given_more_workers(circle, run_seconds):
    def notifying(own, target):
        notify = Node("Notify", 0.05, "n8n.example.com", triggers=target)
        return Workflow(own, 0.0, (Node("Call", run_seconds, "api.example.com"), notify))

    workflows = (OTHER, *(notifying(*link) for link in circle.items()))
    system = System(workflows, concurrency=5, stored_seconds=HOUR)
    assert misses(system, more_runs("a", 0.5 + 1 / run_seconds), "workflow_runaway", 400) == []


@pytest.mark.parametrize("code_seconds", [4, 20])
def test_a_full_runner_is_not_a_shortage_of_slots(code_seconds):
    scoring = Workflow("score", 5 / code_seconds, (Node("Score", code_seconds),))
    system = System((OTHER, scoring), concurrency=25, runner_tasks=10, stored_seconds=HOUR)
    assert misses(system, more_runs("score", 22 / code_seconds), "runners_saturated", 400) == []
