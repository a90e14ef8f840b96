"""Circuits: two checkpoints edge by edge, and the lab's own set of tuned models."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, linked_slider, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.engine.lab import Result
from cutaway.engine.methods.circuits.lab import figures
from cutaway.engine.methods.circuits.lab.settings import METHOD, TITLES, TUNINGS
from cutaway.engine.methods.circuits.lab.tour import MAPS

_HELD_OUT = ("accuracy", "pair_accuracy", "reward", "examiner_reward", "loss")


def render() -> None:
    heading("circuits")
    compare, train = (Panel(name, f"circuits.{name}", f"circuits-{name}") for name in ("compare", "train"))
    if sections({"Two checkpoints": "circuits.compare", "Four ways to tune": "circuits.train"}) == "Two checkpoints":
        _compare_section(compare)
    else:
        _train_section(train)


def _compare_section(panel: Panel) -> None:
    result, removal = panel.result, Panel("removed", "circuits.remove", "circuits-edge")
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        _maps(result, "grpo", removal)
    with side:
        panel.controls(["base", "model", "data"], "Compare", preview=_preview)
        origin(result)
    _details(result, "grpo", removal)
    st.markdown("##### The paper's statistics, after over before")
    chart(kept(figures.effects, result), "ratios")
    st.caption(
        "95% intervals over prompts. The control is the first model with its logits doubled: it is surer, and no "
        "different inside. A change that it also shows says little about circuits."
    )
    _statistics(result)
    footer(result)


def _train_section(panel: Panel) -> None:
    result, removal = panel.result, Panel("sum_removed", "circuits.remove", "circuits-sum-edge")
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        chart(kept(figures.effects, result), "effects")
        reading(result)
        if METHOD.claim.difference in result.metrics:
            claim_line(result)
    with side:
        panel.controls(["model", "data", "seeds"], "Train", preview=_preview)
        origin(result)
    _statistics(result)
    st.markdown("##### The first seed's circuit")
    arms = [*TUNINGS, "sharpened"]
    arm = linked_choice(st.pills, "Beside SFT", arms, "grpo", name="arm", format_func=figures.title)
    _maps(result, arm, removal)
    _details(result, arm, removal)
    if not result.recorded:
        names = ", ".join(f"`{name}`" for name in result.files)
        st.caption(f"Any page opens these models as `run:{result.id}/NAME`, where NAME is one of {names}.")
    footer(result)


def _maps(result: Result, arm: str, removal: Panel) -> None:
    chart(kept(figures.maps, result, arm, _selected(result, removal)), "maps", _selector(result, arm, removal))
    say(MAPS, "reading")
    st.caption(
        f"Scores are means over {result.metrics['samples']:.0f} prompts, on up to {result.details['tokens_scored']} "
        "tokens of each model's own answer. Click a cell to remove that edge."
    )


def _details(result: Result, arm: str, removal: Panel) -> None:
    edges, edge, select = result.tables["edges"], _selected(result, removal), _selector(result, arm, removal)
    left, right = st.columns([1.4, 1], gap="medium")
    with left:
        st.markdown("##### The strongest edges")
        top = max(2, min(200, len(edges)))
        most = linked_slider(f"Edges drawn, of {len(edges):,}", 1, top, min(40, top), name="drawn", key=result.id)
        chart(kept(figures.graph, result, arm, most, edge), "graph", select)
        st.caption(
            "Each arc is an edge, and thicker is stronger. The first model is above the line, and the second below."
        )
    with right:
        st.markdown("##### One edge, removed for real")
        names = (edges["source"] + " → " + edges["destination"]).tolist()
        chosen = st.selectbox("Edge", range(len(names)), edge, names.__getitem__, key=f"{result.id}.{edge}")
        if chosen != edge:
            select([chosen])
            st.rerun()
        removal.status()
        shown = removal.result
        if shown.settings["run"] == f"run:{result.id}" and (shown.details["edge"], shown.details["models"]) == (
            edge,
            list(figures.pair(result, arm)),
        ):
            chart(kept(figures.removal, shown), "removal")
            reading(shown)
        elif not removal.job:
            st.button("Remove this edge", on_click=select, args=[[edge]], width="stretch")
    left, right = st.columns([1.4, 1], gap="medium")
    with left:
        st.markdown("##### The distribution of edges")
        chart(kept(figures.distribution, result, arm), "distribution")
        st.caption("The share of scores of each size. A shift to the right means stronger edges.")
    if "removal_rank_correlation" in result.metrics:
        with right:
            st.markdown("##### Scores against full removal")
            chart(kept(figures.agreement, result), "agreement", select)
            st.caption(
                f"Rank correlation {result.metrics['removal_rank_correlation']:.2f} over "
                f"{len(result.tables['removals'])} edges ({TITLES[result.details['removed_from']]}). For single "
                f"prompts, with signs, the correlation is {result.metrics['removal_correlation']:.2f}."
            )


def _selected(result: Result, removal: Panel) -> int:
    edges, edge = result.tables["edges"], remembered_number(f"{removal.key}_edge")
    return edge if edge is not None and edge < len(edges) else int(edges[figures.pair(result)[1]].argmax())


def _selector(result: Result, arm: str, removal: Panel) -> Any:
    def select(points: list[Any]) -> None:
        if points and isinstance(points[0], int):
            remember(f"{removal.key}_edge", points[0])
            is_tiny = result.experiment == "circuits.train" and result.settings["model"] is None
            removal.start(run=f"run:{result.id}", arm=arm, edge=points[0], samples=200 if is_tiny else 4)

    return select


def _statistics(result: Result) -> None:
    table = result.tables["statistics"].groupby("model", sort=False).mean()
    table = table[[*(name for name in _HELD_OUT if name in table), *figures.STATISTICS]].rename(index=figures.title)
    formats = {
        name: st.column_config.NumberColumn(name.replace("_", " "), format="%.3g") for name in map(str, table.columns)
    }
    st.dataframe(table, column_config=formats)


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        example = {"prompt": ["The capital of Peru is", "What is 6 + 7?"], "answer": ["Lima", "13"]}
        st.dataframe(pd.DataFrame(example), hide_index=True)
