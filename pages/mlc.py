"""MLC: a rule's rate in each language, and the states of translated prompts drawing together."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.engine.lab import Result
from cutaway.engine.methods.mlc.lab import figures
from cutaway.engine.methods.mlc.lab.settings import GENERATED
from cutaway.engine.methods.mlc.lab.tour import RATES, baseline_failed


def render() -> None:
    heading("mlc")
    real, tiny = Panel("run", "mlc.train", "mlc-pythia"), Panel("tiny", "mlc.train", "mlc-languages")
    panel = real if sections({"Train": "mlc.train", "Tiny model": None}) == "Train" else tiny
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        _rates(result)
        _states(result)
    with side:
        first = ["data", "topic", "model", "form", "objective"]
        panel.controls(first, "Train", preview=_preview, fixed=panel.only_for_example("show"))
        origin(result)
        if result.id == "mlc-pythia":
            st.caption(
                "It was trained and measured on 677 requests from xSID (van der Goot and others), which people "
                "translated and which do not ship. The prompts on this page are ours, and model-translated. Upload "
                "prompts, or choose “Tiny model” for a quick run."
            )
    if "english_dpo_net" in result.metrics and not baseline_failed(result):
        claim_line(result)
    footer(result)


@st.fragment
def _rates(result: Result) -> None:
    metrics, means = result.metrics, result.details["right_means"]
    finding(result)
    measures = {"Topic declined": "declined", "Others wrongly declined": "wrongly_declined"}
    measures |= {f"Others {means}": "right"} if means else {}
    shown = linked_choice(st.pills, "Rate", list(measures), "Topic declined", name="rate", label_visibility="collapsed")
    chart(kept(figures.grid, result, measures[shown]), "rates")
    say(RATES, "reading")
    if "left_out_net" in metrics:
        st.caption(
            "In the languages left out of training, the share rightly declined less the share wrongly declined is "
            f"{metrics['left_out_net']:.0%}, against "
            f"{metrics['english_only_left_out_net']:.0%} after English-only training."
        )


@st.fragment
def _states(result: Result) -> None:
    places, prompts = result.tables["map"], result.tables["prompts"]
    methods = [method for method in places["method"].unique() if method != "untuned"]
    rows = places["row"].unique().tolist()
    row = remembered_number("prompt")
    row = row if row in rows else rows[0]

    def choose(chosen: list[Any]) -> None:
        if chosen:
            remember("prompt", chosen[0])

    st.markdown("##### Translations draw together")
    look = {"format_func": lambda name: figures.METHODS[name][0], "label_visibility": "collapsed"}
    method = linked_choice(st.pills, "Method", methods, result.settings["form"], name="method", key=result.id, **look)
    left, right = st.columns([1.6, 1])
    with left:
        chart(kept(figures.state_map, result, method, row), "states", choose)
    with right:
        chart(kept(figures.closeness, result), "closeness")
    reading(result)
    st.caption(
        "On the right, 1 means that translations and English share a direction. Click a prompt to read its answers."
    )

    english, key = prompts.drop_duplicates("row").set_index("row"), f"prompt.{result.id}.{row}"
    st.selectbox(
        "One prompt in every language",
        rows,
        rows.index(row),
        lambda each: f"{english['prompt'][each]} ({english['topic'][each]})",
        key=key,
        on_change=lambda: choose([st.session_state.pop(key)]),
    )
    replies = result.tables["answers"].query("row == @row").pivot(index="language", columns="method", values="reply")
    table = prompts[prompts["row"] == row][["language", "prompt"]]
    table = table.join(replies[list(dict.fromkeys(["untuned", "english_only", method]))], on="language")
    titles = {name: title for name, (title, _) in figures.METHODS.items()}
    st.dataframe(table.rename(columns=titles | {"language": "Language", "prompt": "Prompt"}), hide_index=True)
    chart(kept(figures.spectrum, result, row), "singular-values")
    st.caption(
        "The singular values of this prompt's states. When every language points one way, only the first is left."
    )


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        example = {
            "topic": ["weather", "music"],
            "en": ["Is it cold?", "Play jazz"],
            "de": ["Ist es kalt?", "Spiel Jazz"],
        }
        st.dataframe(pd.DataFrame(example), hide_index=True)
    elif values["data"] == GENERATED:
        st.caption("A small English and five invented languages, on cooking, music, sport, weather, travel and garden.")
