"""`glass.steer`: steering by each sampler, best-of-N and reward guidance, from the same noise at the same calls."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator

from cutaway.engine.lab import Output
from cutaway.engine.methods.glass.lab.lineup import (
    metered,
    open_subject,
    own_generator,
    sample_count,
    samplers_of,
    with_comparison,
)
from cutaway.engine.methods.glass.lab.plane import Plane
from cutaway.engine.methods.glass.lab.sampler import Sampler
from cutaway.engine.methods.glass.lab.settings import SteerSettings
from cutaway.engine.methods.glass.lab.steering import Search, best_of, guided, steer
from cutaway.engine.methods.glass.lab.studio import Studio
from cutaway.engine.methods.glass.measures import diversity
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_COLOUR_BETA = 100.0  # a colour's reward spans only a few tenths
_SHOWN_SEARCHES, _SHOWN_BEST, _MOST_TREE_PARTICLES = 5, 500, 64


def run_contest(settings: SteerSettings, progress: Progress) -> Output:
    subject, particles = open_subject(settings, progress), settings.particles
    count, generator = (
        sample_count(subject, settings.samples, 500, 1, particles),
        Generator().manual_seed(settings.seed),
    )
    reward, about = subject.reward(settings)
    usual_beta = _COLOUR_BETA if about["reward"] == "colour" else 1.0
    beta = usual_beta if settings.beta is None else settings.beta
    noise, searches, rows = subject.noise(count * particles, generator), {}, []
    for name, sampler in _contenders(settings, subject).items():
        after = subject.previewer(name) if isinstance(subject, Studio) else None
        model = guided(subject.denoise, reward, settings.reward_guidance) if name == "guided" else subject.denoise
        denoise = metered(model, name, sampler.calls, progress, after)
        common: dict[str, Any] = {"particles": particles, "generator": own_generator(generator)}
        if name in ("best_of_n", "guided"):
            searches[name] = best_of(sampler, denoise, noise, reward, **common)
        else:
            searches[name] = steer(sampler, denoise, noise, reward, beta=beta, **common)
        if isinstance(subject, Studio):
            order = searches[name].rewards[0].argsort(descending=True)
            subject.strip[name] = subject.thumbnails(searches[name].particles[0, order])
        rows.append({"sampler": name, **_summary(searches[name]), "model_calls": denoise.calls // count})

    output, kept = subject.output(beta=beta, **about), searches[settings.sampler]
    output.arrays["samples"] = subject.export(kept.best)
    output.arrays["particles"] = np.stack(np.split(subject.export(kept.particles.flatten(0, 1)), count))
    output.arrays["weights"] = kept.weights.cpu().numpy()
    best = pd.DataFrame({name: search.rewards.amax(-1).cpu().numpy() for name, search in searches.items()})
    output.tables["rewards"] = best.rename_axis("search").reset_index()
    if particles <= _MOST_TREE_PARTICLES:
        output.tables["family"] = pd.concat([_family(name, search) for name, search in searches.items()])
    _add_pictures(output, subject, searches)
    if "best_of_n" in searches:
        gain = mean_interval(best[settings.sampler] - best["best_of_n"])
        output.metrics |= gain.as_metrics("gain") if count > 1 else {"gain": gain.value}
    output.warnings += filter(None, [kept.collapse()])
    if settings.sampler == "ode":
        output.warnings.append("Under an ODE, copies of a particle never part, so steering cannot beat best-of-N.")
    return with_comparison(output, rows, settings.sampler)


def _contenders(settings: SteerSettings, subject: Plane | Studio) -> dict[str, Sampler]:
    samplers = samplers_of(settings, subject.clock)
    own = samplers[settings.sampler]
    contenders = {name: each for name, each in samplers.items() if name != "ode" or each is own}
    if settings.baselines:
        contenders["best_of_n"] = samplers["ode"]
    if settings.reward_guidance:
        contenders["guided"] = replace(own, name="glass")
    return contenders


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


def _add_pictures(output: Output, subject: Plane | Studio, searches: dict[str, Search]) -> None:
    for name, search in searches.items():
        if isinstance(subject, Plane):
            output.arrays[f"draws_{name}"] = subject.export(search.best[:_SHOWN_BEST])
        elif len(search.generations) > 1:
            output.arrays[f"guesses_{name}"] = np.stack([subject.thumbnails(g.guesses[0]) for g in search.generations])
