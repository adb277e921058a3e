"""What the diagnosis takes to be usual for a workflow. Every page that says "usual" reads this."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class UsualNode:
    name: str
    seconds: float
    """Without its pauses between retries."""
    items: float = 1.0
    runs: float | None = None


@dataclass(frozen=True, slots=True)
class Usual:
    seconds: float | None = None
    """The mean from a run's start to its end. None while too few runs are known."""
    nodes: tuple[UsualNode, ...] = ()
    """Those that only compute for a moment are left out."""
    learned_runs: int = 0
    """How many runs it rests on, where that is known."""

    def node(self, name: str) -> UsualNode | None:
        return next((node for node in self.nodes if node.name == name), None)
