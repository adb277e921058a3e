"""What the Failures page and the report do in a browser."""

import pytest
from playwright.sync_api import expect

from n8n_vitals.replay import open_replay
from tests.dashboard.sources import Playback, during, recording_of

pytestmark = pytest.mark.servers


def test_a_second_visit_offers_what_failed_since_the_first(serve, visit):
    path, calm, _ = recording_of("downstream_throttling")
    source = Playback(open_replay(path, calm))
    first = visit(serve(source), "/failures")
    first.wait_for_function("() => localStorage.length > 0")
    expect(first.locator("#last-visit")).to_be_hidden()
    url, second = first.url, first.context.new_page()
    first.close()

    source.replay = during("downstream_throttling")
    second.goto(url)
    second.reload()
    second.get_by_role("link", name="since your last visit").click()
    expect(second.locator("#groups tbody tr").first).to_contain_text("(HTTP 429) New")


def test_the_report_prints_in_black_on_white_without_its_controls(serve, visit):
    page = visit(serve(during("downstream_throttling")), "/report", color_scheme="dark")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.suggested_filename.endswith(".csv")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator("button:visible, nav:visible")).to_have_count(0)
    expect(page.locator("#figures")).to_be_visible()
