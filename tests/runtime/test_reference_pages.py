"""The reference pages say what the code does."""

import json
import re
from pathlib import Path

import pytest

from n8n_vitals.model.snapshot import HistoryHealth
from n8n_vitals.model.units import size
from n8n_vitals.outputs.metrics.catalogue import SECTIONS
from n8n_vitals.outputs.status import status_json
from n8n_vitals.planning.load import Load
from n8n_vitals.settings import load_settings
from n8n_vitals.settings.variables import N8nVariables, VitalsVariables
from n8n_vitals_cli.main import main
from tests.runtime.everything import everything
from tests.runtime.generated import assert_section_current

DOCS = Path(__file__).parents[2] / "docs"


def table(heading, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, ["---"] * len(heading), *rows])


@pytest.mark.generated
@pytest.mark.parametrize(("section", "variables"), [("vitals", VitalsVariables), ("n8n", N8nVariables)])
def test_every_setting_is_listed_with_its_default(section, variables):
    rows = [
        (
            f"`{name.upper()}`",
            ""
            if field.default in (None, "")
            else f"`{str(field.default).lower() if isinstance(field.default, bool) else field.default}`",
            field.description,
        )
        for name, field in variables.model_fields.items()
    ]
    assert_section_current(DOCS / "settings.md", section, table(["Variable", "Default", "Meaning"], rows))


@pytest.mark.generated
def test_every_metric_is_listed():
    def row(metric):
        return (
            f"`{metric.name}`",
            metric.type,
            ", ".join(f"`{label}`" for label in metric.labels),
            metric.help,
        )

    text = "".join(
        f"## {title}\n\n{table(['Name', 'Type', 'Labels', 'Meaning'], map(row, metrics))}\n"
        for title, metrics in SECTIONS.items()
    )
    assert_section_current(DOCS / "metrics.md", "catalogue", text)


def test_the_example_policy_file_is_valid(tmp_path, nowhere):
    (example,) = re.findall(r"```toml\n(.*?)```", (DOCS / "settings.md").read_text(), re.DOTALL)
    (tmp_path / "vitals.toml").write_text(example)
    deployment = load_settings(nowhere | {"VITALS_CONFIG": str(tmp_path / "vitals.toml")}).deployment
    assert deployment.backlog_windows and deployment.mutes and deployment.host_limits


@pytest.mark.parametrize("command", ["init", "serve", "check", "report", "export", "replay"])
def test_every_flag_is_described(command):
    section = (DOCS / "commands.md").read_text().partition(f"\n## {command}\n")[2].partition("\n## ")[0]
    flags = {
        flag for option in main.commands[command].params for flag in option.opts if flag.startswith("--")
    }
    assert set(re.findall(r"`(--[a-z-]+)", section)) == flags


def test_every_key_of_the_status_is_described():
    status = json.loads(status_json(everything().snapshot.report, HistoryHealth()))
    keys = {
        *status,
        *status["findings"][0],
        *status["queues"][0],
        *status["sources"]["redis"],
        *status["history"],
    }
    assert keys - set(re.findall(r"`(\w+)`", (DOCS / "http.md").read_text())) == set()


def test_every_figure_of_the_planner_is_listed_with_its_range():
    def row(name, field):
        bounds = {
            key: getattr(b, key) for b in field.metadata for key in ("gt", "ge", "le") if hasattr(b, key)
        }
        sized = name.endswith(("_memory", "disk_size", "payload_size", "stored_size"))
        shown = {key: size(value) if sized else f"{value:,}" for key, value in bounds.items()}
        default = "required" if field.is_required() else "" if field.default is None else f"{field.default:,}"
        span = f"{shown['ge']} to {shown['le']}" if "ge" in shown else f"up to {shown['le']}"
        return f"`--{name.replace('_', '-')}`", default, span, field.description

    rows = [row(name, field) for name, field in Load.model_fields.items() if name != "hosts"]
    assert_section_current(
        DOCS / "planning.md", "figures", table(["Flag", "Default", "Range", "Meaning"], rows)
    )


@pytest.mark.parametrize("page", [*DOCS.parent.glob("*.md"), *DOCS.glob("*.md")], ids=lambda page: page.name)
def test_every_link_within_the_repository_leads_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
