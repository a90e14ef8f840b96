"""NcPU as an estimator on a matrix of numbers."""

import os
import warnings
from typing import Any, Self

import numpy as np
import torch
from pydantic import ValidationError

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.ncpu.lab.settings import TrainingSettings
from cutaway.engine.methods.ncpu.lab.training import Risk, Trainer
from cutaway.engine.methods.ncpu.network import Network
from cutaway.engine.methods.ncpu.reading import require_both_sets
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import SILENT, Progress

_FORMAT = ArtifactFormat("ncpu", 1, "fitted NcPU", "ncpu.fit")
_FURTHEST = 4  # standard deviations


class NcPU:
    """`NcPU(**settings).fit(x, labeled).probability(x)`. A missing value takes its column's mean."""

    def __init__(self, **settings: Any) -> None:
        try:
            self.settings = TrainingSettings(**settings)
        except ValidationError as error:
            raise CutawayError(" ".join(f"{each['loc'][0]}: {each['msg']}." for each in error.errors())) from None

    def fit(self, x: Any, labeled: Any, progress: Progress = SILENT) -> Self:
        """`labeled` is 1 for a known positive and 0 for an unlabelled row."""
        self.trainer(x, labeled).run(progress)
        return self

    def trainer(self, x: Any, labeled: Any, risk: Risk = "ncpu", prior: float = np.nan) -> Trainer:
        """What `fit` runs, for those who watch it, or train a baseline on the same network."""
        x, labeled = _matrix(x), np.asarray(labeled)
        if labeled.shape != x.shape[:1] or not np.isin(labeled, (0, 1)).all():
            raise CutawayError(f"labeled needs a 1 or a 0 for each of the {len(x):,} rows.")
        require_both_sets(labeled == 1, "labeled")
        with warnings.catch_warnings(action="ignore"):  # a column may have no value in these rows
            self._centre, spread = np.nan_to_num(np.nanmean(x, 0)), np.nan_to_num(np.nanstd(x, 0))
        self._spread = np.where(spread > 1e-12 * np.abs(self._centre), spread, np.inf)
        device = choose_device(self.settings.device)
        trainer = Trainer(self._scaled(x).to(device), torch.tensor(labeled == 1).to(device), self.settings, risk, prior)
        self._network = trainer.network
        return trainer

    def log_odds(self, x: Any) -> np.ndarray:
        """Of being positive. They still rank the rows whose probability has rounded to 1."""
        x = _matrix(x)
        if x.shape[1] != len(self._centre):
            raise CutawayError(f"NcPU was fitted on {len(self._centre):,} columns, and these rows have {x.shape[1]:,}.")
        device = self._network.classifier.weight.device
        with torch.no_grad():
            log_f = torch.cat(list(Batcher(8192).map(lambda part: self._network(part.to(device)), self._scaled(x))))
        return (log_f[:, 0] - log_f[:, 1]).double().cpu().numpy()

    def probability(self, x: Any) -> np.ndarray:
        """Of being positive, for each row."""
        return np.exp(-np.logaddexp(0, -self.log_odds(x)))

    def save(self, path: str | os.PathLike[str]) -> None:
        weights = {name: value.cpu().numpy() for name, value in self._network.state_dict().items()}
        _FORMAT.save(path, self.settings.model_dump(), weights | {"centre": self._centre, "spread": self._spread})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        with _FORMAT.opened(source) as (facts, arrays):
            fitted = cls(**facts | {"device": "auto"})
            fitted._centre, fitted._spread = arrays.pop("centre"), arrays.pop("spread")
            fitted._network = Network(len(fitted._centre)).eval()
            fitted._network.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
        return fitted

    def _scaled(self, x: np.ndarray) -> torch.Tensor:
        scores = np.nan_to_num((x - self._centre) / self._spread).clip(-_FURTHEST, _FURTHEST)
        return torch.tensor(scores, dtype=torch.float32)


def _matrix(x: Any) -> np.ndarray:
    try:
        matrix = np.asarray(x, float)
    except (ValueError, TypeError):
        matrix = np.zeros(0)
    if matrix.ndim != 2 or not matrix.size or np.isinf(matrix).any():
        raise CutawayError("NcPU takes finite numbers, with a row per sample and a column per feature.")
    return matrix
