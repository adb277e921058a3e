"""Feeds outcomes to the failure tests: of each workflow, of each service, and of all workflows together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.changes import Change, Example, FailureTest
from n8n_vitals.diagnosis.baselines.losses import LIGHT
from n8n_vitals.diagnosis.baselines.responsiveness import EFFECT_ON_A_CALL
from n8n_vitals.diagnosis.baselines.run_counts import FEW_TRACES
from n8n_vitals.diagnosis.baselines.services import COMPUTE, service_of, time_by_service
from n8n_vitals.diagnosis.baselines.unsaved import continuing, service_called
from n8n_vitals.diagnosis.baselines.usual import Baselines, NodeBaseline, node_key
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.model.readings.executions import HTTP_REQUEST, ExecutionsReading, NodeTrace, Trace

SERVICE_ERRORS = frozenset({"rate_limit", "quota", "credentials", "server", "network"})
WIDESPREAD_WORKFLOWS = 3
UNEXPLAINED_FAILURES = 10
"""So many in different workflows at once have a cause in common, even if their errors do not show it."""
TIMEOUT_CODES = frozenset({"ETIMEDOUT", "ECONNABORTED", "ESOCKETTIMEDOUT"})

SELDOM = 0.1
"""A workflow that usually fails more often would raise the ratio of all runs whenever it is busy."""
KNOWN_RUNS = 20
"""Fewer do not show whether a workflow is meant to fail often."""


def observe(
    view: BaselineView,
    outcomes: Sequence[tuple[float, ExecutionsReading]],
    traces: Sequence[tuple[float, Trace]],
) -> None:
    baselines, now = view.baselines, view.now
    runs = baselines.failures.weekly_runs
    succeeded: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    for tally in (tally for _, reading in outcomes for tally in reading.tallies):
        succeeded[tally.workflow_id] += tally.succeeded
        failed[tally.workflow_id] += tally.failed

    good_calls: Counter[str] = Counter()
    bad_calls: defaultdict[str, list[Example]] = defaultdict(list)
    skips: defaultdict[str, list[Example | None]] = defaultdict(list)
    callers: defaultdict[str, set[str]] = defaultdict(set)
    examples: defaultdict[str, list[Example]] = defaultdict(list)
    # Sub-workflows first, since a parent's failure may be only theirs.
    for _, trace in sorted(traces, key=lambda seen: seen[1].execution.mode != "integrated"):
        calls = calls_of(view, trace, now)
        for name, error in calls.items():
            callers[name].add(trace.execution.workflow_id)
            if error:
                bad_calls[name].append(error)
            else:
                good_calls[name] += 1
        if trace.error or trace.execution.status in ("error", "crashed"):
            fatal = (error for error in calls.values() if error and error.failed)
            example = next(fatal, None) or _inherited(view, trace, examples) or _own_failure(trace, now)
            examples[trace.execution.workflow_id].append(example)
        elif trace.execution.status == "success":
            skips[trace.execution.workflow_id].append(skip_of(calls))
    unread = _unread_runs(view, succeeded, failed, [trace for _, trace in traces])
    failing = {name: change for name, it in baselines.services.items() if (change := it.failures.change)}
    for workflow_id, count in unread.items():
        called = time_by_service(view, workflow_id).keys() - {COMPUTE}
        if not (baseline := baselines.of(workflow_id)).has_traces:
            # Only its successes can end what its errors began, though they do not show whom it called.
            called |= {name for name, change in failing.items() if workflow_id in change.workflows}
            if baseline.skips.change:
                skips[workflow_id] += [None] * count
        for name in called:
            if _went_well(view, workflow_id, name, bad_calls.get(name, ())):
                good_calls[name] += count
                callers[name].add(workflow_id)

    for name in (+good_calls).keys() | bad_calls.keys():
        test = baselines.service(name).failures
        ended = test.add(
            len(bad_calls[name]), good_calls[name], now, test.among(len(baselines.services), 2 * runs)
        )
        _note(test.change, bad_calls[name])
        _end_with(baselines, ended)

    read = Counter(trace.execution.workflow_id for _, trace in traces)
    for name, service in baselines.services.items():
        if change := service.failures.change:
            lost = defaultdict[str, float](float)
            for example in bad_calls.get(name, ()):
                lost[example.workflow_id] += 1.0 if example.failed else example.skipped
            # All of a workflow's runs count, since only a few of them may call this service.
            its_runs = {
                w: read[w] + (unread[w] if unread[w] and _went_well(view, w, name, ()) else 0)
                for w in callers[name].union(change.losses.by_workflow)
            }
            _count_losses(service.failures, lost, its_runs, now)

    together, all_failed, all_succeeded, all_examples = baselines.failures, 0, 0, []
    all_runs: dict[str, int] = {}
    widespread = together.confirmed is not None and together.confirmed.settled
    for workflow_id in (succeeded + failed).keys() | examples.keys():
        test, count = baselines.entry(workflow_id).failures, failed[workflow_id]
        untraced = [Example(now, workflow_id, failed=True)] * min(count - len(examples[workflow_id]), 3)
        if test.usual_ratio < SELDOM and (widespread or not test.confirmed):
            all_failed, all_succeeded = all_failed + count, all_succeeded + succeeded[workflow_id]
            all_examples += examples[workflow_id] or untraced
            all_runs[workflow_id] = count + succeeded[workflow_id]
        test.add(count, succeeded[workflow_id], now, test.among(len(baselines.workflows), runs))
        _note(test.change, examples[workflow_id])
        _count_losses(test, failed, {workflow_id: count + succeeded[workflow_id]}, now)
    for workflow_id, successes in skips.items():
        test, bad = baselines.entry(workflow_id).skips, [skip for skip in successes if skip]
        test.add(len(bad), len(successes) - len(bad), now, test.among(len(baselines.workflows), runs))
        _note(test.change, bad)
        _count_losses(test, {workflow_id: sum(e.skipped for e in bad)}, {workflow_id: len(successes)}, now)
    for baseline in map(baselines.of, baselines.changed):  # A batch that was lost is followed by no run.
        _count_losses(baseline.failures, {}, {}, now)
        _count_losses(baseline.skips, {}, {}, now)
    if all_failed or all_succeeded:
        _end_with(baselines, together.add(all_failed, all_succeeded, now, 1))
    _note(together.change, all_examples)
    if change := together.confirmed:
        change.settled |= _share_a_cause(change)
    _count_losses(together, failed, all_runs, now)


def _count_losses(
    test: FailureTest, lost: Mapping[str, float], runs: Mapping[str, float], now: float
) -> None:
    if (change := test.change) is None:
        return
    usual_ratio: float | None = test.usual_ratio
    if all(map(_may_be_meant, change.examples)):
        known = test.failed + test.succeeded
        usual_ratio = test.failed / known if known >= KNOWN_RUNS else None
    change.losses.add(lost, runs, usual_ratio)
    if change.confirmed:
        change.losses.judge(change.runs, now - change.since)


def _may_be_meant(example: Example) -> bool:
    """A workflow may reject input, or try a service that it can do without."""
    return not example.failed or example.error in (None, "node", "other")


def _share_a_cause(change: Change) -> bool:
    """Whether the failures of several workflows are one incident that no service is behind."""
    failures = sum(change.workflows.values())
    if len(change.workflows) < WIDESPREAD_WORKFLOWS or max(change.workflows.values()) > 0.7 * failures:
        return False
    is_shared = shared_error(change) is not None or failures >= UNEXPLAINED_FAILURES
    return is_shared and not service_behind(change)


def error_of(example: Example) -> str | None:
    """An error of a node's own is the same only if its text is."""
    return example.digest if example.error in ("node", "other") else example.error


