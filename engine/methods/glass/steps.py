"""One step of each sampler, from time t to a later time.

Time runs from noise (0) to data (1), and x_t = t z + (1 − t) ε. A denoiser gives D(x, t) = E[z | x_t = x].
A model on any other schedule fits this form by rescaling its input, which `pipelines.py` does.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

Denoiser = Callable[[Tensor, float], Tensor]
Watch = Callable[[Tensor], object]


class Kernel(NamedTuple):
    """The next state given this one and the data point: N(alpha z + gamma x_t, sigma² I)."""

    gamma: float
    alpha: float
    sigma: float


def glass_transition(
    denoise: Denoiser,
    x: Tensor,
    t: float,
    t_next: float,
    rho: float,
    inner_steps: int,
    order: int,
    noise: Tensor,
    denoised: Tensor,
    watch: Watch | None = None,
) -> Tensor:
    """The paper's Algorithm 1, in the variables that need no matrix: dw/dr = D(x*, t*), from w = noise.

    The inner state is x̄_s = gamma x + σ̄_s w. Its sufficient statistic with x is h / SNR(t*), where
    h = t x / (1 − t)² + r w. `denoised` is D(x, t), the first of the `inner_steps` calls.
    Order 1 is the paper's Euler step. Order 2 extrapolates from the previous call, at no extra cost.
    """
    law, start = transition_kernel(t, t_next, rho), starting_noise(t, t_next, order)
    r = inner_grid(law, inner_steps, start)
    w = noise
    previous = slope = denoised
    for m in range(inner_steps):
        if m:
            w = w + (r[m] - r[m - 1]) * slope
            t_star = equivalent_time(t, r[m])
            h = t / (1 - t) ** 2 * x + r[m] * w
            slope = current = denoise((1 - t_star) ** 2 / t_star * h, t_star)
            if order == 2 and math.isfinite(r[m + 1]):
                # Capped, since the last steps in r are far longer than the one before.
                slope = current + 0.5 * min(1.0, (r[m + 1] - r[m]) / (r[m] - r[m - 1])) * (current - previous)
            previous = current
        if watch:
            watch(law.gamma * x + (start + m / inner_steps * (law.sigma - start)) * w)
    return law.gamma * x + law.alpha * slope + law.sigma * (w - r[-2] * slope)


def transition_kernel(t: float, t_next: float, rho: float) -> Kernel:
    """The transition in which the noises at the two times have correlation rho. Every rho keeps the marginals."""
    gamma = rho * (1 - t_next) / (1 - t)
    return Kernel(gamma, t_next - gamma * t, (1 - t_next) * math.sqrt(1 - rho**2))


def ddpm_rho(t: float, t_next: float) -> float:
    """The correlation that gives the transition of DDPM, the time-reversal SDE."""
    return t * (1 - t_next) / ((1 - t) * t_next)


def starting_noise(t: float, t_next: float, order: int) -> float:
    """σ̄_0, the inner flow's first noise level. It is free, and only moves the grid; order 1 keeps it at 1.

    Late in time a posterior is narrow, and calls at noise far wider than it are wasted. So at order 2 the
    transition to data starts from the posterior's own deviation, as it would be for data of variance 1.
    """
    return (1 - t) / math.hypot(t, 1 - t) if order == 2 and t_next == 1 else 1.0


def inner_grid(law: Kernel, inner_steps: int, start: float) -> list[float]:
    """r = s alpha / σ̄_s at s = 0, 1/M, …, 1. The last is infinite if the transition adds no noise."""
    times = [m / inner_steps for m in range(inner_steps)]
    last = law.alpha / law.sigma if law.sigma else math.inf
    return [s * law.alpha / ((1 - s) * start + s * law.sigma) for s in times] + [last]


def equivalent_time(t: float, r: float) -> float:
    """t*: the time at which one state says as much about z as x_t and the inner state do together."""
    root_snr = math.hypot(t / (1 - t), r)
    return root_snr / (1 + root_snr)


def ode_step(x: Tensor, denoised: Tensor, t: float, t_next: float) -> Tensor:
    """Euler on the probability flow, which is DDIM with η = 0."""
    return x + (t_next - t) / (1 - t) * (denoised - x)


def ancestral_step(x: Tensor, denoised: Tensor, t: float, t_next: float, noise: Tensor) -> Tensor:
    """DDPM's own step: the exact kernel, with the mean standing in for a draw of z."""
    law = transition_kernel(t, t_next, ddpm_rho(t, t_next))
    return law.gamma * x + law.alpha * denoised + law.sigma * noise


def extrapolated(denoised: Tensor, earlier: Tensor, t_before: float, t: float, t_next: float) -> Tensor:
    """D at the middle of the step in log SNR, by the line through the call before.

    `ancestral_step` on it is SDE-DPM-Solver++(2M) (Lu et al.). Log SNR is infinite at 0 and 1, so D stays as it is.
    """
    if t_before == 0 or t_next == 1:
        return denoised
    before, now, then = (math.log(time / (1 - time)) for time in (t_before, t, t_next))
    return denoised + (then - now) / (now - before) / 2 * (denoised - earlier)


def euler_maruyama_step(x: Tensor, denoised: Tensor, t: float, t_next: float, noise: Tensor) -> Tensor:
    """dx = (u + ½ ν² ∇log p) dt + ν dW, with ν² = 2 (1 − t) / t kept finite at 0. The last step adds no noise."""
    step = t_next - t
    nu_squared = 0.0 if t_next == 1 else 2 * (1 - t) / max(t, step)
    score = (t * denoised - x) / (1 - t) ** 2
    return ode_step(x, denoised, t, t_next) + step * nu_squared / 2 * score + math.sqrt(step * nu_squared) * noise


def noise_like(x: Tensor, generator: Generator | None) -> Tensor:
    """Drawn on the generator's device, so that a seed gives the same noise wherever the model is."""
    device = generator.device if generator else x.device
    return torch.randn(x.shape, generator=generator, device=device, dtype=x.dtype).to(x.device)
