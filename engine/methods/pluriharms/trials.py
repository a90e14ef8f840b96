"""Predicts each rater on held-out prompts, beside plain baselines.

Raters are held out too, a tenth at a time, so nothing of a person reaches their predictor but their shots.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from cutaway.engine.methods.pluriharms.forecast import crowd_for_new_rater, item_means
from cutaway.engine.methods.pluriharms.new_prompts import crowd_for_new_prompts
from cutaway.engine.methods.pluriharms.ratings import mean_of
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.stats import Interval, mean_interval

Forecasts = dict[tuple[str, int], np.ndarray]  # by predictor and shots; (raters, items), NaN where not predicted
_RATER_FOLDS = 10


def thirds(items: int, random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Alignment items in a random order, and test items."""
    for test in np.array_split(random.permutation(items), 3):
        yield random.permutation(np.setdiff1d(np.arange(items), test)), test


def shots_of(row: np.ndarray, alignment: np.ndarray, count: int) -> np.ndarray:
    return alignment[np.isfinite(row[alignment])][:count]


def forecast_all(
    values: np.ndarray,
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
    counts: Sequence[int],
    described: tuple[np.ndarray, np.ndarray] | None,
    progress: Progress = SILENT,
) -> Forecasts:
    """With `described` (features and text) the test prompts are new. Without, only the rater is."""
    found: Forecasts = {}
    folds = min(_RATER_FOLDS, len(values))
    for number, (alignment, test) in enumerate(splits):
        for fold in range(folds):
            progress.stage("Predicting each rater", number * folds + fold, len(splits) * folds)
            others = np.delete(values, np.s_[fold::folds], 0)
            if described:
                others[:, test] = np.nan
                crowd, plain = crowd_for_new_prompts(others, *described), _ridge(others, *described)
            else:
                plain = item_means(others)
                crowd = crowd_for_new_rater(others)
            constant = np.nanmedian(others) if np.isfinite(others).any() else 0.5
            consensus = crowd.predict(alignment[:0], np.zeros(0))[test]
            for rater in range(fold, len(values), folds):
                for count in counts:
                    shots = shots_of(values[rater], alignment, count)
                    own = values[rater, shots]
                    guesses = {
                        "personal": crowd.predict(shots, own)[test],
                        "consensus": consensus,
                        "ridge" if described else "line": through_line(plain[shots], own, plain[test]),
                        "own_median": np.median(own) if len(own) else constant,
                        "constant": constant,
                    }
                    for name, guess in guesses.items():
                        if (name, count) not in found:
                            found[name, count] = np.full(values.shape, np.nan, np.float32)
                        found[name, count][rater, test] = guess
    return found


def through_line(seen: np.ndarray, ratings: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A line from a score to one person's ratings. With few shots it stays near the score itself."""
    design = np.column_stack([np.ones(len(seen)), seen - 0.5])
    shift, tilt = np.linalg.solve(design.T @ design + np.diag([1, 0.25]), design.T @ (ratings - seen))
    return (wanted + shift + tilt * (wanted - 0.5)).clip(0, 1)


def rater_errors(predicted: np.ndarray, values: np.ndarray) -> np.ndarray:
    return mean_of(np.abs(predicted - values), 1)


def over_raters(errors: np.ndarray) -> Interval:
    """Each rater counts once, and the interval is over raters."""
    return mean_interval(errors[np.isfinite(errors)])


def leaderboard(errors: dict[tuple[str, int], np.ndarray]) -> pd.DataFrame:
    rows = [(name, count, *over_raters(each)) for (name, count), each in errors.items()]
    return pd.DataFrame(rows, columns=["predictor", "shots", "mae", "low", "high"])


def _ridge(values: np.ndarray, features: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Plain ridge from the features (or else the text) to the mean rating, with each rated item left out of its own."""
    rated, means, x = np.isfinite(values).any(0), item_means(values), features if features.size else text
    if not x.size or rated.sum() < 3:
        return np.full(len(means), means.mean())
    fitted = RidgeCV(np.logspace(-2, 4, 13), scoring="neg_mean_squared_error", store_cv_results=True)
    predicted = fitted.fit(x[rated], means[rated]).predict(x)
    predicted[rated] = fitted.cv_results_[:, list(fitted.alphas).index(fitted.alpha_)]
    return predicted
