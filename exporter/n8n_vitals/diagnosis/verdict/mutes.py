"""Which mute or silence applies to a finding."""

from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.report import Finding


def mute_of(context: DiagnosisContext, finding: Finding) -> Mute | None:
    values = {*finding.subject.values(), finding.key}
    if any(evidence.name == "other_workflows" for evidence in finding.evidence):
        # Its subject names only one of its workflows, and that one's mute must not hide the others.
        values -= {finding.subject.get(name, "") for name in ("workflow", "workflow_id", "node")}
    for mute in context.deployment.mutes:
        in_force = mute.until is None or context.now < mute.until
        if in_force and mute.finding == finding.id and (mute.subject is None or mute.subject in values):
            return mute
    return None
