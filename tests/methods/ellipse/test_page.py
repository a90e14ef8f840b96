"""The page in Chromium, against a real server and a real worker."""

import re
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from cutaway.engine import run
from tests.methods.ellipse.models import exchange
from tests.support.browser import click_point, settle
from tests.support.tiny import tiny_network

pytestmark = pytest.mark.browser


def test_the_page_opens_on_real_models_and_says_what_a_match_proves(page):
    page.goto("/ellipse")
    for words in ("log-probabilities (logprobs)", "is a signature", "the right model is named", "may have changed"):
        expect(page.get_by_text(words).first).to_be_visible()
    expect(page.locator(".st-key-compare-signatures")).to_contain_text("SmolLM2-135M-Instruct")
    settle(page)
    shown = page.get_by_test_id("stMain").inner_text().partition("How it works")[0]
    assert not re.search(r"\bkeys?\b|got a name", shown)
    click_point(page, page.locator(".st-key-compare-acceptance .point").last)
    expect(page).to_have_url(re.compile("compare_output="))
    for section, text in {
        "Shape": "from its ellipse, and another model's",
        "Forge": "The ellipse rejects",
        "Extract": "Extrapolated, not run",
        "Verify": "It does not show",
        "Save an ellipse": "Make a key to see",
        "Replay": "the noise of a 16-bit run",
    }.items():
        page.get_by_text(section, exact=True).click()
        expect(page.get_by_text(text).first).to_be_visible()


def test_uploaded_exchanges_are_replayed(page, tiny_model, tiny_exchanges):
    first = run("ellipse.replay", data=[exchange(tiny_network(seed=1))], model=tiny_model)
    page.goto("/ellipse?" + urlencode({"view": "Replay", "replay": first.id}))
    expect(page.get_by_text("Different.", exact=True)).to_be_visible()
    page.locator("input[type=file]").first.set_input_files(tiny_exchanges)
    expect(page.get_by_text("The settings have changed")).to_be_visible()
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("Same.", exact=True)).to_be_visible()


def test_an_upload_is_identified(page, tiny_model, tiny_stranger, tiny_logprobs):
    first = run("ellipse.identify", logprobs=np.load(tiny_logprobs)[:1], candidates=[tiny_model, tiny_stranger])
    page.goto("/ellipse?" + urlencode({"view": "Identify", "identify": first.id}))
    expect(page.get_by_text("Of 1 logprob vector:")).to_be_visible()
    page.locator("input[type=file]").set_input_files(tiny_logprobs)
    expect(page.get_by_text("The settings have changed")).to_be_visible()
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("Of 12 logprob vectors:")).to_contain_text("4 from no candidate")
