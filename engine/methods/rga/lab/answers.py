"""Using a run's models: `rga.classify`, and a saved folder as a pipeline."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.torch import load_file

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output, load, run
from cutaway.engine.methods.rga.lab.settings import MODELS, ClassifySettings
from cutaway.engine.methods.rga.triggers import add_trigger
from cutaway.engine.models.classifier import load_classifier
from cutaway.engine.progress import Progress


def classify(settings: ClassifySettings, progress: Progress) -> Output:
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
