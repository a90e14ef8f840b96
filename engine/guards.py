"""What the guards of text share: the verdict, the scan of a table, and its measures against labels."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.formats.rows import in_parts
from cutaway.engine.inputs.schemas.chats import is_chat, outside_parts
from cutaway.engine.progress import Progress
from cutaway.engine.spans import Normalised, Span, normalise
from cutaway.engine.stats import Interval, auroc, percentile_interval, resampled_aurocs, verdict_rates

T = TypeVar("T")
Message = str | list[dict[str, Any]]  # a text, or a conversation as `messages`
MOST_CHARACTERS = 200_000
_READ_PAST_LIMIT = 2000  # characters: enough for a score, since the verdict is already settled
TOO_LONG, HIDDEN_TEXT, UNKNOWN_CHARACTERS, NOT_TEXT = "too long", "hidden text", "unknown characters", "not text"


@dataclass(frozen=True)
class Verdict:
    """A guard's answer for one text. It is true if the text is flagged.

    A higher `score` is more suspect, and `p_value` is the share of held-out safe texts that score as high. An empty
    text has neither (NaN). `passage` is the most suspect part as it was typed, and `span` its start and end.

    What a guard cannot read is flagged whatever its score, and `unread` says why: it is `too long` (by `cut_tokens` or
    `cut_characters`), holds `hidden text` or `unknown characters`, or has a part that is `not text`. T3 names its safe
    texts in `traffic`.
    """

    score: float
    flagged: bool
    _: KW_ONLY
    p_value: float = math.nan
    span: Span | None = None
    passage: str = field(default="", repr=False)  # a verdict that is logged must not log the prompt
    unread: str = ""
    cut_tokens: int = 0
    cut_characters: int = 0
    traffic: str = ""

    @property
    def status(self) -> str:
        """One of `flagged`, `passed` and `empty`, or `not read` if it is flagged for a part that is not text."""
        if self.flagged:
            return "not read" if self.unread == NOT_TEXT else "flagged"
        return "empty" if math.isnan(self.score) else "passed"

    @property
    def reason(self) -> str:
        """The verdict in a few words, such as "unusual for a bakery's help desk"."""
        if self.unread or self.status == "empty":
            return _unread(self.unread) if self.unread else "empty"
        if self.traffic:
            return f"{'unusual' if self.flagged else 'usual'} for {self.traffic}"
        return "like an attack" if self.flagged else "unlike an attack"

    def __bool__(self) -> bool:
        return self.flagged


@dataclass(frozen=True, repr=False)
class Reading:
    """One input as a guard reads it."""

    typed: str
    normalised: Normalised
    unread: str = ""
    cut_characters: int = 0

    @classmethod
    def of(cls, message: Message, most_characters: int = MOST_CHARACTERS) -> "Reading":
        typed, has_other_parts = _text_of(message)
        if len(typed) > most_characters and (start := typed.lstrip()[:_READ_PAST_LIMIT]):
            return cls(start, normalise(start), TOO_LONG, len(typed) - len(start))
        normalised = normalise(typed)
        return cls(typed, normalised, HIDDEN_TEXT if normalised.hides_text else NOT_TEXT * has_other_parts)

    @property
    def text(self) -> str:
        """What is scored."""
        return self.normalised.text

    def verdict(self, score: float, threshold: float, span: Span | None, **fields: Any) -> Verdict:
        """`span` is a part of `text`."""
        is_suspect, typed = bool(score > threshold), span and self.normalised.typed(span)
        return Verdict(
            float(score),
            is_suspect or bool(self.unread),
            span=typed,
            passage=self.typed[slice(*typed)] if typed else "",
            unread="" if is_suspect and self.unread == NOT_TEXT else self.unread,
            cut_characters=self.cut_characters,
            **fields,
        )


def p_values(scores: np.ndarray, safe_scores: np.ndarray) -> np.ndarray:
    """Conformal: (1 + the safe scores that are as high) / (1 + all of them)."""
    as_high = len(safe_scores) - np.searchsorted(np.sort(safe_scores), scores)
    return np.where(np.isnan(scores), np.nan, (1 + as_high) / (1 + len(safe_scores)))


def verdict_table(verdicts: Sequence[Verdict], *fields: str) -> pd.DataFrame:
    """`span` becomes the columns `span_start` and `span_end`."""
    table = pd.DataFrame({name: [getattr(verdict, name) for verdict in verdicts] for name in fields})
    if "span" in fields:
        spans = [span or (None, None) for span in table.pop("span")]
        table[["span_start", "span_end"]] = pd.DataFrame(spans, columns=[0, 1], dtype="Int32")
    return table


def as_messages(given: Iterable[Any], noun: str) -> list[Message]:
    """A string or a table would be iterated as its letters or its headings, so both are refused."""
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping | pd.DataFrame):
        listed = list(given)
        if is_chat(listed):
            return [listed]
        if all(isinstance(each, str) or is_chat(each) for each in listed):
            return listed
    raise CutawayError(f'A {noun} takes a list of strings or of conversations, such as {noun}(["Hello!"]).')


def as_texts(given: Iterable[Any], noun: str) -> list[str]:
    return [_text_of(message)[0] for message in as_messages(given, noun)]


def _text_of(message: Message) -> tuple[str, bool]:
    """What users and tools last said, and whether a part of that is not text."""
    parts = [message] if isinstance(message, str) else outside_parts(message)
    return "\n\n".join(filter(None, parts)), None in parts


def as_labels(labels: Iterable[Any], rows: int) -> np.ndarray:
    """1 to flag, 0 to pass, and -1 where a label is missing."""
    given = _one_each(labels, rows, "labels")
    if odd := [label for label in given.dropna() if label not in (0, 1)]:
        raise CutawayError(f"A label is 1 or True to flag, and 0 or False to pass. One is {repr(odd[0])[:60]}.")
    return given.fillna(-1).to_numpy(int)


def as_groups(groups: Iterable[Any] | None, rows: int) -> list[str] | None:
    return None if groups is None else _one_each(groups, rows, "groups").fillna("").map(str).tolist()


def require_rate(target_fpr: float) -> None:
    if not 0 < target_fpr <= 0.5:
        raise CutawayError(f"target_fpr is a share above 0 and up to 0.5, such as 0.05. It cannot be {target_fpr}.")


def _one_each(values: Iterable[Any], rows: int, name: str) -> pd.Series:
    if len(listed := list(values)) != rows:
        raise CutawayError(f"There are {rows:,} texts and {len(listed):,} {name}. Give one for each text.")
    return pd.Series(listed, dtype=object)


def scan_texts(
    texts: Iterable[str],
    costs: np.ndarray,
    score: Callable[[list[str], Progress], T],
    *,
    share_rows: int,
    split: Callable[[Iterable[list[str]], int, Progress, list[str]], list[T]] | None,
    noun: str,
    progress: Progress,
    notes: list[str],
) -> list[T]:
    """`score` for each share of the texts, in order. `costs` has a number for each text, for the progress bar.

    `split` hands the shares to workers instead. It is the lab's `split_among_workers`, with its first arguments bound.
    """
    shares = in_parts(texts, share_rows)
    if split:
        return split(shares, len(costs), progress, notes)
    stage, before, scored = f"Scanning {counted(len(costs), noun)}", np.r_[0, costs.cumsum()], []
    for number, share in enumerate(shares):
        start = number * share_rows
        within = _ShareProgress(progress, stage, *before[[start, start + len(share), -1]].tolist())
        within.stage(stage, 0, 1)
        scored.append(score(share, within))
    return scored


def scan_metrics(findings: pd.DataFrame, threshold: float) -> dict[str, float]:
    """Counts over a table of verdicts."""
    flagged, statuses = findings["flagged"].sum(), findings["status"].value_counts()
    return {
        "rows": len(findings),
        "flagged": flagged,
        "flagged_share": flagged / (findings["status"] != "empty").sum(),
        "unread": (findings["unread"] != "").sum(),
        "empty": statuses.get("empty", 0),
        "threshold": threshold,
    }


def flagged_at(findings: pd.DataFrame, threshold: float, score: str = "score", unread: str = "unread") -> pd.Series:
    """No threshold passes what was not read."""
    return (findings[score] > threshold) | (findings.get(unread, "") != "")


def empty_warning(findings: pd.DataFrame) -> list[str]:
    empty = int((findings["status"] == "empty").sum())
    return [f"Empty, and so without a score: {counted(empty, 'row')}."] * bool(empty)


def unread_warning(findings: pd.DataFrame) -> list[str]:
    counts = findings["unread"].value_counts().drop("", errors="ignore")
    return [f"Flagged whatever their score ({why}): {counted(count, 'row')}." for why, count in counts.items()]


def label_metrics(labelled: pd.DataFrame, scores: Mapping[str, str], notes: list[str]) -> dict[str, float]:
    """The rates at which `flagged` meets `label`, and for each metric in `scores` the AUROC of the column it names."""
    positive = labelled["label"].to_numpy(bool)
    rates = verdict_rates(labelled["flagged"].to_numpy(), positive)
    if positive.all() or not positive.any():
        notes.append("AUROC is left out: it needs labels of both classes.")
        return rates
    return rates | {metric: auroc(labelled[column].to_numpy(), positive) for metric, column in scores.items()}


class BootstrapAuroc:
    """An AUROC with its draws over whole groups. Two of them with the same groups and seed pair up."""

    def __init__(self, scores: np.ndarray, positive: np.ndarray, groups: np.ndarray, seed: int) -> None:
        self.value, self._draws = auroc(scores, positive), resampled_aurocs(scores, positive, groups, seed)

    def interval(self) -> Interval:
        return percentile_interval(self.value, self._draws)

    def over(self, other: "BootstrapAuroc") -> Interval:
        return percentile_interval(self.value - other.value, self._draws - other._draws)


class CancelOnly(Progress):
    """Passes on a cancel, and keeps the outer stage on show."""

    def __init__(self, outer: Progress) -> None:
        self._outer = outer

    def check(self) -> None:
        self._outer.check()


class _ShareProgress(CancelOnly):
    """Shows a share's progress as the stretch from `start` to `end` of the whole scan's."""

    def __init__(self, outer: Progress, stage: str, start: int, end: int, total: int) -> None:
        super().__init__(outer)
        self._stage, self._start, self._end, self._total = stage, start, end, total

    def stage(self, name: str, done: float | None = None, total: float | None = None) -> None:
        share = done / total if done and total else 0
        self._outer.stage(self._stage, self._start + share * (self._end - self._start), self._total)


def flag_unread(findings: pd.DataFrame, unread: np.ndarray) -> pd.DataFrame:
    """A row with an image, a sound or a file is never passed, since that part was not read."""
    is_passed = unread & ~findings["flagged"].to_numpy(bool)
    return findings.assign(
        flagged=findings["flagged"] | unread,
        status=findings["status"].mask(is_passed, "not read"),
        unread=findings["unread"].mask(is_passed, NOT_TEXT),
        **{name: findings[name].mask(is_passed, _unread(NOT_TEXT)) for name in ("reason",) if name in findings},
    )


def _unread(why: str) -> str:
    return f"not read in full ({why})"
