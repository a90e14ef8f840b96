"""Logprob vectors, and how coarse they are. That is read from the values: a file's type says little of its history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cutaway.engine.errors import CutawayError

MASKED = -9999.0  # JSON has no -inf, so servers send this. Masks in code use it or anything lower.
RUN_FORMATS = ("float32", "float16", "bfloat16")
_EPSILON = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_SAMPLE = 128
_ON_GRID_SHARE = 0.3


@dataclass(frozen=True)
class Block:
    """Finite values, a row per output. Columns are the tokens `ids`, or `names` where only their text is known."""

    rows: np.ndarray  # where these outputs stand among all
    values: np.ndarray
    ids: np.ndarray | None = None
    names: Sequence[str] | None = None

    @classmethod
    def checked(
        cls,
        rows: np.ndarray,
        values: np.ndarray,
        name: str,
        ids: np.ndarray | None = None,
        names: Sequence[str] | None = None,
    ) -> Iterator["Block"]:
        """Blocks of these values without their masked tokens. It refuses what is not logprobs or logits."""
        lowest, highest = values.min(1).astype(float), values.max(1).astype(float)
        if (broken := ~(highest < 1e15)).any():
            raise CutawayError(
                f"Output {rows[broken][0] + 1:,} of {name} holds NaN, +inf or an empty cell. "
                "Remove that output, or write -inf for a token that has no value."
            )
        unit = np.flatnonzero((lowest >= 0) & (highest <= 1) & (highest > 0))
        if shares := [n for n in unit if values[n].sum(dtype=float) < 1.1]:
            raise CutawayError(
                f"Output {rows[shares[0]] + 1:,} of {name} holds probabilities: its values lie between 0 and 1. "
                "Take their natural logarithm, or better, save log_softmax of the logits."
            )
        if ids is not None and (ids.dtype.kind not in "iu" or ids.min() < 0 or len(np.unique(ids)) < len(ids)):
            raise CutawayError(
                f"The token ids of output {rows[0] + 1:,} of {name} must be whole numbers from 0, each given once."
            )
        if lowest.min() > MASKED:
            yield cls(rows, values, ids, names)
            return
        alike: dict[bytes, list[int]] = {}
        for n, row in enumerate(values):
            alike.setdefault(np.packbits(row > MASKED).tobytes(), []).append(n)
        for members in alike.values():
            kept = np.flatnonzero(values[members[0]] > MASKED)
            own_names = None if names is None else [names[place] for place in kept.tolist()]
            yield cls(
                rows[members], values[np.ix_(np.array(members), kept)], None if ids is None else ids[kept], own_names
            )

    def as_saved(self, form: str, top: int | None) -> Iterator["Block"]:
        """What a file would keep: values in a `form` such as "float16" or "2 decimals", and only the `top` tokens."""
        values = round_to(self.values, form)
        if top is not None and top < values.shape[1]:
            unlikely = np.argpartition(-self.values, top, axis=1)[:, top:]
            np.put_along_axis(values, unlikely, -np.inf, axis=1)
        return self.checked(self.rows, values, "the models' outputs", self.ids, self.names)


@dataclass
class Outputs:
    """Outputs that need not list the same tokens, as in a server's top-k responses. Messages call them `name`."""

    name: str
    blocks: list[Block]
    columns: dict[str, list[str]] = field(default_factory=dict)  # to carry into the verdicts: id, token, source
    notes: list[str] = field(default_factory=list)
    vocabulary: int | None = None  # the width of an array that came with no tokens

    @classmethod
    def from_array(cls, values: np.ndarray, name: str, ids: np.ndarray | None = None) -> "Outputs":
        """A row per output, and a column per token id. `ids` names the columns of all rows, or of each."""
        values = np.atleast_2d(values)
        if not values.size:
            raise CutawayError(f"{name} holds no values. Check that it is the right file.")
        values = values.reshape(-1, values.shape[-1])
        if ids is None or ids.ndim == 1:
            blocks = list(
                Block.checked(np.arange(len(values)), values, name, np.arange(values.shape[1]) if ids is None else ids)
            )
        else:
            each = enumerate(zip(values, ids.reshape(values.shape), strict=True))
            blocks = [block for n, (row, own) in each for block in Block.checked(np.array([n]), row[None], name, own)]
        if (
            ids is None
            and values.shape[1] > 64
            and all((row[1:] <= row[:-1]).all() and row[0] > row[-1] for row in values)
        ):
            raise CutawayError(
                f"Each row of {name} is sorted, so its columns cannot be token ids. For top-k values, "
                "save a safetensors or .npz file with the arrays `logprobs` and `token_ids`."
            )
        return cls(name, blocks, vocabulary=values.shape[1] if ids is None else None)

    def only(self, rows: np.ndarray) -> "Outputs":
        """These outputs, numbered from 0 in their old order."""
        rows, masks = np.sort(rows), [np.isin(block.rows, rows) for block in self.blocks]
        kept = [(block, mask) for block, mask in zip(self.blocks, masks, strict=True) if mask.any()]
        return Outputs(self.name, [Block(rows.searchsorted(b.rows[m]), b.values[m], b.ids, b.names) for b, m in kept])

    def __len__(self) -> int:
        return sum(len(block.rows) for block in self.blocks)


