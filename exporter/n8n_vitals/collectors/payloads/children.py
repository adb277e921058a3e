"""Which sub-workflow executions a waiting execution waits for."""

from dataclasses import dataclass

from n8n_vitals.collectors.payloads.flatted import label, parse_flatted

MAX_CHILDREN = 1000


@dataclass(frozen=True, slots=True)
class Awaited:
    node: str
    child_ids: tuple[int, ...]


def awaited_by(payload: str) -> Awaited | None:
    """None if it waits for something else, such as a person, or if not all its children can be named."""
    result = parse_flatted(payload)["resultData"]
    node = result["lastNodeExecuted"].text
    tasks = result["runData"][node]
    task = tasks[len(tasks) - 1]
    # Items keep their link to a sub-workflow as they pass later nodes, so only the node's own record tells.
    started = task["metadata"]["subExecutionsCount"].number or 1
    links = [task["metadata"]]
    if task["metadata"]["subExecutionsCount"] and not task["metadata"]["subExecution"]:
        outputs = task["data"]["main"].elements(2)
        links = [item["metadata"] for output in outputs for item in output.elements(5 * MAX_CHILDREN)]
    texts = {link["subExecution"]["executionId"].text for link in links}
    ids = sorted(int(text) for text in texts if text.isascii() and text.isdecimal() and len(text) < 16)
    return Awaited(label(node), tuple(ids)) if started <= len(ids) <= MAX_CHILDREN else None
