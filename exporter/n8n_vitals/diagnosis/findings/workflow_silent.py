"""A workflow that did not run when its schedule, its deadline or its own past says that it should."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.evidence.silences import stored_runs_are_read
from n8n_vitals.diagnosis.findings import alerts
from n8n_vitals.diagnosis.findings.base import (
    CannotJudge,
    Detection,
    DiagnosisContext,
    Doubt,
    FindingType,
    need,
    need_executions,
)
from n8n_vitals.diagnosis.findings.missed_schedules import missed_deadlines, missed_schedules
from n8n_vitals.diagnosis.findings.silent_triggers import unusual_silences


def detect(context: DiagnosisContext) -> Iterator[Detection]:
    need_executions(context)
    if not context.workflows and context.failures("workflows"):
        raise Doubt("n8n's workflows cannot be read, so a missed schedule would go unnoticed")
    need(context.workflows or None, "No workflow is known")
    caught_up = stored_runs_are_read(context)
    found = [*missed_schedules(context, stored_runs_read=caught_up), *missed_deadlines(context)]
    found += unusual_silences(context)
    if not found:
        need(caught_up or None, "Stored executions are still being read")
        if context.logs.schedules.seen.zone_is_wrong:
            raise CannotJudge(
                f"Schedules do not fire in the time zone {context.deployment.timezone}, so a missed one is "
                "reported a day late: give n8n-vitals main's GENERIC_TIMEZONE"
            )
    yield from found


FINDING = FindingType(
    id="workflow_silent",
    when="A [Schedule Trigger did not fire, or a deadline has passed](triggers.md#schedules). "
    "Or a webhook, form, chat or poller has [missed its usual events](triggers.md#rhythms), "
    "at a time at which it does not rest.",
    detect=detect,
    ok_without="found_later",
    alert=alerts.WORKFLOW_TROUBLE,
)
