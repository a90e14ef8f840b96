"""Plain estimates of the log-ratio, fitted on the same folds. Each returns a function of scaled rows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from cutaway.engine.methods.minpv.lab.settings import TrainingSettings
from cutaway.engine.methods.minpv.lab.time_score import on_device
from cutaway.engine.methods.minpv.network import BATCH, Network, train_and_keep_best
from cutaway.engine.methods.minpv.problem import Fold
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import seeded

LogRatio = Callable[[np.ndarray], np.ndarray]
_MOST_VALIDATION_ROWS = 4096


def fit_classifier(
    fold: Fold, settings: TrainingSettings, device: torch.device, progress: Progress, stage: str
) -> LogRatio:
    """The logit of a classifier with the time score's network, steps and early stopping."""
    training = on_device(fold.train, device)
    validation = [x[:_MOST_VALIDATION_ROWS] for x in on_device(fold.validation, device)]

    def logits(network: Network, x: Tensor) -> Tensor:
        return network(x, x.new_zeros(len(x), 3)).sum(1) / x.shape[1] ** 0.5

    def error(network: Network, x0: Tensor, x1: Tensor) -> Tensor:
        on_x0, on_x1 = logits(network, torch.cat([x0, x1])).split([len(x0), len(x1)])
        return softplus(on_x0).mean() + softplus(-on_x1).mean()

    with seeded(settings.seed):
        network = Network(training[0].shape[1], settings.width, settings.network == "extended").to(device)
    best = train_and_keep_best(
        network,
        lambda: error(network, *(x[torch.randint(len(x), (BATCH,), device=device)] for x in training)),
        lambda candidate: error(candidate, *validation),
        steps=settings.steps,
        learning_rate=0.003,
        seed=settings.seed,
        progress=progress,
        stage=stage,
    )
    return lambda x: logits(best, *on_device((x,), device)).cpu().numpy().astype(float)


def fit_gaussians(fold: Fold) -> LogRatio:
    """The ratio of two fitted Gaussians, which nothing beats when the sets are Gaussian."""

    def log_density(sample: np.ndarray, x: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
        values = values.clip(1e-4)
        return -(np.square((x - sample.mean(0)) @ vectors) @ (1 / values) + np.log(values).sum()) / 2

    return lambda x: log_density(fold.train[1], x) - log_density(fold.train[0], x)
