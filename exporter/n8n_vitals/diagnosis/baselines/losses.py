"""Whether a rise in failures costs a workflow so many of its runs that someone must be woken.

A run is lost if it fails, or if it goes on without the answer of a service. Neither the kind of error
matters, nor what the workflow does about it. Each run adds to a sum of evidence (CUSUM) for heavy losses
against light ones, so the answer takes a number of runs and not a length of time.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

LIGHT, HEAVY = 0.1, 0.35
"""Parts of the runs that usually succeed. The sum begins to rise between them, at about a fifth."""
WHILE_HEAVY = 0.05, 0.2
"""Heavy losses stay so down to about a tenth, so that a page does not come and go."""
MAYBE_MEANT, WHILE_MAYBE_MEANT = (0.6, 0.95), (0.5, 0.85)
"""The same two pairs, for a workflow that may always have rejected much of its input."""
ODDS = 10
"""With these, three lost runs in a row are enough, and more are needed among many runs."""
MOST_EVIDENCE = 25.0
BLIP_RUNS, BLIP_SECONDS = 5, 60.0
"""Fewer lost runs than this count only if no good ones have followed within this time."""
MAX_WORKFLOWS = 500


@dataclass(slots=True)
class Streak:
    """The runs since the first lost one."""

    lost: float = 0.0
    runs: float = 0.0
    score: float = 0.0
    is_heavy: bool = False

    def add(self, lost: float, runs: float, usual_ratio: float | None) -> None:
        """`usual_ratio` is None if it is not known, and the errors may be meant."""
        self.lost, self.runs = self.lost + lost, self.runs + runs
        if usual_ratio is None and self.lost < self.runs:
            light, heavy = WHILE_MAYBE_MEANT if self.is_heavy else MAYBE_MEANT
        else:
            usual = min(0.9, usual_ratio or 0.0)
            parts = WHILE_HEAVY if self.is_heavy else (LIGHT, HEAVY)
            light, heavy = (usual + part * (1 - usual) for part in parts)
        evidence = lost * math.log(heavy / light) + (runs - lost) * math.log((1 - heavy) / (1 - light))
        self.score = min(MOST_EVIDENCE, max(0.0, self.score + evidence))
        self.is_heavy &= self.score > 0

    def judge(self, among_runs: float, seconds: float) -> bool:
        """`among_runs` are those in which chance could have made such a streak, and `seconds` their age."""
        has_lasted = self.lost >= BLIP_RUNS or seconds >= BLIP_SECONDS
        self.is_heavy |= has_lasted and self.score >= math.log(ODDS * max(3.0, among_runs))
        return self.is_heavy


@dataclass(slots=True)
class Losses:
    """Of each workflow alone, as a busy neighbour hides it in a total, and of all together, as each of many
    rare workflows may have lost only one run."""

    by_workflow: dict[str, Streak] = field(default_factory=dict)
    together: Streak = field(default_factory=Streak)
    """Without the workflows whose own losses are heavy."""
    runs: float = 0.0
    """Of the workflows in `by_workflow`."""

    def add(self, lost: Mapping[str, float], runs: Mapping[str, float], usual_ratio: float | None) -> None:
        """Both are by workflow."""
        all_lost = all_runs = 0.0
        for workflow_id, count in sorted(runs.items()):
            its_lost = lost.get(workflow_id, 0.0)
            if its_lost and len(self.by_workflow) < MAX_WORKFLOWS:
                self.by_workflow.setdefault(workflow_id, Streak())
            if streak := self.by_workflow.get(workflow_id):
                streak.add(its_lost, count, usual_ratio)
                self.runs += count
            if not (streak and streak.is_heavy):
                all_lost, all_runs = all_lost + its_lost, all_runs + count
        self.together.add(all_lost, all_runs, usual_ratio)

    def judge(self, runs: float, seconds: float) -> None:
        """`runs` and `seconds` count from the onset of the rise."""
        for streak in self.by_workflow.values():
            is_new = not streak.is_heavy and streak.judge(min(runs, self.runs), seconds)
            if is_new and not self.together.is_heavy:
                self.together = Streak()
        self.together.judge(runs, seconds)

    def are_heavy_for(self, workflow_id: str) -> bool:
        streak = self.by_workflow.get(workflow_id)
        return streak is not None and (streak.is_heavy or self.together.is_heavy)
