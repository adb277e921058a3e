"""Workers that lack a node type, or cannot reach binary files."""

from dataclasses import replace
from itertools import count

import pytest

from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Tally,
    Trace,
    WorkflowsReading,
)
from tests.diagnosis.watch import SYNC, Watch, advice, loud

PDF = "n8n-nodes-pdf.render"
IDS = count(1)
READ = NodeTrace("Read")
NO_FILE = replace(READ, failed=True, error_kind="missing_file")
RUNS = {
    ".": ("success", (READ,), None),
    "n": ("error", (), "missing_node"),
    "f": ("error", (NO_FILE,), "node"),
    "s": ("success", (replace(NO_FILE, failed=False),), None),
    "x": ("error", (replace(READ, failed=True),), "node"),
}


def trace(letter, workflow="w1", mode="webhook", missing=PDF, version=None):
    status, nodes, error = RUNS[letter]
    lacks = {"missing_type": missing, "missing_version": version} if letter == "n" else {}
    return Trace(Execution(next(IDS), workflow, status, mode), 0.01, nodes, error, **lacks)


def show(watch, *traces):
    tallies = tuple(Tally(t.execution.workflow_id, not t.error, bool(t.error)) for t in traces)
    saved = tuple(t for t in traces if t.error or watch.deployment.saves_successes)
    return watch.see(ExecutionsReading(2, elapsed_seconds=5, tallies=tallies), PayloadsReading(saved))


def play(watch, letters, **fields):
    return [show(watch, trace(letter, **fields)) for letter in letters][-1]


@pytest.mark.parametrize("saves", [True, False])
def test_a_missing_type_is_named_as_the_cause_until_that_workflow_stays_good(saves):
    watch = Watch(saves_successes=saves)
    assert play(watch, "." * 20 + "n").lead.severity == "warning"
    report = play(watch, ".nn.n.nnn")
    assert loud(report) == ["fleet_mismatch"] and report.status == "critical"
    assert report.lead.reason == "missing_node" and PDF in report.lead.summary
    assert "input has changed" not in advice(report.lead) and "N8N_REINSTALL_MISSING" in advice(report.lead)
    watch.restart()
    assert play(watch, "." * 30, workflow="w2").lead.reason == "missing_node"
    assert "fleet_mismatch" not in loud(play(watch, "." * 17))


def test_each_type_is_a_finding_with_its_own_remedy():
    watch = Watch()
    play(watch, "nnnn", workflow="w2", missing="CUSTOM.erp")
    report = play(watch, "n.n", missing="n8n-nodes-base.set", version=3.5)
    found = {f.subject["type"]: f for f in report.findings if f.id == "fleet_mismatch"}
    assert "N8N_CUSTOM_EXTENSIONS" in advice(found["CUSTOM.erp"])
    assert "every worker may lack it" in found["CUSTOM.erp"].evidence[-1].text
    assert "version 3.5 of" in found["n8n-nodes-base.set"].summary
    assert "same n8n release" in advice(found["n8n-nodes-base.set"])


def test_another_workflows_own_failures_stay_in_sight():
    watch = Watch()
    play(watch, "nn")
    assert loud(play(watch, "xxxxx", workflow="w2")) == ["fleet_mismatch", "workflow_failing"]


def test_unpublishing_the_workflow_ends_it():
    watch = Watch()
    play(watch, ".")
    assert play(watch, "nn").lead.id == "fleet_mismatch"
    assert "fleet_mismatch" not in loud(
        watch.see(WorkflowsReading((replace(SYNC, active=False),)), seconds=10)
    )


@pytest.mark.parametrize(
    ("letters", "mode", "is_found"),
    [
        ("ffff", "webhook", True),
        ("f..f", "trigger", True),
        ("ss", "webhook", True),
        ("ff", "integrated", True),
        ("f...", "webhook", False),
        ("ff", "retry", False),
        ("ff", "manual", False),
    ],
)
def test_files_that_workers_cannot_reach(letters, mode, is_found):
    report = play(Watch(), letters, mode=mode)
    assert [f.reason for f in report.findings if f.severity != "info"] == ["binary_storage"] * is_found


def test_a_sub_workflow_and_its_parent_are_one_failure_and_one_finding():
    watch = Watch()

    def both():
        parent = replace(trace("f"), nodes=(replace(NO_FILE, kind="subworkflow"),))
        return show(watch, parent, trace("f", "child", "integrated"))

    assert loud(both()) == []
    assert [loud(both()) for _ in range(6)][-1] == ["fleet_mismatch"]


@pytest.mark.parametrize(("letters", "words"), [("nnnnn", "NODES_EXCLUDE"), ("fffff", "lasting volume")])
def test_without_workers_it_is_the_workflow_that_fails_and_the_advice_still_fits(letters, words):
    report = play(Watch(mode="regular", sources=("postgres",)), letters)
    assert loud(report) == ["workflow_failing"] and words in advice(report.lead)


def test_it_is_found_while_the_processes_cannot_be_counted():
    watch = Watch()
    del watch.usual["fleet"]
    assert play(watch, "nn").lead.reason == "missing_node"
