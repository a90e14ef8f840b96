"""RAV as a scikit-learn style estimator that takes a list of views."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClusterMixin

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import find_experiment, is_storable
from cutaway.engine.methods.rav.lab.groundwork import Groundwork, lay_groundwork
from cutaway.engine.methods.rav.neighbours import agreement
from cutaway.engine.methods.rav.network import Network, fit_network
from cutaway.engine.methods.rav.preparation import Preparation
from cutaway.engine.methods.rav.recipes import RECIPES
from cutaway.engine.methods.rav.views import as_matrix, require_aligned
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded

ViewList = Sequence[Any] | Mapping[str, Any]
_FORMAT = ArtifactFormat("rav-estimator", 1, "fitted RAV", "rav.cluster")


class RAV(ClusterMixin, BaseEstimator):
    """A view is an array, a sparse matrix, a DataFrame of numbers or a list of texts, with a row per sample.

    The parameters are those of `rav.cluster`. Fitting sets `labels_`, `clusters_`, `view_names_` and `losses_`.
    """

    def __init__(
        self,
        clusters: int | None = None,
        *,
        weighting: str = "neighbours",
        preset: str = "fast",
        start: str | None = None,
        reconstruction: bool = True,
        alignment: bool = True,
        contrast: bool = True,
        contrast_weight: float = 1.0,
        alignment_weight: float = 1.0,
        epochs: int | None = None,
        model: Any = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.clusters = clusters
        self.weighting = weighting
        self.preset = preset
        self.start = start
        self.reconstruction = reconstruction
        self.alignment = alignment
        self.contrast = contrast
        self.contrast_weight = contrast_weight
        self.alignment_weight = alignment_weight
        self.epochs = epochs
        self.model = model
        self.seed = seed
        self.device = device

    def fit(self, views: ViewList, y: object = None) -> Self:
        """`y` is ignored."""
        settings: Any = find_experiment("rav.cluster").parse(self.get_params())
        return self._train(lay_groundwork(numeric_views(views, self.model, self.device), settings, SILENT))

    def predict(self, views: ViewList) -> np.ndarray:
        return self.predict_proba(views).argmax(1)

    def predict_proba(self, views: ViewList) -> np.ndarray:
        """(n, K): the mean of the views' heads. A view that is all NaN in a row has no say in it."""
        return self._describe(self._inputs(views))[2]

    def transform(self, views: ViewList) -> np.ndarray:
        """(n, V × width): the views' codes, side by side."""
        return np.hstack(list(self._describe(self._inputs(views))[0]))

    def fit_transform(self, views: ViewList, y: object = None) -> np.ndarray:
        return self.fit(views).transform(views)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._require_fitted()
        weights = self._network.state_dict()
        arrays = {name: weight.cpu().numpy() for name, weight in weights.items() if not name.startswith("decoders")}
        for view, (preparation, basis) in enumerate(zip(self._preparations, self._bases, strict=True)):
            parts = vars(preparation) | ({} if basis is None else {"basis": basis})
            arrays |= {f"view{view}.{name}": part for name, part in parts.items()}
        params = self.get_params() | {"device": "auto", "model": self.model if is_storable(self.model) else None}
        _FORMAT.save(path, {"params": params, "views": self.view_names_}, arrays | {"trust": self._trust})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """From a file or `run:ID`, ready to predict and transform."""
        with _FORMAT.opened(source) as (header, arrays):
            loaded, views = cls(**header["params"]), range(len(header["views"]))
            loaded.view_names_, loaded.clusters_, loaded._trust = (
                header["views"],
                len(arrays["head.bias"]),
                arrays["trust"],
            )
            fields = Preparation.__dataclass_fields__
            loaded._preparations = [Preparation(*(arrays[f"view{v}.{name}"] for name in fields)) for v in views]
            loaded._bases = [arrays.get(f"view{v}.basis") for v in views]
            widths = [arrays[f"encoders.{v}.0.weight"].shape[1] for v in views]
            with seeded(0):
                loaded._network = Network(widths, loaded.clusters_, RECIPES[loaded.preset]).eval()
            del loaded._network.decoders
            loaded._network.load_state_dict({name: torch.tensor(arrays[name]) for name in loaded._network.state_dict()})
        return loaded

    def _train(
        self,
        ground: Groundwork,
        progress: Progress = SILENT,
        stage: str = "Training",
        after_epoch: Callable[[int, int], None] | None = None,
    ) -> Self:
        device, count = choose_device(self.device), len(ground.names)
        recipe = replace(
            RECIPES[self.preset],
            reconstruction=float(self.reconstruction),
            contrast=self.contrast * self.contrast_weight,
            alignment=self.alignment * self.alignment_weight,
            epochs=(self.epochs, self.epochs) if self.epochs else RECIPES[self.preset].epochs,
        )
        self.view_names_, self.clusters_ = ground.names, ground.clusters
        self._preparations, self._bases, self._trust = ground.preparations, ground.bases, ground.trust
        with seeded(self.seed):
            self._network = Network([x.shape[1] for x in ground.inputs], ground.clusters, recipe).to(device)
        start = None
        if (self.start or recipe.start) == "spectral":
            start = torch.full((len(ground.inputs[0]),), -1, device=device)
            start[ground.sample] = torch.tensor(ground.start, dtype=torch.long, device=device)
        fixed = {"neighbours": neighbour_weights(ground), "even": np.full((count, count), 1 / count)}.get(
            self.weighting
        )
        self.losses_ = fit_network(
            self._network,
            [torch.as_tensor(x, device=device) for x in ground.inputs],
            start,
            None if fixed is None else torch.tensor(fixed, dtype=torch.float32, device=device),
            recipe,
            seed=self.seed,
            progress=progress,
            stage=stage,
            after_epoch=after_epoch,
        )
        self.labels_ = self._describe(ground.inputs)[2].argmax(1)
        return self

    def _describe(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each view's codes, each view's probabilities, and their vote."""
        device = self._network.head.weight.device
        codes, q = self._network.describe([torch.as_tensor(x, device=device) for x in inputs])
        say = self._trust[:, None] * np.stack([x.any(1) for x in inputs]) + 1e-9
        return codes, q, np.einsum("vn,vnk->nk", (say / say.sum(0)).astype(np.float32), q)

    def _inputs(self, views: ViewList) -> list[np.ndarray]:
        self._require_fitted()
        if isinstance(views, Mapping) and set(views) == set(self.view_names_):
            views = {name: views[name] for name in self.view_names_}
        given = list(numeric_views(views, self.model, self.device).values())
        found, fitted = [view.shape[1] for view in given], [int(each.width[0]) for each in self._preparations]
        if found != fitted:
            raise CutawayError(f"The views have {found} columns, and it was fitted on {fitted}. Pass the same views.")
        return [
            each.apply(view, basis) for each, view, basis in zip(self._preparations, given, self._bases, strict=True)
        ]

    def _require_fitted(self) -> None:
        if not hasattr(self, "_network"):
            raise CutawayError("This RAV is not fitted yet. Call fit first.")


def neighbour_weights(ground: Groundwork) -> np.ndarray:
    """Pair weights in proportion to agreement, with the same total as even weights have."""
    agreed = agreement(ground.shared, len(ground.sample))
    return agreed / agreed.sum() * (len(agreed) - 1)


def numeric_views(views: ViewList, model: Any, device: str, progress: Progress = SILENT) -> dict[str, Any]:
    """Named matrices, with any view of texts embedded."""
    if not isinstance(views, Mapping | list | tuple):
        raise CutawayError(f"RAV takes a list with a matrix per view, not one {type(views).__name__}. Pass [X1, X2].")
    named = views if isinstance(views, Mapping) else {f"X{n}": view for n, view in enumerate(views, 1)}
    matrices = {}
    for name, view in named.items():
        if isinstance(view, list | tuple | pd.Series) and any(isinstance(cell, str) for cell in view):
            from cutaway.engine.models.embedding import embed

            view = embed(pd.Series(view, dtype="str").fillna("").tolist(), model, device, progress)
        matrices[str(name)] = as_matrix(view, str(name))
    require_aligned(matrices)
    return matrices
