"""Every method's page in Chromium: a changed input dims the result, a run brings it back, and Play still plays."""

import pytest
from playwright.sync_api import expect

from cutaway.engine import run
from cutaway.engine.lab import built_in_methods, find_experiment
from tests.support.page_faults import faults_of, wait_until_drawn

pytestmark = pytest.mark.browser
# Each page's first experiment with a seed, but for these.
CHOSEN = {"dp": "explore", "ellipse": "inspect", "glass": "sample", "minpv": "ratio", "spectrum": "tune"}
WITH_PLAY = {"glass", "minpv", "ncpu"}


def with_a_seed(method):
    if method.name in CHOSEN:
        return find_experiment(f"{method.name}.{CHOSEN[method.name]}")
    return next(each for each in method.experiments if "seed" in each.settings.model_fields)


@pytest.mark.parametrize("experiment", map(with_a_seed, built_in_methods().values()), ids=built_in_methods())
def test_a_result_goes_stale_is_run_again_and_plays(page, experiment, tiny):
    name, first = experiment.name.partition(".")[0], run(experiment.name, **tiny)
    page.goto(f"/{name}?open={first.id}")
    wait_until_drawn(page)
    notice, seed = (
        page.get_by_text("The settings have changed"),
        page.get_by_role("spinbutton", name="Seed", exact=True),
    )
    expect(notice).to_have_count(0)
    if not seed.count():
        page.locator('[class*="-more"] summary').first.click()
    seed.first.fill("7")
    seed.first.press("Enter")
    expect(notice).to_be_visible()
    page.mouse.move(0, 0)
    picture = page.get_by_test_id("stColumn").filter(has=page.locator(".js-plotly-plot")).first
    expect(picture).to_have_css("opacity", "0.4")

    page.get_by_test_id("stBaseButton-primary").first.click()
    page.wait_for_url(lambda url: first.id not in url and "_job=" not in url)
    assert faults_of(page) == []
    expect(notice).to_have_count(0)
    expect(picture).to_have_css("opacity", "1")

    plot = page.locator(".js-plotly-plot").filter(has_text="Play").first
    assert plot.count() or name not in WITH_PLAY
    if plot.count():
        plot.evaluate("plot => plot.on('plotly_animatingframe', () => (window.played = (window.played ?? 0) + 1))")
        plot.locator(".updatemenu-button").filter(has_text="Play").first.click()
        page.wait_for_function("window.played > 1")


def test_the_menu_of_a_phone_is_shut_and_shuts_again(page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto("/")
    wait_until_drawn(page)
    menu = page.get_by_test_id("stSidebar")
    expect(menu).not_to_be_in_viewport(ratio=0.1)
    page.get_by_test_id("stExpandSidebarButton").click()
    menu.get_by_role("link", name="GraphShield").click()
    expect(page.get_by_role("textbox", name="Prompt")).to_be_visible()
    expect(menu).not_to_be_in_viewport(ratio=0.1, timeout=10_000)
    page.reload()
    wait_until_drawn(page)
    expect(menu).not_to_be_in_viewport(ratio=0.1, timeout=10_000)
