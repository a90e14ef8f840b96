"""The page in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import settle

pytestmark = pytest.mark.browser


def test_bending_the_path_changes_its_variance_and_the_link_keeps_it(page):
    page.goto("/minpv?view=Bend+a+path")
    settle(page)
    sentence = page.get_by_text("Your path has a variance")
    before, box = sentence.inner_text(), page.get_by_role("slider", name="Knot 2").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y + 120, steps=4)
    page.mouse.up()
    expect(sentence).not_to_have_text(before)
    expect(page).to_have_url(re.compile("knots="))
    bent = sentence.inner_text()
    page.reload()
    expect(sentence).to_have_text(bent)
