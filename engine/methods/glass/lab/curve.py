"""Reward against model calls. Each method gets its own best split of a budget, chosen by trials on other seeds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import Reward, Sampler, best_of, steer
from cutaway.engine.methods.glass.lab.comparison import Counted
from cutaway.engine.methods.glass.lab.settings import NAMES, CurveSettings, SteerSettings
from cutaway.engine.methods.glass.lab.spaces import ImageSpace, Space, most_rows, open_space
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

# In the order in which they are tried. Under 4 calls a sample is a blur, which some rewards would prefer.
_STEERING = ((4, 2), (4, 1), (8, 1), (2, 2), (4, 4), (8, 2), (16, 1), (16, 2), (8, 4), (32, 1), (4, 8), (16, 4))
_PLAIN = ((1, 8), (1, 4), (1, 16), (1, 6), (1, 12), (1, 32), (1, 64))
_IMAGE_SPLITS = 3
_COLOUR_BETA = 100.0  # a colour's reward spans only a few tenths
_TRIALS, _SEARCHES = 1, 2  # the two streams of seeds


class Split(NamedTuple):
    sampler: Sampler
    particles: int


@dataclass
class Searcher:
    """Runs searches for one reward on one model."""

    space: Space
    settings: CurveSettings | SteerSettings
    progress: Progress

    def __post_init__(self) -> None:
        self.reward: Reward
        self.reward, self.about = self.space.reward(self.settings)
        usual = _COLOUR_BETA if self.about["reward"] == "colour" else 1.0
        self.beta = usual if self.settings.beta is None else self.settings.beta

    def splits(self, name: str, budget: int, most: int | None = None) -> list[Split]:
        """The ways to spend at most `budget` calls on two or more particles."""
        rho: Any = "ddpm" if self.settings.ddpm_rho else self.settings.rho
        kind: Any = "ode" if name == "best_of_n" else name
        usual, found = Sampler(kind, rho=rho, order=self.settings.order, clock=self.space.clock), []
        for steps, inner_steps in _PLAIN if name == "best_of_n" else _STEERING:
            sampler = replace(usual, steps=steps, inner_steps=inner_steps)
            is_glass_in_name_only = name == "glass" and inner_steps == 1  # one inner step is DDIM's
            fits = 2 <= budget // sampler.calls <= most_rows(self.space)
            if fits and not is_glass_in_name_only and not sampler.collapses:
                found.append(Split(sampler, budget // sampler.calls))
        return found[: most or (_IMAGE_SPLITS if isinstance(self.space, ImageSpace) else None)]

    def try_out(self, name: str, splits: list[Split], trials: int, budget: int) -> list[float]:
        """Each split's mean reward, on seeds that no reported search has."""
        return [float(self.search(name, split, trials, budget, _TRIALS)[0].mean()) for split in splits]

    def search(self, name: str, split: Split, count: int, budget: int, stream: int) -> tuple[Tensor, Tensor, int]:
        """The best reward and particle of each of `count` searches, and the calls that one took."""
        seed = np.random.SeedSequence([self.settings.seed, stream, budget]).generate_state(1)[0]
        generator, (sampler, particles) = Generator().manual_seed(int(seed)), split
        stage = f"{'Trying a split for' if stream == _TRIALS else 'Searching by'} {NAMES[name]} at {budget} calls"
        total = count * particles * sampler.calls
        denoise: Counted = Counted(self.space.denoise, lambda _: self.progress.stage(stage, denoise.calls, total))
        method: Callable[..., Any] = best_of if name == "best_of_n" else steer
        options = {"particles": particles, "generator": generator} | ({"beta": self.beta} if method is steer else {})
        rewards, best, at_once = [], [], most_rows(self.space) // particles
        for done in range(0, count, at_once):
            noise = self.space.noise(min(at_once, count - done) * particles, generator)
            found = method(sampler, denoise, noise, self.reward, **options)
            rewards.append(found.rewards.amax(-1))
            best.append(found.best)
        return torch.cat(rewards), torch.cat(best), denoise.calls // count


def reward_curve(settings: CurveSettings, progress: Progress) -> Output:
    budgets, names = sorted(set(settings.budgets)), list(dict.fromkeys(settings.rivals))
    space = open_space(settings, 16, progress)
    searcher, truth = Searcher(space, settings, progress), getattr(space, "truth", None)
    count = settings.samples or (4 if isinstance(space, ImageSpace) else 200)
    plan = {(budget, name): searcher.splits(name, budget, settings.splits) for budget in budgets for name in names}
    for (budget, name), splits in plan.items():
        if not splits:
            raise CutawayError(f"{NAMES[name]} has no way to spend {budget:,} calls here. Change the budgets, or rho.")

    rows: list[dict[str, Any]] = []
    tried, searches = [], []
    for (budget, name), splits in plan.items():
        place, trials = {"budget": budget, "sampler": name}, settings.trials or max(1, count // 2)
        scores = searcher.try_out(name, splits, trials, budget) if len(splits) > 1 else [np.nan]
        tried += [place | _described(split) | {"reward": score} for split, score in zip(splits, scores, strict=True)]
        split = splits[int(np.argmax(scores))]
        rewards, best, calls = searcher.search(name, split, count, budget, _SEARCHES)
        searches.append(pd.DataFrame(place | {"search": range(count), "reward": rewards.tolist()}))
        row = place | _described(split) | {"model_calls": calls} | mean_interval(rewards.tolist()).as_metrics("reward")
        rows.append(row | ({"log_density": float(truth.log_density(best).mean())} if truth else {}))
        if isinstance(space, ImageSpace):
            space.strip[name] = space.thumbnails(best)

    output = space.output(beta=searcher.beta, **searcher.about)
    output.tables = {"curve": pd.DataFrame(rows), "trials": pd.DataFrame(tried), "rewards": pd.concat(searches)}
    output.metrics |= {f"reward_{row['sampler']}_{row['budget']}": row["reward"] for row in rows}
    output.metrics |= {f"reward_{row['sampler']}": row["reward"] for row in rows[-len(names) :]}
    if truth:
        plain = truth.sample(2000, Generator().manual_seed(settings.seed))
        output.metrics["log_density_exact"] = float(truth.log_density(plain).mean())
    if "glass" in names and len(names) > 1:
        output.tables["gains"] = gains = _gains(output.tables["rewards"])
        for gain in gains[gains["budget"] == budgets[-1]].to_dict("records"):
            output.metrics |= {f"gain_over_{gain['rival']}{end}": gain[f"gain{end}"] for end in ("", "_low", "_high")}
    return output


def _described(split: Split) -> dict[str, Any]:
    return {"particles": split.particles, "steps": split.sampler.steps, "inner_steps": split.sampler.inner_steps}


def _gains(searches: pd.DataFrame) -> pd.DataFrame:
    """GLASS's reward less each rival's, search by search."""
    rows = []
    for budget, each in searches.groupby("budget"):
        rewards = each.pivot(index="search", columns="sampler", values="reward")
        for rival in rewards.columns.drop("glass"):
            gain = mean_interval(rewards["glass"] - rewards[rival])
            rows.append({"budget": budget, "rival": rival} | gain.as_metrics("gain"))
    return pd.DataFrame(rows)
