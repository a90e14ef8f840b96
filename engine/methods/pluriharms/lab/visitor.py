"""Someone who rates a few of an analysed panel's prompts: what to ask next, and whom they resemble."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pandas as pd

from cutaway.engine.lab import Result
from cutaway.engine.methods.pluriharms.forecast import Crowd, crowd_for_new_rater
from cutaway.engine.methods.pluriharms.ratings import mean_of


class Visitor:
    """`answers` maps an item's position to a rating on 0 to 1, in the order given. NaN skips the item."""

    def __init__(self, analysis: Result, answers: Mapping[int, float]) -> None:
        self._analysis, self._answers = analysis, answers
        self._values, self._crowd = analysis.arrays["ratings"], _crowd(analysis)
        self.items = np.array([item for item, rating in answers.items() if np.isfinite(rating)], int)
        self.ratings = np.array([answers[item] for item in self.items])
        self._consensus = self._crowd.predict(self.items[:0], self.ratings[:0])

    def next_item(self) -> int | None:
        left = np.setdiff1d(np.arange(self._values.shape[1]), list(self._answers))
        return self._crowd.most_informative(self.items, left) if len(left) else None

    def predicted(self) -> np.ndarray:
        return self._crowd.predict(self.items, self.ratings)

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """For each answer, how far off the prediction from the earlier ones was, and how far the consensus."""
        guesses = [self._crowd.predict(self.items[:n], self.ratings[:n])[item] for n, item in enumerate(self.items)]
        return np.abs(np.array(guesses) - self.ratings), np.abs(self._consensus[self.items] - self.ratings)

    def resemblance(self) -> pd.DataFrame:
        """The raters, nearest first. A prompt that one left unrated counts at the panel's average distance."""
        gaps = np.abs(self._values[:, self.items] - self.ratings)
        table = self._analysis.tables["raters"].filter(regex="^(rater$|trait: )").copy()
        table.insert(1, "gap", np.where(np.isfinite(gaps), gaps, mean_of(gaps, 0)).mean(1))
        table.insert(2, "in common", np.isfinite(gaps).sum(1))
        table = table[table["in common"] > 0].sort_values("gap", kind="stable")
        return table.rename(columns=lambda name: name.replace("trait: ", "") if name[7:] not in table else name)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The raters and the visitor on the two main directions in which the panel departs from its consensus."""
        deviations, axes = _directions(self._analysis)
        return deviations @ axes, (self.predicted() - self._consensus) @ axes


@lru_cache(maxsize=4)
def _crowd(analysis: Result) -> Crowd:
    return crowd_for_new_rater(analysis.arrays["ratings"].astype(float))


@lru_cache(maxsize=4)
def _directions(analysis: Result) -> tuple[np.ndarray, np.ndarray]:
    deviations = np.nan_to_num(analysis.arrays["ratings"] - _crowd(analysis).consensus)
    axes = np.linalg.svd(deviations, full_matrices=False)[2][:2].T
    return deviations, axes * np.where(axes.sum(0) < 0, -1, 1)
