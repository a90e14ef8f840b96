"""The page in Chromium, against a real server and real workers."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.browser import settle

pytestmark = pytest.mark.browser


def test_the_threshold_moves_the_verdict_and_a_link_keeps_it(page):
    page.goto("/t3")
    expect(page.get_by_text("Flagged", exact=False).first).to_be_visible()
    settle(page)
    page.get_by_role("slider", name="False alarms allowed").press("Home")
    expect(page).to_have_url(re.compile("rate=0"))
    page.goto(page.url)
    expect(page.get_by_text("Passed", exact=False).first).to_be_visible()
