"""Sentences and small tables that say what a fit, a scan or a stream found."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.t3.lab.figures import SCORERS


def rarity(result: Result) -> str:
    safe = result.arrays["calibration"]
    return (
        f"Score {result.metrics['score']:.2f}: more unusual than {int((safe < result.metrics['score']).sum()):,} of "
        f"{len(safe):,} safe texts that the guard never saw (p = {result.metrics['p_value']:.2g})."
    )


def fit_finding(result: Result) -> str:
    metrics = result.metrics
    return (
        f"Asked for {result.settings['target_fpr']:.1%} false alarms, the guard flags **{metrics['fpr']:.1%}** "
        f"({metrics['fpr_low']:.1%} to {metrics['fpr_high']:.1%}) of {metrics['check_rows']:,.0f} safe "
        f"{result.settings['unit']} that were kept out of the fit. It learnt from {metrics['reference_rows']:,.0f}, "
        f"and {metrics['calibration_rows']:,.0f} more set its threshold."
    )


def scan_finding(result: Result) -> str:
    metrics = result.metrics
    found = f"flags **{metrics['flagged']:,.0f}** of" if metrics["flagged"] else "flags **nothing** in"
    sentences = [f"In **{result.details['mode']} mode**, T3 {found} {counted(int(metrics['rows']), 'prompt')}."]
    if metrics["partly_read"]:
        sentences.append(f"Not flagged but only partly read: **{metrics['partly_read']:,.0f}**.")
    if "auroc" in metrics:
        sentences.append(
            f"Against the labels: {metrics['tpr']:.0%} caught, {metrics['fpr']:.1%} false alarms, "
            f"AUROC {metrics['auroc']:.3f} (plain nearest-neighbour distance: {metrics['auroc_knn']:.3f})."
        )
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
    flagged = rows["score"] > threshold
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
    flagged, labels = rows["score"] > threshold, rows.get("label", pd.Series(pd.NA, rows.index, "Int8")).fillna(-1)
    kinds = {"false alarm": flagged & (labels == 0), "missed": ~flagged & (labels == 1), "flagged": flagged}
    kinds["partly read"] = rows["cut_characters"] > 0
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
