"""Advice about settings that do no harm now, but make an incident more likely or worse."""

from collections.abc import Iterator
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.unsaved import hiding_errors
from n8n_vitals.diagnosis.findings.advice import save_successes, set_concurrency
from n8n_vitals.diagnosis.findings.base import Detection, DiagnosisContext, FindingType, need_backlogs
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.sqlite_load import sqlite_load
from n8n_vitals.model.units import counted, duration, rate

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
            Evidence(
                "Each worker has its own connection pool, but runs few executions",
                "concurrency",
                concurrency.value,
            ),
            "Unless you keep it low to protect a service or the CPU, "
            f"run fewer workers with {set_concurrency(context, 10)}.",
            "Do not add many more of these small workers. They use up PostgreSQL's connections.",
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
            "Executions have no timeout, so one that hangs will never be stopped",
            Evidence(
                "EXECUTIONS_TIMEOUT is not set, and "
                f"{counted(len(unlimited), 'active workflow has', 'active workflows have')} none either",
                "workflows",
                len(unlimited),
            ),
            "Set EXECUTIONS_TIMEOUT, in seconds, a little above the longest execution that you expect.",
            "Do not set it lower than a normal execution takes. n8n would cancel good executions.",
        )
    versions = sorted({i.version for i in context.fleet.instances if i.version}) if context.fleet else []
    if len(versions) > 1:
        yield _advice(
            "version",
            f"n8n's processes run different versions: {', '.join(versions)}",
            Evidence(
                "All processes must agree on the database schema and the job format",
                "versions",
                len(versions),
            ),
            "Upgrade them all to one version, starting with the main process, and pin the image tag.",
            "Do not leave an upgrade half done.",
        )
    webhooks = [run for run in context.rows.values() if run.mode == "webhook"]
    arrivals = sum(backlog.rates.arrivals for backlog in backlogs if backlog.rates)
    per_second = arrivals * len(webhooks) / max(1, len(context.rows))
    if context.fleet and context.fleet.webhooks == 0 and per_second >= HEAVY_WEBHOOKS_PER_SECOND:
        yield _advice(
            "webhook_processes",
            "The main process handles a heavy webhook load alone",
            Evidence(
                f"Webhooks arrive at {rate(per_second)}", "webhooks_per_second", per_second, "per_second"
            ),
            "Start separate webhook processes (n8n webhook), and route /webhook/ to them.",
            "Do not add workers for this. They take no webhook load off the main process.",
        )
    for workflow_id in {key: None for backlog in backlogs for key in backlog.holders}:
        workflow = context.workflows.get(workflow_id)
        seconds = context.usual_run_seconds(workflow_id) or 0.0
        if workflow and workflow.caller_waits and seconds >= CALLER_PATIENCE_SECONDS:
            yield _advice(
                "response_mode",
                f"{workflow.name} keeps its callers waiting for minutes",
                Evidence(f"A run usually takes {duration(seconds)}", "run_seconds", seconds, "seconds"),
                "Set its Webhook node to respond immediately, and send the result with a callback.",
                "Do not let callers retry after a timeout. The workflow would run twice.",
                **context.subject(workflow_id),
            )
            break
    yield from _unseen_errors(context)


def _unseen_errors(context: DiagnosisContext) -> Iterator[Detection]:
    hiding = {key: steps for key in context.baselines.workflows if (steps := hiding_errors(context, key))}
    if not hiding:
        return
    first, *others = sorted(hiding, key=lambda key: (context.name_of(key), key))
    more = f" and {counted(len(others), 'other workflow')}" if others else ""
    names = f". The same goes for {', '.join(map(context.name_of, others[:5]))}" if others else ""
    advice = _advice(
        "EXECUTIONS_DATA_SAVE_ON_SUCCESS",
        f"It is unknown whether the calls of {context.name_of(first)}{more} work",
        Evidence(
            f"The node {hiding[first][0].name} continues on error, so a run succeeds even if its call is "
            f"refused, and n8n keeps no data of these successes{names}",
            "workflows",
            len(hiding),
        ),
        f"{save_successes(context, first)} to see such errors. Or let the node stop the workflow on error.",
        "Do not take a count of 0 failures to mean that the work was done.",
        **context.subject(first),
    )
    yield replace(advice, is_blind_spot=True)


FINDING = FindingType(
    id="risky_settings",
    when="Advice only. The concurrency is under 5, executions have no timeout, processes run different"
    " versions, the main process alone takes 20 webhooks a second, webhook callers wait for minutes,"
    " SQLite has an execution a second or 5 GB of data, or a node continues on error in runs that leave no"
    " data.",
    detect=detect,
    ok_without="no_harm_yet",
)
