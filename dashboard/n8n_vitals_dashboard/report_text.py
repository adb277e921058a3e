"""The report as Markdown, for an incident channel."""

import re
from collections.abc import Iterable, Iterator

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.history import Incident
from n8n_vitals.model.report import Experiment, Finding, Report
from n8n_vitals.model.units import counted, duration, rate
from n8n_vitals.outputs.markdown import plain
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard import words

_STATES = {
    "ok": ("is healthy", "was healthy"),
    "warning": ("is in a warning state", "was in a warning state"),
    "critical": ("is critical", "was critical"),
    "unknown": ("is in an unknown state", "was in an unknown state"),
    "silenced": ("has a silenced incident", "had a silenced incident"),
}


def markdown(report: Report, *, is_past: bool = False, mute: Mute | None = None, name: str = "") -> str:
    """`mute` is the one that silences the incident, if only silenced trouble is left."""
    lead, state = words.subject(report), _STATES[words.state(report)]
    summary, who = (lead or report).summary, plain(name) or "n8n"
    if is_past:
        opening = [f"**At {iso(report.sampled_at)}, {who} {state[1]}.** {_quoted(summary)}"]
    else:
        opening = [
            f"**{who} {state[0]}:** {plain(summary)}",
            f"{words.where(report)}. As of {iso(report.sampled_at)}.",
        ]
    if lead and lead.muted is not None:
        until = f" until {iso(mute.until)}" if mute and mute.until else ""
        opening.append(f"It {'was' if is_past else 'is'} silenced{until}. Reason: {plain(lead.muted)}")
    return _joined([*opening, *_details(report, lead, report.experiments, is_past=is_past)])


def incident_markdown(incident: Incident, report: Report, finding: Finding) -> str:
    """`report` is the one from the incident's worst moment, and `finding` is the incident's own in it."""
    title, began = FINDING_TITLES.get(finding.id, finding.id), f"It began at {iso(incident.started_at)}"
    if incident.ended_at is None:
        opening = f"**Open incident: {title}.** {began}."
    else:
        lasted = duration(incident.ended_at - incident.started_at)
        opening = (
            f"**Ended incident: {title}.** {began} and ended at {iso(incident.ended_at)}, after {lasted}."
        )
    worst = f"It was at its worst at {iso(report.sampled_at)}. {_quoted(finding.summary)}"
    details = _details(report, finding, incident.experiments, is_past=incident.ended_at is not None)
    return _joined([opening, worst, *details])


def _quoted(summary: str) -> str:
    """A stored sentence is in the present tense of its own time."""
    return f"The report then said: “{plain(summary)}”"


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(blocks) + "\n"


def _details(
    report: Report, lead: Finding | None, experiments: Iterable[Experiment], *, is_past: bool
) -> list[str]:
    then = " at that time" if is_past else ""
    others = (_headline(other) for other in report.findings if other is not lead)
    return [
        *(f"As a result: {plain(item.summary)}" for item in (lead.consequences if lead else ())),
        *_list(f"Queue{then}", _queues(report)),
        *_list("What each change did", (f"{it.change} at {iso(it.at)}. {it.result}" for it in experiments)),
        *(
            _finding(lead, is_past)
            if lead
            else _list(f"Limits{then}", (room.text for room in report.headroom))
        ),
        *_list(f"Also open{then}", others),
        *_list(
            "Could not be read",
            (
                f"{words.SOURCES.get(name, name)}: {state.error}"
                for name, state in report.sources.items()
                if not state.up and state.error
            ),
        ),
    ]


def _list(title: str, items: Iterable[str]) -> list[str]:
    lines = [f"- {plain(item)}" for item in items]
    return ["\n".join([f"**{title}**", *lines])] if lines else []


def _queues(report: Report) -> Iterator[str]:
    for flow in report.flows:
        parts = [f"{counted(flow.waiting, 'job')} waiting"]
        if flow.waiting and flow.oldest_wait_seconds is not None:
            parts.append(f"the oldest for {duration(flow.oldest_wait_seconds)}")
        if flow.arrivals_per_second is not None and flow.departures_per_second is not None:
            parts.append(
                f"{rate(flow.arrivals_per_second)} arriving, {rate(flow.departures_per_second)} leaving"
            )
        if flow.slots:
            parts.append(f"{flow.active} of {flow.slots} slots in use")
        yield f"{flow.queue}: {', '.join(parts)}"


def _headline(finding: Finding) -> str:
    sentences = [f"{'muted' if finding.muted is not None else finding.severity}: {finding.summary}"]
    if finding.bottleneck and not finding.recovering:
        sentences.append(words.BOTTLENECKS[finding.bottleneck])
    return ". ".join([*sentences, *(f"As a result: {item.summary}" for item in finding.consequences)])


def _finding(finding: Finding, is_past: bool) -> Iterator[str]:
    evidence, do, avoid = words.PAST_HEADINGS if is_past else words.HEADINGS
    title = f"{evidence} ({finding.confidence} confidence, since {iso(finding.since)})"
    yield from _list(title, (item.text for item in finding.evidence))
    yield from _list(do, finding.do)
    for command in finding.commands:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
        yield f"{fence}\n{command}\n{fence}"
    yield from _list(avoid, finding.avoid)
    yield from _list("To be more certain of this finding", finding.confirm)
