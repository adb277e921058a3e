"""Task runners whose limit is not the default, and Python's own runner."""

from dataclasses import replace

import pytest

from n8n_vitals.collectors.payloads.errors import StoredError, classify
from n8n_vitals.collectors.payloads.flatted import Value
from n8n_vitals.collectors.payloads.nodes import describe
from n8n_vitals.model.deployment import Figure
from n8n_vitals.model.readings.executions import BackfillReading, ExecutionsReading, Past, PayloadsReading
from tests.diagnosis.test_runners_and_runaways import CODE, GAVE_UP, code, found, play, ran
from tests.diagnosis.watch import Watch, advice


def python(seconds):
    return code(seconds, language="pythonNative")


def calm(node, **deployment):
    """Two workers that have run the node with room to spare."""
    watch = Watch(**deployment)
    play(watch, 6, 1, node)
    return watch


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("node", [code(9), python(9)], ids=["JavaScript", "Python"])
def test_tasks_that_take_their_usual_time_are_not_waiting_whatever_limit_is_assumed(node, external):
    watch = calm(node, runners_external=external)
    play(watch, 90, 24, node)
    assert "runners_saturated" not in watch.ever()


def test_a_limit_of_30_that_nobody_told_us_is_measured_once_tasks_wait():
    report = play(calm(code(6), runners_external=True), 14, 50, code(12))
    assert "about 30 for each worker run" in found(report, "runners_saturated").evidence[0].text


def test_an_external_runner_is_not_blamed_on_a_guess_alone():
    watch = Watch(runners_external=True)
    play(watch, 12, 20, code(9))
    assert "runners_saturated" not in watch.ever()


@pytest.mark.parametrize(("beside", "is_reported"), [(2, False), (36, True)])
def test_stored_runs_show_the_time_without_a_wait_only_if_few_ran_beside_them(beside, is_reported):
    watch = Watch()
    stored = replace(ran(watch, code(9)), concurrency=beside)
    watch.see(BackfillReading((Past("w1", (stored,)),), done=True))
    assert bool(found(play(watch, 12, 20, code(9)), "runners_saturated")) == is_reported


@pytest.mark.parametrize(
    ("deployment", "is_reported"),
    [
        ({"runners_external": True}, True),
        ({"runners_external": True, "runner_concurrency": Figure(30, "configured")}, False),
        ({}, False),
    ],
    ids=["external takes 5", "external and raised", "internal takes the worker's 10"],
)
def test_pythons_runner_has_its_own_limit(deployment, is_reported):
    finding = found(play(calm(python(5), **deployment), 12, 10, python(9)), "runners_saturated")
    assert bool(finding) == is_reported
    if finding:
        assert finding.summary.startswith("Python") and "5 for each worker" in finding.evidence[0].text
        assert "one thread" not in advice(finding)


def test_the_tasks_of_two_languages_are_not_added_up():
    watch = Watch()
    play(watch, 14, 10, code(9), replace(python(9), name="Sum"))
    assert "runners_saturated" not in watch.ever()


def test_python_that_n8n_1_runs_in_the_worker_is_no_runners_task():
    watch = Watch(runners_enabled=True).always(ExecutionsReading(1, elapsed_seconds=5))
    assert not found(play(watch, 12, 20, code(9, language="python")), "runners_saturated")


def test_pythons_runner_is_missing_although_javascript_is_served():
    watch = Watch()
    for _ in range(4):
        served = (ran(watch, code(0.1), workflow="w2") for _ in range(12))
        report = watch.see(PayloadsReading((ran(watch, replace(GAVE_UP, language="python")), *served)))
    finding = found(report, "runners_saturated")
    assert (finding.reason, finding.severity) == ("missing", "critical")
    assert "n8nio/runners" in advice(finding) and "MAX_CONCURRENCY" not in advice(finding)


def test_a_code_node_tells_its_language_and_that_pythons_runner_is_not_installed():
    node = describe(Value({"type": CODE, "parameters": {"language": "pythonNative"}}))
    error = StoredError(Value({"message": "Python runner unavailable: Python 3 is missing from this system"}))
    assert (node.language, classify(error, node).kind) == ("pythonNative", "runner_wait")
