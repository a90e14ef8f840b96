"""Links, the history, SQL and pictures, in the app."""

import json
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from cutaway.engine import context, experiments, load, run, runs
from cutaway.engine.lab import RECORDED_SWEEP, Limits, as_drawn, report
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.store.history import find_runs
from cutaway.engine.lab.store.runs import remember_key
from cutaway.engine.plots import answers
from tests.support.browser import settle


def show(name):
    from importlib import import_module

    from cutaway.app.state.opening import read_address

    read_address()
    import_module(f"cutaway.pages.{name}").render()


@pytest.fixture
def visit(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # AppTest replaces it

    def opened(name, parameters):
        app = AppTest.from_function(show, args=(name,), default_timeout=120)
        app.query_params.update(parameters)
        assert not app.run().exception
        return app

    return opened


def address(app):
    return {name: value if isinstance(value, str) else value[0] for name, value in app.query_params.items()}


def draft(app, panel):
    return app.session_state[f"panel.{panel}"].draft


RECORDED = [
    entry
    for entry in find_runs(shelf="recorded")
    if not (find_experiment(entry.run.experiment).temporary or re.fullmatch(r"claim-.*-[1-9]", entry.run.id))
]


@pytest.mark.parametrize("entry", sorted(RECORDED, key=lambda entry: entry.run.id), ids=lambda entry: entry.run.id)
@pytest.mark.slow
def test_any_run_opens_on_its_page(entry, visit, empty_home):
    copy = shutil.copytree(load(entry.run.id).folder, empty_home / "runs" / "rcopy")
    (copy / "run.json").write_text(json.dumps(json.loads((copy / "run.json").read_text()) | {"recorded": False}))
    app = visit(entry.run.experiment.partition(".")[0], {"open": "rcopy"})
    assert not app.error and any(caption.value.startswith("Run rcopy") for caption in app.caption)
    assert "rcopy" in address(app).values() and "open" not in address(app)


def test_a_link_holds_settings_and_never_text(visit):
    app = visit("graphshield", {"view": "Fit"})
    next(each for each in app.number_input if each.key.endswith(".target_fpr")).set_value(0.2).run()
    app.session_state["view"] = "Trace"
    app.run().text_area[0].set_value("my secret").run()
    link = address(app)
    assert link["fit.target_fpr"] == "0.2" and "secret" not in str(link)
    assert draft(visit("graphshield", link), "graphshield.fit.fit")["target_fpr"] == 0.2


def test_a_stale_link_offers_its_run_and_a_mangled_one_says_what_it_dropped(visit):
    app = visit("rav", {"run": "rgone", "run.clusters": "4", "run.data": "tumours", "rows": "%%", "epoch": "-1"})
    assert "no run" in app.error[0].value and "Run it here" in [button.label for button in app.button]
    assert [draft(app, "rav.cluster.run")[name] for name in ("clusters", "data")] == [4, "tumours"]
    crafted = {"run.clusters": "-4", "run.data": "/etc/hostname", "run.seed": "[[[", "run.nothing": "1"}
    app = visit("rav", crafted)
    assert "clusters\\, data\\, seed\\, nothing" in app.info[0].value and not crafted.keys() & address(app).keys()


def test_a_lasso_comes_back_from_its_link(visit):
    app = visit("rav", {})
    app.session_state["rav.rows.rav-digits"] = [900, 0, 17]
    assert visit("rav", address(app.run())).session_state["rav.rows.rav-digits"] == [0, 17, 900]


@pytest.mark.parametrize("example", range(4))
def test_the_sql_examples_answer(example, visit):
    from cutaway.pages.sql import EXAMPLES

    run("glass.sample", samples=50, steps=2)
    app = visit("sql", {"example": list(EXAMPLES)[example]})
    assert not app.error and len(app.dataframe[0].value) > 0


def test_bars_with_one_label_are_not_added_up():
    bars = answers.draw(pd.DataFrame({"name": ["a", "a"], "size": [80, 30]}), "Bars", "name", "size").data[0]
    assert dict(zip(bars.x, bars.y, strict=True)) == {"a": 80, "a (2)": 30}


def test_a_sweeps_link_holds_its_log_axes_and_its_grid_but_no_text(visit):
    plan = {"run.experiment": "audit.sample", "run.grid": '{"seed":[4,5]}', "run.fixed": '{"prompt":"my secret"}'}
    app = visit("sweep", {"run": "rgone", "log": "up"} | plan)
    assert draft(app, "sweep.run")["grid"] == {"seed": [4, 5]} and "secret" not in str(address(app))
    assert app.session_state[f"log.{RECORDED_SWEEP}"] == ["up"] and address(app)["log"] == "up"
    assert b'"type":"log"' in report([load(RECORDED_SWEEP)], log_y=True).rpartition(b"<body>")[2]


def test_the_address_of_a_job_from_before_a_restart_opens_its_run(visit):
    remember_key("r0123456789ab", (made := run("glass.sample", samples=50, steps=2)).id)
    app = visit("glass", {"paths_job": "r0123456789ab"})
    assert address(app)["paths"] == made.id and not app.info


def test_a_demo_offers_only_what_can_finish(visit, monkeypatch):
    monkeypatch.setattr(context, "_limits", Limits())
    monkeypatch.setattr(context, "_identify", lambda: "ann")
    app = visit("scorecard", {})
    assert "MinPV" in app.multiselect[0].options and not app.warning
    assert "Spectrum Tuning" not in app.multiselect[0].options
    app.multiselect[0].set_value([]).run()
    assert f"{load('scorecard').tables['claims']['seconds'].sum() / 60:.0f} minutes" in app.warning[0].value
    app = visit("audit", {"open": "audit-budget"})
    assert "stops a job after 300 s" in app.warning[0].value
    assert any(button.disabled for button in app.button if button.key and button.key.endswith(":start"))


@pytest.mark.browser
def test_a_typed_query_and_ticks_are_found_again(page):
    def go(name):
        page.get_by_test_id("stTopNavSection").filter(has_text="Your runs", visible=True).click()
        page.locator(f'a[data-testid^="stTopNav"][href$="/{name.lower()}"]').filter(visible=True).click()
        page.wait_for_url(f"**/{name.lower()}*")

    for seed in (8101, 8102):
        run("glass.sample", samples=50, steps=2, seed=seed)
    page.goto("/sql")
    page.get_by_role("textbox", name="Query").fill("SELECT 41 + 1 AS mine")
    go("History")
    for number, seed in enumerate(("8101", "8102"), 1):
        page.get_by_role("textbox", name="Search").fill(seed)
        page.keyboard.press("Enter")
        expect(page.get_by_text("1 run,")).to_be_visible()
        page.wait_for_timeout(1000)
        page.get_by_test_id("stDataFrame").first.click(position={"x": 16, "y": 52})
        expect(page.get_by_role("button", name=f"Untick {number} run")).to_be_visible()
    go("SQL")
    expect(page.get_by_role("textbox", name="Query")).to_have_value("SELECT 41 + 1 AS mine")
    go("History")
    expect(page.get_by_text("What differs")).to_be_visible()


@pytest.mark.browser
def test_find_name_rerun_compare_delete_and_undo(page):
    first = run("glass.sample", samples=61, steps=2, seed=4711)
    page.goto("/history")
    page.get_by_role("textbox", name="Search").fill("4711 glass")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 run,")).to_be_visible()
    page.wait_for_timeout(500)
    page.get_by_test_id("stDataFrame").first.click(position={"x": 16, "y": 52})
    page.get_by_role("textbox", name="Name").fill("**Mon** $x$ <b>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="**Mon** $x$ <b>")).to_be_visible()

    settle(page)
    for kind in ("SVG", "PNG"):
        page.locator(".js-plotly-plot").hover()
        with page.expect_download() as saved:
            page.get_by_role("button", name=f"Save as {kind}").click()
        path = Path(saved.value.path())
        assert b"GLASS" in path.read_bytes() if kind == "SVG" else Image.open(path).width > 1000

    page.get_by_role("tab", name="Run again").click()
    page.get_by_role("button", name="Run again").click()
    page.get_by_role("button", name="Compare the two").click()
    expect(page.get_by_text("The settings are the same")).to_be_visible()
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("2 runs moved to the trash")).to_be_visible()
    assert runs("4711 glass").empty
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_text("2 runs,")).to_be_visible()
    assert runs("**mon**")["id"].tolist() == [first.id]


