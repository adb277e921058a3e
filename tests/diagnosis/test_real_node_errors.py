"""The verdict on payloads that real nodes stored: healthy runs, and then only runs under a fault."""

from dataclasses import replace
from itertools import count

import pytest

from lab.install import N8N_VERSIONS
from lab.service_workflows import MODEL
from n8n_vitals.model.readings.executions import (
    ExecutionsReading,
    PayloadsReading,
    Step,
    Tally,
    Workflow,
    WorkflowsReading,
)
from tests.collectors.test_real_payloads import trace
from tests.diagnosis.watch import Watch

AT_THE_MODEL = {"host": "openai.localhost", "model": MODEL}
PLAIN = ("agent", "chain", "agent-2")
STEPS = {
    "nested": (Step("Run step", kind="subworkflow", target_workflow_id="nested-step"),),
    "postgres": (Step("Read orders", credential="Shop database"),),
}

CASES = [
    ("429", PLAIN, "downstream_throttling", "rate_limit", AT_THE_MODEL),
    ("quota", PLAIN, "downstream_throttling", "quota", AT_THE_MODEL),
    ("503", ("agent-retries", "chain-retries"), "downstream_failing", None, AT_THE_MODEL),
    ("429", ("agent-continues", "chain-error-output"), "downstream_throttling", "rate_limit", AT_THE_MODEL),
    ("reset", PLAIN, "downstream_failing", None, AT_THE_MODEL),
    ("401", PLAIN, "workflow_failing", "credentials", {"host": "openai.localhost"}),
    ("refresh", ("oauth",), "workflow_failing", "credentials", {"host": "crm.localhost"}),
    ("503", ("gitlab-continues",), "downstream_failing", None, {"node": "Read repository"}),
    ("missing", ("postgres",), "workflow_failing", None, {"workflow": "postgres"}),
    ("full", ("postgres",), "downstream_failing", None, {"node": "Read orders"}),
    ("silent", ("nested", "nested-step"), "downstream_failing", None, {"node": "Read orders"}),
    ("refused", ("mail",), "downstream_failing", None, {"node": "Send receipt"}),
    ("hung", ("timed-agent",), "workflow_failing", "timeout", {"node": "Model"}),
    ("runner-timeout", ("code",), "workflow_failing", "runner", {"workflow": "code"}),
    ("runner-died", ("code",), "workflow_failing", "runner", {"workflow": "code"}),
    ("runner-missing", ("code",), "runners_saturated", "missing", {"workflow": "code"}),
]


def play(watch, ids, traces):
    """One more run like each of these ends at the next sample."""
    ended = []
    for like in traces:
        run, end = like.execution, watch.now + 5
        start = end - run.run_seconds
        stamps = {"created_stamp": start, "started_stamp": start, "stopped_stamp": end, "age_seconds": 0.0}
        # The runs were captured twenty at a time on one worker, which delayed their start.
        ended.append(replace(like, execution=replace(run, id=next(ids), **stamps), startup_seconds=0.01))
    runs = tuple(each.execution for each in ended)
    tallies = tuple(Tally(run.workflow_id, int(not run.failed), int(run.failed)) for run in runs)
    rows = ExecutionsReading(2, elapsed_seconds=5, created=len(runs), tallies=tallies, finished=runs)
    return watch.see(rows, PayloadsReading(tuple(ended)))


@pytest.mark.parametrize("version", N8N_VERSIONS)
@pytest.mark.parametrize(
    ("fault", "workflows", "finding_id", "reason", "subject"), CASES, ids=[f"{c[0]} {c[1][0]}" for c in CASES]
)
def test_a_fault_is_one_finding_by_each_workflows_third_bad_run(
    version, fault, workflows, finding_id, reason, subject
):
    known = tuple(Workflow(name, name, True, steps=STEPS.get(name)) for name in workflows)
    watch, ids = Watch().always(WorkflowsReading(known)), count(1)
    for _ in range(0 if fault == "hung" else 8):
        play(watch, ids, [trace(version, "none", workflow) for workflow in workflows])
    for _ in range(3):
        report = play(watch, ids, [trace(version, fault, workflow) for workflow in workflows])
    assert watch.ever() == {finding_id}
    [finding] = [finding for finding in report.findings if finding.severity != "info"]
    assert reason in (None, finding.reason)
    assert subject.items() <= finding.subject.items()
    if (fault, workflows) == ("full", ("postgres",)):
        assert "The node Read orders uses the credential Shop database" in [e.text for e in finding.evidence]
