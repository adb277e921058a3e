"""What the overview makes of a deployment that is old, silent, stale, broken or hostile."""

import base64
import itertools
import json
import socket
import time
from email.utils import formatdate

import pytest

from n8n_vitals.overview import client
from tests.overview.deployments import Clock, fleet_of, http, poll, status
from tests.runtime.messaging import CHAT, PAGERDUTY, World

FAILURES = {"runs": {"failed": 5, "crashed": 1, "timed_out": 2, "continued": 40}, "counted_seconds": 600}
TRIGGERS = {"counts": {"failing": 2, "silent": 1, "unjudged": 4, "working": 9}}


def row_of(server, **options):
    [row] = fleet_of({"Acme": server.url}, **options).rows()
    return row


def test_a_row_has_the_deployments_own_figures(scripted):
    limit = {"limit": "disk", "used_ratio": 0.9, "text": "9 GB of 10 GB is in use"}
    answer = status(
        "warning", "Orders fails", headroom=[limit], n8n_version="2.40.7", receivers=[{"up": False}]
    )
    row = row_of(scripted(status=answer, failures=FAILURES, triggers=TRIGGERS))
    assert (row.status, row.summary, row.n8n_version) == ("warning", "Orders fails", "2.40.7")
    assert (row.failures, row.dead_triggers, row.unjudged_triggers) == (8, 3, 4)
    assert row.nearest_limit.model_dump() == limit
    assert row.notes == ("Its own notifications do not get through.",)


@pytest.mark.parametrize(
    "answers",
    [
        {},
        {"failures": {"runs": None, "counted_seconds": 0}, "triggers": {"counts": None}},
        {"failures": http(b"", "500 Oops"), "triggers": {"counts": {"failing": -1, "silent": 1e99}}},
    ],
    ids=["older release", "not counted", "broken"],
)
def test_a_figure_that_is_not_given_is_unknown_and_not_zero(scripted, answers):
    row = row_of(scripted(status=status(), **answers))
    assert (row.status, row.failures, row.dead_triggers, row.nearest_limit) == ("ok", None, None, None)


def test_the_worst_is_first(scripted):
    servers = {
        "a": scripted(status=status()),
        "b": scripted(status=status(), failures=FAILURES),
        "c": scripted(status=status("ok", "Silenced: Orders fails")),
        "d": scripted(status=status("warning")),
        "e": scripted(status=status("unknown")),
        "f": scripted(status=status(behind=3600)),
        "g": scripted(),
        "h": scripted(status=status("critical")),
    }
    rows = fleet_of({name: server.url for name, server in servers.items()}).rows()
    assert "".join(row.name for row in rows) == "hgfedcba"
    states = ["critical", "silent", "stale", "unknown", "warning", "silenced", "ok", "ok"]
    assert [row.status for row in rows] == states


def dripping(head):
    def pieces():
        yield head
        while True:
            time.sleep(0.02)
            yield b"a"

    return pieces


def endless(head, piece):
    return lambda: itertools.chain([head], itertools.repeat(piece))


OK = b"HTTP/1.1 200 OK\r\n"
BROKEN = {
    "a body that drips": (dripping(OK + b"\r\n"), "did not answer in time"),
    "headers that drip": (dripping(OK + b"X: "), "did not answer in time"),
    "an endless body": (endless(OK + b"\r\n", b" " * 65536), "sent more than 4 MB"),
    "a huge length": (
        endless(OK + b"Content-Length: 99999999999999\r\n\r\n", b" " * 65536),
        "more than 4 MB",
    ),
    "a huge chunk": (
        endless(OK + b"Transfer-Encoding: chunked\r\n\r\nffffffffffff\r\n", b" " * 65536),
        "more than 4 MB",
    ),
    "another protocol": (b"-ERR unknown command\r\n", "no valid HTTP answer"),
    "nothing": (b"", "gave no answer"),
    "half an answer": (http(status())[:-9], "something other than"),
    "a sign-in page": (http(b"<html>"), "something other than"),
    "a list": (http([]), "something other than"),
    "deep nesting": (http(b'{"a":' + b"[" * 100_000), "something other than"),
    "bad UTF-8": (http(b'{"status": "\xff"}'), "something other than"),
    "half a character": (http(status(summary="\ud800")), "something other than"),
    "another service": (http({"status": "ok"}), "something other than"),
    "an unknown status": (http(status("fine")), "something other than"),
    "an impossible time": (http(status(sampled_at="0000-00-00")), "something other than"),
    "a proxy's error": (http(status(), "502 Bad Gateway"), "answered 502 Bad Gateway"),
    "a login": (http(b"", "401 Unauthorized"), "asks for a password"),
}


@pytest.mark.parametrize(("answer", "said"), BROKEN.values(), ids=BROKEN)
def test_a_broken_answer_ends_a_green_row_at_once(scripted, monkeypatch, answer, said):
    server = scripted(status=status(), failures=FAILURES)
    fleet = fleet_of({"Acme": server.url})
    assert fleet.rows()[0].status == "ok"
    if "in time" in said:
        monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.3)
    server.answers["status"] = answer
    poll(fleet)
    [row] = fleet.rows()
    assert (row.status, row.failures) == ("silent", None)
    assert said in row.summary
    assert "its status was ok: n8n is keeping up" in row.notes[0]


