"""How many items went through a workflow's nodes."""

from dataclasses import dataclass
from typing import Literal

Role = Literal[
    "source",  # its items come from elsewhere, as from a service
    "gate",  # it may hold back the items that it is given
    "relay",  # it passes on whatever it is given
]


@dataclass(frozen=True, slots=True)
class Outlet:
    """One way out of a node, over all of the node's runs in one execution."""

    node: str
    items: int = 0
    role: Role = "relay"
    output: int = 0
    received: int = 0
    """The items that the node was given."""
    next_node: str | None = None
    """The first one on this way. None at the end of the workflow."""
    digest: int = 0
    """Changes when the node's parameters do. It is too short to recover anything from."""
