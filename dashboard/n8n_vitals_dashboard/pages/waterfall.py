"""Where one run's time went, part by part against the usual, and the sentence that says so."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from n8n_vitals.model.readings.executions import RUNNER_TYPES, NodeTrace, Trace
from n8n_vitals.model.timeline import NodeTimeline, RelatedRun, Timeline
from n8n_vitals.model.units import counted, duration, number
from n8n_vitals.model.usual import Usual

SLOW_FACTOR = 1.5
SLOW_SECONDS = 0.2
"""A run or a part is slower than usual when it passes both."""
MAX_ROWS = 150
MAX_BARS = 60
"""In a row. A node that ran more often has neighbouring runs drawn as one."""

PartKind = Literal["queue", "startup", "node", "retries", "runner", "running", "pause", "between"]
Span = tuple[float, float]

_LABELS: dict[PartKind, tuple[str, str, str]] = {
    "queue": ("Waiting to start", "waiting to start", "waits for a free slot, or for n8n to load it"),
    "startup": ("Starting up", "between the start of the run and its first node", "n8n prepares the run"),
    "retries": ("Pauses between retries of “{}”", "in pauses between retries of “{}”", "waits to try again"),
    "runner": ("Waiting for a task runner in “{}”", "waiting for a task runner in “{}”", "no runner took it"),
    "running": ("Running", "running", "runs its nodes"),
    "pause": ("Paused", "paused, waiting for a time or an event", "waits for a time or an event"),
    "between": ("Outside any node", "outside any node", "n8n's own work, such as saving the run"),
}
"""As a row's name, as it follows `was spent`, and what happens in it."""

_NODE_WORK = {
    "compute": "processes data",
    "sleep": "waits",
    "subworkflow": "runs a sub-workflow",
    "trigger": "starts the run",
}


@dataclass(frozen=True, slots=True)
class Part:
    kind: PartKind
    name: str
    seconds: float
    """For a node that has a model or tools, without their time. Nor with its pauses between retries."""
    spans: tuple[Span, ...] = ()
    """Each as the seconds after the run was created, and its length."""
    usual_seconds: float | None = None
    node: NodeTrace | None = None
    usual_runs: float | None = None
    usual_items: float | None = None
    used_by: str | None = None
    sub_runs: tuple[RelatedRun, ...] = ()
    sub_run_count: int = 0
    of_node: str = ""
    """Whose pauses, or whose wait for a task runner, it is."""
    is_slow: bool = False

    @property
    def extra_seconds(self) -> float:
        return self.seconds - (self.usual_seconds or 0.0)

    @property
    def what(self) -> str:
        if self.node is None:
            return _LABELS[self.kind][2]
        if self.node.type in RUNNER_TYPES:
            return "runs code, with any wait for a task runner"
        return _NODE_WORK.get(self.node.kind) or f"calls {self.node.host or 'a service'}"


@dataclass(frozen=True, slots=True)
class Waterfall:
    parts: tuple[Part, ...]
    seconds: float
    """From its creation to its end, or to now."""
    usual_seconds: float | None
    compared_runs: int
    """That the usual rests on, or 0 where that is not known."""
    summary: str
    has_starts: bool
    """False for a stored summary, whose nodes are drawn one after another."""

    def shows_only_last_step(self, part: Part) -> bool:
        """Of a newer agent, n8n records one run, which starts after the earlier calls of its model."""
        starts = [it.spans[0][0] for it in self.parts if it.used_by == part.name and it.spans]
        return len(part.spans) == 1 and any(start < part.spans[0][0] for start in starts)


def _is_slow(seconds: float, usual: float) -> bool:
    return seconds >= max(usual * SLOW_FACTOR, usual + SLOW_SECONDS)


def waterfall(timeline: Timeline, usual: Usual, now_stamp: float) -> Waterfall:
    seconds, parts = parts_of(timeline, now_stamp)
    # The diagnosis learns no length for runs that pause.
    whole = None if timeline.execution.resumed else usual.seconds
    extra = seconds - whole if whole is not None and _is_slow(seconds, whole) else None
    parts = [_with_usual(part, usual, extra) for part in parts]
    summary = _summary(timeline, parts, seconds, whole)
    return Waterfall(
        _worth_showing(parts, seconds), seconds, whole, usual.learned_runs, summary, bool(timeline.nodes)
    )


