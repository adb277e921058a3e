"""The Triggers page and its API, and the triggers on other pages."""

from dataclasses import replace

import pytest

from n8n_vitals.model.report import Consequence
from n8n_vitals.outputs.status import iso
from tests.dashboard.documents import read, shared_client_of
from tests.dashboard.sources import HOSTILE, Playback, replay_of
from tests.dashboard.trigger_states import FEED, MIXED, POLLS_FAIL, state, tick_of
from tests.runtime.builders import T0, finding, tick

WORKING = (state("a"), state("b"))
UNJUDGED = state("c", health="unjudged")
MAIN_DOWN = finding("main_down", "critical", summary="Main is down", outage=True)
LOCKED = finding("lock_contention", "critical", bottleneck="database")


def live(states, **more):
    return Playback(replay_of([tick_of(states, **more)]))


def api(source, **query):
    response = shared_client_of(source).get("/api/v1/triggers", query_string=query)
    assert response.status_code == 200
    return response.json


@pytest.fixture(scope="module")
def mixed():
    return live(MIXED, findings=(POLLS_FAIL,))


def test_each_trigger_has_its_kind_state_times_and_evidence_and_the_broken_are_first(mixed):
    page = read(mixed, "/triggers")
    rows = page.rows("rows")

    assert rows[0] == [
        "News Read the feed",
        f"Poller {FEED} credential Feed key",
        "Failing since 2026-12-24 23:55:00 UTC",
        "2026-12-24 22:53:20 UTC 67 min ago",
        "2026-12-25 00:01:00 UTC in 60 s or up to 59 s later",
        "Its last 5 polls ended in HTTP 503.",
    ]
    assert [row[2:5] for row in rows[2:4]] == [
        ["Silent", "none seen", "unknown"],
        ["Cannot be judged", "none seen", "–"],
    ]
    assert [row[2] for row in rows[4:]] == ["Working"] * 3
    assert POLLS_FAIL.summary in page.text("findings")
    assert "may have stopped unnoticed" in page.text("unjudged")


def test_the_api_says_the_same_and_is_described(mixed, pytestconfig):
    answer = api(mixed)
    described = (pytestconfig.rootpath / "docs" / "triggers.md").read_text()

    assert answer | {"triggers": answer["triggers"][:1]} == {
        "status": "critical",
        "summary": "2 of 7 triggers are failing, 1 is silent, and 1 cannot be judged",
        "sampled_at": iso(T0),
        "findings": [POLLS_FAIL.key],
        "counts": {"failing": 2, "silent": 1, "unjudged": 1, "working": 3},
        "unread_workflows": 0,
        "has_every_state": True,
        "trigger_count": 7,
        "page": 1,
        "pages": 1,
        "triggers": [
            {
                "workflow_id": "news",
                "workflow": "News",
                "node": "Read the feed",
                "type": "n8n-nodes-base.poller",
                "kind": "poller",
                "host": FEED,
                "credential": "Feed key",
                "state": "failing",
                "reason": "poll_errors",
                "basis": "Its last 5 polls ended in HTTP 503.",
                "since": iso(T0 - 300),
                "last_fired_at": iso(T0 - 4000),
                "next_due_at": iso(T0 + 60),
            }
        ],
    }
    assert [key for key in (*answer, *answer["triggers"][0]) if f"`{key}`" not in described] == []


@pytest.mark.parametrize(
    ("states", "more", "status", "summary"),
    [
        (WORKING, {}, "ok", "All 2 triggers are working"),
        (WORKING[:1], {}, "ok", "The one trigger is working"),
        ((*WORKING, UNJUDGED), {}, "ok", "2 of 3 triggers are working, and 1 cannot be judged"),
        ((UNJUDGED,), {}, "unknown", "The one trigger cannot be judged"),
        ((), {}, "unknown", "No trigger is published"),
        ((), {"unread": 3}, "unknown", "It is not known which triggers are published"),
        (WORKING, {"readings": ()}, "unknown", "It is not known whether work is getting in"),
        (WORKING, {"status": "unknown"}, "unknown", "It is not known whether work is getting in"),
        (WORKING, {"in_doubt": True}, "unknown", "It is not known whether work is getting in"),
        (WORKING, {"findings": (replace(MAIN_DOWN, id="process_restarting"),)}, "critical", "Main is down"),
        (MIXED, {"findings": (LOCKED,)}, "critical", LOCKED.summary),
        (WORKING, {"findings": (finding("waits_overdue"),)}, "ok", "All 2 triggers are working"),
        (WORKING, {"findings": (MAIN_DOWN,)}, "critical", "Main is down"),
        (MIXED, {"findings": (MAIN_DOWN,)}, "critical", "Main is down"),
        (WORKING, {"findings": (finding("vacuum_behind"),)}, "ok", "All 2 triggers are working"),
        (MIXED[:1], {}, "warning", "The one trigger is failing"),
        (
            MIXED[:2],
            {"findings": (replace(POLLS_FAIL, muted="known"),)},
            "silenced",
            "All 2 triggers are failing",
        ),
        (
            WORKING,
            {"findings": (finding("trigger_failing", "critical", summary="n8n unpublished Sync"),)},
            "critical",
            "n8n unpublished Sync",
        ),
        (
            WORKING,
            {"findings": (finding("redis_at_risk", consequences=(Consequence("enqueue_failing", "", ""),)),)},
            "warning",
            "Summary of redis_at_risk",
        ),
    ],
)
def test_the_answer_is_good_only_when_work_is_seen_to_get_in(states, more, status, summary):
    source = live(states, **more)
    page, answer = read(source, "/triggers"), api(source)

    assert (answer["status"], answer["summary"]) == (status, summary)
    assert page.text("summary").endswith(summary)
    assert f"is-{status}" in page.find("answer").get("class")


