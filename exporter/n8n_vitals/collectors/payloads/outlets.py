"""The items that left each node of a successful run."""

import zlib
from collections import Counter
from collections.abc import Mapping

from n8n_vitals.collectors.payloads.flatted import Value, label
from n8n_vitals.collectors.payloads.nodes import CORE, Node
from n8n_vitals.collectors.payloads.runs import MAX_RUNS, Runs
from n8n_vitals.model.items import Outlet, Role

MAX_OUTLETS = 200
MAX_OUTPUTS = 20

_IDLE = {CORE + name for name in ("noOp", "respondToWebhook", "stopAndError")}
_RELAYS = _IDLE | {
    CORE + name
    for name in """
        aggregate crypto dateTime executionData form limit markdown renameKeys set sort splitInBatches wait
    """.split()  # noqa: SIM905
}
_SOURCES = {CORE + name for name in ("dataTable", "splitOut", "extractFromFile", "readWriteFile")}


def outlets_of(runs: Runs, definitions: Mapping[str, Node]) -> tuple[Outlet, ...]:
    """In the order in which the nodes first ran. Empty unless all of them can be counted."""
    if sum(map(len, runs.values())) >= MAX_RUNS:
        return ()
    ran = sorted(
        (name for name in runs if name in definitions and not definitions[name].parents),
        key=lambda name: runs[name][0].start,
    )
    passed: dict[str, Counter[int]] = {name: Counter() for name in ran}
    received = Counter[str]()
    for name in ran:
        node = definitions[name]
        for run in runs[name]:
            for index, output in enumerate(run.task["data"]["main"].elements(MAX_OUTPUTS)):
                passed[name][index] += 0 if node.always_outputs and _is_blank(output) else len(output)
        for index, following in enumerate(node.successors):
            received.update(dict.fromkeys(following, passed[name][index]))
    # n8n stores no run for a node that returns nothing at all, or that waits in vain for another input.
    passed |= {name: Counter() for name in +received if name in definitions and name not in passed}
    outlets = []
    for name, counts in passed.items():
        node = definitions[name]
        for index in _ways_on(node, counts, definitions):
            following = node.successors[index] if index < len(node.successors) else ()
            next_node = label(following[0]) if following else None
            outlets.append(
                Outlet(label(name), counts[index], _role(node), index, received[name], next_node, node.digest)
            )
    return tuple(outlets) if len(outlets) <= MAX_OUTLETS else ()


def layout_of(definitions: Mapping[str, Node]) -> int:
    """Changes when a node is added, removed, renamed or connected anew."""
    return zlib.crc32(ascii(sorted((name, n.successors) for name, n in definitions.items())).encode()) % 2**16


def _is_blank(output: Value) -> bool:
    """What "Always Output Data" puts in the place of no items."""
    return len(output) == 1 and not output[0]["json"] and not output[0]["binary"]


def _role(node: Node) -> Role:
    if node.type in _RELAYS or node.kind == "trigger":
        return "relay"
    return "source" if node.kind in ("call", "subworkflow") or node.type in _SOURCES else "gate"


def _ways_on(node: Node, counts: Counter[int], definitions: Mapping[str, Node]) -> list[int]:
    """The outputs behind which the workflow does its work. Items that leave by another are dropped."""
    error_output = max(1, len(counts) - 1) if node.has_error_output else None
    ways = [index for index, to in enumerate(node.successors) if to and index != error_output]
    if len(ways) < 2:
        return ways or [0]
    work = {index: _work_behind(node.successors[index], definitions) for index in ways}
    return [index for index in ways if work[index] == max(work.values())]


def _work_behind(names: tuple[str, ...], definitions: Mapping[str, Node]) -> int:
    """0 if these nodes and all after them do nothing, 1 if they only reshape items, and otherwise 2."""
    most, seen, ahead = 0, set(names), list(names)
    while ahead:
        node = definitions.get(ahead.pop(), Node())
        if node.type not in _RELAYS:
            return 2
        most = max(most, node.type not in _IDLE)
        new = {name for output in node.successors for name in output} - seen
        seen |= new
        ahead += new
    return most
