"""NcPU: the embedding and the pseudo-labels over the epochs, the likely hidden positives, and the baselines."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, file_state
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result
from cutaway.engine.methods.ncpu.lab import figures
from cutaway.engine.methods.ncpu.lab.data import EXAMPLES, read_rows
from cutaway.engine.methods.ncpu.lab.settings import METHOD, READING_SETTINGS
from cutaway.engine.methods.ncpu.lab.tour import BARS

_MOST_LISTED = 200


def render() -> None:
    heading("ncpu")
    panel = Panel("run", "ncpu.fit", "ncpu-digits")
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        _explore(result)
    with side:
        panel.controls(["data", "compare", "baselines_with_noisncl"], "Find the positives", preview=_preview)
        origin(result)
    if "comparison" in result.tables:
        _comparison(result, panel)
    footer(result)


@st.fragment
def _explore(result: Result) -> None:
    table, key = result.tables["predictions"], f"ncpu.row.{result.id}"
    if "ncpu.linked" not in st.session_state:  # the link's row belongs to the link's run alone
        st.session_state["ncpu.linked"] = st.session_state[key] = remembered_number("row")
    drawn = table.iloc[result.arrays["sample"]]
    row: Any = st.session_state.get(key)
    remember("row", row if row in drawn.index else None)
    row = int(row if row in drawn.index else drawn["rank"].fillna(len(table)).idxmin())

    picture = st.container()
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        colours = ["pseudo-label", "probability", *["truth"] * ("label" in table)]
        hidden = {"label_visibility": "collapsed"}
        colour = linked_choice(st.segmented_control, "Colour", colours, colours[0], name="colour", **hidden)
        share = "all" if len(drawn) == len(table) else f"{len(drawn):,} of {len(table):,}"
        st.caption(f"The picture holds {share} rows. Click one to follow it.")
    with picture:
        figure = kept(figures.embedding_map, result, row, colour)
        chart(figure, "embedding", lambda picked: st.session_state.update({key: next(iter(picked), None)}))
        reading(result)

    ranked, detail = st.columns([1.4, 1], gap="medium")
    with ranked:
        orders = ["Likeliest hidden positives", "Least certain"]
        order = linked_choice(st.segmented_control, "List", orders, orders[0], name="list", **hidden)
        number = st.column_config.NumberColumn
        columns = {
            "picture": st.column_config.ImageColumn("", width=44),
            "probability": number(format="%.3f"),
            "log_odds": number("log-odds", format="%.1f"),
            "pseudo_label": None,
            "label": number("truth"),
        }
        listed = figures.ranking(result, _MOST_LISTED, doubtful=order != orders[0])
        st.dataframe(listed, height=285, column_config=columns)
        st.caption("The probabilities are overconfident: trust their order. Export has every row.")
    with detail:
        _row(result, row)


def _row(result: Result, row: int) -> None:
    about = result.tables["predictions"].iloc[row]
    with st.container(horizontal=True, vertical_alignment="center"):
        if picture := figures.picture(result, row):
            st.image(picture, width=40)
        standing = "a known positive" if about["labeled"] else f"rank {about['rank']:,.0f}"
        st.markdown(f"**Row {row + 1:,}**, {standing}")
    if text := about.get("text") or about.get("file"):
        st.caption(plain(text[:400]))
    chart(kept(figures.row_history, result, row), "row-history")
    st.caption(
        "The pseudo-label moves toward the nearer class at each epoch. While the classifier is sure that the row is "
        "negative, the row is held negative for training."
    )


def _comparison(result: Result, panel: Panel) -> None:
    table, settings = result.tables["comparison"], result.settings
    st.markdown("##### Beside the baselines, on held-out rows")
    bars, curve = st.columns([1.7, 1], gap="medium")
    with bars:
        chart(kept(figures.method_bars, result), "methods")
        say(BARS, "reading")
        told = table.loc[table["method"] == "nnpu", "prior"].mean()
        source = "your" if settings["prior"] else "the true" if "true_prior" in result.metrics else "NcPU's estimated"
        st.caption(
            f"Each method trains the same network on 70% of the rows. Seeds: {settings['repeats']}. "
            f"uPU and nnPU are told {source} prior, {told:.2f}."
        )
    with curve:
        if settings["wrong_priors"]:
            chart(kept(figures.prior_curve, result), "priors")
            st.caption("nnPU is only as good as the prior that it is told. NcPU takes none.")
        else:
            again = settings | {"wrong_priors": True, "keep": True}
            st.button("Tell nnPU a wrong prior", on_click=panel.start, kwargs=again, disabled=bool(panel.job))
    claim = dict(METHOD.claim.settings)
    if "over_nnpu" in result.metrics and all(settings[name] == claim[name] for name in claim if name != "repeats"):
        claim_line(result)
    else:
        st.button(
            "Test the paper's claim on this data",
            help="Five seeds of the paper's form against nnPU with the true prior. It needs true labels.",
            on_click=panel.start,
            kwargs=settings | claim | {"baselines_with_noisncl": False, "wrong_priors": False, "keep": True},
            disabled=bool(panel.job) or "accuracy" not in result.metrics,
        )
    if panel.job:
        st.caption("Training. Its progress is at the top of the page.")
    if (why := st.expander("Why does its pair loss take a square root?", key="why", on_change="rerun")).open:
        with why:
            chart(kept(figures.gradient_curves), "gradients")
            st.caption("The plain loss pulls hardest on unrelated pairs. NcPU's pulls hardest on the close ones.")


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption(
            "Numbers, categories or text, as below or in two files, positives.csv and unlabelled.csv. "
            "Or images, in folders named positive and unlabelled."
        )
        example = {"age": [31, 58, 44], "plan": ["pro", "free", "pro"], "labeled": [1, 0, 0]}
        st.dataframe(pd.DataFrame(example), hide_index=True)
    elif values["data"] not in tuple(EXAMPLES):
        options = {name: values[name] for name in READING_SETTINGS}
        try:
            st.caption(plain(_describe(values["data"], file_state(values["data"]), options)))
        except CutawayError as error:
            st.warning(plain(str(error)))


@st.cache_data(max_entries=8, ttl=60, show_spinner="Reading the rows")
def _describe(data: Any, changed: list[Any], options: dict[str, Any]) -> str:
    rows = read_rows(data, **options)
    return " ".join([str(rows), *rows.notes])
