"""The latest calls to each trigger that has answered with an error, and how many of them did not get in."""

from collections import Counter, deque
from dataclasses import dataclass, field

from n8n_vitals.model.readings.executions import ExecutionsReading
from n8n_vitals.model.readings.triggers import WebhookCalls
from n8n_vitals.model.triggers import Trigger

READINGS = 8
"""Only those with a call count, so they cover 40 s of a busy webhook, and 8 calls of a quiet one."""
CLEAN_READINGS = 3
FORGOTTEN_SECONDS = 86400.0


@dataclass(slots=True)
class _Entry:
    at: float
    calls: WebhookCalls
    runs: int = 0
    """That the workflow has finished between this reading and the next, less those of its other triggers."""

    @property
    def has_errors(self) -> bool:
        return bool(self.calls.not_found or self.calls.errors)


@dataclass(frozen=True, slots=True)
class Refusals:
    calls: int
    not_found: int
    errors: dict[int, int]
    """By status: those that n8n answered itself, without a run."""
    times: list[float]
    """Of the readings that had an error."""

    @property
    def refused(self) -> int:
        return self.not_found + sum(self.errors.values())


@dataclass(slots=True)
class Calls:
    since: float
    entries: deque[_Entry] = field(default_factory=lambda: deque(maxlen=READINGS))
    runs_before: int = 0
    """The runs that the workflow finished just before the first entry, whose answers it may hold."""

    def refusals(self, *, workflow_answers: bool, open_runs: int) -> Refusals:
        """An error that the workflow itself sent, or that its failure caused, is no refusal."""
        accepted = sum(entry.calls.accepted for entry in self.entries)
        not_found = sum(entry.calls.not_found for entry in self.entries)
        errors = sum((Counter(entry.calls.errors) for entry in self.entries), Counter[int]())
        # Some clients send their login only after they have been asked for it.
        errors[401] -= min(errors[401], accepted)
        calls = accepted + not_found + errors.total()
        runs = self.runs_before + sum(entry.runs for entry in self.entries) + open_runs
        spare_runs = max(0, runs - accepted)
        for status in sorted(errors, reverse=True):
            if workflow_answers or status >= 500:
                explained = min(errors[status], spare_runs)
                errors[status], spare_runs = errors[status] - explained, spare_runs - explained
        return Refusals(calls, not_found, dict(+errors), [e.at for e in self.entries if e.has_errors])


@dataclass(slots=True)
class CallLog:
    by_trigger: dict[tuple[str, Trigger | None], Calls] = field(default_factory=dict)
    last_runs: dict[str, int] = field(default_factory=dict)
    """By workflow: those of the latest reading of executions."""

    def add(self, reported: tuple[WebhookCalls, ...], at: float) -> None:
        for calls in reported:
            key, entry = (calls.workflow_id, calls.trigger), _Entry(at, calls)
            if key not in self.by_trigger and entry.has_errors:
                self.by_trigger[key] = Calls(at, runs_before=self.last_runs.get(calls.workflow_id, 0))
            if log := self.by_trigger.get(key):
                log.runs_before = log.entries[0].runs if len(log.entries) == READINGS else log.runs_before
                log.entries.append(entry)
        accepted = Counter[str]()
        for calls in reported:
            accepted[calls.workflow_id] += calls.accepted
        for (workflow_id, _), log in self.by_trigger.items():
            last = log.entries[-1]
            last.runs -= accepted[workflow_id] - last.calls.accepted * (last.at == at)
        self.by_trigger = {
            key: log
            for key, log in self.by_trigger.items()
            if any(
                e.has_errors and abs(at - e.at) < FORGOTTEN_SECONDS
                for e in list(log.entries)[-CLEAN_READINGS:]
            )
        }

    def count_runs(self, reading: ExecutionsReading) -> None:
        runs = {t.workflow_id: t.succeeded + t.failed for t in reading.tallies if t.succeeded or t.failed}
        for run in reading.finished:
            if run.mode == "trigger" and runs.get(run.workflow_id):
                runs[run.workflow_id] -= 1
        self.last_runs = runs
        for (workflow_id, _), log in self.by_trigger.items():
            log.entries[-1].runs += runs.get(workflow_id, 0)
