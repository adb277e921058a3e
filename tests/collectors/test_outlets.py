"""Items in what real nodes stored before and after a field was renamed, and what the diagnosis makes of it.

`python -m lab.item_payloads` renews the files.
"""

import gzip
import json
from dataclasses import replace

import pytest

from lab.install import N8N_VERSIONS
from lab.item_payloads import path_of
from lab.servers import MARKER
from n8n_vitals.collectors.payloads.flatted import parse_json
from n8n_vitals.collectors.payloads.nodes import nodes_of
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.model.readings.executions import Execution
from tests.collectors.staging import payload, task
from tests.diagnosis.items import Shop

CORE = "n8n-nodes-base."
GATES = ("filter", "filter-last", "if", "switch", "code", "merge", "append", "loop")


def outline(data, definition, status="success"):
    return trace_of(Execution(1, "w1", status, "webhook"), data, nodes_of(parse_json(definition)))


@pytest.mark.parametrize("version", N8N_VERSIONS)
@pytest.mark.parametrize("workflow", [*GATES, "service", "always-outputs"])
def test_the_node_at_which_a_real_workflow_stops_is_named_after_three_runs(version, workflow):
    with gzip.open(path_of(version)) as lines:
        rows = [row for row in map(json.loads, lines) if row["workflow"] == workflow]
    before, after = (outline(row["data"], row["definition"]) for row in rows)
    assert MARKER in rows[0]["data"]
    assert MARKER not in repr((before, after))
    shop = Shop()
    for trace in [before] * 30 + [after] * 2:
        assert shop.run(trace.outlets, layout=trace.layout) == []
    assert shop.run(after.outlets, layout=after.layout)
    [finding] = shop.run(after.outlets, 2, layout=after.layout)
    expected = ("stops_early", "critical") if workflow in GATES else ("no_items", "warning")
    assert (finding.subject["node"], finding.reason, finding.severity) == ("Gate", *expected)


def definition(connections, **nodes):
    return json.dumps(
        {
            "nodes": [{"name": name, **node, "type": CORE + node["type"]} for name, node in nodes.items()],
            "connections": {
                name: {"main": [[{"node": to} for to in output] for output in outputs]}
                for name, outputs in connections.items()
            },
        }
    )


HOOK, CALL, CODE = {"type": "webhook"}, {"type": "httpRequest"}, {"type": "code"}


def counts(trace):
    return [(outlet.node, outlet.received, outlet.items) for outlet in trace.outlets]


def test_a_node_that_left_no_run_although_it_was_given_items_passed_none():
    nodes = definition({"Hook": [["Code"]], "Code": [["Call"]]}, Hook=HOOK, Code=CODE, Call=CALL)
    assert counts(outline(payload({"Hook": [task(1, 0)]}), nodes)) == [("Hook", 0, 1), ("Code", 1, 0)]


def test_items_on_an_error_output_have_not_passed():
    links = {"Hook": [["Call"]], "Call": [["Store"], ["Log"]]}
    nodes = definition(links, Hook=HOOK, Call=CALL | {"onError": "continueErrorOutput"}, Store=CALL, Log=CALL)
    failed = task(2, 0) | {"data": {"main": [[], [{"json": {"error": "x"}}]]}}
    trace = outline(payload({"Hook": [task(1, 0)], "Call": [failed], "Log": [task(3, 0)]}), nodes)
    assert counts(trace) == [("Hook", 0, 1), ("Call", 1, 0), ("Log", 1, 1)]


def test_only_a_whole_successful_run_with_its_definition_is_counted():
    nodes, data = definition({}, Hook=HOOK), payload({"Hook": [task(1, 0)]})
    assert counts(outline(data, nodes)) == [("Hook", 0, 1)]
    assert outline(data, nodes, "error").outlets == outline(data, "{}").outlets == ()
    assert outline(payload({}), nodes).outlets == ()
    assert outline(payload({"Hook": [task(1, 0)] * 5001}), nodes).outlets == ()


def test_an_edit_of_parameters_shows_at_its_node_and_a_new_connection_in_the_layout():
    data = payload({"Hook": [task(1, 0)], "Code": [task(2, 0)]})
    first = outline(data, definition({"Hook": [["Code"]]}, Hook=HOOK, Code=CODE))
    edited = outline(data, definition({"Hook": [["Code"]]}, Hook=HOOK, Code=CODE | {"parameters": {"a": 1}}))
    assert [a == b for a, b in zip(first.outlets, edited.outlets, strict=True)] == [True, False]
    assert replace(edited, outlets=()) == replace(first, outlets=())
    assert outline(data, definition({}, Hook=HOOK, Code=CODE)).layout != first.layout
