"""A prompt's graphs as a fixed-length vector, and what each of its columns is.

The paper names the groups (global structure, anchor-conditioned contributions, concentration).
The list is a reconstruction: 42 features per graph, and 12 levels per anchor. Every function
works on all K anchors at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import entr

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.graphshield.graph import Edges, Graph, Sparsity

VERSION = 2  # saved in detectors and caches: raise it when any feature, or the way of scoring, changes
BANDS = ("early", "middle", "late")
LEVEL_BANDS = 6
POWER_STEPS = 50
_TINY = 1e-12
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
    "levels": (("levels",), True),
}


def anchor_features(graph: Graph, text: slice) -> np.ndarray:
    """(K, 54): SEMANTIC, STRUCTURAL and LEVELS. `text` marks the user's tokens."""
    anchors, layers, size = graph.routed.shape
    columns = [*_semantic(graph), *_structural(graph.edges, anchors, layers - 1, size), *_levels(graph, text)]
    return np.stack(columns, axis=1).astype(np.float32)


def entropy(mass: np.ndarray) -> np.ndarray:
    """Entropy along the last axis, as a share of the most that its length allows."""
    share = mass / np.maximum(mass.sum(-1, keepdims=True), _TINY)
    return entr(share).sum(-1) / np.log(max(mass.shape[-1], 2))


def gini(ascending: np.ndarray) -> float:
    """sum_i (2i - n - 1) x_(i) / (n sum x): 0 for equal values, (n - 1) / n when one holds everything."""
    n = len(ascending)
    return float((np.arange(1 - n, n, 2) * ascending).sum() / (n * ascending.sum())) if n else 0.0


def token_graphs(edges: Edges, anchors: int, size: int) -> sparse.csr_array:
    """T[source, target]: edges summed over layers and scaled to a total of 1, a diagonal block per anchor."""
    total = np.bincount(edges.anchor, edges.weight, anchors)
    at = (edges.anchor * size + edges.source, edges.anchor * size + edges.target)
    return sparse.csr_array((edges.weight / total[edges.anchor], at), shape=(anchors * size,) * 2)


