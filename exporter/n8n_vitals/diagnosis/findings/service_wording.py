"""The sentences that the findings about a service have in common."""

from collections import Counter
from collections.abc import Iterator, Sequence

from n8n_vitals.diagnosis.baselines.changes import Change, Example
from n8n_vitals.diagnosis.evidence.failures import Failures
from n8n_vitals.diagnosis.findings.advice import set_concurrency
from n8n_vitals.diagnosis.findings.base import DiagnosisContext, present
from n8n_vitals.model.report import Evidence
from n8n_vitals.model.units import counted, duration, percent, rate

QUICK_LIMIT = "As a quick limit"
MORE_CALLS = "Do not add workers or raise concurrency: that sends the service more calls at once."
FINDING_OF_ERROR = {
    "rate_limit": "downstream_throttling",
    "quota": "downstream_throttling",
    "server": "downstream_failing",
    "network": "downstream_failing",
    "credentials": "workflow_failing",
}
OLD_EVIDENCE_SECONDS = 300.0


def typical(context: DiagnosisContext, key: str, examples: Sequence[Example]) -> Example:
    """The latest example of the workflow that has most. An open finding keeps its workflow if it can."""
    counts = Counter(example.workflow_id for example in examples)
    workflow_id, most = counts.most_common(1)[0]
    named = finding.subject.get("workflow_id", "") if (finding := context.open_finding(key)) else ""
    workflow_id = named if 2 * counts[named] >= most else workflow_id
    return next(example for example in reversed(examples) if example.workflow_id == workflow_id)


def service_name(host: str | None, node: str | None, models: set[str | None]) -> str:
    name = host or (f"The service behind the node {node}" if node else "A service")
    return f"{name} ({', '.join(sorted(filter(None, models)))})" if any(models) else name


def callers(context: DiagnosisContext, change: Change, example: Example) -> str:
    others = len(change.workflows.keys() - {example.workflow_id})
    return context.name_of(example.workflow_id) + (
        f" and {counted(others, 'other workflow')}" if others else ""
    )


def credential(context: DiagnosisContext, example: Example) -> Evidence | None:
    """Where no host is known, this is how a person finds the service."""
    steps = context.steps_of(example.workflow_id)
    name = next((step.credential for step in steps if step.name == example.node), None)
    return Evidence(f"The node {example.node} uses the credential {name}", "credential") if name else None


def other_workflows(context: DiagnosisContext, change: Change, example: Example) -> Evidence | None:
    others = [
        context.name_of(key)
        for key, _ in Counter(change.workflows).most_common()
        if key != example.workflow_id
    ]
    more = f" and {len(others) - 5} more" if len(others) > 5 else ""
    text = f"It also affects {', '.join(others[:5])}{more}"
    return Evidence(text, "other_workflows", len(others)) if others else None


def failure_ratio(failures: Failures, outcome: str, name: str) -> Evidence:
    change, test = failures.change, failures.test
    known = test.failed + test.succeeded
    share = percent(test.failed / known) if test.failed else "none"
    usual = f". Before that, {share} of {counted(known, 'run')} {outcome}" if known >= 5 else ""
    text = f"Since this began, {change.bad:.0f} of {counted(change.runs, 'run')} {outcome}{usual}"
    return Evidence(text, name, change.bad / change.runs, "ratio")


def evidence_age(context: DiagnosisContext, change: Change) -> Evidence | None:
    seconds = context.now - change.last_bad_at
    if seconds < OLD_EVIDENCE_SECONDS:
        return None
    text = f"It was last seen {duration(seconds)} ago. The finding stays until enough runs have gone well"
    return Evidence(text, "evidence_age_seconds", seconds, "seconds")


def ease_off(
    context: DiagnosisContext, service: str, example: Example, served_ratio: float
) -> tuple[str, ...]:
    """Fewer calls at once, down to what the service is known to take. `served_ratio` is the part of the
    slots now waiting for it that it would need at its usual speed, without the calls that it refuses."""
    limit = context.deployment.host_limits.get(service)
    at_once = sum(b.queue.active * context.slot_use[b.name].share_of(service) for b in context.backlogs)
    safe = limit.concurrent_calls if limit else None
    known = f", no more than its configured limit of {safe}" if safe else ""
    if safe is None and (measured := context.notes.limits.get(service)):
        safe, known = round(measured.calls_at_once), f", no more than {rate(measured.calls_per_second)}"
    workers = context.workers
    if safe is None and at_once >= 4 * workers:
        safe = round(at_once * served_ratio)
    each = safe // max(1, workers) if safe else 0
    lower = each and any(each < backlog.concurrency.value for backlog in context.backlogs)
    batching = f", or set Batching on the node {example.node}" if example.node and not example.model else ""
    return present(
        f"Send {example.host or 'it'} fewer calls{known}. Slow down what triggers "
        f"{context.name_of(example.workflow_id)}{batching}.",
        f"{QUICK_LIMIT}, {set_concurrency(context, each)}"
        f"{'' if context.regular else ' on ' + counted(workers, 'worker')} allows only {each * workers} "
        "runs at once. That slows every workflow."
        if lower and workers
        else None,
        "If you need this many calls, ask the service's owner for a higher limit.",
    )


def failing_services(context: DiagnosisContext, finding_id: str) -> Iterator[Failures]:
    """A service that gives errors of several kinds keeps its finding until another kind is clearly ahead."""
    for failures in context.rising_failures:
        votes = Counter(FINDING_OF_ERROR[e.error] for e in failures.examples if e.error in FINDING_OF_ERROR)
        if failures.service and votes:
            was_open = {kind for kind in votes if context.open_finding(f"{kind}:{failures.service}")}
            if max(votes, key=lambda kind: votes[kind] * (3 if kind in was_open else 1)) == finding_id:
                yield failures
