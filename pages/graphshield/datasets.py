"""Fitting a detector on labelled prompts, and scanning a log with it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import streamlit as st

from cutaway.app.state.links import linked_slider
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.maps import map_layout
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.prompts import preview_prompts, prompt_list
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.lab import Result, load
from cutaway.engine.methods.graphshield.lab import figures, summaries
from cutaway.engine.methods.graphshield.lab.settings import SHIPPED_FIT
from cutaway.engine.stats import conformal_threshold

_TOKEN_CHARACTERS, _TEMPLATE_TOKENS = 4, 6  # the template's start is read only once


def fit_section(panel: Panel, prompt: Panel, scan: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "target_fpr", "sample"], "Fit", preview=partial(preview_prompts, forecast=_forecast))
    with main:
        st.markdown(summaries.fit_finding(result))
        curves, table = st.columns([1, 1.15])
        with curves:
            chart(figures.roc_curves(result), "roc")
        with table:
            st.dataframe(summaries.comparison(result), hide_index=True)
            st.caption("Caught and false alarms are on rows that neither the classifier nor its threshold had seen.")
            _keep_controls(result, prompt, scan)
        claim_line([result])
        origin(result)

    trace = partial(_trace_row, prompt, result, {"detector": f"run:{result.id}", "model": None, "max_tokens": None})
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### The prompts, by their features")
        _map(result, trace)
    with right:
        st.markdown("##### Move the threshold")
        rows, asked = figures.scored_rows(result), float(result.settings["target_fpr"])
        rate = linked_slider(
            "False alarms allowed", 0.0, 0.5, asked, step=0.005, format="percent", name="rate", key=f"rate.{result.id}"
        )
        threshold = conformal_threshold(rows["score"][rows["label"] == 0].to_numpy(), rate)
        chart(figures.score_histogram(result, threshold, 370), "fit-scores")
        st.caption(summaries.counts_at(rows, threshold))
    st.markdown("##### The worst mistakes at that threshold")
    prompt_list(summaries.mistakes(rows, threshold), "mistakes", trace, "No mistakes at this threshold.", "its graph")
    with st.expander("Ablations, and errors by family and by length"):
        st.dataframe(summaries.ablations(result), hide_index=True)
        st.dataframe(summaries.slices(rows, threshold), hide_index=True)
    footer(result)


def scan_section(panel: Panel, prompt: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "detector"], "Scan", preview=preview_prompts)
    with main:
        st.markdown(summaries.scan_finding(result))
        chart(figures.score_histogram(result, height=240), "scan-scores")
        rows = figures.scored_rows(result).sort_values("score", ascending=False)
        same = {name: result.settings[name] for name in ("detector", "model", "max_tokens")}
        listed = rows[[name for name in rows if not name.startswith("score_") and name != "flagged"]]
        prompt_list(listed, "scanned", partial(_trace_row, prompt, result, same), "No prompts.", "its graph")
        origin(result)
    footer(result)


def _forecast(values: dict[str, Any], lengths: np.ndarray) -> str:
    """Reading the prompts takes most of a fit's time, in step with their tokens."""
    known = load(SHIPPED_FIT)
    if values["model"] != known.settings["model"] or not len(lengths):
        return "The time left shows once it starts."

    def tokens(characters: np.ndarray, most: int) -> float:
        return float(np.minimum(characters / _TOKEN_CHARACTERS + _TEMPLATE_TOKENS, most).sum())

    share = min((values["sample"] or len(lengths)) / len(lengths), 1)
    work = share * tokens(lengths, values["max_tokens"] or known.settings["max_tokens"])
    done = tokens(known.tables["scores"]["text"].str.len().to_numpy(), known.settings["max_tokens"])
    seconds = known.provenance["seconds"] * work / done
    about = f"{seconds / 60:,.0f} min" if seconds > 90 else "a minute or less"
    return f"It will take about {about}, at the pace of the recorded run on a CPU."


def _keep_controls(result: Result, prompt: Panel, scan: Panel) -> None:
    names = list(result.files)
    own = result.settings["features"]
    if own not in names:
        st.caption("This run ships without its detectors. Fit it again to scan with them.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.selectbox(
            "Detector to use", names, names.index(own), lambda n: figures.DETECTORS[n], key=f"use.{result.id}"
        )
        detector = f"run:{result.id}" + ("" if name == own else f"/{name}")

        def use() -> None:
            for panel in (prompt, scan):
                panel.fill(detector=detector, model=None)
            st.session_state["view"] = "Scan"

        st.button("Scan with it", on_click=use, help="Also sets the detector for Trace and Compare.")


def _map(result: Result, trace: Callable[[int], None]) -> None:
    def clicked(points: list[Any]) -> None:
        if points:
            trace(int(points[0][0]))

    layout = map_layout(result, "graphshield.map", "graphshield-map")
    chart(layout.figure() if layout else figures.pca_map(result), "feature-map", clicked)
    st.caption("Nearby prompts have similar graphs. Click one to open its graph.")


def _trace_row(prompt: Panel, result: Result, settings: dict[str, Any], row: int) -> None:
    prompt.start(prompt=result.tables["scores"]["text"][row], **settings)
    st.session_state["view"] = "Trace"
