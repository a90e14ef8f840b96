"""RAV as a scikit-learn estimator."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags, TransformerTags

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import InputError, listing
from cutaway.engine.inputs import estimators as checks
from cutaway.engine.methods.rav import graph, training
from cutaway.engine.methods.rav.data import read_views
from cutaway.engine.methods.rav.images import embed_images
from cutaway.engine.methods.rav.layout import Layout, Views, without_shared_ids
from cutaway.engine.methods.rav.preparation import PreparedViews, Scaling, prepare_views
from cutaway.engine.methods.rav.training import RECIPES, Network
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded

Columns = Sequence[str] | Sequence[int]
_FORMAT = ArtifactFormat("rav-estimator", 1, "fitted RAV", "rav.cluster")
_CONTRAST_WEIGHTS, _ALIGNMENT_WEIGHTS = (0.1, 1.0, 10.0), (0.001, 1.0)
_LEAST_SHARE = 0.01  # so that no cluster is ruled out by the neighbours alone


class Encoding(NamedTuple):
    codes: np.ndarray  # (V, n, width)
    by_view: np.ndarray  # (V, n, K) cluster probabilities
    vote: np.ndarray  # (n, K) their weighted mean, times the clusters' shares among the row's neighbours


class RAV(ClusterMixin, BaseEstimator):
    """Clusters samples that are described in several views, by making an autoencoder per view agree with the others.

    `RAV(3).fit([x1, x2]).labels_`. The views come as a list or a dict. Each is an array, a sparse matrix, a DataFrame
    or a list of texts or of images' paths, with a row per sample and NaN for what is missing. One DataFrame is parted
    as `read_views` does.
    New rows of a DataFrame are read by their columns' names, with the categories and the embedding of the fit.

    Args:
        clusters: How many. None has a number suggested by modularity.
        column_groups: Parts one table, as a `Pipeline` passes it. Each view's columns by name or by position, or a
            number of equal blocks to cut the columns into.
        weighting: Weighs pairs of views by their shared neighbours, by the paper's distance, or evenly.
        preset: "paper" has large networks, 400 epochs and a random start, and is slow.
        start: What the heads learn first. None takes the preset's.
        reconstruction, alignment, contrast: Whether each loss is used.
        contrast_weight, alignment_weight: The paper's λ₁ and λ₂.
        search_weights: Tries six pairs of them instead, and keeps the one whose clusters have the highest modularity.
        epochs: Of pre-training, and again of joint training. None takes the preset's.
        model: The encoder for a view of texts. None is all-MiniLM-L6-v2.
        image_model: The encoder for a view of images. None is dinov2-small, and "pixels" needs no model.

    Fitting sets `labels_`, `clusters_`, `view_names_`, `layout_`, `recipe_` and `losses_` (one for each epoch).
    `weight_search_` has a row for each pair of weights that was tried.
    `structure_p_` is the chance that views with shuffled rows would agree as well. From 0.05 up, the clusters mean
    little, and their number is 2 unless you chose it.
    """

    def __init__(
        self,
        clusters: int | None = None,
        *,
        column_groups: Mapping[str, Columns] | Sequence[Columns] | int | None = None,
        weighting: Literal["neighbours", "paper", "even"] = "neighbours",
        preset: Literal["fast", "paper"] = "fast",
        start: Literal["spectral", "random"] | None = None,
        reconstruction: bool = True,
        alignment: bool = True,
        contrast: bool = True,
        contrast_weight: float = 1.0,
        alignment_weight: float = 1.0,
        search_weights: bool = False,
        epochs: int | None = None,
        model: Any = None,
        image_model: str | os.PathLike[str] | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.clusters = clusters
        self.column_groups = column_groups
        self.weighting = weighting
        self.preset = preset
        self.start = start
        self.reconstruction = reconstruction
        self.alignment = alignment
        self.contrast = contrast
        self.contrast_weight = contrast_weight
        self.alignment_weight = alignment_weight
        self.search_weights = search_weights
        self.epochs = epochs
        self.model = model
        self.image_model = image_model
        self.seed = seed
        self.device = device

    def fit(self, views: Any, y: object = None) -> Self:
        """Cluster the rows. `y` is ignored."""
        return self.fit_prepared(self.prepare(views))

    def predict(self, views: Any) -> np.ndarray:
        """Each row's cluster."""
        return self.predict_proba(views).argmax(1)

    def predict_proba(self, views: Any) -> np.ndarray:
        """(n, K): the mean of the views' heads, times each cluster's share among the neighbours of the row.

        A view that is all NaN in a row does not count in it. From a random start, the heads alone decide.
        """
        return self.encode(self._inputs(views)).vote

    def score(self, views: Any, y: object = None) -> float:
        """The share of rows on which a view's own cluster is the vote's, averaged over the views. It uses no labels."""
        _, by_view, vote = self.encode(inputs := self._inputs(views))
        return float((by_view.argmax(2) == vote.argmax(1))[np.stack([x.any(1) for x in inputs])].mean())

    def transform(self, views: Any) -> np.ndarray:
        """(n, V × width): the views' codes, side by side."""
        return np.hstack(list(self.encode(self._inputs(views)).codes))

    def fit_transform(self, views: Any, y: object = None) -> np.ndarray:
        return self.fit(views).transform(views)

    def matrices(self, views: Any, progress: Progress = SILENT) -> dict[str, Any]:
        """The views as matrices of numbers, by name, with any texts and images embedded."""
        named = self._named(views)
        layout = self._layout(views, named)
        return self._numeric(layout.apply(named), layout, progress)

    def prepare(self, views: Any, progress: Progress = SILENT) -> PreparedViews:
        """The first half of `fit`: scale the views, find their neighbours and a spectral start."""
        self._check_parameters()
        named = self._named(views)
        layout = self._layout(views, named)
        prepared = prepare_views(
            self._numeric(layout.apply(named), layout, progress),
            clusters=self.clusters,
            reduce=RECIPES[self.preset].reduces,
            weigh_views=self.weighting == "neighbours",
            seed=self.seed,
            progress=progress,
        )
        is_split = self.column_groups is not None and not isinstance(views, Views)
        table = (self._table(views).shape[1], checks.column_names(views)) if is_split else None
        return replace(prepared, layout=layout, table=table)

    def fit_prepared(
        self,
        prepared: PreparedViews,
        progress: Progress = SILENT,
        stage: str = "Training",
        after_epoch: Callable[[int, int], None] | None = None,
    ) -> Self:
        """The second half of `fit`: train. `after_epoch(epoch, epochs)` may call `encode`."""
        self._check_parameters()
        device, count, usual = choose_device(self.device), len(prepared.names), RECIPES[self.preset]
        contrast, alignment = self._loss_weights(prepared, progress, stage)
        self.recipe_ = replace(
            usual,
            start=self.start or usual.start,
            reconstruction=float(self.reconstruction),
            contrast=self.contrast * contrast,
            alignment=self.alignment * alignment,
            epochs=(self.epochs, self.epochs) if self.epochs else usual.epochs,
        )
        self.view_names_, self.clusters_, self.layout_ = prepared.names, prepared.clusters, prepared.layout
        self._scalings, self._bases, self._view_weights = prepared.scalings, prepared.bases, prepared.view_weights
        self.structure_p_, self._neighbourhoods = prepared.structure_p, dict[str, np.ndarray]()
        self._keep_columns(prepared.table)
        with seeded(self.seed):
            self._network = Network([x.shape[1] for x in prepared.inputs], self.clusters_, self.recipe_).to(device)
        start = None
        if self.recipe_.start == "spectral":
            start = torch.full((len(prepared.inputs[0]),), -1, device=device)
            start[prepared.sample] = torch.tensor(prepared.start, dtype=torch.long, device=device)
        fixed = prepared.pair_weights() if self.weighting == "neighbours" else np.full((count, count), 1 / count)
        self.losses_ = training.fit_network(
            self._network,
            [torch.as_tensor(x, device=device) for x in prepared.inputs],
            start,
            None if self.weighting == "paper" else torch.tensor(fixed, dtype=torch.float32, device=device),
            self.recipe_,
            seed=self.seed,
            progress=progress,
            stage=stage,
            after_epoch=after_epoch,
        )
        if start is not None:
            # A head sees one view of one row. Where clusters are not convex, only the neighbours can tell them apart.
            codes = self._pooled([x[prepared.sample] for x in prepared.inputs])[2]
            shares = graph.neighbour_shares(prepared.nearest, prepared.start, self.clusters_)
            self._neighbourhoods = {"known_codes": codes.astype(np.float16), "known_shares": shares.astype(np.float16)}
        self.labels_ = self.encode(prepared.inputs).vote.argmax(1)
        return self

    def encode(self, inputs: Sequence[np.ndarray]) -> Encoding:
        """Each view's codes and cluster probabilities, and their vote, for rows of `PreparedViews.inputs`."""
        checks.require_fitted(self, "clusters_")
        codes, q, mean_code, vote = self._pooled(inputs)
        if known := self._neighbourhoods:
            vote *= training.interpolate(mean_code, known["known_codes"], known["known_shares"]) + _LEAST_SHARE
        return Encoding(codes, q, vote / vote.sum(1, keepdims=True))

    def relations(self, codes: np.ndarray) -> np.ndarray:
        """(V + 1, n, n): the relationship matrix of each view's codes, then the global one."""
        each, whole = training.relations(torch.tensor(codes), RECIPES[self.preset].sigma)
        return torch.cat([each, whole[None]]).numpy()

    @staticmethod
    def distance_weights(codes: np.ndarray) -> np.ndarray:
        """(V, V): the paper's weights for these codes. Each row sums to 1."""
        return training.distance_weights(torch.tensor(codes)).numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """As one safetensors file. Encoders of texts and images are saved by their names."""
        checks.require_fitted(self, "clusters_")
        weights = self._network.state_dict()
        arrays = {name: weight.cpu().numpy() for name, weight in weights.items() if not name.startswith("decoders")}
        for view, (scaling, basis) in enumerate(zip(self._scalings, self._bases, strict=True)):
            parts = vars(scaling) | ({} if basis is None else {"basis": basis})
            arrays |= {f"view{view}.{name}": part for name, part in parts.items()}
        params = self.get_params(deep=False) | {"device": "auto"}
        params["model"] = checks.saved_model(self.model)
        params["image_model"] = self.image_model and os.fspath(self.image_model)
        if self.column_groups is not None and not isinstance(self.column_groups, Integral):
            params["column_groups"] = {name: list(group) for name, group in _by_name(self.column_groups).items()}
        facts = {"params": params, "views": self.view_names_, "layout": self.layout_ and asdict(self.layout_)}
        facts["columns"] = [self.n_features_in_, checks.fitted_names(self)]
        _FORMAT.save(path, facts, arrays | self._neighbourhoods | {"trust": self._view_weights})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """From a file or `run:ID`, ready to predict and transform."""
        with _FORMAT.opened(source) as (facts, arrays):
            loaded, views = cls(**facts["params"]), range(len(facts["views"]))
            loaded.view_names_, loaded.clusters_ = facts["views"], len(arrays["head.bias"])
            loaded._view_weights = arrays["trust"]
            loaded._neighbourhoods = {name: arrays[name] for name in arrays if name.startswith("known_")}
            loaded.layout_ = Layout.from_json(facts["layout"]) if facts.get("layout") else None
            fields = Scaling.__dataclass_fields__
            loaded._scalings = [Scaling(*(arrays[f"view{v}.{name}"] for name in fields)) for v in views]
            loaded._bases = [arrays.get(f"view{v}.basis") for v in views]
            loaded._keep_columns(facts.get("columns"))
            widths = [arrays[f"encoders.{v}.0.weight"].shape[1] for v in views]
            with seeded(0):
                loaded._network = Network(widths, loaded.clusters_, RECIPES[loaded.preset]).eval()
            del loaded._network.decoders
            loaded._network.load_state_dict({name: torch.tensor(arrays[name]) for name in loaded._network.state_dict()})
        return loaded

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        checks.require_choices(
            self, weighting=("neighbours", "paper", "even"), preset=RECIPES, start=("spectral", "random", None)
        )
        switches = ("reconstruction", "alignment", "contrast", "search_weights")
        checks.require_choices(self, **dict.fromkeys(switches, (True, False)))
        checks.require_ranges(self, clusters=(1, 200), epochs=(1, 5000), optional=("clusters", "epochs"))
        checks.require_ranges(self, contrast_weight=(0.0, 1e3), alignment_weight=(0.0, 1e3), seed=(0, 2**32 - 1))

    def _loss_weights(self, prepared: PreparedViews, progress: Progress, stage: str) -> tuple[float, float]:
        pairs = product(_CONTRAST_WEIGHTS if self.contrast else [0.0], _ALIGNMENT_WEIGHTS if self.alignment else [0.0])
        tried = []
        for contrast, alignment in pairs if self.search_weights else ():
            trial = copy.copy(self).set_params(
                contrast_weight=contrast, alignment_weight=alignment, search_weights=False
            )
            trial.fit_prepared(prepared, progress, f"{stage}, trying λ₁ = {contrast:g} and λ₂ = {alignment:g}")
            tried.append((contrast, alignment, prepared.modularity(trial.labels_[prepared.sample])))
        self.weight_search_ = pd.DataFrame(tried, columns=["contrast_weight", "alignment_weight", "modularity"])
        return max(tried, key=lambda each: each[2])[:2] if tried else (self.contrast_weight, self.alignment_weight)

    def _pooled(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Each view's codes and probabilities, then the mean of either over the views that a row has."""
        device = self._network.head.weight.device
        codes, q = self._network.encode([torch.as_tensor(x, device=device) for x in inputs])
        weights = self._view_weights[:, None] * np.stack([x.any(1) for x in inputs]) + 1e-9
        weights = (weights / weights.sum(0)).astype(np.float32)
        return codes, q, np.einsum("vn,vnd->nd", weights, codes), np.einsum("vn,vnk->nk", weights, q)

    def _keep_columns(self, table: tuple[int, list[str] | None] | None) -> None:
        names = self.layout_.columns if self.layout_ else None
        count = len(names) if names else sum(int(scaling.width[0]) for scaling in self._scalings)
        checks.keep_columns(self, *table or (count, names))

    def _inputs(self, views: Any) -> list[np.ndarray]:
        checks.require_fitted(self, "clusters_")
        is_table = isinstance(views, pd.Series) or (isinstance(views, pd.DataFrame) and self.column_groups is None)
        if self.layout_ and self.layout_.is_one_table and (is_table or checks.is_frame(views)):
            named = {"table": views.to_frame().T.infer_objects() if isinstance(views, pd.Series) else views}
        else:
            if self.column_groups is not None and not isinstance(views, Views):
                checks.require_width(self, self._table(views).shape[1], self.n_features_in_)
            named = self._named(views, checks.fitted_names(self))
        # The first release kept no layout, so its objects go by the views as they come.
        sources = list(dict.fromkeys(name.partition(": ")[0] for name in self.view_names_))
        if not self.layout_ and len(named) == len(sources) and set(named) != set(sources):
            named = dict(zip(sources, named.values(), strict=True))
        layout = self.layout_ or Layout.fit(named, [])
        parted = layout.apply(named)
        if set(parted) == set(self.view_names_):
            parted = {name: parted[name] for name in self.view_names_}
        given = list(self._numeric(parted, layout).values())
        found, fitted = [view.shape[1] for view in given], [int(each.width[0]) for each in self._scalings]
        if found != fitted:
            raise InputError(f"The views have {found} columns, and it was fitted on {fitted}. Pass the same views.")
        return [each.apply(view, basis) for each, view, basis in zip(self._scalings, given, self._bases, strict=True)]

    def _named(self, views: Any, fitted: list[str] | None = None) -> dict[str, Any]:
        if isinstance(views, Views):
            return views.views
        if self.column_groups is not None:
            return _split(self._table(views), checks.column_names(views) or fitted or [], self.column_groups)
        if isinstance(views, pd.DataFrame):
            return read_views(views).views
        if not isinstance(views, Mapping | list | tuple):
            raise InputError(
                f"RAV takes a DataFrame or a list with a matrix per view, not one {type(views).__name__}. "
                "Pass [X1, X2], or set column_groups to split one table."
            )
        return without_shared_ids(_by_name(views))

    @staticmethod
    def _layout(views: Any, named: dict[str, Any]) -> Layout:
        return views.layout if isinstance(views, Views) else Layout.fit(named, [])

    def _numeric(self, views: dict[str, Any], layout: Layout, progress: Progress = SILENT) -> dict[str, Any]:
        def embedded(name: str, cells: list[str]) -> np.ndarray:
            if name in layout.images:
                return embed_images(cells, self.image_model, self.device, progress)
            from cutaway.engine.models.embedding import embed

            return embed(cells, checks.model_at_hand(self.model), self.device, progress)

        return {name: embedded(name, v.tolist()) if isinstance(v, pd.Series) else v for name, v in views.items()}

    @staticmethod
    def _table(x: Any) -> Any:
        if checks.is_frame(x):
            return x
        return checks.as_table(x, dtype=(np.float64, np.float32), accept_sparse="csr", ensure_all_finite=False)


def _by_name(views: Any) -> dict[str, Any]:
    if isinstance(views, Mapping):
        return {str(name): view for name, view in views.items()}
    return {f"X{number}": view for number, view in enumerate(views, 1)}


def _split(table: Any, names: list[str], groups: Any) -> dict[str, Any]:
    width = table.shape[1]
    if isinstance(groups, int | np.integer):
        if not 2 <= groups <= width:
            raise InputError(f"A table of {width} feature(s) cannot be cut into {groups} views. Change column_groups.")
        groups = np.array_split(np.arange(width), int(groups))
    places: dict[Any, int] = {key: place for keys in (range(width), names) for place, key in enumerate(keys)}
    views = {}
    for name, group in _by_name(groups).items():
        if isinstance(group, str) or not np.iterable(group):
            raise InputError(f"column_groups gives {group!r} for view {name}. Give a list of columns for each view.")
        if unknown := [column for column in group if column not in places]:
            raise InputError(f"The table has no column {listing(unknown)}, which view {name} names. Check its group.")
        views[name] = getattr(table, "iloc", table)[:, [places[column] for column in group]]
    return views
