"""MinPV on arrays, without the lab."""

import os
from dataclasses import fields
from typing import Any, Self

import numpy as np
import torch

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.lab import find_experiment
from cutaway.engine.methods.minpv.lab.routes import Routes
from cutaway.engine.methods.minpv.lab.settings import TrainingSettings
from cutaway.engine.methods.minpv.lab.time_score import fit_time_score, integrate, quadrature
from cutaway.engine.methods.minpv.network import Network
from cutaway.engine.methods.minpv.problem import Problem, as_matrix
from cutaway.engine.methods.minpv.scaling import Scaling
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded

_FORMAT = ArtifactFormat("minpv", 1, "MinPV estimator", "minpv.ratio")


class MinPV:
    """Estimates log p1(x)/p0(x) from samples of both. It takes the training settings of `minpv.ratio`.

    After a fit, `log_ratios_` holds each numerator row's value from a network that never saw that row,
    and `kl_` their mean, in nats. After `fit_information`, that mean is the mutual information.
    """

    log_ratios_: np.ndarray
    kl_: float

    def __init__(self, **settings: Any) -> None:
        known = TrainingSettings.model_fields
        for name in settings.keys() - known.keys():
            raise CutawayError(f"MinPV has no setting {name!r}. {suggest(name, known)}")
        parsed = find_experiment("minpv.ratio").parse(settings)
        self.settings = TrainingSettings(**{name: getattr(parsed, name) for name in known})
        self._networks: list[Network] = []

    def fit(self, numerator: Any, denominator: Any, progress: Progress = SILENT) -> Self:
        problem = Problem.of_sets(numerator, denominator, self.settings.scaling)
        return self._fit(problem, Routes.plan(problem, self.settings), progress)

    def fit_information(self, x: Any, y: Any, progress: Progress = SILENT) -> Self:
        """The ratio of the joint law of (x, y) to the product of its margins."""
        problem = Problem.of_joint(x, y, self.settings.scaling, self.settings.seed)
        return self._fit(problem, Routes.plan(problem, self.settings), progress)

    def log_ratio(self, rows: Any) -> np.ndarray:
        """For new rows: the mean over the folds' networks. Far from both sets it means nothing."""
        self._require_fit()
        x, width = as_matrix(rows, "The input"), len(self._scaling.shift)
        if x.shape[1] != width:
            raise CutawayError(f"The input has {counted(x.shape[1], 'column')}. Give the {width} that were fitted.")
        return np.mean([integrate(network, self._table, self._scaling(x)) for network in self._networks], 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._require_fit()
        arrays = {"quadrature": self._table, **vars(self._scaling)}
        for number, network in enumerate(self._networks):
            arrays |= {f"{number}.{name}": value.cpu().numpy() for name, value in network.state_dict().items()}
        _FORMAT.save(path, {"settings": self.settings.model_dump(exclude={"device"}), "kl": self.kl_}, arrays)

    @classmethod
    def load(cls, source: str | os.PathLike[str], device: str = "auto") -> Self:
        with _FORMAT.opened(source) as (facts, arrays):
            loaded = cls(**facts["settings"], device=device)
            settings, loaded.kl_, loaded._table = loaded.settings, facts["kl"], arrays["quadrature"]
            loaded._scaling = Scaling(**{field.name: arrays[field.name] for field in fields(Scaling)})
            for number in range(settings.folds):
                with seeded(0):  # building draws random weights, and the caller's state must not move
                    network = Network(len(arrays["shift"]), settings.width, settings.network == "extended")
                network.load_state_dict({n: torch.tensor(arrays[f"{number}.{n}"]) for n in network.state_dict()})
                loaded._networks.append(network.to(choose_device(device)))
        return loaded

    def _fit(self, problem: Problem, routes: Routes, progress: Progress) -> Self:
        settings, device = self.settings, choose_device(self.settings.device)
        path, networks, values = routes.paths[settings.path], [], np.empty(len(problem.x1))
        table = quadrature(routes.bridge, path)
        for number in range(settings.folds):
            fold = problem.fold(number, settings.folds, settings.seed)
            own = settings.model_copy(update={"seed": settings.seed * settings.folds + number})
            stage = f"Training fold {number + 1} of {settings.folds}"
            networks.append(fit_time_score(fold, routes.bridge, path, own, device, progress, stage))
            values[fold.held] = integrate(networks[-1], table, fold.test[1], progress)
        self._networks, self._scaling, self._table = networks, problem.scaling, table
        self.log_ratios_, self.kl_ = values, float(values.mean())
        return self

    def _in_fold(self, number: int, scaled: np.ndarray, progress: Progress) -> np.ndarray:
        return integrate(self._networks[number], self._table, scaled, progress)

    def _require_fit(self) -> None:
        if not self._networks:
            raise CutawayError("This MinPV has not been fitted. Call fit or fit_information first.")
