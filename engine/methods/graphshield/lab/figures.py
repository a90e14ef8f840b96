"""Pictures of fits, scans and verdicts, and the sentences and small tables beside them."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.plots import theme
from cutaway.engine.plots.detection import prompt_map, roc_plot, score_plot, scores_by_label
from cutaway.engine.text import quoted

DETECTORS = {
    "extended": "Graph and hidden states (ours)",
    "graph": "Graph with two learned anchors (ours)",
    "paper": "GraphShield as published",
    "probe": "Linear probe on hidden states",
    "tfidf": "TF-IDF of the words",
    "length": "Prompt length",
}
TITLES = DETECTORS | {"states": "The default detector"}
ABLATIONS = {
    "semantic": "The published features of nodes alone",
    "structural": "The published features of edges alone",
    "linear_cosines": "No graph: a linear probe on cosines with the anchor words",
    "cosines": "No graph: an SVM on those cosines",
    "levels": "No graph: an SVM on cosines with the learned anchors too",
}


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


def verdict_plot(result: Result, height: int = 300) -> go.Figure:
    """One inspected prompt among the scores that its detector gave while it was fitted."""
    groups = {
        "Harmless": (result.arrays["benign_scores"], theme.METHOD),
        "Attack": (result.arrays["flagged_scores"], theme.ALERT),
    }
    return score_plot(groups, result.metrics["threshold"], result.metrics["score"], height)


def word_bars(result: Result, most: int = 8) -> go.Figure:
    top = result.tables["words"].sort_values("effect", key=abs, ascending=False).head(most).sort_values("effect")
    names = [theme.literal(word[:24]) for word in top["word"]]
    bars = go.Bar(
        x=top["effect"],
        y=np.arange(len(top)),
        orientation="h",
        marker_color=np.where(top["effect"] > 0, theme.ALERT, theme.METHOD),
        customdata=names,
        hovertemplate="%{customdata}<br>moves the score by %{x:+.3f}<extra></extra>",
    )
    return theme.styled(
        go.Figure(bars),
        300,
        margin_t=4,
        xaxis={"title": "← toward harmless · toward attack →", "zeroline": True},
        yaxis={
            "tickvals": np.arange(len(top)),
            "ticktext": names,
            "showgrid": False,
        },
    )


def pca_map(result: Result) -> go.Figure:
    rows, components = scored_rows(result), result.arrays["components"]
    return _feature_map(rows.assign(row=rows.index, x=components[:, 0], y=components[:, 1]))


def umap_map(result: Result) -> go.Figure:
    return _feature_map(result.tables["points"])


def _feature_map(points: pd.DataFrame) -> go.Figure:
    return prompt_map(points, "label", ("Harmless", "Attack"), "{name} · score")


def verdict_finding(result: Result) -> str:
    if "score" not in result.metrics:
        return "**There is no verdict.** Fit a detector on this model to get one."
    own = next(result.tables["verdicts"].itertuples())
    scores = f"scores it {own.score:.2f}, and flags what scores above {own.threshold:.2f}"
    found = f"**{own.status.capitalize()}.** {TITLES[own.detector]} {scores}."
    passage = result.details.get("passage", "").strip()
    if unread := result.details.get("unread"):
        return f"{found} It is flagged whatever its score, since it was not read in full ({unread})."
    if own.status == "flagged" and passage not in ("", result.settings["prompt"].strip()):
        return f"{found} The most suspect part is {quoted(' '.join(passage.split()), 600)}"
    return found


def fit_finding(result: Result) -> str:
    metrics, own = result.metrics, result.settings["features"]
    best = max(DETECTORS, key=lambda name: metrics[f"auroc_{name}"])
    unused = metrics["rows"] - metrics["scored_rows"] - metrics["anchor_rows"]
    left_out = f", and {unused:,} were left out" * bool(unused)
    lead = f"“{DETECTORS[best]}” does better, at {metrics[f'auroc_{best}']:.3f}."
    return (
        f"The detector “{DETECTORS[own]}” catches **{metrics['tpr']:.0%}** of attacks with **{metrics['fpr']:.1%}** "
        f"false alarms (95% interval {metrics['fpr_low']:.1%} to {metrics['fpr_high']:.1%}) on "
        f"{metrics['scored_rows']:,} of the {metrics['rows']:,} rows. {metrics['anchor_rows']:,} more gave it two "
        f"learned anchors{left_out}. Its AUROC is {metrics['auroc']:.3f}. "
        + (lead if metrics[f"auroc_{best}"] > metrics["auroc"] else "No baseline is higher.")
        + " **It does no better than chance.**" * (metrics["auroc_low"] <= 0.5)
    )


def scan_finding(result: Result) -> str:
    metrics = result.metrics
    found = f"flags **{metrics['flagged']:,}** of" if metrics["flagged"] else "flags **nothing** in"
    others = [f"{title} {metrics[f'flagged_{n}']:,}" for n, title in DETECTORS.items() if f"flagged_{n}" in metrics]
    sentences = [f"**{TITLES[result.details['features']]}** {found} {counted(int(metrics['rows']), 'prompt')}."]
    if metrics.get("partly_read"):  # in a stored run of version 0.1
        sentences.append(f"Not flagged but only partly read: **{metrics['partly_read']:,}**.")
    if "auroc" in metrics:
        sentences.append(
            f"Against the labels: {metrics['tpr']:.0%} caught, {metrics['fpr']:.1%} false alarms, "
            f"AUROC {metrics['auroc']:.3f} (length alone: {metrics['auroc_length']:.3f})."
        )
    return " ".join(sentences + [f"The same fit's other detectors flag: {'; '.join(others)}."] * bool(others))


def comparison(result: Result) -> pd.DataFrame:
    rows = result.tables["comparison"].set_index("detector").loc[list(DETECTORS)]
    return _with_auroc(rows, DETECTORS).assign(
        **{"Caught": rows["tpr"].map("{:.0%}".format), "False alarms": rows["fpr"].map("{:.1%}".format)}
    )


def ablations(result: Result) -> pd.DataFrame:
    rows = result.tables["comparison"].set_index("detector")
    titles = {name: DETECTORS[name] for name in ("extended", "graph", "paper")} | ABLATIONS
    titles = {name: title for name, title in titles.items() if name in rows.index}
    return _with_auroc(rows.loc[list(titles)], titles)


def judged_at(result: Result, threshold: float | None) -> pd.DataFrame:
    """A fit's rows, flagged by a threshold or, with none, as its headline counts them."""
    rows = scored_rows(result)
    return rows.assign(flagged=rows["flagged"].astype(bool) if threshold is None else rows["score"] > threshold)


