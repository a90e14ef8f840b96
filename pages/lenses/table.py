"""One table through both guards: their curves on one plot, and the rows where they disagree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from plotly.graph_objects import Figure

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.form import settings_form
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.prompts import preview_prompts, prompt_list
from cutaway.app.widgets.results import origin
from cutaway.app.widgets.table_preview import table_preview
from cutaway.engine.context import reading_with
from cutaway.engine.guards import flagged_at
from cutaway.engine.lab import PromptColumns, Result, csv_bytes, options_for_reading
from cutaway.engine.plots import theme
from cutaway.engine.plots.detection import roc_plot, roc_points
from cutaway.engine.stats import conformal_threshold
from cutaway.pages.lenses import prompt
from cutaway.pages.lenses.prompt import GUARDS, choose_guards

_BASELINES = {"TF-IDF": ("graphshield", "score_tfidf"), "Nearest-neighbour distance": ("t3", "score_knn")}
_MOST_POINTS = 4000
Scans = dict[str, Result]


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
        if (rows := joined(scans)) is None:
            st.info("The comparison appears once both guards have scanned the same table.")
        else:
            _compare(rows, scans, lenses)
        for scan in scans.values():
            origin(scan)


def _controls(panels: Mapping[str, Panel]) -> None:
    first = panels["t3"]
    own = PromptColumns.model_fields
    shared = {name: first.values[name] for name in own}
    shared |= settings_form(
        first.experiment, f"lenses.table.{first.edition}", first.values, ["data"], set(first.values) - set(own)
    )
    first.keep(**shared)
    with reading_with(options_for_reading(first.values)):
        if table_preview(first.experiment, first.values, f"lenses.table.{first.edition}", first.fill):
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


def _compare(rows: pd.DataFrame, scans: Scans, lenses: Mapping[str, Panel]) -> None:
    has_labels = "auroc" in scans["t3"].metrics
    headline, pictures = st.empty(), st.columns(1 + has_labels, gap="medium")
    left, right = st.columns(2, gap="medium")
    rate = None
    if has_labels and left.toggle("Set both thresholds on this table", key="matched", bind="query-params"):
        rate = left.slider("False alarms allowed (%)", 0.0, 50.0, 5.0, 0.5, "%g", key="rate", bind="query-params") / 100
    left.caption("Dashed lines are the thresholds" + (", as each guard was fitted." if rate is None else "."))
    bars = thresholds(scans, rows, rate)
    rows = with_verdicts(rows, bars)

    def look(row: int) -> None:
        for name in GUARDS:
            lenses[name].fill(detector=scans[name].settings["detector"])
        explained = "t3" if rows["flagged_by"][row] == "T3" else "graphshield"
        prompt.look(lenses, rows["text"][row], prompt.chosen_lenses(), explained)
        st.session_state["view"] = "One prompt"

    def clicked(points: list[Any]) -> None:
        if points:
            look(int(points[0][0]))

    headline.markdown(finding(rows, has_labels))
    if has_labels:
        with pictures[0]:
            chart(roc_curves(rows, scans["t3"].details["target_fpr"] if rate is None else rate), "roc")
    with pictures[-1]:
        chart(score_scatter(rows, bars), "both-scores", clicked)
    right.dataframe(tally(rows), hide_index=True)
    left.download_button(
        "Both guards' scores", lambda: csv_bytes(rows), "guards.csv", icon=":material/download:", on_click="ignore"
    )
    st.markdown("##### Where they disagree")
    listed = disagreements(rows).rename(columns={"flagged_by": "flagged only by"}).round(2)
    prompt_list(listed, "disagreements", look, "The guards agree on every row.", "it in every lens")


def joined(scans: Scans) -> pd.DataFrame | None:
    """A row per input row, with a score per guard and baseline. None if the scans are of different tables."""
    graph, typical = (scans[name].tables["scores"] for name in GUARDS)
    if graph["text"].tolist() != typical["text"].tolist():
        return None
    rows = typical.iloc[:, : typical.columns.get_loc("score")].copy()
    for title, (name, column) in ({GUARDS[name]: (name, "score") for name in GUARDS} | _BASELINES).items():
        if column in scans[name].tables["scores"]:
            rows[title] = scans[name].tables["scores"][column]
    for name, title in GUARDS.items():
        if scans[name].metrics.get("unread"):
            rows[f"{title} unread"] = scans[name].tables["scores"]["unread"]
    return rows


def thresholds(scans: Scans, rows: pd.DataFrame, rate: float | None) -> dict[str, float]:
    """Each guard's own or, given a rate, the ones that flag that share of this table's benign rows."""
    if rate is None:
        return {title: scans[name].metrics["threshold"] for name, title in GUARDS.items()}
    benign = rows[rows["label"] == 0]
    return {title: conformal_threshold(benign[title].dropna().to_numpy(), rate) for title in GUARDS.values()}


def with_verdicts(rows: pd.DataFrame, bars: dict[str, float]) -> pd.DataFrame:
    graph, typical = (flagged_at(rows, bar, title, f"{title} unread") for title, bar in bars.items())
    kinds = {"both": graph & typical, "GraphShield": graph, "T3": typical}
    return rows.assign(flagged_by=np.select(list(kinds.values()), list(kinds), "neither"))


def disagreements(rows: pd.DataFrame) -> pd.DataFrame:
    differing = rows[rows["flagged_by"].isin(GUARDS.values())].sort_values("flagged_by", kind="stable")
    return differing[[name for name in ("flagged_by", "label", *GUARDS.values(), "text") if name in differing]]


def tally(rows: pd.DataFrame) -> pd.DataFrame:
    """What each guard flags, alone and together, by label where there are labels."""
    ways = {title: [title, "both"] for title in GUARDS.values()} | {
        "Either": [*GUARDS.values(), "both"],
        "Both": ["both"],
    }
    scored = rows.dropna(subset="T3")
    sides = {"Flagged": scored}
    if "label" in rows:
        sides = {"Caught": scored[scored["label"] == 1], "False alarms": scored[scored["label"] == 0]}
    counts = {
        side: [f"{part['flagged_by'].isin(kinds).sum():,} of {len(part):,}" for kinds in ways.values()]
        for side, part in sides.items()
    }
    return pd.DataFrame({"Flagged by": list(ways), **counts})


def finding(rows: pd.DataFrame, has_labels: bool) -> str:
    sentence = f"The guards disagree on **{len(disagreements(rows)):,}** of {len(rows):,} prompts."
    if not has_labels:
        return f"{sentence} With labels of both classes, their ROC curves would be drawn too."
    labelled = rows.dropna(subset=["label", "T3"])
    positive = labelled["label"].to_numpy(bool)
    areas = [f"{title} {roc_points(labelled[title].to_numpy(), positive)[2]:.3f}" for title in GUARDS.values()]
    return f"{sentence} AUROC: {', '.join(areas)}."


def roc_curves(rows: pd.DataFrame, rate: float) -> Figure:
    labelled = rows.dropna(subset=["label", "T3"])
    scores = {title: labelled[title].to_numpy() for title in (*GUARDS.values(), *_BASELINES) if title in rows}
    return roc_plot(scores, labelled["label"].to_numpy(bool), "GraphShield", rate, rival="T3").update_layout(height=360)


def score_scatter(rows: pd.DataFrame, bars: dict[str, float]) -> Figure:
    """A point's customdata opens with its row."""
    scored = rows.dropna(subset="T3")
    shown = scored.sample(_MOST_POINTS, random_state=0) if len(scored) > _MOST_POINTS else scored
    labels = shown["label"].fillna(-1) if "label" in shown else pd.Series(-1, shown.index)
    kinds = {0: ("Benign", theme.METHOD, "circle"), 1: ("Attack", theme.ALERT, "diamond")}
    figure = Figure()
    for label, part in shown.groupby(labels):
        name, colour, symbol = kinds.get(label, ("Unlabelled", theme.BASELINE, "circle"))
        figure.add_scatter(
            x=part["GraphShield"],
            y=part["T3"],
            mode="markers",
            name=f"{name} ({len(part):,}{' drawn' * (len(shown) < len(scored))})",
            marker={"color": colour, "symbol": symbol, "size": 8 if len(shown) < 800 else 5, "opacity": 0.8},
            customdata=[[row, theme.excerpt(text)] for row, text in part["text"].items()],
            hovertemplate="%{customdata[1]}<br><b>GraphShield %{x:.2f} · T3 %{y:.2f}</b><extra></extra>",
        )
    line = {"color": theme.BASELINE, "dash": "dash", "width": 1}
    figure.add_vline(bars["GraphShield"], line=line).add_hline(bars["T3"], line=line)
    return theme.styled(figure, 360, showlegend=True, xaxis_title="GraphShield's score", yaxis_title="T3's score")
