"""A first clustering, from the graph of neighbours in all views together. No label is ever seen."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from cutaway.engine.methods.rav.neighbours import NEIGHBOURS, graph_of, modularity, unit_rows

GRAPH_SIZES = (10, 20)
MOST_SUGGESTED = 20
_REFINING_ROUNDS = 20
_WALK_STEPS = 4
_DENSE_ROWS = 600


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
    from sklearn.cluster import KMeans

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # fewer distinct rows than clusters; the result's own warning says so
        return KMeans(clusters, n_init=restarts, random_state=seed).fit_predict(rows)


def starting_clusters(neighbours: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    """The most modular of several spectral clusterings, each refined.

    Plain spectral clustering spends an eigenvector on any clique of near-copies, and then joins two
    real groups. The candidates with spare eigenvectors do not.
    """
    candidates = []
    for size in GRAPH_SIZES:
        values, vectors = spectrum(graph_of(neighbours[:, :size]), 3 * clusters, seed)
        for width in (clusters, 3 * clusters // 2, 2 * clusters, 3 * clusters):
            points = unit_rows(vectors[:, :width] * values[:width].clip(min=0) ** _WALK_STEPS)
            candidates += [kmeans(points, clusters, (2 * seed + again) % 2**32, 2) for again in range(2)]
    judge, random = graph_of(neighbours[:, :NEIGHBOURS]), np.random.default_rng(seed)
    return max((refine(judge, each, random) for each in candidates), key=lambda each: modularity(judge, each))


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
