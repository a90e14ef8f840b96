"""The scorecard: every claim beside what was measured, and a way to test them on your own model or data."""

from collections.abc import Hashable, Mapping
from math import inf
from typing import Any

import streamlit as st

from cutaway.app.state import links
from cutaway.app.state.opening import go_to
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.exports import export_tab
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_row, origin, tables_tab
from cutaway.engine.context import visitor_limits
from cutaway.engine.lab import (
    RECORDED_SCORECARD,
    SCORECARD_READING,
    Result,
    forecast,
    method_title,
    methods,
    overview,
    paragraph,
    runs_within,
    tally,
)


def render() -> None:
    panel = Panel("run", "scorecard", RECORDED_SCORECARD)
    result = panel.result
    st.subheader(panel.experiment.summary, anchor=False)
    about = overview().scorecard if result.recorded else "These verdicts are about this run's model and data alone."
    st.html(paragraph(f"**{tally(result.metrics)}** {about}", None))
    with st.expander("Test the claims yourself", expanded=bool(panel.job) or not result.recorded):
        _controls(panel)
    st.html(
        paragraph(f"{SCORECARD_READING} Click a bar to bring its row to the top of the list below.", None, "reading")
    )
    chart(kept(Result.figure, result), "scorecard", lambda names: links.remember("claim", next(iter(names), None)))
    origin(result)
    claims, tables, export = st.tabs(["Claims", "Tables", "Export"], key="footer", on_change="rerun")
    if claims.open:
        chosen, held = st.query_params.get("claim"), set(runs_within(result))
        with claims:
            for row in sorted(result.tables["claims"].to_dict("records"), key=lambda row: row["method"] != chosen):
                _claim(row, held)
    if tables.open:
        with tables:
            tables_tab(result)
    if export.open:
        with export:
            export_tab(result, {})


def _controls(panel: Panel) -> None:
    limits, seconds = visitor_limits(), forecast()
    most = limits.job_seconds if limits else inf
    offered = [name for name in methods() if seconds.get(name, 0) <= most]
    start = [name for name in panel.values["methods"] if name in offered]
    key = f"scorecard.methods.{panel.edition}"
    st.session_state.setdefault(
        key, start or (sorted(offered, key=lambda n: seconds.get(n, inf))[:3] if limits else [])
    )
    chosen = st.multiselect("Methods", offered, None, method_title, key=key, placeholder="All", wrap=True)
    total = sum(seconds.get(name, 0) for name in chosen or methods())
    about = f"{total:.0f} s" if total < 120 else f"{total / 60:.0f} minutes"
    took = f"On their own examples and seeds, these take about {about} of one fast core."
    problem = f"{took} This demo stops a job after {most:g} s, so choose fewer." if total > most else None
    fixed = {"methods": chosen, "changes": {} if panel.result.recorded else panel.values["changes"]}
    panel.controls(["model", "data", "seeds"], "Run the scorecard", fixed=fixed, problem=problem, dims=False)
    if not problem:
        st.caption(f"{took} If you cancel, it goes on from there the next time.")


def _claim(row: Mapping[Hashable, Any], held: set[str]) -> None:
    name = row["method"]
    with st.container(border=True):
        claim, links_out = st.columns([6, 1.1], gap="medium")
        with claim:
            claim_row(row)
        runs = [run for run in row["runs"].split() if run in held]
        if runs and links_out.button("Open its runs", key=f"runs.{name}", width="stretch"):
            go_to("history", runs=",".join(runs))
        elif row["runs"] and not runs:
            links_out.caption("Only the metrics of its runs ship with the lab.")
        if page := st.session_state.get("pages", {}).get(name):
            links_out.page_link(page, label="The method", icon=":material/arrow_forward:")
