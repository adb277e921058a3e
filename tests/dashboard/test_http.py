import gzip
import re

import pytest

from tests.dashboard.documents import Document, client_of
from tests.dashboard.sources import Playback, hostile, pages_of, replay_of
from tests.runtime.builders import T0, finding, tick
from tests.runtime.everything import everything

PASSWORD = "pä:ss word"


@pytest.fixture(scope="module")
def client():
    return client_of(replay_of([everything()]))


def every_route(client):
    return [re.sub("<.*?>", "1", rule.rule) for rule in client.application.url_map.iter_rules()]


@pytest.mark.parametrize("auth", [None, ("ops", "wrong"), ("other", PASSWORD), ("ops", ""), ("", "")])
def test_without_the_password_only_healthz_answers(auth):
    client = client_of(hostile(), username="ops", password=PASSWORD)
    answers = {path: client.get(path, auth=auth) for path in [*every_route(client), "/no-such-page"]}
    assert answers.pop("/healthz").text == "ok\n"
    assert {(answer.status_code, answer.www_authenticate.type) for answer in answers.values()} == {
        (401, "basic")
    }


@pytest.mark.parametrize("header", ["Basic", "Basic !!!", "Basic /w==", f"Bearer {PASSWORD}", "Digest x=1"])
def test_a_malformed_authorization_is_refused(header):
    client = client_of(hostile(), username="ops", password=PASSWORD)
    assert client.get("/", headers={"Authorization": header}).status_code == 401


def test_the_password_opens_pages_and_api():
    client = client_of(hostile(), username="ops", password=PASSWORD)
    for path in ("/", "/metrics", "/api/v1/status"):
        assert client.get(path, auth=("ops", PASSWORD)).status_code == 200


def test_every_answer_forbids_inline_and_foreign_scripts(client):
    for path in every_route(client):
        headers = client.get(path).headers
        policy = dict(part.split(maxsplit=1) for part in headers["Content-Security-Policy"].split("; "))
        assert (policy["default-src"], policy["script-src"], policy["frame-ancestors"]) == (
            "'none'",
            "'self'",
            "'none'",
        )
        assert (headers["X-Content-Type-Options"], headers["Cache-Control"]) == ("nosniff", "no-store")


def test_only_silences_can_be_changed_over_http(client):
    for path in every_route(client):
        assert client.post(path).status_code == (403 if "/silences" in path else 405)


@pytest.mark.parametrize(
    ("url", "code", "message"),
    [
        ("/?range=367d", 400, "The longest is 366d"),
        ("/queue?range=0m", 400, "Write a length of time"),
        ("/queue?range=long", 400, "Write a length of time"),
        ("/?at=yesterday", 400, "Give a time of day"),
        ("/?at=nan", 400, "not understood as a time"),
        ("/?at=0001-01-01T00:00:00%2B23:00", 404, "no report from that time"),
        ("/?at=9999-12-31T23:59:59Z", 404, "no report from that time"),
        ("/workflows?sort=__class__", 400, "sort should be one of name, slot_time"),
        ("/workflows?page=0", 400, "page should be a whole number"),
        ("/workflows?page=²", 400, "page should be a whole number"),
        (f"/workflows?page={'9' * 5000}", 400, "page should be a whole number"),
        (f"/workflows?q={'x' * 201}", 400, "at most 200 characters"),
        (f"/plan?rate={'9' * 8000}", 414, "longer than 8000 bytes"),
        ("/workflows/none%00such", 404, "No workflow with that id"),
        ("/incidents/none", 404, "no such incident"),
        ("/runbooks/..", 404, "no finding with that id"),
        ("/static/x/..%2Faccess.py", 404, "Not Found"),
        ("/api/v2/status", 404, '{"error":"Not Found",'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_its_reason(client, url, code, message):
    answer = client.get(url)
    assert answer.status_code == code
    assert message in answer.text


def test_parameters_that_mean_something_to_flask_are_not_passed_on(client):
    page = Document(client.get("/workflows?_external=1&_scheme=javascript&_anchor=planted&endpoint=x").text)
    assert all(link.startswith(("/", "#main")) and "#planted" not in link for link in page.values("href"))


@pytest.mark.parametrize(
    ("access", "asked", "headers"),
    [
        ({"path_prefix": "/ops/vitals"}, "/ops/vitals", {}),
        ({"path_prefix": "/ops/vitals"}, "", {}),
        ({}, "", {"X-Forwarded-Prefix": "/ops/vitals/"}),
    ],
)
def test_every_link_keeps_the_path_prefix(access, asked, headers):
    source = replay_of([everything()])
    client = client_of(source, **access)
    for path in pages_of(source):
        page = Document(client.get(asked + path, headers=headers).text)
        links = [
            url
            for name in ("href", "src", "action", "data-plotly", "data-copy-link")
            for url in page.values(name)
        ]
        assert {url[:12] for url in links if url.startswith("/")} == {"/ops/vitals/"}, path


@pytest.mark.parametrize("prefix", ["//other.example", "https://other.example", '/a"b', "/a/../b"])
def test_a_forwarded_prefix_that_is_no_plain_path_is_ignored(client, prefix):
    assert "/queue" in Document(client.get("/", headers={"X-Forwarded-Prefix": prefix}).text).values("href")


def test_a_redirect_stays_on_the_proxys_https(client):
    answer = client.get("/runbooks", headers={"X-Forwarded-Proto": "https"})
    assert answer.location == "https://localhost/runbooks/"


def test_assets_are_compressed_and_kept_until_they_change(client):
    [url] = Document(client.get("/").text).values("data-plotly")
    with client.get(url) as plain:
        packed = client.get(url, headers={"Accept-Encoding": "gzip"})
        assert b"plotly.js v" in plain.data[:100]
        assert gzip.decompress(packed.data) == plain.data
    assert "immutable" in packed.headers["Cache-Control"]


@pytest.mark.parametrize(
    ("status", "code"), [("ok", 200), ("warning", 200), ("critical", 503), ("unknown", 503)]
)
def test_health_fails_when_critical_or_unknown(status, code):
    client = client_of(replay_of([tick(T0, findings=(finding(),), status=status)]))
    answer = client.get("/api/v1/health")
    assert (answer.status_code, answer.json["status"]) == (code, status)
    assert client.get("/api/v1/status").status_code == 200


def test_scale_answers_only_while_it_is_known():
    source = Playback(replay_of([everything()]))
    client = client_of(source)
    assert client.get("/api/v1/scale").json["desired_workers"] == 2
    assert "one of: jobs" in client.get("/api/v1/scale?queue=other").json["reason"]
    source.late_seconds = 31
    stale = client.get("/api/v1/scale")
    assert (stale.status_code, "desired_workers" in stale.json) == (503, False)
    assert client.get("/api/v1/health").json["status"] == "unknown"
