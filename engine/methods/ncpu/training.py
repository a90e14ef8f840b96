"""NcPU's algorithm: the training step, the pair loss, phantom label disambiguation and the networks.

Class 0 is positive and class 1 negative.
"""

import copy
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded, train

if TYPE_CHECKING:
    from cutaway.engine.methods.ncpu.estimator import NcPU

Risk = Literal["ncpu", "naive", "upu", "nnpu", "supervised"]
_BATCH, _FEWEST_KNOWN = 256, 16
_WARMUP_SHARE = 0.1
_USUAL_EPOCHS, _FEWEST_EPOCHS, _USUAL_STEPS = 100, 20, 2000
_LEAST_GAP = 1e-4  # √(1 − c) has an infinite slope at c = 1
_LEAST_COORDINATE = 1e-4
_PROTOTYPE_MOMENTUM = 0.99  # α, per row
_HIGHEST_CONFIDENCE = 0.8
WIDTH, EMBEDDING = 128, 32
_TARGET_MOMENTUM = 0.99
_NEIGHBOUR_BLOCK = 8192  # the search is exact within random blocks of this many rows


class Trainer:
    """One training of NcPU, or of a baseline with the same network, batches and schedule. `NcPU.trainer` makes it.

    `labeled` marks the known positives; for the supervised risk, all positives. Only uPU and nnPU read `prior`.
    `labels` holds the pseudo-labels and the prototypes as they stand.
    """

    def __init__(
        self, x: Tensor, labeled: Tensor, settings: "NcPU", risk: Risk = "ncpu", prior: float = math.nan
    ) -> None:
        self.x, self.labeled, self.settings, self.risk, self.prior = x, labeled, settings, risk, prior
        self.batches = min(math.ceil(len(x) / _BATCH), int((~labeled).sum()))
        self.epochs = settings.epochs or min(_USUAL_EPOCHS, max(_FEWEST_EPOCHS, _USUAL_STEPS // self.batches))
        self.warmup = math.ceil(_WARMUP_SHARE * self.epochs)
        with seeded(settings.seed):
            self.network = Network(x.shape[1], settings.clamp).to(x.device)
        # A row gets one vote an epoch, so β is tied to their number: s′ crosses one half after 7% of them.
        self.labels = Disambiguation(
            labeled,
            EMBEDDING,
            0.9 ** (_USUAL_EPOCHS / self.epochs),
            gate=settings.gate,
            gamma=settings.threshold_momentum,
        )
        self._random = torch.Generator(x.device).manual_seed(int(settings.seed))
        self._aligns = settings.pair_loss != "none"
        is_needed = (self._aligns or risk == "ncpu") and settings.neighbours
        self._nearest = nearest_rows(x, settings.neighbours, int(settings.seed)) if is_needed else None

    def run(
        self, progress: Progress = SILENT, stage: str = "Training", after_epoch: Callable[[int], None] | None = None
    ) -> "Network":
        """Train to the end. `after_epoch(epoch)` sees the network in evaluation mode."""
        batches = self._draw_batches()

        def after_step(step: int) -> None:
            if self._aligns:
                self.network.follow()
            if after_epoch and (step + 1) % self.batches == 0:
                self.network.eval()
                after_epoch((step + 1) // self.batches)
                self.network.train()

        train(
            self.network,
            lambda step: self._loss(*next(batches), step / self.batches / self.warmup),
            steps=self.epochs * self.batches,
            learning_rate=2e-3,
            weight_decay=1e-3,
            clip=None,
            seed=self.settings.seed,
            progress=progress,
            stage=stage,
            curve="loss" if after_epoch else None,
            after_step=after_step,
        )
        return self.network

    def _loss(self, rows: Tensor, known: int, ramp: float) -> Tensor:
        """`ramp` reaches 1 where the warm-up ends."""
        log_f = self.network(self._view(rows, 1))
        if self.risk != "ncpu" and not self._aligns:
            return self._baseline_risk(log_f, rows, known)
        f, is_warm = log_f.detach().exp(), ramp >= 1
        q = self.network.online(self._view(rows, 2))
        pairs = log_f.new_zeros(())
        if self._aligns:
            k = self.network.key(self._view(self._partners(rows), 2))
            robust = self.settings.pair_loss == "noisncl"
            pairs = self.settings.pair_weight * alignment(q, k, f if is_warm else None, robust=robust)
        if self.risk != "ncpu":
            return self._baseline_risk(log_f, rows, known) + pairs

        self.labels.observe(q.detach(), f, known)
        targets = self.labels.targets(rows, q.detach(), f, known) if is_warm else self.labels.stored[rows]
        if is_warm and self._nearest is not None:  # a lone wrong label would otherwise confirm itself
            targets[known:] = self.labels.current(self._nearest[rows[known:]]).mean(1)
        entropy = -(log_f.exp() * log_f).sum(1).mean()
        weight = self.settings.entropy_weight * min(ramp, 1)
        return balanced_cross_entropy(log_f, targets, known) + pairs + weight * entropy

    def _baseline_risk(self, log_f: Tensor, rows: Tensor, known: int) -> Tensor:
        if self.risk in ("naive", "supervised"):
            return -torch.where(self.labeled[rows], log_f[:, 0], log_f[:, 1]).mean()
        positive = log_f[:, 0].exp()
        risks = unbiased_risk(positive[:known], positive[known:], self.prior)
        return risks[0] + risks[1] if self.risk == "upu" else non_negative_step(*risks)

    def _view(self, rows: Tensor, strength: int) -> Tensor:
        """1 is the weak augmentation, and 2 the strong."""
        return swapped(self.x, rows, strength * self.settings.noise, self._random)

    def _partners(self, rows: Tensor) -> Tensor:
        if self._nearest is None:
            return rows
        choice = torch.randint(self._nearest.shape[1], rows.shape, generator=self._random, device=rows.device)
        return self._nearest[rows, choice]

    def _draw_batches(self) -> Iterator[tuple[Tensor, int]]:
        """Rows, and how many at their front are known positives. Where those are few, they recur."""
        known, unlabelled = self.labeled.nonzero()[:, 0], (~self.labeled).nonzero()[:, 0]
        rounds = math.ceil(min(_FEWEST_KNOWN, len(known)) * self.batches / len(known))
        while True:
            fronts = torch.cat([self._shuffled(known) for _ in range(rounds)]).tensor_split(self.batches)
            for front, rest in zip(fronts, self._shuffled(unlabelled).tensor_split(self.batches), strict=True):
                yield torch.cat([front, rest]), len(front)

    def _shuffled(self, rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=self._random, device=rows.device)]


def plain(cosine: Tensor) -> Tensor:
    return 2 * (1 - cosine)


def noisncl(cosine: Tensor) -> Tensor:
    """2√(1 − c). Its squared gradient is 1 + c, so close pairs, which are likelier right, outweigh distant ones."""
    return 2 * (1 - cosine).clamp(min=_LEAST_GAP).sqrt()


def alignment(q: Tensor, k: Tensor, f: Tensor | None, *, robust: bool = True) -> Tensor:
    """The mean over rows of the mean loss to their partners.

    q, k (n, d) are unit vectors from the online and target branches. Rows pair up if their class probabilities
    f (n, 2) have f_i·f_j ≥ 1/2. Each row also pairs with itself, by the plain loss, and only so if f is None.
    """
    own = plain((q * k).sum(1))
    if f is None:
        return own.mean()
    partners = (f @ f.T >= 0.5).fill_diagonal_(False).to(q.dtype)
    others = ((noisncl if robust else plain)(q @ k.T) * partners).sum(1)
    return ((own + others) / (1 + partners.sum(1))).mean()


def balanced_cross_entropy(log_f: Tensor, positive: Tensor, known: int) -> Tensor:
    """The first `known` rows and the rest are averaged apart. `positive` (n,) is each row's target share."""
    each = -(positive * log_f[:, 0] + (1 - positive) * log_f[:, 1])
    return each[:known].mean() + each[known:].mean()


def unbiased_risk(on_known: Tensor, on_unlabelled: Tensor, prior: float) -> tuple[Tensor, Tensor]:
    """The risks on positives and on negatives, from each row's probability of being positive. uPU is their sum."""
    return prior * (1 - on_known).mean(), on_unlabelled.mean() - prior * on_known.mean()


def non_negative_step(on_positives: Tensor, on_negatives: Tensor) -> Tensor:
    """nnPU: where the risk on negatives has gone below zero, the step pushes it back up instead."""
    return torch.where(on_negatives < 0, -on_negatives, on_positives + on_negatives)


class Disambiguation:
    """Prototypes vote on each unlabelled row, and a gate may overrule them for a step.

    `stored` is s′, each row's positive share. It starts at 1 for known positives and 0 for the rest.
    In every batch, the first `known` rows are known positives.
    """

    def __init__(self, labeled: Tensor, dimensions: int, beta: float, *, gate: bool = True, gamma: float = 0.9) -> None:
        self.stored, self.beta, self.gate, self.gamma = labeled.float(), beta, gate, gamma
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
        confidence = f[known:].amax(1).mean().lerp(self._confidence, self.gamma)
        self._confidence = confidence.clamp(max=_HIGHEST_CONFIDENCE)
        self._shares = f[known:].mean(0).lerp(self._shares, self.gamma)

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


class Network(nn.Module):
    """A backbone with a two-way classifier, and BYOL's online and target branches."""

    def __init__(self, columns: int, clamp: bool = False) -> None:
        super().__init__()
        self._least = _LEAST_COORDINATE if clamp else -math.inf
        self.backbone = nn.Sequential(*_layer(columns), *_layer(WIDTH))
        self.classifier = nn.Linear(WIDTH, 2)
        self.projector = nn.Sequential(*_layer(WIDTH), nn.Linear(WIDTH, EMBEDDING))
        self.predictor = nn.Sequential(*_layer(EMBEDDING), nn.Linear(WIDTH, EMBEDDING))
        self.target = copy.deepcopy(nn.Sequential(self.backbone, self.projector)).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        """Log-probabilities of positive and negative."""
        return self.classifier(self.backbone(x)).log_softmax(1)

    def online(self, x: Tensor) -> Tensor:
        return normalize(self.predictor(self.projector(self.backbone(x))).clamp(min=self._least), dim=1)

    @torch.no_grad()
    def key(self, x: Tensor) -> Tensor:
        return normalize(self.target(x).clamp(min=self._least), dim=1)

    @torch.no_grad()
    def follow(self) -> None:
        """Move the target branch toward the online one."""
        online = [*self.backbone.parameters(), *self.projector.parameters()]
        for slow, fast in zip(self.target.parameters(), online, strict=True):
            slow.lerp_(fast, 1 - _TARGET_MOMENTUM)


def swapped(x: Tensor, rows: Tensor, rate: float, generator: torch.Generator) -> Tensor:
    """The augmentation: these rows of x, with each cell replaced at this rate by its column's value in a random row."""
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
