"""Personal prediction as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from cutaway.engine.errors import InputError
from cutaway.engine.inputs import estimators as checks
from cutaway.engine.methods.pluriharms.agreement import on_unit_scale, rows_for
from cutaway.engine.methods.pluriharms.crowd import Crowd, crowd_for_new_prompts, item_means, text_block
from cutaway.engine.methods.pluriharms.effects import encode_terms


class PluriHarms(BaseEstimator):
    """Predicts all of a person's ratings from a few of their own, and from a crowd's.

    `PluriHarms(scale=(1, 5)).fit(crowd).predict(people)`. Both tables have a row per person and the same column per
    item, with NaN for no rating. `scale` is the lowest and the highest rating. None takes those that the crowd gave.

    Fitting sets `scale_`, `item_means_` (net of who rated each item), `text_components_` (the embeddings' principal
    components) and `crowd_`, the Gaussian process itself.
    """

    n_features_in_: int

    def __init__(self, *, scale: tuple[float, float] | None = None) -> None:
        self.scale = scale

    def fit(self, X: Any, y: object = None, *, features: Any = None, embeddings: Any = None) -> Self:
        """Learn from the crowd's ratings. `y` is ignored.

        To predict items that nobody has rated, leave their columns NaN, and describe every item by `features` or by
        text `embeddings`, with a row per item. A DataFrame of features is standardised; an array is used as it is.
        """
        ratings = checks.as_table(X, ensure_all_finite="allow-nan")
        given = ratings[np.isfinite(ratings)]
        if self.scale is None and len(np.unique(given)) < 2:
            raise InputError("The crowd gave fewer than two different ratings, so the scale is unknown. Set scale.")
        scale = (float(given.min()), float(given.max())) if self.scale is None else self.scale
        values, count = on_unit_scale(ratings, scale), ratings.shape[1]
        ids, text = X.columns if isinstance(X, pd.DataFrame) else None, np.zeros((count, 0))
        if embeddings is not None:
            text = text_block(
                checks.as_table(rows_for(embeddings, ids, count, "embeddings"), ensure_all_finite="allow-nan")
            )
        if features is None and embeddings is None:
            self.crowd_ = Crowd.of_rated_items(values)
        else:
            features = text[:, :0] if features is None else rows_for(features, ids, count, "features")
            features = encode_terms(features).to_numpy() if isinstance(features, pd.DataFrame) else features
            self.crowd_ = crowd_for_new_prompts(values, checks.as_table(features, ensure_min_features=0), text)
        self.scale_, self.text_components_, self._items = scale, text, ids
        self.item_means_ = self._on_own_scale(item_means(values))
        checks.keep_columns(self, count, checks.column_names(X))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """(people, items): each person's median rating of every item. A row of NaN gets the consensus."""
        return self._on_own_scale(np.array([self.crowd_.predict(*own) for own in self._own_ratings(X)]))

    def next_item(self, X: Any) -> list[int | None]:
        """For each person, the position of the unrated item that would tell the most about them, if any is left."""
        found = []
        for shots, _ in self._own_ratings(X):
            left = np.setdiff1d(np.arange(self.n_features_in_), shots)
            found.append(self.crowd_.most_informative(shots, left) if len(left) else None)
        return found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _own_ratings(self, X: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        checks.require_fitted(self, "crowd_")
        ratings = checks.as_table(X, ensure_all_finite="allow-nan")
        if isinstance(X, pd.DataFrame) and self._items is not None:  # item ids are often numbers
            checks.require_same_names([*map(str, X.columns)], [*map(str, self._items)], "The table", "the fitted one")
        checks.require_fitted_columns(self, ratings.shape[1], None)
        low, high = self.scale_  # a person may go past the crowd's range, but not past a stated scale
        values = (ratings - low) / (high - low) if self.scale is None else on_unit_scale(ratings, self.scale_)
        return [(np.flatnonzero(np.isfinite(row)), row[np.isfinite(row)]) for row in values]

    def _on_own_scale(self, values: np.ndarray) -> np.ndarray:
        return self.scale_[0] + values * (self.scale_[1] - self.scale_[0])
