"""A message is kept until it is delivered, whatever happens to the receiver or to us."""

import gzip
import random
import re
import sqlite3
import time
from collections import Counter
from contextlib import closing
from email.utils import formatdate

import pytest
import requests

from n8n_vitals.history.schema import FILE_NAME
from n8n_vitals.model.silences import Silence
from n8n_vitals.outputs.notifications import outbox, wording
from tests.runtime.builders import FORMATS, HOUR, T0, finding
from tests.runtime.messaging import CHAT, OPSGENIE, PAGERDUTY, failing

ALL = f"{CHAT} {PAGERDUTY} {OPSGENIE}"


def labels(service):
    return [title.split(": ")[1] for title in service.titles()]


def answering(status, **headers):
    return lambda request: (status, {name.replace("_", "-"): value for name, value in headers.items()})


def working(request):
    return None


def test_a_storm_is_a_digest_for_people_and_every_alert_and_resolve_for_pagers(world):
    world.start(ALL, "https://v.test")
    world.show(*map(failing, range(150)), finding("no_workers"), failing(150, "critical"))
    assert len(world.pagerduty.open_alerts()) == len(world.opsgenie.open_alerts()) == 152
    assert world.pagerduty.events()[0][2] == "critical", "the worst goes first"
    world.show(seconds=60, step=30)

    assert world.pagerduty.open_alerts() == world.opsgenie.open_alerts() == {}
    assert world.chat.titles() == [
        "n8n: 152 incidents: 1 critical, 151 warning",
        "n8n: 152 incidents: 152 resolved",
    ]
    opening = world.chat.accepted[0]
    assert opening["type"] == "failure" and len(opening["message"]) < 4000
    assert opening["message"].startswith("- Critical: [w150] fails\n")
    assert "Summary of no_workers" in opening["message"]


def test_a_digest_that_cannot_name_all_counts_the_rest(world):
    world.start()
    world.show(*(failing(n, summary="A long name " * 10) for n in range(100)), finding("no_workers"))
    (digest,) = (sent["message"] for sent in world.chat.accepted)
    assert digest.count("- Warning") + int(re.search(r"And (\d+) more", digest)[1]) == 101
    assert "no_workers" in digest and len(digest) <= 3500


def test_a_storm_that_rolls_in_slowly_is_a_digest_too_and_a_critical_does_not_wait_for_it(world):
    world.start()
    for count in range(2, 100, 2):
        world.show(*map(failing, range(count)))
    assert len(world.chat.accepted) <= outbox.STORM_MESSAGES + 5
    world.show(*world.findings, finding("no_workers", "critical"), seconds=10)
    said = "".join(sent["message"] for sent in world.chat.accepted)
    assert "no_workers" in said and all(said.count(f"[w{n}]") == 1 for n in range(98))


@pytest.mark.parametrize("leave", ["stop", "kill"])
@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_message_that_failed_is_sent_after_a_restart_and_before_its_end(world, leave, ends_meanwhile):
    process = world.start(ALL)
    for service in world.services.values():
        service.fault = answering(503)
    world.show(failing(1, "critical"), seconds=30)
    getattr(world, leave)(process)
    world.start(ALL)
    world.show(*([] if ends_meanwhile else world.findings), seconds=90, step=30)
    for service in world.services.values():
        service.fault = working
    world.run(90, step=30)
    world.show()

    assert labels(world.chat) == ["Critical, now over" if ends_meanwhile else "Critical", "Resolved"]
    assert "This message is late" in world.chat.accepted[0]["message"]
    assert [(action, priority) for action, _, priority in world.opsgenie.events()] == [
        ("open", "P3" if ends_meanwhile else "P1"),
        ("close", None),
    ]


def test_a_warning_that_is_no_longer_true_is_not_sent_and_two_incidents_keep_their_order(world):
    world.start()
    world.chat.fault = answering(500)
    for findings in ([failing(1)], [], [failing(1)], [failing(1, "critical")]):
        world.show(*findings, seconds=20)
    world.chat.fault = working
    world.run(60)
    assert labels(world.chat) == ["Warning, now over", "Resolved", "Critical"]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed_even_when_there_is_news(world, as_date):
    world.start()
    world.chat.fault = answering(429, Retry_After=formatdate(time.time() + 300) if as_date else "300")
    world.show(failing(1))
    world.chat.fault = working
    world.show(failing(1), failing(2), seconds=320, step=20)
    assert 290 <= world.chat.tries[1] - world.chat.tries[0] <= 300
    assert labels(world.chat) == ["Warning", "Warning"]


