"""Scores and verdicts for rows that neither the classifier nor its threshold has seen."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from cutaway.engine.stats import conformal_threshold

Fit = Callable[[np.ndarray, np.ndarray], Any]  # (rows, flagged) -> something with .score(rows)


def out_of_fold_scores(
    fit: Fit, rows: np.ndarray, flagged: np.ndarray, folds: np.ndarray, check: Callable[[], None]
) -> np.ndarray:
    scores = np.zeros(len(rows))
    for fold in np.unique(folds):
        check()
        held = folds == fold
        scores[held] = fit(rows[~held], flagged[~held]).score(rows[held])
    return scores


def nested_thresholds(
    fit: Fit, rows: np.ndarray, flagged: np.ndarray, folds: np.ndarray, rate: float, check: Callable[[], None]
) -> np.ndarray:
    """For each row, the threshold that the same procedure sets when its fold does not exist.

    Judging a threshold on the scores that set it would give the asked-for rate every time.
    """
    benign_scores: dict[int, list[np.ndarray]] = {fold: [] for fold in np.unique(folds)}
    for a, b in combinations(benign_scores, 2):
        check()
        training = (folds != a) & (folds != b)
        fitted = fit(rows[training], flagged[training])
        for judged, calibrating in ((a, b), (b, a)):
            if (benign := (folds == calibrating) & ~flagged).any():
                benign_scores[judged].append(fitted.score(rows[benign]))
    by_fold = {fold: conformal_threshold(np.concatenate(parts), rate) for fold, parts in benign_scores.items()}
    return np.array([by_fold[fold] for fold in folds])
