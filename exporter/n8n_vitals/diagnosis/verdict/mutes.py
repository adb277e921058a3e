"""Which mute or silence applies to a finding."""

from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.model.deployment import Mute
from n8n_vitals.model.report import Finding
from n8n_vitals.model.silences import mute_for


def mute_of(context: DiagnosisContext, finding: Finding) -> Mute | None:
    return mute_for(finding, context.deployment.mutes, context.now)
