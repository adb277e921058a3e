"""The dashboard for whoever runs many deployments: a row for each, the worst first."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import verdict
from grafana.frame import dashboard
from grafana.panels import NEUTRAL, Column, Line, Panel, chart, colour_column, figures, link_column, timeline
from grafana.promql import gauge, summed, total
from n8n_vitals.outputs.metrics.catalogue import CATALOGUE

OVERVIEW = "/d/n8n-vitals-overview?var-job=${__value.raw}&var-datasource=${datasource}&${__url_time_range}"

# A deployment that has stopped reporting may be in any state, so only a critical one comes before it.
SILENT = 4
RANKS = {
    1: verdict.STATUSES["ok"],
    2: verdict.STATUSES["unknown"],
    3: verdict.STATUSES["warning"],
    SILENT: ("No metrics", NEUTRAL),
    5: verdict.STATUSES["critical"],
}


def build() -> Dashboard:
    description = "Every deployment in one table, with the worst first."
    return dashboard("Fleet", description, {"Over time": _over_time()}, hours=6, top=[_table()])


def _rank() -> str:
    numbers = {words: number for number, words in RANKS.items()}
    terms = (
        "{} * {}".format(gauge("status", f'status="{status}"'), numbers[words])
        for status, words in verdict.STATUSES.items()
    )
    return f"max without (status) ({' or '.join(terms)})"


def _leading_finding() -> str:
    """One series for each deployment, with the title of its most severe finding. Among equals, the cause."""
    candidates = (
        gauge("finding_info", 'muted="false"', f'severity="{severity}"', cause)
        for severity in ("warning", "critical")
        for cause in ('bottleneck=""', 'bottleneck!=""')
    )
    weighted = " or ".join(f"{expr} * {weight}" for weight, expr in enumerate(candidates, 1))
    labels = CATALOGUE["finding_info"].labels
    others = [label for label in labels if label != "title"]
    return f"max without ({', '.join(others)}) (topk without ({', '.join(labels)}) (1, {weighted}))"


def _table() -> Panel:
    runs = summed("workflow_id, status", total("workflow_executions_total"))
    failed = summed("workflow_id, status", total("workflow_executions_total", 'status="error"'))
    active = summed("queue, state", gauge("queue_jobs", 'state="active"'))
    panel = figures(
        "Which deployment needs a person?",
        "Click a deployment for its overview. An empty cell means unknown, not zero. Runs and failures are "
        "those of the time range, and the rest is as it is now.",
        {"job": "Deployment", "title": "What is wrong"},
        Column("Status", f"sort_desc({verdict.or_silent(_rank(), SILENT)})", units.NoUnit),
        Column("Bottleneck", verdict.KIND, units.NoUnit),
        Column("Waiting", summed("queue, state", gauge("queue_jobs", 'state="waiting"')), units.Short),
        Column("Longest wait", _largest("queue", "queue_oldest_job_age_seconds"), units.Seconds),
        Column("Slots in use", f"{active} / ({summed('queue', gauge('slots'))} > 0)", units.PercentUnit),
        Column("Runs", f"round({runs})", units.Short),
        Column("Failed", f"({failed} or 0 * {runs}) / ({runs} > 0)", units.PercentUnit),
        Column("Nearest limit", _largest("limit", "headroom_used_ratio"), units.PercentUnit),
        height=16,
        labels_from=[_leading_finding()],
    )
    colour_column(panel, "Status", RANKS)
    colour_column(panel, "Bottleneck", verdict.KIND_WORDS)
    return link_column(panel, "Deployment", "Overview", OVERVIEW)


def _largest(label: str, metric: str) -> str:
    return f"max without ({label}) ({gauge(metric)})"


def _over_time() -> list[Panel]:
    status = timeline(
        "When was each deployment unhealthy?",
        "Trouble that starts in several at once points to something that they share.",
        RANKS,
        Line("{{job}}", _rank()),
        width=12,
    )
    return [
        status.height(8),
        chart(
            "How close is each to its wait limit?",
            "The longest wait of a job, as a share of the wait that its workflow allows.",
            units.PercentUnit,
            Line("longest wait", _largest("queue", "queue_wait_limit_ratio")),
            width=12,
        ),
    ]
