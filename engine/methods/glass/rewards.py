"""Rewards: functions from a batch of clean samples to one number each. Higher is better.

Points have shape (n, 2). Images have shape (n, channels, height, width), with values from 0 to 1.
"""

from collections.abc import Callable
from typing import Any

import torch
from PIL import ImageColor
from torch import Tensor

from cutaway.engine.errors import CutawayError, first_line

Reward = Callable[[Tensor], Any]


def score(reward: Reward, samples: Tensor) -> Tensor:
    """The reward of each sample, refused unless it is one finite number."""
    try:
        given = reward(samples)
    except CutawayError:
        raise
    except Exception as error:
        raise CutawayError(
            f"The reward failed on a tensor of shape {tuple(samples.shape)} ({type(error).__name__}: "
            f"{first_line(error)}). It must take that whole batch and return a number for each sample."
        ) from error
    try:
        values = torch.as_tensor(given).to(samples.device, samples.dtype).flatten()
    except (TypeError, ValueError, RuntimeError):
        raise CutawayError(f"The reward returned a {type(given).__name__}. Return a number for each sample.") from None
    if len(values) != len(samples):
        raise CutawayError(f"The reward returned {len(values):,} values for {len(samples):,} samples. Return one each.")
    if bad := int((~values.isfinite()).sum()):
        found = "NaN" if values.isnan().any() else "infinity"
        raise CutawayError(
            f"The reward returned {found} for {bad:,} of {len(values):,} samples, so the particles' weights would "
            "collapse. Return a finite number, also for blurred early guesses; use a large negative one to reject."
        )
    return values


def near_point(target: Tensor, width: float) -> Reward:
    """−‖z − target‖² / 2 width²."""
    return lambda z: -(z - target).square().sum(-1) / (2 * width**2)


def inside_region(corners: Tensor, width: float) -> Reward:
    """0 inside the polygon, and −distance² / 2 width² outside it, so that far particles still have a direction."""
    edges = corners.roll(-1, 0) - corners

    def reward(z: Tensor) -> Tensor:
        offset = z[:, None] - corners
        along = ((offset * edges).sum(-1) / edges.square().sum(-1).clamp_min(1e-12)).clamp(0, 1)
        squared = (offset - along[..., None] * edges).square().sum(-1).amin(-1)
        # Inside, a ray to the right crosses the outline an odd number of times.
        spans = (offset[..., 1] < 0) != (offset[..., 1].roll(-1, 1) < 0)
        side = edges[:, 0] * offset[..., 1] - edges[:, 1] * offset[..., 0]
        inside = (spans & (side * edges[:, 1] > 0)).sum(-1) % 2 == 1
        return torch.where(inside, 0.0, -squared / (2 * width**2))

    return reward


def colour_reward(colour: str) -> Reward:
    """How far an image's mean colour leans toward this one: for red, the mean of R − (G + B) / 2.

    A grey has no hue to lean toward, so it scores by nearness in brightness.
    """
    try:
        target = torch.tensor(ImageColor.getrgb(colour.strip())[:3]) / 255
    except ValueError:
        raise CutawayError(f"{colour[:40]!r} is not a colour. Give a name such as red, or a code: #2587C8.") from None
    hue = target - target.mean()

    def reward(images: Tensor) -> Tensor:
        mean = images.mean((2, 3)).expand(-1, 3)
        if hue.abs().max() < 0.02:
            return -(mean - target.to(mean)).abs().mean(-1)
        return mean @ (hue / hue.clamp_min(0).sum()).to(mean)

    return reward
