"""Choosing a time and a range: in the URL, in the form, and by dragging across a chart."""

import re
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from n8n_vitals.model.report import Growth, Headroom
from n8n_vitals.outputs.status import iso
from n8n_vitals_dashboard.context import at_parameter
from tests.dashboard.documents import Document, client_of, read, shared_client_of
from tests.dashboard.sources import Playback, during, pages_of, replay_of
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


def test_the_form_leads_to_an_address_that_means_the_same_to_anyone():
    answer = client_of(hour()).get("/queue?at=7:08+pm&range=1w&zone=America/New_York")
    assert (answer.status_code, answer.location) == (302, f"/queue?at={iso(T0 + 480)}&range=1w")
    assert client_of(hour()).get("/queue?at=&range=1h&zone=UTC").location == "/queue?range=1h"


@pytest.mark.parametrize(
    ("typed", "code", "message"),
    [
        ({"at": "25:00"}, 400, "There is no such time of day"),
        ({"at": "30 February"}, 400, "February 2026 has 28 days"),
        ({"at": "3d"}, 404, "History holds no report from that time"),
        ({"range": "a while"}, 400, "Write a length of time"),
        ({"range": "99w"}, 400, "The longest is 366d"),
    ],
)
def test_a_wrong_time_gets_a_message_at_its_field_and_nothing_typed_is_lost(typed, code, message):
    query = {"at": "5 min ago", "range": "7m", "q": "orders"} | typed
    answer = client_of(hour()).get("/workflows", query_string=query | {"zone": "UTC"})
    page, [wrong] = Document(answer.text), typed
    fields = {field.get("name"): field.get("value") for field in page.find("time-form").iter("input")}
    assert (answer.status_code, fields) == (code, query | {"zone": "UTC"})
    assert message in page.text(f"time-{wrong}-hint")
    assert page.values("aria-invalid") == ["true"]


@pytest.mark.full
@pytest.mark.servers
def test_a_typo_in_a_time_is_corrected_in_place(serve, visit):
    page = visit(serve(hour()), "/queue", timezone_id="America/New_York", locale="en-US")
    page.get_by_text("Choose a time").click()
    page.get_by_label("Show the page as it was at").fill("2026-02-30 19:08")
    page.keyboard.press("Enter")
    expect(page.locator("#time-at-hint")).to_contain_text("There is no such day")
    expect(page.locator("#time-at")).to_have_value("2026-02-30 19:08")
    page.locator("#time-at").fill("7:08 pm")
    page.keyboard.press("Enter")
    expect(page.locator("#past")).to_contain_text("19:08:00 EST")
    page.errors[:] = [error for error in page.errors if "400" not in error]


@pytest.mark.servers
@pytest.mark.parametrize(
    ("change", "labels", "hovered"),
    [
        ("2026-10-25T01:00Z", "01:00 02:00CEST 02:00CET 03:00", "02:20:00 CEST"),
        pytest.param("2026-03-29T01:00Z", "00:00 01:00 03:00 04:00", "01:20:00", marks=pytest.mark.full),
    ],
)
def test_charts_run_on_through_a_change_of_the_clocks(serve, visit, change, labels, hovered):
    at = datetime.fromisoformat(change).timestamp()
    source = replay_of([tick(at + 600 * step, waiting=step + 13) for step in range(-13, 11)])
    page = visit(
        serve(source), "/queue?range=6h", timezone_id="Europe/Berlin", viewport={"width": 400, "height": 800}
    )
    ticks = page.locator("#plot-depth .xtick text")
    expect(ticks).to_have_count(4)
    assert " ".join(re.sub(r"\d\d \w{3}$", "", text) for text in ticks.all_text_contents()) == labels
    times = page.evaluate("document.getElementById('plot-depth').data[0].x")
    assert times == sorted(set(times))
    page.evaluate(f"Plotly.Fx.hover('plot-depth', {{ xval: {(at - 2400) * 1000} }})")
    expect(page.locator("#plot-depth .hoverlayer")).to_contain_text(hovered)

    # Showing the same time again must not move it to the other of two hours that look alike.
    for moment in (iso(at - 1800), iso(at + 1800)):
        page.goto(f"/queue?at={moment}")
        page.get_by_text("Choose a time").click()
        page.get_by_role("button", name="Show").click()
        page.wait_for_url(f"**/queue?at={moment}&range=1h")


def test_a_chosen_time_follows_every_link_and_form():
    source = Playback(during("downstream_throttling"))
    at, client = at_parameter(source.now() - 20), shared_client_of(source)
    for path in pages_of(source):
        page = read(source, path, at=at)
        home = (one for one in page.root.iter("a") if one.get("class") == "brand")
        still_open = (one for one in page.root.iter("a") if page.text(one).startswith("Still open"))
        to_the_present = {page.find("back-to-now"), *home, *still_open}
        links = {one.get("href") for one in page.root.iter("a") if one not in to_the_present}
        untimed = [
            href
            for href in links
            if href.startswith("/") and "at=" not in href and href not in ("/api/v1/status", "/metrics")
            if href != next((it.get("href") for it in page.root.iter("a") if it.get("title") == "Later"), "")
        ]
        assert untimed == [], path
        for form in page.root.iter("form"):
            assert "at" in [field.get("name") for field in form.iter("input")], path
    assert client.get(f"/executions?q=7&at={at}").location == f"/executions/7?at={at}"


@pytest.mark.servers
@pytest.mark.parametrize(("zone", "later_days"), [("Pacific/Auckland", 1), ("America/New_York", 0)])
def test_the_reports_date_for_the_disk_is_in_the_viewers_zone(serve, visit, zone, later_days):
    seconds = 9 * 86400 + 20 * 3600
    disk = {"headroom": (Headroom("disk", 0.3, "It takes 3 GB"),), "growth": Growth(1, True, None, seconds)}
    source = Playback(replay_of([tick(T0 + 60 * minute, **disk) for minute in range(5)]))
    page = visit(serve(source), "/report", timezone_id=zone, locale="en-US")
    day = datetime.fromtimestamp(T0 + seconds + 86400 * later_days, UTC)
    expect(page.locator("#limit")).to_contain_text(f"Disk: reached around {day:%b} {day.day}, {day.year},")
