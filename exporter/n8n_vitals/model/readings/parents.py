"""Executions that wait for a sub-workflow which has already ended."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class StrandedParent:
    id: int
    workflow_id: str
    node: str
    """The one that started the sub-workflow."""
    child_id: int
    child_status: str | None
    """None if n8n has not kept that execution."""
    age_seconds: float
    """Since the child ended, or where that is not known, since we found it gone."""
    waiting_seconds: float


@dataclass(frozen=True, slots=True)
class ParentsReading:
    stranded: tuple[StrandedParent, ...] = ()
    """The newest few."""
    count: int = 0
    kind: Literal["parents"] = "parents"
