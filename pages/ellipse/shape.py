"""An ellipse small enough to see."""

import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.engine.lab import Result
from cutaway.engine.methods.ellipse.lab import shape_figure


def section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        st.markdown(
            "A model's last norm puts every state on a sphere. Its output layer stretches that sphere into an "
            "**ellipse**, and no two models stretch it alike."
        )
        panel.controls(["width", "seed"], "Train and draw")
        origin(result)
    with main:
        own, other = result.metrics["model_distance"], result.metrics["stranger_distance"]
        st.markdown(
            f"This model's outputs lie **{own:.1e}** from its ellipse, and a stranger's **{other:.2g}** "
            f"(medians of {result.settings['outputs']:,} each)."
        )
        _ellipsoid(result)
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### On it, or off it")
        chart(kept(shape_figure.radii, result), "radii")
    if "losses" in result.tables:
        with right:
            st.markdown("##### Training, on model-written bakery prompts")
            chart(kept(shape_figure.loss_curves, result), "losses")
    footer(result)


@st.fragment
def _ellipsoid(result: Result) -> None:
    picture, about = st.container(), result.details
    with st.container(horizontal=True, vertical_alignment="center"):
        gaps = st.toggle("Show the gaps", key="gaps", bind="query-params")
        axes = len(result.arrays["axes"])
        st.caption(
            f"Drag to turn it. Each point is one vector of {about['vocabulary']:,} logprobs "
            f"({about['norm']}, width {about['width']}), a stranger's at its nearest place in this model's plane."
            + f" Its {axes} axes are folded into three, which keeps each point's distance."
            * (axes > 3)
        )
    with picture:
        chart(kept(shape_figure.ellipsoid, result, gaps, height=430), "ellipsoid")
