"""A mixture of round Gaussians, whose denoiser, posterior, transitions and value all have closed forms."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from cutaway.engine.methods.glass.steps import kernel, noise_like


@dataclass(frozen=True)
class Mixture:
    """Σ_k weight_k N(mean_k, variance I). Call it as a denoiser."""

    means: Tensor  # (components, dimensions)
    log_weights: Tensor  # (components,), up to a constant
    variance: float

    def __call__(self, x: Tensor, t: float) -> Tensor:
        """E[z | x_t = x]: the means, averaged by each component's chance of x, then drawn toward x."""
        spread = t**2 * self.variance + (1 - t) ** 2
        # That average is attention. With the constant as one more column, torch never forms the n × k table.
        constant = self.log_weights - t**2 * self.means.square().sum(-1) / (2 * spread)
        keys = torch.cat([t / spread * self.means, constant[:, None]], 1)
        spare = 0 if x.is_cpu else -keys.shape[1] % 8  # CUDA's kernel for that takes widths in eights
        parts = (pad(part, (0, spare)) for part in (pad(x, (0, 1), value=1.0), keys, pad(self.means, (0, 1))))
        query, key, value = (part[None, None] for part in parts)
        mean = scaled_dot_product_attention(query, key, value, scale=1.0)[0, 0, :, : x.shape[1]]
        return mean + t * self.variance / spread * (x - t * mean)

    def sample(self, count: int, generator: Generator | None = None) -> Tensor:
        weights = self.log_weights.softmax(0).to(generator.device if generator else self.means.device)
        centres = self.means[torch.multinomial(weights, count, True, generator=generator).to(self.means.device)]
        return centres + math.sqrt(self.variance) * noise_like(centres, generator)

    def density(self, points: Tensor) -> Tensor:
        weights = self.log_weights.softmax(0) / (2 * math.pi * self.variance) ** (self.means.shape[1] / 2)
        # Floored, since exp is many times slower where it underflows.
        parts = (torch.cdist(part, self.means).square() / (-2 * self.variance) for part in points.split(1024))
        return torch.cat([exponent.clamp_min(-50).exp() @ weights for exponent in parts])

    def posterior(self, x: Tensor, t: float) -> "Mixture":
        """p(z | x_t) for one state."""
        spread = t**2 * self.variance + (1 - t) ** 2
        miss = x - t * self.means
        log_weights = self.log_weights - miss.square().sum(-1) / (2 * spread)
        gain = t * self.variance / spread
        return Mixture(self.means + gain * miss, log_weights, self.variance * (1 - t) ** 2 / spread)

    def transition(self, x: Tensor, t: float, t_next: float, rho: float) -> "Mixture":
        """The law of the later state, given one state."""
        z, law = self.posterior(x, t), kernel(t, t_next, rho)
        return Mixture(law.gamma * x + law.alpha * z.means, z.log_weights, law.alpha**2 * z.variance + law.sigma**2)

    def value(self, target: Tensor, width: float) -> Tensor:
        """log E[exp R(z)], for R = −‖z − target‖² / 2 width²."""
        spread = width**2 + self.variance
        near = self.log_weights.log_softmax(0) - (self.means - target).square().sum(-1) / (2 * spread)
        return near.logsumexp(0) + len(target) / 2 * math.log(width**2 / spread)
