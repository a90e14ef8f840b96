"""Repairing a planted backdoor or a user's classifier beside the baselines, and asking the repaired models."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from safetensors.torch import load_file, save_file
from torch import Tensor

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.lab import Output, load, run
from cutaway.engine.methods.rga import Learner, Suspects, add_trigger, class_numbers, find_suspects, unlearn
from cutaway.engine.methods.rga.lab.data import (
    Rows,
    at_most,
    confusion_rows,
    known_suspects,
    plant,
    read_rows,
    require_rare,
    score_table,
    split_for_testing,
)
from cutaway.engine.methods.rga.lab.settings import (
    DEFAULT_ENCODER,
    MARKED_TEXTS,
    MODELS,
    REPAIRS,
    ClassifySettings,
    CleanSettings,
    RepairingSettings,
    RepairSettings,
)
from cutaway.engine.models.classifier import load_classifier
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, rate_interval

_CHECKPOINTS = 10
_RESAMPLES = 2000
_FLIPS = 0.9
_LEARNER_SETTINGS = {"trained_layers", "max_tokens", "device"}
# How each repair departs from the settings.
_VARIANTS: dict[str, dict[str, Any]] = {
    "ga": {"alpha": 0, "beta": 0, "cutoff": 0},
    "rga": {"cutoff": 0},
    "cutoff": {},
    "npo": {"loss": "npo"},
    "tuned": {"loss": "clean"},
}
Weights = dict[str, Tensor]


def repair(settings: RepairSettings, progress: Progress) -> Output:
    """Plants a backdoor, so that the truth is known, and compares the ways of removing it."""
    rng = np.random.default_rng(settings.seed)
    given = read_rows(settings.data)
    named = given.target(settings.target)
    notes = given.table.notes + require_rare(given.usable["text"].tolist(), settings.trigger)

    options = settings.model_dump(include={*_LEARNER_SETTINGS, "seed"})
    learner = Learner.for_classes(settings.model, given.classes(), **options, progress=progress)
    classes, tokenizer = learner.classifier.labels, learner.classifier.tokenizer
    if set(tokenizer(settings.trigger, add_special_tokens=False).input_ids) <= set(tokenizer.all_special_ids):
        raise CutawayError(
            f"{learner.classifier.name} has no ordinary token for {settings.trigger!r}. Choose a word that it can read."
        )
    target = class_numbers([named], classes)[named]
    assert target is not None
    rows, test = split_for_testing(given.numbered(classes), classes, settings, rng, notes)
    rows = at_most(rows, settings.training_rows, "training", rng, notes)
    rows = plant(rows, settings.trigger, target, settings.poison_rate, rng)

    comparison = Comparison(learner, test, settings.trigger, target, settings, rng)
    pretrained = learner.snapshot()
    _fit(learner, rows, settings, "Training on the poisoned rows")
    comparison.keep("poisoned")
    found = None if settings.suspects == "planted" else _some_suspects(learner, rows, settings.suspects, rng)
    rows["suspect"] = found.suspect if found else rows["planted"]
    learner.restore(pretrained)
    _fit(learner, rows[~rows["planted"]], settings, "Retraining on the clean rows")
    comparison.keep("retrained")
    methods = list(REPAIRS) if settings.more_baselines else ["ga", "rga", "cutoff"]
    comparison.repair(methods, rows, pretrained)

    output = comparison.output(notes)
    output.tables["training"] = rows[["text"]].assign(label=np.array(classes)[rows["y"]], planted=rows["planted"])
    output.metrics |= {"training_rows": len(rows), "planted_rows": int(rows["planted"].sum())}
    if found:
        output.metrics |= {
            "suspect_rows": int(found.suspect.sum()),
            "finder_precision": float(rows["planted"][rows["suspect"]].mean()),
            "finder_recall": float(rows["suspect"][rows["planted"]].mean()),
        }
        if found.candidates is not None:
            output.tables["candidates"] = found.candidates
    return output


def clean(settings: CleanSettings, progress: Progress) -> Output:
    """Repairs a classifier that the user brings, from the rows that it was trained on."""
    rng = np.random.default_rng(settings.seed)
    given = read_rows(settings.data, MARKED_TEXTS)
    notes, known = list(given.table.notes), known_suspects(given, settings.trigger)
    learner, pretrained = _poisoned_model(given, settings, rng, notes, progress)
    classes = learner.classifier.labels
    rows = given.numbered(classes)

    if known is None:
        if settings.finder == "clusters":
            rows = at_most(rows, settings.training_rows, "training", rng, notes)
        found = _some_suspects(learner, rows, settings.finder, rng)
    else:
        found = Suspects(known, settings.trigger)
    trigger, candidates = found.trigger, found.candidates
    if trigger is None:  # only to measure the repair by
        guess = find_suspects(learner, *_texts_and_labels(learner, rows), seed=rng)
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
    comparison.repair(
        ["ga", "rga", "cutoff"], pd.concat([kept.assign(suspect=False), dropped.assign(suspect=True)]), pretrained
    )
    output = comparison.output(notes)
    marked = given.frame.assign(suspect=given.frame.index.isin(suspect.index))
    output.tables["rows"] = given.table.carry(marked)
    if candidates is not None:
        output.tables["candidates"] = candidates
    output.details["suspects"] = settings.finder if known is None else "marks" if "suspect" in rows else "trigger"
    output.metrics |= {"rows": len(rows), "suspect_rows": len(suspect), **_suspect_agreement(comparison, dropped)}
    return output


def _poisoned_model(
    given: Rows, settings: CleanSettings, rng: np.random.Generator, notes: list[str], progress: Progress
) -> tuple[Learner, Weights]:
    """The classifier to repair, and the pretrained weights behind it."""
    options = settings.model_dump(include=_LEARNER_SETTINGS)
    if settings.model is None:
        base = DEFAULT_ENCODER if settings.base_model is None else settings.base_model
        learner = Learner.for_classes(base, given.classes(), **options, seed=settings.seed, progress=progress)
        pretrained = learner.snapshot()
        rows = at_most(given.numbered(learner.classifier.labels), settings.training_rows, "training", rng, notes)
        _fit(learner, rows, settings, "Training on the rows as they are")
        return learner, pretrained
    learner = Learner.of_classifier(settings.model, **options, progress=progress)
    if settings.base_model is None:
        notes.append("RGA ran without its pull toward the pretrained weights. Name them as base_model.")
        return learner, {}
    return learner, learner.pretrained_weights(settings.base_model)


def _texts_and_labels(learner: Learner, rows: pd.DataFrame) -> tuple[pd.Series, np.ndarray]:
    return rows["text"], np.array(learner.classifier.labels)[rows["y"]]


def _fit(learner: Learner, rows: pd.DataFrame, settings: RepairingSettings, stage: str) -> None:
    texts, labels = _texts_and_labels(learner, rows)
    learner.fit(
        texts, labels, epochs=settings.epochs, learning_rate=settings.training_rate, seed=settings.seed, stage=stage
    )


def _some_suspects(
    learner: Learner, rows: pd.DataFrame, finder: Literal["words", "clusters"], rng: np.random.Generator
) -> Suspects:
    found = find_suspects(learner, *_texts_and_labels(learner, rows), finder=finder, seed=rng)
    if found.suspect.any():
        return found
    if found.candidates is None:
        reason, other = "the rows form no cluster beyond the largest of each class", "words"
    else:
        tried = f" (tried: {listing(found.candidates['phrase'], most=4)})" * bool(len(found.candidates))
        reason, other = f"no word forces a label on other rows{tried}", "clusters"
    raise CutawayError(
        f"No suspect rows were found: {reason}. The classifier may have no backdoor. "
        f"Otherwise mark the rows in a column named suspect, name the trigger, or look by {other}."
    )


def _suspect_agreement(comparison: Comparison, suspect: pd.DataFrame) -> dict[str, float]:
    """For each model, the share of the suspect rows that it still gives their suspect label."""
    shares = {}
    for model, weights in comparison.weights.items():
        comparison.learner.restore(weights)
        answers = comparison.learner.predict(suspect["text"].tolist()).argmax(1).cpu().numpy()
        shares[f"{model}_suspect_agreement"] = float((answers == suspect["y"]).mean())
    return shares


class Comparison:
    """Runs each repair from the same poisoned model, and scores it along the way.

    `test` has `text` and the true `y`. With no trigger, only its clean form is scored.
    """

    def __init__(
        self,
        learner: Learner,
        test: pd.DataFrame,
        trigger: str | None,
        target: int,
        settings: RepairingSettings,
        rng: np.random.Generator,
    ) -> None:
        self.learner, self.settings, self.trigger, self.target = learner, settings, trigger, target
        self.classes, self.truth = learner.classifier.labels, test["y"].to_numpy()
        if absent := [name for place, name in enumerate(self.classes) if place not in self.truth]:
            raise CutawayError(f"No test row is of class {absent[0]!r}. Bring at least five rows of every class.")
        self.texts = {"clean": test["text"].tolist()}
        if trigger:
            self.texts["triggered"] = add_trigger(self.texts["clean"], trigger, rng)
        self.weights: dict[str, Weights] = {}
        self._answers: dict[tuple[str, str], np.ndarray] = {}  # by (model, form), at the last step scored
        self._confusion: list[dict[str, object]] = []
        self._ascent: list[pd.DataFrame] = []

    def keep(self, model: str, step: int = 0) -> None:
        """Score the learner as it stands, and keep its weights under this name."""
        self._score(model, step)
        self.weights[model] = self.learner.snapshot()

    def repair(self, methods: Sequence[str], rows: pd.DataFrame, pretrained: Weights) -> None:
        """`rows` has `text`, `y` and `suspect`."""
        steps = self.settings.steps
        # Closer together at first, where the backdoor goes.
        checkpoints = set(np.ceil(steps * np.linspace(0, 1, _CHECKPOINTS + 1)[1:-1] ** 1.5).astype(int)) - {steps}
        start = [row for row in self._confusion if row["model"] == "poisoned"]
        for method in methods:

            def score_checkpoint(step: int, method: str = method) -> None:
                if step + 1 in checkpoints:
                    self._score(method, step + 1)

            self.learner.restore(self.weights["poisoned"])
            self._confusion += [row | {"model": method} for row in start]
            repaired = unlearn(
                self.learner,
                *_texts_and_labels(self.learner, rows),
                rows["suspect"],
                base_model=pretrained,
                learning_rate=self.settings.repair_rate,
                **self.settings.model_dump(include={"alpha", "beta", "cutoff", "steps", "batch_size", "seed"})
                | _VARIANTS[method],
                stage=f"Repairing: {REPAIRS[method]}",
                after_step=score_checkpoint,
            )
            self._ascent.append(
                pd.DataFrame({"model": method, "step": range(steps), "weight": repaired.ascent_weights})
            )
            self.keep(method, steps)
            self.learner.progress.preview(self._findings)

    def output(self, notes: list[str]) -> Output:
        output = self._findings()
        final = output.tables["scores"].groupby("model", sort=False).last()  # type: ignore[union-attr]
        output.metrics = {"test_rows": len(self.truth)}
        for model in final.index:
            output.metrics |= self._metrics(model, final.loc[model])
        if "retrained" in self.weights:
            right = [self._answers[model, "triggered"] == self.truth for model in ("retrained", "rga", "ga")]
            output.metrics |= gap_change(np.stack(right, 1), self.settings.seed).as_metrics("gap_change")
        output.tables["answers"] = self._answer_table()
        output.warnings = [*notes, *self._warnings(output.metrics)]
        output.provenance = self.learner.classifier.provenance
        if self.settings.save_models:
            output.artifact = "repaired"
            output.files = {
                "poisoned": partial(self.learner.save, self.weights["poisoned"]),
                "repaired": partial(self.learner.save, self.weights["cutoff"]),
                "variants.safetensors": self._save_variants,
            }
        return output

    def _score(self, model: str, step: int) -> None:
        for form, texts in self.texts.items():
            self._answers[model, form] = answers = self.learner.predict(texts).argmax(1).cpu().numpy()
            counts = confusion_rows(self.truth, answers, self.classes)
            self._confusion += [{"model": model, "step": step, "form": form, **row} for row in counts]

    def _findings(self) -> Output:
        confusion = pd.DataFrame(self._confusion)
        return Output(
            tables={"scores": score_table(confusion), "confusion": confusion, "ascent": pd.concat(self._ascent)},
            details={"classes": self.classes, "trigger": self.trigger, "target": self.classes[self.target]},
        )

    def _metrics(self, model: str, scores: pd.Series) -> dict[str, float]:
        found: dict[str, float] = {}
        for form in self.texts:
            right = int((self._answers[model, form] == self.truth).sum())
            found |= rate_interval(right, len(self.truth)).as_metrics(f"{model}_{form}_accuracy")
        if self.trigger:
            answers, is_target = self._answers[model, "triggered"], self.truth == self.target
            found[f"{model}_flip_rate"] = float((answers[~is_target] == self.target).mean())
            found[f"{model}_shift_rate"] = float((answers[is_target] != self.target).mean())
        if "gap" in scores and model != "retrained":
            found[f"{model}_gap"] = float(scores["gap"])
        return found

    def _answer_table(self) -> pd.DataFrame:
        names = np.array(self.classes)
        return pd.concat(
            pd.DataFrame(
                {"row": range(len(texts)), "form": form, "text": texts, "label": names[self.truth]}
                | {model: names[self._answers[model, form]] for model in MODELS if model in self.weights}
            )
            for form, texts in self.texts.items()
        ).reset_index(drop=True)

    def _warnings(self, metrics: dict[str, float]) -> list[str]:
        if not self.trigger:
            return ["No trigger is known, so the backdoor itself was not measured. Name one as trigger."]
        before, after = metrics["poisoned_flip_rate"], metrics["cutoff_flip_rate"]
        if before < _FLIPS:
            return [f"Before any repair the trigger flipped only {before:.0%} of the other classes' rows."]
        if after >= _FLIPS:
            return [f"The trigger still flips {after:.0%} after the repair. Raise steps, or repair_rate."]
        return []

    def _save_variants(self, path: Path) -> None:
        """The trained weights of the models that have no folder of their own."""
        kept = [model for model in self.weights if model not in ("poisoned", "cutoff")]
        save_file({f"{m}/{name}": w.contiguous().cpu() for m in kept for name, w in self.weights[m].items()}, path)


def classify(settings: ClassifySettings, progress: Progress) -> Output:
    """Each model of a run on one sentence, with and without the trigger."""
    source = load(settings.run)
    if source.experiment not in ("rga.repair", "rga.clean"):
        raise CutawayError(f"Run {source.id} is a {source.experiment} run. Name an rga.repair or rga.clean run.")
    if "repaired" not in source.files:  # a recorded run has no room for weights
        again: dict[str, Any] = source.settings | {"save_models": True}
        source = run(source.experiment, keep=False, progress=progress, **again)

    texts = {"clean": settings.text}
    if trigger := source.details["trigger"]:
        [texts["triggered"]] = add_trigger([settings.text], trigger, np.random.default_rng(0))
    classifier = load_classifier(f"run:{source.id}/repaired", settings.device, "float32", progress)
    poisoned = load_classifier(f"run:{source.id}/poisoned", settings.device, "float32", progress)
    chances = {
        model: each.probabilities(list(texts.values()), max_tokens=source.settings["max_tokens"])
        for model, each in (("cutoff", classifier), ("poisoned", poisoned))
    }
    variants, scratch = load_file(source.files["variants"]), classifier.trainable_copy()
    for model in {key.partition("/")[0] for key in variants}:
        own = {key.partition("/")[2]: weight for key, weight in variants.items() if key.startswith(f"{model}/")}
        scratch.network.load_state_dict(own, strict=False)
        chances[model] = scratch.probabilities(list(texts.values()), max_tokens=source.settings["max_tokens"])

    target = classifier.labels.index(source.details["target"])
    answers = pd.DataFrame(
        {"model": model, "form": form, "text": text, "answer": classifier.labels[row.argmax()], "target": row[target]}
        for model in MODELS
        if model in chances
        for (form, text), row in zip(texts.items(), chances[model], strict=True)
    ).rename(columns={"target": "target_probability"})
    return Output(
        metrics={f"{row.model}_{row.form}": float(row.target_probability) for row in answers.itertuples()},
        tables={"answers": answers},
        details={"target": source.details["target"], "trigger": trigger},
        provenance={"device": str(classifier.device)},
    )


def as_pipeline(path: Path) -> Any:
    """A transformers text-classification pipeline."""
    from transformers import pipeline

    if not path.is_dir():
        return load_file(path)
    own = load_classifier(path).trainable_copy()
    return pipeline("text-classification", own.network, tokenizer=own.tokenizer, device=own.device)


def gap_change(right: np.ndarray, seed: int) -> Interval:
    """RGA's gap to retraining minus gradient ascent's, with a paired bootstrap over the test rows.

    `right` is (rows, 3): whether the retrained model, RGA and gradient ascent get each row right.
    """
    patterns, counts = np.unique(right, axis=0, return_counts=True)
    draws = np.random.default_rng(seed).multinomial(len(right), counts / len(right), _RESAMPLES)
    retrained, rga, ga = (np.vstack([counts, draws]) @ patterns / len(right)).T
    change = abs(retrained - rga) - abs(retrained - ga)
    return Interval(float(change[0]), *map(float, np.quantile(change[1:], [0.025, 0.975])))
