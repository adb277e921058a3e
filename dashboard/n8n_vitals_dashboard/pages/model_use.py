"""The use of language models by workflow and model, as the rows of a table."""

from collections.abc import Iterable
from dataclasses import dataclass

from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.model_use import ModelUse
from n8n_vitals_dashboard.pages.totals import Row


@dataclass(frozen=True, slots=True)
class ModelRow:
    workflow: Row
    model: str
    use: ModelUse
    cost: float | None

    @property
    def has_tokens(self) -> bool:
        return bool(self.use.tokens or not self.use.uncounted_calls)

    @property
    def basis(self) -> str:
        """How far the figures can be trusted."""
        if self.use.uncounted_calls or not self.workflow.known.has_model_calls:
            return "incomplete"
        return "estimated" if self.use.estimated_calls else "counted"


def model_rows(workflows: Iterable[Row], deployment: Deployment) -> list[ModelRow]:
    """Those with the most tokens first."""
    rows = []
    for row in workflows:
        if row.total and not row.total.models and not row.known.has_model_calls:
            rows.append(ModelRow(row, "", ModelUse(), None))
        for model, use in row.total.models.items() if row.total else ():
            cost = use.cost(model, deployment.model_prices)
            rows.append(ModelRow(row, model, use, cost))
    return sorted(rows, key=lambda row: (-row.use.tokens, -row.use.calls, row.workflow.name, row.model))
