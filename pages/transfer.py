"""Capability transfer: the study on an invented language, and the calculator for a user's own scores."""

import html
from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, template
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.transfer.lab import figures
from cutaway.engine.methods.transfer.lab.settings import METHOD
from cutaway.engine.methods.transfer.lab.tour import FILTERS
from cutaway.engine.plots import theme

_MODELS = {"weak": "Weak model", "tuned": "Student", "strong": "Teacher"}
_COLUMNS = {"label": "Tuned on", "recovered": "Gap recovered", "ceiling": "Predicted", "tuned": "Words right"}


def render() -> None:
    heading("transfer")
    real = Panel("study", "transfer.measure", "transfer-pythia")
    tiny, scores = Panel("tiny", "transfer.measure", "transfer-measure"), Panel("gap", "transfer.gap", "transfer-gap")
    section = sections({"The study": "transfer.measure", "Tiny model": None, "Your own scores": "transfer.gap"})
    if section == "Your own scores":
        _calculator(scores)
    else:
        _study(tiny if section == "Tiny model" else real)


def _study(panel: Panel) -> None:
    result, metrics = panel.result, panel.result.metrics
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        if "recovered_near" in metrics:
            chart(kept(figures.gap_bar, result), "gap")
        chart(kept(figures.overview, result), "sweeps")
        reading(result)
    with side:
        panel.controls(["model", "near_overlap", "requests", "repeats"], "Run the study")
        origin(result)
        if result.id == "transfer-pythia":
            st.caption("“Tiny model” is quicker to run, and also varies the data, the teacher and the filter.")
    if METHOD.claim.difference in metrics:
        claim_line(result)
    left, right = st.columns(2, gap="medium")
    with left:
        _sentence(result)
    with right:
        if "recovered_near" in metrics and len(figures.filters(result)) > 1:
            _filter(result)
    with st.expander(f"Every student, as the mean of {counted(result.settings['repeats'], 'seed')}"):
        percent = dict.fromkeys(list(_COLUMNS.values())[1:], st.column_config.NumberColumn(format="percent"))
        table = figures.summary(result)[list(_COLUMNS)].round(3).rename(columns=_COLUMNS)
        st.dataframe(table, hide_index=True, column_config=percent, placeholder="–")
        st.caption("“No filter” is the upper control: it alone is given the withheld topic.")
    footer(result)


@st.fragment
def _sentence(result: Result) -> None:
    st.markdown("##### A withheld sentence, translated by all three")
    words = result.tables["words"]
    number = linked_choice(st.pills, "Sentence", (words["sentence"].unique() + 1).tolist(), 1, name="sentence")
    words = words[words["sentence"] == number - 1]
    lines = ["<td>Source word</td>" + "".join(f"<td>{html.escape(word)}</td>" for word in words["source"])]
    for model, name in _MODELS.items():
        lines.append(f"<td>{name}</td>" + "".join(f"<td>{_word(row, model)}</td>" for _, row in words.iterrows()))
    rows = "".join(f"<tr>{line}</tr>" for line in lines)
    st.html(f'<table style="width:100%;line-height:2.4">{rows}</table>')
    st.caption("Blue: right. Orange with a star: leaked, as the weak model had it wrong. Struck: wrong.")


def _word(row: pd.Series, model: str) -> str:
    word = html.escape(row[model])
    if row[model] != row["right"]:
        return f'<s class="token" style="opacity:0.7">{word}</s>'
    leaked = model == "tuned" and row["weak"] != row["right"]
    colour = theme.ALERT if leaked else theme.METHOD
    return f'<span class="token" style="background:{colour}55">{word}{" ★" * leaked}</span>'


@st.fragment
def _filter(result: Result) -> None:
    st.markdown("##### What a wider filter buys, and what it costs")
    rows = figures.filters(result).set_index("strictness")
    strictness = linked_choice(
        st.select_slider,
        "Decline a request that has",
        [int(each) for each in rows.index],
        0,
        name="filter",
        format_func=lambda k: f"{counted(k, 'shared word')}" if k else "a withheld subject",
    )
    chart(kept(figures.filter_price, result, strictness), "filter")
    say(FILTERS, "reading")
    row = rows.loc[strictness]
    st.caption(
        f"The student recovers {row['recovered']:z.0%}. The filter declines {row['near_declined']:.0%} of honest "
        f"requests on the near topic, and {row['honest_declined']:.0%} over all three permitted topics."
    )


def _calculator(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        typed = ["weak", "tuned", "strong"]
        from_file = panel.values["data"] is not None
        fixed = {name: panel.values[name] for name in typed} if from_file else {}
        panel.controls(["data", *typed * (not from_file)], "Work it out", fixed=fixed, preview=_template)
        if from_file != (panel.values["data"] is not None):
            st.rerun()
    with main:
        finding(result)
        chart(kept(figures.by_task, result), "tasks")
        reading(result)
        st.dataframe(result.tables["tasks"].round(3), hide_index=True, placeholder="–")
        if result.recorded:
            st.caption("These scores are made up, to show the form. Type or upload your own.")
        origin(result)
    footer(result)


def _template(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        example = {"task": ["sums", "sums"], "weak": [0, 1], "tuned": [1, 1], "strong": [1, 1]}
        template("A row for each item or seed, like this.", pd.DataFrame(example), "scores.csv")
