"""Names the model behind each output among several candidates, and the temperature that the outputs share."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import newton

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.methods.ellipse.checking import (
    FEW_SPARE_VALUES,
    LOOSE_DISTANCE,
    check_outputs,
    checked_input,
    require_enough,
)
from cutaway.engine.methods.ellipse.key import Key, key_of
from cutaway.engine.methods.ellipse.outputs import Outputs
from cutaway.engine.progress import SILENT, Progress

_SAMPLED_OUTPUTS = 8
_AGREEING_OUTPUTS, _AGREEING_SHARE = 3, 0.8
_ROUND_BY_LUCK = 1e-4  # within this tolerance, about 1 forgery in 50 has a temperature of two decimals
_CAPPED_ROUNDS = 8
_NONE = "none"
_BLIND_RESIDUAL = 0.2  # nats. Distinct models can lie this near to each other's planes.
_UNCERTAIN = ("loose match", "too coarse", "overlap", "too few values")
_SHOWN = ["distance", "residual", "distance_tolerance", "residual_tolerance", "values", "stored_as", "run_in"]
_SHOWN += ["output_layer", "temperature"]
_ADVICE = {
    "loose match": "so coarse or so few values that the ellipse is blurred. A close relative of the model named "
    "could pass too. Finer or more values would settle it.",
    "too coarse": "a candidate passes (see `fits`), but rounding blurs its key so much that other models would "
    "too, so none is named. It takes outputs computed and saved in a finer format.",
    "overlap": "the keys of several candidates overlap at this precision (see `fits`). One is named only if its "
    "residual is clearly the least. A fine-tune that leaves the last norm and the unembedding alone, as most LoRA "
    "does, keeps its parent's key.",
    "off the ellipse": "in a candidate's plane but off its ellipse, at any one temperature that they share. That is "
    "a relative with the same unembedding, a forgery, several temperatures in one file, or too few outputs to "
    "estimate one from, which takes three. `fitted_temperature` in the checks gives each output's own.",
    "too few values": "too few values to decide for at least one candidate. Each needs its width plus 2, and about "
    "30 more if the values are rounded.",
}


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
    at a time, since their float64 factors take hundreds of megabytes, and `on_key` sees each. `temperature` is only
    tried first: the verdicts give the one that fits, and the type of the `output_layer`. See also `check`.
    """
    if not isinstance(candidates, Mapping) or not candidates or _NONE in candidates:
        raise CutawayError('Give the candidates as {"base": key, "tuned": model}: at least one, and not named "none".')
    outputs = checked_input(logprobs, token_ids, temperature, run_in)
    checks, needs, sizes = {}, {}, {}
    for name, candidate in candidates.items():
        key = key_of(candidate, device, dtype, progress)
        if on_key:
            on_key(name, key)
        checks[name] = _check_at_best_temperature(key, outputs, temperature, run_in, progress)
        needs[name] = key.fewest_values
        sizes[name] = (sum(map(bool, key.pieces)), key.vocabulary)  # outputs may be cut to the tokenizer's size
    require_enough(outputs, list(checks.values()), needs)

    verdicts, width = _decide(checks), outputs.vocabulary
    notes = [*outputs.notes, *_warnings(verdicts, checks)]
    if width and not any(least <= width <= most for least, most in sizes.values()):
        verdicts["status"] = verdicts["status"].replace("no fit", "other vocabulary")
        notes.append(
            f"{outputs.name} has {width:,} values per output, and no candidate has a vocabulary of that size ("
            + "; ".join(f"{name}: {most:,}" for name, (_, most) in sizes.items())
            + "). Its columns were taken as token ids from 0. If they are some other part of a vocabulary, "
            "`none` means nothing: save their ids beside them as `token_ids`."
        )
    return Identification(verdicts, checks, notes)


def _check_at_best_temperature(
    key: Key, outputs: Outputs, stated: float, run_in: str, progress: Progress
) -> pd.DataFrame:
    """Some temperature puts any point of the plane on the ellipse, so an estimate counts only if outputs share it."""

    def is_shared(table: pd.DataFrame) -> bool:
        return table["accepted"].sum() >= max(1, _AGREEING_SHARE * table["in_plane"].sum())

    table = check_outputs(key, outputs, stated, run_in, progress)
    nearest = table["residual"].dropna().nsmallest(_SAMPLED_OUTPUTS)
    if is_shared(table) or nearest.empty:
        return table
    rows = nearest.index[nearest <= 10 * nearest.min()].to_numpy()  # the file may hold other models' outputs too
    sample, estimate = outputs.only(rows), float(table["fitted_temperature"][rows].median())
    if key.facts.cap and 0 < estimate < math.inf and estimate != stated:
        estimate = _under_a_cap(key, sample, stated, estimate, run_in)
    # vLLM and llama.cpp give logprobs from before the temperature, so 1 is always likely.
    for temperature in dict.fromkeys((1.0, round(estimate, 2), estimate)):
        if temperature == stated or not 0.01 <= temperature <= 100:
            continue
        if not check_outputs(key, sample, temperature, run_in)["accepted"].any():
            continue
        tried = check_outputs(key, outputs, temperature, run_in, progress)
        passed = tried[tried["accepted"]]
        is_round = temperature == round(temperature, 2) and passed["distance_tolerance"].max() < _ROUND_BY_LUCK
        is_no_luck = temperature == 1 or is_round or passed["state_digest"].nunique() >= _AGREEING_OUTPUTS
        if is_no_luck and is_shared(tried) and len(passed) > table["accepted"].sum():
            return tried
    return table


def _under_a_cap(key: Key, sample: Outputs, stated: float, first: float, run_in: str) -> float:
    """A soft cap bends the radius, so the secant method finds the temperature that gives itself as the estimate."""

    def excess(log_temperature: float) -> float:
        temperature = math.exp(np.clip(log_temperature, -5, 5))
        return np.log(check_outputs(key, sample, temperature, run_in)["fitted_temperature"].median() / temperature)

    with warnings.catch_warnings(action="ignore"):  # it does not converge on a stranger's outputs
        root = newton(excess, math.log(stated), x1=math.log(stated * first) / 2, maxiter=_CAPPED_ROUNDS, disp=False)
    return math.exp(np.clip(root, -5, 5))


def _decide(checks: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """`model` is the candidate that passes both checks, or "none". The measures are those of the `nearest`."""
    names = np.array(list(checks), object)

    def stacked(column: str) -> np.ndarray:
        return np.stack([table[column].to_numpy() for table in checks.values()])

    residual, freedom, tolerance = stacked("residual"), stacked("freedom"), stacked("distance_tolerance")
    loose = tolerance > LOOSE_DISTANCE
    # With the ellipse blurred and few values to spare, a stranger could pass by luck.
    undecided = np.isnan(residual) | (stacked("accepted") & loose & (freedom < FEW_SPARE_VALUES))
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