@pytest.mark.parametrize("name", experiments())
@pytest.mark.slow
def test_drawing_a_whole_form_changes_no_setting(name, monkeypatch):
    def form(name):
        import streamlit as st

        from cutaway.app.widgets.form import settings_form
        from cutaway.engine import experiments
        from cutaway.engine.lab.core.references import describe

        experiment = experiments()[name]
        values = describe(dict(experiment.parse({})))
        st.session_state["entered"] = settings_form(experiment, "form.0", values, list(values))

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    app = AppTest.from_function(form, args=(name,), default_timeout=60).run()
    assert not app.exception
    assert experiments()[name].parse(app.session_state["entered"]) == experiments()[name].parse({})


def test_a_tuned_model_is_offered_wherever_a_model_is_asked_for(visit, empty_home):
    shutil.copytree(load("slhf-train").folder, empty_home / "runs" / "rtuned")
    app = visit("slhf", {"view": "Train"})
    next(each for each in app.selectbox if each.label == "Tuned models").set_value("run:rtuned").run()
    assert not app.exception and draft(app, "slhf.train.train")["model"] == "run:rtuned"


def test_choosing_ones_own_data_resets_the_examples_settings(visit):
    for page, view, panel, name in (
        ("ensembleshap", "Train", "ensembleshap.fit.fit", "trigger"),
        ("spectrum", "Measure", "spectrum.evaluate.measure", "description"),
    ):
        app = visit(page, {"view": view})
        assert draft(app, panel)[name] and not any("result on show" in each.value for each in app.markdown)
        app.session_state[f"{panel}.0.data.source"] = "Upload"
        assert draft(app.run(), panel)[name] is None
        assert any("is the example's" in each.value for each in app.markdown)


