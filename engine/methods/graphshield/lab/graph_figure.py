"""A stored inspection's graph, at any sparsity, and its picture: tokens across, layers upwards. No model is run."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab import Result
from cutaway.engine.methods.graphshield import Sparsity, build_graph, strongest_route
from cutaway.engine.plots import theme

if TYPE_CHECKING:
    import networkx as nx

MOST_COLUMNS = 60
_Z_RANGE = 2.5  # fixed, so that two prompts side by side share a scale
_EDGE_BINS = ((0.0, 0.6, 0.3), (0.04, 1.2, 0.45), (0.1, 2.2, 0.65))  # least share of a layer, width, opacity
_TINTED = 0.2  # of a full effect: an edge from a word with less stays grey
Colour = Literal["effect", "anchor"]
_CURVE = np.r_[np.linspace(0, 1, 9), np.nan]  # the gap ends an edge


def token_layer_graph(
    result: Result,
    anchor: str | None = None,
    edges: int = 300,
    token: int | None = None,
    layer: int = 0,
    window: int | None = None,
    alpha: float | None = None,
    z_threshold: float | None = None,
    colour: Colour | None = None,
    template: bool = False,
) -> go.Figure:
    """A prompt's tokens across and the model's layers upwards, with each word's effect on the score above them.

    `token` lights the routes through that position, from `layer` up. `colour` is `effect`, the word's on the score, or
    `anchor`, each state's likeness to the anchor word. Naming an `anchor` chooses the second. `template` also draws the
    chat template's tokens. Past 60 tokens this is a heat map, unless `window` gives the first of 60 positions to draw.
    """
    view = view_of(result, anchor, alpha=alpha, z_threshold=z_threshold)
    if window is None and is_long(view):
        return routed_heat_map(view)
    return draw_graph(view, edges, token, layer, window, 480, colour or ("anchor" if anchor else "effect"), template)


def is_long(view: View) -> bool:
    return view.attention.shape[-1] > MOST_COLUMNS


def draw_graph(
    view: View,
    edges: int = 300,
    token: int | None = None,
    layer: int = 0,
    window: int | None = None,
    height: int = 480,
    colour: Colour = "effect",
    template: bool = False,
) -> go.Figure:
    """A node's customdata opens with its position and its layer."""
    positions = np.unique(view.nodes["position"])
    if window is not None:  # the last token stays, since every route ends there
        positions = np.union1d(positions[positions >= window][: MOST_COLUMNS - 1], positions[-1:])
    closing = positions[positions >= view.text.stop] if not template else positions[:0]
    shown = positions if template else np.r_[positions[np.isin(positions, view.text)], closing[-1:]]
    column = pd.Series(np.r_[np.arange(len(shown)), [len(shown) - 1] * len(closing[:-1])], np.r_[shown, closing[:-1]])
    nodes = view.nodes.assign(share=view.nodes["routed"] / view.nodes.groupby("layer")["routed"].transform("max"))
    nodes = nodes[nodes["position"].isin(shown)]
    drawn = view.heaviest(edges, column.index.to_numpy()).reset_index(drop=True)
    token = token if token in column.index else None
    lit = view.routes_through(token, drawn) if token is not None else np.zeros(len(drawn), bool)
    effect = None if view.words is None or colour == "anchor" else view.token_effects()

    traces, unlit = [], drawn[~lit]
    side = np.zeros(len(unlit)) if effect is None else np.fix(effect[unlit["source"]] / _TINTED).clip(-1, 1)
    for sign, tint in ((0, theme.BASELINE), (-1, theme.METHOD), (1, theme.ALERT)):
        traces += _edge_traces(unlit[side == sign], column, tint, 0.3 if token is not None else 1 + abs(sign) / 3)
    traces += _edge_traces(drawn[lit], column, theme.SELECTED, 1.5)
    if token is not None:
        route = view.strongest_route(min(layer, len(view.attention)), token)
        traces.append(_line(column.reindex(route).to_numpy(), np.arange(len(route)) + layer, theme.SELECTED, 3))
    labels = [theme.visible(label) for label in nodes["token"][: len(shown)]]
    ticks = [theme.literal(label[:14] if template else label.lstrip("·")[:14] or "·") for label in labels]
    if len(closing):
        labels[-1] = ticks[-1] = "(reply starts)"
    traces.append(_node_trace(nodes, column, [theme.literal(label) for label in labels], view.anchor, effect))
    at = list(range(len(shown)))
    if view.first and template:
        traces.append(_prefix_trace(view))
        ticks, at = [f"({view.first} before)", *ticks], [-1, *at]
    # Fixed margins: automatic ones make the browser draw every node twice.
    bare = {"showgrid": False, "automargin": False}
    above = {}
    if effect is not None:
        bars, axis = _effect_bars(view, column)
        traces, above = [*traces, bars], {"yaxis2": axis | bare}
    return theme.unchecked(
        traces,
        height,
        showlegend=False,
        dragmode=False,
        meta={"least_width": 120 + 13 * len(at), "lines": len(drawn)},
        uirevision=f"{at[0]} {len(at)} {window}",
        margin={"l": 60, "r": 70 if effect is None else 16, "t": 24, "b": 76, "autoexpand": False},
        xaxis={
            "tickvals": at,
            "ticktext": ticks,
            "tickangle": -45 if len(at) < 40 else -90,
            "range": [at[0] - 0.7, at[-1] + 0.7],
            **bare,
        },
        yaxis={
            "title": {"text": "Layer of the model"},
            "range": [-0.8, len(view.attention) + 0.8],
            "domain": [0, 0.76 if above else 1],
            **bare,
        },
        **above,
    )


