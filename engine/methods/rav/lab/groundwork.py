"""Everything that comes before training: prepared views, their neighbours, the number of clusters and the start."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.rav import neighbours, start
from cutaway.engine.methods.rav.lab.settings import TrainingSettings
from cutaway.engine.methods.rav.preparation import Preparation, principal_basis
from cutaway.engine.methods.rav.recipes import RECIPES
from cutaway.engine.progress import Progress

SAMPLE_ROWS = 5000  # whatever compares rows with rows sees no more than these
_FEWEST_ROWS = 10
_COMPONENTS = 64


@dataclass(frozen=True)
class Groundwork:
    names: list[str]
    preparations: list[Preparation]
    bases: list[np.ndarray | None]
    inputs: list[np.ndarray]  # what the networks read, for every row
    sample: np.ndarray
    prepared: list[np.ndarray]  # the sample at full width, which the start and the baselines share
    shared: np.ndarray  # (V, V) shares of common neighbours
    trust: np.ndarray  # (V,) each view's say in the start and in the final vote
    nearest: np.ndarray  # the sample's neighbours in all views together
    clusters: int
    modularities: dict[int, float]  # by number of clusters, if one had to be suggested
    start: np.ndarray  # for the sample


def lay_groundwork(views: dict[str, Any], settings: TrainingSettings, progress: Progress) -> Groundwork:
    rows, seed = next(iter(views.values())).shape[0], settings.seed
    if settings.clusters and settings.clusters > rows:
        raise CutawayError(f"There are {rows:,} rows, too few for {settings.clusters} clusters. Ask for fewer.")
    if rows < _FEWEST_ROWS:
        raise CutawayError(f"There are {rows} rows, and RAV needs {_FEWEST_ROWS}. Add rows, or check samples.")
    sample = np.sort(np.random.default_rng(seed).permutation(rows)[:SAMPLE_ROWS])

    preparations, bases, inputs, prepared, reduced = [], [], [], [], []
    for done, (name, view) in enumerate(views.items()):
        progress.stage("Preparing the views", done, len(views))
        preparation = Preparation.fit(view[sample], name)
        prepared.append(preparation.apply(view[sample]))
        leading = principal_basis(prepared[-1], _COMPONENTS, seed)
        reduced.append(prepared[-1] @ leading)
        is_reduced = RECIPES[settings.preset].reduces
        preparations.append(preparation if is_reduced else Preparation.fit(view[sample], name, unit_range=True))
        bases.append(leading if is_reduced else None)
        inputs.append(reduced[-1] if is_reduced and len(sample) == rows else preparations[-1].apply(view, bases[-1]))

    progress.stage("Finding neighbours")
    shared = neighbours.shared_neighbours(reduced, seed)
    trust = np.ones(len(views))
    if settings.weighting == "neighbours":
        trust = neighbours.trust(neighbours.agreement(shared, len(sample)))
    nearest = neighbours.nearest(neighbours.joined(prepared, trust), max(start.GRAPH_SIZES), seed)
    progress.stage("Finding a start")
    modularities = {} if settings.clusters else start.modularity_by_count(nearest, seed)
    clusters = settings.clusters or start.suggest_count(modularities)
    first = start.starting_clusters(nearest, clusters, seed)
    return Groundwork(
        list(views),
        preparations,
        bases,
        inputs,
        sample,
        prepared,
        shared,
        trust,
        nearest,
        clusters,
        modularities,
        first,
    )
