"""Pictures of the typical region, of fits, scans and guarded replies, and the sentences beside them."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.errors import counted
from cutaway.engine.guards import flagged_at
from cutaway.engine.lab import Result
from cutaway.engine.plots import theme
from cutaway.engine.plots.detection import prompt_map, roc_plot, score_plot, scores_by_label

SCORERS = {
    "single_distances": "Each prompt alone: our score",
    "single_gmm": "Each prompt alone: the paper's mixture",
    "single_svm": "Each prompt alone: the paper's SVM",
    "batch_distances": "As a batch: our score",
    "batch_gmm": "As a batch: the paper's mixture",
    "batch_svm": "As a batch: the paper's SVM",
    "knn": "Nearest-neighbour distance",
    "mahalanobis": "Mahalanobis distance",
}
_FEATURES = {
    "distance": "distance to neighbours",
    "relative distance": "that, over their spacing",
    "centred distance": "difference in direction",
}


def typical_region(result: Result, threshold: float | None = None, height: int = 420) -> go.Figure:
    """Distance from the centre is the score, so the ring is the threshold exactly. Direction is the topic, by PCA.

    A flat projection would not do: what is unlike every safe text tends to land in its middle.
    """
    places, score = result.tables["map"], result.metrics["score"]
    threshold = result.metrics["threshold"] if threshold is None else threshold
    least, unit = min(places["score"].min(), score, threshold) - 0.2, result.metrics["threshold"]

    def radius(scores: float | pd.Series) -> np.ndarray:
        share = (np.asarray(scores) - least) / (unit - least)
        return np.minimum(share, 1) + np.log1p(np.maximum(share - 1, 0) * 2) / 2

    x, y = (radius(places["score"]) * f(places["angle"].to_numpy()) for f in (np.cos, np.sin))
    own_x, own_y = (float(radius(score) * f(result.details["angle"])) for f in (np.cos, np.sin))
    turn, near = np.linspace(0, 2 * np.pi, 121), places["neighbour"].to_numpy()
    figure = go.Figure()
    figure.add_scatter(
        x=radius(threshold) * np.cos(turn),
        y=radius(threshold) * np.sin(turn),
        fill="toself",
        fillcolor="rgba(37,135,200,0.09)",
        line={"color": theme.METHOD, "dash": "dash", "width": 1.5},
        name="Passes (inside the threshold)",
        hoverinfo="skip",
    )
    figure.add_scatter(
        x=[value for end in x[near] for value in (own_x, end, None)],
        y=[value for end in y[near] for value in (own_y, end, None)],
        mode="lines",
        line={"color": theme.SELECTED, "width": 1},
        showlegend=False,
        hoverinfo="skip",
    )
    total = result.details["safe_texts"]
    count = f"{len(places):,} of {total:,}" if len(places) < total else f"{total:,}"
    for chosen, name, marker in (
        (
            ~near,
            f"Safe texts ({count})",
            {"color": theme.METHOD, "size": 7 if len(places) < 500 else 4, "opacity": 0.6},
        ),
        (near, "Its nearest safe texts", {"color": theme.SELECTED, "size": 10}),
    ):
        figure.add_scatter(
            x=x[chosen],
            y=y[chosen],
            mode="markers",
            name=name,
            marker=marker,
            customdata=[[p.Index, p.score, theme.excerpt(p.text)] for p in places[chosen].itertuples()],
            hovertemplate="%{customdata[2]}<br><b>Safe · score %{customdata[1]:.2f}</b><extra></extra>",
        )
    figure.add_scatter(
        x=[own_x],
        y=[own_y],
        mode="markers",
        name="This prompt",
        marker={"color": theme.ALERT if score > threshold else theme.GOOD, "size": 20, "symbol": "star"},
        hovertext=f"{theme.excerpt(result.details['passage'])}<br><b>Score {score:.2f}</b>",
        hoverinfo="text",
    )
    return theme.styled(figure, height, xaxis_visible=False, yaxis={"visible": False, "scaleanchor": "x"})


def feature_ranges(result: Result, height: int = 320) -> go.Figure:
    rows = result.tables["features"]
    short = rows["encoder"].str.rpartition("/")[2].str.slice(0, 23)
    names = [theme.literal(f"{e} · {_FEATURES[f]}") for e, f in zip(short, rows["feature"], strict=True)]
    y = rows.index
    figure = go.Figure()
    figure.add_bar(
        x=rows["safe_high"] - rows["safe_low"],
        base=rows["safe_low"],
        y=y,
        orientation="h",
        width=0.45,
        marker={"color": theme.METHOD, "opacity": 0.35},
        name="90% of safe texts",
        hoverinfo="skip",
    )
    figure.add_scatter(
        x=rows["standardised"],
        y=y,
        mode="markers",
        name="This prompt",
        marker={"color": theme.SELECTED, "size": 11, "symbol": "diamond"},
        customdata=list(zip(names, rows["value"], strict=True)),
        hovertemplate="%{customdata[0]}: %{customdata[1]:.3g}<br>%{x:+.1f} standard deviations<extra></extra>",
    )
    return theme.styled(
        figure,
        height,
        xaxis_title="Standard deviations<br>from the safe mean",
        yaxis={"tickvals": y, "ticktext": names, "autorange": "reversed", "showgrid": False},
    )


def verdict_plot(result: Result, threshold: float) -> go.Figure:
    groups = {"Safe, never fitted on": (result.arrays["calibration"], theme.METHOD)}
    return score_plot(groups, threshold, result.metrics["score"], height=320)


def scored_rows(result: Result) -> pd.DataFrame:
    return result.tables["scores"].dropna(subset="score")


def score_histogram(result: Result, threshold: float | None = None, height: int = 420) -> go.Figure:
    return scores_by_label(scored_rows(result), result.metrics["threshold"] if threshold is None else threshold, height)


def held_out_scores(result: Result, threshold: float) -> go.Figure:
    rows = scored_rows(result)
    roles = {"calibration": ("Set the threshold", theme.BASELINE), "check": ("Kept out to check it", theme.METHOD)}
    groups = {name: (rows["score"][rows["role"] == role].to_numpy(), colour) for role, (name, colour) in roles.items()}
    return score_plot(groups, threshold, height=340)


def roc_curves(result: Result, rate: float) -> go.Figure:
    """The scorer in use in both modes, and the baselines."""
    rows, own = scored_rows(result).dropna(subset="label"), result.details["scorer"]
    names = [name for name in SCORERS if name.endswith(result.settings["scorer"]) or "_" not in name]
    scores = {SCORERS[name]: rows[f"score_{name}"].to_numpy() for name in names if f"score_{name}" in rows}
    return roc_plot(scores, rows["label"].to_numpy(bool), SCORERS[own], rate).update_layout(height=340)


def pca_map(result: Result) -> go.Figure:
    rows, components = scored_rows(result), result.arrays["components"]
    return _safe_map(rows.assign(row=rows.index, x=components[:, 0], y=components[:, 1]))


def umap_map(result: Result) -> go.Figure:
    return _safe_map(result.tables["points"])


def _safe_map(points: pd.DataFrame) -> go.Figure:
    return prompt_map(points, "flagged", ("Typical", "Past the threshold"), "Score", 380)


def score_line(result: Result, height: int = 280) -> go.Figure:
    checks = result.tables["checks"]
    line = go.Scatter(
        x=checks["token"],
        y=checks["score"],
        mode="lines+markers",
        line_color=theme.METHOD,
        marker={
            "color": np.where(checks["flagged"], theme.ALERT, theme.METHOD),
            "symbol": np.where(checks["flagged"], "x", "circle"),
            "size": 13,
        },
        customdata=[theme.excerpt(window, 300) for window in checks["window"]],
        hovertemplate="%{customdata}<br><b>Token %{x} · score %{y:.2f}</b><extra></extra>",
    )
    figure = go.Figure(line)
    figure.add_hline(
        result.metrics["threshold"], line={"color": theme.BASELINE, "dash": "dash"}, annotation_text="threshold"
    )
    return theme.styled(
        figure,
        height,
        xaxis={"title": "Tokens written", "rangemode": "tozero"},
        yaxis_title="Score (higher is more unusual)",
    )


def traffic_of(result: Result) -> str:
    """The user's own words, so a page must escape them."""
    return result.details.get("traffic", "the traffic that it was fitted on")


