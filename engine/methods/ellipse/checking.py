"""Checks outputs against a key, within the tolerance that their precision earns, and names the model among several."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError, counted, listing, suggest
from cutaway.engine.methods.ellipse.geometry import Fit, Plane, radius_of
from cutaway.engine.methods.ellipse.key import Key, key_of, unambiguous
from cutaway.engine.methods.ellipse.outputs import RUN_FORMATS, Block, Outputs, Precision, precision_of
from cutaway.engine.methods.ellipse.responses import read_responses
from cutaway.engine.progress import SILENT, Progress

LOOSE_DISTANCE = 0.05  # close relatives lie about this far from each other's ellipses
# Margins over the worst calibration output. float32's error depends on the kernel; a 16-bit one on little else.
_RUN_MARGINS = np.array([10.0, 2.0, 2.0])
_SAG_MARGIN = 10.0
_STORAGE_MARGIN = 1.5
_DEVIATIONS = 4.0
_CHUNK_VALUES = 12_000_000
_MEASURES = ("distance", "distance_tolerance", "residual", "residual_tolerance", "radius")
_NONE = "none"
_BLIND_RESIDUAL = 0.2  # nats. Distinct models can lie this near to each other's planes.
_FEW_SPARE_VALUES = 16
_UNCERTAIN = ("loose match", "too coarse", "overlap", "too few values")
_SHOWN = ["distance", "residual", "distance_tolerance", "residual_tolerance", "values", "stored_as", "run_in"]
_ADVICE = {
    "loose match": "so coarse or so few values that the ellipse is blurred. A close relative of the model named "
    "could pass too. Finer or more values would settle it.",
    "too coarse": "a candidate passes (see `fits`), but rounding blurs its key so much that other models would "
    "too, so none is named. It takes outputs computed and saved in a finer format.",
    "overlap": "the keys of several candidates overlap at this precision (see `fits`). One is named only if its "
    "residual is clearly the least. A fine-tune that leaves the last norm and the unembedding alone, as most LoRA "
    "does, keeps its parent's key.",
    "off the ellipse": "in a candidate's plane but off its ellipse. That is a temperature other than the one stated "
    "(vLLM gives logprobs from before its temperature, so state 1), logarithms that are not natural, a relative "
    "with the same unembedding, or a forgery.",
    "too few values": "too few values to decide for at least one candidate. Each needs its width plus 2, and about "
    "30 more if the values are rounded.",
}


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
    `run_in` is the number format that the model computed in; "auto" reads it from the values.
    """
    outputs = _checked_input(logprobs, token_ids, temperature, run_in)
    table = _check_outputs(key, outputs, temperature, run_in, progress)
    _require_enough(outputs, [table], {key.facts.model: key.fewest_values})
    return table


@dataclass(frozen=True)
class Identification:
    """Which candidate produced each output."""

    verdicts: pd.DataFrame  # a row per output: the `model`, or "none", and a `status` that says how far to trust it
    checks: dict[str, pd.DataFrame]  # each candidate's table, as from `check`
    warnings: list[str]

    @property
    def uncertain(self) -> pd.Series:
        """The outputs whose precision or number of values leaves the verdict open."""
        return self.verdicts["status"].isin(_UNCERTAIN)

    def without(self, candidate: str) -> pd.DataFrame:
        """The verdicts had this candidate been left out."""
        if candidate not in self.checks or len(self.checks) < 2:
            raise CutawayError(f"Leave out one of two candidates or more. These are: {listing(self.checks)}.")
        return _decide({name: table for name, table in self.checks.items() if name != candidate})


def identify(
    candidates: Mapping[str, Any],
    logprobs: Any,
    token_ids: Any = None,
    *,
    temperature: float = 1.0,
    run_in: str = "auto",
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress = SILENT,
    on_key: Callable[[str, Key], object] | None = None,
) -> Identification:
    """Tell which of the candidates produced each output, or that none did.

    A match shows that the candidate's last norm and output layer were used. Its other layers may have been changed.
    `candidates` maps a name to a key, or to anything that `key_of` takes with `device` and `dtype`. Keys are read one
    at a time, since their float64 factors take hundreds of megabytes, and `on_key` sees each. See also `check`.
    """
    if not isinstance(candidates, Mapping) or not candidates or _NONE in candidates:
        raise CutawayError('Give the candidates as {"base": key, "tuned": model}: at least one, and not named "none".')
    outputs = _checked_input(logprobs, token_ids, temperature, run_in)
    checks, needs, sizes = {}, {}, {}
    for name, candidate in candidates.items():
        key = key_of(candidate, device, dtype, progress)
        if on_key:
            on_key(name, key)
        checks[name], needs[name] = _check_outputs(key, outputs, temperature, run_in, progress), key.fewest_values
        sizes[name] = (sum(map(bool, key.pieces)), key.vocabulary)  # outputs may be cut to the tokenizer's size
    _require_enough(outputs, list(checks.values()), needs)

    verdicts, width = _decide(checks), outputs.vocabulary
    warnings = [*outputs.notes, *_warnings(verdicts, checks)]
    if width and not any(least <= width <= most for least, most in sizes.values()):
        verdicts["status"] = verdicts["status"].replace("no fit", "other vocabulary")
        warnings.append(
            f"{outputs.name} has {width:,} values per output, and no candidate has a vocabulary of that size ("
            + "; ".join(f"{name}: {most:,}" for name, (_, most) in sizes.items())
            + "). Its columns were taken as token ids from 0. If they are some other part of a vocabulary, "
            "`none` means nothing: save their ids beside them as `token_ids`."
        )
    return Identification(verdicts, checks, warnings)


