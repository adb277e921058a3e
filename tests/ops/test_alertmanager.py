"""One incident is one page: a real Alertmanager is given the alerts that the rules raise together."""

import re

import pytest

from lab import install
from lab.processes import wait_for
from tests.ops.files import DEPLOY, alert_rules, run
from tests.ops.stack import Alertmanager

pytestmark = pytest.mark.servers


def alert(name, severity, **labels):
    (rule,) = (r for r in alert_rules() if (r["alert"], r["labels"]["severity"]) == (name, severity))
    return {"alertname": name, **rule["labels"], **labels}


THROTTLING, THROTTLING_WARNING = (
    alert("N8nDownstreamTrouble", severity, finding="downstream_throttling")
    for severity in ("critical", "warning")
)
ALSO_SLOW = alert("N8nDownstreamTrouble", "warning", finding="downstream_slow")
TOO_OLD = alert("N8nOldestJobTooOld", "critical", queue="jobs")
GROWING = alert("N8nBacklogGrowing", "warning", queue="jobs")
STANDING = alert("N8nBacklogNotDraining", "warning", queue="jobs")
NO_REDIS = alert("N8nServerUnreachable", "critical", finding="redis_unreachable")
SOURCE_DOWN = alert("N8nVitalsSourceDown", "warning", source="redis")
BLIND = alert("N8nVitalsBlind", "warning")
DISK = alert("N8nStorageRunningOut", "critical", finding="storage_growing")

# Each is a deployment of its own, and all happen at once: what fires, and what is sent.
INCIDENTS = {
    "explained": ([THROTTLING, THROTTLING_WARNING, TOO_OLD, GROWING, STANDING], [THROTTLING]),
    "unexplained": ([TOO_OLD, GROWING, STANDING], [TOO_OLD]),
    "early": ([GROWING, STANDING], [GROWING]),
    "minor-trouble-hides-no-backlog": ([THROTTLING_WARNING, TOO_OLD], [THROTTLING_WARNING, TOO_OLD]),
    "two-findings": ([THROTTLING, ALSO_SLOW], [THROTTLING, ALSO_SLOW]),
    "two-incidents": ([DISK, TOO_OLD], [DISK, TOO_OLD]),
    "outage": ([NO_REDIS, SOURCE_DOWN, BLIND], [NO_REDIS]),
    "wrong-password": ([SOURCE_DOWN, BLIND], [SOURCE_DOWN]),
}


@pytest.fixture(scope="module")
def alertmanager():
    with Alertmanager() as server:
        alerts = [{"labels": a | {"job": job}} for job, (firing, _) in INCIDENTS.items() for a in firing]
        server.call("/api/v2/alerts", alerts)
        yield server


@pytest.mark.parametrize("job", INCIDENTS)
def test_only_the_cause_is_sent_and_only_critical_ones_page(alertmanager, job):
    def names(alerts):
        return sorted((labels["alertname"], labels["severity"]) for labels in alerts)

    expected = INCIDENTS[job][1]
    for receiver, severity in (("pager", "critical"), ("ticket", "warning")):
        if wanted := [labels for labels in expected if labels["severity"] == severity]:
            (message,) = wait_for(lambda to=receiver: alertmanager.sent(to, job), f"a message to {receiver}")
            assert names(sent["labels"] for sent in message["alerts"]) == names(wanted)
    active = [held["labels"] for held in alertmanager.alerts(job) if held["status"]["state"] == "active"]
    assert names(active) == names(expected)


def test_the_example_is_valid_as_shipped_and_with_its_receivers_filled_in(tmp_path):
    routes, receivers = (DEPLOY / "alertmanager.yml").read_text().split("\nreceivers:")
    filled, lines = re.subn(r"^    # ", "    ", receivers, flags=re.MULTILINE)
    (tmp_path / "filled.yml").write_text(f"{routes}\nreceivers:{filled}")

    assert lines
    run(install.program("amtool"), "check-config", DEPLOY / "alertmanager.yml", tmp_path / "filled.yml")