def test_a_receiver_that_is_down_for_a_day_is_asked_gently_and_then_told(world):
    def down(request):
        raise requests.ConnectTimeout(request["url"])

    process = world.start()
    world.chat.fault = down
    world.show(failing(1), failing(2), seconds=600, step=10)
    assert len(world.chat.tries) < 16
    assert process.latest().receivers[0].problem == "did not answer in time"
    world.run(24 * HOUR, step=6 * HOUR)
    world.chat.fault = working
    world.run(60, step=60)
    assert labels(world.chat) == ["Warning", "Warning"]


def test_a_text_that_is_too_long_is_cut_and_one_that_is_always_refused_holds_up_no_other(world):
    def choosy(request):
        summary = request.get("payload", {}).get("summary", "")
        return (400, {}) if len(summary) > 1024 or "[w2]" in summary else None

    process = world.start(PAGERDUTY)
    world.pagerduty.fault = choosy
    world.show(failing(2, "critical"), failing(1, summary="long " * 400), failing(3), seconds=120)
    assert len(world.pagerduty.open_alerts()) == 2
    world.show(seconds=600, step=30)
    assert world.pagerduty.open_alerts() == {}
    assert process.latest().receivers[0].waiting == 0


def test_a_url_with_one_bad_target_does_not_repeat_itself_to_the_good_one_for_ever(world, monkeypatch):
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)
    process, ntfy = world.start("ntfy://ntfy.test/good/bad?mode=private"), world.services["ntfy.test"]
    ntfy.fault = lambda request: (403, {}) if request["topic"] == "bad" else None
    world.show(failing(1), seconds=600, step=30)
    assert len(ntfy.accepted) == outbox.MAX_PARTIAL_TRIES
    assert process.latest().receivers[0].problem == "answered 403 Forbidden"


