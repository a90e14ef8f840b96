"""MinPV: the bridge between two sets, mutual information, a path bent by hand, and every path compared."""

from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, remember
from cutaway.app.widgets.canvas import falling_curve
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result
from cutaway.engine.methods.minpv.lab import figures
from cutaway.engine.methods.minpv.lab.settings import METHOD, TrainingSettings
from cutaway.engine.methods.minpv.lab.tour import ROWS

_EDITOR_TIMES = np.linspace(1e-4, 1 - 1e-4, 61)
_MOST_LISTED = 200


def render() -> None:
    heading("minpv")
    ratio = Panel("run", "minpv.ratio", "minpv-moons")
    information = Panel("information", "minpv.information", "minpv-pairs")
    paths = Panel("paths", "minpv.compare", "minpv-paths")
    section = sections(
        {
            "Two sets": "minpv.ratio",
            "Mutual information": "minpv.information",
            "Bend a path": None,
            "Compare paths": "minpv.compare",
        }
    )
    if section == "Two sets":
        _estimate(ratio, ["numerator", "denominator", "path"])
    elif section == "Mutual information":
        _estimate(information, ["data", "x", "y"])
    elif section == "Bend a path":
        _bend(ratio)
    else:
        _compare(paths, ratio)


def _estimate(panel: Panel, first: list[str]) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        _bridge(result)
    with side:
        panel.controls(first, "Estimate", preview=_preview)
        origin(result)
    _scores(result)
    st.markdown("##### How the path was learned")
    fit, bars = st.columns([1.4, 1], gap="medium")
    with fit:
        chart(figures.path_fit(result), "path-fit")
    with bars:
        chart(figures.variances(result), "path-variances")
    st.caption(
        "A path's variance is the area under its curve on the left. It needs no network, so the path is fitted first."
    )
    footer(result)


@st.fragment
def _bridge(result: Result) -> None:
    picture, names, own = st.container(), list(figures.paths_of(result)), result.settings["path"]
    shown = {"format_func": figures.NAMES.__getitem__, "key": f"along.{result.id}"}
    along = linked_choice(st.pills, "Blend along this path", names, own, name="along", **shown)
    with picture:
        chart(figures.bridge(result, along), "bridge")
        reading(result)


def _scores(result: Result) -> None:
    st.markdown("##### Beside plain estimates, on rows that no network trained on")
    tables, picture = st.columns([1, 1], gap="medium")
    with tables:
        st.dataframe(figures.comparison(result), hide_index=True)
        st.caption("Lower error and log loss are better. A ratio of 1 everywhere has a log loss of 0.693.")
        rows = result.without_carried("ratios")
        top = rows.set_axis(rows.index + 1).nlargest(_MOST_LISTED, "log_ratio").rename_axis("row")
        st.caption(f"The {len(top):,} rows that are most typical of the first set, of {len(rows):,}:")
        st.dataframe(top.round(2), height=150)
    with picture:
        chart(figures.estimates(result), "estimates")
        say(f"{ROWS} At most 1,500 are drawn.", "reading")


def _bend(panel: Panel) -> None:
    result, knots = panel.result, _linked_knots(panel)
    paths, moments = figures.paths_of(result, knots), figures.bridge_of(result)
    variance = moments.variance(paths["drawn"])
    side, main = st.columns([1, 2.4], gap="medium")
    with main:
        times = variance / result.metrics["variance_learned"]
        st.markdown(f"Your path has a variance of **{variance:,.0f}**, which is {times:.2f} times the learned path's.")
        chart(figures.bridge(result, "drawn", knots), "bridge")
    with side:
        st.caption("Drag a handle, or use the arrow keys. The dashed line is the learned path.")
        line, guide = (paths[name](_EDITOR_TIMES).alpha for name in ("drawn", "learned"))
        falling_curve("bend", knots, lambda moved: remember("knots", ",".join(map(str, moved))), line, guide)
        st.button(
            "Train along this path",
            type="primary",
            width="stretch",
            disabled=bool(panel.job),
            on_click=panel.start,
            kwargs=result.settings | {"path": "drawn", "knots": knots, "keep": True},
        )
        panel.status()
        origin(result)
    finding(result)
    _scores(result)
    footer(result)


def _linked_knots(panel: Panel) -> list[float]:
    try:
        return list(TrainingSettings.parse({"knots": st.query_params["knots"].split(",")}, "The link").knots)
    except (KeyError, CutawayError):
        return list(panel.result.settings["knots"])


def _compare(panel: Panel, ratio: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        chart(figures.error_by_variance(result), "error-by-variance")
        reading(result)
        st.dataframe(figures.comparison(result), hide_index=True)
    with side:
        panel.controls(["numerator", "denominator", "network", "repeats"], "Train every path", preview=_preview)
        st.button("Take the settings of Two sets", on_click=panel.fill, kwargs=ratio.result.settings, width="stretch")
        origin(result)
    if METHOD.claim.difference in result.metrics and result.settings["network"] == "plain":
        claim_line(result)
    footer(result)


def _preview(values: dict[str, Any]) -> None:
    sources = [values[name] for name in ("numerator", "denominator", "data") if name in values]
    if NOT_CHOSEN in sources:
        st.caption("A table or an array, with a row per sample and 50 rows or more:")
        st.dataframe(pd.DataFrame({"id": ["a", "b", "c"], "x": [1.6, 1.8, 1.7], "y": [31, 58, 44]}), hide_index=True)
