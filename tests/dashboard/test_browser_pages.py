"""Every page in Chromium. `visit` fails a test on any console error or outside request."""

import pytest
from playwright.sync_api import expect

from tests.dashboard import saturated
from tests.dashboard.sources import HOSTILE, Playback, before, during, hostile, pages_of, replay_of

pytestmark = pytest.mark.servers

WIDE, PHONE = {"width": 1360, "height": 900}, {"width": 360, "height": 740}

SERIOUS_VIOLATIONS = """async (options) => (await axe.run(options)).violations
    .filter((found) => ["serious", "critical"].includes(found.impact))
    .map((found) => `${found.id}: ${found.nodes.map((node) => node.target).slice(0, 3)}`)"""

NO_COLUMN_IS_CUT_OFF = """() => [...document.querySelectorAll(".scroll :is(td, th)")]
    .every((cell) => cell.getBoundingClientRect().right <= innerWidth)"""


def drawn(page):
    expect(page.locator(".plot:not(:has(.trace))")).to_have_count(0)


def audit(page, axe, path):
    """Light and wide, then dark on a phone, with everything unfolded."""
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(WIDE)
    page.goto(path)
    drawn(page)
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    page.evaluate(axe)
    assert page.evaluate(SERIOUS_VIOLATIONS, {"resultTypes": ["violations"]}) == [], path
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    page.wait_for_function(NO_COLUMN_IS_CUT_OFF)
    assert (
        page.evaluate(SERIOUS_VIOLATIONS, {"runOnly": ["color-contrast"], "resultTypes": ["violations"]})
        == []
    ), path


def test_every_page_of_an_incident_is_drawn_accessible_and_fits_a_phone(serve, visit, axe):
    source = Playback(during("downstream_throttling"))
    page = visit(serve(source), None)
    for path in pages_of(source):
        audit(page, axe, path)


@pytest.mark.parametrize(
    ("state", "path"),
    [
        ("healthy", "/"),
        ("locked", "/connections"),
        ("just_started", "/"),
        ("sources_down", "/"),
        ("sources_down", "/setup"),
    ],
)
def test_other_states_are_accessible_and_fit_a_phone(serve, visit, axe, request, state, path):
    recorded = {"healthy": lambda: before("capacity_exhausted"), "locked": lambda: during("lock_contention")}
    source = Playback(recorded[state]() if state in recorded else request.getfixturevalue(state))
    audit(visit(serve(source), None), axe, path)


def test_a_silenced_incident_with_a_knee_is_accessible_and_in_the_readers_time_zone(serve, visit, axe):
    source = Playback(replay_of([*saturated.course(), saturated.silenced()]))
    page = visit(serve(source), None, timezone_id="Asia/Kolkata")
    for path in ("/queue", "/plan", pages_of(source)[-1], "/"):
        audit(page, axe, path)
    expect(page.locator("#experiments")).to_contain_text("05:38:00. Runs still finish")


def test_the_first_screen_has_the_verdict_before_the_chart_library_has_loaded(serve, visit):
    source = Playback(during("downstream_throttling"))
    cause, held = source.report.findings[0], []
    page = visit(serve(source), None, viewport=WIDE)
    page.route("**/plotly.min.js", lambda route: held.append(route))
    with page.expect_request("**/plotly.min.js"):
        page.goto("/", wait_until="domcontentloaded")
    for text in (cause.summary, cause.evidence[0].text, cause.do[0], cause.avoid[0]):
        expect(page.locator("#verdict").get_by_text(text).first).to_be_in_viewport()
    expect(page.locator("#stage-downstream").get_by_text("Bottleneck")).to_be_in_viewport()
    assert page.evaluate("window.Plotly") is None
    held[0].continue_()
    drawn(page)


def test_the_verdict_needs_no_javascript(serve, visit):
    source = during("capacity_exhausted")
    page = visit(serve(source), java_script_enabled=False)
    expect(page.get_by_role("heading", level=1)).to_have_text(source.latest().snapshot.report.summary)


def test_names_stay_text_in_pages_and_in_plotly(serve, visit):
    page = visit(serve(hostile()), None, viewport=PHONE)
    for path in ("/", "/workflows/w1", "/connections", "/incidents"):
        page.goto(path)
        drawn(page)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("planted, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
        assert page.evaluate(NO_COLUMN_IS_CUT_OFF), path
    page.set_viewport_size(WIDE)
    page.reload()
    page.locator("#plot-timeline .trace").last.locator(".point").nth(5).hover(force=True)
    expect(page.locator("#plot-timeline .hovertext")).to_contain_text(HOSTILE)
    assert not [url for url in page.requested if "planted" in url]


def test_an_incident_is_opened_from_the_timeline_under_a_prefix_and_a_password(serve, visit):
    source = Playback(during("downstream_throttling"))
    site = serve(source, username="ops", password="s3cr3t", path_prefix="/ops/vitals")
    page = visit(site, "/ops/vitals/", http_credentials={"username": "ops", "password": "s3cr3t"})
    with page.expect_response(f"{site.url}/ops/vitals/") as refreshed:
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    assert refreshed.value.ok
    page.get_by_role("link", name="Incidents").click()
    expect(page.locator("#plot-timeline")).to_be_attached()
    drawn(page)
    bar = page.evaluate(
        "document.getElementById('plot-timeline').data.findIndex((it) => /throttling/.test(it.meta?.href))"
    )
    point = page.locator("#plot-timeline .trace").nth(bar).locator(".point").nth(3)
    point.hover(force=True)
    expect(page.locator("#plot-timeline .hovertext")).to_be_visible()
    point.click(force=True)
    expect(page.locator("#past")).to_contain_text("You are looking at the past")
    expect(page.locator("#stage-downstream")).to_contain_text("Bottleneck")
    assert all(url.startswith(f"{site.url}/ops/vitals/") for url in page.requested)


def test_times_are_in_the_viewers_zone(serve, visit):
    page = visit(serve(hostile()), timezone_id="Asia/Kathmandu")
    expect(page.locator("#replay")).to_contain_text("05:45:55")
    expect(page.locator("#plot-depth")).to_contain_text("05:45:30")


def test_the_report_is_copied_by_keyboard_with_a_link_to_the_incident(serve, visit):
    source = Playback(during("capacity_exhausted"))
    site = serve(source)
    page = visit(site, permissions=["clipboard-read"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for _ in range(4):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "copy-report":
            break
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_have_text("Copied")
    text = page.evaluate("navigator.clipboard.readText()")
    assert all(part in text for part in ("**How we know", "**What to do**", "**What not to do**"))
    assert text.splitlines()[-1] == site.url + pages_of(source)[-1]


def test_the_chosen_theme_is_kept(serve, visit):
    page = visit(serve(hostile()), "/setup", color_scheme="light")
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.get_by_role("button", name="Switch between light and dark").click()
    dark = page.evaluate(background)
    page.goto("/workflows")
    assert page.evaluate(background) == dark != light
