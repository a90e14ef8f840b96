"""RAV: linked maps of each view, the comparison, and what the weights make of a bad view."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, remember_rows, remembered_rows
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.maps import map_layout
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, file_state
from cutaway.app.widgets.results import claim_line, footer, heading, origin
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result
from cutaway.engine.methods.rav import read_views
from cutaway.engine.methods.rav.lab import figures
from cutaway.engine.methods.rav.lab.settings import METHOD, READING_SETTINGS

_MOST_LISTED = 1000
_MOST_CARDS, _CARDS_ACROSS = 12, 3


def render() -> None:
    heading("rav")
    panel = Panel("run", "rav.cluster", "rav-digits")
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:  # first, so that the picture does not wait for the preview to read the data
        st.markdown(figures.finding(result))
        _maps(result, map_layout(result, "rav.map", "rav-map"))
    with side:
        panel.controls(["data", "clusters"], "Cluster", preview=_preview)
        origin(result)
    _comparison(result, panel)
    _weights(result, panel)
    st.markdown("##### Who is near whom")
    chart(kept(figures.relation_matrices, result), "relations")
    st.caption("A few rows against each other, sorted by cluster. Bright blocks mean that a view sees the clusters.")
    footer(result)


@st.fragment
def _maps(result: Result, layout: Result | None) -> None:
    key, epochs = f"rav.rows.{result.id}", result.arrays["epochs"].tolist()
    table = result.without_carried("assignments")
    if "rav.linked" not in st.session_state:  # the link's rows belong to the link's run alone
        st.session_state["rav.linked"] = st.session_state[key] = remembered_rows("rows", len(table))
    picture = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        epoch = linked_choice(st.select_slider, "Epoch", epochs, epochs[-1], name="epoch", key=f"epoch.{result.id}")
        rows = st.session_state.get(key, [])
        remember_rows("rows", rows)
        st.button("Clear the selection", on_click=st.session_state.pop, args=[key, None], disabled=not rows)
    with picture:
        figure = kept(figures.linked_maps, result, epochs.index(epoch), tuple(rows), layout)
        chart(figure, "view-maps", lambda picked: st.session_state.update({key: picked}), lasso=True)
        st.caption("Each dot is a row, placed by what that view's network learnt. Lasso some to light them in all.")

    _cards(result, table, key)
    if rows:
        title, listed = "The selected rows", table.loc[sorted(set(rows))]
    else:
        title, listed = (
            "Rows the views disagree on",
            table[table["dissenting_views"] > 0].sort_values("confidence"),
        )
    st.markdown(f"##### {title} ({len(listed):,} of {len(table):,})")
    confidence = st.column_config.NumberColumn(format="%.2f")
    st.dataframe(
        listed.head(_MOST_LISTED).rename(lambda row: row + 1).rename_axis("row"),
        height=215,
        column_config={"confidence": confidence},
    )


def _cards(result: Result, table: pd.DataFrame, key: str) -> None:
    if "descriptions" not in result.tables or result.metrics["structure_p"] >= 0.05:
        return
    st.markdown("##### What sets each cluster apart")
    described, members = result.tables["descriptions"], table.groupby("cluster").indices
    largest = sorted(members, key=lambda cluster: -len(members[cluster]))[:_MOST_CARDS]
    for start in range(0, len(largest), _CARDS_ACROSS):
        for column, cluster in zip(st.columns(_CARDS_ACROSS), largest[start:], strict=False):
            top, rows = described[described["cluster"] == cluster].head(3), members[cluster].tolist()
            with column.container(border=True, height="stretch", gap="xsmall"):
                light: dict[str, Any] = {"on_click": st.session_state.update, "args": [{key: rows}], "type": "tertiary"}
                st.button(f"**Cluster {cluster}** · {len(rows):,} rows", icon=":material/visibility:", **light)
                lines = [f"- {plain(f'{row.view}: {row.summary}')}" for row in top.itertuples()]
                st.caption("\n".join(lines) or "No single column differs by more than chance.")
    st.caption("Click a cluster to light its rows in the maps. The table `descriptions`, at the foot, has more.")


def _comparison(result: Result, panel: Panel) -> None:
    st.markdown("##### Beside simple methods, on the same prepared views")
    table, curve = st.columns([2, 1], gap="medium")
    with table:
        st.dataframe(figures.comparison(result), hide_index=True)
        st.caption(
            f"Higher is better. Seeds: {result.settings['repeats']} (± is their standard deviation). "
            "Modularity needs no labels, but the start is chosen by it, so it favours RAV."
        )
    with curve:
        if "cluster_counts" in result.tables:
            chart(kept(figures.count_curve, result), "cluster-counts")
        else:
            chart(kept(figures.loss_curve, result), "losses")
            st.caption("The loss steps up where the joint terms are added.")
    if "random_start_over_kmeans" in result.metrics and result.settings["weighting"] == "paper":
        claim_line([result])
    else:
        st.button(
            "Test the paper's claim on this data",
            help="Five seeds with the paper's weights, from a random start, against k-means.",
            on_click=panel.start,
            kwargs=result.settings | dict(METHOD.claim.settings) | {"keep": True},
            disabled=bool(panel.job) or "acc" not in result.metrics,
        )


def _weights(result: Result, panel: Panel) -> None:
    st.markdown("##### How much each view counts")
    graph, bars, test = st.columns([1, 1.2, 0.8], gap="medium")
    with graph:
        titles = figures.WEIGHTINGS
        shown = linked_choice(
            st.segmented_control, "Pairs of views", list(titles), "neighbours", name="pairs", format_func=titles.get
        )
        chart(kept(figures.weight_graph, result, shown), "pair-weights")
    with bars:
        chart(kept(figures.weight_bars, result), "view-weights")
        st.caption("The paper's distance ignores which row is which, so it is no measure of a view's quality.")
    with test:
        st.markdown("Shuffle one view's rows, and see which weighting notices.")
        view = st.selectbox("View", result.details["views"])
        share = st.slider("Rows shuffled", 0.1, 1.0, 1.0, 0.1, "percent")
        same = result.settings | {"clusters": result.metrics["clusters"], "repeats": 1, "corruption": share}
        busy = bool(panel.job)
        st.button("Corrupt it", on_click=panel.start, kwargs=same | {"corrupt": view}, disabled=busy, width="stretch")
        if result.settings["corrupt"]:
            st.button(
                "Restore it", on_click=panel.start, kwargs=same | {"corrupt": None}, disabled=busy, width="stretch"
            )
        if busy:
            st.caption("Training. Its progress is at the top of the page.")


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption("A .mat or .npz file, a workbook with a sheet per view, one wide table, or a table per view:")
        st.dataframe(
            pd.DataFrame({"id": ["a", "b", "c"], "height": [1.6, 1.8, 1.7], "age": [31, 58, 44]}), hide_index=True
        )
        return
    options = {name: values[name] for name in READING_SETTINGS}
    try:
        summary, notes = _summarise(values["data"], file_state([values["data"], values["labels"]]), options)
    except CutawayError as error:
        st.warning(plain(str(error)))
        return
    st.caption(plain(" ".join(notes)))
    st.dataframe(summary, hide_index=True)


@st.cache_data(max_entries=8, show_spinner="Reading the views")
def _summarise(data: Any, changed: list[Any], options: dict[str, Any]) -> tuple[pd.DataFrame, list[str]]:
    read = read_views(data, **options)
    summary = read.summary()
    found = f"{read.rows:,} rows, {'with' if read.labels is not None else 'without'} labels."
    plans = {"missing": "Missing values take their column's mean.", "constant": "Constant columns are left out."}
    odd = [name for name in plans if summary[name].any()]
    text = ["Text is embedded by a model."] * bool((summary["kind"] == "text").any())
    return summary[["view", "columns", *odd]], [found, *read.notes, *(plans[name] for name in odd), *text]
