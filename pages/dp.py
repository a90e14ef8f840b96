"""Private means: three scenes to explore, an audit, and the one real release."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, private_uploads
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.dp import Ledger
from cutaway.engine.methods.dp.lab import figures
from cutaway.engine.methods.dp.lab.settings import GUARANTEE_SETTINGS, METHOD, is_example
from cutaway.engine.methods.dp.lab.tour import BUDGET

_SCENES = {"Ellipses": "ellipses", "Poincaré disk": "disk", "Images": "digits"}
_GUARANTEES: dict[str, dict[str, float]] = {
    "ε-DP (Laplace noise)": {"epsilon": 1.0},
    "(ε, δ)-DP": {"epsilon": 1.0, "delta": 1e-5},
    "Gaussian DP": {"mu": 1.0},
    "Rényi DP": {"epsilon": 1.0, "order": 2.0},
}


def render() -> None:
    heading("dp")
    opening = run_to_open()
    opened = {_scene_of(opening): "dp.explore"} if opening else {}
    scenes = {name: _scene_panel(name) for name in _SCENES}
    audit, mean = Panel("audit", "dp.audit", "dp-audit"), Panel("release", "dp.mean")
    first = {"Ellipses": None, "Release": "dp.mean"}
    section = sections(first | dict.fromkeys(scenes) | opened | {"Audit": "dp.audit"})
    if section == "Audit":
        _audit_section(audit)
    elif section == "Release":
        with private_uploads(mean.values.values()):
            _release_section(mean, Panel("ledger", "dp.ledger"))
    else:
        _explore_section(scenes[section])


def _scene_panel(name: str) -> Panel:
    return Panel(_SCENES[name], "dp.explore", f"dp-{_SCENES[name]}", suits=lambda result: _scene_of(result) == name)


def _scene_of(result: Result) -> str:
    if result.settings.get("metric") == "hyperbolic":
        return "Poincaré disk"
    return "Images" if result.settings.get("data") == "digits" else "Ellipses"


def _explore_section(panel: Panel) -> None:
    result, metrics = panel.result, panel.result.metrics

    def move_footpoint(picked: list[Any]) -> None:
        if picked:
            panel.start(**result.settings | {"shift": picked[0]})

    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        chart(figures.scene(result), "scene", move_footpoint)
        reading(result)
        st.caption("Click on the right to move the footpoint. In a curved space, a poor one adds error.")
        _curves(result)
    with side:
        _controls(panel, ["data", "metric"], ["rows", "radius"], "Explore")
        origin(result)
    if result.settings["mu"] and METHOD.claim.difference in metrics:
        claim_line(result)
    else:
        st.button(
            "Test the paper's claim on this data",
            help="The wrapped Gaussian against Riemannian Laplace, both at μ = 1.",
            on_click=panel.start,
            kwargs=result.settings | {"mu": 1.0, "epsilon": None, "delta": None, "order": None, "keep": True},
            disabled=bool(panel.job) or bool(result.settings["mu"]),
        )
    footer(result)


def _curves(result: Result) -> None:
    budget, footpoint = st.columns([1.5, 1], gap="medium")
    with budget:
        st.markdown("##### Error by budget")
        chart(figures.error_by_budget(result), "error-by-budget")
        say(BUDGET, "reading")
    with footpoint:
        st.markdown("##### The cost of curvature")
        chart(figures.error_by_footpoint(result), "error-by-footpoint")
        st.caption("The error grows as the footpoint moves from the true mean. In a flat space it would not.")
    note = "Riemannian Laplace is shown at its exact law, and only where that exists."
    if "seconds_chain" in result.metrics:
        release, chain = result.metrics["seconds_release"], result.metrics["seconds_chain"]
        note += (
            f" Once the mean is known, a release takes {release * 1e6:,.0f} µs, and that baseline's Markov chain of "
            f"{result.settings['chain_steps']:,} steps takes {chain:.2g} s: {chain / release:,.0f} times as long."
        )
    st.caption(note)


def _audit_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        chart(figures.audit_curve(result), "audit-curve")
        reading(result)
    with side:
        _controls(panel, ["fault", "metric"], [], "Audit")
        origin(result)
    footer(result)


def _release_section(panel: Panel, ledger: Panel) -> None:
    if panel.has_result and st.session_state.get("release.shown") != panel.result.id:
        st.session_state["release.shown"] = panel.result.id
        if is_example(panel.values["data"]) and not panel.result.details.get("example"):
            panel.fill(data=NOT_CHOSEN)  # a release does not record its file, and the example must not stand in for it
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        _controls(panel, ["data", "metric"], ["radius", "budget"], "Release once")
    with main:
        if panel.has_result:
            result = panel.result
            finding(result)
            chart(figures.private_value(result), "private-mean")
            reading(result)
            value = pd.DataFrame(np.atleast_2d(result.arrays["private_mean"]))
            st.download_button(
                "private_mean.csv",
                value.to_csv(header=False, index=False),
                "private_mean.csv",
                icon=":material/download:",
            )
            origin(result)
        else:
            st.info(
                "A release draws once from the system's randomness, and keeps only the private value and the public "
                "settings. Each one spends budget. Choose the centre and the radius without looking at the data."
            )
        _ledger(panel, ledger)
        if str(panel.values["data"]).startswith("input:"):
            st.caption("Your upload is held in memory for this tab, and is on the disk only while it is being read.")
    if panel.has_result:
        footer(panel.result)


def _ledger(release: Panel, ledger: Panel) -> None:
    name, examples = release.values["ledger"], is_example(release.values["data"])

    def change(budget: float | None) -> None:
        release.fill(budget=None)
        ledger.start(ledger=name, examples=examples, budget=budget, lift_budget=budget is None)

    owner = "The examples' ledger" if examples else "The ledger"
    st.markdown(f"##### {owner} “{plain(name)}”")
    if examples:
        st.caption("The form holds an example. Its releases are counted here, and cost your own ledger nothing.")
    try:
        account = Ledger(name, examples=examples).read()
    except CutawayError as error:
        st.warning(plain(str(error)))
        return
    spent = f"ε = {account.epsilon:.3g}" + f" at δ = {account.delta:g}" * bool(account.delta)
    spent = f"{counted(len(account.releases), 'release')} so far, which spent {spent}"
    if account.budget is None:
        st.markdown(f"{spent}. No budget is set, so none is refused.")
    else:
        st.progress(min(account.epsilon / account.budget, 1.0), f"{spent}, of a budget of {account.budget:g}.")
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.number_input("New budget", 1e-6, 1e6, None, 0.1, "%g", key="new budget", width=160)
            st.button(
                "Set the budget",
                on_click=lambda: change(st.session_state["new budget"] or account.budget),
                disabled=bool(ledger.job),
            )
            st.button("Lift the budget", on_click=change, args=[None], disabled=bool(ledger.job))
    ledger.status()
    if account.releases:
        st.dataframe(pd.DataFrame(account.releases[::-1])[["time", "guarantee"]], hide_index=True)


def _controls(panel: Panel, before: Sequence[str], after: Sequence[str], label: str) -> None:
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
            "`2, 0.5, 0.5, 1`, or its upper triangle. For the hyperbolic metric, a row per point in the unit ball."
        )
