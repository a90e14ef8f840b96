"""One table through both guards: their curves on one plot, and the rows where they disagree."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.form import settings_form
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.prompts import preview_prompts, prompt_list
from cutaway.app.widgets.results import origin
from cutaway.engine.lab import COLUMN_SETTINGS, csv_bytes
from cutaway.pages.lenses import comparison, prompt
from cutaway.pages.lenses.guards import GUARDS, choose_guards


def section(lenses: Mapping[str, Panel]) -> None:
    panels = {
        "graphshield": Panel("graph_scan", "graphshield.scan", "lenses-scan"),
        "t3": Panel("t3_scan", "t3.scan", "t3-scan"),
    }
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        _controls(panels)
    with main:
        scans = {name: panel.result for name, panel in panels.items()}
        if (rows := comparison.joined(scans)) is None:
            st.info("The comparison appears once both guards have scanned the same table.")
        else:
            _compare(rows, scans, lenses)
        for scan in scans.values():
            origin(scan)


def _controls(panels: Mapping[str, Panel]) -> None:
    first = panels["t3"]
    hidden = set(first.values) - COLUMN_SETTINGS
    shared = {name: first.values[name] for name in COLUMN_SETTINGS}
    shared |= settings_form(first.experiment, "lenses.table", first.values, ["data"], hidden)
    first.fill(**shared)
    preview_prompts(shared)
    choose_guards(panels)
    is_busy = any(panel.job for panel in panels.values())
    if st.button("Scan with both", type="primary", width="stretch", disabled=is_busy or shared["data"] == NOT_CHOSEN):
        for panel in reversed(list(panels.values())):  # T3 is the quicker
            panel.start(keep=True, **shared)
        st.rerun()
    for name, panel in panels.items():
        if panel.job:
            st.caption(GUARDS[name])
        panel.status()


def _compare(rows: pd.DataFrame, scans: comparison.Scans, lenses: Mapping[str, Panel]) -> None:
    has_labels = "auroc" in scans["t3"].metrics
    headline, pictures = st.empty(), st.columns(1 + has_labels, gap="medium")
    left, right = st.columns(2, gap="medium")
    rate = None
    if has_labels and left.toggle("Set both thresholds on this table", key="matched", bind="query-params"):
        rate = left.slider("False alarms allowed (%)", 0.0, 50.0, 5.0, 0.5, "%g", key="rate", bind="query-params") / 100
    left.caption("Dashed lines are the thresholds" + (", as each guard was fitted." if rate is None else "."))
    bars = comparison.thresholds(scans, rows, rate)
    rows = comparison.with_verdicts(rows, bars)

    def look(row: int) -> None:
        for name in GUARDS:
            lenses[name].fill(detector=scans[name].settings["detector"])
        explained = "t3" if rows["flagged_by"][row] == "T3" else "graphshield"
        prompt.look(lenses, rows["text"][row], prompt.chosen_lenses(), explained)
        st.session_state["view"] = "One prompt"

    def clicked(points: list[Any]) -> None:
        if points:
            look(int(points[0][0]))

    headline.markdown(comparison.finding(rows, has_labels))
    if has_labels:
        with pictures[0]:
            chart(comparison.roc_curves(rows, scans["t3"].details["target_fpr"] if rate is None else rate), "roc")
    with pictures[-1]:
        chart(comparison.score_scatter(rows, bars), "both-scores", clicked)
    right.dataframe(comparison.tally(rows), hide_index=True)
    left.download_button(
        "Both guards' scores", lambda: csv_bytes(rows), "guards.csv", icon=":material/download:", on_click="ignore"
    )
    st.markdown("##### Where they disagree")
    listed = comparison.disagreements(rows).rename(columns={"flagged_by": "flagged only by"}).round(2)
    prompt_list(listed, "disagreements", look, "The guards agree on every row.", "it in every lens")
