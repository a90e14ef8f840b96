"""Accuracies and label-flip rates, from confusion counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def confusion_rows(truth: np.ndarray, answers: np.ndarray, classes: Sequence[str]) -> list[dict[str, object]]:
    """How many rows of each label got each answer. Pairs that never occur are left out."""
    pairs, counts = np.unique(np.stack([truth, answers], 1), axis=0, return_counts=True)
    return [
        {"label": classes[label], "answer": classes[answer], "rows": int(count)}
        for (label, answer), count in zip(pairs, counts, strict=True)
    ]


def score_table(confusion: pd.DataFrame) -> pd.DataFrame:
    """A row per model and step: each form's accuracy, and the `gap` to a retrained model on triggered text."""
    accuracy = 1 - error_rates(confusion, ["model", "step", "form"]).unstack("form", sort=False)
    scores = accuracy.add_suffix("_accuracy").rename_axis(columns=None).reset_index()
    retrained = scores[scores["model"] == "retrained"]
    if len(retrained):
        scores["gap"] = (scores["triggered_accuracy"] - retrained["triggered_accuracy"].iloc[0]).abs()
    return scores


def error_rates(confusion: pd.DataFrame, by: list[str]) -> pd.Series:
    """The share of rows misjudged. On triggered rows and by label, this is the label-flip rate."""
    wrong = confusion["rows"] * (confusion["label"] != confusion["answer"])
    totals = confusion.assign(wrong=wrong).groupby(by, sort=False)[["wrong", "rows"]].sum()
    return totals["wrong"] / totals["rows"]
