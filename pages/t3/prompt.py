"""One prompt on the map of the typical region, or two side by side."""

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.prompts import BADGES, rate_slider
from cutaway.app.widgets.results import footer, origin
from cutaway.engine.lab import Result
from cutaway.engine.methods.t3.lab import figures, summaries

_READING = "Further out is more unusual. The ring is the threshold, and direction is topic."


def one_prompt(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["prompt", "detector"], "Judge")
        origin(result)
    with main:
        _region(result)
    footer(result)


def two_prompts(first: Panel, second: Panel) -> None:
    shared = {name: first.values[name] for name in ("detector", "encoders", "device")}
    for column, panel in zip(st.columns(2, gap="medium"), (first, second), strict=True):
        with column:
            panel.controls(["prompt"], "Judge", fixed=shared)
            result = panel.result
            st.markdown(f"{BADGES[result.details['status']]} {summaries.rarity(result)}")
            chart(figures.typical_region(result, height=300), f"{panel.key}-region")
            neighbours(result)
            origin(result)
    footer(second.result)


@st.fragment
def _region(result: Result) -> None:
    verdict = st.empty()
    picture, beside = st.columns([1.25, 1], gap="medium")
    with beside:
        neighbours(result)
        moved = rate_slider(result.arrays["calibration"], result.details["target_fpr"], "rate")
        st.caption("T3 finds the unusual, which is not the harmful. It suits an application with a narrow, known use.")
    threshold = result.metrics["threshold"] if moved is None else moved
    unflagged = "partly read" if result.metrics["cut_characters"] else "passed"
    verdict.markdown(
        f"{BADGES['flagged' if result.metrics['score'] > threshold else unflagged]} {summaries.rarity(result)}"
    )
    with picture:
        chart(figures.typical_region(result, threshold, 400), "region")
        st.caption(_READING)
    if result.details["passage"].strip() != result.settings["prompt"].strip():
        with st.expander("The least typical part, which gives the score"):
            st.text(result.details["passage"])
    left, right = st.columns([1.25, 1], gap="medium")
    with left:
        st.markdown("##### What the score is made of")
        chart(figures.feature_ranges(result), "features")
    with right:
        st.markdown("##### Where it falls")
        chart(figures.verdict_plot(result, threshold), "verdict")
    others = result.tables["verdicts"].set_index("scorer")["status"]
    st.caption(
        f"At the fitted rate, plain nearest-neighbour distance says {others['knn']}. On the paper's four features, "
        f"the mixture says {others['gmm']} and the SVM {others['svm']}."
    )


def neighbours(result: Result) -> None:
    st.dataframe(
        result.tables["neighbours"][["distance", "text"]],
        hide_index=True,
        column_config={
            "text": st.column_config.TextColumn("Nearest safe texts"),
            "distance": st.column_config.NumberColumn("Distance", format="%.2f", width=70),
        },
    )
