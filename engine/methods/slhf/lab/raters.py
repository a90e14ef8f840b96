"""The built-in task: three kinds of rater, whose tastes in style run in a circle."""

from collections.abc import Sequence
from itertools import product

import numpy as np

STYLES = ("plain", "vivid", "technical")
RATERS = tuple(" > ".join(STYLES[(first + n) % 3] for n in range(3)) for first in range(3))
WORDS = ("big", "wet", "restless", "glittering", "saline", "tidal")  # two to a style
PROMPTS = ("Describe the sea", "Sum up the ocean", "Picture the coast")
LENGTH = 3
ANSWERS = tuple(" ".join(words) for words in product(WORDS, repeat=LENGTH))
_POINTS = np.array([[2, 1, 0], [0, 2, 1], [1, 0, 2]])  # rater by style


def style_counts(answers: Sequence[str]) -> np.ndarray:
    """Of each answer's first three words."""
    counts = np.zeros((len(answers), len(STYLES)))
    for row, answer in enumerate(answers):
        for word in answer.lower().split()[:LENGTH]:
            if (word := word.strip(".,;:!")) in WORDS:
                counts[row, WORDS.index(word) // 2] += 1
    return counts


def verdicts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For style counts, each rater's 1 if they prefer the first, 1/2 for a tie, or 0."""
    return (np.sign((first - second) @ _POINTS.T) + 1) / 2


def preference(first: np.ndarray, second: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    return verdicts(first, second) @ np.asarray(shares) / sum(shares)


def table(counts: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    return preference(counts[:, None], counts[None], shares)
