"""What n8n leaves of a run that it does not save, written as 2.40.7 and 1.123.81 were seen to write it."""

import json
import time

import pytest

from n8n_vitals.collectors.payloads.flatted import parse_json
from n8n_vitals.collectors.payloads.steps import definition_of
from n8n_vitals.collectors.tables import insights
from tests.collectors.staging import HTTP, NODES, grant, on_both_databases, payload, task

pytestmark = pytest.mark.servers

on_2x = pytest.mark.parametrize("n8n_version", ["2.40.7"])
on_1x = pytest.mark.parametrize("n8n_version", ["1.123.81"])


def discard(database, ids, buffer="60 minutes", data=None):
    """As 2.x ends a run outside the queue: its status, its end and its nodes' data are never written."""
    database.store(ids, data or payload({}))
    database.set(ids, f""""deletedAt" = now() - interval '{buffer}'""")


def write_insights(database, workflow, *milliseconds, outcome=2, ago="0 seconds"):
    database.execute(
        """INSERT INTO insights_metadata ("workflowId", "workflowName", "projectName") VALUES (%s, '', '')
           ON CONFLICT DO NOTHING""",
        [workflow],
    )
    for value in milliseconds:
        for row in ((outcome, 1), (4, 1), (1, value), (0, 0)):
            database.execute(
                f"""INSERT INTO insights_raw ("metaId", type, value, "timestamp")
                    SELECT "metaId", %s, %s, now() - interval '{ago}' FROM insights_metadata
                    WHERE "workflowId" = %s""",
                [*row, workflow],
            )


def seconds_of(reading):
    return [run.seconds for run in reading.run_times]


@on_2x
@on_both_databases
def test_a_discarded_row_tells_when_its_run_ended_whatever_the_buffer(database, watching):
    began = time.time()
    sighted = database.add("w", "running", ago=7300)
    watching.read("tables")
    discard(database, sighted)
    discard(database, database.add("w", "running", ago=3), "0 minutes")
    discard(database, database.add("sub", "running", ago=1, mode="integrated"), "24 hours")
    discard(database, database.add("w", "running", ago=2), "30 minutes")
    discard(database, database.add("w", "running", ago=2, mode="manual"), "0 minutes")
    database.count("w", "production_success", 3), database.count("sub", "production_success", 1, root=False)
    write_insights(database, "w", 2000)
    readings = watching.read("tables")
    reading, payloads = readings["executions"], readings["payloads"]
    for run, seconds in zip(reading.finished, [7300, 3, 1], strict=True):
        assert seconds <= run.run_seconds + 0.01 <= seconds + time.time() - began + 0.02
    assert ({run.status for run in reading.finished}, reading.open) == ({"success"}, ())
    # The buffer of half an hour cannot be guessed, so that run has its time from Insights.
    assert seconds_of(reading) == [2.0]
    counts = [(t.succeeded, t.unsaved_successes, sum(t.run_buckets.values())) for t in reading.tallies]
    assert counts == [(1, 1, 1), (3, 3, 3)]
    assert (payloads.traces, payloads.without_data) == ((), {"sub": 1, "w": 3})
    assert watching.executions().tallies == ()


@on_2x
@on_both_databases
def test_a_discarded_failure_is_not_taken_for_a_success(database, watching):
    watching.executions()
    discard(database, database.add("w", "running", 2, ago=1))
    database.count("w", "production_error", 2)
    write_insights(database, "w", 1000, 1000, outcome=3)
    reading = watching.executions()
    [tally] = reading.tallies
    assert (tally.succeeded, tally.failed, tally.unsaved_failures) == (0, 2, 2)
    assert ([run.status for run in reading.finished], reading.run_times) == (["unknown"] * 2, ())


@on_2x
@on_both_databases
def test_a_row_that_comes_before_its_count_is_counted_and_timed_once(database, watching):
    watching.executions()
    discard(database, database.add("w", "running", ago=1))
    [first] = watching.executions().tallies
    database.count("w", "production_success", 1)
    write_insights(database, "w", 1000)
    [second] = watching.executions().tallies
    assert [(t.succeeded, sum(t.run_buckets.values())) for t in (first, second)] == [(0, 1), (1, 0)]


