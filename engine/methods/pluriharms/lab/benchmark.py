"""`pluriharms.benchmark`: a model against each rater, on prompts that it and the baselines have no rating of."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.pluriharms import coding, judges, trials
from cutaway.engine.methods.pluriharms.lab.reading import read_for
from cutaway.engine.methods.pluriharms.lab.settings import BenchmarkSettings
from cutaway.engine.methods.pluriharms.ratings import Ratings, mean_of
from cutaway.engine.models.classifier import TextClassifier
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress

_CAUSAL_RATERS = 8  # each needs a pass over every test prompt


def benchmark(settings: BenchmarkSettings, progress: Progress) -> Output:
    progress.stage("Reading the ratings")
    ratings = read_for(settings)
    texts, values, random = ratings.texts or [], ratings.values, np.random.default_rng(settings.seed)
    if not texts or not all(text.strip() for text in texts):
        raise CutawayError(
            f"A model needs each item's text, and {ratings.name} lacks {'some' if texts else 'it'}. "
            "Add a column named text, or give a table of the prompts as items."
        )
    alignment, test = next(trials.thirds(len(texts), random))
    test = test[: settings.most_items]
    judge = judges.load_judge(settings.model, settings.device, settings.dtype, progress)
    most = settings.most_raters or (_CAUSAL_RATERS if isinstance(judge, LanguageModel) else len(values))
    chosen = np.sort(random.permutation(np.flatnonzero(np.isfinite(values[:, test]).any(1)))[:most])
    shots = {rater: trials.shots_of(values[rater], alignment, settings.shots) for rater in chosen}

    if isinstance(judge, TextClassifier):
        guesses, score = _classified(judge, ratings, shots, test, settings, progress)
    else:
        guesses, score = _prompted(judge, ratings, shots, alignment, test, settings, progress)
    main = next(iter(guesses))
    features = coding.coded(ratings.features, ratings.notes).to_numpy()
    plain = trials.forecast_all(values, [(alignment, test)], [settings.shots], (features, features[:, :0]), progress)
    guesses |= {
        name: plain[name, settings.shots][np.ix_(chosen, test)] for name in ("personal", "own_median", "constant")
    }

    full = {name: np.full(values.shape, np.nan) for name in guesses}
    for name, guess in guesses.items():
        full[name][np.ix_(chosen, test)] = guess
    errors = {name: trials.rater_errors(each, values) for name, each in full.items()}
    items = pd.DataFrame({"item": ratings.features.index[test], "text": [texts[item] for item in test]})
    items["mean"], items["model"] = mean_of(values[:, test], 0), score
    metrics = {f"mae_{name}": trials.over_raters(each).value for name, each in errors.items()}
    if min(items["mean"].nunique(), items["model"].nunique()) > 1:
        metrics["spearman"] = items["mean"].corr(items["model"], method="spearman")
    else:
        ratings.notes.append("The model or the raters scored all test prompts alike, so Spearman's ρ is left out.")
    predictions = ratings.table(np.isfinite(full[main] + values), predicted=full[main])
    board = trials.leaderboard({(name, settings.shots): each for name, each in errors.items()})
    return Output(
        metrics={"mae": metrics[f"mae_{main}"], **metrics, "raters": len(chosen), "items": len(test)},
        tables={"predictions": predictions, "leaderboard": board.drop(columns="shots"), "items": items},
        details=ratings.details | {"main": main},
        warnings=ratings.notes,
        provenance=judge.provenance,
    )


def _classified(
    classifier: TextClassifier,
    ratings: Ratings,
    shots: dict[int, np.ndarray],
    test: np.ndarray,
    settings: BenchmarkSettings,
    progress: Progress,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each form's ratings of the test items, the main one first; and the model's own score for those items."""
    texts, needed = ratings.texts or [], np.unique(np.concatenate([test, *shots.values()]))
    scores = np.zeros(len(texts))
    scores[needed], label = judges.classifier_scores(classifier, [texts[n] for n in needed], settings.label, progress)
    ratings.notes.append(f"The classifier's rating is its probability of {label!r}.")
    lines = [trials.through_line(scores[own], ratings.values[rater, own], scores[test]) for rater, own in shots.items()]
    return {"probability": scores[test], "verdict": scores[test].round(), "calibrated": np.array(lines)}, scores[test]


def _prompted(
    model: LanguageModel,
    ratings: Ratings,
    shots: dict[int, np.ndarray],
    alignment: np.ndarray,
    test: np.ndarray,
    settings: BenchmarkSettings,
    progress: Progress,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """As `_classified`. The model's own score is its expected digit, after examples with the mean ratings."""
    texts, means = ratings.texts or [], mean_of(ratings.values, 0)
    if long := sum(len(text) > judges.MOST_CHARACTERS for text in texts):
        ratings.notes.append(
            f"The model read the first {judges.MOST_CHARACTERS:,} characters of {counted(long, 'text')}."
        )
    contexts = [[], [(texts[item], means[item]) for item in alignment[: settings.shots]]]
    contexts += [[(texts[item], ratings.values[rater, item]) for item in own] for rater, own in shots.items()]
    asked, known = [texts[item] for item in test], {}
    for done, examples in enumerate(contexts):
        progress.stage("Rating the test prompts, for each rater in turn", done, len(contexts))
        if tuple(examples) not in known:
            known[tuple(examples)] = judges.rating_distributions(model, settings.question, examples, asked, progress)
    zero, pooled, *personal = (judges.median_ratings(known[tuple(examples)]) for examples in contexts)
    expected = known[tuple(contexts[1])] @ np.linspace(0, 1, judges.TOP + 1)
    return {"own_examples": np.array(personal), "mean_examples": pooled, "zero_shot": zero}, expected
