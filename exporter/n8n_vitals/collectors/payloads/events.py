"""A fingerprint of what a trigger handed to its workflow, by which two runs of one event are known."""

import hashlib
import secrets

from n8n_vitals.collectors.payloads.flatted import Value

MAX_VALUES = 2000

_KEY = secrets.token_bytes(16)
"""It never leaves the process, so nobody can test a guess of the data against a fingerprint."""


def event_digest(task: Value) -> str | None:
    """Of a trigger node's run. None if its data is too large: a part could be the same in two events."""
    digest = hashlib.blake2s(key=_KEY, digest_size=5)
    items = [item for output in task["data"]["main"].elements(8) for item in output.elements(MAX_VALUES)]
    values: list[tuple[str, Value]] = []
    for item in items:
        fields = item["json"]
        # Each delivery to a webhook has headers of its own.
        values += (it for it in fields.members(MAX_VALUES) if it[0] != "headers" or not fields["webhookUrl"])
        values.append(("binary", item["binary"]))
        if len(values) > MAX_VALUES:
            return None
    for key, value in values:
        if value.has_parts:
            values += [*value.members(MAX_VALUES), *(("", it) for it in value.elements(MAX_VALUES))]
        if len(values) > MAX_VALUES:
            return None
        digest.update(
            f"{key} {len(values)} {value.number} {bool(value)} {value.text}\0".encode(errors="replace")
        )
    return digest.hexdigest() if items else None
