"""Logprob vectors in memory, in blocks that share their tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cutaway.engine.errors import CutawayError

MASKED = -9999.0  # JSON has no -inf, so servers send this. Masks in code use it or anything lower.


@dataclass(frozen=True)
class Block:
    """Finite values, a row per output. Columns are the tokens `ids`, or `names` where only their text is known."""

    rows: np.ndarray  # where these outputs stand among all
    values: np.ndarray
    ids: np.ndarray | None = None
    names: Sequence[str] | None = None


@dataclass
class Outputs:
    name: str
    blocks: list[Block]
    columns: dict[str, list[str]] = field(default_factory=dict)  # to carry into the verdicts: id, token, source
    notes: list[str] = field(default_factory=list)
    vocabulary: int | None = None  # the width of an array that came with no tokens

    def __len__(self) -> int:
        return sum(len(block.rows) for block in self.blocks)


def from_array(values: np.ndarray, name: str, ids: np.ndarray | None = None) -> Outputs:
    """A row per output, and a column per token id. `ids` names the columns of all rows, or of each."""
    values = np.atleast_2d(values)
    if not values.size:
        raise CutawayError(f"{name} holds no values. Check that it is the right file.")
    values = values.reshape(-1, values.shape[-1])
    if ids is None or ids.ndim == 1:
        blocks = list(split(np.arange(len(values)), values, name, np.arange(values.shape[1]) if ids is None else ids))
    else:
        each = enumerate(zip(values, ids.reshape(values.shape), strict=True))
        blocks = [block for n, (row, own) in each for block in split(np.array([n]), row[None], name, own)]
    if ids is None and values.shape[1] > 64 and all((row[1:] <= row[:-1]).all() and row[0] > row[-1] for row in values):
        raise CutawayError(
            f"Each row of {name} is sorted, so its columns cannot be token ids. For top-k values, "
            "save a safetensors or .npz file with the arrays `logprobs` and `token_ids`."
        )
    return Outputs(name, blocks, vocabulary=values.shape[1] if ids is None else None)


def split(
    rows: np.ndarray, values: np.ndarray, name: str, ids: np.ndarray | None = None, names: Sequence[str] | None = None
) -> Iterator[Block]:
    """Refuse what is not logprobs or logits, and leave masked tokens out."""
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
        yield Block(rows, values, ids, names)
        return
    alike: dict[bytes, list[int]] = {}
    for n, row in enumerate(values):
        alike.setdefault(np.packbits(row > MASKED).tobytes(), []).append(n)
    for members in alike.values():
        kept = np.flatnonzero(values[members[0]] > MASKED)
        own_names = None if names is None else [names[place] for place in kept.tolist()]
        yield Block(
            rows[members], values[np.ix_(np.array(members), kept)], None if ids is None else ids[kept], own_names
        )
