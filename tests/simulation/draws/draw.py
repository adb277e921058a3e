"""One attempt to draw an incident, and the choices that the kinds share."""

from dataclasses import dataclass, replace
from random import Random

from tests.simulation.system import System, Workflow

BUSIEST = 0.92
"""The most of its slots that a healthy fleet keeps busy."""


@dataclass
class Draw:
    random: Random
    size: Random
    """It gives the same numbers in many attempts in a row, so that hard sizes are not the ones dropped."""
    system: System
    """A draw may replace it."""
    at: float

    def workflow(self):
        """The more a workflow runs, the likelier it is chosen."""
        return busy_workflow(self.random, self.system)

    def workflows(self):
        """All, or one."""
        return self.system.workflows if self.random.random() < 0.4 else [self.workflow()]

    def host(self, weight=lambda workflow, host: 1.0):
        return self.host_of(self.workflow(), weight)

    def slow_host(self):
        return self.host(Workflow.seconds_at)

    def host_of(self, workflow, weight=Workflow.seconds_at):
        hosts = [node.host for node in workflow.nodes if node.host]
        return self.random.choices(hosts, [weight(workflow, host) for host in hosts])[0]

    def fill(self, ratio):
        """Scales the unscheduled traffic until that share of the slots is busy. False if it cannot."""
        system = self.system
        scheduled = system.busy_slots(self.at, [w for w in system.workflows if w.period_seconds])
        free = system.busy_slots(self.at) - scheduled
        if ratio > BUSIEST or free <= 1e-9 or ratio * system.slots <= scheduled:
            return False
        factor = (ratio * system.slots - scheduled) / free
        workflows = (
            w if w.period_seconds else replace(w, per_second=w.per_second * factor) for w in system.workflows
        )
        # So full a fleet would have no room for a busier hour.
        pace = system.rhythm(self.at)
        workflows = (w if w.period_seconds else replace(w, per_second=w.per_second * pace) for w in workflows)
        self.system = replace(
            system, workflows=tuple(workflows), night_ratio=1.0, weekend_ratio=1.0, daily_slowdown=0.0
        )
        return True


def busy_workflow(random, system):
    return random.choices(system.workflows, [w.per_second for w in system.workflows])[0]