def test_an_answer_that_is_no_longer_renewed_is_unknown():
    source = live(WORKING)
    source.late_seconds = 120
    assert api(source)["status"] == "unknown"


def test_workflows_whose_triggers_were_not_read_are_named_as_such():
    source = live(WORKING, unread=2)
    assert "2 published workflows have not been read" in read(source, "/triggers").text("unread")
    assert "could not be read" in read(source, "/workflows/unread0").text("triggers")


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"q": "NEWS"}, ["news", "news"]),
        ({"q": " feeds.example  prices "}, ["prices"]),
        ({"q": "feed key"}, ["news", "prices"]),
        ({"q": "schedule"}, ["billing", "backup"]),
        ({"q": "n8n"}, []),
        ({"state": "Unjudged"}, ["mail"]),
        ({"kind": "schedule", "state": "working"}, ["backup"]),
        ({"kind": "poller", "q": "news", "state": ""}, ["news"]),
    ],
)
def test_a_search_and_the_choices_narrow_the_list_but_not_the_answer(mixed, query, found):
    answer, page = api(mixed, **query), read(mixed, "/triggers", **query)

    assert [it["workflow_id"] for it in answer["triggers"]] == found
    assert [row[0].split()[0].lower() for row in page.rows("rows")] == found
    assert page.text("matches") == f"{len(found)} of 7 triggers"
    assert answer["summary"] == api(mixed)["summary"]


@pytest.mark.parametrize(
    "query",
    ["state=dead", "kind=cron", "page=0", "per_page=0", "per_page=1001", "per_page=²", "q=" + "x" * 201],
)
def test_a_wrong_parameter_is_named(mixed, query):
    response = shared_client_of(mixed).get(f"/api/v1/triggers?{query}")
    assert response.status_code == 400
    assert response.json["reason"].startswith(f"{query.partition('=')[0]} should be")


def test_pages_hold_every_trigger_once_and_keep_the_search():
    source = live([state(f"w{n:03}", health="working" if n else "silent") for n in reversed(range(120))])
    listed = [it for page in (1, 2) for it in api(source, page=page, per_page=100)["triggers"]]
    second = read(source, "/triggers", q="webhook", page=2)

    assert [it["workflow_id"] for it in listed] == [f"w{n:03}" for n in range(120)]
    assert second.text("pager-page").startswith("51 to 100 of 120")
    assert "/triggers?q=webhook&page=3" in second.values("href")


def test_the_past_has_its_own_counts_and_broken_triggers_and_claims_nothing_of_the_others():
    broken = [state(f"b{n:02}", health="failing") for n in range(12)]
    source = Playback(replay_of([tick_of([*broken, UNJUDGED]), tick_of(WORKING, T0 + 5)]))
    page, answer = read(source, "/triggers", at=T0), api(source, at=T0)

    assert page.text("summary").endswith("12 of 13 triggers are failing, and 1 cannot be judged")
    assert [row[2] for row in page.rows("rows")] == ["Failing"] * 10 + ["not stored"] * 3
    assert "only for the first 10 of the 12" in page.text("stored")
    assert (answer["has_every_state"], answer["triggers"][-1]["state"]) == (False, None)
    assert f"/workflows/b00?at={iso(T0)}" in page.values("href")
    assert api(source)["summary"] == "All 2 triggers are working"


def test_a_recording_of_an_earlier_release_says_that_it_holds_no_triggers():
    source = replay_of([tick(T0)])
    assert "Nothing about triggers was stored" in read(source, "/triggers").text("answer")
    assert (api(source)["status"], api(source)["counts"]) == ("unknown", None)


def test_a_workflows_page_has_its_triggers_and_the_finding_that_it_shares(mixed):
    page = read(mixed, "/workflows/news")

    assert [(row[0], row[2].split()[0]) for row in page.rows("triggers")] == [
        ("Read the feed", "Failing"),
        ("Webhook", "Working"),
    ]
    assert POLLS_FAIL.summary in page.text("findings")
    assert read(mixed, "/workflows/orders").text("findings") == ""


def test_now_counts_the_broken_triggers_and_leads_to_them(mixed):
    page = read(mixed, "/")
    assert "3 of 7 triggers broken" in page.text("stage-intake")
    assert page.find("stage-intake").find(".//a").get("href") == "/triggers"


def test_names_stay_text():
    source = live([state("w", "poller", "failing", HOSTILE, HOSTILE, HOSTILE)])
    for path in ("/triggers", "/workflows/w", "/report"):
        page = read(source, path, q=HOSTILE)
        assert page.text().count(HOSTILE) >= 3, path
        assert not {"planted", "img"} & {element.tag for element in page.root.iter()}
