"""The report as text for a terminal."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from datetime import datetime

import click

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.report import Experiment, Finding, Flow, Report
from n8n_vitals.model.units import counted, duration, number, rate
from n8n_vitals.outputs.event_log import SOURCE_NAMES, printable
from n8n_vitals.outputs.silenced import silenced_lead
from n8n_vitals.outputs.status import iso

COLOURS = {"critical": "red", "warning": "yellow", "unknown": "magenta", "info": "blue", "ok": "green"}
BOTTLENECKS = {
    "none": "none",
    "self": "n8n's own capacity",
    "downstream": "a downstream service",
    "database": "the database",
    "no_consumer": "nothing takes jobs",
    "unknown": "unknown",
}
LABEL_WIDTH = 13
GRANT = re.compile(" (?=ACL SETUSER |GRANT )")
"""An error may end in a command. Broken across lines, it would be pasted as several."""


def render(report: Report) -> str:
    lead = report.lead or silenced_lead(report)
    if lead and lead.muted is not None:
        lines = [*_field("SILENCED", [lead.summary], COLOURS["unknown"])]
    else:
        lines = [*_field(report.status.upper(), [(lead or report).summary], COLOURS[report.status])]
    if not any(finding.bottleneck for finding in report.findings if finding is not lead):
        lines += _field("Bottleneck", [BOTTLENECKS[report.bottleneck]])
    for finding in sorted(report.findings, key=lambda finding: finding is not lead):
        lines += ["", *_finding(finding, is_lead=finding is lead)]
    if report.experiments:
        lines += ["", *_field("Changes", map(_experiment, report.experiments))]
    lines += ["", *_state(report)]
    return "\n".join(lines) + "\n"


def _field(
    label: str, texts: Iterable[str], colour: str | None = None, *, wrap: bool = True
) -> Iterator[str]:
    width = max(40, min(shutil.get_terminal_size().columns, 110) - LABEL_WIDTH)
    for text in map(printable, texts):
        prose, *command = GRANT.split(text, maxsplit=1)
        wrapped = textwrap.wrap(
            prose, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        for line in [*wrapped, *command] if wrap else [text]:
            yield click.style(label.ljust(LABEL_WIDTH), fg=colour, bold=True) + line
            label = ""


def _finding(finding: Finding, *, is_lead: bool) -> Iterator[str]:
    heading = f"{FINDING_TITLES.get(finding.id, finding.id)} ({finding.id}, {finding.confidence} confidence)"
    yield from _field(finding.severity.capitalize(), [heading, finding.summary], COLOURS[finding.severity])
    if finding.muted is not None:
        yield from _field("  Muted", [finding.muted or "by VITALS_CONFIG"])
    if finding.bottleneck and not is_lead:
        yield from _field("  Bottleneck", [BOTTLENECKS[finding.bottleneck]])
    yield from _field("", (f"As a result: {item.summary}" for item in finding.consequences))
    yield from _field("  Evidence", (evidence.text for evidence in finding.evidence))
    yield from _field("  Do", finding.do)
    yield from _field(
        "  Commands", (line for command in finding.commands for line in command.split("\n")), wrap=False
    )
    yield from _field("  Avoid", finding.avoid)
    yield from _field("  Confirm", finding.confirm)
    if finding.execution_ids:
        more = ", and more" if len(finding.execution_ids) > 10 else ""
        yield from _field("  Executions", [", ".join(map(str, finding.execution_ids[:10])) + more])


def _experiment(experiment: Experiment) -> str:
    at = datetime.fromtimestamp(experiment.at).astimezone()
    return f"{experiment.change} at {at:%H:%M:%S %Z}. {experiment.result}"


def _state(report: Report) -> Iterator[str]:
    yield from _field("Queue", map(_flow, report.flows))
    yield from _field("Headroom", (room.text for room in report.headroom))
    for name, source in report.sources.items():
        errors = [
            source.error,
            *(state.error for state in report.collectors.values() if state.source == name),
        ]
        texts = list(dict.fromkeys(filter(None, errors))) or ["answers" if source.up else "has not answered"]
        yield from _field(SOURCE_NAMES.get(name, name), texts, None if source.up else "red")
    gaps = {gap.name: gap for state in report.collectors.values() for gap in state.gaps}
    for gap in gaps.values():
        yield from _field("Limited", [gap.message])
        yield from _field("  Remedy", gap.remedy.split("\n"), wrap=False)
    yield from _field("Not judged", _unjudged(report.unjudged))
    yield from _field(
        "Sampled", [iso(report.sampled_at) + (f", n8n {report.n8n_version}" if report.n8n_version else "")]
    )


def _flow(flow: Flow) -> str:
    parts = [f"{flow.queue}: {number(flow.waiting)} waiting"]
    if flow.waiting and flow.oldest_wait_seconds is not None:
        parts.append(f"the oldest for {duration(flow.oldest_wait_seconds)}")
    parts.append(
        f"{flow.active} active" if flow.slots is None else f"{flow.active} of {flow.slots} slots in use"
    )
    if flow.workers is not None:
        parts.append(counted(flow.workers, "worker"))
    if flow.arrivals_per_second is not None and flow.departures_per_second is not None:
        parts.append(f"{rate(flow.arrivals_per_second)} in, {rate(flow.departures_per_second)} out")
    return ", ".join(parts)


def _unjudged(reasons: dict[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        ids = [id for id in reasons if reasons[id] == reason]
        yield f"{', '.join(ids) if len(ids) <= 4 else counted(len(ids), 'finding')}: {reason}"
