"""What the guards of text share: the verdict, the scan of a table, and its measures against labels."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.formats.rows import in_parts
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, auroc, percentile_interval, resampled_aurocs, verdict_rates

T = TypeVar("T")


@dataclass(frozen=True)
class Verdict:
    """A guard's answer for one text. It is true if the text is flagged.

    A higher `score` is more suspect, and `p_value` is the share of held-out safe texts that score as high. An empty
    text has neither (NaN). A text past the guard's limit loses its middle, of which the score says nothing:
    GraphShield counts that in `cut_tokens`, and T3 in `cut_characters`.
    """

    score: float
    flagged: bool
    _: KW_ONLY
    p_value: float = math.nan
    cut_tokens: int = 0
    cut_characters: int = 0

    @property
    def status(self) -> str:
        """One of `flagged`, `passed`, `partly read` and `empty`."""
        if math.isnan(self.score):
            return "empty"
        return "flagged" if self.flagged else "partly read" if self.cut_tokens or self.cut_characters else "passed"

    def __bool__(self) -> bool:
        return self.flagged


def p_values(scores: np.ndarray, safe_scores: np.ndarray) -> np.ndarray:
    """Conformal: (1 + the safe scores that are as high) / (1 + all of them)."""
    as_high = len(safe_scores) - np.searchsorted(np.sort(safe_scores), scores)
    return np.where(np.isnan(scores), np.nan, (1 + as_high) / (1 + len(safe_scores)))


def to_verdicts(**columns: np.ndarray) -> list[Verdict]:
    """From an array for each field."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [Verdict(**dict(zip(columns, row, strict=True))) for row in rows]


def verdict_table(verdicts: Sequence[Verdict], *fields: str) -> pd.DataFrame:
    return pd.DataFrame({name: [getattr(verdict, name) for verdict in verdicts] for name in fields})


def warn_if_unread(verdicts: Sequence[Verdict], noun: str) -> None:
    if unread := sum(verdict.status == "partly read" for verdict in verdicts):
        message = f"{counted(unread, noun)} passed with the middle unread. Call with flag_cut=True to flag them."
        warnings.warn(message, stacklevel=3)


def as_texts(texts: Iterable[str], noun: str) -> list[str]:
    """A string or a table would be iterated as its letters or its headings, so both are refused."""
    if isinstance(texts, Iterable) and not isinstance(texts, str | pd.DataFrame):
        listed = list(texts)
        if all(isinstance(text, str) for text in listed):
            return listed
    raise CutawayError(f'A {noun} takes a list of strings, such as {noun}(["Hello!"]).')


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
        "partly_read": statuses.get("partly read", 0),
        "empty": statuses.get("empty", 0),
        "threshold": threshold,
    }


def empty_warning(findings: pd.DataFrame) -> list[str]:
    empty = int((findings["status"] == "empty").sum())
    return [f"Empty, and so without a score: {counted(empty, 'row')}."] * bool(empty)


def cut_warning(cuts: pd.Series, noun: str, how: str, flag_cut: bool) -> list[str]:
    count = int((cuts > 0).sum())
    outcome = "They are all flagged." if flag_cut else 'Those not flagged have the status "partly read".'
    return [f"The middle of {counted(count, noun)} was {how}. {outcome}"] * bool(count)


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
    return findings.assign(flagged=findings["flagged"] | unread, status=findings["status"].mask(is_passed, "not read"))
