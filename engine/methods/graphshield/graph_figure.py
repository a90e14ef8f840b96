"""The token-layer graph as a picture: tokens across, layers upwards."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.lab.result import Result
from cutaway.engine.methods.graphshield.views import View, view_of
from cutaway.engine.plots import theme

MOST_COLUMNS = 60
_Z_RANGE = 2.5  # fixed, so that two prompts side by side share a scale
_EDGE_BINS = ((0.0, 0.6, 0.3), (0.04, 1.2, 0.45), (0.1, 2.2, 0.65))  # least share of a layer, width, opacity
_CURVE = np.linspace(0, 1, 9)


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
        traces.append(
            go.Scatter(
                x=column.reindex(route),
                y=np.arange(len(route)) + layer,
                mode="lines",
                line={"color": theme.SELECTED, "width": 3},
                hoverinfo="skip",
            )
        )
    traces.append(_node_trace(nodes, column))
    ticks = [theme.literal(theme.visible(label)[:14]) for label in nodes["token"][: len(positions)]]
    at = list(column)
    if view.first:
        traces.append(_prefix_trace(view))
        ticks, at = [f"({view.first} template)", *ticks], [-1, *at]
    return theme.styled(
        go.Figure(traces),
        height,
        showlegend=False,
        dragmode=False,
        margin_t=8,
        xaxis={
            "tickvals": at,
            "ticktext": ticks,
            "tickangle": -55,
            "showgrid": False,
            "range": [at[0] - 0.7, at[-1] + 0.7],
        },
        yaxis={"title": "Layer", "showgrid": False, "range": [-0.8, len(view.attention) + 0.8]},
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


def _edge_traces(edges: pd.DataFrame, column: pd.Series, colour: str, strength: float) -> list[go.Scatter]:
    """One trace per width, since a trace per edge would be far slower to draw."""
    bins = np.digitize(edges["share"], [least for least, _, _ in _EDGE_BINS]) - 1
    traces = []
    for index, (_, width, opacity) in enumerate(_EDGE_BINS):
        part = edges[bins == index]
        start, end = (column[part[side]].to_numpy()[:, None] for side in ("source", "target"))
        gap = np.full((len(part), 1), np.nan)
        rise = 0.5 + 4 * (_CURVE - 0.5) ** 3  # leaves and arrives steeply, so that both ends can be told
        traces.append(
            go.Scatter(
                x=np.hstack([start + (end - start) * _CURVE, gap]).ravel().astype(np.float32),
                y=np.hstack([part["layer"].to_numpy()[:, None] + rise, gap]).ravel().astype(np.float32),
                mode="lines",
                line={"color": colour, "width": width},
                opacity=min(1, opacity * strength),
                hoverinfo="skip",
            )
        )
    return traces


def _node_trace(nodes: pd.DataFrame, column: pd.Series) -> go.Scatter:
    return go.Scatter(
        x=column[nodes["position"]].to_numpy(),
        y=nodes["layer"],
        mode="markers",
        marker={
            "size": _size(nodes["share"]),
            "color": nodes["z"],
            "colorscale": theme.SIGNED,
            "cmin": -_Z_RANGE,
            "cmax": _Z_RANGE,
            "opacity": 1,
            "line": {"width": 0},
            "colorbar": {
                "title": {"text": "Alignment with the anchor (z)", "side": "right"},
                "thickness": 10,
                "outlinewidth": 0,
            },
        },
        unselected={"marker": {"opacity": 1}},
        text=[theme.literal(theme.visible(label)) for label in nodes["token"]],
        customdata=nodes[["position", "layer", "cosine", "z", "reach", "routed"]].to_numpy().tolist(),
        hovertemplate="<b>%{text}</b> · token %{customdata[0]} · layer %{y}<br>"
        "cosine with the anchor %{customdata[2]:.3f} (z %{customdata[3]:+.1f})<br>"
        "reach to the output %{customdata[4]:.3g}<br>routed score %{customdata[5]:.3g}<extra></extra>",
    )


def _prefix_trace(view: View) -> go.Scatter:
    """The template before the text, folded into one column that holds the rest of the reach."""
    reach = (1 - view.nodes.groupby("layer")["reach"].sum()).clip(lower=0)
    return go.Scatter(
        x=[-1] * len(reach),
        y=reach.index,
        mode="markers",
        marker={"size": _size(reach), "color": theme.BASELINE, "symbol": "square-open"},
        unselected={"marker": {"opacity": 1}},
        text=[f"{share:.0%}" for share in reach],
        hovertemplate=f"{view.first} template tokens · layer %{{y}}<br>%{{text}} of the reach<extra></extra>",
    )


def _size(share: pd.Series) -> np.ndarray:
    return (2.5 + 11 * share.to_numpy() ** 0.35).astype(np.float32)  # shares span four decades
