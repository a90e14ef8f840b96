"""Sampling, posteriors and steering, on 2-D points or an image model. All samplers get the same noise and calls."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import Denoiser, Sampler, Search, best_of, estimate_value, guided, steer
from cutaway.engine.methods.glass.lab.comparison import (
    STRIP_COLUMNS,
    ImageSpace,
    SlicedWasserstein,
    detail,
    diversity,
    open_space,
    own_generator,
    sample_count,
    samplers_of,
    spread,
    with_comparison,
    with_progress,
)
from cutaway.engine.methods.glass.lab.data import Plane, density_grid
from cutaway.engine.methods.glass.lab.settings import (
    SHOWN_DRAWS,
    SHOWN_PATHS,
    PosteriorSettings,
    SampleSettings,
    SteerSettings,
)
from cutaway.engine.progress import Progress
from cutaway.engine.references import locate
from cutaway.engine.stats import mean_interval

_MOST_FRAMES = 50
_VALUE_DRAWS = 20_000
_SNAPSHOT_CALLS = 7
_ORIGINAL_CALLS = 30
_COLOUR_BETA = 100.0  # a colour's reward spans only a few tenths
_SHOWN_SEARCHES, _SHOWN_BEST, _MOST_TREE_PARTICLES = 5, 500, 64


def sample(settings: SampleSettings, progress: Progress) -> Output:
    space = open_space(settings, progress)
    if isinstance(space, Plane):
        return _sample_points(space, settings, progress)
    return _sample_images(space, settings, progress)


def posterior(settings: PosteriorSettings, progress: Progress) -> Output:
    space = open_space(settings, progress)
    if isinstance(space, Plane):
        output = _posterior_points(space, settings, progress)
    else:
        output = _posterior_images(space, settings, progress)
    if settings.steps > 1 and not settings.ddpm_rho:
        output.warnings.append(
            "Only DDPM's transitions chain to the posterior, so these GLASS draws follow another law. "
            "Use one transition, or DDPM's ρ."
        )
    return output


def steering(settings: SteerSettings, progress: Progress) -> Output:
    """Steering by each sampler, beside best-of-N and reward guidance."""
    space, particles = open_space(settings, progress), settings.particles
    count = sample_count(space, settings.samples, 500, 1, particles)
    generator = Generator().manual_seed(settings.seed)
    reward, about = space.reward(settings)
    usual_beta = _COLOUR_BETA if about["reward"] == "colour" else 1.0
    beta = usual_beta if settings.beta is None else settings.beta
    noise, searches, rows = space.noise(count * particles, generator), {}, []
    for name, sampler in _steering_samplers(settings, space).items():
        after = space.previewer(name) if isinstance(space, ImageSpace) else None
        model = guided(space.denoise, reward, settings.reward_guidance) if name == "guided" else space.denoise
        denoise = with_progress(model, name, sampler.calls, progress, after)
        common: dict[str, Any] = {"particles": particles, "generator": own_generator(generator)}
        if name in ("best_of_n", "guided"):
            searches[name] = best_of(sampler, denoise, noise, reward, **common)
        else:
            searches[name] = steer(sampler, denoise, noise, reward, beta=beta, **common)
        if isinstance(space, ImageSpace):
            order = searches[name].rewards[0].argsort(descending=True)
            space.strip[name] = space.thumbnails(searches[name].particles[0, order])
        rows.append({"sampler": name, **_summary(searches[name]), "model_calls": denoise.calls // count})

    output, kept = space.output(beta=beta, **about), searches[settings.sampler]
    output.arrays["samples"] = space.export(kept.best)
    output.arrays["particles"] = np.stack(np.split(space.export(kept.particles.flatten(0, 1)), count))
    output.arrays["weights"] = kept.weights.cpu().numpy()
    best = pd.DataFrame({name: search.rewards.amax(-1).cpu().numpy() for name, search in searches.items()})
    output.tables["rewards"] = best.rename_axis("search").reset_index()
    if particles <= _MOST_TREE_PARTICLES:
        output.tables["family"] = pd.concat([_family(name, search) for name, search in searches.items()])
    _add_pictures(output, space, searches)
    if "best_of_n" in searches:
        gain = mean_interval(best[settings.sampler] - best["best_of_n"])
        output.metrics |= gain.as_metrics("gain") if count > 1 else {"gain": gain.value}
    output.warnings += filter(None, [kept.collapse()])
    if settings.sampler == "ode":
        output.warnings.append("Under an ODE, copies of a particle never part, so steering cannot beat best-of-N.")
    return with_comparison(output, rows, settings.sampler)


def _sample_points(plane: Plane, settings: SampleSettings, progress: Progress) -> Output:
    count, generator = sample_count(plane, settings.samples, 2000, 4), Generator().manual_seed(settings.seed)
    noise, distance = plane.noise(count, generator), SlicedWasserstein(plane.truth, count, generator)
    output, rows = plane.output(name=plane.name), []
    for name, sampler in samplers_of(settings, plane.clock).items():
        denoise = with_progress(plane.denoise, name, sampler.calls, progress)
        samples, times, paths = _trace(sampler, denoise, noise, own_generator(generator))
        output.arrays |= {f"times_{name}": np.array(times), f"paths_{name}": plane.export(paths)}
        rows.append({"sampler": name, "error": distance.error(samples), "model_calls": denoise.calls // count})
        if name == settings.sampler:
            output.arrays["samples"] = plane.export(samples)
    output.arrays |= plane.to_arrays()
    output.metrics["error_floor"] = distance.floor
    return with_comparison(output, rows, settings.sampler)


def _posterior_points(plane: Plane, settings: PosteriorSettings, progress: Progress) -> Output:
    if settings.image is not None:
        raise CutawayError(f"{locate(settings.image).name} needs an image model. Name one, or leave the image out.")
    count, generator = sample_count(plane, settings.samples, 20_000, 8), Generator().manual_seed(settings.seed)
    x, t = plane.standardise(settings.point) if settings.point else plane.usual_state(), settings.time
    law, (reward, about) = plane.truth.posterior(x, t), plane.reward(settings)
    mean, distance = plane.denoise(x[None], t), SlicedWasserstein(law, count, generator)
    output, rows = plane.output(point=plane.export(x).tolist(), mean=plane.export(mean[0]).tolist(), **about), []
    for name, sampler in samplers_of(settings, plane.clock).items():
        denoise = with_progress(plane.denoise, name, sampler.calls, progress)
        draws = sampler.finish(denoise, x.expand(count, 2), t, own_generator(generator))
        output.arrays[f"draws_{name}"] = plane.export(draws[:SHOWN_DRAWS])
        error, value = distance.error(draws), float(estimate_value(reward, draws))
        rows.append({"sampler": name, "error": error, "value": value, "model_calls": denoise.calls // count})
        if name == settings.sampler:
            output.arrays["samples"] = plane.export(draws)
    if about["reward"] == "point":
        exact_value = law.value(plane.target(settings.target), settings.width)
    else:
        exact_value = estimate_value(reward, law.sample(_VALUE_DRAWS, generator))
    output.arrays["exact"] = density_grid(law, plane.standardise(output.arrays["box"]))
    output.metrics |= {
        "error_floor": distance.floor,
        "value_exact": float(exact_value),
        "value_denoised": float(estimate_value(reward, mean)),
    }
    return with_comparison(output, rows, settings.sampler)


def _trace(
    sampler: Sampler, denoise: Denoiser, noise: Tensor, generator: Generator
) -> tuple[Tensor, list[float], Tensor]:
    """The samples, and the first few paths with their times. A GLASS path has a state only between transitions."""
    x, times, states = sampler.start(noise), [], []
    stride, seen = math.ceil(sampler.calls / _MOST_FRAMES), list[Tensor]()
    for t, t_next in itertools.pairwise(sampler.times(sampler.steps)):
        before = x[:SHOWN_PATHS].clone()
        x = sampler.transition(denoise, x, t, t_next, generator, watch=lambda y: seen.append(y[:SHOWN_PATHS].clone()))
        times += [t] if sampler.name == "glass" else sampler.inner_times(t, t_next)[:-1:stride]
        states += [before] if sampler.name == "glass" else seen[::stride]
        seen.clear()
    return x, [*times, 1.0], torch.stack([*states, x[:SHOWN_PATHS]])


def _sample_images(space: ImageSpace, settings: SampleSettings, progress: Progress) -> Output:
    count, generator = sample_count(space, settings.samples, 2000, 4), Generator().manual_seed(settings.seed)
    noise, rows, arrays = space.noise(count, generator), [], {}
    calls = settings.steps * settings.inner_steps
    shown_calls = sorted({round(call) for call in np.linspace(1, calls, _SNAPSHOT_CALLS, endpoint=False)})
    for name, sampler in samplers_of(settings, space.clock).items():
        frames: list[np.ndarray] = []
        denoise = with_progress(space.denoise, name, calls, progress, _record_guesses(space, name, shown_calls, frames))
        samples = sampler.sample(denoise, noise, own_generator(generator))
        space.strip[name] = np.concatenate([*frames, space.thumbnails(samples)])[:STRIP_COLUMNS]
        arrays["samples" if name == settings.sampler else f"samples_{name}"] = space.export(samples)
        rows.append({"sampler": name, "model_calls": denoise.calls // count})
    finished = [f"image {number}" for number in range(1, count + 1)]
    output = space.output(columns=[*(f"call {call}" for call in shown_calls), *finished][:STRIP_COLUMNS])
    output.arrays |= arrays
    return with_comparison(output, rows, settings.sampler)


@torch.no_grad()
def _posterior_images(space: ImageSpace, settings: PosteriorSettings, progress: Progress) -> Output:
    """Every draw starts from one noisy copy of the user's image, or else each from an image that the model made."""
    count, generator = sample_count(space, settings.samples, 20_000, 8), Generator().manual_seed(settings.seed)
    t, model, (reward, about) = settings.time, space.denoise, space.reward(settings)
    if t < space.clock[0]:
        raise CutawayError(f"This model's noisiest time is {space.clock[0]:.4f}. Choose a time after that.")
    if settings.image:
        originals = space.read(settings.image)
    else:
        maker = Sampler("ode", 1, _ORIGINAL_CALLS, clock=space.clock)
        originals = maker.sample(with_progress(model, "original", maker.calls, progress), space.noise(count, generator))
    x = t * originals + (1 - t) * space.noise(len(originals), generator)
    mean = Sampler("glass", 1, 1).posterior(model, x, t, Generator())  # one call gives the mean, whatever the noise
    decoded, rows, arrays = model.decode(originals), [], {}
    space.strip |= {"original": space.thumbnails(originals), "noisy": space.thumbnails(x)}
    space.strip["mean"] = space.thumbnails(mean)
    for name, sampler in samplers_of(settings, space.clock).items():
        denoise = with_progress(model, name, sampler.calls, progress, space.previewer(name))
        draws = sampler.finish(denoise, x.expand(count, *model.shape), t, own_generator(generator))
        space.strip[name] = space.thumbnails(draws)
        arrays["samples" if name == settings.sampler else f"samples_{name}"] = space.export(draws)
        measures = {"spread": spread(draws, originals, mean), "detail": detail(model.decode(draws), decoded)}
        if settings.image:
            measures["value"] = float(estimate_value(reward, draws))
        rows.append({"sampler": name, **measures, "model_calls": denoise.calls // count})
    output = space.output(**about)
    output.arrays |= arrays
    if settings.image:  # a value is of one state
        output.metrics["value_denoised"] = float(estimate_value(reward, mean))
    return with_comparison(output, rows, settings.sampler)


def _record_guesses(space: ImageSpace, row: str, shown_calls: list[int], frames: list[np.ndarray]) -> Callable:
    """Adds the model's guess at the first image to `frames`, at a few of the calls."""
    calls = itertools.count(1)

    def after_call(denoised: Tensor) -> None:
        if next(calls) in shown_calls and denoised.isfinite().all():
            frames.append(space.thumbnails(denoised[:1]))
        if frames:
            space.preview(row, lambda: np.concatenate(frames))

    return after_call


def _steering_samplers(settings: SteerSettings, space: Plane | ImageSpace) -> dict[str, Sampler]:
    samplers = samplers_of(settings, space.clock)
    own = samplers[settings.sampler]
    compared = {name: each for name, each in samplers.items() if name != "ode" or each is own}
    if settings.baselines:
        compared["best_of_n"] = samplers["ode"]
    if settings.reward_guidance:
        compared["guided"] = replace(own, name="glass")
    return compared


def _summary(search: Search) -> dict[str, float]:
    """Means over the searches: the best particle's reward, and how varied the particles are."""
    searches, particles = search.rewards.shape
    lineage = search.generations[-1].parents
    for generation in reversed(search.generations[:-1]):
        lineage = generation.parents.gather(1, lineage)
    ancestors = 1 + (lineage.sort().values.diff() != 0).sum(-1)
    reward = mean_interval(search.rewards.amax(-1).tolist())
    return {
        "reward": reward.value,
        **({"reward_margin": reward.high - reward.value} if searches > 1 else {}),
        **({"diversity": float(diversity(search.particles).mean())} if particles > 1 else {}),
        "ancestors": float(ancestors.float().mean()),
    }


def _family(name: str, search: Search) -> pd.DataFrame:
    """A row per particle and generation, for the first few searches."""
    columns = {
        column: torch.stack([getattr(each, f"{column}s")[:_SHOWN_SEARCHES] for each in search.generations])
        .cpu()
        .numpy()
        for column in ("parent", "reward", "weight")
    }
    generation, number, particle = np.indices(columns["parent"].shape).reshape(3, -1)
    time = np.array([each.time for each in search.generations])[generation]
    places = {"sampler": name, "search": number, "transition": generation + 1, "time": time, "particle": particle}
    return pd.DataFrame(places | {column: values.ravel() for column, values in columns.items()})


def _add_pictures(output: Output, space: Plane | ImageSpace, searches: dict[str, Search]) -> None:
    for name, search in searches.items():
        if isinstance(space, Plane):
            output.arrays[f"draws_{name}"] = space.export(search.best[:_SHOWN_BEST])
        elif len(search.generations) > 1:
            output.arrays[f"guesses_{name}"] = np.stack([space.thumbnails(g.guesses[0]) for g in search.generations])
