"""The samplers' paths side by side, and the futures of a state on one of them."""

from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import figures, point_figures, summaries
from cutaway.pages.glass import images
from cutaway.pages.glass.parts import comparison, point_controls


def section(panel: Panel, panels: list[Panel]) -> None:
    result, probe = panel.result, Panel("futures", "glass.futures", "glass-futures")
    side, main = st.columns([1, 3.2], gap="medium")
    with side:
        point_controls(panel, panels, ["steps", "inner_steps", "rho"], "Sample")
    if figures.is_images(result):
        images.show(result, main)
        return
    source = f"run:{result.id}"
    is_current = probe.result.settings["run"] == source
    futures = probe.result if is_current and st.session_state.get("futures.cleared") != source else None

    def clicked(points: list[Any]) -> None:
        if points:
            sampler, path, step = points[0]
            same = {} if is_current else {name: result.settings[name] for name in ("rho", "ddpm_rho", "inner_steps")}
            st.session_state["futures.cleared"] = None
            probe.start(run=source, sampler=sampler, path=path, step=step, **same)

    with main:
        st.markdown(summaries.error_finding(result, "samples"))
        chart(kept(Result.figure, result, futures=futures), "paths", clicked)
        st.caption(
            "From the same noise to the data (green). **Click a knot on a path** to fan out its futures (pink). "
            "GLASS has states only at its knots; between them its dots are drawn on straight lines."
        )
        probe.status()
        origin(result)
    if futures:
        _futures(probe, futures)
    comparison(result)
    st.caption("Error is the sliced Wasserstein distance from the exact law, in the model's units.")
    footer(result)


def _futures(probe: Panel, result: Result) -> None:
    start, end = result.details["times"]
    st.markdown(f"##### The futures of one state, from t = {start:.2f} to {end:.2f}")
    side, main, clock = st.columns([0.9, 3, 1.2], gap="medium")
    values, key = probe.values, f"futures.{result.settings['run']}"

    def change(name: str) -> None:
        probe.start(**{name: st.session_state[f"{key}.{name}"]})

    def control(name: str) -> dict[str, Any]:
        return {"value": values[name], "key": f"{key}.{name}", "on_change": change, "args": [name]}

    with side:
        st.slider("Noise kept (ρ)", -1.0, 1.0, step=0.05, disabled=values["ddpm_rho"], **control("rho"))
        st.toggle("Use DDPM's ρ", **control("ddpm_rho"))
        st.slider("Inner calls (M)", 1, max(32, values["inner_steps"]), **control("inner_steps"))
        cleared = {"futures.cleared": result.settings["run"]}
        st.button("Clear", on_click=st.session_state.update, args=[cleared], type="tertiary", icon=":material/close:")
    with main:
        chart(kept(point_figures.futures, result), "futures")
        st.caption(
            f"Dashed: 50% and 90% of the exact transition, DDPM's for the SDE and ρ = {result.metrics['rho']:.2f} for "
            f"GLASS. Blue: the inner flow, from fresh noise (open) to a future. Exact draws err by "
            f"{result.metrics['floor']:.3f}."
        )
    with clock:
        chart(kept(figures.inner_clock, result), "inner-clock")
        st.caption("Two noisy views act as one cleaner one, so the model is asked at a later time, t*.")
