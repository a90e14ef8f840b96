"""Sampling, posteriors and steering, on any model. All samplers get the same noise and calls."""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import Denoiser, Sampler, Search, best_of, estimate_value, guided, steer
from cutaway.engine.methods.glass.lab.comparison import (
    SlicedWasserstein,
    detail,
    diversity,
    own_generator,
    samplers_of,
    spread,
    with_comparison,
    with_progress,
)
from cutaway.engine.methods.glass.lab.curve import Searcher, Split
from cutaway.engine.methods.glass.lab.data import Plane, density_grid
from cutaway.engine.methods.glass.lab.settings import (
    SHOWN_DRAWS,
    SHOWN_PATHS,
    PosteriorSettings,
    SampleSettings,
    SteerSettings,
)
from cutaway.engine.methods.glass.lab.spaces import (
    STRIP_COLUMNS,
    ImageSpace,
    Space,
    VectorSpace,
    most_rows,
    open_space,
    sample_count,
)
from cutaway.engine.progress import Progress
from cutaway.engine.references import locate
from cutaway.engine.stats import mean_interval

_MOST_FRAMES = 50
_VALUE_DRAWS = 20_000
_FILM_FRAMES = 7
_REFERENCE_CALLS = 100  # of the samples that stand for a law with no closed form
_MOST_TRIALS = 200
_ORIGINAL_CALLS = 30
_SHOWN_SEARCHES, _SHOWN_BEST, _MOST_TREE_PARTICLES = 5, 500, 64


def sample(settings: SampleSettings, progress: Progress) -> Output:
    space = open_space(settings, settings.steps * settings.inner_steps, progress)
    if isinstance(space, ImageSpace):
        return _sample_images(space, settings, progress)
    return _sample_points(space, settings, progress)


def posterior(settings: PosteriorSettings, progress: Progress) -> Output:
    space = open_space(settings, settings.steps * settings.inner_steps, progress)
    if isinstance(space, ImageSpace):
        output = _posterior_images(space, settings, progress)
    elif settings.image is not None:
        raise CutawayError(f"{locate(settings.image).name} needs an image model. Name one, or leave the image out.")
    elif isinstance(space, Plane):
        output = _posterior_points(space, settings, progress)
    else:
        output = _posterior_vectors(space, settings, progress)
    if settings.steps > 1 and not settings.ddpm_rho:
        output.warnings.append(
            "Only DDPM's transitions chain to the posterior, so these GLASS draws follow another law. "
            "Use one transition, or DDPM's ρ."
        )
    return output


