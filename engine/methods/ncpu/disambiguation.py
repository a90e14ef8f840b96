"""Phantom label disambiguation: prototypes vote on each unlabelled row, and a gate may overrule them for a step."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

_PROTOTYPE_MOMENTUM = 0.99  # α, per row
_THRESHOLD_MOMENTUM = 0.9  # γ, per batch
_HIGHEST_CONFIDENCE = 0.8


class Disambiguation:
    """`stored` is s′, each row's positive share. It starts at 1 for known positives and 0 for the rest.

    In every batch, the first `known` rows are known positives. Class 0 is positive.
    """

    def __init__(self, labeled: Tensor, dimensions: int, beta: float, *, gate: bool = True) -> None:
        self.stored, self.beta, self.gate = labeled.float(), beta, gate
        self.gated = torch.zeros_like(labeled)  # at each row's latest step
        self.prototypes = self.stored.new_zeros(2, dimensions)
        self._confidence, self._shares = self.stored.new_tensor(0.5), self.stored.new_full((2,), 0.5)

    @property
    def threshold(self) -> Tensor:
        """τ = t · ρ₁ / max(ρ₀, ρ₁)."""
        return self._confidence * self._shares[1] / self._shares.max()

    def observe(self, q: Tensor, f: Tensor, known: int) -> None:
        """Move the prototypes and the threshold. A class's n rows count as n steps toward their mean."""
        negative = f.argmax(1).to(q.dtype)
        negative[:known] = 0
        members = torch.stack([1 - negative, negative])
        counts = members.sum(1, keepdim=True)
        means = members @ q / counts.clamp(min=1)
        self.prototypes = normalize(means.lerp(self.prototypes, _PROTOTYPE_MOMENTUM**counts), dim=1)
        confidence = f[known:].amax(1).mean().lerp(self._confidence, _THRESHOLD_MOMENTUM)
        self._confidence = confidence.clamp(max=_HIGHEST_CONFIDENCE)
        self._shares = f[known:].mean(0).lerp(self._shares, _THRESHOLD_MOMENTUM)

    def targets(self, rows: Tensor, q: Tensor, f: Tensor, known: int) -> Tensor:
        """Take a vote, and give this step's positive shares. The gate never writes to `stored`."""
        unlabelled = rows[known:]
        vote = (q[known:] @ self.prototypes.T).argmax(1) == 0
        self.stored[unlabelled] = self.beta * self.stored[unlabelled] + (1 - self.beta) * vote
        if self.gate:
            self.gated[unlabelled] = f[known:, 1] >= self.threshold
        return self.current(rows)

    def current(self, rows: Tensor) -> Tensor:
        return self.stored[rows] * ~self.gated[rows]
