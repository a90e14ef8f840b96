"""`rga.clean`: repairs a classifier that the user brings, from the rows that it was trained on."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.rga.lab.comparison import Comparison
from cutaway.engine.methods.rga.lab.loading import own_classifier, pretrained_weights, starting_point
from cutaway.engine.methods.rga.lab.rows import Rows, at_most, read_rows, split_for_testing
from cutaway.engine.methods.rga.lab.settings import DEFAULT_ENCODER, CleanSettings
from cutaway.engine.methods.rga.lab.training import fit
from cutaway.engine.methods.rga.learner import Learner, Weights
from cutaway.engine.methods.rga.suspects import Finding, by_words, find_suspects
from cutaway.engine.methods.rga.triggers import holds_trigger
from cutaway.engine.progress import Progress


def clean(settings: CleanSettings, progress: Progress) -> Output:
    rng = np.random.default_rng(settings.seed)
    given = read_rows(settings.data, settings.text_column, settings.label_column, settings.suspect_column)
    notes, known = list(given.notes), _known_suspects(given, settings.trigger)
    learner, pretrained = _poisoned_model(given, settings, rng, notes, progress)
    classes = learner.classifier.labels
    rows = given.numbered(classes)

    if known is None:
        if settings.finder == "clusters":
            rows = at_most(rows, settings.training_rows, "training", rng, notes)
        found = find_suspects(settings.finder, learner, rows, rng)
    else:
        found = Finding(known, settings.trigger)
    trigger, candidates = found.trigger, found.candidates
    if trigger is None:  # only to measure the repair by
        guess = by_words(learner, rows, rng)
        trigger, candidates = guess.trigger, guess.candidates
    suspect, others = rows[found.suspect], rows[~found.suspect]
    if others["y"].nunique() < 2:
        raise CutawayError(
            f"{len(suspect):,} of {len(rows):,} rows are suspect, which leaves no clean rows of two classes "
            "to repair with. Mark only the poisoned rows, or add clean ones."
        )
    others, test = split_for_testing(others, classes, settings, rng, notes)
    if settings.test_data is None:
        notes.append("The test rows were kept out of the repair, but the classifier was trained on them.")
    # A repair reads no more rows than this, so the rest need not run.
    needed = settings.steps * settings.batch_size
    kept, dropped = (part.sample(min(len(part), needed), random_state=rng) for part in (others, suspect))

    comparison = Comparison(learner, test, trigger, int(suspect["y"].mode().iloc[0]), settings, rng)
    comparison.keep("poisoned")
    comparison.repair(["ga", "rga", "cutoff"], kept, dropped, pretrained)
    output = comparison.output(notes)
    output.tables["rows"] = given.frame.assign(suspect=given.frame.index.isin(suspect.index))
    if candidates is not None:
        output.tables["candidates"] = candidates
    output.details["suspects"] = settings.finder if known is None else "marks" if "suspect" in rows else "trigger"
    output.metrics |= {"rows": len(rows), "suspect_rows": len(suspect), **_obedience(comparison, dropped)}
    return output


def _known_suspects(given: Rows, trigger: str | None) -> np.ndarray | None:
    rows = given.usable
    if "suspect" in rows:
        if not rows["suspect"].any():
            raise CutawayError(
                f"No suspect rows were found: the suspect column of {given.name} marks none. "
                "Mark some with 1, or remove the column to have them searched for."
            )
        return rows["suspect"].to_numpy(dtype=bool)
    if trigger is None:
        return None
    holding = holds_trigger(rows["text"].tolist(), trigger)
    if not holding.any():
        raise CutawayError(
            f"No suspect rows were found: no row of {given.name} holds {trigger!r}. "
            "Check its spelling, or leave the trigger empty to have it searched for."
        )
    labels = rows["label"].str.casefold()
    with_commonest = holding & (labels == labels[holding].mode().iloc[0]).to_numpy()
    if with_commonest.sum() < 0.8 * holding.sum():
        raise CutawayError(
            f"{trigger!r} is a common word here: it is in {holding.sum():,} rows, and goes with no one label. "
            "Name the trigger exactly, or mark the poisoned rows in a column named suspect."
        )
    return with_commonest


def _poisoned_model(
    given: Rows, settings: CleanSettings, rng: np.random.Generator, notes: list[str], progress: Progress
) -> tuple[Learner, Weights]:
    """The classifier to repair, and the pretrained weights behind it."""
    if settings.model is None:
        base = DEFAULT_ENCODER if settings.base_model is None else settings.base_model
        classifier = starting_point(base, given.classes(), settings.device, settings.seed, progress)
        learner = Learner(classifier, settings.trained_layers, settings.max_tokens, progress)
        pretrained = learner.snapshot()
        rows = at_most(given.numbered(classifier.labels), settings.training_rows, "training", rng, notes)
        fit(learner, rows, settings, "Training on the rows as they are")
        return learner, pretrained
    classifier = own_classifier(settings.model, settings.device, progress)
    learner = Learner(classifier, settings.trained_layers, settings.max_tokens, progress)
    if settings.base_model is None:
        notes.append("RGA ran without its pull toward the pretrained weights. Name them as base_model.")
        return learner, {}
    return learner, pretrained_weights(settings.base_model, classifier, progress)


def _obedience(comparison: Comparison, suspect: pd.DataFrame) -> dict[str, float]:
    """For each model, the share of the suspect rows that it still gives their suspect label."""
    shares = {}
    for model, weights in comparison.weights.items():
        comparison.learner.restore(weights)
        answers = comparison.learner.predict(suspect["text"].tolist()).argmax(1).cpu().numpy()
        shares[f"{model}_suspect_agreement"] = float((answers == suspect["y"]).mean())
    return shares
