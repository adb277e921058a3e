"""The report as Markdown, for an incident channel."""

import re
from collections.abc import Iterable, Iterator

from n8n_vitals.model.report import Finding, Report
from n8n_vitals.model.units import counted, duration, rate
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard import words

# An underscore inside a word is no emphasis, and is left alone so that settings' names can still be pasted.
_MARKUP = re.compile(r"[\\`*\[\]<>&~|$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=\bwww)\.|^[#+=-]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_MENTION = re.compile(r"(?<!\w)@")


def plain(text: str) -> str:
    """One line that renders as the text itself, links nowhere and mentions nobody."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
    return _MENTION.sub("@\N{WORD JOINER}", _LIST_NUMBER.sub(r"\1\\\2", escaped))


def markdown(report: Report) -> str:
    lead = words.leading(report)
    blocks = [
        f"**n8n is {words.STATUSES[report.status].lower()}:** {plain(report.summary)}"
        if report.status in ("ok", "critical")
        else f"**n8n status {report.status}:** {plain(report.summary)}",
        f"{words.where(report)}. As of {iso(report.sampled_at)}.",
        *_list("Queue", _queues(report)),
        *(_finding(lead) if lead else _list("Headroom", (room.text for room in report.headroom))),
        *_list("Also open", (_headline(other) for other in report.findings if other is not lead)),
        *_list(
            "Could not be read",
            (
                f"{words.SOURCES.get(name, name)}: {state.error}"
                for name, state in report.sources.items()
                if not state.up and state.error
            ),
        ),
    ]
    return "\n\n".join(blocks) + "\n"


def _list(title: str, items: Iterable[str]) -> list[str]:
    lines = [f"- {plain(item)}" for item in items]
    return ["\n".join([f"**{title}**", *lines])] if lines else []


def _queues(report: Report) -> Iterator[str]:
    for flow in report.flows:
        parts = [f"{counted(flow.waiting, 'job')} waiting"]
        if flow.waiting and flow.oldest_wait_seconds is not None:
            parts.append(f"the oldest for {duration(flow.oldest_wait_seconds)}")
        if flow.arrivals_per_second is not None and flow.departures_per_second is not None:
            parts.append(f"{rate(flow.arrivals_per_second)} in, {rate(flow.departures_per_second)} out")
        if flow.slots:
            parts.append(f"{flow.active} of {flow.slots} slots in use")
        yield f"{flow.queue}: {', '.join(parts)}"


def _headline(finding: Finding) -> str:
    return f"{'muted' if finding.muted is not None else finding.severity}: {finding.summary}"


def _finding(finding: Finding) -> Iterator[str]:
    title = f"How we know ({finding.confidence} confidence, since {iso(finding.since)})"
    yield from _list(title, (item.text for item in finding.evidence))
    yield from _list("What to do", finding.do)
    for command in finding.commands:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
        yield f"{fence}\n{command}\n{fence}"
    yield from _list("What not to do", finding.avoid)
    yield from _list("To be sure", finding.confirm)
