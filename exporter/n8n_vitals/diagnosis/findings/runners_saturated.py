"""Code nodes wait for a task runner: it has no free place, or there is none.

Each worker has its own runner, which takes a fixed number of tasks whatever the worker's concurrency.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.advice import RUNNER_STEP
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    FindingType,
    Scope,
    need_executions,
    present,
)
from n8n_vitals.diagnosis.findings.harm import harming
from n8n_vitals.model.readings.executions import RUNNER_TYPES, PayloadsReading, Trace
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, number

SPAN_SECONDS = 30.0
"""Over which the tasks are averaged, so that a burst that drains is not reported."""
MARGIN = 1.2
FAILURE_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class _Tasks:
    mean: float
    """Code nodes under way at once, running or waiting."""
    places: int | None
    workflow_id: str | None
    """The one with most of them."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    if not context.deployment.read_payloads:
        raise CannotJudge("Payloads are not read, because VITALS_READ_PAYLOADS is false")
    with_code = [t for t in context.traces_within(FAILURE_SECONDS) if _code_seconds(t) is not None]
    with_code.sort(key=lambda trace: trace.execution.stopped_stamp or 0)
    refused = [trace for trace in with_code if _gave_up(trace)]
    # It is over when runs that began after the last refusal have been served.
    last_refusal = (refused[-1].execution.stopped_stamp or 0) if refused else 0
    served_since = sum((t.execution.started_stamp or 0) > last_refusal for t in with_code)
    if served_since >= 10:
        refused = []
    tasks = _tasks(context)
    margin = 1 if context.open_finding("runners_saturated") else MARGIN
    is_over_limit = tasks.places is not None and tasks.mean > margin * tasks.places
    if refused or is_over_limit:
        began = min((trace.execution.started_stamp or 0 for trace in refused), default=0)
        served = sum(not _gave_up(t) and (t.execution.started_stamp or 0) > began for t in with_code)
        finding = _finding(context, tasks, refused, served, is_over_limit=is_over_limit)
        with_code_nodes = {
            w.id for w in context.workflows.values() if any(s.type in RUNNER_TYPES for s in w.steps or ())
        }
        yield Detection(
            harming(finding, [None, *(trace.execution.workflow_id for trace in refused)]),
            "self",
            1.0,
            confirm_seconds=0 if refused else 9,
            leads_to=frozenset({"slow_runs", "gave_up"}),
            scope=Scope(
                workflow_ids=frozenset(with_code_nodes.union(t.execution.workflow_id for t in with_code))
            ),
        )


def _gave_up(trace: Trace) -> bool:
    return any(node.error_kind == "runner_wait" for node in trace.nodes)


def _code_seconds(trace: Trace) -> float | None:
    times = [node.seconds - node.retry_pause_seconds for node in trace.nodes if node.type in RUNNER_TYPES]
    return sum(times) if times else None


def _tasks(context: DiagnosisContext) -> _Tasks:
    """A run is known only once it has ended, so the span lies one run's length back.

    Its time in Code nodes is taken as spread evenly over the run.
    """
    runs = [
        (at - (run.age_seconds or 0), run.run_seconds, in_code, run.workflow_id, reading.weights)
        for at, reading in context.window.series(PayloadsReading, context.now - FAILURE_SECONDS)
        for trace in reading.traces
        if (in_code := _code_seconds(trace)) and (run := trace.execution).run_seconds
    ]
    end = context.now - (median(seconds or 0 for _, seconds, *_ in runs[-20:]) if runs else 0)
    by_workflow = defaultdict[str, float](float)
    for stopped_at, seconds, in_code, workflow_id, weights in runs:
        if seconds and (within := min(stopped_at, end) - max(stopped_at - seconds, end - SPAN_SECONDS)) > 0:
            by_workflow[workflow_id] += within * min(1.0, in_code / seconds) * weights.get(workflow_id, 1.0)
    busiest = max(by_workflow, key=by_workflow.__getitem__, default=None)
    return _Tasks(sum(by_workflow.values()) / SPAN_SECONDS, context.runner_places, busiest)


def _finding(
    context: DiagnosisContext, tasks: _Tasks, refused: list[Trace], served: int, *, is_over_limit: bool
) -> Finding:
    limit = context.deployment.runner_concurrency
    is_missing = bool(refused) and not served
    workflows = Counter(trace.execution.workflow_id for trace in refused)
    workflow_id = workflows.most_common(1)[0][0] if refused else tasks.workflow_id
    gave_up = f"{counted(len(refused), 'run')} failed because no runner took the task in time"
    under_way = (
        f"About {number(tasks.mean)} Code nodes are under way at once, and the runners take "
        f"{tasks.places}: {limit.value} for each {'process' if context.regular else 'worker'}"
    )
    enlarge = (
        "If the code mostly waits, as for a request, raise N8N_RUNNERS_MAX_CONCURRENCY to the worker's "
        "concurrency. Set it on the runner's container in external mode, and otherwise on the worker."
    )
    shorten = "If the code mostly computes, make it do less: a runner has one thread for all its tasks."
    is_assumed = limit.origin == "assumed" and not refused
    return Finding(
        id="runners_saturated",
        reason="missing" if is_missing else "busy",
        summary="No task runner takes the Code nodes' tasks"
        if is_missing
        else "Code nodes wait for a task runner",
        severity="critical" if is_missing and len(refused) >= 3 else "warning",
        confidence="medium" if is_assumed or (is_missing and len(refused) < 3) else "high",
        subject=context.subject(workflow_id),
        evidence=present(
            Evidence(gave_up, "runner_wait_failures", len(refused)) if refused else None,
            Evidence("No Code node has been served since they began", "served_runs", 0)
            if is_missing
            else None,
            Evidence(under_way, "runner_tasks", tasks.mean) if is_over_limit and not is_missing else None,
        ),
        do=(RUNNER_STEP, "If the runner is there, read its log: one task that never ends can block it.")
        if is_missing
        else present(enlarge, shorten, RUNNER_STEP if refused and not is_over_limit else None),
        avoid=(
            "Do not raise the worker's concurrency. More executions would only wait for the same runner.",
            "Do not raise N8N_RUNNERS_TASK_REQUEST_TIMEOUT. The tasks would hold their slots for longer.",
        ),
        confirm=(
            f"This assumes n8n's default of {limit.value} tasks for a runner. If you have changed "
            "N8N_RUNNERS_MAX_CONCURRENCY, give it to n8n-vitals too.",
        )
        if is_assumed
        else (),
        execution_ids=tuple(trace.execution.id for trace in refused[-10:]),
    )


FINDING = FindingType(
    id="runners_saturated",
    when="A Code node failed because no task runner took its task, or for half a minute more Code nodes are "
    "under way than the runners take at once.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
)
