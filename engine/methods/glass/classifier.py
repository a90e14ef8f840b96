"""A reward from an image classifier: the log-probability of one class."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from transformers import AutoModelForImageClassification

from cutaway.engine.errors import CutawayError, listing, suggest
from cutaway.engine.methods.glass.rewards import Reward
from cutaway.engine.models import hub
from cutaway.engine.models.batching import Batcher
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.files import read_weights, reading
from cutaway.engine.models.memory import keep_warm
from cutaway.engine.progress import SILENT, Progress

USUAL_CLASSIFIER = "microsoft/resnet-50"
_PREPROCESSOR = "preprocessor_config.json"
_BATCH = 8


def class_reward(
    label: str, classifier: str = USUAL_CLASSIFIER, device: str = "auto", progress: Progress = SILENT
) -> Reward:
    """log p(label | image). `classifier` is a transformers id or folder; `label` is a class's name or number."""
    if not isinstance(classifier, str):
        raise CutawayError("Name the classifier by its id or folder. To use a loaded one, pass a function as reward.")
    folder = hub.fetch(classifier, ("config.json", _PREPROCESSOR, "model*.safetensors*"), _is_complete, progress)
    if not _is_complete(folder):
        raise CutawayError(
            f"{classifier} is not an image classifier with safetensors weights and a {_PREPROCESSOR}. "
            f"Choose one such as {USUAL_CLASSIFIER}."
        )
    chosen = choose_device(device)

    def load() -> Any:
        progress.stage(f"Loading {classifier}")
        network = read_weights(AutoModelForImageClassification, folder, chosen, torch.float32, classifier)
        return network.eval().requires_grad_(False)

    with reading(classifier):
        key = ("image classifier", *hub.identity(classifier, folder), chosen)
        network = keep_warm(key, classifier, hub.float32_size(folder), chosen, load)
        shape, mean, deviation = _preprocessing(json.loads((folder / _PREPROCESSOR).read_bytes()), chosen)
    index = _find_label(str(label), network.config.id2label)

    # The library's own preprocessing leaves torch, and reward guidance needs the gradient.
    def log_probability(images: Tensor) -> Tensor:
        pixels = interpolate(images.to(chosen).expand(-1, 3, -1, -1), shape, mode="bilinear", antialias=True)
        return network(pixel_values=(pixels - mean) / deviation).logits.log_softmax(-1)[:, index]

    batcher = Batcher(_BATCH)
    return lambda images: torch.cat(list(batcher.map(log_probability, images)))


def _preprocessing(config: dict[str, Any], device: torch.device) -> tuple[tuple[int, int], Tensor, Tensor]:
    size = config.get("crop_size") or config.get("size", 224)
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    normalised = config.get("do_normalize", True)
    mean, deviation = (
        torch.tensor(config.get(name, 0.5) if normalised else plain, device=device).view(-1, 1, 1)
        for name, plain in (("image_mean", 0.0), ("image_std", 1.0))
    )
    return (size, size) if isinstance(size, int) else size, mean, deviation


def _find_label(label: str, labels: dict[int, str]) -> int:
    """ImageNet's labels list synonyms, such as "sports car, sport car". Any one of them will do."""
    wanted = label.strip().casefold()
    names = {index: [name.casefold(), *re.split(r"\s*,\s*", name.casefold())] for index, name in labels.items()}
    found = [index for index in names if wanted in names[index]]
    if len(found) > 1:
        options = listing(f"{index} ({labels[index]})" for index in found)
        raise CutawayError(f"Several classes are called {label!r}. Give one of these numbers: {options}.")
    if found:
        return found[0]
    if wanted.isdecimal() and int(wanted) in labels:
        return int(wanted)
    known = dict.fromkeys(name for synonyms in names.values() for name in synonyms[1:])
    raise CutawayError(f"The classifier has no class {label[:60]!r}. {suggest(wanted, known)}")


def _is_complete(folder: Path) -> bool:
    return hub.has_weights(folder) and (folder / _PREPROCESSOR).is_file()
