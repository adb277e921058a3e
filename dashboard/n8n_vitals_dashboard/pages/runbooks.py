"""The runbooks: one Markdown file for each finding, shipped in this package."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from flask import Blueprint, abort, get_template_attribute, render_template
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from n8n_vitals.diagnosis.findings import FINDING_TITLES
from n8n_vitals_dashboard.context import look
from n8n_vitals_dashboard.pages.job_path import STAGES

routes = Blueprint("runbooks", __name__)

GROUPS = {
    "queue": "The queue",
    "workers": "Workers and workflows",
    "database": "The database",
    "downstream": "Downstream services",
    "intake": "The main process and triggers",
}


@routes.get("/runbooks/")
def index() -> str:
    look()
    return render_template("runbooks.html", groups={title: STAGES[stage] for stage, title in GROUPS.items()})


@routes.get("/runbooks/<finding_id>")
def one(finding_id: str) -> str:
    if finding_id not in FINDING_TITLES:
        abort(404, "There is no finding with that id.")
    look()
    return render_template("runbook.html", finding_id=finding_id, text=_rendered(finding_id))


@cache
def _rendered(finding_id: str) -> Markup:
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    markdown.add_render_rule("fence", _command)
    markdown.add_render_rule("table_open", lambda *_: '<div class="scroll" tabindex="0"><table>')
    markdown.add_render_rule("table_close", lambda *_: "</table></div>")
    source = files("n8n_vitals_dashboard").joinpath("runbooks", f"{finding_id}.md").read_text("utf-8")
    return Markup(markdown.render(source))


def _command(renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return str(get_template_attribute("parts.html", "command")(tokens[index].content.rstrip()))
