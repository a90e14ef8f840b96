"""The five samplers behind one interface. All spend `steps × inner_steps` model calls on a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Literal, get_args

import numpy as np
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.methods.glass import steps as step
from cutaway.engine.methods.glass.rewards import Reward, estimate_value
from cutaway.engine.methods.glass.steps import Denoiser, Watch, noise_like

SamplerName = Literal["glass", "ode", "sde", "ancestral", "sde2"]
LastCall = dict[float, Tensor]  # its time and its answer, or empty
_FEW_INNER_STEPS = 4


@dataclass(frozen=True)
class Sampler:
    """Samples with any `denoise(x, t)` that gives E[z | x_t = x], where x_t = t z + (1 − t) ε.

    `glass` makes `steps` transitions of `inner_steps` calls each. The others cross each of those intervals in
    `inner_steps` steps of their own: `ode` by DDIM, `sde` by Euler–Maruyama, `ancestral` by DDPM's step and `sde2` by
    its second-order form. `clock` lists times that the model counts as evenly spaced; it ends at 1.
    `rho` is the correlation of the noise before and after a transition. `order` 1 is the paper's Euler step.
    """

    name: SamplerName = "glass"
    steps: int = 5
    inner_steps: int = 10
    rho: float | Literal["ddpm"] = 0.4
    order: int = 2
    clock: Sequence[float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        if self.name not in get_args(SamplerName):
            raise CutawayError(f"There is no sampler {self.name!r}. {suggest(str(self.name), get_args(SamplerName))}")
        for name in ("steps", "inner_steps"):
            require_count(name, getattr(self, name))
        if self.rho != "ddpm" and not (isinstance(self.rho, Real) and abs(float(self.rho)) <= 1):
            raise CutawayError(f'rho cannot be {self.rho!r}: it is a correlation. Choose from -1 to 1, or "ddpm".')
        if self.order not in (1, 2):
            raise CutawayError(f"order cannot be {self.order!r}. Choose 1 (the paper's Euler step) or 2.")
        if len(self.clock) < 2 or self.clock[0] < 0 or self.clock[-1] != 1 or not (np.diff(self.clock) > 0).all():
            raise CutawayError("The clock must rise from a time of 0 or more (noise) to exactly 1 (data).")

    @property
    def calls(self) -> int:
        """The model calls that one sample costs."""
        return self.steps * self.inner_steps

    def sample(self, denoise: Denoiser, noise: Tensor, generator: Generator | None = None) -> Tensor:
        """A sample for each row of `noise`, which is standard normal."""
        return self.finish(denoise, self.start(noise), self.clock[0], generator)

    def posterior(self, denoise: Denoiser, x: Tensor, t: float, generator: Generator | None = None) -> Tensor:
        """A draw from p(z | x_t) for each row of `x`. Only DDPM's transitions chain to that law, so rho is theirs."""
        return replace(self, rho="ddpm").finish(denoise, x, t, generator)

    def value(
        self, denoise: Denoiser, x: Tensor, t: float, reward: Reward, draws: int, generator: Generator | None = None
    ) -> Tensor:
        """log E[exp R(z) | x_t] for each row of `x`, from `draws` posterior samples."""
        require_count("draws", draws)
        z = self.posterior(denoise, x.repeat_interleave(draws, 0), t, generator)
        return estimate_value(reward, z, len(x))

    @property
    def collapses(self) -> bool:
        """Whether so few inner steps at this rho would lose a third of the spread that DDPM's rho keeps."""
        is_at_risk = self.name == "glass" and self.rho != "ddpm" and self.inner_steps <= _FEW_INNER_STEPS
        return is_at_risk and self._spread() < replace(self, rho="ddpm")._spread() * 2 / 3

    def start(self, noise: Tensor) -> Tensor:
        """The state at the clock's first time, which a DDPM model puts just after 0."""
        if not isinstance(noise, Tensor) or not noise.is_floating_point() or noise.ndim == 0 or len(noise) == 0:
            raise CutawayError("The noise must be a float tensor with a row per sample, such as torch.randn(64, 2).")
        if self.collapses:
            raise CutawayError(
                f"With rho={self.rho} and inner_steps={self.inner_steps}, samples collapse: those of a normal law "
                f'would keep {self._spread():.0%} of its spread. Raise inner_steps, or set rho to "ddpm".'
            )
        return math.hypot(self.clock[0], 1 - self.clock[0]) * noise

    @torch.no_grad()
    def finish(self, denoise: Denoiser, x: Tensor, t: float, generator: Generator | None = None) -> Tensor:
        """Carry states from time t to data."""
        _require_interval(t, 1.0)
        # Euler–Maruyama's error grows with its longest step in t, so it does best on the plain clock.
        paced = replace(self, clock=(0.0, 1.0)) if self.name == "sde" else self
        last: LastCall = {}
        for now, then in pairwise(paced.times(self.steps, t)):
            x = self.transition(denoise, x, now, then, generator, last=last)
        return x

    @torch.no_grad()
    def transition(
        self,
        denoise: Denoiser,
        x: Tensor,
        t: float,
        t_next: float,
        generator: Generator | None = None,
        *,
        denoised: Tensor | None = None,
        watch: Watch | None = None,
        last: LastCall | None = None,
    ) -> Tensor:
        """Move from t to t_next in `inner_steps` calls, or one fewer if `denoised` already holds D(x, t).

        `watch` is given the state at each call: for GLASS, the inner flow's. `sde2` extrapolates from its last call,
        which it keeps in `last`: give each transition of a sample the same dict.
        """
        _require_interval(t, t_next)
        denoised = denoise_checked(denoise, x, t) if denoised is None else denoised
        if self.name == "glass":
            noise, rho = noise_like(x, generator), self.correlation(t, t_next)
            x = step.glass_transition(denoise, x, t, t_next, rho, self.inner_steps, self.order, noise, denoised, watch)
        else:
            last = {} if last is None else last
            for number, (now, then) in enumerate(pairwise(self.inner_times(t, t_next))):
                if watch:
                    watch(x)
                guess = denoised = denoise(x, now) if number else denoised
                if self.name == "sde2":
                    if last:
                        t_before, earlier = last.popitem()
                        guess = step.extrapolated(denoised, earlier, t_before, now, then)
                    last[now] = denoised
                x = self._small_step(x, guess, now, then, generator)
        return _require_finite(x, f"between t = {t:.3g} and {t_next:.3g}")

    def correlation(self, t: float, t_next: float) -> float:
        """The rho of the law that this sampler's transition aims at. The SDE samplers aim at DDPM's."""
        return step.ddpm_rho(t, t_next) if self.rho == "ddpm" or self.name != "glass" else float(self.rho)

    def times(self, count: int, start: float | None = None, end: float = 1.0) -> list[float]:
        """`count` intervals, even on the model's clock."""
        start = self.clock[0] if start is None else start
        clock = np.asarray(self.clock)
        ticks = np.arange(len(clock))
        first, last = np.interp([start, end], clock, ticks)
        between = np.interp(np.linspace(first, last, count + 1), ticks, clock)
        return [start, *between[1:-1].tolist(), end]

    def model_times(self, t: float, t_next: float) -> list[float]:
        """The time that the denoiser is given at each call of a transition. For GLASS it is the paper's t*."""
        if self.name != "glass":
            return self.inner_times(t, t_next)[:-1]
        law = step.transition_kernel(t, t_next, self.correlation(t, t_next))
        grid = step.inner_grid(law, self.inner_steps, step.starting_noise(t, t_next, self.order))
        return [step.equivalent_time(t, r) for r in grid[:-1]]

    def inner_times(self, t: float, t_next: float) -> list[float]:
        """The ends of the small steps in which an ODE or SDE sampler crosses a transition."""
        if self.name == "sde":
            return np.linspace(t, t_next, self.inner_steps + 1).tolist()
        return self.times(self.inner_steps, t, t_next)

    def _spread(self) -> float:
        """The deviation of GLASS's samples of a standard normal law, for which each transition is linear."""

        def exact(x: Tensor, t: float) -> Tensor:
            return x * t / (t**2 + (1 - t) ** 2)

        (x, noise), spread = (
            torch.eye(2, dtype=torch.float64, device="cpu"),
            math.hypot(self.clock[0], 1 - self.clock[0]),
        )
        for t, t_next in pairwise(self.times(self.steps)):
            plan = (t, t_next, self.correlation(t, t_next), self.inner_steps, self.order)
            spread = float(step.glass_transition(exact, spread * x, *plan, noise, exact(spread * x, t)).norm())
        return spread

    def _small_step(self, x: Tensor, denoised: Tensor, t: float, t_next: float, generator: Generator | None) -> Tensor:
        if self.name == "ode":
            return step.ode_step(x, denoised, t, t_next)
        rule = step.euler_maruyama_step if self.name == "sde" else step.ancestral_step
        return rule(x, denoised, t, t_next, noise_like(x, generator))


