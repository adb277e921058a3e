"""Choosing a time and a range: in the URL, in the form, and by dragging across a chart."""

from datetime import datetime
from functools import cache
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from n8n_vitals.outputs.status import iso
from tests.dashboard.documents import Document, client_of, read
from tests.dashboard.sources import Playback, replay_of
from tests.runtime.builders import T0, tick

DAY = iso(T0)[:10]


@cache
def hour():
    """From midnight UTC, as many jobs wait as minutes have passed."""
    return Playback(replay_of([tick(T0 + 60 * minute, waiting=minute) for minute in range(61)]))


@pytest.mark.parametrize(
    "at",
    [
        f"{DAY}T00:12:00Z",
        f"{DAY}%2000:12",
        f"{DAY}%2000:12:00%20UTC",
        f"{DAY}T01:12:00%2B01:00",
        f"{DAY}T01:12:00+01:00",
        f"{DAY}T01:12+0100",
        "48m",
        "0.8h",
        f"{T0 + 720:.0f}",
    ],
)
def test_at_takes_what_the_commands_take(at):
    assert "Waiting 12 " in Document(client_of(hour()).get(f"/queue?at={at}").text).text("queue-jobs")


def test_any_range_is_charted_and_follows_to_other_pages_with_a_fixed_time():
    page = read(hour(), "/queue", at="10m", range="7m")
    assert page.figure("depth")["layout"]["xaxis"]["range"] == [(T0 + 2580) * 1000, (T0 + 3000) * 1000]
    assert f"/workflows?at={iso(T0 + 3000)}&range=7m" in page.values("href")
    assert page.find("back-to-now").get("href") == "/queue?range=7m"
    steps = {link.get("aria-label"): link.get("href") for link in page.find("time-control").iter("a")}
    assert steps["Earlier"] == f"/queue?at={iso(T0 + 2580)}&range=7m"
    assert steps["Later"] == f"/queue?at={iso(T0 + 3420)}&range=7m"


def test_a_time_between_thinned_reports_keeps_its_charts_and_names_the_report():
    page = read(replay_of([tick(T0), tick(T0 + 600), tick(T0 + 2400)]), "/queue", at=iso(T0 + 1500))
    assert page.figure("depth")["layout"]["xaxis"]["range"][1] == (T0 + 1500) * 1000
    assert f"00:10:00 UTC. This is the last stored report before {DAY} 00:25:00" in page.text("past")


def test_a_time_before_history_says_where_history_begins():
    answer = client_of(hour()).get("/queue?at=3d")
    assert answer.status_code == 404
    assert f"/queue?at={iso(T0)}" in Document(answer.text).values("href")


@pytest.mark.servers
def test_a_time_is_typed_in_the_viewers_zone_and_a_chart_selects_one(serve, visit):
    page = visit(serve(hour()), "/queue", timezone_id="Asia/Kathmandu", locale="en-US")
    page.get_by_text("Choose a time").click()
    page.get_by_label("Show the page as it was at").fill("6:25")
    page.keyboard.press("Enter")
    expect(page.locator("#queue-jobs")).to_contain_text("40")
    expect(page.locator("#time-at")).to_have_value(f"{DAY} 06:25:00")
    expect(page.locator("#past")).to_contain_text("06:25:00 GMT")
    expect(page).to_have_title("Past · Queue · n8n-vitals")

    expect(page.locator(".plot:not(:has(.trace))")).to_have_count(0)
    box = page.locator("#plot-depth .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 50, steps=4)
    page.mouse.up()
    page.wait_for_url("**#time-control")
    query = parse_qs(urlsplit(page.url).query)
    assert datetime.fromisoformat(query["at"][0]).timestamp() == pytest.approx(T0 + 1200, abs=15)
    assert query["range"][0] in ("10m", "11m")

    page.get_by_role("link", name="Back to now").click()
    expect(page.locator("#queue-jobs")).to_contain_text("60")
    expect(page.locator("#past")).to_have_count(0)
