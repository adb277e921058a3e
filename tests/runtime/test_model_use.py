"""The use of language models, from traces to history, metrics and pages."""

import pytest

from n8n_vitals.model.deployment import Deployment, ModelPrice
from n8n_vitals.model.model_use import ModelUse
from n8n_vitals.model.readings.executions import (
    Execution,
    NodeTrace,
    PayloadsReading,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.running_totals import MAX_MODELS
from n8n_vitals.outputs.metrics.catalogue import OTHER
from tests.dashboard.documents import read
from tests.dashboard.sources import replay_of
from tests.runtime.builders import T0, outcomes, tick
from tests.runtime.test_metrics import publish, series

PRICED = Deployment(model_prices={"gpt-x": ModelPrice(2.0, 8.0)})
WORKFLOWS = WorkflowsReading((Workflow("w1", "Support", active=True),))


def asked(workflow="w1", model="gpt-x", **fields):
    figures = {"seconds": 3.0, "runs": 2, "items": 2, "input_tokens": 100_000, "output_tokens": 10_000}
    node = NodeTrace("Model", kind="call", model=model, **figures | fields)
    return Trace(Execution(1, workflow, "success"), nodes=(node,))


def ticks(*traces, weights=None, deployment=PRICED):
    settings = {"workflows": WORKFLOWS, "deployment": deployment}
    later = PayloadsReading(traces, weights=weights or {})
    return [tick(T0, outcomes(w1=1), **settings), tick(T0 + 5, outcomes(w1=1), later, **settings)]


def test_metrics_give_tokens_calls_time_and_cost():
    publication = publish(*ticks(asked(), asked(failed_calls=1, error_kind="server")))
    assert series(publication, "llm_tokens_total") == {
        ("w1", "gpt-x", "input"): 200_000,
        ("w1", "gpt-x", "output"): 20_000,
    }
    names = ("calls", "failed_calls", "estimated_calls", "call_seconds", "cost")
    assert [series(publication, f"llm_{name}_total")["w1", "gpt-x"] for name in names] == [4, 1, 0, 6, 0.56]


def test_what_is_unknown_has_no_series():
    publication = publish(*ticks(asked(input_tokens=0, output_tokens=0), asked(model="unpriced")))
    assert {labels[1] for labels in series(publication, "llm_tokens_total")} == {"unpriced"}
    assert series(publication, "llm_cost_total") == {}
    assert len(series(publication, "llm_calls_total")) == 2


def test_series_are_bounded_and_still_add_up():
    publication = publish(*ticks(*(asked(f"w{n}", f"model-{n % 30}") for n in range(500))))
    calls = series(publication, "llm_calls_total")
    assert (len(calls), sum(calls.values())) == (61, 1000)
    assert (OTHER, OTHER) in calls


def test_history_gives_the_use_of_a_range_and_caps_a_workflows_models():
    played = ticks(*(asked(model=f"model-{n}") for n in range(30)))
    played.append(tick(T0 + 70, outcomes(w1=1), PayloadsReading((asked(model="model-1"),))))
    history = replay_of(played).history
    whole = history.workflow_totals(T0, T0 + 70).workflows["w1"].models
    assert (len(whole), sum(use.calls for use in whole.values())) == (MAX_MODELS + 1, 62)
    last = history.workflow_totals(T0 + 5, T0 + 70).workflows["w1"].models
    assert last == {"model-1": ModelUse(2, 0, 3, 100_000, 10_000)}


def test_a_dated_release_has_its_models_price_and_a_longer_name_does_not():
    use = ModelUse(input_tokens=1e6)
    costs = [use.cost(name, PRICED.model_prices) for name in ("gpt-x-2026-04-14", "gpt-x-mini")]
    assert costs == [2.0, None]


@pytest.mark.parametrize("path", ["/workflows", "/workflows/w1"])
@pytest.mark.parametrize(
    ("played", "row"),
    [
        (ticks(asked()), "gpt-x 2 0 1.5 s 100,000 10,000 0.28 counted"),
        (ticks(asked(), weights={"w1": 2.5}), "gpt-x 5 0 1.5 s 250,000 25,000 0.70 estimated"),
        (ticks(asked(tokens_estimated=True), deployment=Deployment()), "100,000 10,000 estimated"),
        (ticks(asked(), deployment=Deployment(saves_successes=False)), "100,000 10,000 counted"),
    ],
    ids=["counted", "sampled", "guessed by n8n", "unsaved, but read"],
)
def test_pages_say_whether_figures_are_counted(played, row, path):
    assert row in read(replay_of(played), path).text("models")
