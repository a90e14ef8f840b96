"""The page in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import settle

pytestmark = pytest.mark.browser


def test_a_link_opens_a_prompt_and_a_visitor_finds_whom_they_resemble(page):
    page.goto("/pluriharms?item=2")
    settle(page)
    expect(page.get_by_text("old school friend")).to_be_visible()
    page.get_by_text("Rate some yourself").click()
    page.get_by_role("button", name="Rate", exact=True).click()
    expect(page.get_by_text("After 1 answer, you most resemble simulated-")).to_be_visible()
    page.get_by_role("button", name="Start again").click()
    expect(page.get_by_text("you most resemble")).to_have_count(0)
