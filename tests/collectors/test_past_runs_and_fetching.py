"""Counting n8n's stored runs, reading failures beyond the sample, and fetching one run on demand."""

import json
import time

import pytest

from lab.servers import MARKER
from n8n_vitals.collectors import build_collectors
from n8n_vitals.collectors.payloads.flatted import parse_json
from n8n_vitals.collectors.payloads.nodes import nodes_of
from n8n_vitals.collectors.payloads.timeline import timeline_of
from n8n_vitals.collectors.tables import on_demand, stored_runs
from n8n_vitals.collectors.tables.payloads import MAX_PAYLOAD_BYTES
from n8n_vitals.model.readings.executions import Execution
from tests.collectors.staging import NODES, grant, on_both_databases, payload, task

ERROR = {"name": "NodeApiError", "httpCode": "503", "message": MARKER}


def failure():
    return payload({"Call": [task(time.time(), 1, error=ERROR)]}, error=ERROR)


@pytest.fixture
def catching_up(watching):
    """Runs rounds until n8n's stored runs are read, for a history that has counted the given times."""

    def read(*counted):
        watching.collectors = build_collectors(watching.settings, counted)
        readings = [watching.read("tables")["stored_runs"]]
        while readings[-1].catching_up:
            readings.append(watching.read("tables")["stored_runs"])
        return readings

    return read


def counted_ids(readings):
    return sorted(run.id for reading in readings if reading.stretch for run in reading.stretch.runs)


@on_both_databases
def test_every_stored_run_is_counted_once_at_a_bounded_pace(database, catching_up, monkeypatch):
    monkeypatch.setattr(stored_runs, "ROWS_A_READING", 40)
    database.add(ago=15 * 86400)
    # Some stop in the same millisecond, where a stretch may end.
    ids = [id for n in range(15) for id in database.add(count=7, ago=3600 * (15 - n))]
    database.add(status="waiting", ago=60)
    readings = catching_up()
    stretches = [reading.stretch for reading in readings]
    assert counted_ids(readings) == ids
    assert max(len(stretch.runs) for stretch in stretches) <= 40
    assert [later.since_at for later in stretches[:-1]] == [earlier.until_at for earlier in stretches[1:]]


@on_both_databases
def test_nothing_is_claimed_for_the_time_before_the_oldest_stored_run(database, catching_up):
    database.add(ago=7200)
    [reading] = catching_up()
    assert reading.stretch.since_at == pytest.approx(time.time() - 7200, abs=30)


@on_both_databases
def test_a_restart_reads_only_the_time_that_it_missed(database, catching_up):
    database.add(count=5, ago=7200)
    missed = database.add(count=3, ago=600)
    assert counted_ids(catching_up((0, time.time() - 3600))) == missed


@on_both_databases
def test_a_hundred_stored_failures_are_all_read_and_a_rare_one_is_not_last(database, catching_up):
    rare = database.add("rare", "error", ago=9000)
    ids = rare + database.add("w", "error", 100, ago=60, every=60)
    database.store(ids, failure())
    readings = catching_up()
    assert sorted(trace.execution.id for reading in readings for trace in reading.failures) == ids
    assert max(len(reading.failures) for reading in readings) == stored_runs.FAILURES_A_READING
    assert rare[0] in [trace.execution.id for trace in readings[1].failures]


@on_both_databases
def test_failures_that_the_sample_left_out_are_read_too(database, watching):
    watching.read("tables")
    failed = database.add("w", "error", 15)
    database.store(failed, failure())
    database.store(database.add(count=200))
    read = watching.read("tables")
    traces = (*read["payloads"].traces, *read["stored_runs"].failures)
    assert sorted(trace.execution.id for trace in traces if trace.error) == failed


def fetch(watch, execution_id):
    answer = watch.collectors.fetcher.fetch(execution_id)
    assert MARKER not in repr(answer)
    return answer


@on_both_databases
def test_a_run_is_fetched_with_the_start_of_each_node_and_its_retry(database, watching):
    [first, retry] = database.add(count=2, ago=600)
    database.store([retry])
    database.set([retry], f""""retryOf" = '{first}'""")
    watching.read("tables")
    timeline = fetch(watching, retry)
    [(start, seconds)] = timeline.nodes[1].spans
    assert (start - timeline.execution.started_stamp, seconds) == (pytest.approx(0.01, abs=0.002), 1.9)
    assert (timeline.retry_of, timeline.trace.nodes[1].host) == (first, "api.example.com")


