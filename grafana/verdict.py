"""The verdict, which every dashboard opens with."""

from collections.abc import Mapping
from typing import TypeVar

from grafana.panels import NEUTRAL, Line, Panel, States, listing, shares, state_now, timeline
from grafana.promql import gauge, once, raw
from n8n_vitals.model.report import Bottleneck, Status
from n8n_vitals.outputs.metrics.catalogue import CATALOGUE

Name = TypeVar("Name", bound=str)

# The worst comes last, and so wins where replicas disagree.
STATUSES: dict[Status, tuple[str, str]] = {
    "ok": ("OK", "green"),
    "unknown": ("Unknown", NEUTRAL),
    "warning": ("Warning", "orange"),
    "critical": ("Critical", "red"),
}
BOTTLENECKS: dict[Bottleneck, tuple[str, str]] = {
    "none": ("None", "green"),
    "unknown": ("Unknown", NEUTRAL),
    "self": ("n8n's workers", "orange"),
    "downstream": ("A downstream service", "purple"),
    "database": ("The database", "blue"),
    "no_consumer": ("Nothing consumes", "red"),
}

_SUBJECT = {"workflow_name": "Workflow", "node_name": "Node", "host": "Host"}


def _numbered(metric: str, label: str, states: Mapping[Name, tuple[str, str]]) -> tuple[str, States]:
    """Grafana colours numbers, not labels. 0 is a deployment that has stopped reporting."""
    terms = " or ".join(
        "{} * {}".format(raw(metric, f'{label}="{name}"'), number) for number, name in enumerate(states, 1)
    )
    words = {0: ("No metrics", NEUTRAL), **dict(enumerate(states.values(), 1))}
    return f"max without (instance, pod, {label}) ({terms})", words


_STATUS, _STATUS_WORDS = _numbered("status", "status", STATUSES)
KIND, KIND_WORDS = _numbered("bottleneck", "kind", BOTTLENECKS)


def or_silent(expr: str, value: int = 0) -> str:
    """Among many deployments, a dead one must not simply vanish."""
    seen = once(f"present_over_time({raw('report_timestamp_seconds')}[$__range])")
    return f"{expr} or on (job, namespace) {value} * {seen}"


def _with_runbook(metric: str, *matchers: str) -> str:
    """Adds the label `runbook`. Its base is VITALS_PUBLIC_URL, else the address that Prometheus scrapes."""
    scraped = f'label_replace({raw("build_info")}, "url", "http://$1", "instance", "(.*)")'
    base = f"({raw('dashboard_info')} or ignoring (url, version) {scraped})"
    own_labels = ", ".join(("url", "version", *CATALOGUE[metric].labels))
    found = once(f"{raw(metric, *matchers)} * ignoring ({own_labels}) group_left (url) {base}")
    return f'label_join(topk without (url) (1, {found}), "runbook", "/runbooks/", "url", "finding")'


def headline() -> list[Panel]:
    return [
        state_now(
            "Is n8n healthy?",
            "Critical: work is being refused, lost or kept waiting past its limit, or soon will be. "
            "Warning: it needs a person today. Unknown: n8n-vitals cannot see enough to tell.",
            or_silent(_STATUS),
            _STATUS_WORDS,
        ),
        state_now(
            "Where is the bottleneck?",
            "More workers help only when it is n8n's workers, or when nothing consumes.",
            or_silent(KIND),
            KIND_WORDS,
        ),
        listing(
            "What is the cause, and what makes it worse?",
            "The finding that explains the bottleneck. Its evidence is on n8n-vitals' own dashboard.",
            _with_runbook("cause_info", 'finding!=""'),
            {"job": "Job", "title": "Cause", **_SUBJECT, "avoid": "What not to do", "runbook": "Runbook"},
            width=14,
            height=5,
        ),
    ]


def details() -> list[Panel]:
    client = {"application_name": "Application", "client_address": "Client", "table": "Table"}
    return [
        listing(
            "Which findings are open?",
            "Muted findings are listed, but count for neither the status nor alerts.",
            _with_runbook("finding_info"),
            {"job": "Job", "severity": "Severity", "title": "Finding", **_SUBJECT, **client}
            | {"muted": "Muted", "runbook": "Runbook"},
            width=16,
            height=7,
        ),
        shares(
            "Which limit comes first?",
            "The share in use of slots, connections, Redis memory, disk and any configured host limit.",
            Line("{{limit}}", gauge("headroom_used_ratio")),
            width=8,
            height=7,
        ),
        timeline(
            "When was it unhealthy?",
            "The status over time. A gap means that Prometheus got no metrics.",
            _STATUS_WORDS,
            Line("{{job}}", _STATUS),
            width=12,
        ),
        timeline(
            "Where was the bottleneck?",
            "It often moves once its first cause is mended.",
            KIND_WORDS,
            Line("{{job}}", KIND),
            width=12,
        ),
    ]
