"""Who is near whom: in each view, in all together, and how far the views agree. Made on a sample of the rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

NEIGHBOURS = 10
_ROWS_AT_ONCE = 512


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def nearest(rows: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """(n, count): each row's neighbours by inner product, nearest first. No n × n matrix is held."""
    count = min(count, len(rows) - 1)
    # Ties go at random. By position they would join neighbouring rows, which in a sorted file share a class.
    order = np.random.default_rng(seed).permutation(len(rows))
    shuffled, place = rows[order], np.argsort(order)
    found = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        distance = -rows[start : start + _ROWS_AT_ONCE] @ shuffled.T
        distance[np.arange(len(distance)), place[start : start + _ROWS_AT_ONCE]] = np.inf
        top = np.argpartition(distance, count - 1, axis=1)[:, :count]
        found.append(order[np.take_along_axis(top, np.take_along_axis(distance, top, 1).argsort(1), 1)])
    return np.concatenate(found)


def graph_of(neighbours: np.ndarray) -> sparse.csr_array:
    """Symmetric: 1 where two rows chose each other, ½ where one did."""
    size, count = neighbours.shape
    pointers = np.arange(size + 1, dtype=np.int32) * count
    chosen = sparse.csr_array((np.ones(neighbours.size), neighbours.ravel().astype(np.int32), pointers), (size, size))
    return ((chosen + chosen.T) / 2).tocsr()


def shared_neighbours(views: Sequence[np.ndarray], seed: int = 0) -> np.ndarray:
    """(V, V): the share of a row's 10 nearest neighbours in one view that are also so in the other.

    A pair is compared on the rows that both views have.
    """
    lists = [nearest(unit_rows(view), NEIGHBOURS, seed + number) for number, view in enumerate(views)]
    present = [view.any(1) for view in views]
    shared = np.eye(len(views))
    for v, u in zip(*np.triu_indices(len(views), 1), strict=True):
        if (both := present[v] & present[u]).any():
            shared[v, u] = shared[u, v] = (lists[v][both, :, None] == lists[u][both, None, :]).any(2).mean()
    return shared


def agreement(shared: np.ndarray, rows: int) -> np.ndarray:
    """Shared neighbours above chance, with a zero diagonal. A shuffled or noisy view scores about 0 with all."""
    above = np.maximum(shared - min(NEIGHBOURS, rows - 1) / (rows - 1), 1e-6)
    return above * (1 - np.eye(len(shared)))


def trust(agreed: np.ndarray) -> np.ndarray:
    """(V,): 1 for a view that agrees with some other a third as well as the best pair does, falling to 0 below that.

    A view that sees something of its own agrees less than near-copies do, and must not be silenced for it.
    """
    return np.minimum(3 * agreed.max(1) / agreed.max(), 1)


def joined(views: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Rows whose inner product is the weighted sum of the views' cosines, each over its own deviation.

    Cosines spread less in a wide view, which a plain sum would therefore ignore.
    """
    parts = []
    for view, weight in zip(views, weights, strict=True):
        unit = unit_rows(view)
        some = unit[:: max(1, len(unit) // 500)]
        parts.append(unit * np.float32(np.sqrt(weight / max((some @ some.T).std(), 1e-6))))
    return np.hstack(parts)


def modularity(graph: sparse.csr_array, clusters: np.ndarray) -> float:
    """The share of edges inside clusters, less what chance would put there. It needs no labels."""
    member = np.eye(clusters.max() + 1)[clusters]
    between = member.T @ (graph @ member) / graph.sum()
    return float(np.trace(between) - (between.sum(0) ** 2).sum())
