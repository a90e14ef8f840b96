"""A clustering in pictures, and a table that says how it compares."""

import base64
import io
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from PIL import Image

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme

WEIGHTINGS = {"neighbours": "Shared neighbours", "paper": "The paper's weights"}
_SYMBOLS = np.array(["circle", "diamond", "square", "triangle-up", "x"])
_CONSENSUS_SHARE = 0.46
METHODS = {
    "rav": "RAV",
    "start": "RAV's start, before training",
    "random_start": "RAV from a random start",
    "ablated": "RAV's ablation",
    "spectral": "Spectral clustering",
    "kmeans": "k-means on the joined views",
    "best_view": "k-means on the best single view",
}
_ABLATIONS = {"weights": "RAV with even view weights", "alignment": "RAV with no alignment loss"}
_SCORES = {"acc": "Accuracy", "nmi": "NMI", "ari": "ARI", "purity": "Purity", "modularity": "Modularity"}


def linked_maps(
    result: Result,
    frame: int = -1,
    selected: Sequence[int] = (),
    layout: Result | None = None,
    cluster: int | None = None,
    names: Sequence[tuple[int, str]] = (),
) -> go.Figure:
    """All views together and each alone, coloured by the clusters at a frame. A point's customdata is its row.

    `selected` rows, or those of one `cluster`, are lit. `names` pairs clusters with what to call them.
    With `layout`, a rav.map run, the points keep their final UMAP places and only the colours change.
    """
    maps = layout.arrays["maps"] if layout else result.arrays["maps"][frame]
    rows, final = result.arrays["sample"], result.arrays["map_clusters"][-1]
    selected = selected if cluster is None else rows[final == cluster].tolist()
    pictures = {each: strip[0] for each, strip in typical_images(result).items()}
    clusters, views = result.arrays["map_clusters"][frame], result.details["views"]
    return _panels(maps, clusters, rows, views, selected, dict(names), pictures)


def typical_images(result: Result) -> dict[int, np.ndarray]:
    """For each cluster, the pictures of its most typical rows, if the rows have any."""
    if "typical_images" not in result.arrays:
        return {}
    clusters = result.tables["assignments"]["cluster"].to_numpy()[result.arrays["typical_rows"]]
    return {int(each): result.arrays["typical_images"][clusters == each] for each in np.unique(clusters)}


def png_address(pixels: np.ndarray) -> str:
    """A small picture is enlarged with hard edges, since a browser would blur it."""
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.resize([side * ceil(48 / image.height) for side in image.size], Image.Resampling.NEAREST).save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def umap_maps(result: Result) -> go.Figure:
    return _panels(
        result.arrays["maps"], result.arrays["clusters"], result.arrays["sample"], result.details["views"], (), {}, {}
    )