def test_the_outbox_is_bounded_and_drops_only_what_came_and_went_unheard(world, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_NOTICES", 10)
    process = world.start(PAGERDUTY)
    world.show(failing(0))
    world.pagerduty.fault = answering(429, Retry_After="600")
    for number in range(1, 40):
        world.show(failing(number))
    assert process.latest().receivers[0].waiting == 10 and "Dropped: 1" in caplog.text
    world.pagerduty.fault = working
    world.run(600, step=300)
    assert ["[w39]" in str(sent) for sent in world.pagerduty.accepted].count(True) == 1
    assert len(world.pagerduty.open_alerts()) == 1


@pytest.mark.parametrize("between", [[], [""]], ids=["at once", "after a start without it"])
def test_a_corrected_url_gets_what_the_old_one_was_owed(world, between):
    process = world.start("opsgenie://old")
    world.show(failing(1), failing(2))
    world.opsgenie.fault = answering(401)
    world.show(failing(2), failing(3))
    for urls in (*between, "opsgenie://new"):
        world.stop(process)
        world.opsgenie.fault, process = working, world.start(urls)
        world.run(10)
    assert len(world.opsgenie.open_alerts()) == 2
    world.show()
    assert world.opsgenie.open_alerts() == {}


def test_a_new_receiver_learns_of_what_is_open_and_the_others_hear_nothing_twice(world):
    process = world.start()
    world.show(failing(1))
    world.stop(process)
    world.start(ALL)
    world.run()
    assert (len(world.pagerduty.open_alerts()), labels(world.chat)) == (1, ["Warning"])


def test_messages_go_out_without_a_history_and_its_alerts_are_closed_once_it_is_back(world):
    process, file = world.start(PAGERDUTY), world.directory / FILE_NAME
    world.show(failing(1))
    world.stop(process)
    backup = file.read_bytes()
    file.write_bytes(b"not a database" * 1000)
    world.start(PAGERDUTY)
    world.show(failing(2))
    assert len(world.pagerduty.open_alerts()) == 2
    file.write_bytes(backup)
    world.show(seconds=150, step=30)
    assert world.pagerduty.open_alerts() == {}


@pytest.mark.parametrize("leave", ["stop", "kill"])
def test_in_a_rolling_update_every_incident_is_announced_once_and_no_silence_is_lost(world, leave):
    def silence(process, number):
        key = f"workflow_failing:w{number}"
        process.silences.add(Silence(f"s{number}", "workflow_failing", key, "Known", world.at, T0 + HOUR))

    old = world.start(ALL)
    world.show(failing(1), failing(2))
    new = world.start(ALL)
    silence(old, 8)
    silence(new, 9)
    world.run(10)
    world.show(failing(1), failing(3), failing(8), failing(9), seconds=15)
    getattr(world, leave)(old)
    world.show(*world.findings, failing(4))
    world.show(*world.findings[:-1], seconds=15)
    world.show(seconds=120, step=30)

    assert Counter(labels(world.chat)) == {"Warning": 3, "Warning, now over": 1, "Resolved": 4}
    for pager in (world.pagerduty, world.opsgenie):
        assert len(pager.events()) == len(set(pager.events())) == 8 and pager.open_alerts() == {}
    assert [it.id for it in new.silences.active(world.at)] == ["s8", "s9"]
    kept = Counter(it.finding.key for it in new.history.incidents(T0, world.at))
    assert max(kept.values()) == 1


def test_the_new_process_does_not_reopen_what_the_old_one_has_just_resolved(world):
    old = world.start(ALL)
    world.show(failing(1))
    new = world.start(ALL)
    world.run()
    world.running.remove(new)
    world.show()
    world.stop(old)
    world.running.append(new)
    world.show(failing(1), seconds=20)
    world.show(seconds=90, step=30)
    assert labels(world.chat) == ["Warning", "Resolved"]


def test_a_process_that_hangs_with_the_history_does_not_keep_the_other_quiet(world):
    hung = world.start()
    world.show(failing(1))
    world.start()
    world.running.remove(hung)
    world.show(failing(1), failing(2), seconds=70)
    assert labels(world.chat) == ["Warning", "Warning"]
    hung.stop()
    world.show(seconds=90, step=30)
    assert labels(world.chat) == ["Warning", "Warning", "Resolved", "Resolved"]


@pytest.mark.parametrize(
    ("urls", "variables"), [("", {}), (CHAT, {"VITALS_POSTGRES_URL": "postgresql://127.0.0.2/unused"})]
)
def test_one_that_shares_its_directory_with_a_stranger_sends_its_own_messages(world, urls, variables):
    stranger = world.start(urls, **variables)
    world.run()
    world.running.remove(stranger)
    world.start()
    world.show(failing(1))
    stranger.stop()
    assert labels(world.chat) == ["Warning"]


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_what_an_earlier_release_announced_is_not_repeated_and_is_resolved(world, version, overlaps):
    world.directory.mkdir()
    stored = gzip.decompress((FORMATS / f"history-{version}.sqlite3.gz").read_bytes())
    (world.directory / FILE_NAME).write_bytes(stored)
    with closing(sqlite3.connect(world.directory / "history.lock")) as lock:
        lock.execute("BEGIN EXCLUSIVE" if overlaps else "SELECT 1")
        (known,) = (it for it in world.start(ALL)._store.handover().open_incidents if it.alert_level > 1)
        world.show(known.finding, seconds=10)
    world.run(10)
    assert world.chat.tries == []
    world.show()
    assert labels(world.chat) == ["Resolved"]
    ((action, key, _),) = world.opsgenie.events()
    assert action == "close" and re.fullmatch(rf"n8n-\w{{8}}-{known.id}", key)


def test_the_stored_outbox_and_silences_of_format_3_are_taken_up(world):
    world.directory.mkdir()
    (world.directory / FILE_NAME).write_bytes(
        gzip.decompress((FORMATS / "history-3.sqlite3.gz").read_bytes())
    )
    process = world.start(f"{CHAT} {OPSGENIE}")
    world.show(seconds=90, step=30)
    assert labels(world.chat) == ["Critical", "Weekly report", "Resolved"]
    assert [action for action, _, _ in world.opsgenie.events()] == ["close"]
    assert [it.reason for it in process.silences.active(T0)] == ["Known at acme"]


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 19))])
def test_through_random_faults_kills_and_storms_every_incident_is_announced_and_resolved(
    world, seed, monkeypatch
):
    monkeypatch.setattr(wording, "DIGEST_CHARACTERS", 30_000)  # So that a digest names every incident.
    rng, numbers = random.Random(seed), iter(range(10**6))
    shown, critical, doubts = {}, set(), Counter()

    def fault_of(service):
        def lose_the_answer(request):
            service.accepted.append(request)
            doubts[service] += 1
            raise requests.ReadTimeout

        def kill_us_under_way(request):
            service.fault = working
            doubts.update(world.services.values())
            holder = next((it for it in world.running if it._store.health.state == "ok"), None)
            if holder:
                world.kill(holder)

        def refuse(request):
            raise requests.ConnectionError

        def flaky(request):
            return (502, {}) if rng.random() < 0.5 else None

        statuses = [answering(status) for status in (401, 404, 500, 503)]
        slow_down = answering(429, Retry_After=str(rng.choice([1, 30, 300])))
        return rng.choice(
            [*[working] * 8, *statuses, slow_down, refuse, flaky, lose_the_answer, kill_us_under_way]
        )

    for _ in range(70):
        chance = rng.random()
        if not world.running or (chance < 0.1 and len(world.running) == 1):
            world.start(ALL)
        elif chance < 0.2 or (chance < 0.5 and len(world.running) == 2):
            rng.choice([world.kill, world.stop])(world.running[0])
            if not world.running:
                world.at += rng.choice([0, 60, HOUR])
                world.start(ALL)
        for service in world.services.values():
            if rng.random() < 0.2:
                service.fault = fault_of(service)
        all_end = rng.random() < 0.08
        for number in list(shown):
            if all_end or rng.random() < 0.08:
                del shown[number]
            elif rng.random() < 0.05:
                shown[number] = "critical"
        for _ in range(30 if rng.random() < 0.04 else rng.choice([0, 0, 0, 1, 2])):
            shown[next(numbers)] = rng.choice(["warning", "warning", "critical"])
        critical |= {number for number, severity in shown.items() if severity == "critical"}
        world.show(*(failing(number, severity) for number, severity in shown.items()), seconds=10)

    for service in world.services.values():
        service.fault = working
    if not world.running:
        world.start(ALL)
    world.show(seconds=600, step=30)

    every = set(range(next(numbers)))
    assert len(every) > 20 and all(it.waiting == 0 for p in world.running for it in p.latest().receivers)
    for pager in (world.pagerduty, world.opsgenie):
        assert pager.open_alerts() == {}
        opened, alerts, loud = set(), {}, set()
        for (action, key, _), sent in zip(pager.events(), pager.accepted, strict=True):
            assert action == "open" or key in opened, "an end came before its start"
            if action == "open":
                opened.add(key)
                number = int(re.search(r"\[w(\d+)\]", str(sent))[1])
                alerts.setdefault(number, set()).add(key.removesuffix("-critical"))
                loud |= {number} if re.search("n8n: (Now c|C)ritical", str(sent)) else set()
        assert alerts.keys() == every and loud == critical
        assert all(len(keys) == 1 for keys in alerts.values()), "an incident became two alerts"

    heard = {number: [] for number in every}
    for sent in world.chat.accepted:
        lines = re.findall(r"^- (.*): \[w(\d+)\]", sent["message"], re.MULTILINE)
        for label, number in lines or [
            (sent["title"].split(": ")[1], re.search(r"\[w(\d+)", sent["message"])[1])
        ]:
            heard[int(number)].append((label, bool(lines)))
    for number, news in heard.items():
        assert news and news[0][0] != "Resolved", number
        label, in_digest = news[-1]
        assert label == "Resolved" or (in_digest and label.endswith("now over")), number
        assert len(news) - len({label for label, _ in news}) <= doubts[world.chat], number


