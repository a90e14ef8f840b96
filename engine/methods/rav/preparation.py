"""Puts views of any scale on one footing. What is learnt from the fitted rows applies to new ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from cutaway.engine.errors import CutawayError

MOST_COLUMNS = 10_000  # the sample of a view is held dense
_ROWS_AT_ONCE = 2000
_SPARSE_SHARE = 0.8


@dataclass(frozen=True)
class Preparation:
    """One view's scaling. A missing value takes its column's mean, which is 0 afterwards."""

    width: np.ndarray
    columns: np.ndarray  # those kept
    idf: np.ndarray  # empty unless the view is like word counts
    damped: np.ndarray  # whether large values are drawn in: by a log for word counts, else by a square root
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, view: Any, name: str, *, unit_range: bool = False) -> Self:
        """Word-like views (non-negative, over 80% zeros) get TF-IDF and unit rows.

        Others get z-scores, after a square root if they are non-negative. Either way the total variance is 1.
        With `unit_range`, each column is scaled to [0, 1] instead.
        """
        columns = _informative_columns(view)
        if not len(columns):
            raise CutawayError(f"Every column of view {name} is constant or missing. Leave that view out.")
        values = _dense(view[:, columns])
        is_amounts = not unit_range and np.nanmin(values) >= 0
        is_wordlike = is_amounts and (values == 0).mean() > _SPARSE_SHARE
        idf = np.log((1 + len(values)) / (1 + (values > 0).sum(0))) + 1 if is_wordlike else np.empty(0)
        damped = np.array([not np.nanmax(values % 1) if is_wordlike else is_amounts])
        draft = cls(np.array([view.shape[1]]), columns, idf, damped, np.zeros(1), np.ones(1))
        values = draft._weigh(values)
        if unit_range:
            centre, scale = np.nanmin(values, 0), np.nanmax(values, 0) - np.nanmin(values, 0)
        else:
            centre, variance = np.nanmean(values, 0), np.nanvar(values, 0)
            scale = np.sqrt(np.array([variance.sum() or 1]) if is_wordlike else variance * len(columns))
        return cls(draft.width, columns, idf, damped, centre, scale)

    def apply(self, view: Any, basis: np.ndarray | None = None) -> np.ndarray:
        """The prepared rows, times `basis` if there is one. A part at a time, so a sparse view stays sparse."""
        parts = []
        for start in range(0, view.shape[0], _ROWS_AT_ONCE):
            values = self._weigh(_dense(view[start : start + _ROWS_AT_ONCE][:, self.columns]))
            prepared = np.nan_to_num((values - self.centre) / self.scale).astype(np.float32)
            parts.append(prepared if basis is None else prepared @ basis)
        return np.concatenate(parts)

    def _weigh(self, values: np.ndarray) -> np.ndarray:
        if not len(self.idf):
            values = values.astype(float)
            return np.sign(values) * np.sqrt(np.abs(values)) if self.damped[0] else values
        values = np.nan_to_num(values).clip(min=0)
        values = (np.log1p(values) if self.damped[0] else values) * self.idf
        length = np.linalg.norm(values, axis=1, keepdims=True)
        return (values / np.where(length > 0, length, np.nan)).astype(np.float32)  # a row of no words is missing


def principal_basis(prepared: np.ndarray, most: int, seed: int) -> np.ndarray:
    """(columns, k): the leading principal directions, scaled to give a mean column variance of 1."""
    from sklearn.utils.extmath import randomized_svd

    _, lengths, directions = randomized_svd(prepared, min(most, *prepared.shape), n_iter=3, random_state=seed)
    return (directions.T / np.sqrt((lengths**2).mean() / len(prepared))).astype(np.float32)


def _informative_columns(view: Any) -> np.ndarray:
    """Those that vary. Past the limit, the ones that are non-zero most often."""
    if sparse.issparse(view):
        columns = np.flatnonzero(view.count_nonzero(axis=0))
        columns = columns[np.argsort(-view.count_nonzero(axis=0)[columns], kind="stable")[:MOST_COLUMNS]]
    else:
        columns = np.argsort(-np.count_nonzero(view, axis=0), kind="stable")[:MOST_COLUMNS]
    values = _dense(view[:, columns])
    return np.sort(columns[np.fmax.reduce(values) > np.fmin.reduce(values)])


def _dense(view: Any) -> np.ndarray:
    values = view.toarray() if sparse.issparse(view) else view
    return np.where(np.isfinite(values), values, np.nan)
