"""Two deployments in one Prometheus: the Fleet dashboard and the alerts keep them apart."""

import time
from contextlib import ExitStack, suppress

import pytest

from lab.install import DEFAULT_N8N
from lab.processes import wait_for
from lab.vitals import Vitals
from tests.collectors.sqlite_staging import SqliteDatabase
from tests.collectors.staging import Bull, Database
from tests.ops.dashboards import Viewer
from tests.ops.stack import Alertmanager, Prometheus
from tests.ops.test_chain import as_two_replicas, await_alerts, firing_in

# The one in trouble comes last by name, so that only its status can put it first.
CALM, STUCK = "alpha/n8n-vitals", "zulu/n8n-vitals"


@pytest.mark.servers
@pytest.mark.parametrize("n8n_version", [DEFAULT_N8N])
def test_each_has_one_row_with_the_worst_first_and_pages_for_itself(n8n_postgres, redis_server, tmp_path):
    with ExitStack() as stack:
        postgres, bull = Database(n8n_postgres, DEFAULT_N8N), Bull(redis_server.client())
        stack.enter_context(postgres.connection)
        for _ in postgres.add("w", "new", 3):
            bull.add()
        # While this connection is open, the file looks like that of a running n8n.
        sqlite = SqliteDatabase(tmp_path, DEFAULT_N8N)
        stack.callback(sqlite.connection.close)
        sqlite.execute("PRAGMA journal_mode = WAL")
        sqlite.add()

        quick = {"VITALS_INTERVAL_SECONDS": "0.5"}
        stuck, calm = Vitals(n8n_postgres.env() | redis_server.env() | quick), Vitals(sqlite.env() | quick)
        stack.enter_context(stuck), stack.enter_context(calm)
        alertmanager = stack.enter_context(Alertmanager())
        jobs = {STUCK: as_two_replicas(stuck), CALM: [f"{calm.host}:{calm.port}"]}
        prometheus = stack.enter_context(Prometheus(jobs, alertmanager))
        start = time.time()

        def table():
            return Viewer(prometheus, start, time.time()).table("Which deployment needs a person?")

        def statuses_become(*expected):
            def statuses():
                return tuple((row["Deployment"], row["Status"]) for row in table())

            with suppress(TimeoutError):
                wait_for(lambda: statuses() == expected, "the table", every=0.5)
            assert statuses() == expected

        def paged(job, name):
            alerts = firing_in(alertmanager.sent("pager", job))
            return [alert["annotations"] for alert in alerts if alert["labels"]["alertname"] == name]

        page, *_ = await_alerts(stuck, prometheus, lambda: paged(STUCK, "N8nNothingConsuming"), "page")
        assert f":{stuck.port}/runbooks/no_workers" in page["runbook_url"]
        statuses_become((STUCK, "Critical"), (CALM, "OK"))
        first, second = table()
        assert (first["What is wrong"], first["Bottleneck"]) == ("No worker is connected", "Nothing consumes")
        assert (first["Waiting"], second["Waiting"], "What is wrong" in second) == (3, 0, False)
        assert prometheus.firing(job=CALM) == alertmanager.sent("pager", CALM) == []

        # One that falls silent keeps its row, and the other's page does not hold back its own.
        calm.kill()
        statuses_become((STUCK, "Critical"), (CALM, "No metrics"))
        await_alerts(stuck, prometheus, lambda: paged(CALM, "N8nVitalsDown"), "page for the silent one")
        assert paged(STUCK, "N8nVitalsDown") == prometheus.rule_errors() == []
