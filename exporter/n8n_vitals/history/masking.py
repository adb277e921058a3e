"""Replaces the names in a recording with neutral ones, in its fields and inside its sentences.

A name gets the same stand-in everywhere, so the recording still makes sense. Ids, times and figures stay.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from n8n_vitals.model.table_growth import KNOWN_TABLES

_NAMES: dict[str | tuple[str, str], str] = {
    "workflow": "workflow",
    ("workflows", "name"): "workflow",
    ("backlog_windows", "workflows"): "workflow",
    "max_wait_by_workflow": "workflow",
    "tags": "tag",
    "project": "project",
    "node": "node",
    "next_node": "node",
    ("nodes", "name"): "node",
    ("steps", "name"): "node",
    "type": "type",
    "missing_type": "type",
    "host": "host",
    "host_limits": "host",
    "service": "host",
    "model": "model",
    "models": "model",
    "model_prices": "model",
    "credential": "credential",
    "address": "address",
    "client_address": "address",
    "user": "user",
    "n8n_user": "user",
    "application_name": "application",
    "database": "database",
    "schema": "schema",
    "table_prefix": "prefix",
    "queue_prefix": "prefix",
    "elsewhere": "prefix",
    "queue": "queue",
    ("queues", "name"): "queue",
    ("instances", "id"): "instance",
    "waits_for": "table",
    "table": "table",
    ("other_tables", "name"): "table",
    ("table_growth", "name"): "table",
    "data_table": "table",
    ("largest", "name"): "table",
    ("mutes", "subject"): "subject",
    ("mutes", "reason"): "reason",
    "vacuum_held_by": "holder",
    # These quote our own connection settings, and servers' answers, which no field names.
    ("failure", "message"): "error",
    "error": "error",
    ("gaps", "message"): "gap",
    ("gaps", "remedy"): "remedy",
}
"""The kind of name that a key holds, by the key alone or under its parent."""

_KEYED_BY_NAME = ("max_wait_by_workflow", "host_limits", "models", "model_prices")

_VOCABULARY = {
    *("kind", "id", "name", "source", "sources", "collector", "fresh", "finding", "setting", "timezone"),
    *("status", "mode", "state", "severity", "confidence", "bottleneck", "unit", "origin", "owner", "scope"),
    *(
        "role",
        "workflow_id",
        "target_workflow_id",
        "error_workflow_id",
        "version",
        "n8n_version",
        "code",
        "verb",
    ),
    *(
        "removed_ids",
        "eviction_policy",
        "given",
        "error_kind",
        "error_digest",
        "event",
        "child_status",
        "language",
        "outcome",
        "category",
    ),
    *(
        "error_workflow_fault",
        "caller_policy",
        "failed_starts",
        "read",
        "unread",
        "cron",
        "listener",
        "timezone_origin",
        "database_type",
        "worker",
        "digest",
        "answer",
    ),
}
"""Keys that hold our own words or an id. Every other text is searched for names."""

_VOCABULARY_PLACES = {
    *(("traces", "error"), ("failures", "error")),
    *(("finding", "reason"), ("findings", "reason"), ("broken", "reason"), ("faults", "reason")),
}
"""The same, for keys that hold other text elsewhere."""

_HARMLESS = re.compile(
    r"|n8n|n8n-vitals|postgres|redis|public|bull|jobs|regular|local|localhost|127\.0\.0\.1|::1"
    r"|execution_entity|execution_data|(n8n-nodes-base|@n8n/n8n-nodes-langchain)\.\w+|"
    + "|".join(map(re.escape, KNOWN_TABLES))
)
_AROUND_A_NAME = re.compile(r"“(.+)” was \w+|(.+) was changed", re.DOTALL)
"""Only to keep a sentence readable. One in any other words is masked whole."""
_NODE_AS_SERVICE = re.compile(r"([\w-]+)/(.+)", re.DOTALL)

Visitor = Callable[[str | None, str], str]


class Mask:
    def __init__(self, lines: Iterable[bytes]) -> None:
        """Learns the names from a first pass over the lines."""
        self._stand_ins: dict[str, str] = {}
        self._counts = Counter[str]()
        self._workflow_ids: set[str] = set()
        for line in lines:
            entry = json.loads(line)
            for kind in ("workflows", "workflow_changes", "deleted_workflows"):
                self._workflow_ids.update(w["id"] for w in entry.get(kind, {}).get("workflows", ()))
            _walk(entry, "", "", self._learn)
        for id in self._workflow_ids:
            self._stand_ins.pop(id, None)

        names = sorted(self._stand_ins, key=len, reverse=True)
        pattern = re.compile("|".join(map(_whole, names)) or "(?!)")
        self._in_text = lru_cache(maxsize=4096)(
            lambda text: pattern.sub(lambda m: self._stand_ins[m[0]], text)
        )

    def apply(self, line: bytes) -> bytes:
        entry = _walk(json.loads(line), "", "", self._replace)
        if "deployment" in entry:
            entry["deployment"]["editor_url"] = None
        return json.dumps(entry, separators=(",", ":")).encode()

    def _learn(self, kind: str | None, text: str) -> str:
        if kind is None:
            return text
        if kind == "prefix" and "=" in text:
            for value in re.findall(r"PREFIX=(.+)", text):
                self._learn(kind, value)
        elif not _HARMLESS.fullmatch(text) and (
            text not in self._stand_ins or self._is_provisional(text, kind)
        ):
            self._counts[kind] += 1
            stand_in = f"{kind}-{self._counts[kind]}"
            if kind in ("error", "gap", "remedy"):
                stand_in = f"({stand_in}, masked)"
            self._stand_ins.update(dict.fromkeys(_spellings(text), stand_in))
            # Hosts are written with and without a port.
            if kind in ("host", "address") and (host := re.fullmatch(r"([^:]+):\d+", text)):
                self._learn(kind, host[1])
        return text

    def _is_provisional(self, text: str, kind: str) -> bool:
        """A mute's subject is really a workflow, host or user, and reads better as one."""
        return kind != "subject" and self._stand_ins[text].startswith("subject-")

    def _replace(self, kind: str | None, text: str) -> str:
        if kind and text in self._stand_ins:
            return self._stand_ins[text]
        return text if kind and _HARMLESS.fullmatch(text) else self._in_text(text)


