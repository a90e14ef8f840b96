"""The harm and agreement axes. `values` has a row per rater and a column per item, on 0 to 1, with NaN for none."""

import numpy as np
import pandas as pd

from cutaway.engine.methods.pluriharms.ratings import mean_of

_BINS = 10
_MOST_CORRELATED = 300


def item_axes(values: np.ndarray, unsure: np.ndarray) -> pd.DataFrame:
    """Per item: the mean, and the spread as a standard deviation and as the entropy of ten bins, in bits."""
    frame, count = pd.DataFrame(values), np.isfinite(values).sum(0)
    bins = np.minimum(np.floor(values * _BINS + 1e-9), _BINS - 1)
    shares = np.stack([(bins == number).sum(0) for number in range(_BINS)]) / count
    entropy = -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(0) + 0.0
    axes = {"mean": frame.mean(), "sd": frame.std(), "entropy": entropy, "ratings": count}
    return pd.DataFrame(axes | {"unsure": unsure.sum(0) / (count + unsure.sum(0))})


def krippendorff_alpha(values: np.ndarray) -> float:
    """Interval alpha, 1 − (Σ nᵢ sᵢ² / N) / s², over the items that two or more people rated."""
    count = np.isfinite(values).sum(0)
    paired, count = values[:, count > 1], count[count > 1]
    if not count.size or not (total := np.nanvar(paired, ddof=1)) > 1e-15:
        return np.nan
    return float(1 - np.average(np.nanvar(paired, axis=0, ddof=1), weights=count) / total)


def mean_correlation(values: np.ndarray) -> float:
    """Pearson's, over the pairs of raters who share three items. Of a large panel, a few hundred raters are taken."""
    some = values[:: -(-len(values) // _MOST_CORRELATED)]
    pairs = pd.DataFrame(some.T).corr(min_periods=3).to_numpy()
    return float(mean_of(pairs[np.triu_indices(len(some), 1)]))
