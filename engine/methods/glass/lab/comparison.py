"""What a comparison of samplers needs: the samplers, a count of their calls, and the measures."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import Denoiser, Sampler
from cutaway.engine.methods.glass.lab.settings import NAMES, SamplerName, SamplingSettings
from cutaway.engine.progress import Progress

_DIRECTIONS = 32
_EXACT_PER_SAMPLE = 4


class Counted:
    """A denoiser that counts the states it is given, and hands each answer to `after`."""

    def __init__(self, denoise: Denoiser, after: Callable[[Tensor], object] | None = None) -> None:
        self._denoise, self._after = denoise, after
        self.calls = 0

    def __call__(self, x: Tensor, t: float) -> Tensor:
        denoised = self._denoise(x, t)
        self.calls += len(x)
        if self._after:
            self._after(denoised)
        return denoised


def samplers_of(settings: SamplingSettings, clock: Sequence[float]) -> dict[str, Sampler]:
    names = get_args(SamplerName) if settings.baselines else (settings.sampler,)
    shape = (settings.steps, settings.inner_steps)
    return {n: Sampler(n, *shape, "ddpm" if settings.ddpm_rho else settings.rho, settings.order, clock) for n in names}


def with_progress(
    denoise: Denoiser, name: str, calls: int, progress: Progress, after: Callable[[Tensor], object] | None = None
) -> Counted:
    """A denoiser that reports its way through `calls` calls on the whole batch."""

    def report(denoised: Tensor) -> None:
        progress.stage(f"Running {NAMES[name]}", counted.calls / len(denoised), calls)
        if after:
            after(denoised)

    counted = Counted(denoise, report)
    return counted


def own_generator(generator: Generator) -> Generator:
    """A stream for one sampler alone, so that its samples are the same with or without the baselines."""
    return Generator().manual_seed(generator.initial_seed() ^ 0x9E3779B9)


def with_comparison(output: Output, rows: list[dict[str, Any]], kept: str) -> Output:
    """A row per sampler becomes the table and the metrics: `error_sde`, say, and plain `error` for the one kept."""
    output.tables = {"comparison": pd.DataFrame(rows), **output.tables}
    for row in rows:
        measures = {name: value for name, value in row.items() if name != "sampler"}
        output.metrics |= {f"{name}_{row['sampler']}": value for name, value in measures.items()}
        if row["sampler"] == kept:
            output.metrics |= measures
    return output


class SlicedWasserstein:
    """The sliced Wasserstein-1 distance of `count` samples from a law: its mean over 32 directions.

    The law stands as four times as many of its own draws. `floor` is the distance of a perfect sampler.
    """

    def __init__(self, draw: Callable[[int, Generator], Tensor], count: int, generator: Generator) -> None:
        self._exact = _sorted_projections(draw(count * _EXACT_PER_SAMPLE, generator))
        self.floor = self.error(draw(count, generator))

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
    flat = points.flatten(1).cpu().numpy()
    if flat.shape[1] == 2:
        angles = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
        directions = np.stack([np.cos(angles), np.sin(angles)], 1)
    else:
        directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, flat.shape[1]))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.sort(directions.astype(np.float32) @ flat.T)