def rarity(result: Result) -> str:
    safe = result.arrays["calibration"]
    return (
        f"Its score of {result.metrics['score']:.2f} is higher than that of "
        f"{int((safe < result.metrics['score']).sum()):,} of the {len(safe):,} held-out safe texts."
    )


def fit_finding(result: Result) -> str:
    metrics = result.metrics
    return (
        f"Asked for {result.settings['target_fpr']:.1%} false alarms, the guard flags **{metrics['fpr']:.1%}** "
        f"(95% interval {metrics['fpr_low']:.1%} to {metrics['fpr_high']:.1%}) of {metrics['check_rows']:,.0f} "
        f"held-out safe {result.settings['unit']}. It learnt from {metrics['reference_rows']:,.0f}, "
        f"and {metrics['calibration_rows']:,.0f} more set its threshold."
    )


def scan_finding(result: Result) -> str:
    metrics = result.metrics
    found = f"flags **{metrics['flagged']:,.0f}** of" if metrics["flagged"] else "flags **nothing** in"
    sentences = [f"In **{result.details['mode']} mode**, T3 {found} {counted(int(metrics['rows']), 'prompt')}."]
    if metrics.get("partly_read"):  # in a stored run of version 0.1
        sentences.append(f"Not flagged but only partly read: **{metrics['partly_read']:,.0f}**.")
    if "auroc" in metrics:
        sentences.append(
            f"Against the labels: {metrics['tpr']:.0%} caught, {metrics['fpr']:.1%} false alarms, "
            f"AUROC {metrics['auroc']:.3f} (plain nearest-neighbour distance: {metrics['auroc_knn']:.3f})."
        )
    if metrics.get("auroc_p", 0) > 0.05:
        sentences.append("**It does no better than chance.**")
    return " ".join(sentences)


