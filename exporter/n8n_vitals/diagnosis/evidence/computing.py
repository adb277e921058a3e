"""Whether the workers are short of CPU. A node that takes long is no proof of that: it may be waiting."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_RUN, SLOW_START_SECONDS
from n8n_vitals.diagnosis.baselines.runners import RUNNERS, limit_of
from n8n_vitals.diagnosis.baselines.services import COMPUTE
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.slot_account import EXPLAINS
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown, code_node
from n8n_vitals.model.readings.executions import RUNNER_TYPES
from n8n_vitals.model.units import duration

FULL_LOOP = 0.6
"""Only the runs that have finished are seen, so an event loop that is this busy with them is full."""


class Computing:
    def __init__(self, view: BaselineView, slowdowns: Sequence[Slowdown]) -> None:
        self._view, self._slowdowns = view, slowdowns
        self._delay = view.responsiveness.delay_seconds or 0.0

    @cached_property
    def slowdown(self) -> Slowdown | None:
        """Of the nodes that call no service."""
        slowdown = next((s for s in self._slowdowns if s.service == COMPUTE and s.change.confirmed), None)
        if slowdown is None or slowdown.traced:
            return slowdown
        # Waiting for the database also slows a workflow that calls nothing.
        pools = self._view.pools
        pools_full = sum(use.saturated for use in pools) >= max(1, len(pools) / 2)
        return None if pools_full or self._is_far_away or slowdown.none_finished else slowdown

    @cached_property
    def code_node(self) -> str | None:
        """The Code node that has become slow, while nothing shows that it is short of CPU."""
        if self.slowdown is None or self.slowdown.blocks or self.starts_slowly():
            return None
        return code_node(self._view, self.slowdown.heaviest)

    @property
    def may_queue_for_a_runner(self) -> bool:
        """More runs with a Code node are in the slots than the task runners take at once."""
        view = self._view
        jobs = [job for series in view.queue_series for job in series.queue.active_jobs]
        running = Counter(
            w for w in map(view.workflow_of, jobs) if any(s.type in RUNNER_TYPES for s in view.steps_of(w))
        )
        users = view.logs.runners.users
        in_python = sum(count for w, count in running.items() if (w, "Python") in users)
        only_python = (w for w in running if (w, "Python") in users and (w, "JavaScript") not in users)
        in_javascript = running.total() - sum(running[w] for w in only_python)
        return view.has_runners and any(
            0 < view.workers * limit_of(view.deployment, runner) < tasks
            for runner, tasks in zip(RUNNERS, (in_javascript, in_python), strict=True)
        )

    @property
    def fills_the_loop(self) -> bool:
        return self._delay >= SLOW_START_SECONDS and self._view.loop_shares.total() >= FULL_LOOP

    @cached_property
    def is_hard(self) -> bool:
        """Evidence of a shortage of CPU that does not fit trouble with the database."""
        if self.fills_the_loop:
            return True
        slowdown = self.slowdown
        if slowdown is None or slowdown.added_seconds < SLOW_START_SECONDS:
            return False
        if self._delay >= SLOW_START_SECONDS:
            return slowdown.blocks or not slowdown.traced
        if not slowdown.traced:
            return code_node(self._view, slowdown.heaviest) is None
        # One service that slows with the node may be the one that its code calls.
        return sum(other.held_up and other.change.confirmed for other in self._slowdowns) >= 2

    def starts_slowly(self, least_seconds: float = SLOW_START_SECONDS) -> bool:
        typical = self._view.responsiveness.typical_startup_seconds
        if self._view.workers_are_starting and not self.fills_the_loop:
            return False
        if self._delay < least_seconds or (typical is not None and typical < 0.08):
            return False
        return self.is_hard or not (self._is_far_away or any(use.saturated for use in self._view.pools))

    def lag_in(self, backlog: Backlog) -> str | None:
        """A sentence, if n8n's own delays may fill its slots. They count even where they are the usual, as
        after a first start on a crowded machine."""
        seconds = self._view.responsiveness.typical_startup_seconds or 0.0
        matters = seconds >= max(SLOW_START_SECONDS, EXPLAINS * (backlog.slot_seconds or 0) / EFFECT_ON_A_RUN)
        if not matters or self._is_far_away or self._view.workers_are_starting:
            return None
        return f"n8n takes {duration(seconds)} just to start a run. It may be short of CPU or of connections."

    @property
    def _is_far_away(self) -> bool:
        """A distant database delays every start by the same few round trips; a busy event loop, unevenly."""
        trips = [use.round_trip_seconds for use in self._view.pools if use.round_trip_seconds]
        startup = self._view.responsiveness.typical_startup_seconds or self._delay
        return bool(trips) and min(trips) >= 0.01 and startup <= 25 * min(trips)
