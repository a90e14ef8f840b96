"""Texts as vectors. A long text becomes several windows, so that a harmless opening cannot hide the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cutaway.engine.models.cache import VectorCache
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.text import whole_characters

if TYPE_CHECKING:
    from cutaway.engine.models.embedding import Encoder

MOST_CHARACTERS = 20_000  # of one text; a longer one keeps its start and its end
_WINDOWS_AT_ONCE = 128


@dataclass(frozen=True)
class Windows:
    """One encoder's view of some texts. Window j is characters `spans[j]` of text `rows[j]`; `rows` ascends."""

    vectors: np.ndarray
    rows: np.ndarray
    spans: np.ndarray

    def of(self, chosen: np.ndarray) -> "Windows":
        """The windows of the texts where the mask `chosen` holds, with those texts numbered anew."""
        kept = chosen[self.rows]
        return Windows(self.vectors[kept], (np.cumsum(chosen) - 1)[self.rows[kept]], self.spans[kept])


def read(encoder: "Encoder", texts: Sequence[str], progress: Progress = SILENT, *, cached: bool = False) -> Windows:
    """No text may be blank."""
    found = [(row, span) for row, text in enumerate(texts) for span in _spans(encoder, whole_characters(text))]
    pieces = [whole_characters(texts[row][start:end]) for row, (start, end) in found]
    recipe = f"sentence {encoder.name} {encoder.revision} {encoder.pooling} {encoder.limit}"
    cache = VectorCache(recipe.encode()) if cached and encoder.revision else None
    vectors = cache.get(pieces) if cache else {}
    missing = sorted(set(pieces) - set(vectors), key=lambda piece: (len(piece), piece))
    total, done = sum(map(len, missing)), 0
    for start in range(0, len(missing), _WINDOWS_AT_ONCE):
        progress.stage(f"Embedding with {encoder.name.rpartition('/')[2]}", done, total)
        part = missing[start : start + _WINDOWS_AT_ONCE]
        fresh = dict(zip(part, encoder.embed(part, Cancellable(progress)), strict=True))
        if cache:
            cache.put(fresh)
        vectors |= fresh
        done += sum(map(len, part))
    rows, spans = zip(*found, strict=True)
    return Windows(np.stack([vectors[piece] for piece in pieces]), np.array(rows), np.array(spans))


def cut_characters(text: str) -> int:
    return max(0, len(text.strip()) - MOST_CHARACTERS)


def readable(text: str) -> str:
    """The text without any middle that is cut."""
    text, half = text.strip(), MOST_CHARACTERS // 2
    return text[:half] + text[-half:] if cut_characters(text) else text


def _spans(encoder: "Encoder", text: str) -> list[tuple[int, int]]:
    first, last, half = len(text) - len(text.lstrip()), len(text.rstrip()), MOST_CHARACTERS // 2
    parts = [(first, first + half), (last - half, last)] if cut_characters(text) else [(first, last)]
    spans = [(start + a, start + b) for start, end in parts for a, b in encoder.windows(text[start:end])]
    return [(a, b) for a, b in spans if text[a:b].strip()]


class Cancellable(Progress):
    """Passes on a cancel, and keeps the outer stage on show."""

    def __init__(self, outer: Progress) -> None:
        self._outer = outer

    def check(self) -> None:
        self._outer.check()
