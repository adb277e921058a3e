"""An uptime monitor must not get 200 because a warning stands in front of an `unknown`."""

from dataclasses import replace

from tests.dashboard.documents import client_of
from tests.dashboard.sources import replay_of
from tests.runtime.builders import T0, finding, tick


def test_health_fails_under_a_warning_while_n8n_may_be_dead():
    warned = tick(T0, findings=(finding(),), status="warning")
    snapshot = replace(warned.snapshot, report=replace(warned.snapshot.report, in_doubt=True))
    answer = client_of(replay_of([replace(warned, snapshot=snapshot)])).get("/api/v1/health")
    assert (answer.status_code, answer.json["status"]) == (503, "warning")
