"""All that comes before training: scaled views, their neighbours, the number of clusters and the spectral start."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from cutaway.engine.errors import InputError, counted
from cutaway.engine.methods.rav import graph
from cutaway.engine.methods.rav.layout import Layout
from cutaway.engine.progress import Progress

SAMPLE_ROWS = 5000  # whatever compares rows with rows sees no more than these
_FEWEST_ROWS = 10
_COMPONENTS = 64
_RESTARTS = 10
_WIDEST = 128
_ROWS_AT_ONCE = 2000
_SPARSE_SHARE = 0.8
_MOST_NEIGHBOURS = 48


@dataclass(frozen=True)
class PreparedViews:
    """What `RAV.prepare` returns. Several fits, and the simple methods that they are compared with, can share it."""

    MOST_COLUMNS: ClassVar[int] = 10_000  # of a view, since its sample is held dense
    LEVEL: ClassVar[float] = 0.05  # `structure_p` must be below it for a number of clusters to be suggested

    names: list[str]
    scalings: list["Scaling"]
    bases: list[np.ndarray | None]
    inputs: list[np.ndarray]  # what the networks read, for every row
    sample: np.ndarray  # the rows that everything below is about
    scaled: list[np.ndarray]  # each view at full width
    shared: np.ndarray  # (V, V) shares of common neighbours
    structure_p: float  # the chance that views with shuffled rows share as many
    view_weights: np.ndarray  # (V,) in the start and in the final vote
    nearest: np.ndarray  # each row's neighbours in all views together, nearest first
    clusters: int
    modularities: dict[int, float]  # by number of clusters, if one had to be suggested
    start: np.ndarray
    seed: int
    layout: Layout | None = None
    table: tuple[int, list[str] | None] | None = None  # the width and column names, if one table was split

    def pair_weights(self) -> np.ndarray:
        """(V, V), in proportion to shared neighbours above chance, with the same total as even weights have."""
        agreed = graph.agreement(self.shared, len(self.sample))
        return agreed / agreed.sum() * (len(agreed) - 1)

    def modularity(self, clusters: np.ndarray) -> float:
        """Of a clustering of the sample, on the graph of its neighbours."""
        return graph.modularity(graph.graph_of(self.nearest[:, : max(graph.GRAPH_SIZES)]), clusters)

    def stability(self, clusters: np.ndarray) -> np.ndarray:
        """For each cluster of the sample, from 0 to 1, how well it comes back when a fifth of the rows is left out."""
        return graph.stability(self.nearest, clusters, self.clusters, self.seed)

    def typicality(self, clusters: np.ndarray) -> np.ndarray:
        """For every row, its cosine with the mean of its cluster, in all views together."""
        member, total = sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters))))), 0.0
        for view, weight in zip(self.inputs, self.view_weights, strict=True):
            unit = graph.unit_rows(view)
            total += weight * np.einsum("nd,nd->n", unit, graph.unit_rows(member @ unit).astype(np.float32)[clusters])
        return np.asarray(total / self.view_weights.sum())

    def kmeans(self, view: int | None = None) -> np.ndarray:
        """The sample's clusters by k-means, on one view or on all of them joined."""
        rows = np.hstack(self.scaled) if view is None else self.scaled[view]
        # On thousands of columns k-means is slow and stalls at once; their leading components serve it better.
        narrow = rows @ principal_basis(rows, _WIDEST, self.seed) if rows.shape[1] > _WIDEST else rows
        return graph.kmeans(narrow, self.clusters, self.seed, _RESTARTS)

    def spectral(self) -> np.ndarray:
        """The sample's clusters by plain spectral clustering of the joined views."""
        return graph.spectral_clustering(np.hstack(self.scaled), self.clusters, self.seed, _RESTARTS)


def prepare_views(
    views: dict[str, Any],
    *,
    clusters: int | None,
    reduce: bool,
    weigh_views: bool,
    seed: int,
    progress: Progress,
) -> PreparedViews:
    """With `reduce` the networks read principal components, and otherwise columns scaled to [0, 1]."""
    rows = next(iter(views.values())).shape[0]
    if rows < _FEWEST_ROWS:
        raise InputError(
            f"RAV needs {_FEWEST_ROWS} rows, and got {counted(rows, 'sample')}. Add rows, or check samples."
        )
    if clusters and clusters > rows:
        raise InputError(f"There are {rows:,} rows, too few for {clusters} clusters. Ask for fewer.")
    sample = np.sort(np.random.default_rng(seed).permutation(rows)[:SAMPLE_ROWS])

    scalings, bases, inputs, scaled, reduced = [], [], [], [], []
    for done, (name, view) in enumerate(views.items()):
        progress.stage("Preparing the views", done, len(views))
        scaling = Scaling.fit(view[sample], name)
        scaled.append(scaling.apply(view[sample]))
        leading = principal_basis(scaled[-1], _COMPONENTS, seed)
        reduced.append(scaled[-1] @ leading)
        scalings.append(scaling if reduce else Scaling.fit(view[sample], name, unit_range=True))
        bases.append(leading if reduce else None)
        inputs.append(reduced[-1] if reduce and len(sample) == rows else scalings[-1].apply(view, bases[-1]))

    progress.stage("Finding neighbours")
    lists = graph.neighbours_by_view(reduced, seed)
    shared, structure_p = graph.shared_neighbours(reduced, lists), graph.agreement_p(lists, seed)
    weights = graph.view_weights(graph.agreement(shared, len(sample))) if weigh_views else np.ones(len(views))
    nearest = graph.nearest(graph.joined(scaled, weights), _MOST_NEIGHBOURS, seed)
    progress.stage("Finding a start")
    is_suggested = not clusters and structure_p < PreparedViews.LEVEL
    modularities = graph.modularity_by_count(nearest[:, : max(graph.GRAPH_SIZES)], seed) if is_suggested else {}
    clusters = clusters or (graph.suggest_count(modularities) if modularities else 2)
    return PreparedViews(
        names=list(views),
        scalings=scalings,
        bases=bases,
        inputs=inputs,
        sample=sample,
        scaled=scaled,
        shared=shared,
        structure_p=structure_p,
        view_weights=weights,
        nearest=nearest,
        clusters=clusters,
        modularities=modularities,
        start=graph.starting_clusters(nearest, clusters, seed),
        seed=seed,
    )


