"""Several workflows whose runs a test spells out: how many go well, and how the others are lost."""

from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Step,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from tests.diagnosis.watch import Watch

HOST = "erp.example"
STEPS = (Step("Call", host=HOST),)
CHECKOUT = Workflow("w1", "Checkout", steps=STEPS, tags=("Shop",))
TRIAL = Workflow("w2", "Trial", steps=STEPS, tags=("sandbox", "shop"))


class Shop(Watch):
    def __init__(self, workflows=(CHECKOUT, TRIAL), past_runs=60, **deployment):
        super().__init__(**deployment)
        self.always(WorkflowsReading(tuple(workflows)))
        for _ in range(past_runs // 10):
            self.runs({workflow.id: (10, 0) for workflow in workflows})

    def runs(self, counts, *, ticks=1, gap=5, swallowed=False, saved=True, failures=None, **error):
        """`counts` has the good and the bad runs of each workflow in one tick. `error` describes the node."""
        for _ in range(ticks):
            self.now += gap - 5
            traces, tallies = [], []
            for workflow_id, (good, bad) in counts.items():
                traces += [
                    self._trace(workflow_id, failed=False, type=error.get("type", ""))
                    for _ in range(good * saved)
                ]
                traces += [self._trace(workflow_id, failed=not swallowed, **error) for _ in range(bad)]
                tallies.append(Tally(workflow_id, good + bad * swallowed, bad * (not swallowed)))
            finished = tuple(trace.execution for trace in traces)
            rows = ExecutionsReading(2, elapsed_seconds=gap, tallies=tuple(tallies), finished=finished)
            self.see(rows, PayloadsReading(tuple(traces)), **failures or {})
        return self.reports[-1]

    def _trace(self, workflow_id, *, failed, **error):
        status = "error" if failed else "success"
        run = Execution(next(self._ids), workflow_id, status, "webhook", self.now, self.now, self.now + 0.1)
        node = NodeTrace("Call", kind="call", seconds=0.09, failed=failed, **{"host": HOST} | error)
        return Trace(run, 0.01, (node,), "node" if failed else None)

    def statuses(self):
        return {report.status for report in self.reports}