def test_a_closed_port_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        [row] = fleet_of({"Acme": f"http://127.0.0.1:{deaf.getsockname()[1]}"}).rows()
    assert (row.status, row.summary) == ("silent", "It refused the connection.")


def test_a_deployment_that_is_no_longer_asked_is_not_green(scripted):
    fleet = fleet_of({"Acme": scripted(status=status()).url}, clock := Clock())
    clock.at += 60
    assert fleet.rows()[0].status == "silent"


def test_a_status_that_stops_moving_is_stale(scripted):
    server = scripted(status=status(), failures=FAILURES)
    fleet, seen = fleet_of({"Acme": server.url}, clock := Clock()), []
    for _ in range(4):
        clock.at += 25
        poll(fleet)
        seen.append((fleet.rows()[0].status, fleet.rows()[0].failures))
    assert seen == [("ok", 8)] * 3 + [("stale", None)]


@pytest.mark.parametrize(("behind", "note"), [(600, "10 min behind"), (-7300, "2 h ahead of")])
def test_a_wrong_clock_is_stale_only_until_its_status_moves(scripted, behind, note):
    def answer(later):
        date = formatdate(time.time() - behind + later, usegmt=True)
        return http(status(behind=behind - later), headers=f"Date: {date}\r\n")

    server = scripted(status=answer(0))
    fleet = fleet_of({"Acme": server.url})
    poll(fleet)
    assert fleet.rows()[0].status == "stale"
    server.answers["status"] = answer(5)
    poll(fleet)
    [row] = fleet.rows()
    assert row.status == "ok"
    assert note in row.notes[0].replace("9.9 min", "10 min")


@pytest.mark.parametrize("date", ["{}", "", "31 Feb 99999999999999999999 00:00"], ids=["now", "none", "bad"])
def test_a_status_that_moves_but_is_old_by_every_clock_is_stale(scripted, date):
    server = scripted(status=status(behind=3600))
    fleet = fleet_of({"Acme": server.url})
    server.answers["status"] = http(
        status(behind=3595), headers=f"Date: {date.format(formatdate(usegmt=True))}\r\n"
    )
    poll(fleet)
    assert fleet.rows()[0].summary == "It answers, but its status is 60 min old."


def test_text_is_one_short_visible_line(scripted):
    row = row_of(scripted(status=status(summary="a\n\x1b[2J\u202eb" + "c" * 10**5, version="9" * 999)))
    assert row.summary == "a \ufffd[2J\ufffdb" + "c" * 292 + "…"
    assert len(row.version) == 41


def test_a_password_goes_to_neither_a_redirect_nor_a_proxy(scripted, monkeypatch):
    elsewhere = scripted(status=status())
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, elsewhere.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    server = scripted(status=http(b"", "307 Moved", f"Location: {elsewhere.url}/api/v1/status\r\n"))
    row = row_of(server, password="pä:ss")
    assert row.status == "silent"
    assert "Redirects are not followed" in row.summary
    assert base64.b64encode("admin:pä:ss".encode()).decode() in server.requests[0]
    assert elsewhere.requests == []


@pytest.fixture
def world(tmp_path, monkeypatch):
    return World(tmp_path, monkeypatch)


def run(fleet, clock, seconds):
    for _ in range(seconds // 30):
        clock.at += 30
        poll(fleet)
        fleet.alarm.note(fleet.rows())
        while fleet.alarm.deliver():
            pass


def living():
    seconds = itertools.count()
    return lambda: [http(status("critical", "@everyone", sampled_at=time.time() + next(seconds) / 1000))]


def test_a_silence_is_announced_once_until_accepted_and_then_resolved(scripted, world):
    server, clock = scripted(status=living()), Clock()
    fleet = fleet_of({"Acme": server.url}, clock, name="Agency", notify_urls=f"{CHAT} {PAGERDUTY}")
    server.answers.clear()
    run(fleet, clock, 90)
    server.answers["status"] = living()
    run(fleet, clock, 300)
    assert world.chat.tries == []

    server.answers.clear()
    world.chat.fault = lambda request: (500, {})
    run(fleet, clock, 180)
    assert fleet.receivers()[0].problem == "answered 500 Internal Server Error"
    world.chat.fault = lambda request: None
    run(fleet, clock, 600)
    assert world.chat.titles() == ["Agency: Critical: No news from Acme"]
    assert "Acme is silent. It answered 404 Not Found." in world.chat.accepted[0]["message"]
    assert "@everyone" not in json.dumps(world.chat.accepted)
    assert list(world.pagerduty.open_alerts().values()) == ["critical"]

    restarted = fleet_of({"Acme": server.url}, clock, notify_urls=PAGERDUTY)
    run(restarted, clock, 180)
    assert len(world.pagerduty.open_alerts()) == 1

    server.answers["status"] = living()
    run(fleet, clock, 30)
    assert world.chat.titles()[1:] == ["Agency: Resolved: No news from Acme"]
    assert world.pagerduty.open_alerts() == {}

    server.answers["status"] = status()
    run(fleet, clock, 300)
    assert "Acme is stale" in world.chat.accepted[2]["message"]


def test_many_silences_at_once_are_one_message(scripted, world):
    server, clock = scripted(), Clock()
    fleet = fleet_of({f"Client {n}": server.url for n in range(8)}, clock, notify_urls=CHAT)
    run(fleet, clock, 180)
    assert world.chat.titles() == ["n8n: 8 incidents: 8 critical"]
