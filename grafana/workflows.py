"""Which workflows use the slots, wait, fail and fill the disk."""

from collections.abc import Callable

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.frame import choice, dashboard
from grafana.panels import NEUTRAL, Column, Line, Panel, chart, colour_column, figures
from grafana.promql import gauge, rate, raw, summed, total
from n8n_vitals.model.triggers import Health
from n8n_vitals.outputs.triggers import STATE_NAMES

SHOWN = 10
_ERRORS = 'status="error"'
_TRIGGER_COLOURS: dict[Health, str] = {
    "working": "green",
    "unjudged": NEUTRAL,
    "silent": "orange",
    "failing": "red",
}


def build() -> Dashboard:
    rows = {
        "All workflows": [_table()],
        "Triggers": [*_trigger_charts(), _trigger_table()],
        f"The top {SHOWN} of each chart": _charts(),
        "Language models": [_model_table(), *_model_charts()],
    }
    # In Prometheus 2, a plain dot would leave out a workflow with a line break in its name.
    workflow = choice("workflow", raw("workflow_info"), "workflow_name").all_value("(?s).+")
    description = "Which n8n workflows hold the slots, wait, fail and store the most."
    return dashboard("Workflows", description, rows, hours=6, variables=[workflow])


def _named(expr: str) -> str:
    """Keeps the chosen workflows and adds their names. Just after a rename there may be two; one is taken."""
    names = gauge("workflow_info", 'workflow_name=~"$workflow"')
    name = f"topk without (workflow_name) (1, {names})"
    return f"({expr}) * ignoring (workflow_name, model) group_left (workflow_name) {name}"


def _top(expr: str, ranking: str) -> Line:
    """Ranked over the whole time range, so that lines do not come and go."""
    return Line("{{workflow_name}}", f"{_named(expr)} and topk({SHOWN}, {_named(ranking)})")


def _runs(over: Callable[..., str], *matchers: str) -> str:
    return summed("status", over("workflow_executions_total", *matchers))


def _p95(over: Callable[[str], str], histogram: str) -> str:
    return f"histogram_quantile(0.95, {over(f'{histogram}_bucket')})"


def _table() -> Panel:
    last_success = gauge("workflow_last_success_timestamp_seconds")
    return figures(
        "What did each workflow do in this time range?",
        "Beyond the 100 busiest, workflows are added up as (other). Percentiles are estimated from buckets.",
        {"job": "Job", "workflow_name": "Workflow"},
        Column("Slot time", _named(total("workflow_slot_seconds_total")), units.Seconds),
        Column("Runs", _named(f"round({_runs(total)})"), units.Short),
        Column("Failed", _named(f"{_runs(total, _ERRORS)} / ({_runs(total)} > 0)"), units.PercentUnit),
        Column("Wait, p95", _named(f"{_p95(total, 'workflow_wait_seconds')} >= 0"), units.Seconds),
        Column("Run, p95", _named(f"{_p95(total, 'workflow_run_seconds')} >= 0"), units.Seconds),
        Column("Stored", _named(total("workflow_stored_bytes_total")), units.BytesIEC),
        Column("Since last success", _named(f"time() - {last_success}"), units.Seconds),
        height=10,
    )


def _trigger_charts() -> list[Panel]:
    return [
        chart(
            "Is work still getting in?",
            "Published triggers that are failing, or have not fired when they should have. Of all workflows.",
            units.Short,
            Line("{{state}}", summed("kind", gauge("triggers", 'state=~"failing|silent"'))),
            width=12,
            stacked=True,
        ),
        chart(
            "How many triggers can be judged?",
            "If an unjudged trigger stops, nothing shows it. The Triggers page of n8n-vitals says why.",
            units.Short,
            Line("{{state}}", summed("kind", gauge("triggers"))),
            width=12,
            stacked=True,
        ),
    ]


def _trigger_table() -> Panel:
    chosen = 'workflow_name=~"$workflow"'
    ranked = (
        "{} * {}".format(gauge("trigger_info", chosen, f'state="{state}"'), rank)
        for rank, state in enumerate(_TRIGGER_COLOURS, 1)
    )
    quiet = f"(time() - {gauge('trigger_last_fired_timestamp_seconds')})"
    labels = "workflow_name, kind, state, reason"
    panel = figures(
        "Which triggers are broken?",
        "At most 100 triggers, the broken ones first. The Triggers page of n8n-vitals has them all.",
        {
            "job": "Job",
            "workflow_name": "Workflow",
            "node_name": "Trigger",
            "kind": "Kind",
            "reason": "Reason",
        },
        Column("State", " or ".join(ranked), units.NoUnit),
        Column(
            "Since last fired",
            f"{quiet} * ignoring ({labels}) group_right () {gauge('trigger_info', chosen)}",
            units.Seconds,
        ),
        height=8,
    )
    words = ((STATE_NAMES[state], colour) for state, colour in _TRIGGER_COLOURS.items())
    return colour_column(panel, "State", dict(enumerate(words, 1)))


