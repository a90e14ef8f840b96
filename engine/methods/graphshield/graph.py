"""The token-layer graph. It needs no torch, so that a page can redraw it without the model.

Shapes: K anchors, L blocks, S tokens. Layer l of the nodes enters block l, and layer L leaves the last.
`attention[l, i, j]` is from query i to key j. Leading tokens may be left out of it: in a causal
model nothing routes through an earlier token to a later layer's later one, so the rest is unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError

# The test runs on this many (anchor, layer, query, key) cells at a time, to stay in the CPU's cache.
_CELLS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Sparsity:
    """Which edges a graph keeps. The defaults are the paper's."""

    alpha: float = 0.9  # the share of each token's route that stays on the residual stream
    z_threshold: float = 2.5
    edges_per_token: float = 2.5  # a layer keeps at most this many times S


@dataclass(frozen=True)
class Edges:
    """From node (layer, source) to node (layer + 1, target). Sorted by anchor, layer and falling weight."""

    anchor: np.ndarray
    layer: np.ndarray
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    z: np.ndarray

    def __getitem__(self, index: np.ndarray | slice) -> "Edges":
        return Edges(*(column[index] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.weight)


@dataclass(frozen=True)
class Graph:
    """A node for each token at each layer, once per anchor. In the tables, positions count from `first`."""

    cosine: np.ndarray  # (K, L + 1, S)
    z: np.ndarray  # (K, L + 1, S)
    reach: np.ndarray  # (L + 1, S), rho
    routed: np.ndarray  # (K, L + 1, S), R
    edges: Edges

    def node_table(self, anchors: Sequence[str], tokens: Sequence[str], first: int = 0) -> pd.DataFrame:
        anchor, layer, token = np.indices(self.routed.shape).reshape(3, -1)
        return pd.DataFrame(
            {
                "anchor": np.array(anchors, object)[anchor],
                "layer": layer,
                "position": token + first,
                "token": np.array(tokens, object)[token + first],
                "cosine": self.cosine.ravel(),
                "z": self.z.ravel(),
                "reach": self.reach[layer, token],
                "routed": self.routed.ravel(),
            }
        )

    def edge_table(self, anchors: Sequence[str], first: int = 0) -> pd.DataFrame:
        """Each edge runs from token `source` at `layer` to token `target` one layer up."""
        return pd.DataFrame(
            {
                "anchor": np.array(anchors, object)[self.edges.anchor],
                "layer": self.edges.layer,
                "source": self.edges.source + first,
                "target": self.edges.target + first,
                "weight": self.edges.weight,
                "z": self.edges.z.astype(np.float32),
            }
        )


def build_graph(cosine: np.ndarray, attention: np.ndarray, sparsity: Sparsity) -> Graph:
    """One graph per anchor: R = softplus(z) * rho is alignment with the anchor times reach to the output.

    `cosine` (K, L + 1, S) is between each anchor and each hidden state, and `attention` (L, S, S) is the heads' mean.
    """
    if cosine.ndim != 3 or attention.shape != (cosine.shape[1] - 1, cosine.shape[2], cosine.shape[2]):
        raise CutawayError(
            f"cosine must be (K, L + 1, S) and attention (L, S, S), not {cosine.shape} and {attention.shape}."
        )
    z = standardise(cosine)
    rho = reach(attention, sparsity.alpha)
    routed = np.logaddexp(0, z) * rho
    return Graph(cosine, z, rho, routed, sparsify(attention, routed, sparsity))


def standardise(cosine: np.ndarray) -> np.ndarray:
    """z-scores over the tokens of each layer."""
    return (cosine - cosine.mean(-1, keepdims=True)) / (cosine.std(-1, keepdims=True) + 1e-6)


def reach(attention: np.ndarray, alpha: float) -> np.ndarray:
    """Attention rollout to the last token: rho[l] = rho[l + 1] @ (alpha I + (1 - alpha) A[l])."""
    depth, size, _ = attention.shape
    rho = np.zeros((depth + 1, size), attention.dtype)
    rho[depth, -1] = 1
    for layer in reversed(range(depth)):
        # einsum keeps off the BLAS threads, which would compete with torch's.
        rho[layer] = alpha * rho[layer + 1] + (1 - alpha) * np.einsum("i,ij->j", rho[layer + 1], attention[layer])
    return rho


def null_moments(earlier: np.ndarray, routed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation of a random weight of row i times a random sender's score, both over j < i.

    This is the paper's permutation test in closed form. earlier (..., S, S) is strictly lower
    triangular and routed is (K, ..., S). Returns two arrays like routed.
    """
    senders = np.maximum(np.arange(routed.shape[-1]), 1)
    score = np.zeros(routed.shape)
    score[..., 1:] = routed[..., :-1]
    mean = earlier.sum(-1) * score.cumsum(-1) / senders**2
    square = np.einsum("...ij,...ij->...i", earlier, earlier) * (score**2).cumsum(-1) / senders**2
    return mean, np.sqrt(np.maximum(square - mean**2, 0))


def sparsify(attention: np.ndarray, routed: np.ndarray, sparsity: Sparsity) -> Edges:
    """Edges w = (1 - alpha) A[l, i, j] R[l, j], j < i, that pass the z-test; then each layer's heaviest."""
    anchors, depth, size = len(routed), len(attention), attention.shape[-1]
    below_diagonal = np.tri(size, k=-1, dtype=attention.dtype) * (1 - sparsity.alpha)
    step = max(1, _CELLS_AT_ONCE // size**2)
    most = int(sparsity.edges_per_token * size)
    found: list[list[Edges]] = [[] for _ in range(anchors)]
    for first in range(0, depth, step):
        earlier = attention[first : first + step] * below_diagonal
        scores = routed[:, first : first + len(earlier)]
        mean, deviation = null_moments(earlier, scores)
        testable = deviation > 1e-3 * mean  # below this it is rounding: one sender, or all alike
        bar = np.where(testable, mean + sparsity.z_threshold * deviation, np.inf).astype(earlier.dtype)
        for anchor in range(anchors):
            weights = earlier * scores[anchor, :, None, :]
            cells = np.flatnonzero(weights > bar[anchor, :, :, None])
            weight = weights.ravel()[cells]
            kept = _heaviest_by_layer(cells // size**2, weight, most)
            row, source = np.divmod(cells[kept], size)
            z = (weight[kept] - mean[anchor].ravel()[row]) / deviation[anchor].ravel()[row]
            layer, target = np.divmod(row, size)
            found[anchor].append(Edges(np.full(len(kept), anchor), layer + first, source, target, weight[kept], z))
    parts = [vars(part).values() for of_anchor in found for part in of_anchor]
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def _heaviest_by_layer(layer: np.ndarray, weight: np.ndarray, most: int) -> np.ndarray:
    # Positive floats order as their bits do, so one integer sort serves for both keys.
    order = np.argsort((layer << 32) - weight.astype(np.float32).view(np.int32))
    rank = np.arange(len(layer)) - np.searchsorted(layer, layer)
    return order[rank < most]


def strongest_route(attention: np.ndarray, alpha: float, layer: int, position: int) -> list[int]:
    """The tokens, one per layer from `layer` to L, of the path to the output with the largest product."""
    depth, size, _ = attention.shape
    best = np.full(size, -np.inf)
    best[-1] = 0
    onward = {}
    for step in reversed(range(layer, depth)):
        with np.errstate(divide="ignore"):
            through = best[:, None] + np.log(alpha * np.eye(size) + (1 - alpha) * attention[step])
        onward[step], best = through.argmax(0), through.max(0)
    if best[position] == -np.inf:
        return [position]
    route = [position]
    for step in range(layer, depth):
        route.append(int(onward[step][route[-1]]))
    return route