@pytest.mark.browser
def test_a_stale_result_is_dimmed_and_play_works_after_a_redraw(page):
    page.goto("/glass")
    settle(page)
    column = page.get_by_test_id("stColumn").filter(has=page.locator(".js-plotly-plot")).first
    page.get_by_role("spinbutton").first.fill("3")
    page.keyboard.press("Enter")
    expect(column).to_have_css("opacity", "0.4")
    page.get_by_role("button", name="Sample", exact=True).click()
    expect(page.get_by_text("Recorded run")).to_have_count(0)
    expect(column).to_have_css("opacity", "1")
    settle(page)
    places = "() => JSON.stringify(document.querySelector('.js-plotly-plot')._fullData.map(each => [...each.x ?? []]))"
    before = page.evaluate(places)
    page.locator(".updatemenu-button").first.click()
    page.wait_for_function(f"before => ({places})() !== before", arg=before, timeout=20_000)


@pytest.mark.browser
def test_a_change_of_view_updates_the_chart_and_does_not_make_a_new_one(page):
    page.goto("/graphshield")
    settle(page)
    canvas = page.locator(".js-plotly-plot .main-svg").first.element_handle()
    page.get_by_text("Likeness to the anchor", exact=True).click()
    expect(page.locator(".js-plotly-plot").first.locator(".colorbar")).to_have_count(1)
    assert canvas.evaluate("each => each.isConnected")


@pytest.mark.parametrize("name", ["glass-ring", "rav-digits", "steermoe-language", "ellipse-inspect", "scorecard"])
def test_a_chart_is_sent_as_plotly_itself_would_write_it(name):
    figure = load(name).figure()
    assert json.loads(as_drawn(figure).json) == json.loads(figure.to_json())
