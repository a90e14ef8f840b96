"""The page in Chromium, against a real server and real workers."""

import re

import pytest
from playwright.sync_api import expect

from cutaway.engine import load
from tests.support.browser import click_point, settle

pytestmark = pytest.mark.browser


def cell(page, number):
    return page.locator(".st-key-expert-map .scatterlayer .trace").first.locator(".point").nth(number)


def test_a_click_switches_an_expert_and_lights_a_route_on_the_recorded_run(page):
    off = int(load("steermoe-language").metrics["deactivated"])
    page.goto("/steermoe")
    settle(page)
    expect(page.locator(".reply").last).to_have_text(load("steermoe-replies").tables["replies"]["reply"][1])
    click_point(page, cell(page, 33))
    expect(page.get_by_role("slider", name="Experts off")).to_have_value(str(off + 1))
    expect(page.get_by_text("expert 1:1 favours")).to_be_visible()
    settle(page)
    click_point(page, page.locator(".st-key-reply-tokens .point").first)
    expect(page.get_by_text(re.compile("Route of “C"))).to_be_visible()


def test_a_users_profile_steers_a_real_job_and_clearing_restores_the_reply(page, tiny_profile):
    page.goto(f"/steermoe?view=Detect&detection={tiny_profile.removeprefix('run:')}")
    page.get_by_role("button", name="Steer with it").click()
    page.get_by_role("textbox", name="Prompt").fill("<b>Rye</b>?")
    page.get_by_role("button", name="Answer both ways").click()
    expect(page).to_have_url(re.compile("reply=r"))
    expect(page.locator(".st-key-reply-tokens")).to_contain_text("<")
    page.get_by_role("button", name="Clear").first.click()
    expect(page.get_by_text("0 on, 0 off, the same reply")).to_be_visible()
