"""Three ways to spend model calls on a reward: Feynman–Kac steering, best-of-N and reward guidance."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.glass.rewards import Reward, score
from cutaway.engine.methods.glass.sampler import LastCall, Sampler, denoise_checked, require_count
from cutaway.engine.methods.glass.steps import Denoiser

COLLAPSED_BELOW = 1.5  # effective particles
_FIRST_GUIDED_TIME = 0.05  # before it, an ε model's errors, which grow as 1/t², swamp the gradient


@dataclass(frozen=True)
class Generation:
    """The particles after one transition. Every tensor opens with (searches, particles)."""

    time: float
    guesses: Tensor  # the denoised particles; in the last generation, the samples
    rewards: Tensor
    weights: Tensor  # sum to 1 within a search
    parents: Tensor  # places in the generation before

    @property
    def effective_size(self) -> Tensor:
        return 1 / self.weights.square().sum(-1)


@dataclass
class Search:
    """Independent searches, run as one batch. `particles`, `rewards` and `weights` are those of the last generation."""

    generations: list[Generation] = field(default_factory=list)

    @property
    def particles(self) -> Tensor:
        return self.generations[-1].guesses

    @property
    def rewards(self) -> Tensor:
        return self.generations[-1].rewards

    @property
    def weights(self) -> Tensor:
        """With these, the particles are a sample of p(z) exp(beta R(z))."""
        return self.generations[-1].weights

    @property
    def best(self) -> Tensor:
        """The highest-scoring particle of each search."""
        return self.particles[range(len(self.particles)), self.rewards.argmax(-1)]

    def collapse(self) -> str | None:
        """A message if, at some resampling, most searches put nearly all their weight on one particle."""
        count = self.rewards.shape[1]
        for number, generation in enumerate(self.generations[:-1], 1):
            if count > 2 and (size := float(generation.effective_size.median())) < COLLAPSED_BELOW:
                return (
                    f"The weights collapsed after transition {number}: {size:.1f} of {count} particles are "
                    "effective, so the later ones share an ancestor and look alike. "
                    "For variety, lower beta or add particles."
                )
        return None


@torch.no_grad()
def steer(
    sampler: Sampler,
    denoise: Denoiser,
    noise: Tensor,
    reward: Reward,
    *,
    beta: float = 1.0,
    particles: int | None = None,
    generator: Generator | None = None,
    watch: Callable[[Search], object] | None = None,
) -> Search:
    """Sequential Monte Carlo toward p(z) exp(beta R(z)). Each `particles` rows of `noise` are one search.

    After a transition a particle weighs exp(beta (R(D) − its parent's R(D))), and the search is resampled.
    The call that scores a particle opens its next transition, so the cost is that of plain sampling.
    """
    x = sampler.start(noise)
    searches, particles = _search_shape(len(x), particles)
    if not math.isfinite(beta):
        raise CutawayError(f"beta cannot be {beta}. Choose a finite strength, such as 1.")
    search, denoised, last = Search(), None, LastCall()
    parents = torch.arange(particles, device=x.device).expand(searches, -1)
    first_rows = torch.arange(searches, device=x.device)[:, None] * particles
    inherited = x.new_zeros(searches, particles)
    for t, t_next in pairwise(sampler.times(sampler.steps)):
        x = sampler.transition(denoise, x, t, t_next, generator, denoised=denoised, last=last)
        denoised = x if t_next == 1 else denoise_checked(denoise, x, t_next)
        rewards = score(reward, denoised).view(searches, particles)
        weights = (beta * (rewards - inherited)).softmax(-1)
        if not weights.isfinite().all():
            raise CutawayError("The particles' weights collapsed: beta times the reward overflows. Scale either down.")
        search.generations.append(Generation(t_next, denoised.unflatten(0, rewards.shape), rewards, weights, parents))
        if watch:
            watch(search)
        if t_next < 1:
            parents = systematic_resample(weights, generator)
            rows = (first_rows + parents).flatten()
            x, denoised, inherited = x[rows], denoised[rows], rewards.gather(1, parents)
            last = {time: answer[rows] for time, answer in last.items()}
    return search


@torch.no_grad()
def best_of(
    sampler: Sampler,
    denoise: Denoiser,
    noise: Tensor,
    reward: Reward,
    *,
    particles: int | None = None,
    generator: Generator | None = None,
) -> Search:
    """Best-of-N, the baseline: independent samples, scored at the end. Each `particles` rows are one search."""
    shape = _search_shape(len(noise), particles)
    z = sampler.sample(denoise, noise, generator)
    rewards = score(reward, z).view(shape)
    parents = torch.arange(shape[1], device=z.device).expand(shape)
    return Search([Generation(1.0, z.unflatten(0, shape), rewards, torch.full_like(rewards, 1 / shape[1]), parents)])


def guided(denoise: Denoiser, reward: Reward, strength: float = 1.0) -> Denoiser:
    """Reward guidance: D + strength (1 − t)² / t ∇ R(D(x, t)). Each call also makes a backward pass."""

    def guided_denoise(x: Tensor, t: float) -> Tensor:
        if t < _FIRST_GUIDED_TIME:
            return denoise(x, t)
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            denoised = denoise(x, t)
            rewards = score(reward, denoised)
            if not rewards.requires_grad:
                raise CutawayError("Reward guidance needs a reward that torch can differentiate. Use steering alone.")
            (gradient,) = torch.autograd.grad(rewards.sum(), x)
        return denoised.detach() + strength * (1 - t) ** 2 / t * gradient

    return guided_denoise


def systematic_resample(weights: Tensor, generator: Generator | None) -> Tensor:
    """Parents for each row of weights. A particle of weight w gets ⌊N w⌋ or ⌈N w⌉ children."""
    searches, count = weights.shape
    offsets = torch.rand(searches, 1, generator=generator, device=generator.device if generator else weights.device)
    marks = (offsets.to(weights) + torch.arange(count, device=weights.device)) / count
    return torch.searchsorted(weights.cumsum(-1), marks, right=True).clamp_max(count - 1)


def _search_shape(rows: int, particles: int | None) -> tuple[int, int]:
    particles = rows if particles is None else particles
    require_count("particles", particles)
    if rows % particles:
        raise CutawayError(f"{rows} rows of noise do not split into searches of {particles} particles. Change either.")
    return rows // particles, particles
