"""Reads matrices and hyperbolic points, or makes the examples. Private data from memory is never written to disk."""

import os
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.arrays import is_array_file, read_one_array
from cutaway.engine.inputs.schemas.samples import read_samples, samples_of
from cutaway.engine.inputs.table import Table, table_of
from cutaway.engine.methods.dp import SPACES, Chart, Space, from_triangles
from cutaway.engine.methods.dp.lab.settings import POINTS, PUBLIC_POINT, ExploreSettings, MeanSettings
from cutaway.engine.references import locate

SYNTHETIC_ROWS = 100
_REACH = 1.5  # the default radius
# Fixed units for intensity and its derivatives. A unit taken from the images would not be public.
_UNITS = np.array([4.0, 2.0, 2.0, 1.0, 1.0])


class Numbers(NamedTuple):
    values: Any
    name: str
    table: Table | None = None


class Data(NamedTuple):
    chart: Chart
    offsets: np.ndarray  # before any clipping
    table: Table | None = None


def read_data(settings: MeanSettings | ExploreSettings, size: int = 2, rows: int | None = None, seed: int = 0) -> Data:
    """The rows as offsets from the centre. `size`, `rows` and `seed` shape the synthetic example."""
    centre, scale, coordinates = read_numbers(settings, "centre").values, settings.scale, settings.coordinates
    if _is_example(settings, "synthetic"):
        chart = Chart.around(centre, SPACES[settings.metric](size), scale, coordinates)
        return Data(chart, synthetic(chart.space, rows or SYNTHETIC_ROWS, np.random.default_rng(seed)))
    points, name, table = read_points(settings)
    chart, offsets = Chart.of(points, name, metric=settings.metric, centre=centre, scale=scale, coordinates=coordinates)
    return Data(chart, offsets, table)


def read_points(settings: MeanSettings | ExploreSettings) -> Numbers:
    """The rows as a user would write them."""
    if _is_example(settings, "synthetic"):
        chart, offsets, _ = read_data(settings)
        return Numbers([chart.write(point) for point in chart.space.exp(chart.centre, offsets)], "the example")
    if not _is_example(settings, "digits"):
        return read_numbers(settings, "data")
    if settings.metric == "hyperbolic":
        raise CutawayError("The digits are covariance matrices. Choose a metric for matrices, or the synthetic data.")
    return Numbers(digit_descriptors(), "the example")


def read_numbers(settings: MeanSettings | ExploreSettings, setting: str) -> Numbers:
    """A file's or a table's numbers. No value decides their layout, or one person could change how all are read."""
    values, name, table, columns = getattr(settings, setting), f"the {setting}", None, list[str]()
    schema, is_file = POINTS if setting == "data" else PUBLIC_POINT, isinstance(values, str | os.PathLike)
    if is_file and is_array_file(values):
        name, values = locate(values).name, read_one_array(values)
        if values.ndim == 3 and values.shape[0] == values.shape[1] != values.shape[2]:  # as MATLAB stacks them
            values = np.moveaxis(values, 2, 0)
    elif is_file or isinstance(values, pd.DataFrame):
        read = read_samples(values, schema) if is_file else samples_of(table_of(values, name, schema))
        values, name, table, columns = read.features.to_numpy(), read.table.name, read.table, list(read.features)
    if settings.metric == "hyperbolic" or values is None:
        return Numbers(values, name, table)
    if (places := _named_entries(columns)) is not None and not settings.triangle:
        return Numbers(values[:, places], name, table)
    if settings.triangle and (rows := np.array(values, ndmin=2)).ndim == 2 and (setting == "data" or len(rows) == 1):
        values = from_triangles(rows, lower=settings.triangle == "lower")
    return Numbers(values, name, table)


def _named_entries(columns: list[str]) -> np.ndarray | None:
    """The column of each entry, where names such as `Dxy`, `c12` or `c_1_2` spell out one triangle."""
    found = [re.search(r"(\d+)\D+(\d+)\W*$|([^\W_])_?([^\W_])$", name.lower()) for name in columns]
    pairs = [sorted(part.zfill(3) for part in match.groups() if part) for match in found if match]
    places, axes = {tuple(pair): n for n, pair in enumerate(pairs)}, sorted({axis for pair in pairs for axis in pair})
    if not 1 < len(columns) == len(places) == len(axes) * (len(axes) + 1) // 2:
        return None
    return np.array([[places[min(a, b), max(a, b)] for b in axes] for a in axes])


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
