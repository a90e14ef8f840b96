"""Reads matrices and hyperbolic points, or makes the examples. Private data from memory is never written to disk."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.arrays import is_array_file, read_one_array
from cutaway.engine.inputs.schemas.samples import read_samples, samples_of
from cutaway.engine.inputs.table import Table
from cutaway.engine.methods.dp import SPACES, Chart, Space
from cutaway.engine.methods.dp.lab.settings import ExploreSettings, MeanSettings
from cutaway.engine.references import locate

SYNTHETIC_ROWS = 100
_REACH = 1.5  # the default radius
# Fixed units for intensity and its derivatives. A unit taken from the images would not be public.
_UNITS = np.array([4.0, 2.0, 2.0, 1.0, 1.0])


class Numbers(NamedTuple):
    values: Any
    name: str
    notes: list[str]


class Data(NamedTuple):
    chart: Chart
    offsets: np.ndarray  # before any clipping
    notes: list[str]


def read_data(settings: MeanSettings | ExploreSettings, size: int = 2, rows: int | None = None, seed: int = 0) -> Data:
    """The rows as offsets from the centre. `size`, `rows` and `seed` shape the synthetic example."""
    centre, scale, coordinates = (
        read_numbers(settings.centre, "the centre").values,
        settings.scale,
        settings.coordinates,
    )
    if _is_example(settings, "synthetic"):
        chart = Chart.around(centre, SPACES[settings.metric](size), scale, coordinates)
        return Data(chart, synthetic(chart.space, rows or SYNTHETIC_ROWS, np.random.default_rng(seed)), [])
    points, name, notes = read_points(settings)
    chart, offsets = Chart.of(points, name, metric=settings.metric, centre=centre, scale=scale, coordinates=coordinates)
    return Data(chart, offsets, notes)


def read_points(settings: MeanSettings | ExploreSettings) -> Numbers:
    """The rows as a user would write them."""
    if _is_example(settings, "synthetic"):
        chart, offsets, _ = read_data(settings)
        return Numbers([chart.write(point) for point in chart.space.exp(chart.centre, offsets)], "the example", [])
    if not _is_example(settings, "digits"):
        return read_numbers(settings.data, "the data")
    if settings.metric == "hyperbolic":
        raise CutawayError("The digits are covariance matrices. Choose a metric for matrices, or the synthetic data.")
    return Numbers(digit_descriptors(), "the example", [])


def read_numbers(source: Any, role: str) -> Numbers:
    """A file's or a table's numbers. Anything else is passed on as it is."""
    if isinstance(source, pd.DataFrame):
        samples = samples_of(Table(source.rename(columns=str), role, []))
    elif isinstance(source, str | os.PathLike):
        path = locate(source)
        if is_array_file(path):
            array = read_one_array(path)
            # MATLAB stacks matrices along the last axis.
            is_stacked_last = array.ndim == 3 and array.shape[0] == array.shape[1] != array.shape[2]
            return Numbers(np.moveaxis(array, 2, 0) if is_stacked_last else array, path.name, [])
        samples = read_samples(path)
    else:
        return Numbers(source, role, [])
    return Numbers(samples.features.to_numpy(), samples.name, samples.notes)


def _is_example(settings: MeanSettings | ExploreSettings, name: str) -> bool:
    return isinstance(settings.data, str) and settings.data == name


def synthetic(space: Space, rows: int, random: np.random.Generator) -> np.ndarray:
    """Offsets that fill a ball near the centre. It is off centre, or the centre alone would be a fine answer."""
    direction = np.resize([0.6, -0.4, 0.7], space.dimension)
    spread = random.normal(size=(rows, space.dimension))
    spread *= (random.random(rows) ** (1 / space.dimension) / space.norm(spread))[:, None]
    return _REACH * (0.55 * direction / space.norm(direction) + 0.45 * spread)


def digit_descriptors() -> np.ndarray:
    """For each of 1,797 images, the 5×5 covariance over its pixels of I, |I_x|, |I_y|, |I_xx| and |I_yy|."""
    from sklearn.datasets import load_digits

    images = load_digits().images
    down, across = np.gradient(images, axis=(1, 2))
    channels = [images, across, down, np.gradient(across, axis=2), np.gradient(down, axis=1)]
    features = np.abs(np.stack(channels, -1)).reshape(len(images), 64, 5) / _UNITS
    features -= features.mean(1, keepdims=True)
    return features.mT @ features / 63
