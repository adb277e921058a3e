"""Code nodes wait for a task runner: it has no free place, or there is none.

Each worker has a runner for each language, which takes a fixed number of tasks whatever its concurrency.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from n8n_vitals.diagnosis.baselines.runners import (
    RUNNERS,
    Runner,
    is_limit_a_guess,
    limit_of,
    runner_of,
)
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
    running: float | None
    """Those of them that do not wait, by the time that they take while the runners have room."""
    places: int
    workflow_id: str | None
    """The one with most of them."""


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    if not context.deployment.read_payloads:
        raise CannotJudge("Payloads are not read, because VITALS_READ_PAYLOADS is false")
    traces = sorted(context.traces_within(FAILURE_SECONDS), key=lambda t: t.execution.stopped_stamp or 0)
    for runner in RUNNERS:
        if with_code := [t for t in traces if any(runner_of(node) == runner for node in t.nodes)]:
            yield from _detect_for(context, runner, with_code)


def _detect_for(context: DiagnosisContext, runner: Runner, with_code: list[Trace]) -> Iterator[Detection]:
    refused = [trace for trace in with_code if _gave_up(trace, runner)]
    # It is over when runs that began after the last refusal have been served.
    last_refusal = (refused[-1].execution.stopped_stamp or 0) if refused else 0
    served_since = sum((t.execution.started_stamp or 0) > last_refusal for t in with_code)
    if served_since >= 10:
        refused = []
    tasks = _tasks(context, runner)
    margin = 1 if context.open_finding("runners_saturated") else MARGIN
    # The limit may be higher than we were told. Tasks that take no longer than ever are not waiting.
    do_wait = (
        not is_limit_a_guess(context.deployment)
        if tasks.running is None
        else tasks.mean > MARGIN * tasks.running
    )
    is_over_limit = 0 < margin * tasks.places < tasks.mean and do_wait
    if refused or is_over_limit:
        began = min((trace.execution.started_stamp or 0 for trace in refused), default=0)
        served = sum(not _gave_up(t, runner) and (t.execution.started_stamp or 0) > began for t in with_code)
        finding = _finding(context, runner, tasks, refused, served, is_over_limit=is_over_limit)
        users = context.logs.runners.users
        # A workflow whose runs have not been seen may have code in either language.
        may_use_it = {
            w.id
            for w in context.workflows.values()
            if any(step.type in RUNNER_TYPES for step in w.steps or ())
            and ((w.id, runner) in users or not any((w.id, other) in users for other in RUNNERS))
        }
        yield Detection(
            harming(finding, [None, *(trace.execution.workflow_id for trace in refused)]),
            "self",
            1.0,
            confirm_seconds=0 if refused else 9,
            leads_to=frozenset({"slow_runs", "gave_up"}),
            scope=Scope(workflow_ids=frozenset(may_use_it.union(t.execution.workflow_id for t in with_code))),
        )


def _gave_up(trace: Trace, runner: Runner) -> bool:
    return any(node.error_kind == "runner_wait" and runner_of(node) == runner for node in trace.nodes)


def _code_seconds(context: DiagnosisContext, trace: Trace, runner: Runner) -> float:
    tasks = (
        n for n in trace.nodes if runner_of(n) == runner and not (context.is_1x and n.language == "python")
    )
    return sum(node.seconds - node.retry_pause_seconds for node in tasks)


def _tasks(context: DiagnosisContext, runner: Runner) -> _Tasks:
    """A run is known only once it has ended, so the span lies one run's length back.

    Its time in Code nodes is taken as spread evenly over the run.
    """
    runs = [
        (at - (run.age_seconds or 0), run.run_seconds, in_code, run.workflow_id, reading.weights)
        for at, reading in context.window.series(PayloadsReading, context.now - FAILURE_SECONDS)
        for trace in reading.traces
        if (in_code := _code_seconds(context, trace, runner)) and (run := trace.execution).run_seconds
    ]
    end = context.now - (median(seconds or 0 for _, seconds, *_ in runs[-20:]) if runs else 0)
    by_workflow = defaultdict[str, float](float)
    comparable = running = 0.0
    for stopped_at, seconds, in_code, workflow_id, weights in runs:
        if seconds and (within := min(stopped_at, end) - max(stopped_at - seconds, end - SPAN_SECONDS)) > 0:
            share = within * min(1.0, in_code / seconds) * weights.get(workflow_id, 1.0) / SPAN_SECONDS
            by_workflow[workflow_id] += share
            if (calm_seconds := context.logs.runners.calm_seconds(workflow_id, runner)) is not None:
                comparable, running = comparable + share, running + share * calm_seconds / in_code
    mean = sum(by_workflow.values())
    return _Tasks(
        mean,
        mean * running / comparable if comparable > mean / 2 else None,
        context.workers * limit_of(context.deployment, runner) if context.has_runners else 0,
        max(by_workflow, key=by_workflow.__getitem__, default=None),
    )


def _under_way(context: DiagnosisContext, runner: Runner, tasks: _Tasks) -> str:
    each = "process" if context.regular else "worker"
    under_way = f"About {number(tasks.mean)} {runner} Code nodes are under way at once"
    if tasks.running and tasks.running > MARGIN * tasks.places:
        running = number(round(tasks.running / context.workers))
        return (
            f"{under_way}. By the time that they take, about {running} for each {each} run, and the rest wait"
        )
    limit = limit_of(context.deployment, runner)
    return f"{under_way}, and the runners take {tasks.places}: {limit} for each {each}"


def _finding(
    context: DiagnosisContext,
    runner: Runner,
    tasks: _Tasks,
    refused: list[Trace],
    served: int,
    *,
    is_over_limit: bool,
) -> Finding:
    is_python, is_missing = runner == "Python", bool(refused) and not served
    nodes = "Python Code nodes" if is_python else "Code nodes"
    workflows = Counter(trace.execution.workflow_id for trace in refused)
    workflow_id = workflows.most_common(1)[0][0] if refused else tasks.workflow_id
    gave_up = f"{counted(len(refused), 'run')} failed because no runner took the task in time"
    each = "n8n process" if context.regular else "worker"
    enlarge = (
        "If the code mostly waits, as for a request, raise N8N_RUNNERS_MAX_CONCURRENCY to "
        + ("the number of executions that run at once" if context.regular else "the worker's concurrency")
        + ". Set it on the runner's container"
        + ("." if context.deployment.runners_external else f" in external mode, and otherwise on the {each}.")
    )
    shorten = "If the code mostly computes, make it do less: " + (
        "each Python task is a process, and needs a core."
        if is_python
        else "a runner has one thread for all its tasks."
    )
    start_python = "Python has a runner of its own. Start it from the n8nio/runners image, in external mode."
    is_assumed = context.deployment.runner_concurrency.origin == "assumed" and not refused
    return Finding(
        id="runners_saturated",
        key="runners_saturated:python" if is_python else "",
        reason="missing" if is_missing else "busy",
        summary=f"No task runner takes the {nodes}' tasks"
        if is_missing
        else f"{nodes} wait for a task runner",
        severity="critical" if is_missing and len(refused) >= 3 else "warning",
        confidence="medium" if is_assumed or (is_missing and len(refused) < 3) else "high",
        subject=context.subject(workflow_id),
        evidence=present(
            Evidence(gave_up, "runner_wait_failures", len(refused)) if refused else None,
            Evidence(f"No {nodes[:-1]} has been served since they began", "served_runs", 0)
            if is_missing
            else None,
            Evidence(_under_way(context, runner, tasks), "runner_tasks", tasks.mean)
            if is_over_limit and not is_missing
            else None,
        ),
        do=present(
            start_python if is_python else None,
            RUNNER_STEP,
            "If the runner is there, read its log: one task that never ends can block it.",
        )
        if is_missing
        else present(enlarge, shorten, RUNNER_STEP if refused and not is_over_limit else None),
        avoid=(
            "Do not raise the concurrency. More executions would only wait for the same runner.",
            "Do not raise N8N_RUNNERS_TASK_REQUEST_TIMEOUT. The tasks would hold their slots for longer.",
        ),
        confirm=(
            f"A {runner} runner takes {limit_of(context.deployment, runner)} tasks by default. If you have "
            "changed N8N_RUNNERS_MAX_CONCURRENCY, give n8n-vitals the value that the runner has.",
        )
        if is_assumed
        else (),
        execution_ids=tuple(trace.execution.id for trace in refused[-10:]),
    )


FINDING = FindingType(
    id="runners_saturated",
    when="A Code node failed because no task runner took its task, or for half a minute more Code nodes are "
    "under way than the runners take at once. JavaScript and Python are judged apart.",
    detect=detect,
    ok_without="harm_shows_elsewhere",
    alert=alerts.WORKERS_SATURATED,
    bottleneck="`self`",
)
