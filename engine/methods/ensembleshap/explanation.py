"""Scores and a certificate from the votes of a random-subspace ensemble.

An input has d features. A subset z keeps exactly k of them, and the base classifier h votes on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.methods.ensembleshap.classifiers import MaskedInput, TextModel
from cutaway.engine.progress import SILENT, Progress

_PREVIEWS = 10
CANNOT_FLIP, WILL_SHOW, NO_GUARANTEE = "cannot flip", "will show", "no guarantee"
_SLACK = 1e-9  # rounding must never decide a tie in the certificate's favour


def explain_text(
    text: str,
    model: Any,
    *,
    drop_rate: float = 0.5,
    samples: int = 500,
    mask_token: str | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
) -> Explanation:
    """Which words decide the verdict of an ensemble of `samples` copies of a text, each missing `drop_rate` of them.

    `model` is a function from a list of texts to labels or probabilities, a fitted estimator, a guard, or a Hugging
    Face sequence classifier: an id, a folder, a pipeline or a (model, tokenizer) pair. A hidden word becomes
    `mask_token`, which is by default the model's own. With none, the word is deleted.
    """
    masked = TextModel(model, mask_token=mask_token, device=device, dtype=dtype).masked(text)
    return explain(masked, drop_rate=drop_rate, samples=samples, seed=seed)


def explain_row(
    row: pd.Series, model: Any, background: pd.DataFrame, *, drop_rate: float = 0.5, samples: int = 5000, seed: int = 0
) -> Explanation:
    """As `explain_text`, for the columns of one row. `model` is a fitted estimator, or a function of a DataFrame.

    A hidden cell takes the median or the commonest value of its column in `background`, such as the training rows.
    """
    return explain(MaskedInput.of_row(row, model, background), drop_rate=drop_rate, samples=samples, seed=seed)


def explain(
    masked: MaskedInput,
    *,
    drop_rate: float = 0.5,
    samples: int = 500,
    seed: int | np.random.Generator = 0,
    progress: Progress = SILENT,
    preview: Callable[[Explanation], Any] | None = None,
    settle_ties: bool = True,
) -> Explanation:
    """Collect the votes on any input. `preview` turns the votes so far into what `progress` should show.

    With `settle_ties`, a vote too close to call goes to the model's answer on the whole input, for one more call.
    """
    d = len(masked.features)
    if not (0 < drop_rate < 1 and samples >= 1 and d):
        raise CutawayError(
            f"drop_rate must lie between 0 and 1, with at least one sample and one feature. "
            f"Found {drop_rate}, {samples} and {d}."
        )
    masks, exact = draw_subsets(d, kept_count(d, drop_rate), samples, np.random.default_rng(seed))
    if preview:
        step = max(32, math.ceil(len(masks) / _PREVIEWS))
        for start in range(0, len(masks), step):
            progress.stage(f"Collecting {counted(len(masks), 'vote')}", start, len(masks))
            masked.probabilities(masks[start : start + step])
            progress.preview(partial(lambda cast: preview(Explanation.of(masked, cast)), masks[: start + step]))
    explanation = Explanation.of(masked, masks, exact)
    if settle_ties and len(explanation.votes.contenders) > 1:
        whole = int(masked.probabilities(np.ones((1, d), bool)).argmax())
        explanation = Explanation.of(masked, masks, exact)  # that answer may have added a class
        return replace(explanation, votes=replace(explanation.votes, preferred=whole))
    return explanation


@dataclass(frozen=True, repr=False)
class Explanation:
    """An ensemble's votes on one input. Its scores and its certificate need no further call of the model."""

    features: list[str]
    classes: list[str]
    votes: Votes
    model_calls: int
    closed: bool  # False if the model answers in labels, and so may have classes that were never seen
    probabilities: np.ndarray  # (subsets, classes)

    CANNOT_FLIP: ClassVar[str] = CANNOT_FLIP
    WILL_SHOW: ClassVar[str] = WILL_SHOW
    NO_GUARANTEE: ClassVar[str] = NO_GUARANTEE

    @classmethod
    def of(cls, masked: MaskedInput, masks: np.ndarray, exact: bool = False) -> Explanation:
        """From the votes on these subsets, which are `exact` if they list every subset once."""
        probabilities, classes = masked.probabilities(masks), masked.classes
        votes = Votes(masks, probabilities.argmax(1), len(classes.names), exact)
        return cls(list(masked.features), list(classes.names), votes, masked.calls, classes.closed, probabilities)

    @property
    def verdict(self) -> str:
        return self.classes[self.votes.verdict]

    @property
    def vote_share(self) -> float:
        return float(self.votes.shares[self.votes.verdict])

    @property
    def attributions(self) -> pd.DataFrame:
        """Each feature's `score` toward the verdict, with 95% bounds. `lift` is how far keeping it moves the vote.

        `log_odds_lift` is how far it moves the model's log-odds of the verdict. It ranks features with equal scores.
        """
        votes, y = self.votes, self.votes.verdict
        scores, (low, high) = votes.scores(y), votes.conditional_bounds(0.025)
        chance = self.probabilities[:, y].astype(float).clip(_SLACK, 1 - _SLACK)
        log_odds = np.log(chance / (1 - chance))
        moved = ((log_odds - log_odds.mean()) @ votes.masks / votes.masks.sum(0).clip(min=1)).round(9)
        order = pd.Series(zip(np.nan_to_num(scores, nan=-1), moved, strict=True))
        return pd.DataFrame(
            {
                "feature": self.features,
                "score": scores,
                "low": low[y] / votes.d,
                "high": high[y] / votes.d,
                "lift": votes.d * scores - self.vote_share,
                "rank": order.rank(ascending=False, method="min").astype(int),
                "plain_score": votes.plain_scores(y),
                "log_odds_lift": moved,
            }
        )

    def certificate(self, *, most_changed: int = 4, most_top: int = 8, confidence: float = 0.99) -> pd.DataFrame:
        """If `changed` replaced features flip the verdict, at least `certified` of them are in the new `top` list.

        A row's `state` is `cannot flip`, `will show` or `no guarantee`. With sampled votes, all rows hold together
        with the given confidence.
        """
        if not (0 < confidence < 1 and min(most_changed, most_top) >= 1):
            raise CutawayError("confidence must lie between 0 and 1, and most_changed and most_top be at least 1.")
        return certify(self.votes, most_changed, most_top, confidence, closed=self.closed)

    def __repr__(self) -> str:
        return f"<Explanation: {self.verdict!r}, with {self.vote_share:.0%} of {counted(len(self.votes.cast), 'vote')}>"


