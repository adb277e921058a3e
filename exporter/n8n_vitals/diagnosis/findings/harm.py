"""Which workflows a finding harms, and how badly. Every finding about lost runs takes its severity here."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from n8n_vitals.diagnosis.baselines.losses import Streak
from n8n_vitals.diagnosis.evidence.failures import Failures
from n8n_vitals.diagnosis.evidence.hung import is_overdue
from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.model.readings.queue import Job
from n8n_vitals.model.report import Evidence, Finding, Harm, Severity

NAMES_SHOWN = 5


def harming(
    finding: Finding, workflow_ids: Iterable[str | None], critical: Container[str | None] | None = None
) -> Finding:
    """None stands for n8n as a whole, or for a workflow that is not known.

    With `critical`, the finding is critical for those workflows and a warning for the others. Without it,
    its severity holds for all."""

    def severity_for(workflow_id: str | None) -> Severity:
        return finding.severity if critical is None else "critical" if workflow_id in critical else "warning"

    harms = tuple(Harm(key or "", severity_for(key)) for key in dict.fromkeys(workflow_ids))
    is_critical = any(harm.severity == "critical" for harm in harms)
    return replace(finding, harms=harms, severity="critical" if is_critical else finding.severity)


def with_losses(context: DiagnosisContext, finding: Finding, failures: Failures) -> Finding:
    affected, losing = failures.workflow_ids, failures.losing
    # The figures in its evidence are totals, and do not show whose losses are heavy.
    if losing and failures.workflow_id is None and 2 * failures.change.bad < failures.change.runs:
        more = f" and {len(losing) - NAMES_SHOWN} more" if len(losing) > NAMES_SHOWN else ""
        names = ", ".join(map(context.name_of, losing[:NAMES_SHOWN]))
        text = f"A large part of the runs of {names}{more} is lost"
        first, *rest = finding.evidence
        finding = replace(finding, evidence=(first, Evidence(text, "losing_workflows", len(losing)), *rest))
    return harming(finding, affected or [None], set(losing))


def is_losing_to_hangs(context: DiagnosisContext, workflow_id: str, jobs: Sequence[Job]) -> bool:
    """A run that does not end is lost once it is past its timeout, or else past its wait limit."""
    limit_seconds = context.deployment.wait_limit_seconds(workflow_id, context.name_of(workflow_id))
    ages = [
        age for job in jobs if (age := job.run_seconds or 0.0) >= limit_seconds or is_overdue(context, job)
    ]
    if not ages:
        return False
    seconds, sightings = max(ages), context.baselines.of(workflow_id).rhythm.starts_at
    # The readings cover some minutes. At a slow pace, its sightings go further back.
    finished = max(
        context.outcomes(seconds)[0][workflow_id], sum(context.now - at < seconds for at in sightings)
    )
    streak = Streak()
    streak.add(len(ages), len(ages) + finished, 0.0)
    return streak.judge(streak.runs, seconds)