class Precision(NamedTuple):
    """A row per output. Formats are places in RUN_FORMATS."""

    stored_as: np.ndarray  # in words
    noise: np.ndarray  # the root mean square of its rounding errors, at most
    shared_error: np.ndarray  # the length of those errors that may all lean one way, at most
    run_in: np.ndarray  # the format that the model computed in, as far as that shows
    may_have_run_in: np.ndarray  # a coarser one that the values do not rule out


def round_to(values: np.ndarray, form: str) -> np.ndarray:
    """A copy of the values as they come back from a file: in a number format, or to "2 decimals"."""
    if form.endswith("decimals"):
        return values.round(int(form.split()[0]))
    if form == "bfloat16":
        bits = values.astype(np.float32).view(np.uint32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)
    with np.errstate(over="ignore"):
        return values.astype(form)


def precision_of(values: np.ndarray, temperature: float = 1.0) -> Precision:
    """`values` are finite. Each row is judged alone, since a file may gather them from several places."""
    sample = values[:, np.linspace(0, values.shape[1] - 1, min(_SAMPLE, values.shape[1])).astype(int)].astype(float)
    wide = values if values.dtype.itemsize >= 4 else values.astype(np.float32)
    size = np.sqrt(np.einsum("ij,ij->i", wide, wide) / values.shape[1]).astype(float)
    stored_as, step = _storage(sample, size)

    # Tokens that a model never saw sit together far below the rest, so they all round the same way.
    low, high = np.percentile(sample, [16, 84], axis=1, keepdims=True)
    floor, lowest = low - 10 * (high - low), wide.min(1)
    outliers = np.zeros(len(values))
    for row in np.flatnonzero(lowest < floor[:, 0]):
        outliers[row] = np.count_nonzero(wide[row] < floor[row, 0])
    is_relative = np.array([not name.endswith("decimals") for name in stored_as])
    their_step = step * np.where(is_relative, np.abs(lowest) / np.maximum(size, 1e-30), 1)

    run_in, may_have_run_in = _run_formats(temperature * sample, temperature * (high - low) / 2)
    for place, name in enumerate(RUN_FORMATS[1:], 1):  # a coarse file's own grid hides the model's
        run_in[stored_as == name], may_have_run_in[stored_as == name] = 0, place
    is_whole = ~np.isin(stored_as, RUN_FORMATS) & (step > 0.05)  # whole numbers and halves lie on every such grid
    run_in[is_whole] = may_have_run_in[is_whole] = 0
    noise, shared_error = temperature * step / np.sqrt(12), temperature * their_step / 2 * np.sqrt(outliers)
    return Precision(stored_as, noise, shared_error, run_in, may_have_run_in)


def _storage(sample: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coarsest form that each row's values fit, and its typical step."""
    stored_as, step = np.full(len(sample), "float32", object), _EPSILON["float32"] * size
    printed_step = np.zeros_like(sample)

    def adopt(name: str, rows: np.ndarray | np.bool, its_step: np.ndarray | float) -> np.ndarray:
        coarser = rows & (its_step > 1.001 * step)
        stored_as[coarser], step[coarser] = name, np.broadcast_to(its_step, step.shape)[coarser]
        return coarser

    for digits in range(6, -1, -1):
        rows = adopt(f"{digits} decimals", _on_grid(sample, 10.0**-digits).all(1), 10.0**-digits)
        printed_step[rows] = 10.0**-digits
    leading = 10 ** np.floor(np.log10(np.maximum(np.abs(sample), 1e-30)))
    for digits in range(7, 1, -1):
        steps = leading * 10.0 ** (1 - digits)
        typical = np.maximum(np.sqrt((steps**2).mean(1)), size * 10.0**-digits)
        rows = adopt(f"{digits} digits", _on_grid(sample, steps).all(1), typical)
        printed_step[rows] = steps[rows]
    for name in RUN_FORMATS[1:]:
        nearest = round_to(sample, name)
        # A 16-bit value may have been printed since, with a few decimals or with as few as tell it apart.
        close = np.abs(nearest - sample) <= printed_step / 2 + 2.0**-23 * np.abs(sample)
        telling = (_EPSILON[name] * np.abs(sample) > 4 * printed_step).mean(1) > 0.5
        rows = close.all(1) & telling
        if name == "float16" and (printed := printed_step.any(1) & (stored_as != "2 decimals")).any():
            rows[printed] |= (nearest[printed].astype(str).astype(float) == sample[printed]).all(1)
        adopt(name, rows, _EPSILON[name] * size)
    return stored_as, step


def _on_grid(values: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    """To within float32's own rounding. A grid that is finer than that shows nothing."""
    return np.abs(values - np.round(values / step) * step) <= np.minimum(2.0**-23 * np.abs(values), step / 4)


def _run_formats(sample: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """16-bit logits lie on a coarse grid. Softmax shifts them all alike, so their differences still do."""
    gaps = np.diff(sample, axis=1)
    slack = 2.0**-21 * np.abs(sample).max(1, keepdims=True)
    octave = 2 ** np.floor(np.log2(np.maximum(spread, 2.0**-4)))

    def lie_on(step: np.ndarray | float) -> np.ndarray:
        on_grid = np.abs(gaps - np.round(gaps / step) * step) <= np.minimum(slack, step / 32)
        return (on_grid & (gaps != 0)).sum(1) > _ON_GRID_SHARE * (gaps != 0).sum(1)

    shown = np.where(lie_on(octave * 2.0**-8), 2, lie_on(2.0**-10).astype(int))
    # Small float16 logits have a grid as fine as large float32 ones.
    return shown, np.maximum(shown, lie_on(octave * 2.0**-11))
