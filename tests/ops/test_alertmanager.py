"""One incident is one page: a real Alertmanager is given the alerts that the rules raise together."""

import re
from datetime import UTC, datetime, timedelta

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
OTHER_SOURCE_DOWN = SOURCE_DOWN | {"source": "postgres"}
BLIND = alert("N8nVitalsBlind", "warning")
DISK = alert("N8nStorageRunningOut", "critical", finding="storage_growing")

# Each is a deployment of its own, and all happen at once: what fires, and what is sent.
INCIDENTS = {
    "explained": ([THROTTLING, THROTTLING_WARNING, TOO_OLD, GROWING, STANDING], [THROTTLING, TOO_OLD]),
    "unexplained": ([TOO_OLD, GROWING, STANDING], [TOO_OLD]),
    "early": ([GROWING, STANDING], [GROWING]),
    "minor-trouble-hides-no-backlog": ([THROTTLING_WARNING, TOO_OLD], [THROTTLING_WARNING, TOO_OLD]),
    "two-findings": ([THROTTLING, ALSO_SLOW], [THROTTLING, ALSO_SLOW]),
    "two-incidents": ([DISK, TOO_OLD], [DISK, TOO_OLD]),
    "outage": ([NO_REDIS, SOURCE_DOWN, BLIND], [NO_REDIS, SOURCE_DOWN, BLIND]),
    "silenced-cause": ([THROTTLING, THROTTLING_WARNING, TOO_OLD, GROWING], [TOO_OLD]),
    "silenced-cause-early": ([THROTTLING, THROTTLING_WARNING, GROWING], [GROWING]),
    "silenced-source": ([SOURCE_DOWN, BLIND], [BLIND]),
    "silenced-outage": ([NO_REDIS, OTHER_SOURCE_DOWN], [OTHER_SOURCE_DOWN]),
}
SILENCED = {
    "silenced-cause": "N8nDownstreamTrouble",
    "silenced-cause-early": "N8nDownstreamTrouble",
    "silenced-source": "N8nVitalsSourceDown",
    "silenced-outage": "N8nServerUnreachable",
}


@pytest.fixture(scope="module")
def alertmanager():
    with Alertmanager() as server:
        now = datetime.now(UTC)
        times = {"startsAt": now.isoformat(), "endsAt": (now + timedelta(hours=1)).isoformat()}
        for job, name in SILENCED.items():
            matchers = [
                {"name": k, "value": v, "isRegex": False} for k, v in (("job", job), ("alertname", name))
            ]
            server.call(
                "/api/v2/silences", {"matchers": matchers, "createdBy": "ops", "comment": "Known", **times}
            )
        alerts = [{"labels": a | {"job": job}} for job, (firing, _) in INCIDENTS.items() for a in firing]
        server.call("/api/v2/alerts", alerts)
        yield server


@pytest.mark.parametrize("job", INCIDENTS)
def test_one_message_has_all_that_is_not_silenced_and_only_critical_ones_page(alertmanager, job):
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
