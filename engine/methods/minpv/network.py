"""The network of the time score and of the classifier, and the training that they share."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import train

BATCH = 256
_FEW_DIMENSIONS = 8
_WAVES = 32
_TOP_FREQUENCY = 8.0
_CHECKS = 24
_AVERAGING = 0.03  # the newest weights' share of the running average


class Network(nn.Module):
    """An output for each coordinate, from x (n, d) and a `clock` (n, 3) that says where on the path it is.

    `extended` adds what a perceptron learns slowly. One is the product of two linear maps of x, gated by the clock,
    which is the form of each coordinate's time score between Gaussians. The other, in few dimensions, is waves
    over x as further inputs, for fine detail.
    """

    waves: Tensor

    def __init__(self, dimensions: int, width: int, extended: bool) -> None:
        super().__init__()
        count = _WAVES if extended and dimensions <= _FEW_DIMENSIONS else 0
        directions = nn.functional.normalize(torch.randn(dimensions, count), dim=0)
        self.register_buffer("waves", directions * torch.linspace(1, _TOP_FREQUENCY, count))
        first, last = nn.Linear(dimensions + 3 + 2 * count, width), nn.Linear(width, dimensions)
        self.perceptron = nn.Sequential(first, nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last)
        self.extended, small = extended, [last]
        if extended:
            self.maps, gates = nn.Linear(dimensions, 2 * dimensions), nn.Linear(32, 4 * dimensions)
            self.gates = nn.Sequential(nn.Linear(3, 32), nn.SiLU(), gates)
            small += [self.maps, gates]
        with torch.no_grad():
            first.weight[:, : dimensions + 3] *= (first.in_features / (dimensions + 3)) ** 0.5  # as with no waves
            for layer in small:
                layer.weight.mul_(0.1)
                layer.bias.mul_(0.1)

    def forward(self, x: Tensor, clock: Tensor) -> Tensor:
        phases = x @ self.waves
        out = self.perceptron(torch.cat([x, clock, phases.sin(), phases.cos()], 1))
        if not self.extended:
            return out
        left, right = self.maps(x).chunk(2, 1)
        a, b, c, offset = self.gates(clock).chunk(4, 1)
        return out + (x + a * left) * (b * x + (1 + c) * right) + offset


def train_and_keep_best(
    network: Network,
    loss: Callable[[], Tensor],
    validate: Callable[[Network], Tensor],
    *,
    steps: int,
    learning_rate: float,
    seed: int,
    progress: Progress,
    stage: str,
) -> Network:
    """The running average of the weights, at the step where `validate` was lowest."""
    average = deepcopy(network).requires_grad_(False)
    best, lowest = average, float("inf")
    checks = set((steps * np.linspace(0, 1, _CHECKS + 1) ** 2).astype(int).tolist())

    def after_step(step: int) -> None:
        nonlocal best, lowest
        for kept, new in zip(average.parameters(), network.parameters(), strict=True):
            kept.lerp_(new, max(_AVERAGING, 2 / (step + 2)))
        if step + 1 in checks and (value := float(validate(average))) < lowest:
            best, lowest = deepcopy(average), value

    train(
        network,
        lambda _: loss(),
        steps=steps,
        learning_rate=learning_rate,
        clip=None,
        seed=seed,
        progress=progress,
        curve=None,  # the loss is nearly all noise that no network can remove
        stage=stage,
        after_step=after_step,
    )
    return best
