"""The experiments that need 2-D points, whose laws are known: one state's futures, error against calls, training."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output, load
from cutaway.engine.methods.glass import Denoiser, Sampler, estimate_value, from_velocity
from cutaway.engine.methods.glass.lab.comparison import (
    Counted,
    SlicedWasserstein,
    with_comparison,
    with_progress,
)
from cutaway.engine.methods.glass.lab.data import (
    FlowNetwork,
    Plane,
    density_grid,
    load_flow,
    near_point,
    plane_of,
    save_flow,
)
from cutaway.engine.methods.glass.lab.settings import SHOWN_DRAWS, FuturesSettings, StudySettings, TrainSettings
from cutaway.engine.methods.glass.lab.spaces import open_plane
from cutaway.engine.progress import Progress
from cutaway.engine.references import locate
from cutaway.engine.stats import mean_interval
from cutaway.engine.training.loop import seeded, train

_VALUE_STATES = 20
_VALUE_WIDTH = 2.0  # under a sharp reward, every sampler's error is that of too few draws
# The rows that a task puts through the model, its errors that need no sampler, and a sampler's error.
Task = tuple[int, dict[str, float], Callable[[Sampler, Denoiser], float]]
_FUTURES, _INNER_PATHS = 4000, 24
_BATCH = 512
_SNAPSHOTS = 16
_SAMPLES, _SHOWN = 3000, 1000


def futures(settings: FuturesSettings, progress: Progress) -> Output:
    source, cpu = load(settings.run, "glass.sample"), torch.device("cpu")
    if source.details["space"] != "points" or f"paths_{settings.sampler}" not in source.arrays:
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
    rho: Any = "ddpm" if settings.ddpm_rho else settings.rho
    glass = Sampler("glass", transitions, settings.inner_steps, rho, source.settings["order"])
    t, t_next = glass.times(transitions)[settings.step : settings.step + 2]
    x = plane.standardise(paths[np.abs(times - t).argmin(), settings.path])

    generator, rows = Generator().manual_seed(settings.seed), []
    output, inner = plane.output(point=plane.export(x).tolist(), times=[t, t_next]), list[Tensor]()
    laws = {}
    for sampler in (glass, *(replace(glass, name=name) for name in ("ode", "sde", "ancestral", "sde2"))):
        name = sampler.name
        denoise = with_progress(plane.denoise, name, sampler.inner_steps, progress)
        watch = (lambda state: inner.append(state[:_INNER_PATHS])) if sampler is glass else None
        later = sampler.transition(denoise, x.expand(_FUTURES, 2), t, t_next, generator, watch=watch)
        laws[name] = plane.truth.transition(x, t, t_next, sampler.correlation(t, t_next))
        distance = SlicedWasserstein(laws[name].sample, _FUTURES, generator)
        output.arrays[f"draws_{name}"] = plane.export(later[:SHOWN_DRAWS])
        calls = denoise.calls // _FUTURES
        rows.append({"sampler": name, "error": distance.error(later), "floor": distance.floor, "model_calls": calls})
        if watch:
            watch(later)
    box = plane.standardise(output.arrays["box"])
    output.arrays |= {"exact": density_grid(laws["glass"], box), "exact_sde": density_grid(laws["sde"], box)}
    output.arrays["inner_flow"] = plane.export(torch.stack(inner))
    output.metrics["rho"] = glass.correlation(t, t_next)
    model_times = glass.model_times(t, t_next)
    asked = {"inner_time": np.arange(len(model_times)) / len(model_times), "model_time": model_times}
    output = with_comparison(output, rows, "glass")
    output.tables["inner_calls"] = pd.DataFrame(asked)
    return output


def study(settings: StudySettings, progress: Progress) -> Output:
    """Error against model calls on four tasks, over seeds, with the floor that the sample size sets."""
    plane, rows = open_plane(settings), []
    posterior: Callable[..., Task] = partial(_transition, t_next=1.0)
    tasks = {"sample": _whole_sample, "posterior": posterior, "transition": _transition, "value": _value}
    for repeat in range(settings.repeats):
        generator = Generator().manual_seed(settings.seed * settings.repeats + repeat)
        for number, (task, prepare) in enumerate(tasks.items()):
            progress.stage("Measuring", repeat * len(tasks) + number, settings.repeats * len(tasks))
            count, references, error_of = prepare(plane, settings, generator)
            rows += [(task, name, 0, repeat, error) for name, error in references.items()]
            for name, sampler in _samplers(settings, task):
                denoise = Counted(plane.denoise, lambda _: progress.check())
                error = error_of(sampler, denoise)
                rows.append((task, name, denoise.calls // count, repeat, error))

    output = plane.output()
    errors = pd.DataFrame(rows, columns=["task", "sampler", "model_calls", "repeat", "error"])
    groups = errors.groupby(["task", "sampler", "model_calls"], sort=False)["error"]
    summary = [(*key, *mean_interval(values)) for key, values in groups]
    output.tables["curves"] = pd.DataFrame(summary, columns=["task", "sampler", "model_calls", "error", "low", "high"])
    output.tables["errors"] = errors
    output.metrics = {f"{task}_{name}" + f"_{calls}" * bool(calls): mean for task, name, calls, mean, _, _ in summary}
    return output


def train_flow(settings: TrainSettings, progress: Progress) -> Output:
    """Flow matching, with snapshots of the samples as they improve."""
    plane, generator = plane_of(settings), torch.Generator().manual_seed(settings.seed)
    with seeded(settings.seed):
        network = FlowNetwork(settings.hidden).to(plane.truth.means.device)
    output, distance = plane.output(), SlicedWasserstein(plane.truth.sample, _SAMPLES, generator)
    noise = plane.noise(_SAMPLES, generator)
    due = set(np.geomspace(min(20, settings.training_steps), settings.training_steps, _SNAPSHOTS).round())
    snapshots, errors = [], []

    def loss(_step: int) -> torch.Tensor:
        z, epsilon = plane.truth.sample(_BATCH, generator), plane.noise(_BATCH, generator)
        t = torch.rand(_BATCH, 1, generator=generator).to(z).sqrt()  # more often near the data, where the detail is
        return (network(t * z + (1 - t) * epsilon, t) - (z - epsilon)).square().mean()

    def draw(denoise: Denoiser) -> torch.Tensor:
        return Sampler("ode", 1, 40).sample(denoise, noise)

    def snapshot(step: int) -> None:
        if step + 1 in due:
            samples = draw(from_velocity(network))
            snapshots.append(plane.export(samples[:_SHOWN]))
            errors.append({"step": step + 1, "error": distance.error(samples)})
            output.arrays["snapshots"], output.tables["snapshots"] = np.stack(snapshots), pd.DataFrame(errors)
            progress.preview(lambda: output)

    steps, rate = settings.training_steps, settings.learning_rate
    losses = train(
        network, loss, steps=steps, learning_rate=rate, seed=settings.seed, progress=progress, after_step=snapshot
    )
    stretches = np.array_split(losses, min(100, steps))
    curve = {"step": np.cumsum([len(part) for part in stretches]), "loss": [part.mean() for part in stretches]}
    output.tables["loss"] = pd.DataFrame(curve)
    output.metrics = {
        "loss": stretches[-1].mean(),
        "error": errors[-1]["error"],
        "error_exact_denoiser": distance.error(draw(plane.truth)),
        "error_floor": distance.floor,
    }
    output.files["flow.safetensors"], output.artifact = partial(save_flow, network, plane), "flow"
    output.provenance["model"] = f"{plane.name}, {sum(w.numel() for w in network.parameters()):,} weights"
    return output


def _samplers(settings: StudySettings, task: str) -> Iterator[tuple[str, Sampler]]:
    for inner_steps in sorted(set(settings.inner_steps)):
        glass = Sampler("glass", 1, inner_steps, "ddpm")
        if task == "sample":
            glass = replace(glass, steps=settings.steps, rho=settings.rho)
            yield "ode", replace(glass, name="ode")
        yield "glass", glass
        yield "glass_euler", replace(glass, order=1)
        yield "sde", replace(glass, name="sde")
        yield "ancestral", replace(glass, name="ancestral")
        yield "sde2", replace(glass, name="sde2")


def _whole_sample(plane: Plane, settings: StudySettings, generator: Generator) -> Task:
    noise = plane.noise(settings.samples, generator)
    distance = SlicedWasserstein(plane.truth.sample, settings.samples, generator)
    return len(noise), {"floor": distance.floor}, lambda s, model: distance.error(s.sample(model, noise, generator))


def _transition(plane: Plane, settings: StudySettings, generator: Generator, t_next: float | None = None) -> Task:
    """Halfway to data with DDPM's rho, so that every sampler aims at one law."""
    x, t = plane.usual_state(), settings.time
    end = t_next or (1 + t) / 2
    law = plane.truth.transition(x, t, end, Sampler(rho="ddpm").correlation(t, end))
    distance = SlicedWasserstein(law.sample, settings.samples, generator)

    def error(sampler: Sampler, denoise: Denoiser) -> float:
        return distance.error(sampler.transition(denoise, x.expand(settings.samples, 2), t, end, generator))

    return settings.samples, {"floor": distance.floor}, error


def _value(plane: Plane, settings: StudySettings, generator: Generator) -> Task:
    """The root mean square error of V_t over states drawn from the process itself."""
    t, draws, target = settings.time, settings.samples // _VALUE_STATES, plane.target()
    states = t * plane.truth.sample(_VALUE_STATES, generator) + (1 - t) * plane.noise(_VALUE_STATES, generator)
    reward, laws = near_point(target, _VALUE_WIDTH), [plane.truth.posterior(x, t) for x in states]
    exact = torch.stack([law.value(target, _VALUE_WIDTH) for law in laws])

    def error(estimates: torch.Tensor) -> float:
        return float((estimates - exact).square().mean().sqrt())

    references = {
        "floor": error(torch.cat([estimate_value(reward, law.sample(draws, generator)) for law in laws])),
        "denoised": error(reward(plane.denoise(states, t))),
    }
    return len(states) * draws, references, lambda s, model: error(s.value(model, states, t, reward, draws, generator))