def shared_error(change: Change) -> str | None:
    """The error of most of the failures, if several workflows have it."""
    for error, count in Counter(filter(None, map(error_of, change.examples))).most_common(1):
        workflows = {example.workflow_id for example in change.examples if error_of(example) == error}
        if len(workflows) >= WIDESPREAD_WORKFLOWS and 2 * count >= len(change.examples):
            return error
    return None


def service_behind(change: Change) -> str | None:
    """The service behind most of the failures whose cause was seen."""
    seen = [example.service for example in change.examples if example.execution_id]
    services = Counter(filter(None, seen))
    return services.most_common(1)[0][0] if services and 2 * services.total() >= len(seen) else None


def _unread_runs(
    view: BaselineView, succeeded: Counter[str], failed: Counter[str], traces: list[Trace]
) -> Counter[str]:
    """By workflow, the successful runs that were not saved, or not read at a high pace.

    Failed runs are read first. To keep a workflow's ratio true, the same part of its successes counts."""
    read = Counter((trace.execution.workflow_id, trace.execution.status == "success") for trace in traces)
    capped = len(traces) >= FEW_TRACES
    runs: Counter[str] = Counter()
    for workflow_id, count in (+succeeded).items():
        saved = view.baselines.of(workflow_id).has_traces
        if capped or not saved:
            failures = failed[workflow_id]
            part = min(1.0, read[workflow_id, False] / failures) if capped and failures else 1.0
            runs[workflow_id] = max(0, round(count * part) - read[workflow_id, True] * saved)
    return runs


