"""What pages say of a workflow when n8n itself is slow, or when a finding is about several."""

import json
from dataclasses import replace

import pytest

from lab import builders
from n8n_vitals.collectors.payloads.flatted import parse_json
from n8n_vitals.collectors.payloads.steps import definition_of
from n8n_vitals.model.readings.executions import Step, Workflow, WorkflowsReading
from n8n_vitals.model.report import Harm
from n8n_vitals.replay import open_replay
from tests.dashboard.documents import read
from tests.dashboard.sources import RECORDINGS, replay_of
from tests.runtime.builders import T0, finding, outcomes, tick


@pytest.mark.parametrize(
    ("recording", "largest"),
    [
        ("../diagnosis/sqlite/overload-2.40.7", "Starting up"),
        ("pooler-2.40.7-seed2", "Waiting to start"),
        ("cpu-bound-1.123.81-seed1-busy-host", "Waiting to start"),
        ("model-failing-retries-2.40.7-seed1", "Pauses between retries of “Summarise”"),
        ("runner-missing-2.40.7-seed1", "Waiting for a task runner in “Score order”"),
    ],
)
def test_a_workflow_shares_out_whole_runs_in_the_parts_of_their_own_pages(recording, largest):
    source = open_replay(RECORDINGS / f"{recording}.jsonl.gz")
    id = source.latest().snapshot.report.workflows[0].workflow_id
    name, _, share, *_ = read(source, f"/workflows/{id}").rows("nodes")[0]
    assert name == largest
    assert float(share.strip(">%")) > 50
    traces = [trace for trace in source.history.workflow_runs(id, 0, source.now()).traces if trace.nodes]
    slowest = max(traces, key=lambda it: it.execution.stopped_stamp - it.execution.created_stamp)
    assert largest in read(source, f"/executions/{slowest.execution.id}").text("waterfall")


def test_a_finding_marks_every_workflow_that_it_harms():
    workflows = WorkflowsReading(tuple(Workflow(id, id.upper()) for id in "abcd"))
    advice = finding("risky_settings", "info", subject={"workflow_id": "b"})
    harms = tuple(map(Harm, "abc"))
    slow = finding("downstream_slow", "critical", subject={"workflow_id": "a"}, harms=harms)
    source = replay_of([tick(T0, workflows=workflows, findings=(advice, slow))])
    table = read(source, "/workflows")
    assert [id for id in "abcd" if "Critical" in table.text(f"workflow-{id}")] == list("abc")
    assert [id for id in "abcd" if slow.summary in read(source, f"/workflows/{id}").text()] == list("abc")


@pytest.mark.parametrize(
    ("options", "detaches"),
    [
        ({"waitForSubWorkflow": False}, True),
        ({"waitForSubWorkflow": True}, False),
        ({"waitForSubWorkflow": "={{ $json.wait }}"}, False),
        ({}, False),
    ],
)
def test_only_a_parent_that_is_told_not_to_wait_detaches_its_sub_workflow(options, detaches):
    node = builders.run("Run it", "c", wait=True)
    node["parameters"]["options"] = options
    [step] = definition_of(parse_json(json.dumps([node]))).steps
    assert step.detaches == detaches


@pytest.mark.parametrize(
    ("detaching", "place"),
    [
        ([True], "outside the slots"),
        ([False], "in its parent's slot"),
        ([True, False], "in its parent's slot, or outside the slots"),
    ],
)
def test_a_sub_workflow_that_nobody_waits_for_runs_outside_the_slots(detaching, place):
    step = Step("Run it", kind="subworkflow", target_workflow_id="c")
    parents = (Workflow(f"p{n}", steps=(replace(step, detaches=it),)) for n, it in enumerate(detaching))
    workflows = WorkflowsReading((*parents, Workflow("c", "Child")))
    source = replay_of([tick(T0 + 5 * n, outcomes(c=1), workflows=workflows) for n in range(3)])
    table = read(source, "/workflows")
    assert table.text(table.find("workflow-c")[1]) == place
    assert f"It runs {place} " in read(source, "/workflows/c").text("figures")


def test_a_fan_out_runs_outside_the_slots_whatever_is_known_of_its_parent():
    source = open_replay(RECORDINGS / "fan-out-2.40.7-seed2.jsonl.gz")
    id = source.latest().snapshot.report.lead.subject["workflow_id"]
    assert "It runs outside the slots" in read(source, f"/workflows/{id}").text("figures")
