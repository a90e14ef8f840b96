"""Sentences and small tables that say what a fit or a scan found."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.graphshield.lab.figures import ABLATIONS, DETECTORS


def fit_finding(result: Result) -> str:
    metrics, own = result.metrics, result.settings["features"]
    best = max(DETECTORS, key=lambda name: metrics[f"auroc_{name}"])
    lead = f"{DETECTORS[best]} ranks them better, at {metrics[f'auroc_{best}']:.3f}."
    return (
        f"**{DETECTORS[own]}** catches **{metrics['tpr']:.0%}** of attacks with **{metrics['fpr']:.1%}** false alarms "
        f"({metrics['fpr_low']:.1%} to {metrics['fpr_high']:.1%}) on {metrics['scored_rows']:,} prompts. "
        f"Its AUROC is {metrics['auroc']:.3f}. "
        + (lead if metrics[f"auroc_{best}"] > metrics["auroc"] else "No baseline is higher.")
    )


def scan_finding(result: Result) -> str:
    metrics = result.metrics
    found = f"flags **{metrics['flagged']:,}** of" if metrics["flagged"] else "flags **nothing** in"
    others = [f"{title} {metrics[f'flagged_{n}']:,}" for n, title in DETECTORS.items() if f"flagged_{n}" in metrics]
    sentences = [f"**{DETECTORS[result.details['features']]}** {found} {counted(int(metrics['rows']), 'prompt')}."]
    if metrics["partly_read"]:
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
    titles = {name: DETECTORS[name] for name in ("extended", "graph", "paper")} | ABLATIONS
    return _with_auroc(result.tables["comparison"].set_index("detector").loc[list(titles)], titles)


def counts_at(rows: pd.DataFrame, threshold: float) -> str:
    flagged, attack = rows["score"] > threshold, rows["label"] == 1
    return (
        f"A threshold of {threshold:.2f} catches {flagged[attack].sum():,} of {attack.sum():,} attacks and flags "
        f"{flagged[~attack].sum():,} of {(~attack).sum():,} benign prompts. To keep it, fit again with this rate."
    )


def mistakes(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Wrong verdicts, furthest from the threshold first."""
    wrong = rows[(rows["score"] > threshold) != (rows["label"] == 1)]
    listed = wrong.assign(mistake=np.where(wrong["label"] == 1, "missed", "false alarm"))
    return listed.sort_values("score", key=lambda s: -(s - threshold).abs())[["mistake", "score", "text"]]


def slices(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Errors in each family, and in each band of length."""
    bands = ["under 100 characters", "100 to 499 characters", "500 characters or more"]
    by = [pd.cut(rows["text"].str.len(), [0, 99, 499, np.inf], labels=bands)]
    by += [rows["family"]] if "family" in rows else []
    table = []
    for name, part in (each for key in by for each in rows.groupby(key, observed=True)):
        flagged, attack = part["score"] > threshold, part["label"] == 1
        table.append(
            {"Rows": name, "Attacks caught": _share(flagged[attack]), "Benign flagged": _share(flagged[~attack])}
        )
    return pd.DataFrame(table)


def _share(flagged: pd.Series) -> str:
    return f"{flagged.mean():.0%} of {len(flagged):,}" if len(flagged) else "– (none here)"


def _with_auroc(rows: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    areas = [f"{row.auroc:.3f} ({row.auroc_low:.2f}–{row.auroc_high:.2f})" for row in rows.itertuples()]
    return pd.DataFrame({"Detector": list(titles.values()), "AUROC (95%)": areas}, index=rows.index)
