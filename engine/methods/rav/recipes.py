"""The two ways to train: the paper's, as far as it is known, and a fast one with the same losses."""

from dataclasses import dataclass
from math import ceil


@dataclass(frozen=True)
class Recipe:
    start: str
    reduces: bool  # to principal components of the prepared view; otherwise its columns are scaled to [0, 1]
    layers: tuple[int, ...]
    dropout: float
    learning_rate: float
    batch: int
    sigma: float | None  # None follows the spread of the codes
    gamma: float  # the pull toward even clusters, given a start; without one it is the paper's 1
    steps: tuple[int, int] | None  # of pre-training and joint training, unless `epochs` is set
    epochs: tuple[int, int] | None = None
    anchoring: float = 0.0  # how firmly joint training holds to the start
    reconstruction: float = 1.0
    contrast: float = 1.0  # lambda_1
    alignment: float = 1.0  # lambda_2

    def epochs_for(self, rows: int) -> tuple[int, int]:
        """A fixed number of steps, in whole epochs, so time stays flat until each stage is one pass."""
        first, second = self.epochs or (ceil(steps / ceil(rows / self.batch)) for steps in self.steps or ())
        return first, second


RECIPES = {
    "fast": Recipe(
        "spectral",
        True,
        (128, 32),
        dropout=0.5,
        learning_rate=2e-3,
        batch=128,
        sigma=None,
        gamma=0.1,
        steps=(70, 150),
        anchoring=0.1,
    ),
    "paper": Recipe(
        "random",
        False,
        (500, 500, 2000, 512),
        dropout=0,
        learning_rate=3e-4,
        batch=256,
        sigma=1,
        gamma=1,
        steps=None,
        epochs=(200, 200),
    ),
}
