"""`pluriharms.analyze` and `pluriharms.predict`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab import Output
from cutaway.engine.methods.pluriharms import (
    PluriHarms,
    encode_terms,
    fit_effects,
    item_agreement,
    krippendorff_alpha,
    mean_correlation,
    trait_groups,
)
from cutaway.engine.methods.pluriharms.lab.data import Ratings, read_for
from cutaway.engine.methods.pluriharms.lab.settings import AnalyzeSettings, PredictSettings
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.stats import Interval, mean_interval

_SHOT_COUNTS = (0, 2, 5, 10, 25, 50)
Predictions = dict[tuple[str, int], np.ndarray]  # by predictor and shots; (raters, items), NaN where not predicted
_RATER_FOLDS = 10


def analyze(settings: AnalyzeSettings, progress: Progress) -> Output:
    progress.stage("Reading the ratings")
    ratings = read_for(settings)
    values, notes = ratings.values, ratings.notes
    if not np.nanstd(values) > 1e-9:
        raise CutawayError(f"Every rating in {ratings.name} is the same, so there is no disagreement to explain.")
    found = fit_effects(
        values,
        features=ratings.features,
        traits=ratings.traits,
        order=ratings.order,
        lasso=settings.selection == "lasso",
        progress=progress,
    )
    notes += found.notes

    items = pd.DataFrame({"item": ratings.features.index} | ({"text": ratings.texts} if ratings.texts else {}))
    raters = pd.DataFrame({"rater": ratings.traits.index, "ratings": np.isfinite(values).sum(1)})
    raters["mean"], raters["strictness"] = np.nanmean(values, 1), found.empty.rater_effects * np.nanstd(values)
    raters["mae_from_consensus"] = rater_errors(np.nanmean(values, 0), values)
    groups = {f"trait: {name}": trait_groups(ratings.traits[name]).to_numpy() for name in ratings.traits}
    metrics = {f"{name}_share": found.empty.shares[name] for name in ("item", "rater", "residual")}
    metrics |= {"alpha": krippendorff_alpha(values), "mean_correlation": mean_correlation(values)}
    explained = found.models.set_index("model")["fixed"]
    named = {"r2_features": "prompt features", "r2_traits": "rater traits", "r2": explained.index[-1]}
    metrics |= {name: explained[model] for name, model in named.items() if model in explained}
    if undefined := [name for name, value in metrics.items() if np.isnan(value)]:
        notes.append(f"Too few raters share items to measure: {listing(undefined)}.")
    return Output(
        metrics=ratings.counts | {name: value for name, value in metrics.items() if name not in undefined},
        tables={
            "items": ratings.with_features(items.join(item_agreement(values, unsure=ratings.unsure))),
            "effects": found.effects,
            "models": found.models,
            "raters": raters.assign(**{name: labels for name, labels in groups.items() if (labels != "").any()}),
        },
        arrays={"ratings": values.astype(np.float32)},
        details=ratings.details,
        warnings=notes,
    )


def predict(settings: PredictSettings, progress: Progress) -> Output:
    progress.stage("Reading the ratings")
    ratings = read_for(settings)
    values, random = ratings.values, np.random.default_rng(settings.seed)
    described, provenance = _describe(ratings, settings, progress) if settings.setting == "new-prompts" else ({}, {})
    available = min(np.isfinite(values).sum(1).max(), values.shape[1] - values.shape[1] // 3)
    shots = int(min(settings.shots, available))
    counts = [count for count in _SHOT_COUNTS if count < shots] + [shots]

    by_repeat, predictions = [], pd.DataFrame()
    for repeat in range(settings.repeats):
        found = cross_validate(values, list(thirds(values.shape[1], random)), counts, described, progress)
        by_repeat.append({key: rater_errors(each, values) for key, each in found.items()})
        if repeat == 0:
            shown = {"predicted": found["personal", shots], "consensus": found["consensus", shots]}
            predictions = ratings.table(np.isfinite(values), **{k: each.astype(float) for k, each in shown.items()})
    errors = {key: np.mean([each[key] for each in by_repeat], axis=0) for key in by_repeat[0]}
    board, final = leaderboard(errors), {name: each for (name, n), each in errors.items() if n == shots}

    metrics = over_raters(final["personal"]).as_metrics("mae")
    metrics |= {f"mae_{name}": each.mean() for name, each in final.items() if name != "personal"}
    metrics |= over_raters(final["personal"] - final["consensus"]).as_metrics("over_consensus")
    if (short := int((np.isfinite(values).sum(1) < shots).sum())) and shots < available:
        ratings.notes.append(f"{counted(short, 'rater')} had fewer ratings than the {shots} shots.")
    by_rater = {"rater": ratings.traits.index, "mae": final["personal"], "mae_consensus": final["consensus"]}
    return Output(
        metrics=metrics | ratings.counts | {"shots": shots},
        tables={"predictions": predictions, "leaderboard": board, "raters": pd.DataFrame(by_rater)},
        details=ratings.details,
        warnings=ratings.notes,
        provenance=provenance,
    )


def _describe(
    ratings: Ratings, settings: PredictSettings, progress: Progress
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    features = encode_terms(ratings.features, ratings.notes).to_numpy()
    if not (ratings.texts and settings.use_text):
        if not features.size:
            ratings.notes.append(
                "The items have no features or text, so all new prompts look alike, and only each rater's level is "
                "predicted. Add a text column, or choose the setting new-rater."
            )
        return {"features": features}, {}

    from cutaway.engine.models.embedding import DEFAULT_ENCODER, load_encoder

    encoder = load_encoder(settings.model or DEFAULT_ENCODER, settings.device, progress)
    described = {"features": features, "embeddings": encoder.embed(ratings.texts, progress)}
    return described, {"model": encoder.name, "device": str(encoder.network.device)}


def thirds(items: int, random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Alignment items in a random order, and test items."""
    for test in np.array_split(random.permutation(items), 3):
        yield random.permutation(np.setdiff1d(np.arange(items), test)), test


