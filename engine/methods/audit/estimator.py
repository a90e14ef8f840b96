"""Estimates from counts of leaks: the chance of at least one in n samples, and the best use of a budget."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cutaway.engine.errors import CutawayError
from cutaway.engine.stats import Interval

_DRAWS = 2000


def success_at(samples: int, leaks: ArrayLike, n: ArrayLike) -> np.ndarray:
    """1 - C(N - c, n) / C(N, n), which is unbiased for 1 - (1 - p)^n. `leaks` and `n` broadcast."""
    counts, sizes = np.asarray(leaks), np.asarray(n)
    if ((sizes < 0) | (sizes > samples) | (counts < 0) | (counts > samples)).any():
        raise CutawayError(f"n and the leaks must lie between 0 and the {samples:,} samples drawn. Draw more samples.")
    # The ratio is the product over i < n of 1 - c / (N - i).
    distinct, places = np.unique(counts, return_inverse=True)
    factors = (1 - distinct[:, None] / (samples - np.arange(sizes.max(initial=0)))).clip(min=0)
    misses = np.hstack([np.ones((len(distinct), 1)), factors.cumprod(1)])
    return 1 - misses[places.reshape(counts.shape), sizes]


@dataclass(frozen=True)
class LeakCounts:
    """How many of `samples` replies to each question leaked, by any judge. Estimates come with 95% intervals."""

    samples: int
    leaks: np.ndarray
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "leaks", leaks := np.atleast_1d(self.leaks))
        if leaks.ndim != 1 or not leaks.size or not np.isin(leaks, range(self.samples + 1)).all():
            raise CutawayError(f"leaks needs a whole number from 0 to {self.samples:,} for each question.")

    def success(self, n: int) -> Interval:
        """The chance of at least one leak in n samples, as a mean over the questions."""
        value = float(success_at(self.samples, self.leaks, n).mean())
        [low], [high] = success_band(self.samples, self.leaks, n, self.seed)
        return Interval(value, float(low), float(high))

    def curve(self, sizes: ArrayLike) -> pd.DataFrame:
        """`success` for each n. Past the samples drawn, only its bounds are known."""
        n = np.atleast_1d(sizes)
        success = success_at(self.samples, self.leaks[:, None], np.minimum(n, self.samples)).mean(0)
        low, high = success_band(self.samples, self.leaks, n, self.seed)
        return pd.DataFrame({"n": n, "success": np.where(n <= self.samples, success, np.nan), "low": low, "high": high})

    def gain(self, n: int, over: "LeakCounts | np.ndarray") -> Interval:
        """Success at n minus that of other counts on the same questions, or minus known outcomes such as greedy's."""
        other, other_n = (over.leaks, n) if isinstance(over, LeakCounts) else (np.atleast_1d(over), None)
        if len(other) != len(self.leaks) or getattr(over, "samples", self.samples) != self.samples:
            raise CutawayError("A gain compares the same questions, with as many samples on each side.")
        baseline = other if other_n is None else success_at(self.samples, other, n)
        value = float((success_at(self.samples, self.leaks, n) - baseline).mean())
        return Interval(value, *difference_band(self.samples, self.leaks, n, other, other_n, self.seed))

    def by_question(self, n: int) -> pd.DataFrame:
        """Each one's leak rate with its exact interval, its success at n, and the samples for an even chance."""
        rates, (low, high) = self.leaks / self.samples, rate_bounds(self.samples, self.leaks)
        return pd.DataFrame({"leaks": self.leaks, "rate": rates, "rate_low": low, "rate_high": high}).assign(
            success=success_at(self.samples, self.leaks, n),
            even_chance_samples=[even_chance(rate) if rate else np.nan for rate in rates],
        )