@on_both_databases
def test_a_run_whose_nodes_cannot_be_read_says_why(database, watching):
    [running], [huge], [bare] = database.add(status="running"), database.add(), database.add()
    database.store([huge], json.dumps([{"x": "y" * MAX_PAYLOAD_BYTES}]))
    watching.read("tables")
    assert "when the run ends" in fetch(watching, running).without_nodes
    assert "at most 2.5 MB" in fetch(watching, huge).without_nodes
    assert "no readable data" in fetch(watching, bare).without_nodes
    assert fetch(watching, 10**12).kind == "missing"


def test_payloads_stay_unread_when_the_setting_says_so(database, watch):
    database.store(ids := database.add())
    watching = watch(grant(database.postgres) | {"VITALS_READ_PAYLOADS": "false"})
    watching.read("tables")
    timeline = fetch(watching, ids[0])
    assert (timeline.nodes, "VITALS_READ_PAYLOADS" in timeline.without_nodes) == ((), True)


def test_fetching_is_rate_limited_and_opens_no_connection(database, on_postgres, monkeypatch):
    monkeypatch.setattr(on_demand, "SECONDS_A_FETCH", 3600)
    ids = database.add(count=on_demand.BURST + 1)
    on_postgres.read("tables")
    sessions = "SELECT array_agg(pid) FROM pg_stat_activity WHERE usename = 'n8n_vitals'"
    before = database.postgres.execute(sessions)
    answers = [fetch(on_postgres, id) for id in ids]
    assert [answer.execution.id for answer in answers[:-1]] == ids[:-1]
    assert answers[-1].kind == "limited"
    assert fetch(on_postgres, ids[0]) is answers[0]
    assert database.postgres.execute(sessions) == before


def test_a_fetch_gives_way_to_a_collector_that_is_busy(database, on_postgres, monkeypatch):
    monkeypatch.setattr(on_demand, "PATIENCE_SECONDS", 0.01)
    [id] = database.add()
    on_postgres.read("tables")
    with on_postgres.runner("tables").lock:
        assert fetch(on_postgres, id).kind == "limited"


def test_the_time_up_to_a_timeout_belongs_to_the_node_that_it_struck():
    run = Execution(1, "w", "canceled", "webhook", 1000.0, 1000.0, 1030.0, timed_out=True)
    workflow = {"nodes": NODES, "connections": {"Hook": {"main": [[{"node": "Call"}]]}}}
    definitions = nodes_of(parse_json(json.dumps(workflow)))
    timeline = timeline_of(run, payload({"Hook": [task(1000, 1)]}), definitions)
    assert [(node.name, node.spans) for node in timeline.nodes] == [
        ("Hook", ((1000, 1),)),
        ("Call", ((1001, 29),)),
    ]


def label_workflow(database):
    database.workflow("w")
    database.execute("INSERT INTO tag_entity (id, name) VALUES ('t', 'billing')")
    database.execute("""INSERT INTO workflows_tags ("workflowId", "tagId") VALUES ('w', 't')""")
    database.execute(
        f"INSERT INTO project (id, name, type) VALUES ('p', 'Ops <{MARKER}@a.test>', 'personal')"
    )
    database.execute(
        """INSERT INTO shared_workflow ("workflowId", "projectId", role)
           VALUES ('w', 'p', 'workflow:owner')"""
    )


@on_both_databases
def test_tags_and_the_project_are_read_without_the_owners_address(database, watching):
    label_workflow(database)
    [workflow] = watching.read("tables")["workflows"].workflows
    assert (workflow.tags, workflow.project) == (("billing",), "Ops")


def test_grants_from_before_tags_and_projects_leave_no_fault(database, on_postgres):
    label_workflow(database)
    database.postgres.execute(
        "REVOKE ALL ON workflows_tags, tag_entity, shared_workflow, project FROM n8n_vitals"
    )
    sample = on_postgres.samples("tables")["workflows"]
    [workflow] = sample.reading.workflows
    assert (workflow.name, workflow.tags, workflow.project, sample.gaps) == ("Name of w", None, None, ())
