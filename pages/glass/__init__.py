"""GLASS Flows: paths and futures, posteriors, steering, error against calls, training, and images."""

from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, heading, origin, sections
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import figures
from cutaway.pages.glass import images
from cutaway.pages.glass.parts import (
    comparison,
    drawing,
    error_finding,
    family,
    point_controls,
    steering_finding,
    study_finding,
    value_finding,
)

_COLUMNS = [1, 3.2]
_TASK_NOTES = {
    "posterior": "Clean samples, given one noisy point.",
    "transition": "From one noisy point halfway to the data, with DDPM's ρ so that all aim at one law.",
    "sample": "From noise to data, in K transitions.",
    "value": "log E[exp reward] at 20 noisy states, estimated from posterior draws.",
}


def render() -> None:
    heading("glass")
    opening = run_to_open()
    has_images = bool(opening and figures.is_images(opening))
    point_panel = partial(Panel, suits=lambda _: not has_images)
    panels = {
        "Paths": point_panel("paths", "glass.sample", "glass-ring"),
        "Posterior": point_panel("posterior", "glass.posterior", "glass-posterior"),
        "Steer": point_panel("steer", "glass.steer", "glass-steer"),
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
            "Posterior": posterior_section,
            "Steer": steer_section,
            "Error by calls": study_section,
            "Train": train_section,
        }
        draw[section](panels[section], list(panels.values()))


def paths_section(panel: Panel, panels: list[Panel]) -> None:
    result, futures_panel = panel.result, Panel("futures", "glass.futures", "glass-futures")
    side, main = st.columns(_COLUMNS, gap="medium")
    with side:
        point_controls(panel, panels, ["steps", "inner_steps", "rho"], "Sample")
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

    with main:
        st.markdown(error_finding(result, "samples"))
        chart(kept(Result.figure, result, futures=futures), "paths", clicked)
        st.caption(
            "From the same noise to the data (green). **Click a knot on a path** to fan out its futures (pink). "
            "GLASS has states only at its knots; between them its dots are drawn on straight lines."
        )
        futures_panel.status()
        origin(result)
    if futures:
        _futures(futures_panel, futures)
    comparison(result)
    st.caption("Error is the sliced Wasserstein distance from the exact law, in the model's units.")
    footer(result)


def _futures(futures_panel: Panel, result: Result) -> None:
    start, end = result.details["times"]
    st.markdown(f"##### The futures of one state, from t = {start:.2f} to {end:.2f}")
    side, main, clock = st.columns([0.9, 3, 1.2], gap="medium")
    values, key = futures_panel.values, f"futures.{result.settings['run']}"

    def change(name: str) -> None:
        futures_panel.start(**{name: st.session_state[f"{key}.{name}"]})

    def control(name: str) -> dict[str, Any]:
        return {"value": values[name], "key": f"{key}.{name}", "on_change": change, "args": [name]}

    with side:
        st.slider("Noise kept (ρ)", -1.0, 1.0, step=0.05, disabled=values["ddpm_rho"], **control("rho"))
        st.toggle("Use DDPM's ρ", **control("ddpm_rho"))
        st.slider("Inner calls (M)", 1, max(32, values["inner_steps"]), **control("inner_steps"))
        cleared = {"futures.cleared": result.settings["run"]}
        st.button("Clear", on_click=st.session_state.update, args=[cleared], type="tertiary", icon=":material/close:")
    with main:
        chart(kept(figures.futures, result), "futures")
        st.caption(
            f"Dashed: 50% and 90% of the exact transition, DDPM's for the SDE and ρ = {result.metrics['rho']:.2f} for "
            f"GLASS. Blue: the inner flow, from fresh noise (open) to a future. Exact draws err by "
            f"{result.metrics['floor']:.3f}."
        )
    with clock:
        chart(kept(figures.inner_clock, result), "inner-clock")
        st.caption("Two noisy views act as one cleaner one, so the model is asked at a later time, t*.")


