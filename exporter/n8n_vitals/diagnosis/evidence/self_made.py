"""Arrivals that the workflows make themselves, whether or not a URL shows it.

Where both ends of the calls can be read, they are counted. Otherwise their times tell: a run that has
waited in the queue starts at a time that no outside caller knows. So if new executions keep appearing just
while one of its nodes runs, and not just before or after, that node starts them.
"""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.notes import Circle
from n8n_vitals.diagnosis.evidence.own_calls import (
    count_calls,
    feeding_each_other,
    growth_of_chains,
    possible_starts,
    sure_starts,
)
from n8n_vitals.diagnosis.readings.queues import OUTSIDE_THE_QUEUE
from n8n_vitals.model.readings.executions import Execution

SECONDS = 100.0
COUNTED_SECONDS = (12.0, 35.0, SECONDS)
WAITED_SECONDS = 0.3
SLACK_SECONDS = 0.03
END_SECONDS = 0.15
"""Where the nodes' times are not known, the end of a run stands for its last call."""
FEWEST_SPANS = 6
SURE_ERRORS, SUSPECT_ERRORS = 5.0, 2.5
LEAST_GROWTH = 0.7
BALANCE = 0.2
"""Unmarked calls raise a doubt only if about as many arrive as are made. In an overload they need not."""


class _Link(NamedTuple):
    target: str
    node: str | None
    growth: float
    errors: float


class _Known(NamedTuple):
    """The executions that were seen, oldest first. Of a long queue only the ends are read."""

    stamps: list[float]
    ids: list[int]

    def is_whole(self, start: float, end: float) -> bool:
        first, last = bisect(self.stamps, start) - 1, bisect(self.stamps, end)
        return (
            first >= 0
            and last < len(self.ids)
            and self.ids[last] - self.ids[first] <= 1.2 * (last - first) + 1
        )


def find_circle(view: BaselineView, backlog: Backlog, known: Circle | None) -> Circle | None:
    """Once the calls overlap, their times show nothing. So a known circle lasts while it fills the queue."""
    if not backlog.queue.waiting:
        return None
    holders = [key for key, share in backlog.holders.items() if share >= 0.05][:5]
    circles = filter(None, (*_counted_circles(view, holders), _timed_circle(view, holders)))
    endless = (circle for circle in circles if _runs_away(view, backlog, circle))
    found = max(endless, key=lambda circle: min(circle.errors, SURE_ERRORS), default=None)
    is_sure = found is not None and found.errors >= SURE_ERRORS
    return known if known and not is_sure and _lasts(view, backlog, known) else found


def _runs_away(view: BaselineView, backlog: Backlog, circle: Circle) -> bool:
    """Chains that end, as those through the pages of a list do, are work that more workers can finish."""
    growth = growth_of_chains(view, SECONDS, circle.nodes)
    return growth is None or growth.mean > 1 or (growth.mean == 1 and _share(backlog, circle) >= 0.5)


def _lasts(view: BaselineView, backlog: Backlog, known: Circle) -> bool:
    # A doubt is dropped as soon as the counts no longer show it, but not because there is too much to count.
    if known.errors < SURE_ERRORS and view.executions and not view.executions.open_counts_capped:
        return False
    if (growth := growth_of_chains(view, SECONDS, known.nodes)) and growth.most < 1:
        return False
    holds = _share(backlog, known) >= 0.3 or not backlog.holders
    return holds and view.edited.keys().isdisjoint(known.nodes) and not backlog.is_draining


def _share(backlog: Backlog, circle: Circle) -> float:
    return sum(backlog.holders.get(key, 0.0) for key in circle.nodes)


def _counted_circles(view: BaselineView, holders: list[str]) -> Iterator[Circle]:
    """Short stretches come first, since the calm runs before a circle water it down."""
    if not any(trace.called_by_n8n for trace in view.traces_within(SECONDS)):
        return
    for starts, seconds in product((sure_starts, possible_starts), COUNTED_SECONDS):
        members = feeding_each_other(count_calls(view, seconds, starts), holders, LEAST_GROWTH)
        if not members:
            continue
        nodes = {key: calls.node for key, calls in members.items()}
        growth = math.prod(calls.started / calls.finished for calls in members.values())
        if starts is sure_starts:
            runs = min(calls.runs_read for calls in members.values())
            yield Circle(nodes, growth, SURE_ERRORS * runs / FEWEST_SPANS, is_counted=True)
        elif all(math.isclose(it.started, it.received, rel_tol=BALANCE) for it in members.values()):
            yield Circle(nodes, growth, SUSPECT_ERRORS, is_counted=True)


