"""MinPV as a scikit-learn estimator, and how it checks, scales and splits its samples."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from cutaway.engine.artifacts import ArtifactFormat
from cutaway.engine.errors import InputError, counted, listing
from cutaway.engine.inputs import estimators as checks
from cutaway.engine.inputs.features import TableEncoder
from cutaway.engine.methods.minpv.paths import FIXED_PATHS, Bridge, Paths, learn_path
from cutaway.engine.methods.minpv.time_score import Fold, Network, TimeScore, Training, fit_classifier, fit_time_score
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded

_FORMAT = ArtifactFormat("minpv", 1, "MinPV estimator", "minpv.ratio")
LEAST_ROWS = 50
MOST_COLUMNS = 512
_VALIDATION_SHARE = 0.1
_SHUFFLED_ROWS = 100_000  # shuffles of a joint sample are free, so the denominator gets several
_KNOTS = 65
_HEAVY_KURTOSIS = 6.0  # a Gaussian has 3
_LEAST_VARIANCE = 1e-3  # of a direction, so that a nearly repeated column is not blown up
_REDUNDANT = 1e-5  # the share of a column's variance that the others must leave unexplained


class MinPV(BaseEstimator):
    """Estimates log p1(x)/p0(x) from samples of both, by time score matching along the path of least variance.

    `MinPV().fit(numerator, denominator).log_ratio(rows)`. Of a DataFrame it takes the numbers, but no id, and it
    reads the denominator and new rows by their columns' names.

    Args:
        path: The learned path, a fixed one, or the one drawn through `knots`: five falling values of α.
        constraint: α² + β² = 1 (spherical), or α + β = 1 (affine). "auto" takes the one with less variance.
        components: Of the learned path's Kumaraswamy mixture.
        network: "plain" is a perceptron with two layers of `width`. "extended" adds a quadratic term and waves.
        steps: Of training, for each of the `folds`.
        scaling: "ranks" turns columns into normal scores. "auto" does so for heavy tails and for mutual information.
        noise, blur: γ², added between the two ends, and ε, added at them.

    After a fit, `log_ratios_` holds each numerator row's value from a network that never saw that row, and `kl_`
    their mean, in nats. After `fit_information`, that mean is the mutual information. `paths_` holds the paths with
    their variances, and `time_scores_` each fold's network.
    """

    log_ratios_: np.ndarray
    kl_: float
    encoder_: TableEncoder | None

    def __init__(
        self,
        *,
        path: Literal["learned", "trigonometric", "linear", "vp", "cosine", "follmer", "drawn"] = "learned",
        constraint: Literal["auto", "spherical", "affine"] = "auto",
        components: int = 5,
        knots: Sequence[float] = (0.95, 0.85, 0.7, 0.5, 0.25),
        network: Literal["extended", "plain"] = "extended",
        width: int = 128,
        steps: int = 2000,
        folds: int = 3,
        scaling: Literal["auto", "linear", "ranks"] = "auto",
        noise: float = 0.004,
        blur: float = 0.002,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.path = path
        self.constraint = constraint
        self.components = components
        self.knots = knots
        self.network = network
        self.width = width
        self.steps = steps
        self.folds = folds
        self.scaling = scaling
        self.noise = noise
        self.blur = blur
        self.seed = seed
        self.device = device

    def fit(self, numerator: Any, denominator: Any, progress: Progress = SILENT) -> Self:
        """Two sets of samples with the same columns, each of 50 rows or more.

        Or, as a `Pipeline` calls it, `fit(X, y)`: one table, with y = 1 for a row of the numerator and 0 for the rest.
        """
        self._check_parameters()
        if denominator is None:
            raise InputError("MinPV requires y to be passed, but the target y is None. Give y, or a second set.")
        numerator = _numbers(numerator, denominator)
        if isinstance(denominator, pd.DataFrame) and (names := checks.column_names(numerator)):
            found = TableEncoder(names).select(denominator)
            denominator = (
                denominator if found is None else pd.DataFrame(TableEncoder(names).transform(found), columns=names)
            )
        elif not checks.is_frame(numerator):
            denominator = _numbers(denominator)
        build = Problem.of_labels if _are_labels(denominator, numerator) else Problem.of_sets
        return self.fit_problem(build(numerator, denominator, self.scaling), progress)

    def fit_information(self, x: Any, y: Any, progress: Progress = SILENT) -> Self:
        """The ratio of the joint law of (x, y) to the product of its margins."""
        self._check_parameters()
        return self.fit_problem(Problem.of_joint(_numbers(x), _numbers(y), self.scaling, self.seed), progress)

    def log_ratio(self, rows: Any) -> np.ndarray:
        """For new rows: the mean over the folds' networks. Far from both sets it means nothing."""
        checks.require_fitted(self, "kl_")
        x = _as_matrix(checks.encoded(self.encoder_, rows), "The input")
        checks.require_width(self, x.shape[1], self.n_features_in_)
        return np.mean([score(self._scaling(x)) for score in self.time_scores_], 0)

    def score_samples(self, X: Any) -> np.ndarray:
        """`log_ratio`, where a `Pipeline` looks for it."""
        return self.log_ratio(X)

    def fit_problem(self, problem: "Problem", progress: Progress = SILENT) -> Self:
        """What both fits run: learn the path, then train a network for each fold."""
        paths, scores, values = self.learn_paths(problem), [], np.empty(len(problem.x1))
        path = paths.by_name()[self.path]
        for number in range(self.folds):
            fold = problem.fold(number, self.folds, self.seed)
            training = replace(self._training(), seed=self.seed * self.folds + number)
            stage = f"Training fold {number + 1} of {self.folds}"
            scores.append(fit_time_score(fold, paths.bridge, path, training, progress, stage))
            values[fold.held] = scores[-1](fold.test[1], progress)
        self.paths_, self.time_scores_, self._scaling = paths, scores, problem.scaling
        self.log_ratios_, self.kl_ = values, float(values.mean())
        checks.keep_encoder(self, problem.x1.shape[1], TableEncoder(problem.columns) if problem.columns else None)
        return self

    def learn_paths(self, problem: "Problem") -> Paths:
        """The path of least variance, beside the others. It needs no network."""
        self._check_parameters()
        bridge = Bridge.between(problem.scaling(problem.x0), problem.scaling(problem.x1), self.noise, self.blur)
        history = learn_path(bridge, self.components, self.constraint)
        return Paths(bridge, history, self.knots if self.path == "drawn" else None, self.constraint)

    def fold_score(
        self, fold: Fold, paths: Paths, name: str, progress: Progress = SILENT, stage: str = "Training"
    ) -> TimeScore:
        """One network, trained on one fold along the named path: a function from scaled rows to their log-ratios."""
        return fit_time_score(fold, paths.bridge, paths.by_name()[name], self._training(), progress, stage)

    def fold_classifier(
        self, fold: Fold, progress: Progress = SILENT, stage: str = "Training"
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The baseline for `fold_score`: the logit of a classifier with the same network, steps and stopping rule."""
        return fit_classifier(fold, self._training(), progress, stage)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As one safetensors file. It holds `kl_`, and not `log_ratios_` or `paths_`."""
        checks.require_fitted(self, "kl_")
        arrays = {"quadrature": self.time_scores_[0].table, **vars(self._scaling)}
        for number, score in enumerate(self.time_scores_):
            arrays |= {f"{number}.{name}": value.cpu().numpy() for name, value in score.network.state_dict().items()}
        settings = self.get_params() | {"knots": list(self.knots)}
        del settings["device"]
        _FORMAT.save(path, {"settings": settings, "kl": self.kl_, "columns": checks.fitted_names(self)}, arrays)

    @classmethod
    def load(cls, source: str | os.PathLike[str], device: str = "auto") -> Self:
        """From a file or `run:ID`."""
        with _FORMAT.opened(source) as (facts, arrays):
            loaded = cls(**facts["settings"] | {"knots": tuple(facts["settings"]["knots"])}, device=device)
            loaded._scaling = Scaling(**{field.name: arrays[field.name] for field in fields(Scaling)})
            loaded.kl_, loaded.time_scores_ = facts["kl"], []
            names = facts.get("columns")
            checks.keep_encoder(loaded, len(arrays["shift"]), TableEncoder(names) if names else None)
            for number in range(loaded.folds):
                with seeded(0):  # building draws random weights, and the caller's state must not move
                    network = Network(arrays["matrix"].shape[1], loaded.width, loaded.network == "extended")
                network.load_state_dict({n: torch.tensor(arrays[f"{number}.{n}"]) for n in network.state_dict()})
                loaded.time_scores_.append(TimeScore(network.to(choose_device(device)), arrays["quadrature"]))
        return loaded

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _training(self) -> Training:
        return Training(self.width, self.network == "extended", self.steps, self.seed, choose_device(self.device))

    def _check_parameters(self) -> None:
        checks.require_choices(
            self, path=("learned", *FIXED_PATHS, "drawn"), constraint=("auto", "spherical", "affine")
        )
        checks.require_choices(self, network=("extended", "plain"), scaling=("auto", "linear", "ranks"))
        checks.require_ranges(self, components=(1, 8), width=(8, 1024), steps=(1, 100_000), folds=(2, 10))
        checks.require_ranges(self, noise=(0.0, 10.0), blur=(1e-5, 1.0), seed=(0, 2**32 - 1))
        knots = _as_matrix(self.knots, "knots").ravel()
        if len(knots) != 5 or any(later > earlier for earlier, later in pairwise([1, *knots, 0])):
            raise InputError(f"knots cannot be {self.knots!r}. Give five values of α that fall from 1 to 0.")


def _numbers(x: Any, marks: Any = None) -> Any:
    """A category or a text has no density."""
    if not checks.is_frame(x) or x.empty:
        return x
    encoder = checks.fit_encoder(x, numbers_only=True, marks=marks)
    return pd.DataFrame(checks.encoded(encoder, x), columns=encoder.columns)


def _are_labels(second: Any, first: Any) -> bool:
    """A vector beside a table. Beside a single column it is samples, unless it alone holds nothing but 0 and 1."""
    vector, table = _as_array(second, "The denominator"), _as_array(first, "The numerator")
    if vector.ndim != 1 or table.ndim != 2:
        return False
    return table.shape[1] != 1 or bool(np.isin(vector, (0, 1)).all() and not np.isin(table, (0, 1)).all())


class Problem:
    """Two sets of samples, checked, scaled and cut into folds. `x1` is the numerator and `x0` the denominator.

    For mutual information the denominator is the numerator with its columns from `split` on shuffled.
    """

    def __init__(
        self, x0: np.ndarray, x1: np.ndarray, scaling: str, columns: list[str] | None, split: int | None = None
    ) -> None:
        self.x0, self.x1, self.columns, self.split = x0, x1, columns, split
        self.scaling = Scaling.fit(x0, x1, scaling)
        self.groups0, self.groups1 = _copies(x0, x1, "denominator"), _copies(x1, x0, "numerator")

    @classmethod
    def of_sets(cls, numerator: Any, denominator: Any, scaling: str = "auto") -> "Problem":
        x1, x0 = cls.checked(numerator, "The numerator"), cls.checked(denominator, "The denominator")
        if x0.shape[1] != x1.shape[1]:
            raise InputError(
                f"The numerator has {counted(x1.shape[1], 'column')} and the denominator has {x0.shape[1]}. "
                "Give both the same columns."
            )
        names, others = checks.column_names(numerator), checks.column_names(denominator)
        checks.require_same_names(others, names, "The denominator", "the numerator")
        return cls(x0, x1, scaling, names or others)

    @classmethod
    def of_labels(cls, table: Any, labels: Any, scaling: str = "auto") -> "Problem":
        x, y = checks.as_table(table), _as_array(labels, "y")
        if len(x) != len(y) or not np.isin(y, (0, 1)).all():
            raise InputError(
                f"y needs a 1 (numerator) or a 0 (denominator) for each of the {len(x):,} rows. "
                "If it is a second set of samples, give it the same columns as the first."
            )
        x1, x0 = cls.checked(x[y == 1], "The numerator"), cls.checked(x[y == 0], "The denominator")
        return cls(x0, x1, scaling, checks.column_names(table))

    @classmethod
    def of_joint(cls, x: Any, y: Any, scaling: str = "auto", seed: int = 0) -> "Problem":
        first, second = (
            [v.name] if isinstance(v, pd.Series) and isinstance(v.name, str) else checks.column_names(v) for v in (x, y)
        )
        x, y = cls.checked(x, "X"), cls.checked(y, "Y")
        if len(x) != len(y):
            raise InputError(f"X has {len(x):,} rows and Y has {len(y):,}. Give both a row for each sample.")
        joint, split = np.hstack([x, y]), x.shape[1]
        apart = _shuffled(joint, split, 1, np.random.default_rng([seed, 1]))
        names = first + second if first and second and not {*first} & {*second} else None
        return cls(apart, joint, "ranks" if scaling == "auto" else scaling, names, split)

    def fold(self, number: int, folds: int, seed: int) -> Fold:
        held, rows1 = _parts(self.x1, self.groups1, number, folds, seed)
        if self.split is None:
            rows0 = _parts(self.x0, self.groups0, number, folds, seed)[1]
        else:  # within each part, so that no half of a held-out row is trained on
            random, copies = np.random.default_rng([seed, 2]), int(np.clip(_SHUFFLED_ROWS // len(self.x1), 1, 20))
            rows0 = [_shuffled(x, self.split, n, random) for x, n in zip(rows1, (copies, copies, 1), strict=True)]
        train, validation, test = ((self.scaling(a), self.scaling(b)) for a, b in zip(rows0, rows1, strict=True))
        return Fold(train, validation, test, held)

    @classmethod
    def checked(cls, values: Any, name: str, columns: Sequence[str] = ()) -> np.ndarray:
        """One set as a matrix, if a ratio can be estimated on it. `name` and `columns` are for the error."""
        x = _as_matrix(values, name)
        if len(x) < LEAST_ROWS:
            raise InputError(
                f"{name} has too few rows: {counted(len(x), 'sample')} with no missing value, of the {LEAST_ROWS} "
                "needed. Give more."
            )
        if not 0 < x.shape[1] <= MOST_COLUMNS:
            raise InputError(f"{name} has {x.shape[1]:,} columns. Choose between 1 and {MOST_COLUMNS} of them.")
        if len(constant := np.flatnonzero(cls.is_constant(x))):
            names = listing(repr(columns[n]) if columns else f"column {n + 1}" for n in constant.tolist())
            raise InputError(
                f"{name} is constant in {names}, so it has no density there. "
                f"Remove {'it' if len(constant) == 1 else 'them'}{', or set drop_constant' * bool(columns)}."
            )
        return x

    @staticmethod
    def is_constant(x: np.ndarray) -> np.ndarray:
        """For each column. A spread whose square would vanish counts as none."""
        return np.ptp(x, axis=0) < 1e-100


def _as_array(values: Any, name: str) -> np.ndarray:
    values = values.detach().cpu() if hasattr(values, "detach") else values
    if isinstance(values, pd.DataFrame) and values.empty:
        return np.zeros(values.shape)
    options = {"ensure_min_samples": 0, "ensure_min_features": 0, "ensure_all_finite": False}
    return checks.as_table(values, ensure_2d=False, input_name=name, **options)


def _as_matrix(values: Any, name: str) -> np.ndarray:
    x = _as_array(values, name)
    if x.ndim == 0:
        raise InputError(f"{name} is a single number. Give a row per sample and a column per feature.")
    x = x[:, None] if x.ndim == 1 else x
    if len(bad := np.flatnonzero(~np.isfinite(x).all(1))):
        raise InputError(f"{name} has a NaN or infinite value in row {bad[0] + 1:,}. Correct or remove it.")
    return x


def _copies(x: np.ndarray, other: np.ndarray, name: str) -> np.ndarray:
    """A number for each row, which its copies share: a network that has seen one copy would recognise the rest.

    Where most values recur in the other set too, the data is discrete, and equal rows are separate draws.
    """
    codes = pd.DataFrame(np.vstack([x, other])).groupby(list(range(x.shape[1])), sort=False).ngroup().to_numpy()
    own, count = codes[: len(x)], codes[: len(x)].max() + 1
    if count == len(x) or np.isin(np.arange(count), codes[len(x) :]).mean() >= 0.5:
        return np.arange(len(x))
    if count < LEAST_ROWS:
        raise InputError(f"The {name} has only {count} distinct rows, of the {LEAST_ROWS} needed. Give more.")
    return own


def _parts(
    x: np.ndarray, groups: np.ndarray, number: int, folds: int, seed: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Sets of one length are cut alike, so a row that is in both is held out of both."""

    def rows_of(chosen: np.ndarray) -> np.ndarray:
        places = pd.Index(chosen).get_indexer(pd.Index(groups))
        return np.argsort(places, kind="stable")[(places < 0).sum() :]

    order = np.random.default_rng([seed, 3]).permutation(groups.max() + 1)
    held = np.array_split(order, folds)[number]
    rest = np.random.default_rng([seed, 4, number]).permutation(order[~np.isin(order, held)])
    spare = max(8, round(_VALIDATION_SHARE * len(rest)))
    return rows_of(held), [x[rows_of(part)] for part in (rest[spare:], rest[:spare], held)]


def _shuffled(joint: np.ndarray, split: int, copies: int, random: np.random.Generator) -> np.ndarray:
    return np.vstack([np.hstack([joint[:, :split], random.permutation(joint[:, split:])]) for _ in range(copies)])


@dataclass(frozen=True)
class Scaling:
    """Normal scores for the `ranked` columns, then a whitening by the two sets' mean covariance.

    It is one invertible map for both sets. That keeps their ratio, which a map for each set would destroy.
    A column that the others determine in both sets adds nothing to the ratio, and is left out.
    """

    ranked: np.ndarray  # (d,) of bool
    quantiles: np.ndarray  # (d, knots)
    scores: np.ndarray  # (knots,)
    shift: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, x0: np.ndarray, x1: np.ndarray, kind: str) -> "Scaling":
        pooled, d = np.concatenate([x0, x1]), x0.shape[1]
        ranked = _is_heavy(x0) | _is_heavy(x1) if kind == "auto" else np.full(d, kind == "ranks")
        scores = np.linspace(1, -1, _KNOTS) * ndtri(0.5 / len(pooled))
        quantiles = np.quantile(pooled, ndtr(scores), axis=0, method="inverted_cdf").T
        x0, x1 = map(cls(ranked, quantiles, scores, np.zeros(d), np.eye(d)), (x0, x1))
        shift, kept = (x0.mean(0) + x1.mean(0)) / 2, _independent_columns(np.concatenate([x0, x1]))
        x0, x1, matrix = x0[:, kept], x1[:, kept], np.zeros((d, len(kept)))
        # The spread within the sets is the unit. The pooled one would let a gap between them widen the blur.
        covariance = np.atleast_2d(np.cov(x0.T) + np.cov(x1.T)) / 2
        spread = np.sqrt(covariance.diagonal())
        values, vectors = np.linalg.eigh(covariance / spread / spread[:, None])
        whitening = vectors / np.sqrt(values.clip(_LEAST_VARIANCE)) @ vectors.T
        matrix[kept] = whitening / spread[:, None]
        return cls(ranked, quantiles, scores, shift, matrix)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = np.array(x, float)
        for column in np.flatnonzero(self.ranked):
            values, tie = np.unique(self.quantiles[column], return_inverse=True)
            x[:, column] = np.interp(x[:, column], values, np.bincount(tie, self.scores) / np.bincount(tie))
        return (x - self.shift) @ self.matrix


def _independent_columns(x: np.ndarray) -> list[int]:
    if len(x) < 2 * x.shape[1]:  # on so few rows, the others would explain any column
        return list(range(x.shape[1]))
    unexplained, kept = np.atleast_2d(np.corrcoef(x.T)), []
    for column in range(x.shape[1]):
        if unexplained[column, column] > _REDUNDANT:
            kept.append(column)
            unexplained -= np.outer(unexplained[column], unexplained[column]) / unexplained[column, column]
    return kept


def _is_heavy(x: np.ndarray) -> np.ndarray:
    return (((x - x.mean(0)) / x.std(0)) ** 4).mean(0) > _HEAVY_KURTOSIS
