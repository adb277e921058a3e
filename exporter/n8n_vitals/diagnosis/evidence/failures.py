"""The confirmed rises in failures, each put down to a service, to one workflow, or to many."""

from collections import Counter
from dataclasses import dataclass, field

from n8n_vitals.diagnosis.baselines.changes import Change, Example, FailureTest
from n8n_vitals.diagnosis.baselines.failures import error_of, service_behind, shared_error
from n8n_vitals.diagnosis.baselines.services import time_by_service
from n8n_vitals.diagnosis.baselines.view import BaselineView


@dataclass(frozen=True, slots=True)
class Failures:
    test: FailureTest
    change: Change
    service: str | None = None
    workflow_id: str | None = None
    """With neither, many workflows fail."""
    parts: dict[str, Change] = field(default_factory=dict)
    """By workflow: the rises in its own failures that are put down to this."""

    @property
    def workflow_ids(self) -> list[str]:
        heavy = (key for key, streak in self.change.losses.by_workflow.items() if streak.is_heavy)
        return list(dict.fromkeys((*self.change.workflows, *heavy, *self.parts)))

    @property
    def losing(self) -> list[str]:
        """The workflows that lose a large part of their runs to this."""
        return [
            key
            for key in self.workflow_ids
            if any(it.losses.are_heavy_for(key) for it in (self.change, self.parts.get(key, self.change)))
        ]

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


def _is_alike(own: Failures, group: Failures) -> bool:
    errors = set(filter(None, map(error_of, own.change.examples)))
    if errors and (error := shared_error(group.change)):
        return error in errors and own.error in (None, group.error)
    return own.error in (None, group.error)


def measure_failures(view: BaselineView) -> list[Failures]:
    baselines = view.baselines
    by_service = {
        name: Failures(service.failures, change, service=name)
        for name, service in baselines.services.items()
        if (change := service.failures.confirmed) and change.examples
    }
    shared = together if (together := baselines.failures.confirmed) and together.settled else None
    found = [Failures(baselines.failures, shared)] if shared else []
    for workflow_id in sorted(baselines.changed):
        test = baselines.workflows[workflow_id].failures
        if (change := test.confirmed) is None:
            continue
        own = Failures(test, change, workflow_id=workflow_id, parts={workflow_id: change})
        dominates = shared and 2 * shared.workflows.get(workflow_id, 0) > sum(shared.workflows.values())
        if service := service_behind(change):
            # One endpoint or one credential can fail while the host's other callers are served.
            by_service.setdefault(service, Failures(test, change, service=service)).parts[workflow_id] = (
                change
            )
        elif shared and change.since >= shared.since and _is_alike(own, found[0]) and not dominates:
            found[0].parts[workflow_id] = change
        elif not change.examples and (
            called := by_service.keys() & time_by_service(view, workflow_id).keys()
        ):
            by_service[min(called)].parts[workflow_id] = change
        else:
            found.append(own)
    # The other callers of its host can outnumber a workflow whose every run goes on past an error.
    for workflow_id in sorted(baselines.changed):
        test = baselines.workflows[workflow_id].skips
        change = test.confirmed
        if change and change.losses.are_heavy_for(workflow_id) and (service := service_behind(change)):
            by_service.setdefault(service, Failures(test, change, service=service)).parts[workflow_id] = (
                change
            )
    return [*by_service.values(), *found]