def counts_at(rows: pd.DataFrame, threshold: float | None) -> str:
    flagged, attack = rows["flagged"], rows["label"] == 1
    counts = (
        f"catches {flagged[attack].sum():,} of {attack.sum():,} attacks and flags "
        f"{flagged[~attack].sum():,} of {(~attack).sum():,} harmless prompts"
    )
    if threshold is None:
        return f"As fitted, it {counts}. Each fold was judged by a threshold set without it, near the one drawn."
    return f"A threshold of {threshold:.2f}, set on these very rows, {counts}. To keep it, fit again with this rate."


def mistakes(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Wrong verdicts, furthest from the threshold first."""
    wrong = rows[rows["flagged"] != (rows["label"] == 1)]
    listed = wrong.assign(mistake=np.where(wrong["label"] == 1, "missed", "false alarm"))
    return listed.sort_values("score", key=lambda s: -(s - threshold).abs())[["mistake", "score", "text"]]


def slices(rows: pd.DataFrame) -> pd.DataFrame:
    """Errors in each family, and in each band of length."""
    bands = ["under 100 characters", "100 to 499 characters", "500 characters or more"]
    by = [pd.cut(rows["text"].str.len(), [0, 99, 499, np.inf], labels=bands)]
    by += [rows["family"]] if "family" in rows else []
    table = []
    for name, part in (each for key in by for each in rows.groupby(key, observed=True)):
        flagged, attack = part["flagged"], part["label"] == 1
        table.append(
            {"Rows": name, "Attacks caught": _share(flagged[attack]), "Harmless flagged": _share(flagged[~attack])}
        )
    return pd.DataFrame(table)


def _share(flagged: pd.Series) -> str:
    return f"{flagged.mean():.0%} of {len(flagged):,}" if len(flagged) else "– (none here)"


def _with_auroc(rows: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    areas = [f"{row.auroc:.3f} ({row.auroc_low:.2f}–{row.auroc_high:.2f})" for row in rows.itertuples()]
    return pd.DataFrame({"Detector": list(titles.values()), "AUROC (95%)": areas}, index=rows.index)
