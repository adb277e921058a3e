"""Where one run's time went, part by part against the usual, and the sentence that says so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from n8n_vitals.model.readings.executions import NodeTrace, Trace
from n8n_vitals.model.timeline import NodeTimeline, RelatedRun, Timeline
from n8n_vitals.model.units import counted, duration, number

FEWEST_RUNS = 3
SLOW_FACTOR = 1.5
SLOW_SECONDS = 0.2
"""A run or a part is slower than usual when it passes both."""
MAX_ROWS = 150
MAX_BARS = 60
"""In a row. A node that ran more often has neighbouring runs drawn as one."""

PartKind = Literal["queue", "startup", "node", "running", "pause", "between"]
Span = tuple[float, float]

_LABELS: dict[PartKind, tuple[str, str]] = {
    "queue": ("Waiting to start", "waiting to start"),
    "startup": ("Starting up", "between the start of the run and its first node"),
    "running": ("Running", "running"),
    "pause": ("Paused", "paused, waiting for a time or an event"),
    "between": ("Outside any node", "outside any node"),
}
"""As a row's name, and as it follows `was spent`."""


@dataclass(frozen=True, slots=True)
class Part:
    kind: PartKind
    name: str
    seconds: float
    """For a node that has a model or tools, without their time."""
    spans: tuple[Span, ...] = ()
    """Each as the seconds after the run was created, and its length."""
    usual_seconds: float | None = None
    node: NodeTrace | None = None
    usual_runs: float | None = None
    usual_items: float | None = None
    used_by: str | None = None
    sub_runs: tuple[RelatedRun, ...] = ()
    sub_run_count: int = 0

    @property
    def extra_seconds(self) -> float:
        return self.seconds - (self.usual_seconds or 0.0)

    @property
    def is_slow(self) -> bool:
        return self.usual_seconds is not None and _is_slow(self.seconds, self.usual_seconds)


@dataclass(frozen=True, slots=True)
class Waterfall:
    parts: tuple[Part, ...]
    seconds: float
    """From its creation to its end, or to now."""
    usual_seconds: float | None
    compared_runs: int
    summary: str
    has_starts: bool
    """False for a stored summary, whose nodes are drawn one after another."""

    def shows_only_last_step(self, part: Part) -> bool:
        """Of a newer agent, n8n records one run, which starts after the earlier calls of its model."""
        starts = [it.spans[0][0] for it in self.parts if it.used_by == part.name and it.spans]
        return len(part.spans) == 1 and any(start < part.spans[0][0] for start in starts)


def _is_slow(seconds: float, usual: float) -> bool:
    return seconds >= max(usual * SLOW_FACTOR, usual + SLOW_SECONDS)


def waterfall(timeline: Timeline, others: Sequence[Trace], now_stamp: float) -> Waterfall:
    """`others` are the runs to compare it with. Only those that succeeded count."""
    run = timeline.execution
    others = [it for it in others if it.execution.status == "success" and it.execution.id != run.id]
    others = [it for it in others if it.execution.resumed == run.resumed]
    seconds, parts = _parts(timeline, now_stamp)
    measured = [_parts(Timeline(trace), now_stamp) for trace in others]
    usual = median(whole for whole, _ in measured) if len(measured) >= FEWEST_RUNS else None
    alike = defaultdict[tuple[str, str], list[Part]](list)
    for trace, (_, their_parts) in zip(others, measured, strict=True):
        for part in their_parts:
            alike[part.kind, part.name].append(part)
        if trace.nodes and (ran := trace.execution.run_seconds) is not None:
            alike["running", _LABELS["running"][0]].append(Part("running", "", ran))
    parts = [_with_usual(part, alike[part.kind, part.name]) for part in parts]
    summary = _summary(timeline, parts, seconds, usual)
    return Waterfall(
        _worth_showing(parts, seconds), seconds, usual, len(others), summary, bool(timeline.nodes)
    )


