"""Nearest neighbours in each view and in all together, and a first clustering of their graph. No label is seen."""

import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.cluster import KMeans

GRAPH_SIZES = (10, 20)
MOST_SUGGESTED = 20
_REFINING_ROUNDS = 20
_WALK_STEPS = 4
_DENSE_ROWS = 600
NEIGHBOURS = 10
_ROWS_AT_ONCE = 512
_SHUFFLES = 99
_AGREEING = 4  # of the 16 candidates
_OWN_SHARE = 0.25
_RESAMPLES, _KEPT_SHARE = 5, 0.8


def spectrum(graph: sparse.csr_array, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of D^-1/2 A D^-1/2, and their eigenvectors."""
    size = graph.shape[0]
    scale = sparse.diags_array(graph.sum(1) ** -0.5)
    normalised = scale @ graph @ scale
    if size <= max(_DENSE_ROWS, 2 * count):
        values, vectors = np.linalg.eigh(normalised.toarray())
    else:
        # Weak links between all rows part the equal eigenvalues of a graph in pieces, which Lanczos would miss.
        jitter = sparse.diags_array(np.random.default_rng(seed).uniform(0, 1e-3, size))
        values, vectors = eigsh(normalised - jitter, count, which="LA", v0=np.ones(size), tol=1e-5)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def kmeans(rows: np.ndarray, clusters: int, seed: int, restarts: int) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # fewer distinct rows than clusters; the result's own warning says so
        return KMeans(clusters, n_init=restarts, random_state=seed).fit_predict(rows)


def spectral_clustering(rows: np.ndarray, clusters: int, seed: int, restarts: int) -> np.ndarray:
    """Shi and Malik's, on the symmetrised graph of 10 nearest neighbours by cosine."""
    graph = graph_of(nearest(unit_rows(rows), NEIGHBOURS, seed))
    _, vectors = spectrum(graph, clusters, seed)
    return kmeans(vectors / np.sqrt(graph.sum(1))[:, None], clusters, seed, restarts)


def starting_clusters(neighbours: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    """The consensus of the most modular of several spectral clusterings, each refined.

    Plain spectral clustering spends an eigenvector on any clique of near-copies, and then joins two
    real groups. The candidates with spare eigenvectors do not. Very different partitions can tie in modularity, so
    the single best would change with the seed.
    """
    candidates = []
    for size in GRAPH_SIZES:
        values, vectors = spectrum(graph_of(neighbours[:, :size]), 3 * clusters, seed)
        for width in (clusters, 3 * clusters // 2, 2 * clusters, 3 * clusters):
            points = unit_rows(vectors[:, :width] * values[:width].clip(min=0) ** _WALK_STEPS)
            candidates += [kmeans(points, clusters, (2 * seed + again) % 2**32, 2) for again in range(2)]
    graph, random = graph_of(neighbours[:, :NEIGHBOURS]), np.random.default_rng(seed)
    ranked = sorted((refine(graph, each, random) for each in candidates), key=lambda each: -modularity(graph, each))
    memberships = np.hstack([np.eye(clusters, dtype=np.float32)[each] for each in ranked[:_AGREEING]])
    return refine(graph, kmeans(memberships, clusters, seed, 5), random)


def neighbour_shares(neighbours: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """(n, count): each cluster's share among a row's neighbours and the row itself, which has a quarter of it."""
    graph, member = graph_of(neighbours[:, :NEIGHBOURS]), np.eye(count)[clusters]
    return (1 - _OWN_SHARE) * (graph @ member) / graph.sum(1)[:, None] + _OWN_SHARE * member


def stability(neighbours: np.ndarray, clusters: np.ndarray, count: int, seed: int) -> np.ndarray:
    """(count,): Hennig's clusterwise stability, which is NaN for an empty cluster.

    A random 80% of the rows are clustered anew on their own graph, five times. A cluster scores its mean Jaccard
    overlap with the closest new one. `neighbours` must list enough for 20 to remain.
    """
    rows, random, overlaps = len(neighbours), np.random.default_rng([seed, 2]), []
    for _ in range(_RESAMPLES):
        kept = np.sort(random.permutation(rows)[: max(count, round(_KEPT_SHARE * rows))])
        place = np.full(rows, -1)
        place[kept] = np.arange(len(kept))
        near = place[neighbours[kept]]
        near = np.take_along_axis(near, np.argsort(near < 0, 1, kind="stable"), 1)[:, : max(GRAPH_SIZES)]
        again = starting_clusters(near[:, (near >= 0).all(0)], count, int(random.integers(2**31)))
        both = np.eye(count)[clusters[kept]].T @ np.eye(count)[again]
        either = both.sum(1)[:, None] + both.sum(0) - both
        overlaps.append(np.ma.masked_where(both.sum(1) == 0, (both / either.clip(min=1)).max(1)))
    return np.ma.stack(overlaps).mean(0).filled(np.nan)


def refine(graph: sparse.csr_array, clusters: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Move rows to whichever cluster raises the modularity most, but never empty one."""
    degree, count = graph.sum(1), clusters.max() + 1
    for _ in range(_REFINING_ROUNDS):
        member = np.eye(count)[clusters]
        gain = graph @ member - degree[:, None] * (degree @ member - degree[:, None] * member) / degree.sum()
        better = gain.max(1) > (gain * member).sum(1) + 1e-9
        # Half at a time, or two neighbours would swap places for ever.
        moved = np.where(better & (random.random(len(clusters)) < 0.5), gain.argmax(1), clusters)
        if not better.any() or len(set(moved)) < len(set(clusters)):
            break
        clusters = moved
    return clusters


def modularity_by_count(neighbours: np.ndarray, seed: int) -> dict[int, float]:
    """For each number of clusters from 2, the modularity that a spectral clustering reaches."""
    graph = graph_of(neighbours)
    most = max(2, min(MOST_SUGGESTED, len(neighbours) // 5))
    values, vectors = spectrum(graph, 2 * most, seed)
    points = vectors * values.clip(min=0) ** _WALK_STEPS
    return {k: modularity(graph, kmeans(unit_rows(points[:, : 2 * k]), k, seed, 3)) for k in range(2, most + 1)}


def suggest_count(by_count: dict[int, float]) -> int:
    """The fewest clusters within 1% of the highest modularity, which is flat past the true number."""
    best = max(by_count.values())
    return min(count for count, value in by_count.items() if value >= best - 0.01 * abs(best))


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


def neighbours_by_view(views: Sequence[np.ndarray], seed: int) -> list[np.ndarray]:
    return [nearest(unit_rows(view), NEIGHBOURS, seed + number) for number, view in enumerate(views)]


def agreement_p(lists: Sequence[np.ndarray], seed: int) -> float:
    """A permutation test: how often views whose rows are shuffled share as many neighbours as these do."""
    rows, random = len(lists[0]), np.random.default_rng([seed, 1])

    def shared(orders: Sequence[np.ndarray]) -> int:
        edges = np.concatenate([order[:, None] * rows + order[own] for order, own in zip(orders, lists, strict=True)])
        return int(np.square(np.unique(edges, return_counts=True)[1]).sum())

    found = shared([np.arange(rows)] * len(lists))
    by_chance = [shared([random.permutation(rows) for _ in lists]) for _ in range(_SHUFFLES)]
    return (1 + sum(count >= found for count in by_chance)) / (1 + _SHUFFLES)


def shared_neighbours(views: Sequence[np.ndarray], lists: Sequence[np.ndarray]) -> np.ndarray:
    """(V, V): the share of a row's 10 nearest neighbours in one view that are also so in the other.

    A pair is compared on the rows that both views have.
    """
    present = [view.any(1) for view in views]
    shared = np.eye(len(views))
    for v, u in combinations(range(len(views)), 2):
        if (both := present[v] & present[u]).any():
            shared[v, u] = shared[u, v] = (lists[v][both, :, None] == lists[u][both, None, :]).any(2).mean()
    return shared


def agreement(shared: np.ndarray, rows: int) -> np.ndarray:
    """Shared neighbours above chance, with a zero diagonal. A shuffled or noisy view scores about 0 with all."""
    above = np.maximum(shared - min(NEIGHBOURS, rows - 1) / (rows - 1), 1e-6)
    return above * (1 - np.eye(len(shared)))


def view_weights(agreed: np.ndarray) -> np.ndarray:
    """(V,): 1 for a view that agrees with some other a third as well as the best pair does, falling to 0 below that.

    A view that sees something of its own agrees less than near-copies do, and must not lose its weight for it.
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
