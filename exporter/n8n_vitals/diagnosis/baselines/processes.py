"""What is remembered about n8n's processes and their triggers."""

from dataclasses import dataclass, field

from n8n_vitals.diagnosis.baselines.foreign_workers import ForeignWorkerLog
from n8n_vitals.diagnosis.baselines.life import Life, LifeLog
from n8n_vitals.diagnosis.baselines.memory_growth import MemoryLog
from n8n_vitals.diagnosis.baselines.restarts import RestartLog
from n8n_vitals.diagnosis.baselines.rhythm_log import RhythmLog
from n8n_vitals.diagnosis.baselines.runners import RunnerLog
from n8n_vitals.diagnosis.baselines.schedules import ScheduleLog
from n8n_vitals.diagnosis.baselines.trigger_log import TriggerLog
from n8n_vitals.diagnosis.readings.view import View
from n8n_vitals.diagnosis.readings.window import Window
from n8n_vitals.model.readings import Sample
from n8n_vitals.model.readings.queue import FleetReading


@dataclass(slots=True)
class ProcessLogs:
    triggers: TriggerLog = field(default_factory=TriggerLog)
    restarts: RestartLog = field(default_factory=RestartLog)
    runners: RunnerLog = field(default_factory=RunnerLog)
    memory_growth: MemoryLog = field(default_factory=MemoryLog)
    foreign_workers: ForeignWorkerLog = field(default_factory=ForeignWorkerLog)
    schedules: ScheduleLog = field(default_factory=ScheduleLog)
    rhythms: RhythmLog = field(default_factory=RhythmLog)
    life: LifeLog = field(default_factory=LifeLog)

    def observe(self, sample: Sample, window: Window) -> None:
        """Call it after the window has the sample."""
        fleet = window.last_known(FleetReading)
        self.triggers.observe(sample, window)
        self.rhythms.observe(sample, window)
        self.restarts.observe(sample, window)
        self.runners.observe(sample, window.deployment, fleet.workers or 0 if fleet else 0)
        self.memory_growth.observe(sample)
        self.foreign_workers.observe(sample, fleet.workers or 0 if fleet else 0, window)
        self.schedules.observe(sample, window.deployment)

    def follow_main(self, view: View) -> Life:
        """Call it once in each tick."""
        life = self.life.follow(view)
        if view.regular and life.state != "unknown":
            is_there = None if life.state == "unreadable" else life.state != "gone"
            self.restarts.see_only_process(is_there, view.now)
        if life.state in ("gone", "unready", "just_back"):
            self.rhythms.hold(view.now)
        return life
