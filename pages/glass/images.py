"""Sampling, posteriors and steering on a diffusers model."""

from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import finding, footer, origin, reading
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import figures, image_figures
from cutaway.pages.glass.parts import POINT_SETTINGS, comparison, family, hidden, value_line

_TASKS = {
    "Sample": ("images", "glass.sample", "glass-images", ["model", "prompt", "steps", "inner_steps"]),
    "Posterior": ("image_posterior", "glass.posterior", "glass-image-posterior", ["model", "image", "time"]),
    "Steer": ("image_steer", "glass.steer", "glass-image-steer", ["model", "prompt", "colour", "label"]),
    "Curve": ("image_curve", "glass.curve", "glass-image-curve", ["model", "prompt", "colour", "budgets"]),
}
_SHARED = ("model", "prompt", "negative_prompt", "guidance_scale", "size", "dtype", "device")
_MOST_DOWNLOADS = 8


class _WidePanel(Panel):
    """Shows a running job's images in the main column, where there is room for it."""

    stage: Any

    def status(self, *, texts: bool = True) -> None:
        with self.stage:
            super().status(texts=texts)


def section() -> None:
    panels = {task: _WidePanel(*about[:3]) for task, about in _TASKS.items()}
    for name, each in panels.items():
        if (opening := run_to_open()) and opening.experiment == each.experiment.name:
            st.session_state["images_task"] = name
    side, main = st.columns([1, 3.2], gap="medium")
    with side:
        options: dict[str, Any] = {"key": "images_task", "bind": "query-params", "label_visibility": "collapsed"}
        task = st.pills("Task", list(_TASKS), default="Sample", required=True, **options) or "Sample"
        panel = panels[task]
        panel.stage, before = main.container(), panel.values
        panel.controls(_TASKS[task][3], "Run", fixed=hidden(panel, POINT_SETTINGS), lane="long")
    if changed := {name: panel.values[name] for name in _SHARED if panel.values[name] != before[name]}:
        for other in panels.values():
            if other is not panel:
                other.fill(**changed)
    show(panel.result, main)


def show(result: Result, main: Any) -> None:
    """An image result, whichever section ran it."""
    if not figures.is_images(result):
        with main:
            st.info("No image model was named, so this ran on 2-D points.")
            chart(result.figure(), "image-grid")
        return
    with main:
        finding(result)
        chart(result.figure(), "image-grid")
        reading(result)
        if result.experiment == "glass.curve":
            chart(image_figures.image_grid(result), "winners")
            st.caption("Each image is the winner of one search, at the largest budget.")
        if result.experiment != "glass.sample":
            comparison(result)
        value_line(result)
        origin(result)
        st.expander("How the model was read").caption(plain(result.details["pipeline"]))
    if result.experiment == "glass.steer":
        family(result)
    samples = result.arrays.get("samples", ())
    pictures = [each for each in samples[:_MOST_DOWNLOADS] if each.dtype == "uint8"]  # a function's are its own tensors
    footer(result, {f"image-{n}.png": partial(image_figures.png_bytes, each) for n, each in enumerate(pictures, 1)})
