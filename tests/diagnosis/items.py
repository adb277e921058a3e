"""Feeds the diagnosis successful runs with their items, at any pace."""

from itertools import count

from n8n_vitals.model.items import Outlet
from n8n_vitals.model.readings.executions import (
    BackfillReading,
    Execution,
    ExecutionsReading,
    NodeTrace,
    Past,
    PayloadsReading,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from tests.diagnosis.watch import Watch


def fetch_and_filter(fetched, kept, digest=0, name="Keep"):
    outlets = [Outlet("Start", 1, next_node="Fetch"), Outlet("Fetch", fetched, "source", 0, 1, name, 7)]
    outlets += [Outlet(name, kept, "gate", 0, fetched, "Store", digest)] * bool(fetched)
    return (*outlets, *[Outlet("Store", kept, "source", 0, kept, digest=8)] * bool(fetched and kept))


def switch(*items):
    return tuple(Outlet("Route", n, "gate", way, 1, f"Way {way}") for way, n in enumerate(items))


class Shop(Watch):
    """One workflow, `sync`."""

    def __init__(self, mode="webhook", **deployment):
        super().__init__(**deployment)
        self.mode, self._run_ids = mode, count(1)
        self.publish()

    def publish(self, **fields):
        usual = {"name": "sync", "active": True, "version": "v1", "scheduled": self.mode == "trigger"}
        self.always(WorkflowsReading((Workflow("w1", **usual | fields),)))

    def trace(self, outlets, ago=0.0, **fields):
        stamps = (self.now - ago,) * 3
        run = Execution(next(self._run_ids), "w1", "success", self.mode, *stamps, age_seconds=ago)
        return Trace(run, outlets=outlets, **{"nodes": (NodeTrace("Start", kind="trigger"),)} | fields)

    def run(self, outlets, times=1, every=5, at_once=1, weights=None, **fields):
        """Returns the findings about items after the last run."""
        for _ in range(times):
            self.now += every - 5
            traces = tuple(self.trace(outlets, **fields) for _ in range(at_once))
            finished = tuple(trace.execution for trace in traces)
            rows = ExecutionsReading(2, elapsed_seconds=5, tallies=(Tally("w1", at_once),), finished=finished)
            self.see(rows, PayloadsReading(traces, weights=weights or {}))
        return self.found()

    def stored(self, runs):
        """`runs` are pairs of an age and outlets, oldest first."""
        self.see(BackfillReading((Past("w1", tuple(self.trace(it, ago) for ago, it in runs)),), done=True))
        return self.found()

    def found(self):
        return [finding for finding in self.reports[-1].findings if finding.id == "workflow_ineffective"]