def _spellings(name: str) -> set[str]:
    """As it is, inside an SQL identifier, an SQL literal and a shell word, and inside a longer sentence."""
    literal = name.replace("'", "''").replace("\\", "\\\\")
    return {name, name.replace('"', '""'), literal, name.replace("'", """'"'"'"""), name.rstrip(".") or name}


def _whole(name: str) -> str:
    """Not inside a longer word, so that a user called `app` leaves `application` alone."""
    before = r"(?<![^\W_])" if name[0].isascii() and name[0].isalnum() else ""
    after = r"(?![^\W_])" if name[-1].isascii() and name[-1].isalnum() else ""
    return f"{before}{re.escape(name)}{after}"


def _walk(value: Any, parent: str, key: str, visit: Visitor) -> Any:
    if isinstance(value, list):
        return [_walk(item, parent, key, visit) for item in value]
    if isinstance(value, dict):
        if key in _KEYED_BY_NAME:
            return {visit(_NAMES[key], name): item for name, item in value.items()}
        if key == "recovered_at":
            return {_walk(name, parent, "key", visit): item for name, item in value.items()}
        sentence = _sentence_on_a_workflow(key, value)
        return {
            name: _visit_sentence(item, visit) if name == sentence else _walk(item, key, name, visit)
            for name, item in value.items()
        }
    if not isinstance(value, str):
        return value
    kind = _NAMES.get((parent, key)) or _NAMES.get(key)
    if (kind is None and key in _VOCABULARY) or (parent, key) in _VOCABULARY_PLACES:
        return value
    if key == "service" and (node := _NODE_AS_SERVICE.fullmatch(value)):
        return f"{node[1]}/{visit('node', node[2])}"
    if key in ("key", "limit"):
        ours, colon, subject = value.partition(":")
        return ours + colon + visit(None, subject)
    return visit(kind, value)


def _sentence_on_a_workflow(key: str, record: dict[str, Any]) -> str | None:
    """The field, if any. It may be the last place that holds the name of a deleted or renamed workflow."""
    if record.get("kind") != "workflow":
        return None
    if key == "experiments":
        return "change"
    return "text" if key == "change" and record.get("workflow_id") else None


def _visit_sentence(text: str, visit: Visitor) -> str:
    match = _AROUND_A_NAME.fullmatch(text)
    start, end = match.span(match.lastindex or 0) if match else (0, len(text))
    return text[:start] + visit("workflow", text[start:end]) + text[end:]
