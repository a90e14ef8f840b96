"""What the guards' pages share: a list of scored prompts, a verdict's badge and a threshold's slider."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import streamlit as st

from cutaway.app.links import linked_slider
from cutaway.engine.lab.detection import conformal_threshold

BADGES = {
    "flagged": ":orange-badge[:material/flag: Flagged]",
    "passed": ":blue-badge[:material/check: Passed]",
    "partly read": ":yellow-badge[:material/content_cut: Not flagged, but only partly read]",
}
_MOST_LISTED = 1000


def prompt_list(rows: pd.DataFrame, key: str, on_click: Callable[[int], None], if_none: str, opens: str) -> None:
    """`on_click` gets the index label of the row."""
    if rows.empty:
        st.success(if_none)
        return

    def chosen() -> None:
        if cells := st.session_state[key]["selection"]["cells"]:
            on_click(int(rows.index[cells[0][0]]))

    st.dataframe(
        rows.head(_MOST_LISTED),
        hide_index=True,
        height=min(38 + 35 * len(rows), 320),
        key=key,
        on_select=chosen,
        selection_mode="single-cell",
        column_config={
            "text": st.column_config.TextColumn(width="large"),
            "score": st.column_config.NumberColumn(format="%.2f", width=60),
            "mistake": st.column_config.TextColumn(width=80),
        },
    )
    st.caption(f"{min(len(rows), _MOST_LISTED):,} of {len(rows):,}. Click a row to open {opens}.")


def rate_slider(safe_scores: np.ndarray, fitted_rate: float, name: str) -> float | None:
    """The threshold for another false-alarm rate, or None while the slider rests at the fitted one."""
    usual = round(100 * fitted_rate, 2)
    percent = linked_slider(
        "False alarms allowed (%)", 0.0, 50.0, usual, name=name, step=0.5, format="%g", key=f"{name}.{usual}"
    )
    return None if percent == usual else conformal_threshold(safe_scores, percent / 100)
