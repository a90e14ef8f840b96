"""NcPU and its baselines: one network, one set of batches and one schedule, with a different risk each."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import torch
from torch import Tensor

from cutaway.engine.methods.ncpu import losses
from cutaway.engine.methods.ncpu.disambiguation import Disambiguation
from cutaway.engine.methods.ncpu.lab.settings import TrainingSettings
from cutaway.engine.methods.ncpu.network import EMBEDDING, Network, nearest_rows, swapped
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded, train

Risk = Literal["ncpu", "naive", "upu", "nnpu", "supervised"]
_BATCH, _FEWEST_KNOWN = 256, 16
_WARMUP_SHARE = 0.1
_USUAL_EPOCHS, _FEWEST_EPOCHS, _USUAL_STEPS = 100, 20, 2000


class Trainer:
    """`labeled` marks the known positives; for the supervised risk, all positives. Only uPU and nnPU read `prior`."""

    def __init__(
        self, x: Tensor, labeled: Tensor, settings: TrainingSettings, risk: Risk = "ncpu", prior: float = math.nan
    ) -> None:
        self.x, self.labeled, self.settings, self.risk, self.prior = x, labeled, settings, risk, prior
        self.batches = min(math.ceil(len(x) / _BATCH), int((~labeled).sum()))
        self.epochs = settings.epochs or min(_USUAL_EPOCHS, max(_FEWEST_EPOCHS, _USUAL_STEPS // self.batches))
        self.warmup = math.ceil(_WARMUP_SHARE * self.epochs)
        with seeded(settings.seed):
            self.network = Network(x.shape[1]).to(x.device)
        # A row gets one vote an epoch, so β is tied to their number: s′ crosses one half after 7% of them.
        self.labels = Disambiguation(labeled, EMBEDDING, 0.9 ** (_USUAL_EPOCHS / self.epochs), gate=settings.gate)
        self._random = torch.Generator(x.device).manual_seed(settings.seed)
        self._aligns = settings.pair_loss != "none"
        is_needed = (self._aligns or risk == "ncpu") and settings.neighbours
        self._nearest = nearest_rows(x, settings.neighbours, settings.seed) if is_needed else None

    def run(
        self, progress: Progress = SILENT, stage: str = "Training", after_epoch: Callable[[int], None] | None = None
    ) -> Network:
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

    def _loss(self, rows: Tensor, known: int, warmth: float) -> Tensor:
        """`warmth` reaches 1 where the warm-up ends."""
        log_f = self.network(self._view(rows, 1))
        if self.risk != "ncpu" and not self._aligns:
            return self._baseline_risk(log_f, rows, known)
        f, is_warm = log_f.detach().exp(), warmth >= 1
        q = self.network.online(self._view(rows, 2))
        pairs = log_f.new_zeros(())
        if self._aligns:
            k = self.network.key(self._view(self._partners(rows), 2))
            robust = self.settings.pair_loss == "noisncl"
            pairs = self.settings.pair_weight * losses.alignment(q, k, f if is_warm else None, robust=robust)
        if self.risk != "ncpu":
            return self._baseline_risk(log_f, rows, known) + pairs

        self.labels.observe(q.detach(), f, known)
        targets = self.labels.targets(rows, q.detach(), f, known) if is_warm else self.labels.stored[rows]
        if is_warm and self._nearest is not None:  # a lone wrong label would otherwise confirm itself
            targets[known:] = self.labels.current(self._nearest[rows[known:]]).mean(1)
        entropy = -(log_f.exp() * log_f).sum(1).mean()
        weight = self.settings.entropy_weight * min(warmth, 1)
        return losses.balanced_cross_entropy(log_f, targets, known) + pairs + weight * entropy

    def _baseline_risk(self, log_f: Tensor, rows: Tensor, known: int) -> Tensor:
        if self.risk in ("naive", "supervised"):
            return -torch.where(self.labeled[rows], log_f[:, 0], log_f[:, 1]).mean()
        positive = log_f[:, 0].exp()
        risks = losses.unbiased_risk(positive[:known], positive[known:], self.prior)
        return risks[0] + risks[1] if self.risk == "upu" else losses.non_negative_step(*risks)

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