def _with_usual(part: Part, alike: list[Part]) -> Part:
    if len(alike) < FEWEST_RUNS:
        return part
    part = replace(part, usual_seconds=median(it.seconds for it in alike))
    if nodes := [it.node for it in alike if it.node]:
        return replace(
            part, usual_runs=median(n.runs for n in nodes), usual_items=median(n.items for n in nodes)
        )
    return part


def _parts(timeline: Timeline, now_stamp: float) -> tuple[float, list[Part]]:
    """They add up to the whole, unless nodes ran side by side."""
    run, trace = timeline.execution, timeline.trace
    created = min(filter(None, (run.created_stamp, run.started_stamp)), default=now_stamp)
    end = now_stamp if run.status in ("new", "running", "waiting") else run.stopped_stamp or created
    whole = max(0.0, end - created)
    started = min(whole, (run.started_stamp or end) - created)
    # A retry carries the node runs of the failed execution along, from before it was created.
    placed = [_from(node, created, run.mode == "retry") for node in timeline.nodes]
    placed = [node for node in placed if node.spans]
    if run.resumed:
        # n8n 1.x overwrites the start when a run resumes.
        started = min([started, *(max(0.0, node.spans[0][0]) for node in placed)]) if placed else 0.0
    startup = trace.startup_seconds or 0.0
    nodes = _placed_nodes(trace, placed) if timeline.nodes else _summed_nodes(trace, started + startup)

    parts = [_part("queue", 0.0, started)] if run.created_stamp and (placed or not run.resumed) else []
    if not nodes:
        if run.status == "waiting" and run.stopped_stamp:
            paused = max(started, run.stopped_stamp - created)
            return whole, [
                *parts,
                _part("running", started, paused - started),
                _part("pause", paused, whole - paused),
            ]
        return whole, parts + ([_part("running", started, whole - started)] if run.started_stamp else [])
    rest = max(0.0, whole - started - startup - sum(part.seconds for part in nodes))
    kind: PartKind = "pause" if run.resumed else "between"
    idle = _idle(nodes, started + startup, whole)
    return whole, [
        *parts,
        _part("startup", started, startup),
        *nodes,
        Part(kind, _LABELS[kind][0], rest, idle),
    ]


def _part(kind: PartKind, start: float, seconds: float) -> Part:
    return Part(kind, _LABELS[kind][0], seconds, ((start, seconds),))


def _from(node: NodeTimeline, created: float, only_later: bool) -> NodeTimeline:
    spans = ((at - created, length) for at, length in node.spans if at >= created or not only_later)
    return replace(node, spans=tuple(spans))


def _placed_nodes(trace: Trace, placed: list[NodeTimeline]) -> list[Part]:
    """In the order in which they started, with models and tools under the node that used them."""
    traced = {node.name: node for node in trace.nodes}
    by_name = {node.name: node for node in placed}

    def place(node: NodeTimeline, depth: int = 0) -> tuple[tuple[float, str], ...]:
        user = by_name.get(node.used_by or "") if depth < 4 else None
        return (*(place(user, depth + 1) if user else ()), (node.spans[0][0], node.name))

    return [
        Part(
            "node",
            node.name,
            traced[node.name].seconds if node.name in traced else sum(length for _, length in node.spans),
            node.spans,
            node=traced.get(node.name) or NodeTrace(node.name, runs=len(node.spans)),
            used_by=node.used_by,
            sub_runs=node.sub_runs,
            sub_run_count=node.sub_run_count,
        )
        for node in sorted(placed, key=place)
    ]


def _summed_nodes(trace: Trace, start: float) -> list[Part]:
    parts = []
    for node in trace.nodes:
        parts.append(Part("node", node.name, node.seconds, ((start, node.seconds),), node=node))
        start += node.seconds
    return parts


def _idle(nodes: list[Part], start: float, end: float) -> tuple[Span, ...]:
    gaps = []
    for at, length in sorted([(end, 0.0), *(span for part in nodes for span in part.spans)]):
        if at - start > end / 200:
            gaps.append((start, at - start))
        start = max(start, at + length)
    return tuple(gaps)


