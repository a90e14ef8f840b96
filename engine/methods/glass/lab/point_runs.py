"""Runs on 2-D points, where every sampler can be held against the exact answer."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output, load
from cutaway.engine.methods.glass import steps
from cutaway.engine.methods.glass.lab.lineup import metered, own_generator, sample_count, samplers_of, with_comparison
from cutaway.engine.methods.glass.lab.network import load_flow
from cutaway.engine.methods.glass.lab.plane import Plane, density_grid
from cutaway.engine.methods.glass.lab.sampler import Sampler, log_mean_exp
from cutaway.engine.methods.glass.lab.settings import SHOWN_PATHS, FuturesSettings, PosteriorSettings, SampleSettings
from cutaway.engine.methods.glass.measures import Yardstick
from cutaway.engine.methods.glass.rewards import score
from cutaway.engine.progress import Progress
from cutaway.engine.references import locate

_MOST_FRAMES = 50
_SHOWN_DRAWS = 600
_FUTURES, _INNER_PATHS = 4000, 24
_VALUE_DRAWS = 20_000


def sample(plane: Plane, settings: SampleSettings, progress: Progress) -> Output:
    count, generator = sample_count(plane, settings.samples, 2000, 4), Generator().manual_seed(settings.seed)
    noise, yardstick = plane.noise(count, generator), Yardstick(plane.truth, count, generator)
    output, rows = plane.output(name=plane.name), []
    for name, sampler in samplers_of(settings, plane.clock).items():
        denoise = metered(plane.denoise, name, sampler.calls, progress)
        samples, times, paths = _trace(sampler, denoise, noise, own_generator(generator))
        output.arrays |= {f"times_{name}": np.array(times), f"paths_{name}": plane.export(paths)}
        rows.append({"sampler": name, "error": yardstick.error(samples), "model_calls": denoise.calls // count})
        if name == settings.sampler:
            output.arrays["samples"] = plane.export(samples)
    output.arrays |= plane.to_arrays()
    output.metrics["error_floor"] = yardstick.floor
    return with_comparison(output, rows, settings.sampler)


def posterior(plane: Plane, settings: PosteriorSettings, progress: Progress) -> Output:
    if settings.image is not None:
        raise CutawayError(f"{locate(settings.image).name} needs an image model. Name one, or leave the image out.")
    count, generator = sample_count(plane, settings.samples, 20_000, 8), Generator().manual_seed(settings.seed)
    x, t = plane.standardise(settings.point) if settings.point else plane.usual_state(), settings.time
    law, (reward, about) = plane.truth.posterior(x, t), plane.reward(settings)
    mean, yardstick = plane.denoise(x[None], t), Yardstick(law, count, generator)
    output, rows = plane.output(point=plane.export(x).tolist(), mean=plane.export(mean[0]).tolist(), **about), []
    for name, sampler in samplers_of(settings, plane.clock).items():
        denoise = metered(plane.denoise, name, sampler.calls, progress)
        draws = sampler.finish(denoise, x.expand(count, 2), t, own_generator(generator))
        output.arrays[f"draws_{name}"] = plane.export(draws[:_SHOWN_DRAWS])
        error, value = yardstick.error(draws), float(log_mean_exp(score(reward, draws)))
        rows.append({"sampler": name, "error": error, "value": value, "model_calls": denoise.calls // count})
        if name == settings.sampler:
            output.arrays["samples"] = plane.export(draws)
    if about["reward"] == "point":
        exact_value = law.value(plane.target(settings.target), settings.width)
    else:
        exact_value = log_mean_exp(score(reward, law.sample(_VALUE_DRAWS, generator)))
    output.arrays["exact"] = density_grid(law, plane.standardise(output.arrays["box"]))
    output.metrics |= {
        "error_floor": yardstick.floor,
        "value_exact": float(exact_value),
        "value_denoised": float(score(reward, mean)),
    }
    return with_comparison(output, rows, settings.sampler)


def futures(settings: FuturesSettings, progress: Progress) -> Output:
    source, cpu = load(settings.run, "glass.sample"), torch.device("cpu")
    if f"paths_{settings.sampler}" not in source.arrays:
        raise CutawayError(f"Run {source.id} holds no {settings.sampler} paths. Name a glass.sample run on points.")
    paths, times = source.arrays[f"paths_{settings.sampler}"], source.arrays[f"times_{settings.sampler}"]
    transitions = source.settings["steps"]
    if settings.step >= transitions or settings.path >= paths.shape[1]:
        raise CutawayError(
            f"Run {source.id} has {counted(paths.shape[1], 'path')} of {counted(transitions, 'transition')}. "
            "Choose a path and a step below those numbers."
        )
    model, about = source.settings["model"], source.details
    plane = (
        load_flow(locate(model), cpu) if model else Plane.from_arrays(source.arrays, about["axes"], about["name"], cpu)
    )
    glass = Sampler(
        "glass",
        transitions,
        settings.inner_steps,
        "ddpm" if settings.ddpm_rho else settings.rho,
        source.settings["order"],
    )
    t, t_next = glass.times(transitions)[settings.step : settings.step + 2]
    x = plane.standardise(paths[np.abs(times - t).argmin(), settings.path])

    generator, rows = Generator().manual_seed(settings.seed), []
    output, inner = plane.output(point=plane.export(x).tolist(), times=[t, t_next]), list[Tensor]()
    laws = {}
    for sampler in (glass, *(replace(glass, name=name) for name in ("ode", "sde", "ancestral"))):
        name = sampler.name
        denoise = metered(plane.denoise, name, sampler.inner_steps, progress)
        watch = (lambda state: inner.append(state[:_INNER_PATHS])) if sampler is glass else None
        later = sampler.transition(denoise, x.expand(_FUTURES, 2), t, t_next, generator, watch=watch)
        laws[name] = plane.truth.transition(x, t, t_next, sampler.correlation(t, t_next))
        yardstick = Yardstick(laws[name], _FUTURES, generator)
        output.arrays[f"draws_{name}"] = plane.export(later[:_SHOWN_DRAWS])
        calls = denoise.calls // _FUTURES
        rows.append({"sampler": name, "error": yardstick.error(later), "floor": yardstick.floor, "model_calls": calls})
        if watch:
            watch(later)
    box = plane.standardise(output.arrays["box"])
    output.arrays |= {"exact": density_grid(laws["glass"], box), "exact_sde": density_grid(laws["sde"], box)}
    output.arrays["inner_flow"] = plane.export(torch.stack(inner))
    output.metrics["rho"] = glass.correlation(t, t_next)
    law, start = steps.kernel(t, t_next, output.metrics["rho"]), steps.starting_noise(t, t_next, glass.order)
    grid = steps.inner_grid(law, settings.inner_steps, start)[:-1]
    asked = {"inner_time": np.arange(len(grid)) / len(grid), "model_time": [steps.equivalent_time(t, r) for r in grid]}
    output = with_comparison(output, rows, "glass")
    output.tables["inner_calls"] = pd.DataFrame(asked)
    return output


def _trace(
    sampler: Sampler, denoise: steps.Denoiser, noise: Tensor, generator: Generator
) -> tuple[Tensor, list[float], Tensor]:
    """The samples, and the first few paths with their times. A GLASS path has a state only between transitions."""
    x, times, states = sampler.start(noise), [], []
    stride, seen = math.ceil(sampler.calls / _MOST_FRAMES), list[Tensor]()
    for t, t_next in pairwise(sampler.times(sampler.steps)):
        before = x[:SHOWN_PATHS].clone()
        x = sampler.transition(denoise, x, t, t_next, generator, watch=lambda y: seen.append(y[:SHOWN_PATHS].clone()))
        times += [t] if sampler.name == "glass" else sampler.inner_times(t, t_next)[:-1:stride]
        states += [before] if sampler.name == "glass" else seen[::stride]
        seen.clear()
    return x, [*times, 1.0], torch.stack([*states, x[:SHOWN_PATHS]])
