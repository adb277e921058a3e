"""Errors that say what n8n itself lacks, in the words of its source. The payloads are built here."""

import pytest

from lab.servers import MARKER
from n8n_vitals.collectors.payloads.nodes import CORE, Node, kind_of
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.model.readings.executions import Execution
from tests.collectors.staging import HTTP, payload, task

FULL = "Validation error with data table request: Data table size limit exceeded: 50MB used, limit is 50MB"
NO_METADATA = f"ENOENT: no such file or directory, open '/{MARKER}/executions/temp/binary_data/1.metadata'"


def kinds(trace):
    return [node.error_kind for node in trace.nodes if node.error_kind]


def failed_at(node_type, error):
    runs = {"Hook": [task(1, 0, [{"id": "filesystem-v2:workflows/w"}])], "Step": [task(1, 1, error=error)]}
    nodes = {"Step": Node(CORE + node_type, kind_of(CORE + node_type))}
    trace = trace_of(Execution(1, status="error"), payload(runs, error=error), nodes)
    assert MARKER not in repr(trace)
    return trace


@pytest.mark.parametrize(
    ("node_type", "error", "expected"),
    [
        ("dataTable", {"message": FULL}, "data_tables_full"),
        ("dataTableTool", {"message": FULL}, "data_tables_full"),
        ("executeWorkflow", {"message": FULL}, "data_tables_full"),
        ("dataTable", {"message": "Validation error with data table request: unknown column name"}, "own"),
        ("crypto", {"message": "File not found"}, "missing_file"),
        ("code", {"message": "File not found [line 1]"}, "missing_file"),
        ("googleDrive", {"message": "The file does not exist", "messages": [NO_METADATA]}, "missing_file"),
        ("stopAndError", {"message": "File not found"}, "own"),
    ],
)
def test_it_is_recognised_whichever_node_meets_it(node_type, error, expected):
    assert kinds(failed_at(node_type, error)) == [expected]


def test_a_missing_type_is_named_through_a_sub_workflow_but_not_when_code_throws_those_words():
    error = {"message": "Unrecognized node type: n8n-nodes-pdf.render"}
    assert failed_at("executeWorkflow", error).missing_type == "n8n-nodes-pdf.render"
    assert failed_at("code", error).missing_type is None


def test_a_refused_write_is_seen_beside_the_item_that_a_node_passes_on():
    run = task(1, 1) | {"data": {"main": [[{"json": {"note": MARKER}, "error": {"message": FULL}}]]}}
    nodes = {"Add": Node(CORE + "dataTable", "compute", continues=True)}
    assert kinds(trace_of(Execution(1, status="success"), payload({"Add": [run]}), nodes)) == [
        "data_tables_full"
    ]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Unrecognized node type: @acme/n8n-nodes-erp.order", ("@acme/n8n-nodes-erp.order", None)),
        ("Unrecognized node type: CUSTOM.erp", ("CUSTOM.erp", None)),
        ('Node type "httpRequest" is not available in version 4.9. Available versions: 1, 4.2', (HTTP, 4.9)),
        (f"Unrecognized node type: {MARKER}", (None, None)),
        (f"Unrecognized node type: n8n-nodes-a.b for {MARKER}", (None, None)),
    ],
)
def test_only_what_is_shaped_like_a_type_is_kept(message, expected):
    data = payload({}, error={"message": message})
    trace = trace_of(Execution(1, status="error", started_stamp=1.0), data, {"Call": Node(HTTP)})
    assert (trace.missing_type, trace.missing_version) == expected


@pytest.mark.parametrize(
    ("error", "file_id", "expected"),
    [
        ({"message": "File not found"}, "s3:workflows/w/executions/temp/binary_data/1", "missing_file"),
        ({"message": "No binary data manager found for: database"}, "database:1", "missing_file"),
        ({"message": "File not found"}, "database:1", "own"),
        ({"message": "File not found", "httpCode": "404"}, "filesystem-v2:workflows/w", "own"),
        (
            {"message": "ENOENT: no such file or directory, open '/data/a.csv'"},
            "filesystem-v2:workflows/w",
            "own",
        ),
    ],
)
def test_a_file_that_is_not_n8ns_own_is_the_nodes_own_error(error, file_id, expected):
    data = payload({"Hook": [task(1, 0, [{"id": file_id}])], "Call": [task(1, 1, error=error)]}, error=error)
    assert kinds(trace_of(Execution(1, status="error"), data, {"Call": Node(HTTP)})) == [expected]


def test_a_services_answer_that_a_file_is_missing_is_not_n8ns():
    runs = {
        "Hook": [task(1, 0, [{"id": "s3:workflows/w"}])],
        "Call": [task(1, 1, [{"error": "File not found"}])],
    }
    trace = trace_of(Execution(1, status="success"), payload(runs), {"Call": Node(HTTP, continues=True)})
    assert kinds(trace) == ["own"]