def nearest_states(key: Key, block: Block) -> torch.Tensor:
    """The state u whose output comes nearest to each row, over the tokens that both know."""
    places, ids = _shared_tokens(key, block)
    plane = key.plane(ids)
    return torch.cat([plane.fit(_in_float64(values, plane)).state for _, values in _chunks(block, places)])


def _checked_input(logprobs: Any, token_ids: Any, temperature: float, run_in: str) -> Outputs:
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


def _check_outputs(key: Key, outputs: Outputs, temperature: float, run_in: str, progress: Progress) -> pd.DataFrame:
    """An output with too few values for this key has NaN for its measures."""
    count, done = len(outputs), 0
    columns: dict[str, np.ndarray] = {name: np.full(count, np.nan) for name in _MEASURES}
    columns |= {name: np.zeros(count, bool) for name in ("in_plane", "accepted", "fits_16_bits")}
    columns |= {name: np.full(count, "", object) for name in ("stored_as", "run_in")}
    columns |= {name: np.zeros(count, int) for name in ("values", "freedom")}
    # A key keeps its last factoring, which is often the whole vocabulary's, so like blocks follow each other.
    shared = [(block, *_shared_tokens(key, block)) for block in outputs.blocks]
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


def _shared_tokens(key: Key, block: Block) -> tuple[np.ndarray, np.ndarray]:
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


def _require_enough(outputs: Outputs, tables: list[pd.DataFrame], needs: dict[str, int]) -> None:
    if all(table["distance"].isna().all() for table in tables):
        most = max(int(table["values"].max()) for table in tables)
        each = "; ".join(f"{model} needs {fewest:,}" for model, fewest in needs.items())
        raise CutawayError(
            f"An output in {outputs.name} has at most {most:,} usable values, too few to decide: {each} (the model's "
            f"width plus 2). Ask for the top {max(needs.values()) + 30:,} logprobs or more, with a row per output. "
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
    radius, residual = (t.nan_to_num(math.inf, math.inf).cpu().numpy() for t in (radius_of(fit.state), fit.residual))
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


def _decide(checks: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """`model` is the candidate that passes both checks, or "none". The measures are those of the `nearest`."""
    names = np.array(list(checks), object)

    def stacked(column: str) -> np.ndarray:
        return np.stack([table[column].to_numpy() for table in checks.values()])

    residual, freedom, tolerance = stacked("residual"), stacked("freedom"), stacked("distance_tolerance")
    loose = tolerance > LOOSE_DISTANCE
    # With the ellipse blurred and few values to spare, a stranger could pass by luck.
    undecided = np.isnan(residual) | (stacked("accepted") & loose & (freedom < _FEW_SPARE_VALUES))
    accepted = stacked("accepted") & ~undecided
    in_plane = stacked("in_plane") & ~undecided
    # With the plane blurred too, a key passes strangers as a rule. It names no one, and yields to a sharper key.
    sharp = accepted & ~(loose & (stacked("residual_tolerance") > _BLIND_RESIDUAL))
    accepted = np.where(sharp.any(0), sharp, accepted)
    order = np.lexsort((stacked("distance"), residual.astype(np.float32), ~in_plane, ~accepted), axis=0)
    rows = np.arange(residual.shape[1])
    best, second = (order[0], rows), (order[min(1, len(names) - 1)], rows)

    passing = accepted.sum(0)
    is_clear = residual[second] > residual[best] * (1.1 + 4 / np.sqrt(np.maximum(freedom[best], 1)))
    statuses = {
        "overlap": passing > 1,
        "too coarse": (passing == 1) & ~sharp[best],
        "loose match": (passing == 1) & loose[best],
        "match": passing == 1,
        "too few values": undecided.any(0),
        "off the ellipse": (in_plane & ~loose).any(0),
    }
    shown = {column: stacked(column)[best] for column in _SHOWN}
    return pd.DataFrame(
        {
            "model": np.where(sharp[best] & ((passing == 1) | is_clear), names[order[0]], _NONE),
            "status": np.select(list(statuses.values()), list(statuses), "no fit"),
            "nearest": names[order[0]],
            **shown,
            "fits": [", ".join(names[column]) for column in accepted.T],
        }
    )


def _warnings(verdicts: pd.DataFrame, checks: Mapping[str, pd.DataFrame]) -> list[str]:
    counts = verdicts["status"].value_counts()
    found = [f"{counted(counts[status], 'output')}: {advice}" for status, advice in _ADVICE.items() if status in counts]
    unnamed = (verdicts["fits"] == "") & (verdicts["stored_as"] != "float32")
    if near := [name for name, table in checks.items() if (table["fits_16_bits"] & ~table["accepted"] & unnamed).any()]:
        found.append(
            f"Some unnamed outputs would fit {listing(near)} if the model ran in 16 bits, which rounded values "
            "do not show. If it did, set run_in."
        )
    return found
