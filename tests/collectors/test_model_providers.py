"""What n8n stored when each model provider refused. `python -m lab.model_providers` renews the files."""

import gzip
import json

import pytest

from lab.install import N8N_VERSIONS
from lab.payloads import FIXTURES
from lab.servers import MARKER
from n8n_vitals.collectors.payloads.errors import StoredError, classify
from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.model_calls import model_call
from n8n_vitals.collectors.payloads.nodes import AI, CORE, Node, nodes_of
from n8n_vitals.collectors.payloads.trace import trace_of
from n8n_vitals.model.model_use import model_uses, thinks
from n8n_vitals.model.readings.executions import Execution, PayloadsReading, error_of_code

on_both_releases = pytest.mark.parametrize("version", N8N_VERSIONS)


def outlines(version):
    with gzip.open(FIXTURES / f"providers-{version}.jsonl.gz") as lines:
        for case in map(json.loads, lines):
            execution = Execution(1, "w", case["run"]["status"], "trigger")
            yield case, trace_of(execution, case["run"]["data"], nodes_of(Value(case["workflow"])))


@on_both_releases
def test_each_providers_refusal_is_taken_for_what_it_is(version):
    wrong, nodes = [], set()
    for case, trace in outlines(version):
        assert MARKER not in repr(trace)
        # For most embeddings n8n 1.x stores no run of the model's node.
        if case["status"] == 200 or "Model" not in (node.name for node in trace.nodes):
            assert case["status"] == 200 or (version[0], case["node"][:10]) == ("1", "embeddings")
            continue
        nodes.add(case["node"])
        accepted = {case["kind"]}
        if case["continues"] and case["words"] not in case["run"]["data"]:  # Only n8n's own words are left.
            accepted |= {error_of_code(str(min(case["status"], 503)))}
        found = [(node.name, node.error_kind) for node in trace.nodes if node.error_kind]
        if found not in ([("Model", kind)] for kind in accepted):
            wrong.append((case["node"], case["status"], case["words"], found))
    assert wrong == [] and len(nodes) > 25


@on_both_releases
def test_geminis_tokens_are_called_counted_only_where_its_thinking_is_stored(version):
    answered = [(case, trace) for case, trace in outlines(version) if case["status"] == 200]
    assert len(answered) == 4
    for case, trace in answered:
        [(_, _, use)] = model_uses(PayloadsReading((trace,)))
        if case["simplify"]:
            assert use.uncounted_calls == 1 and use.output_tokens < 900, case["node"]
        else:
            assert (use.input_tokens, use.output_tokens, use.uncounted_calls + use.estimated_calls) == (
                100,
                920,
                0,
            )


@pytest.mark.parametrize(
    "answer",
    [
        {
            "modelVersion": "gemini-2.5-pro",
            "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3, "thoughtsTokenCount": 50},
        },
        {"model": "grok-4", "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 60}},
        {"model": "o3", "usage": {"prompt_tokens": 7, "completion_tokens": 53, "total_tokens": 60}},
    ],
)
def test_an_http_requests_answer_has_its_thinking_counted_once(answer):
    call = model_call(Value({"data": {"main": [[{"json": answer}]]}}), Node(CORE + "httpRequest"))
    assert (call.input_tokens, call.output_tokens, call.estimated) == (7, 53, False)


@pytest.mark.parametrize(
    ("node", "model", "url", "is_partial"),
    [
        ("lmChatGoogleGemini", "gemini-3-pro-preview", "", True),
        ("lmChatGoogleGemini", "gemini-2.0-flash", "", False),
        ("lmChatOpenAi", "gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1beta/openai", True),
        ("lmChatOpenRouter", "google/gemini-2.5-pro", "https://openrouter.ai/api/v1", False),
        ("lmChatXAiGrok", "grok-4", "", True),
        ("lmChatXAiGrok", "grok-4-fast-non-reasoning", "", False),
        ("lmChatOpenAi", "o3", "", False),
    ],
)
def test_a_count_lacks_the_thinking_only_where_the_provider_counts_that_apart(node, model, url, is_partial):
    asked = {"options": {"configuration": {"baseURL": url}}}
    answer = {"tokenUsage": {"promptTokens": 7, "completionTokens": 3}}
    task = {
        key: {"ai_languageModel": [[{"json": it}]]}
        for key, it in (("inputOverride", asked), ("data", answer))
    }
    assert (model_call(Value(task), Node(AI + node, model=model)).estimated and thinks(model)) == is_partial


@pytest.mark.parametrize(
    ("node_type", "error", "kind"),
    [
        ("httpRequest", {"httpCode": "400", "description": "API key expired. Please renew."}, "credentials"),
        (
            "httpRequest",
            {"httpCode": "400", "description": "You have reached your API usage limits."},
            "quota",
        ),
        ("postgres", {"message": 'invalid input syntax: "10 requests per day"'}, "own"),
        ("postgres", {"message": "Unauthorized is not a column"}, "own"),
        ("code", {"message": "API error occurred: Status 429"}, "own"),
    ],
)
def test_a_providers_words_count_for_other_nodes_only_with_a_status(node_type, error, kind):
    assert classify(StoredError(Value(error)), Node(CORE + node_type)).kind == kind