UNJUDGED = {"unjudged": {"workflow_failing": "It cannot be read"}}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("seconds", "fields"), [(120, {}), (HOUR + 1200, UNJUDGED)])
def test_an_alert_is_closed_in_time_after_a_clock_that_was_ahead_is_put_right(
    world, restarts, seconds, fields
):
    world.at += 30 * 24 * HOUR
    process = world.start(PAGERDUTY)
    world.show(failing(1))
    world.show(**UNJUDGED)
    world.at = T0
    if restarts:
        world.stop(process)
        world.start(PAGERDUTY)
    world.show(seconds=seconds, step=seconds // 6, **fields)
    assert [action for action, _, _ in world.pagerduty.events()] == ["open", "close"]


def test_a_pause_or_a_step_forward_does_not_count_as_time_without_sight(world):
    world.start()
    world.show(failing(1))
    world.at += 3 * HOUR
    world.show(**UNJUDGED)
    world.show(failing(1))
    assert labels(world.chat) == ["Warning"]


def test_the_incidents_of_another_n8n_in_the_same_directory_are_not_taken_over(world):
    stranger = world.start("", VITALS_POSTGRES_URL="postgresql://127.0.0.2/unused")
    world.show(failing(1, "critical"))
    world.running.remove(stranger)
    process = world.start()
    world.show()
    stranger.stop()
    assert process.history.handover().open_incidents == []