def _went_well(view: BaselineView, workflow_id: str, service: str, fresh: Sequence[Example]) -> bool:
    """Under continue-on-error, a success says nothing of its calls until it is read. If it never can be, it
    speaks only against that workflow's own errors."""
    change = view.baselines.service(service).failures.change
    if view.baselines.of(workflow_id).has_traces:
        return all(error.failed for error in (*fresh, *(change.examples if change else ())))
    continues = any(service_called(view, workflow_id, it) == service for it in continuing(view, workflow_id))
    return not continues or (change is not None and workflow_id in change.workflows)


def _note(change: Change | None, examples: list[Example]) -> None:
    for example in examples:
        if change:
            change.note(example)


def _end_with(baselines: Baselines, ended: Change | None) -> None:
    """When a failure that many workflows shared has ended, a rare one need not show that by its own runs."""
    if ended and len(ended.workflows) >= 3:
        for workflow_id in ended.workflows.keys() & baselines.workflows.keys():
            baseline = baselines.workflows[workflow_id]
            for test in (baseline.failures, baseline.skips):
                if test.change and test.change.last_bad_at <= ended.ended_at:
                    test.end()


def calls_of(view: BaselineView, trace: Trace, at: float) -> dict[str, Example | None]:
    """The services that a run called, each with its error if it gave one."""
    run = trace.execution
    nodes = view.baselines.entry(run.workflow_id).nodes
    calls: dict[str, Example | None] = {}
    for node in trace.nodes:
        if node.kind != "call" or node.error_kind not in (None, "own", *SERVICE_ERRORS):
            continue
        if node.error_kind in SERVICE_ERRORS and node.host:
            nodes.setdefault(node_key(node), NodeBaseline(kind=node.kind)).host = node.host
        host = node.host or (known.host if (known := nodes.get(node_key(node))) else None)
        name = service_of(view, run.workflow_id, node_key(node), node.kind, host)
        if name is None or _is_own_timeout(view, node):
            continue
        calls.setdefault(name, None)
        if node.error_kind in SERVICE_ERRORS:
            calls[name] = Example(
                *(at, run.workflow_id, run.id, node.name, name, host, node.model, node.error_kind, node.code),
                failed=run.status != "success",
                retries=node.retries,
                skipped=_skipped(node),
            )
    return calls


def skip_of(calls: Mapping[str, Example | None]) -> Example | None:
    """The error that cost a successful run most of its calls, unless that was only the odd one."""
    errors = (error for error in calls.values() if error and error.skipped >= LIGHT)
    return max(errors, key=lambda error: error.skipped, default=None)


def _skipped(node: NodeTrace) -> float:
    """The part of its calls that a node with an error went on without."""
    # Only a language model leaves a run for each try. Of other nodes, n8n stores the last try.
    if node.model and node.retries and 0 < node.failed_calls < node.runs:
        return 0.0
    # A node that cannot connect or log in, as to a database, gives one error for all its items.
    is_for_each_item = node.type == HTTP_REQUEST or ((node.code or "").isdigit() and node.code != "401")
    calls = node.items if is_for_each_item or node.failed_calls > node.runs else node.runs
    return min(1.0, node.failed_calls / calls) if node.failed_calls else 1.0


def _is_own_timeout(view: BaselineView, node: NodeTrace) -> bool:
    """The worker's event loop was too busy to take the answer in time."""
    if node.code not in TIMEOUT_CODES:
        return False
    return EFFECT_ON_A_CALL * (view.responsiveness.delay_seconds or 0.0) > max(node.seconds, 1.0)


def _inherited(view: BaselineView, trace: Trace, fresh: Mapping[str, list[Example]]) -> Example | None:
    """The failure of a run whose sub-workflow failed at a service is put down to that service."""
    run, node = trace.execution, next((node for node in trace.nodes if node.failed), None)
    if node is None or node.kind != "subworkflow" or node.error_kind not in SERVICE_ERRORS:
        return None
    steps = view.steps_of(run.workflow_id)
    child = next((step.target_workflow_id for step in steps if step.name == node.name), None) or ""
    change = view.baselines.of(child).failures.change
    seen: list[Example] = [*(change.examples if change else ()), *fresh.get(child, ())]
    like = next((e for e in reversed(seen) if e.service and e.error == node.error_kind), None)
    if like is None:
        return None
    return replace(like, at=view.now, workflow_id=run.workflow_id, execution_id=run.id, node=node.name)


def _own_failure(trace: Trace, at: float) -> Example:
    run, node = trace.execution, next((node for node in trace.nodes if node.failed), None)
    kind = node.error_kind if node and node.error_kind not in SERVICE_ERRORS else None
    return Example(
        at,
        run.workflow_id,
        run.id,
        node=node.name if node else None,
        host=node.host if node else None,
        error=kind if kind and kind != "own" else trace.error,
        code=node.code if node else None,
        failed=True,
        seconds=run.run_seconds or 0.0,
        digest=node.error_digest if node else None,
    )