def steering(settings: SteerSettings, progress: Progress) -> Output:
    """Steering by each sampler, beside best-of-N and reward guidance."""
    space = open_space(settings, settings.steps * settings.inner_steps, progress)
    count = sample_count(space, settings.samples, (500, 100, 1), settings.particles)
    generator, searcher = Generator().manual_seed(settings.seed), Searcher(space, settings, progress)
    reward, splits, searches, rows = searcher.reward, _steering_splits(settings, searcher, count), {}, []
    noise = space.noise(count * settings.particles, generator)
    if extra := count * max(split.particles for split in splits.values()) - len(noise):
        noise = torch.cat([noise, space.noise(extra, generator)])
    for name, (sampler, particles) in splits.items():
        after = space.previewer(name) if isinstance(space, ImageSpace) else None
        model = guided(space.denoise, reward, settings.reward_guidance) if name == "guided" else space.denoise
        denoise = with_progress(model, name, sampler.calls, progress, after)
        common: dict[str, Any] = {"particles": particles, "generator": own_generator(generator)}
        if name in ("best_of_n", "guided"):
            searches[name] = best_of(sampler, denoise, noise[: count * particles], reward, **common)
        else:
            searches[name] = steer(sampler, denoise, noise[: count * particles], reward, beta=searcher.beta, **common)
        if isinstance(space, ImageSpace):
            order = searches[name].rewards[0].argsort(descending=True)
            space.strip[name] = space.thumbnails(searches[name].particles[0, order])
        spent = {"particles": particles, "model_calls": denoise.calls // count}
        rows.append({"sampler": name, **_summary(searches[name]), **spent})

    output, kept = space.output(beta=searcher.beta, **searcher.about), searches[settings.sampler]
    output.arrays["samples"] = space.export(kept.best)
    output.arrays["particles"] = np.stack(np.split(space.export(kept.particles.flatten(0, 1)), count))
    output.arrays["weights"] = kept.weights.cpu().numpy()
    best = pd.DataFrame({name: search.rewards.amax(-1).cpu().numpy() for name, search in searches.items()})
    output.tables["rewards"] = best.rename_axis("search").reset_index()
    if settings.particles <= _MOST_TREE_PARTICLES:
        steered = [_family(name, search) for name, search in searches.items() if name not in ("best_of_n", "guided")]
        output.tables["family"] = pd.concat(steered)
    _add_pictures(output, space, searches)
    if "best_of_n" in searches and count > 1:
        output.metrics |= mean_interval(best[settings.sampler] - best["best_of_n"]).as_metrics("gain")
    output.warnings += filter(None, [kept.collapse()])
    if settings.sampler == "ode":
        output.warnings.append("Under an ODE, copies of a particle never part, so steering cannot beat best-of-N.")
    return with_comparison(output, rows, settings.sampler)


def _sample_points(space: Plane | VectorSpace, settings: SampleSettings, progress: Progress) -> Output:
    count, generator = sample_count(space, settings.samples, (2000, 500, 4)), Generator().manual_seed(settings.seed)

    def by_long_ode(rows: int, generator: Generator) -> Tensor:
        denoise = with_progress(space.denoise, "reference", _REFERENCE_CALLS, progress)
        return Sampler("ode", 1, _REFERENCE_CALLS, clock=space.clock).sample(denoise, space.noise(rows, generator))

    noise, output, rows = space.noise(count, generator), space.output(name=space.name), []
    distance = SlicedWasserstein(space.truth.sample if space.truth else by_long_ode, count, generator)
    for name, sampler in samplers_of(settings, space.clock).items():
        denoise = with_progress(space.denoise, name, sampler.calls, progress)
        samples, times, paths = _trace(sampler, denoise, noise, own_generator(generator))
        output.arrays |= {f"times_{name}": np.array(times), f"paths_{name}": space.shown(paths)}
        rows.append({"sampler": name, "error": distance.error(samples), "model_calls": denoise.calls // count})
        if name == settings.sampler:
            output.arrays["samples"] = space.export(samples)
    output.arrays |= space.to_arrays() if isinstance(space, Plane) else {}
    output.metrics["error_floor"] = distance.floor
    return with_comparison(output, rows, settings.sampler)


@torch.no_grad()
def _posterior_vectors(space: VectorSpace, settings: PosteriorSettings, progress: Progress) -> Output:
    """From the point given, or else from a noisy copy of one of the model's own samples."""
    count, generator = sample_count(space, settings.samples, (20_000, 500, 8)), Generator().manual_seed(settings.seed)
    t, long_run = settings.time, Sampler("sde2", 1, _REFERENCE_CALLS, clock=space.clock)
    if settings.point and space.shape != (2,):
        raise CutawayError(f"A noisy point has two coordinates, and a sample has shape {space.shape}. Leave it out.")
    noise = space.noise(2, generator)
    x = t * long_run.sample(space.denoise, noise[:1], generator) + (1 - t) * noise[1:]
    x = x.new_tensor([settings.point]) if settings.point else x

    def by_long_sde(rows: int, generator: Generator) -> Tensor:
        denoise = with_progress(space.denoise, "reference", _REFERENCE_CALLS, progress)
        return long_run.finish(denoise, x.expand(rows, *space.shape), t, generator)

    mean, distance = space.denoise(x, t), SlicedWasserstein(by_long_sde, count, generator)
    has_reward = settings.reward != "auto" or settings.target or settings.region or settings.label
    reward, about = space.reward(settings) if has_reward else (None, {})
    output, rows = space.output(point=space.shown(x)[0].tolist(), mean=space.shown(mean)[0].tolist(), **about), []
    for name, sampler in samplers_of(settings, space.clock).items():
        denoise = with_progress(space.denoise, name, sampler.calls, progress)
        draws = sampler.finish(denoise, x.expand(count, *space.shape), t, own_generator(generator))
        output.arrays[f"draws_{name}"] = space.shown(draws[:SHOWN_DRAWS])
        value = {"value": float(estimate_value(reward, draws))} if reward else {}
        rows.append({"sampler": name, "error": distance.error(draws), **value, "model_calls": denoise.calls // count})
        if name == settings.sampler:
            output.arrays["samples"] = space.export(draws)
    output.metrics["error_floor"] = distance.floor
    output.metrics |= {"value_denoised": float(estimate_value(reward, mean))} if reward else {}
    return with_comparison(output, rows, settings.sampler)


def _posterior_points(plane: Plane, settings: PosteriorSettings, progress: Progress) -> Output:
    count, generator = sample_count(plane, settings.samples, (20_000, 500, 8)), Generator().manual_seed(settings.seed)
    x, t = plane.standardise(settings.point) if settings.point else plane.usual_state(), settings.time
    law, (reward, about) = plane.truth.posterior(x, t), plane.reward(settings)
    mean, distance = plane.denoise(x[None], t), SlicedWasserstein(law.sample, count, generator)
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
    last: dict[float, Tensor] = {}

    def watch(state: Tensor) -> None:
        seen.append(state[:SHOWN_PATHS].clone())

    for t, t_next in itertools.pairwise(sampler.times(sampler.steps)):
        before = x[:SHOWN_PATHS].clone()
        x = sampler.transition(denoise, x, t, t_next, generator, watch=watch, last=last)
        times += [t] if sampler.name == "glass" else sampler.inner_times(t, t_next)[:-1:stride]
        states += [before] if sampler.name == "glass" else seen[::stride]
        seen.clear()
    return x, [*times, 1.0], torch.stack([*states, x[:SHOWN_PATHS]])


@torch.no_grad()
def _sample_images(space: ImageSpace, settings: SampleSettings, progress: Progress) -> Output:
    """The strip is a film of the first image: its noisy state, and each sampler's guess at it, then the samples."""
    count, generator = sample_count(space, settings.samples, (2000, 500, 4)), Generator().manual_seed(settings.seed)
    noise, rows, arrays = space.noise(count, generator), [], {}
    samplers = samplers_of(settings, space.clock)
    times = samplers[settings.sampler].times(settings.steps)
    filmed = times[: -1 : math.ceil(settings.steps / _FILM_FRAMES)]
    space.strip["state"] = space.thumbnails(noise[:1])
    for name, sampler in samplers.items():
        denoise = with_progress(space.denoise, name, sampler.calls, progress)
        x, own, states, guesses = sampler.start(noise), own_generator(generator), [], []
        last: dict[float, Tensor] = {}
        for t, t_next in itertools.pairwise(times):
            denoised = Sampler("ode", 1, 1).transition(denoise, x, t, 1.0)  # D(x, t), with the samplers' checks
            if t in filmed:
                states.append(space.thumbnails(x[:1]))
                guesses.append(space.thumbnails(denoised[:1]))
                space.preview(name, partial(np.concatenate, guesses))
            x = sampler.transition(denoise, x, t, t_next, own, denoised=denoised, last=last)
        finished = space.thumbnails(x)
        space.strip[name] = np.concatenate([*guesses, finished])[:STRIP_COLUMNS]
        if name == settings.sampler:
            space.strip["state"] = np.concatenate([*states, finished[:1]])
        arrays["samples" if name == settings.sampler else f"samples_{name}"] = space.export(x)
        rows.append({"sampler": name, "model_calls": denoise.calls // count})
    columns = [*(f"t = {t:.2f}" for t in filmed), *(f"image {number}" for number in range(1, count + 1))]
    output = space.output(columns=columns[:STRIP_COLUMNS])
    output.arrays |= arrays
    return with_comparison(output, rows, settings.sampler)


@torch.no_grad()
def _posterior_images(space: ImageSpace, settings: PosteriorSettings, progress: Progress) -> Output:
    """Every draw starts from one noisy copy of the user's image, or else each from an image that the model made."""
    count, generator = sample_count(space, settings.samples, (20_000, 500, 8)), Generator().manual_seed(settings.seed)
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


def _steering_splits(settings: SteerSettings, searcher: Searcher, count: int) -> dict[str, Split]:
    samplers, particles = samplers_of(settings, searcher.space.clock), settings.particles
    own = samplers[settings.sampler]
    splits = {name: Split(each, particles) for name, each in samplers.items() if name != "ode" or each is own}
    if settings.baselines:
        budget, tried = own.calls * particles, [Split(samplers["ode"], particles)]
        if settings.best_split and count > 1:  # one search is an illustration, and gives no gain
            room = most_rows(searcher.space) // count
            tried += [s for s in searcher.splits("best_of_n", budget) if particles != s.particles <= room]
        scores = searcher.try_out("best_of_n", tried, min(count, _MOST_TRIALS), budget) if tried[1:] else [0.0]
        splits["best_of_n"] = tried[int(np.argmax(scores))]
    if settings.reward_guidance:
        splits["guided"] = Split(replace(own, name="glass"), particles)
    return splits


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


def _add_pictures(output: Output, space: Space, searches: dict[str, Search]) -> None:
    for name, search in searches.items():
        if not isinstance(space, ImageSpace):
            output.arrays[f"draws_{name}"] = space.shown(search.best[:_SHOWN_BEST])
        elif len(search.generations) > 1:
            output.arrays[f"guesses_{name}"] = np.stack([space.thumbnails(g.guesses[0]) for g in search.generations])
