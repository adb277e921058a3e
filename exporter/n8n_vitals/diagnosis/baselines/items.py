"""What is known of the items in one workflow's runs: where they usually go, and the policy's counts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from n8n_vitals.diagnosis.baselines.passages import DAY, FEWEST_PASSES, HOUR, Passage, Visit
from n8n_vitals.model.deployment import MinItems
from n8n_vitals.model.items import Outlet
from n8n_vitals.model.readings.executions import Trace

MAX_PASSAGES = 60
RARE_BRANCH = 0.1
"""Of the busiest branch's runs. Items on so rare a branch, such as a fallback, are not on their usual way."""
NEW_NORMAL_SECONDS = 3 * DAY
STEPS = 100
"""Into so many parts a count's time is cut."""


@dataclass(slots=True)
class Flow:
    """It is stored, so a new field needs a default."""

    layout: int = 0
    passages: dict[str, Passage] = field(default_factory=dict)
    """By the node's name, a line break, and for one branch of a node, its number."""
    dry: list[str] = field(default_factory=list)
    """The keys of those with a confirmed spell, in the order of the run."""

    def add(self, trace: Trace, visit: Visit, troubled: set[str], threshold: float) -> None:
        """`troubled` are the nodes whose service failed. From there on, a run says nothing of items."""
        by_node = defaultdict(list)
        for outlet in trace.outlets:
            by_node[outlet.node].append(outlet)
        if trace.layout != self.layout:
            self._rearrange(trace, by_node)
        visited: list[str] = []
        for name, outlets in by_node.items():
            if name in troubled:
                break
            if outlets[0].role != "relay":
                for key, outlet in self._ways(outlets).items():
                    self._visit(key, replace(visit, outlet=outlet), threshold)
                    visited.append(key)
        for key in sorted(self.passages, key=lambda key: -self.passages[key].last_at)[MAX_PASSAGES:]:
            del self.passages[key]
        keys = dict.fromkeys((*visited, *self.dry))
        self.dry = [key for key in keys if key in self.passages and self.passages[key].confirmed]

    def _ways(self, outlets: Sequence[Outlet]) -> dict[str, Outlet]:
        """The node as a whole, with the items that took any of its usual branches, and then each branch."""
        whole = f"{outlets[0].node}\n"
        if len(outlets) == 1:
            return {whole: outlets[0]}
        branches = {f"{whole}{outlet.output}": outlet for outlet in outlets}
        runs = {key: self.passages[key].record.passed if key in self.passages else 0.0 for key in branches}
        busiest = max(runs, key=runs.__getitem__)
        fewest = max(2, RARE_BRANCH * runs[busiest]) if sum(runs.values()) >= FEWEST_PASSES else 0
        items = sum(outlet.items for key, outlet in branches.items() if runs[key] >= fewest)
        if not items and whole in self.passages and self.passages[whole].spell:
            # A fallback that gets every item must not become a usual branch by that.
            branches = {key: outlet for key, outlet in branches.items() if not outlet.items}
        return {whole: replace(branches[busiest], items=items)} | branches

    def _visit(self, key: str, visit: Visit, threshold: float) -> None:
        passage = self.passages.get(key)
        if passage is None or _is_outdated(passage, visit):
            passage = self.passages[key] = Passage(visit.at, visit.at, visit.outlet.digest)
        passage.add(visit, threshold)

    def _rearrange(self, trace: Trace, by_node: dict[str, list[Outlet]]) -> None:
        """After an edit, a node that this run did not reach may have been renamed, or may be gone."""
        self.layout = trace.layout
        new = {
            o.digest: o.node
            for o in trace.outlets
            if o.role != "relay" and f"{o.node}\n" not in self.passages
        }
        present = {f"{name}\n" for name in by_node}
        present |= {f"{o.node}\n{o.output}" for o in trace.outlets if len(by_node[o.node]) > 1}
        for key, passage in list(self.passages.items()):
            name, _, branch = key.rpartition("\n")
            if name not in by_node and passage.digest in new:
                self.passages[f"{new[passage.digest]}\n{branch}"] = self.passages.pop(key)
            elif key not in present:
                passage.spell = None


def _is_outdated(passage: Passage, visit: Visit) -> bool:
    if passage.last_at - visit.at > HOUR:  # The clock was put back.
        return True
    if visit.outlet.items:
        return passage.edited or passage.digest != visit.outlet.digest
    # A schedule that has found nothing for longer than it ever found something has nothing more to find.
    lasted = visit.at - spell.since if (spell := passage.confirmed) else 0.0
    return visit.by_clock and lasted > max(NEW_NORMAL_SECONDS, passage.passed_at - passage.first_at)


@dataclass(slots=True)
class Count:
    """For one rule of the policy file. It is stored, so a new field needs a default."""

    rule: MinItems
    since: float
    """From when on its runs have been watched."""
    seen_at: float
    found: list[tuple[float, float]] = field(default_factory=list)
    """Times and items, oldest first: of the rule's time, or of the last run."""
    short_since: float | None = None
    short_runs: int = 0
    execution_id: int | None = None
    """Of the last run."""
    reached: bool = False
    """Some run has got to the rule's node."""
    sampled_at: float = 0.0
    """When there last was a run whose items are unknown."""

    def add(self, trace: Trace, at: float, weight: float) -> None:
        rule = self.rule
        if not trace.outlets:  # Its items are unknown.
            self.sampled_at = at
            return
        counts = [outlet.items for outlet in trace.outlets if rule.names_node(outlet.node)]
        self.reached, self.execution_id = self.reached or bool(counts), trace.execution.id
        if rule.every_seconds is None:
            self.found = [(at, sum(counts))]
            is_short = sum(counts) < rule.items
            self.short_since = (self.short_since or at) if is_short else None
            self.short_runs = self.short_runs + 1 if is_short else 0
            return
        self.sampled_at = at if weight > 1 else self.sampled_at
        items = sum(counts) * weight
        step = rule.every_seconds / STEPS
        if items and self.found and self.found[-1][0] // step == at // step:
            items += self.found.pop()[1]
        if items:
            self.found.append((at, items))

    def advance(self, now: float, *, is_blind: bool) -> None:
        rule = self.rule
        if rule.every_seconds is None:
            return
        if is_blind or not 0 <= now - self.seen_at <= max(rule.every_seconds / STEPS, 120):
            self.since = now
        start, self.seen_at = now - rule.every_seconds, now
        self.found = [(at, items) for at, items in self.found if at > start]
        is_short = self.since <= start and self.items < rule.items
        self.short_since = (self.short_since or now) if is_short else None

    @property
    def items(self) -> float:
        return sum(items for _, items in self.found)
