"""What cannot be known of runs that n8n does not save is unknown on pages, in the API, metrics and CSV."""

import csv
import io
from dataclasses import replace

import pytest

from n8n_vitals.model.readings.executions import (
    Execution,
    ExecutionsReading,
    NodeTrace,
    PayloadsReading,
    Step,
    Tally,
    Trace,
    Workflow,
    WorkflowsReading,
)
from n8n_vitals.model.readings.stored_runs import StoredRunsReading, StoredStretch
from tests.dashboard.documents import read, shared_client_of
from tests.dashboard.sources import replay_of
from tests.runtime.builders import T0, tick
from tests.runtime.test_metrics import publish

MODEL = Step("Model", "@n8n/n8n-nodes-langchain.lmChatOpenAi")
SYNC = Workflow("w", "Sync", active=True, steps=(Step("Write", continues=True),))
AGENT = replace(SYNC, steps=(MODEL,))

FAILURES_TIMED = {"run_buckets": {9: 140}, "run_sum_seconds": 140 * 50.0, "wait_buckets": {0: 140}}
UNSAVED = Tally("w", 689, 140, unsaved_successes=689, **FAILURES_TIMED)


def ticks(workflow, *tallies, traces=(), unwatched=(), unwatched_seconds=0):
    """Ten minutes were watched. We were not told n8n's own settings."""
    listed = WorkflowsReading((workflow, Workflow("other", "Other", steps=())))
    stretch = StoredStretch(T0 - unwatched_seconds, T0, unwatched, (0,) * len(unwatched))
    counted = ExecutionsReading(elapsed_seconds=600, tallies=tallies)
    return [
        tick(T0, ExecutionsReading(), workflows=listed),
        tick(T0 + 5, StoredRunsReading(stretch if unwatched_seconds else None), workflows=listed),
        tick(T0 + 600, counted, PayloadsReading(traces), workflows=listed),
    ]


def stored(status, count):
    return tuple(Execution(n, "w", status, "webhook", T0 - 60, T0 - 60, T0 - 10) for n in range(count))


def asked(status="success"):
    node = NodeTrace("Model", kind="call", model="m", input_tokens=1000, output_tokens=10)
    return Trace(Execution(1, "w", status), nodes=(node,))


def report_of(played):
    """Its figures, its text, and the workflow's row of the CSV."""
    client = shared_client_of(replay_of(played))
    table = client.get("/api/v1/report?format=csv").data.decode("utf-8-sig")
    [row] = (row for row in csv.DictReader(io.StringIO(table)) if row["workflow_id"] == "w")
    text = client.get("/api/v1/report?format=markdown").text.replace("\\", "")
    return client.get("/api/v1/report").json["figures"], text, row


def test_times_of_failures_alone_are_not_shown_as_those_of_the_workflow():
    played = ticks(SYNC, UNSAVED)
    figures, text, row = report_of(played)
    assert "Succeeded: 83.1% (140 failed)" in text
    assert (row["runs"], row["mean_run_seconds"], row["started_in_time_ratio"]) == ("829", "", "")
    assert figures["started_in_time_ratio"] is None
    shown = read(replay_of(played), "/workflows/w").text("figures")
    assert "Mean wait before start unknown Mean run time unknown" in shown
    assert b'workflow_run_seconds_count{workflow_id="w"}' not in publish(*played).metrics


@pytest.mark.parametrize(
    ("tally", "mean"),
    [
        (replace(UNSAVED, run_buckets={9: 140, 1: 660}, run_sum_seconds=7066.0), "8.832"),
        (replace(UNSAVED, succeeded=0, unsaved_successes=0), "50.0"),
    ],
    ids=["most successes were timed", "every run failed"],
)
def test_times_that_stand_for_all_runs_are_shown(tally, mean):
    played = ticks(SYNC, tally)
    assert report_of(played)[2]["mean_run_seconds"] == mean
    timed = sum(tally.run_buckets.values())
    assert b'workflow_run_seconds_count{workflow_id="w"} %d' % timed in publish(*played).metrics


def test_the_ratio_agrees_with_the_counts_when_some_successes_went_uncounted():
    tallies = Tally("other", 43, 1), replace(UNSAVED, succeeded=646, failed=130, unsaved_successes=646)
    played = ticks(SYNC, *tallies, unwatched=stored("error", 9), unwatched_seconds=120)
    figures, text, row = report_of(played)
    assert "Runs: at least 829" in text
    assert "Succeeded: at least 83.1% (140 failed)" in text
    assert (figures["success_ratio"], figures["counts_are_exact"]) == (None, False)
    assert (row["runs"], row["succeeded"], row["failed"], row["success_ratio"]) == ("", "", "139", "")


def test_a_period_that_was_not_watched_has_no_ratio_and_no_mean_of_its_failures():
    played = ticks(replace(SYNC, saves_successes=False), unwatched=stored("error", 9), unwatched_seconds=9000)
    _, text, row = report_of(played)
    assert "Succeeded: unknown" in text
    assert (row["succeeded"], row["failed"], row["mean_run_seconds"]) == ("", "9", "")


def test_no_run_and_no_failure_is_claimed_for_a_time_whose_runs_are_gone():
    played = ticks(replace(SYNC, saves_successes=False), unwatched_seconds=9000)
    workflows = read(replay_of(played), "/workflows?range=24h")
    assert ["No run" in workflows.text(f"workflow-{id}") for id in ("w", "other")] == [False, True]
    played = ticks(replace(SYNC, saves_failures=False), unwatched=stored("success", 9), unwatched_seconds=120)
    _, text, row = report_of(played)
    assert ("Succeeded: unknown\n" in text, row["succeeded"], row["failed"]) == (True, "9", "")


def test_tokens_of_runs_that_left_no_data_are_unknown():
    played = ticks(AGENT, Tally("w", 50, unsaved_successes=50))
    figures, text, row = report_of(played)
    assert (row["input_tokens"], row["output_tokens"], figures["input_tokens"]) == ("", "", None)
    assert "AI tokens: unknown" in text
    shown = read(replay_of(played), "/workflows").text("models")
    assert f"Sync {'unknown ' * 6}incomplete" in shown


def test_tokens_of_failures_alone_are_a_lower_bound():
    _, text, row = report_of(ticks(AGENT, Tally("w", 50, 1, unsaved_successes=50), traces=(asked("error"),)))
    assert (row["input_tokens"], "AI tokens: at least 1,010" in text) == ("", True)


def test_tokens_that_were_read_before_n8n_deleted_them_are_counted():
    played = ticks(AGENT, Tally("w", 3, unsaved_successes=3), traces=(asked(),) * 3)
    _, text, row = report_of(played)
    assert (row["input_tokens"], "AI tokens: 3,030" in text) == ("3000", True)
    assert "3,000 30 counted" in read(replay_of(played), "/workflows").text("models")


def test_a_report_without_ai_nodes_does_not_speak_of_tokens():
    _, text, row = report_of(ticks(SYNC, UNSAVED))
    # An HTTP Request node may call a model too.
    assert ("tokens" in text, row["input_tokens"]) == (False, "")


@pytest.mark.parametrize(("unsaved", "is_unknown"), [(50, True), (0, False)])
def test_pages_say_whose_errors_are_unknown(unsaved, is_unknown):
    source = replay_of(ticks(SYNC, Tally("w", 50, unsaved_successes=unsaved)))
    assert ("errors unknown" in read(source, "/workflows").text("workflow-w")) == is_unknown
    assert ("The errors of Write are unknown" in read(source, "/workflows/w").text("errors")) == is_unknown
