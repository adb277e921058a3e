"""What is usual for workflows that can run away: those in a circle of calls, with a loop or a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    PayloadsReading,
    Trace,
    Workflow,
    WorkflowsReading,
)

HOUR, DAY = 3600, 86400

USUAL_RUNS = 200
"""About so many runs make up what is usual."""
FEWEST_TOKEN_RUNS = 10
TOKEN_FACTOR = 5
JUDGED_RUNS = 5
NEW_NORMAL_SECONDS = DAY
"""Heavy runs become the usual after this long."""
PEAK_DAYS = 15
"""Enough to hold a weekly batch twice."""
MAX_LINKED = 1000
"""Workflows that are searched for circles."""


@dataclass(slots=True)
class Chain:
    """A workflow that can start itself, directly or through others."""

    nodes: tuple[str, ...]
    """Its nodes that lead back to it."""
    members: tuple[str, ...]
    version: str | None = None
    length: float = 0.0
    """Runs in a row that have each started another."""
    longest_ended: float = 0.0
    """The longest such row that came to an end by itself."""
    has_ended: bool = False
    """Some run of it has been seen to start no other."""
    began_at: float = 0.0
    last_at: float = 0.0

    def is_continued_by(self, trace: Trace) -> bool:
        return any(node.name in self.nodes and not node.error_kind for node in trace.nodes)

    def is_ended_by(self, trace: Trace) -> bool:
        return trace.execution.status == "success" and bool(trace.nodes) and not self.is_continued_by(trace)

    def is_going(self, now: float) -> bool:
        usual_gap = (self.last_at - self.began_at) / max(1.0, self.length - 1)
        return self.length > 0 and now - self.last_at < max(60, 5 * usual_gap, 1800 * (self.length < 5))


@dataclass(slots=True)
class Loop:
    """A workflow in which some node can run more than once."""

    node: str
    runs: int = 0
    longest_seconds: float = 0.0
    """Of its recent runs: the figure sinks while runs are shorter."""


@dataclass(slots=True)
class TokenUse:
    model: str = ""
    runs: int = 0
    usual: float = 0.0
    """The mean tokens of a run."""
    largest: float = 0.0
    latest: list[tuple[int, int, bool]] = field(default_factory=list)
    """Of the last few runs: the execution's id, its tokens, and whether that was far above the usual."""
    heavy_since: float | None = None
    first_at: float = 0.0
    last_at: float = 0.0
    hour: int = 0
    hour_tokens: float = 0.0
    hour_before_tokens: float = 0.0
    peaks: dict[int, float] = field(default_factory=dict)
    """By day, the most tokens in one hour. It leaves out this hour and the one before."""