def posterior_section(panel: Panel, panels: list[Panel]) -> None:
    result = panel.result
    side, main = st.columns(_COLUMNS, gap="medium")
    with side:
        point_controls(panel, panels, ["time", "inner_steps"], "Sample")
    if figures.is_images(result):
        images.show(result, main)
        return

    def clicked(points: list[Any]) -> None:
        if points:  # a place in the picture belongs to the run on show, whatever the form holds now
            panel.start(**{name: result.settings[name] for name in ("data", "columns", "model")}, point=points[0])

    with main:
        st.markdown(error_finding(result, "draws"))
        chart(result.figure(), "posterior", clicked)
        st.caption(
            "Where could the noisy point (×) have come from? Dashed: 50% and 90% of the exact posterior. "
            "The diamond is its mean, all that one model call gives. **Click anywhere** to move the point."
        )
        comparison(result)
        st.caption(value_finding(result))
        origin(result)
    footer(result)


def steer_section(panel: Panel, panels: list[Panel]) -> None:
    result = panel.result
    side, main = st.columns(_COLUMNS, gap="medium")
    with side:
        point_controls(panel, panels, ["particles", "steps"], "Steer")
    if figures.is_images(result):
        images.show(result, main)
        return

    def outlined(region: str) -> None:
        same = {name: result.settings[name] for name in ("data", "columns", "model")}
        panel.start(keep=True, reward="region", region=region, **same)

    with side:
        drawing("Draw a region to reward", "region", outlined, result)
    with main:
        st.markdown(steering_finding(result))
        chart(result.figure(), "steered")
        st.caption("Each dot is the best particle of one search. Reward peaks at the cross, or inside the outline.")
        comparison(result)
        st.caption(
            "Diversity is the typical gap between two final particles of a search, and ancestors are the noises that "
            "they descend from. Reward guidance also needs a backward pass for each call."
        )
        if result.settings["order"] == 1 and result.settings["sampler"] == "glass" and "gain_low" in result.metrics:
            claim_line([result])
        origin(result)
    family(result)
    footer(result)


def study_section(panel: Panel, panels: list[Panel]) -> None:
    result = panel.result
    side, main = st.columns(_COLUMNS, gap="medium")
    with side:
        point_controls(panel, panels, ["inner_steps", "time"], "Measure")
    with main:
        tasks = figures.TASKS
        options: dict[str, Any] = {"key": "task", "bind": "query-params", "label_visibility": "collapsed"}
        task = st.pills(
            "Task", list(tasks), default="posterior", required=True, format_func=tasks.__getitem__, **options
        )
        task = task or "posterior"
        st.markdown(study_finding(result, task))
        chart(result.figure(task=task), "error-by-calls")
        st.caption(
            f"{_TASK_NOTES[task]} Lower is better. Bands: 95% over {result.settings['repeats']} seeds. "
            f"“Exact draws” is the floor that {result.settings['samples']:,} samples set."
        )
        origin(result)
    footer(result)


def train_section(panel: Panel, panels: list[Panel]) -> None:
    side, main = st.columns(_COLUMNS, gap="medium")
    result, others = panel.result, [other for other in panels if other is not panel]

    def use() -> None:
        for other in others:
            other.fill(model=f"run:{result.id}", data=result.settings["data"], columns=result.settings["columns"])
        others[0].start(keep=True)
        st.session_state["view"] = "Paths"

    with side:
        point_controls(panel, panels, ["training_steps"], "Train")
    with main:
        metrics = result.metrics
        st.markdown(
            f"After {result.settings['training_steps']:,} steps, the network's samples lie **{metrics['error']:.3f}** "
            f"from the data. With the exact denoiser they lie {metrics['error_exact_denoiser']:.3f}."
        )
        picture, curves = st.columns([1.2, 1])
        with picture:
            chart(result.figure(), "training")
        with curves:
            chart(figures.training_curve(result, "loss"), "loss")
            chart(figures.training_curve(result, "snapshots"), "training-error")
        st.button("Sample with this network", on_click=use, help="It becomes the model of every 2-D section.")
        origin(result)
    footer(result)
