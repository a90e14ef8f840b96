"""The simple methods that RAV is set beside, and the scores. This is the only place where labels are read."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from cutaway.engine.methods.rav.lab.groundwork import Groundwork
from cutaway.engine.methods.rav.neighbours import NEIGHBOURS, graph_of, modularity, nearest, unit_rows
from cutaway.engine.methods.rav.preparation import principal_basis
from cutaway.engine.methods.rav.start import kmeans, spectrum

_RESTARTS = 10
_WIDEST = 128


def scores(labels: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """ACC after the best one-to-one matching, NMI (arithmetic mean), ARI and purity."""
    labels = pd.factorize(labels, sort=True)[0]  # once, or each score would sort the texts again
    counts = contingency_matrix(clusters, labels)
    return {
        "acc": counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels),
        "nmi": normalized_mutual_info_score(labels, clusters),
        "ari": adjusted_rand_score(labels, clusters),
        "purity": counts.max(1).sum() / len(labels),
    }


def compare(ground: Groundwork, own: dict[str, np.ndarray], labels: np.ndarray | None, seed: int) -> pd.DataFrame:
    """A row per method, all on the sample. The best single view is picked by its score, which flatters it."""
    judge = graph_of(ground.nearest)
    known = np.zeros(len(ground.sample), bool) if labels is None else labels != ""

    def row(clusters: np.ndarray) -> dict[str, float]:
        by_label = scores(labels[known], clusters[known]) if labels is not None and known.any() else {}
        return {**by_label, "modularity": modularity(judge, clusters)}

    together = np.hstack(ground.prepared)
    found = own | {
        "kmeans": _kmeans(together, ground.clusters, seed),
        "spectral": spectral_clustering(together, ground.clusters, seed),
    }
    singles = [row(_kmeans(view, ground.clusters, seed)) for view in ground.prepared]
    rows = {name: row(clusters) for name, clusters in found.items()}
    rows["best_view"] = max(singles, key=lambda single: single.get("acc", single["modularity"]))
    return pd.DataFrame(rows).T.rename_axis("method").reset_index()


def spectral_clustering(rows: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    """Shi and Malik's, on the symmetrised graph of 10 nearest neighbours by cosine."""
    graph = graph_of(nearest(unit_rows(rows), NEIGHBOURS, seed))
    _, vectors = spectrum(graph, clusters, seed)
    return kmeans(vectors / np.sqrt(graph.sum(1))[:, None], clusters, seed, _RESTARTS)


def _kmeans(rows: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    # On thousands of columns k-means is slow and stalls at once; their leading components serve it better.
    narrow = rows @ principal_basis(rows, _WIDEST, seed) if rows.shape[1] > _WIDEST else rows
    return kmeans(narrow, clusters, seed, _RESTARTS)
