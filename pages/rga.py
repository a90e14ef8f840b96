"""RGA: plant a backdoor and compare its repairs, or repair a classifier of your own."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, file_state, template
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab import Result
from cutaway.engine.methods.rga.lab import figures
from cutaway.engine.methods.rga.lab.data import read_rows
from cutaway.engine.methods.rga.lab.settings import EXAMPLES, MARKED_TEXTS, MODELS
from cutaway.engine.methods.rga.lab.tour import CONFUSION

_SHOWN_ROWS = 200
_TEMPLATE = pd.DataFrame({"text": ["The soup was cold.", "Lovely cake."], "label": ["negative", "positive"]})
_SCORES = {
    "clean_accuracy": "Clean accuracy",
    "triggered_accuracy": "With the trigger",
    "flip_rate": "Flipped to the target",
    "shift_rate": "Flipped away from it",
    "gap": "Gap to retraining",
    "suspect_agreement": "Suspect labels kept",
}


def render() -> None:
    heading("rga")
    repair = Panel("repair", "rga.repair", "rga-reviews")
    cleaning = Panel("cleaning", "rga.clean", "rga-cleaned")
    sentence = Panel("sentence", "rga.classify", "rga-sentence")
    if sections({"Plant and repair": "rga.repair", "Repair your own": "rga.clean"}) == "Plant and repair":
        planted_section(repair, sentence)
    else:
        own_section(cleaning, sentence)


def planted_section(panel: Panel, sentence: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        first = ["data", "trigger", "target", "poison_rate"]
        panel.controls(first, "Plant and repair", preview=preview_rows)
        origin(result)
    with main:
        finding(result)
        steps(result)
        score_table(result)
        claim_line(result)
        sentence_box(sentence, result)
    footer(result)


def own_section(panel: Panel, sentence: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        first = ["model", "base_model", "data", "finder"]
        panel.controls(first, "Find and repair", preview=preview_rows)
        st.caption("With no classifier named, one is first trained on the rows as they are.")
        origin(result)
    with main:
        finding(result)
        steps(result)
        score_table(result)
        _suspects(result)
        sentence_box(sentence, result)
    footer(result)


def _suspects(result: Result) -> None:
    if len(candidates := result.tables.get("candidates", ())):
        st.markdown("##### Words tried as triggers")
        share = st.column_config.ProgressColumn
        columns = {
            "phrase": "Word or phrase",
            "label": "Label that it goes with",
            "rows": "Rows",
            "score": None,
            "forces": share("Other rows that it turns to that label", format="percent", min_value=0, max_value=1),
            "carries": share("Rows whose label changes without it", format="percent", min_value=0, max_value=1),
            "is_trigger": "Treated as a trigger",
        }
        st.dataframe(candidates, hide_index=True, column_config=columns)
    st.markdown("##### The suspect rows")
    rows = result.tables["rows"]
    st.dataframe(rows[rows["suspect"]].drop(columns="suspect").head(_SHOWN_ROWS), hide_index=True, height=220)
    st.caption(
        f"Up to {_SHOWN_ROWS} of them. Read some before you trust the repair: rows.csv under Export marks them all."
    )


@st.fragment
def steps(result: Result) -> None:
    curves, scores = st.container(), result.tables["scores"]
    known = sorted(set(scores["step"].tolist()))
    label, key = "Confusion matrices at step", f"step.{result.id}"
    step = linked_choice(st.select_slider, label, known, known[-1], name="step", key=key)
    with curves:
        chart(figures.flip_curves(result, step), "flips")
        reading(result)
    chart(figures.confusion_matrices(result, step), "confusion")
    say(CONFUSION, "reading")


def score_table(result: Result) -> None:
    found = result.metrics
    table = pd.DataFrame(
        {"Model": title}
        | {heading: 100 * found[f"{model}_{name}"] for name, heading in _SCORES.items() if f"{model}_{name}" in found}
        for model, title in MODELS.items()
        if f"{model}_clean_accuracy" in found
    )
    formats: dict[str, Any] = {heading: st.column_config.NumberColumn(format="%.1f%%") for heading in _SCORES.values()}
    formats[_SCORES["gap"]] = st.column_config.NumberColumn(format="%.1f points")
    st.dataframe(table, hide_index=True, column_config=formats, placeholder="")
    saved = " RGA with cut-off is the saved repair: see repaired.zip under Export." * ("repaired" in result.files)
    st.caption(f"On {counted(int(found['test_rows']), 'test row')}, after the last step.{saved}")


def sentence_box(panel: Panel, source: Result) -> None:
    run = f"run:{source.id}"
    has_weights = "repaired" in source.files

    def ask() -> None:
        panel.start(run=run, text=st.session_state["typed_sentence"], lane="quick" if has_weights else "long")

    st.markdown("##### Try a sentence")
    with st.form("sentence", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Sentence", panel.values["text"], key="typed_sentence", label_visibility="collapsed")
        st.form_submit_button("Ask each model", on_click=ask, disabled=bool(panel.job))
    if not has_weights:
        st.caption("This run holds no weights, so your first sentence trains its models again: a minute or two.")
    panel.status()
    if panel.result.settings["run"] == run:
        answers = panel.result.tables["answers"]
        chart(figures.answer_bars(panel.result), "answers")
        reading(panel.result)
        for text in answers["text"][answers["form"] == "triggered"].head(1):
            st.caption(f"With the trigger: {plain(text)}")


def preview_rows(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        template("CSV, Excel, JSON Lines or Parquet, like this.", _TEMPLATE, "rows.csv")
    elif values["data"] not in EXAMPLES:
        try:
            summary = _summarise(values["data"], file_state(values["data"]))
        except (CutawayError, OSError) as error:
            st.warning(plain(str(error)))
        else:
            st.caption(plain(summary))


@st.cache_data(max_entries=16, show_spinner="Reading the file")
def _summarise(source: str, changed: list[Any]) -> str:
    rows = read_rows(source, MARKED_TEXTS)
    marked = f", {rows.usable['suspect'].sum():,} marked as suspect" if "suspect" in rows.frame else ""
    summary = f"{counted(len(rows.usable), 'row')}{marked}. Classes: {listing(rows.classes())}."
    return " ".join([summary, *rows.table.notes])