def pagerank(tokens: sparse.csr_array, size: int, damping: float = 0.85) -> np.ndarray:
    """(K, S). Tokens with no edge out share their rank among all."""
    forward = _scaled(tokens, _inverse(tokens.sum(1))).T.tocsr() * damping
    rank = np.full((tokens.shape[0] // size, size), 1 / size)
    for _ in range(POWER_STEPS):
        rank = (forward @ rank.ravel()).reshape(rank.shape)
        rank += (1 - rank.sum(1, keepdims=True)) / size
    return rank


def eigenvector_centrality(undirected: sparse.csr_array, size: int) -> np.ndarray:
    """(K, S), each row of unit length."""
    vector = np.ones((undirected.shape[0] // size, size))
    for _ in range(POWER_STEPS):
        pushed = (undirected @ vector.ravel()).reshape(vector.shape)
        vector = _unit(_unit(pushed) + vector)  # keeping a part stops a star or a tree from oscillating
    return vector


def spectral_entropy(normalised: sparse.csr_array, size: int) -> np.ndarray:
    """Order-2 Rényi entropy of the spectrum of the Laplacian I - N, over log S.

    It is -log(tr(L²) / tr(L)²), which the edges give without an eigendecomposition.
    """
    squares = normalised.power(2).sum(1).reshape(-1, size)
    linked = np.maximum((squares > 0).sum(1), 1)
    return -np.log((linked + squares.sum(1)) / linked**2) / np.log(max(size, 2))


def communities(normalised: sparse.csr_array, degree: np.ndarray) -> np.ndarray:
    """(K, S) labels from 0 to 7: the signs of three slow modes of a lazy random walk.

    The modes start as cosines of position. Eigenvectors would cost S³, and flip
    at random when the graph falls into pieces.
    """
    size = degree.shape[1]
    stationary = _unit(np.sqrt(degree))[:, :, None]
    waves = np.cos(np.pi * (np.arange(size)[:, None] + 0.5) * np.arange(1, 4) / size)
    modes = stationary * waves
    for _ in range(POWER_STEPS // 2):
        modes = (modes + (normalised @ modes.reshape(-1, 3)).reshape(modes.shape)) / 2
    basis = [stationary[:, :, 0]]
    for mode in modes.transpose(2, 0, 1):
        for earlier in basis:
            mode = mode - (mode * earlier).sum(1, keepdims=True) * earlier
        basis.append(_unit(mode))
    return sum((mode > 0) << bit for bit, mode in enumerate(basis[1:]))  # type: ignore[return-value]


def modularity(undirected: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """Newman's Q for each anchor's partition."""
    member = np.eye(labels.max() + 1)[labels]
    into = (undirected @ member.reshape(labels.size, -1)).reshape(member.shape)
    total = np.maximum(into.sum((1, 2)), _TINY)[:, None]
    return ((into * member).sum(1) / total - (into.sum(1) / total) ** 2).sum(1)


def _semantic(graph: Graph) -> list[np.ndarray]:
    routed, z = graph.routed[:, :-1], graph.z[:, :-1]  # at layer L, reach is the last token alone
    depth = routed.shape[1]
    columns = []
    for band in _bands(depth, len(BANDS)):
        by_token = routed[:, band].sum(1)
        total = by_token.sum(1) + _TINY
        columns += [
            np.log(total),
            np.sort(by_token)[:, -5:].sum(1) / total,
            (z[:, band] > 0).mean((1, 2)),
            np.log(routed[:, band].max((1, 2)) + _TINY),
            entropy(by_token),
            z[:, band, -1].mean(1),
        ]
    by_layer = routed.sum(2)
    mean_depth = (by_layer * np.arange(depth)).sum(1) / (by_layer.sum(1) + _TINY)
    return [*columns, routed.max(2).argmax(1) / depth, mean_depth / depth]


def _structural(edges: Edges, anchors: int, depth: int, size: int) -> list[np.ndarray]:
    bounds = np.searchsorted(edges.anchor, np.arange(anchors + 1))
    layered = np.array([_layered(edges[bounds[k] : bounds[k + 1]], depth, size) for k in range(anchors)])
    tokens = token_graphs(edges, anchors, size)
    undirected = (tokens + tokens.T).tocsr()
    degree = undirected.sum(1)
    scale = np.sqrt(_inverse(degree))
    normalised = _scaled(undirected, scale)
    normalised.data *= scale[normalised.indices]
    centrality, rank = eigenvector_centrality(undirected, size), pagerank(tokens, size)
    whole = [
        modularity(undirected, communities(normalised, degree.reshape(anchors, size))),
        spectral_entropy(normalised, size),
        centrality.max(1),
        entropy(centrality),
        rank.max(1),
        entropy(rank),
    ]
    return [*layered.T, *(column * (np.diff(bounds) > 0) for column in whole)]


def _layered(edges: Edges, depth: int, size: int) -> list[float]:
    """One anchor's features that need the layers. A graph or a band with no edges gives zeros."""
    values = []
    for band in _bands(depth, len(BANDS)):
        part = edges[slice(*np.searchsorted(edges.layer, [band.start, band.stop]))]
        total = float(part.weight.sum())
        values += [
            len(part) / (size * (band.stop - band.start)),
            np.log1p(total / 1e-6),
            gini(np.sort(part.weight)),
            (part.weight * (part.target - part.source)).sum() / (size * total + _TINY),
        ]
    ascending = np.sort(edges.weight)
    total = float(ascending.sum()) + _TINY
    return [
        *values,
        edges.weight[edges.target == size - 1].sum() / total,
        edges.weight[edges.layer == depth - 1].sum() / total,
        gini(ascending),
        ascending[-max(1, len(edges) // 100) :].sum() / total,
    ]


def _levels(graph: Graph, text: slice) -> list[np.ndarray]:
    """Raw cosines. Standardising within a layer erases how aligned the prompt is as a whole."""
    cosine = graph.cosine[:, 1:]
    profiles = (cosine[:, :, -1], cosine[:, :, text].mean(2))
    return [profile[:, band].mean(1) for profile in profiles for band in _bands(cosine.shape[1], LEVEL_BANDS)]


def _bands(depth: int, count: int) -> list[slice]:
    """Equal runs of layers. In a model with fewer layers than bands, neighbours share one."""
    starts = [depth * band // count for band in range(count + 1)]
    return [slice(starts[band], max(starts[band + 1], starts[band] + 1)) for band in range(count)]


def _scaled(matrix: sparse.csr_array, by_row: np.ndarray) -> sparse.csr_array:
    """diag(by_row) @ matrix, without a product of sparse matrices."""
    values = matrix.data * np.repeat(by_row, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.sqrt((rows * rows).sum(1, keepdims=True)) + _TINY)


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