def _effect_bars(view: View, column: pd.Series) -> tuple[dict[str, Any], dict[str, Any]]:
    """A bar over the tokens of each word, on a scale that a detector keeps for every prompt."""
    words = view.word_spans
    words = words[words["position"].isin(column.index)]
    left = column[words["position"]].to_numpy()
    width = np.minimum(words["tokens"].to_numpy(int), column.max() + 1 - left)
    bars = {
        "type": "bar",
        "yaxis": "y2",
        "x": left + (width - 1) / 2,
        "y": words["effect"].to_numpy(),
        "width": width - 0.25,
        "marker": {"color": np.where(words["effect"] > 0, theme.ALERT, theme.METHOD).tolist(), "line": {"width": 0}},
        "hovertext": [theme.literal(word[:40]) for word in words["word"]],
        "customdata": np.column_stack([words["position"], 0 * left]).astype(np.float32),
        "hovertemplate": "<b>%{hovertext}</b> moves the score by %{y:+.2f}<extra></extra>",
    }
    ends = [min([-view.full_effect / 4, *words["effect"]]), max([0.8 * view.full_effect, *words["effect"]])]
    axis = {"title": {"text": "Effect on<br>the score"}, "domain": [0.79, 1], "range": ends, "nticks": 3}
    return bars, axis | {"zeroline": True, "zerolinecolor": theme.BASELINE}


def routed_heat_map(view: View, window: int | None = None, height: int = 420) -> go.Figure:
    """The routed score of every node, for prompts too long to draw as a graph."""
    routed = view.nodes.pivot(index="layer", columns="position", values="routed")[:-1]
    labels = [theme.literal(theme.visible(label)) for label in view.nodes["token"][: routed.shape[1]]]
    share = routed.div(routed.max(axis=1), axis=0).clip(lower=1e-4)
    figure = go.Figure(
        go.Heatmap(
            x=routed.columns,
            z=np.log10(share.to_numpy(np.float32)),
            text=[labels] * len(routed),
            colorscale=theme.AMOUNT,
            colorbar={
                "title": "Routed score,<br>of the layer's top",
                "tickvals": [-4, -2, 0],
                "ticktext": ["0.01%", "1%", "100%"],
                "thickness": 10,
            },
            hovertemplate="%{text} · token %{x} · layer %{y}<extra></extra>",
        )
    )
    if window is not None:
        figure.add_vrect(window - 0.5, window + MOST_COLUMNS - 1.5, line={"color": theme.SELECTED, "width": 3})
    return theme.styled(figure, height, margin_t=8, xaxis_title="Token position", yaxis_title="Layer")


