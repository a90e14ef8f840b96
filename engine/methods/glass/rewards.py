"""Rewards: functions from a batch of clean samples to one number each. Higher is better.

Images have shape (n, channels, height, width), with values from 0 to 1.
"""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import ImageColor
from torch import Tensor
from torch.nn.functional import interpolate

from cutaway.engine.errors import CutawayError, first_line, listing, suggest
from cutaway.engine.progress import SILENT, Progress

Reward = Callable[[Tensor], Any]
_USUAL_CLASSIFIER = "microsoft/resnet-50"
_PREPROCESSOR = "preprocessor_config.json"
_BATCH = 8


def colour_reward(colour: str) -> Reward:
    """How far an image's mean colour leans toward this one: for red, the mean of R − (G + B) / 2.

    A grey has no hue to lean toward, so it scores by nearness in brightness.
    """
    try:
        target = torch.tensor(ImageColor.getrgb(colour.strip())[:3]) / 255
    except ValueError:
        raise CutawayError(f"{colour[:40]!r} is not a colour. Give a name such as red, or a code: #2587C8.") from None
    hue = target - target.mean()

    def reward(images: Tensor) -> Tensor:
        mean = images.mean((2, 3)).expand(-1, 3)
        if hue.abs().max() < 0.02:
            return -(mean - target.to(mean)).abs().mean(-1)
        return mean @ (hue / hue.clamp_min(0).sum()).to(mean)

    return reward


def class_reward(
    label: str, classifier: str | None = None, device: str = "auto", progress: Progress = SILENT
) -> Reward:
    """log p(label | image). `label` is a class's name or number.

    `classifier` is a transformers id or folder, by default microsoft/resnet-50.
    """
    # Imported here, so that sampling with one's own denoiser does not wait for transformers.
    from transformers import AutoModelForImageClassification

    from cutaway.engine.models import hub
    from cutaway.engine.models.batching import Batcher
    from cutaway.engine.models.devices import choose_device
    from cutaway.engine.models.files import read_weights, reading
    from cutaway.engine.models.memory import keep_warm

    def is_complete(folder: Path) -> bool:
        return hub.has_weights(folder) and (folder / _PREPROCESSOR).is_file()

    classifier = _USUAL_CLASSIFIER if classifier is None else classifier
    if not isinstance(classifier, str):
        raise CutawayError("Name the classifier by its id or folder. To use a loaded one, pass a function as reward.")
    folder = hub.fetch(classifier, ("config.json", _PREPROCESSOR, "model*.safetensors*"), is_complete, progress)
    if not is_complete(folder):
        raise CutawayError(
            f"{classifier} is not an image classifier with safetensors weights and a {_PREPROCESSOR}. "
            f"Choose one such as {_USUAL_CLASSIFIER}."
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


def estimate_value(reward: Reward, draws: Tensor, states: int = 1) -> Tensor:
    """log E[exp R(z)] for each of `states` noisy states, whose posterior draws follow one another in `draws`."""
    rewards = score(reward, draws).view(states, -1)
    return rewards.logsumexp(-1) - math.log(rewards.shape[-1])


def score(reward: Reward, samples: Tensor) -> Tensor:
    """The reward of each sample, refused unless it is one finite number."""
    try:
        given = reward(samples)
    except CutawayError:
        raise
    except Exception as error:
        raise CutawayError(
            f"The reward failed on a tensor of shape {tuple(samples.shape)} ({type(error).__name__}: "
            f"{first_line(error)}). It must take that whole batch and return a number for each sample."
        ) from error
    try:
        values = torch.as_tensor(given).to(samples.device, samples.dtype).flatten()
    except (TypeError, ValueError, RuntimeError):
        raise CutawayError(f"The reward returned a {type(given).__name__}. Return a number for each sample.") from None
    if len(values) != len(samples):
        raise CutawayError(f"The reward returned {len(values):,} values for {len(samples):,} samples. Return one each.")
    if bad := int((~values.isfinite()).sum()):
        found = "NaN" if values.isnan().any() else "infinity"
        raise CutawayError(
            f"The reward returned {found} for {bad:,} of {len(values):,} samples, so the particles' weights would "
            "collapse. Return a finite number, also for blurred early guesses; use a large negative one to reject."
        )
    return values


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
