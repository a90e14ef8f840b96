"""The page in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def test_a_click_shows_a_row_and_an_upload_is_previewed(page, positives_table):
    page.goto("/ncpu")
    settle(page)
    click_point(page, page.locator(".st-key-embedding .scatterlayer .trace").first.locator(".point").nth(40))
    expect(page).to_have_url(re.compile(r"row=\d+"))
    expect(page.get_by_text(f"Row {int(page.url.rpartition('row=')[2]) + 1:,}", exact=True)).to_be_visible()
    page.get_by_text("Upload", exact=True).click()
    page.locator("input[type=file]").set_input_files(positives_table)
    expect(page.get_by_text("20 known positives and 130 unlabelled rows")).to_be_visible()
