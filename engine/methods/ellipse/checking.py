"""Outputs against one key: both measures, and the tolerance that each row's precision earns."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.methods.ellipse.key import Key, unambiguous
from cutaway.engine.methods.ellipse.outputs import Block, Outputs, from_array
from cutaway.engine.methods.ellipse.plane import Fit, Plane
from cutaway.engine.methods.ellipse.precision import RUN_FORMATS, Precision, precision_of
from cutaway.engine.progress import SILENT, Progress

LOOSE_DISTANCE = 0.05  # close relatives lie about this far from each other's ellipses
# Margins over the worst calibration output. float32's error depends on the kernel; a 16-bit one on little else.
_RUN_MARGINS = np.array([10.0, 2.0, 2.0])
_SAG_MARGIN = 10.0
_STORAGE_MARGIN = 1.5
_DEVIATIONS = 4.0
_CHUNK_VALUES = 12_000_000
_MEASURES = ("distance", "distance_tolerance", "residual", "residual_tolerance", "radius")


def check(
    key: Key, logprobs: Any, token_ids: Any = None, *, temperature: float = 1.0, run_in: str = "auto"
) -> pd.DataFrame:
    """A row per output: its `distance` and `residual`, their tolerances, and whether it is `accepted`.

    `logprobs` (or logits) is an array or a tensor. `token_ids` names its columns if they are not the whole vocabulary.
    """
    if run_in not in (formats := ("auto", *RUN_FORMATS)):
        raise CutawayError(f"run_in cannot be {run_in!r}. {suggest(run_in, formats)}")
    if not 0 < temperature < math.inf:
        raise CutawayError(f"temperature cannot be {temperature}: it must be above 0.")
    if isinstance(logprobs, torch.Tensor):
        logprobs = logprobs.detach().float().cpu()
    ids = None if token_ids is None else torch.as_tensor(token_ids).cpu().numpy()
    table = check_outputs(key, from_array(np.asarray(logprobs), "the array", ids), temperature, run_in)
    if table["distance"].isna().all():
        raise too_few("the array", int(table["values"].max()), {key.facts.model: key.fewest_values})
    return table


def check_outputs(
    key: Key, outputs: Outputs, temperature: float = 1.0, run_in: str = "auto", progress: Progress = SILENT
) -> pd.DataFrame:
    """An output with too few values for this key has NaN for its measures."""
    count, done = len(outputs), 0
    columns: dict[str, np.ndarray] = {name: np.full(count, np.nan) for name in _MEASURES}
    columns |= {name: np.zeros(count, bool) for name in ("in_plane", "accepted", "fits_16_bits")}
    columns |= {name: np.full(count, "", object) for name in ("stored_as", "run_in")}
    columns |= {name: np.zeros(count, int) for name in ("values", "freedom")}
    # A key keeps its last factoring, which is often the whole vocabulary's, so like blocks follow each other.
    shared = [(block, *shared_tokens(key, block)) for block in outputs.blocks]
    for block, places, ids in sorted(shared, key=lambda each: -len(each[2])):
        columns["values"][block.rows] = len(ids)
        if len(ids) < key.fewest_values:
            continue
        plane = key.plane(ids)
        for rows, values in _chunks(block, places):
            progress.stage(f"Checking against {key.facts.model}", done, count)
            fit = plane.fit(_in_float64(values, plane, temperature))
            for name, column in _judge(key, plane, fit, precision_of(values, temperature), run_in).items():
                columns[name][rows] = column
            done += len(rows)
    return pd.DataFrame(columns)


def states_of(key: Key, block: Block) -> torch.Tensor:
    """The state u whose output comes nearest to each row, over the tokens that both know."""
    places, ids = shared_tokens(key, block)
    plane = key.plane(ids)
    return torch.cat([plane.fit(_in_float64(values, plane)).state for _, values in _chunks(block, places)])


def shared_tokens(key: Key, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The block's columns that this key knows, and their ids in it."""
    if block.names is None:
        ids = np.arange(block.values.shape[1]) if block.ids is None else block.ids
        places = np.flatnonzero(ids < key.vocabulary)
        return places, ids[places]
    if block.names == key.texts:
        return np.arange(key.vocabulary), np.arange(key.vocabulary)
    clear = unambiguous(block.names)
    ids = key.find(list(clear))
    return np.array(list(clear.values()), int)[ids >= 0], ids[ids >= 0].astype(int)


def too_few(name: str, most: int, needs: dict[str, int]) -> CutawayError:
    each = "; ".join(f"{model} needs {fewest:,}" for model, fewest in needs.items())
    return CutawayError(
        f"An output in {name} has at most {most:,} usable values, too few to decide: {each} (the model's width plus "
        f"2). Ask for the top {max(needs.values()) + 30:,} logprobs or more, with a row per output. "
        "A hosted API's top 20 carries no signature."
    )


def _chunks(block: Block, places: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    size = max(1, _CHUNK_VALUES // len(places))
    for start in range(0, len(block.rows), size):
        values = block.values[start : start + size]
        yield block.rows[start : start + size], values if len(places) == values.shape[1] else values.take(places, 1)


def _in_float64(values: np.ndarray, plane: Plane, temperature: float = 1.0) -> torch.Tensor:
    return torch.from_numpy(np.multiply(values, temperature, dtype=np.float64, order="C")).to(plane.A.device)


def _judge(key: Key, plane: Plane, fit: Fit, precision: Precision, run_in: str) -> dict[str, Any]:
    # A key that these tokens do not pin down gives NaN, which is a miss and not a gap.
    radius, residual = (t.nan_to_num(math.inf, math.inf).cpu().numpy() for t in (fit.radius, fit.residual))
    slope, stretch = (t.nan_to_num(0).cpu().numpy() for t in (fit.slope, fit.stretch))
    distance = np.abs(1 - radius)

    # From here on, a row for each format that the model may have run in.
    margins = _RUN_MARGINS[:, None]
    sigma = stretch * np.hypot(margins * np.array(key.facts.noise)[:, None], _STORAGE_MARGIN * precision.noise)
    residual_tolerance = sigma * (1 + _DEVIATIONS / math.sqrt(2 * plane.freedom))
    distance_tolerance = (
        margins * np.array(key.facts.wobble)[:, None]
        + _DEVIATIONS * sigma * (slope + sigma * plane.swell)
        + stretch * slope * precision.shared_error
        + _SAG_MARGIN * key.facts.sag * (radius < 1)  # epsilon only ever pulls an output inwards
    )
    in_plane = residual <= residual_tolerance
    accepted = in_plane & (distance <= distance_tolerance) & np.isfinite(distance_tolerance)

    rows = np.arange(len(radius))
    if run_in == "auto":
        # A format that is only possible is allowed for where it is needed, and where the key stays sharp under it.
        is_sharp = distance_tolerance[precision.may_have_run_in, rows] <= LOOSE_DISTANCE
        formats = np.where(is_sharp & ~in_plane[precision.run_in, rows], precision.may_have_run_in, precision.run_in)
    else:
        formats = np.full(len(rows), RUN_FORMATS.index(run_in))
    chosen = formats, rows
    return {
        "distance": distance,
        "distance_tolerance": distance_tolerance[chosen],
        "residual": residual,
        "residual_tolerance": residual_tolerance[chosen],
        "radius": radius,
        "in_plane": in_plane[chosen],
        "accepted": accepted[chosen],
        "fits_16_bits": accepted[1:].any(0),
        "stored_as": precision.stored_as,
        "run_in": np.array(RUN_FORMATS, object)[formats],
        "freedom": plane.freedom,
    }