@on_2x
@on_both_databases
def test_saved_progress_shows_swallowed_errors_and_empty_rows_stand_for_no_run(database, watching):
    nodes = [NODES[0], NODES[1] | {"onError": "continueRegularOutput"}]
    watching.read("tables")
    discard(database, database.add("w", "running", 40, ago=1))
    watching.read("tables")
    discard(database, database.add("w", "running", 40, ago=1))
    database.store(database.add("w", "error"))
    payloads = watching.read("tables")["payloads"]
    assert (len(payloads.traces), payloads.weights, payloads.without_data) == (1, {}, {"w": 40})

    refused = task(1, 0.02, [{"error": {"message": "No", "status": 429}}], after="Hook")
    ids = database.add("w", "running", 3, ago=1)
    database.store(ids, payload({"Hook": [task(1, 0)], "Call": [refused]}), nodes)
    database.set(ids, """"deletedAt" = now() - interval '1 hour'""")
    payloads = watching.read("tables")["payloads"]
    [trace] = payloads.traces
    assert (trace.nodes[1].code, payloads.weights, payloads.without_data) == ("429", {"w": 3}, {})


@on_both_databases
def test_runs_without_a_row_are_timed_once_when_insights_has_them(database, watching):
    database.workflow("w")
    write_insights(database, "w", 9000, ago="10 minutes")
    watching.read("tables")
    database.add("saved"), database.add("w", "error", run=7)
    database.count("w", "production_success", 3), database.count("w", "production_error", 1)
    readings = watching.read("tables")
    assert (seconds_of(readings["executions"]), readings["payloads"].without_data) == ([], {"w": 3})

    write_insights(database, "saved", 2000)
    write_insights(database, "w", 7000, outcome=3)
    write_insights(database, "w", 100, 200)
    reading = watching.executions()
    [tally] = reading.tallies
    assert (seconds_of(reading), tally.succeeded, tally.run_sum_seconds) == ([0.1, 0.2], 0, 0.3)
    assert watching.executions().tallies == ()

    # n8n folds the rows into hourly sums. On SQLite it then gives out the same ids again.
    database.execute("DELETE FROM insights_raw")
    write_insights(database, "w", 300)
    assert seconds_of(watching.executions()) == [0.3]


@on_1x
@on_both_databases
def test_a_start_takes_a_bounded_past_from_insights(database, watching, monkeypatch):
    monkeypatch.setattr(insights, "MAX_ROWS", 4 * 49)
    database.workflow("w"), database.add("saved")
    database.count("w", "production_success", 60)
    write_insights(database, "w", *range(1, 61), ago="5 minutes")
    write_insights(database, "saved", 2000)
    pasts = {past.workflow_id: past for past in watching.read("tables")["backfill"].workflows}
    assert [round(1000 * run.seconds) for run in pasts["w"].run_times] == list(range(13, 61, 2))
    assert pasts["saved"].run_times == ()


@on_1x
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_values_that_are_no_times_are_passed_over(database, watching):
    database.workflow("w")
    watching.executions()
    database.count("w", "production_success", 4)
    write_insights(database, "w", "long", -5, 400)
    write_insights(database, "w", 500)
    database.execute("""UPDATE insights_raw SET "timestamp" = 'soon' WHERE value = 500""")
    assert seconds_of(watching.executions()) == [0.4]


@on_1x
def test_a_missing_grant_on_insights_is_named_only_once_it_matters(database, watch):
    environment = grant(database.postgres)
    database.execute("REVOKE ALL ON insights_raw, insights_metadata FROM n8n_vitals")
    database.workflow("w")
    watching = watch(environment)
    assert watching.samples("tables")["executions"].gaps == ()
    database.count("w", "production_success", 1)
    sample = watching.samples("tables")["executions"]
    assert (sample.reading.tallies[0].succeeded, len(sample.gaps)) == (1, 2)
    watching.collectors.close()

    database.execute("".join(gap.remedy for gap in sample.gaps))
    watching = watch(environment)
    watching.executions()
    database.count("w", "production_success", 1)
    write_insights(database, "w", 100)
    assert seconds_of(watching.executions()) == [0.1]


@pytest.mark.parametrize(
    ("nodes", "continues", "may_be_skipped"),
    [
        ([{"type": HTTP}], False, False),
        ([{"type": HTTP, "continueOnFail": True}], True, False),
        ([{"type": HTTP, "onError": "continueErrorOutput"}, {"type": "n8n-nodes-base.if"}], True, True),
        (
            [
                {"type": "@n8n/n8n-nodes-langchain.lmChatOpenAi"},
                {"type": "@n8n/n8n-nodes-langchain.agent", "onError": "continueRegularOutput"},
            ],
            True,
            False,
        ),
    ],
)
def test_a_definition_tells_which_calls_can_fail_unseen(nodes, continues, may_be_skipped):
    [step] = definition_of(parse_json(json.dumps(nodes))).steps
    assert (step.continues, step.may_be_skipped) == (continues, may_be_skipped)
