"""The rows of a deployment with thousands of mixed workflows, of which a few are broken.

They are plain values, so that the same rows go into PostgreSQL and into SQLite.
"""

import json
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from lab.bench import rows

Row = tuple[str, Mapping[str, object]]
"""A table, and the values of its columns."""

KINDS = ["webhook"] * 7 + ["form", "unpublished", "unpublished"] + ["schedule"] * 6 + ["poller"] * 3
KINDS += ["listener"]
A_PROJECT = 200
"""Its first workflow is the error workflow of every second one."""
BROKEN_EVERY = 2000
"""The last so many of them, one of each kind, are broken. The last are the last to be read."""
LISTENER_RUNS, LISTENER_GAP_SECONDS = 30, 3600
WAITING = 0.05
"""The share of the workflows that have an execution which waits without a time."""

_AGO = (7800, 4200, 600)
"""When the polls of a broken poller failed, or the runs of a workflow crashed."""
_CORE = "n8n-nodes-base."
_CODE = "".join(f"item.json.field{n} = String(item.json.raw{n * 7919} ?? '').trim();\n" for n in range(25))
_PAYLOAD = rows.payload(items=5)


def stamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(" ", "milliseconds").removesuffix("+00:00")


@dataclass(frozen=True, slots=True)
class Staged:
    number: int
    now: float

    @property
    def id(self) -> str:
        return f"wf{self.number:014}"

    @property
    def kind(self) -> str:
        return KINDS[self.number % len(KINDS)]

    @property
    def is_broken(self) -> bool:
        last_of_its_kind = KINDS[(self.number + 1) % len(KINDS)] != self.kind
        return self.number % BROKEN_EVERY >= BROKEN_EVERY - len(KINDS) and last_of_its_kind

    @property
    def is_saved(self) -> bool:
        return self.kind != "webhook" or self.number % 3 > 0

    @property
    def state(self) -> str | None:
        """What the Triggers page should say. None if it should not be listed."""
        if self.is_broken:
            return "silent" if self.kind == "schedule" else "failing"
        return None if self.kind == "unpublished" else "working"

    @property
    def due_at(self) -> float:
        """A schedule's last time. No schedule comes due in the next hour."""
        return (self.now // 60 - 60 - self.number % 1200) * 60

    def starts(self) -> list[float]:
        if self.kind == "listener":
            last = self.now - (86400 if self.is_broken else 60)
            return [last - n * LISTENER_GAP_SECONDS for n in range(LISTENER_RUNS)]
        last = self.due_at + 1 - 86400 * self.is_broken
        return [last, last - 86400]

    def nodes(self) -> str:
        """Twelve, of about 9 kB in all. Their addresses differ from one workflow to the next."""
        due = datetime.fromtimestamp(self.due_at, UTC)
        daily = {"field": "days", "triggerAtHour": due.hour, "triggerAtMinute": due.minute}
        hourly = {"mode": "everyHour", "minute": int(self.now // 60 - 10) % 60}
        host = f"https://api{self.number % 50}.example.com/{self.id}"
        trigger = {
            "form": ("formTrigger", {}),
            "schedule": ("scheduleTrigger", {"rule": {"interval": [daily]}}),
            "poller": ("rssFeedReadTrigger", {"feedUrl": host, "pollTimes": {"item": [hourly]}}),
            "listener": ("rabbitmqTrigger", {"queue": self.id}),
        }.get(self.kind, ("webhook", {"path": self.id}))
        found = [("Webhook", *trigger), *((name, "httpRequest", {"url": host}) for name in ("Fetch", "Save"))]
        found += [(f"Clean {n}", "code", {"jsCode": _CODE}) for n in range(4)]
        found += [(f"Map {n}", "set", {"fields": {"values": [{"name": self.id}] * 5}}) for n in range(4)]
        found += [("Last", "noOp" if self.number % A_PROJECT else "errorTrigger", {})]
        return json.dumps(
            [
                {"id": f"n{n}", "name": name, "type": _CORE + kind, "parameters": given, "position": [n, 0]}
                | ({"webhookId": self.id} if kind in ("webhook", "formTrigger") else {})
                for n, (name, kind, given) in enumerate(found)
            ]
        )


def expected_states(workflows: int) -> Counter[str]:
    return Counter(filter(None, (Staged(number, 0).state for number in range(workflows))))


def all_rows(workflows: int, now: float) -> Iterator[Row]:
    staged = [Staged(number, now) for number in range(workflows)]
    yield from (("tag_entity", {"id": f"t{n}", "name": f"Tag {n}"}) for n in range(50))
    for workflow in staged:
        yield from _workflow(workflow)
    runs = sorted((at, it.number, "success") for it in staged if it.is_saved for at in it.starts())
    runs += [(now - 50, it.number, "waiting") for it in staged[:: round(1 / WAITING)]]
    for it in staged:
        if it.is_broken and it.kind in ("poller", "unpublished"):
            runs += [(now - ago, it.number, "error" if it.kind == "poller" else "crashed") for ago in _AGO]
    for id, (at, number, status) in enumerate(runs, 1):
        yield from execution(id, staged[number], at, status)
    for n in range(3 * workflows):
        yield from insight(staged[n % workflows], now - 3600 + n / workflows * 1000)


def _workflow(it: Staged) -> Iterator[Row]:
    own, project = {"workflowId": it.id}, f"p{it.number // A_PROJECT}"
    version, nodes = str(uuid.UUID(int=it.number)), it.nodes()
    is_published, is_edited = it.kind != "unpublished", it.number % 11 == 1
    settings = {"executionOrder": "v1", "timezone": "UTC"}
    settings |= {} if it.is_saved else {"saveDataSuccessExecution": "none"}
    settings |= {"errorWorkflow": f"wf{it.number // A_PROJECT * A_PROJECT:014}"} if it.number % 2 else {}
    shape = {"name": f"Workflow {it.number}", "nodes": nodes, "connections": "{}"}
    versions = {
        "versionId": str(uuid.uuid5(uuid.NAMESPACE_OID, it.id)) if is_edited else version,
        "activeVersionId": version if is_published else None,
    }
    values = {"id": it.id, "active": is_published, "settings": json.dumps(settings)}
    yield "workflow_entity", values | shape | versions
    kept = {"versionId": version, "authors": "", "nodes": nodes if is_edited else "[]", "connections": "{}"}
    yield "workflow_history", own | kept
    if it.number % A_PROJECT == 0:
        yield "project", {"id": project, "name": f"Team {project}", "type": "team"}
    yield "shared_workflow", own | {"projectId": project, "role": "workflow:owner"}
    yield "workflows_tags", own | {"tagId": f"t{it.number % 50}"}
    yield "insights_metadata", own | {"metaId": it.number + 1, "workflowName": "", "projectName": ""}

    events = ["activated", "deactivated", "activated", *["deactivated"] * (not is_published)]
    for n, event in enumerate(events):
        when = stamp(it.now - (30 - n) * 86400)
        yield "workflow_publish_history", own | {"versionId": version, "event": event, "createdAt": when}
        attempt = {"publishedVersionId": version, "status": "completed", "createdAt": when, "updatedAt": when}
        yield "workflow_publication_outbox", own | attempt
    for name, at in (("production_success", it.starts()[0]), ("production_error", it.now - 20 * 86400)):
        runs = 1000 if name == "production_success" else 3
        counts = {"count": runs, "rootCount": runs, "latestEvent": stamp(at + 0.3)}
        yield "workflow_statistics", own | {"name": name} | counts
    if not is_published:
        return
    start = "failed" if it.is_broken and it.kind == "form" else "activated"
    node = own | {"nodeId": "n0"}
    started = {"versionId": version, "status": start, "triggerKind": "in-memory"}
    yield "workflow_publication_trigger_status", node | started
    if it.kind == "poller":
        yield "poller_state", node
    if it.kind in ("webhook", "form") and not it.is_broken:
        yield "webhook_entity", own | {"node": "Webhook", "method": "GET", "webhookPath": it.id}


def execution(id: int, it: Staged, at: float, status: str = "success") -> Iterator[Row]:
    """An `error` is a failed poll, which never started."""
    mode = "trigger" if it.kind in ("schedule", "poller", "listener") else "webhook"
    values = {"id": id, "workflowId": it.id, "status": status, "mode": mode, "finished": status == "success"}
    times = {
        "createdAt": stamp(at),
        "startedAt": None if status == "error" else stamp(at + 0.02),
        "stoppedAt": stamp(at + 0.3 * (status != "error")),
        "waitTill": "3000-01-01 00:00:00.000" if status == "waiting" else None,
    }
    yield "execution_entity", values | times
    data = _PAYLOAD.replace('"START"', str(round(at * 1000) + 30))
    yield "execution_data", {"executionId": id, "workflowData": rows.DEFINITION, "data": data}


def insight(it: Staged, at: float) -> Iterator[Row]:
    """That a run succeeded, and its milliseconds."""
    for kind, value in ((2, 1), (1, 280)):
        yield "insights_raw", {"metaId": it.number + 1, "type": kind, "value": value, "timestamp": stamp(at)}