@dataclass(slots=True)
class Runaways:
    """Each by workflow id."""

    chains: dict[str, Chain] = field(default_factory=dict)
    loops: dict[str, Loop] = field(default_factory=dict)
    tokens: dict[str, TokenUse] = field(default_factory=dict)

    def note(self, sample: Sample) -> None:
        match reading := sample.reading:
            case WorkflowsReading() if reading.workflows:
                self._note_workflows(reading.workflows)
            case BackfillReading():
                for past in reading.workflows:
                    if chain := self.chains.get(past.workflow_id):
                        chain.has_ended |= any(map(chain.is_ended_by, past.traces))
                    known = past.workflow_id in self.loops or past.workflow_id in self.tokens
                    for trace in () if known else past.traces:
                        self._note_loop(trace)
                        self._note_tokens(trace, sample.at, weight=0)
            case PayloadsReading():
                for trace in reading.traces:
                    if trace.execution.mode != "manual":
                        weight = reading.weights.get(trace.execution.workflow_id, 1.0)
                        self._note_chain(trace, sample.at, weight)
                        self._note_loop(trace)
                        self._note_tokens(trace, sample.at, weight)

    def _note_workflows(self, workflows: Iterable[Workflow]) -> None:
        by_id = {workflow.id: workflow for workflow in workflows}
        self.loops = {id: loop for id, loop in self.loops.items() if id in by_id}
        self.tokens = {id: use for id, use in self.tokens.items() if id in by_id}
        known, self.chains = self.chains, _chains_among(by_id)
        for id, chain in self.chains.items():
            if id in known and (known[id].version, known[id].members) == (chain.version, chain.members):
                self.chains[id] = known[id]
        # Definitions are read a few at a time after a start.
        self.chains |= {id: it for id, it in known.items() if id in by_id and by_id[id].steps is None}

    def _note_chain(self, trace: Trace, at: float, weight: float) -> None:
        chain = self.chains.get(trace.execution.workflow_id)
        if chain is None or not trace.nodes:
            return
        if not chain.is_going(at):
            chain.length, chain.began_at = 0.0, at
        if chain.is_continued_by(trace):
            chain.length, chain.last_at = chain.length + weight, at
        elif chain.is_ended_by(trace):
            chain.longest_ended, chain.length = max(chain.longest_ended, chain.length), 0.0
            chain.has_ended = True

    def _note_loop(self, trace: Trace) -> None:
        run = trace.execution
        if run.status != "success" or run.run_seconds is None:
            return
        if run.workflow_id not in self.loops:
            # An agent calls its model and tools many times too, but it has a limit of its own.
            repeated = [n for n in trace.nodes if (n.runs > 1 or n.in_loop) and "langchain" not in n.type]
            if not repeated or any(node.type.endswith(".agent") and node.runs == 1 for node in trace.nodes):
                return
            self.loops[run.workflow_id] = Loop(max(repeated, key=lambda node: node.seconds).name)
        loop = self.loops[run.workflow_id]
        loop.runs += 1
        loop.longest_seconds = round(max(run.run_seconds, loop.longest_seconds * (1 - 1 / USUAL_RUNS)), 3)

    def _note_tokens(self, trace: Trace, at: float, weight: float) -> None:
        """A run from before the start has no weight in the hours, and is taken as usual."""
        tokens = sum(node.input_tokens + node.output_tokens for node in trace.nodes)
        if not tokens:
            return
        use = self.tokens.setdefault(trace.execution.workflow_id, TokenUse(first_at=at))
        use.model = max(trace.nodes, key=lambda node: node.input_tokens + node.output_tokens).model or ""
        _add_to_hour(use, at, tokens * weight)
        if use.heavy_since is not None and at - use.heavy_since > NEW_NORMAL_SECONDS:
            use.runs, use.largest, use.latest = 0, 0.0, []
        is_judged = weight > 0 and use.runs >= FEWEST_TOKEN_RUNS
        heavy = is_judged and tokens > max(TOKEN_FACTOR * use.usual, use.largest)
        use.latest = [*use.latest, (trace.execution.id, tokens, heavy)][-JUDGED_RUNS:]
        use.last_at = at
        use.heavy_since = (use.heavy_since or at) if any(heavy for *_, heavy in use.latest) else None
        if not heavy:
            use.runs += 1
            use.usual = round(use.usual + (tokens - use.usual) / min(use.runs, USUAL_RUNS), 1)
            use.largest = round(max(tokens, use.largest * (1 - 1 / USUAL_RUNS)), 1)


def _add_to_hour(use: TokenUse, at: float, tokens: float) -> None:
    hour = int(at // HOUR)
    if hour != use.hour:
        follows = hour == use.hour + 1
        day = use.hour // 24
        settled = use.hour_before_tokens if follows else max(use.hour_before_tokens, use.hour_tokens)
        use.peaks[day] = max(use.peaks.get(day, 0.0), settled)
        use.peaks = {kept: use.peaks[kept] for kept in sorted(use.peaks)[-PEAK_DAYS:] if use.peaks[kept]}
        use.hour, use.hour_before_tokens, use.hour_tokens = hour, use.hour_tokens if follows else 0.0, 0.0
    use.hour_tokens = round(use.hour_tokens + tokens)


def _chains_among(workflows: dict[str, Workflow]) -> dict[str, Chain]:
    links = {
        id: targets
        for id, workflow in workflows.items()
        if (targets := {step.target_workflow_id for step in workflow.steps or ()} - {None})
    }
    reach = {id: _reached_from(id, links) for id in list(links)[:MAX_LINKED]}
    chains = {}
    for id, reached in reach.items():
        if members := tuple(sorted(other for other in reached if id in reach.get(other, ()))):
            steps = workflows[id].steps or ()
            nodes = tuple(step.name for step in steps if step.target_workflow_id in members)
            chains[id] = Chain(nodes, members, workflows[id].version)
    return chains


def _reached_from(start: str, links: dict[str, set[str | None]]) -> set[str]:
    reached: set[str] = set()
    ahead = [start]
    while ahead:
        new = [id for id in links.get(ahead.pop(), ()) if id is not None and id not in reached]
        reached.update(new)
        ahead += new
    return reached
