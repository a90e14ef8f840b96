"""GLASS Flows: paths, reward against calls, steering, posteriors, error against calls, training, and images."""

from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.state.links import linked_choice
from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import figures, tour
from cutaway.engine.methods.glass.lab.settings import NAMES
from cutaway.pages.glass import images
from cutaway.pages.glass.parts import comparison, drawing, family, point_controls, value_line

_COLUMNS = [1, 3.2]


def render() -> None:
    heading("glass")
    opening = run_to_open()
    has_images = bool(opening and figures.is_images(opening))
    point_panel = partial(Panel, suits=lambda _: not has_images)
    panels = {
        "Paths": point_panel("paths", "glass.sample", "glass-ring"),
        "Reward by calls": point_panel("curve", "glass.curve", "glass-curve"),
        "Steer": point_panel("steer", "glass.steer", "glass-steer"),
        "Posterior": point_panel("posterior", "glass.posterior", "glass-posterior"),
        "Error by calls": point_panel("study", "glass.study", "glass-study"),
        "Train": point_panel("train", "glass.train", "glass-train"),
    }
    shows = {name: None if has_images else panel.experiment.name for name, panel in panels.items()}
    section = sections(shows | {"Images": opening.experiment if opening and has_images else None})
    if section == "Images":
        images.section()
    else:
        draw = {
            "Paths": paths_section,
            "Reward by calls": curve_section,
            "Posterior": posterior_section,
            "Steer": steer_section,
            "Error by calls": study_section,
            "Train": train_section,
        }
        draw[section](panels[section], list(panels.values()))


def _with_form(panel: Panel, panels: list[Panel], first: list[str], label: str) -> tuple[Result, Any, Any]:
    """Draws a section's form. Gives the result on show, the form's column and the picture's."""
    result, (side, main) = panel.result, st.columns(_COLUMNS, gap="medium")
    with side:
        point_controls(panel, panels, first, label)
    return result, side, main


def paths_section(panel: Panel, panels: list[Panel]) -> None:
    result, futures_panel = panel.result, Panel("futures", "glass.futures", "glass-futures")
    side, main = st.columns(_COLUMNS, gap="medium")
    with side:
        switch = st.container()
        point_controls(panel, panels, ["steps", "inner_steps"], "Sample")
    if figures.is_images(result):
        images.show(result, main)
        return
    source = f"run:{result.id}"
    is_current = futures_panel.result.settings["run"] == source
    futures = futures_panel.result if is_current and st.session_state.get("futures.cleared") != source else None

    def clicked(points: list[Any]) -> None:
        if points:
            sampler, path, step = points[0]
            same = {} if is_current else {name: result.settings[name] for name in ("rho", "ddpm_rho", "inner_steps")}
            st.session_state["futures.cleared"] = None
            futures_panel.start(run=source, sampler=sampler, path=path, step=step, **same)

    with switch:
        drawn = [name for name in figures.SAMPLERS if f"paths_{name}" in result.arrays]
        own = result.settings["sampler"]
        shown = linked_choice(st.pills, "Sampler on show", drawn, own, name="sampler", format_func=NAMES.get)
    has_futures, is_clicked = result.details["space"] == "points", not futures_panel.result.recorded
    with main:
        finding(result)
        figure = kept(Result.figure, result, futures=futures if is_clicked else None, sampler=shown)
        chart(figure, "paths", clicked if has_futures else None)
        reading(result)
        if has_futures:
            say("**Click a dot on the bold path** to see, in pink, where that state could go next.", "reading")
        futures_panel.status()
        origin(result)
    if futures:
        _futures(futures_panel, futures)
    comparison(result)
    footer(result)


def _futures(futures_panel: Panel, result: Result) -> None:
    st.markdown("##### Where one state could go next")
    finding(result)
    side, main, clock = st.columns([0.9, 3, 1.2], gap="medium")
    values, key = futures_panel.values, f"futures.{result.settings['run']}"

    def change(name: str) -> None:
        futures_panel.start(**{name: st.session_state[f"{key}.{name}"]})

    def control(name: str) -> dict[str, Any]:
        return {"value": values[name], "key": f"{key}.{name}", "on_change": change, "args": [name]}

    with side:
        st.slider("Noise kept (ρ)", -1.0, 1.0, step=0.05, disabled=values["ddpm_rho"], **control("rho"))
        st.toggle("Use DDPM's ρ", **control("ddpm_rho"))
        st.slider("Model calls in the jump (M)", 1, max(32, values["inner_steps"]), **control("inner_steps"))
        cleared = {"futures.cleared": result.settings["run"]}
        st.button("Clear", on_click=st.session_state.update, args=[cleared], type="tertiary", icon=":material/close:")
    with main:
        chart(kept(figures.futures, result), "futures")
        reading(result)
    with clock:
        chart(kept(figures.inner_clock, result), "inner-clock")
        st.caption(
            "The old state and the unfinished new one are two noisy copies of one sample. Merged, they are less "
            "noisy than either, so the model is called as if at a later time."
        )


