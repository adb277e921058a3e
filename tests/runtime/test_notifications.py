"""What messages say, and who gets which."""

import json
import re
import sys

import pytest

from n8n_vitals.model.messages import Message
from n8n_vitals.model.readings.executions import Workflow, WorkflowsReading
from n8n_vitals.model.report import Consequence
from n8n_vitals.settings import SettingsError
from tests.dashboard.documents import Document, client_of
from tests.runtime.builders import HOUR, finding
from tests.runtime.messaging import CHAT, OPSGENIE, PAGERDUTY, failing


def test_a_message_says_what_is_wrong_and_what_not_to_do(world):
    world.start(public_url="https://vitals.example.com")
    words = {"summary": "@everyone <!channel>\nis slow", "do": ("Wait.",), "avoid": ("Do not scale.",)}
    words["consequences"] = (Consequence("workflow_failing", "workflow_failing:w1", "@all is failing"),)
    world.show(finding("downstream_slow", **words))
    world.show(finding("downstream_slow", "critical", **words), seconds=85)
    world.show(status="unknown", summary="Redis does not answer")

    assert world.chat.titles() == [
        f"n8n: {label}: A downstream service is slow" for label in ("Warning", "Now critical", "Resolved")
    ]
    assert world.chat.accepted[0]["message"].splitlines() == [
        "@\u200beveryone <\u200b!channel> is slow",
        "As a result: @\u200ball is failing",
        "Confidence: high",
        "Do: Wait.",
        "Avoid: Do not scale.",
        "https://vitals.example.com/incidents/20261225T000005Z-downstream_slow",
        "Runbook: https://vitals.example.com/runbooks/downstream_slow",
    ]
    assert "It lasted 90 s" in world.chat.accepted[2]["message"]
    assert "The status is still unknown: Redis does not answer" in world.chat.accepted[2]["message"]


def test_advice_and_muted_findings_send_nothing_until_the_mute_ends(world):
    world.start()
    world.show(finding("risky_settings", "info"), failing(1, "critical", muted="Known"))
    assert world.chat.tries == []
    world.show(failing(1, "critical"))
    assert [title.split(": ")[1] for title in world.chat.titles()] == ["Critical"]


def test_the_name_is_in_every_message_page_title_and_report_and_stays_text(world):
    name = "Acme <b>*EU*</b> @all"
    process = world.start(VITALS_NAME=f"{name}\n")
    world.show(failing(0))
    world.show(*map(failing, range(1, 9)))
    process._notifier.post("report-1", Message("Weekly report", "Runs: 5", "info"))
    world.run(65)

    assert len(world.chat.titles()) == 3
    assert all(title.startswith("Acme <b>*EU*</b> @\u200ball: ") for title in world.chat.titles())
    client = client_of(process)
    for path in ("/", "/queue", "/incidents", "/report", "/setup", "/runbooks/no_workers", "/nowhere"):
        title = re.search("<title>(.*)</title>", client.get(path).text)[1]
        assert "Acme &lt;b&gt;*EU*&lt;/b&gt; @all · " in title
    assert client.get("/api/v1/status").json["name"] == client.get("/api/v1/report").json["name"] == name
    assert client.get("/api/v1/report?format=markdown").text.startswith("**Acme ")
    assert 'filename="Acme_' in client.get("/api/v1/report?format=csv").headers["Content-Disposition"]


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
def test_an_on_call_service_resolves_the_alert_that_was_opened_also_after_a_restart(world, url, resolution):
    slow, stopped = finding("downstream_slow"), finding("no_workers", "critical")
    for number, findings in enumerate([[slow], [slow, stopped], [stopped]]):
        process = world.start(url, public_url=f"https://vitals-{number}.example.com")
        world.show(*findings, seconds=90, step=30)
        world.stop(process)

    posted = [json.dumps(sent) for service in world.services.values() for sent in service.accepted]
    first, second, resolved = (re.search(r"n8n-\w{8}-\w+-\w+", request)[0] for request in posted)
    assert first == resolved != second
    assert resolution.replace("KEY", first) in posted[2]
    assert not any(re.search(r'"resolve"|/close|RECOVERY', sent) for sent in posted[:2])


@pytest.mark.parametrize(
    ("url", "before", "after"),
    [
        ("opsgenie://key", '"priority": "P3"', '"priority": "P1"'),
        ("jira://key", '"priority": "P3"', '"priority": "P1"'),
        ("jira://key?priority=p4", '"priority": "P4"', '"priority": "P4"'),
        ("pagertree://int_0123456789ab", '"create"', '"urgency": "critical"'),
        ("ilert://il1api0123456789abcdef", '"ALERT"', '"priority": "HIGH"'),
    ],
)
def test_where_a_repeat_wakes_nobody_a_critical_alert_replaces_the_warning(world, url, before, after):
    world.start(url)
    world.show(failing(1))
    world.show(failing(1, "critical"), seconds=15)
    world.show()

    posted = [json.dumps(sent) for service in world.services.values() for sent in service.accepted]
    keys = [re.search(r"n8n-\w{8}-[\w-]+", request)[0] for request in posted]
    assert keys == [keys[0], f"{keys[0]}-critical"] * 2
    assert before in posted[0] and after in posted[1] and "Now critical" in posted[1]
    assert [bool(re.search(r'(?i)"resolve"|/close', sent)) for sent in posted] == [False, False, True, True]


