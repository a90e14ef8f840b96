"""The page in Chromium, against a real server and real workers."""

import re

import pytest
from playwright.sync_api import expect

from cutaway.engine import load
from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def draw(page, button, stroke):
    page.get_by_role("button", name=button).click()
    canvas = page.get_by_label("Drawing area")
    canvas.hover()
    box = canvas.bounding_box()
    places = [(box["x"] + x * box["width"], box["y"] + (1 - y) * box["height"]) for x, y in stroke]
    page.mouse.move(*places[0])
    page.mouse.down()
    for place in places[1:]:
        page.mouse.move(*place)
    page.mouse.up()
    page.get_by_role("button", name="Use this drawing").click()


def run_in(page, key):
    expect(page).to_have_url(re.compile(f"{key}=r"))
    return load(re.search(rf"{key}=(r\w+)", page.url)[1])


@pytest.mark.browser_pass
def test_a_drawing_is_sampled_and_a_click_fans_out_its_futures(page):
    page.goto("/glass")
    settle(page)
    expect(page.get_by_text("from t = 0.40 to 0.60")).to_be_visible()
    page.locator(".slider-rail-touch-rect").click(position={"x": 2, "y": 5})
    expect(page.get_by_text("time t = 0", exact=True)).to_be_visible()

    draw(page, "Draw your own points", [(0.1, 0.1), (0.9, 0.9)])
    samples = run_in(page, "paths").arrays["samples"]
    assert abs(samples[:, 0] - samples[:, 1]).mean() < 0.2 < samples[:, 0].std()
    expect(page.get_by_text("drawn-points.csv, exact denoiser")).to_be_visible()
    settle(page)
    click_point(page, page.locator(".st-key-paths .subplot.xy .trace").last.locator(".point").last)
    assert run_in(page, "futures").settings["sampler"] == "glass"
    expect(page.get_by_text("Where one state could go next")).to_be_visible()
    page.get_by_role("radio", name="Second-order SDE").click()
    expect(page.locator(".st-key-paths .annotation").first).to_contain_text("Second-order SDE · error")
    settle(page)
    page.locator(".st-key-paths .updatemenu-button").first.click()  # Play, after a run and two redraws
    expect(page.get_by_text(re.compile(r"^time t = 0\.\d"))).to_be_visible()


@pytest.mark.slow
def test_the_other_sections_follow_the_pointer_and_each_other(page):
    page.goto("/glass?view=Steer")
    settle(page)
    draw(page, "Draw a region to reward", [(0.05, 0.4), (0.25, 0.4), (0.25, 0.6), (0.05, 0.6)])
    assert (run_in(page, "steer").arrays["samples"][:, 0] < -1.4).mean() > 0.9

    page.get_by_role("radio", name="Posterior").click()
    expect(page.get_by_text("Where could the noisy point")).to_be_visible()
    settle(page)
    click_point(page, page.locator(".st-key-posterior .nsewdrag").first)
    assert run_in(page, "posterior").settings["point"] == pytest.approx([0, 0], abs=0.3)

    page.get_by_role("radio", name="Train").click()
    page.get_by_role("button", name="Sample with this network").click()
    assert run_in(page, "paths").settings["model"] == "run:glass-train"
    expect(page.get_by_text("spiral, trained network")).to_be_visible()


@pytest.mark.slow
def test_a_users_pipeline_is_steered(page, tmp_path):
    from tests.methods.glass.tiny_pipelines import build

    build("ddpm")[0].save_pretrained(tmp_path)
    page.goto("/glass?view=Images&images_task=Steer")
    settle(page)
    page.get_by_role("textbox", name="Model").fill(str(tmp_path))
    page.get_by_test_id("stBaseButton-primary").click()
    assert run_in(page, "image_steer").arrays["samples"].shape == (1, 8, 8, 3)
    page.get_by_text("How the model was read").click()
    expect(page.get_by_text("predicts the noise (ε). It works on 3×8×8 pixels")).to_be_visible()
