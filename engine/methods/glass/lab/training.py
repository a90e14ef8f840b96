"""`glass.train`: flow matching on 2-D points, with snapshots of the samples as they improve."""

from functools import partial

import numpy as np
import pandas as pd
import torch

from cutaway.engine.lab import Output
from cutaway.engine.methods.glass.lab.network import FlowNetwork, save_flow
from cutaway.engine.methods.glass.lab.plane import plane_of
from cutaway.engine.methods.glass.lab.sampler import Sampler, from_velocity
from cutaway.engine.methods.glass.lab.settings import TrainSettings
from cutaway.engine.methods.glass.measures import Yardstick
from cutaway.engine.methods.glass.steps import Denoiser
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import seeded, train

_BATCH = 512
_SNAPSHOTS = 16
_SAMPLES, _SHOWN = 3000, 1000


def train_flow(settings: TrainSettings, progress: Progress) -> Output:
    plane, generator = plane_of(settings), torch.Generator().manual_seed(settings.seed)
    with seeded(settings.seed):
        network = FlowNetwork(settings.hidden).to(plane.truth.means.device)
    output, yardstick = plane.output(), Yardstick(plane.truth, _SAMPLES, generator)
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
            errors.append({"step": step + 1, "error": yardstick.error(samples)})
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
        "error_exact_denoiser": yardstick.error(draw(plane.truth)),
        "error_floor": yardstick.floor,
    }
    output.files["flow.safetensors"], output.artifact = partial(save_flow, network, plane), "flow"
    output.provenance["model"] = f"{plane.name}, {sum(w.numel() for w in network.parameters()):,} weights"
    return output
