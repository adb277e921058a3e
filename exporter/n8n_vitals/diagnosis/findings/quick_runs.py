"""A case of `workflow_ineffective` for runs that leave no data: none takes as long as the work used to."""

from collections.abc import Iterator

from n8n_vitals.diagnosis.baselines.losses import BLIP_RUNS
from n8n_vitals.diagnosis.baselines.passages import Spell
from n8n_vitals.diagnosis.baselines.quick_runs import has_filter, may_skip_unseen
from n8n_vitals.diagnosis.baselines.unsaved import hiding_errors, service_called
from n8n_vitals.diagnosis.findings.advice import recent_edit, save_successes
from n8n_vitals.diagnosis.findings.base import DiagnosisContext, present
from n8n_vitals.diagnosis.findings.harm import NAMES_SHOWN
from n8n_vitals.model.readings.executions import Step
from n8n_vitals.model.report import Evidence, Finding
from n8n_vitals.model.units import counted, duration


def quick_workflows(context: DiagnosisContext) -> Iterator[tuple[str, Finding]]:
    for workflow_id in sorted(context.baselines.changed):
        passage = context.baselines.of(workflow_id).full_runs
        spell = passage.confirmed if passage else None
        if spell and spell.runs >= BLIP_RUNS and may_skip_unseen(context, workflow_id):
            yield workflow_id, _finding(context, workflow_id, spell)


def _named(step: Step) -> str:
    return f"{step.name} ({step.host})" if step.host else step.name


def _finding(context: DiagnosisContext, workflow_id: str, spell: Spell) -> Finding:
    baseline, hidden = context.baselines.of(workflow_id), hiding_errors(context, workflow_id)
    failing = {failures.service for failures in context.rising_failures}
    refused = next((step for step in hidden if service_called(context, workflow_id, step) in failing), None)
    suspect = refused or (hidden[0] if len(hidden) == 1 else None)
    names = ", ".join(map(_named, hidden[:NAMES_SHOWN]))
    causes = present(
        f"a call may be refused, since the run goes on after an error in {names}" if hidden else None,
        "a filter may pass nothing" if has_filter(context, workflow_id) else "it may find nothing to do",
    )
    return Finding(
        id="workflow_ineffective",
        key=f"workflow_ineffective:{workflow_id}",
        reason="stops_early",
        confidence="medium" if refused else "low",
        since=spell.since,
        summary=f"{context.name_of(workflow_id)} succeeds, but its runs end too soon to do their usual work",
        subject=context.subject(
            workflow_id, node=suspect.name if suspect else None, host=suspect.host if suspect else None
        ),
        evidence=present(
            Evidence(
                f"Each of its last {counted(spell.runs, 'run')} took less than "
                f"{duration(baseline.full_seconds)}. Before that, they took "
                f"{duration(baseline.usual.mean_seconds)} on average",
                "quick_runs",
                spell.runs,
            ),
            Evidence(
                f"n8n keeps no data of these successes, so the cause is unknown: {', or '.join(causes)}",
                "hidden",
                1,
            ),
            Evidence(f"Other runs get errors from the service of {_named(refused)}", "service_fails")
            if refused
            else None,
            recent_edit(context, workflow_id, spell.since),
        ),
        do=(
            "Check that the work of these runs has arrived where it should.",
            f"{save_successes(context, workflow_id)} to see at which node it stops.",
        ),
        avoid=("Do not take a count of 0 failures to mean that the work was done.",),
        confirm=("If there is really nothing to do, or a service has become quicker, silence this finding.",),
    )
