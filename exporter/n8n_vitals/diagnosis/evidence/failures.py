"""The confirmed rises in failures, each put down to a service, to one workflow, or to many."""

from collections import Counter
from dataclasses import dataclass

from n8n_vitals.diagnosis.evidence.changes import Change, Example, FailureTest
from n8n_vitals.diagnosis.evidence.services import time_by_service
from n8n_vitals.diagnosis.view import View

SERVICE_ERRORS = frozenset({"rate_limit", "quota", "credentials", "server", "network"})
WIDESPREAD_WORKFLOWS = 3


@dataclass(frozen=True, slots=True)
class Failures:
    test: FailureTest
    change: Change
    service: str | None = None
    workflow_id: str | None = None
    """With neither, many workflows fail."""

    @property
    def error(self) -> str | None:
        """The commonest kind."""
        kinds = Counter(
            e.error for e in self.change.examples if e.error and bool(self.service) == bool(e.service)
        )
        return kinds.most_common(1)[0][0] if kinds else None

    @property
    def examples(self) -> list[Example]:
        return [e for e in self.change.examples if e.service == self.service] or self.change.examples


def is_widespread(change: Change | None) -> bool:
    if change is None or len(change.workflows) < WIDESPREAD_WORKFLOWS:
        return False
    return max(change.workflows.values()) <= 0.7 * sum(change.workflows.values()) and not _service_of(change)


def _service_of(change: Change) -> str | None:
    """The service behind most of the failures whose cause was seen."""
    seen = [example.service for example in change.examples if example.execution_id]
    services = Counter(filter(None, seen))
    return services.most_common(1)[0][0] if services and 2 * services.total() >= len(seen) else None


def measure_failures(view: View) -> list[Failures]:
    baselines = view.baselines
    by_service = {
        name: Failures(service.failures, change, service=name)
        for name, service in baselines.services.items()
        if (change := service.failures.confirmed) and change.examples
    }
    shared = baselines.failures.confirmed
    if not (shared and (is_widespread(shared) or view.open_finding("workflow_failing"))):
        shared = None
    found = [Failures(baselines.failures, shared)] if shared else []
    for workflow_id in sorted(baselines.changed):
        test = baselines.workflows[workflow_id].failures
        if (change := test.confirmed) is None:
            continue
        own = Failures(test, change, workflow_id=workflow_id)
        if service := _service_of(change):
            # One endpoint or one credential can fail while the host's other callers are served.
            by_service.setdefault(service, Failures(test, change, service=service))
        elif shared and change.since >= shared.since and own.error in (None, found[0].error):
            continue
        elif change.examples or not by_service.keys() & time_by_service(view, workflow_id).keys():
            found.append(own)
    return [*by_service.values(), *found]
