"""What each workflow did over a range, as the rows of a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from n8n_vitals.model.completeness import COMPLETE, Completeness, completeness
from n8n_vitals.model.history import Totals, WorkflowTotal
from n8n_vitals.model.readings.executions import BUCKETS_SECONDS, Workflow
from n8n_vitals.model.report import SEVERITY_LEVELS, Finding, Report
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.model.units import duration
from n8n_vitals.outputs.triggers import workflows_of
from n8n_vitals_dashboard.context import Moment, source

BUCKET_LABELS = (
    *(f"≤ {duration(bound)}" for bound in BUCKETS_SECONDS),
    f"> {duration(BUCKETS_SECONDS[-1])}",
)


@dataclass(slots=True)
class Row:
    """Every figure is None when executions could not be read in the range, or it needs runs and has none."""

    id: str
    name: str
    workflow: Workflow | None
    """None for one that was deleted, or whose definition cannot be read."""
    total: WorkflowTotal | None
    is_deleted: bool = False
    slot_share: float | None = None
    runs: int | None = None
    per_second: float | None = None
    failed: int | None = None
    failed_ratio: float | None = None
    stored_bytes: int | None = None
    known: Completeness = COMPLETE

    @property
    def hidden_errors(self) -> list[str]:
        """The nodes whose errors cannot have been seen."""
        steps = self.workflow.steps if self.workflow and not self.known.has_data else None
        return [step.name for step in steps or () if step.continues]

    @property
    def last_success_at(self) -> float | None:
        return self.total.last_success_at if self.total else None

    def wait_bucket(self, fraction: float) -> int | None:
        return bucket_of(self.total.wait_buckets, fraction) if self.total and self.known.has_waits else None

    def run_bucket(self, fraction: float) -> int | None:
        return (
            bucket_of(self.total.run_buckets, fraction) if self.total and self.known.has_run_times else None
        )

    @property
    def mean_wait_seconds(self) -> float | None:
        count = sum(self.total.wait_buckets) if self.total and self.known.has_waits else 0
        return self.total.wait_sum_seconds / count if self.total and count else None

    @property
    def mean_run_seconds(self) -> float | None:
        count = sum(self.total.run_buckets) if self.total and self.known.has_run_times else 0
        return self.total.run_sum_seconds / count if self.total and count else None


def bucket_of(counts: Sequence[int], fraction: float) -> int | None:
    """The bucket that a percentile falls in. A figure inside it would be made up, so none is given."""
    rank = sum(counts) * fraction
    return next(index for index, upto in enumerate(accumulate(counts)) if upto >= rank) if rank > 0 else None


def workflow_names(snapshot: Snapshot) -> dict[str, str]:
    """Also the last names of those that were deleted."""
    return source().history.deleted_workflow_names() | snapshot.workflow_names()


@dataclass(slots=True)
class Callers:
    """Of one sub-workflow."""

    parents: dict[str, Workflow] = field(default_factory=dict)
    waiting: set[bool] = field(default_factory=set)
    """Whether they wait for it. Some may, and others not."""

    @property
    def is_outside_slots(self) -> bool:
        return self.waiting == {False}

    @property
    def place(self) -> str:
        if len(self.waiting) > 1:
            return "in its parent's slot, or outside the slots"
        return "outside the slots" if self.is_outside_slots else "in its parent's slot"


def callers_by_workflow(snapshot: Snapshot) -> dict[str, Callers]:
    found = defaultdict[str, Callers](Callers)
    for workflow in snapshot.workflows.workflows:
        for step in workflow.steps or ():
            if step.kind == "subworkflow" and step.target_workflow_id:
                found[step.target_workflow_id].parents[workflow.id] = workflow
                found[step.target_workflow_id].waiting.add(not step.detaches)
    # Runs that pile up outside the slots show it too, where no definition names their workflow.
    for finding in snapshot.report.findings:
        if finding.id == "fanout_unbounded" and (id := finding.subject.get("workflow_id")):
            found[id].waiting = {False}
    return dict(found)


def findings_by_workflow(report: Report) -> dict[str, list[Finding]]:
    """Those that name or harm each one. The most pressing is first."""
    found = defaultdict[str, list[Finding]](list)
    for finding in sorted(
        report.findings, key=lambda it: (it.muted is not None, -SEVERITY_LEVELS[it.severity])
    ):
        for id in workflows_of(finding):
            found[id].append(finding)
    return dict(found)


def workflow_rows(moment: Moment, totals: Totals | None = None, only: str | None = None) -> list[Row]:
    totals = totals or source().history.workflow_totals(moment.start, moment.end)
    known = {workflow.id: workflow for workflow in moment.snapshot.workflows.workflows}
    deleted = source().history.deleted_workflow_names()
    ids = {*known, *totals.workflows} if only is None else {only} & {*known, *totals.workflows, *deleted}
    all_slot_seconds = sum(total.slot_seconds for total in totals.workflows.values())
    sizes_known = sizes_are_read(moment)
    rows = []
    for id in ids:
        workflow, total = known.get(id), totals.workflows.get(id)
        row = Row(id, (workflow and workflow.name) or deleted.get(id) or id, workflow, total)
        row.is_deleted = workflow is None and id in deleted
        row.known = completeness(total, totals, workflow, moment.snapshot)
        if all_slot_seconds:
            row.slot_share = total.slot_seconds / all_slot_seconds if total else 0.0
        if totals.observed_seconds:
            row.runs, row.failed = (total.succeeded + total.failed, total.failed) if total else (0, 0)
            row.per_second = row.runs / totals.observed_seconds
            row.failed_ratio = row.failed / row.runs if row.runs else None
            if not row.known.has_counts:
                row.runs, row.per_second, row.failed_ratio = row.runs or None, None, None
                row.failed = row.failed if row.known.counts_failures else None
            stored = total.stored_bytes if total else 0
            row.stored_bytes = stored if stored or sizes_known else None
        rows.append(row)
    return rows


def sizes_are_read(moment: Moment) -> bool:
    """Where they are not, history holds a zero that means nothing."""
    payloads = moment.report.collectors.get("payloads")
    return moment.deployment.read_payloads and bool(payloads and not payloads.gaps)
