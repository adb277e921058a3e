"""The severity that a report shows: that of the harm, as the policy file rates it, and passed on to a cause.

The diagnosis itself never reads it, so the policy changes who is woken and not what is found.
"""

from dataclasses import replace

from n8n_vitals.diagnosis.findings.base import DiagnosisContext
from n8n_vitals.model.deployment import SeverityRule
from n8n_vitals.model.report import SEVERITY_LEVELS, Evidence, Finding, Harm, Severity

POLICY = "policy"
"""The name of the evidence that says what the policy did."""
NEVER_RAISED = frozenset({"backlog_growing", "oversized_payloads"})
"""A wait limit says when a backlog is critical, and large payloads cost their workflow nothing."""


def _rule_of(context: DiagnosisContext, workflow_id: str | None) -> SeverityRule | None:
    rules = context.deployment.severity_rules
    remembered = context.baselines.severity_rules.get(workflow_id or "")
    return remembered if remembered in rules else None


def is_lowered(context: DiagnosisContext, workflow_id: str | None) -> bool:
    rule = _rule_of(context, workflow_id)
    return rule is not None and rule.severity != "critical"


def rated(context: DiagnosisContext, finding: Finding) -> Finding:
    """Each workflow's harm is rated by its own rule, and the worst counts."""
    if finding.severity == "info" or not context.deployment.severity_rules:
        return finding
    may_rise = finding.id not in NEVER_RAISED and not finding.recovering
    harms, ruled = [], {}
    for harm in finding.harms:
        own = min(harm.severity, finding.severity, key=_level)
        rule = _rule_of(context, harm.workflow_id)
        if rule and rule.severity != own and (may_rise or _level(rule.severity) < _level(own)):
            own, ruled[harm.workflow_id] = rule.severity, rule
        harms.append(Harm(harm.workflow_id, own))
    if not ruled:
        return finding
    severity = max((harm.severity for harm in harms), key=_level)
    if severity == finding.severity:
        return replace(finding, harms=tuple(harms))
    workflow_id = max(ruled, key=lambda key: _level(ruled[key].severity))
    tags = ruled[workflow_id].tags
    text = (
        f"The policy file {'raises' if _level(severity) > _level(finding.severity) else 'lowers'} this from "
        f"{finding.severity} to {severity}, by its rule for "
        + (f"the tag {tags[0]}" if tags else context.name_of(workflow_id))
    )
    evidence = (Evidence(text, POLICY), *finding.evidence)
    return replace(finding, severity=severity, harms=tuple(harms), evidence=evidence)


def bearing(cause: Finding, effect: Finding) -> Finding:
    """A cause harms the workflows that its effect harms, and is at least as severe."""
    if effect.muted is not None:
        return cause
    harms = sorted((*cause.harms, *effect.harms), key=lambda harm: _level(harm.severity))
    cause = replace(cause, harms=tuple({harm.workflow_id: harm for harm in harms}.values()))
    if _level(effect.severity) <= _level(cause.severity):
        return cause
    evidence = (
        *(item for item in effect.evidence if item.name == POLICY),
        *(item for item in cause.evidence if item.name != POLICY),
    )
    return replace(cause, severity=effect.severity, evidence=evidence)


def _level(severity: Severity) -> int:
    return SEVERITY_LEVELS[severity]
