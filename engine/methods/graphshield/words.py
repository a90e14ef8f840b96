"""Which words moved a score. Effects are first spread over characters, where tokens and typed words can meet."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import regex

from cutaway.engine.guards import Reading

if TYPE_CHECKING:
    from cutaway.engine.methods.graphshield.extraction import Trace

_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+")
_MOST_DELETIONS = 32


def effects_from_states(trace: Trace, weights: np.ndarray, benign: np.ndarray) -> np.ndarray:
    """From the pass that gave the score, and its `weights` on the text's mean state and on the last token's.

    The first term is exactly a sum over tokens. The second is shared among them by the attention that the template's
    closing tokens pay to each. Together they make up the states' part of the score's gap to an average benign prompt's.
    """
    (of_text, of_last), (usual_text, usual_last) = weights.reshape(2, -1), benign.reshape(2, -1)
    start, end = trace.prompt.start - trace.first, trace.prompt.end - trace.first
    own = (trace.token_states[start:end] - usual_text) @ of_text / (end - start)
    closing = min(end, len(trace.token_states) - 1)
    attention = trace.attention[: (len(trace.attention) + 1) // 2, closing:, start:end].sum((0, 1)) + 1e-12
    by_token = own + (trace.token_states[-1] - usual_last) @ of_last * attention / attention.sum()
    effects = np.zeros(len(trace.text))
    for (first, last), effect in zip(_token_spans(trace), by_token, strict=True):
        effects[max(first, last - 1)] += effect  # its last character, since a token may open with a space
    return effects


def effects_by_deletion(text: str, score: Callable[[list[str]], np.ndarray]) -> np.ndarray:
    """For any score: how far it falls without each word. In a long text, neighbouring words go together."""
    words, effects = np.array([word.span() for word in _WORD.finditer(text)]), np.zeros(len(text))
    runs = np.array_split(words, min(len(words), _MOST_DELETIONS))
    shorter = [(text[: run[0, 0]] + text[run[-1, 1] :].lstrip()).strip() or "." for run in runs]
    whole, *without = score([text, *shorter])
    for run, rest in zip(runs, without, strict=True):
        effects[run[:, 0]] = (whole - rest) / len(run)
    return effects


def word_table(reading: Reading, effects: np.ndarray, trace: Trace, offset: int) -> pd.DataFrame:
    """The typed words. `effects` covers the normalised text, in which the traced part starts at `offset`."""
    positions = np.full(len(reading.text), -1)
    for position, (first, last) in reversed(list(enumerate(_token_spans(trace), trace.prompt.start))):
        positions[offset + first : offset + last] = position
    rows = []
    for word in _WORD.finditer(reading.text):
        (start, end), position = reading.normalised.typed(word.span()), positions[word.start()]
        effect = float(effects[slice(*word.span())].sum())
        rows.append((reading.typed[start:end], start, end, effect, position if position >= 0 else None))
    return pd.DataFrame(rows, columns=["word", "start", "end", "effect", "position"]).astype({"position": "Int32"})


def _token_spans(trace: Trace) -> list[tuple[int, int]]:
    last = len(trace.text)
    spans = trace.prompt.offsets[trace.prompt.start : trace.prompt.end]
    return [(min(max(start, 0), last - 1), min(end, last)) for start, end in spans]