def _timed_circle(view: BaselineView, holders: list[str]) -> Circle | None:
    if not holders:
        return None
    rows = sorted((run.created_stamp, run.id, run) for run in view.rows.values() if run.created_stamp)
    known = _Known([stamp for stamp, *_ in rows], [execution_id for _, execution_id, _ in rows])
    created = {
        key: [stamp for stamp, _, run in rows if run.workflow_id == key and run.mode not in OUTSIDE_THE_QUEUE]
        for key in holders
        # A caller who waits for the answer sends the next call when a run ends.
        if not (key in view.workflows and view.workflows[key].caller_waits)
    }
    links: dict[str, _Link] = {}
    for (source, node), spans in _calls(view, set(created), holders[0]).items():
        for target, stamps in created.items():
            each, errors = _started_by(spans, stamps, known)
            if errors > (links[source].errors if source in links else SUSPECT_ERRORS):
                links[source] = _Link(target, node, each, errors)
    for first in links:
        members = [first]
        while (following := links[members[-1]].target) in links and following not in members:
            members.append(following)
        growth = math.prod(links[member].growth for member in members)
        if following == first and growth >= LEAST_GROWTH:
            return Circle({m: links[m].node for m in members}, growth, min(links[m].errors for m in members))
    return None


def _calls(
    view: BaselineView, workflow_ids: set[str], busiest: str
) -> dict[tuple[str, str | None], list[tuple[float, float]]]:
    """By workflow and node: when each call began and ended."""
    spans: defaultdict[tuple[str, str | None], list[tuple[float, float]]] = defaultdict(list)
    traces = {trace.execution.id: trace for trace in view.traces_within(SECONDS) if trace.nodes}
    for run in _waited(view, workflow_ids):
        start, stop = run.started_stamp or 0.0, run.stopped_stamp or 0.0
        if trace := traces.get(run.id):
            start += trace.startup_seconds or 0.0
            # What no node accounts for may lie before any of them.
            slack = SLACK_SECONDS + max(0.0, stop - start - sum(node.seconds for node in trace.nodes))
            for node in trace.nodes:
                if node.kind == "call":
                    spans[run.workflow_id, node.name].append(
                        (start - SLACK_SECONDS, min(stop, start + node.seconds + slack))
                    )
                start += node.seconds
        elif not view.baselines.of(run.workflow_id).has_traces:
            spans[run.workflow_id, None].append((stop - END_SECONDS, stop))
    if busiest in workflow_ids and not view.baselines.of(busiest).has_rows:
        # n8n 1.x keeps no row of an unsaved run. But a job that has waited starts just after another ends.
        starts = (r.started_stamp for r in view.rows.values() if (r.wait_seconds or 0.0) > WAITED_SECONDS)
        spans[busiest, None] = [(start - 3 * END_SECONDS, start) for start in starts if start]
    return spans


def _waited(view: BaselineView, workflow_ids: set[str]) -> Iterator[Execution]:
    for run in view.rows.values():
        if run.workflow_id in workflow_ids and run.run_seconds and (run.wait_seconds or 0.0) > WAITED_SECONDS:
            yield run


def _started_by(calls: list[tuple[float, float]], created: list[float], known: _Known) -> tuple[float, float]:
    """How many more executions appear during a call than around it, and how sure that is."""
    spans: list[tuple[float, float, int]] = []
    for start, end in sorted(calls):
        first, last, count = spans.pop() if spans and start <= spans[-1][1] else (start, end, 0)
        spans.append((first, max(last, end), count + 1))
    found, seconds, counts, hits = [0, 0, 0], [0.0, 0.0, 0.0], [], 0
    for index, (start, end, count) in enumerate(spans):
        around = max(0.5, end - start)
        earliest = max(start - around, spans[index - 1][1] if index else 0.0)
        latest = min(end + around, spans[index + 1][0] if index + 1 < len(spans) else math.inf)
        if known.is_whole(earliest, latest):
            for part, (since, until) in enumerate(pairwise((earliest, start, end, latest))):
                appeared = bisect(created, until) - bisect(created, since)
                found[part], seconds[part] = found[part] + appeared, seconds[part] + until - since
                hits += part == 1 and appeared > 0
            counts.append(count)
    # A burst from outside may fall into a few of them.
    if len(counts) < FEWEST_SPANS or hits < 0.6 * len(counts) or min(seconds) <= 0:
        return 0.0, 0.0
    expected = seconds[1] * max(found[0] / seconds[0], found[2] / seconds[2])
    chance = math.sqrt(1 + seconds[1] / (seconds[0] + seconds[2]))
    return (found[1] - expected) / sum(counts), 2 * (math.sqrt(found[1]) - math.sqrt(expected + 0.5)) / chance
