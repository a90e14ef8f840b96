"""A running job: its stage, and any curves, texts and preview that it has reported."""

from contextlib import suppress
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Job, read_run
from cutaway.engine.plots import theme


def progress_bar(state: dict[str, Any], ahead: int) -> None:
    stage = f"Waiting behind {counted(ahead, 'job')}" if ahead else state.get("stage") or "Starting a worker"
    if (left := state.get("seconds_left")) is not None:
        stage += f" · about {left / 60:.0f} min left" if left > 90 else f" · about {left:.0f} s left"
    st.progress(min(state.get("share") or 0.0, 1.0), plain(stage))


def show_progress(job: Job, ahead: int, key: str, *, with_texts: bool = True) -> None:
    state = job.progress()
    progress_bar(state, ahead)
    if curves := state.get("curves"):
        lines = [
            go.Scatter(x=[x for x, _ in points], y=[y for _, y in points], name=name, mode="lines")
            for name, points in curves.items()
        ]
        chart(theme.styled(go.Figure(lines), 200, showlegend=True), key=f"{key}.curves")
    if with_texts and (texts := state.get("texts")):
        for column, (name, text) in zip(st.columns(len(texts)), texts.items(), strict=True):
            column.caption(plain(name))
            column.text(text)
    if "preview" in state and job.experiment != "sweep":  # its page draws that as the main chart
        with suppress(CutawayError):  # a newer preview has replaced it
            chart(read_run(job.folder / state["preview"]).figure(), key=f"{key}.preview")
