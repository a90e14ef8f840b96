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
from cutaway.app.widgets.results import VERDICT_COLOURS, origin, tables_tab
from cutaway.app.widgets.text import plain
from cutaway.engine.context import visitor_limits
from cutaway.engine.lab import RECORDED_SCORECARD, Result, in_words, load, method_title, methods, runs_within, tally


def render() -> None:
    panel = Panel("run", "scorecard", RECORDED_SCORECARD)
    result = panel.result
    st.subheader(panel.experiment.summary, anchor=False)
    st.caption(
        "Each paper says that its method beats a baseline. The claim holds if the whole 95% interval of that lead "
        "passes a margin set in advance. Most of these tests are smaller than the paper's, and each row says how."
    )
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        _controls(panel)
    with main:
        st.markdown(f"**{tally(result.metrics)}**")
        chart(kept(Result.figure, result), "scorecard", lambda names: links.remember("claim", next(iter(names), None)))
        st.caption("Each line is a claim's interval, drawn to its own scale. Click one to bring its row to the top.")
        origin(result)
    claims, tables, export = st.tabs(["Claims", "Tables", "Export"], key="footer", on_change="rerun")
    if claims.open:
        chosen, held = st.query_params.get("claim"), set(runs_within(result))
        with claims:
            for row in sorted(result.tables["claims"].to_dict("records"), key=lambda row: row["method"] != chosen):
                _claim(row, held, is_recorded=result.recorded)
    if tables.open:
        with tables:
            tables_tab(result)
    if export.open:
        with export:
            export_tab(result, {})


def _controls(panel: Panel) -> None:
    st.markdown("**Test them yourself**")
    limits, claims = visitor_limits(), load(RECORDED_SCORECARD).tables["claims"]
    seconds, most = dict(zip(claims["method"], claims["seconds"], strict=True)), limits.job_seconds if limits else inf
    offered = [name for name in methods() if seconds.get(name, 0) <= most]
    start = [name for name in panel.values["methods"] if name in offered]
    key = f"scorecard.methods.{panel.edition}"
    st.session_state.setdefault(
        key, start or (sorted(offered, key=lambda n: seconds.get(n, inf))[:3] if limits else [])
    )
    chosen = st.multiselect("Methods", offered, None, method_title, key=key, placeholder="All", wrap=True)
    total = sum(seconds.get(name, 0) for name in chosen or methods())
    took = f"These took {f'{total:.0f} s' if total < 120 else f'{total / 60:.0f} minutes'} when they were recorded."
    problem = f"{took} This demo stops a job after {most:g} s, so choose fewer." if total > most else None
    fixed = {"methods": chosen, "changes": {} if panel.result.recorded else panel.values["changes"]}
    panel.controls(["model", "data", "seeds"], "Run the scorecard", fixed=fixed, problem=problem, dims=False)
    if not problem:
        st.caption(f"{took} If you cancel, it goes on from there the next time.")


def _claim(row: Mapping[Hashable, Any], held: set[str], *, is_recorded: bool) -> None:
    words, name = in_words(row), row["method"]
    with st.container(border=True):
        claim, figures, links_out = st.columns([3, 3, 1.1], gap="medium")
        badge = f":{VERDICT_COLOURS.get(row['verdict'], 'gray')}-badge[{plain(row['verdict'])}]"
        claim.markdown(f"**{plain(words['Method'])}** {badge}  \n{plain(words['Claim'])}")
        claim.caption(f"Published: {plain(words['Published'])}")
        if is_recorded and (departure := methods()[name].claim.departure):
            claim.caption(f"How this test differs: {plain(departure)}")
        figures.markdown("  \n".join(plain(words[part]) for part in ("Measured here", "Baseline") if words[part]))
        gap = [f"Difference: {words['Difference']}"] * bool(words["Difference"])
        figures.caption("  \n".join(map(plain, filter(None, [*gap, words["Scale"]]))))
        runs = [run for run in row["runs"].split() if run in held]
        if runs and links_out.button("Open its runs", key=f"runs.{name}", width="stretch"):
            go_to("history", runs=",".join(runs))
        elif row["runs"] and not runs:
            links_out.caption("Measured on public data, so only its metrics ship.")
        if page := st.session_state.get("pages", {}).get(name):
            links_out.page_link(page, label="The method", icon=":material/arrow_forward:")
