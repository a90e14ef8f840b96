"""Users' matrices and hyperbolic points: read, checked, and measured from the public centre.

Nothing here writes to disk, so private data from memory stays in memory.
"""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.formats.arrays import is_array_file, read_one_array
from cutaway.engine.inputs.formats.tables import Table
from cutaway.engine.inputs.limits import require_shape
from cutaway.engine.inputs.schemas.samples import read_samples, samples_of
from cutaway.engine.methods.dp import examples
from cutaway.engine.methods.dp.lab.settings import ExploreSettings, MeanSettings
from cutaway.engine.methods.dp.spaces import SPACES, Space, from_poincare, norm, spectral, time_of, to_poincare
from cutaway.engine.references import locate

_MOST_SIDE = 128
_MOST_DIMENSIONS = 4096
_ASYMMETRY = 1e-4  # of √(x_ii x_jj), which allows for float32 and for rounded text
_LARGEST = 1e60
_LEAST_EIGENVALUE = 1e-14  # of the largest, below which rounding decides the sign
_FARTHEST_CENTRE = 12.0


@dataclass(frozen=True)
class Data:
    space: Space
    centre: np.ndarray
    offsets: np.ndarray  # Log_centre of each row, before any clipping
    notes: list[str]


def read_data(settings: MeanSettings | ExploreSettings, size: int = 2, rows: int | None = None, seed: int = 0) -> Data:
    """`size`, `rows` and `seed` shape the synthetic example."""
    example = settings.data if isinstance(settings.data, str) else None
    notes: list[str] = []
    if example == "synthetic":
        space, random = SPACES[settings.metric](size), np.random.default_rng(seed)
        offsets = examples.synthetic(space, rows or examples.SYNTHETIC_ROWS, random)
        return Data(space, _centre(space, settings), offsets, notes)
    if example == "digits" and settings.metric == "hyperbolic":
        raise CutawayError("The digits are covariance matrices. Choose a metric for matrices, or the synthetic data.")
    if example == "digits":
        points = examples.digit_descriptors()
    else:
        array, name, notes = _numbers(settings.data, "the data")
        points = _points(array, name, settings)
        if len(points) < 2:
            raise CutawayError(f"{name} has too few rows ({len(points)}) for a mean. Give at least 2.")
    space = SPACES[settings.metric](points.shape[-1])
    centre = _centre(space, settings)
    return Data(space, centre, space.log(centre, points), notes)


def read_point(source: Any, role: str, space: Space, settings: MeanSettings | ExploreSettings) -> np.ndarray:
    """One public point, in the same form as a row of the data."""
    array, name, _ = _numbers(source, f"the {role}")
    shape = written(space.origin, settings).shape
    if array.size != math.prod(shape):
        raise CutawayError(f"The {role} ({name}) has the shape {array.shape}. Give it the data's: {shape}.")
    return _points(array.reshape(1, *shape), f"the {role}", settings)[0]


def written(point: np.ndarray, settings: MeanSettings | ExploreSettings) -> np.ndarray:
    """A point in the user's coordinates, and valid in float64."""
    if settings.metric == "hyperbolic":
        return to_poincare(point) if settings.coordinates == "poincare" else np.concatenate([time_of(point), point], -1)
    values = np.linalg.eigvalsh(point)
    if values[0] < _LEAST_EIGENVALUE * values[-1]:
        point = spectral(point, lambda each: each.clip(_LEAST_EIGENVALUE * values[-1]))
    return (point + point.T) / 2


def _centre(space: Space, settings: MeanSettings | ExploreSettings) -> np.ndarray:
    if settings.scale != 1 and (settings.centre is not None or settings.metric == "hyperbolic"):
        raise CutawayError("scale applies only to matrices that have no centre. Leave it at 1.")
    if settings.centre is None:
        return space.origin if settings.scale == 1 else settings.scale * space.origin
    centre = read_point(settings.centre, "centre", space, settings)
    if settings.metric == "hyperbolic" and space.distance(space.origin, centre) > _FARTHEST_CENTRE:
        raise CutawayError(
            f"The centre is too near the boundary for float64. Keep it within {_FARTHEST_CENTRE:g} of 0."
        )
    return centre


