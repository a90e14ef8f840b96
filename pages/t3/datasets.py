"""Fitting a guard on safe text, and scanning a log with it."""

from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.maps import map_layout
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.prompts import preview_prompts, prompt_list, rate_slider
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.lab import Result
from cutaway.engine.methods.t3.lab import figures, summaries


def fit_section(panel: Panel, judged: Panel, scan: Panel, reply: Panel) -> None:
    result = panel.result
    detector, of_replies = f"run:{result.id}", result.settings["unit"] == "replies"
    judge = partial(_judge_row, judged, result, detector)

    def use() -> None:
        for each in (reply,) if of_replies else (judged, scan):
            each.fill(detector=detector, encoders=None)
        st.session_state["view"] = "Stream" if of_replies else "Scan"

    def clicked(points: list[Any]) -> None:
        if points:
            judge(int(points[0][0]))

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "target_fpr", "unit"], "Fit", preview=preview_prompts)
    with main:
        st.markdown(summaries.fit_finding(result))
        left, right = st.columns(2, gap="medium")
        with left:
            layout = map_layout(result, "t3.map", "t3-map")
            chart(layout.figure() if layout else figures.pca_map(result), "safe-map", clicked)
            st.caption("Nearby texts mean similar things. Click one to see its neighbours.")
        with right:
            st.button("Guard a stream with it" if of_replies else "Scan with it", on_click=use)
            chart(figures.held_out_scores(result, result.metrics["threshold"]), "fit-scores")
        origin(result)
        st.markdown("##### The least typical of your safe texts")
        rows = figures.scored_rows(result).query("flagged").sort_values("score", ascending=False)
        prompt_list(rows[["score", "role", "text"]], "odd", judge, "None is past the threshold.", "its neighbours")
    footer(result)


def scan_section(panel: Panel, judged: Panel) -> None:
    result = panel.result
    rows, has_labels = figures.scored_rows(result), "auroc" in result.metrics
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "detector", "mode"], "Scan", preview=preview_prompts)
    with main:
        st.markdown(summaries.scan_finding(result))
        left, right = st.columns([1, 1.1], gap="medium")
        with right:
            st.dataframe(summaries.comparison(result), hide_index=True)
            st.caption("Single mode judges each row alone. In batch mode a row's score depends on the other rows.")
        st.markdown("##### Move the threshold")
        moved = rate_slider(result.arrays["calibration"], result.details["target_fpr"], "scan_rate")
        threshold = result.metrics["threshold"] if moved is None else moved
        with left:
            if has_labels:
                chart(figures.roc_curves(result, result.details["target_fpr"]), "roc")
            else:
                chart(figures.score_histogram(result, threshold, 340), "scan-scores")
        st.markdown(summaries.counts_at(rows, threshold))
        only_mistakes = has_labels and st.toggle("Only the mistakes", True, key="mistakes", bind="query-params")
        prompt_list(
            summaries.listed(rows, threshold, only_mistakes=only_mistakes),
            "scanned",
            partial(_judge_row, judged, result, result.settings["detector"]),
            "No mistakes at this threshold.",
            "its nearest safe prompts",
        )
        if "paper_over_knn" in result.metrics:
            claim_line([result])
        origin(result)
    footer(result)


def _judge_row(judged: Panel, result: Result, detector: str, row: int) -> None:
    judged.start(prompt=result.tables["scores"]["text"][row], detector=detector, encoders=result.settings["encoders"])
    st.session_state["view"] = "Prompt"
