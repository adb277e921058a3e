"""Which workflows a report is about."""

from dataclasses import dataclass

from n8n_vitals.model.snapshot import Snapshot

LISTED_CHOICES = 20


class SelectionError(Exception):
    """One line that says why a report cannot be limited as asked."""


@dataclass(frozen=True, slots=True)
class Selection:
    tag: str | None = None
    project: str | None = None

    @property
    def text(self) -> str:
        parts = [f"{kind} “{name}”" for kind, name in (("tag", self.tag), ("project", self.project)) if name]
        return f"Workflows with the {' and the '.join(parts)}" if parts else "All workflows"

    def workflow_ids(self, snapshot: Snapshot) -> frozenset[str] | None:
        """None stands for all, deleted ones included. Case does not matter."""
        if not self.tag and not self.project:
            return None
        workflows = snapshot.workflows.workflows
        tags, projects = choices(snapshot)
        if self.tag:
            tag = _known("tag", self.tag, tags)
            workflows = tuple(it for it in workflows if tag in map(str.casefold, it.tags or ()))
        if self.project:
            project = _known("project", self.project, projects)
            workflows = tuple(it for it in workflows if (it.project or "").casefold() == project)
        return frozenset(workflow.id for workflow in workflows)


EVERYTHING = Selection()


def choices(snapshot: Snapshot) -> tuple[list[str] | None, list[str] | None]:
    """The tags and the projects that workflows have. None where they cannot be read."""
    workflows = snapshot.workflows.workflows
    tags = {tag for workflow in workflows for tag in workflow.tags or ()}
    projects = {workflow.project for workflow in workflows if workflow.project}
    return (
        sorted(tags, key=str.casefold) if any(it.tags is not None for it in workflows) else None,
        sorted(projects, key=str.casefold) or None,
    )


def _known(kind: str, name: str, names: list[str] | None) -> str:
    if names is None:
        raise SelectionError(
            f"n8n-vitals has not read any {kind}s. On PostgreSQL, run deploy/grants.sql again to allow it."
        )
    if (wanted := name.strip().casefold()) not in (known.strip().casefold() for known in names):
        more = ", and more" if names[LISTED_CHOICES:] else ""
        there = f" The {kind}s in use are: {', '.join(names[:LISTED_CHOICES])}{more}." if names else ""
        raise SelectionError(f"No workflow has the {kind} “{name[:128]}”.{there}")
    return next(known.casefold() for known in names if known.strip().casefold() == wanted)