def _edge_traces(edges: pd.DataFrame, column: pd.Series, colour: str, strength: float) -> list[dict[str, Any]]:
    """One trace per width, since a trace per edge would be far slower to draw. An edge's index is its rank."""
    bins = np.digitize(edges["share"], [least for least, _, _ in _EDGE_BINS]) - 1
    start, end = (column[edges[side]].to_numpy()[:, None] for side in ("source", "target"))
    x = start + (end - start) * _CURVE
    y = edges["layer"].to_numpy()[:, None] + 0.5 + 4 * (_CURVE - 0.5) ** 3  # steep at both ends, to tell them apart
    return [
        _line(x[bins == index].ravel(), y[bins == index].ravel(), colour, width, min(1, opacity * strength))
        | {"meta": {"ranks": edges.index[bins == index].tolist(), "points": len(_CURVE)}}
        for index, (_, width, opacity) in enumerate(_EDGE_BINS)
        if (bins == index).any()
    ]


def _line(x: np.ndarray, y: np.ndarray, colour: str, width: float, opacity: float = 1) -> dict[str, Any]:
    return {
        "x": x.astype(np.float32),
        "y": y.astype(np.float32),
        "mode": "lines",
        "line": {"color": f"{colour}{round(255 * opacity):02x}", "width": width},  # a trace's own opacity paints slowly
        "hoverinfo": "skip",
    }


def _node_trace(
    nodes: pd.DataFrame, column: pd.Series, labels: list[str], anchor: str, effect: np.ndarray | None
) -> dict[str, Any]:
    name = f"“{theme.literal(anchor)}”"
    bar = {"title": {"text": f"Likeness to {name} (z-score)", "side": "right"}, "thickness": 10, "outlinewidth": 0}
    colours = (
        {"color": nodes["z"].to_numpy(), "cmin": -_Z_RANGE, "cmax": _Z_RANGE, "colorbar": bar | {"x": 1}}
        if effect is None
        else {"color": effect[nodes["position"]].astype(np.float32), "cmin": -0.6, "cmax": 0.6}
    )
    return {
        "x": column[nodes["position"]].to_numpy(),
        "y": nodes["layer"].to_numpy(),
        "mode": "markers",
        "marker": {"size": _size(nodes["share"]), "colorscale": theme.SIGNED, "opacity": 1, "line": {"width": 0}}
        | colours,
        "text": np.tile(labels, len(nodes) // len(labels)),
        "customdata": nodes[["position", "layer", "cosine", "z", "reach", "routed"]].to_numpy(np.float32),
        "hovertemplate": "<b>%{text}</b> · token %{customdata[0]} · layer %{y}<br>"
        f"cosine with {name} %{{customdata[2]:.3f}} (z-score in its layer %{{customdata[3]:+.1f}})<br>"
        "share that reaches the reply %{customdata[4]:.3g}<br>routed score %{customdata[5]:.3g}<extra></extra>",
    }


def _prefix_trace(view: View) -> dict[str, Any]:
    """The template before the text, folded into one column that holds the rest of the reach."""
    reach = (1 - view.nodes.groupby("layer")["reach"].sum()).clip(lower=0)
    return {
        "x": [-1] * len(reach),
        "y": reach.index.to_numpy(),
        "mode": "markers",
        "marker": {"size": 0.7 * _size(reach), "color": theme.BASELINE, "symbol": "square", "line": {"width": 0}},
        "text": [f"{share:.0%}" for share in reach],
        "hovertemplate": f"{view.first} template tokens · layer %{{y}}<br>%{{text}} of the reach<extra></extra>",
    }


def _size(share: pd.Series) -> np.ndarray:
    return (2.5 + 11 * share.to_numpy() ** 0.35).astype(np.float32)  # shares span four decades


@dataclass(frozen=True)
class View:
    """One anchor's graph. Positions count from the start of the template."""

    anchor: str
    nodes: pd.DataFrame
    edges: pd.DataFrame
    attention: np.ndarray
    alpha: float
    first: int
    text: range  # the positions of what was typed
    words: pd.DataFrame | None  # a run with no verdict has none
    full_effect: float

    @cached_property
    def word_spans(self) -> pd.DataFrame:
        """The words in the graph, each with its number of `tokens`. Those that share a token are one."""
        words = cast(pd.DataFrame, self.words).dropna(subset="position").astype({"position": int})
        joined = words.groupby("position", as_index=False).agg({"word": "".join, "effect": "sum"})
        return joined.assign(tokens=np.diff(joined["position"], append=self.text.stop).clip(1))

    def token_effects(self) -> np.ndarray:
        """At each position, its word's effect as a share of a full one."""
        effects = np.zeros(self.first + self.attention.shape[-1])
        for word in self.word_spans.itertuples():
            effects[word.position : word.position + word.tokens] = word.effect / self.full_effect
        return effects

    def heaviest(self, count: int, positions: np.ndarray) -> pd.DataFrame:
        """Edges among `positions`, ranked by `share` of their layer: raw weights drift with depth."""
        share = self.edges["weight"] / self.edges.groupby("layer")["weight"].transform("sum")
        within = self.edges["source"].isin(positions) & self.edges["target"].isin(positions)
        return self.edges.assign(share=share)[within].nlargest(count, "share")

    def network(self, edges: pd.DataFrame | None = None) -> nx.DiGraph:
        """Nodes are (layer, position)."""
        import networkx as nx

        edges = self.edges if edges is None else edges
        network: nx.DiGraph = nx.DiGraph(anchor=self.anchor)
        network.add_edges_from(
            ((e.layer, e.source), (e.layer + 1, e.target), {"weight": e.weight, "z": e.z}) for e in edges.itertuples()
        )
        return network

    def routes_through(self, position: int, edges: pd.DataFrame) -> np.ndarray:
        """Which of `edges` lead into this token, or on from it by edges and residual streams."""
        import networkx as nx

        network, depth = self.network(edges), len(self.attention)
        for token in {position, *edges["target"]}:
            nx.add_path(network, [(layer, token) for layer in range(depth + 1)])
        onward = nx.descendants(network, (0, position)) | {(0, position)}
        return np.array([(e.layer, e.source) in onward or e.target == position for e in edges.itertuples()], bool)

    def strongest_route(self, layer: int, position: int) -> list[int]:
        return [self.first + t for t in strongest_route(self.attention, self.alpha, layer, position - self.first)]

    def graphml(self) -> bytes:
        import networkx as nx

        network = self.network()
        for node in self.nodes.drop(columns="anchor").to_dict("records"):
            node["token"] = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "\ufffd", node["token"])  # XML forbids them
            network.add_node((node["layer"], node["position"]), **node)
        file = io.BytesIO()
        nx.write_graphml(nx.relabel_nodes(network, lambda node: f"L{node[0]}T{node[1]}"), file)
        return file.getvalue()


