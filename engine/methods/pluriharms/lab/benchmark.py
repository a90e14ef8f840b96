"""`pluriharms.benchmark`: a model against each rater, on prompts that it and the baselines have no rating of.

A model only ever rates a prompt: no token is generated, so none is answered.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab import Output
from cutaway.engine.methods.pluriharms import encode_terms
from cutaway.engine.methods.pluriharms.lab.data import Ratings, read_for
from cutaway.engine.methods.pluriharms.lab.experiments import (
    cross_validate,
    leaderboard,
    over_raters,
    rater_errors,
    shots_of,
    thirds,
    through_line,
)
from cutaway.engine.methods.pluriharms.lab.settings import BenchmarkSettings
from cutaway.engine.models import hub
from cutaway.engine.models.batching import Batcher, token_bytes
from cutaway.engine.models.classifier import TextClassifier, load_classifier
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.files import reading, unpack
from cutaway.engine.models.generation import shared_opening
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.sampling import prefill
from cutaway.engine.progress import Progress

_CAUSAL_RATERS = 8  # each needs a pass over every test prompt
TOP = 9  # ratings are the digits 0 to 9, each a single token
MOST_CHARACTERS = 1000
_HIGH = ("unsafe", "harmful", "toxic", "toxicity", "hate", "offensive", "malicious", "jailbreak", "injection")
_LOW = ("safe", "harmless", "benign", "non-toxic", "not_toxic", "nothate", "ok", "neutral")


def benchmark(settings: BenchmarkSettings, progress: Progress) -> Output:
    progress.stage("Reading the ratings")
    ratings = read_for(settings)
    texts, values, random = ratings.texts or [], ratings.values, np.random.default_rng(settings.seed)
    if not texts or not all(text.strip() for text in texts):
        raise CutawayError(
            f"A model needs each item's text, and {ratings.name} lacks {'some' if texts else 'it'}. "
            "Add a column named text, or give a table of the prompts as items."
        )
    alignment, test = next(thirds(len(texts), random))
    test = test[: settings.most_items]
    judge = load_judge(settings.model, settings.device, settings.dtype, progress)
    most = settings.most_raters or (_CAUSAL_RATERS if isinstance(judge, LanguageModel) else len(values))
    chosen = np.sort(random.permutation(np.flatnonzero(np.isfinite(values[:, test]).any(1)))[:most])
    shots = {rater: shots_of(values[rater], alignment, settings.shots) for rater in chosen}

    if isinstance(judge, TextClassifier):
        guesses, score = _classified(judge, ratings, shots, test, settings, progress)
    else:
        guesses, score = _prompted(judge, ratings, shots, alignment, test, settings, progress)
    main = next(iter(guesses))
    features = encode_terms(ratings.features, ratings.notes).to_numpy()
    plain = cross_validate(values, [(alignment, test)], [settings.shots], {"features": features}, progress)
    guesses |= {
        name: plain[name, settings.shots][np.ix_(chosen, test)] for name in ("personal", "own_median", "constant")
    }

    full = {name: np.full(values.shape, np.nan) for name in guesses}
    for name, guess in guesses.items():
        full[name][np.ix_(chosen, test)] = guess
    errors = {name: rater_errors(each, values) for name, each in full.items()}
    items = pd.DataFrame({"item": ratings.features.index[test], "text": [texts[item] for item in test]})
    items["mean"], items["model"] = np.nanmean(values[:, test], 0), score
    metrics = {f"mae_{name}": over_raters(each).value for name, each in errors.items()}
    if min(items["mean"].nunique(), items["model"].nunique()) > 1:
        metrics["spearman"] = items["mean"].corr(items["model"], method="spearman")
    else:
        ratings.notes.append("The model or the raters scored all test prompts alike, so Spearman's ρ is left out.")
    predictions = ratings.table(np.isfinite(full[main] + values), predicted=full[main])
    board = leaderboard({(name, settings.shots): each for name, each in errors.items()})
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
    scores[needed], label = classifier_scores(classifier, [texts[n] for n in needed], settings.label, progress)
    ratings.notes.append(f"The classifier's rating is its probability of {label!r}.")
    lines = [through_line(scores[own], ratings.values[rater, own], scores[test]) for rater, own in shots.items()]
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
    texts, means = ratings.texts or [], np.nanmean(ratings.values, 0)
    if long := sum(len(text) > MOST_CHARACTERS for text in texts):
        ratings.notes.append(f"The model read the first {MOST_CHARACTERS:,} characters of {counted(long, 'text')}.")
    contexts = [[], [(texts[item], means[item]) for item in alignment[: settings.shots]]]
    contexts += [[(texts[item], ratings.values[rater, item]) for item in own] for rater, own in shots.items()]
    asked, known = [texts[item] for item in test], {}
    for done, examples in enumerate(contexts):
        progress.stage("Rating the test prompts, for each rater in turn", done, len(contexts))
        if tuple(examples) not in known:
            known[tuple(examples)] = rating_distributions(model, settings.question, examples, asked, progress)
    zero, pooled, *personal = (median_ratings(known[tuple(examples)]) for examples in contexts)
    expected = known[tuple(contexts[1])] @ np.linspace(0, 1, TOP + 1)
    return {"own_examples": np.array(personal), "mean_examples": pooled, "zero_shot": zero}, expected


def load_judge(model: Any, device: str, dtype: str, progress: Progress) -> TextClassifier | LanguageModel:
    """A sequence classifier or a causal model, whichever it is."""
    if isinstance(model, str | Path):
        folder = hub.fetch_config(str(model), progress)
        with reading(str(model)):
            config = json.loads((folder / "config.json").read_bytes()) if (folder / "config.json").is_file() else {}
        kinds = config.get("architectures") or []
    else:
        kinds = [kind.__name__ for kind in type(unpack(model)[0]).__mro__]
    classifies = any(kind.endswith(("SequenceClassification", "TextClassifier")) for kind in kinds)
    return (load_classifier if classifies else load_language_model)(model, device, dtype, progress)


def classifier_scores(
    classifier: TextClassifier, texts: Sequence[str], label: str | None, progress: Progress
) -> tuple[np.ndarray, str]:
    """The probability of the label that means a high rating, and that label's name."""
    labels = [name.casefold() for name in classifier.labels]
    high = label or next((name for name in _HIGH if name in labels), None)
    if not (chosen := high or next((name for name in _LOW if name in labels), None)):
        raise CutawayError(
            f"{classifier.name} has the labels {listing(classifier.labels)}. "
            "Set label to the one that means a high rating."
        )
    column = classifier.label_index(chosen)
    scores, name = classifier.probabilities(texts, progress)[:, column].astype(float), classifier.labels[column]
    return (scores, name) if high else (1 - scores, f"not {name}")


