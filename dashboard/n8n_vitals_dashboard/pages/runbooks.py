"""The runbooks: one Markdown file for each finding, shipped in this package."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from flask import Blueprint, abort, get_template_attribute, render_template
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from n8n_vitals.model.catalogue import FINDING_TITLES
from n8n_vitals.model.deployment import Deployment
from n8n_vitals.model.one_process import for_one_process
from n8n_vitals_dashboard.context import look
from n8n_vitals_dashboard.pages.job_path import STAGES

routes = Blueprint("runbooks", __name__)

GROUPS = {
    "queue": "The queue",
    "workers": "Processes and workflows",
    "database": "The database",
    "downstream": "Downstream services",
    "intake": "The main process and triggers",
}

NEED_POSTGRES = (
    *("postgres_unreachable", "n8n_disconnected", "server_connections_exhausted", "pool_exhausted"),
    *("pooler_saturated", "connection_budget_exceeded", "lock_contention", "idle_in_transaction"),
    "vacuum_behind",
)
NEED_SQLITE = ("sqlite_overloaded", "sqlite_bloated")
NEED_QUEUE_MODE = (
    *("redis_unreachable", "redis_at_risk", "queue_not_found", "queue_paused", "enqueue_failing"),
    *("no_workers", "workers_not_consuming", "jobs_stalled", "priority_starvation", "fleet_mismatch"),
)
_WARNING = re.compile(r"^- (Do not .*\n(?:  .*\n)*)", re.MULTILINE)
# A list item, table row or paragraph that begins so, with the commands under it.
_FOR_QUEUE_MODE = re.compile(
    r"^(?:(?:-|[0-9]\.|\|) In queue mode.*\n(?:\n?  .*\n)*|In queue mode(?:.+\n)+(?:\n```(?:.*\n)+?```\n)?)",
    re.MULTILINE,
)


def not_applicable(deployment: Deployment) -> dict[str, str]:
    """The findings that cannot occur in this deployment, each with what it would need."""
    if deployment.database_type == "sqlite":
        needs = dict.fromkeys(NEED_POSTGRES, "PostgreSQL")
    else:
        needs = dict.fromkeys(NEED_SQLITE, "SQLite")
    return needs | dict.fromkeys(NEED_QUEUE_MODE if deployment.mode == "regular" else (), "queue mode")


@routes.get("/runbooks/")
def index() -> str:
    needs = not_applicable(look().deployment)
    groups = {title: sorted(STAGES[stage], key=lambda id: id in needs) for stage, title in GROUPS.items()}
    return render_template("runbooks.html", groups=groups, needs=needs)


@routes.get("/runbooks/<finding_id>")
def one(finding_id: str) -> str:
    if finding_id not in FINDING_TITLES:
        abort(404, "There is no finding with that id.")
    deployment = look().deployment
    is_one_process = deployment.mode == "regular" and finding_id not in not_applicable(deployment)
    return render_template("runbook.html", finding_id=finding_id, text=_rendered(finding_id, is_one_process))


@cache
def _rendered(finding_id: str, is_one_process: bool) -> Markup:
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    markdown.add_render_rule("fence", _command)
    markdown.add_render_rule("table_open", lambda *_: '<div class="scroll" tabindex="0"><table>')
    markdown.add_render_rule("table_close", lambda *_: "</table></div>")
    source = files("n8n_vitals_dashboard").joinpath("runbooks", f"{finding_id}.md").read_text("utf-8")
    if is_one_process:
        source = _WARNING.sub(lambda found: "".join(f"- {it}" for it in for_one_process([found[1]])), source)
        source = _FOR_QUEUE_MODE.sub("", source)
    return Markup(markdown.render(source))


def _command(renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return str(get_template_attribute("parts.html", "command")(tokens[index].content.rstrip()))
