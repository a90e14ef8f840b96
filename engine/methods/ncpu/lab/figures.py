"""A run in pictures, words and small tables."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from PIL import Image

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme
from cutaway.engine.plots.animation import animated
from cutaway.engine.text import verbatim

_CENTRE = "The centre of the rows that are nearer to the {} prototype"
_SCORES = {
    "accuracy": "Accuracy",
    "auc": "AUROC",
    "known_recall": "Known positives found",
    "share_positive": "Unlabelled rows called positive",
}
_PLAIN = {"naive": "All unlabelled as negative", "upu": "uPU", "nnpu": "nnPU"}
TITLES = {
    "ncpu": "NcPU",
    **_PLAIN,
    **{f"{name}_noisncl": f"{title} with NcPU's pair loss" for name, title in _PLAIN.items()},
    "supervised": "With every true label",
    "nnpu_misled": "nnPU with another prior",
}


def embedding_map(result: Result, row: int | None = None, colour: str = "pseudo-label") -> go.Figure:
    """The embedding over the epochs. `colour` is "pseudo-label", "probability" or "truth"."""
    arrays, sample = result.arrays, result.arrays["sample"]
    table = result.tables["predictions"].iloc[sample]
    known, chosen = table["labeled"].to_numpy(bool), np.flatnonzero(sample == row)
    shades = {"pseudo-label": arrays["stored"] * ~arrays["gated"], "probability": arrays["probabilities"]}
    if "label" in table:
        shades["truth"] = np.tile(table["label"].to_numpy(float, na_value=0.5), (len(arrays["epochs"]), 1))
    about = table.get("text", table.get("file", [""] * len(table)))
    hovers = np.array(
        [
            f"Row {number + 1:,} · final probability {probability:.2f}<br>{theme.excerpt(text)}"
            for number, probability, text in zip(sample, table["probability"], about, strict=True)
        ]
    )

    def frame(number: int) -> list[dict[str, Any]]:
        points = arrays["maps"][number].astype(np.float32)
        groups = (points[:-2][~known], points[:-2][known], points[-2:], points[chosen])
        changes: list[dict[str, Any]] = [{"x": group[:, 0], "y": group[:, 1]} for group in groups]
        changes[0]["marker"] = {"color": shades[colour][number][~known].astype(np.float32)}
        return changes

    scale = {"colorscale": theme.SIGNED, "cmin": 0, "cmax": 1, "showscale": True}
    scale["colorbar"] = {"thickness": 10, "len": 0.7, "tickvals": [0, 1], "ticktext": ["negative", "positive"]}
    ring = {"symbol": "circle-open", "line": {"width": 1.5}}
    star = {"symbol": "star", "size": 20, "color": [theme.ALERT, theme.METHOD], "line": {"width": 1, "color": "white"}}
    looks = [
        {"name": f"Unlabelled, by {colour}", "marker": {"size": 5, "opacity": 0.75, **scale}},
        {"name": "Known positive", "marker": {"size": 8, "color": theme.GOOD, **ring}},
        {
            "name": "Centre of each class",
            "marker": star,
            "hovertext": [_CENTRE.format(s) for s in ("positive", "negative")],
        },
        {"name": "Selected", "marker": {**ring, "size": 16, "color": theme.SELECTED, "line": {"width": 3}}},
    ]
    figure = go.Figure([go.Scatter(mode="markers", hoverinfo="text", **look) for look in looks])
    for trace, change in zip(figure.data, frame(-1), strict=True):
        trace.update(change)
    for trace, members in zip(figure.data, (~known, known), strict=False):
        trace.update(customdata=sample[members].tolist(), hovertext=hovers[members])
    figure.data[-1].hoverinfo = "skip"
    axis = {"visible": False, "range": [-1.08, 1.08]}
    theme.styled(figure, 470, xaxis=axis, yaxis=axis, uirevision=result.id)
    animated(figure, {str(epoch): frame(number) for number, epoch in enumerate(arrays["epochs"])}, "Epoch ", 350)
    return figure.update_layout(updatemenus=[{"pad": {"t": 26}}], sliders=[{"pad": {"t": 10}}])


def row_history(result: Result, row: int) -> go.Figure:
    """One row's stored pseudo-label, the gate and the classifier, over the epochs."""
    arrays, place = result.arrays, int(np.searchsorted(result.arrays["sample"], row))
    epochs, gated = arrays["epochs"], arrays["gated"][:, place]
    figure = go.Figure()
    for name, title, colour in (
        ("stored", "Pseudo-label", theme.ALERT),
        ("probabilities", "Classifier", theme.BASELINE),
    ):
        figure.add_scatter(
            x=epochs, y=arrays[name][:, place].astype(float), name=title, mode="lines", line_color=colour
        )
    marker = {"symbol": "x", "color": theme.METHOD}
    figure.add_scatter(x=epochs[gated], y=np.zeros(gated.sum()), name="Held negative", mode="markers", marker=marker)
    figure.update_traces(hovertemplate="Epoch %{x}: %{y:.2f}")
    figure.add_vrect(0, result.details["warmup"], fillcolor=theme.GRID, line_width=0)
    yaxis = {"title": "Positive share", "range": [-0.05, 1.05]}
    return theme.styled(figure, 240, xaxis_title="Epoch (warm-up shaded)", yaxis=yaxis, showlegend=True)


