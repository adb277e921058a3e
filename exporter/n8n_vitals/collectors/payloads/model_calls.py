"""What one run of a node asked of a language model. The prompt lies beside all of it, and is never read."""

from dataclasses import dataclass

from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import AI, CORE, Node, host_of, model_name

_MAX_ITEMS = 1000

# As n8n's model nodes, n8n's vendor nodes, OpenAI's older API, and Anthropic's and OpenAI's newer name them.
_TOKEN_FIELDS = (
    ("promptTokens", "completionTokens"),
    ("inputTokens", "outputTokens"),
    ("prompt_tokens", "completion_tokens"),
    ("input_tokens", "output_tokens"),
)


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
    if node.kind != "call" or not (node.type.startswith(AI) or node.type == CORE + "httpRequest"):
        return None
    # A vendor's own node, or an HTTP Request: the provider's answer is the output, unless it was simplified.
    items = task["data"]["main"][0]
    answers = [item["json"] for item in items.elements(_MAX_ITEMS)] if items[0]["json"]["usage"] else []
    counts = _tokens(task["metadata"]["tokenUsage"])
    if counts is None and (each := [n for answer in answers if (n := _tokens(answer["usage"]))]):
        counts = sum(n[0] for n in each), sum(n[1] for n in each)
    model = node.model or (model_name(answers[0]["model"]) if answers and counts else None)
    return ModelCall(model, None, *(counts or (0, 0))) if model else None


def _of_model_node(task: Value, node: Node) -> ModelCall:
    """The options have what the definition may lack: an expression's value, and the credential's URL."""
    options = task["inputOverride"]["ai_languageModel"][0][0]["json"]["options"]
    urls = (options["configuration"]["baseURL"], options["anthropic_api_url"], options["base_url"])
    answer = task["data"]["ai_languageModel"][0][0]["json"]
    counted, guessed = _tokens(answer["tokenUsage"]), _tokens(answer["tokenUsageEstimate"])
    return ModelCall(
        node.model or model_name(options["model"], options["model_name"]) or "unknown",
        next(filter(None, (host_of(url.text) for url in urls)), None),
        *(counted or guessed or (0, 0)),
        estimated=counted is None and guessed is not None,
    )


def _tokens(usage: Value) -> tuple[int, int] | None:
    for read, written in _TOKEN_FIELDS:
        if (count := usage[read].number) is not None:
            return max(0, int(count)), max(0, int(usage[written].number or 0))
    return None
