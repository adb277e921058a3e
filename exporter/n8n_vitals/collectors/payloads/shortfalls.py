"""Errors that say what n8n itself lacks: a node type, a stored file, or room in its data tables."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from n8n_vitals.collectors.payloads.nodes import CORE, Node
from n8n_vitals.model.readings.executions import NodeError, Trace

_NO_TYPE = re.compile(
    r"Unrecognized node type: (?P<type>(?:[\w@/.-]{0,100}n8n-nodes[\w-]{0,80}|CUSTOM)\.\w{1,80})$"
    r'|Node type "(?P<name>\w{1,80})" is not available in version (?P<version>\d{1,4}(?:\.\d{1,4})?)\. ',
    re.ASCII,
)
_NO_ROOM = re.compile("(Validation error with data table request: )?Data table size limit exceeded")
_NO_STORE = "No binary data manager found for: "
_NO_FILE = re.compile(rf"File not found( \[line \d+[^]]*\])?$|{_NO_STORE}|ENOENT: .*[/\\]binary_data[/\\]")
_FILE_OUTSIDE_THE_DATABASE = re.compile(f'"(filesystem|filesystem-v2|s3|azure):|{_NO_STORE}')


def shortfall_in(messages: Iterable[str], node: Node, *, is_bare: bool) -> NodeError | None:
    """A bare text in the output of a node that calls out may be the service's answer."""
    for message in messages if node.type != CORE + "stopAndError" else ():
        if _NO_ROOM.match(message):
            return "data_tables_full"
        if _NO_FILE.match(message) and not (is_bare and node.kind == "call"):
            return "missing_file"
    return None


def lacks_a_type(message: str) -> bool:
    return _NO_TYPE.match(message) is not None


def with_shortfalls(trace: Trace, message: str, payload: str, definitions: Mapping[str, Node]) -> Trace:
    """Adds the missing type. "File not found" is a node's own error, unless n8n stored a file."""
    if trace.error == "missing_node" and (match := _NO_TYPE.match(message)):
        named = (node.type for node in definitions.values() if node.type.endswith(f".{match['name']}"))
        version = float(match["version"]) if match["version"] else None
        return replace(
            trace, missing_type=match["type"] or next(named, match["name"]), missing_version=version
        )
    lacking = [node for node in trace.nodes if node.error_kind == "missing_file"]
    if not lacking or _FILE_OUTSIDE_THE_DATABASE.search(payload):
        return trace
    nodes = (replace(node, error_kind="own") if node in lacking else node for node in trace.nodes)
    return replace(trace, nodes=tuple(nodes))