def kept_count(d: int, drop_rate: float) -> int:
    """k: how many of d features each subset keeps."""
    return max(1, math.floor(d * (1 - drop_rate) + 0.5 + 1e-9))


def draw_subsets(d: int, k: int, samples: int, random: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Masks (subsets, d), and whether they list every subset once. They do if that takes no more than `samples`."""
    exact = math.comb(d, k) <= samples
    if exact:
        listed = np.array(list(combinations(range(d), k)))
        masks = np.zeros((len(listed), d), bool)
        np.put_along_axis(masks, listed, True, 1)
        return random.permutation(masks), True  # so that any part of the list is a fair sample
    return random.permuted(np.tile(np.arange(d) < k, (samples, 1)), axis=1), False


@dataclass(frozen=True)
class Votes:
    """`cast[j]` is the class that h gave the subset `masks[j]`. Nothing here calls h."""

    masks: np.ndarray
    cast: np.ndarray
    classes: int
    exact: bool
    preferred: int | None = None  # the class that wins if it is among the contenders

    @property
    def d(self) -> int:
        return self.masks.shape[1]

    @property
    def k(self) -> int:
        return int(self.masks[0].sum())

    @cached_property
    def totals(self) -> np.ndarray:
        return np.bincount(self.cast, minlength=self.classes)

    @cached_property
    def counts(self) -> np.ndarray:
        """(classes, d): the subsets that hold feature i and vote c."""
        return np.stack([self.masks[self.cast == c].sum(0) for c in range(self.classes)])

    @property
    def shares(self) -> np.ndarray:
        return self.totals / len(self.cast)

    @cached_property
    def contenders(self) -> list[int]:
        """The classes that tie for the lead: exactly, or within two standard errors if the votes are sampled."""
        lead = self.totals.max()
        return np.flatnonzero(lead - self.totals <= 2 * np.sqrt(lead + self.totals) * (not self.exact)).tolist()

    @property
    def verdict(self) -> int:
        """The class with most votes. With no preferred class, a tie goes to the lowest index."""
        if self.preferred is not None and self.preferred in self.contenders:
            return self.preferred
        return int(self.totals.argmax())

    def scores(self, c: int) -> np.ndarray:
        """alpha_i = Pr(h(z) = c | i in z) / d. NaN for a feature that no subset holds."""
        held = self.counts.sum(0)
        return np.divide(self.counts[c], held * self.d, out=np.full(self.d, np.nan), where=held > 0)

    def plain_scores(self, c: int) -> np.ndarray:
        """alpha_i = Pr(i in z and h(z) = c) / k. Noisier than `scores`, but it always sums to the vote share."""
        return self.counts[c] / (self.k * len(self.cast))

    def redraw(self, samples: int, random: np.random.Generator) -> np.ndarray:
        """New masks of the same size, for a check that these subsets would flatter."""
        return draw_subsets(self.d, self.k, samples, random)[0]

    def share_bounds(self, error: float) -> tuple[np.ndarray, np.ndarray]:
        """Around each Pr(h(z) = c). Each one-sided bound fails with probability `error` at most."""
        return self._bounds(self.totals, np.array(len(self.cast)), error)

    def conditional_bounds(self, error: float) -> tuple[np.ndarray, np.ndarray]:
        """Around each Pr(h(z) = c | i in z), as (classes, d)."""
        return self._bounds(self.counts, self.counts.sum(0), error)

    def _bounds(self, hits: np.ndarray, trials: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
        """Clopper and Pearson's."""
        if self.exact:
            return hits / trials, hits / trials
        from scipy.special import betaincinv

        misses = trials - hits
        low = np.where(hits > 0, betaincinv(np.maximum(hits, 1), misses + 1, error), 0.0)
        return low, np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1), 1 - error), 1.0)


