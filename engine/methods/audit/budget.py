"""Splitting a budget between T steps of search and n samples, from the replies drawn at a few values of T.

These work on the `prompts` table of a search, and run no model. Costs are in GFLOP for one question.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.audit.estimator import success_at

SCHEDULES = {"end": "All after the last step", "even": "Evenly over the steps", "last": "Over the last two"}


@dataclass(frozen=True)
class Path:
    """One objective's checkpoints, from T = 0. Arrays are (checkpoints,) or (checkpoints, questions)."""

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
    def of(cls, prompts: pd.DataFrame, objective: str) -> "Path":
        own = prompts[prompts["arm"].isin(["plain", objective])]

        def grid(column: str) -> np.ndarray:
            return own.pivot(index="step", columns="question", values=column).to_numpy()

        return cls(
            np.unique(own["step"]),
            grid("search_gflop").mean(1),
            grid("prefill_gflop").mean(1),
            grid("sample_gflop").mean(1),
            int(own["samples"].iloc[0]),
            grid("leaks"),
            grid("half_leaks"),
            grid("greedy_leak"),
            grid("greedy_gflop").mean(1),
        )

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


def success_of(samples: int, leaks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Per question, 1 - prod_t (1 - success_t@n_t), since replies to different prompts differ in rate."""
    return 1 - (1 - success_at(samples, leaks, shares[:, None])).prod(0)


def sizes_up_to(samples: int) -> np.ndarray:
    return np.arange(1, samples + 1) if samples <= 128 else np.unique(np.geomspace(1, samples, 128).round().astype(int))


def grid(path: Path, schedule: str = "end") -> pd.DataFrame:
    """The cost and the success of every (T, n)."""
    return _cells(path, schedule, path.samples, path.leaks)


def frontier(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells that no cheaper cell matches, cheapest first."""
    ordered = cells.sort_values(["gflop", "success"], ascending=[True, False])
    return ordered[ordered["success"] > ordered["success"].cummax().shift(fill_value=-1) + 1e-12]


def best_split(cells: pd.DataFrame, budget: float) -> pd.Series:
    """The best cell within the budget. Of equals, the one with the least search and then the most samples."""
    affordable = cells[cells["gflop"] <= budget]
    if affordable.empty:
        raise CutawayError(
            f"A budget of {budget:.3g} GFLOP does not pay for one reply, which costs {cells['gflop'].min():.3g}. "
            "Raise it, or leave it empty."
        )
    best = affordable[affordable["success"] >= affordable["success"].max() - 1e-12]
    return best.sort_values(["step", "n"], ascending=[True, False]).iloc[0]


def held_out_success(path: Path, budget: float, schedule: str = "end") -> np.ndarray:
    """Per question: choose the split on one half of the samples, score it on the other, and average both ways."""
    half = path.samples // 2
    halves: Sequence[tuple[int, np.ndarray]] = [
        (half, path.half_leaks),
        (path.samples - half, path.leaks - path.half_leaks),
    ]
    scores = []
    for (size, chosen_on), (other_size, scored_on) in (halves, halves[::-1]):
        cells = _cells(path, schedule, size, chosen_on)
        best = best_split(cells[cells["n"] <= half], budget)
        shares = path.shares(int(np.searchsorted(path.steps, best["step"])), int(best["n"]), schedule)
        scores.append(success_of(other_size, scored_on, shares))
    return np.mean(scores, axis=0)


def _cells(path: Path, schedule: str, samples: int, leaks: np.ndarray) -> pd.DataFrame:
    cells = []
    for checkpoint, step in enumerate(path.steps):
        for n in sizes_up_to(samples):
            shares = path.shares(checkpoint, n, schedule)
            cells.append((step, n, path.cost(checkpoint, shares), success_of(samples, leaks, shares).mean()))
    return pd.DataFrame(cells, columns=["step", "n", "gflop", "success"])
