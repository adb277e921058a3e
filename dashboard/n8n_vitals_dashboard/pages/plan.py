"""Plan: the planner as a form, prefilled from measurements."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from n8n_vitals.model.report import Finding
from n8n_vitals.planning import make_plan
from n8n_vitals.planning.load import MAX_HOSTS, Host, Load, LoadError
from n8n_vitals_dashboard.context import Moment, look, source
from n8n_vitals_dashboard.pages.job_path import traffic
from n8n_vitals_dashboard.pages.plan_form import GROUPS, Planned, host_rows, planned_load, read_form
from n8n_vitals_dashboard.pages.prefill import CAVEATS, measure

routes = Blueprint("plan", __name__)

COMMAND_WIDTH = 68

LABELS = {
    **{
        name: (field.title, (field.description or "").replace("`", ""))
        for name, field in Load.model_fields.items()
    },
    "multiplier": (
        "Multiplier",
        "The plan is for this many times the rates. If empty, only a measured peak is doubled.",
    ),
    "average_rate": (
        "Average rate",
        "Executions per second over a day. A measured one grows with the peak. If empty, the peak is used.",
    ),
}


@routes.get("/plan")
def page() -> str | Response:
    moment = look("24h")
    form = read_form(request.args, measure(moment))
    permalink = url_for(".page", **dict[str, Any](form.query))
    if form.is_measured_again:
        return redirect(permalink)
    values, planned, problems = form.values, None, {}
    if form.entered or ("rate" in values and "slot_seconds" in values):
        try:
            planned = planned_load(form)
        except LoadError as error:
            problems = error.problems
    load = planned.load if planned else None
    origins = {
        name: "entered" if name in form.entered else form.measured.origins.get(name, "measured")
        for name in values
    }
    return render_template(
        "plan.html",
        groups=GROUPS,
        labels=LABELS,
        defaults={name: f.default for name, f in Load.model_fields.items() if not f.is_required()},
        host_labels={name: field.title for name, field in Host.model_fields.items()},
        host_rows=min(MAX_HOSTS, len(host_rows(values)) + 1),
        values=values,
        prefilled=form.prefilled,
        permalink=permalink,
        origins=origins,
        entered=form.entered,
        factor=planned.factors["rate"] if planned else None,
        starting_points=list(_starting_points(values, origins, planned)) if planned else [],
        limits=form.measured.limits,
        limits_in_use=form.limits_in_use,
        services=[row.get("name") for row in host_rows(values)],
        levers_against=[lever for lever in moment.report.levers if lever.answer == "no"],
        problems=problems,
        load=load,
        present=traffic(moment.report.flows),
        plan=make_plan(load) if load else None,
        caveats=[CAVEATS[key] for name, key in form.measured.caveats.items() if name not in form.entered],
        objections=objections(moment, load) if load else [],
        command=command_line(load) if load else None,
    )


def _starting_points(
    values: Mapping[str, str], origins: Mapping[str, str], planned: Planned
) -> Iterator[str]:
    load = planned.load
    for name, title, rate in (("rate", "Peak", load.rate), ("average_rate", "Average", load.average_rate)):
        if rate:
            factor = planned.factors[name]
            why = ", in step with the peak" if name == "average_rate" and origins[name] != "entered" else ""
            grown = f" × {factor:.4g} = {rate:g} executions/s{why}" if factor != 1 else ""
            yield f"{title} rate: {values[name]}/s ({origins[name]}){grown}"
    yield f"Time per execution: {load.slot_seconds:g} s ({origins['slot_seconds']})"


def objections(moment: Moment, load: Load) -> list[Finding]:
    """What has been seen, and the arithmetic does not know, that more workers would make worse.

    That is a bottleneck outside the workers now, and any service that throttled or slowed in the range
    and whose limit the plan has not been given.
    """
    found = [f for f in moment.report.findings if f.bottleneck in ("downstream", "database")]
    for incident in source().history.incidents(moment.start, moment.end):
        if incident.finding.id in ("downstream_throttling", "downstream_slow"):
            found.append(incident.finding)
    limited = {host.name for host in load.hosts if host.max_concurrent or host.max_rate}
    by_subject = {f.subject.get("host") or f.key: f for f in reversed(found)}
    return [finding for subject, finding in reversed(by_subject.items()) if subject not in limited]


def command_line(load: Load) -> str:
    """The same plan as `n8n-vitals plan`."""

    def pairs(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
        return [(name.replace("_", "-"), str(value).removesuffix(".0")) for name, value in figures.items()]

    flags = [
        f"--{name}={value}"
        for name, value in pairs(load.model_dump(exclude_defaults=True, exclude={"hosts"}))
    ]
    for host in load.hosts:
        own = (
            f"{name}={value}"
            for name, value in pairs(host.model_dump(exclude_defaults=True, exclude={"name"}))
        )
        flags.append(f"--host={','.join([host.name.replace(',', ' '), *own])}")
    lines = ["n8n-vitals plan"]
    for flag in map(shlex.quote, flags):
        if len(lines[-1]) + len(flag) > COMMAND_WIDTH:
            lines.append(" ")
        lines[-1] += f" {flag}"
    return " \\\n".join(lines)
