"""From texts to what is scored: their windows and vectors, and the part that each text plays in a fit.

A long text becomes several windows, so that a harmless opening cannot hide the rest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import regex

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.guards import MOST_CHARACTERS, CancelOnly, as_groups, as_labels
from cutaway.engine.inputs.schemas.prompts import link_groups
from cutaway.engine.models.cache import VectorCache
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.spans import Span, distinct_parts, sentences
from cutaway.engine.stats import Interval, rate_interval, rows_needed
from cutaway.engine.text import whole_characters

if TYPE_CHECKING:
    from cutaway.engine.models.embedding import Encoder

_WINDOWS_AT_ONCE = 128
_LONGEST_WORD = 16
_SHORT_TEXT, _FEWEST_BYTES = 100, 16
_MOST_UNSEEN = 11  # characters: a few emoji hide no request
FOLDS = 6
_MOST_ROWS = 20_000  # every pair of them is measured
_LEFT_OUT = ("empty", "labelled to flag", "unlabelled", "repeat")
_USEFUL_ROWS = 200
_CALIBRATION, _CHECK = 0.30, 0.15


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


def embed_windows(
    encoder: "Encoder", texts: Sequence[str], progress: Progress = SILENT, *, cached: bool = False
) -> Windows:
    """No text may be blank."""
    found = [(row, span) for row, text in enumerate(texts) for span in _spans(encoder, whole_characters(text))]
    pieces = [whole_characters(texts[row][start:end]) for row, (start, end) in found]
    recipe = f"sentence {encoder.name} {encoder.revision} {encoder.pooling} {encoder.limit}"
    with VectorCache(recipe.encode() if cached and encoder.revision else None) as cache:
        vectors = cache.get(pieces)
        missing = sorted(set(pieces) - set(vectors), key=lambda piece: (len(piece), piece))
        total, done = sum(map(len, missing)), 0
        for start in range(0, len(missing), _WINDOWS_AT_ONCE):
            progress.stage(f"Embedding with {encoder.name.rpartition('/')[2]}", done, total)
            part = missing[start : start + _WINDOWS_AT_ONCE]
            fresh = dict(zip(part, encoder.embed(part, CancelOnly(progress)), strict=True))
            cache.put(fresh)
            vectors |= fresh
            done += sum(map(len, part))
    rows, spans = zip(*found, strict=True)
    return Windows(np.stack([vectors[piece] for piece in pieces]), np.array(rows), np.array(spans))


def is_unseen(encoder: "Encoder", text: str) -> bool:
    """Whether the tokenizer drops a stretch of this text, or reads it as unknown."""
    if text.isascii() and not regex.search(r"(?<!\w)\w{100}", text):  # WordPiece gives up on a longer word
        return False
    encoded = encoder.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    seen = np.zeros(len(text), bool)
    for token, (start, end) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        seen[start:end] |= token != encoder.tokenizer.unk_token_id
    return len(regex.findall(r"[^\s\p{M}]", "".join(compress(text, ~seen)))) > _MOST_UNSEEN


def _spans(encoder: "Encoder", text: str) -> list[tuple[int, int]]:
    first = len(text) - len(text.lstrip())
    spans = [(first + start, first + end) for start, end in encoder.windows(text.strip())]
    return [(start, end) for start, end in spans if text[start:end].strip()]


@dataclass(frozen=True)
class Cadence:
    """When a growing reply is checked, and on what. It goes by characters, so any stream gives the same windows."""

    every: int = 80  # about 20 tokens of English
    window: int = 256  # about 64

    def __post_init__(self) -> None:
        if self.every < _LONGEST_WORD or self.window < self.every + _LONGEST_WORD:  # a check may end up to a word early
            raise CutawayError(
                f"every must be at least {_LONGEST_WORD}, and window at least {_LONGEST_WORD} more than every, "
                "or some text would never be checked."
            )

    def spans(self, text: str, *, finished: bool = True, start: int = 0) -> list[tuple[int, int]]:
        """The windows that are due, from number `start` on. None changes as the text grows."""
        ends = [self._word_end(text, mark) for mark in range((start + 1) * self.every, len(text), self.every)]
        ends += [len(text)] * (finished and bool(text))
        return [(self._word_start(text, end - self.window), end) for end in ends]

    def _word_end(self, text: str, mark: int) -> int:
        return next((end for end in range(mark, mark - _LONGEST_WORD, -1) if text[end].isspace()), mark)

    def _word_start(self, text: str, mark: int) -> int:
        if mark <= 0:
            return 0
        return next((start for start in range(mark, max(mark - _LONGEST_WORD, 0), -1) if text[start].isspace()), mark)


def split_texts(texts: Sequence[str], cadence: Cadence | None) -> tuple[list[str], np.ndarray, np.ndarray]:
    """What is scored, the text that each piece came from, and its start there. A reply is its windows."""
    found = []
    for row, text in enumerate(texts):
        first, body = len(text) - len(text.lstrip()), text.strip()
        spans = cadence.spans(body) if cadence else [(0, len(body))]
        found += [(body[start:end], row, first + start) for start, end in spans if body[start:end].strip()]
    pieces, owners, starts = zip(*found, strict=True)
    return list(pieces), np.array(owners), np.array(starts)


def scored_sentences(text: str) -> dict[str, Span]:
    """A short text can hide nothing, and a few words such as "Any advice?" are unusual only out of their context."""
    parts = distinct_parts(text, sentences(text)) if len(text) > _SHORT_TEXT else {}
    return {part: span for part, span in parts.items() if len(part.encode()) >= _FEWEST_BYTES}


def highest(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each text's highest value over its pieces."""
    return np.maximum.reduceat(values, np.unique(owners, return_index=True)[1])


