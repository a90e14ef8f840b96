"""CaPPO's step: the shortest mix of three gradients, and the controller that holds the entropy up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from cutaway.engine.training.ppo import Update

_SMOOTHING = 0.3
_GAIN = 0.1
_WEIGHTS = ("w_reward", "w_entropy", "w_closeness")
_AT_THE_REFERENCE = 1e-5  # nats. Below it a gradient is rounding error, which unit length would blow up


def minimum_norm_weights(gram: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """The w on the simplex with w[0] >= floor that minimises w'Gw, where G holds the gradients' dot products.

    Exact: the minimum lies inside some face of the simplex, and every face is tried.
    """
    size = len(gram)
    corners = (1 - floor) * np.eye(size)
    corners[0] += floor
    gram = corners.T @ gram @ corners
    gram, candidates = gram / (gram.trace() or 1.0), []
    for count in range(1, size + 1):
        for face in map(list, combinations(range(size), count)):
            # With its multiplier, since G alone is singular just when the gradients surround the origin.
            system = np.block([[gram[np.ix_(face, face)], np.ones((count, 1))], [np.ones(count), 0]])
            mix = np.zeros(size)
            mix[face] = np.linalg.lstsq(system, np.eye(count + 1)[-1], rcond=None)[0][:-1]
            if mix.min() >= 0:
                candidates.append(mix / mix.sum())
    return corners @ min(candidates, key=lambda mix: mix @ gram @ mix)


def control(beta: float, smoothed: float, entropy: float, target: float) -> tuple[float, float]:
    """The entropy bonus and the smoothed entropy, one batch later."""
    smoothed += _SMOOTHING * (entropy - smoothed)
    return min(max(beta + _GAIN * (target - smoothed), 0.0), 1.0), smoothed


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL(first || second) for each row of log-probabilities."""
    return (first.exp() * (first - second)).sum(-1)


def entropy_of(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)


@dataclass(frozen=True)
class Arm:
    """A way to train. PPO has no `floor`; CaPPO in the paper's form has no `kl_weight`."""

    name: str
    title: str
    kl_weight: float = 0.0
    has_controller: bool = False
    floor: float | None = None
    form: Literal["support", "paper"] = "paper"
    support_weight: float = 0.0  # of the shortfall, as a plain penalty


class Objective:
    """An arm's objective for `train_ppo`. All that it carries between steps is in `state`, for checkpoints.

    `shortfall()` is how far a fresh batch of the reference's answers has fallen under the threshold.
    """

    def __init__(
        self, arm: Arm, weights: Sequence[Tensor], shortfall: Callable[[], Tensor], start_entropy: float, target: float
    ) -> None:
        self._arm, self._weights, self._shortfall, self._target = arm, weights, shortfall, target
        self.state: dict[str, Any] = {"beta": 0.0, "smoothed": start_entropy, "history": []}

    def __call__(self, update: Update) -> Tensor:
        arm, state = self._arm, self.state
        entropy, kl = entropy_of(update.policy).mean(), divergence(update.policy, update.reference).mean()
        if update.is_first:
            # The controller runs on the host. This is its one read a batch; the rewards never left it.
            row = dict(zip(("entropy", "kl"), torch.stack([entropy, kl]).tolist(), strict=True))
            row = {"reward": float(update.rewards.mean()), **row}
            if arm.has_controller:
                state["beta"], state["smoothed"] = control(
                    state["beta"], state["smoothed"], row["entropy"], self._target
                )
            state["history"].append(row | {"beta": state["beta"]})
        gain = update.surrogate + state["beta"] * entropy if state["beta"] else update.surrogate
        if arm.support_weight:
            gain = gain - arm.support_weight * self._shortfall()
        if arm.floor is None:
            return gain
        if arm.form == "paper":
            return self._along_shortest_mix(gain, entropy, -kl if kl > _AT_THE_REFERENCE else None, arm.floor)
        # A constraint that is met takes no share. Entropy past its target would be spent on nonsense.
        shortfall, is_narrow = self._shortfall(), state["smoothed"] < self._target
        closeness = -shortfall if shortfall > _AT_THE_REFERENCE else None
        return self._along_shortest_mix(gain, entropy if is_narrow else None, closeness, arm.floor)

    def _along_shortest_mix(
        self, gain: Tensor, entropy: Tensor | None, closeness: Tensor | None, floor: float
    ) -> Tensor:
        """A stand-in with the gain's value, whose gradient is the mix of the unit gradients."""
        named = zip(_WEIGHTS, (gain, entropy, closeness), strict=True)
        objectives = {name: objective for name, objective in named if objective is not None}
        with torch.autocast(gain.device.type, enabled=False):
            gradients = torch.stack([self._gradient(objective) for objective in objectives.values()])
            gradients = torch.nn.functional.normalize(gradients, dim=1)
            gram = (gradients @ gradients.T).cpu().double().numpy()
            if not np.isfinite(gram).all():
                return gain * torch.nan
            mix = minimum_norm_weights(gram, floor)
            self.state["history"][-1] |= dict.fromkeys(_WEIGHTS, 0.0) | dict(zip(objectives, mix.tolist(), strict=True))
            along = torch.cat([weight.flatten() for weight in self._weights]) @ (gradients.new_tensor(mix) @ gradients)
            return gain.detach() + (along - along.detach())

    def _gradient(self, objective: Tensor) -> Tensor:
        # Only its direction is used. The factor keeps a float16 backward pass from rounding to zero.
        parts = torch.autograd.grad(256 * objective, self._weights, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])
