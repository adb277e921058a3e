"""What workflows ask of language models: calls, tokens, time and cost."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from n8n_vitals.model.deployment import ModelPrice
from n8n_vitals.model.readings.executions import NodeTrace, PayloadsReading

OTHER_MODELS = "(other)"

_RELEASE_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_THINKS = re.compile(
    r"(^|/)(gemini-(?!1\.|2\.0|2\.5-flash-lite|embedding)|grok-(3-mini|[4-9]|code)(?!.*non-reasoning)"
    r"|o[1-9]\b|gpt-5(?!.*-chat))|thinking|reasoner"
)


def thinks(model: str) -> bool:
    """Whether by default it bills tokens that are in neither the prompt nor the answer."""
    return bool(_THINKS.search(model))


class ModelUse(NamedTuple):
    """History stores these figures by position, so a new one goes last."""

    calls: float = 0.0
    failed_calls: float = 0.0
    seconds: float = 0.0
    input_tokens: float = 0.0
    output_tokens: float = 0.0
    estimated_calls: float = 0.0
    """Calls in runs that were not read, and calls whose tokens n8n estimated or stored only in part."""
    uncounted_calls: float = 0.0
    """Calls that were answered, and for which n8n stored no token count, or one without the thinking."""

    def plus(self, other: "ModelUse", times: float = 1.0) -> "ModelUse":
        return ModelUse(*(round(a + times * b, 3) for a, b in zip(self, other, strict=True)))

    @property
    def tokens(self) -> float:
        return self.input_tokens + self.output_tokens

    def cost(self, model: str, prices: Mapping[str, ModelPrice]) -> float | None:
        """None without a price. A dated release of a model has the model's price, unless it has its own."""
        price = prices.get(model) or prices.get(_RELEASE_DATE.sub("", model))
        if price is None:
            return None
        return (self.input_tokens * price.input + self.output_tokens * price.output) / 1e6


def model_uses(reading: PayloadsReading) -> Iterator[tuple[str, str, ModelUse]]:
    """A workflow's id, a model, and one node's use of it, scaled up for the runs that were not read."""
    for trace in reading.traces:
        workflow_id = trace.execution.workflow_id
        for node in trace.nodes:
            if node.model:
                yield workflow_id, node.model, _use_of(node, reading.weights.get(workflow_id, 1.0))


def _use_of(node: NodeTrace, weight: float) -> ModelUse:
    calls = node.items
    failed = min(calls, node.failed_calls)
    lacks_thinking = node.tokens_estimated and thinks(node.model or "")
    uncounted = 0 if (node.input_tokens or node.output_tokens) and not lacks_thinking else calls - failed
    seconds = node.seconds - node.retry_pause_seconds
    use = ModelUse(calls, failed, seconds, node.input_tokens, node.output_tokens, 0, uncounted)
    estimated = calls * (weight if node.tokens_estimated else weight - 1)
    return ModelUse(estimated_calls=estimated).plus(use, weight)
