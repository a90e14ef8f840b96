"""Sampling and posterior sampling on an image model."""

import numpy as np
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import measures
from cutaway.engine.methods.glass.lab.lineup import metered, own_generator, sample_count, samplers_of, with_comparison
from cutaway.engine.methods.glass.lab.sampler import Sampler, denoise_checked, log_mean_exp
from cutaway.engine.methods.glass.lab.settings import PosteriorSettings, SampleSettings
from cutaway.engine.methods.glass.lab.studio import STRIP_COLUMNS, Studio
from cutaway.engine.methods.glass.rewards import score
from cutaway.engine.progress import Progress

_FILM_FRAMES = 7
_ORIGINAL_CALLS = 30


def sample(studio: Studio, settings: SampleSettings, progress: Progress) -> Output:
    count, generator = sample_count(studio, settings.samples, 2000, 4), Generator().manual_seed(settings.seed)
    noise, rows, arrays = studio.noise(count, generator), [], {}
    calls = settings.steps * settings.inner_steps
    filmed = sorted({round(call) for call in np.linspace(1, calls, _FILM_FRAMES, endpoint=False)})
    for name, sampler in samplers_of(settings, studio.clock).items():
        film = _Film(studio, name, filmed)
        denoise = metered(studio.denoise, name, calls, progress, film.after_call)
        samples = sampler.sample(denoise, noise, own_generator(generator))
        studio.strip[name] = np.concatenate([*film.frames, studio.thumbnails(samples)])[:STRIP_COLUMNS]
        arrays["samples" if name == settings.sampler else f"samples_{name}"] = studio.export(samples)
        rows.append({"sampler": name, "model_calls": denoise.calls // count})
    finished = [f"image {number}" for number in range(1, count + 1)]
    output = studio.output(columns=[*(f"call {call}" for call in filmed), *finished][:STRIP_COLUMNS])
    output.arrays |= arrays
    return with_comparison(output, rows, settings.sampler)


@torch.no_grad()
def posterior(studio: Studio, settings: PosteriorSettings, progress: Progress) -> Output:
    """Every draw starts from one noisy copy of the user's image, or else each from an image that the model made."""
    count, generator = sample_count(studio, settings.samples, 20_000, 8), Generator().manual_seed(settings.seed)
    t, model, (reward, about) = settings.time, studio.denoise, studio.reward(settings)
    if t < studio.clock[0]:
        raise CutawayError(f"This model's noisiest time is {studio.clock[0]:.4f}. Choose a time after that.")
    if settings.image:
        originals = studio.read(settings.image)
    else:
        maker = Sampler("ode", 1, _ORIGINAL_CALLS, clock=studio.clock)
        originals = maker.sample(metered(model, "original", maker.calls, progress), studio.noise(count, generator))
    x = t * originals + (1 - t) * studio.noise(len(originals), generator)
    mean = denoise_checked(model, x, t)
    rows, arrays = [], {}
    studio.strip |= {"original": studio.thumbnails(originals), "noisy": studio.thumbnails(x)}
    studio.strip["mean"] = studio.thumbnails(mean)
    for name, sampler in samplers_of(settings, studio.clock).items():
        denoise = metered(model, name, sampler.calls, progress, studio.previewer(name))
        draws = sampler.finish(denoise, x.expand(count, *model.shape), t, own_generator(generator))
        studio.strip[name] = studio.thumbnails(draws)
        arrays["samples" if name == settings.sampler else f"samples_{name}"] = studio.export(draws)
        rows.append(
            {
                "sampler": name,
                "spread": measures.spread(draws, originals, mean),
                "detail": measures.detail(model.decode(draws), model.decode(originals)),
                **({"value": float(log_mean_exp(score(reward, draws)))} if settings.image else {}),
                "model_calls": denoise.calls // count,
            }
        )
    output = studio.output(**about)
    output.arrays |= arrays
    if settings.image:  # a value is of one state
        output.metrics["value_denoised"] = float(score(reward, mean))
    return with_comparison(output, rows, settings.sampler)


class _Film:
    """The model's guess at the first image, at a few of the calls."""

    def __init__(self, studio: Studio, row: str, filmed: list[int]) -> None:
        self._studio, self._row, self._filmed = studio, row, filmed
        self._calls = 0
        self.frames: list[np.ndarray] = []

    def after_call(self, denoised: Tensor) -> None:
        self._calls += 1
        if self._calls in self._filmed and denoised.isfinite().all():
            self.frames.append(self._studio.thumbnails(denoised[:1]))
        if self.frames:
            self._studio.preview(self._row, lambda: np.concatenate(self.frames))
