"""RAV: linked maps of each view, a card for each cluster, the comparison, and what the weights make of a bad view."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, remember_rows, remembered_rows
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.exports import download
from cutaway.app.widgets.maps import map_layout
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, file_state
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result, csv_bytes
from cutaway.engine.methods.rav import read_views
from cutaway.engine.methods.rav.lab import figures
from cutaway.engine.methods.rav.lab.settings import METHOD, READING_SETTINGS
from cutaway.engine.plots import theme

_MOST_LISTED = 1000
_MOST_CARDS, _CARDS_ACROSS = 12, 3


def render() -> None:
    heading("rav")
    panel = Panel("run", "rav.cluster", "rav-digits")
    result = panel.result
    names = st.session_state.setdefault(f"rav.names.{result.id}", {})
    side, main = st.columns([1, 2.8], gap="medium")
    with main:  # first, so that the picture does not wait for the preview to read the data
        with st.container(horizontal=True, vertical_alignment="center"):
            with st.container():
                finding(result)
            with st.container(width="content"):
                layout = map_layout(result, "rav.map", "rav-map")
        _maps(result, layout, names)
    with side:
        panel.controls(["data", "clusters"], "Cluster", preview=_preview)
        origin(result)
    _comparison(result, panel)
    _weights(result, panel)
    st.markdown("##### Which rows each view finds alike")
    chart(kept(figures.relation_matrices, result), "relations")
    st.caption(
        "Each square compares some rows with each other, sorted by cluster. Bright blocks on the diagonal mean that "
        "the view sees the clusters. Training asks each view's square to resemble the last one."
    )
    footer(result, {"assignments.csv": partial(_named_rows, result, names)})


@st.fragment
def _maps(result: Result, layout: Result | None, names: dict[int, str]) -> None:
    key, epochs = f"rav.rows.{result.id}", result.arrays["epochs"].tolist()
    table = result.without_carried("assignments")
    if "rav.linked" not in st.session_state:  # the link's rows belong to the link's run alone
        st.session_state["rav.linked"] = st.session_state[key] = remembered_rows("rows", len(table))
    picture = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        epoch = linked_choice(
            st.select_slider, "Training epoch", epochs, epochs[-1], name="epoch", key=f"epoch.{result.id}"
        )
        rows = st.session_state.get(key, [])
        remember_rows("rows", rows)
        st.button("Clear the selection", on_click=st.session_state.pop, args=[key, None], disabled=not rows)
        download("Rows with their clusters", partial(_named_rows, result, names), "assignments.csv")
    with picture:
        figure = kept(figures.linked_maps, result, epochs.index(epoch), tuple(rows), layout, names=tuple(names.items()))
        chart(figure, "view-maps", lambda picked: st.session_state.update({key: picked}), lasso=True)
        reading(result)
        say("**Drag around some dots**, or click a cluster below, to light the same rows in every map.", "reading")

    _cards(result, table, key, names)
    if rows:
        title, listed = "The selected rows", result.tables["assignments"].loc[sorted(set(rows))]
        listed = listed.sort_values("typicality", ascending=False) if "typicality" in table else listed
    else:
        title = "Rows the views disagree on"
        listed = table[table["dissenting_views"] > 0].sort_values("confidence")
    st.markdown(f"##### {title} ({len(listed):,} of {len(table):,})")
    st.dataframe(
        listed.head(_MOST_LISTED).rename(lambda row: row + 1).rename_axis("row"),
        height=215,
        column_config=dict.fromkeys(("confidence", "typicality"), st.column_config.NumberColumn(format="%.2f")),
    )


def _cards(result: Result, table: pd.DataFrame, key: str, names: dict[int, str]) -> None:
    if "clusters" not in result.tables or result.details["no_structure"]:
        return
    st.markdown("##### What each cluster is")
    say(
        "Each card gives a cluster's stability, its most typical rows, and the columns in which it differs most from "
        "the other rows. Names that you type go into the download, and last until you reload the page.",
        "reading",
    )
    clusters = result.tables["clusters"].sort_values("rows", ascending=False, kind="stable").to_dict("records")
    if len(clusters) > _MOST_CARDS and not st.toggle(f"Show all {len(clusters)}, not only the {_MOST_CARDS} largest"):
        clusters = clusters[:_MOST_CARDS]
    pictures, described = figures.typical_images(result), result.tables["descriptions"].to_dict("records")
    row_names = (table.index + 1 if table.columns[0] == "cluster" else table.iloc[:, 0]).to_numpy()
    typical, assigned = result.arrays["typical_rows"], table["cluster"].to_numpy()

    def rename(cluster: int, widget: str) -> None:
        names[cluster] = st.session_state[widget].strip()

    for start in range(0, len(clusters), _CARDS_ACROSS):
        for column, about in zip(st.columns(_CARDS_ACROSS), clusters[start:], strict=False):
            cluster, widget = about["cluster"], f"rav.name.{result.id}.{about['cluster']}"
            rows = table.index[assigned == cluster].tolist()
            with column.container(border=True, height="stretch", gap="xsmall"):
                swatch = f':color[●]{{foreground="{theme.GROUPS[cluster % len(theme.GROUPS)]}"}}'
                light: dict[str, Any] = {"on_click": st.session_state.update, "args": [{key: rows}], "type": "tertiary"}
                st.button(f"{swatch} **Cluster {cluster}** · {len(rows):,} rows", key=f"{widget}.light", **light)
                naming: dict[str, Any] = {
                    "key": widget,
                    "on_change": rename,
                    "args": [cluster, widget],
                    "max_chars": 60,
                }
                naming |= {"placeholder": "Name it", "label_visibility": "collapsed"}
                st.text_input(f"Name of cluster {cluster}", names.get(cluster, ""), **naming)
                if cluster in pictures:
                    address = figures.png_address(np.hstack(list(pictures[cluster])))
                    st.html(f'<img src="{address}" alt="Typical rows of cluster {cluster}" style="max-width:100%">')
                st.caption(_card_text(about, row_names[typical[assigned[typical] == cluster]], described))


def _card_text(about: dict[Any, Any], typical: np.ndarray, described: list[dict[Any, Any]]) -> str:
    rows = [str(each)[:20] for each in typical[:3]]
    top = [row for row in described if row["cluster"] == about["cluster"]][:3]
    lines = ["- " + plain(f"{row['summary']} ({row['view']})") for row in top]
    stability = "–" if np.isnan(about["stability"]) else f"{about['stability']:.2f}"
    opening = f"Stability **{stability}** · typical rows: {plain(', '.join(rows))}"
    return f"{opening}\n\n" + ("\n".join(lines) or "No single column differs by more than chance.")


def _named_rows(result: Result, names: dict[int, str]) -> bytes:
    table = result.tables["assignments"].copy()
    if any(names.values()):
        called = table["cluster"].map(names).fillna("")
        table.insert(list(table).index("cluster") + 1, "cluster_name", called, allow_duplicates=True)
    return csv_bytes(table)


def _comparison(result: Result, panel: Panel) -> None:
    st.markdown("##### Against simple methods, on the same views")
    table, curve = st.columns([2, 1], gap="medium")
    with table:
        st.dataframe(figures.comparison(result), hide_index=True)
        scores = "Accuracy, NMI, ARI and purity compare the clusters with the labels. " * ("acc" in result.metrics)
        seeds = result.settings["repeats"]
        say(
            f"Higher is better. {scores}Modularity needs no labels, but the start is chosen by it, so it favours RAV. "
            + f"The figures are means of {seeds} seeds, ± their standard deviation." * (seeds > 1),
            "reading",
        )
    with curve:
        if "cluster_counts" in result.tables:
            chart(kept(figures.count_curve, result), "cluster-counts")
            st.caption("The number suggested is the lowest that comes within 1% of the peak.")
        else:
            chart(kept(figures.loss_curve, result), "losses")
            st.caption("The networks first learn the start. The loss jumps when they must also agree with each other.")
    if "over_ablated" in result.metrics and METHOD.claim.settings.items() <= result.settings.items():
        claim_line(result)
    else:
        st.button(
            "Test the paper's claim on this data",
            help="Five seeds from a random start, with the paper's view weights and with even ones. It needs labels, "
            "and trains 70 times.",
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
        st.caption("A thicker line means that training asks those two views to agree more.")
    with bars:
        chart(kept(figures.weight_bars, result), "view-weights")
        st.caption(
            "Our weights (blue) count the nearest neighbours that views share. The paper's (grey) ignore which row "
            "is which, so they do not measure a view's quality."
        )
    with test:
        st.markdown("Shuffle one view's rows, and see which weighting notices.")
        view = st.selectbox("View", result.details["views"])
        share = st.slider("Rows shuffled", 0.1, 1.0, 1.0, 0.1, "percent")
        same = result.settings | {"clusters": result.metrics["clusters"], "repeats": 1, "corruption": share}
        same |= {"search_weights": False, "ablation": None}  # or each click would train 14 times
        busy = bool(panel.job)
        st.button("Shuffle it", on_click=panel.start, kwargs=same | {"corrupt": view}, disabled=busy, width="stretch")
        if result.settings["corrupt"]:
            st.button(
                "Restore it", on_click=panel.start, kwargs=same | {"corrupt": None}, disabled=busy, width="stretch"
            )
        if busy:
            st.caption("Training. Its progress is at the top of the page.")


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption(
            "A .mat or .npz file, a workbook with a sheet per view, one wide table, or a table per view. Add a zip "
            "of images that are named by id to make them a view too."
        )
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
    text = [f"A model embeds the {kind}." for kind in ("text", "images") if (summary["kind"] == kind).any()]
    return summary[["view", "columns", *odd]], [found, *read.notes, *(plans[name] for name in odd), *text]
