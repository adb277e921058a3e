"""The overview's page and routes, and its command."""

import json
import re
import sys
import time

import pytest
from playwright.sync_api import expect

from lab.n8n_process import opener
from lab.processes import Process, free_port, wait_for
from n8n_vitals_dashboard import Access
from n8n_vitals_dashboard.overview import create_app
from tests.dashboard.conftest import Site
from tests.dashboard.sources import HOSTILE
from tests.overview.deployments import fleet_of, http, poll, status


def test_it_has_the_sign_in_of_serve_and_changes_nothing(scripted):
    server = scripted(status=status(), silences={"silences": []})
    fleet = fleet_of({"Acme": server.url})
    client, login = create_app(fleet, Access("me", "s3cr3t", "/all")).test_client(), ("me", "s3cr3t")
    for path in ("/all/", "/api/v1/deployments", "/api/v1/deployments/status?name=Acme"):
        assert client.get(path).status_code == 401
        assert client.get(path, auth=login).status_code == 200
        assert client.post(path, auth=login, json={}).status_code == 405
    assert client.get("/healthz").status_code == 200
    for route in ("silences", "incidents/..%2Fsilences", "status%0A"):
        assert client.get(f"/api/v1/deployments/{route}?name=Acme", auth=login).status_code == 404
    assert not any("silences" in request for request in server.requests)

    anonymous = create_app(fleet, Access()).test_client()
    for path in ("/", "/api/v1/deployments"):
        assert anonymous.get(path, headers={"Host": "rebound.example"}).status_code == 403


@pytest.mark.servers
def test_on_a_phone_text_stays_text_and_a_silence_shows_by_itself(scripted, visit, axe):
    long = HOSTILE + "W" * 300
    limit = {"limit": f"host:{long}", "used_ratio": 0.5, "text": long}
    server = scripted(status=status("ok", long, version=long, n8n_version=long, headroom=[limit]))
    fleet = fleet_of({HOSTILE[:60]: server.url})
    fleet.interval_seconds = 1
    site = Site(create_app(fleet, Access()))
    try:
        page = visit(site, viewport={"width": 360, "height": 740})
        expect(page.locator("h1")).to_contain_text("The one deployment is healthy")
        expect(page.locator(".said")).to_contain_text(HOSTILE)
        assert page.locator("planted, img").count() == 0
        assert page.evaluate(
            "[...document.querySelectorAll('html, .scroll')].every(it => it.scrollWidth <= it.clientWidth)"
        )
        page.evaluate(axe)
        assert page.evaluate("axe.run().then(found => found.violations.map(it => it.id))") == []

        server.answers["status"] = http(b"", "502 Bad Gateway")
        poll(fleet)
        expect(page.locator(".health")).to_have_text("No answer")
        assert page.locator(".is-ok").count() == 0
    finally:
        site.stop()
    expect(page.locator("#lost")).to_be_visible()
    expect(page.locator("h1 .when-old")).to_be_visible()
    page.close()
    page.errors.clear()


def test_the_command_is_not_held_up_by_those_that_hang_and_notifies(scripted, tmp_path):
    hung, receiver = scripted(), scripted(**{"": http(b"")})
    hung.answers["status"] = hung.hang
    well = scripted(status=lambda: [http(status(sampled_at=time.time()))])
    urls = [hung.url] * 10 + [well.url] * 30
    entries = (f'[[deployment]]\nname = "c{n}"\nurl = "{url}"\n' for n, url in enumerate(urls))
    (tmp_path / "o.toml").write_text("interval_seconds = 1\nnotify_after_seconds = 0\n" + "".join(entries))
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "n8n_vitals_cli",
        "overview",
        tmp_path / "o.toml",
        "--listen",
        f"127.0.0.1:{port}",
    ]
    environment = {
        "VITALS_NOTIFY_URLS": receiver.url.replace("http", "json"),
        "VITALS_HEARTBEAT_URL": f"{receiver.url}/beat",
    }
    process = Process(command, tmp_path / "log", env=environment)

    def counts():
        with opener.open(f"http://127.0.0.1:{port}/api/v1/deployments", timeout=60) as answer:
            return json.load(answer)["counts"]

    try:
        process.wait_until(lambda: "Dashboard at" in process.log.read_text())
        wait_for(lambda: counts().get("ok") == 30, "the answers of the others")
        assert len(hung.requests) < 30
        hung.closing.set()
        wait_for(lambda: counts() == {"silent": 10, "ok": 30}, "ten silent deployments")
        wait_for(
            lambda: {"POST /", "GET /beat"} == {re.match(r"\S+ \S+", it)[0] for it in receiver.requests},
            "a message and a heartbeat",
        )
    finally:
        process.kill()
