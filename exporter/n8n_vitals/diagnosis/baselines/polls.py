"""Which pollers fail poll after poll. A poll that works may leave no record, so it is known by the error
that does not come."""

from dataclasses import dataclass, field
from itertools import islice

from n8n_vitals.diagnosis.baselines.firings import Firings
from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.readings.triggers import FailedPoll, TriggerError
from n8n_vitals.model.triggers import Trigger

IN_A_ROW = 3
SAME_POLL_SECONDS = 0.5
LONG_WAIT_SECONDS = 3 * 3600
"""A poller that polls seldom need not fail so often, if its work already has to wait this long."""
MAX_GRACE_SECONDS = 600.0
"""A poll may take minutes to time out."""
FREQUENT_SECONDS = 900.0
RESTART_SECONDS = 60.0
UNKNOWN_GAP_SECONDS = 3600.0


@dataclass(slots=True)
class Streak:
    """It is stored, so a new field needs a default."""

    first_at: float
    last_at: float
    count: int = 0
    next_at: float = 0.0
    """When the next poll is expected."""
    ends_at: float = 0.0
    """If no error has come by then, that poll worked."""
    cause: TriggerError | None = None
    execution_ids: list[int] = field(default_factory=list)

    @property
    def is_confirmed(self) -> bool:
        return self.count >= IN_A_ROW or self.next_at - self.first_at > LONG_WAIT_SECONDS

    def expect(self, pollers: list[Trigger], zone: str, after: float) -> None:
        """n8n keeps to the second that it picked, so errors come as far apart as the rule's times do."""
        found = []
        for rule in (rule for poller in pollers for rule in poller.schedules):
            if len(dues := list(islice(rule.dues(zone, after, None), 2))) == 2:
                gap = dues[1].earliest_at - dues[0].earliest_at
                found.append((min(dues[0].latest_at, max(dues[0].earliest_at, after + gap)), gap))
        next_at, gap = min(found, default=(after + UNKNOWN_GAP_SECONDS, UNKNOWN_GAP_SECONDS))
        # A restart of main moves that second, which must not end a finding.
        patience = max(gap, RESTART_SECONDS) if self.count >= IN_A_ROW and gap <= FREQUENT_SECONDS else 0.0
        self.next_at = next_at if found else after
        self.ends_at = max(self.ends_at, next_at + patience + min(gap / 2, MAX_GRACE_SECONDS))


@dataclass(slots=True)
class PollLog:
    streaks: dict[str, dict[str, Streak]] = field(default_factory=dict)
    """By workflow and node. The node is empty if it is not known which of several pollers fails."""

    def add(self, poll: FailedPoll, workflow: Workflow, zone: str, now: float, shift: float) -> None:
        pollers, streaks, at = pollers_of(workflow), self.streaks.get(workflow.id, {}), poll.stamp + shift
        # Without its payload, an error belongs to the only poller that there is, or that has been failing.
        likely = [poller.node for poller in pollers] if len(pollers) == 1 else list(streaks)
        node = poll.node or (likely[0] if len(likely) == 1 else "")
        meant = [poller for poller in pollers if node in ("", poller.node)]
        streak = streaks.get(node)
        # After our own restart, the latest errors are read again.
        if not meant or (streak and poll.execution_id and at < streak.last_at + SAME_POLL_SECONDS):
            return
        if streak is None or (at > streak.ends_at and not poll.in_a_row):
            streak = Streak(min(now, at), min(now, at))
        if poll.in_a_row:
            streak.count = max(poll.in_a_row, streak.count)
        else:
            streak.count, streak.cause = streak.count + 1, poll.cause or streak.cause
            streak.execution_ids = [*streak.execution_ids[-2:], poll.execution_id or 0]
            streak.last_at = at
        self.streaks.setdefault(workflow.id, {})[node] = streak
        streak.expect(meant, workflow.timezone or zone, at)

    def drop_ended(self, workflows: dict[str, Workflow], firings: Firings, now: float, shift: float) -> None:
        """Publishing starts a trigger anew, and a poller that fires has polled."""
        for workflow_id, streaks in list(self.streaks.items()):
            workflow = workflows.get(workflow_id) or Workflow(workflow_id)
            fired_at = {p.node: firings.seen_at(workflow, p) or 0.0 for p in pollers_of(workflow)}
            published_at = (workflow.published_stamp or 0.0) + shift
            for node, streak in list(streaks.items()):
                is_there = workflow.triggers is None or (node in fired_at if node else bool(fired_at))
                is_over = now > streak.ends_at or max(published_at, fired_at.get(node, 0.0)) > streak.last_at
                if is_over or not (is_there and workflow.active):
                    del streaks[node]
            if not streaks:
                del self.streaks[workflow_id]


def pollers_of(workflow: Workflow) -> list[Trigger]:
    return [trigger for trigger in workflow.triggers or () if trigger.kind == "poller"]
