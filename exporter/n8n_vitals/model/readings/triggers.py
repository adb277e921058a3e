"""What n8n records of triggers that do not work. The triggers themselves are part of `Workflow`."""

from dataclasses import dataclass, field
from typing import Literal

from n8n_vitals.model.readings.executions import ErrorCategory, NodeError
from n8n_vitals.model.triggers import Trigger

Record = Literal["starts", "registrations", "unpublishing"]


@dataclass(frozen=True, slots=True)
class TriggerError:
    """What an error of a trigger says. Its text is not kept."""

    error_kind: NodeError = "own"
    code: str | None = None
    category: ErrorCategory | None = None


@dataclass(frozen=True, slots=True)
class TriggerFault:
    workflow_id: str
    reason: Literal["not_started", "webhook_unregistered", "switched_off"]
    triggers: tuple[Trigger, ...] = ()
    """Empty if it is not known which of the workflow's triggers it concerns."""
    since_stamp: float | None = None
    cause: TriggerError | None = None
    hangs: bool = False
    """n8n is still trying to start it, or gave up waiting."""


@dataclass(frozen=True, slots=True)
class FailedPoll:
    workflow_id: str
    stamp: float
    """When it failed. With `in_a_row`: until when n8n holds back the next poll."""
    node: str | None = None
    execution_id: int | None = None
    cause: TriggerError | None = None
    in_a_row: int | None = None
    """Where n8n counts the failures itself."""


@dataclass(frozen=True, slots=True)
class TriggersReading:
    faults: tuple[TriggerFault, ...] = ()
    read: tuple[Record, ...] = ()
    unread: tuple[Record, ...] = ()
    """Both: of the records that this n8n keeps."""
    failed_polls: tuple[FailedPoll, ...] = ()
    """Since the previous reading, oldest first. The first reading has the latest that n8n has stored."""
    kind: Literal["triggers"] = "triggers"


@dataclass(frozen=True, slots=True)
class WebhookCalls:
    """How n8n answered the callers of one trigger since the previous reading."""

    workflow_id: str
    trigger: Trigger | None = None
    """None if the path does not show which of the workflow's triggers was called."""
    accepted: int = 0
    not_found: int = 0
    """n8n knew of no webhook at that path."""
    errors: dict[int, int] = field(default_factory=dict)
    """The other answers from 400 up, by status."""
