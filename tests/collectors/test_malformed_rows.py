"""One stored value that cannot be read costs only itself."""

import json
import math

import pytest

from n8n_vitals.collectors import build_collectors
from n8n_vitals.diagnosis.assessor import Assessor
from n8n_vitals.history import codec
from n8n_vitals.model.readings.executions import WorkflowsReading
from tests.collectors.staging import NODES
from tests.collectors.test_executions_collector import outcomes

pytestmark = pytest.mark.servers

NOT_UTF8 = "CAST(x'5b7bff22c328' AS text)"
OF_BAD = {
    "execution_entity": """"workflowId" = 'bad'""",
    "execution_data": """"executionId" IN (SELECT id FROM execution_entity WHERE "workflowId" = 'bad')""",
    "workflow_entity": "id = 'bad'",
    "workflow_statistics": """"workflowId" = 'bad'""",
}
TIMES = ("createdAt", "startedAt", "stoppedAt", "waitTill")
ON_SQLITE = [
    *(("execution_data", c, v) for c in ("data", "workflowData") for v in (NOT_UTF8, "x'fffe00'", "7")),
    *(("workflow_entity", c, NOT_UTF8) for c in ("name", "nodes", "settings", "versionId")),
    *(("workflow_entity", c, "x'ff00'") for c in ("name", "nodes", "settings")),
    *(("execution_entity", c, NOT_UTF8) for c in ("status", "mode", "workflowId", *TIMES)),
    ("execution_entity", "workflowId", "'b' || char(0) || 'd'"),
    *(("execution_entity", c, v) for c in TIMES for v in ("1798156800000", "'0001-01-01'", "'9999-12-31'")),
    ("execution_entity", "stoppedAt", "datetime('now', '-1 minute') || ' or so'"),
    *(("workflow_statistics", c, "'many'") for c in ("count", "latestEvent")),
]
ON_POSTGRES = [
    *(("execution_entity", c, v) for c in TIMES for v in ("'infinity'", "'-infinity'", "'200000-01-01'")),
    *(("workflow_statistics", "latestEvent", v) for v in ("'infinity'", "'-infinity'")),
    *(("workflow_entity", c, v) for c in ("nodes", "settings") for v in (r"""'["\u0000\ud800"]'""", "'7'")),
    *(("execution_data", "data", v) for v in ("''", "'[[[['")),
]
SCHEDULE = {
    "name": "Every minute",
    "type": "n8n-nodes-base.scheduleTrigger",
    "parameters": {"rule": {"interval": [{"field": "minutes", "minutesInterval": 1}]}},
}


def rounds(collectors, count):
    [runner] = [runner for runner in collectors.runners if runner.name == "tables"]
    samples = [sample for _ in range(count) for sample in runner.run()]
    assert [sample.failure for sample in samples if sample.failure] == []
    for sample in samples:
        json.loads(codec.SAMPLE.to_json(sample), parse_constant=pytest.fail)
    return samples


def readings(samples, kind):
    return [sample.reading for sample in samples if sample.collector == kind]


