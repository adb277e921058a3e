"""The counters of language model use, in a bounded number of series."""

from collections.abc import Container, Mapping

from n8n_vitals.model.deployment import ModelPrice
from n8n_vitals.model.model_use import ModelUse, model_uses
from n8n_vitals.model.readings.executions import PayloadsReading
from n8n_vitals.outputs.metrics.catalogue import OTHER
from n8n_vitals.outputs.metrics.exposition import Exposition

SHOWN_PAIRS = 50
"""Of a workflow and a model. Later workflows are added up for each model."""
SHOWN_MODELS = 10


class ModelCounters:
    def __init__(self) -> None:
        self._uses: dict[tuple[str, str], ModelUse] = {}

    def add(self, reading: PayloadsReading, shown_workflows: Container[str]) -> None:
        self._uses = {
            key: use for key, use in self._uses.items() if key[0] == OTHER or key[0] in shown_workflows
        }
        for workflow_id, model, use in model_uses(reading):
            key = self._place(workflow_id if workflow_id in shown_workflows else OTHER, model)
            self._uses[key] = self._uses.get(key, ModelUse()).plus(use)

    def _place(self, workflow_id: str, model: str) -> tuple[str, str]:
        if (workflow_id, model) in self._uses:
            return workflow_id, model
        pooled = sum(key[0] == OTHER for key in self._uses)
        if workflow_id != OTHER and len(self._uses) - pooled < SHOWN_PAIRS:
            return workflow_id, model
        return OTHER, model if (OTHER, model) in self._uses or pooled < SHOWN_MODELS else OTHER

    def render(self, out: Exposition, prices: Mapping[str, ModelPrice]) -> None:
        for (workflow_id, model), use in sorted(self._uses.items()):
            labels = workflow_id, model
            if use.tokens or not use.uncounted_calls:
                out.set("llm_tokens_total", use.input_tokens, *labels, "input")
                out.set("llm_tokens_total", use.output_tokens, *labels, "output")
                out.set("llm_cost_total", use.cost(model, prices), *labels)
            out.set("llm_calls_total", use.calls, *labels)
            out.set("llm_failed_calls_total", use.failed_calls, *labels)
            out.set("llm_estimated_calls_total", use.estimated_calls, *labels)
            out.set("llm_call_seconds_total", use.seconds, *labels)
