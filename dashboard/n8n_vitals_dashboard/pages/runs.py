"""What a sample of one workflow's runs shows: where its time goes, how it fails, in what order it ends."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from n8n_vitals.model.readings.executions import Execution, NodeTrace, Trace
from n8n_vitals.model.timeline import Timeline
from n8n_vitals.model.units import duration, percent
from n8n_vitals.outputs.failure_text import ERROR_CATEGORIES
from n8n_vitals_dashboard.charts import Chart, Json, Key, layout, scale, value_axis
from n8n_vitals_dashboard.pages.waterfall import Part, parts_of

CRASHED = "The execution crashed"

FEWEST_RUNS = 5
SMALLEST_SHARE = 0.005
"""Of a part that is no node."""


@dataclass(frozen=True, slots=True)
class PartTime:
    name: str
    node: NodeTrace | None
    """The latest, with its host if any run showed one. None for a part that is no node's own work."""
    what: str
    mean_seconds: float
    """For a run of the workflow, whether or not it had this part."""
    p95_seconds: float
    share: float


def time_by_part(traces: Sequence[Trace]) -> list[PartTime]:
    """Shares of whole runs, from their creation to their end, in the parts of a run's own page."""
    traced = [trace for trace in traces if trace.nodes and trace.execution.status != "crashed"]
    alike = defaultdict[tuple[str, str], list[Part]](list)
    for trace in traced:
        for part in parts_of(Timeline(trace), trace.execution.stopped_stamp or 0)[1]:
            alike[part.kind, part.name].append(part)
    whole, rows = sum(part.seconds for parts in alike.values() for part in parts), []
    for (_, name), parts in alike.items():
        seconds = sorted(part.seconds for part in parts)
        last = next((part for part in reversed(parts) if part.node and part.node.host), parts[-1])
        if last.node or sum(seconds) > SMALLEST_SHARE * whole:
            mean, p95 = sum(seconds) / len(traced), seconds[round(0.95 * (len(parts) - 1))]
            rows.append(
                PartTime(name, last.node, last.what, mean, p95, sum(seconds) / whole if whole else 0.0)
            )
    return sorted(rows, key=lambda row: -row.mean_seconds)


@dataclass(frozen=True, slots=True)
class Error:
    what: str
    node: str | None = None
    host: str | None = None
    went_on: bool = False
    """The workflow continued past it, so n8n counts the run as a success."""


def errors(traces: Sequence[Trace], executions: Sequence[Execution] = ()) -> list[tuple[Error, int]]:
    """A run that crashed has stored no error, so it is known only by its status."""
    runs = {run.id: run for run in (*(trace.execution for trace in traces), *executions)}
    explained = {trace.execution.id for trace in traces if trace.error}
    counts = Counter(
        Error(CRASHED) for run in runs.values() if run.status == "crashed" and run.id not in explained
    )
    for trace in traces:
        category = ERROR_CATEGORIES.get(trace.error or "node", ERROR_CATEGORIES["other"])
        found = [
            Error(_code(node.code) if node.code else category, node.name, node.host, not node.failed)
            for node in trace.nodes
            if node.code or node.failed
        ]
        if trace.error and all(error.went_on for error in found):
            found.append(Error(category))
        counts.update(found)
    return counts.most_common()


def _code(code: str) -> str:
    return f"HTTP {code}" if code.isdigit() and len(code) == 3 else code


def overtaking(executions: Sequence[Execution]) -> tuple[int, int]:
    """How many runs ended while one that was created before them had not, and of how many.

    Runs that paused on a Wait node are left out: they are overtaken by design.
    """
    ends = [
        run.stopped_stamp
        for run in sorted(executions, key=lambda run: run.id)
        if run.stopped_stamp and not run.resumed
    ]
    latest, overtook = -math.inf, 0
    for end in ends:
        overtook += end < latest
        latest = max(latest, end)
    return overtook, len(ends)


def _points(traces: Sequence[Trace], failed: bool) -> list[tuple[float, float]]:
    return [
        (trace.concurrency, seconds)
        for trace in traces
        if trace.concurrency
        and (seconds := trace.execution.run_seconds) is not None
        and (trace.execution.status != "success") == failed
    ]


def trend(traces: Sequence[Trace]) -> str:
    """Runs that overlap few others, against those that overlap many.

    It gives no advice: a slow run also makes more of them overlap.
    """
    runs = [(x, seconds, failed) for failed in (False, True) for x, seconds in _points(traces, failed)]
    if not runs:
        return ""
    middle = math.sqrt(min(runs)[0] * max(runs)[0])
    few, many = [run for run in runs if run[0] <= middle], [run for run in runs if run[0] > middle]
    if min(len(few), len(many)) < FEWEST_RUNS or max(runs)[0] < 2 * min(runs)[0]:
        return "The number of simultaneous runs has not varied enough to show a trend."
    (low, quick, rare), (high, slow, often) = (map(fmean, zip(*group, strict=True)) for group in (few, many))
    text = (
        f"A run takes {duration(quick)} with {low:.0f} running at once, and {duration(slow)} with {high:.0f}."
    )
    if often - rare >= 0.1:
        text += f" Failures rise from {percent(rare)} to {percent(often)}."
    if slow >= 1.5 * quick:
        text += " Either the runs compete for something, or they overlap because something made them slow."
    return text


def duration_chart(traces: Sequence[Trace]) -> Chart:
    id, title = "concurrency", "Are runs slower when more of them run at once?"
    groups = [
        (Key("Succeeded", "blue", "circle"), _points(traces, failed=False)),
        (Key("Failed", "red", "x"), _points(traces, failed=True)),
    ]
    groups = [(key, points) for key, points in groups if points]
    if not groups:
        return Chart(id, title)
    most, longest = (max(point[axis] for _, points in groups for point in points) for axis in (0, 1))
    divisor, suffix = scale("seconds", longest)
    data: list[Json] = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": key.label,
            "x": [round(x, 1) for x, _ in points],
            "y": [round(y / divisor, 3) for _, y in points],
            "marker": {"color": f"var(--{key.colour})", "symbol": key.dash, "size": 7, "opacity": 0.6},
            "hovertemplate": f"%{{y:,.3~r}}{suffix} with %{{x}} at once<extra></extra>",
        }
        for key, points in groups
    ]
    xaxis: Json = {"type": "linear", "range": [0, most * 1.05 + 0.5], "fixedrange": True}
    xaxis |= {"title": {"text": "Runs of this workflow at once", "standoff": 4}} | (
        {"dtick": 1} if most < 8 else {}
    )
    figure = {"data": data, "layout": layout(xaxis, value_axis("seconds", longest), hovermode="closest")}
    return Chart(id, title, "seconds", tuple(key for key, _ in groups), figure, height=230)
