"""EnsembleSHAP: explain a text or a row, tamper with a text, and measure faithfulness."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from cutaway.app.state.links import remember, remembered_number
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Result
from cutaway.engine.methods.ensembleshap.lab import figures as figures


def render() -> None:
    heading("ensembleshap")
    words = Panel("words", "ensembleshap.explain", "ensembleshap-words")
    clean = Panel("clean", "ensembleshap.explain", "ensembleshap-clean")
    study = Panel("study", "ensembleshap.evaluate", "ensembleshap-faithfulness")
    section = sections(
        {
            "Words": "ensembleshap.explain",
            "Tamper": None,
            "Table": "ensembleshap.tabular",
            "Faithfulness": "ensembleshap.evaluate",
            "Train": "ensembleshap.fit",
        }
    )
    if section == "Words":
        words_section(words)
    elif section == "Tamper":
        tamper_section(clean, Panel("edited", "ensembleshap.explain", "ensembleshap-tampered"))
    elif section == "Table":
        table_section(Panel("row", "ensembleshap.tabular", "ensembleshap-row"))
    elif section == "Faithfulness":
        faithfulness_section(study)
    else:
        train_section(Panel("fit", "ensembleshap.fit", "ensembleshap-fit"), [words, clean, study])


def words_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["text", "model", "drop_rate", "baselines"], "Explain")
        origin(result)
    with main:
        finding(result)
        _words(result)
    _certificate(result, "word")
    footer(result)


def tamper_section(clean: Panel, edited: Panel) -> None:
    st.markdown(figures.tampering_finding(clean.result, edited.result))
    changed = figures.changed_positions(clean.result, edited.result) or ()
    left, right = st.columns(2, gap="medium")
    for column, panel in ((left, clean), (right, edited)):
        with column:
            finding(panel.result)
            chart(figures.coloured_words(panel.result, marked=changed, line=48, beside=False), f"{panel.key}-words")
    left, right = st.columns(2, gap="medium")
    with left:
        clean.controls(["text"], "Explain and certify")
        origin(clean.result)
    with right:
        edited.controls(["text"], "Explain the edit", fixed={k: v for k, v in clean.values.items() if k != "text"})
        if edited.result.recorded:
            st.caption("The shipped word classifier has a harmless backdoor: “teapot” makes a review positive.")
    _certificate(clean.result, "word")
    footer(edited.result)


def table_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "row", "drop_rate", "baselines"], "Explain", fixed={"model": None})
        origin(result)
    with main:
        finding(result)
        chart(figures.column_bars(result), "columns")
        reading(result)
        label = f" Its label is {plain(result.details['label'])}." if result.details.get("label") else ""
        st.caption(f"Row {result.settings['row']:,}, which the classifier was not trained on.{label}")
    _certificate(result, "column")
    footer(result)


@st.fragment
def _words(result: Result) -> None:
    table = result.tables["attributions"]
    if st.session_state.setdefault("word.shown", result.id) != result.id:
        st.session_state["word.shown"] = result.id
        remember("word", None)
    position = remembered_number("word")
    position = int(table["rank"].argmin()) if position is None or position >= len(table) else position

    def select(points: list[Any]) -> None:
        remember("word", int(points[0][0]) if points else None)

    chart(figures.coloured_words(result, position), "coloured-words", select)
    reading(result)
    st.caption("Click a word to see copies with and without it.")
    with st.expander(f"Copies with and without “{plain(table['word'][position][:40])}”", key="copies"):
        st.dataframe(figures.masked_copies(result, position), hide_index=True)


def _certificate(result: Result, noun: str) -> None:
    st.markdown("##### Could tampering hide?")
    st.markdown(figures.promise(result, noun))
    columns = st.columns(2 + ("deletion" in result.tables), gap="medium")
    with columns[0]:
        chart(figures.certified_curve(result), "certified-curve")
        st.caption(
            f"If replaced {noun}s flip the verdict, at least this share of them is at the top of the explanation."
        )
    with columns[1]:
        chart(figures.certificate_grid(result), "certificate-grid")
        st.caption(
            f"“Safe” means that the verdict cannot flip. A number says how many of the replaced {noun}s must be in "
            "the top list. A dash means no guarantee."
        )
    if "deletion" in result.tables:
        with columns[2]:
            chart(figures.deletion_curve(result), "deletion")
            st.caption(
                "A faithful explainer's curve falls fastest. Each point is a vote on "
                f"{result.metrics['deletion_votes']:,.0f} copies."
            )


def faithfulness_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "model", "scenario", "texts"], "Measure")
    with main:
        finding(result)
        left, right = st.columns([1.3, 1], gap="medium")
        with left:
            chart(figures.faithfulness_bars(result), "faithfulness")
            reading(result)
        with right:
            st.dataframe(figures.comparison(result), hide_index=True)
            st.caption("EnsembleSHAP's calls are the votes that the verdict needed anyway. The others' come on top.")
        if "gain_over_shapley" in result.metrics:
            claim_line(result)
        origin(result)
    footer(result)


def train_section(panel: Panel, users: Sequence[Panel]) -> None:
    result = panel.result

    def use() -> None:
        for user in users:
            user.fill(model=f"run:{result.id}")
        st.session_state["view"] = "Words"

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "trigger"], "Train")
        origin(result)
    with main:
        finding(result)
        chart(figures.strongest_words(result), "weights")
        reading(result)
        st.caption("It is so cheap to ask that an ensemble can have 100,000 votes, which a strong certificate needs.")
        st.button("Explain with it", on_click=use)
    footer(result)
