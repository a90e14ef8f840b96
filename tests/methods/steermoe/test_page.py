"""The page in Chromium, against a real server and real workers."""

import re

import pytest
from playwright.sync_api import expect

from cutaway.engine import load
from cutaway.engine.methods.steermoe import Plan
from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def cell(page, number):
    return page.locator(".st-key-expert-map .scatterlayer .trace").first.locator(".point").nth(number)


def test_a_click_switches_an_expert_and_lights_a_route_on_the_recorded_run(page):
    off = int(load("steermoe-language").metrics["deactivated"])
    page.goto("/steermoe")
    settle(page)
    expect(page.locator(".reply").last).to_contain_text(load("steermoe-replies").tables["replies"]["reply"][1])
    expect(page.locator(".reply").last).to_contain_text("stopped at the reply length")
    expect(page.locator(".st-key-expert-map")).to_contain_text("Fires most on")
    click_point(page, cell(page, 33))
    expect(page.get_by_text(f"The plan has {off + 1} experts off")).to_be_visible()
    expect(page.get_by_text("What expert 1 of layer 1 fires on")).to_be_visible()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save the plan").click()
    assert (1, 1) in Plan.load(saved.value.path()).deactivate
    settle(page)
    click_point(page, page.locator(".st-key-reply-tokens .point").first)
    expect(page.get_by_text(re.compile("Experts of “C"))).to_be_visible()
    page.get_by_role("slider", name="Strength").press("End")
    expect(page.get_by_text("The plan has 48 experts off")).to_be_visible()
    expect(page.get_by_text("The settings have changed")).to_be_visible()


def test_a_users_profile_steers_a_real_job_and_clearing_restores_the_reply(page, tiny_profile):
    page.goto(f"/steermoe?view=Detect&detection={tiny_profile.removeprefix('run:')}")
    page.get_by_role("button", name="Steer with it").click()
    expect(page.get_by_text("to see this profile's replies")).to_be_visible()
    expect(page.locator(".reply")).to_have_count(0)  # the example's are not this profile's
    page.get_by_role("textbox", name="Prompt").fill("<b>Rye</b>?")
    page.get_by_role("button", name="Answer both ways").click()
    expect(page).to_have_url(re.compile("reply=r"))
    expect(page.locator(".st-key-reply-tokens")).to_contain_text("<")
    page.get_by_role("slider", name="Strength").press("End")
    expect(page.locator(".finding").first).to_contain_text("With 8 experts off")
    page.get_by_role("button", name="Clear").first.click()
    expect(page.locator(".finding").first).to_contain_text("With no expert switched, the reply stays the same")
    page.locator(".st-key-view button", has_text="Evaluate").click()
    expect(page.get_by_text("to test this profile's plan")).to_be_visible()
    expect(page.get_by_text("in this example")).to_have_count(0)
