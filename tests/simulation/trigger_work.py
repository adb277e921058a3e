"""The work of the healthy week: a schedule fetches items, a filter drops some, and a call writes them."""

from bisect import bisect
from dataclasses import dataclass, replace
from random import Random

from n8n_vitals.model.items import Outlet
from n8n_vitals.model.readings.executions import NodeTrace, Step
from tests.simulation import senders

HTTP, HOSTS = "n8n-nodes-base.httpRequest", 25


@dataclass
class Work:
    random: Random
    steps: tuple[Step, ...]
    passed_share: float
    call_seconds: float
    spread: float
    records: list[float] | None
    """When the things appear that a schedule fetches. None: it fetches the same list each time."""
    fetched_at: float

    @classmethod
    def drawn(cls, random, scheduled, start, end):
        passed_share, continues = random.choice((1, 1, 1, 0.95, 0.5, 0.1)), random.random() < 0.3
        write = Step("Write", HTTP, host=f"api{random.randrange(HOSTS)}.example", continues=continues)
        steps = (Step("Fetch", HTTP, host="source.example"),) * scheduled + (write,)
        if passed_share < 1:
            steps = tuple(replace(step, may_be_skipped=True) for step in steps)
        sender = random.choice((None, senders.shop, senders.office, senders.seldom)) if scheduled else None
        records = list(sender(random, start, end)) if sender else None
        seconds, spread = senders.between(random, 0.05, 3), random.uniform(0.1, 0.7)
        return cls(random, steps, passed_share, seconds, spread, records, start)

    def run(self, trigger, at):
        """Its nodes, and the items that leave each."""
        nodes, outlets, items = [NodeTrace(trigger.node, trigger.type, "trigger")], [], 1
        if trigger.kind == "schedule":
            items = 20
            if self.records is not None:
                items = bisect(self.records, at) - bisect(self.records, min(at, self.fetched_at))
            self.fetched_at = at
            nodes.append(self._call(self.steps[0], 0.2))
            outlets.append(Outlet("Fetch", items, "source", received=1, next_node="Filter"))
        if items:
            passed = sum(self.random.random() < self.passed_share for _ in range(min(items, 50)))
            outlets.append(Outlet("Filter", passed, "gate", received=items, next_node="Write"))
            if passed:
                nodes.append(self._call(self.steps[-1], self.call_seconds))
                outlets.append(Outlet("Write", passed, "source", received=passed))
        return tuple(nodes), tuple(outlets)

    def _call(self, step, seconds):
        seconds *= self.random.lognormvariate(0, self.spread)
        return NodeTrace(step.name, step.type, "call", seconds, host=step.host)
