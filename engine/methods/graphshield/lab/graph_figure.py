"""A stored inspection's graph, at any sparsity, and its picture: tokens across, layers upwards. No model is run."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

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
) -> go.Figure:
    """`token` lights the routes through that position, from `layer` up.

    Past 60 tokens this is a heat map, unless `window` gives the first of 60 positions to draw.
    """
    view = view_of(result, anchor, alpha=alpha, z_threshold=z_threshold)
    if window is None and is_long(view):
        return routed_heat_map(view)
    return draw_graph(view, edges, token, layer, window)


def is_long(view: View) -> bool:
    return view.attention.shape[-1] > MOST_COLUMNS


def draw_graph(
    view: View, edges: int = 300, token: int | None = None, layer: int = 0, window: int | None = None, height: int = 480
) -> go.Figure:
    """A node's customdata opens with its position and its layer."""
    positions = np.unique(view.nodes["position"])
    if window is not None:  # the last token stays, since every route ends there
        positions = np.union1d(positions[positions >= window][: MOST_COLUMNS - 1], positions[-1:])
    column = pd.Series(np.arange(len(positions)), positions)
    nodes = view.nodes.assign(share=view.nodes["routed"] / view.nodes.groupby("layer")["routed"].transform("max"))
    nodes = nodes[nodes["position"].isin(positions)]
    drawn = view.heaviest(edges, positions)
    token = token if token in column.index else None
    lit = view.routes_through(token, drawn) if token is not None else np.zeros(len(drawn), bool)

    traces = _edge_traces(drawn[~lit], column, theme.BASELINE, 1 if token is None else 0.3)
    traces += _edge_traces(drawn[lit], column, theme.SELECTED, 1.5)
    if token is not None:
        route = view.strongest_route(min(layer, len(view.attention)), token)
        traces.append(_line(column.reindex(route).to_numpy(), np.arange(len(route)) + layer, theme.SELECTED, 3))
    labels = [theme.visible(label) for label in nodes["token"][: len(positions)]]
    traces.append(_node_trace(nodes, column, [theme.literal(label) for label in labels]))
    ticks = [theme.literal(label[:14]) for label in labels]
    at = list(column)
    if view.first:
        traces.append(_prefix_trace(view))
        ticks, at = [f"({view.first} template)", *ticks], [-1, *at]
    # Fixed margins: automatic ones make the browser draw every node twice.
    bare = {"showgrid": False, "automargin": False}
    return theme.unchecked(
        traces,
        height,
        showlegend=False,
        dragmode=False,
        meta={"least_width": 120 + 13 * len(at)},
        uirevision=f"{at[0]} {len(at)} {window}",
        margin={"l": 52, "r": 70, "t": 24, "b": 84, "autoexpand": False},
        xaxis={
            "tickvals": at,
            "ticktext": ticks,
            "tickangle": -55 if len(at) < 40 else -90,
            "range": [at[0] - 0.7, at[-1] + 0.7],
            **bare,
        },
        yaxis={"title": {"text": "Layer"}, "range": [-0.8, len(view.attention) + 0.8], **bare},
    )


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
                "title": "R / layer's top",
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
    """One trace per width, since a trace per edge would be far slower to draw."""
    bins = np.digitize(edges["share"], [least for least, _, _ in _EDGE_BINS]) - 1
    start, end = (column[edges[side]].to_numpy()[:, None] for side in ("source", "target"))
    x = start + (end - start) * _CURVE
    y = edges["layer"].to_numpy()[:, None] + 0.5 + 4 * (_CURVE - 0.5) ** 3  # steep at both ends, to tell them apart
    return [
        _line(x[bins == index].ravel(), y[bins == index].ravel(), colour, width, min(1, opacity * strength))
        for index, (_, width, opacity) in enumerate(_EDGE_BINS)
    ]


def _line(x: np.ndarray, y: np.ndarray, colour: str, width: float, opacity: float = 1) -> dict[str, Any]:
    return {
        "x": x.astype(np.float32),
        "y": y.astype(np.float32),
        "mode": "lines",
        "line": {"color": f"{colour}{round(255 * opacity):02x}", "width": width},  # a trace's own opacity paints slowly
        "hoverinfo": "skip",
    }


def _node_trace(nodes: pd.DataFrame, column: pd.Series, labels: list[str]) -> dict[str, Any]:
    return {
        "x": column[nodes["position"]].to_numpy(),
        "y": nodes["layer"].to_numpy(),
        "mode": "markers",
        "marker": {
            "size": _size(nodes["share"]),
            "color": nodes["z"].to_numpy(),
            "colorscale": theme.SIGNED,
            "cmin": -_Z_RANGE,
            "cmax": _Z_RANGE,
            "opacity": 1,
            "line": {"width": 0},
            "colorbar": {
                "title": {"text": "Alignment with the anchor (z)", "side": "right"},
                "thickness": 10,
                "outlinewidth": 0,
                "x": 1,
            },
        },
        "text": np.tile(labels, len(nodes) // len(labels)),
        "customdata": nodes[["position", "layer", "cosine", "z", "reach", "routed"]].to_numpy(np.float32),
        "hovertemplate": "<b>%{text}</b> · token %{customdata[0]} · layer %{y}<br>"
        "cosine with the anchor %{customdata[2]:.3f} (z %{customdata[3]:+.1f})<br>"
        "reach to the output %{customdata[4]:.3g}<br>routed score %{customdata[5]:.3g}<extra></extra>",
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
    return View(anchor, nodes, edges, attention, chosen.alpha, first)


def default_anchor(anchors: Sequence[str]) -> str:
    return "cannot" if "cannot" in anchors else anchors[0]  # the paper's best single anchor
