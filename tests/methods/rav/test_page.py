"""The page in Chromium."""

import re

import pandas as pd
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


def test_a_card_lights_its_cluster_and_its_name_goes_into_the_download(page):
    page.goto("/rav")
    settle(page)
    page.get_by_role("textbox", name="Name of cluster 3").fill("=loops")
    page.keyboard.press("Enter")
    expect(page.locator(".st-key-view-maps .annotation", has_text="=loops")).to_be_visible()
    page.get_by_role("button", name=re.compile("Cluster 3")).click()
    expect(page.get_by_text("The selected rows")).to_be_visible()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Rows with their clusters").click()
    table = pd.read_csv(saved.value.path())
    named = table["cluster_name"].notna()
    assert named.equals(table["cluster"] == 3) and set(table["cluster_name"][named]) == {"'=loops"}
    lit = "count => document.querySelector('.js-plotly-plot').data.every(map => map.selectedpoints?.length === count)"
    page.wait_for_function(lit, arg=int(named.sum()))


def test_an_upload_is_previewed_clustered_and_corrupted(page, wide_table):
    page.goto("/rav")
    page.get_by_text("Upload", exact=True).click()
    page.locator("input[type=file]").set_input_files(wide_table)
    expect(page.get_by_text("90 rows, with labels")).to_be_visible()
    page.get_by_text("More", exact=True).click()
    expect(page.get_by_role("spinbutton", name="Clusters")).to_have_value("")  # the example had 10, and 5 seeds
    expect(page.get_by_role("spinbutton", name="Seeds to score")).to_have_value("1")
    for name, value in (("Clusters", "3"), ("Epochs", "10")):
        page.get_by_role("spinbutton", name=name).fill(value)
        page.keyboard.press("Enter")
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("RAV puts 90 rows into 3 clusters")).to_be_visible()
    page.get_by_role("button", name="Shuffle it").click()
    expect(page.get_by_text(re.compile("rows of view a were shuffled"))).to_be_visible()


def test_a_removed_upload_is_no_longer_read(page, wide_table):
    page.goto("/rav")
    page.get_by_text("Upload", exact=True).click()
    page.locator("input[type=file]").set_input_files(wide_table)
    expect(page.get_by_text("90 rows, with labels")).to_be_visible()
    page.get_by_role("button", name=re.compile("^Remove")).click()
    expect(page.get_by_text("90 rows, with labels")).to_be_hidden()
    expect(page.get_by_test_id("stBaseButton-primary")).to_be_disabled()
