"""The page in Chromium, against a real server and real workers."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def test_a_word_is_selected_and_an_edit_is_explained_as_text(page):
    page.goto("/ensembleshap")
    settle(page)
    click_point(page, page.locator(".st-key-coloured-words .point").nth(1))
    expect(page.get_by_text("Copies with and without “warm”")).to_be_visible()
    expect(page).to_have_url(re.compile("word=1"))

    page.get_by_text("Tamper", exact=True).click()
    expect(page.get_by_text("flipped the verdict")).to_be_visible()
    page.get_by_role("textbox", name="Text").last.fill("The <b>scones</b> were stale and dry, and the waiter was rude.")
    page.get_by_role("button", name="Explain the edit").click()
    expect(page.get_by_text("left the verdict as it was")).to_be_visible()
    expect(page.locator(".st-key-edited-words")).to_contain_text("<b>scones</b>")
    assert "scones" not in page.url