def curve_section(panel: Panel, panels: list[Panel]) -> None:
    result, _, main = _with_form(panel, panels, ["budgets", "beta"], "Measure")
    if figures.is_images(result):
        images.show(result, main)
        return
    with main:
        finding(result)
        chart(kept(Result.figure, result), "reward-by-calls")
        reading(result)
        origin(result)
    st.markdown("##### How each method spent its calls")
    comparison(result)
    footer(result)


def posterior_section(panel: Panel, panels: list[Panel]) -> None:
    result, _, main = _with_form(panel, panels, ["time", "inner_steps"], "Sample")
    if figures.is_images(result):
        images.show(result, main)
        return

    def clicked(points: list[Any]) -> None:
        if points:  # a place in the picture belongs to the run on show, whatever the form holds now
            panel.start(**{name: result.settings[name] for name in ("data", "columns", "model")}, point=points[0])

    with main:
        finding(result)
        chart(result.figure(), "posterior", clicked)
        reading(result)
        if "exact" in result.arrays:
            say("**Click anywhere** to move the noisy point.", "reading")
        comparison(result)
        value_line(result)
        origin(result)
    footer(result)


def steer_section(panel: Panel, panels: list[Panel]) -> None:
    result, side, main = _with_form(panel, panels, ["particles", "steps"], "Steer")
    if figures.is_images(result):
        images.show(result, main)
        return

    def outlined(region: str) -> None:
        same = {name: result.settings[name] for name in ("data", "columns", "model")}
        panel.start(keep=True, reward="region", region=region, **same)

    if "density" in result.arrays:
        with side:
            drawing("Draw a region to reward", "region", outlined, result)
    with main:
        finding(result)
        chart(result.figure(), "steered")
        reading(result)
        comparison(result)
        st.caption(
            "Diversity is the typical gap between two final particles of a search, and ancestors counts the starting "
            "noises that they descend from. Reward guidance follows the reward's gradient, at a backward pass a call."
        )
        is_the_papers = result.settings["order"] == 1 and not result.settings.get("best_split")
        if is_the_papers and result.settings["sampler"] == "glass" and "gain_low" in result.metrics:
            claim_line(result)
        origin(result)
    family(result)
    footer(result)


def study_section(panel: Panel, panels: list[Panel]) -> None:
    result, _, main = _with_form(panel, panels, ["inner_steps", "time"], "Measure")
    with main:
        tasks = figures.TASKS
        options: dict[str, Any] = {"key": "task", "bind": "query-params", "label_visibility": "collapsed"}
        task = st.pills(
            "Task", list(tasks), default="posterior", required=True, format_func=tasks.__getitem__, **options
        )
        task = task or "posterior"
        say(tour.study_finding(result, task))
        chart(result.figure(task=task), "error-by-calls")
        say(tour.study_reading(result, task), "reading")
        origin(result)
    footer(result)


def train_section(panel: Panel, panels: list[Panel]) -> None:
    result, _, main = _with_form(panel, panels, ["training_steps"], "Train")
    others = [other for other in panels if other is not panel]

    def use() -> None:
        for other in others:
            other.fill(model=f"run:{result.id}", data=result.settings["data"], columns=result.settings["columns"])
        others[0].start(keep=True)
        st.session_state["view"] = "Paths"

    with main:
        finding(result)
        picture, curves = st.columns([1.2, 1])
        with picture:
            chart(result.figure(), "training")
        with curves:
            chart(figures.training_curve(result, "loss"), "loss")
            chart(figures.training_curve(result, "snapshots"), "training-error")
        reading(result)
        st.button("Sample with this network", on_click=use, help="It becomes the model of every 2-D section.")
        origin(result)
    footer(result)
