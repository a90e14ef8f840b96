"""Personal prediction, and a model scored against the raters."""

import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.lab import Result
from cutaway.engine.methods.pluriharms.lab import figures, summaries
from cutaway.pages.pluriharms.controls import offer_analysed, preview


def predict_section(panel: Panel, analysis: Result) -> None:
    result = panel.result
    side, main = st.columns([1, 3.2], gap="medium")
    with main:
        st.markdown(summaries.prediction_finding(result))
        curve, gains = st.columns([1.5, 1], gap="medium")
        with curve:
            chart(kept(figures.shots_curve, result), "shots")
            st.caption("Errors are on 0 to 1, on a third of the prompts at a time, held out.")
        with gains:
            chart(kept(figures.rater_gains, result), "gains")
            st.caption("A point per rater. Those under the line gain from their own predictor.")
        if result.settings["setting"] == "new-prompts":
            claim_line([result])
        else:
            st.caption("This setting uses others' ratings of the test prompts. Do not compare it with the paper's.")
    with side:
        offer_analysed(panel, analysis)
        panel.controls(["data", "setting", "shots"], "Predict", preview=preview)
        origin(result)
    footer(result)


def benchmark_section(panel: Panel, analysis: Result) -> None:
    result = panel.result
    side, main = st.columns([1, 3.2], gap="medium")
    with main:
        st.markdown(summaries.benchmark_finding(result))
        bars, scatter = st.columns([1.5, 1], gap="medium")
        with bars:
            chart(kept(figures.model_bars, result), "leaderboard")
            st.caption(
                f"Grey ones use no model, and have the same {result.settings['shots']} shots. "
                "Intervals are 95%, over raters. The model rates the prompts, and never answers them."
            )
        with scatter:
            chart(kept(figures.model_scatter, result), "model-scores")
            rho = f" Spearman's ρ is {result.metrics['spearman']:.2f}." if "spearman" in result.metrics else ""
            st.caption(f"A point per test prompt.{rho}")
    with side:
        offer_analysed(panel, analysis)
        panel.controls(["data", "model", "shots"], "Score it", preview=preview)
        origin(result)
    footer(result)
