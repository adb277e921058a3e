"""Counts successes and failures by workflow from n8n's statistics, which include runs that are not saved."""

from collections import Counter
from collections.abc import Iterable

from n8n_vitals.collectors.tables.statistics import Statistics
from n8n_vitals.collectors.tables.tracker import Changes
from n8n_vitals.model.readings.executions import Execution
from n8n_vitals.model.run_log import UNCOUNTED_MODES

NESTED_MODES = ("integrated", "error", "internal")
"""What `rootCount` leaves out."""

SILENT_READINGS = 3
LATE_SECONDS = 2.0
"""n8n takes the time of an event before it writes it."""

Key = tuple[str, bool]
"""A workflow's id, and whether the runs succeeded."""


class Outcomes:
    """Statistics and rows each miss some runs, so a workflow's total is whichever of the two is ahead."""

    def __init__(self) -> None:
        self._previous: Statistics | None = None
        self._statistics_lead: Counter[Key] = Counter()
        self._pauses: Counter[str] = Counter()
        self._silent_readings = 0

    @property
    def exact(self) -> bool:
        return self._previous is not None and self._silent_readings < SILENT_READINGS

    def count(
        self,
        statistics: Statistics | None,
        changes: Changes,
        finished: Iterable[Execution],
        *,
        is_restoring: bool,
    ) -> Counter[Key]:
        """Increments since the previous call. Read `statistics` before the rows: n8n writes them after."""
        previous, self._previous = self._previous, statistics
        production = [e for e in finished if e.mode not in UNCOUNTED_MODES]
        counted = [e for e in production if e.status in ("success", "error", "crashed")]
        discarded = Counter((e.workflow_id, True) for e in counted if e.id in changes.discarded)
        from_rows = Counter((e.workflow_id, e.status == "success") for e in counted)
        if (
            statistics is None
            or previous is None
            or previous.errors != statistics.errors
            or changes.is_restored
        ):
            self._statistics_lead.clear()
            return from_rows

        from_statistics = Counter(
            {
                (workflow_id, succeeded): rise
                for succeeded, totals in statistics.counts.items()
                for workflow_id, total in totals.items() - previous.counts[succeeded].items()
                if (rise := total - previous.counts[succeeded].get(workflow_id, 0)) > 0
                # A restore may load the statistics later than the rows. They then rise without any run.
                and not (
                    is_restoring and statistics.last_ran_at[workflow_id] < previous.read_at - LATE_SECONDS
                )
            }
        )
        if from_statistics:
            self._silent_readings = 0
        elif from_rows:  # As under SKIP_STATISTICS_EVENTS.
            self._silent_readings += 1
        if self.exact:  # Only the statistics know how those ended.
            from_rows -= discarded
        if statistics.errors == "root_only":
            nested = [e for e in counted if e.mode in NESTED_MODES and e.status != "success"]
            from_statistics.update((e.workflow_id, False) for e in nested)
        elif statistics.errors == "with_pauses":
            canceled = [e for e in production if e.status == "canceled" and e.started_stamp]
            self._pauses.update(
                e.workflow_id for e in (*changes.paused, *canceled) if e.mode not in UNCOUNTED_MODES
            )
            for workflow_id, pauses in self._pauses.items():
                explained = min(pauses, from_statistics[workflow_id, False])
                self._pauses[workflow_id] -= explained
                from_statistics[workflow_id, False] -= explained

        increments: Counter[Key] = Counter()
        for key in from_rows.keys() | from_statistics.keys():
            before = self._statistics_lead.pop(key, 0)
            if lead := before + from_statistics[key] - from_rows[key]:
                self._statistics_lead[key] = lead
            increments[key] = from_rows[key] + max(0, lead) - max(0, before)
        return +increments
