"""Two-dimensional maps of rows. PCA is instant; UMAP compiles for a minute or more on first use."""

import os
import warnings

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.paths import home_folder

_FEWEST_UMAP_ROWS = 5


def pca(rows: np.ndarray, dimensions: int = 2) -> np.ndarray:
    """The leading principal components, with zeros for any that the data is too small to have."""
    from sklearn.decomposition import PCA

    points = np.zeros((len(rows), dimensions), np.float32)
    kept = min(dimensions, len(rows) - 1, rows.shape[1])
    if kept > 0 and np.ptp(rows, axis=0).any():
        points[:, :kept] = PCA(kept, random_state=0).fit_transform(rows)
    return points


def umap(rows: np.ndarray, seed: int, neighbours: int = 15) -> np.ndarray:
    if len(rows) < _FEWEST_UMAP_ROWS:
        raise CutawayError(f"UMAP needs at least {_FEWEST_UMAP_ROWS} rows, and there are {len(rows)}. Use PCA.")
    os.environ.setdefault("NUMBA_CACHE_DIR", str(home_folder("cache", "numba")))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it announces optional packages and that a seed means one thread
        from umap import UMAP

        mapper = UMAP(n_neighbors=min(neighbours, len(rows) - 1), min_dist=0.4, random_state=seed)
        return mapper.fit_transform(rows.astype(np.float32))