def _charts() -> list[Panel]:
    return [
        chart(
            "Which hold the slots?",
            "The mean number of slots that each holds. Under a backlog, look at the tallest band.",
            units.Short,
            _top(rate("workflow_slot_seconds_total"), total("workflow_slot_seconds_total")),
            width=12,
            stacked=True,
        ),
        chart(
            "Which run most often?",
            "Finished executions, saved by n8n or not.",
            units.CountsPerSecond,
            _top(_runs(rate), _runs(total)),
            width=12,
        ),
        chart(
            "Which wait longest?",
            "The 95th percentile of the time from creation to start, of runs that have finished.",
            units.Seconds,
            _top(_p95(rate, "workflow_wait_seconds"), total("workflow_wait_seconds_sum")),
            width=12,
        ),
        chart(
            "Which have become slower?",
            "The 95th percentile of run time. A rise under load points away from a shortage of slots.",
            units.Seconds,
            _top(_p95(rate, "workflow_run_seconds"), total("workflow_run_seconds_sum")),
            width=12,
        ),
        chart(
            "Which fail?",
            "The share of runs that end in an error or a crash. Continue-on-error hides errors from it.",
            units.PercentUnit,
            _top(
                f"{_runs(rate, _ERRORS)} / ({_runs(rate)} > 0)",
                f"{_runs(total, _ERRORS)} and ({_runs(total)} > 0)",  # One that did not run has no line.
            ),
            width=12,
        ),
        chart(
            "Which fill the disk?",
            "Payload bytes of the executions that n8n keeps.",
            units.BytesPerSecondIEC,
            _top(rate("workflow_stored_bytes_total"), total("workflow_stored_bytes_total")),
            width=12,
            stacked=True,
        ),
    ]


def _model_table() -> Panel:
    def tokens(direction: str) -> str:
        return _named(summed("direction", total("llm_tokens_total", f'direction="{direction}"')))

    def of_calls(name: str) -> str:
        return _named(f"{total(name)} / ({total('llm_calls_total')} > 0)")

    return figures(
        "Which use language models?",
        "Estimated is the share of calls whose tokens were not counted. Cost needs prices in VITALS_CONFIG.",
        {"job": "Job", "workflow_name": "Workflow", "model": "Model"},
        Column("Tokens in", tokens("input"), units.Short),
        Column("Tokens out", tokens("output"), units.Short),
        Column("Cost", _named(total("llm_cost_total")), units.Short),
        Column("Calls", _named(f"round({total('llm_calls_total')})"), units.Short),
        Column("Failed", of_calls("llm_failed_calls_total"), units.PercentUnit),
        Column("Mean time", of_calls("llm_call_seconds_total"), units.Seconds),
        Column("Estimated", of_calls("llm_estimated_calls_total"), units.PercentUnit),
        height=7,
    )


def _model_charts() -> list[Panel]:
    def by_model(name: str) -> str:
        return summed("workflow_id, workflow_name", _named(rate(name)))

    def tokens(over: Callable[[str], str]) -> str:
        return summed("model, direction", over("llm_tokens_total"))

    calls = f"({by_model('llm_calls_total')} > 0)"
    return [
        chart(
            "Which use the most tokens?",
            "Input and output tokens a second, over all models.",
            units.CountsPerSecond,
            _top(tokens(rate), tokens(total)),
            width=8,
            stacked=True,
        ),
        chart(
            "Which model has become slower?",
            "The mean time of a call.",
            units.Seconds,
            Line("{{model}}", f"{by_model('llm_call_seconds_total')} / {calls}"),
            width=8,
        ),
        chart(
            "Which model fails?",
            "The share of calls that end in an error, also where a retry or continue-on-error hides it.",
            units.PercentUnit,
            Line("{{model}}", f"{by_model('llm_failed_calls_total')} / {calls}"),
            width=8,
        ),
    ]