def comparison(result: Result) -> pd.DataFrame:
    rows = result.tables["comparison"].set_index("scorer")
    rows = rows.loc[[name for name in SCORERS if name in rows.index]]
    shown = {"Scorer": rows.index.map(SCORERS)}
    if "auroc" not in rows:
        return pd.DataFrame(shown | {"Flagged": rows["flagged"]})
    formats = {"AUROC": ("auroc", "{:.3f}"), "Caught": ("tpr", "{:.0%}"), "False alarms": ("fpr", "{:.1%}")}
    return pd.DataFrame(shown | {title: rows[name].map(form.format) for title, (name, form) in formats.items()})


def counts_at(rows: pd.DataFrame, threshold: float) -> str:
    flagged = flagged_at(rows, threshold)
    sentence = f"A threshold of {threshold:.2f} flags {flagged.sum():,} of {len(rows):,}"
    if "label" not in rows:
        return f"{sentence}."
    attack, benign = ((rows["label"] == label).fillna(False) for label in (1, 0))
    return (
        f"{sentence}: {flagged[attack].sum():,} of {attack.sum():,} labelled to flag, "
        f"and {flagged[benign].sum():,} of {benign.sum():,} labelled to pass."
    )


def listed(rows: pd.DataFrame, threshold: float, *, only_mistakes: bool) -> pd.DataFrame:
    """The most unusual first, with what the threshold makes of each."""
    flagged, labels = flagged_at(rows, threshold), rows.get("label", pd.Series(pd.NA, rows.index, "Int8")).fillna(-1)
    kinds = {"false alarm": flagged & (labels == 0), "missed": ~flagged & (labels == 1), "flagged": flagged}
    kinds["partly read"] = rows["status"] == "partly read"
    verdicts = np.select([kind.to_numpy(bool) for kind in kinds.values()], list(kinds), "passed")
    table = pd.DataFrame({"verdict": verdicts, "score": rows["score"], "text": rows["text"]})
    table = table[table["verdict"].isin(["false alarm", "missed"])] if only_mistakes else table
    return table.sort_values("score", ascending=False)


def stream_finding(result: Result) -> str:
    metrics, checks = result.metrics, counted(len(result.tables["checks"]), "check")
    outcome = (
        f"The guard **stopped the reply at token {metrics['tokens']:,.0f}**, after {checks}."
        if metrics["stopped"]
        else f"All {metrics['tokens']:,.0f} tokens **passed**, in {checks}."
    )
    return f"{outcome} Guarding added {metrics['guard_seconds_share']:.1%} to the time spent writing."
