"""One run: its picture, its label, its contents, and the form to run it again."""

from datetime import datetime

import pandas as pd
import streamlit as st

from cutaway.app.state.opening import go_to
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.exports import export_tab
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import origin, tables_tab
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import (
    MOST_NAME,
    MOST_NOTE,
    Result,
    caption_of,
    find_experiment,
    is_own,
    is_study,
    label_run,
    method_behind,
    paragraph,
    read_label,
    run_title,
    stop_sharing,
)
from cutaway.engine.text import as_text
from cutaway.pages.history.listing import select

_FIRST_SETTINGS = 4


def show(result: Result) -> None:
    experiment = find_experiment(result.experiment)
    st.markdown(f"##### {plain(run_title(result))}")
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        method = method_behind(result)
        label = f"Open in {method.title}" if method else f"Open the {experiment.name}"
        if not experiment.temporary and st.button(label, type="primary", width="stretch"):
            go_to(method.name if method else experiment.name, open=result.id)
        _label(result)
        origin(result)
    with main:
        draw(result)
    names = ["Metrics and settings", "Tables", "Run again", "Export"]
    about, tables, again, export = st.tabs(names, key="run_tabs", on_change="rerun")
    pairs = (("metric", result.metrics), ("setting", result.settings))
    for column, (title, values) in zip(about.columns(2), pairs, strict=True):
        column.dataframe(pd.DataFrame({title: list(values), "value": map(as_text, values.values())}), hide_index=True)
    for tab, fill in ((tables, tables_tab), (again, _again), (export, lambda shown: export_tab(shown, {}))):
        if tab.open:
            with tab:
                fill(result)


def draw(result: Result) -> None:
    if read_label(result.id).partial:
        st.info("This run came in a bundle with what it learnt, which other runs can use, but without its rows.")
        return
    try:
        found, how_to_read = caption_of(result)
        method = method_behind(result)
        if found:
            st.html(paragraph(found, method))
        chart(kept(Result.figure, result), f"figure-{result.id}")
        if how_to_read:
            st.html(paragraph(how_to_read, method, "reading"))
    except CutawayError as error:
        st.error(plain(str(error)))


def _label(result: Result) -> None:
    label = read_label(result.id)
    if not is_own(result.id):
        if label.note:
            st.text(label.note)
        return

    def save(field: str) -> None:
        try:
            label_run(result.id, **{field: st.session_state[f"{field}.{result.id}"]})
        except CutawayError as error:
            st.toast(plain(str(error)))

    st.text_input("Name", label.name, MOST_NAME, f"name.{result.id}", on_change=save, args=["name"])
    st.text_area("Note", label.note, 100, MOST_NOTE, f"note.{result.id}", on_change=save, args=["note"])
    if label.shared:
        st.button("Stop sharing", icon=":material/lock:", on_click=stop_sharing, args=[[result.id]], width="stretch")
    if label.expires:
        st.caption(f"Expires in {(label.expires - datetime.now().timestamp()) / 3600:.1f} hours.")


def _again(result: Result) -> None:
    if is_study(result.experiment):
        st.caption(f"Open the {result.experiment}. Its form then holds these settings.")
        return
    panel = Panel(f"again-{result.id}", result.experiment, result.id, fresh=True)
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(list(panel.experiment.settings.model_fields)[:_FIRST_SETTINGS], "Run again")
    with main:
        if panel.result.id == result.id:
            st.caption("The form holds this run's settings. Change any, and the new run appears here.")
        else:
            st.button("Compare the two", type="primary", on_click=select, args=[[result.id, panel.result.id]])
            draw(panel.result)