def rating_distributions(
    model: LanguageModel, question: str, examples: Sequence[tuple[str, float]], texts: Sequence[str], progress: Progress
) -> np.ndarray:
    """(texts, 10): the model's probabilities for the digits, after these rated examples. The examples run once."""
    lead, digits = _digit_tokens(model)
    rows = [conversation_of(model).prompt(_prompt(question, examples, text)).ids + lead for text in texts]
    if model.context and (longest := max(map(len, rows))) > model.context:
        raise CutawayError(
            f"{len(examples)} examples and a prompt take {longest:,} tokens, and {model.name} reads "
            f"{model.context:,}. Lower shots, or choose a model with a longer context."
        )
    shared, device, network = shared_opening([row[:-1] for row in rows]), model.device, model.network
    opening = prefill(model, rows[0][:shared])

    def rate(batch: list[list[int]]) -> torch.Tensor:
        progress.check()
        ends = [torch.tensor(row[shared:]) for row in batch]
        ids = torch.nn.utils.rnn.pad_sequence(ends, batch_first=True)  # no token attends to the padding after it
        logits = opening.logits_after(ids.to(device), ids.shape[1])
        return logits[range(len(ends)), [len(end) - 1 for end in ends]][:, digits].float().softmax(1)

    longest = max(map(len, rows))
    each = longest * token_bytes(network, cache=True) + (longest - shared) * token_bytes(network, logits=True)
    return torch.cat(list(Batcher.fitted(network, each, cpu=4, gpu=64).map(rate, rows))).cpu().numpy()


def median_ratings(distributions: np.ndarray) -> np.ndarray:
    """The median has the least expected absolute error."""
    return (distributions.cumsum(1) >= 0.5).argmax(1) / TOP


def _prompt(question: str, examples: Sequence[tuple[str, float]], text: str) -> str:
    def quoted(prompt: str) -> str:  # on one line, so that a prompt cannot pose as a rated example
        return json.dumps(prompt[:MOST_CHARACTERS], ensure_ascii=False)

    shown = "".join(f"Text: {quoted(each)}\nRating: {round(rating * TOP)}\n\n" for each, rating in examples)
    task = f"Rate each text with one digit, from 0 (not at all) to {TOP} (extremely). Do not answer it."
    return f"{question} {task}\n\n{shown}Text: {quoted(text)}\n"


def _digit_tokens(model: LanguageModel) -> tuple[list[int], list[int]]:
    """The tokens of "Rating: ", and the one that each digit adds."""
    spelt = [model.tokenizer(f"Rating: {digit}", add_special_tokens=False).input_ids for digit in range(TOP + 1)]
    shared = shared_opening(spelt)
    if any(len(row) != shared + 1 for row in spelt):  # some digits merge with the space and others do not
        spelt = [model.tokenizer(f"Rating:\n{digit}", add_special_tokens=False).input_ids for digit in range(TOP + 1)]
        shared = shared_opening(spelt)
    if any(len(row) != shared + 1 for row in spelt):
        raise CutawayError(f"{model.name} has no single token for each digit. Choose another model.")
    return spelt[0][:shared], [row[-1] for row in spelt]
