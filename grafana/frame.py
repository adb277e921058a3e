"""What every dashboard shares: variables, findings as annotations, links, and the verdict on top."""

from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.models import dashboard as models

from grafana import verdict
from grafana.panels import DATASOURCE, Panel
from grafana.promql import gauge

TAG = "n8n-vitals"


def choice(name: str, selector: str, label: str) -> builders.QueryVariable:
    query = f"label_values({selector}, {label})"
    return (
        builders.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(query)
        .definition(query)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(models.VariableOption(selected=True, text=["All"], value=["$__all"]))
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_CASE_INSENSITIVE_ASC)
    )


def _findings(severity: str, colour: str) -> builders.AnnotationQuery:
    # Grafana renders an annotation's text as HTML, so names from n8n go in its tags.
    return (
        builders.AnnotationQuery()
        .name(f"{severity.capitalize()} findings")
        .datasource(DATASOURCE)
        .icon_color(colour)
        .expr(gauge("finding_info", f'severity="{severity}"', 'muted="false"'))
        .step("30s")
        .title_format("{{title}}")
        .text_format("{{avoid}}")
        .tag_keys("job,workflow_name,host,application_name")
    )


def dashboard(
    name: str,
    description: str,
    rows: Mapping[str, Sequence[Panel]],
    *,
    hours: int,
    variables: Sequence[builders.QueryVariable] = (),
    top: Sequence[Panel] = (),
) -> models.Dashboard:
    """It opens with the verdict, unless there are other panels for the `top`."""
    others = builders.DashboardLink("n8n-vitals").type(models.DashboardLinkType.DASHBOARDS).tags([TAG])
    board = (
        builders.Dashboard(f"n8n / {name}")
        .uid(f"n8n-vitals-{name.lower()}")
        .description(description)
        .tags(["n8n", TAG])
        .readonly()
        .timezone("browser")
        .time(f"now-{hours}h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(builders.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(choice("job", "n8n_vitals_build_info", "job"))
        .with_variable(choice("instance", 'n8n_vitals_build_info{job=~"$job"}', "instance"))
        .annotation(_findings("critical", "red"))
        .annotation(_findings("warning", "orange"))
    )
    for variable in variables:
        board.with_variable(variable)
    ids = count(1)
    for panel in top or verdict.headline():
        board.with_panel(panel.id(next(ids)))
    for title, panels in rows.items():
        board.with_row(builders.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return board.build()
