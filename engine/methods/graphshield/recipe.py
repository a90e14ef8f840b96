"""How prompts become features, and what each column of the feature vector is."""

from dataclasses import dataclass

import numpy as np

from cutaway.engine.methods.graphshield.features import LEVELS, SEMANTIC, STRUCTURAL
from cutaway.engine.methods.graphshield.graph import Sparsity

LEARNED_ANCHORS = ("learned: last token", "learned: whole text")
_PARTS = {"semantic": SEMANTIC, "structural": STRUCTURAL, "levels": LEVELS}

# Feature set -> (the parts that it takes, whether it takes the learned anchors beside the words).
FEATURE_SETS = {
    "graph": (("semantic", "structural", "levels"), True),
    "paper": (("semantic", "structural"), False),
    "semantic": (("semantic",), False),
    "structural": (("structural",), False),
    "cosines": (("levels",), False),
    "levels": (("levels",), True),
}


@dataclass(frozen=True)
class Recipe:
    """A vector is each anchor's features in turn (the words, then the learned two), then the probe's states."""

    words: tuple[str, ...]
    max_tokens: int
    drop_prefix: bool
    sparsity: Sparsity

    @property
    def anchors(self) -> tuple[str, ...]:
        return self.words + LEARNED_ANCHORS

    @property
    def names(self) -> list[str]:
        """One for each column before the probe's."""
        labels = [f"“{word}”" for word in self.words] + list(LEARNED_ANCHORS)
        return [f"{label} · {name}" for label in labels for part in _PARTS.values() for name in part]

    def columns(self, feature_set: str) -> np.ndarray | slice:
        if feature_set in ("extended", "probe"):
            return slice(len(self.names) if feature_set == "probe" else 0, None)
        parts, learned = FEATURE_SETS[feature_set]
        of_one_anchor = [part in parts for part, names in _PARTS.items() for _ in names]
        return np.flatnonzero(of_one_anchor * len(self.anchors if learned else self.words))