def _numbers(source: Any, role: str) -> tuple[np.ndarray, str, list[str]]:
    if isinstance(source, pd.DataFrame):
        samples = samples_of(Table(source.rename(columns=str), role, []))
    elif isinstance(source, str | os.PathLike):
        path = locate(source)
        if is_array_file(path):
            array = read_one_array(path)
            # MATLAB stacks matrices along the last axis.
            is_stacked_last = array.ndim == 3 and array.shape[0] == array.shape[1] != array.shape[2]
            return (np.moveaxis(array, 2, 0) if is_stacked_last else array), path.name, []
        samples = read_samples(path)
    else:
        try:
            array = np.asarray(source.detach().cpu().double() if hasattr(source, "detach") else source)
        except ValueError:
            array = np.array(None)
        if array.dtype.kind not in "fiu":
            raise CutawayError(f"Give {role} as a file, or as an array of real numbers with rows of one shape.")
        return array, role, []
    return samples.features.to_numpy(), samples.name, samples.notes


def _points(array: np.ndarray, name: str, settings: MeanSettings | ExploreSettings) -> np.ndarray:
    is_hyperbolic = settings.metric == "hyperbolic"
    if not is_hyperbolic and array.ndim == 2 and math.isqrt(array.shape[1]) ** 2 == array.shape[1]:
        array = array.reshape(len(array), *[math.isqrt(array.shape[1])] * 2)  # a flattened matrix to a row
    if is_hyperbolic and (array.ndim != 2 or array.shape[1] <= (settings.coordinates == "hyperboloid")):
        raise CutawayError(f"The shape of {name} is {array.shape}. Give a row of coordinates per hyperbolic point.")
    if not is_hyperbolic and (array.ndim != 3 or not 0 < array.shape[1] == array.shape[2]):
        raise CutawayError(
            f"The shape of {name} is {array.shape}. Give n×d×d matrices, or a table with d² entries to a row. "
            "For points in a ball, set metric to hyperbolic."
        )
    if array.shape[1] > (most := _MOST_DIMENSIONS if is_hyperbolic else _MOST_SIDE):
        raise CutawayError(f"The rows of {name} have the size {array.shape[1]:,}, and the limit is {most:,}.")
    require_shape(name, len(array), math.prod(array.shape[1:]))
    array = np.asarray(array, float)
    is_bounded = (np.abs(array) < _LARGEST).all(tuple(range(1, array.ndim)))
    _require(is_bounded, name, "has a missing, infinite or huge value", "Correct or remove it")
    return _hyperbolic_points(array, name, settings.coordinates) if is_hyperbolic else _matrices(array, name)


def _matrices(array: np.ndarray, name: str) -> np.ndarray:
    spread = np.sqrt(np.abs(array.diagonal(0, 1, 2)))
    is_symmetric = (np.abs(array - array.mT) <= _ASYMMETRY * spread[:, None] * spread[..., None]).all((1, 2))
    _require(is_symmetric, name, "is not symmetric, so it is not positive definite", "Give whole covariance matrices")
    array = (array + array.mT) / 2
    values = np.linalg.eigvalsh(array)
    _require(
        values[:, 0] > _LEAST_EIGENVALUE * np.abs(values[:, -1]),
        name,
        "is not positive definite",
        "Drop any constant or repeated variable, or add a small multiple of the identity to every matrix",
    )
    return array


def _hyperbolic_points(array: np.ndarray, name: str, coordinates: str) -> np.ndarray:
    if coordinates == "poincare":
        advice = "If the rows lie on the hyperboloid, set coordinates to hyperboloid"
        _require(np.vecdot(array, array) < 1, name, "lies outside the open unit ball", advice)
        return from_poincare(array)
    is_on = np.isclose(array[:, 0], np.hypot(1, norm(array[:, 1:])), rtol=1e-3)
    _require(is_on, name, "is not on the hyperboloid", "Put the time coordinate first, or set coordinates to poincare")
    return array[:, 1:]


def _require(is_good: np.ndarray, name: str, fault: str, advice: str) -> None:
    if len(bad := np.flatnonzero(~is_good)):
        where = f"Row {bad[0] + 1} of {name} (index {bad[0]})" if len(is_good) > 1 else name[0].upper() + name[1:]
        others = f" The same holds for {counted(len(bad) - 1, 'more row')}." * (len(bad) > 1)
        raise CutawayError(f"{where} {fault}.{others} {advice}.")
