"""What several sections share: the form for 2-D points, drawing, the family tree and the table."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from cutaway.app.widgets.canvas import canvas
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import say
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import image_figures
from cutaway.engine.methods.glass.lab.settings import NAMES, WIDE_MIXTURE
from cutaway.engine.methods.glass.lab.tour import TREE_READING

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
    "budget": "Budget",
    "particles": "Particles",
    "steps": "Transitions",
    "inner_steps": "Calls in each",
    "reward_low": "95% from",
    "reward_high": "to",
    "log_density": "Log density",
    "model_calls": "Model calls",
}


def hidden(panel: Panel, names: Sequence[str]) -> dict[str, Any]:
    """Settings to leave out of the form, at the values that they have. A function from Python cannot be shown."""
    in_memory = [name for name in ("reward", "model") if str(panel.values.get(name)).startswith("in-memory:")]
    fixed = {name: value for name, value in panel.values.items() if name in (*names, "shape")}
    if "shape" in fixed and "model" not in in_memory:
        fixed["shape"] = None
    return fixed | ({"reward": "auto"} if "reward" in in_memory else {})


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
    if after["data"] not in (None, "", WIDE_MIXTURE) and (after["data"], after["columns"]) != (
        before["data"],
        before["columns"],
    ):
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
    say(TREE_READING, "reading")


def comparison(result: Result) -> None:
    table = result.tables["curve" if "curve" in result.tables else "comparison"].copy()
    table["sampler"] = table["sampler"].map(NAMES)
    for column in table.select_dtypes("float"):
        table[column] = [float(f"{value:.3g}") for value in table[column]]
    st.dataframe(table.rename(columns=_HEADINGS), hide_index=True)


def value_line(result: Result) -> None:
    metrics = result.metrics
    if "value_denoised" in metrics:
        exact = f" The exact value is {metrics['value_exact']:.3g}." if "value_exact" in metrics else ""
        say(
            f"The value says how much reward this noisy state can lead to. Each sampler estimates it from its draws."
            f"{exact} The usual shortcut, the reward of the mean, gives {metrics['value_denoised']:.3g}.",
            "reading",
        )
