"""Silences, on the real monitor. It is given the samples of a recorded incident, and their clock."""

import json
import math
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import pytest
from playwright.sync_api import expect

from n8n_vitals.history.recording import read_entries
from n8n_vitals.history.schema import FILE_NAME
from n8n_vitals.history.writer import Tick
from n8n_vitals.model.readings.executions import PayloadsReading
from n8n_vitals.model.silences import Silence
from n8n_vitals.monitor import Monitor
from n8n_vitals.outputs.notifications import Notifier
from n8n_vitals.outputs.status import iso
from n8n_vitals.settings import load_serving, load_settings
from tests.dashboard.documents import Document, client_of
from tests.dashboard.sources import HOSTILE, RECORDINGS, Playback, hostile, replay_of
from tests.diagnosis.watch import Watch
from tests.runtime.builders import T0, finding, tick

PAUSED = "queue_paused"
SILENCE = {"finding": PAUSED, "reason": "Paused for the upgrade", "duration": "4h"}
API = "/api/v1/silences"


@cache
def recorded_ticks():
    entries = read_entries(RECORDINGS / "paused-2.40.7-seed2.jsonl.gz")
    return [entry for entry in entries if isinstance(entry, Tick)]


class Played(Monitor):
    """It is never started, so it connects to nothing."""

    def __init__(self, directory):
        self._ticks = iter(recorded_ticks())
        first = recorded_ticks()[0].snapshot
        self.at = first.report.sampled_at
        settings = load_settings({"VITALS_POSTGRES_URL": "postgresql://127.0.0.1/unused"})
        super().__init__(replace(settings, deployment=first.deployment), directory)

    def now(self):
        return self.at

    def step(self):
        tick = next(self._ticks)
        self.at = tick.snapshot.report.sampled_at
        self.tick(tick.samples)
        return json.loads(self.latest().status_json)

    def play_until_paused(self):
        while not (found := [one for one in self.step()["findings"] if one["id"] == PAUSED]):
            pass
        return found[0]


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start_monitor():
            monitor = Played(tmp_path)
            stack.callback(monitor.stop)
            return monitor

        yield start_monitor


def severity_metric(monitor):
    name = f'n8n_vitals_finding_severity{{finding="{PAUSED}"}} '
    lines = monitor.latest().metrics.decode().splitlines()
    return next(float(line.removeprefix(name)) for line in lines if line.startswith(name))


def test_a_silence_holds_from_the_next_tick_until_it_is_ended(start):
    monitor = start()
    client = client_of(monitor)
    monitor.play_until_paused()
    assert severity_metric(monitor) > 0

    added = client.post(API, json=SILENCE)
    assert (added.status_code, client.get(API).json) == (201, {"silences": [added.json]})
    status = monitor.step()
    assert (status["status"], severity_metric(monitor)) == ("ok", 0)
    assert {one["id"]: one["muted"] for one in status["findings"]}[PAUSED] == SILENCE["reason"]

    assert client.post(f"{API}/{added.json['id']}/end", json={}).status_code == 200
    assert monitor.step()["status"] != "ok"
    assert client.post(f"{API}/{added.json['id']}/end", json={}).status_code == 404


def test_a_silence_survives_a_restart_and_keeps_notifications_back(start, monkeypatch):
    sent = []
    monkeypatch.setattr(
        Notifier, "note", lambda *given: sent.extend(it.incident.finding.id for it in given[-1])
    )
    client_of(start()).post(API, json=SILENCE)
    restarted = start()
    assert restarted.play_until_paused()["muted"] == SILENCE["reason"]
    assert PAUSED not in sent

    client_of(restarted).post(API, json=SILENCE | {"duration": "1s"})
    restarted.step()
    assert PAUSED in sent, "the new silence replaces the old one, and runs out"
    assert client_of(restarted).get(API).json == {"silences": []}


