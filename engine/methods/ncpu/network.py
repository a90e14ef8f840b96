"""The networks, and the augmentations that stand in for an image's crops when the input is a row of numbers."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

WIDTH, EMBEDDING = 128, 32
_TARGET_MOMENTUM = 0.99
_NEIGHBOUR_BLOCK = 8192  # the search is exact within random blocks of this many rows


class Network(nn.Module):
    """A backbone with a two-way classifier, and BYOL's online and target branches."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.backbone = nn.Sequential(*_layer(columns), *_layer(WIDTH))
        self.classifier = nn.Linear(WIDTH, 2)
        self.projector = nn.Sequential(*_layer(WIDTH), nn.Linear(WIDTH, EMBEDDING))
        self.predictor = nn.Sequential(*_layer(EMBEDDING), nn.Linear(WIDTH, EMBEDDING))
        self.target = copy.deepcopy(nn.Sequential(self.backbone, self.projector)).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        """Log-probabilities of positive and negative."""
        return self.classifier(self.backbone(x)).log_softmax(1)

    def online(self, x: Tensor) -> Tensor:
        return normalize(self.predictor(self.projector(self.backbone(x))), dim=1)

    @torch.no_grad()
    def key(self, x: Tensor) -> Tensor:
        return normalize(self.target(x), dim=1)

    @torch.no_grad()
    def follow(self) -> None:
        """Move the target branch toward the online one."""
        online = [*self.backbone.parameters(), *self.projector.parameters()]
        for slow, fast in zip(self.target.parameters(), online, strict=True):
            slow.lerp_(fast, 1 - _TARGET_MOMENTUM)


def swapped(x: Tensor, rows: Tensor, rate: float, generator: torch.Generator) -> Tensor:
    """These rows of x, with each cell replaced at this rate by its column's value in a random row."""
    draw = torch.rand(len(rows), x.shape[1], generator=generator, device=x.device) / rate
    return x.gather(0, torch.where(draw < 1, (draw * len(x)).long().clamp(max=len(x) - 1), rows[:, None]))


def nearest_rows(x: Tensor, count: int, seed: int) -> Tensor:
    """(rows, count + 1): each row and its nearest others."""
    count = min(count + 1, len(x))
    found = torch.zeros(len(x), count, dtype=torch.long, device=x.device)
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed)).to(x.device)
    for block in order.tensor_split(math.ceil(len(x) / _NEIGHBOUR_BLOCK)):
        candidates = x[block]
        for rows in block.split(1024):
            found[rows] = block[torch.cdist(x[rows], candidates).topk(count, largest=False).indices]
    return found


def _layer(inputs: int) -> tuple[nn.Module, ...]:
    return nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU()
