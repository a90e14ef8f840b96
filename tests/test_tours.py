"""Tours, captions and the glossary: as data, and on the page."""

import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from cutaway.engine import load
from cutaway.engine.lab.core.glossary import as_html
from cutaway.engine.lab.core.overview import overview
from cutaway.engine.lab.core.registry import built_in_methods
from cutaway.engine.lab.core.tour import caption_of, said, tour_of
from cutaway.engine.lab.export.html import as_drawn
from cutaway.engine.text import quoted, verbatim
from tests.support.page_faults import LAPTOP, PHONE, faults_of, serious_violations

METHODS = pytest.mark.parametrize("method", built_in_methods().values(), ids=built_in_methods())


@METHODS
def test_a_tour_has_its_steps_and_every_experiment_its_caption(method):
    tour = tour_of(method)
    assert len(tour.steps) in (range(5, 9) if method in overview().flagships else [3])
    assert set(tour.captions) == {each.name for each in method.experiments}
    assert len(tour.examples) >= 2 or method not in overview().flagships
    for recording in method.recordings:
        finding, reading = caption_of(load(recording.id))
        assert finding.count("**") % 2 == 0 and not re.search(r"\bnan\b|\bNone\b|-0%", finding)
        assert finding and reading.endswith(".")


@pytest.mark.slow
@METHODS
def test_every_step_changes_the_picture(method):
    steps = tour_of(method).steps
    assert len({as_drawn(step.draw(load(step.run))) for step in steps}) == len(steps)
    assert all(said(step.words, load(step.run)) for step in steps)
    assert all(step.reading for step in steps if step.figure)


def test_a_term_is_explained_once_and_never_in_a_quotation():
    marked = as_html(f"{quoted('a logit')} Two **logits**, one logit, and a logitech.", {"logit": "A <raw> score."})
    explained = '<dfn tabindex="0" data-meaning="A &lt;raw&gt; score.">logits</dfn>'
    assert marked == f"“a logit” Two <b>{explained}</b>, one logit, and a logitech."


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.text("*\\“”<>&\"' nat"))
def test_a_users_text_comes_out_as_it_went_in(text):
    marked = as_html(f"**{verbatim(text)}**{quoted(text)}", {"nat": "A unit."})
    bold, rest = re.fullmatch(r"<b>(.*)</b>([^<]*)", marked).groups()
    assert (unescape(re.sub(r"</?dfn[^>]*>", "", bold)), unescape(rest)) == (text, f"“{text}”")


@pytest.mark.browser
def test_a_tour_goes_on_and_back_has_a_link_and_can_be_left(page):
    page.goto("/")
    page.get_by_role("link", name="Take the tour").first.click()
    expect(page.get_by_text("Step 1 of")).to_be_visible()
    page.get_by_role("button", name="Next").press("Enter")
    expect(page).to_have_url(re.compile("graphshield.*tour=2"))
    page.reload()
    expect(page.get_by_text("Follow one word")).to_be_visible()
    page.get_by_role("button", name="Back").click()
    expect(page.get_by_text("Step 1 of")).to_be_visible()
    page.get_by_role("button", name="Leave the tour").click()
    expect(page.get_by_role("textbox", name="Prompt")).to_be_visible()
    assert "tour=" not in page.url
    page.goto("/graphshield?tour=99")
    page.get_by_role("button", name="Try your own").click()
    expect(page.get_by_role("textbox", name="Prompt")).to_be_visible()


@pytest.mark.browser
@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
@METHODS
def test_every_step_fits(page, method, size):
    page.set_viewport_size(size)
    page.goto(f"/{method.name}?tour=1")
    for number in range(1, len(tour_of(method).steps) + 1):
        if number > 1:
            page.get_by_role("button", name="Next").click()
        expect(page.get_by_text(f"Step {number} of")).to_be_visible()
        assert faults_of(page) == [], number
    assert serious_violations(page) == []
