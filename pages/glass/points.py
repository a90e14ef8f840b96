"""Posteriors, steering, error against calls and training, on 2-D points."""

from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.methods.glass.lab import figures, summaries
from cutaway.pages.glass import images
from cutaway.pages.glass.parts import comparison, drawing, family, point_controls

_COLUMNS = [1, 3.2]
_TASK_NOTES = {
    "posterior": "Clean samples, given one noisy point.",
    "transition": "From one noisy point halfway to the data, with DDPM's ρ so that all aim at one law.",
    "sample": "From noise to data, in K transitions.",
    "value": "log E[exp reward] at 20 noisy states, estimated from posterior draws.",
}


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
        st.markdown(summaries.error_finding(result, "draws"))
        chart(result.figure(), "posterior", clicked)
        st.caption(
            "Where could the noisy point (×) have come from? Dashed: 50% and 90% of the exact posterior. "
            "The diamond is its mean, all that one model call gives. **Click anywhere** to move the point."
        )
        comparison(result)
        st.caption(summaries.value_finding(result))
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
        st.markdown(summaries.steering_finding(result))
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
        st.markdown(summaries.study_finding(result, task))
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
