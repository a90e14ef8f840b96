"""Loads a causal language model from a hub id, a folder, a PEFT adapter or the caller's own objects."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from rich.filesize import decimal
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedModel

from cutaway.engine.errors import CutawayError
from cutaway.engine.models import hub
from cutaway.engine.models.adapters import adapts_a_multimodal_model, apply_adapter
from cutaway.engine.models.devices import Devices, choose_device, choose_dtype, name_devices
from cutaway.engine.models.files import (
    name_of,
    outline,
    read_tokenizer,
    read_weights,
    reading,
    tokenizer_of,
    unpack,
)
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.memory import WORKING_MEMORY, device_map, devices_for, keep_warm, require_room
from cutaway.engine.models.quantised import weight_bytes
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import adapter_base, model_revision

_KINDS = (AutoModelForCausalLM, AutoModelForImageTextToText)
_SUGGESTION = "Choose a causal language model, such as HuggingFaceTB/SmolLM2-135M-Instruct."


@dataclass(frozen=True)
class Estimate:
    """What loading a model would take, worked out from its configuration alone."""

    architecture: str
    parameters: int
    device: torch.device
    dtype: torch.dtype
    weights: int  # in bytes
    # It follows the free memory, and a warm model stays where it is, so it is no part of the key.
    devices: Devices = field(default=(), compare=False)

    @property
    def memory(self) -> int:
        return int(self.weights * WORKING_MEMORY)

    def __str__(self) -> str:
        return (
            f"{self.architecture}, {self.parameters / 1e6:,.0f}M parameters, about {decimal(self.memory)} "
            f"as {str(self.dtype).removeprefix('torch.')} on {name_devices(self.devices)}"
        )


def load_language_model(
    model: Any,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress = SILENT,
    *,
    check: Callable[[LanguageModel], object] = lambda _: None,
) -> LanguageModel:
    """`model` is a reference, a loaded model, or a (model, tokenizer) pair, which is used as it is.

    `check` sees a referenced model's layers without weights or tokenizer, so that it can refuse before a download.
    """
    if isinstance(model, LanguageModel):
        return model
    if not isinstance(model, str | Path):
        return _adopt(*unpack(model))

    reference = str(model)
    needs = estimate(reference, device, dtype, progress)
    layers = _outline_of(_base_folder(reference, progress))[0]
    check(LanguageModel(layers, None, reference, None))
    require_room(reference, needs.memory, needs.devices)
    folder = hub.fetch_model(reference, progress)
    base = adapter_base(folder)
    base_folder = hub.fetch_model(base, progress) if base else folder
    name, revision = hub.identity(reference, folder)

    def load() -> LanguageModel:
        progress.stage(f"Loading {reference}: {needs}")
        with reading(reference):
            kind, config = _architecture(base_folder, whole=adapts_a_multimodal_model(folder))
            place: Any = needs.device
            if len(needs.devices) > 1:
                place = device_map(
                    outline(kind, deepcopy(config)), needs.dtype, needs.devices, reference, needs.weights
                )
            network = read_weights(kind, base_folder, place, needs.dtype, reference, config=config)
            if base:
                network = apply_adapter(network, folder, reference)
            tokenizer = read_tokenizer(folder if hub.has_any(folder, hub.TOKENIZER_FILES) else base_folder)
        return LanguageModel(network.eval().requires_grad_(False), tokenizer, name, revision, base_folder)

    key = (name, revision, base and model_revision(base), needs)
    return keep_warm(key, reference, needs.memory, needs.devices, load)


def estimate(reference: str, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT) -> Estimate:
    """Size a model up without downloading or reading its weights."""
    folder = _base_folder(reference, progress)
    with reading(reference):
        network, config = _outline_of(folder)
    parameters, chosen = network.num_parameters(), choose_device(device)
    number_format = choose_dtype(dtype, chosen, parameters)
    weights = weight_bytes(network, config, number_format.itemsize)
    needs = Estimate(type(network).__name__, parameters, chosen, number_format, weights)
    return replace(needs, devices=devices_for(device, chosen, needs.memory))


def _config_folder(reference: str, progress: Progress) -> Path:
    folder = hub.fetch_config(reference, progress)
    if not hub.has_any(folder, hub.CONFIG_FILES):
        raise CutawayError(f"{reference} holds no config.json. Name a folder made by save_pretrained().")
    return folder


def _base_folder(reference: str, progress: Progress) -> Path:
    folder = _config_folder(reference, progress)
    return _config_folder(base, progress) if (base := adapter_base(folder)) else folder


def _outline_of(folder: Path) -> tuple[Any, Any]:
    return _outline(folder, (folder / "config.json").stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _outline(folder: Path, _modified: int) -> tuple[Any, Any]:
    """The model without its weights, and its configuration."""
    kind, config = _architecture(folder)
    return outline(kind, config), config


def _architecture(folder: Path, *, whole: bool = False) -> tuple[Any, Any]:
    """The Auto class and the configuration that continue text. `whole` keeps a multimodal model's other parts."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    # BERT and its kin have a causal head in transformers, but read in both directions.
    masked = any(name.endswith("MaskedLM") for name in config.architectures or [])
    is_causal, is_multimodal = (type(config) in kind._model_mapping for kind in _KINDS)
    if masked or config.is_encoder_decoder or not (is_causal or is_multimodal):
        raise CutawayError(f"This is a {config.model_type} model, which does not continue text. {_SUGGESTION}")
    if config.model_type == "gemma3n" and not whole:  # its image and sound encoders need more packages
        text = config.get_text_config()
        if quantised := getattr(config, "quantization_config", None):
            text.quantization_config = quantised
        return AutoModelForCausalLM, text
    return _KINDS[is_multimodal and (whole or not is_causal)], config


def _adopt(network: Any, tokenizer: Any) -> LanguageModel:
    if not isinstance(network, PreTrainedModel) or network.get_output_embeddings() is None:
        raise CutawayError(f"A {type(network).__name__} is not a model with a language head. {_SUGGESTION}")
    return LanguageModel(network, tokenizer_of(network) if tokenizer is None else tokenizer, name_of(network), None)
