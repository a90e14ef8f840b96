"""Loads a causal language model from a hub id, a folder, a PEFT adapter or the caller's own objects."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from rich.filesize import decimal
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.utils import logging as transformers_logging

from cutaway.engine.lab.errors import CutawayError, counted, first_line, listing
from cutaway.engine.lab.experiment import Reference
from cutaway.engine.lab.progress import SILENT, Progress
from cutaway.engine.lab.references import IN_MEMORY, absolute_name, fingerprint, is_hub_id, own_path
from cutaway.engine.models import hub
from cutaway.engine.models.devices import Devices, choose_device, choose_dtype, name_devices
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.spreading import WORKING_MEMORY, device_map, devices_for
from cutaway.engine.models.warm import keep_warm, require_room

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
        return _adopt(*model) if isinstance(model, tuple) and len(model) == 2 else _adopt(model, None)

    reference = str(model)
    needs = estimate(reference, device, dtype, progress)
    require_room(reference, needs.memory, needs.devices)
    folder = hub.fetch(reference, hub.MODEL_FILES, is_complete, progress)
    base = _base_of(folder)
    base_folder = hub.fetch(base, hub.MODEL_FILES, is_complete, progress) if base else folder
    revision = fingerprint(reference, Reference("model"))
    portable = is_hub_id(reference) or reference.startswith("run:")
    name = reference if portable else absolute_name(folder)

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


@contextmanager
def reading(reference: str, *other_logs: Any) -> Iterator[None]:
    """Silence the libraries' own bars and reports, and turn their errors into one message."""
    before = [(log, log.get_verbosity(), log.is_progress_bar_enabled()) for log in (transformers_logging, *other_logs)]
    for log, _, _ in before:
        log.set_verbosity(log.CRITICAL)
        log.disable_progress_bar()
    try:
        yield
    except CutawayError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise CutawayError(
                f"{reference} needs code of its own, which Cutaway never runs. If you trust it, "
                "load it in Python and pass the model and tokenizer to run()."
            ) from error
        raise CutawayError(
            f"{reference} could not be loaded ({first_line(error)}). Save or download it again."
        ) from error
    finally:
        for log, verbosity, bars in before:
            log.set_verbosity(verbosity)
            if bars:
                log.enable_progress_bar()


def _config_folder(reference: str, progress: Progress) -> Path:
    folder = hub.fetch(reference, hub.CONFIG_FILES, lambda f: hub.has_any(f, hub.CONFIG_FILES), progress)
    if not hub.has_any(folder, hub.CONFIG_FILES):
        raise CutawayError(f"{reference} holds no config.json. Name a folder made by save_pretrained().")
    return folder


def is_complete(folder: Path) -> bool:
    return hub.has_weights(folder) and hub.has_any(folder, (*hub.TOKENIZER_FILES, "adapter_config.json"))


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
    outline = _outline(folder)
    return type(outline).__name__, outline.num_parameters()


def _outline(folder: Path) -> Any:
    """The model without its weights."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    # BERT and its kin have a causal head in transformers, but read in both directions.
    masked = any(name.endswith("MaskedLM") for name in config.architectures or [])
    if masked or config.is_encoder_decoder or type(config) not in AutoModelForCausalLM._model_mapping:
        raise CutawayError(f"This is a {config.model_type} model, which does not continue text. {_SUGGESTION}")
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, trust_remote_code=False)


def read_weights(
    kind: Any,
    folder: Path,
    device: torch.device | dict[str, int],
    dtype: torch.dtype,
    reference: str,
    unused: str | None = None,
) -> Any:
    """Load with a transformers Auto class. Only weights whose names start with `unused` may be missing."""
    if not hub.has_weights(folder):
        raise CutawayError(
            f"{reference} has no complete set of safetensors weights. Cutaway never opens .bin or .pt files, "
            "which can run code. Copy the missing files, or save the model again with save_pretrained()."
        )
    network, report = kind.from_pretrained(
        folder,
        dtype=dtype,
        device_map=device if isinstance(device, dict) else {"": device},
        use_safetensors=True,
        trust_remote_code=False,
        use_kernels=False,  # or on a GPU the library downloads code, and runs it in place of layers that we hook
        local_files_only=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    missing = [name for name in report["missing_keys"] if not (unused and name.startswith(unused))]
    _require_all_weights(reference, [*missing, *(k[0] for k in report["mismatched_keys"])])
    return network


def _merge_adapter(network: Any, folder: Path, reference: str) -> Any:
    from peft import PeftConfig, get_peft_model

    if not (folder / "adapter_model.safetensors").is_file():
        raise CutawayError(f"{reference} has no adapter_model.safetensors. Save the adapter as safetensors.")
    config = PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning:
        raise CutawayError(f"{reference} is a prompt-tuning adapter. Use one that changes weights, as LoRA does.")
    adapted: Any = get_peft_model(network, config)
    _require_all_weights(reference, adapted.load_adapter(str(folder), "default").missing_keys)
    return adapted.merge_and_unload()


def _require_all_weights(reference: str, missing: list[str]) -> None:
    if missing:
        raise CutawayError(
            f"{reference} has {counted(len(missing), 'weight')} missing or of the wrong shape "
            f"({listing(sorted(missing), most=3)}), which would be filled with noise. Save the whole model again."
        )


def read_tokenizer(folder: Path) -> Any:
    if not hub.has_any(folder, hub.TOKENIZER_FILES):
        raise CutawayError(f"{folder} holds no tokenizer. Save it there with tokenizer.save_pretrained().")
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def _adopt(network: Any, tokenizer: Any) -> LanguageModel:
    if hasattr(network, "get_base_model"):  # a PEFT wrapper; its layers sit inside the base model
        network = network.get_base_model()
    if not isinstance(network, PreTrainedModel) or network.get_output_embeddings() is None:
        raise CutawayError(f"A {type(network).__name__} is not a model with a language head. {_SUGGESTION}")
    if tokenizer is None:
        if not network.name_or_path:
            raise CutawayError("This model has no name to find its tokenizer by. Pass tokenizer=… as well.")
        folder = hub.fetch(network.name_or_path, hub.MODEL_FILES, is_complete, SILENT)
        with reading(network.name_or_path):
            tokenizer = read_tokenizer(folder)
    return LanguageModel(network, tokenizer, network.name_or_path or IN_MEMORY + type(network).__name__, None)
