"""What is kept of a payload: times, codes, hosts and categories, and none of its text."""

import json

import pytest

from lab.servers import MARKER
from n8n_vitals.collectors.payloads.flatted import parse_json
from n8n_vitals.collectors.payloads.nodes import host_of, kind_of, nodes_of
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.model.readings.executions import Execution
from tests.collectors.staging import HTTP, NODES, payload, task

START = 1_700_000_000
AI = "@n8n/n8n-nodes-langchain."


def outline(run_data, nodes=NODES, status="success", connections=None, started=START, **result):
    execution = Execution(1, "w", status, "webhook", START, started, START + 5)
    definitions = nodes_of(parse_json(json.dumps({"nodes": nodes, "connections": connections})))
    trace = trace_of(execution, payload(run_data, **result), definitions)
    assert MARKER not in repr(trace)
    return trace


def failing(node_type, **error):
    nodes = [{"name": "It", "type": node_type}]
    return outline({"It": [task(START, 1, error=error)]}, nodes, "error", error=error)


@pytest.mark.parametrize(
    ("url", "host"),
    [
        (f"https://me:{MARKER}@API.example.com:8443/{MARKER}?key={MARKER}", "api.example.com"),
        (f"https://me:a@{MARKER}@example.com", "example.com"),
        (f"https://example.com?to=me@{MARKER}", "example.com"),
        ("http://[::1]:80/x", "::1"),
        ("=https://example.com/users/{{ $json.id }}", "example.com"),
        ("={{ 'https://example.com/users/' + $json.id }}", "example.com"),
        ("=https://{{ $json.tenant }}.example.com/", None),
        ("={{ $json.url }}", None),
        (f"https://me:pass/{MARKER}@example.com", None),
        (MARKER, None),
    ],
)
def test_only_the_host_of_a_url_is_kept(url, host):
    assert host_of(url) == host


@pytest.mark.parametrize(
    ("node_type", "kind"),
    [
        (HTTP, "call"),
        ("n8n-nodes-base.postgres", "call"),
        (AI + "lmChatOpenAi", "call"),
        ("n8n-nodes-community.anything", "call"),
        ("n8n-nodes-base.code", "compute"),
        ("n8n-nodes-base.crypto", "compute"),
        ("n8n-nodes-base.wait", "sleep"),
        ("n8n-nodes-base.executeWorkflow", "subworkflow"),
        ("n8n-nodes-base.slackTrigger", "trigger"),
    ],
)
def test_nodes_that_call_out_are_told_from_the_rest(node_type, kind):
    assert kind_of(node_type) == kind


def test_a_failed_call_keeps_its_code_and_the_host_that_was_asked():
    request = {"uri": f"https://eu.example.com/{MARKER}", "headers": {"key": MARKER}}
    trace = failing(HTTP, httpCode="429", message=MARKER, context={"request": request})
    [node] = trace.nodes
    assert (node.code, node.host, node.failed, trace.error) == ("429", "eu.example.com", True, "node")


def test_a_code_node_that_throws_429_is_no_throttling():
    trace = failing("n8n-nodes-base.code", message="429 apples", httpCode="429")
    assert (trace.nodes[0].code, trace.error) == (None, "node")


@pytest.mark.parametrize(
    ("error", "code"),
    [({"status": 429}, "429"), ({"code": "ECONNREFUSED"}, "ECONNREFUSED"), ({"code": MARKER}, None)],
)
def test_an_error_that_the_workflow_went_past_is_found_in_the_items(error, code):
    nodes = [NODES[0], NODES[1] | {"onError": "continueRegularOutput"}]
    runs = {
        "Hook": [task(START + 0.25, 0, [{}] * 3)],
        "Call": [task(START + 0.25, 2, [{}, {"error": error}, {}], after="Hook")],
    }
    trace = outline(runs, nodes)
    call = trace.nodes[1]
    assert (call.code, call.failed, call.items, call.host) == (code, False, 3, "api.example.com")
    assert (trace.error, trace.startup_seconds) == (None, 0.25)
    assert outline(runs).nodes[1].code is None  # Without that setting, it is the service's own data.