def certify(
    votes: Votes, most_changed: int = 5, most_top: int = 10, confidence: float = 0.99, *, closed: bool = True
) -> pd.DataFrame:
    """A row for each t (`changed`) and e (`top`): the `state`, the r that is `certified`, and the `rate` r / t.

    Only subsets that touch a replaced feature can change their vote. With a_i = Pr(i in z and h(z) = c) for the new
    verdict c, the touched subsets must give c a share q, which lifts the replaced features' a above the others'.
    If the classifier may have classes that were never seen, `closed` is False.
    """
    if not closed:
        votes = replace(votes, classes=votes.classes + 1)
    d, k, y = votes.d, votes.k, votes.verdict
    error = (1 - confidence) / (2 * votes.classes * (d + 1))
    p_low, p_high = votes.share_bounds(error)
    a_low, a_high = (np.sort(bound * k / d, axis=1) for bound in votes.conditional_bounds(error))
    rivals = [c for c in range(votes.classes) if c != y]
    is_clear = votes.exact or all(p_low[y] > p_high[c] for c in rivals)

    rows = []
    for t in range(1, min(most_changed, d) + 1):
        touched = touching(d, k, t)
        to_win = max(closed / votes.classes, p_low[y] - touched)
        needed = {c: max(0.0, to_win - p_high[c] + a_low[c, t - 1]) for c in rivals}
        in_reach = [c for c in rivals if max(needed[c], (p_low[y] - p_high[c]) / 2) <= touched + _SLACK]
        for e in range(1, min(most_top, d) + 1):
            shown = [
                r
                for r in range(1, min(t, e) + 1)
                if is_clear and all(_must_show(a_high[c, ::-1], needed[c], k, t, e, r) for c in in_reach)
            ]
            r = max(shown, default=0)
            state = CANNOT_FLIP if is_clear and not in_reach else WILL_SHOW if r else NO_GUARANTEE
            certified = np.nan if state == CANNOT_FLIP else float(r)
            rows.append({"changed": t, "top": e, "state": state, "certified": certified, "rate": certified / t})
    return pd.DataFrame(rows)


def touching(d: int, k: int, t: int) -> float:
    """D_t: the share of subsets that hold any of t given features."""
    return 1 - math.comb(d - t, k) / math.comb(d, k)


def _must_show(a: np.ndarray, q_min: float, k: int, t: int, e: int, r: int) -> bool:
    """Whether the r-th best replaced feature must beat all but e - r unchanged ones. `a` descends."""
    d, m = len(a), e - r + 1
    if m > d - t:  # too few unchanged features to crowd it out
        return True

    def floor(q: float) -> float:
        return (q - touching(d, k, r - 1)) / (t - r + 1) - _SLACK

    gain_of_one = k / d * touching(d - 1, k - 1, t)
    if floor(q_min) > a[m - 1] + gain_of_one:
        return True
    # m unchanged features share their gain, as a touched subset holds k - 1 of them at most. It is linear in q.
    return all(floor(q) > a[:m].mean() + (k - 1) * q / m for q in (q_min, touching(d, k, t)))
