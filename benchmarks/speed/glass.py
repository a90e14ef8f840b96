"""A 2-D run, the sampler's share of the time on an image model, and GLASS against diffusers' own schedulers."""

from functools import partial

import diffusers
import numpy as np
import torch

from benchmarks.harness import Row, clock, in_turns, seconds
from cutaway.engine import run
from cutaway.engine.methods.glass import generate
from cutaway.engine.methods.glass.lab.settings import CIFAR
from cutaway.engine.models.diffusion import load_pipeline

STEPS, INNER_STEPS, IMAGES = 2, 5, 2
PEERS = {"DDPMScheduler": diffusers.DDPMPipeline, "DDIMScheduler": diffusers.DDIMPipeline}


class NetworkClock:
    """The time spent inside a network."""

    def __init__(self, network):
        self.seconds = 0.0
        network.register_forward_pre_hook(self.start)
        network.register_forward_hook(self.stop)

    def start(self, *_):
        self.started = clock()

    def stop(self, *_):
        self.seconds += clock() - self.started


def points():
    sets = {"ring": "ring", "spiral": "spiral", "100,000 points": np.random.default_rng(0).normal(size=(100_000, 2))}
    times = in_turns(*(partial(run, "glass.sample", data=data, fresh=True, keep=False) for data in sets.values()))
    measured = ", ".join(f"{time:.2f} s on {name}" for name, time in zip(sets, times, strict=True))
    return Row("A warm 2-D run of 2,000 samples by all five samplers takes ≤ 1 s", "", measured, max(times) <= 1)


def rows():
    yield points()
    pipeline, calls = load_pipeline(CIFAR).pipeline, STEPS * INNER_STEPS
    network, shape = NetworkClock(pipeline.unet), {"samples": IMAGES, "steps": STEPS, "inner_steps": INNER_STEPS}
    generate(pipeline, steps=1, inner_steps=1)

    def outside(work):
        """All its seconds, and their excess over the network's own."""
        network.seconds = 0.0
        return (whole := seconds(work)), whole / network.seconds - 1

    _, added = outside(partial(run, "glass.sample", model=pipeline, baselines=False, keep=False, **shape))
    yield Row("A whole run on ddpm-cifar10-32 adds ≤ 5%", "its model calls", f"{added:.1%}", added <= 0.05)
    ours, our_share = outside(partial(generate, pipeline, seed=0, **shape))
    for name, kind in PEERS.items():
        theirs = kind(pipeline.unet, getattr(diffusers, name).from_config(pipeline.scheduler.config))
        theirs.set_progress_bar_config(disable=True)
        time, share = outside(partial(theirs, IMAGES, generator=torch.manual_seed(0), num_inference_steps=calls))
        yield Row(
            f"`generate`, for {IMAGES} images at {calls} calls",
            f"diffusers' `{name}` at the same calls",
            f"{ours / time:.2f} × its time; {our_share:.1%} outside the network against {share:.1%}",
            None,
        )
