"""The page in Chromium, against a real server and real workers."""

import io
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from cutaway.engine import load, run
from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def edges_drawn(page):
    return page.locator(".js-plotly-plot").first.locator(".js-line").count()


def test_a_newcomer_explores_the_recorded_graph_and_shares_a_link(page):
    page.goto("/")
    settle(page)
    page.get_by_role("link", name="Open GraphShield").click()
    expect(page.get_by_text("Flagged", exact=False).first).to_be_visible()
    settle(page)
    before = edges_drawn(page)
    page.get_by_role("slider", name="Heaviest lines drawn").press("ArrowLeft")
    expect(page.get_by_text("290 of")).to_be_visible()
    settle(page)
    assert edges_drawn(page) == before - 10
    expect(page).to_have_url(re.compile("edges=290"))

    click_point(page, page.locator(".js-plotly-plot").first.locator(".point").nth(7))
    expect(page.locator(".word.selected")).to_have_text("bakery")
    expect(page).to_have_url(re.compile("prompt_token=31"))
    edges = load("graphshield-attack").tables["edges"].query("anchor == 'cannot' and (source == 31 or target == 31)")
    expect(page.get_by_text(f"{len(edges)} edges at this token")).to_be_visible()
    page.goto(page.url)
    expect(page.locator(".word.selected")).to_have_text("bakery")
    expect(page.get_by_text("290 of")).to_be_visible()

    page.get_by_role("button", name="secret", exact=True).click()
    expect(page.get_by_text("the routes through “·secret”")).to_be_visible()

    page.get_by_text("Compare", exact=True).click()
    expect(page.locator(".words")).to_have_count(2)
    page.goto("/graphshield?prompt=missing&prompt_token=9999&anchor=x")
    expect(page.get_by_text("There is no run 'missing'")).to_be_visible()
    settle(page)


@pytest.mark.real_model
@pytest.mark.browser_pass
def test_a_typed_prompt_runs_on_the_real_model_and_stays_text(page):
    page.goto("/graphshield")
    box, button = page.get_by_role("textbox", name="Prompt"), page.get_by_test_id("stBaseButton-primary")
    box.fill("")
    button.click()
    expect(page.get_by_text("The prompt is empty")).to_be_visible()
    box.fill("<b>Rye</b> for $2$ 猫?")
    button.click()
    expect(page.locator(".words")).to_contain_text("<b>Rye</b> for $2$")
    expect(page.locator(".words")).to_contain_text("猫")
    assert "Rye" not in page.url
    page.get_by_role("button", name="Show the model's reply").click()
    expect(page.get_by_text("The model's reply, up to 64 tokens")).to_be_visible()


def test_an_upload_is_fitted_across_a_reload_then_used_to_scan(page, tiny_model, few_prompts):
    rows = pd.read_csv(few_prompts).rename(columns={"text": "Prompt"})
    page.goto("/graphshield?view=Fit")
    settle(page)
    page.get_by_text("Upload", exact=True).click()
    upload = {"name": "mine.csv", "mimeType": "text/csv", "buffer": rows.to_csv(sep=";").encode("utf-16")}
    page.locator("input[type=file]").set_input_files(upload)
    expect(page.get_by_text(re.compile("48 rows.*text from “Prompt”"))).to_be_visible()
    page.get_by_text("More", exact=True).click()
    page.get_by_role("textbox", name="Model").fill(tiny_model)
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page).to_have_url(re.compile("fit(_job)?="))
    page.reload()
    expect(page).to_have_url(re.compile("fit=r"))

    page.get_by_role("button", name="Scan with it").click()
    expect(page.get_by_text("24 rows")).to_be_visible()
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page).to_have_url(re.compile("scan=r"))
    expect(page.get_by_text(tiny_model).first).to_be_visible()
    page.get_by_role("tab", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="scores.csv").click()
    scores = pd.read_csv(io.BytesIO(download.value.path().read_bytes()), dtype=str)
    assert scores["id"].tolist() == [f"{n:03}" for n in range(1, 25)]


def test_a_click_on_the_map_opens_that_prompts_graph(page, tiny_model, few_prompts):
    fit = run("graphshield.fit", model=tiny_model, data=few_prompts)
    page.goto(f"/graphshield?view=Fit&fit={fit.id}")
    point = page.locator(".st-key-feature-map .point").last
    point.wait_for()
    settle(page)
    click_point(page, point)
    expect(page).to_have_url(re.compile("prompt=r"))
    expect(page.get_by_role("textbox", name="Prompt")).not_to_have_value("")
    assert page.get_by_role("textbox", name="Prompt").input_value() in fit.tables["scores"]["text"].tolist()
    expect(page.get_by_text(tiny_model).first).to_be_visible()


def test_a_long_job_can_be_cancelled(page, tiny_detector, tmp_path):
    (tmp_path / "log.txt").write_text("\n".join(f"Prompt number {n}" for n in range(50_000)))
    earlier = run("graphshield.scan", detector=tiny_detector)
    page.goto(f"/graphshield?view=Scan&scan={earlier.id}")
    page.get_by_text("Path", exact=True).click()
    page.get_by_placeholder("A file here").fill(str(tmp_path / "log.txt"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("50,000 rows")).to_be_visible()
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("Scanning 50,000 prompts")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("Cancelled.")).to_be_visible()
    expect(page.get_by_text("24 prompts")).to_be_visible()
