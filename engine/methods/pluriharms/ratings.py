"""A panel's ratings, however they were saved."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass
class Ratings:
    """Matrices have a row per rater and a column per item. Both tables are indexed by id, in that order."""

    name: str
    values: np.ndarray  # on 0 to 1, and NaN where there is none
    unsure: np.ndarray  # True where the item was put to the rater, and left blank
    scale: tuple[float, float]
    traits: pd.DataFrame
    features: pd.DataFrame
    texts: list[str] | None = None
    order: np.ndarray | None = None  # when each rating was given
    simulated: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def details(self) -> dict[str, Any]:
        return {"scale": list(self.scale), "simulated": self.simulated}

    @property
    def counts(self) -> dict[str, float]:
        return {"raters": len(self.traits), "items": len(self.features), "ratings": int(np.isfinite(self.values).sum())}

    def on_scale(self, values: np.ndarray) -> np.ndarray:
        return (self.scale[0] + values * (self.scale[1] - self.scale[0])).round(9)

    def table(self, cells: np.ndarray, **matrices: np.ndarray) -> pd.DataFrame:
        """A row for each cell that is True, with the rating and these matrices' values, all on the raters' scale."""
        rater, item = np.nonzero(cells)
        columns = {name: self.on_scale(each[cells]) for name, each in {"rating": self.values, **matrices}.items()}
        return pd.DataFrame({"rater": self.traits.index[rater], "item": self.features.index[item], **columns})

    def __str__(self) -> str:
        counts, (low, high) = self.counts, self.scale
        return (
            f"{counts['ratings']:,} ratings from {low:g} to {high:g}, by {counts['raters']:,} raters with "
            f"{self.traits.shape[1]} traits, of {counts['items']:,} items with {self.features.shape[1]} features"
            f"{' and text' * bool(self.texts)}."
        )


def mean_of(values: np.ndarray, axis: int | None = None, empty: float = np.nan) -> np.ndarray:
    """The mean of the values that are there."""
    count = np.isfinite(values).sum(axis)
    return np.where(count > 0, np.nansum(values, axis) / np.maximum(count, 1), empty)
