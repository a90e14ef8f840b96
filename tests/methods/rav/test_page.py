"""The page in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import settle

pytestmark = pytest.mark.browser


def test_a_lasso_in_one_map_lights_the_same_rows_in_all(page):
    page.goto("/rav")
    settle(page)
    box = page.locator(".st-key-view-maps .nsewdrag").last.bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    for across, down in ((0.5, 0.02), (0.5, 0.98), (0.02, 0.98)):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)
    page.mouse.up()
    expect(page.get_by_text("The selected rows")).to_be_visible()
    page.wait_for_function("""() => {
        const lit = document.querySelector(".st-key-view-maps .js-plotly-plot").data.map(t => `${t.selectedpoints}`);
        return lit.length === 5 && new Set(lit).size === 1 && lit[0].includes(",");
    }""")
    page.get_by_role("button", name="Clear the selection").click()
    expect(page.get_by_text("Rows the views disagree on")).to_be_visible()


def test_an_upload_is_previewed_clustered_and_corrupted(page, wide_table):
    page.goto("/rav")
    page.get_by_text("Upload", exact=True).click()
    page.locator("input[type=file]").set_input_files(wide_table)
    expect(page.get_by_text("90 rows, with labels")).to_be_visible()
    page.get_by_text("More", exact=True).click()
    for name, value in (("Clusters", "3"), ("Epochs", "10"), ("Seeds to score", "1")):
        page.get_by_role("spinbutton", name=name).fill(value)
        page.keyboard.press("Enter")
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("RAV puts 90 rows into 3 clusters")).to_be_visible()
    page.get_by_role("button", name="Corrupt it").click()
    expect(page.get_by_text(re.compile("rows of view a were shuffled"))).to_be_visible()
