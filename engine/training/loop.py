"""One training loop for any module and loss: seeds, a live curve, cancel, and a clear error on divergence."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch
from torch import nn

from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.progress import SILENT, Progress

Schedule = Literal["cosine", "constant"]
_CURVE_POINTS = 100
_WARMUP_SHARE = 0.05


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, such as one that builds a network. The caller's random state comes back after."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def batches(rows: int, size: int, seed: int) -> Iterator[torch.Tensor]:
    """Row numbers without end, shuffled anew each epoch. An epoch's batches differ in size by one at most."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield from torch.randperm(rows, generator=generator).tensor_split(math.ceil(rows / size))


def train(
    module: nn.Module,
    loss: Callable[[int], torch.Tensor],
    *,
    steps: int,
    learning_rate: float = 1e-3,
    weight_decay: float = 0.0,
    schedule: Schedule = "cosine",
    clip: float | None = 1.0,
    optimizer: torch.optim.Optimizer | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
    stage: str = "Training",
    curve: str = "loss",
    after_step: Callable[[int], object] | None = None,
) -> np.ndarray:
    """Minimise `loss(step)` over the module's trainable weights, and return each step's loss.

    The optimizer is AdamW, unless one is given, which then keeps its own rate and decay. The cosine schedule
    warms up first. `clip` bounds the gradient's norm. `after_step(step)` runs without gradients, for snapshots,
    previews and weight averages. The module is left in evaluation mode.
    """
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    optimizer = optimizer or torch.optim.AdamW(weights, learning_rate, weight_decay=weight_decay, fused=True)
    rates = [group["lr"] for group in optimizer.param_groups]
    losses = torch.zeros(steps, device=weights[0].device)
    every, reported = math.ceil(steps / _CURVE_POINTS), 0
    progress.stage(stage, 0, steps)
    try:
        with seeded(seed), torch.enable_grad():
            module.train()
            for step in range(steps):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * (_cosine(step, steps) if schedule == "cosine" else 1.0)
                optimizer.zero_grad()
                value = loss(step)
                value.backward()
                if clip is not None:
                    nn.utils.clip_grad_norm_(weights, clip)
                optimizer.step()
                losses[step] = value.detach()
                progress.check()
                # Reading a loss makes a GPU wait, so they are read a stretch at a time.
                if (step + 1) % every == 0 or step + 1 == steps:
                    stretch = losses[reported : step + 1].cpu()
                    if not stretch.isfinite().all():
                        raise _diverged(stage, reported + int(stretch.isfinite().int().argmin()) + 1, steps)
                    reported = step + 1
                    progress.curve(curve, reported, float(stretch.mean()))
                    progress.stage(stage, reported, steps)
                if after_step:
                    with torch.no_grad():
                        after_step(step)
    finally:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        optimizer.zero_grad()
        module.eval()
    if not all(weight.isfinite().all() for weight in weights):  # the last update has no loss to show it
        raise _diverged(stage, steps, steps)
    return losses.cpu().numpy()


def _cosine(step: int, steps: int) -> float:
    warmup = math.ceil(_WARMUP_SHARE * steps)
    return min((step + 1) / warmup, (1 + math.cos(math.pi * step / steps)) / 2)


def _diverged(stage: str, step: int, steps: int) -> CutawayError:
    return CutawayError(
        f"{stage} diverged at step {step:,} of {steps:,}: the loss or a weight became NaN or infinite. "
        "Lower the learning rate, or look for extreme values in the data."
    )