def view_of(result: Result, anchor: str | None = None, **sparsity: float | None) -> View:
    """Rebuild an anchor's graph from the stored attention, with any of `alpha` and `z_threshold` changed."""
    anchors, first = result.details["anchors"], result.details["first"]
    anchor = anchor or default_anchor(anchors)
    if anchor not in anchors:
        raise CutawayError(f"This run has no anchor {anchor!r}. {suggest(anchor, anchors)}")
    fitted = Sparsity(**result.details["sparsity"])
    chosen = replace(fitted, **{name: value for name, value in sparsity.items() if value is not None})
    attention = result.arrays["attention"].astype(np.float32)
    if chosen == fitted:
        nodes, edges = (t[t["anchor"] == anchor] for t in (result.tables["nodes"], result.tables["edges"]))
    else:
        graph = build_graph(result.arrays["cosine"][[anchors.index(anchor)]], attention, chosen)
        nodes = graph.node_table([anchor], result.tables["tokens"]["token"].tolist(), first)
        edges = graph.edge_table([anchor], first)
    typed = np.flatnonzero(result.tables["tokens"]["in_text"])
    text, words = range(typed[0], typed[-1] + 1), result.tables.get("words")
    return View(anchor, nodes, edges, attention, chosen.alpha, first, text, words, full_effect(result))


def full_effect(result: Result) -> float:
    """A word has a full effect if it moves the score half of the way from a harmless prompt's to the threshold."""
    if "threshold" not in result.metrics:
        return 1.0
    return max(abs(result.metrics["threshold"] - float(result.arrays["benign_scores"].mean())) / 2, 1e-9)


def default_anchor(anchors: Sequence[str]) -> str:
    return "cannot" if "cannot" in anchors else anchors[0]  # the paper's best single anchor