def _worth_showing(parts: list[Part], whole: float) -> tuple[Part, ...]:
    parts = [it for it in parts if it.kind not in ("startup", "between") or it.seconds > 0.02 * whole]
    ranked = sorted(parts, key=lambda it: (not (it.node and it.node.error_kind), -it.seconds))
    kept = set(map(id, ranked[:MAX_ROWS]))
    return tuple(replace(part, spans=_merged(part.spans, whole)) for part in parts if id(part) in kept)


def _merged(spans: tuple[Span, ...], whole: float) -> tuple[Span, ...]:
    if len(spans) <= MAX_BARS:
        return spans
    merged = [spans[0]]
    for at, length in spans[1:]:
        if at - sum(merged[-1]) < whole / MAX_BARS:
            merged[-1] = merged[-1][0], max(merged[-1][1], at + length - merged[-1][0])
        else:
            merged.append((at, length))
    return tuple(merged)


def _summary(timeline: Timeline, parts: list[Part], seconds: float, usual: float | None) -> str:
    run, took = timeline.execution, duration(seconds)
    usually = "" if usual is None else f" A whole run usually takes {duration(usual)}."
    if run.status == "new":
        return f"This run has waited {took} and has not started yet.{usually}"
    if run.status in ("running", "waiting"):
        state = "running" if run.status == "running" else "paused"
        return f"This run was created {took} ago and is still {state}.{usually}"
    if run.status == "crashed":
        return f"This run crashed. n8n noticed {took} after creating it, so its real length is unknown."
    if not parts or not seconds:
        return "n8n recorded no times for this run."
    if usual is None:
        longest = max(parts, key=lambda part: part.seconds)
        return f"This run took {took}, and {duration(longest.seconds)} of that was spent {_where(longest)}."
    if not _is_slow(seconds, usual):
        if run.status != "success":
            return f"This run was not slow: it ended after {took}.{usually}"
        return f"This run was not slow: it took {took}, and the usual is {duration(usual)}."
    extra = seconds - usual
    first, *others = sorted(parts, key=lambda part: -part.extra_seconds)
    text = f"This run took {took}, which is {duration(extra)} more than usual"
    if first.extra_seconds >= 0.9 * extra:
        return f"{text}, and the extra time was spent {_where(first)}{_why(first)}."
    if first.extra_seconds >= 0.6 * extra:
        return f"{text}, and {duration(first.extra_seconds)} of that was spent {_where(first)}{_why(first)}."
    named = [part for part in (first, *others[:1]) if part.extra_seconds >= 0.2 * extra]
    if not named:
        return f"{text}, and the extra time was spread over many nodes."
    shares = " and ".join(f"{duration(part.extra_seconds)} {_where(part)}" for part in named)
    return f"{text}: it spent an extra {shares}."


def _where(part: Part) -> str:
    if part.node is None:
        return _LABELS[part.kind][1]
    if part.node.kind == "subworkflow":
        return f"in the sub-workflow that “{part.name}” runs"
    called = part.node.model or part.node.host
    return f"in the node “{part.name}”" + (f", calling {called}" if called else "")


def _why(part: Part) -> str:
    return next((f" ({reason})" for reason in _reasons(part)), "")


def _reasons(part: Part) -> Iterator[str]:
    if (node := part.node) is None:
        return
    if node.retry_pause_seconds >= 0.2 * part.extra_seconds:
        yield f"it paused {duration(node.retry_pause_seconds)} between retries"
    if part.usual_runs and node.runs >= SLOW_FACTOR * part.usual_runs:
        yield f"it ran {counted(node.runs, 'time')}, and usually runs {counted(part.usual_runs, 'time')}"
    if part.usual_items and node.items >= SLOW_FACTOR * part.usual_items:
        yield f"it got {counted(node.items, 'item')}, and usually gets {number(part.usual_items)}"
    if part.usual_seconds is None:
        yield "the runs that it is compared with seldom reached this node"
