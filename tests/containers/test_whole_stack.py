"""Our own docker-compose.yml, started as its first lines say. Only its published ports are changed."""

import json
import shutil

import pytest

from lab.builders import node, wait, webhook
from lab.containers.project import compose_project, fetch
from lab.install import ROOT
from lab.processes import free_port
from tests.containers.watching import ORDERS, Watched
from tests.ops.files import load

pytestmark = [pytest.mark.n8n, pytest.mark.full]

SERVICES = load(ROOT / "docker-compose.yml")["services"]
TOTAL = webhook(
    "add-up",
    node("Sum", "code", 2, {"jsCode": "return {total: $json.body.prices.reduce((a, b) => a + b)};"}),
    answer="lastNode",
)
# A wait of under 65 seconds keeps its slot.
SLOW = webhook("print-label", wait("Printing", 30))


def free_ports():
    """An override file, since a contributor's own n8n or Grafana may have the usual ports."""
    return "services:\n" + "".join(
        f"  {name}:\n    ports: !override ['127.0.0.1:{free_port()}:{service['ports'][0].split(':')[2]}']\n"
        for name, service in SERVICES.items()
        if "ports" in service
    )


@pytest.fixture(scope="module")
def stack(engine, tmp_path_factory):
    clone = tmp_path_factory.mktemp("stack") / "clone"
    clone.mkdir()
    for name in ("deploy", "alerts", "grafana", "exporter", "dashboard", "cli"):
        shutil.copytree(ROOT / name, clone / name)
    for name in (
        "docker-compose.yml",
        ".env.example",
        "Dockerfile",
        ".dockerignore",
        "pyproject.toml",
        "README.md",
    ):
        shutil.copy(ROOT / name, clone)
    (clone / "docker-compose.override.yml").write_text(free_ports())
    with compose_project(engine, clone) as project:
        project.run("sh", "deploy/compose/new-env.sh")
        project.up(*(name for name in SERVICES if engine.pulls or name != "grafana"))
        watched = Watched(project)
        watched.publish(ORDERS, TOTAL, SLOW)
        yield watched


def test_every_service_comes_up_and_n8n_vitals_reads_all_with_its_own_logins(stack):
    for name in SERVICES:
        if any(found["Config"].get("Healthcheck") for found in stack.project.containers(name)):
            stack.project.wait_until_healthy(name)
    stack.assert_it_is_watching()

    status = stack.status()
    assert [gap for collector in status["collectors"].values() for gap in collector["gaps"]] == []
    assert status["findings"] == []
    assert (status["queues"][0]["workers"], status["queues"][0]["slots"]) == (2, 20)
    assert stack.series("process_ready") == [1, 1, 1, 1]
    ended = {
        found["Name"]: found["State"]["ExitCode"]
        for found in stack.project.containers()
        if not found["State"]["Running"]
    }
    assert ended == {stack.project.container("grants")["Name"]: 0}


def test_a_code_node_runs_in_a_task_runner(stack):
    webhook_process = stack.project.url("n8n-webhook", 5678)

    for price in range(6):
        assert stack.call(TOTAL, webhook_process, prices=[price, 40]) == {"total": price + 40}

    stack.until(lambda: stack.runs(TOTAL, "success") == 6, "the runs to be counted")
    assert stack.runs(TOTAL, "error") == 0


def test_a_backlog_reaches_alertmanagers_pager(stack):
    alertmanager = stack.project.url("alertmanager", 9093)

    def backlog_alerts():
        alerts = json.loads(fetch(f"{alertmanager}/api/v2/alerts") or "[]")
        return [alert for alert in alerts if alert["labels"]["alertname"] == "N8nOldestJobTooOld"]

    stack.until_all_is_well()
    assert backlog_alerts() == []
    # Twenty slots need six minutes for these. The alert fires a minute after the oldest has waited for two.
    for _ in range(240):
        stack.call(SLOW)

    (alert,) = stack.until(backlog_alerts, "the alert")

    assert (alert["status"]["state"], alert["receivers"]) == ("active", [{"name": "pager"}])
    assert alert["annotations"]["runbook_url"].startswith("http://localhost:10678/runbooks/")
    assert "waited" in alert["annotations"]["description"], alert