def _with_usual(part: Part, usual: Usual, extra_seconds: float | None) -> Part:
    """A part that has no usual length is slow if it holds much of a slow run's extra time."""
    if part.node and (node := usual.node(part.name)):
        part = replace(part, usual_seconds=node.seconds, usual_runs=node.runs, usual_items=node.items)
    elif part.kind == "running":
        part = replace(part, usual_seconds=usual.seconds)
    if part.usual_seconds is not None:
        return replace(part, is_slow=_is_slow(part.seconds, part.usual_seconds))
    return replace(part, is_slow=extra_seconds is not None and part.seconds >= 0.2 * extra_seconds)


def parts_of(timeline: Timeline, now_stamp: float) -> tuple[float, list[Part]]:
    """The whole, and its parts. They add up to it, unless nodes ran side by side."""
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
        *(piece for part in nodes for piece in _without_waits(part)),
        Part(kind, _LABELS[kind][0], rest, idle),
    ]


def _without_waits(part: Part) -> Iterator[Part]:
    """A node's own work, and then the waits that n8n counts in its time."""

    def wait(kind: PartKind, seconds: float, spans: tuple[Span, ...] = ()) -> Part:
        return Part(kind, _LABELS[kind][0].format(part.name), seconds, spans, of_node=part.name)

    paused = min(part.seconds, part.node.retry_pause_seconds) if part.node else 0.0
    if part.node and part.node.error_kind == "runner_wait":
        yield replace(part, seconds=0.0, spans=((sum(part.spans[-1]), 0.0),))
        yield wait("runner", part.seconds - paused, part.spans)
    else:
        yield replace(part, seconds=part.seconds - paused)
    if paused:
        yield wait("retries", paused)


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
    is_timed, failure = bool(parts and seconds), _failure(timeline)
    if failure:
        text = f"This run {failure}{f' after {took}' * is_timed}{_culprit(timeline)}."
        if not is_timed or usual is None or not _is_slow(seconds, usual):
            return text + usually
        return f"{text} That is {duration(seconds - usual)} more than usual{_extra(parts, seconds - usual)}."
    if not is_timed:
        return "n8n recorded no times for this run."
    if usual is None:
        longest = max(parts, key=lambda part: part.seconds)
        return f"This run took {took}, and {duration(longest.seconds)} of that was spent {_where(longest)}."
    if not _is_slow(seconds, usual):
        return f"This run was not slow: it took {took}, and the usual is {duration(usual)}."
    extra = seconds - usual
    return f"This run took {took}, which is {duration(extra)} more than usual{_extra(parts, extra)}."


def _failure(timeline: Timeline) -> str | None:
    run = timeline.execution
    if run.timed_out or (run.status != "success" and timeline.trace.error == "timeout"):
        return "timed out"
    return {"error": "failed", "canceled": "was stopped"}.get(run.status)


def _culprit(timeline: Timeline) -> str:
    return next((f", in the node “{node.name}”" for node in timeline.trace.nodes if node.failed), "")


def _extra(parts: list[Part], extra: float) -> str:
    first, *others = sorted(parts, key=lambda part: -part.extra_seconds)
    if first.extra_seconds >= 0.9 * extra:
        return f", and the extra time was spent {_where(first)}{_why(first)}"
    if first.extra_seconds >= 0.6 * extra:
        return f", and {duration(first.extra_seconds)} of that was spent {_where(first)}{_why(first)}"
    named = [part for part in (first, *others[:1]) if part.extra_seconds >= 0.2 * extra]
    if not named:
        return ", and the extra time was spread over many nodes"
    shares = " and ".join(f"{duration(part.extra_seconds)} {_where(part)}" for part in named)
    return f": it spent an extra {shares}"


def _where(part: Part) -> str:
    if part.node is None:
        return _LABELS[part.kind][1].format(part.of_node)
    if part.node.kind == "subworkflow":
        return f"in the sub-workflow that “{part.name}” runs"
    called = part.node.model or part.node.host
    return f"in the node “{part.name}”" + (f", calling {called}" if called else "")


def _why(part: Part) -> str:
    return next((f" ({reason})" for reason in _reasons(part)), "")


def _reasons(part: Part) -> Iterator[str]:
    if (node := part.node) is None:
        return
    if part.usual_runs and node.runs >= SLOW_FACTOR * part.usual_runs:
        yield f"it ran {counted(node.runs, 'time')}, and usually runs {counted(part.usual_runs, 'time')}"
    if part.usual_items and node.items >= SLOW_FACTOR * part.usual_items:
        yield f"it got {counted(node.items, 'item')}, and usually gets {number(part.usual_items)}"
    if part.usual_seconds is None:
        yield "it is usually quick, or seldom reached"
    if node.type in RUNNER_TYPES:
        yield "that includes any wait for a task runner"
