"""What the judge and the oracle take to be true must be what the model does."""

from dataclasses import replace
from statistics import mean

import pytest

from tests.simulation.case import NOON, Case
from tests.simulation.incidents import limits, people, slowness, workflows
from tests.simulation.model import N8n
from tests.simulation.playing import play
from tests.simulation.rows import definition_of
from tests.simulation.scenarios import HOST, calling
from tests.simulation.system import Node, System, Workflow

ORDERS = Workflow("orders", 0.2, (Node("Call", 2.0, HOST, 0.6), Node("Post", 1.0, "crm.example.com", 0.6)))
URGENT = calling("urgent", 2.0, 2.0, "crm.example.com", caller_waits=True)


@pytest.mark.parametrize("others", [(), (URGENT,)], ids=["alone", "behind callers who wait"])
@pytest.mark.parametrize("workers", [2, 3, 4, 6])
def test_the_slots_that_can_work_are_those_that_do_in_the_model(workers, others):
    system = System((ORDERS, *others), workers, concurrency=4, limit=(HOST, 8))
    incident = replace(limits.rise_into_limit(system, NOON, [ORDERS], HOST, 8, 2), seconds=600)
    full = [r for r in play(Case("limit", system, incident), read=False).rounds if r.load and r.waiting]
    working = mean(system.slots - round_.in_line for round_ in full)
    assert full[-1].load.served(workers) == pytest.approx(working, rel=0.06)


def test_callers_who_wait_and_saturate_a_service_leave_no_slot_to_other_work():
    urgent = calling("urgent", 0.2, 2.0, caller_waits=True)
    system = System((urgent, calling("other", 2.0, 2.0, "crm.example.com")), limit=(HOST, 8))
    incident = limits.rise_into_limit(system, NOON, [urgent], HOST, 8, 2)
    last = play(Case("limit", system, incident), read=False).rounds[-1]
    assert last.load.served(system.workers) == pytest.approx(system.slots - last.in_line, rel=0.06)


@pytest.mark.parametrize("url_readable", [True, False])
def test_a_run_that_calls_its_own_webhook_has_made_its_children_before_it_stops(url_readable):
    looping = workflows.calling_itself(calling("loop", 0.0, 1.0), 2, url_readable=url_readable)
    n8n = N8n(System((looping,), n8n_major=1), 0, NOON)
    n8n.trigger("loop")
    while not n8n.finished:
        n8n.env.step()
    [parent] = n8n.finished
    assert [0 < parent.stopped - run.created < parent.nodes[-1].seconds for run in n8n.open.values()] == [
        True
    ] * 2
    step = definition_of(looping).steps[-1]
    assert (step.calls_webhook, step.target_workflow_id) == (
        (True, "loop") if url_readable else (False, None)
    )


def test_a_digest_changes_with_a_timeout_and_stays_through_a_harmless_edit():
    def version_and_digests():
        definition = definition_of(n8n.workflows["orders"])
        return definition.version, [step.digest for step in definition.steps]

    system = System((ORDERS,))
    n8n = N8n(system, 0, NOON)
    _, (call, post) = version_and_digests()
    people.harmless_edit(0, ["orders"]).do(n8n)
    assert version_and_digests() == ("v2", [call, post])
    slowness.slow_then_timeout(system, NOON, HOST, 4, 3, 1.5).begin(n8n)
    n8n.env.run(NOON + 200)
    version, (new_call, new_post) = version_and_digests()
    assert (version, new_post) == ("v3", post)
    assert new_call != call
