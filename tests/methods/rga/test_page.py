"""The page in Chromium, against a real server and a real worker."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import settle

pytestmark = pytest.mark.browser


def test_the_slider_moves_the_matrices_and_each_model_answers_a_sentence(page, tiny_repair):
    page.goto(f"/rga?repair={tiny_repair.removeprefix('run:')}")
    settle(page)
    page.get_by_role("slider", name="Confusion matrices at step").press("ArrowLeft")
    expect(page).to_have_url(re.compile("step="))
    page.get_by_role("textbox", name="Sentence").fill("<b>cold</b>")
    page.get_by_role("button", name="Ask each model").click()
    expect(page.get_by_text("With the trigger: teapot <b>cold</b>")).to_be_visible()
    assert "cold" not in page.url
