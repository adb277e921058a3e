"""Keeps as fixtures what n8n stores when a worker lacks a node type or a file, or a data table is full."""

import argparse

from lab import install
from lab import service_workflows as services
from lab import storage_workflows as flows
from lab.builders import call, node, run, subworkflow, webhook
from lab.deployment import Lab
from lab.fleet import Shape
from lab.payloads import Capture, keep
from lab.processes import wait_for
from lab.service_workflows import ERROR_OUTPUT, GO_ON

_SHAPE = Shape(
    workers=1,
    settings=flows.ON_LOCAL_DISKS | {"N8N_DATA_TABLES_MAX_SIZE_BYTES": "1", "N8N_RUNNERS_ENABLED": "true"},
    worker_settings=flows.WITHOUT_MARKDOWN,
)

_SEND = call("Send the file", "erp")
_SEND["parameters"] |= {"contentType": "binaryData", "inputDataFieldName": "data"}
_HASH = {"action": "hash", "binaryData": True, "binaryPropertyName": "data"}
_ZIP = {"operation": "compress", "outputFormat": "zip", "fileName": "all.zip"}
_BUFFER = "await this.helpers.getBinaryDataBuffer(0, 'data'); return []"

_MISSING_NODE = [
    webhook("render", flows.render_markdown()),
    subworkflow("render-child", flows.render_markdown()),
    webhook("render-parent", run("Run the child", "render-child", wait=True)),
]
_MISSING_FILE = [
    flows.upload("extract", flows.read_file()),
    flows.upload("extract-continues", flows.read_file(**GO_ON)),
    flows.upload("send", _SEND),
    flows.upload("hash", node("Hash the file", "crypto", 1, _HASH)),
    flows.upload("zip", node("Pack the file", "compression", 1.1, _ZIP)),
    flows.upload("code", services.code("Read in code", _BUFFER)),
    subworkflow("extract-child", flows.read_file()),
    flows.upload("extract-parent", run("Run the child", "extract-child", wait=True)),
]
_FULL = [
    webhook("insert", flows.add_row("orders")),
    webhook("insert-continues", flows.add_row("orders", **GO_ON)),
    webhook("insert-error-output", flows.add_row("orders", **ERROR_OUTPUT)),
    subworkflow("insert-child", flows.add_row("orders")),
    webhook("insert-parent", run("Run the child", "insert-child", wait=True)),
]
_ALIKE = [
    webhook("throws", services.code("Check", "throw new Error('File not found')")),
    webhook("stops", node("Stop", "stopAndError", 1, {"errorMessage": "File not found"})),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.storage_payloads", description=__doc__)
    parser.add_argument("--n8n", nargs="+", choices=install.N8N_VERSIONS, default=install.N8N_VERSIONS)
    for version in parser.parse_args().n8n:
        with Lab(version, shape=_SHAPE) as lab:
            flows.create_data_table(lab, "orders")
            lab.add_workflows(*_MISSING_NODE, *_MISSING_FILE, *_FULL, *_ALIKE)
            capture = Capture(lab)
            capture.run("missing-file", _MISSING_FILE, **flows.FILE)
            capture.run("full", _FULL)
            capture.run("none", _ALIKE)
            capture.start(_MISSING_NODE)
            # The row of a sub-workflow that cannot start may stay open.
            wait_for(lambda: lab.backlog() == (0, 0), "the jobs to fail")
            print(
                lab.postgres.execute(
                    "SELECT id, status, mode FROM execution_entity WHERE status IN ('new','running')"
                )
            )
            import time

            time.sleep(2)
            lab.postgres.execute("DELETE FROM execution_entity WHERE status IN ('new', 'running')")
            capture.finish("missing-node")
            print(
                lab.postgres.execute(
                    'SELECT w.name, s.name, count FROM workflow_statistics s JOIN workflow_entity w ON w.id=s."workflowId"'
                )
            )
            keep(capture, f"storage-{version}")


if __name__ == "__main__":
    main()
