"""ellipse.inspect: an ellipse small enough to see."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from cutaway.engine.lab import Output
from cutaway.engine.methods.ellipse.checking import check_outputs, states_of
from cutaway.engine.methods.ellipse.demonstration import sentences, trained_model
from cutaway.engine.methods.ellipse.head import key_of, token_names
from cutaway.engine.methods.ellipse.key import Key
from cutaway.engine.methods.ellipse.lab.settings import InspectSettings
from cutaway.engine.methods.ellipse.outputs import Block, Outputs
from cutaway.engine.methods.ellipse.writing import read
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.training.tiny_models import save_language_model


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    output, models, curves = Output(), {}, []
    for offset, role in enumerate(("model", "stranger")):
        if (given := getattr(settings, role)) is not None:
            models[role] = load_language_model(given, settings.device, progress=progress)
            continue
        family: Any = "llama" if settings.width == 3 else "gpt2"
        seed = 2 * settings.seed + offset
        models[role], losses = trained_model(
            f"tiny {role}", settings.width, family, settings.steps, seed, settings.device, progress
        )
        curves.append(pd.DataFrame({"source": role, "step": np.arange(1, len(losses) + 1), "loss": losses}))
        output.files[role] = partial(save_language_model, models[role])

    key, parts = key_of(models["model"], progress=progress), []
    lengths, directions = key.plane().axes(key.facts.norm == "LayerNorm")
    for role, model in models.items():
        ids, logprobs = read(model, sentences(settings.seed), settings.outputs, progress)
        texts = token_names(model)[0]
        block = Block(np.arange(len(ids)), logprobs, names=texts)
        checked = check_outputs(key, Outputs(role, [block]), progress=progress)
        points = pd.DataFrame(_points(key, states_of(key, block), lengths, directions), columns=["x", "y", "z"])
        about = {"source": role, "after": [texts[token] for token in ids]}
        parts.append(points.assign(**about).join(checked[["radius", "distance", "residual", "accepted"]]))
        output.metrics[f"{role}_distance"] = checked["distance"].median()
        output.metrics[f"{role}_accepted"] = checked["accepted"].mean()

    output.tables = {"points": pd.concat(parts, ignore_index=True)} | ({"losses": pd.concat(curves)} if curves else {})
    output.arrays = {"axes": lengths.cpu().numpy(), "drawn_axes": _drawn(lengths).cpu().numpy()}
    output.artifact = "model" if "model" in output.files else None
    output.details = {"norm": key.facts.norm, "width": key.width, "vocabulary": key.vocabulary}
    output.provenance = models["model"].provenance
    return output


def _drawn(lengths: torch.Tensor) -> torch.Tensor:
    return lengths[torch.arange(3).clamp(max=len(lengths) - 1)]


def _points(key: Key, states: torch.Tensor, lengths: torch.Tensor, directions: torch.Tensor) -> np.ndarray:
    """Logits along the ellipse's own axes.

    Past three, the axes are dealt into three groups and each group is drawn by its length, with the sign of its
    first member. That keeps every point's radius, where a projection would put them all inside.
    """
    along = torch.nn.functional.pad(states @ directions.T, (0, max(0, 3 - len(lengths))))
    folded = torch.stack([along[:, n::3].norm(dim=1) * along[:, n].sign() for n in range(3)], 1)
    return (folded * _drawn(lengths) / math.sqrt(key.width)).cpu().numpy()
