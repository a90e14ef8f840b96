"""Faithfulness over many texts, and training a word classifier to measure it on."""

from collections.abc import Sequence

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.methods.ensembleshap.lab import figures, summaries


def faithfulness_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "model", "scenario", "texts"], "Measure")
    with main:
        st.markdown(summaries.faithfulness_finding(result))
        left, right = st.columns([1.3, 1], gap="medium")
        with left:
            chart(figures.faithfulness_bars(result), "faithfulness")
        with right:
            st.dataframe(summaries.comparison(result), hide_index=True)
            st.caption("EnsembleSHAP's calls are the votes that the verdict needed anyway. The others' come on top.")
        if "gain_over_shapley" in result.metrics:
            claim_line([result])
        origin(result)
    footer(result)


def train_section(panel: Panel, users: Sequence[Panel]) -> None:
    result, metrics = panel.result, panel.result.metrics

    def use() -> None:
        for user in users:
            user.fill(model=f"run:{result.id}")
        st.session_state["view"] = "Words"

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "trigger"], "Train")
        origin(result)
    with main:
        trigger = f" The trigger forces its label on {metrics.get('trigger_success', 0):.0%} of the other labels' rows."
        st.markdown(
            f"A word classifier gets **{metrics['accuracy']:.0%}** of {metrics['held_out_rows']:,.0f} held-out texts "
            f"right (the commonest label: {metrics['majority_accuracy']:.0%})."
            + trigger
            * ("trigger_success" in metrics)
        )
        chart(figures.strongest_words(result), "weights")
        st.caption("It is so cheap to ask that an ensemble can have 100,000 votes, which a strong certificate needs.")
        st.button("Explain with it", on_click=use)
    footer(result)
