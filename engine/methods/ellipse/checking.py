"""Checks outputs against a key, within the tolerance that their precision and the output layer's type earn."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.methods.ellipse.geometry import Fit, Plane, radius_of
from cutaway.engine.methods.ellipse.key import Key, unambiguous
from cutaway.engine.methods.ellipse.outputs import RUN_FORMATS, Block, Outputs, Precision, precision_of
from cutaway.engine.methods.ellipse.quantisation import LAYER_TYPES, ORIGINAL
from cutaway.engine.methods.ellipse.responses import read_responses
from cutaway.engine.progress import SILENT, Progress

FEW_SPARE_VALUES = 16
LOOSE_DISTANCE = 0.05  # close relatives lie about this far from each other's ellipses
# Margins over the worst calibration output. float32's error depends on the kernel; a 16-bit one on little else.
_RUN_MARGINS = np.array([10.0, 2.0, 2.0])
_SAG_MARGIN = 10.0
_STORAGE_MARGIN = 1.5
_DEVIATIONS = 4.0
_CHUNK_VALUES = 12_000_000
_MEASURES = ("distance", "distance_tolerance", "residual", "residual_tolerance", "radius", "fitted_temperature")
# Programs differ in how they round a tie. So a type also fits if it leaves at most this share of the residual.
_LEFT_BY_TIES = 0.35
_MOST_OVER_EXPECTED = 5.0  # a type is not tried on a residual this many times what its rounding would cause


def check(
    key: Key,
    logprobs: Any,
    token_ids: Any = None,
    *,
    temperature: float = 1.0,
    run_in: str = "auto",
    progress: Progress = SILENT,
) -> pd.DataFrame:
    """A row per output: its `distance` and `residual`, their tolerances, and whether it is `accepted`.

    `logprobs` (or logits) is an array, a tensor, a server's response or `Outputs`. `token_ids` names its columns if
    they are not the whole vocabulary. A pass vouches for the last norm and the output layer, and for no other layer.
    `run_in` is the number format that the model computed in; "auto" reads it from the values. `output_layer` is the
    type that fits, such as "Q8_0". `temperature` is taken as given, where `identify` estimates it.
    """
    outputs = checked_input(logprobs, token_ids, temperature, run_in)
    table = check_outputs(key, outputs, temperature, run_in, progress)
    require_enough(outputs, [table], {key.facts.model: key.fewest_values})
    return table


def nearest_states(key: Key, block: Block) -> torch.Tensor:
    """The state u whose output comes nearest to each row, over the tokens that both know."""
    places, ids = _shared_tokens(key, block)
    plane = key.plane(ids)
    return torch.cat([plane.fit(_in_float64(values, plane)).state for _, values in _chunks(block, places)])


def checked_input(logprobs: Any, token_ids: Any, temperature: float, run_in: str) -> Outputs:
    if run_in not in (formats := ("auto", *RUN_FORMATS)):
        raise CutawayError(f"run_in cannot be {run_in!r}. {suggest(run_in, formats)}")
    if not 0 < temperature < math.inf:
        raise CutawayError(f"temperature cannot be {temperature}: it must be above 0.")
    if isinstance(logprobs, Outputs):
        return logprobs
    first = logprobs[0] if isinstance(logprobs, list) and logprobs else logprobs
    if isinstance(first, dict) or hasattr(first, "model_dump"):
        if outputs := read_responses(logprobs):
            return outputs
        raise CutawayError("The response holds no logprobs. Ask the server for logprobs and top_logprobs.")
    values = np.asarray(logprobs.detach().float().cpu() if isinstance(logprobs, torch.Tensor) else logprobs)
    if values.dtype.kind not in "fiu":
        raise CutawayError(f"The logprobs are a {type(logprobs).__name__} of no numbers. Pass an array or a tensor.")
    ids = None if token_ids is None else torch.as_tensor(token_ids).cpu().numpy()
    if ids is not None and not (ids.shape == values.shape[-1:] or (ids.ndim > 1 and ids.size == values.size)):
        raise CutawayError(f"The logprobs have shape {values.shape} and the token ids {ids.shape}. Make them agree.")
    return Outputs.from_array(values, "the array", ids)


def check_outputs(
    key: Key, outputs: Outputs, temperature: float, run_in: str, progress: Progress = SILENT
) -> pd.DataFrame:
    """An output with too few values for this key has NaN for its measures."""
    count, done = len(outputs), 0
    columns: dict[str, np.ndarray] = {name: np.full(count, np.nan) for name in _MEASURES}
    columns |= {name: np.zeros(count, bool) for name in ("in_plane", "accepted", "fits_16_bits")}
    columns |= {name: np.full(count, "", object) for name in ("stored_as", "run_in", "output_layer")}
    columns |= {name: np.zeros(count, int) for name in ("values", "freedom", "state_digest")}
    # A key keeps its last factoring, which is often the whole vocabulary's, so like blocks follow each other.
    shared = [(block, *_shared_tokens(key, block)) for block in outputs.blocks]
    for block, places, ids in sorted(shared, key=lambda each: -len(each[2])):
        columns["values"][block.rows] = len(ids)
        if len(ids) < key.fewest_values:
            continue
        for rows, values in _chunks(block, places):
            progress.stage(f"Checking against {key.facts.model}", done, count)
            for name, column in _check_each_type(key, ids, values, temperature, run_in).items():
                columns[name][rows] = column
            done += len(rows)
    return pd.DataFrame(columns).assign(temperature=temperature)


def _check_each_type(
    key: Key, ids: np.ndarray, values: np.ndarray, temperature: float, run_in: str
) -> dict[str, np.ndarray]:
    """Against the original output layer, and what fails there against each type that it may have been stored in."""

    def measured(rows: Any, layer: str, original_residual: Any = 0.0) -> tuple[dict[str, np.ndarray], Fit]:
        plane = key.plane(ids, layer)
        fit = plane.fit(_in_float64(values[rows], plane, temperature))
        precision = precision_of(values[rows], temperature)
        columns = _judge(key, plane, fit, precision, run_in, layer, original_residual)
        # Epsilon leaves true outputs a little inside.
        scales = plane.scales_onto(fit.state, 1 - key.facts.sag, key.facts.norm == "LayerNorm")
        columns["fitted_temperature"] = temperature * scales.cpu().numpy()
        # Near copies of an output share this, and so count once.
        digest = 10 * (fit.state[:, ::2].sum(1) - fit.state[:, 1::2].sum(1))
        return columns | {"state_digest": digest.nan_to_num(0).round().long().cpu().numpy()}, fit

    found, fit = measured(slice(None), ORIGINAL)
    if found["accepted"].all():
        return found
    residual, hidden = found["residual"].copy(), fit.state * key.gain + key.bias
    lengths = hidden.norm(dim=1).cpu().numpy()
    for layer, error in key.rounding_errors.items():
        kind = LAYER_TYPES[layer]
        rows = np.flatnonzero(~found["in_plane"] & (residual < _MOST_OVER_EXPECTED * error * lengths))
        if len(rows) and len(ids) > 4 * (few := key.width + 4 * FEW_SPARE_VALUES):  # a few tokens rule most types out
            some = np.linspace(0, len(ids) - 1, few).astype(int)
            plane = key.plane(ids[some], layer, keep=False)
            left = plane.fit(_in_float64(values[np.ix_(rows, some)], plane, temperature)).residual.cpu().numpy()
            rows = rows[left < 0.8 * residual[rows]]
        if kind.dtype:  # most weights have 16 bits already, and then only the state shows the type
            rows = np.union1d(rows, np.flatnonzero(~found["accepted"] & kind.state_steps(hidden).any(1).cpu().numpy()))
        if len(rows):
            tried = measured(rows, layer, residual[rows])[0]
            is_better = tried["accepted"] | (tried["in_plane"] & ~found["in_plane"][rows])
            for name, column in tried.items():
                found[name][rows[is_better]] = column[is_better]
    return found


def _shared_tokens(key: Key, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The block's columns that this key knows, and their ids in it."""
    if block.names is None:
        ids = np.arange(block.values.shape[1]) if block.ids is None else block.ids
        places = np.flatnonzero(ids < key.vocabulary)
        return places, ids[places]
    if block.names == key.texts:
        return np.arange(key.vocabulary), np.arange(key.vocabulary)
    clear = unambiguous(block.names)
    ids = key.spellings.find(list(clear))
    return np.array(list(clear.values()), int)[ids >= 0], ids[ids >= 0].astype(int)


