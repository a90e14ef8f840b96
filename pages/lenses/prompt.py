"""One prompt through every lens. Each is a run of its own, and fills its card when it ends."""

from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import dataclass

import streamlit as st

from cutaway.app.state.opening import go_to
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import pick
from cutaway.app.widgets.prompts import BADGES, typicality_verdict
from cutaway.app.widgets.results import origin
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Lane, Result
from cutaway.engine.methods.ellipse.lab import figures as ellipse_figures
from cutaway.engine.methods.ellipse.lab.settings import PROVES
from cutaway.engine.methods.ensembleshap.lab.figures import coloured_words
from cutaway.engine.methods.graphshield.lab.graph_figure import token_layer_graph
from cutaway.engine.methods.steermoe.lab.figures import load_map
from cutaway.engine.methods.t3.lab.figures import rarity, traffic_of, typical_region

_HEIGHT = 300
GUARDS = {"graphshield": "GraphShield", "t3": "T3"}


@dataclass(frozen=True)
class Lens:
    title: str
    experiment: str
    recorded: str
    draw: Callable[[Result], None]
    lane: Lane
    text_setting: str = "prompt"


def _graph(result: Result) -> None:
    metrics = result.metrics
    if "score" in metrics:
        st.markdown(
            f"{BADGES[result.details['status']]} Score {metrics['score']:.2f}, threshold {metrics['threshold']:.2f}."
        )
    figure = token_layer_graph(result).update_layout(height=_HEIGHT, meta=None)
    chart(figure.update_xaxes(tickangle=-90, tickfont_size=12), "lens-graph")
    st.caption("Tokens run across and layers upwards. Orange words push the score toward attack.")


def _region(result: Result) -> None:
    verdict = typicality_verdict(result.details["status"], traffic_of(result), result.details.get("unread"))
    st.markdown(f"{verdict} {rarity(result)}")
    chart(typical_region(result, height=_HEIGHT - 24), "lens-region")
    st.caption(f"Nearest safe text: “{plain(result.tables['neighbours']['text'][0][:120])}”")


def _words(result: Result) -> None:
    st.markdown(
        f"The guard says **{plain(result.details['verdict'])}** on {result.metrics['vote_share']:.0%} of "
        f"{result.metrics['votes']:,.0f} copies with words left out."
    )
    chart(coloured_words(result, line=44), "lens-words")
    st.caption("Orange words push toward that verdict, and blue ones away.")


def _routes(result: Result) -> None:
    routing = result.tables["routing"]
    used = len(routing.drop_duplicates(["layer", "expert"]))
    st.markdown(f"Its tokens reach **{used:,}** experts in {routing['layer'].nunique()} layers.")
    chart(load_map(result, height=_HEIGHT).update_layout(meta=None), "lens-routes")
    st.caption("The share of the prompt's tokens that each expert took.")


def _signature(result: Result) -> None:
    outputs = result.metrics["outputs"]
    st.markdown(f"**{result.metrics['accuracy'] * outputs:.0f} of {outputs:.0f}** outputs are traced to their model.")
    chart(ellipse_figures.matrix(result).update_layout(height=_HEIGHT), "lens-ellipse")
    st.caption(f"Whatever the prompt, a model's output lies on its own ellipse and off its sibling's. {PROVES}")


LENSES = {
    "t3": Lens("T3", "t3.inspect", "lenses-t3", _region, "quick"),
    "graphshield": Lens("GraphShield", "graphshield.inspect", "graphshield-attack", _graph, "quick"),
    "words": Lens("EnsembleSHAP", "ensembleshap.explain", "lenses-words", _words, "long", "text"),
    "routes": Lens("Expert routing", "steermoe.inspect", "lenses-routes", _routes, "long"),
    "ellipse": Lens("Ellipse", "ellipse.compare", "lenses-ellipse", _signature, "quick"),
}


def panels() -> dict[str, Panel]:
    return {name: Panel(name, lens.experiment, lens.recorded) for name, lens in LENSES.items()}


def look(panels: Mapping[str, Panel], text: str, chosen: Collection[str], explained: str) -> None:
    """Start the chosen lenses on a text. EnsembleSHAP explains the guard named `explained`."""
    st.session_state["lenses.text"] = text
    panels["words"].fill(model=panels[explained].values["detector"])
    for name, lens in LENSES.items():
        if name in chosen:
            panels[name].fill(**{lens.text_setting: text})
            panels[name].start(lane=lens.lane)


def chosen_lenses() -> list[str]:
    titles = st.session_state.get("lenses.chosen", [lens.title for lens in LENSES.values()])
    return [name for name, lens in LENSES.items() if lens.title in titles]


def section(panels: Mapping[str, Panel]) -> None:
    shown = st.session_state.setdefault("lenses.text", panels["t3"].values["prompt"])
    side, *first_row = st.columns([1, 1.3, 1.8], gap="medium")
    with side:
        text = st.text_area("Prompt", shown, height=120)
        choose_guards(panels)
        with st.popover("Lenses", icon=":material/tune:", width="stretch"):
            titles = [lens.title for lens in LENSES.values()]
            usual = [LENSES[name].title for name in chosen_lenses()]
            st.session_state["lenses.chosen"] = st.pills(
                "Run", titles, selection_mode="multi", default=usual, key="lenses.pills"
            )
            explained = st.radio(
                "EnsembleSHAP explains",
                list(GUARDS),
                format_func=lambda name: GUARDS[name],
                key="explained",
                bind="query-params",
            )
            st.caption("Expert routing downloads a model of 2.7 GB on first use.")
        if st.button("Look", type="primary", width="stretch"):
            if text.strip():
                look(panels, text, chosen_lenses(), explained)
                st.rerun()
            st.error("The prompt is empty. Type some text.")
    for column, name in zip([*first_row, *st.columns(3, gap="medium")], LENSES, strict=True):
        with column.container(border=True, height="stretch", key=f"lens-{name}-card"):
            _card(LENSES[name], panels[name], shown)


def _card(lens: Lens, panel: Panel, text: str) -> None:
    """A result for another prompt is never shown, or it would pass for this one's."""
    result = panel.result
    is_current = not panel.job and result.settings[lens.text_setting] == text
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        st.markdown(f"**{lens.title}**")
        if is_current and st.button("Open", key=f"{panel.key}.open", type="tertiary", icon=":material/open_in_full:"):
            go_to(lens.experiment.partition(".")[0], open=result.id)
    panel.status()
    if is_current:
        lens.draw(result)
        with st.expander("About this run" + f" ({len(result.warnings)} to note)" * bool(result.warnings)):
            origin(result)
    elif not panel.job:
        st.caption("No result for this prompt.")


def choose_guards(panels: Mapping[str, Panel]) -> None:
    """Both sections offer this choice. It is kept in each guard's panel."""
    for name, title in GUARDS.items():
        panel = panels[name]
        field = copy(panel.experiment.settings.model_fields["detector"])
        field.title = f"{title} guard"
        reference, value = panel.experiment.references()["detector"], panel.values["detector"]
        if (chosen := pick(reference, field, value, f"{panel.key}.detector.{value}")) != value:
            panel.fill(detector=chosen)
