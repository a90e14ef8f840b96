"""ellipse.forge: what a forger can do with the plane alone, and what takes the key."""

import numpy as np
import pandas as pd
import torch

from cutaway.engine.lab import Output
from cutaway.engine.methods.ellipse.checking import check_outputs, shared_tokens, states_of, too_few
from cutaway.engine.methods.ellipse.demonstration import sentences
from cutaway.engine.methods.ellipse.head import is_key, key_of, token_names
from cutaway.engine.methods.ellipse.lab.settings import ForgeSettings
from cutaway.engine.methods.ellipse.outputs import Block, Outputs
from cutaway.engine.methods.ellipse.writing import read
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, rate_interval

PROJECTED = "Projected into the plane"
_KEPT = ["distance", "residual", "distance_tolerance", "residual_tolerance", "in_plane", "accepted"]


def forge(settings: ForgeSettings, progress: Progress) -> Output:
    key, texts = key_of(settings.model, settings.device, settings.dtype, progress), sentences(settings.seed)
    rows = np.arange(settings.outputs)
    source = load_language_model(settings.source, settings.device, settings.dtype, progress)
    names = token_names(source)[0]
    foreign = Block(rows, read(source, texts, settings.outputs, progress)[1], names=names)
    shared = len(shared_tokens(key, foreign)[1])
    if shared < key.fewest_values:
        raise too_few(f"the tokens that {source.name} shares", shared, {key.facts.model: key.fewest_values})

    progress.stage("Projecting")
    states = states_of(key, foreign)
    tables = {"Copied unchanged": check_outputs(key, Outputs("", [foreign]), progress=progress)}
    centred = states - states.mean(1, keepdim=True) if key.facts.norm == "LayerNorm" else states
    attempts = {
        PROJECTED: key.logprobs(states),
        "Rescaled with the real key": key.logprobs(centred / centred.square().mean(1, keepdim=True).sqrt()),
    }
    if not is_key(settings.model):
        target = load_language_model(settings.model, settings.device, settings.dtype, progress)
        genuine = read(target, texts, settings.outputs, progress)[1]
        attempts = {
            "Genuine": genuine,
            "Genuine, at temperature 0.99": _normalised(genuine / 0.99),
            "Mean of two genuine": _normalised((genuine + np.roll(genuine, 1, axis=0)) / 2),
        } | attempts
    for name, values in attempts.items():
        tables[name] = check_outputs(key, Outputs(name, [Block(rows, values)]), progress=progress)

    order = sorted(tables, key=lambda name: name != "Genuine")
    checks = pd.concat([tables[name][_KEPT].assign(attempt=name, output=rows + 1) for name in order], ignore_index=True)
    summary = checks.groupby("attempt", sort=False).agg(
        linear_accepts=("in_plane", "mean"),
        ellipse_accepts=("accepted", "mean"),
        distance=("distance", "median"),
        residual=("residual", "median"),
    )
    likeliest = zip(attempts[PROJECTED].argmax(1), foreign.values.argmax(1), strict=True)
    kept = [key.texts[forged] == names[wanted] for forged, wanted in likeliest]
    return Output(
        metrics={**_rates(tables[PROJECTED]), "shared_tokens": shared, "top_token_kept": float(np.mean(kept))},
        tables={"attempts": summary.reset_index(), "checks": checks[["attempt", "output", *_KEPT]]},
        details={"source": source.name},
        provenance={"model": key.facts.model, "device": str(key.gain.device)},
    )


def _normalised(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).log_softmax(1).numpy()


def _rates(projected: pd.DataFrame) -> dict[str, float]:
    """The ellipse is checked on top of the plane, so the paired difference is itself a rate."""

    def rate(hits: pd.Series) -> Interval:
        return rate_interval(int(hits.sum()), len(hits))

    return {
        "linear_rejects": rate(~projected["in_plane"]).value,
        "ellipse_rejects": rate(~projected["accepted"]).value,
        **rate(projected["in_plane"] & ~projected["accepted"]).as_metrics("ellipse_over_linear"),
    }
