"""The seeded studies, which show the truth and are not private."""

from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.lab import Result
from cutaway.engine.methods.dp.lab import figures
from cutaway.engine.methods.dp.lab.audit import CONFIDENCE
from cutaway.engine.methods.dp.lab.settings import METHOD
from cutaway.pages.dp.controls import controls


def explore_section(panel: Panel) -> None:
    result, metrics = panel.result, panel.result.metrics

    def move_footpoint(picked: list[Any]) -> None:
        if picked:
            panel.start(**result.settings | {"shift": picked[0]})

    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        st.markdown(
            f":orange-badge[Not private] Under {result.details['guarantee']}, a release of {metrics['rows']:,} rows "
            f"lands **{metrics['error']:.3g}** from their true mean, on average. Publishing the footpoint alone, which "
            f"costs no privacy, would miss by {metrics['error_footpoint']:.3g}."
        )
        chart(figures.scene(result), "scene", move_footpoint)
        described = "Each row is the 5×5 covariance of an image of a digit, over its intensity and derivatives. "
        st.caption(
            described
            * (result.settings["data"] == "digits")
            + "Noise is drawn in the flat space that touches the footpoint, and wrapped back. Click on the right "
            "to move the footpoint: a curved metric makes you pay for its distance, and a flat one does not."
        )
        _curves(result)
    with side:
        controls(panel, ["data", "metric"], ["rows", "radius"], "Explore")
        origin(result)
    if result.settings["mu"] and METHOD.claim.difference in metrics:
        claim_line([result])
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
    with footpoint:
        st.markdown("##### The cost of curvature")
        chart(figures.error_by_footpoint(result), "error-by-footpoint")
    note = "Riemannian Laplace is shown at its exact law, and only where that exists."
    if "seconds_chain" in result.metrics:
        release, chain = result.metrics["seconds_release"], result.metrics["seconds_chain"]
        note += (
            f" Once the mean is known, a release takes {release * 1e6:,.0f} µs, and that baseline's Markov chain of "
            f"{result.settings['chain_steps']:,} steps takes {chain:.2g} s: {chain / release:,.0f} times as long."
        )
    st.caption(note)


def audit_section(panel: Panel) -> None:
    result, metrics = panel.result, panel.result.metrics
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        symbol = result.details["symbol"]
        verdict = ":orange-badge[Guarantee broken]" if metrics["violated"] else ":blue-badge[No violation found]"
        st.markdown(
            f"{verdict} The mechanism states {result.details['guarantee']}. From {result.settings['releases']:,} "
            f"releases a side, the auditor proves **{symbol} ≥ {metrics['lower_bound']:.3g}**, "
            f"with {CONFIDENCE:.1%} confidence."
        )
        chart(figures.audit_curve(result), "audit-curve")
        st.caption(
            "Two data sets differ in one row, and an auditor guesses which one each release came from. No test of a "
            "correct mechanism rises past the dashed limit, but for sampling noise. Plant a fault to see one that "
            "does. An audit can refute a guarantee, and never prove it."
        )
    with side:
        controls(panel, ["fault", "metric"], [], "Audit")
        origin(result)
    footer(result)
