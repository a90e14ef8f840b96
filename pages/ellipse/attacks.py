"""What it takes to fake a signature: forge it, extract it, or tamper with a signed message."""

from typing import Any

import streamlit as st

from cutaway.app.state.links import linked_choice
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.lab import Result
from cutaway.engine.methods.ellipse.lab import extraction_figures, figures

_PROVES = """
**A pass shows** that the vector came from a model with this last layer, or from someone who holds its key.

**It does not show** which prompt the vector answered, in what order, or that the token beside it is the one that
was drawn. Only the signer's log shows those, and even the log passes a whole exchange that is sent again.
"""


def forge_section(panel: Panel) -> None:
    result, metrics = panel.result, panel.result.metrics
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["model", "source"], "Forge")
        st.caption("About d outputs give away the plane of a model of width d. Its ellipse takes about d²/2.")
        origin(result)
    with main:
        st.markdown(
            f"Of {result.settings['outputs']:,} outputs projected into the plane, the ellipse rejects "
            f"**{metrics['ellipse_rejects']:.1%}** and the linear signature **{metrics['linear_rejects']:.1%}**. "
            f"{metrics['top_token_kept']:.0%} keep the forger's likeliest token."
        )
        chart(figures.forgeries(result), "forgeries")
        st.caption("The linear signature passes the whole grey band. To reach the green box takes the key.")
        column = st.column_config.NumberColumn
        columns: dict[str, Any] = {
            "attempt": "Attempt",
            "linear_accepts": column("Linear signature accepts", format="percent"),
            "ellipse_accepts": column("Ellipse accepts", format="percent"),
            "distance": column("Median distance", format="%.1e"),
            "residual": column("Median residual (nats)", format="%.1e"),
        }
        st.dataframe(result.tables["attempts"], hide_index=True, column_config=columns)
        claim_line([result])
    footer(result)


def extract_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["width", "surplus"], "Train and extract")
        st.caption("A forger with no key must fit the ellipse to outputs. Below one for each unknown, many fit.")
        origin(result)
    with main:
        _fits(result)
        st.markdown("##### What the same fit would cost on a real model")
        chart(extraction_figures.cost_curve(result), "cost")
        st.caption(
            "The dotted line carries the widest measured fit on as the cube of its unknowns, on the same device. "
            "It ignores memory, which runs out first. The cost is polynomial, so this is no cryptographic guarantee."
        )
    footer(result)


@st.fragment
def _fits(result: Result) -> None:
    errors, summary, pictures = result.tables["errors"].set_index("outputs"), st.empty(), st.columns(2, gap="medium")
    counts = errors.index.tolist()
    count = counts[-1]
    if len(counts) > 1:
        count = linked_choice(
            st.select_slider, "Outputs collected", counts, counts[-1], name="collected", key=f"collected.{result.id}"
        )
    fit = errors.loc[count]
    summary.markdown(
        f"From {count:,} outputs of a model of width {result.metrics['width']:.0f}, the worst axis is off by "
        f"**{fit['axis_error']:.1e}** of its length, and **{fit['forged_accepted']:.0%}** of outputs forged from the "
        f"fit pass the real key. :gray[Covariance alone: {fit['covariance_axis_error']:.2g}.]"
    )
    with pictures[0]:
        chart(extraction_figures.error_curve(result, count), "extraction-error")
    with pictures[1]:
        chart(extraction_figures.recovered_axes(result, count), "recovered-axes")


def verify_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["prompt", "position"], "Sign and tamper")
        origin(result)
    with main:
        _messages(result)
        st.markdown(_PROVES)
        if smallest := result.metrics.get("smallest_edit_caught"):
            st.caption(f"Raising one logprob is caught from about {smallest:.1g} nats. Less hides in the tolerance.")
    footer(result)


@st.fragment
def _messages(result: Result) -> None:
    metrics = result.metrics
    st.markdown(
        f"The ellipse alone catches **{metrics['caught_by_ellipse']:.0f} of {metrics['attacks']:.0f}** altered "
        f"messages. A log of what was signed catches **{metrics['caught_by_log']:.0f}**. A cross marks a failure."
    )
    with_log = st.toggle("Also check the signer's log", key="log", bind="query-params")
    chart(figures.messages(result, with_log), "messages")