@dataclass(frozen=True)
class Scaling:
    """One view's scaling. A missing value takes its column's mean, which is 0 afterwards."""

    width: np.ndarray
    columns: np.ndarray  # those kept
    idf: np.ndarray  # empty unless the view is like word counts
    damped: np.ndarray  # whether large values are drawn in: by a log for word counts, else by a square root
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, view: Any, name: str, *, unit_range: bool = False) -> Self:
        """Word-like views (non-negative, over 80% zeros) get TF-IDF and unit rows.

        Others get z-scores, after a square root if they are non-negative. Either way the total variance is 1.
        With `unit_range`, each column is scaled to [0, 1] instead.
        """
        columns = _informative_columns(view)
        if not len(columns):
            raise InputError(f"Every column of view {name} is constant or missing. Leave that view out.")
        values = _dense(view[:, columns])
        is_amounts = not unit_range and np.nanmin(values) >= 0
        is_wordlike = is_amounts and (values == 0).mean() > _SPARSE_SHARE
        idf = np.log((1 + len(values)) / (1 + (values > 0).sum(0))) + 1 if is_wordlike else np.empty(0)
        damped = np.array([not np.nanmax(values % 1) if is_wordlike else is_amounts])
        draft = cls(np.array([view.shape[1]]), columns, idf, damped, np.zeros(1), np.ones(1))
        values = draft._weigh(values)
        if unit_range:
            centre, scale = np.nanmin(values, 0), np.nanmax(values, 0) - np.nanmin(values, 0)
        else:
            centre, variance = np.nanmean(values, 0), np.nanvar(values, 0)
            scale = np.sqrt(np.array([variance.sum() or 1]) if is_wordlike else variance * len(columns))
        return cls(draft.width, columns, idf, damped, centre, scale)

    def apply(self, view: Any, basis: np.ndarray | None = None) -> np.ndarray:
        """The prepared rows, times `basis` if there is one. A part at a time, so a sparse view stays sparse."""
        parts = []
        for start in range(0, view.shape[0], _ROWS_AT_ONCE):
            values = self._weigh(_dense(view[start : start + _ROWS_AT_ONCE][:, self.columns]))
            prepared = np.nan_to_num((values - self.centre) / self.scale).astype(np.float32)
            parts.append(prepared if basis is None else prepared @ basis)
        return np.concatenate(parts)

    def _weigh(self, values: np.ndarray) -> np.ndarray:
        if not len(self.idf):
            values = values.astype(float)
            return np.sign(values) * np.sqrt(np.abs(values)) if self.damped[0] else values
        values = np.nan_to_num(values).clip(min=0)
        values = (np.log1p(values) if self.damped[0] else values) * self.idf
        length = np.linalg.norm(values, axis=1, keepdims=True)
        return (values / np.where(length > 0, length, np.nan)).astype(np.float32)  # a row of no words is missing


def principal_basis(prepared: np.ndarray, most: int, seed: int) -> np.ndarray:
    """(columns, k): the leading principal directions, scaled to give a mean column variance of 1."""
    _, lengths, directions = randomized_svd(prepared, min(most, *prepared.shape), n_iter=3, random_state=seed)
    return (directions.T / np.sqrt((lengths**2).mean() / len(prepared))).astype(np.float32)


def _informative_columns(view: Any) -> np.ndarray:
    """Those that vary. Past the limit, the ones that are non-zero most often."""
    if sparse.issparse(view):
        columns = np.flatnonzero(view.count_nonzero(axis=0))
        columns = columns[np.argsort(-view.count_nonzero(axis=0)[columns], kind="stable")[: PreparedViews.MOST_COLUMNS]]
    else:
        columns = np.argsort(-np.count_nonzero(view, axis=0), kind="stable")[: PreparedViews.MOST_COLUMNS]
    values = _dense(view[:, columns])
    return np.sort(columns[np.fmax.reduce(values) > np.fmin.reduce(values)])


def _dense(view: Any) -> np.ndarray:
    values = view.toarray() if sparse.issparse(view) else view
    return np.where(np.isfinite(values), values, np.nan)
