"""Pretrained weights: as a classifier to train, and as the point from which RGA measures drift."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification, PreTrainedModel

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.methods.rga.lab.rows import places_of
from cutaway.engine.methods.rga.lab.settings import DEFAULT_ENCODER
from cutaway.engine.models import hub
from cutaway.engine.models.classifier import TextClassifier, load_classifier
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.files import name_of, outline, read_config, read_tokenizer, read_weights, reading, unpack
from cutaway.engine.models.memory import require_room
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import seeded


def starting_point(model: Any, classes: Sequence[str], device: str, seed: int, progress: Progress) -> TextClassifier:
    """A private copy to train. A classifier of these classes keeps its head, and any other model gets a new one."""
    with seeded(seed):
        if _classifies(_config_of(model, progress), classes):
            return own_classifier(model, device, progress)
        encoder, tokenizer, name, revision = _encoder(model, device, progress)
        if tokenizer is None:
            raise CutawayError("A loaded encoder needs its tokenizer. Pass tokenizer=… as well.")
        config = copy.deepcopy(encoder.config)
        config.id2label = dict(enumerate(classes))
        config.label2id = {label: place for place, label in enumerate(classes)}
        config.problem_type = None
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = tokenizer.eos_token_id
        if type(config) not in AutoModelForSequenceClassification._model_mapping or config.is_encoder_decoder:
            raise CutawayError(f"{name} cannot become a text classifier. Choose an encoder such as {DEFAULT_ENCODER}.")
        network = AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    network.base_model.load_state_dict(encoder.state_dict(), strict=False)  # only one of them may have a pooler
    return TextClassifier(network.to(encoder.device).eval(), tokenizer, name, revision)


def own_classifier(model: Any, device: str, progress: Progress) -> TextClassifier:
    classifier = load_classifier(model, device, "float32", progress)
    config = classifier.network.config
    if config.problem_type == "regression" or (
        config.problem_type == "multi_label_classification" and config.num_labels > 1
    ):
        raise CutawayError(f"{classifier.name} does not choose one class for a text, which the repair needs.")
    return classifier.trainable_copy()


def pretrained_weights(model: Any, like: TextClassifier, progress: Progress) -> dict[str, Tensor]:
    """The weights of `model`, under the names that they have in the classifier that was trained from it."""
    with seeded(0):
        encoder, _, name, _ = _encoder(model, str(like.device), progress)
    own, theirs = dict(like.network.base_model.named_parameters()), encoder.state_dict()
    shared = [key for key in own if not key.startswith("pooler.") and "word_embeddings" not in key]
    if odd := [key for key in shared if key not in theirs or theirs[key].shape != own[key].shape]:
        raise CutawayError(
            f"{like.name} was not trained from {name}: their weights differ in name or shape "
            f"({listing(odd, most=2)}). Name the model that it was trained from as base_model, or leave that empty."
        )
    return {f"{like.network.base_model_prefix}.{key}": theirs[key].to(like.device) for key in shared}


def require_readable(classifier: TextClassifier, trigger: str) -> None:
    ids = classifier.tokenizer(trigger, add_special_tokens=False).input_ids
    if set(ids) <= set(classifier.tokenizer.all_special_ids):
        raise CutawayError(f"{classifier.name} has no ordinary token for {trigger!r}. Choose a word that it can read.")


def _config_of(model: Any, progress: Progress) -> Any:
    if not isinstance(model, str | Path):
        network, _ = unpack(model)
        if not isinstance(network, PreTrainedModel):
            raise CutawayError(f"A {type(network).__name__} is not a transformers model. Pass one, or its name.")
        config = copy.deepcopy(network.config)
        config.architectures = [type(network).__name__]
        return config
    return read_config(str(model), progress)


def _classifies(config: Any, classes: Sequence[str]) -> bool:
    if not any(name.endswith("ForSequenceClassification") for name in config.architectures or []):
        return False
    labels = [str(label) for _, label in sorted(config.id2label.items())]
    return set(places_of(classes, labels).values()) == set(range(len(labels)))


def _encoder(model: Any, device: str, progress: Progress) -> tuple[Any, Any, str, str | None]:
    """(The network without any head, its tokenizer, its name, its revision)."""
    config = _config_of(model, progress)
    if not isinstance(model, str | Path):
        network, tokenizer = unpack(model)
        return network.base_model, tokenizer, name_of(network), None
    reference, chosen = str(model), choose_device(device)
    with reading(reference):
        size = 4 * outline(AutoModel, config).num_parameters()
    require_room(reference, 3 * size, chosen)  # the encoder, the classifier and room to train
    folder = hub.fetch_model(reference, progress)
    progress.stage(f"Loading {reference}")
    with reading(reference):
        network = read_weights(AutoModel, folder, chosen, torch.float32, reference, unused="pooler.")
        return network, read_tokenizer(folder), *hub.identity(reference, folder)
