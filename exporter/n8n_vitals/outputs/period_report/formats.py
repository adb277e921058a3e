"""A period's report as Markdown, plain text, CSV and JSON."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime, tzinfo
from typing import Any

from n8n_vitals.model.units import counted, duration, number
from n8n_vitals.outputs.cells import cell_text
from n8n_vitals.outputs.markdown import plain
from n8n_vitals.outputs.period_report import FailureRow, PeriodReport
from n8n_vitals.outputs.period_report.figures import Figures, WorkflowRow
from n8n_vitals.outputs.status import iso
from n8n_vitals.outputs.triggers import state_as_json


@dataclass(frozen=True, slots=True)
class Headline:
    label: str
    value: str
    note: str = ""


def fine_percent(ratio: float | None) -> str:
    """Rounded down, and with the digits that tell 99.9% from 99.99%."""
    if ratio is None:
        return "unknown"
    digits = 2 if ratio > 0.99 else 1
    return f"{math.floor(round(ratio * 100 * 10**digits, 6)) / 10**digits:g}%"


def day(at: float, zone: tzinfo = UTC) -> str:
    return f"{datetime.fromtimestamp(at, zone):%Y-%m-%d}"


def headlines(report: PeriodReport) -> Iterator[Headline]:
    now, before = report.figures, report.before

    def against(text: str) -> str:
        return f"{text} in the period before"

    if now is None:
        yield Headline("Runs", "unknown", "n8n's executions were not read in this period")
    else:
        yield Headline("Runs", _runs(now), against(_runs(before)) if before else "")
    if now and now.runs:
        is_known = now.counts_are_exact or now.least_success_ratio is not None
        notes = [f"{'' if is_known else 'at least '}{number(now.failed)} failed"] * bool(
            is_known or now.failed
        )
        notes += [against(_succeeded(before))] if before and before.runs else []
        yield Headline("Succeeded", _succeeded(now), "; ".join(notes))
        at_least = "" if now.started_in_time_is_exact else "at least "
        notes = [f"the default limit is {duration(report.wait_limit_seconds)}"]
        notes += [against(fine_percent(before.started_in_time_ratio))] if before and before.runs else []
        in_time = at_least + fine_percent(now.started_in_time_ratio)
        yield Headline("Started within the wait limit", in_time, "; ".join(notes))
    open_for = f"open for {duration(report.incident_seconds)} in all" if report.incident_count else ""
    yield Headline("Incidents", number(report.incident_count), open_for)
    if now and (now.input_tokens or now.output_tokens or not now.tokens_are_complete):
        sent, got = now.input_tokens or 0, now.output_tokens or 0
        notes = [f"{number(sent)} input and {number(got)} output"] if sent or got else []
        notes += [against(_tokens(before))] if before else []
        yield Headline("AI tokens", _tokens(now), "; ".join(notes))


def _runs(figures: Figures) -> str:
    return ("" if figures.counts_are_exact else "at least ") + number(figures.runs)


def _succeeded(figures: Figures) -> str:
    least = figures.least_success_ratio
    return f"at least {fine_percent(least)}" if least else fine_percent(figures.success_ratio)


def _tokens(figures: Figures) -> str:
    if figures.input_tokens is None or figures.output_tokens is None:
        return "unknown"
    how = "at least " if not figures.tokens_are_complete else "about " if figures.tokens_estimated else ""
    return how + number(figures.input_tokens + figures.output_tokens)


def no_shifts(report: PeriodReport) -> str:
    if report.before is None:
        return "History is too short to compare this period with the one before."
    return "No workflow's runs, failures or run time changed clearly."


def _sections(report: PeriodReport, zone: tzinfo) -> Iterator[tuple[str, list[str]]]:
    def when(at: float) -> str:
        return f"{datetime.fromtimestamp(at, zone):%a %Y-%m-%d %H:%M}"

    zone_name = f"{datetime.fromtimestamp(report.end, zone):%Z}"
    # A period's ends are those of samples, which fall a few seconds beside the minute that was asked for.
    start, end = (when(round(at / 60) * 60) for at in (report.start, report.end))
    yield (
        f"{report.selection.text}, {start} to {end} {zone_name}",
        [
            *report.notes,
            *(f"{it.label}: {it.value}{f' ({it.note})' if it.note else ''}" for it in headlines(report)),
        ],
    )
    more = report.incident_count - len(report.incidents)
    yield (
        "Incidents",
        [
            f"{when(it.started_at)}, {it.severity}, {'for' if it.ended_at else 'still open after'} "
            f"{duration(it.seconds)}: {it.summary}"
            for it in report.incidents
        ]
        + ([f"And {counted(more, 'shorter one')}."] if more else []),
    )
    if triggers := report.triggers:
        broken = (f"{it.workflow}, trigger {it.node}, is {it.state}: {it.basis}" for it in triggers.broken)
        yield "Triggers", [f"{when(triggers.sampled_at)}: {triggers.summary}.", *broken, *triggers.notes]
    yield "Most frequent failures", [_failure(row) for row in report.failures]
    yield (
        "Workflows that changed most",
        [f"{shift.workflow}: {shift.text}" for shift in report.shifts] or [no_shifts(report)],
    )
    if limit := report.limit:
        date = f", reached around {day(limit.reached_at, zone)} ({zone_name})" if limit.reached_at else ""
        yield "Nearest limit", [f"{limit.name}{date}: {limit.text}"]


def _failure(row: FailureRow) -> str:
    runs = f"{'' if row.is_exact else 'at least '}{counted(row.count, 'run')}{', new' if row.is_new else ''}"
    return f"{row.workflow}{f', node {row.node}' if row.node else ''}: {row.cause} ({runs})"


def _written(report: PeriodReport, zone: tzinfo, heading: str, safe: Callable[[str], str]) -> str:
    return "\n\n".join(
        "\n".join([heading.format(safe(title)), *(f"- {safe(line)}" for line in lines)])
        for title, lines in _sections(report, zone)
        if lines
    )


def as_markdown(report: PeriodReport, zone: tzinfo = UTC, name: str = "") -> str:
    """Without tables or headings, which chat tools do not all show."""
    return f"**{plain(name) or 'n8n'} report**\n\n{_written(report, zone, '**{}**', plain)}\n"


def as_text(report: PeriodReport, zone: tzinfo, safe: Callable[[str], str]) -> str:
    return _written(report, zone, "{}", safe)


_COLUMNS = (
    *("workflow_id", "workflow", "runs", "succeeded", "failed", "success_ratio", "started_in_time_ratio"),
    *("mean_run_seconds", "input_tokens", "output_tokens"),
)


def _cells(row: WorkflowRow) -> tuple[Any, ...]:
    return (
        *(row.id, row.name, row.runs if row.known.has_counts else None),
        row.succeeded if row.known.counts_successes else None,
        row.failed if row.known.counts_failures else None,
        round(row.succeeded / row.runs, 6) if row.known.has_counts else None,
        round(row.started_in_time / row.timed_waits, 6) if row.timed_waits else None,
        None if row.mean_run_seconds is None else round(row.mean_run_seconds, 3),
        *((row.input_tokens, row.output_tokens) if row.has_tokens and row.known.has_data else (None, None)),
    )


def as_csv(report: PeriodReport) -> bytes:
    """One row for each workflow. Excel needs the byte order mark to read it as UTF-8."""
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    for id, name, *figures in map(_cells, report.workflows):
        writer.writerow([cell_text(id), cell_text(name), *figures])
    return out.getvalue().encode("utf-8-sig")


def as_json(report: PeriodReport, name: str = "") -> bytes:
    """docs/report.md lists the keys."""
    whole = {field.name: getattr(report, field.name) for field in fields(report)}
    whole["workflows"] = [dict(zip(_COLUMNS, _cells(row), strict=True)) for row in report.workflows]
    if triggers := report.triggers:
        whole["triggers"] = with_iso_times(triggers) | {"broken": list(map(state_as_json, triggers.broken))}
    whole |= {"name": name or None, "start": iso(report.start), "end": iso(report.end)}
    return json.dumps(whole, default=with_iso_times).encode()


def with_iso_times(value: Any) -> dict[str, Any]:
    """A dataclass as JSON has it."""
    return {name: iso(it) if name.endswith("_at") and it else it for name, it in asdict(value).items()}
