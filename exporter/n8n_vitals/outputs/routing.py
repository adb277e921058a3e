"""Which of the policy file's receivers hear of a finding. VITALS_NOTIFY_URLS hears of every one."""

from collections.abc import Iterable

from n8n_vitals.model.catalogue import KINDS
from n8n_vitals.model.deployment import has_tag
from n8n_vitals.model.readings.executions import Workflow
from n8n_vitals.model.report import Finding
from n8n_vitals.model.snapshot import Snapshot
from n8n_vitals.settings.receivers import TagReceiver


def receivers_for(
    finding: Finding, snapshot: Snapshot, receivers: Iterable[TagReceiver]
) -> list[TagReceiver]:
    """Those whose tag is on a workflow that the finding is about.

    The answer can change while a finding lasts, so ask at every tick. An incident's end belongs to those
    who heard of its start, whatever this says by then. Two receivers may have a URL in common.
    """
    named = {finding.subject.get("workflow_id"), *(harm.workflow_id for harm in finding.harms)}
    concerned = [w for w in snapshot.workflows.workflows if w.id in named or _calls_its_host(w, finding)]
    return [it for it in receivers if any(has_tag(workflow.tags, it.tag) for workflow in concerned)]


def _calls_its_host(workflow: Workflow, finding: Finding) -> bool:
    # A rejected credential or a used-up quota is one account's trouble, and not the host's.
    is_about_host = KINDS[finding.id].stage == "downstream" and finding.reason != "quota"
    host = finding.subject.get("host") if is_about_host else None
    return host is not None and any(step.host == host for step in workflow.steps or ())
