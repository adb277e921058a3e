"""The JSON of the Incidents, Workflows and Setup pages."""

import re

import pytest

from n8n_vitals.replay import open_replay
from n8n_vitals_dashboard import Access, create_app
from tests.dashboard.sources import RECORDINGS, hostile

ROUTES = ("incidents", "changes", "workflows", "blind-spots")


def getter(source):
    client = create_app(source, Access()).test_client()

    def get(route, code=200, **query):
        answer = client.get(f"/api/v1/{route}", query_string=query)
        assert answer.status_code == code
        return answer.json

    return get


def test_a_change_is_listed_under_the_incident_that_it_preceded_or_fell_in():
    get = getter(open_replay(RECORDINGS / "saturated-workers-added-2.40.7-seed1.jsonl.gz"))
    [added] = (it for it in get("changes")["changes"] if it["kind"] == "workers")
    listed = next(it for it in get("incidents")["incidents"] if it["key"].startswith("downstream_slow"))
    incident = get(f"incidents/{listed['id']}")
    assert added in incident["changes_during"]
    assert [it["kind"] for it in incident["changes_before"]] == ["monitor"]
    assert incident["finding"]["since"] == incident["started_at"]
    assert get("changes", since=incident["started_at"])["changes"] == incident["changes_during"]
    assert get("changes", at=incident["started_at"])["changes"] == incident["changes_before"]


def test_every_key_is_described(pytestconfig):
    get = getter(hostile())
    answers = [*map(get, ROUTES), get(f"incidents/{get('incidents')['incidents'][0]['id']}")]
    keys = {key for answer in (*answers, get("workflows")["workflows"][0]) for key in answer}
    assert keys <= set(re.findall(r"`(\w+)`", (pytestconfig.rootpath / "docs/http.md").read_text()))


def test_what_cannot_be_read_is_a_blind_spot_and_no_zero(just_started, sources_down):
    for source, state in ((just_started, "waiting"), (sources_down, "missing")):
        answers = dict(zip(ROUTES, map(getter(source), ROUTES), strict=True))
        unseen = answers["blind-spots"]
        assert {it["source"] for it in unseen["sources"] if it["state"] == state} == {"redis", "postgres"}
        assert (unseen["unjudged_triggers"], unseen["unsaved_workflows"]) == (None, None)
        assert answers["workflows"]["counted_seconds"] == 0
        assert "s3cr3t" not in str(answers)


@pytest.mark.parametrize(
    ("route", "query", "code"),
    [
        ("incidents", {"since": "lately"}, 400),
        ("changes", {"range": "0"}, 400),
        ("workflows", {"sort": "colour"}, 400),
        ("incidents/nothing", {}, 404),
    ],
)
def test_a_wrong_question_gets_a_reason(route, query, code):
    assert getter(hostile())(route, code, **query)["reason"]
