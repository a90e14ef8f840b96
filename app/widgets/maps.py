"""The choice between a map's instant PCA layout and its UMAP one, which is a temporary run."""

import streamlit as st

from cutaway.app.widgets.panel import Panel
from cutaway.engine.lab import Result


def map_layout(result: Result, experiment: str, recorded: str) -> Result | None:
    """The UMAP run for `result` if it is chosen and ready; None for PCA."""
    panel, key = Panel("map", experiment, recorded), f"layout.{result.id}"
    is_ready = panel.result.settings["run"] == f"run:{result.id}"

    def lay_out() -> None:
        if st.session_state[key] == "UMAP" and not is_ready:
            panel.start(run=f"run:{result.id}")

    chosen = st.segmented_control(
        "Layout",
        ["PCA", "UMAP"],
        default="UMAP" if is_ready else "PCA",
        required=True,
        key=key,
        on_change=lay_out,
        label_visibility="collapsed",
    )
    panel.status()
    return panel.result if chosen == "UMAP" and is_ready else None