@pytest.mark.parametrize(
    ("node_type", "message", "category"),
    [
        (HTTP, "Credentials could not be decrypted. The likely reason is", "encryption_key"),
        ("n8n-nodes-base.code", "Task request timed out after 60 seconds", "task_runner"),
        (HTTP, "timeout exceeded when trying to connect", "pool_timeout"),
        ("n8n-nodes-base.postgres", "timeout exceeded when trying to connect", "node"),
        ("n8n-nodes-base.postgres", "sorry, too many clients already", "node"),
    ],
)
def test_n8ns_own_trouble_is_told_from_a_nodes(node_type, message, category):
    assert failing(node_type, message=f"{message} {MARKER}").error == category


@pytest.mark.parametrize(
    ("message", "started", "category"),
    [
        ("This execution failed to be processed too many times and will no longer retry.", START, "stalled"),
        ("OOM command not allowed when used memory > 'maxmemory'.", None, "enqueue"),
        ("sorry, too many clients already", None, "server_full"),
        ("anything else", START, "other"),
    ],
)
def test_a_failure_outside_any_node_has_a_category(message, started, category):
    trace = outline({}, status="error", started=started, error={"message": message})
    assert (trace.error, trace.nodes) == (category, ())


def test_a_models_time_is_not_also_its_agents():
    nodes = [{"name": "Agent", "type": AI + "agent"}, {"name": "Model", "type": AI + "lmChatOpenAi"}]
    connections = {"Model": {"ai_languageModel": [[{"node": "Agent"}]]}}
    runs = {"Agent": [task(START, 4)], "Model": [task(START + 0.1, 1.5), task(START + 2, 1.5)]}
    trace = outline(runs, nodes, connections=connections)
    assert [(node.name, node.seconds, node.runs) for node in trace.nodes] == [
        ("Agent", 1, 1),
        ("Model", 3, 2),
    ]


def test_a_node_without_a_definition_is_never_blamed_on_a_service():
    assert outline({"Unknown": [task(START, 4)]}).nodes[0].kind == "compute"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"httpCode": "400", "description": "Your credit balance is too low to access the API."}, "quota"),
        ({"httpCode": "402"}, "quota"),
        ({"httpCode": "403", "description": "API rate limit exceeded for user 7."}, "rate_limit"),
        (
            {"httpCode": "429", "description": "You exceeded your current quota. RequestsPerMinute"},
            "rate_limit",
        ),
        ({"httpCode": "429", "description": "You exceeded your current quota. RequestsPerDay"}, "quota"),
        ({"httpCode": "400", "description": "invalid_grant"}, "credentials"),
        (
            {"message": "[GoogleGenerativeAI Error]: Error fetching from x: [503 Service Unavailable]"},
            "server",
        ),
        ({"message": 'Slack error response: "token_revoked"'}, "credentials"),
        ({"message": "Access denied for user 'shop'@'10.0.0.1'"}, "credentials"),
        ({"message": 'invalid input syntax for type integer: "Connection refused"'}, "own"),
        ({"httpCode": "404", "description": "No order with the note ECONNREFUSED or rate limit"}, "own"),
    ],
)
def test_wordings_of_services_that_the_lab_does_not_have(error, kind):
    assert failing("n8n-nodes-community.service", **error).nodes[0].error_kind == kind


def test_a_services_own_field_called_error_is_not_a_failure():
    nodes = [NODES[0], NODES[1] | {"onError": "continueRegularOutput"}]
    items = [{"id": 7, "error": "Printer jam"}, {"id": 8, "details": "Second floor"}]
    assert outline({"Call": [task(START, 2, items)]}, nodes).nodes[0].error_kind is None


def test_a_model_that_is_called_by_http_request_has_its_tokens():
    answer = {"model": "gpt-x", "usage": {"prompt_tokens": 70, "completion_tokens": 9}, "text": MARKER}
    [node] = outline({"Call": [task(START, 2, [answer, answer])]}).nodes
    assert (node.model, node.input_tokens, node.output_tokens) == ("gpt-x", 140, 18)
    [node] = outline({"Call": [task(START, 2, [{"model": MARKER, "usage": {"hours": 3}}])]}).nodes
    assert node.model is None


def test_tokens_that_n8n_guessed_are_marked_as_an_estimate():
    guess = {"tokenUsageEstimate": {"promptTokens": 50, "completionTokens": 5}}
    run = task(START, 2) | {"data": {"ai_languageModel": [[{"json": guess}]]}}
    nodes = [{"name": "Model", "type": AI + "lmChatOllama", "parameters": {"model": "llama3.2:latest"}}]
    [node] = outline({"Model": [run]}, nodes).nodes
    assert (node.model, node.input_tokens, node.tokens_estimated) == ("llama3.2:latest", 50, True)
