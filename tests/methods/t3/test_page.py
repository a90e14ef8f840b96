"""The page in Chromium, against a real server and real workers."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import settle

pytestmark = pytest.mark.browser


def test_the_threshold_moves_the_verdict_and_a_link_keeps_it(page):
    page.goto("/t3?prompt=lenses-t3")
    expect(page.get_by_text("Passed: usual for")).to_be_visible()
    settle(page)
    page.get_by_role("slider", name="False alarms allowed").press("End")
    expect(page).to_have_url(re.compile("rate=50"))
    page.goto(page.url)
    expect(page.get_by_text("Flagged: unusual for a bakery's help desk")).to_be_visible()
    page.goto("/t3?rate=1")
    expect(page.get_by_text("1% cannot be met")).to_be_visible()
