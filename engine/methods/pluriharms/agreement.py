"""How far raters agree. Ratings are an array or a DataFrame: a row per rater, a column per item, NaN for none."""

from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import InputError, listing

_BINS = 10
_MOST_CORRELATED = 300


def item_agreement(ratings: Any, *, scale: tuple[float, float] = (0, 1), unsure: Any = None) -> pd.DataFrame:
    """A row per item: its mean rating, and the spread as a standard deviation and as the entropy of ten bins, in bits.

    `unsure` is True where an item was put to a rater and left blank.
    """
    values = as_ratings(ratings)
    frame, count = pd.DataFrame(values), np.isfinite(values).sum(0)
    unsure = np.zeros(values.shape, bool) if unsure is None else np.asarray(unsure, bool)
    if unsure.shape != values.shape:
        raise InputError(f"unsure has the shape {unsure.shape}. Give it that of the ratings: {values.shape}.")
    bins = np.minimum(np.floor(on_unit_scale(values, scale) * _BINS + 1e-9), _BINS - 1)
    shares = np.stack([(bins == number).sum(0) for number in range(_BINS)]) / np.where(count, count, np.nan)
    entropy = -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(0) + 0.0
    axes = {"mean": frame.mean(), "sd": frame.std(), "entropy": entropy, "ratings": count}
    return pd.DataFrame(axes | {"unsure": unsure.sum(0) / np.maximum(count + unsure.sum(0), 1)}).set_axis(
        getattr(ratings, "columns", frame.columns)
    )


def krippendorff_alpha(ratings: Any) -> float:
    """Interval alpha, 1 − (Σ nᵢ sᵢ² / N) / s², over the items that two or more people rated."""
    values = as_ratings(ratings)
    count = np.isfinite(values).sum(0)
    paired, count = values[:, count > 1], count[count > 1]
    if not count.size or not (total := np.nanvar(paired, ddof=1)) > 1e-15:
        return np.nan
    return float(1 - np.average(np.nanvar(paired, axis=0, ddof=1), weights=count) / total)


def mean_correlation(ratings: Any) -> float:
    """Pearson's, over the pairs of raters who share three items. Of a large panel, a few hundred raters are taken."""
    values = as_ratings(ratings)
    some = values[:: -(-len(values) // _MOST_CORRELATED)]
    pairs = pd.DataFrame(some.T).corr(min_periods=3).to_numpy()
    return float(mean_of(pairs[np.triu_indices(len(some), 1)]))


def mean_of(values: np.ndarray, axis: int | None = None, empty: float = np.nan) -> np.ndarray:
    """The mean of the values that are there."""
    count = np.isfinite(values).sum(axis)
    return np.where(count > 0, np.nansum(values, axis) / np.maximum(count, 1), empty)


def as_ratings(ratings: Any) -> np.ndarray:
    try:
        values = np.asarray(pd.DataFrame(ratings).astype(float) if np.ndim(ratings) == 2 else [])
    except (TypeError, ValueError):
        values = np.zeros(0)
    if not values.size or np.isinf(values).any():
        raise InputError("Give the ratings as numbers, with a row per rater, a column per item and NaN for none.")
    return values


def on_unit_scale(values: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    if np.shape(scale) != (2,) or not -np.inf < scale[0] < scale[1] < np.inf:
        raise InputError(f"scale cannot be {scale!r}. Give the lowest and the highest rating, such as (1, 5).")
    unit = (values - scale[0]) / (scale[1] - scale[0])
    if len(outside := values[np.abs(unit - 0.5) > 0.5 + 1e-9]):
        raise InputError(
            f"A rating of {outside[0]:g} is outside {scale[0]:g} to {scale[1]:g}. Correct it, or set scale."
        )
    return unit


def rows_for(table: Any, ids: pd.Index | None, count: int, name: str) -> Any:
    """A table with a row for each item or each rater. Where it and the ratings both have ids, they are matched."""
    if isinstance(table, pd.DataFrame) and ids is not None and not table.index.equals(ids):
        if table.index.is_unique and ids.isin(table.index).all():
            return table.loc[ids]
        if not any(each.equals(pd.RangeIndex(count)) for each in (table.index, ids)):
            raise InputError(f"{name} needs one row for each of {listing(ids)}. Index it by those ids.")
    if len(table) != count:
        raise InputError(f"{name} has {len(table):,} rows, and the ratings call for {count:,}. Give one for each.")
    return table
