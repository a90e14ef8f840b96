"""The training loop as a long run needs it: resumed after a stop, mixed in precision, and kept if it diverges."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from cutaway.engine.context import work_folder
from cutaway.engine.training.checkpoints import Checkpoint
from cutaway.engine.training.loop import Diverged, train
from cutaway.engine.training.tunable import training_precision


@dataclass(frozen=True)
class Tuning:
    losses: np.ndarray  # of the steps that were kept
    warnings: list[str]  # for the run's own
    diverged: bool = False


def tune(
    module: nn.Module,
    loss: Callable[[int], torch.Tensor],
    *,
    stage: str,
    state: dict[str, Any] | None = None,
    stride: int = 1,
    **options: Any,
) -> Tuning:
    """`train`, whose other options it takes. `stage` names the checkpoint, so it must be unique in the run.

    To resume exactly, `loss` draws on the step (see `batch_at`) and on torch's global generator alone, and keeps
    whatever else it carries between steps in `state`, as JSON. Work that spans several steps, such as a rollout,
    sets `stride` to their number.
    """
    folder, name = work_folder(), re.sub(r"\W+", "-", stage)
    checkpoint = Checkpoint(folder / f"{name}.safetensors", {} if state is None else state, stride) if folder else None
    precision = training_precision(next(module.parameters()).device)
    try:
        losses = train(
            module, loss, stage=stage, checkpoint=checkpoint, precision=precision, keep_last_good=True, **options
        )
    except Diverged as error:
        if not len(error.losses):
            raise
        kept = f"It was stopped, and this run holds the last good weights, from step {len(error.losses):,}."
        return Tuning(error.losses, [f"{error} {kept}"], diverged=True)
    resumed = checkpoint.resumed_at if checkpoint else 0
    return Tuning(losses, [f"{stage} went on from a checkpoint at step {resumed:,}."] * bool(resumed))
