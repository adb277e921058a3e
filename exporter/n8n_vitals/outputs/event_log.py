"""The log of a running monitor: a line when something begins or ends, and silence in between."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from n8n_vitals.history.incidents import Event
from n8n_vitals.model.deployment import has_tag
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.executions import WorkflowsReading
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.units import duration

log = logging.getLogger(__name__)

SOURCE_NAMES = {
    "redis": "Redis",
    "postgres": "PostgreSQL",
    "sqlite": "SQLite",
    "n8n": "n8n",
    "pgbouncer": "PgBouncer",
}
BURST = 3
QUIET_SECONDS = 600
"""A source that keeps failing and recovering gets BURST failure lines in this time."""


def printable(text: str) -> str:
    """A name from n8n must not be able to start a new line or steer the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


@dataclass(slots=True)
class _Outage:
    since: float
    logged: set[str]
    """The kinds of failure that have had their line."""


class EventLog:
    def __init__(self, receiver_tags: Iterable[str] = ()) -> None:
        self._receiver_tags, self._checked = set(receiver_tags), WorkflowsReading()
        self._failing: dict[str, dict[str, Sample]] = {}
        self._outages: dict[str, _Outage] = {}
        self._logged_at: dict[str, list[float]] = {}
        self._gaps: set[str] = set()
        self._strangers: set[str] = set()

    def note_samples(self, samples: Iterable[Sample], now: float) -> None:
        for sample in samples:
            failing = self._failing.setdefault(sample.source, {})
            if sample.failure:
                failing[sample.collector] = sample
            else:
                failing.pop(sample.collector, None)
            for gap in sample.gaps:
                if gap.name not in self._gaps:
                    self._gaps.add(gap.name)
                    log.info("Limited view: %s Remedy: %s", printable(gap.message), printable(gap.remedy))
        for source, failing in self._failing.items():
            if failing:
                self._note_failures(source, failing.values(), now)
            elif (outage := self._outages.pop(source, None)) and outage.logged:
                log.info("%s can be read again, after %s", SOURCE_NAMES[source], duration(now - outage.since))

    def _note_failures(self, source: str, samples: Iterable[Sample], now: float) -> None:
        outage = self._outages.setdefault(source, _Outage(now, set()))
        recent = self._logged_at[source] = [
            at for at in self._logged_at.get(source, []) if now - at < QUIET_SECONDS
        ]
        for failure in (sample.failure for sample in samples if sample.failure):
            if failure.kind not in outage.logged and len(recent) < BURST:
                outage.logged.add(failure.kind)
                recent.append(now)
                log.warning("%s", printable(failure.message))

    def note_policy(self, snapshot: Snapshot) -> None:
        """A misspelt workflow would leave its limit or window without effect, and nobody the wiser."""
        deployment, names = snapshot.deployment, snapshot.workflow_names()
        windows = (name for window in deployment.backlog_windows for name in window.workflows)
        strangers = {*deployment.max_wait_by_workflow, *windows, *(d.workflow for d in deployment.deadlines)}
        strangers = strangers.difference(names, names.values())
        is_new, self._checked = snapshot.workflows is not self._checked, snapshot.workflows
        for rule in deployment.severity_rules if is_new else ():
            if rule.workflow and not any(map(rule.names, (*names, *names.values()))):
                strangers.add(rule.workflow)
        for name in sorted(strangers - self._strangers) if names else ():
            self._strangers.add(name)
            log.warning("VITALS_CONFIG names the workflow %r, but none has that name or id", name)
        if names and is_new:
            self._note_tags(snapshot)

    def _note_tags(self, snapshot: Snapshot) -> None:
        tags = self._receiver_tags.union(*(rule.tags for rule in snapshot.deployment.severity_rules))
        worn = {workflow.tags for workflow in snapshot.workflows.workflows}
        why = "tags cannot be read: run grants.sql again" if worn == {None} else "no workflow has it"
        for tag in sorted(tags):
            if f"tag {tag}" not in self._strangers and not any(has_tag(own, tag) for own in worn):
                self._strangers.add(f"tag {tag}")
                log.warning("VITALS_CONFIG names the tag %r, but %s", tag, why)

    def note_events(self, events: Iterable[Event]) -> None:
        for event in events:
            finding = event.incident.finding
            if event.kind in ("opened", "escalated"):
                log.warning("%s %s: %s", finding.severity, finding.id, printable(finding.summary))
            else:
                log.info(
                    "%s %s", "resolved" if event.kind == "resolved" else "can no longer judge", finding.id
                )
