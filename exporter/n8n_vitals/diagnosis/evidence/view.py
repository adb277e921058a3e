"""All the evidence of one tick. Each piece is worked out once, when it is first needed."""

from functools import cached_property

from n8n_vitals.diagnosis.baselines.processes import ProcessLogs
from n8n_vitals.diagnosis.baselines.runaways import Runaways
from n8n_vitals.diagnosis.baselines.usual import Baselines
from n8n_vitals.diagnosis.baselines.view import BaselineView
from n8n_vitals.diagnosis.evidence import experiments, service_limits
from n8n_vitals.diagnosis.evidence.backlog import Backlog
from n8n_vitals.diagnosis.evidence.computing import Computing
from n8n_vitals.diagnosis.evidence.failures import Failures, measure_failures
from n8n_vitals.diagnosis.evidence.growth import measure_growth
from n8n_vitals.diagnosis.evidence.notes import Circle, Intervention, Notes
from n8n_vitals.diagnosis.evidence.self_made import SURE_ERRORS, find_circle
from n8n_vitals.diagnosis.evidence.silences import RhythmEvidence, measure_rhythms
from n8n_vitals.diagnosis.evidence.slot_account import SlotUse
from n8n_vitals.diagnosis.evidence.slowdowns import Slowdown, measure_slowdowns
from n8n_vitals.diagnosis.evidence.table_growth import measure_room, measure_tables
from n8n_vitals.diagnosis.evidence.trigger_faults import Fault, find_faults
from n8n_vitals.diagnosis.evidence.waits import Waits, measure_waits
from n8n_vitals.diagnosis.readings import connections, sources
from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.model.report import Budget, Growth
from n8n_vitals.model.table_growth import DataTableRoom, TableGrowth


class EvidenceView(BaselineView):
    def __init__(
        self,
        window: Window,
        now: float,
        baselines: Baselines,
        logs: ProcessLogs,
        runaways: Runaways,
        notes: Notes,
    ) -> None:
        super().__init__(window, now, baselines, logs, runaways)
        self.notes = notes

    def take_notes(self) -> None:
        """Call it once, after the baselines have learned from this tick's readings."""
        notes = self.notes
        for backlog in self.backlogs:
            experiments.follow(self, backlog, notes)
            if backlog.concurrency.origin == "observed":
                notes.concurrency[backlog.name] = backlog.concurrency.value
        notes.limits = service_limits.still_true(self, notes.limits)
        slowdowns = [slowdown for slowdown in self.slowdowns if slowdown.change.confirmed]
        notes.slow = {slowdown.service for slowdown in slowdowns if not slowdown.is_faint}
        limiting = {name for use in self.slot_use.values() for name in use.limiting}
        sure = (s for s in slowdowns if not s.held_up and (s.service in limiting or s.factor >= 2))
        notes.limits |= {s.service: s.limit for s in sure if s.limit}
        for slowdown in slowdowns:
            if slowdown.at_no_limit:
                notes.limits.pop(slowdown.service, None)
        notes.circles = {
            name: circle
            for name, circle in self.circles.items()
            if circle.errors >= SURE_ERRORS or circle.is_counted
        }
        notes.blocked = next(((s.change.since, self.now) for s in slowdowns if s.blocks), notes.blocked)
        notes.answered |= sources.answered(self)

    @cached_property
    def backlogs(self) -> list[Backlog]:
        return [Backlog(self, queue.series, self.notes) for queue in self.queue_series]

    @cached_property
    def waits(self) -> dict[str, Waits]:
        return {backlog.name: measure_waits(self, backlog) for backlog in self.backlogs}

    @cached_property
    def rising_failures(self) -> list[Failures]:
        return measure_failures(self)

    @cached_property
    def trigger_faults(self) -> list[Fault]:
        return find_faults(self)

    @cached_property
    def rhythms(self) -> RhythmEvidence:
        return measure_rhythms(self)

    def steps_up(self, backlog: Backlog) -> list[Intervention]:
        """In the present backlog, or in one that has only just moved into the new slots."""
        steps = (d for d in self.notes.interventions if d.queue == backlog.name and experiments.is_step_up(d))
        return [
            step for step in steps if step.at >= (backlog.log.waiting_since or self.now) or not step.ended
        ]

    def last_step_up(self, backlog: Backlog) -> Intervention | None:
        return next(reversed(self.steps_up(backlog)), None)

    @cached_property
    def slowdowns(self) -> list[Slowdown]:
        backlog = max((b for b in self.backlogs if b.present), key=lambda b: b.queue.waiting, default=None)
        steps = self.steps_up(backlog)[-2:] if backlog else ()
        return measure_slowdowns(self, backlog, self.notes, steps)

    @cached_property
    def computing(self) -> Computing:
        return Computing(self, self.slowdowns)

    @cached_property
    def slot_use(self) -> dict[str, SlotUse]:
        return {backlog.name: SlotUse(self, backlog, self.slowdowns) for backlog in self.backlogs}

    @cached_property
    def circles(self) -> dict[str, Circle]:
        return {
            b.name: circle
            for b in self.backlogs
            if (circle := find_circle(self, b, self.notes.circles.get(b.name)))
        }

    @cached_property
    def database_time(self) -> tuple[float, float] | None:
        """If most of it goes to n8n's own queries: a job's time in its slot, and that part of it."""
        for backlog in self.backlogs:
            seconds, held = self.slot_use[backlog.name].database_seconds, backlog.slot_seconds or 0.0
            if seconds and seconds >= held / 2:
                return held, min(held, seconds)
        return None

    @cached_property
    def database_is_busy(self) -> bool:
        """Slot time goes to queries that PostgreSQL is working on, so the distance is not the reason."""
        working = sum(use.active_ratio * use.client.sessions for use in self.pools)
        active = sum(backlog.queue.active for backlog in self.backlogs)
        held = sum(use.client.sessions for use in self.pools)
        return self.database_time is not None and working > 0 and working >= 0.4 * min(active, held)

    @cached_property
    def budget(self) -> Budget | None:
        return connections.measure_budget(self, self.processes, self.pool_sizes)

    @cached_property
    def growth(self) -> Growth | None:
        return measure_growth(self, self.table_growth)

    @cached_property
    def table_growth(self) -> tuple[TableGrowth, ...]:
        return measure_tables(self)

    @cached_property
    def data_table_room(self) -> DataTableRoom | None:
        return measure_room(self, self.table_growth)