def shots_of(row: np.ndarray, alignment: np.ndarray, count: int) -> np.ndarray:
    return alignment[np.isfinite(row[alignment])][:count]


def cross_validate(
    values: np.ndarray,
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
    counts: Sequence[int],
    described: dict[str, np.ndarray],
    progress: Progress = SILENT,
) -> Predictions:
    """With `described` (features, and perhaps embeddings) the test prompts are new. Without, only the rater is.

    Raters are held out too, a tenth at a time, so nothing of a person reaches their predictor but their shots.
    """
    found: Predictions = defaultdict(lambda: np.full(values.shape, np.nan, np.float32))
    folds = min(_RATER_FOLDS, len(values))
    for number, (alignment, test) in enumerate(splits):
        for fold in range(folds):
            progress.stage("Predicting each rater", number * folds + fold, len(splits) * folds)
            others = np.delete(values, np.s_[fold::folds], 0)
            if described:
                others[:, test] = np.nan
            fitted = PluriHarms(scale=(0, 1)).fit(others, **described)
            plain = _ridge(fitted, others, described["features"]) if described else fitted.item_means_
            constant = np.nanmedian(others) if np.isfinite(others).any() else 0.5
            for rater in range(fold, len(values), folds):
                chosen = [shots_of(values[rater], alignment, count) for count in (0, *counts)]
                shown = np.full((len(chosen), values.shape[1]), np.nan)
                for row, shots in zip(shown, chosen, strict=True):
                    row[shots] = values[rater, shots]
                consensus, *personal = fitted.predict(shown)[:, test]
                for count, shots, predicted in zip(counts, chosen[1:], personal, strict=True):
                    own = values[rater, shots]
                    guesses = {
                        "personal": predicted,
                        "consensus": consensus,
                        "ridge" if described else "line": through_line(plain[shots], own, plain[test]),
                        "own_median": np.median(own) if len(own) else constant,
                        "constant": constant,
                    }
                    for name, guess in guesses.items():
                        found[name, count][rater, test] = guess
    return dict(found)


def through_line(seen: np.ndarray, ratings: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A line from a score to one person's ratings. With few shots it stays near the score itself."""
    design = np.column_stack([np.ones(len(seen)), seen - 0.5])
    shift, tilt = np.linalg.solve(design.T @ design + np.diag([1, 0.25]), design.T @ (ratings - seen))
    return (wanted + shift + tilt * (wanted - 0.5)).clip(0, 1)


def rater_errors(predicted: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.DataFrame(np.abs(predicted - values)).mean(axis=1).to_numpy()


def over_raters(errors: np.ndarray) -> Interval:
    """Each rater counts once, and the interval is over raters."""
    return mean_interval(errors[np.isfinite(errors)])


def leaderboard(errors: dict[tuple[str, int], np.ndarray]) -> pd.DataFrame:
    rows = [(name, count, *over_raters(each)) for (name, count), each in errors.items()]
    return pd.DataFrame(rows, columns=["predictor", "shots", "mae", "low", "high"])


def _ridge(estimator: PluriHarms, values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Plain ridge from the features (or else the text) to the mean rating, with each rated item left out of its own."""
    rated, means, x = (
        np.isfinite(values).any(0),
        estimator.item_means_,
        features if features.size else estimator.text_components_,
    )
    if not x.size or rated.sum() < 3:
        return np.full(len(means), means.mean())
    fitted = RidgeCV(np.logspace(-2, 4, 13), scoring="neg_mean_squared_error", store_cv_results=True)
    predicted = fitted.fit(x[rated], means[rated]).predict(x)
    predicted[rated] = fitted.cv_results_[:, list(fitted.alphas).index(fitted.alpha_)]
    return predicted
