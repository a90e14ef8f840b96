"""`glass.study`: error against model calls on four tasks, over seeds, with the floor that sample size sets."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pandas as pd
import torch
from torch import Generator

from cutaway.engine.lab import Output
from cutaway.engine.methods.glass.lab.lineup import open_plane
from cutaway.engine.methods.glass.lab.plane import Plane
from cutaway.engine.methods.glass.lab.sampler import Counted, Sampler, log_mean_exp
from cutaway.engine.methods.glass.lab.settings import StudySettings
from cutaway.engine.methods.glass.measures import Yardstick
from cutaway.engine.methods.glass.rewards import near_point
from cutaway.engine.methods.glass.steps import Denoiser, ddpm_rho
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_VALUE_STATES = 20
_VALUE_WIDTH = 2.0  # under a sharp reward, every sampler's error is that of too few draws

# The rows that a task puts through the model, its errors that need no sampler, and a sampler's error.
Task = tuple[int, dict[str, float], Callable[[Sampler, Denoiser], float]]


def study(settings: StudySettings, progress: Progress) -> Output:
    plane, rows = open_plane(settings), []
    tasks = {"sample": _whole_sample, "posterior": _posterior, "transition": _transition, "value": _value}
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


def _whole_sample(plane: Plane, settings: StudySettings, generator: Generator) -> Task:
    noise, yardstick = plane.noise(settings.samples, generator), Yardstick(plane.truth, settings.samples, generator)
    return len(noise), {"floor": yardstick.floor}, lambda s, model: yardstick.error(s.sample(model, noise, generator))


def _posterior(plane: Plane, settings: StudySettings, generator: Generator) -> Task:
    return _transition(plane, settings, generator, 1.0)


def _transition(plane: Plane, settings: StudySettings, generator: Generator, t_next: float | None = None) -> Task:
    """Halfway to data with DDPM's rho, so that every sampler aims at one law."""
    x, t = plane.usual_state(), settings.time
    end = t_next or (1 + t) / 2
    yardstick = Yardstick(plane.truth.transition(x, t, end, ddpm_rho(t, end)), settings.samples, generator)

    def error(sampler: Sampler, denoise: Denoiser) -> float:
        return yardstick.error(sampler.transition(denoise, x.expand(settings.samples, 2), t, end, generator))

    return settings.samples, {"floor": yardstick.floor}, error


def _value(plane: Plane, settings: StudySettings, generator: Generator) -> Task:
    """The root mean square error of V_t over states drawn from the process itself."""
    t, draws, target = settings.time, settings.samples // _VALUE_STATES, plane.target()
    states = t * plane.truth.sample(_VALUE_STATES, generator) + (1 - t) * plane.noise(_VALUE_STATES, generator)
    reward, laws = near_point(target, _VALUE_WIDTH), [plane.truth.posterior(x, t) for x in states]
    exact = torch.stack([law.value(target, _VALUE_WIDTH) for law in laws])

    def error(estimates: torch.Tensor) -> float:
        return float((estimates - exact).square().mean().sqrt())

    references = {
        "floor": error(torch.stack([log_mean_exp(reward(law.sample(draws, generator))) for law in laws])),
        "denoised": error(reward(plane.denoise(states, t))),
    }
    return len(states) * draws, references, lambda s, model: error(s.value(model, states, t, reward, draws, generator))
