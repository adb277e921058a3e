"""Workflows that need a stored file, a data table or a node type that a worker may lack."""

from lab.builders import CORE, Json, id_placeholder, node, webhook
from lab.deployment import Lab

FILE: Json = {"content_type": "application/octet-stream"}
"""The fields of a call that uploads a file."""
ON_LOCAL_DISKS = {"N8N_DEFAULT_BINARY_DATA_MODE": "filesystem"}
"""Each process of the lab has a folder of its own."""
MARKDOWN = CORE + "markdown"
WITHOUT_MARKDOWN = {"NODES_EXCLUDE": f'["{MARKDOWN}"]'}


def render_markdown() -> Json:
    return node("Render", MARKDOWN, 1, {"mode": "markdownToHtml", "markdown": "# News", "options": {}})


def read_file() -> Json:
    parameters = {"action": "hash", "binaryData": True, "binaryPropertyName": "data"}
    return node("Hash the file", "crypto", 1, parameters)


def upload(name: str, *nodes: Json) -> Json:
    workflow = webhook(name, *nodes)
    workflow["nodes"][0]["parameters"]["options"] = {"binaryPropertyName": "data"}
    return workflow


def add_row(table: str) -> Json:
    column = {"id": "note", "displayName": "note", "type": "string", "display": True}
    parameters = {
        "dataTableId": {"__rl": True, "mode": "id", "value": id_placeholder(table)},
        "columns": {
            "mappingMode": "defineBelow",
            "value": {"note": "={{ $json.body.customer }}"},
            "schema": [column],
        },
        "options": {},
    }
    return node("Add row", "dataTable", 1, parameters)


def create_data_table(lab: Lab, name: str) -> None:
    if name not in lab.editor.ids:
        [(project_id,)] = lab.execute("SELECT id FROM project LIMIT 1")
        lab.editor.create_data_table(name, project_id)
