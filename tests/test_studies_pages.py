"""The sweep's and the scorecard's pages in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def test_a_sweep_runs_from_its_page_and_a_dot_opens_its_run(page):
    page.goto("/sweep")
    settle(page)
    expect(page.get_by_text("The settings have changed")).to_have_count(0)
    for name, values in (("inner steps", "4"), ("seed", "0..2000")):
        page.get_by_role("textbox", name=f"Values of {name}").fill(values)
        page.keyboard.press("Enter")
    expect(page.get_by_text("A grid takes 1 to 2,000 points")).to_be_visible()
    page.get_by_role("textbox", name="Values of seed").fill("7")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Run 1 point").click()
    expect(page.get_by_text("glass.posterior at 1 point.")).to_be_visible()
    settle(page)
    click_point(page, page.locator(".scatterlayer .point").last)
    page.wait_for_url("**/history?**")


def test_a_scorecards_row_opens_its_runs(page):
    page.goto("/scorecard?claim=dp")
    page.get_by_role("button", name="Open its runs").first.click()
    page.wait_for_url("**/history?**claim-dp-0**")
    settle(page)