def from_velocity(velocity: Denoiser) -> Denoiser:
    """The denoiser of a flow-matching model whose `velocity(x, t)` predicts z − ε."""
    return lambda x, t: x + (1 - t) * velocity(x, t)


def denoise_checked(denoise: Denoiser, x: Tensor, t: float) -> Tensor:
    denoised = denoise(x, t)
    if not isinstance(denoised, Tensor) or denoised.shape != x.shape:
        found = f"shape {tuple(denoised.shape)}" if isinstance(denoised, Tensor) else f"a {type(denoised).__name__}"
        raise CutawayError(f"The denoiser returned {found}. It must return a tensor shaped like x, {tuple(x.shape)}.")
    return _require_finite(denoised, f"at t = {t:.3g}")


def require_count(name: str, count: object) -> None:
    if not isinstance(count, Integral) or int(count) < 1:
        raise CutawayError(f"{name} cannot be {count!r}. Choose a whole number, 1 or more.")


def _require_finite(x: Tensor, when: str) -> Tensor:
    if not x.isfinite().all():
        raise CutawayError(
            f"The model gave NaN or infinity {when}. Try float32, weaker guidance, "
            "or a clock that starts after 0 if the model is not defined there."
        )
    return x


def _require_interval(t: float, t_next: float) -> None:
    if not 0 <= t < t_next <= 1:
        raise CutawayError(f"Cannot go from t = {t} to {t_next}. Time runs forward, from 0 (noise) to 1 (data).")
