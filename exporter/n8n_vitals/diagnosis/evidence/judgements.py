"""What one kind of evidence says of one trigger."""

from dataclasses import dataclass

from n8n_vitals.model.triggers import Health


@dataclass(frozen=True, slots=True)
class Judgement:
    workflow_id: str
    node: str
    state: Health
    basis: str
    """One sentence: how we know, or why it cannot be judged. It holds no age, so it stays true."""
    reason: str | None = None
    since: float | None = None
