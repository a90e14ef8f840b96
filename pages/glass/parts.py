"""What several sections share: the form for 2-D points, drawing, the family tree and the findings."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from cutaway.app.widgets.canvas import canvas
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import image_figures
from cutaway.engine.methods.glass.lab.settings import NAMES

POINT_SETTINGS = ("data", "columns", "smoothing", "kernels", "point", "target", "region", "width")
IMAGE_SETTINGS = (
    *("prompt", "negative_prompt", "guidance_scale", "size", "batch_size", "dtype"),
    *("image", "colour", "classifier", "label"),
)
_HEADINGS = {
    "sampler": "Sampler",
    "error": "Error (lower is better)",
    "value": "Value",
    "spread": "Spread (1 is exact)",
    "detail": "Detail (1 is exact)",
    "reward": "Best reward",
    "reward_margin": "± (95%)",
    "diversity": "Diversity",
    "ancestors": "Ancestors",
    "model_calls": "Calls per sample",
}


def hidden(panel: Panel, names: Sequence[str]) -> dict[str, Any]:
    """Settings to leave out of the form, at the values that they have. A function from Python cannot be shown."""
    is_function = str(panel.values.get("reward")).startswith("in-memory:")
    return {name: value for name, value in panel.values.items() if name in names} | (
        {"reward": "auto"} if is_function else {}
    )


def point_controls(panel: Panel, panels: Sequence[Panel], first: Sequence[str], label: str) -> None:
    """The form. Points chosen or drawn in one section become those of the others."""

    def share(skip: Panel | None, **values: Any) -> None:
        # A place or a network that suited the old points would not suit these.
        values |= dict.fromkeys(("model", "point", "target", "region"))
        for other in panels:
            if other is not skip:
                other.fill(**{name: value for name, value in values.items() if name in other.values})

    def drawn(reference: str) -> None:
        share(None, data=reference, columns=None)
        panel.start(keep=True)

    before = panel.values
    panel.controls(["data", *first], label, fixed=hidden(panel, IMAGE_SETTINGS))
    after = panel.values
    if after["data"] and (after["data"], after["columns"]) != (before["data"], before["columns"]):
        share(panel, data=after["data"], columns=after["columns"])
        if stale := [name for name in ("model", "point", "target", "region") if after.get(name)]:
            panel.fill(**dict.fromkeys(stale))
            st.rerun()
    drawing("Draw your own points", "points", drawn)


def drawing(label: str, mode: Any, use: Callable[[str], None], under: Result | None = None) -> None:
    key = f"draw-{mode}"

    def done(reference: str) -> None:
        use(reference)
        st.session_state[f"{key}.done"] = True

    @st.dialog(label)
    def sheet() -> None:
        if st.session_state.pop(f"{key}.done", False):
            st.rerun()
        st.caption("Drag to outline the region to reward." if under else "Drag to draw strokes, or click for dots.")
        if under:
            canvas(key, mode, done, under.arrays["box"].tolist(), under.arrays["density"])
        else:
            canvas(key, mode, done)

    if st.button(label, icon=":material/draw:", width="stretch"):
        sheet()


@st.fragment
def family(result: Result) -> None:
    st.markdown("##### The particles' family tree")
    if "family" not in result.tables:
        st.caption("The tree is drawn for searches of up to 64 particles.")
        return
    table = result.tables["family"]
    names = [name for name in table["sampler"].unique() if name not in ("best_of_n", "guided")]
    with st.container(horizontal=True, gap="large"):
        own = result.settings["sampler"]
        name = st.pills("Steered by", names, default=own, required=True, format_func=NAMES.__getitem__) or own
        searches = list(range(1, table["search"].max() + 2))
        search = st.pills("Search", searches, default=1, required=True) if len(searches) > 1 else 1
    chart(image_figures.family_tree(result, name, (search or 1) - 1), "family-tree")
    st.caption(
        "A dot's area grows with its weight. After each transition, heavy particles are copied and light ones dropped. "
        "Bold lines lead to the final particles. The effective number of particles is 1 / Σ weight²."
    )


def comparison(result: Result) -> None:
    table = result.tables["comparison"].copy()
    table["sampler"] = table["sampler"].map(NAMES)
    for column in table.select_dtypes("float"):
        table[column] = [float(f"{value:.3g}") for value in table[column]]
    st.dataframe(table.rename(columns=_HEADINGS), hide_index=True)


def error_finding(result: Result, of_what: str) -> str:
    metrics = result.metrics
    return (
        f"At **{counted(int(metrics['model_calls']), 'call')}** each, {len(result.arrays['samples']):,} {of_what} by "
        f"{_own(result)} lie **{metrics['error']:.3f}** from the true law. "
        f"As many exact draws lie {metrics['error_floor']:.3f} from it."
    )


def value_finding(result: Result) -> str:
    metrics = result.metrics
    exact = f" The exact value is {metrics['value_exact']:.3g}." if "value_exact" in metrics else ""
    return (
        f"Value is log E[exp reward] over the draws, for the {result.details['reward'].removeprefix('your ')} reward."
        f"{exact} The cheap stand-in, the reward of the mean, gives {metrics['value_denoised']:.3g}."
    )


def spread_finding(result: Result) -> str:
    metrics = result.metrics
    others = [f"{NAMES[n]} {metrics[f'spread_{n}']:.2f}" for n in ("sde", "ancestral") if f"spread_{n}" in metrics]
    return (
        f"At **{counted(int(metrics['model_calls']), 'call')}**, {_own(result)} draws have a spread of "
        f"**{metrics['spread']:.2f}**, where exact ones have 1. " + f":gray[{' · '.join(others)}]" * bool(others)
    )


def steering_finding(result: Result) -> str:
    metrics, searches = result.metrics, len(result.tables["rewards"])
    against = f", against {metrics['reward_best_of_n']:.2f} for best-of-N" if "gain" in metrics else ""
    return (
        f"At **{counted(int(metrics['model_calls']), 'call')}** a search, steering by {_own(result)} earns "
        f"**{metrics['reward']:.2f}**{against} ({'one search' if searches == 1 else f'mean of {searches:,}'})."
    )


def study_finding(result: Result, task: str) -> str:
    """The errors at the middle budget of those tried."""
    curves = result.tables["curves"]
    curves = curves[(curves["task"] == task) & (curves["model_calls"] > 0)]
    budgets = sorted(set(curves["model_calls"]))
    rows = curves[curves["model_calls"] == budgets[len(budgets) // 2]].sort_values("error")
    best, *rest = (f"{NAMES[row.sampler]} {row.error:.3f}" for row in rows.itertuples())
    return f"Errors at {counted(rows['model_calls'].iloc[0], 'call')}: **{best}** · {' · '.join(rest)}"


def _own(result: Result) -> str:
    return NAMES[result.settings["sampler"]]
