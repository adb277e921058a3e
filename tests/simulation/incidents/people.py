"""What people do during an incident."""

from dataclasses import replace

from tests.simulation.case import Act


def harmless_edit(after_seconds, workflow_ids):
    """A new version in which every node is as it was, as when someone moves a note."""

    def edit(n8n):
        for workflow in [n8n.workflows[workflow_id] for workflow_id in workflow_ids]:
            n8n.edit(replace(workflow, version=workflow.version + 1))

    return Act("edit", f"{len(workflow_ids)} workflows are published again, unchanged", after_seconds, edit)


def restart(after_seconds, down_seconds):
    story = f"every worker is restarted, which takes {down_seconds:.0f} s"
    return Act("restart", story, after_seconds, lambda n8n: n8n.restart(down_seconds))


def more_workers(after_seconds, factor):
    def add(n8n):
        n8n.scale_to(max(n8n.fleet + 1, round(factor * n8n.fleet)))

    return Act("more-workers", f"the fleet is made {factor:.1f} times as large", after_seconds, add)