def require_enough(outputs: Outputs, tables: list[pd.DataFrame], needs: dict[str, int]) -> None:
    if all(table["distance"].isna().all() for table in tables):
        most = max(int(table["values"].max()) for table in tables)
        each = "; ".join(f"{model} needs {fewest:,}" for model, fewest in needs.items())
        raise CutawayError(
            f"An output in {outputs.name} has at most {most:,} usable values, too few to decide: {each} (the model's "
            f"width plus 2). Ask for the top {max(needs.values()) + 30:,} logprobs or more, with a row per output. "
            "A hosted API's top 20 carries no signature: check those replies with ellipse.replay."
        )


def _chunks(block: Block, places: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    size = max(1, _CHUNK_VALUES // len(places))
    for start in range(0, len(block.rows), size):
        values = block.values[start : start + size]
        yield block.rows[start : start + size], values if len(places) == values.shape[1] else values.take(places, 1)


def _in_float64(values: np.ndarray, plane: Plane, temperature: float = 1.0) -> torch.Tensor:
    return torch.from_numpy(np.multiply(values, temperature, dtype=np.float64, order="C")).to(plane.A.device)


def _judge(
    key: Key, plane: Plane, fit: Fit, precision: Precision, run_in: str, layer: str, original_residual: Any
) -> dict[str, np.ndarray]:
    # A key that these tokens do not pin down gives NaN, which is a miss and not a gap.
    radius, residual = (t.nan_to_num(math.inf, math.inf).cpu().numpy() for t in (radius_of(fit.state), fit.residual))
    slope, stretch = (t.nan_to_num(0).cpu().numpy() for t in (fit.slope, fit.stretch))
    distance = np.abs(1 - radius)

    # From here on, a row for each format that the model may have run in.
    margins = _RUN_MARGINS[:, None]
    sigma = stretch * np.hypot(margins * np.array(key.facts.noise)[:, None], _STORAGE_MARGIN * precision.noise)
    if layer != ORIGINAL and plane.freedom >= FEW_SPARE_VALUES:
        sigma = np.maximum(sigma, np.where(residual < _LEFT_BY_TIES * original_residual, residual, 0))
    residual_tolerance = sigma * (1 + _DEVIATIONS / math.sqrt(2 * plane.freedom))
    distance_tolerance = (
        margins * np.array(key.facts.wobble)[:, None]
        + _DEVIATIONS * sigma * (slope + sigma * plane.swell)
        + stretch * slope * precision.shared_error
        + _SAG_MARGIN * key.facts.sag * (radius < 1)  # epsilon only ever pulls an output inwards
        + (0 if layer == ORIGINAL else _state_rounding(key, fit.state, layer))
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
        "output_layer": np.full(len(rows), layer, object),
        "freedom": np.full(len(rows), plane.freedom),
    }


def _state_rounding(key: Key, state: torch.Tensor, layer: str) -> np.ndarray:
    """How far the radius can move when the hidden state is rounded for a layer of this type."""
    kind = LAYER_TYPES[layer]
    variances = (kind.state_steps(state * key.gain + key.bias) / key.gain).square() / 12
    u = state / radius_of(state)[:, None]
    spread, swell = (u.square() * variances).sum(1).sqrt() / key.width, variances.mean(1) / 2
    block_scales = 2.0**-11 * bool(kind.block)  # which are kept in float16
    return (_DEVIATIONS * spread + 2 * swell + block_scales).nan_to_num(0).cpu().numpy()
