"""The kinds of panel that the dashboards use. A title is the question that its panel answers."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import bargauge, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common, units
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")

NEUTRAL = "#6e7079"
"""For whatever is unknown. Grafana's default would show a lack of data in green."""

NEAR = 0.85
"""The share of a limit at which the diagnosis calls it near."""

Panel = bargauge.Panel | stat.Panel | statetimeline.Panel | table.Panel | timeseries.Panel
AnyPanel = TypeVar("AnyPanel", bargauge.Panel, stat.Panel, statetimeline.Panel, table.Panel, timeseries.Panel)

States = Mapping[int, tuple[str, str]]
"""The word and the colour for each value."""


class Line(NamedTuple):
    legend: str
    expr: str
    is_limit: bool = False


class Column(NamedTuple):
    heading: str
    expr: str
    unit: str


def chart(
    title: str, description: str, unit: str, *lines: Line, width: int = 8, stacked: bool = False
) -> timeseries.Panel:
    legend = options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    tooltip = options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI)
    stacking = common.StackingMode.NORMAL if stacked else common.StackingMode.NONE
    panel = (
        _placed(timeseries.Panel(), title, description, width, height=8)
        .unit(unit)
        .min(0)
        .fill_opacity(40 if stacked else 8)
        .stacking(options.StackingConfig().mode(stacking))
        .span_nulls(False)
        .legend(legend.placement(common.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(common.SortOrder.DESCENDING))
    )
    dashed = _properties({"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}, "custom.fillOpacity": 0})
    for number, line in enumerate(lines):
        panel.with_target(_query(number, line.expr).legend_format(f"{{{{job}}}}: {line.legend}").range())
        if line.is_limit:
            panel.override_by_query(_ref(number), dashed)
    return panel


def state_now(title: str, description: str, expr: str, states: States) -> stat.Panel:
    """An instant query, so that the last verdict of a dead n8n-vitals does not stay on show."""
    return (
        _placed(stat.Panel(), title, description, width=5, height=5)
        .with_target(_query(0, expr).legend_format("{{job}}").instant())
        .unit(units.NoUnit)
        .mappings(_mappings(states))
        .no_value("No metrics")
        .color_scheme(_neutral())
        .color_mode(common.BigValueColorMode.BACKGROUND)
        .graph_mode(common.BigValueGraphMode.NONE)
        .text_mode(common.BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(options.ReduceDataOptions().calcs(["last"]))
    )


def timeline(title: str, description: str, states: States, line: Line, *, width: int) -> statetimeline.Panel:
    return (
        _placed(statetimeline.Panel(), title, description, width, height=5)
        .with_target(_query(0, line.expr).legend_format(line.legend).range())
        .unit(units.NoUnit)
        .mappings(_mappings(states))
        .color_scheme(_neutral())
        .merge_values(True)
        .show_value(common.VisibilityMode.AUTO)
    )


def shares(title: str, description: str, line: Line, *, width: int, height: int) -> bargauge.Panel:
    colours = ((None, "green"), (NEAR, "orange"), (1.0, "red"))
    steps = [models.Threshold(value=value, color=colour) for value, colour in colours]
    return (
        _placed(bargauge.Panel(), title, description, width, height)
        .with_target(_query(0, line.expr).legend_format(f"{{{{job}}}}: {line.legend}").instant())
        .unit(units.PercentUnit)
        .min(0)
        .max(1)
        .thresholds(builders.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .reduce_options(options.ReduceDataOptions().calcs(["last"]))
    )


def listing(
    title: str, description: str, expr: str, headings: Mapping[str, str], *, width: int, height: int
) -> table.Panel:
    """A row for each series, with the labels in `headings`. A label `runbook` becomes a link."""
    link = {
        "links": [{"title": "Runbook", "url": "${__value.raw}", "targetBlank": True}],
        "mappings": [{"type": "regex", "options": {"pattern": ".+", "result": {"text": "Open"}}}],
        "custom.width": 90,
    }
    # Newer releases of Grafana read the first, older ones the second.
    wrapped = {"custom.wrapText": True, "custom.cellOptions": {"type": "auto", "wrapText": True}}
    return (
        _table(_placed(table.Panel(), title, description, width, height), [expr], headings)
        .no_value("None reported")
        .override_by_field_type("string", _properties(wrapped))
        .override_by_name(headings["runbook"], _properties(link))
    )


def figures(
    title: str,
    description: str,
    headings: Mapping[str, str],
    *columns: Column,
    height: int,
    labels_from: Sequence[str] = (),
) -> table.Panel:
    """A row for each set of labels, and a column for each query. It is sorted by the first.

    The queries in `labels_from` add their labels to the rows, and no column for their value.
    """
    values = {f"Value #{_ref(number)}": column.heading for number, column in enumerate(columns)}
    panel = _placed(table.Panel(), title, description, 24, height).filterable(True)
    _table(panel, [*(column.expr for column in columns), *labels_from], {**headings, **values})
    for column in columns:
        panel.override_by_name(column.heading, _properties({"unit": column.unit}))
    return panel.sort_by([options.TableSortByFieldState().display_name(columns[0].heading).desc(True)])


def colour_column(panel: table.Panel, heading: str, states: States) -> table.Panel:
    mappings = json.loads(json.dumps(_mappings(states), cls=JSONEncoder))
    cell = {"mappings": mappings, "custom.cellOptions": {"type": "color-background"}}
    # An empty cell would otherwise take the default colour, which is green.
    unmapped = {"color": {"mode": "fixed", "fixedColor": NEUTRAL}}
    return panel.override_by_name(heading, _properties(cell | unmapped))


def link_column(panel: table.Panel, heading: str, title: str, url: str) -> table.Panel:
    return panel.override_by_name(heading, _properties({"links": [{"title": title, "url": url}]}))


def _table(panel: table.Panel, exprs: Sequence[str], headings: Mapping[str, str]) -> table.Panel:
    for number, expr in enumerate(exprs):
        panel.with_target(_query(number, expr).format(PromQueryFormat.TABLE).instant())
    order = {name: place for place, name in enumerate(headings)}
    steps: dict[str, object] = {
        "merge": {},
        "filterFieldsByName": {"include": {"names": list(headings)}},
        "organize": {"indexByName": order, "renameByName": dict(headings)},
    }
    transformations = [models.DataTransformerConfig(id_val=id, options=how) for id, how in steps.items()]
    return panel.unit(units.NoUnit).transformations(transformations)


def _placed(panel: AnyPanel, title: str, description: str, width: int, height: int) -> AnyPanel:
    return panel.title(title).description(description).datasource(DATASOURCE).span(width).height(height)


def _ref(number: int) -> str:
    return chr(ord("A") + number)


def _query(number: int, expr: str) -> prometheus.Dataquery:
    query = prometheus.Dataquery().ref_id(_ref(number)).datasource(DATASOURCE)
    return query.expr(expr).editor_mode(QueryEditorMode.CODE)


def _mappings(states: States) -> list[models.ValueMapping]:
    results = {
        str(value): models.ValueMappingResult(text=text, color=colour, index=index)
        for index, (value, (text, colour)) in enumerate(states.items())
    }
    return [models.ValueMap(options=results)]


def _neutral() -> builders.FieldColor:
    return builders.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color(NEUTRAL)


def _properties(values: Mapping[str, object]) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(id_val=id, value=value) for id, value in values.items()]
