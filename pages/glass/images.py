"""Sampling, posteriors and steering on a diffusers model."""

from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import figures, image_figures
from cutaway.pages.glass.parts import (
    POINT_SETTINGS,
    comparison,
    family,
    hidden,
    spread_finding,
    steering_finding,
    value_finding,
)

_TASKS = {
    "Sample": ("images", "glass.sample", "glass-images", ["model", "prompt", "steps", "inner_steps"]),
    "Posterior": ("image_posterior", "glass.posterior", "glass-image-posterior", ["model", "image", "time"]),
    "Steer": ("image_steer", "glass.steer", "glass-image-steer", ["model", "prompt", "colour", "label"]),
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
        task = st.pills("Task", list(_TASKS), default="Posterior", required=True, **options) or "Posterior"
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
    finding, how_to_read = _words(result)
    with main:
        st.markdown(finding)
        chart(result.figure(), "image-grid")
        st.caption(how_to_read)
        if result.experiment != "glass.sample":
            comparison(result)
        if "value_denoised" in result.metrics:
            st.caption(value_finding(result))
        st.caption(plain(result.details["pipeline"]))
        origin(result)
    if result.experiment == "glass.steer":
        family(result)
    pictures = result.arrays["samples"][:_MOST_DOWNLOADS]
    footer(result, {f"image-{n}.png": partial(image_figures.png_bytes, each) for n, each in enumerate(pictures, 1)})


def _words(result: Result) -> tuple[str, str]:
    if result.experiment == "glass.posterior":
        return spread_finding(result), (
            "Each sampler draws a clean image from the noisy one. Spread is the draws' squared distance from the mean, "
            "over the originals'. Too little is blur; too much is leftover noise."
        )
    if result.experiment == "glass.steer":
        return steering_finding(result), (
            "The final particles of the first search, best first. Steering earns reward at the cost of variety: "
            "its particles share ancestors, and look alike."
        )
    return (
        f"From the same noise, at **{counted(int(result.metrics['model_calls']), 'call')}** an image.",
        "Left: the model's guess at the first image as the calls go by. Right: the finished images.",
    )
