"""What both sections show: the repairs step by step, their scores, a sentence, and a look at the file."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, file_state
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab import Result, csv_bytes
from cutaway.engine.methods.rga.lab import figures
from cutaway.engine.methods.rga.lab.rows import read_rows
from cutaway.engine.methods.rga.lab.settings import EXAMPLES, MODELS

_TEMPLATE = pd.DataFrame({"text": ["The soup was cold.", "Lovely cake."], "label": ["negative", "positive"]})
_SCORES = {
    "clean_accuracy": "Clean accuracy",
    "triggered_accuracy": "With the trigger",
    "flip_rate": "Flipped to the target",
    "shift_rate": "Flipped away from it",
    "gap": "Gap to retraining",
    "suspect_agreement": "Suspect labels kept",
}


@st.fragment
def steps(result: Result) -> None:
    curves, scores = st.container(), result.tables["scores"]
    known = sorted(set(scores["step"].tolist()))
    label, key = "Confusion matrices at step", f"step.{result.id}"
    step = linked_choice(st.select_slider, label, known, known[-1], name="step", key=key)
    with curves:
        chart(figures.flip_curves(result, step), "flips")
        reference = " Dashed lines are a retrained model." * ("gap" in scores)
        st.caption(f"Where one line falls to 0 and another climbs to 100%, the backdoor has moved.{reference}")
    chart(figures.confusion_matrices(result, step), "confusion")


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
        for text in answers["text"][answers["form"] == "triggered"].head(1):
            st.caption(f"With the trigger: {plain(text)}")


def preview_rows(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption("CSV, Excel, JSON Lines or Parquet, like this.")
        st.dataframe(_TEMPLATE, hide_index=True)
        st.download_button("Template", csv_bytes(_TEMPLATE), "rows.csv", icon=":material/download:")
    elif values["data"] not in EXAMPLES:
        columns = [values.get(f"{role}_column") for role in ("text", "label", "suspect")]
        try:
            summary, head = _summarise(values["data"], file_state(values["data"]), columns)
        except (CutawayError, OSError) as error:
            st.warning(plain(str(error)))
        else:
            st.caption(plain(summary))
            st.dataframe(head, hide_index=True)


@st.cache_data(max_entries=16, show_spinner="Reading the file")
def _summarise(source: str, changed: list[Any], columns: list[str | None]) -> tuple[str, pd.DataFrame]:
    rows = read_rows(source, *columns)
    marked = f", {rows.usable['suspect'].sum():,} marked as suspect" if "suspect" in rows.frame else ""
    summary = f"{counted(len(rows.usable), 'row')}{marked}. Classes: {listing(rows.classes())}."
    return " ".join([summary, *rows.notes]), rows.usable[["label", "text"]].head(3)
