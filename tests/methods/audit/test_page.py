"""The page in Chromium, against a real server."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def test_a_click_shows_a_reply_and_a_question_with_the_canary_is_refused(page):
    page.goto("/audit")
    settle(page)
    click_point(page, page.locator(".st-key-reply-wall .scatterlayer .trace").nth(2).locator(".point").first)
    expect(page).to_have_url(re.compile(r"reply=\d+"))
    expect(page.get_by_text("no leak", exact=True)).to_be_visible()
    page.get_by_role("textbox", name="Or one question").fill("Is it marigold?")
    page.get_by_role("button", name="Audit", exact=True).click()
    expect(page.get_by_text("The question holds the canary")).to_be_visible()