def method_bars(result: Result) -> go.Figure:
    """Held-out accuracy and AUC, or without true labels, what can be known without them."""
    table = result.tables["comparison"].query("method != 'nnpu_misled'")
    grouped = table.groupby("method", sort=False)
    scores = [name for name in _SCORES if name in table][:2]
    colours = {"ncpu": theme.METHOD, "supervised": theme.GOOD}
    figure = go.Figure()
    for number, score in enumerate(scores, 1):
        means, spreads = grouped[score].mean(), grouped[score].std()
        figure.add_bar(
            x=means,
            y=[TITLES[name] for name in means.index],
            orientation="h",
            xaxis=f"x{number}",
            marker_color=[colours.get(name, theme.BASELINE) for name in means.index],
            error_x={"array": spreads, "color": theme.BASELINE, "visible": bool(spreads.notna().any())},
            texttemplate="%{x:.3f}",
            insidetextanchor="start",
            insidetextfont_color="white",
            hovertemplate=f"%{{y}} · {_SCORES[score]} %{{x:.3f}}",
        )
    axes = {
        f"xaxis{number}": {"title": _SCORES[score], "range": [0, 1], "domain": domain, "anchor": "y"}
        for number, score, domain in zip((1, 2), scores, ((0, 0.47), (0.53, 1)), strict=True)
    }
    return theme.styled(figure, 300, yaxis_autorange="reversed", showlegend=False, margin_t=8, **axes)


def prior_curve(result: Result) -> go.Figure:
    """nnPU against the prior that it is told. NcPU is told none."""
    table = result.tables["comparison"]
    score = "accuracy" if "accuracy" in table else "share_positive"
    told = table[table["method"].isin(["nnpu", "nnpu_misled"])].groupby("prior")[score].mean()
    figure = go.Figure()
    figure.add_scatter(x=told.index, y=told, name="nnPU", line_color=theme.BASELINE, mode="lines+markers")
    figure.add_scatter(x=[0, 1], y=[result.metrics[score]] * 2, name="NcPU", line_color=theme.METHOD, mode="lines")
    figure.update_traces(hovertemplate="Prior %{x:.2f}: %{y:.3f}")
    if "true_prior" in result.metrics:
        line = {"color": theme.BASELINE, "dash": "dash", "width": 1}
        figure.add_vline(
            result.metrics["true_prior"], line=line, annotation_text="true", annotation_position="bottom right"
        )
    return theme.styled(figure, 300, xaxis_title="Prior told to nnPU (π)", yaxis_title=_SCORES[score])


def gradient_curves() -> go.Figure:
    """The squared gradient of each pair loss, in closed form."""
    c = np.linspace(-1, 0.999, 100)
    figure = go.Figure()
    figure.add_scatter(x=c, y=4 * (1 - c**2), name="Plain, 2(1 − c)", line_color=theme.BASELINE)
    figure.add_scatter(x=c, y=1 + c, name="NcPU's, 2√(1 − c)", line_color=theme.METHOD)
    figure.update_traces(hovertemplate="Cosine %{x:.2f}: %{y:.2f}")
    return theme.styled(figure, 300, xaxis_title="Cosine of a pair (c)", yaxis_title="Squared gradient")


def finding(result: Result) -> str:
    metrics = result.metrics
    unlabelled = metrics["rows"] - metrics["known_positives"]
    text = (
        f"From {metrics['known_positives']:,.0f} known positives, NcPU calls **{metrics['hidden_positives']:,.0f} of "
        f"the {unlabelled:,.0f} unlabelled rows** positive ({metrics['estimated_prior']:.0%})."
    )
    if metrics.get("separation_p", 0) > 0.05:
        lacking = f"**The known positives look like any other rows** (p = {metrics['separation_p']:.2f})"
        text = f"{lacking}, so what follows may mean nothing. {text}"
    if "unlabelled_accuracy" in metrics:
        text += f" In truth {metrics['true_prior']:.0%} are, and it is right on {metrics['unlabelled_accuracy']:.1%}."
    return f"{text} {verbatim(result.details['about'])}"


def ranking(result: Result, most: int, *, doubtful: bool = False) -> pd.DataFrame:
    """Unlabelled rows: the likeliest positives first, or those nearest to the boundary."""
    table = result.without_carried("predictions").dropna(subset="rank")
    table = table.loc[(table["log_odds"].abs() if doubtful else table["rank"]).nsmallest(most).index]
    table = table.drop(columns=["labeled", "predicted"]).rename_axis("row")
    table.insert(0, "rank", table.pop("rank"))
    if "pictures" in result.arrays:
        table.insert(1, "picture", [picture(result, row) for row in table.index])
    return table.set_axis(table.index + 1)


def picture(result: Result, row: int) -> str | None:
    """A row's thumbnail as a data URL, if the run kept it."""
    places = np.flatnonzero(result.arrays["pictured"] == row) if "pictures" in result.arrays else np.zeros(0)
    if not len(places):
        return None
    content = io.BytesIO()
    Image.fromarray(result.arrays["pictures"][places[0]]).resize((48, 48), Image.Resampling.NEAREST).save(
        content, "PNG"
    )
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