def _panels(
    maps: np.ndarray,
    clusters: np.ndarray,
    rows: np.ndarray,
    names: list[str],
    selected: Sequence[int],
    called: Mapping[int, str],
    pictures: Mapping[int, np.ndarray],
) -> go.Figure:
    across = ceil(len(names) / 2) if len(names) <= 8 else 4
    down, width = ceil(len(names) / across), (1 - _CONSENSUS_SHARE) / across
    boxes = [
        (
            [_CONSENSUS_SHARE + (n % across + 0.06) * width, _CONSENSUS_SHARE + (n % across + 1) * width],
            [1 - (n // across + 1) / down, 1 - n // across / down - 0.06],
        )
        for n in range(len(names))
    ] + [([0, _CONSENSUS_SHARE - 0.01], [0, 0.94])]
    colours = len(theme.GROUPS)
    marker = {
        "color": clusters % colours,
        "colorscale": [[n / (colours - 1), colour] for n, colour in enumerate(theme.GROUPS)],
        "cmin": 0,
        "cmax": colours - 1,
        "symbol": _SYMBOLS[clusters // colours % len(_SYMBOLS)] if clusters.max() >= colours else "circle",
        "opacity": 0.85,
    }
    traces, titles = [], []
    hover = [f"row {row + 1} · cluster {cluster}" for row, cluster in zip(rows, clusters, strict=True)]
    layout: dict[str, Any] = {"images": []}
    for number, (points, name, (x, y)) in enumerate(
        zip(
            maps.astype(np.float32),
            [*(f"{name[:22]} alone" for name in names), "All views together"],
            boxes,
            strict=True,
        ),
        1,
    ):
        axis = "" if number == 1 else str(number)
        traces.append(
            {
                "type": "scattergl",
                "x": points[:, 0].copy(),
                "y": points[:, 1].copy(),
                "xaxis": f"x{axis}",
                "yaxis": f"y{axis}",
                "mode": "markers",
                "marker": marker | {"size": (5 if number == len(maps) else 3.5) * (1.5 if len(rows) < 600 else 1)},
                "selectedpoints": np.flatnonzero(np.isin(rows, selected)).tolist() if len(selected) else None,
                "unselected": {"marker": {"opacity": 0.08}},
                "customdata": rows,
                "hovertemplate": "%{text}<extra></extra>",
                "text": hover,
            }
        )
        frame = {
            "showgrid": False,
            "showticklabels": False,
            "showline": True,
            "mirror": True,
            "linecolor": theme.GRID,
            "automargin": False,
        }
        layout |= {
            f"xaxis{axis}": {"domain": np.clip(x, 0, 1).tolist(), "anchor": f"y{axis}", **frame},
            f"yaxis{axis}": {"domain": np.clip(y, 0, 1).tolist(), "anchor": f"x{axis}", **frame},
        }
        titles.append(
            _note(theme.literal(name[:28]), x[0], y[1], xanchor="left", yanchor="bottom", xref="paper", yref="paper")
        )
    on_last = {"xref": f"x{len(maps)}", "yref": f"y{len(maps)}"}
    width, height = (0.085 * np.ptp(maps[-1].astype(float), axis=0)).tolist()
    lit = clusters[np.isin(rows, selected)] if len(selected) else clusters
    for cluster in np.unique(lit)[:30].tolist():
        x, y = np.median(maps[-1][clusters == cluster].astype(float), 0).tolist()
        tag = {
            "bgcolor": "white",
            "bordercolor": theme.GROUPS[cluster % colours],
            "font": {"size": 12, "color": "#1B2430"},
        }
        text = theme.literal(called.get(cluster, "")[:24]) or f"{'#' * bool(pictures)}{cluster}"
        if cluster in pictures:
            place = {"x": x, "y": y, "sizex": width, "sizey": height, "xanchor": "center", "yanchor": "middle"}
            layout["images"].append(on_last | place | {"source": png_address(pictures[cluster])})
            y -= height / 2
        titles.append(_note(text, x, y, yanchor="top" if pictures else "middle", borderpad=0, **on_last, **tag))
    margin = {"l": 2, "r": 2, "t": 14, "b": 2}
    return theme.unchecked(traces, max(420, 130 * down), showlegend=False, annotations=titles, margin=margin, **layout)


def _note(text: str, x: float, y: float, **placing: Any) -> dict[str, Any]:
    return {"text": text, "x": x, "y": y, "showarrow": False, **placing}


def score_bars(result: Result, lit: Sequence[str] = ("rav",)) -> go.Figure:
    """Each method's accuracy, or its modularity if there are no labels."""
    table = result.tables["comparison"]
    score = "acc" if "acc" in table else "modularity"
    means, titles = table.groupby("method")[score].mean().sort_values(), _titles(result)
    bars = {"type": "bar", "orientation": "h", "x": means.to_numpy(), "y": [titles[name] for name in means.index]}
    bars["marker"] = {"color": [theme.METHOD if name in lit else theme.BASELINE for name in means.index]}
    bars |= {"texttemplate": "%{x:.3f}", "textposition": "outside", "cliponaxis": False, "hoverinfo": "skip"}
    title = {"text": f"{_SCORES[score]} (higher is better)"}
    return theme.unchecked([bars], 320, xaxis={"title": title}, margin={"r": 40})


def _titles(result: Result) -> dict[str, str]:
    titles = METHODS | {"ablated": _ABLATIONS.get(result.settings.get("ablation", ""), "")}
    return {name: title for name, title in titles.items() if name in result.tables["comparison"]["method"].tolist()}


def relation_matrices(result: Result) -> go.Figure:
    names = [theme.literal(name[:20]) for name in (*result.details["views"], "All views")]
    across = min(len(names), 6)
    down, traces, titles, axes = ceil(len(names) / across), [], [], dict[str, Any]()
    for number, matrix in enumerate(result.arrays["relations"].astype(np.float32)):
        (row, column), axis = divmod(number, across), str(number + 1) * bool(number)
        left, top = column / across, 1 - row / down
        axes[f"xaxis{axis}"] = {"domain": [left, left + 0.94 / across], "visible": False}
        axes[f"yaxis{axis}"] = {"domain": [top - 0.9 / down, top], "visible": False, "autorange": "reversed"}
        hover = f"{names[number]}: closeness %{{z:.2f}}<extra></extra>"
        traces.append({"type": "heatmap", "z": matrix, "xaxis": f"x{axis}", "yaxis": f"y{axis}"})
        traces[-1] |= {"coloraxis": "coloraxis", "hovertemplate": hover}
        placing = {"xref": "paper", "yref": "paper", "xanchor": "center", "yanchor": "bottom"}
        titles.append(_note(names[number], left + 0.47 / across, top, **placing))
    scale = {
        "colorscale": theme.AMOUNT,
        "cmin": 0,
        "cmax": 1,
        "colorbar": {"title": {"text": "Closeness"}, "thickness": 10},
    }
    return theme.unchecked(traces, 250 * down, coloraxis=scale, annotations=titles, **axes)


def weight_graph(result: Result, weighting: str = "neighbours") -> go.Figure:
    """The views in a ring. An edge's width is its pair's share of the weight."""
    names, pairs = result.details["views"], result.tables["pairs"]
    angles = 2 * np.pi * (np.arange(len(names)) + 0.5) / len(names)
    place = dict(zip(names, np.column_stack([np.sin(angles), np.cos(angles)]), strict=True))
    figure = go.Figure()
    for pair in pairs.to_dict("records"):
        a, b, weight = place[pair["view"]], place[pair["other"]], pair[f"weight_{weighting}"]
        x, y = np.stack([a, 0.7 * a + 0.3 * b, b]).T
        about = f"{theme.literal(pair['view'])} and {theme.literal(pair['other'])}<br>{weight:.1%} of the weight"
        figure.add_scatter(
            x=x,
            y=y,
            mode="lines+text" if len(pairs) <= 10 else "lines",
            text=["", f"{weight:.0%}", ""],
            line={
                "width": 0.5 + 5 * weight * len(pairs),
                "color": "rgba(37,135,200,0.35)" if weighting == "neighbours" else "rgba(138,145,158,0.4)",
            },
            hovertext=f"{about}<br>{pair['shared_neighbours']:.1%} of neighbours shared",
            hoverinfo="text",
        )
    x, y = np.array(list(place.values())).T
    labels, sides = [theme.literal(name[:20]) for name in names], np.where(y >= 0, "top center", "bottom center")
    figure.add_scatter(
        x=x,
        y=y,
        mode="markers+text",
        text=labels,
        textposition=sides,
        marker={"size": 18, "color": theme.ALERT},
        hoverinfo="skip",
    )
    return theme.styled(
        figure,
        300,
        showlegend=False,
        margin_t=4,
        xaxis={"visible": False, "range": [-1.4, 1.4]},
        yaxis={"visible": False, "range": [-1.25, 1.25]},
    )


def weight_bars(result: Result) -> go.Figure:
    views = result.tables["views"]
    names = [theme.literal(name[:20]) + " (shuffled)" * (name == result.settings["corrupt"]) for name in views["view"]]
    figure = go.Figure()
    for (weighting, title), colour in zip(WEIGHTINGS.items(), (theme.METHOD, theme.BASELINE), strict=True):
        hover = f"{title}: %{{y:.1%}}<extra></extra>"
        figure.add_bar(y=views[f"weight_{weighting}"], name=title, marker_color=colour, hovertemplate=hover)
    return theme.styled(
        figure,
        300,
        xaxis={"tickvals": list(range(len(names))), "ticktext": names},
        yaxis={"title": "Share of the weight", "tickformat": ".0%"},
    )


def loss_curve(result: Result) -> go.Figure:
    losses = result.arrays["losses"]
    line = go.Scatter(x=np.arange(len(losses)) + 1, y=losses, hovertemplate="epoch %{x}: %{y:.3g}<extra></extra>")
    return theme.styled(go.Figure(line), 260, xaxis_title="Epoch", yaxis_title="Loss")


def count_curve(result: Result) -> go.Figure:
    counts = result.tables["cluster_counts"]
    line = go.Scatter(
        x=counts["clusters"], y=counts["modularity"], hovertemplate="%{x} clusters: %{y:.3f}<extra></extra>"
    )
    figure = go.Figure(line).add_vline(
        result.metrics["clusters"], line={"color": theme.SELECTED}, annotation_text="suggested"
    )
    return theme.styled(figure, 260, xaxis_title="Clusters", yaxis_title="Modularity (higher is better)")


def comparison(result: Result) -> pd.DataFrame:
    """Each score's mean, and its standard deviation where there are several seeds."""
    by_method = result.tables["comparison"].groupby("method")
    table = pd.DataFrame({"Method": _titles(result)})
    for score, title in _SCORES.items():
        if score in result.tables["comparison"]:
            spread = by_method[score].std().map(" ± {:.3f}".format).replace(" ± nan", "")
            table[title] = by_method[score].mean().map("{:.3f}".format) + spread.astype("str")
    return table
