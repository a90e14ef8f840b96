"""CaPPO's loss: the shortest mix of three gradients, and the controller that holds the entropy up."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError

_SMOOTHING = 0.3
_GAIN = 0.1
_WEIGHTS = ("w_reward", "w_entropy", "w_closeness")
_AT_THE_REFERENCE = 1e-5  # nats. Below it a gradient is rounding error, which unit length would blow up


class CaPPOLoss:
    """Turns the surrogate of the caller's own PPO loop into CaPPO's loss.

    Its gradient is the shortest mix of the unit gradients of reward, entropy and closeness to the reference, in which
    reward has a share of at least `floor`. With `floor=None` only the entropy controller is left. That adds a bonus
    while the entropy is under `entropy_target` times `start_entropy`, which is by default that of the first batch.

    `state` is all that it carries between steps, as JSON. Its "history" has a row for each batch.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        floor: float | None = 0.6,
        entropy_target: float = 0.8,
        start_entropy: float | None = None,
    ) -> None:
        self._weights = [weight for weight in parameters if weight.requires_grad]
        if not self._weights:
            raise CutawayError("None of these parameters takes a gradient. Pass those of the model being trained.")
        if not (floor is None or 0 <= floor <= 1) or entropy_target < 0:
            raise CutawayError("floor is a share from 0 to 1, or None, and entropy_target cannot be negative.")
        self._floor, self._target_share = floor, entropy_target
        self.state: dict[str, Any] = {"beta": 0.0, "start": start_entropy, "smoothed": start_entropy, "history": []}

    def __call__(
        self,
        surrogate: Tensor,
        policy: Tensor,
        reference: Tensor,
        *,
        shortfall: Tensor | None = None,
        new_batch: bool = True,
    ) -> Tensor:
        """The loss to minimise. `surrogate` is PPO's clipped objective, a scalar to be raised.

        `policy` and `reference` are log-probabilities over the vocabulary at the answers' tokens, (tokens, vocabulary).
        The paper's closeness is the KL divergence between them. A `shortfall` from `ReferenceModel.shortfall` takes
        its place. `new_batch` is False for further passes over the same answers.
        """
        if policy.shape != reference.shape or surrogate.ndim:
            raise CutawayError(
                f"The surrogate must be a scalar and the log-probabilities alike in shape, but they are "
                f"{tuple(surrogate.shape)}, {tuple(policy.shape)} and {tuple(reference.shape)}."
            )
        state, entropy, kl = self.state, entropy_of(policy).mean(), divergence(policy, reference).mean()
        if new_batch or not state["history"]:
            self._observe(*torch.stack([entropy, kl]).tolist())  # the controller's one read from the device a batch
        gain = surrogate + state["beta"] * entropy if state["beta"] else surrogate
        if self._floor is None:
            return -gain
        if shortfall is None:
            return -self._along_shortest_mix(gain, entropy, -kl if kl > _AT_THE_REFERENCE else None, self._floor)
        # A constraint that is met takes no share. Entropy past its target would be spent on nonsense.
        is_narrow = state["smoothed"] < self._target_share * state["start"]
        closeness = -shortfall if shortfall > _AT_THE_REFERENCE else None
        return -self._along_shortest_mix(gain, entropy if is_narrow else None, closeness, self._floor)

    def _observe(self, entropy: float, kl: float) -> None:
        state = self.state
        if state["start"] is None:
            state["start"] = state["smoothed"] = entropy
        target = self._target_share * state["start"]
        state["beta"], state["smoothed"] = control(state["beta"], state["smoothed"], entropy, target)
        state["history"].append({"entropy": entropy, "kl": kl, "beta": state["beta"]})

    def _along_shortest_mix(
        self, gain: Tensor, entropy: Tensor | None, closeness: Tensor | None, floor: float
    ) -> Tensor:
        """A scalar with the gain's value, whose gradient is the mix of the unit gradients."""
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
