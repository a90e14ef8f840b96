"""One training loop for any module and loss: seeds, a live curve, cancel, and a clear error on divergence."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

import numpy as np
import torch
from torch import nn

from cutaway.engine.errors import Cancelled, CutawayError
from cutaway.engine.models.batching import is_out_of_memory
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.checkpoints import Checkpoint

Schedule = Literal["cosine", "constant"]
_CURVE_POINTS = 100
_WARMUP_SHARE = 0.05


class Diverged(CutawayError):
    """`losses` are those of the steps behind the weights that were kept, if any were."""

    losses = np.zeros(0)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, such as one that builds a network. The caller's random state comes back after."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def batches(rows: int, size: int, seed: int, device: torch.device | None = None) -> Iterator[torch.Tensor]:
    """Row numbers without end, shuffled anew each epoch. An epoch's batches differ in size by one at most."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield from torch.randperm(rows, generator=generator).to(device).tensor_split(math.ceil(rows / size))


def batch_at(step: int, rows: int, size: int, seed: int) -> torch.Tensor:
    """Like `batches`, but any step's rows at once, so that a resumed run sees the same ones."""
    epoch, place = divmod(step, count := math.ceil(rows / size))
    return torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(rows)).tensor_split(count)[place]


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
    curve: str | None = "loss",
    after_step: Callable[[int], object] | None = None,
    precision: torch.dtype | None = None,
    checkpoint: Checkpoint | None = None,
    keep_last_good: bool = False,
) -> np.ndarray:
    """Minimise `loss(step)` over the module's trainable weights, and return each step's loss.

    The optimizer is AdamW, unless one is given, which then keeps its own rate and decay. The cosine schedule
    warms up first. `clip` bounds the gradient's norm. `after_step(step)` runs without gradients, for snapshots,
    previews and weight averages. The module is left in evaluation mode.

    `precision` is a 16-bit format to compute the loss in. With `keep_last_good`, divergence first puts back the last
    weights that were seen to give a finite loss.
    """
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    optimizer = optimizer or torch.optim.AdamW(weights, learning_rate, weight_decay=weight_decay, fused=True)
    rates = [group["lr"] for group in optimizer.param_groups]
    losses = torch.zeros(steps, device=weights[0].device)
    scaler = torch.amp.GradScaler(losses.device.type, enabled=precision == torch.float16)
    every, good_step = math.ceil(steps / _CURVE_POINTS), 0
    good: list[torch.Tensor] = []

    def diverged(step: int) -> Diverged:
        error = _diverged(stage, step, steps)
        if good:
            for weight, value in zip(weights, good, strict=True):
                weight.data.copy_(value)
            error.losses = losses[:good_step].cpu().numpy()
        return error

    try:
        with seeded(seed), torch.enable_grad():
            reported = first = checkpoint.restore(losses, optimizer, scaler) if checkpoint else 0
            progress.stage(stage, first, steps)
            module.train()
            for step in range(first, steps):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * (_cosine(step, steps) if schedule == "cosine" else 1.0)
                optimizer.zero_grad()
                with torch.autocast(losses.device.type, precision) if precision else nullcontext():
                    value = loss(step)
                losses[step], done = value.detach(), step + 1
                # Reading a loss makes a GPU wait, so they are read a stretch at a time.
                stretch = losses[reported:done].cpu() if done % every == 0 or done == steps else None
                if stretch is not None and not stretch.isfinite().all():
                    raise diverged(reported + int(stretch.isfinite().int().argmin()) + 1)
                if stretch is not None and keep_last_good:
                    good, good_step = [weight.detach().clone() for weight in weights], step
                scaler.scale(value).backward()
                if clip is not None:
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(weights, clip)
                scaler.step(optimizer)
                scaler.update()
                if after_step:
                    with torch.no_grad():
                        after_step(step)
                try:
                    if stretch is not None:
                        reported = done
                        if curve:
                            progress.curve(curve, done, float(stretch.mean()))
                        progress.stage(stage, done, steps)
                    progress.check()
                except (Cancelled, KeyboardInterrupt):
                    if checkpoint and done % checkpoint.stride == 0:
                        checkpoint.save(losses[:done], optimizer, scaler)
                    raise
                if checkpoint and checkpoint.is_due(done, steps):
                    checkpoint.save(losses[:done], optimizer, scaler)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        # A smaller batch would be another experiment, so that choice is the user's.
        raise CutawayError(
            f"{stage} ran out of memory. Choose a smaller batch, shorter texts, LoRA or a smaller model."
        ) from None
    finally:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        optimizer.zero_grad()
        module.eval()
    if not all(weight.isfinite().all() for weight in weights):  # the last update has no loss to show it
        raise diverged(steps)
    return losses.cpu().numpy()


def _cosine(step: int, steps: int) -> float:
    warmup = math.ceil(_WARMUP_SHARE * steps)
    return min((step + 1) / warmup, (1 + math.cos(math.pi * step / steps)) / 2)


def _diverged(stage: str, step: int, steps: int) -> Diverged:
    return Diverged(
        f"{stage} diverged at step {step:,} of {steps:,}: the loss or a weight became NaN or infinite. "
        "Lower the learning rate, or look for extreme values in the data."
    )
