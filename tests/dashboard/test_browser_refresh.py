"""A page that stays open while the report changes, goes stale, or its server goes away."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.sources import Playback, before, during, pages_of

pytestmark = pytest.mark.servers

OVERLOAD = "capacity_exhausted"


def come_back_to(page):
    """Refreshes at once, as when the tab is shown again."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_a_healthy_page_turns_into_the_incident_by_itself(serve, visit):
    source = Playback(before(OVERLOAD))
    page = visit(serve(source))
    expect(page.locator("#verdict")).to_contain_text("Healthy")
    source.replay = during(OVERLOAD)
    expect(page.locator("#summary")).to_have_text(source.report.summary)
    expect(page).to_have_title(f"{source.report.status.capitalize()} · Now · n8n-vitals")
    expect(page.locator("#stage-workers")).to_contain_text("Bottleneck")
    page.wait_for_function("() => document.getElementById('plot-depth').data?.[0].y.some((jobs) => jobs > 5)")


def test_a_refresh_keeps_scroll_and_focus(serve, visit):
    source = Playback(before(OVERLOAD))
    page = visit(serve(source), "/queue", viewport={"width": 1360, "height": 600})
    expect(page.locator(".plot:not(:has(.trace))")).to_have_count(0)
    area = page.locator("#plot-slots .nsewdrag")
    area.scroll_into_view_if_needed()
    focused = page.locator("#foot a").first
    focused.evaluate("(link) => link.focus({ preventScroll: true })")
    top = area.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0

    source.replay = during(OVERLOAD)
    come_back_to(page)
    expect(page.locator("#findings")).to_contain_text(source.report.summary)
    page.wait_for_function("() => document.getElementById('plot-slots').data[0].y.at(-1) >= 5")
    page.wait_for_function("() => document.getElementById('plot-depth').data[0].y.some((jobs) => jobs > 5)")
    assert area.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(focused).to_be_focused()


def test_a_refresh_keeps_an_unfolded_finding_open_and_focused(serve, visit):
    source = Playback(during(OVERLOAD))
    page = visit(serve(source), f"/runbooks/{OVERLOAD}")
    summary = page.locator("#findings summary").first
    summary.press("Enter")
    source.late_seconds = 20
    come_back_to(page)
    expect(page.locator("#status")).to_have_attribute("data-age-seconds", "20.0")
    expect(page.locator("#findings").get_by_text("What to do").first).to_be_visible()
    expect(summary).to_be_focused()


def test_typing_filters_the_workflows_and_sorting_keeps_the_filter(serve, visit):
    source = Playback(during(OVERLOAD))
    busiest = source.report.workflows[0]
    page = visit(serve(source), "/workflows")
    rows, search = page.locator("#rows tbody tr"), page.get_by_role("searchbox")
    assert rows.count() > 1
    search.press_sequentially(busiest.workflow_id)
    expect(rows).to_have_count(1)
    expect(page.locator("#rows th a").first).to_have_attribute(
        "href", f"/workflows?q={busiest.workflow_id}&sort=name"
    )
    expect(search).to_be_focused()
    page.locator("#rows").get_by_role("link", name="Failures").click()
    expect(page.locator("th[aria-sort=descending]")).to_contain_text("Failures")
    expect(rows).to_contain_text([busiest.name])
    expect(rows).to_have_count(1)


def test_a_refresh_leaves_a_half_typed_plan_alone(serve, visit):
    source = Playback(before(OVERLOAD))
    page = visit(serve(source), "/plan")
    page.get_by_label("Multiplier").fill("1")
    page.get_by_label("Peak rate", exact=True).fill("50")
    source.replay = during(OVERLOAD)
    come_back_to(page)
    expect(page.locator("#status")).to_contain_text(source.report.status.capitalize())
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("50 executions/s")


def test_old_data_is_marked_as_old(serve, visit):
    source = Playback(before(OVERLOAD))
    page = visit(serve(source))
    expect(page.locator("#stale")).to_be_hidden()
    source.late_seconds = 300
    come_back_to(page)
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator("#age")).to_have_text("5 min ago")
    expect(page.locator("#verdict").get_by_text("Last known")).to_be_visible()
    expect(page.locator("#status").get_by_text("Healthy")).to_be_hidden()
    source.late_seconds = 0
    come_back_to(page)
    expect(page.locator("#status").get_by_text("Healthy")).to_be_visible()


def test_a_lost_connection_is_shown_until_it_is_back(serve, visit):
    site = serve(Playback(before(OVERLOAD)))
    page = visit(site, "/setup")
    site.stop()
    come_back_to(page)
    expect(page.locator("#lost")).to_be_visible()
    expect(page).to_have_title("Out of date · n8n-vitals")
    expect(page.locator("#status").get_by_text("Healthy")).to_be_hidden()
    site.start()
    come_back_to(page)
    expect(page.locator("#lost")).to_be_hidden()
    expect(page).to_have_title("Setup · n8n-vitals")
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]


def test_a_proxys_sign_in_page_is_not_taken_for_a_report(serve, visit):
    page = visit(serve(Playback(before(OVERLOAD))), "/setup")
    page.route("**/setup", lambda route: route.fulfill(body="<h1>Sign in</h1>", content_type="text/html"))
    come_back_to(page)
    expect(page.locator("#lost")).to_contain_text("Something else answered")
    expect(page.get_by_role("heading", level=1)).to_have_text("Setup")


@pytest.mark.parametrize("answer", [{"status": 401}, {"status": 302, "headers": {"Location": "/login"}}])
def test_an_expired_login_asks_to_sign_in(serve, visit, answer):
    page = visit(serve(Playback(before(OVERLOAD))), "/setup")
    page.route("**/setup", lambda route: route.fulfill(**answer))
    come_back_to(page)
    expect(page.locator("#signed-out")).to_be_visible()
    expect(page.locator("#lost")).to_be_hidden()
    page.unroute("**/setup")
    page.get_by_role("link", name="Sign in").click()
    expect(page).to_have_title("Setup · n8n-vitals")
    page.errors[:] = [error for error in page.errors if "401" not in error]


def test_an_open_incidents_page_says_when_it_no_longer_knows(serve, visit):
    source = Playback(during(OVERLOAD))
    site = serve(source)
    page = visit(site, pages_of(source)[-1])
    source.late_seconds = 300
    come_back_to(page)
    expect(page.locator("#stale")).to_be_visible()
    site.stop()
    come_back_to(page)
    expect(page.locator("#lost")).to_contain_text("It does not answer. It is unknown what has happened since")
    expect(page.locator("#lost")).to_be_visible()
    expect(page).to_have_title("Out of date · n8n-vitals")
    source.late_seconds = 0
    site.start()
    come_back_to(page)
    expect(page.locator("#lost")).to_be_hidden()
    expect(page.get_by_text("Still open")).to_be_visible()
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]


@pytest.mark.full
def test_every_page_that_tells_of_the_present_notices_a_lost_connection(serve, visit):
    source = Playback(during(OVERLOAD))
    site = serve(source)
    page = visit(site, None)
    for path in set(pages_of(source)) - {"/executions"}:
        page.goto(path)
        site.stop()
        come_back_to(page)
        expect(page.locator("#lost")).to_be_visible()
        expect(page.locator("#status").get_by_text("Out of date")).to_be_visible()
        site.start()
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]
