"""A setting invites trouble."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.advice import set_concurrency
from n8n_vitals.diagnosis.context import DiagnosisContext
from n8n_vitals.diagnosis.evidence.sqlite import sqlite_load
from n8n_vitals.diagnosis.findings.base import (
    FindingType,
    need_backlogs,
)
from n8n_vitals.diagnosis.state import Detection
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import duration, rate

HEAVY_WEBHOOKS_PER_SECOND = 20.0

CALLER_PATIENCE_SECONDS = 100.0
"""Common proxies give up on a request at about this age."""


def _advice(setting: str, summary: str, evidence: Evidence, do: str, avoid: str, **subject: str) -> Detection:
    finding = Finding(
        id="risky_settings",
        key=f"risky_settings:{setting}",
        severity="info",
        summary=summary,
        subject={"setting": setting, **subject},
        evidence=(evidence,),
        do=(do,),
        avoid=(avoid,),
    )
    return Detection(finding, linger_seconds=60)


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    backlogs = need_backlogs(context)
    concurrency = min((backlog.concurrency for backlog in backlogs), key=lambda figure: figure.value)
    if not context.regular and concurrency.origin != "assumed" and concurrency.value < 5:
        yield _advice(
            "concurrency",
            f"Workers run with a concurrency of only {concurrency.value}",
            Evidence("Each worker brings a pool of its own for few slots", "concurrency", concurrency.value),
            f"Unless it protects a service or the CPU, "
            f"run fewer workers with {set_concurrency(context, 10)}.",
            "Many small workers use up PostgreSQL's connections.",
        )
    on_sqlite = sqlite_load(context.storage) if context.storage else None
    if on_sqlite and (reason := on_sqlite.reason_to_move):
        yield _advice(
            "DB_TYPE",
            "n8n is outgrowing SQLite",
            Evidence(reason, "used_bytes", on_sqlite.used_bytes, "bytes"),
            "Plan a move to PostgreSQL, or keep fewer executions. The Plan page works out what queue mode "
            "would need for the measured load.",
            "Do not just change DB_TYPE: n8n would start with an empty database. Export its data first.",
        )
    unlimited = [w for w in context.workflows.values() if w.active and not w.timeout_seconds]
    if context.deployment.execution_timeout_seconds is None and unlimited:
        yield _advice(
            "EXECUTIONS_TIMEOUT",
            "Executions have no timeout, so a hung one keeps its slot for ever",
            Evidence(
                f"{len(unlimited)} of the active workflows set none either", "workflows", len(unlimited)
            ),
            "Set EXECUTIONS_TIMEOUT, in seconds, a little above the longest run that you expect.",
            "A timeout below a normal run's length cancels good work.",
        )
    versions = sorted({i.version for i in context.fleet.instances if i.version}) if context.fleet else []
    if len(versions) > 1:
        yield _advice(
            "version",
            f"n8n's processes run different versions: {', '.join(versions)}",
            Evidence("They share one database schema and one job format", "versions", len(versions)),
            "Bring them to one version, main first, and pin the image tag.",
            "Do not leave an upgrade half done.",
        )
    webhooks = [run for run in context.rows.values() if run.mode == "webhook"]
    arrivals = sum(backlog.rates.arrivals for backlog in backlogs if backlog.rates)
    per_second = arrivals * len(webhooks) / max(1, len(context.rows))
    if context.fleet and context.fleet.webhooks == 0 and per_second >= HEAVY_WEBHOOKS_PER_SECOND:
        yield _advice(
            "webhook_processes",
            "Main takes a heavy webhook load alone",
            Evidence(
                f"Webhooks arrive at {rate(per_second)}", "webhooks_per_second", per_second, "per_second"
            ),
            "Run n8n webhook processes, and route /webhook/ to them.",
            "More workers take no load off main.",
        )
    for load in context.loads:
        workflow = context.workflows.get(load.workflow_id)
        seconds = load.baseline.run.typical_seconds
        if workflow and workflow.caller_waits and seconds >= CALLER_PATIENCE_SECONDS:
            yield _advice(
                "response_mode",
                f"{load.name} keeps its callers waiting for minutes",
                Evidence(f"A run usually takes {duration(seconds)}", "run_seconds", seconds, "seconds"),
                "Have its webhook respond at once, and deliver the result by a callback.",
                "Callers that time out and try again run it twice.",
                **context.subject(load.workflow_id),
            )
            break


FINDING = FindingType(
    id="risky_settings",
    title="A setting invites trouble",
    stage="workers",
    when="`info`: concurrency under 5, no execution timeout, mixed versions, 20 webhooks a second on "
    "main alone, callers kept waiting for minutes, "
    "SQLite with an execution a second or 5 GB of data.",
    detect=detect,
)
