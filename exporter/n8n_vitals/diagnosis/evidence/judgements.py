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
    has_doubt: bool = False
    """It is `unjudged` because of a sign of trouble, and not for want of evidence."""

    @property
    def weight(self) -> int:
        """Trouble outweighs a doubt, and that outweighs `working`. Mere want of evidence weighs least."""
        return {"failing": 4, "silent": 3, "working": 1, "unjudged": 2 * self.has_doubt}[self.state]
