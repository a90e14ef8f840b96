"""What a run keeps for its page: maps over the epochs, relationship matrices and view weights."""

import numpy as np
import pandas as pd
import torch
from scipy.linalg import orthogonal_procrustes

from cutaway.engine.methods.rav import losses
from cutaway.engine.methods.rav.lab.estimator import RAV, neighbour_weights
from cutaway.engine.methods.rav.lab.groundwork import Groundwork
from cutaway.engine.methods.rav.recipes import RECIPES
from cutaway.engine.models.projection import pca

_FRAMES = 10
_CODE_COMPONENTS = 10
_RELATION_ROWS = 80
_WEIGHT_ROWS = 1000


class Film:
    """Pass it as `after_epoch`. It keeps a few frames of the sample's codes, as 2-D maps, and its clusters."""

    def __init__(self, estimator: RAV, ground: Groundwork) -> None:
        self._estimator, self._ground = estimator, ground
        self._inputs = [view[ground.sample] for view in ground.inputs]
        self._frames: list[tuple[int, np.ndarray, np.ndarray]] = []

    def __call__(self, epoch: int, epochs: int) -> None:
        if epoch not in np.ceil(epochs * np.linspace(0, 1, _FRAMES) ** 2).clip(min=1):  # early epochs move most
            return
        codes, _, vote = self._estimator._describe(self._inputs)
        maps = np.stack([pca(panel) for panel in self._panels(codes)])
        maps /= np.maximum(np.abs(maps).max((1, 2), keepdims=True), 1e-12)
        if self._frames:  # a principal axis has no sign, and must not flip between frames
            maps = np.stack(
                [a @ orthogonal_procrustes(a, b)[0] for a, b in zip(maps, self._frames[-1][1], strict=True)]
            )
        self._frames.append((epoch, maps, vote.argmax(1)))

    def arrays(self) -> dict[str, np.ndarray]:
        """Panels are the views, then their consensus."""
        epochs, maps, clusters = map(np.array, zip(*self._frames, strict=True))
        codes = self._estimator._describe(self._inputs)[0]
        reduced = np.stack([pca(panel, _CODE_COMPONENTS) for panel in self._panels(codes)])
        by_cluster = np.argsort(clusters[-1], kind="stable")
        some = by_cluster[np.linspace(0, len(by_cluster) - 1, min(_RELATION_ROWS, len(by_cluster))).astype(int)]
        each, whole = losses.relations(torch.tensor(codes[:, some]), RECIPES[self._estimator.preset].sigma)
        return {
            "sample": self._ground.sample.astype(np.int32),
            "epochs": epochs,
            "maps": maps.astype(np.float16),
            "map_clusters": clusters.astype(np.uint8),
            "codes": (reduced / np.maximum(reduced.std((1, 2), keepdims=True), 1e-12)).astype(np.float16),
            "relations": torch.cat([each, whole[None]]).numpy().astype(np.float16),
        }

    def weight_tables(self) -> dict[str, pd.DataFrame]:
        """Both weightings, whichever one trained. Each column of weights sums to 1."""
        names, step = np.array(self._ground.names, object), max(1, len(self._ground.sample) // _WEIGHT_ROWS)
        codes = self._estimator._describe([view[::step] for view in self._inputs])[0]
        paper = losses.distance_weights(torch.tensor(codes)).numpy()
        weights = {"neighbours": neighbour_weights(self._ground), "paper": (paper + paper.T) * (1 - np.eye(len(names)))}
        v, u = np.triu_indices(len(names), 1)
        pairs = {"view": names[v], "other": names[u], "shared_neighbours": self._ground.shared[v, u]}
        return {
            "views": pd.DataFrame({"view": names} | {f"weight_{k}": w.sum(1) / w.sum() for k, w in weights.items()}),
            "pairs": pd.DataFrame(pairs | {f"weight_{k}": w[v, u] / w[v, u].sum() for k, w in weights.items()}),
        }

    def _panels(self, codes: np.ndarray) -> list[np.ndarray]:
        return [*codes, np.hstack(list(codes * self._ground.trust[:, None, None]))]