def check_the_rest_is_read(database, settings, spoil):
    for table in OF_BAD:
        database.execute(f"DELETE FROM {table}" + " WHERE id <> 'good'" * (table == "workflow_entity"))
    database.workflow("bad"), database.workflow("good", [SCHEDULE, *NODES])
    for workflow in ("good", "bad"):
        database.store(database.add(workflow, count=3, ago=600, every=60, mode="trigger"))
        database._count_in_place(workflow, "production_success", 3, True)
    database.store(database.add("bad", "error", ago=60))
    database.add("bad", "running"), database.add("bad", "waiting")
    spoil()
    collectors = build_collectors(settings, counted=())
    try:
        samples = rounds(collectors, 2)
        database.store(database.add("bad", "error") + database.add("good", "error", 2))
        spoil()
        later = rounds(collectors, 1)
    finally:
        collectors.close()

    [backfill] = readings(samples, "backfill")
    [past] = [past for past in backfill.workflows if past.workflow_id == "good"]
    assert backfill.done and [len(trace.nodes) for trace in past.traces] == [2] * 3
    stretches = [reading.stretch for reading in readings(samples, "stored_runs") if reading.stretch]
    assert sum(run.workflow_id == "good" for stretch in stretches for run in stretch.runs) == 3
    assert outcomes(readings(samples, "executions")[1]) == {}
    [executions], [payloads] = readings(later, "executions"), readings(later, "payloads")
    assert outcomes(executions)["good"] == (0, 2)
    assert all(math.isfinite(t.run_sum_seconds) and t.run_sum_seconds < 3600 for t in executions.tallies)
    assert sum(trace.execution.workflow_id == "good" for trace in payloads.traces) == 2
    snapshot = Assessor(settings.deployment).assess((*samples, *later), later[-1].at)
    assert "bug" not in f"{snapshot.report.summary} {snapshot.report.unjudged}"
    assert isinstance(snapshot.workflows, WorkflowsReading) and snapshot.workflow_names()["good"]
    return payloads


@pytest.mark.parametrize(
    ("database", "n8n_version", "faults"),
    [("sqlite", "2.40.7", ON_SQLITE), ("postgres", "1.123.81", ON_POSTGRES)],
    indirect=["database"],
    ids=["sqlite", "postgres"],
)
def test_other_rows_are_read_as_if_it_were_not_there(database, watching, faults):
    failed = []
    for table, column, value in faults:
        statement = f'UPDATE {table} SET "{column}" = {value} WHERE {OF_BAD[table]}'
        try:
            check_the_rest_is_read(database, watching.settings, lambda sql=statement: database.execute(sql))
        except (Exception, pytest.fail.Exception) as error:
            failed.append(f"{column} = {value}: {error!r:.300}")
    assert not failed, "\n".join(failed)


@pytest.mark.parametrize("n8n_version", ["2.40.7"])
def test_a_payload_that_postgresql_itself_cannot_read_is_counted_as_undecodable(database, watching):
    [(toast,)] = database.execute(
        "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 'execution_data'"
    ).fetchall()
    database.execute("ALTER TABLE execution_data ALTER data SET STORAGE EXTERNAL")

    def lose_chunks():
        sound = f"octet_length(data) < 9000 AND {OF_BAD['execution_data']}"
        database.execute(f"UPDATE execution_data SET data = repeat('x', 9000) WHERE {sound}")
        database.execute(f"UPDATE pg_class SET relkind = 'r' WHERE oid = '{toast}'::regclass")
        database.execute(f"DELETE FROM {toast} WHERE chunk_seq = 1")
        database.execute(f"UPDATE pg_class SET relkind = 't' WHERE oid = '{toast}'::regclass")

    assert check_the_rest_is_read(database, watching.settings, lose_chunks).undecodable == 1


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_missed_schedule_is_reported_beside_a_payload_and_a_name_that_are_not_utf8(database, watching):
    database.workflow("bad", [SCHEDULE, *NODES], settings={"timezone": "UTC"})
    database.store(database.add("bad", count=3, ago=600, every=60, mode="trigger"))
    database.execute(
        f"""UPDATE execution_data SET data = {NOT_UTF8};
            UPDATE workflow_entity SET name = CAST(x'436166e9' AS text);
            INSERT INTO workflow_statistics ("workflowId", name, count, "latestEvent")
            VALUES ('bad', 'production_success', 3, now() - interval '10 minutes');
            INSERT INTO workflow_publish_history ("workflowId", "versionId", event, "createdAt")
            VALUES ('bad', 'v1', 'activated', now() - interval '1 day')"""
    )
    samples = rounds(watching.collectors, 2)
    report = Assessor(watching.settings.deployment).assess(tuple(samples), samples[-1].at).report
    assert [f.subject["workflow"] for f in report.findings if f.reason == "schedule_missed"] == ["Caf\ufffd"]
