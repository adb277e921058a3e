"""What can be known of the dashboards without a Grafana. test_chain.py runs their queries."""

import enum
import itertools
import json
import re
import types
import typing

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard, DataTransformerConfig

import grafana
from grafana.verdict import BOTTLENECKS, STATUSES
from n8n_vitals.model.report import Bottleneck, Status
from n8n_vitals.outputs.metrics.catalogue import CATALOGUE
from tests.ops.dashboards import BOARDS, panels, queries
from tests.ops.files import unknown_series

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}

every_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def test_the_json_is_current():
    committed = {path: path.read_text() for path in grafana.FOLDER.iterdir()}
    assert committed == grafana.files(), "run `python -m grafana`"


def mistyped(value, hint, place):
    """The places in one of the SDK's models that hold what its type hints do not allow."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        tries = [mistyped(value, one, place) for one in arguments]
        return max(tries, key=lambda wrong: len(wrong[0])) if all(tries) else []
    if origin is typing.Literal:
        return [] if value in arguments else [place]
    if origin in (list, dict) and isinstance(value, origin):
        items = value.items() if origin is dict else enumerate(value)
        return [wrong for key, item in items for wrong in mistyped(item, arguments[-1], f"{place}[{key}]")]
    if isinstance(hint, enum.EnumType):
        return [] if value in list(hint) else [place]
    if hint is DataTransformerConfig:  # The SDK leaves these undecoded.
        return [] if hint.from_json(value).to_json() == value else [place]
    if not isinstance(value, int | float if hint is float else origin or hint):
        return [place]
    hints = typing.get_type_hints(type(value)) if hasattr(value, "to_json") else {}
    return [
        wrong for name in hints for wrong in mistyped(getattr(value, name), hints[name], f"{place}.{name}")
    ]


@every_board
def test_the_sdk_knows_every_key_and_type(board):
    register_default_plugins()
    model = Dashboard.from_json(board)
    again = json.loads(json.dumps(model, cls=JSONEncoder))
    del again["links"][0]["placement"]  # The SDK adds it.

    assert again == board
    assert mistyped(model, Dashboard, "") == []
    model.panels[0].grid_pos.w = "wide"
    assert mistyped(model, Dashboard, "") == [".panels[0].grid_pos.w"]


@every_board
def test_it_can_be_imported_and_provisioned(board):
    assert not {"id", "__inputs"} & board.keys()
    assert BOARDS[board["uid"]] is board
    sourced = [*panels(board), *(query for _, query in queries(board)), *board["templating"]["list"][1:]]
    assert all(item["datasource"] == DATASOURCE for item in sourced)


@every_board
def test_variables_follow_the_linter(board):
    datasource, *choices = board["templating"]["list"]

    assert board["editable"] is False
    assert [datasource[key] for key in ("name", "label", "query")] == [
        "datasource",
        "Data source",
        "prometheus",
    ]
    for choice, name in zip(choices, ("job", "instance"), strict=False):
        assert (choice["name"], choice["label"], choice["allValue"]) == (name, name.capitalize(), ".+")
    assert len(choices) >= 2
    assert all(
        (choice["multi"], choice["includeAll"], choice["refresh"]) == (True, True, 2) for choice in choices
    )


@every_board
def test_queries_follow_the_linter_and_read_what_the_exporter_has(board):
    variables = {variable["name"] for variable in board["templating"]["list"]}
    for title, query in queries(board):
        expr = query["expr"]
        assert unknown_series(expr) == [], title
        assert not re.search(r'n8n_vitals_\w+\b(?!\{job=~"\$job", instance=~"\$instance")', expr), title
        assert set(re.findall(r"\brate\(.*?\[(.*?)\]", expr)) <= {"$__rate_interval"}, title
        assert set(re.findall(r"(\w*)\(?n8n_vitals_\w+_total\b", expr)) <= {"rate", "increase"}, title
        assert set(re.findall(r"\$([a-z]+)", expr)) <= variables, title


@every_board
def test_legends_and_columns_name_labels_that_their_queries_have(board):
    for panel in panels(board):
        metrics = re.findall(r"n8n_vitals_(\w+)", json.dumps(panel["targets"]))
        known = {"job", "runbook", *(f"Value #{target['refId']}" for target in panel["targets"])}
        known.update(label for name in metrics if name in CATALOGUE for label in CATALOGUE[name].labels)
        used = set(re.findall(r"\{\{(\w+)\}\}", json.dumps(panel["targets"])))
        for step in panel.get("transformations", ()):
            used.update(step["options"].get("renameByName", ()))
        assert used and used <= known, panel["title"]


@every_board
def test_every_panel_asks_a_question_and_has_a_description_and_a_unit(board):
    for panel in panels(board):
        defaults, overrides = panel["fieldConfig"]["defaults"], panel["fieldConfig"].get("overrides", ())
        of_columns = [
            p["value"] for override in overrides for p in override["properties"] if p["id"] == "unit"
        ]
        assert panel["title"].endswith("?") and panel["description"]
        assert all(unit in vars(units).values() for unit in (defaults["unit"], *of_columns)), panel["title"]


@every_board
def test_the_grid_has_no_overlap_and_no_hole_and_the_verdict_on_top(board):
    places = [panel["gridPos"] for panel in board["panels"]]
    cells = [(p["y"] + y, p["x"] + x) for p in places for y in range(p["h"]) for x in range(p["w"])]
    ids = [panel["id"] for panel in board["panels"]]

    assert sorted(cells) == list(itertools.product(range(len(cells) // 24), range(24)))
    assert len(set(ids)) == len(ids)
    verdict = "Which deployment needs a person?" if "fleet" in board["uid"] else "Is n8n healthy?"
    assert (board["panels"][0]["title"], places[0]["y"]) == (verdict, 0)


def test_every_status_and_bottleneck_has_a_word():
    assert STATUSES.keys() == set(typing.get_args(Status))
    assert BOTTLENECKS.keys() == set(typing.get_args(Bottleneck))
