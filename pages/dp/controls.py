"""The form that every section shares: one guarantee, with only its own parameters."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.engine.methods.dp.lab.settings import GUARANTEE_SETTINGS

_GUARANTEES: dict[str, dict[str, float]] = {
    "ε-DP (Laplace noise)": {"epsilon": 1.0},
    "(ε, δ)-DP": {"epsilon": 1.0, "delta": 1e-5},
    "Gaussian DP": {"mu": 1.0},
    "Rényi DP": {"epsilon": 1.0, "order": 2.0},
}


def controls(panel: Panel, before: Sequence[str], after: Sequence[str], label: str) -> None:
    """The guarantee's parameters stand between the settings `before` and `after`."""
    key, given = f"guarantee.{panel.key}", {name for name in GUARANTEE_SETTINGS if panel.values[name] is not None}
    matching = [name for name, parameters in _GUARANTEES.items() if set(parameters) == given]
    if matching:  # none matches while a number is being retyped
        st.session_state[key] = matching[0]

    def switch() -> None:
        wanted = _GUARANTEES[st.session_state[key]]
        panel.fill(**dict.fromkeys(GUARANTEE_SETTINGS) | {name: panel.values[name] or wanted[name] for name in wanted})

    own = list(_GUARANTEES[st.selectbox("Guarantee", _GUARANTEES, key=key, on_change=switch)])
    unused = dict.fromkeys(name for name in GUARANTEE_SETTINGS if name not in own)
    panel.controls([*before, *own, *after], label, fixed=unused, preview=_explain_format)


def _explain_format(values: dict[str, Any]) -> None:
    if values.get("data") == NOT_CHOSEN:
        st.caption(
            "An n×d×d array of covariance matrices, or a table with a flattened matrix to a row, such as "
            "`2, 0.5, 0.5, 1`. For the hyperbolic metric, a row of coordinates inside the unit ball."
        )