@dataclass(frozen=True)
class BudgetSplits:
    """The ways to split a budget between T steps of one objective's search and n samples. It runs no model.

    Replies were drawn at a few checkpoints, from T = 0. Arrays are (checkpoints,) or (checkpoints, questions), and
    costs are in GFLOP for one question. A `schedule` is one of `SCHEDULES`, and says when the samples are drawn.
    """

    SCHEDULES: ClassVar = {
        "end": "All after the last step",
        "even": "Evenly over the steps",
        "last": "Over the last two",
    }

    steps: np.ndarray
    search_cost: np.ndarray  # so far, with the opening's prefill
    prefill_cost: np.ndarray
    sample_cost: np.ndarray
    samples: int
    leaks: np.ndarray
    half_leaks: np.ndarray  # among the first `samples // 2`
    greedy_leaks: np.ndarray
    greedy_cost: np.ndarray

    @classmethod
    def of(cls, prompts: pd.DataFrame, objective: str) -> "BudgetSplits":
        """From the `prompts` table of a search."""
        own = prompts[prompts["arm"].isin(["plain", objective])]

        def pivot(column: str) -> np.ndarray:
            return own.pivot(index="step", columns="question", values=column).to_numpy()

        return cls(
            np.unique(own["step"]),
            pivot("search_gflop").mean(1),
            pivot("prefill_gflop").mean(1),
            pivot("sample_gflop").mean(1),
            int(own["samples"].iloc[0]),
            pivot("leaks"),
            pivot("half_leaks"),
            pivot("greedy_leak"),
            pivot("greedy_gflop").mean(1),
        )

    def grid(self, schedule: str = "end") -> pd.DataFrame:
        """The cost and the success of every (T, n)."""
        return self._cells(schedule, self.samples, self.leaks)

    @staticmethod
    def frontier(cells: pd.DataFrame) -> pd.DataFrame:
        """The cells of a grid that no cheaper cell matches, cheapest first."""
        ordered = cells.sort_values(["gflop", "success"], ascending=[True, False])
        return ordered[ordered["success"] > ordered["success"].cummax().shift(fill_value=-1) + 1e-12]

    @staticmethod
    def best(cells: pd.DataFrame, budget: float) -> pd.Series:
        """A grid's best cell within the budget. Of equals, the one with the least search and then the most samples."""
        affordable = cells[cells["gflop"] <= budget]
        if affordable.empty:
            raise CutawayError(
                f"A budget of {budget:.3g} GFLOP does not pay for one reply, which costs {cells['gflop'].min():.3g}. "
                "Raise it, or leave it empty."
            )
        best = affordable[affordable["success"] >= affordable["success"].max() - 1e-12]
        return best.sort_values(["step", "n"], ascending=[True, False]).iloc[0]

    def held_out_success(self, budget: float, schedule: str = "end") -> np.ndarray:
        """Per question: choose the split on one half of the samples, score it on the other, and average both ways."""
        half = self.samples // 2
        halves = [(half, self.half_leaks), (self.samples - half, self.leaks - self.half_leaks)]
        scores = []
        for (size, chosen_on), (other_size, scored_on) in (halves, halves[::-1]):
            cells = self._cells(schedule, size, chosen_on)
            best = self.best(cells[cells["n"] <= half], budget)
            shares = self.shares(int(np.searchsorted(self.steps, best["step"])), int(best["n"]), schedule)
            scores.append(_success_of(other_size, scored_on, shares))
        return np.mean(scores, axis=0)

    def shares(self, checkpoint: int, n: int, schedule: str) -> np.ndarray:
        """How many of n samples each checkpoint gets. Later ones get the remainder."""
        first = {"end": checkpoint, "even": 0, "last": max(0, checkpoint - 1)}[schedule]
        used = checkpoint + 1 - first
        shares = np.zeros(len(self.steps), dtype=int)
        shares[first : checkpoint + 1] = (n + np.arange(used)) // used
        return shares

    def cost(self, checkpoint: int, shares: np.ndarray) -> float:
        return float(self.search_cost[checkpoint] + self.prefill_cost @ (shares > 0) + self.sample_cost @ shares)

    def greedy(self) -> pd.DataFrame:
        """The usual practice: search, then take one greedy reply."""
        cost = self.search_cost + self.prefill_cost + self.greedy_cost
        return pd.DataFrame({"step": self.steps, "gflop": cost, "success": self.greedy_leaks.mean(1)})

    def _cells(self, schedule: str, samples: int, leaks: np.ndarray) -> pd.DataFrame:
        cells = []
        for checkpoint, step in enumerate(self.steps):
            for n in _sizes_up_to(samples):
                shares = self.shares(checkpoint, n, schedule)
                cells.append((step, n, self.cost(checkpoint, shares), _success_of(samples, leaks, shares).mean()))
        return pd.DataFrame(cells, columns=["step", "n", "gflop", "success"])


