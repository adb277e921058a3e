"""Whether a workflow's runs start when its rules say they should, in a time zone that is only assumed."""

from dataclasses import dataclass

from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.schedules import Schedule, is_near_clock_change

LATE_SECONDS = 120.0
STRAY_MEMORY_SECONDS = 8 * 86400
"""In another zone, the runs of "weekdays, 8 to 17" fit for a part of each day."""


@dataclass(slots=True)
class ZoneEvidence:
    fitted: bool = False
    pinned: bool = False
    """A run has fitted a rule for one hour of the day, as it would in no other zone."""
    strays: tuple[float, ...] = ()
    """The last two starts that fitted no rule."""

    @property
    def contradicts(self) -> bool:
        """Beside runs that fit, one stray is a run that was late."""
        return len(self.strays) > self.fitted

    @property
    def confirms(self) -> bool:
        return self.fitted and not self.contradicts

    def see(self, workflow: Workflow, zone: str, start: float) -> None:
        """`start` is of a run that one of its Schedule Triggers started."""
        if start in self.strays or is_near_clock_change(zone, start):
            return
        fitting = [rule for rule in workflow.schedules if rule.on_any_day().fits(zone, start, LATE_SECONDS)]
        if not fitting:
            self.strays = (*self.strays[-1:], start) if _has_only_known_rules(workflow) else ()
        elif all(map(_is_for_one_hour, fitting)):
            self.fitted, self.pinned, self.strays = True, True, ()
        else:
            # Beside a rule for every few minutes, a nightly one could be in any zone.
            self.fitted |= len(workflow.schedules) == 1
            self.strays = tuple(at for at in self.strays if start - at < STRAY_MEMORY_SECONDS)


def only_rules_start_it(workflow: Workflow) -> bool:
    """Pollers and listeners start runs of the same mode as a schedule's."""
    others = (trigger for trigger in workflow.triggers or () if trigger.kind in ("poller", "listener"))
    return _has_only_known_rules(workflow) and not any(others)


def _has_only_known_rules(workflow: Workflow) -> bool:
    """A rule that cannot be read fires at any time, and so does one that makes up a missed run."""
    return not any(rule.makes_up for rule in workflow.schedules) and all(
        trigger.schedules for trigger in workflow.triggers or () if trigger.kind == "schedule"
    )


def _is_for_one_hour(rule: Schedule) -> bool:
    return rule.cron.split()[2].isdigit() and rule.spread_seconds < 3600
