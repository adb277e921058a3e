"""The marks of a call from a workflow to a webhook of n8n. tests/e2e has them from the real releases."""

import pytest

from lab.servers import MARKER
from tests.collectors.staging import HTTP, task
from tests.collectors.test_payload_parsing import START, outline

NODES = [
    {"name": "Webhook", "type": "n8n-nodes-base.webhook"},
    {"name": "Notify", "type": HTTP},
    {"name": "Pass on", "type": "n8n-nodes-base.noOp"},
]
TAKEN_IN = {"message": "Workflow was started"}
TYPES = "application/json,text/html,application/xhtml+xml,application/xml,text/*;q=0.9, "


@pytest.mark.parametrize(
    ("headers", "is_n8n"),
    [
        ({"accept": TYPES + "image/*;q=0.8, */*;q=0.7"}, True),
        ({"accept": TYPES + "*/*;q=0.1"}, True),
        ({"accept": "application/json,text/*;q=0.99"}, True),
        ({"accept": "application/json, text/plain, */*", "user-agent": "axios/1.12.0"}, False),
        ({"accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}, False),
        ({"accept": ["*/*"]}, False),
        (MARKER, False),
    ],
)
def test_a_call_from_an_http_request_node_is_told_from_other_callers(headers, is_n8n):
    call = task(START, 0, [{"headers": headers, "body": MARKER}])
    assert outline({"Webhook": [call]}, NODES).called_by_n8n == is_n8n


@pytest.mark.parametrize(
    ("runs", "started"),
    [
        ([[TAKEN_IN]], 1),
        ([[TAKEN_IN, TAKEN_IN], [TAKEN_IN]], 3),
        ([[{"body": TAKEN_IN, "statusCode": 200}]], 1),
        ([[{"error": {"message": MARKER}}, TAKEN_IN]], 1),
        ([[{"message": MARKER}], []], 0),
    ],
)
def test_only_the_calling_node_counts_the_workflows_that_it_started(runs, started):
    tasks = [task(START, 0.1, items) for items in runs]
    trace = outline({"Notify": tasks, "Pass on": tasks}, NODES)
    assert {node.name: node.started_runs for node in trace.nodes} == {"Notify": started, "Pass on": 0}
