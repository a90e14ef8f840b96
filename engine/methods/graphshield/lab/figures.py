"""Pictures of fits, scans and verdicts."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme
from cutaway.engine.plots.detection import roc_plot, score_plot, scores_by_label

DETECTORS = {
    "extended": "GraphShield, extended",
    "graph": "GraphShield, graph only",
    "paper": "GraphShield, paper",
    "probe": "Hidden-state probe",
    "tfidf": "TF-IDF",
    "length": "Prompt length",
}
ABLATIONS = {
    "semantic": "Semantic features only",
    "structural": "Structural features only",
    "cosines": "Word anchors' cosines, no graph",
    "levels": "All anchors' cosines, no graph",
}
_CLASSES = {0: ("Benign", theme.METHOD, "circle"), 1: ("Attack", theme.ALERT, "diamond")}
_MOST_POINTS = 4000


def scored_rows(result: Result) -> pd.DataFrame:
    return result.tables["scores"].dropna(subset="score")


def roc_curves(result: Result) -> go.Figure:
    rows = scored_rows(result)
    scores = {title: rows[f"score_{name}"].to_numpy() for name, title in DETECTORS.items()}
    own = DETECTORS[result.settings["features"]]
    return roc_plot(scores, rows["label"].to_numpy(bool), own, result.settings["target_fpr"])


def score_histogram(result: Result, threshold: float | None = None, height: int = 420) -> go.Figure:
    """A fit's or a scan's scores, by label where there are labels."""
    return scores_by_label(scored_rows(result), result.metrics["threshold"] if threshold is None else threshold, height)


def verdict_plot(result: Result) -> go.Figure:
    """One inspected prompt among the scores that its detector gave while it was fitted."""
    groups = {
        "Benign": (result.arrays["benign_scores"], theme.METHOD),
        "Attack": (result.arrays["flagged_scores"], theme.ALERT),
    }
    return score_plot(groups, result.metrics["threshold"], result.metrics["score"], height=300)


def contribution_bars(result: Result, most: int = 8) -> go.Figure:
    top = result.tables["contributions"].head(most)[::-1]
    names = [theme.literal(name) for name in top["feature"]]
    bars = go.Bar(
        x=top["contribution"],
        y=np.arange(len(top)),
        orientation="h",
        marker_color=np.where(top["contribution"] > 0, theme.ALERT, theme.METHOD),
        customdata=names,
        hovertemplate="%{customdata}<br>moves the score by %{x:+.3f}<extra></extra>",
    )
    return theme.styled(
        go.Figure(bars),
        300,
        margin_t=4,
        xaxis={"title": "← toward benign · toward attack →", "zeroline": True},
        yaxis={
            "tickvals": np.arange(len(top)),
            "ticktext": [n.replace(" · ", "<br>") for n in names],
            "showgrid": False,
        },
    )


def pca_map(result: Result) -> go.Figure:
    rows, components = scored_rows(result), result.arrays["components"]
    return _feature_map(rows.assign(row=rows.index, x=components[:, 0], y=components[:, 1]))


def umap_map(result: Result) -> go.Figure:
    return _feature_map(result.tables["points"])


def _feature_map(points: pd.DataFrame) -> go.Figure:
    """A point's customdata opens with its row in the fit's table."""
    shown = points.sample(_MOST_POINTS, random_state=0) if len(points) > _MOST_POINTS else points
    figure = go.Figure()
    for label, (name, colour, symbol) in _CLASSES.items():
        part = shown[shown["label"] == label]
        total = int((points["label"] == label).sum())
        figure.add_scatter(
            x=part["x"],
            y=part["y"],
            mode="markers",
            name=f"{name} ({len(part):,} of {total:,})" if len(part) < total else f"{name} ({total:,})",
            marker={"color": colour, "symbol": symbol, "size": 8 if len(shown) < 800 else 5, "opacity": 0.8},
            customdata=[[p.row, p.score, theme.excerpt(p.text)] for p in part.itertuples()],
            hovertemplate=f"%{{customdata[2]}}<br><b>{name} · score %{{customdata[1]:.2f}}</b><extra></extra>",
        )
    return theme.styled(figure, xaxis_visible=False, yaxis_visible=False)
