"""The chart of finished runs against slots in use. Where it flattens, more slots finish no more runs."""

import math
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

from n8n_vitals.model.history import Series
from n8n_vitals.model.report import Flow, Lever
from n8n_vitals.model.units import counted, rate
from n8n_vitals_dashboard.charts import Chart, Json, Key, layout, scale, value_axis

SERIES = ("active", "departures_per_second")
TITLE = "Do more slots finish more runs?"

RATE_SECONDS = 30
"""A stored rate is that of the half minute before it, so slots are averaged over the same time."""
DOT_SECONDS = 10
MOST_DOTS = 90

Point = tuple[float, float]
"""Slots in use, and runs that finish a second."""


def smoothed(series: Series) -> list[Point]:
    """The oldest is first. No point reaches across a gap in history."""
    if not series.times:
        return []
    lag = max(1, round(RATE_SECONDS / series.step_seconds))
    width = math.ceil(max(DOT_SECONDS / series.step_seconds, len(series.times) / MOST_DOTS))
    points = []
    rows = zip(*(series.values[name] for name in SERIES), strict=True)
    for _, stretch in groupby(rows, key=lambda row: None in row):
        known = [(active, left) for active, left in stretch if active is not None and left is not None]
        aligned = [
            (fmean(active for active, _ in known[max(0, end - lag) : end]), left)
            for end, (_, left) in enumerate(known, 1)
        ]
        for start in range(0, len(aligned), width):
            slots, rates = zip(*aligned[start : start + width], strict=True)
            points.append((fmean(slots), fmean(rates)))
    return points


def point_now(flows: Sequence[Flow]) -> Point | None:
    """From the report, so that it agrees with the page's other figures however long the range is."""
    rates = [flow.departures_per_second for flow in flows if flow.departures_per_second is not None]
    if not flows or len(rates) < len(flows):
        return None
    in_use = (
        flow.active if flow.utilisation is None or not flow.slots else flow.utilisation * flow.slots
        for flow in flows
    )
    return sum(in_use), sum(rates)


def knee_of(levers: Sequence[Lever], flows: Sequence[Flow]) -> Point | None:
    """History adds the queues up, so the knee of one among several has no place on the chart."""
    if len(levers) != 1 or len(flows) > 1:
        return None
    slots, per_second = levers[0].knee_slots, levers[0].knee_per_second
    return None if slots is None or per_second is None else (slots, per_second)


def chart(points: Sequence[Point], latest: Point | None, latest_label: str, knee: Point | None) -> Chart:
    everything = [*points, *filter(None, (latest, knee))]
    if not any(slots or left for slots, left in everything):
        return Chart("throughput", TITLE)
    widest = 1.12 * max(slots for slots, _ in everything) or 1
    highest = 1.08 * max(left for _, left in everything)
    divisor, suffix = scale("per_second", highest)

    def trace(shown: Sequence[Point], name: str, **style: object) -> Json:
        return {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": [float(f"{slots:.4g}") for slots, _ in shown],
            "y": [float(f"{left / divisor:.4g}") for _, left in shown],
            "cliponaxis": False,
            "hovertemplate": f"%{{y:,.2~r}}{suffix} with %{{x:,.2~r}} slots in use<extra></extra>",
        } | style

    data = [trace(points, "Earlier", marker={"color": "var(--blue)", "size": 7, "opacity": 0.5})]
    keys = [Key("Earlier", "blue", "circle")] if points else []
    if latest:
        ring = {"color": "var(--text)", "symbol": "circle-open", "size": 15, "line": {"width": 2.5}}
        data.append(trace([latest], latest_label, marker=ring))
        keys.append(Key(latest_label, "text", "ring"))
    if knee:
        line = {"color": "var(--orange)", "dash": "dash", "width": 1.5}
        corner = [(knee[0], 0.0), knee, (widest, knee[1])]
        data.insert(
            0, trace(corner, "Beyond the knee", mode="lines", line=line, hovertemplate=None, hoverinfo="skip")
        )
        data.append(trace([knee], "Knee", marker={"color": "var(--orange)", "symbol": "diamond", "size": 11}))
        keys.append(Key(f"Knee: {rate(knee[1])} at {counted(knee[0], 'slot')}", "orange", "diamond"))
    xaxis = {"range": [0, widest], "fixedrange": True, "nticks": 7, "tickformat": ",~r"}
    frame = layout(
        xaxis | {"title": {"text": "Slots in use", "standoff": 6}},
        value_axis("per_second", highest) | {"title": {"text": "Runs that finish", "standoff": 8}},
        hovermode="closest",
        margin={"l": 64, "r": 10, "t": 10, "b": 44},
    )
    return Chart("throughput", TITLE, "per_second", tuple(keys), {"data": data, "layout": frame}, 230)
