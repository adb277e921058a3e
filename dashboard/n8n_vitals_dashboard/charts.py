"""Plotly figures, as the plain JSON that plotly.js draws.

Colours are CSS variables and times are epoch milliseconds: charts.js resolves both for the viewer.
"""

import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from n8n_vitals.history.points import STATUS_LEVELS, point_of
from n8n_vitals.model.history import Series
from n8n_vitals_dashboard.context import Moment, source

Json = dict[str, Any]

MAX_POINTS = 360

_SCALES: dict[str, tuple[tuple[float, float, str], ...]] = {
    "count": ((0, 1, ""),),
    "ratio": ((0, 0.01, "%"),),
    "seconds": (
        (0, 0.001, " ms"),
        (1, 1, " s"),
        (300, 60, " min"),
        (18_000, 3600, " h"),
        (432e3, 86400, " d"),
    ),
    "per_second": ((0, 1 / 60, "/min"), (0.1, 1, "/s")),
    "bytes": ((0, 1e3, " kB"), (1e6, 1e6, " MB"), (1e9, 1e9, " GB"), (1e12, 1e12, " TB")),
}
"""By unit: from which highest value on, the divisor and the suffix."""

_STRIPS = {STATUS_LEVELS["warning"]: ("orange", 0.02), STATUS_LEVELS["critical"]: ("red", 0.045)}


@dataclass(frozen=True, slots=True)
class Line:
    series: str
    label: str
    colour: str = "blue"
    dash: str = "solid"
    """Lines of one chart differ in this too, and not in colour alone."""
    filled: bool = False
    is_limit: bool = False
    """It is left off the axis while it is so far above the rest that it would flatten them."""
    has_figure: bool = True
    """Whether the legend gives its present value. Not for a rate of one tick, beside those of the report."""


@dataclass(frozen=True, slots=True)
class Key:
    """An entry of the legend, which is HTML so that it can be read before the library loads, or aloud."""

    label: str
    colour: str
    dash: str = "solid"
    """Or a marker's symbol, or a bar's thickness."""
    value: float | None = None


@dataclass(frozen=True, slots=True)
class Chart:
    id: str
    title: str
    unit: str = "count"
    keys: tuple[Key, ...] = ()
    figure: Json | None = None
    """None when there is nothing to draw."""
    height: int = 190

    @property
    def has_status_strip(self) -> bool:
        return bool(self.figure and self.figure["layout"].get("shapes"))


def label(text: str) -> str:
    """Plotly reads tags and entities in every label."""
    return html.escape(text, quote=False)


def milliseconds(at: float) -> int:
    return round(at * 1000)


def scale(unit: str, highest: float) -> tuple[float, str]:
    steps = _SCALES[unit]
    if not highest and unit in ("seconds", "per_second"):
        highest = 1
    _, divisor, suffix = next((step for step in reversed(steps) if highest >= step[0]), steps[0])
    return divisor, suffix


def layout(xaxis: Json, yaxis: Json, **more: Any) -> Json:
    axis = {"gridcolor": "var(--grid)", "linecolor": "var(--line)", "zeroline": False}
    return {
        "margin": {"l": 52, "r": 10, "t": 10, "b": 36},
        "paper_bgcolor": "transparent",
        "plot_bgcolor": "transparent",
        "font": {"size": 11, "color": "var(--soft)"},
        "hoverlabel": {
            "bgcolor": "var(--card)",
            "bordercolor": "var(--line)",
            "font": {"color": "var(--text)"},
        },
        "showlegend": False,
        "xaxis": axis
        | {"showline": True, "showgrid": False, "ticks": "outside", "tickcolor": "var(--line)"}
        | xaxis,
        "yaxis": axis | {"showline": False, "fixedrange": True, "nticks": 5, "ticklabelstandoff": 6} | yaxis,
    } | more


def time_axis(start: float, end: float) -> Json:
    return {
        "type": "date",
        "range": [milliseconds(start), milliseconds(end)],
        "tickangle": 0,
        "spikethickness": 1,
        "spikecolor": "var(--grey)",
    }


