"""From an incident to a page and a Grafana query, through a real n8n-vitals, Prometheus and Alertmanager."""

import json
import re
import time
from contextlib import ExitStack, suppress

import psycopg
import pytest

from lab import vitals as logins
from lab.incidents import INCIDENTS, ongoing
from lab.incidents.scene import Scene
from lab.incidents.staging import DAY, past_runs
from lab.install import DEFAULT_N8N
from lab.processes import wait_for
from lab.storage_workflows import create_data_table
from lab.vitals import Vitals
from tests.ops.dashboards import BOARDS, Viewer, queries
from tests.ops.stack import Alertmanager, Prometheus

JOB = "n8n-vitals"
PATIENCE_SECONDS = 180


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def as_two_replicas(vitals):
    return [f"127.0.0.1:{vitals.port}", f"localhost:{vitals.port}"]


def await_alerts(vitals, prometheus, condition, what):
    with suppress(TimeoutError):
        found = wait_for(lambda: not vitals.running or condition(), what, PATIENCE_SECONDS, every=0.5)
        if vitals.running:
            return found
    pytest.fail(f"no {what}\n{json.dumps(prometheus.get('alerts'), indent=1)}\n{vitals.log.read_text()}")


def firing_in(messages):
    return [alert for message in messages for alert in message["alerts"] if alert["status"] == "firing"]


def assert_links_open(vitals, annotations, finding):
    assert annotations["runbook_url"] == f"{vitals.url}/runbooks/{finding}"
    assert annotations["dashboard_url"] == f"{vitals.url}/"
    assert "What not to do" in vitals.get(f"/runbooks/{finding}")
    assert vitals.get("/")


@pytest.mark.servers
@pytest.mark.parametrize("n8n_version", [DEFAULT_N8N])
def test_two_replicas_behind_a_password_page_once_and_their_death_shows(stack, n8n_postgres, redis_server):
    with redis_server.client() as redis:
        redis.set("bull:jobs:id", 1)
    settings = n8n_postgres.env() | redis_server.env() | {"VITALS_INTERVAL_SECONDS": "0.5"}
    vitals = Vitals(settings | {"VITALS_PASSWORD": "for-the-scrape"})
    vitals.settings["VITALS_PUBLIC_URL"] = "https://ops.example.com/vitals/"
    stack.enter_context(vitals)
    alertmanager = stack.enter_context(Alertmanager())
    jobs = {JOB: as_two_replicas(vitals)}
    prometheus = stack.enter_context(Prometheus(jobs, alertmanager, password="for-the-scrape"))
    start = time.time()

    def paged(name):
        alerts = firing_in(alertmanager.sent("pager", JOB)[-1:])
        return [alert["annotations"] for alert in alerts if alert["labels"]["alertname"] == name]

    (page,) = await_alerts(vitals, prometheus, lambda: paged("N8nNothingConsuming"), "page")
    assert page["description"].startswith("No worker is connected. Do not flush Redis")
    assert page["runbook_url"] == "https://ops.example.com/vitals/runbooks/no_workers"
    viewer = Viewer(prometheus, start, time.time())
    ((cause, _),) = viewer.panel("What is the cause, and what makes it worse?")
    assert cause["runbook"] == page["runbook_url"]
    assert viewer.words("Where is the bottleneck?") == {JOB: "Nothing consumes"}
    for board in BOARDS.values():
        for _, query in queries(board):
            viewer.ask(query)  # Raises if Prometheus refuses it.

    vitals.kill()
    wait_for(lambda: "N8nVitalsDown" in json.dumps(prometheus.get("alerts")), "the alert to be pending")
    assert Viewer(prometheus, start, time.time()).words("Is n8n healthy?") == {JOB: "No metrics"}
    assert prometheus.rule_errors() == []


