"""What one run of a node asked of a language model. The prompt lies beside all of it, and is never read."""

from dataclasses import dataclass

from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import AI, Node, host_of, model_name
from n8n_vitals.model.model_use import thinks
from n8n_vitals.model.readings.executions import HTTP_REQUEST

_MAX_ITEMS = 1000

# As n8n's model nodes, its vendor nodes, OpenAI's older API, Anthropic's and OpenAI's newer, and Google say.
_TOKEN_FIELDS = (
    ("promptTokens", "completionTokens"),
    ("inputTokens", "outputTokens"),
    ("prompt_tokens", "completion_tokens"),
    ("input_tokens", "output_tokens"),
    ("promptTokenCount", "candidatesTokenCount"),
)

# Google and xAI count a model's thinking beside its answer, and n8n stores only the answer's count.
_THINKING_APART = {
    *(AI + name for name in ("lmChatGoogleGemini", "googleGemini", "lmChatXAiGrok")),
    *("generativelanguage.googleapis.com", "api.x.ai"),
}


@dataclass(frozen=True, slots=True)
class ModelCall:
    model: str | None = None
    host: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False


def model_call(task: Value, node: Node) -> ModelCall | None:
    """`task` is one entry of a node's runData. None unless the node is known to have called a model."""
    if task["inputOverride"]["ai_languageModel"] or task["data"]["ai_languageModel"]:
        return _of_model_node(task, node)
    if node.kind != "call" or not (node.type.startswith(AI) or node.type == HTTP_REQUEST):
        return None
    # A vendor's own node, or an HTTP Request: the provider's answer is the output, unless it was simplified.
    items = task["data"]["main"][0]
    first = items[0]["json"]
    answers = [item["json"] for item in items.elements(_MAX_ITEMS)] if _usage(first) else []
    counts, is_partial = _tokens(task["metadata"]["tokenUsage"]), node.type in _THINKING_APART
    if each := [n for answer in answers if (n := _tokens(_usage(answer)))]:
        answered = sum(n[0] for n in each), sum(n[1] for n in each)
        # With tools the node makes several calls, and its output is only the last answer.
        if counts is None or counts[0] == answered[0]:
            counts, is_partial = answered, False
    model = node.model or (model_name(first["model"], first["modelVersion"]) if each else None)
    if not model:
        return None
    return ModelCall(
        model, None, *(counts or (0, 0)), estimated=bool(counts) and is_partial and thinks(model)
    )


def _usage(answer: Value) -> Value:
    return answer["usage"] or answer["usageMetadata"]


def _of_model_node(task: Value, node: Node) -> ModelCall:
    """The options have what the definition may lack: an expression's value, and the credential's URL."""
    options = task["inputOverride"]["ai_languageModel"][0][0]["json"]["options"]
    urls = (options["configuration"]["baseURL"], options["anthropic_api_url"], options["base_url"])
    answer = task["data"]["ai_languageModel"][0][0]["json"]
    counted, guessed = _tokens(answer["tokenUsage"]), _tokens(answer["tokenUsageEstimate"])
    model = node.model or model_name(options["model"], options["model_name"]) or "unknown"
    host = next(filter(None, (host_of(url.text) for url in urls)), None)
    is_partial = thinks(model) and not _THINKING_APART.isdisjoint((node.type, host))
    estimated = is_partial if counted else guessed is not None
    return ModelCall(model, host, *(counted or guessed or (0, 0)), estimated=estimated)


def _tokens(usage: Value) -> tuple[int, int] | None:
    for read, written in _TOKEN_FIELDS:
        if (count := usage[read].number) is not None:
            answer = (usage[written].number or 0) + (usage["thoughtsTokenCount"].number or 0)
            # In OpenAI's format, Google and xAI have the thinking only in the total.
            return max(0, int(count)), max(0, int(answer), int((usage["total_tokens"].number or 0) - count))
    return None