def test_a_card_silences_its_own_case_by_its_key():
    orders = finding("workflow_failing", key="workflow_failing:w1")
    silence = Silence("s", orders.id, orders.key, "Known", 0, math.inf)
    assert (silence.covers(orders), silence.covers(replace(orders, key="workflow_failing:w2"))) == (
        True,
        False,
    )
    watch = Watch(
        mutes=(Silence("s", "oversized_payloads", "oversized_payloads:w1", "Known", 0, math.inf).mute,)
    )
    report = watch.traffic(PayloadsReading(sizes={"w1": 6_000_000}), seconds=15)
    assert [found.muted for found in report.findings if found.id == "oversized_payloads"] == ["Known"]


def test_a_silence_for_another_subject_does_not_hold(start):
    monitor = start()
    client_of(monitor).post(API, json=SILENCE | {"subject": "another-queue"})
    assert monitor.play_until_paused()["muted"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"finding": "paused"}, "finding should be the id"),
        ({"finding": [PAUSED]}, "finding should be text"),
        ({"reason": " "}, "Give a reason"),
        ({"reason": "x" * 201}, "at most 200 characters"),
        ({"duration": None}, "Give either duration"),
        ({"until": "2027-01-01"}, "Give either duration"),
        ({"duration": "91d"}, "within the next 90 days"),
        ({"duration": "soon"}, "within the next 90 days"),
        ({"duration": None, "until": "2020-01-01"}, "within the next 90 days"),
        ({"expires": "1h"}, "The fields of a silence are"),
    ],
)
def test_a_silence_needs_a_finding_a_reason_and_an_end(start, change, message):
    client = client_of(start())
    answer = client.post(API, json=SILENCE | change)
    assert (answer.status_code, client.get(API).json["silences"]) == (400, [])
    assert message in answer.json["reason"]


# The test client calls the application directly: these names are headers, and nothing connects to them.
@pytest.mark.parametrize(
    ("access", "headers", "code"),
    [
        ({}, {"Host": "127.0.0.1:10678"}, 201),
        ({}, {"Host": "[::1]:10678"}, 201),
        ({}, {"Host": "rebound.example:10678"}, 403),
        ({}, {"Host": "localhost.rebound.example"}, 403),
        ({}, {"X-Forwarded-For": "192.0.2.7"}, 403),
        ({}, {"Origin": "http://localhost:5678"}, 403),
        ({"is_local": False}, {}, 403),
        ({"is_local": False, "username": "ops", "password": "pw"}, {"Host": "vitals.example"}, 201),
        ({"username": "ops", "password": "pw"}, {"Origin": "https://other.example"}, 403),
        ({"username": "ops", "password": "another"}, {}, 401),
    ],
)
def test_who_may_set_a_silence(start, access, headers, code):
    monitor = start()
    answer = client_of(monitor, **access).post(API, json=SILENCE, headers=headers, auth=("ops", "pw"))
    assert (answer.status_code, len(monitor.silences.active(monitor.now()))) == (code, code == 201)


@pytest.mark.parametrize(
    ("environment", "is_local"),
    [
        ({}, True),
        ({"VITALS_PUBLIC_URL": "https://vitals.example"}, False),
        ({"VITALS_LISTEN": ":10678", "VITALS_ALLOW_ANONYMOUS": "true"}, False),
    ],
)
def test_a_public_address_is_not_local(environment, is_local):
    assert load_serving(environment, None).is_local == is_local


def test_a_form_needs_the_token_of_its_own_session(start):
    monitor = start()
    monitor.play_until_paused()
    client = client_of(monitor)
    form = Document(client.get("/").text).find("verdict").find(".//form")
    fields = {field.get("name"): field.get("value") for field in form.iter("input")} | SILENCE
    assert client.post("/silences", data=SILENCE).status_code == 403
    assert client.post(API, data=json.dumps(SILENCE), content_type="text/plain").status_code == 403
    assert client.application.test_client().post("/silences", data=fields).status_code == 403
    assert client.get("/silences", query_string=fields).status_code == 405
    assert client.post("/silences", data=fields).status_code == 303


