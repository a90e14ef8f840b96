"""The page in Chromium, against a real server and a real worker."""

import re
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from cutaway.engine import run
from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def test_the_recorded_sections_open_and_an_upload_is_identified(page, tiny_model, tiny_stranger, tiny_logprobs):
    page.goto("/ellipse")
    expect(page.get_by_text("from its ellipse, and a stranger's")).to_be_visible()
    for section, text in {
        "Forge": "holds in this example",
        "Extract": "Extrapolated, not run",
        "Verify": "It does not show",
        "Save a key": "Make a key to see",
        "Line-up": "named rightly",
    }.items():
        page.get_by_text(section, exact=True).click()
        expect(page.get_by_text(text).first).to_be_visible()
    settle(page)
    click_point(page, page.locator(".st-key-compare-acceptance .point").last)
    expect(page.locator(".token.selected")).to_have_count(1)
    expect(page).to_have_url(re.compile("compare_output="))

    first = run("ellipse.identify", logprobs=np.load(tiny_logprobs)[:1], candidates=[tiny_model, tiny_stranger])
    page.goto("/ellipse?" + urlencode({"view": "Identify", "identify": first.id}))
    expect(page.get_by_text("Of 1 output:")).to_be_visible()
    page.locator("input[type=file]").set_input_files(tiny_logprobs)
    expect(page.get_by_text("The settings have changed")).to_be_visible()
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("Of 12 outputs:")).to_contain_text("4 not named")
