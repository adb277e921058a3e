"""What real n8n stored when it lacked a type, a file or room. `python -m lab.storage_payloads` renews it."""

import pytest

from lab.install import N8N_VERSIONS
from lab.servers import MARKER
from lab.storage_workflows import MARKDOWN
from n8n_vitals.collectors.payloads.nodes import Node
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.model.readings.executions import Execution
from tests.collectors.staging import HTTP, payload, task
from tests.collectors.test_real_payloads import outline, stored


def traces(version, fault):
    found = {row["workflow"]: outline(row) for row in stored(f"storage-{version}") if row["fault"] == fault}
    assert MARKER not in repr(found)
    return found


def kinds(trace):
    return [node.error_kind for node in trace.nodes if node.error_kind]


@pytest.mark.parametrize("version", N8N_VERSIONS)
def test_the_missing_type_is_named_also_through_a_sub_workflow(version):
    found = traces(version, "missing-node")
    for name in ("render", "render-parent"):
        assert (found[name].error, found[name].missing_type) == ("missing_node", MARKDOWN)


@pytest.mark.parametrize("version", N8N_VERSIONS)
def test_a_file_is_missed_whichever_node_needs_it(version):
    found = traces(version, "missing-file")
    assert len(found) == 8
    assert {name: kinds(trace) for name, trace in found.items()} == {name: ["missing_file"] for name in found}
    assert [kinds(trace) for trace in traces(version, "none").values()] == [["own"], ["own"]]


@pytest.mark.parametrize("version", N8N_VERSIONS)
def test_a_refused_write_is_seen_wherever_n8n_keeps_its_error(version):
    seen = {name for name, trace in traces(version, "full").items() if kinds(trace) == ["data_tables_full"]}
    swallowed = {"insert-continues", "insert-error-output"} if version.startswith("1.") else set()
    assert seen == {"insert", "insert-child", "insert-parent", *swallowed}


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
