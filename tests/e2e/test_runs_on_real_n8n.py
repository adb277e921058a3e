"""Failures, an execution's waterfall and the report, on what a real n8n stores."""

import json

import pytest

from lab import service_workflows as flows
from lab.builders import call, webhook
from lab.install import N8N_VERSIONS
from lab.processes import wait_for
from lab.servers import MARKER

pytestmark = [pytest.mark.n8n, pytest.mark.full, pytest.mark.parametrize("lab", N8N_VERSIONS, indirect=True)]

PATIENCE_SECONDS = 150
CHECK = (
    "const { fault, amount } = $input.first().json.body;"
    f"if (fault === 'a') throw new Error(`Order ${{amount}} has no address {MARKER}`);"
    f"if (fault === 'b') throw new Error('The currency is unknown {MARKER}'); return [{{ json: {{}} }}];"
)
WORKFLOWS = (
    webhook("order-check", flows.code("Check order", CHECK)),
    flows.agent("support-agent"),
    *flows.with_subworkflow("refund", call("Send refund", "gitlab")),
)


def run_all(lab, workflow, count=1, **fields):
    """Gives the id of the last run."""
    ended = """SELECT count(*), max(id) FROM execution_entity
               WHERE "workflowId" = %s AND status IN ('success', 'error')"""
    id = lab.workflow_id(workflow)
    [(before, _)] = lab.postgres.execute(ended, [id])
    for _ in range(count):
        assert lab.traffic.call(workflow, fields) == 200
    wait_for(lambda: lab.postgres.execute(ended, [id])[0][0] == before + count, workflow, PATIENCE_SECONDS)
    return lab.postgres.execute(ended, [id])[0][1]


def answer(vitals, path):
    text = vitals.get(f"/api/v1/{path}")
    assert MARKER not in text
    return json.loads(text)


def groups(vitals):
    found = answer(vitals, "failures")["groups"]
    return sorted((it["workflow"], it["node"] or "", it["outcome"], it["count"]) for it in found)


def test_failures_waterfalls_and_the_report(lab):
    lab.settle()
    lab.add_workflows(*WORKFLOWS)
    lab.postgres.execute("INSERT INTO tag_entity (id, name) VALUES ('t', 'Orders')")
    lab.postgres.execute("INSERT INTO workflows_tags VALUES (%s, 't')", [lab.workflow_id("order-check")])
    run_all(lab, "order-check", 30, fault="a")
    run_all(lab, "order-check", 2, fault="b")
    for workflow in ("support-agent", "refund"):
        for _ in range(5):
            run_all(lab, workflow)

    with lab.vitals({"VITALS_INTERVAL_SECONDS": "1", "VITALS_EDITOR_URL": "http://127.0.0.1:5678"}) as vitals:
        stored = [("order-check", "Check order", "failed", count) for count in (2, 30)]
        wait_for(lambda: groups(vitals) == stored, "the stored failures", PATIENCE_SECONDS, 0.5)

        lab.downstream["crm"].error_ratio = 1
        run_all(lab, "crm-update")
        lab.downstream["gitlab"].seconds, lab.downstream.models.tool_calls = 8, 6
        refund, agent = run_all(lab, "refund"), run_all(lab, "support-agent")
        went_on = ("crm-update", "Update contact", "continued", 1)
        wait_for(lambda: groups(vitals) == [went_on, *stored], "the error that n8n passed over", 30, 0.5)

        parent = answer(vitals, f"executions/{refund}")
        assert "in the sub-workflow that “Run step” runs" in parent["summary"]
        [child] = (sub for part in parent["parts"] for sub in part["sub_runs"])
        child = answer(vitals, f"executions/{child['execution_id']}")
        assert child["parent"]["execution_id"] == refund
        assert "“Send refund”, calling gitlab.localhost" in child["summary"]

        parts = {part["name"]: part for part in answer(vitals, f"executions/{agent}")["parts"]}
        assert (parts["Model"]["used_by"], len(parts["Model"]["spans"])) == ("Agent", 7)
        assert (parts["Calculator"]["used_by"], parts["Calculator"]["node"]["runs"]) == ("Agent", 6)

        assert answer(vitals, "report?tag=orders")["figures"]["failed"] == 32
        wait_for(
            lambda: answer(vitals, "report")["figures"]["runs"] == 51, "every run to be counted", 30, 0.5
        )
        assert answer(vitals, "report?project=Lab+Owner")["figures"]["input_tokens"] > 0

        lab.postgres.execute("TRUNCATE execution_entity CASCADE")
        assert groups(vitals) == [went_on, *stored]
        [first, *_] = answer(vitals, "failures")["groups"][0]["execution_ids"]
        assert answer(vitals, f"executions/{first}")["source"] == "history"
