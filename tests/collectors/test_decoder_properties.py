"""Whatever a payload holds, it yields a bounded, storable trace or is refused. The seeds are fixed."""

import json
import math
import random
from contextlib import suppress
from dataclasses import asdict

import pytest
from pydantic import TypeAdapter

from lab.servers import MARKER
from n8n_vitals.collectors.payloads.flatted import UndecodableError, parse_json
from n8n_vitals.collectors.payloads.nodes import nodes_of
from n8n_vitals.collectors.payloads.runs import MAX_RUNS
from n8n_vitals.collectors.payloads.steps import definition_of
from n8n_vitals.collectors.payloads.timeline import timeline_of
from n8n_vitals.collectors.payloads.trace import MAX_TRACED_NODES, trace_of
from n8n_vitals.model.readings.executions import Execution, Step, Trace
from tests.collectors.staging import HTTP, NODES, flatted, task

pytestmark = pytest.mark.long

SEEDS = range(8)
CASES = 250
START = 1_700_000_000
EXECUTION = Execution(1, "w", "error", "webhook", START, START, START + 5)
ODD_VALUES = (
    *(None, True, False, 0, -1, 429, 0.5, -1e15, 2**53 - 1, 10**400, 1e308, math.inf, math.nan),
    *("", "0", "-1", "99999999", "1e3", "٣", "²", "\ud800", "\0", "x" * 5000, "Call", "https://"),
)
TRACE, STEPS = TypeAdapter(Trace), TypeAdapter(tuple[Step, ...])


def workflow():
    more = [
        {"name": "Go on", "type": HTTP, "onError": "continueErrorOutput", "parameters": {"url": "http://a/"}},
        {"name": "Model", "type": "@n8n/n8n-nodes-langchain.lmChatOpenAi"},
        {"name": "Wait", "type": "n8n-nodes-base.wait"},
        {"name": "Child", "type": "n8n-nodes-base.executeWorkflow", "parameters": {"workflowId": "x"}},
    ]
    connections = {"Model": {"ai_languageModel": [[{"node": "Go on"}]]}}
    return json.loads(json.dumps({"nodes": NODES + more, "connections": connections}))


def execution_data():
    """Has every field that the outline looks at, with the marker wherever customers' data can be."""
    request = {"uri": f"https://api.example.com/{MARKER}", "headers": {"key": MARKER}}
    error = {"name": MARKER, "message": MARKER, "httpCode": "503", "context": {"request": request}}
    error |= {"node": {"name": "Call", "type": HTTP}, "cause": {"code": MARKER}}
    items = [{"error": {"status": 429, "message": MARKER}}, {"details": {"httpCode": "500"}, "a": MARKER}]
    source = {"source": [{"previousNode": "Hook", "previousNodeRun": 0, "previousNodeOutput": 0}]}
    runs = {
        "Hook": [task(START, 0, [{"body": MARKER}])],
        "Go on": [task(START, 2, items) | source, task(START + 2, 1, items)],
        "Model": [task(START + 1, 0.5)],
        "Wait": [task(START + 3, 1)],
        "Call": [task(START + 4, 1, after="Wait", error=error)],
    }
    return {"resultData": {"runData": runs, "lastNodeExecuted": "Call", "error": error}}


DEFINITIONS = nodes_of(parse_json(json.dumps(workflow())))


