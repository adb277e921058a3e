"""Messages reach a real HTTP receiver, and one that fails holds nothing up."""

import re
import sys

import pytest
import requests

from lab.processes import wait_for
from n8n_vitals.history.incidents import IncidentTracker
from n8n_vitals.model.report import Consequence
from n8n_vitals.outputs import notifications
from n8n_vitals.outputs.notifications import Notifier
from n8n_vitals.settings import SettingsError
from tests.runtime.builders import T0, finding, report


def notify(notifier, *reports):
    tracker = IncidentTracker(T0)
    for one in reports:
        for event in tracker.update(one)[1]:
            notifier.send(event, one)


def test_a_message_says_what_is_wrong_and_what_not_to_do(new_receiver):
    receiver = new_receiver()
    notifier = Notifier(receiver.url, "https://vitals.example.com")
    words = {"summary": "@everyone <!channel>\nis slow", "do": ("Wait.",), "avoid": ("Do not scale.",)}
    words["consequences"] = (Consequence("workflow_failing", "workflow_failing:w1", "@all is failing"),)
    notify(
        notifier,
        report(T0, finding("downstream_slow", **words)),
        report(T0 + 5, finding("downstream_slow", "critical", **words)),
        report(T0 + 90, status="unknown", summary="Redis does not answer"),
    )
    wait_for(lambda: notifier.counts()["sent"] == 3, "three messages")
    notifier.close()

    assert receiver.titles() == [
        f"n8n: {label}: A downstream service is slow" for label in ("Warning", "Now critical", "Resolved")
    ]
    assert receiver.messages[0]["message"].splitlines() == [
        "@\u200beveryone <\u200b!channel> is slow",
        "As a result: @\u200ball is failing",
        "Confidence: high",
        "Do: Wait.",
        "Avoid: Do not scale.",
        "https://vitals.example.com/incidents/20261225T000000Z-downstream_slow",
        "Runbook: https://vitals.example.com/runbooks/downstream_slow",
    ]
    assert "It lasted 90 s" in receiver.messages[2]["message"]
    assert "The status is still unknown: Redis does not answer" in receiver.messages[2]["message"]


def test_a_hanging_receiver_delays_neither_the_sender_nor_the_others(new_receiver):
    hanging, working = new_receiver(), new_receiver()
    hanging.open.clear()
    notifier = Notifier(f"{hanging.url}, {working.url}")

    notify(notifier, report(T0, finding()), report(T0 + 5))

    wait_for(lambda: len(working.messages) == 2, "the working receiver's messages")
    assert hanging.messages == []
    hanging.open.set()
    wait_for(lambda: hanging.titles() == working.titles(), "the late messages, in order")
    notifier.close()


def test_a_failed_message_is_tried_again_and_then_given_up(new_receiver, monkeypatch, caplog):
    monkeypatch.setattr(notifications, "RETRY_SECONDS", (0.0,))
    receiver = new_receiver()
    receiver.answers = [500, 500, 500]
    notifier = Notifier(receiver.url)

    notify(notifier, report(T0, finding()), report(T0 + 5))

    wait_for(lambda: notifier.counts() == {"sent": 1, "failed": 1}, "both outcomes")
    notifier.close()
    assert receiver.titles() == ["n8n: Resolved: There are too few slots"]
    assert caplog.messages == ["A notification to JSON failed; check VITALS_NOTIFY_URLS"]


@pytest.fixture
def posted(monkeypatch):
    """What is sent to on-call services, whose addresses are fixed. Nothing leaves the process."""
    sent = []

    def accept(adapter, request, **options):
        sent.append(f"{request.url} {request.body}")
        answer = requests.Response()
        answer.status_code, answer._content, answer.request = 200, b'{"requestId": "1"}', request
        return answer

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", accept)
    monkeypatch.setattr(notifications, "RETRY_SECONDS", ())
    return sent


@pytest.mark.parametrize(
    ("url", "resolution"),
    [
        ("pagerduty://routing@key", '"event_action": "resolve"'),
        ("pagerduty://routing@key?region=eu&dedup=mine&action=trigger", "events.eu.pagerduty.com"),
        ("opsgenie://key?region=eu", "api.eu.opsgenie.com/v2/alerts/KEY/close?identifierType=alias"),
        ("jira://key", "api.atlassian.com/jsm/ops/integration/v2/alerts/KEY/close?identifierType=alias"),
        ("victorops://routing@key", '"message_type": "RECOVERY"'),
        ("pagertree://int_0123456789ab", '"event_type": "resolve"'),
    ],
)
def test_an_on_call_service_resolves_the_alert_that_was_opened_also_after_a_restart(posted, url, resolution):
    tracker = IncidentTracker(T0)
    slow, stopped = finding("downstream_slow"), finding("no_workers", "critical")
    for one in (report(T0, slow), report(T0 + 5, slow, stopped), report(T0 + 90, stopped)):
        notifier = Notifier(url, watched="production")
        for event in tracker.update(one)[1]:
            notifier.send(event, one)
        notifier.close(60)
        assert notifier.counts() == {"sent": 1, "failed": 0}
    other = Notifier(url, watched="staging")
    notify(other, report(T0, slow))
    other.close(60)

    first, second, resolved, elsewhere = (re.search(r"n8n-\w{8}-\w+-\w+", request)[0] for request in posted)
    assert first == resolved and len({first, second, elsewhere}) == 3
    assert resolution.replace("KEY", first) in posted[2]
    assert [bool(re.search(r'"resolve"|/close|RECOVERY', sent)) for sent in posted] == [
        False,
        False,
        True,
        False,
    ]


def test_a_url_that_apprise_does_not_know_is_refused_without_being_quoted(new_receiver):
    with pytest.raises(
        SettingsError, match=r"^VITALS_NOTIFY_URLS: Apprise does not understand URL number 2$"
    ):
        Notifier(f"{new_receiver().url} nosuch://s3cr3t")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert Notifier("").counts() == {}
    with pytest.raises(SettingsError, match="notify extra"):
        Notifier("json://127.0.0.1:1")
