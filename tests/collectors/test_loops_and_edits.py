"""What a definition tells beyond a node's kind: whether it lies on a loop, and whether it was edited."""

import json
import random
import re

import pytest

from lab.builders import call, link, set_field, webhook
from lab.servers import MARKER
from lab.service_workflows import agent, paging
from n8n_vitals.collectors.payloads.flatted import Value, parse_json
from n8n_vitals.collectors.payloads.loops import nodes_in_loops
from n8n_vitals.collectors.payloads.nodes import MAX_NODES, nodes_of
from n8n_vitals.collectors.payloads.steps import definition_of
from tests.collectors.staging import task
from tests.collectors.test_payload_parsing import START, outline

CALL = call("Call", "erp")


def looping(workflow):
    return {name for name, node in nodes_of(parse_json(json.dumps(workflow))).items() if node.in_loop}


def digest(node):
    [step] = definition_of(parse_json(json.dumps([node]))).steps
    return step.digest


def test_a_node_is_in_a_loop_even_if_the_run_made_one_pass():
    workflow = paging("export", "erp")
    runs = {node["name"]: [task(START + n, 1)] for n, node in enumerate(workflow["nodes"])}
    trace = outline(runs, workflow["nodes"], connections=workflow["connections"])
    assert [(node.name, node.runs, node.in_loop) for node in trace.nodes] == [
        ("Webhook", 1, False),
        ("Fetch page", 1, True),
        ("More pages?", 1, True),
    ]


def test_the_links_of_an_agent_to_its_tools_are_no_loop():
    workflow = agent("helper")
    workflow["connections"]["Agent"] = link("Calculator")
    assert looping(workflow) == set()


def test_a_link_to_a_node_that_is_gone_is_ignored():
    workflow = webhook("sync", CALL)
    workflow["connections"] |= {"Call": link("Gone"), "Gone": link("Call")}
    assert looping(workflow) == set()


def test_the_longest_workflow_can_be_one_loop():
    workflow = webhook("long", *(set_field(f"Step {n}", "a", "1") for n in range(1, MAX_NODES)))
    workflow["connections"][f"Step {MAX_NODES - 1}"] = link("Step 1")
    assert len(looping(workflow)) == MAX_NODES - 1


def test_exactly_the_nodes_that_lead_back_to_themselves_are_in_loops():
    for seed in range(300):
        rng, names = random.Random(seed), list("abcdefgh")
        links = {name: rng.sample(names, rng.randrange(3)) for name in names}
        reached = {name: set(targets) for name, targets in links.items()}
        for _ in names:
            reached = {name: found.union(*(links[n] for n in found)) for name, found in reached.items()}
        assert nodes_in_loops(links) == {name for name in names if name in reached[name]}, links


def test_a_digest_is_four_characters_however_much_the_parameters_hold():
    assert MARKER in json.dumps(CALL)
    assert re.fullmatch("[0-9a-f]{4}", digest(CALL))


@pytest.mark.parametrize(
    "edit",
    [
        {"name": "Renamed"},
        {"position": [5, 5]},
        {"notes": "Ask the ERP team", "notesInFlow": True},
        {"parameters": dict(reversed(CALL["parameters"].items()))},
        {"retryOnFail": False, "maxTries": 5, "waitBetweenTries": 10},
    ],
)
def test_an_edit_that_changes_no_behaviour_keeps_the_digest(edit):
    assert digest(CALL | edit) == digest(CALL)


def test_parameters_and_retry_settings_change_the_digest():
    edits = (
        {},
        {"parameters": CALL["parameters"] | {"options": {"timeout": 5000}}},
        {"retryOnFail": True},
        {"retryOnFail": True, "maxTries": 5},
        {"retryOnFail": True, "waitBetweenTries": 3000},
    )
    assert len({digest(CALL | edit) for edit in edits}) == len(edits)


def test_parameters_that_are_nested_too_deep_still_give_a_step():
    parameters = {}
    for _ in range(100_000):
        parameters = {"a": parameters}
    [step] = definition_of(Value([CALL | {"parameters": parameters}])).steps
    assert step.digest
