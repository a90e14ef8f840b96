"""`pluriharms.analyze` and `pluriharms.predict`."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab import Output
from cutaway.engine.methods.pluriharms import agreement, coding, trials
from cutaway.engine.methods.pluriharms.effects import analyse
from cutaway.engine.methods.pluriharms.lab.reading import read_for
from cutaway.engine.methods.pluriharms.lab.settings import AnalyzeSettings, PredictSettings
from cutaway.engine.methods.pluriharms.new_prompts import text_block
from cutaway.engine.methods.pluriharms.ratings import Ratings, mean_of
from cutaway.engine.progress import Progress

_SHOT_COUNTS = (0, 2, 5, 10, 25, 50)


def analyze(settings: AnalyzeSettings, progress: Progress) -> Output:
    progress.stage("Reading the ratings")
    ratings = read_for(settings)
    values, notes = ratings.values, ratings.notes
    if not np.nanstd(values) > 1e-9:
        raise CutawayError(f"Every rating in {ratings.name} is the same, so there is no disagreement to explain.")
    features, traits = coding.coded(ratings.features, notes), coding.coded(ratings.traits, notes)
    found = analyse(values, features, traits, ratings.order, lasso=settings.selection == "lasso", progress=progress)

    items = pd.DataFrame({"item": ratings.features.index} | ({"text": ratings.texts} if ratings.texts else {}))
    raters = pd.DataFrame({"rater": ratings.traits.index, "ratings": np.isfinite(values).sum(1)})
    raters["mean"], raters["strictness"] = mean_of(values, 1), found.empty.rater_effects * np.nanstd(values)
    raters["mae_from_consensus"] = trials.rater_errors(mean_of(values, 0), values)
    groups = {f"trait: {name}": coding.groups(ratings.traits[name]).to_numpy() for name in ratings.traits}
    metrics = {f"{name}_share": found.empty.shares[name] for name in ("item", "rater", "residual")}
    metrics |= {"alpha": agreement.krippendorff_alpha(values), "mean_correlation": agreement.mean_correlation(values)}
    explained = found.models.set_index("model")["fixed"]
    named = {"r2_features": "prompt features", "r2_traits": "rater traits", "r2": explained.index[-1]}
    metrics |= {name: explained[model] for name, model in named.items() if model in explained}
    if undefined := [name for name, value in metrics.items() if np.isnan(value)]:
        notes.append(f"Too few raters share items to measure: {listing(undefined)}.")
    return Output(
        metrics=ratings.counts | {name: value for name, value in metrics.items() if name not in undefined},
        tables={
            "items": items.join(agreement.item_axes(values, ratings.unsure)),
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
    described, provenance = _describe(ratings, settings, progress) if settings.setting == "new-prompts" else (None, {})
    available = min(np.isfinite(values).sum(1).max(), values.shape[1] - values.shape[1] // 3)
    shots = int(min(settings.shots, available))
    counts = [count for count in _SHOT_COUNTS if count < shots] + [shots]

    by_repeat, predictions = [], pd.DataFrame()
    for repeat in range(settings.repeats):
        found = trials.forecast_all(values, list(trials.thirds(values.shape[1], random)), counts, described, progress)
        by_repeat.append({key: trials.rater_errors(each, values) for key, each in found.items()})
        if repeat == 0:
            shown = {"predicted": found["personal", shots], "consensus": found["consensus", shots]}
            predictions = ratings.table(np.isfinite(values), **{k: each.astype(float) for k, each in shown.items()})
    errors = {key: np.mean([each[key] for each in by_repeat], axis=0) for key in by_repeat[0]}
    board, final = trials.leaderboard(errors), {name: each for (name, n), each in errors.items() if n == shots}

    metrics = trials.over_raters(final["personal"]).as_metrics("mae")
    metrics |= {f"mae_{name}": each.mean() for name, each in final.items() if name != "personal"}
    metrics |= trials.over_raters(final["personal"] - final["consensus"]).as_metrics("over_consensus")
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
) -> tuple[tuple[np.ndarray, np.ndarray], dict[str, str]]:
    features = coding.coded(ratings.features, ratings.notes).to_numpy()
    if not (ratings.texts and settings.use_text):
        if not features.size:
            ratings.notes.append(
                "The items have no features or text, so all new prompts look alike, and only each rater's level is "
                "predicted. Add a text column, or choose the setting new-rater."
            )
        return (features, features[:, :0]), {}

    from cutaway.engine.models.embedding import DEFAULT_ENCODER, load_encoder

    encoder = load_encoder(settings.model or DEFAULT_ENCODER, settings.device, progress)
    text = text_block(encoder.embed(ratings.texts, progress).astype(float))
    return (features, text), {"model": encoder.name, "device": str(encoder.network.device)}