@pytest.mark.n8n
def test_an_overload_pages_with_its_cause_fills_the_panels_and_resolves(stack, lab):
    scene = stack.enter_context(Scene(lab, INCIDENTS["disk-filling"]))
    # Growth is estimated only from an hour of executions or more.
    past_runs(scene, "catalog-export", 50, DAY, 30, 2000)
    # Two panels need a data table, and another table of a megabyte.
    create_data_table(lab, "order_log")
    scene.alter("CREATE TABLE notes AS SELECT generate_series(1, 50000) AS id", "DROP TABLE notes")
    vitals = lab.vitals({"VITALS_MAX_WAIT_SECONDS": "15"})
    vitals.settings["VITALS_PUBLIC_URL"] = vitals.url
    stack.enter_context(vitals)
    other = stack.enter_context(with_every_option(stack, lab))
    alertmanager = stack.enter_context(Alertmanager())
    jobs = {JOB: as_two_replicas(vitals), "other": [f"{other.host}:{other.port}"]}
    prometheus = stack.enter_context(Prometheus(jobs, alertmanager))
    start = time.time()

    learned = f'n8n_vitals_queue_departures_total{{job="{JOB}"}} >= 45'
    wait_for(lambda: prometheus.get("query", query=learned)["result"], "a baseline", PATIENCE_SECONDS, 1)
    assert prometheus.firing(job=JOB) == []

    def backlog_alerts():
        alerts = prometheus.firing(job=JOB, kind="backlog")
        names = {alert["labels"]["alertname"] for alert in alerts if "Cause:" in str(alert)}
        return names >= {"N8nBacklogGrowing", "N8nOldestJobTooOld"} and alerts

    def cause_paged():
        alerts = firing_in(alertmanager.sent("pager", JOB)[-1:])
        return [alert for alert in alerts if alert["labels"]["alertname"] == "N8nWorkersSaturated"]

    with ongoing(lab, "overload"):
        backlog = await_alerts(vitals, prometheus, backlog_alerts, "backlog alerts with a cause")
        page = await_alerts(vitals, prometheus, cause_paged, "page for the cause")
        viewer = Viewer(prometheus, start, time.time())

    for alert in (*page, *backlog):
        assert "There are too few slots; workflow invoice-render" in alert["annotations"]["description"]
        assert "Do not add more workers than the connection budget" in alert["annotations"]["description"]
        assert_links_open(vitals, alert["annotations"], "capacity_exhausted")
    assert_dashboards_show_the_overload(viewer, lab)

    await_alerts(
        vitals, prometheus, lambda: alertmanager.sent("pager", JOB)[-1]["status"] == "resolved", "resolution"
    )
    messages = alertmanager.sent("pager", JOB)
    assert len({message["groupKey"] for message in messages}) == 1
    assert [message["status"] for message in messages].count("resolved") == 1
    assert {a["labels"]["alertname"] for a in firing_in(messages)} <= {
        "N8nWorkersSaturated",
        "N8nOldestJobTooOld",
    }
    assert prometheus.rule_errors() == []


def with_every_option(stack, lab):
    """A second job, with settings that some panels need and that would change the first's verdict."""
    stack.callback(lab.pgbouncer.stop)
    lab.pgbouncer.start()
    # A client gives n8n a pool there. Its server connection must go, or it would look like a quiet process.
    stack.enter_context(psycopg.connect(lab.pgbouncer.url()))
    lab.pgbouncer.command("RECONNECT")
    with lab.redis.client() as redis:
        stack.callback(redis.config_set, "maxmemory", 0)
        redis.config_set("maxmemory", "1gb")
    return lab.vitals(
        {
            "VITALS_PGBOUNCER_URL": lab.pgbouncer.url(logins.USER, "pgbouncer"),
            "VITALS_DISK_BYTES": "100GB",
            "EXECUTIONS_DATA_PRUNE": "false",
        }
    )


def assert_dashboards_show_the_overload(viewer, lab):
    def ours(title, query=0):
        return [(labels, value) for labels, value in viewer.panel(title, query) if labels["job"] == JOB]

    empty = [
        (title, q["expr"]) for board in BOARDS.values() for title, q in queries(board) if not viewer.ask(q)
    ]
    # This n8n calls no language model, and its own metrics are not read, so those panels stay empty.
    assert [(title, expr) for title, expr in empty if not re.search("n8n_vitals_(llm|process)_", expr)] == []
    _, job, instance, workflow = BOARDS["n8n-vitals-workflows"]["templating"]["list"]
    assert (viewer.choices(job), len(viewer.choices(instance))) == ([JOB, "other"], 3)
    assert "invoice-render" in viewer.choices(workflow)

    assert viewer.words("Is n8n healthy?")[JOB] == "Critical"
    assert viewer.words("Where is the bottleneck?")[JOB] == "n8n's workers"
    ((cause, _),) = ours("What is the cause, and what makes it worse?")
    assert (cause["finding"], cause["workflow_name"]) == ("capacity_exhausted", "invoice-render")
    for title in ("Which hold the slots?", "What did each workflow do in this time range?"):
        assert max(ours(title), key=lambda series: series[1])[0]["workflow_name"] == "invoice-render"
    # Two replicas report these, and neither is doubled.
    assert [value for _, value in ours("Are the slots full?", 1)] == [lab.fleet.shape.slots]
    assert sum(value for _, value in ours("Which hold the slots?")) < 1.5 * lab.fleet.shape.slots
