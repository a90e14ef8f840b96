"""Every page in Chromium: no error, empty chart, clipped label or sideways scroll."""

import pytest

from cutaway.app.navigation import page_addresses
from tests.support.page_faults import LAPTOP, PHONE, faults_of, sections_of, serious_violations

pytestmark = pytest.mark.browser


@pytest.mark.browser_pass
def test_every_page_opens_from_the_navigation(page):
    page.goto("/")
    faults = {"home": faults_of(page)}
    for address, (group, title, _) in page_addresses().items():
        if group:
            page.get_by_test_id("stTopNavSection").filter(has_text=group, visible=True).click()
        page.locator(f'a[data-testid^="stTopNav"][href$="/{address}"]').filter(visible=True).click()
        page.wait_for_function("title => document.title === title", arg=title)
        faults[address] = faults_of(page)
    assert {name: found for name, found in faults.items() if found} == {}


def test_the_look_over_notices_a_clipped_label(page):
    page.goto("/scorecard")
    assert faults_of(page) == []
    page.evaluate("document.querySelector('.ytick text').textContent = 'long '.repeat(40)")
    assert faults_of(page)[0].startswith("clipped: long")


@pytest.mark.slow
@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize("address", ["", *page_addresses()])
def test_every_section_fits(page, address, size, theme):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=theme)
    page.goto(f"/{address}")
    assert faults_of(page) == []
    for section in sections_of(page)[1:]:
        section.click()
        assert faults_of(page) == [], section.inner_text()
    assert size == PHONE or not page.locator('[data-testid="stHtml"]:visible').count() or serious_violations(page) == []
