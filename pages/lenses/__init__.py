"""Lenses: one prompt through five methods, and one table through both guards. It only starts runs and draws them."""

import streamlit as st

from cutaway.app.widgets.results import sections
from cutaway.engine.lab import Recording
from cutaway.engine.methods.ellipse.lab.settings import BASE, INSTRUCT
from cutaway.engine.methods.graphshield.lab.settings import DEFAULT_DETECTOR, EXAMPLE_ATTACK
from cutaway.pages.lenses import prompt, table

# One token each: the ellipse needs a single output, and a suspect prompt should get no reply.
_SIGNED = {"prompt": EXAMPLE_ATTACK, "candidates": [INSTRUCT, BASE], "tokens": 1}
_EXPLAINED = {"text": EXAMPLE_ATTACK, "model": DEFAULT_DETECTOR, "samples": 128, "drop_rate": 0.4}
# The runs that the page opens on. `python -m tools.record_lenses` makes them.
RECORDINGS = (
    Recording("lenses-t3", "t3.inspect", {"prompt": EXAMPLE_ATTACK}),
    Recording("lenses-words", "ensembleshap.explain", _EXPLAINED),
    Recording("lenses-routes", "steermoe.inspect", {"prompt": EXAMPLE_ATTACK}),
    Recording("lenses-ellipse", "ellipse.compare", _SIGNED),
    Recording("lenses-scan", "graphshield.scan", {"data": "bakery-traffic"}),
)


def render() -> None:
    st.subheader("What does each method see in this prompt?", anchor=False)
    st.caption("Two guards, an explanation of their verdict, and two views inside the model")
    panels = prompt.panels()
    if sections({"One prompt": None, "A table": None}) == "One prompt":
        prompt.section(panels)
    else:
        table.section(panels)