def places(value):
    """Every container in a tree, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in ((value, key), *places(value[key]))]


def spoilt(value, rng, replacement):
    spots = places(value)
    for container, key in rng.sample(spots, rng.randint(1, 6)):
        container[key] = replacement(spots)
    return value


def odd(rng):
    value = rng.choice(ODD_VALUES)
    return rng.choice([value, value, value, [], {}, [value], {"name": value}])


def decode(text, definitions=DEFINITIONS):
    """The trace, checked, or None if the payload was refused."""
    with suppress(UndecodableError):
        trace = trace_of(EXECUTION, text, definitions)
        stored = TRACE.dump_json(trace, warnings="error")
        assert TRACE.validate_json(stored) == trace
        assert len(trace.nodes) <= MAX_TRACED_NODES and len(stored) < 60_000
        assert all(0 <= node.seconds < math.inf and node.runs > 0 and node.items > 0 for node in trace.nodes)
        assert trace.startup_seconds is None or 0 <= trace.startup_seconds < math.inf
        timeline = timeline_of(EXECUTION, text, definitions)
        assert MARKER not in repr(timeline) or MARKER in repr(trace)
        assert json.dumps(asdict(timeline), allow_nan=False, ensure_ascii=False).encode()
        return trace
    return None


def test_the_unspoilt_payload_reaches_every_part_of_the_outline():
    trace = decode(flatted(execution_data()))
    found = [(node.name, node.seconds, node.code) for node in trace.nodes]
    assert found[1:] == [("Go on", 2.5, "429"), ("Model", 0.5, None), ("Wait", 1, None), ("Call", 1, "503")]


@pytest.mark.parametrize("seed", SEEDS)
def test_wrong_types_cost_details_and_let_no_text_out(seed):
    rng = random.Random(seed)
    traces = [decode(flatted(spoilt(execution_data(), rng, lambda _: odd(rng)))) for _ in range(CASES)]
    assert sum(trace is not None for trace in traces) > CASES * 0.8
    assert MARKER not in repr(traces)


@pytest.mark.parametrize("seed", SEEDS)
def test_cycles_are_followed_no_further_than_asked(seed):
    rng = random.Random(seed)
    texts = (flatted(spoilt(execution_data(), rng, lambda spots: rng.choice(spots)[0])) for _ in range(CASES))
    traces = list(map(decode, texts))
    assert sum(trace is not None for trace in traces) > CASES * 0.8
    assert MARKER not in repr(traces)


@pytest.mark.parametrize("seed", SEEDS)
def test_references_may_lead_anywhere_or_nowhere(seed):
    rng = random.Random(seed)

    def reference(spots):
        return rng.choice([str(rng.randrange(2 * len(spots))), odd(rng)])

    tables = (spoilt(json.loads(flatted(execution_data())), rng, reference) for _ in range(CASES))
    assert sum(decode(json.dumps(table)) is not None for table in tables) > CASES * 0.8


def test_a_payload_cut_short_anywhere_is_refused():
    text = flatted(execution_data())
    assert [length for length in range(len(text)) if decode(text[:length])] == []


@pytest.mark.parametrize(
    "text",
    [
        "null",
        "[]",
        "{}",
        '"a"',
        "[1]",
        '[{"resultData":"0"}',
        "[" * 10**6,
        "[" * 10**5 + "]" * 10**5,
        "9" * 5000,
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_execution_or_is_nested_without_end_is_refused(text):
    assert decode(text) is None


def test_depth_in_customers_data_costs_nothing():
    data, nested = execution_data(), {}
    data["resultData"]["runData"]["Hook"][0]["data"]["main"][0][0]["json"] = nested
    for _ in range(50_000):
        nested = nested.setdefault("in", {})
    assert decode(flatted(data)) == decode(flatted(execution_data()))


def test_a_small_payload_that_refers_to_a_billion_items_is_read_up_to_the_caps():
    item = {"json": {"error": {"status": 429}}}
    run = task(START, 1) | {"data": {"main": [[item] * 1000]}}
    names = [f"Call {number}" for number in range(1000)]
    nodes = [{"name": name, "type": HTTP, "continueOnFail": True} for name in names]
    text = flatted({"resultData": {"runData": dict.fromkeys(names, [run] * 1000)}})
    trace = decode(text, nodes_of(parse_json(json.dumps({"nodes": nodes}))))
    assert (sum(node.runs for node in trace.nodes), trace.nodes[0].code) == (MAX_RUNS, "429")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_spoilt_workflow_definition_spoils_no_payload(seed):
    rng, text = random.Random(seed), flatted(execution_data())
    for _ in range(CASES // 2):
        definition = parse_json(json.dumps(spoilt(workflow(), rng, lambda _: odd(rng))))
        trace = decode(text, nodes_of(definition))
        steps = STEPS.dump_json(definition_of(definition["nodes"]).linked_steps({}), warnings="error")
        assert len(trace.nodes) == 5
        assert MARKER not in f"{trace}{steps!r}"
