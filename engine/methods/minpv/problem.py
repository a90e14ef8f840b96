"""Two sets of samples, checked, scaled and cut into folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.methods.minpv.scaling import Scaling

LEAST_ROWS = 50
MOST_COLUMNS = 512
_VALIDATION_SHARE = 0.1
_SHUFFLED_ROWS = 100_000  # shuffles of a joint sample are free, so the denominator gets several


@dataclass(frozen=True)
class Fold:
    """Scaled rows, as (denominator, numerator) pairs. `held` numbers the numerator's rows in `test`."""

    train: tuple[np.ndarray, np.ndarray]
    validation: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray]
    held: np.ndarray


class Problem:
    """For mutual information the denominator is the numerator with its columns from `split` on shuffled."""

    def __init__(self, x0: np.ndarray, x1: np.ndarray, scaling: str, split: int | None = None) -> None:
        self.x0, self.x1, self.split = x0, x1, split
        self.scaling = Scaling.fit(x0, x1, scaling)

    @classmethod
    def of_sets(cls, numerator: Any, denominator: Any, scaling: str) -> "Problem":
        x1, x0 = checked(numerator, "The numerator"), checked(denominator, "The denominator")
        if x0.shape[1] != x1.shape[1]:
            raise CutawayError(
                f"The numerator has {counted(x1.shape[1], 'column')} and the denominator has {x0.shape[1]}. "
                "Give both the same columns."
            )
        return cls(x0, x1, scaling)

    @classmethod
    def of_joint(cls, x: Any, y: Any, scaling: str, seed: int) -> "Problem":
        x, y = checked(x, "X"), checked(y, "Y")
        if len(x) != len(y):
            raise CutawayError(f"X has {len(x):,} rows and Y has {len(y):,}. Give both a row for each sample.")
        joint, split = np.hstack([x, y]), x.shape[1]
        apart = _shuffled(joint, split, 1, np.random.default_rng([seed, 1]))
        return cls(apart, joint, "ranks" if scaling == "auto" else scaling, split)

    def fold(self, number: int, folds: int, seed: int) -> Fold:
        held, rows1 = _parts(self.x1, number, folds, seed)
        if self.split is None:
            rows0 = _parts(self.x0, number, folds, seed)[1]
        else:  # within each part, so that no half of a held-out row is trained on
            random, copies = np.random.default_rng([seed, 2]), int(np.clip(_SHUFFLED_ROWS // len(self.x1), 1, 20))
            rows0 = [_shuffled(x, self.split, n, random) for x, n in zip(rows1, (copies, copies, 1), strict=True)]
        train, validation, test = ((self.scaling(a), self.scaling(b)) for a, b in zip(rows0, rows1, strict=True))
        return Fold(train, validation, test, held)


def as_matrix(values: Any, name: str) -> np.ndarray:
    try:
        x = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values, float)
    except (TypeError, ValueError) as error:
        raise CutawayError(f"{name} is not a table of numbers. Give a row per sample, all of one length.") from error
    if x.ndim not in (1, 2):
        raise CutawayError(f"{name} has the shape {x.shape}. Give a row per sample and a column per feature.")
    x = x[:, None] if x.ndim == 1 else x
    if len(bad := np.flatnonzero(~np.isfinite(x).all(1))):
        raise CutawayError(f"{name} has a missing or infinite value in row {bad[0] + 1:,}. Correct or remove it.")
    return x


def checked(values: Any, name: str, columns: Sequence[str] = ()) -> np.ndarray:
    x = as_matrix(values, name)
    if len(x) < LEAST_ROWS:
        raise CutawayError(
            f"{name} has too few rows: {len(x)} complete, of the {LEAST_ROWS} needed. Give more samples."
        )
    if not 0 < x.shape[1] <= MOST_COLUMNS:
        raise CutawayError(f"{name} has {x.shape[1]:,} columns. Choose between 1 and {MOST_COLUMNS} of them.")
    if len(constant := np.flatnonzero(is_constant(x))):
        names = listing(repr(columns[n]) if columns else f"column {n + 1}" for n in constant.tolist())
        raise CutawayError(
            f"{name} is constant in {names}, so it has no density there. "
            f"Remove {'it' if len(constant) == 1 else 'them'}{', or set drop_constant' * bool(columns)}."
        )
    return x


def is_constant(x: np.ndarray) -> np.ndarray:
    """For each column. A spread whose square would vanish counts as none."""
    return np.ptp(x, axis=0) < 1e-100


def _parts(x: np.ndarray, number: int, folds: int, seed: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Sets of one length are cut alike, so a row that is in both is held out of both."""
    order = np.random.default_rng([seed, 3]).permutation(len(x))
    held = np.array_split(order, folds)[number]
    rest = np.random.default_rng([seed, 4, number]).permutation(order[~np.isin(order, held)])
    spare = max(8, round(_VALIDATION_SHARE * len(rest)))
    return held, [x[rest[spare:]], x[rest[:spare]], x[held]]


def _shuffled(joint: np.ndarray, split: int, copies: int, random: np.random.Generator) -> np.ndarray:
    return np.vstack([np.hstack([joint[:, :split], random.permutation(joint[:, split:])]) for _ in range(copies)])