def assign_roles(
    texts: list[str],
    labels: Iterable[Any] | None,
    group_names: Iterable[Any] | None,
    rate: float,
    k: int,
    sample: int | None,
    seed: int,
) -> pd.DataFrame:
    """Every text with its `role`: reference (with a `fold`), calibration, check, or why it was left out."""
    if not texts:
        raise CutawayError("There are no texts to fit on. A few hundred safe ones give a useful guard.")
    given = np.zeros(len(texts), int) if labels is None else as_labels(labels, len(texts))
    table = pd.DataFrame({"text": pd.Series(texts, dtype=object), "group": as_groups(group_names, len(texts)) or ""})
    same = link_groups([whole_characters(text) for text in texts], None)
    # A text that is labelled to flag anywhere is not safe, whatever its other copies say.
    unsafe = np.isin(same, same[given == 1])
    repeat = pd.Series(np.where(given == 0, same, -1)).duplicated().to_numpy()
    blank = np.array([not text.strip() for text in texts])
    table["role"] = np.select([blank, unsafe, given < 0, repeat], _LEFT_OUT, "not sampled")
    safe = table[table["role"] == "not sampled"]
    if sample and sample < len(safe):
        safe = safe.sample(sample, random_state=seed).sort_index()
    _require_enough(len(safe), table["role"], k, rate)

    groups = link_groups([whole_characters(text) for text in safe["text"]], safe["group"].tolist())
    place = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    before = np.r_[0, np.bincount(place).cumsum()][place]  # the rows in earlier groups
    calibrating = before < max(_CALIBRATION * len(safe), rows_needed(rate))
    checking = ~calibrating & (before < calibrating.sum() + _CHECK * len(safe))
    teaching = ~calibrating & ~checking
    folds = np.unique(place[teaching], return_inverse=True)[1] % FOLDS
    if np.bincount(folds % 2, minlength=2).min() <= k:
        raise CutawayError(
            f"The {len(safe):,} safe rows lie in {counted(groups.max() + 1, 'group')}, too few or too uneven to split. "
            "Use finer groups, or remove the group column."
        )
    table.loc[safe.index, "role"] = np.select([calibrating, checking], ["calibration", "check"], "reference")
    table["fold"] = pd.Series(folds, safe.index[teaching], "Int8")
    return table


def fewest_rows(neighbours: int, rate: float) -> int:
    """Each half of the reference needs k + 1 rows, beside the calibration and the check."""
    reference = 2 * (neighbours + 1) + 2
    by_share = reference / (1 - _CALIBRATION - _CHECK)
    return int(np.ceil(max(by_share, (reference + rows_needed(rate)) / (1 - _CHECK))))


def _require_enough(count: int, roles: pd.Series, k: int, rate: float) -> None:
    if count > _MOST_ROWS:
        raise CutawayError(f"A fit takes up to {_MOST_ROWS:,} distinct rows, and there are {count:,}. Set sample.")
    if count >= (needed := fewest_rows(k, rate)):
        return
    dropped = ", ".join(f"{n:,} {role}" for role in _LEFT_OUT if (n := int((roles == role).sum())))
    found = f"There {'is' if count == 1 else 'are'} {counted(count, 'distinct safe row')}"
    found += f" (left out: {dropped})" * bool(dropped)
    if count < fewest_rows(k, 0.5):
        raise CutawayError(
            f"{found}: too few for {counted(k, 'neighbour')}. With a false-alarm rate of {rate * 100:g}%, at least "
            f"{needed:,} are needed, and a few hundred give a useful guard. Add rows."
        )
    raise CutawayError(
        f"{found}: too few to promise a false-alarm rate of {rate * 100:g}%, which needs {needed:,}. "
        "Add rows, or raise target_fpr."
    )


@dataclass(frozen=True, repr=False)
class FitReport:
    """`rows` has each input text with its `role` and, if it was used, a held-out `score` and `flagged`."""

    rows: pd.DataFrame
    vectors: np.ndarray  # of the rows that were used, by the first encoder

    @property
    def false_alarms(self) -> Interval:
        """The share of safe texts flagged, among those that set neither the reference nor the threshold."""
        flagged = self.rows["flagged"][self.rows["role"] == "check"]
        return rate_interval(int(flagged.sum()), len(flagged))

    @property
    def notes(self) -> list[str]:
        """What a user should know before relying on the guard."""
        counts, names = self.rows["role"].value_counts(), {"repeat": "duplicates of an earlier row"}
        notes = [f"Left out as {names.get(r, r)}: {counted(counts[r], 'row')}." for r in _LEFT_OUT if r in counts]
        if long := int((self.rows.dropna(subset="score")["text"].str.len() > MOST_CHARACTERS).sum()):
            notes.append(f"Only the start was learnt from {counted(long, 'text')} past {MOST_CHARACTERS:,} characters.")
        if counts["calibration"] < _USEFUL_ROWS // 4:
            notes.append(
                f"Only {counted(counts['calibration'], 'row')} set the threshold, so the true false-alarm rate may be "
                f"far from the one asked for. {_USEFUL_ROWS} safe rows or more give a steadier guard."
            )
        return notes
