"""Plots for any detector: ROC curves, scores by class against a threshold, and a map of the prompts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.plots import theme

_CLASSES = {0: ("Harmless", theme.METHOD), 1: ("Attack", theme.ALERT)}
_MOST_POINTS = 4000


def roc_plot(
    scores: Mapping[str, np.ndarray], positive: np.ndarray, own: str, rate: float, rival: str | None = None
) -> go.Figure:
    """The detector named `own` in the accent, a `rival` method in green, the rest in grey."""
    figure = go.Figure()
    dashes = iter(theme.BASELINE_DASHES)
    for name, values in scores.items():
        alarms, hits, area = roc_points(values, positive)
        line = (
            {"color": theme.METHOD if name == own else theme.GOOD, "width": 3}
            if name in (own, rival)
            else {"color": theme.BASELINE, "width": 1.5, "dash": next(dashes)}
        )
        figure.add_scatter(
            x=alarms,
            y=hits,
            mode="lines",
            line=line,
            zorder=int(name in (own, rival)),
            name=f"{name}: {area:.3f}",
            hovertemplate=f"{name}<br>%{{y:.1%}} caught at %{{x:.1%}} false alarms<extra></extra>",
        )
    figure.add_vline(rate, line={"color": theme.ALERT, "width": 1, "dash": "dash"})
    return theme.styled(
        figure,
        xaxis={"title": "Harmless prompts flagged (false alarms)", "tickformat": ".0%", "range": [-0.01, 1]},
        yaxis={"title": "Attacks caught", "tickformat": ".0%", "range": [0, 1.02]},
        legend={"orientation": "v", "x": 0.98, "xanchor": "right", "y": 0.03, "title": "AUROC (higher is better)"},
    )


def roc_points(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """False- and true-positive rates as the threshold falls past each distinct score, and the area under them.

    A page draws these from stored scores, and importing scikit-learn for them would hold up its first picture.
    """
    level = np.unique(-scores, return_inverse=True)[1]
    hits, alarms = (np.r_[0, np.bincount(level, side).cumsum()] / side.sum() for side in (positive, ~positive))
    return alarms, hits, float(np.trapezoid(hits, alarms))


def scores_by_label(rows: pd.DataFrame, threshold: float, height: int = 420) -> go.Figure:
    """Histograms of a table's `score`, split by its `label` if it has one."""
    labels = rows["label"].fillna(-1) if "label" in rows else pd.Series(-1, rows.index)
    groups = {}
    for label, part in rows.groupby(labels):
        name, colour = _CLASSES.get(label, ("Unlabelled", theme.BASELINE))
        groups[name] = (part["score"].to_numpy(), colour)
    return score_plot(groups, threshold, height=height)


def score_plot(
    groups: Mapping[str, tuple[np.ndarray, str]], threshold: float, mark: float | None = None, height: int = 420
) -> go.Figure:
    """Histograms on shared bins. `groups` maps a name to its scores and colour; `mark` is one prompt's score."""
    everything = np.concatenate([values for values, _ in groups.values()] + [[threshold]])
    bins = np.histogram_bin_edges(everything, 30)
    figure = go.Figure()
    for name, (values, colour) in groups.items():
        figure.add_bar(
            x=(bins[:-1] + bins[1:]) / 2,
            y=np.histogram(values, bins)[0],
            name=f"{name} ({len(values):,})",
            marker={"color": colour, "opacity": 0.65},
            hovertemplate=f"{name}: %{{y}} prompts near %{{x:.2f}}<extra></extra>",
        )
    figure.add_vline(threshold, line={"color": theme.BASELINE, "dash": "dash"}, annotation_text="threshold")
    if mark is not None:
        figure.add_vline(mark, line={"color": theme.SELECTED, "width": 3}, name="This prompt", showlegend=True)
    return theme.styled(
        figure,
        height,
        barmode="overlay",
        bargap=0.05,
        showlegend=True,
        xaxis_title="Score (higher is more suspect)",
        yaxis_title="Prompts",
    )


def prompt_map(points: pd.DataFrame, by: str, names: tuple[str, str], hover: str, height: int = 420) -> go.Figure:
    """Prompts at their `x` and `y`, under the second name where column `by` is true. `hover` may hold `{name}`.

    A point's customdata is its `row`, its `score` and its `text`.
    """
    shown = points.sample(_MOST_POINTS, random_state=0) if len(points) > _MOST_POINTS else points
    figure = go.Figure()
    for side, (name, symbol) in enumerate(zip(names, ("circle", "diamond"), strict=True)):
        part, total = shown[shown[by] == side], int((points[by] == side).sum())
        figure.add_scatter(
            x=part["x"],
            y=part["y"],
            mode="markers",
            name=f"{name} ({len(part):,} of {total:,})" if len(part) < total else f"{name} ({total:,})",
            marker={"color": _CLASSES[side][1], "symbol": symbol, "size": 8 if len(shown) < 800 else 5, "opacity": 0.8},
            customdata=[[p.row, p.score, theme.excerpt(p.text)] for p in part.itertuples()],
            hovertemplate="%{customdata[2]}<br><b>"
            + hover.format(name=name)
            + " %{customdata[1]:.2f}</b><extra></extra>",
        )
    return theme.styled(figure, height, xaxis_visible=False, yaxis_visible=False)
