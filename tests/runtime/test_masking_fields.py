"""Every text that a recording can hold is masked, or is listed here as one that names nothing of the user's.

The lines are built from the stored types themselves, so a new field fails this test until it is classed.
"""

import json
import re

import pytest
from pydantic import TypeAdapter

from n8n_vitals.history.masking import Mask
from n8n_vitals.history.recording import _Line

LINE = TypeAdapter(_Line)
SCHEMA = LINE.json_schema()
NAME = "acme orders"

SENTENCES = {
    *("summary", "text", "do", "avoid", "commands", "confirm", "muted", "scales.reason", "unjudged.*"),
    *("experiments.change", "experiments.result", "basis"),
}
WITH_A_SUBJECT = {"key", "limit", "recovered_at{}"}
"""Our own word, a colon and a name."""
FINDING_SUBJECTS = {"subject.*"}
"""Each is masked by its key, or else as a sentence."""

IDS = {
    "largest.id",
    *("workflow_id", "target_workflow_id", "removed_ids", "workflows.id", "incident.id", "version"),
    *("accounts{}", "sizes{}", "weights{}", "last_day_bytes{}", "worker", "error_digest", "steps.digest"),
    *("error_workflow_id", "failed_starts", "without_data{}", "last_start_at{}"),
}
OUR_WORDS = {
    *("finding.id", "findings.id", "finding.reason", "findings.reason", "finding", "subject{}", "unjudged{}"),
    *("evidence.name", "gaps.name", "tables.name", "values{}", "collectors{}", "sources{}", "given", "fresh"),
    *("sources", "restarts{}", "consequences.id", "broken.reason"),
    *("kind", "source", "collector", "unit", "scope", "role", "listener", "states{}", "longest_seconds{}"),
    *("pool_size_by_role{}", "heap_limit_by_role{}", "memory_limit_by_role{}", "pool_sizes{}", "processes{}"),
}
FIXED_BY_N8N_OR_A_SERVER = {
    "status",
    "child_status",
    "mode",
    "state",
    "code",
    "verb",
    "n8n_version",
    "eviction_policy",
}
KEYED_HASHES = {"event"}
SETTINGS = {"cron", "timezone"}
UNMASKED = IDS | KEYED_HASHES | OUR_WORDS | FIXED_BY_N8N_OR_A_SERVER | SETTINGS


def text_for(parent, key):
    places = {key, f"{parent}.{key}"}
    if places & (SENTENCES | FINDING_SUBJECTS | WITH_A_SUBJECT):
        return f"about:{NAME}"
    return "ours" if places & UNMASKED else f"acme_{parent}.{key}_end"


def values_of(schema, parent="", key=""):
    """One for each alternative of a union, with every field filled in."""
    schema = SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [value for option in options for value in values_of(option, parent, key) if value is not None]
    if fixed := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return fixed[-1:]
    if "properties" in schema:
        fields = {name: values_of(field, key, name) for name, field in schema["properties"].items()}
        count = max(map(len, fields.values()))
        return [{name: values[n % len(values)] for name, values in fields.items()} for n in range(count)]
    if schema["type"] == "object":
        name = "1" if key.endswith(("_buckets", "_by_priority", "errors")) else text_for(parent, key + "{}")
        return [{name: value} for value in values_of(schema["additionalProperties"], key, "*")]
    if "prefixItems" in schema:
        return [[values_of(item, parent, key)[0] for item in schema["prefixItems"]]]
    if schema["type"] == "array":
        return [values_of(schema["items"], parent, key)]
    return [{"string": text_for(parent, key), "boolean": True, "null": None}.get(schema["type"], 1)]


def masked_with(names):
    workflows = {"workflows": {"workflows": [{"id": "w", "name": name} for name in names]}}
    lines = [json.dumps(line).encode() for line in (workflows, *values_of(SCHEMA))]
    return b"\n".join(lines).decode(), list(map(Mask(lines).apply, lines))


def test_no_field_lets_a_name_out():
    plain, masked = masked_with([NAME])
    assert len(set(re.findall(r"acme_(\S+?)_end", plain))) > 30
    assert set(re.findall(r".{0,20}acme.{0,30}", b"".join(masked).decode())) == set()


def test_a_workflow_named_like_one_of_our_words_leaves_the_recording_readable():
    fixed = re.findall(r'"enum": (\[.*?\])', json.dumps(SCHEMA))
    _, masked = masked_with([word for words in fixed for word in json.loads(words)])
    assert all(LINE.validate_json(line) for line in masked)


def edit(sentence):
    return {"kind": "workflow", "change": sentence}


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("“acme” was deleted", "“workflow-1” was deleted"),
        ("acme was changed\nby acme was changed", "workflow-1 was changed"),
        ("“acme” of acme was changed", "workflow-1 was changed"),
        ("Somebody edited acme", "workflow-1"),
    ],
)
def test_a_former_name_is_masked_however_its_sentence_is_worded(sentence, expected):
    def lines(text):
        yield {"report": {"experiments": [edit(text)], "levers": [{"text": f"{text}. It helped."}]}}
        yield {"change": {"kind": "workflow", "text": text, "workflow_id": "w1"}}
        yield {"change": {"kind": "workflow", "text": "12 workflows changed", "workflow_id": None}}

    for plain, masked in zip(lines(sentence), lines(expected), strict=True):
        line = json.dumps(plain).encode()
        assert json.loads(Mask([line]).apply(line)) == masked


def test_names_that_only_an_experiment_or_a_service_limit_holds_are_masked():
    report = {
        "experiments": [edit("acme former name was changed"), {"change": "Workers went from 2 to 4"}],
        "service_limits": [{"service": "w1/acme upload"}],
        "levers": [{"answer": "no", "text": "“acme upload” serves 9 calls at once."}],
    }
    line = json.dumps({"report": report}).encode()
    assert json.loads(Mask([line]).apply(line))["report"] == {
        "experiments": [edit("workflow-1 was changed"), {"change": "Workers went from 2 to 4"}],
        "service_limits": [{"service": "w1/node-1"}],
        "levers": [{"answer": "no", "text": "“node-1” serves 9 calls at once."}],
    }
