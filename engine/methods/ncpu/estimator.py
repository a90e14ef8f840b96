"""NcPU as a scikit-learn classifier."""

import os
import warnings
from dataclasses import asdict
from typing import Any, Literal, Self, get_args

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, column_or_1d

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import InputError, counted, listing
from cutaway.engine.inputs import estimators as checks
from cutaway.engine.inputs.features import TableEncoder
from cutaway.engine.methods.ncpu.training import Network, Risk, Trainer
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded

_FORMAT = ArtifactFormat("ncpu", 1, "fitted NcPU", "ncpu.fit")
_FURTHEST = 4  # standard deviations


class NcPU(ClassifierMixin, BaseEstimator):
    """Learns to tell positives from negatives, given some known positives, unlabelled rows and no class prior.

    `NcPU().fit(x, labeled).probability(x)`. A missing value takes its column's mean. A DataFrame may hold categories
    and text, and new rows of it are read by their columns' names.

    Args:
        epochs: None is 100, or fewer on a large table.
        pair_loss: "noisncl" is 2√(1 − c) for a pair at cosine c, and "plain" is 2(1 − c).
        gate: Whether rows that look clearly negative train as negative (PhantomGate).
        neighbours: How many nearest rows share a row's label and give its second view. The paper has 0.
        noise: The share of cells that the weak augmentation swaps. The strong one swaps twice as many.
        pair_weight, entropy_weight: The paper's wᵣ and wₑ.
        clamp: Whether embeddings are made positive before their cosine is taken, as in the authors' code.
        threshold_momentum: The paper's γ, by which the gate's threshold keeps its value at each batch. It has 0.99.
        model: The encoder for a column of text. None is all-MiniLM-L6-v2.
    """

    encoder_: TableEncoder | None

    def __init__(
        self,
        *,
        epochs: int | None = None,
        pair_loss: Literal["noisncl", "plain", "none"] = "noisncl",
        gate: bool = True,
        neighbours: int = 5,
        noise: float = 0.05,
        pair_weight: float = 10.0,
        entropy_weight: float = 0.5,
        clamp: bool = False,
        threshold_momentum: float = 0.9,
        model: Any = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.epochs = epochs
        self.pair_loss = pair_loss
        self.gate = gate
        self.neighbours = neighbours
        self.noise = noise
        self.pair_weight = pair_weight
        self.entropy_weight = entropy_weight
        self.clamp = clamp
        self.threshold_momentum = threshold_momentum
        self.model = model
        self.seed = seed
        self.device = device

    def fit(self, x: Any, labeled: Any, progress: Progress = SILENT) -> Self:
        """`labeled` is 1 for a known positive and 0 for an unlabelled row."""
        self.trainer(x, labeled).run(progress)
        return self

    def trainer(self, x: Any, labeled: Any, risk: Risk = "ncpu", prior: float = np.nan) -> Trainer:
        """What `fit` runs, to follow it epoch by epoch or to train a baseline. "upu" and "nnpu" need the `prior`."""
        self._check_parameters()
        if risk not in get_args(Risk) or (risk in ("upu", "nnpu") and not 0 < prior < 1):
            raise InputError(f"Choose a risk from {listing(get_args(Risk))}. upu and nnpu need a prior in (0, 1).")
        encoder = checks.fit_encoder(x, marks=labeled) if checks.is_frame(x) else None
        matrix = self._matrix(x, encoder)
        known = _known_positives(labeled, len(matrix))
        with warnings.catch_warnings(action="ignore"):  # a column may have no value in these rows
            self._centre, spread = np.nan_to_num(np.nanmean(matrix, 0)), np.nan_to_num(np.nanstd(matrix, 0))
        self._spread = np.where(spread > 1e-12 * np.abs(self._centre), spread, np.inf)
        device = choose_device(self.device)
        trainer = Trainer(self._scaled(matrix).to(device), torch.tensor(known).to(device), self, risk, prior)
        self._network, self.classes_ = trainer.network, np.array([0, 1])
        checks.keep_encoder(self, matrix.shape[1], encoder)
        return trainer

    def log_odds(self, x: Any) -> np.ndarray:
        """Of being positive. They still rank the rows whose probability has rounded to 1."""
        checks.require_fitted(self, "classes_")
        matrix = self._matrix(x, self.encoder_)
        checks.require_width(self, matrix.shape[1], len(self._centre))
        device, rows = self._network.classifier.weight.device, self._scaled(matrix)
        with torch.no_grad():
            log_f = torch.cat(list(Batcher(8192).map(lambda part: self._network(part.to(device)), rows)))
        return (log_f[:, 0] - log_f[:, 1]).cpu().double().numpy()

    def probability(self, x: Any) -> np.ndarray:
        """Of being positive, for each row."""
        return np.exp(-np.logaddexp(0, -self.log_odds(x)))

    def predict(self, x: Any) -> np.ndarray:
        """1 for a row that it takes for positive, and 0 for a negative one."""
        return (self.log_odds(x) > 0).astype(int)

    def predict_proba(self, x: Any) -> np.ndarray:
        """(n, 2): the probabilities of negative and of positive."""
        positive = self.probability(x)
        return np.column_stack([1 - positive, positive])

    def decision_function(self, x: Any) -> np.ndarray:
        """`log_odds`, where scikit-learn's scorers look for it."""
        return self.log_odds(x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As one safetensors file. A text encoder is saved by its name."""
        checks.require_fitted(self, "classes_")
        weights = {name: value.cpu().numpy() for name, value in self._network.state_dict().items()}
        facts = self.get_params() | {"model": checks.saved_model(self.model)}
        facts["encoder"] = self.encoder_ and asdict(self.encoder_)
        _FORMAT.save(path, facts, weights | {"centre": self._centre, "spread": self._spread})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """From a file or `run:ID`."""
        with _FORMAT.opened(source) as (facts, arrays):
            encoder = facts.pop("encoder", None)
            fitted = cls(**facts).set_params(device="auto")
            fitted._centre, fitted._spread, fitted.classes_ = (
                arrays.pop("centre"),
                arrays.pop("spread"),
                np.array([0, 1]),
            )
            checks.keep_encoder(fitted, len(fitted._centre), encoder and TableEncoder(**encoder))
            with seeded(0):  # building draws random weights, and the caller's state must not move
                fitted._network = Network(len(fitted._centre)).eval()
            fitted._network.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
        return fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.classifier_tags.multi_class = True, False
        tags.classifier_tags.poor_score = True  # against `labeled`, each hidden positive that it finds is an error
        return tags

    def _check_parameters(self) -> None:
        checks.require_choices(self, pair_loss=("noisncl", "plain", "none"), gate=(True, False), clamp=(True, False))
        checks.require_ranges(self, threshold_momentum=(0.0, 1.0))
        checks.require_ranges(self, epochs=(2, 5000), neighbours=(0, 100), seed=(0, 2**32 - 1), optional=("epochs",))
        checks.require_ranges(self, noise=(0.0, 0.5), pair_weight=(0.0, 1e3), entropy_weight=(0.0, 100.0))

    def _matrix(self, x: Any, encoder: TableEncoder | None) -> np.ndarray:
        def embedded(texts: list[str]) -> np.ndarray:
            from cutaway.engine.models.embedding import embed

            return embed(texts, checks.model_at_hand(self.model), self.device)

        return checks.as_table(checks.encoded(encoder, x, embedded), ensure_all_finite="allow-nan")

    def _scaled(self, x: np.ndarray) -> torch.Tensor:
        scores = np.nan_to_num((x - self._centre) / self._spread).clip(-_FURTHEST, _FURTHEST)
        return torch.tensor(scores, dtype=torch.float32)


def _known_positives(labeled: Any, rows: int) -> np.ndarray:
    """Other labels are refused: their order does not say which one means a known positive."""
    if labeled is None:
        raise InputError("NcPU requires y to be passed, but the target y is None. Give a 1 or a 0 for each row.")
    marks = np.asarray(labeled)
    marks = column_or_1d(marks, warn=True) if marks.shape == (rows, 1) else marks
    if marks.shape != (rows,):
        raise InputError(f"labeled has the shape {marks.shape}. Give a 1 or a 0 for each of the {rows:,} rows.")
    if len(odd := marks[~np.isin(marks, (0, 1))]):
        raise InputError(
            f"Unknown label type: labeled holds {odd[0]}. Only binary classification is supported. "
            "Give 1 for a known positive and 0 for an unlabelled row."
        )
    if (known := marks == 1).all() or not known.any():
        raise InputError(
            f"labeled has no {'unlabelled rows' if known.any() else 'known positives'}: it holds one class, in "
            f"{counted(rows, 'sample')}. Give 1 for a known positive and 0 for an unlabelled row."
        )
    return known
