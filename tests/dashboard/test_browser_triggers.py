"""The Triggers page, the navigation and the path of a job in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.sources import Playback, replay_of
from tests.dashboard.test_browser_pages import PHONE, audit
from tests.dashboard.trigger_states import MIXED, POLLS_FAIL, state, tick_of
from tests.runtime.builders import T0, finding
from tests.runtime.everything import everything

pytestmark = pytest.mark.servers

OVERFLOWING = """(selector) => [...document.querySelectorAll(selector)]
    .filter((it) => it.scrollHeight > it.clientHeight + 3 || it.scrollWidth > it.clientWidth + 1)
    .map((it) => it.innerText)"""


def test_the_page_is_accessible_fits_a_phone_and_is_searched_while_typing(serve, visit, axe):
    states = (*MIXED, state("long", name="W" * 128, node="N" * 100, health="unjudged"))
    ticks = [tick_of(states, T0 + 5 * n, (POLLS_FAIL,)) for n in range(2)]
    page = visit(serve(Playback(replay_of(ticks))), None)
    for path in (f"/triggers?at={T0}", "/triggers"):
        audit(page, axe, path)
        assert page.evaluate(OVERFLOWING, "#rows .scroll") == []
        assert page.locator("#rows tbody th").first.bounding_box()["width"] > PHONE["width"] / 3

    page.goto("/triggers")
    page.get_by_role("link", name="Failing 2").click()
    page.get_by_role("searchbox").fill("news")
    expect(page.locator("#matches")).to_have_text("1 of 8 triggers")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_the_other_pages_are_in_a_menu_that_keeps_the_chosen_time(serve, visit):
    page = visit(serve(replay_of([tick_of(MIXED)])), f"/triggers?at={T0}", viewport=PHONE)
    storage = page.get_by_role("link", name="Storage")
    for close in (lambda: page.keyboard.press("Escape"), page.locator("#method").click):
        page.locator("#more summary").click()
        expect(storage).to_be_in_viewport(ratio=1)
        close()
        expect(storage).to_be_hidden()
    page.locator("#more summary").press("Enter")
    storage.click()
    expect(page.locator("#past")).to_be_visible()
    expect(page.locator("#more .is-current")).to_be_visible()


def test_no_text_overlaps_in_the_path_of_a_job_at_any_width(serve, visit):
    flows = everything().snapshot.report.flows
    one = tick_of(MIXED, findings=(POLLS_FAIL, finding("memory_at_risk")), flows=flows)
    page = visit(serve(replay_of([one])))
    for width in (360, 901, 1000, 1100, 1360):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(OVERFLOWING, ".stage > .small") == [], width