def test_pagerduty_raises_the_alert_that_it_has_and_opsgenie_opens_a_critical_one_as_p1(world):
    world.start(f"{PAGERDUTY} {OPSGENIE}")
    world.show(failing(1))
    world.show(failing(1, "critical"), failing(2, "critical"))
    assert len({key for _, key, _ in world.pagerduty.events()}) == 2
    assert list(world.pagerduty.open_alerts().values()) == ["critical"] * 2
    assert list(world.opsgenie.open_alerts().values()) == ["P1"] * 2


def test_what_can_no_longer_be_judged_is_closed_at_pagers_and_the_blindness_is_announced(world):
    world.start(f"{CHAT} {PAGERDUTY}")
    world.show(failing(1, "critical"))
    blind = {"status": "unknown", "summary": "No access", "unjudged": {"workflow_failing": "No access"}}
    world.show(seconds=HOUR + 120, step=60, **blind)

    assert [key.rpartition("-")[2] for key in world.pagerduty.open_alerts()] == ["unknown"]
    assert "can no longer tell" in world.chat.accepted[-1]["message"]
    world.show()
    assert world.pagerduty.open_alerts() == {}
    assert [title.split(": ")[1] for title in world.chat.titles()] == [
        "Critical",
        "Warning",
        "Unknown",
        "Resolved",
    ]
    assert world.chat.titles()[1] == "n8n: Warning: n8n-vitals cannot tell whether n8n is healthy"


def test_a_standing_warning_does_not_hide_that_we_are_blind(world):
    world.start()
    world.show(finding("vacuum_behind"), seconds=360, step=60, in_doubt=True)
    assert world.chat.titles()[1:] == ["n8n: Warning: n8n-vitals cannot tell whether n8n is healthy"]


def test_the_findings_of_one_outage_are_one_alert(world):
    down, looping = finding("main_down", "critical", outage=True), finding("process_restarting", outage=True)
    world.start(OPSGENIE)
    for findings in ([looping, down], [looping], [down], []):
        world.show(*findings)
    assert [(action, priority) for action, _, priority in world.opsgenie.events()] == [
        ("open", "P1"),
        ("close", None),
    ]


def test_a_short_or_silenced_blindness_sends_nothing(world):
    world.start()
    for _ in range(2):
        world.show(seconds=240, step=60, status="unknown")
        world.show()
    world.show(
        finding("postgres_unreachable", "critical", muted="Moving"), seconds=600, step=60, status="unknown"
    )
    assert world.chat.tries == []


def test_a_tags_receiver_hears_of_its_workflows_to_their_end_even_if_the_tag_goes(world, tmp_path):
    policy = f'[[receiver]]\ntag = "shop"\nurls = ["{PAGERDUTY}", "json://shop.test", "{CHAT}"]'
    (tmp_path / "vitals.toml").write_text(policy)
    world.workflows = WorkflowsReading((Workflow("w1", "One", True, "v1", tags=("Shop",)),))
    process = world.start(VITALS_CONFIG=str(tmp_path / "vitals.toml"))
    world.show(failing(1), failing(2), finding("no_workers"))
    world.stop(process)

    world.workflows = WorkflowsReading()
    world.start(VITALS_CONFIG=str(tmp_path / "vitals.toml"))._notifier.post(
        "r", Message("Report", "…", "info")
    )
    world.show(seconds=90, step=30)

    assert [action for action, _, _ in world.pagerduty.events()] == ["open", "close"]
    assert ["[w1]" in sent["message"] for sent in world.services["shop.test"].accepted] == [True, True]
    assert len(world.chat.accepted) == 7, "a URL that is given twice gets each message once"


def test_a_failing_receiver_is_on_now_in_the_metrics_and_in_the_log_without_its_url(world, caplog):
    process = world.start(f"{CHAT} json://other.test/s3cr3t")
    world.chat.fault = lambda request: (401, {})
    world.show(failing(1), seconds=60)

    client = client_of(process)
    now, setup, metrics, status = (
        client.get(path).text for path in ("/", "/setup", "/metrics", "/api/v1/status")
    )
    notice = Document(now).text("receiver-1")
    assert "Messages do not reach JSON" in notice and "401 Unauthorized. 1 message is waiting" in notice
    assert "Correct the URL" in Document(setup).text("receivers")
    assert 'receiver_up{receiver="JSON"} 0.0' in metrics and 'receiver_up{receiver="JSON #2"} 1.0' in metrics
    assert 'receiver_waiting_messages{receiver="JSON"} 1.0' in metrics
    assert caplog.text.count("JSON answered 401") == 1
    stored = b"".join(file.read_bytes() for file in world.directory.iterdir() if "-shm" not in file.name)
    notices = repr([outbox.notices for outbox in process._notifier._outboxes()])
    for text in (now, setup, metrics, status, caplog.text, notices, stored.decode("latin-1")):
        assert not re.search("s3cr3t|chat.test", text)

    world.chat.fault = lambda request: None
    world.run(70)
    assert "Messages do not reach" not in client.get("/").text


def test_a_url_that_apprise_does_not_know_is_refused_without_being_quoted(world):
    with pytest.raises(
        SettingsError, match=r"^VITALS_NOTIFY_URLS: Apprise does not understand URL number 2$"
    ):
        world.start(f"{CHAT} nosuch://s3cr3t")


def test_the_missing_extra_is_named(world, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert world.start("").latest().receivers == ()
    with pytest.raises(SettingsError, match="notify extra"):
        world.start()
