"""What n8n's tables record of published triggers that do not work. The triggers are part of `Workflow`."""

from dataclasses import dataclass
from typing import Literal

from n8n_vitals.model.readings.executions import NodeError

Record = Literal["starts", "registrations", "unpublishing"]


@dataclass(frozen=True, slots=True)
class TriggerFault:
    workflow_id: str
    node: str
    reason: Literal["not_started", "webhook_unregistered"]
    since_stamp: float | None = None
    error_kind: NodeError | None = None
    """What n8n's message on a failed start says. The message itself is not kept."""


@dataclass(frozen=True, slots=True)
class TriggersReading:
    faults: tuple[TriggerFault, ...] = ()
    read: tuple[Record, ...] = ()
    """The records that this n8n keeps and that could be read. A fault in any other would not show."""
    kind: Literal["triggers"] = "triggers"
