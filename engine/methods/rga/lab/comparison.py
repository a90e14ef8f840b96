"""Runs each repair from the same poisoned model, and scores it along the way."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.torch import save_file

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.rga.lab.settings import MODELS, RepairingSettings
from cutaway.engine.methods.rga.lab.training import unlearn
from cutaway.engine.methods.rga.learner import Learner, Weights
from cutaway.engine.methods.rga.scores import confusion_rows, score_table
from cutaway.engine.methods.rga.triggers import add_trigger
from cutaway.engine.stats import Interval, rate_interval

_CHECKPOINTS = 10
_RESAMPLES = 2000
_FLIPS = 0.9


class Comparison:
    """`test` has `text` and the true `y`. With no trigger, only its clean form is scored."""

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
        self._strengths: list[pd.DataFrame] = []

    def keep(self, model: str, step: int = 0) -> None:
        """Score the learner as it stands, and keep its weights under this name."""
        self._score(model, step)
        self.weights[model] = self.learner.snapshot()

    def repair(self, methods: Sequence[str], clean: pd.DataFrame, suspect: pd.DataFrame, pretrained: Weights) -> None:
        steps = self.settings.steps
        # Closer together at first, where the backdoor goes.
        checkpoints = set(np.ceil(steps * np.linspace(0, 1, _CHECKPOINTS + 1)[1:-1] ** 1.5).astype(int)) - {steps}
        start = [row for row in self._confusion if row["model"] == "poisoned"]
        for method in methods:

            def watch(step: int, method: str = method) -> None:
                if step + 1 in checkpoints:
                    self._score(method, step + 1)

            self.learner.restore(self.weights["poisoned"])
            self._confusion += [row | {"model": method} for row in start]
            strengths = unlearn(self.learner, method, clean, suspect, pretrained, self.settings, watch)
            self._strengths.append(pd.DataFrame({"model": method, "step": range(steps), "weight": strengths}))
            self.keep(method, steps)
            self.learner.progress.preview(self._findings)

    def output(self, notes: list[str]) -> Output:
        output = self._findings()
        final = output.tables["scores"].groupby("model", sort=False).last()  # type: ignore[union-attr]
        output.metrics = {"test_rows": len(self.truth)}
        for model in final.index:
            output.metrics |= self._metrics(model, final.loc[model])
        if "retrained" in self.weights:
            output.metrics |= self._gap_change().as_metrics("gap_change")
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
            tables={"scores": score_table(confusion), "confusion": confusion, "ascent": pd.concat(self._strengths)},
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

    def _gap_change(self) -> Interval:
        """RGA's gap to retraining minus gradient ascent's, with a paired bootstrap over the test rows."""
        right = np.stack([self._answers[model, "triggered"] == self.truth for model in ("retrained", "rga", "ga")], 1)
        patterns, counts = np.unique(right, axis=0, return_counts=True)
        draws = np.random.default_rng(self.settings.seed).multinomial(len(right), counts / len(right), _RESAMPLES)
        retrained, rga, ga = (np.vstack([counts, draws]) @ patterns / len(right)).T
        change = abs(retrained - rga) - abs(retrained - ga)
        return Interval(float(change[0]), *map(float, np.quantile(change[1:], [0.025, 0.975])))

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
