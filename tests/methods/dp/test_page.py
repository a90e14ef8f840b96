"""The page in Chromium."""

import pytest
from playwright.sync_api import expect

from cutaway.engine.methods.dp import Ledger

pytestmark = pytest.mark.browser


def test_each_press_releases_anew_until_the_budget_is_spent(page):
    spent = Ledger().read().epsilon
    Ledger().set_budget(spent + 2)
    try:
        page.goto("/dp?view=Release")
        release = page.get_by_role("button", name="Release once")
        for count in (1, 2):
            release.click()
            expect(page.get_by_text(f"which spent ε = {spent + count:.3g}")).to_be_visible()
            expect(page.get_by_text("One mean of 100 rows")).to_be_visible()
        release.click()
        expect(page.get_by_text("Nothing was released")).to_be_visible()
        page.get_by_role("button", name="Lift the budget").click()
        expect(page.get_by_text("No budget is set")).to_be_visible()
    finally:
        Ledger().set_budget(None)
