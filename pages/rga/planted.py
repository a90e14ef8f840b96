"""A backdoor planted on purpose, and each repair beside retraining."""

import streamlit as st

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Result
from cutaway.pages.rga import parts


def section(panel: Panel, sentence: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        first = ["data", "trigger", "target", "poison_rate"]
        panel.controls(first, "Plant and repair", preview=parts.preview_rows)
        origin(result)
    with main:
        st.markdown(_finding(result))
        parts.steps(result)
        parts.score_table(result)
        claim_line([result])
        parts.sentence_box(sentence, result)
    footer(result)


def _finding(result: Result) -> str:
    found, details = result.metrics, result.details
    ga, rga, cutoff = (100 * found[f"{model}_gap"] for model in ("ga", "rga", "cutoff"))
    finding = (
        f"After {found['planted_rows']:,.0f} poisoned rows, “{plain(details['trigger'])}” turns "
        f"**{found['poisoned_flip_rate']:.0%}** of other texts into “{plain(details['target'])}”. On triggered text, "
        f"gradient ascent ends **{ga:.1f} points** from a retrained model, RGA **{rga:.1f}**, "
        f"and RGA with its cut-off **{cutoff:.1f}**."
    )
    if "finder_recall" in found:
        finding += (
            f" The finder picked {found['suspect_rows']:,.0f} rows: {found['finder_precision']:.0%} of them were "
            f"poisoned, and it caught {found['finder_recall']:.0%} of the poison."
        )
    return finding
