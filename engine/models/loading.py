"""Loads a causal language model from a hub id, a folder, a PEFT adapter or the caller's own objects."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from rich.filesize import decimal
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from cutaway.engine.errors import CutawayError
from cutaway.engine.models import hub
from cutaway.engine.models.devices import Devices, choose_device, choose_dtype, name_devices
from cutaway.engine.models.files import (
    name_of,
    outline,
    read_tokenizer,
    read_weights,
    reading,
    require_all_weights,
    tokenizer_of,
    unpack,
)
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.memory import WORKING_MEMORY, device_map, devices_for, keep_warm, require_room
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.references import is_hub_id, own_path

_SUGGESTION = "Choose a causal language model, such as HuggingFaceTB/SmolLM2-135M-Instruct."


@dataclass(frozen=True)
class Estimate:
    """What loading a model would take, worked out from its configuration alone."""

    architecture: str
    parameters: int
    device: torch.device
    dtype: torch.dtype
    # It follows the free memory, and a warm model stays where it is, so it is no part of the key.
    devices: Devices = field(default=(), compare=False)

    @property
    def memory(self) -> int:
        return int(self.parameters * self.dtype.itemsize * WORKING_MEMORY)

    def __str__(self) -> str:
        return (
            f"{self.architecture}, {self.parameters / 1e6:,.0f}M parameters, about {decimal(self.memory)} "
            f"as {str(self.dtype).removeprefix('torch.')} on {name_devices(self.devices)}"
        )


def load_language_model(
    model: Any, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT
) -> LanguageModel:
    """`model` is a reference, a loaded model, or a (model, tokenizer) pair, which is used as it is."""
    if isinstance(model, LanguageModel):
        return model
    if not isinstance(model, str | Path):
        return _adopt(*unpack(model))

    reference = str(model)
    needs = estimate(reference, device, dtype, progress)
    require_room(reference, needs.memory, needs.devices)
    folder = hub.fetch_model(reference, progress)
    base = _base_of(folder)
    base_folder = hub.fetch_model(base, progress) if base else folder
    name, revision = hub.identity(reference, folder)

    def load() -> LanguageModel:
        progress.stage(f"Loading {reference}: {needs}")
        with reading(reference):
            is_spread = len(needs.devices) > 1
            place = device_map(_outline(base_folder), needs.dtype, needs.devices, reference) if is_spread else None
            network = read_weights(AutoModelForCausalLM, base_folder, place or needs.device, needs.dtype, reference)
            if base:
                network = _merge_adapter(network, folder, reference)
            tokenizer = read_tokenizer(folder if hub.has_any(folder, hub.TOKENIZER_FILES) else base_folder)
        return LanguageModel(network.eval().requires_grad_(False), tokenizer, name, revision)

    return keep_warm((name, revision, needs), reference, needs.memory, needs.devices, load)


def estimate(reference: str, device: str = "auto", dtype: str = "auto", progress: Progress = SILENT) -> Estimate:
    """Size a model up without downloading or reading its weights."""
    folder = _config_folder(reference, progress)
    if base := _base_of(folder):
        folder = _config_folder(base, progress)
    with reading(reference):
        architecture, parameters = _measure(folder, (folder / "config.json").stat().st_mtime_ns)
    chosen = choose_device(device)
    needs = Estimate(architecture, parameters, chosen, choose_dtype(dtype, chosen, parameters))
    return replace(needs, devices=devices_for(device, chosen, needs.memory))


def _config_folder(reference: str, progress: Progress) -> Path:
    folder = hub.fetch_config(reference, progress)
    if not hub.has_any(folder, hub.CONFIG_FILES):
        raise CutawayError(f"{reference} holds no config.json. Name a folder made by save_pretrained().")
    return folder


def _base_of(folder: Path) -> str | None:
    """The model that an adapter was trained on, or None if the folder is a whole model."""
    if not (folder / "adapter_config.json").is_file():
        return None
    with reading(str(folder)):
        base = json.loads((folder / "adapter_config.json").read_bytes()).get("base_model_name_or_path")
    if not base or not (is_hub_id(base) or own_path(base)):
        raise CutawayError(
            f"The adapter in {folder} names the base model {base!r}, which is not here. "
            "Correct base_model_name_or_path in its adapter_config.json."
        )
    return base


@lru_cache(maxsize=32)
def _measure(folder: Path, _modified: int) -> tuple[str, int]:
    network = _outline(folder)
    return type(network).__name__, network.num_parameters()


def _outline(folder: Path) -> Any:
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    # BERT and its kin have a causal head in transformers, but read in both directions.
    masked = any(name.endswith("MaskedLM") for name in config.architectures or [])
    if masked or config.is_encoder_decoder or type(config) not in AutoModelForCausalLM._model_mapping:
        raise CutawayError(f"This is a {config.model_type} model, which does not continue text. {_SUGGESTION}")
    return outline(AutoModelForCausalLM, config)


def _merge_adapter(network: Any, folder: Path, reference: str) -> Any:
    from peft import PeftConfig, get_peft_model

    if not (folder / "adapter_model.safetensors").is_file():
        raise CutawayError(f"{reference} has no adapter_model.safetensors. Save the adapter as safetensors.")
    config = PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning:
        raise CutawayError(f"{reference} is a prompt-tuning adapter. Use one that changes weights, as LoRA does.")
    adapted: Any = get_peft_model(network, config)
    require_all_weights(reference, adapted.load_adapter(str(folder), "default").missing_keys)
    return adapted.merge_and_unload()


def _adopt(network: Any, tokenizer: Any) -> LanguageModel:
    if not isinstance(network, PreTrainedModel) or network.get_output_embeddings() is None:
        raise CutawayError(f"A {type(network).__name__} is not a model with a language head. {_SUGGESTION}")
    return LanguageModel(network, tokenizer_of(network) if tokenizer is None else tokenizer, name_of(network), None)