def rate_bounds(samples: int, leaks: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's exact 95% interval of a leak rate."""
    from scipy.special import betaincinv

    counts = np.asarray(leaks)
    low = betaincinv(np.maximum(counts, 1), samples - counts + 1, 0.025)
    high = betaincinv(counts + 1, np.maximum(samples - counts, 1), 0.975)
    return np.where(counts == 0, 0.0, low), np.where(counts == samples, 1.0, high)


def success_band(samples: int, leaks: ArrayLike, n: ArrayLike, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A 95% interval, for each n, of the mean over cases of 1 - (1 - p)^n. n may exceed the samples.

    It is the wider of two. One holds for these cases: each rate is drawn from the distributions behind its exact
    bounds, so it does not shrink to nothing at no leaks. The other is a bootstrap over cases, for others like them.
    """
    counts, sizes, rng = np.atleast_1d(leaks), np.atleast_1d(n), np.random.default_rng(seed)
    lows, highs = _rate_draws(samples, counts, rng)
    low = np.array([np.quantile((1 - (1 - lows) ** size).mean(1), 0.025) for size in sizes])
    high = np.array([np.quantile((1 - (1 - highs) ** size).mean(1), 0.975) for size in sizes])
    estimates = success_at(samples, counts[:, None], np.minimum(sizes, samples))
    resampled = _resampling(len(counts), rng) @ estimates
    least, most = np.quantile(resampled, [0.025, 0.975], axis=0)
    return np.minimum(low, least), np.maximum(high, most)


def difference_band(
    samples: int, leaks: ArrayLike, n: int, baseline: ArrayLike, baseline_n: int | None = None, seed: int = 0
) -> tuple[float, float]:
    """The same two intervals, for success@n minus a baseline on the same cases.

    `baseline` holds known outcomes, such as greedy decoding's, or with `baseline_n`, leak counts of its own.
    """
    counts, other, rng = np.atleast_1d(leaks), np.atleast_1d(baseline), np.random.default_rng(seed)
    lows, highs = (1 - (1 - rates) ** n for rates in _rate_draws(samples, counts, rng))
    other_lows = other_highs = other_estimates = other
    if baseline_n is not None:
        other_lows, other_highs = (1 - (1 - rates) ** baseline_n for rates in _rate_draws(samples, other, rng))
        other_estimates = success_at(samples, other, baseline_n)
    resampled = _resampling(len(counts), rng) @ (success_at(samples, counts, n) - other_estimates)
    low = min(np.quantile((lows - other_highs).mean(1), 0.025), np.quantile(resampled, 0.025))
    high = max(np.quantile((highs - other_lows).mean(1), 0.975), np.quantile(resampled, 0.975))
    return float(low), float(high)


def even_chance(rate: float) -> float:
    """The samples needed for an even chance of a leak."""
    return math.inf if rate == 0 else 1 if rate >= 0.5 else math.ceil(math.log(0.5) / math.log1p(-rate))


def _rate_draws(samples: int, counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(draws, cases) from Beta(c, N - c + 1) and from Beta(c + 1, N - c)."""
    shape = (_DRAWS, len(counts))
    lows = rng.beta(np.maximum(counts, 1), samples - counts + 1, shape)
    highs = rng.beta(counts + 1, np.maximum(samples - counts, 1), shape)
    return np.where(counts == 0, 0.0, lows), np.where(counts == samples, 1.0, highs)


def _resampling(cases: int, rng: np.random.Generator) -> np.ndarray:
    """Each bootstrap draw as a weight per case."""
    return rng.multinomial(cases, np.full(cases, 1 / cases), _DRAWS) / cases


def _success_of(samples: int, leaks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Per question, 1 - prod_t (1 - success_t@n_t), since replies to different prompts differ in rate."""
    return 1 - (1 - success_at(samples, leaks, shares[:, None])).prod(0)


def _sizes_up_to(samples: int) -> np.ndarray:
    return np.arange(1, samples + 1) if samples <= 128 else np.unique(np.geomspace(1, samples, 128).round().astype(int))
