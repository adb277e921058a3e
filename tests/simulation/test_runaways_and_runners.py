"""Workflows that start themselves, and task runners that are full, with a queue that answers to them."""

from dataclasses import replace

import pytest

from tests.simulation.case import Case, Cause, Incident
from tests.simulation.harms import is_valid
from tests.simulation.incidents.common import NO_LEVER
from tests.simulation.judging import judge
from tests.simulation.playing import play
from tests.simulation.reports import reports_of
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


def reports_under(system, begin):
    case = Case("load", system, Incident("load", "load", 150, begin, "backlog", ()))
    return [report for _, report in reports_of(case, play(case))]


def relaying(own, target, calls=1.0, seconds=0.5, **call):
    notify = Node("Notify", 0.05, "n8n.example.com", triggers=target, calls=calls, url_readable=False, **call)
    return Workflow(own, 0.0, (Node("Call", seconds, "api.example.com"), notify))


@pytest.mark.parametrize("n8n_major", [1, 2])
@pytest.mark.parametrize(
    "circle",
    [{"a": ("a", 1.0)}, {"a": ("a", 1.6)}, {"a": ("b", 1.0), "b": ("a", 1.5)}],
    ids=["one call a run", "multiplying", "through another"],
)
def test_quick_runs_whose_calls_overlap_are_known_by_the_marks_of_the_calls(circle, n8n_major):
    workflows = (OTHER, *(relaying(own, *link, seconds=0.3) for own, link in circle.items()))
    system = System(workflows, stored_seconds=HOUR, n8n_major=n8n_major, max_wait_seconds=10)
    assert misses(system, more_runs("a", 3), "workflow_runaway", 150) == []


def test_quick_runs_whose_webhook_has_its_own_answer_get_no_workers():
    looping = relaying("a", "a", 1.6, seconds=0.3, gets_default_answer=False)
    system = System((OTHER, looping), stored_seconds=HOUR)
    reports = reports_under(system, more_runs("a", 3))
    assert reports[-1].status != "ok"
    assert "capacity_exhausted" not in {finding.id for report in reports for finding in report.findings}
    assert all(scale.desired_workers <= system.workers for report in reports for scale in report.scales)


@pytest.mark.parametrize("url_readable", [True, False])
@pytest.mark.parametrize(
    ("goes_on", "seconds", "per_second", "load"),
    [(0.8, 0.5, 0.5, ("a", 8)), (0.9, 1, 0.2, ("a", 2)), (0.97, 1, 0.05, ("b", 21))],
    ids=["short chains", "longer chains", "beside another's overload"],
)
def test_chains_that_end_are_no_runaway_in_an_overload(goes_on, seconds, per_second, load, url_readable):
    call, notify = relaying("a", "a", goes_on, seconds).nodes
    paging = Workflow("a", per_second, (call, replace(notify, url_readable=url_readable)))
    system = System((paging, calling("b", 1, 0.5, "b.example.com")), concurrency=5, stored_seconds=HOUR)
    findings = [f for report in reports_under(system, more_runs(*load)) for f in report.findings]
    assert "capacity_exhausted" in {finding.id for finding in findings}
    # Where the URL shows the chain, one that is three times as long as any before it is reported.
    told = [finding.evidence[0].text for finding in findings if finding.id == "workflow_runaway"]
    assert all(url_readable and "have each started another run" in text for text in told)


@pytest.mark.parametrize("gets_default_answer", [True, False])
@pytest.mark.parametrize("calls", [(1, 1, 1, 1), (1, 4, 1), (3,)], ids=["long", "fanning out", "short"])
def test_an_overloaded_line_of_workflows_is_no_circle(calls, gets_default_answer):
    line = [
        relaying(f"w{place}", f"w{place + 1}", each, gets_default_answer=gets_default_answer)
        for place, each in enumerate(calls)
    ]
    last = Workflow(f"w{len(calls)}", 0.0, (Node("Call", 0.5, "api.example.com"),))
    system = System((OTHER, *line, last), concurrency=5, stored_seconds=HOUR)
    reports = reports_under(system, more_runs("w0", 10))
    named = {finding.id for report in reports for finding in report.findings}
    assert "capacity_exhausted" in named
    assert "workflow_runaway" not in named
    assert reports[-1].scales[0].desired_workers > system.workers
