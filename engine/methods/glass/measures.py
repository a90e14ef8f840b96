"""How samples are judged: distance from an exact law, variety, and the spread of posterior draws."""

import numpy as np
import torch
from torch import Generator, Tensor

from cutaway.engine.methods.glass.mixture import Mixture

_DIRECTIONS = np.stack([wave(np.arange(32) * np.pi / 32) for wave in (np.cos, np.sin)], 1).astype(np.float32)
_EXACT_PER_SAMPLE = 4


class Yardstick:
    """The sliced Wasserstein-1 distance of `count` points from a 2-D law: its mean over 32 directions.

    The law stands as four times as many exact draws. `floor` is the distance of a perfect sampler.
    """

    def __init__(self, law: Mixture, count: int, generator: Generator) -> None:
        self._exact = _sorted_projections(law.sample(count * _EXACT_PER_SAMPLE, generator))
        self.floor = self.error(law.sample(count, generator))

    def error(self, samples: Tensor) -> float:
        own = _sorted_projections(samples)
        return float(np.abs(self._exact.reshape(*own.shape, -1) - own[..., None]).mean())


def diversity(particles: Tensor) -> Tensor:
    """For each search, the root mean square gap between two of its particles, per coordinate."""
    return (2 * particles.flatten(2).var(1).mean(-1)).sqrt()


def spread(draws: Tensor, originals: Tensor, mean: Tensor) -> float:
    """How far posterior draws lie from their mean, over how far the true originals do. Exact draws give 1."""
    return float((draws - mean).square().mean() / (originals - mean).square().mean())


def detail(draws: Tensor, originals: Tensor) -> float:
    """The images' Laplacian energy over the originals'. Blur gives less than 1, and leftover noise more."""

    def energy(x: Tensor) -> Tensor:
        return (torch.diff(x, 2, -1)[..., 1:-1, :] + torch.diff(x, 2, -2)[..., 1:-1]).square().mean()

    return float(energy(draws) / energy(originals))


def _sorted_projections(points: Tensor) -> np.ndarray:
    return np.sort(_DIRECTIONS @ points.cpu().numpy().T)
