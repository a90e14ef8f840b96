"""The page in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from cutaway.engine.methods.dp import Ledger
from tests.support.browser import settle

pytestmark = pytest.mark.browser


def test_each_press_releases_anew_until_the_budget_is_spent(page):
    ledger = Ledger(examples=True)
    spent = ledger.read().epsilon
    ledger.set_budget(spent + 2)
    try:
        page.goto("/dp?view=Release")
        release = page.get_by_role("button", name="Release once")
        for count in (1, 2):
            release.click()
            expect(page.get_by_text(f"which spent ε = {spent + count:.3g}")).to_be_visible()
            expect(page.get_by_text("one private mean of 100 rows of a built-in example")).to_be_visible()
            settle(page)  # a press can be lost while the page is still drawing the last result
        release.click()
        expect(page.get_by_text("Nothing was released")).to_be_visible()
        page.get_by_label("New budget").fill(str(spent + 7))
        page.get_by_role("button", name="Set the budget").click()
        expect(page.get_by_text(f"of a budget of {spent + 7:g}")).to_be_visible()
        page.get_by_role("button", name="Lift the budget").click()
        expect(page.get_by_text("No budget is set")).to_be_visible()
    finally:
        ledger.set_budget(None)


def test_an_upload_serves_two_releases_stays_off_the_disk_and_is_not_replaced_by_the_example(page, home, tmp_path):
    def expect_no_copy():
        page.wait_for_selector('[data-test-script-state="notRunning"]')
        page.wait_for_timeout(1000)
        assert not list(home.rglob("patients.npy"))

    signals = np.random.default_rng(0).normal(size=(321, 30, 3))
    np.save(tmp_path / "patients.npy", signals.mT @ signals / 30)
    (home / "ledger" / "default.json").unlink(missing_ok=True)
    page.goto("/dp?view=Release")
    release = page.get_by_role("button", name="Release once")
    page.get_by_text("Upload", exact=True).first.click()
    page.locator("input[type=file]").set_input_files(tmp_path / "patients.npy")
    expect(page.get_by_text("held in memory for this tab")).to_be_visible()
    expect_no_copy()
    release.click()
    expect(page.get_by_text("1 release so far")).to_be_visible()
    for section in ("Audit", "Release"):  # which empties the upload box
        page.get_by_text(section, exact=True).first.click()
        expect(page.get_by_text("the audit proves" if section == "Audit" else "Using patients.npy")).to_be_visible()
    release.click()
    expect(page.get_by_text("2 releases so far")).to_be_visible()
    expect(release).to_be_enabled()
    expect(page.get_by_text("one private mean of 321 rows, under")).to_be_visible()
    expect_no_copy()
    page.reload()
    expect(page.get_by_text("2 releases so far")).to_be_visible()
    expect(release).to_be_disabled()
