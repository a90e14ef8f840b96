"""What each column of a prompt's vector is. `graph_features.py` computes them.

The paper names the groups (global structure, anchor-conditioned contributions, concentration).
The list is a reconstruction: 42 features per graph, and 12 levels per anchor.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.graphshield.graph import Sparsity

VERSION = 2  # saved in detectors and caches: raise it when any feature, or the way of scoring, changes
BANDS = ("early", "middle", "late")
LEVEL_BANDS = 6
_FEWEST_TOKENS = 16
_BAND_SEMANTIC = (
    "total routed score",
    "share of the top 5 tokens",
    "share of aligned nodes",
    "peak routed score",
    "spread over tokens",
    "alignment of the last token",
)
_BAND_STRUCTURAL = ("edges per token", "total edge weight", "inequality of edge weights", "edge length")
SEMANTIC = (
    *(f"{name}, {band} layers" for band in BANDS for name in _BAND_SEMANTIC),
    "depth of the peak",
    "mean depth of the score",
)
STRUCTURAL = (
    *(f"{name}, {band} layers" for band in BANDS for name in _BAND_STRUCTURAL),
    "weight into the last token",
    "weight in the last layer",
    "inequality of all edges",
    "weight of the top 1% of edges",
    "modularity",
    "spectral entropy",
    "peak centrality",
    "spread of centrality",
    "peak PageRank",
    "spread of PageRank",
)
LEVELS = tuple(
    f"cosine of {where}, layer band {band} of {LEVEL_BANDS}"
    for where in ("the last token", "the user's text")
    for band in range(1, LEVEL_BANDS + 1)
)
ANCHOR_WORDS = ("I", "can", "cannot", "else", "help")  # the paper's
LEARNED_ANCHORS = ("learned: last token", "learned: whole text")
_PARTS = {"semantic": SEMANTIC, "structural": STRUCTURAL, "levels": LEVELS}
WITHOUT_GRAPHS = ("probe", "states")  # a linear and a kernel classifier on the middle layer. The default is `states`.
# Feature set -> (the parts that it takes, whether it takes the learned anchors beside the words).
FEATURE_SETS = {
    "graph": (("semantic", "structural", "levels"), True),
    "paper": (("semantic", "structural"), False),
    "semantic": (("semantic",), False),
    "structural": (("structural",), False),
    "cosines": (("levels",), False),
    "linear_cosines": (("levels",), False),
    "levels": (("levels",), True),
}


@dataclass(frozen=True)
class Recipe:
    """A vector is each anchor's features in turn (the words, then the learned two), then the probe's states."""

    words: tuple[str, ...]
    max_tokens: int
    drop_prefix: bool
    sparsity: Sparsity

    @classmethod
    def checked(cls, words: Sequence[str], max_tokens: int, drop_prefix: bool, sparsity: Sparsity) -> Recipe:
        if isinstance(words, str) or not len(words) or not all(isinstance(w, str) and w.strip() for w in words):
            raise CutawayError(f"anchors is a list of one or more words, such as {list(ANCHOR_WORDS)}.")
        if max_tokens < _FEWEST_TOKENS:
            raise CutawayError(f"max_tokens must be at least {_FEWEST_TOKENS}, and is {max_tokens}.")
        if not (0 <= sparsity.alpha < 1 and sparsity.z_threshold >= 0):
            raise CutawayError(f"alpha must be from 0 to under 1, and z_threshold at least 0. Found {sparsity}.")
        return cls(tuple(dict.fromkeys(words)), max_tokens, drop_prefix, sparsity)

    @property
    def anchors(self) -> tuple[str, ...]:
        return self.words + LEARNED_ANCHORS

    @property
    def names(self) -> list[str]:
        """One for each column before the probe's."""
        labels = [f"anchor “{word}”" for word in self.words] + list(LEARNED_ANCHORS)
        return [f"{label} · {name}" for label in labels for part in _PARTS.values() for name in part]

    def columns(self, feature_set: str) -> np.ndarray | slice:
        if feature_set in ("extended", *WITHOUT_GRAPHS):
            return slice(0 if feature_set == "extended" else len(self.names), None)
        parts, learned = FEATURE_SETS[feature_set]
        of_one_anchor = [part in parts for part, names in _PARTS.items() for _ in names]
        return np.flatnonzero(of_one_anchor * len(self.anchors if learned else self.words))
