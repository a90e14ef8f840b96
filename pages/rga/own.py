"""The user's own classifier: its suspect rows, and its repair."""

import streamlit as st

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Result
from cutaway.pages.rga import parts

_FOUND_BY = {
    "words": "hold words that force a label",
    "clusters": "lie in clusters of their own",
    "marks": "are marked as suspect",
    "trigger": "hold the trigger",
}
_SHOWN_ROWS = 200


def section(panel: Panel, sentence: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        first = ["model", "base_model", "data", "finder"]
        panel.controls(first, "Find and repair", preview=parts.preview_rows)
        st.caption("With no classifier named, one is first trained on the rows as they are.")
        origin(result)
    with main:
        st.markdown(_finding(result))
        parts.steps(result)
        parts.score_table(result)
        _suspects(result)
        parts.sentence_box(sentence, result)
    footer(result)


def _suspects(result: Result) -> None:
    if len(candidates := result.tables.get("candidates", ())):
        st.markdown("##### Words tried as triggers")
        share = st.column_config.ProgressColumn
        columns = {
            "phrase": "Word or phrase",
            "label": "Goes with",
            "rows": "Rows",
            "score": None,
            "forces": share("Forces it on other rows", format="percent", min_value=0, max_value=1),
            "carries": share("Its rows lose it without", format="percent", min_value=0, max_value=1),
            "is_trigger": "Taken",
        }
        st.dataframe(candidates, hide_index=True, column_config=columns)
    st.markdown("##### The suspect rows")
    rows = result.tables["rows"]
    st.dataframe(rows[rows["suspect"]].drop(columns="suspect").head(_SHOWN_ROWS), hide_index=True, height=220)
    st.caption(
        f"Up to {_SHOWN_ROWS} of them. Read some before you trust the repair: rows.csv under Export marks them all."
    )


def _finding(result: Result) -> str:
    found, details = result.metrics, result.details
    finding = f"**{found['suspect_rows']:,.0f} of {found['rows']:,.0f} rows** {_FOUND_BY[details['suspects']]}."
    if details["trigger"]:
        finding += (
            f" “{plain(details['trigger'])}” turned **{found['poisoned_flip_rate']:.0%}** of other texts into "
            f"“{plain(details['target'])}”, and after the repair it turns **{found['cutoff_flip_rate']:.0%}**."
        )
    return (
        f"{finding} Clean accuracy goes from {found['poisoned_clean_accuracy']:.1%} "
        f"to {found['cutoff_clean_accuracy']:.1%}."
    )