def value_axis(unit: str, highest: float) -> Json:
    divisor, suffix = scale(unit, highest)
    top = 100 if unit == "ratio" else highest / divisor or 1
    axis: Json = {"range": [-0.02 * top, 1.08 * top], "ticksuffix": suffix, "tickformat": ",~r"}
    if unit == "count" and top <= 4:
        axis |= {"dtick": 1, "range": [-0.02 * top, 1.08 * math.ceil(top)]}
    return axis | ({"tickformat": "~s"} if top >= 10_000 else {})


class Plotter:
    """Draws the charts of one page from one query of history."""

    def __init__(self, moment: Moment, *names: str) -> None:
        self._moment = moment
        wanted = ["status_level", *names]
        self.series: Series = source().history.series(wanted, moment.start, moment.until, MAX_POINTS)

    def chart(self, id: str, title: str, unit: str, *lines: Line) -> Chart:
        columns = {line: self.series.values[line.series] for line in lines}
        peaks = {
            line: max(known)
            for line, values in columns.items()
            if (known := [v for v in values if v is not None])
        }
        if all(line.is_limit for line in peaks):
            return Chart(id, title)
        highest = max(peak for line, peak in peaks.items() if not line.is_limit)
        highest = max(peak for peak in peaks.values() if peak <= 20 * highest or not highest)
        figure = {
            "data": [self._trace(line, columns[line], *scale(unit, highest)) for line in peaks],
            "layout": layout(
                time_axis(self._moment.start, self._moment.until),
                value_axis(unit, highest),
                hovermode="x unified",
                shapes=list(self._status_strip()),
            ),
        }
        keys = tuple(Key(line.label, line.colour, line.dash, self._latest(line)) for line in peaks)
        return Chart(id, title, unit, keys, figure)

    def _latest(self, line: Line) -> float | None:
        """The page's own figure, and only where the line ends at it: a longer step's mean would differ."""
        interval = self._moment.deployment.interval_seconds
        is_current = abs(self._moment.report.sampled_at - self.series.times[-1]) <= interval
        if line.has_figure and is_current and self.series.step_seconds <= interval:
            return point_of(self._moment.snapshot).get(line.series)
        return None

    def _trace(self, line: Line, values: Sequence[float | None], divisor: float, suffix: str) -> Json:
        colour = f"var(--{line.colour})"
        trace: Json = {
            "type": "scatter",
            "mode": "lines",
            "name": label(line.label),
            "x": [milliseconds(at) for at in self.series.times],
            "y": [None if value is None else float(f"{value / divisor:.4g}") for value in values],
            "line": {"color": colour, "width": 1.5 if line.is_limit else 2, "dash": line.dash},
            "hovertemplate": f"%{{y:,.3~r}}{suffix}",
        }
        padded = [None, *values, None]
        alone = [
            v is not None and a is None and b is None
            for a, v, b in zip(padded, values, padded[2:], strict=False)
        ]
        if any(alone):
            sizes = [5 if dot else 0 for dot in alone]
            trace |= {"mode": "lines+markers", "marker": {"size": sizes, "opacity": 1, "line": {"width": 0}}}
        # Plotly fills straight across a gap.
        if line.filled and None not in values:
            trace |= {"fill": "tozeroy", "fillcolor": f"var(--{line.colour}-fill)"}
        return trace

    def _status_strip(self) -> Iterator[Json]:
        """Along the top edge: the stretches in which the status was warning, and thicker, critical."""
        times, half = self.series.times, self.series.step_seconds / 2
        levels = enumerate(self.series.values["status_level"])
        for level, stretch in groupby(levels, key=lambda point: point[1]):
            if level in _STRIPS:
                indexes = [index for index, _ in stretch]
                first, after = indexes[0], indexes[-1] + 1
                # Ticks are not evenly spaced, so a stretch ends where the next one begins.
                end = times[after] if after < len(times) else times[-1] + 2 * half
                colour, height = _STRIPS[int(level)]
                yield {
                    "type": "rect",
                    "yref": "paper",
                    "x0": milliseconds(times[first] - half),
                    "x1": milliseconds(end - half),
                    "y0": 1.01,
                    "y1": 1.01 + height,
                    "fillcolor": f"var(--{colour})",
                    "line": {"width": 0},
                }