def test_an_anonymous_dashboard_says_why_it_offers_no_silence(start):
    monitor = start()
    monitor.play_until_paused()
    page = Document(client_of(monitor, is_local=False).get("/").text)
    assert "Set VITALS_PASSWORD" in page.text("verdict")
    assert page.find("verdict").find(".//form") is None


def test_a_replay_lists_no_silence_and_takes_none():
    client = client_of(hostile())
    assert (client.get(API).json, client.post(API, json=SILENCE).status_code) == ({"silences": []}, 403)


def test_a_silence_that_cannot_be_stored_is_refused_and_the_file_is_left_alone(start, tmp_path):
    (tmp_path / FILE_NAME).write_text("not a database" * 100)
    client = client_of(start())
    assert (client.post(API, json=SILENCE).status_code, client.get(API).json["silences"]) == (503, [])
    assert (tmp_path / FILE_NAME).read_text() == "not a database" * 100


def test_a_silence_of_an_earlier_release_with_its_time_in_milliseconds_holds(start, tmp_path):
    at = recorded_ticks()[0].snapshot.report.sampled_at
    times = {"created_at": int(at * 1000), "until": int(at + 7200) * 1000}
    old = {"id": "a1", "finding": PAUSED, "subject": None, "reason": "Upgrade", **times}
    (tmp_path / "silences.json").write_text(json.dumps([old]))
    monitor = start()
    assert monitor.play_until_paused()["muted"] == "Upgrade"
    assert iso(at + 7200) in client_of(monitor).get("/").text


@pytest.mark.servers
def test_a_finding_is_silenced_from_its_card(start, serve, visit):
    monitor = start()
    monitor.play_until_paused()
    page = visit(serve(monitor))
    card = page.locator("#verdict")
    card.get_by_text("Silence this finding").click()
    card.get_by_label("Reason").fill(HOSTILE)
    card.get_by_label("For").select_option("12 hours")
    with page.expect_response("**/"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    card.get_by_role("button", name="Silence").click()
    expect(card).to_contain_text("This takes effect at the next sample")
    [silence] = monitor.silences.active(monitor.now())
    assert (silence.reason, silence.until) == (HOSTILE, monitor.now() + 12 * 3600)

    monitor.step()
    page.reload()
    expect(card).to_contain_text("This incident is silenced until")
    expect(card).to_contain_text(HOSTILE)
    expect(page.locator("#silences")).to_contain_text(HOSTILE)
    page.locator("#silences").get_by_role("button", name="End the silence").click()
    expect(page.locator("#silences")).to_have_count(0)


@pytest.mark.servers
def test_a_reason_outlasts_a_refusal_and_every_move_of_its_finding(start, serve, visit):
    paused, worse = finding(PAUSED), finding("no_workers", "critical")
    source = Playback(replay_of([tick(T0, findings=(paused,))]))
    source.silences = start().silences
    site = serve(source)
    page = visit(site)
    form = page.locator(f"#silence-{PAUSED}-form")
    reason = form.get_by_label("Reason")
    page.get_by_text("Silence this finding").click()
    reason.fill("   ")
    page.keyboard.press("Enter")
    expect(form).to_contain_text("Give a reason")

    form.get_by_label("For").select_option("12 hours")
    reason.fill("Paused ")
    for findings, place, word in [
        ((worse, paused), "#others", "for "),
        ((worse,), ".set-aside", "the "),
        ((paused,), "#verdict", "upgrade"),
    ]:
        source.replay = replay_of([tick(T0, findings=findings)])
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        expect(page.locator(place).locator(form)).to_be_visible()
        page.keyboard.type(word)
    expect(page.locator(".set-aside")).to_have_count(0)

    site.stop()
    page.keyboard.press("Enter")
    expect(form).to_contain_text("did not confirm the silence")
    site.start()
    page.keyboard.press("Enter")
    expect(page.locator("#silences")).to_contain_text("Paused for the upgrade")
    assert [silence.until for silence in source.silences.active(T0)] == [T0 + 12 * 3600]
    expect(page.locator(".set-aside")).to_have_count(0)
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]
